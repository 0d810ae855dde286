"""Installs the job's `requirements` with uv, in a pod or in an image that is being built."""
