"""Keeps outputs and checkpoints in the store while a job runs, and brings them back."""
