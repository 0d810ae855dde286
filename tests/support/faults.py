"""Rules that make a test server misbehave."""

import math
import re
import threading
from dataclasses import dataclass
from typing import Any


@dataclass
class Rule:
    pattern: str  # searched for in "METHOD /path?query"
    action: Any
    times: float
    skip: int
    hits: int = 0


class Faults:
    def __init__(self):
        self._rules = []
        self._watches = []
        self._lock = threading.Lock()

    def add(self, pattern, action, times=math.inf, skip=0):
        rule = Rule(pattern, action, times, skip)
        self._rules.append(rule)
        return rule

    def clear(self):
        self._rules = []

    def watch(self, pattern, callback, skip=0):
        """Call back once, before the rules are asked about that request."""
        self._watches.append(Rule(pattern, callback, 1, skip))

    def take(self, request):
        while callback := self._first(self._watches, request):
            callback()
        return self._first(self._rules, request)

    def _first(self, rules, request):
        with self._lock:
            for rule in rules:
                if rule.hits < rule.times and re.search(rule.pattern, request):
                    if rule.skip:
                        rule.skip -= 1
                        continue
                    rule.hits += 1
                    return rule.action
        return None
