"""A scheduler with no threads, so that the agent's waiting takes no real time."""

from concurrent.futures import Future

from agent.runtime.background import Tolerant
from agent.runtime.scheduler import POLL_S, Scheduler, each_pause


class Hang(BaseException):
    """Raised where a real call would never return. In the main thread, it fails the test."""


def hang(*_):
    raise Hang


class SimulatedScheduler(Scheduler):
    """A submitted task runs at once, and a repeated one whenever a FakeClock passes its time."""

    is_dead = False  # set it when the simulated process has ended

    def submit(self, task):
        future = Future()
        try:
            future.set_result(task())
        except Hang:
            pass
        except Exception as error:
            future.set_exception(error)
        return future

    def repeat(self, name, task, pauses_s, until, hurry=None):
        tolerant, pauses_s = Tolerant(name, task), iter(each_pause(pauses_s))

        def turn():
            if not (until.is_set() or self.is_dead) and self.submit(tolerant).done():
                self.clock.after(next(pauses_s), turn)

        self.clock.after(next(pauses_s), turn)

    def wait(self, future, timeout_s):
        if not future.done():
            self.clock.sleep(timeout_s)
        return future.done()

    def pause(self, seconds=POLL_S):
        self.clock.sleep(seconds)

    def wake(self):
        pass
