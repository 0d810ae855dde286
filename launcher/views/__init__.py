"""Turns runs, offers and launches into text for people."""
