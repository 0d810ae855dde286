"""The `launcher` command."""

from launcher.cli.app import cli, main

__all__ = ["cli", "main"]
