"""Hands keys to a child through a pipe, since any process of its user can read its environment.

The pipe holds NAME=value, each ended by a NUL. The entrypoint's scripts use the same format, and
take an agent without this module for one that needs its keys in the environment.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping

VARIABLE = "MAYFLY_KEYS_FD"


def receive() -> dict[str, str]:
    """Returns the variables that this process was handed, and closes their pipe."""
    if not (descriptor := os.environ.pop(VARIABLE, "")):
        return {}
    with open(int(descriptor), "rb") as pipe:
        pairs = (os.fsdecode(item).partition("=") for item in pipe.read().split(b"\0"))
    return {name: value for name, _, value in pairs if name}


@contextlib.contextmanager
def pipe_of(variables: Mapping[str, str]) -> Iterator[int]:
    """Yields a descriptor for a child to inherit. VARIABLE must tell the child its number."""
    reading, writing = os.pipe()

    def fill() -> None:
        with contextlib.suppress(OSError), open(writing, "wb") as pipe:
            pipe.write(os.fsencode("".join(f"{n}={value}\0" for n, value in variables.items())))

    threading.Thread(target=fill, daemon=True).start()  # a pipe may hold less than all of them
    try:
        yield reading
    finally:
        os.close(reading)
