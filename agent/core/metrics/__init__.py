"""What the agent and the launcher both know about metrics: their names, series and record."""
