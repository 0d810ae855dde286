"""A real sshd in the pod, and a real client."""

import os
import shlex
import shutil
import subprocess
import time

import pytest

from tests.support.processes import listens, until

pytestmark = pytest.mark.skipif(
    not (shutil.which("ssh") and shutil.which("sshd", path=f"{os.defpath}:/usr/sbin")),
    reason="needs openssh-client and openssh-server",
)


def new_key(path):
    path.parent.mkdir(exist_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path


@pytest.mark.parametrize("provider", ["runpod", "vast"])
def test_a_command_runs_in_the_runs_environment_live_and_held(user, provider, request):
    cloud = request.getfixturevalue(provider)
    user.env["TOKEN"] = "it's a $ecret"
    user.write("launcher.toml", 'secrets = ["TOKEN"]')
    user.write("input.txt", "hello")
    user.spawn("until [ -e fail ]; do sleep 0.2; done; exit 3", "--keep-on-failure")
    assert not listens(cloud.pod.ssh_port), "until it is asked for"

    # The session outlives the job, which it makes fail.
    script = (
        'cat input.txt; echo " $MAYFLY_MODEL $TOKEN"; env | grep -c -e _KE[Y]= -e SECRE[T];'
        "touch fail;"
        "until [ -e $MAYFLY_OUTPUT_DIR/../outcome.json ]; do sleep 0.2; done; exit 5"
    )
    assert user.run("ssh", "A", "--", script, code=5).stdout == "hello A it's a $ecret\n0\n"
    until(lambda: user.status()["held_until"])
    second = new_key(user.scratch / "second key")
    assert (
        user.run("ssh", "A", "-i", second, "--", "printf", "%s|", "a b", "$x").stdout == "a b|$x|"
    )

    argv = shlex.split(user.run("ssh", "A", "--print", "--", "true").stdout)
    assert subprocess.run(argv, env=user.env).returncode == 0, "the first key still works"
    argv[argv.index("-i") + 1] = new_key(user.scratch / "stranger")
    refused = subprocess.run(argv, env=user.env, capture_output=True, text=True)
    assert "Permission denied (publickey)" in refused.stderr


def test_up_lives_while_a_session_is_open_and_then_saves_and_ends_itself(user, runpod):
    user.write("launcher.toml", 'command = "touch $SCRATCH/trained"\nsetup = "touch built; false"')
    (run,) = user.json("up", "--idle", "12s")
    argv = shlex.split(user.run("ssh", "up", "--print").stdout)
    with subprocess.Popen(["ssh", "-N", *argv[1:]], env=user.env) as tunnel:
        time.sleep(14)
        user.run("ssh", "up", "--", "ls built > $MAYFLY_OUTPUT_DIR/made")
        tunnel.terminate()
    until(lambda: runpod.pod.ended_by == "delete by pod")
    assert (user.status("up")["status"], user.outputs("up")) == ("succeeded", {"made": b"built\n"})
    assert not (user.scratch / "trained").exists()
    assert "no running pod" in user.run("ssh", run["run_id"], code=1).stderr


def test_a_session_does_not_outlast_the_budget(user):
    user.run("up", "--max-runtime", "20s")
    user.run("ssh", "up", "--", "touch $SCRATCH/in; sleep 600", code=255)
    until(lambda: user.status("up")["pod_state"] == "gone")
    assert ((user.scratch / "in").exists(), user.status("up")["reason"]) == (True, "max_runtime")


def test_without_a_public_port_the_key_joins_the_accounts_others_for_the_proxy(user, runpod):
    runpod.public_ports, runpod.ssh_keys = False, ["ssh-ed25519 AAAA colleague"]
    public = new_key(user.home / ".ssh/id_ed25519").with_suffix(".pub").read_text().split()[:2]
    user.spawn("sleep 600", "--detach")
    assert "run no command" in user.run("ssh", "A", "--", "true", code=1).stderr
    for _ in range(2):
        assert f"ssh://{runpod.pod.id}-" in user.run("ssh", "A", "--print").stdout
    assert runpod.ssh_keys == ["ssh-ed25519 AAAA colleague", " ".join(public)]


def test_a_run_on_a_shared_pod_has_its_own_environment(user):
    user.run("spawn", "--grid", "n=1,2", "--pods", "1", "--", "echo up > $SCRATCH/{n}; sleep 600")
    user.wait_for("1")
    said = user.run("ssh", "n=1", "--", "echo $MAYFLY_PARAM_N $MAYFLY_RUN_ID").stdout
    assert said == f"1 {user.status('n=1')['run_id']}\n"
