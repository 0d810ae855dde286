"""Finds out what a job runs on: its Python and packages, its GPUs and their driver."""
