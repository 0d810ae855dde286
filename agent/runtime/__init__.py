"""What every part of the agent uses: its directories, its threads and the request to stop."""
