"""What stops a run that should not go on, and what keeps it from starting on a bad host."""
