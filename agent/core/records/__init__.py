"""What the launcher and the agent tell each other about a run."""
