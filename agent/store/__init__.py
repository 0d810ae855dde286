"""The store (a directory or S3), and the engine that moves trees of files in and out of it."""
