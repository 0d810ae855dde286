"""A directory, an S3 bucket and the web, behind one protocol."""
