import io
import math

import pytest
import yaml

from agent.core import layout
from agent.core.metrics.stored import metrics_key
from launcher.api import ConfigError, MayflyError
from tests.support.simulated_agent import FAILED


def write_log(world, log_id, data, segment=1):
    world.store.put(layout.log_segment(log_id, segment), io.BytesIO(data), len(data))


def limits_of(world, run):
    control = world.fleet.records(run.run_id).control()
    return control and (control.max_runtime_s, control.max_cost)


def test_a_status_holds_plain_text_that_any_serialiser_takes(mayfly, world):
    live, ended = spawned = mayfly.spawn(["A", "B"], "train")
    world.agent(ended).finish(FAILED)
    runs = [*spawned, *mayfly.status(live, ended), *mayfly.wait(ended)]
    words = [[r.status, r.pod_state, r.phase, r.reason, [p.name for p in r.phases]] for r in runs]
    assert yaml.safe_load(yaml.safe_dump(words)) == words
    assert words[-1][::3] == ["failed", "exit_code"]


def test_logs_are_text_and_those_of_a_group_have_prefixes(mayfly, world):
    a, b = mayfly.spawn(["A", "B"], "train", group="g")
    assert mayfly.logs(a) == ""
    write_log(world, a.run_id, b"caf\xc3")
    write_log(world, a.run_id, b"\xa9 \xff\n", segment=2)
    write_log(world, b.run_id, b"two\n")
    assert mayfly.logs(a) == mayfly.logs("A") == "café \ufffd\n"
    assert mayfly.logs("g") == "A | café \ufffd\nB | two\n"
    with pytest.raises(ConfigError, match="No run 'C'"):
        mayfly.logs("C")


def test_the_log_of_one_node_of_a_cluster(mayfly, world):
    (run,) = mayfly.spawn("A", "python train.py", nodes=2, gpus=1, gpu=["A40"])
    for node in (0, 1):
        write_log(world, layout.node(run.run_id, node), b"rank %d\n" % node)
    assert mayfly.logs(run, node=1) == "rank 1\n"
    assert mayfly.logs(run) == "A node 0 | rank 0\nA node 1 | rank 1\n"


def test_extend_raises_the_limits_that_the_agent_reads_and_the_providers_deadline(mayfly, world):
    (run,) = mayfly.spawn("A", "train", max_runtime="1h", max_cost=5)
    stop_at = world.pod(run).stop_at

    assert mayfly.extend(run, by_s=1800).run_id == run.run_id
    assert limits_of(world, run)[0] == 5400
    assert (world.pod(run).stop_at - stop_at).total_seconds() == 1800
    assert "may run for another 1h30m" in world.reporter.said[-1]

    mayfly.extend("A", max_runtime_s=7200, max_cost=6)
    assert limits_of(world, run) == (7200, 6)
    world.agent(run).finish()
    with pytest.raises(MayflyError, match="ending or over"):
        mayfly.extend(run, by_s=60)


@pytest.mark.parametrize(
    "wrong",
    [
        {},
        {"by_s": 60, "max_cost": 9},
        {"by_s": -60},
        {"by_s": "1h"},
        {"max_cost": math.nan},
        {"max_runtime_s": math.inf},
    ],
)
def test_a_wrong_extension_changes_no_limit(mayfly, world, wrong):
    (run,) = mayfly.spawn("A", "train")
    with pytest.raises(ConfigError):
        mayfly.extend(run, **wrong)
    assert limits_of(world, run) is None


def test_a_reader_follows_the_latest_group_and_each_that_it_saw_live(mayfly, world):
    groups = {}
    for name in ("over", "live", "latest"):
        world.clock.sleep(1)
        (groups[name],) = mayfly.spawn(name, "train", group=name)
    world.agent(groups["over"]).finish()
    world.agent(groups["latest"]).finish()
    read = mayfly.status_reader()
    assert [run.model for run in read()] == ["live", "latest"]
    world.agent(groups["live"]).finish()
    assert [run.model for run in read()] == ["live", "latest"]
    assert [run.model for run in mayfly.status_reader()()] == ["latest"]


def test_fetching_a_group_returns_the_error_of_each_run_without_outputs(mayfly):
    mayfly.spawn(["A", "B"], "train", group="g")
    result = mayfly.fetch_all("g")
    assert (result.fetched, len(result.errors), result.has_failed) == ([], 2, True)
    with pytest.raises(MayflyError, match="has saved no outputs"):
        mayfly.fetch_all("A")


def test_a_reports_data_has_the_log_of_a_failure_and_survives_damaged_metrics(mayfly, world):
    good, bad = mayfly.spawn(["good", "bad"], "train")
    write_log(world, good.run_id, b"fine\n")
    write_log(world, bad.run_id, b"last line\n")
    world.pod(bad).delete()
    world.store.put(metrics_key(world.fleet.records(good.run_id)), io.BytesIO(b"{"), 1)

    data = mayfly.report_data()

    assert [(each.name, each.log_tail) for each in data] == [("good", []), ("bad", ["last line"])]
    assert any("metrics" in warning for warning in world.reporter.warned)


def test_a_pod_that_has_ended_gives_no_shell(mayfly, world, monkeypatch):
    monkeypatch.setattr("launcher.runs.ssh.find_identity", lambda given: ("key", "ssh-ed25519 A"))
    (run,) = mayfly.spawn("A", "train")
    world.agent(run).finish(FAILED)
    with pytest.raises(MayflyError, match="has no running pod"):
        mayfly.ssh_command(run, "ls")
