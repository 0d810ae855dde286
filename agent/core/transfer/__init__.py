"""Moves trees of files to and from a store, and checks every byte."""
