"""Store keys for one pod: what they allow, how a store mints them, and their renewal."""
