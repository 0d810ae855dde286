"""What `doctor --live` finds out about each way in which a provider might treat stopAt."""

import pytest

from agent.core.records.model import Reason
from agent.core.records.run import Outcome
from agent.runtime.stop import INTERRUPTED
from launcher.base.errors import ProviderError
from launcher.doctor.deadline import check_deadline

RESTARTED = Outcome.failed(Reason.CRASH_LOOP)


@pytest.fixture
def check(world):
    """`on_move` and `at_deadline` are what the provider then does to the pod."""

    def run(on_move=lambda pod: None, at_deadline=lambda pod: pod.stop(), takes=lambda *_: True):
        idler = world.spawn()
        pod = world.pod(idler)

        def move(pod_id, stop_at):
            if takes(pod, stop_at):
                pod.stop_at = stop_at
                late_s = (stop_at - world.clock.now()).total_seconds() + 80
                world.clock.after(late_s, lambda: at_deadline(pod))
                on_move(pod)

        world.cloud.move_deadline = move
        moves, stops = check_deadline(world.fleet, idler.run_id)
        return f"{moves.status}: {moves.detail}", f"{stops.status}: {stops.detail}"

    return run


@pytest.mark.parametrize(
    "at_deadline", [lambda pod: pod.stop(), lambda pod: pod.agent.finish(INTERRUPTED)]
)
def test_a_deadline_that_moves_and_fires_passes(check, at_deadline):
    moves, stops = check(at_deadline=at_deadline)
    assert moves.startswith("ok")
    assert stops.startswith("ok: The pod was stopped within 1m2")


def test_a_deadline_that_never_fires_is_no_backstop(check):
    moves, stops = check(at_deadline=lambda pod: None)
    assert moves.startswith("ok")
    assert stops.startswith("warning: The pod still ran")


def refuse(*_):
    raise ProviderError("Unknown field.")


@pytest.mark.parametrize(
    ("takes", "said"), [(refuse, "Unknown field."), (lambda *_: False, "does not show it")]
)
def test_a_move_that_is_refused_or_ignored_rules_out_extend(check, takes, said):
    moves, stops = check(takes=takes)
    assert moves.startswith("warning: `launcher extend` cannot work")
    assert said in moves
    assert stops.startswith("warning: stopAt was not seen")


def test_a_deadline_that_only_moves_later_suits_extend(check):
    moves, stops = check(takes=lambda pod, stop_at: stop_at > pod.stop_at or refuse())
    assert moves.startswith("ok")
    assert "cannot be brought forward" in stops


@pytest.mark.parametrize(
    "on_move",
    [
        lambda pod: pod.agent.finish(INTERRUPTED),
        lambda pod: setattr(pod.agent, "is_frozen", True),
        lambda pod: pod.clock.after(40, lambda: pod.agent.finish(RESTARTED)),
    ],
    ids=["signalled", "killed", "restarted late"],
)
def test_a_restart_is_not_taken_for_the_deadline(check, on_move):
    moves, stops = check(on_move)
    assert moves.startswith("warning: Moving stopAt restarts the container")
    assert stops.startswith("warning: stopAt was not seen")
