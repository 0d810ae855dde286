"""Run within a script, it sets a global for each --name=value."""

import sys

globals().update(word.removeprefix("--").split("=") for word in sys.argv[1:])
