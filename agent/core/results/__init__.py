"""The stored list of a run's files, and which of those files are saves."""
