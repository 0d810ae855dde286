"""Runs several commands at once, in an order of their steps that a seed chooses."""

import functools
import random
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from unittest import mock

STORE_CALLS = ("get", "stat", "put", "copy", "delete", "walk", "children")
PROVIDER_CALLS = ("create", "pods", "get", "terminate", "move_deadline")


class Died(BaseException):
    """Raised in place of each remaining step of a command that was killed."""


class Interleaving:
    """Only one command moves at a time, so the same seed gives the same history.

    Before each call that `switch_at` names, another command may take over. Thread pools work in
    their caller's thread meanwhile. A sleep lets time pass only once every command is asleep.
    """

    def __init__(self, seed, clock):
        self._random, self._clock = random.Random(seed), clock
        # Some seeds switch at every step, and others let one command get far ahead.
        self._switch_chance = self._random.choice([1, 0.5, 0.1, 0.02])
        self._points, self._own = [], threading.local()
        self.stall_chance, self.stall_s = 0, 0  # a step may first hang, as on a closed laptop
        self.death_chance = 0

    def switch_at(self, target, calls):
        self._points += [(target, call) for call in calls]
        return self

    def run(self, *commands):
        """Returns what each command returned or raised."""
        self._turns = [threading.Semaphore(0) for _ in commands]
        self._wake_at = dict.fromkeys(range(len(commands)), 0.0)
        self._dead, self._outcomes = set(), [None] * len(commands)
        self._real_sleep = self._clock.sleep
        patches = [
            mock.patch.object(ThreadPoolExecutor, "submit", at_once),
            mock.patch.object(functools.cached_property, "__get__", _cached_without_lock),
            mock.patch.object(self._clock, "sleep", self._sleep),
            *(mock.patch.object(t, c, self._as_step(getattr(t, c))) for t, c in self._points),
        ]
        threads = [
            threading.Thread(target=self._live, args=each, daemon=True)
            for each in enumerate(commands)
        ]
        for patch in patches:
            patch.start()
        try:
            for thread in threads:
                thread.start()
            self._hand_over()
            for thread in threads:
                thread.join()
        finally:
            for patch in reversed(patches):
                patch.stop()
        return self._outcomes

    def _live(self, number, command):
        self._turns[number].acquire()
        self._own.number = number
        try:
            self._outcomes[number] = command()
        except BaseException as error:
            self._outcomes[number] = error
        del self._wake_at[number]
        self._hand_over()

    def _as_step(self, call):
        @functools.wraps(call)
        def step(*args, **kwargs):
            if (number := self._number) is None:
                return call(*args, **kwargs)
            if number in self._dead or self._random.random() < self.death_chance:
                self._dead.add(number)
                raise Died
            if self._random.random() < self.stall_chance:
                self._sleep(self.stall_s)
            elif self._random.random() < self._switch_chance:
                self._sleep(0)
            return self._whole(call, *args, **kwargs)

        return step

    @property
    def _number(self):
        return getattr(self._own, "number", None)

    def _whole(self, call, *args, **kwargs):
        """Nothing that the call itself calls is a step."""
        number, self._own.number = self._number, None
        try:
            return call(*args, **kwargs)
        finally:
            self._own.number = number

    def _sleep(self, seconds):
        if (number := self._number) is None:
            self._real_sleep(seconds)
            return
        self._wake_at[number] = self._clock.monotonic() + seconds
        self._hand_over()
        self._turns[number].acquire()

    def _hand_over(self):
        if not self._wake_at:
            return
        first_s = min(self._wake_at.values())
        if first_s > self._clock.monotonic():
            self._whole(self._real_sleep, first_s - self._clock.monotonic())
        now_s = max(first_s, self._clock.monotonic())
        awake = [number for number, at_s in self._wake_at.items() if at_s <= now_s]
        self._turns[self._random.choice(awake)].release()


def at_once(_pool, task, /, *args, **kwargs):
    future = Future()
    try:
        future.set_result(task(*args, **kwargs))
    except Exception as error:
        future.set_exception(error)
    return future


def _cached_without_lock(self, instance, owner=None):
    """Python 3.11 has one lock for all instances, which separate commands would not share."""
    if instance is None:
        return self
    return vars(instance).setdefault(self.attrname, self.func(instance))
