"""Writes to the terminal and asks on it. Library code is given a `Reporter` instead."""
