"""A failure that bash passes over, from `spawn` to `status`."""

import pytest

from tests.support.processes import is_alive

RAISES = "print('epoch 1'); raise RuntimeError('diverged')"


def test_a_trainer_that_raises_behind_tee_fails_and_can_be_resumed(user):
    user.write("train.py", RAISES)
    run = user.spawn("python train.py 2>&1 | tee log", "--wait", code=1)

    assert (run["status"], run["reason"], run["exit_code"]) == ("failed", "exit_code", 1)
    assert b"RuntimeError: diverged" in user.outputs()["log"]
    user.write("train.py", "print('mended')")
    (resumed,) = user.json("resume", "A", "--update", "--wait")
    assert (resumed["status"], user.outputs()["log"]) == ("succeeded", b"mended\n")


def test_the_same_in_setup_trains_nothing(user):
    user.write("prepare.py", RAISES)
    user.write("launcher.toml", 'setup = "python prepare.py 2>&1 | tee log\\ntouch $SCRATCH/next"')
    run = user.spawn("touch $SCRATCH/trained", "--wait", code=1)
    assert (run["reason"], run["exit_code"]) == ("setup_failed", 1)
    assert list(user.scratch.iterdir()) == []


def test_an_earlier_line_and_a_filter_are_warnings_and_a_broken_pipe_is_nothing(user):
    user.write("train.py", RAISES)
    command = "yes | head -1\npython train.py\necho done | tee result | grep loss"
    done = user.run("spawn", "--models", "A", "--wait", "--", command)

    run = user.status()
    assert (run["status"], run["exit_code"]) == ("succeeded", 0)
    assert [warning.partition(", and")[0] for warning in run["warnings"]] == [
        "Line 2 of the command: `python train.py` exited with code 1",
        "Line 3 of the command: `grep loss` exited with code 1",
    ]
    assert all(warning in done.stderr for warning in run["warnings"])


def test_under_strict_the_first_failure_ends_the_run(user):
    user.write("launcher.toml", "strict = true")
    run = user.spawn("echo half > part\n(exit 4) | tee log\ntouch late", "--wait", code=1)
    assert (run["reason"], run["exit_code"], run["warnings"]) == ("exit_code", 4, [])
    assert user.outputs() == {"part": b"half\n", "log": b""}


def test_a_warning_holds_no_secret(user):
    user.env["TOKEN"] = "hunter2-0123456789"
    user.write("launcher.toml", 'secrets = ["TOKEN"]')
    run = user.spawn("ls /$TOKEN; touch made; sh -c 'sleep 600; :' $TOKEN & true", "--wait")
    assert len(run["warnings"]) == 2
    assert "hunter2" not in str(run)


def test_what_the_command_leaves_running_is_killed_and_named_but_a_service_is_not_named(user):
    user.write("launcher.toml", 'setup = "sleep 601 &"')
    run = user.spawn("nohup sleep 602 > log 2>&1 &\necho $! > $SCRATCH/pid", "--wait")

    (warning,) = run["warnings"]
    assert warning.startswith("Still running when the command ended, and so killed: `sleep 602`.")
    assert not is_alive(int(user.wait_for("pid")))


@pytest.mark.parametrize(
    "command",
    [
        ["nohup python train.py &"],
        ["python train.py > log 2>&1 & # so that I can log out\n"],
        ["python a.py &\npython b.py & disown"],
        ["bash -c 'python train.py &'"],
        ["env", "A=1", "bash", "-lc", "python train.py &"],
        ["python", "train.py", "&"],
    ],
)
def test_a_command_that_ends_in_the_background_is_refused_before_renting(user, runpod, command):
    assert "ends in `&`" in user.run("spawn", "--", *command, code=2).stderr
    assert runpod.creates() == []
