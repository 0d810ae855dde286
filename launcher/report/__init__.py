"""Runs side by side, as one HTML file or as a spreadsheet."""
