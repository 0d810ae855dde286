"""Keeps all that a job writes in the store, and chooses what a resumed job gets back."""
