"""Finds the metrics of a job that writes no metrics file: in what it prints, and in its results."""
