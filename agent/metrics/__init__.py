"""What a job logs about itself, and what it uses of the machine."""
