"""What `launcher init` writes, and how it finds out what to write."""
