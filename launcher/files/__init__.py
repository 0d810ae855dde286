"""Code, inputs and other files on their way between this machine and the store."""
