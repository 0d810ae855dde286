"""What every part of the agent uses: directories, threads, retries and the request to stop."""
