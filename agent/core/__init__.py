"""What the agent and the launcher share. The launcher imports nothing else of the agent."""
