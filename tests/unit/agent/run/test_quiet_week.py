"""How often a running pod asks the store, and how soon it still hears and tells."""

import itertools
from datetime import timedelta

import pytest

from agent.core import layout
from agent.core.records.wishes import Wish
from agent.core.store.base import save
from launcher.keeper.evidence import SPAN_S

WEEK_S = 7 * 24 * 3600
LOG = layout.log_segment("run", 1)


def print_lines(agent, every_s):
    def line():
        agent.pod.log.write(b"at %d\n" % agent.clock.monotonic())
        agent.clock.after(every_s, line)

    agent.clock.after(every_s, line)


def note_calls(agent, monkeypatch):
    calls = []

    def noted(name, call):
        def noting(key, *args):
            calls.append((agent.clock.monotonic(), name, key))
            return call(key, *args)

        return noting

    for name in ("get", "stat", "put", "walk", "children", "glance", "delete"):
        monkeypatch.setattr(agent.store, name, noted(name, getattr(agent.store, name)))
    return calls


def writes(calls, key):
    return [at for at, name, written in calls if (name, written) == ("put", key)]


def longest_gap(moments):
    return max(later - earlier for earlier, later in itertools.pairwise(moments))


@pytest.mark.parametrize("line_every_s", [1, 10, 600])
def test_a_week_takes_under_225_000_requests(agent, monkeypatch, line_every_s):
    agent.job_s, start = 2500, agent.clock.monotonic() + 1200
    print_lines(agent, line_every_s)
    calls = note_calls(agent, monkeypatch)
    agent.run()
    assert sum(start <= at < start + 1200 for at, *_ in calls) / 1200 * WEEK_S < 225_000
    assert longest_gap(writes(calls, agent.records.key("state"))) < SPAN_S - 1


def test_a_line_after_a_silence_is_sent_at_once(agent, monkeypatch):
    agent.job_s, start = 1300, agent.clock.monotonic()
    print_lines(agent, 120)
    calls = note_calls(agent, monkeypatch)
    agent.run()
    for printed in range(120, 1300, 120):
        assert any(0 <= at - start - printed <= 5 for at in writes(calls, LOG))


def test_a_busy_log_is_prompt_only_while_it_is_followed(agent, monkeypatch):
    agent.job_s, start = 1000, agent.clock.monotonic()
    print_lines(agent, 1)
    wish = Wish(followed_until=agent.clock.now() + timedelta(seconds=700))
    agent.clock.after(500, lambda: save(agent.store, agent.records.key("control"), wish))
    calls = note_calls(agent, monkeypatch)
    agent.run()

    def between(first_s, last_s):
        return [at for at in writes(calls, LOG) if first_s <= at - start <= last_s]

    assert longest_gap([start, *between(0, 45), start + 45]) <= 5
    assert longest_gap([start + 500, *between(500, 700), start + 700]) <= 4
    assert 2 <= len(between(300, 499)) <= 4
    assert 3 <= len(between(710, 990)) <= 5
