"""One suite for every provider."""

import pytest

from launcher.project.project import Project
from launcher.runs.fleet import Fleet
from tests.support.processes import until


@pytest.fixture(
    params=["local", "runpod", "vast", pytest.param("docker", marks=pytest.mark.docker)]
)
def name(request, user):
    if request.param in ("runpod", "vast"):
        request.getfixturevalue(request.param)
    elif request.param == "docker":
        request.getfixturevalue("docker").equip(user)
        user.env["MAYFLY_IMAGE"] = request.getfixturevalue("pushed_image")
    user.env["MAYFLY_PROVIDER"] = request.param
    return request.param


def test_a_pod_is_seen_until_it_is_terminated_and_twice_does_no_harm(user, name, request):
    run = user.spawn("sleep 600")
    request.getfixturevalue("as_user")()
    provider = Fleet(Project()).provider(name)

    pod = provider.get(run["pod_id"])
    assert (pod.name, pod.state) == (run["pod_name"], "running")
    assert pod in provider.pods()
    for _ in range(2):
        provider.terminate(pod.id)
    until(lambda: provider.get(pod.id) is None)
    assert pod.name not in [other.name for other in provider.pods()]
    assert user.status()["status"] == "lost"


@pytest.mark.parametrize(("exit_code", "status"), [(0, "succeeded"), (1, "failed")])
def test_a_pod_saves_its_outputs_and_ends_itself(user, name, exit_code, status):
    user.write("input.txt", "hello")
    user.spawn(f"cp input.txt {{output}}; exit {exit_code}")
    until(lambda: user.status()["pod_state"] == "gone")
    assert user.status()["status"] == status
    assert user.outputs() == {"input.txt": b"hello"}


def test_down_saves_and_ends_a_running_pod(user, name):
    user.spawn("echo half > {output}/part; echo ready; sleep 600")
    until(lambda: "ready\n" in user.ask("logs", "A"))
    (run,) = user.json("down", "A")
    assert (run["status"], run["pod_state"]) == ("cancelled", "gone")
    assert user.outputs() == {"part": b"half\n"}


def test_a_dry_run_creates_nothing(user, name):
    assert user.spawn("true", "--dry-run")["request"]
    assert user.json("status") == []
