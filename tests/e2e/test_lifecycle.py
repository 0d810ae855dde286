"""What the agent does with a job, on the local provider."""

import json
import os

import pytest

from tests.support.processes import is_alive, until


def test_a_job_gets_its_directory_inputs_and_variables(user):
    user.write(
        "launcher.toml",
        """
        setup = "echo ready > from-setup"
        env = {LEVEL = 3, MODE = "offline"}
        inputs = {binaries = ["target/train_*"], data = ["test_data", "more/extra.csv"]}
        """,
    )
    user.write(".gitignore", "target/\ntest_data/\n")
    user.write("target/train_x", "#!/bin/sh\necho binary ran\n", mode=0o644)
    user.write("test_data/deep/a.csv", "a\n")
    user.write("more/extra.csv", "extra\n")
    user.env["MAYFLY_RESUMED"] = "1"

    run = user.spawn(
        "exec > {output}/seen; cat from-setup test_data/deep/a.csv more/extra.csv; train_x;"
        "target/train_x; echo $LEVEL $MODE $MAYFLY_MODEL $MAYFLY_RUN_ID ${MAYFLY_RESUMED-unset};"
        "echo step 9 > $MAYFLY_CHECKPOINT_DIR/last",
        "--wait",
    )

    assert user.outputs()["seen"].decode().splitlines() == [
        *("ready", "a", "extra", "binary ran", "binary ran"),
        f"3 offline A {run['run_id']} unset",
    ]
    assert user.outputs("A", "--checkpoints") == {"last": b"step 9\n"}
    assert list((user.home / ".local/state/mayfly/work").glob("*")) == []


@pytest.mark.parametrize(
    ("ending", "reason", "exit_code", "said"),
    [
        ("exit 3", "exit_code", 3, "code 3"),
        ("kill -SEGV $$", "signal", 139, "SIGSEGV"),
        ("no-such-program", "command_not_found", 127, "not in the image"),
    ],
)
def test_a_failed_job_keeps_its_outputs_and_last_words(user, ending, reason, exit_code, said):
    run = user.spawn(
        f"echo half > {{output}}/part; printf 'last words'; {ending}", "--wait", code=1
    )

    assert (run["status"], run["reason"], run["exit_code"]) == ("failed", reason, exit_code)
    assert said in run["detail"]
    assert run["pod_state"] == "gone"
    assert user.outputs() == {"part": b"half\n"}
    assert "last words" in user.run("status", "A").stdout


def test_a_program_that_is_not_there_fails_as_in_a_shell(user):
    (run,) = user.json("spawn", "--wait", "--", "no-such-program", "--flag", code=1)
    assert (run["reason"], run["exit_code"]) == ("command_not_found", 127)


def test_setup_stops_at_its_first_failing_line_and_nothing_trains(user):
    user.write("launcher.toml", 'setup = """\n(exit 4)\ntrue\n"""')
    run = user.spawn("touch $SCRATCH/trained", "--wait", code=1)
    assert (run["reason"], run["exit_code"]) == ("setup_failed", 4)
    assert not (user.scratch / "trained").exists()


def test_max_runtime_asks_first_and_saves_what_the_job_writes_then(user):
    user.write(
        "train.py",
        """
        import os, pathlib, signal, sys, time
        def save(*_):
            time.sleep(0.5)
            pathlib.Path(os.environ["MAYFLY_OUTPUT_DIR"], "final").write_text("saved")
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        time.sleep(600)
        """,
    )
    run = user.spawn("python train.py; echo", "--max-runtime", "8s", "--wait", code=1)
    assert (run["status"], run["reason"]) == ("failed", "max_runtime")
    assert user.outputs() == {"final": b"saved"}


def test_a_child_that_escapes_ignores_sigterm_and_holds_stdout_is_ended(user):
    user.write(
        "escape.py",
        """
        import os, signal, sys, time
        if os.fork():
            sys.exit()
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with open(sys.argv[1], "w") as file:
            print(os.getpid(), file=file)
        time.sleep(600)
        """,
    )
    wait = "until [ -s $SCRATCH/pid ]; do sleep 0.1; done"
    run = user.spawn(f'env -i "$(command -v python)" escape.py $SCRATCH/pid; {wait}', "--wait")
    assert run["status"] == "succeeded"
    assert not is_alive(int(user.wait_for("pid")))


def test_a_models_name_stays_text_in_commands_keys_and_tables(user):
    name = "../[red]a b'\"$(touch $SCRATCH/ran)`id`;é"
    command = """printf '%s\\n' {model} "x {model}" 'y {model}' > {output}/seen"""
    (run,) = user.json("spawn", "--models", name, "--wait", "--", command)

    assert user.outputs(run["run_id"]) == {"seen": f"{name}\nx {name}\ny {name}\n".encode()}
    assert not (user.scratch / "ran").exists()
    assert len(os.listdir(user.project / ".mayfly/store/models")) == 1
    assert name in user.run("status").stdout


def test_an_output_that_links_to_the_pods_disk_is_saved_as_its_content(user):
    user.spawn(
        "cd {output}; echo best > {checkpoints}/9.pt; ln -s {checkpoints}/9.pt best.pt;"
        "echo far > $SCRATCH/far; ln -s $SCRATCH/far far; echo twin > %FF; ln -s %FF near;"
        "ln -s {output}/best.pt alias; mkfifo pipe; echo odd > $'\\xff'; echo nl > $'a\\nb'",
        "--wait",
    )
    outputs = user.outputs()
    assert outputs.pop("alias") == b"best\n"
    assert outputs.pop(next(name for name in outputs if name.startswith("%FF-"))) == b"odd\n"
    assert outputs.pop("near") == b"twin\n"
    user.run("download", f"models/A/{user.status()['run_id']}", "plain")
    assert (user.project / "plain/near").is_symlink()
    assert outputs == {"best.pt": b"best\n", "far": b"far\n", "%FF": b"twin\n", "a\nb": b"nl\n"}


def test_logs_can_be_followed_across_segments_while_the_job_runs(user):
    user.spawn("seq 1 60000; until [ -e $SCRATCH/go ]; do sleep 0.1; done; seq 60001 120000")
    until(lambda: "\n60000\n" in user.ask("logs", "A"))
    assert (user.status()["status"], user.status()["phase"]) == ("running", "training")

    follower = user.start("logs", "A", "-f")
    (user.scratch / "go").touch()
    lines = follower.communicate()[0].splitlines()

    assert [line for line in lines if "[mayfly]" not in line] == list(map(str, range(1, 120001)))


def test_a_held_pod_can_be_brought_down_early_and_leaves_nothing(user):
    run = user.spawn("exit 1", "--keep-on-failure", "--wait", code=1)
    assert run["pod_state"] == "running"
    assert json.loads(user.run("down", "A", "--json").stdout)[0]["pod_state"] == "gone"
    assert list((user.home / ".local/state/mayfly/work").glob("*")) == []


def test_a_local_run_on_a_rented_machine_never_ends_that_machine(user, runpod):
    user.env |= {"RUNPOD_POD_ID": "the-users-own-pod", "MAYFLY_PROVIDER": "local"}
    assert user.spawn("true", "--wait")["status"] == "succeeded"
    assert runpod.calls == []


def test_an_input_below_a_linked_folder_arrives(user):
    (user.scratch / "train").mkdir()
    (user.scratch / "train/rows").write_text("1")
    (user.project / "data").symlink_to(user.scratch)
    user.write("launcher.toml", 'inputs.data = ["data/train"]')
    user.spawn("test ! -L data && cp data/train/rows {output}", "--wait")
    assert user.outputs() == {"rows": b"1"}
