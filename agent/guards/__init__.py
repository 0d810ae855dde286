"""Checks that stop a run or keep it from starting, and that explain why a job failed."""
