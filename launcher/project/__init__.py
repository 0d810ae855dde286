"""A user's project: its settings, its keys and the address of its store."""
