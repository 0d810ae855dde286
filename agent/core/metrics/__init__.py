"""A run's metrics as the store holds them."""
