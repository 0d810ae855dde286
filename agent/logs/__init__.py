"""A job's output on its way to the store: masked, condensed and bounded."""
