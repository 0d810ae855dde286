"""What a pod asks of the cloud that it runs in."""
