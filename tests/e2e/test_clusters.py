"""torchrun, and several nodes that end together."""

import importlib.util
import json
import signal

import pytest

from tests.support import s3_proxy
from tests.support.processes import REPOSITORY, until

TWO_NODES = ("--nodes", "2", "--send-account-key")
needs_torch = pytest.mark.skipif(
    not importlib.util.find_spec("torch"), reason="PyTorch is not installed"
)


def per_node(*jobs):
    """Naming torchrun keeps Mayfly from starting it, which these jobs can do without."""
    cases = "".join(f"{node}) {job};; " for node, job in enumerate(jobs))
    return f": torchrun; case $PET_NODE_RANK in {cases}esac"


def the_cluster(runpod):
    return list(runpod.clusters.values())[-1]


@needs_torch
@pytest.mark.long
def test_two_node_ddp_survives_a_killed_node_through_its_sharded_checkpoints(user, runpod):
    user.write("train.py", (REPOSITORY / "tests/jobs/train_ddp.py").read_bytes())
    runpod.pod_env["OMP_NUM_THREADS"] = "1"
    (user.scratch / "hang").touch()
    run = user.spawn("python train.py", *TWO_NODES)
    cluster = the_cluster(runpod)
    until(lambda: all("step-2" in pod.output() for pod in cluster.members), 240)
    cluster.members[1].restart(wipe_disk=True)

    until(lambda: cluster.ended_by == "delete by account")
    ended = user.status()
    assert (ended["status"], ended["reason"], ended["pod_state"]) == ("failed", "node_lost", "gone")
    assert ended["detail"].startswith("Node 1: ")
    shards = {"step-2/.metadata", "step-2/__0_0.distcp", "step-2/__1_0.distcp"}
    assert shards <= user.outputs("A", "--checkpoints").keys()
    assert "rank 1 of 2" not in user.ask("logs", run["run_id"], "--node", "0")

    (user.scratch / "hang").unlink()
    assert "A node 1 | rank 1 of 2 starts after step 2" in user.run("resume", "A", "-f").stdout
    results = {name: json.loads(data) for name, data in user.outputs().items()}
    as_if_never_killed = {"first": 2, "error": pytest.approx(0, abs=1e-6)}
    assert results == {f"rank-{rank}.json": as_if_never_killed for rank in (0, 1)}
    assert runpod.billing() == []


@needs_torch
def test_gpus_runs_any_command_once_for_each_under_torchrun(user):
    job = "echo $WORLD_SIZE {v} $(( $$ > 1 )) > {output}/$LOCAL_RANK"
    user.spawn(job, "--gpus", "2", "--grid", "v=$$ ${local_rank}", "--wait")
    assert user.outputs() == dict.fromkeys("01", b"2 $$ ${local_rank} 1\n")


def test_nothing_is_deleted_until_the_slowest_node_has_saved(user, runpod, proxy):
    refused = proxy.faults.add("PUT .*/models/.*/node-1/", s3_proxy.error(400, "QuotaExceeded"))
    both = "cd {output}; echo same > both; echo $PET_NODE_RANK | tee clash > own-$NODE_RANK"
    user.spawn(per_node(both, both), *TWO_NODES)
    until(
        lambda: refused.hits > 2 and "phase name=saving" in the_cluster(runpod).members[0].output()
    )
    assert (user.status()["status"], len(runpod.billing())) == ("running", 2)

    proxy.faults.clear()
    until(lambda: not runpod.billing())
    assert (user.status()["status"], user.status()["price_per_hour"]) == ("succeeded", 0.8)
    assert user.outputs() == {
        "both": b"same\n",
        "own-0": b"0\n",
        "own-1": b"1\n",
        "clash": b"0\n",
        "node-1/clash": b"1\n",
    }
    deletes = [(call.split("/")[2], who) for call, who, _ in runpod.calls if "DELETE" in call]
    assert (deletes[0], {kind for kind, _ in deletes}) == (("clusters", "pod"), {"clusters"})


def test_a_signal_to_one_node_leaves_the_others_their_time_to_save(user, runpod):
    waits = "echo up > $SCRATCH/$NODE_RANK; while :; do sleep 0.2; done"
    user.spawn(
        per_node(f"trap 'echo last > {{output}}/model; exit' TERM; {waits}", waits), *TWO_NODES
    )
    assert user.wait_for("0") == user.wait_for("1")
    the_cluster(runpod).members[1].process.terminate()
    until(lambda: the_cluster(runpod).ended_by)
    assert (user.status()["reason"], user.outputs()) == ("interrupted", {"model": b"last\n"})


def test_an_interrupted_launch_deletes_a_cluster_that_has_not_started(user, runpod):
    runpod.will_start = lambda request: False
    launcher = user.start("spawn", *TWO_NODES, "--", "true")
    until(lambda: runpod.clusters)
    launcher.send_signal(signal.SIGHUP)
    launcher.communicate()
    assert (launcher.returncode, runpod.billing()) == (1, [])


def test_when_node_0_loses_its_host_the_others_save_and_end_the_cluster(user, runpod):
    user.spawn(
        per_node("sleep 600", "echo kept | tee {output}/kept > $SCRATCH/up; sleep 600"), *TWO_NODES
    )
    user.wait_for("up")
    the_cluster(runpod).members[0].end("ERROR", "its host")
    until(lambda: the_cluster(runpod).ended_by, 60)
    assert (user.status()["status"], user.outputs()) == ("lost", {"kept": b"kept\n"})


def test_the_entrypoint_deletes_a_cluster_whose_agents_cannot_start(user, runpod, proxy):
    runpod.pod_env["MAYFLY_PYTHON"] = "false"
    user.write("launcher.toml", "limits.upload_timeout = 0.5")
    runpod.faults.add("DELETE /v2/clusters.* by pod", 403)
    # Once the launcher has read the error it deletes the cluster too, so it must come second.
    proxy.faults.watch("GET .*/entrypoint.txt", lambda: until(lambda: the_cluster(runpod).ended_by))
    user.spawn("true", *TWO_NODES, code=1)
    assert "DELETE /v2/clusters" in "".join(pod.output() for pod in the_cluster(runpod).members)
    assert (runpod.billing(), user.status()["reason"]) == ([], "bootstrap_failed")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("", "could not end itself"),
        ("--send-account-key --detach", "Drop --detach"),
        ("--send-account-key --volume-size 20", "neither --volume-size"),
        ("--send-account-key --image 127.0.0.1:9/private", "private image"),
    ],
)
def test_a_cluster_that_could_not_start_or_end_is_refused(user, runpod, flags, said):
    if "private" in flags:
        user.env |= {"MAYFLY_REGISTRY_USERNAME": "me", "MAYFLY_REGISTRY_PASSWORD": "token"}
    assert said in user.run("spawn", "--nodes", "2", *flags.split(), "--", "true", code=2).stderr
    assert (runpod.pods, runpod.registries) == ({}, {})
