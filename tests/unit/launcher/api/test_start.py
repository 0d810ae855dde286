from datetime import timedelta

import pytest

from agent.core.errors import StoreError
from agent.core.records.model import PodState
from launcher.api import ConfigError, MayflyError
from launcher.base.errors import NoCapacityError, ProviderError
from tests.support.simulated_agent import FAILED

DAY_S = 24 * 3600


def stopped(mayfly, world, *models, **flags):
    runs = mayfly.spawn(list(models or ["A"]), "train", **{"volume_size": 10} | flags)
    world.clock.sleep(10)
    for run in runs:
        world.pod(run).stop()
    return runs


def test_a_stopped_pod_saves_and_ends_and_its_price_is_said(mayfly, world):
    (run,) = stopped(mayfly, world)
    (saved,) = mayfly.start(run)
    assert (saved.status, saved.outputs_complete) == ("cancelled", True)
    assert world.pod(run).ended_by == "itself"
    assert "It costs $0.40/h until it has saved" in world.reporter.text
    assert world.cloud.asked("move_deadline") == []


def test_the_cancellation_and_a_new_deadline_are_in_place_before_the_pod_starts(mayfly, world):
    (run,) = stopped(mayfly, world, max_runtime="1h")
    world.clock.sleep(3 * DAY_S)
    records, seen = world.fleet.records(run.run_id), []
    world.cloud.on_start = lambda pod: seen.append((records.control().cancel, pod.stop_at))
    mayfly.start(run, wait=False)
    ((is_cancelled, stop_at),) = seen
    assert is_cancelled
    assert timedelta(hours=1) < stop_at - world.clock.now() < timedelta(hours=3)
    assert records.launch().stop_at == stop_at


def test_the_time_for_which_the_pod_was_stopped_costs_nothing(mayfly, world):
    (run,) = stopped(mayfly, world)
    for _ in range(2):
        cost = world.status(run).cost
        world.clock.sleep(DAY_S)
        world.cloud.on_start = lambda pod: None
        mayfly.start(run, wait=False)
        world.pod(run).stop()
    world.cloud.on_start = type(world.pod(run)).start
    (saved,) = mayfly.start(run)
    assert cost <= saved.cost < 0.5


def test_a_member_starts_its_pod_and_a_group_only_its_stopped_pods(mayfly, world):
    first, _ = stopped(mayfly, world, "A", "B", pods=1)
    assert [run.model for run in mayfly.start(first)] == ["A", "B"]
    assert world.cloud.billing() == []

    one, two, working = mayfly.spawn(["C", "D", "E"], "train", group="g", volume_size=10)
    for run in (one, two):
        world.pod(run).stop()
    assert {run.model for run in mayfly.start("g")} == {"C", "D"}
    assert world.cloud.billing() == [world.pod(working)]
    with pytest.raises(MayflyError, match="No pod of g is stopped"):
        mayfly.start("g")


def test_a_run_that_works_is_left_to_work(mayfly, world):
    (run,) = mayfly.spawn("A", "train")
    assert [run.status for run in mayfly.start(run)] == ["running"]
    assert world.fleet.records(run.run_id).control() is None


def test_a_taken_gpu_leaves_the_disk_and_a_later_try_works(mayfly, world):
    (run,) = stopped(mayfly, world)
    world.cloud.gpus_are_taken = True
    with pytest.raises(NoCapacityError, match=f"`launcher start {run.run_id}` again later"):
        mayfly.start(run)
    assert world.pod(run).state == "stopped"
    world.cloud.gpus_are_taken = False
    assert mayfly.start(run)[0].outputs_complete


def refuse(*_):
    raise StoreError("It is full.")


