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
        self._lock = threading.Lock()

    def add(self, pattern, action, times=math.inf, skip=0):
        rule = Rule(pattern, action, times, skip)
        self._rules.append(rule)
        return rule

    def clear(self):
        self._rules = []

    def take(self, request):
        with self._lock:
            for rule in self._rules:
                if rule.hits < rule.times and re.search(rule.pattern, request):
                    if rule.skip:
                        rule.skip -= 1
                        continue
                    rule.hits += 1
                    return rule.action
        return None
