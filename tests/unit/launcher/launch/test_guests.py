"""The launcher's side of `spawn --on`. These simulated pods take no guests by themselves."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from agent.core.errors import MayflyError
from agent.core.records.model import Phase, PodState
from launcher.base.errors import ConfigError
from launcher.launch.payload import Payload
from launcher.runs.start import await_saved, start_pod
from launcher.runs.status import total_cost
from launcher.views.one_run import print_run
from tests.support.simulated_agent import FAILED, SimulatedAgent
from tests.unit.launcher.api.conftest import mayfly  # noqa: F401


@pytest.fixture
def client(mayfly):  # noqa: F811
    return mayfly


def held_run(world, **flags):
    run = world.spawn(keep_on_failure="30m", **flags)
    world.clock.sleep(60)
    world.agent(run).finish(FAILED)
    return run


def refusal(world, client, host, **flags):
    before = world.store.contents()
    with pytest.raises(ConfigError) as refused:
        client.spawn("B", "train", on=host, **flags)
    assert world.store.contents() == before
    return str(refused.value)


@pytest.mark.parametrize(
    "flag",
    [{"disk": 99}, {"image": "other"}, {"retries": 1}, {"pods": 2}, {"keep_on_failure": "5h"}],
)
def test_a_flag_that_would_change_the_pod_is_refused(world, client, flag):
    name = next(iter(flag)).replace("_", "-")
    assert f"--{name} cannot apply" in refusal(world, client, held_run(world), **flag)


def test_pods_that_cannot_take_a_run_are_refused(world, client):
    assert "still runs" in refusal(world, client, world.spawn(keep_on_failure="30m"))
    assert "a cluster" in refusal(world, client, world.spawn(nodes=2))
    run = held_run(world)
    assert "more GPUs" in refusal(world, client, run, gpus=8)
    records = world.fleet.records(run.run_id)
    result = records.result()
    records.write(replace(result, warnings=None))
    assert "older agent" in refusal(world, client, run)
    records.write(replace(result, outputs_complete=False))
    assert "lacks some outputs" in refusal(world, client, run)
    world.clock.sleep(1900)
    assert "has ended" in refusal(world, client, run)


def test_a_pod_that_somebody_else_works_on_is_refused(world, client):
    run = client.up()
    records = world.fleet.records(run.run_id)
    records.write(replace(records.launch(), owner="bo"))
    assert "is bo's" in refusal(world, client, run)


def test_a_secret_that_the_pod_lacks_is_refused(world, client, monkeypatch):
    run = held_run(world)
    monkeypatch.setenv("TOKEN", "a-long-s3cret")
    world.configure('secrets = ["TOKEN"]')
    client.project, client.fleet = world.fleet.project, world.fleet
    assert "no value for the secret TOKEN" in refusal(world, client, run)


def test_a_run_that_loses_the_race_with_the_pods_end_fails_and_says_so(world, client):
    host = held_run(world)
    launch = client.plan("B", "train", on=host)
    world.pod(host).delete()
    launch.go(await_start=True)
    (run,) = launch.statuses()
    assert (run.status, run.reason) == ("failed", "never_started")
    assert f"launcher resume {run.run_id}" in launch.problems["B"]


def test_a_run_that_the_pod_never_takes_is_withdrawn(world, client):
    (run,) = client.spawn("B", "train", on=held_run(world))
    assert (run.reason, world.fleet.records(run.run_id).control().cancel) == ("never_started", True)


def test_a_launcher_that_dies_half_way_leaves_no_run_waiting(world, client, monkeypatch):
    host = held_run(world)
    sent, unsent = (client.plan(name, "train", on=host) for name in "BC")
    sent.go(await_start=False)

    def die(*_):
        raise SystemExit

    monkeypatch.setattr("launcher.launch.guests.state_wish", die)
    with pytest.raises(SystemExit):
        unsent.go(await_start=False)
    world.clock.sleep(200)
    assert (sent.statuses()[0].phase, unsent.statuses()[0].reason) == ("queued", "never_started")
    world.clock.sleep(1700)
    assert (sent.statuses()[0].reason, world.status(host).pod_state) == ("never_started", "gone")


def test_a_stopped_pod_is_kept_for_its_unsaved_guest(world, client):
    host = held_run(world, volume_size=20)
    records = world.fleet.records(host.run_id)
    records.write(replace(records.result(), unsaved_guest="guest"))
    world.pod(host).stop()
    assert [pod.action for pod in client.reap().pods] == ["keep"]
    with pytest.raises(MayflyError, match="only copy"):
        client.down(host)


def test_a_held_runs_time_and_cost_agree_and_leave_out_its_guests(world, capsys):
    host = held_run(world)
    world.clock.sleep(900)
    records = world.fleet.records(host.run_id)
    records.write(replace(records.result(), lent_s=300))
    run = world.status(host)
    per_s = run.price_per_hour / 3600
    assert run.cost / per_s == pytest.approx(run.elapsed_s + run.held_s, abs=1)
    assert (total_cost([run]) - run.cost) / per_s == pytest.approx(300, abs=1)
    print_run(run, [])
    assert "+ 10m" in capsys.readouterr().out


def test_env_and_data_add_to_the_config_and_setup_replaces_it(world, client):
    world.write("a.csv", "a"), world.write("b.csv", "b")
    world.configure('pod.provider = "runpod"\nsetup = "old"\nenv.A = 1\ninputs.data = "a.csv"')
    client.project, client.fleet = world.fleet.project, world.fleet
    for env in ({"B": "x=y"}, ["B=x=y"]):
        (run,) = client.plan("A", "train", env=env, data=["b.csv", "a.csv"], setup="new").runs
        assert (run.settings.env, run.settings.setup) == ({"A": "1", "B": "x=y"}, "new")
        assert [item.source for item in run.settings.inputs.data] == ["a.csv", "b.csv"]
    assert client.plan("A", "train", setup="").runs[0].settings.setup is None
    with pytest.raises(ConfigError, match="NAME=VALUE") as refused:
        client.plan("A", "train", env=["hf_pasted"])
    assert "hf_pasted" not in str(refused.value)
    with pytest.raises(ConfigError, match="--update"):
        client.resume("A", data=["b.csv"])


def guest_of(client, host):
    launch = client.plan("B", "train", on=host)
    launch.go(await_start=False)
    return launch.statuses()[0]


def stopped_with_unsaved_guest(world, client):
    """Once started, the pod says nothing until the test has the guest's agent report."""
    host = held_run(world, volume_size=20)
    guest, records = guest_of(client, host), world.fleet.records(host.run_id)
    agent = SimulatedAgent(world.pod(host), guest.run_id)
    agent.enter(Phase.SAVING)
    result = replace(records.result(), unsaved_guest=guest.run_id, held_until=world.clock.now())
    records.write(result)
    pod = world.pod(host)
    pod.stop()
    provider = world.fleet.provider(host.provider)
    provider.on_start = lambda pod: setattr(pod, "state", PodState.RUNNING)
    world.clock.sleep(600)
    started = start_pod(world.fleet, host.run_id)
    world.clock.sleep(30)
    return started, agent


