"""The ways in which a user, or a closing terminal, interrupts the launcher."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def on_signals(handler: Any) -> Iterator[None]:
    """Sends those signals to `handler` meanwhile. Off the main thread it does nothing."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, handler) for n in numbers if on_main_thread}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
