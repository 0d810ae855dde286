"""What happens before a run's pod exists, up to its first heartbeat."""
