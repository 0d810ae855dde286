"""RunPod's limit on calls: so many for each key in a window of a minute."""

import math
import threading
import time

from tests.support.stand_in import RefusalError

WINDOW_S = 60


class MinuteQuota:
    def __init__(self):
        self._windows = {}  # key: (when it ends, calls in it)
        self._lock = threading.Lock()

    def spend(self, call, limit):
        with self._lock:
            now = time.monotonic()
            ends, used = self._windows.get(call.key, (now, 0))
            ends, used = (ends, used + 1) if now < ends else (now + WINDOW_S, 1)
            self._windows[call.key] = ends, used
        reset_s = min(math.ceil(ends - now), WINDOW_S)
        call.reply_headers |= {
            "RateLimit": f'"minute";r={max(limit - used, 0)};t={reset_s}',
            "RateLimit-Policy": f'"minute";q={limit};w={WINDOW_S}',
        }
        if used > limit:
            call.reply_headers["Retry-After"] = str(reset_s)
            raise RefusalError(429, "rate limit exceeded")