def test_reap_spares_a_pod_that_was_started_to_save_its_guest(world, client):
    stopped_with_unsaved_guest(world, client)
    assert client.reap().pods == []


def test_start_waits_for_as_long_as_a_guest_saves(world, client):
    started, agent = stopped_with_unsaved_guest(world, client)
    records = world.fleet.records(started.before.run_id)
    for seconds in range(10, 300, 10):
        world.clock.after(seconds, lambda: agent.enter(Phase.SAVING))
    world.clock.after(300, lambda: records.write(replace(records.result(), unsaved_guest="")))
    await_saved(world.fleet, started, timeout_s=60)
    assert world.status(started.before).pod_state == "gone"


def test_start_stops_a_pod_again_whose_guest_never_reports(world, client):
    started, _ = stopped_with_unsaved_guest(world, client)
    with pytest.raises(MayflyError, match="stopped again"):
        await_saved(world.fleet, started, timeout_s=60)
    assert world.status(started.before).pod_state == "stopped"


def test_a_pod_that_is_started_within_its_lease_pays_for_no_minute_twice(world):
    host = held_run(world, volume_size=20)
    records = world.fleet.records(host.run_id)
    records.write(replace(records.result(), unsaved_guest="guest"))
    world.pod(host).stop()
    start_pod(world.fleet, host.run_id)
    launch = world.fleet.launch(host.run_id)
    hour_later = launch.created_at + timedelta(hours=1)
    assert launch.cost_until(hour_later) <= launch.price_per_hour


def test_forcing_a_guest_saves_the_up_run_that_it_waits_for(world, client):
    host = world.spawn()
    records = world.fleet.records(host.run_id)
    records.write(replace(records.spec(), interactive=True))
    client.down(guest_of(client, host), force=True)
    run = world.status(host)
    assert (run.outputs_complete, run.pod_state) == (True, "gone")


def test_a_signed_url_that_no_keeper_could_find_again_is_refused(client, monkeypatch):
    url = "https://example.invalid/d.bin?signature=s3cret"
    monkeypatch.setattr(Payload, "__init__", lambda *_: None)  # so that no server is asked
    monkeypatch.setattr(Payload, "check", lambda *_: None)
    monkeypatch.setattr(Payload, "complete", lambda _, run: run)
    client.plan("A", "train", data=[url])
    with pytest.raises(ConfigError, match=r"d\.bin.*\[inputs\]") as refused:
        client.plan("A", "train", data=[url], retries=1)
    assert "s3cret" not in str(refused.value)