@pytest.mark.parametrize(
    ("trouble", "said"),
    [
        (lambda world, run: world.pod(run).delete(), "no pod to start.*launcher resume"),
        (lambda world, run: world.agent(run).finish(), "launcher fetch"),
        (lambda world, run: setattr(world.store, "before", refuse), "takes no writes"),
        (lambda world, run: world.cloud.fail("get", ProviderError("No.")), "cannot be asked"),
        (lambda world, run: world.cloud.fail("move_deadline", ProviderError("No.")), "stopAt"),
    ],
)
def test_a_start_that_could_do_no_good_changes_nothing(mayfly, world, trouble, said):
    (run,) = stopped(mayfly, world, max_runtime="1h")
    world.clock.sleep(DAY_S)
    trouble(world, run)
    with pytest.raises(MayflyError, match=said):
        mayfly.start(run.run_id)
    assert (world.cloud.asked("start"), world.fleet.records(run.run_id).control()) == ([], None)


def test_a_pod_whose_disk_did_not_survive_the_stop_is_not_paid_for(mayfly, world):
    (run,) = stopped(mayfly, world, volume_size=None)
    with pytest.raises(MayflyError, match="holds nothing that the store lacks"):
        mayfly.start(run)
    with pytest.raises(ConfigError):
        mayfly.start()


def test_a_key_that_cannot_be_renewed_stops_start_and_extend_before_any_change(
    mayfly, world, monkeypatch
):
    def refuse_renewal(*_):
        raise ConfigError("The key would expire.")

    (working,), (run,) = mayfly.spawn("B", "train"), stopped(mayfly, world, max_runtime="1m")
    world.clock.sleep(3600)
    monkeypatch.setattr("launcher.runs.deadline.renew_store_key", refuse_renewal)
    for command in (lambda: mayfly.start(run), lambda: mayfly.extend(working, by_s=60)):
        with pytest.raises(ConfigError, match="would expire"):
            command()
    assert world.cloud.asked("start") == world.cloud.asked("move_deadline") == []
    assert [key for key in world.store.objects if "control" in key or "wishes" in key] == []


def test_a_pod_whose_agent_never_comes_up_is_stopped_again(mayfly, world):
    (run,) = stopped(mayfly, world)
    world.cloud.on_start = lambda pod: None
    with pytest.raises(MayflyError, match="nothing for 1m, so it was stopped again"):
        mayfly.start(run, timeout_s=60)
    assert world.pod(run).state == "stopped"


def test_a_long_save_is_waited_for_and_a_pod_that_cannot_end_itself_is_deleted(mayfly, world):
    def start_slowly(pod):
        pod.can_end_itself, pod.state = False, PodState.STOPPED  # as Vast shows it at first
        world.clock.after(20, lambda: (pod.start(), setattr(pod.agent, "saving_s", 600)))

    (run,) = stopped(mayfly, world)
    world.cloud.on_start = start_slowly
    assert mayfly.start(run, timeout_s=60)[0].outputs_complete
    assert world.cloud.billing() == []


def test_a_pod_that_stops_again_unsaved_is_an_error_and_keeps_its_disk(mayfly, world):
    (run,) = stopped(mayfly, world)
    world.clock.after(3, world.pod(run).stop)
    world.cloud.on_start = lambda pod: setattr(pod, "state", PodState.RUNNING)
    with pytest.raises(MayflyError, match="stopped again with its disk, and not all is saved"):
        mayfly.start(run)
    assert world.pod(run).state == "stopped"


def test_reap_gives_a_pod_that_was_just_started_its_time_to_come_up(mayfly, world):
    (run,) = stopped(mayfly, world, start_timeout="10m")
    world.clock.sleep(3600)
    world.cloud.on_start = lambda pod: None
    mayfly.start(run, wait=False)
    assert mayfly.reap().pods == []
    world.clock.sleep(600)
    assert [pod.action for pod in mayfly.reap().pods] == ["stop"]


def test_wait_after_a_detached_start_gives_the_new_outcome(mayfly, world):
    (run,) = stopped(mayfly, world)
    world.pod(run).can_end_itself = False
    world.agent(run).finish(FAILED, outputs_complete=False)
    world.pod(run).can_end_itself = True
    world.cloud.on_start = lambda pod: world.clock.after(30, pod.start)
    mayfly.start(run, wait=False)
    assert mayfly.wait(run)[0].outputs_complete
