"""`resume` of a job that knows nothing of {checkpoints}."""

import json
import os

import pytest

from tests.support.processes import until
from tests.support.save_formats import zipped
from tests.support.stored_saves import await_stored

# Tells the test how it was started. At its first start it then runs `first.sh`, and waits.
JOB = """
import json, os, pathlib, subprocess, sys, time
scratch = pathlib.Path(os.environ["SCRATCH"])
own = ("job.py", "first.sh", "launcher.toml")
files = (f for f in pathlib.Path().rglob("*") if f.is_file() and f.name not in own)
seen = {str(f): f.read_text("latin-1") for f in files}
is_first = not (scratch / "starts").exists()
with open(scratch / "starts", "a") as starts:
    resumed, exist = os.getenv("MAYFLY_RESUMED"), list(map(os.path.exists, sys.argv[1:]))
    start = {"args": sys.argv[1:], "exist": exist, "resumed": resumed, "files": seen}
    print(json.dumps(start | {"cwd": os.getcwd()}), file=starts)
if is_first:
    subprocess.run(["sh", "-e", "first.sh"], check=True)
    time.sleep(600)
"""


# Its format proves $SCRATCH/save whole, so a copy of it counts even if the job crashes right away.
SAVE = zipped(1).decode("latin-1")


def launch(user, writes, config, *arguments, code=0):
    user.write("job.py", JOB)
    user.write("first.sh", writes)
    user.write("launcher.toml", config)
    (user.scratch / "save").write_bytes(zipped(1))
    (run,) = user.json("spawn", "--models", "A", *arguments, code=code)
    return run


def begin(user, writes, config, whole, besides):
    """Leaves the job running, with these files stored."""
    run = launch(user, writes, config, "--", "python job.py")
    await_stored(user, run, whole, besides)
    return run


def crash(user, writes, config="", command="python job.py"):
    """Runs a job that fails once it has written, which needs no wait for its files to settle."""
    return launch(user, f"{writes}\nexit 1", config, "--wait", "--", command, code=1)


def lose_host(cloud):
    cloud.pod.end("TERMINATED", "the host")


def starts(user):
    return [json.loads(line) for line in (user.scratch / "starts").read_text().splitlines()]


def test_saves_and_the_files_beside_them_are_restored_where_they_were_written(user, runpod):
    user.write("conf/kept.yaml", "sent\n")
    user.write("models/model.pt", "sent\n")
    writes = """
    mkdir -p out/checkpoint-2 out/checkpoint-10 logs
    echo 1 > out/.step; echo line > logs/train.log; echo trained > models/model.pt
    echo 2 > out/checkpoint-2/w.pt; echo 10 > out/checkpoint-10/w.pt
    """
    config = """
    setup = "test ! -e out && echo built > tool"
    resume_args = "--resume 'from here'"
    outputs.exclude = ["*.tmp"]
    """
    saves = ["out/checkpoint-2/w.pt", "out/checkpoint-10/w.pt", "models/model.pt"]
    first = begin(user, writes, config, whole=saves, besides=["out/.step", "logs/train.log"])
    lose_host(runpod)
    left = user.outputs(first["run_id"])

    (second,) = user.json("resume", "A", "--wait")

    before, after = starts(user)
    assert (before["args"], after["args"]) == ([], ["--resume", "from here"])
    assert (after["cwd"].split("/container/")[1], after["resumed"]) == (
        before["cwd"].split("/container/")[1],
        None,
    )
    assert len(left) == 5
    assert after["files"] == before["files"] | {path: data.decode() for path, data in left.items()}
    assert second["warnings"] == []
    assert user.outputs(second["run_id"]) == user.outputs(first["run_id"]) == left


def test_with_no_whole_save_the_job_starts_in_a_clean_copy_without_resume_args(user):
    writes = """
    mkdir out; echo '{"lr": 1}' > out/config.json; echo line > out/train.log; touch out/.done
    printf 'PK\\003\\004 cut short' > out/ckpt.pt; echo 1 > $MAYFLY_CHECKPOINT_DIR/args.yaml
    """
    stored = ["out/config.json", "out/train.log", "out/.done", "out/ckpt.pt"]
    first = crash(user, writes, 'resume_args = "--from {last_save}"')

    assert "starts from the beginning" in user.run("resume", "A", "--wait").stderr

    _, after = starts(user)
    assert (after["args"], after["files"], after["resumed"]) == ([], {}, None)
    assert set(user.outputs(first["run_id"])) == set(stored)


ODD = """it's a "b" $HOME `id` *;&{a,b}é\\"""


def test_last_save_arrives_as_one_word_whatever_its_path(user):
    user.write(f"{ODD}/keep", "")
    writes = "cd it*/; cp $SCRATCH/save epoch=9.ckpt; sleep 0.05; cp $SCRATCH/save epoch=1.ckpt"
    command = "true && python job.py {resume_args} z"
    crash(user, writes, 'resume_args = ["two words", "{last_save}"]', command)

    user.run("resume", "A", "--wait")

    before, after = starts(user)
    assert before["args"] == ["z"]
    assert after["args"] == ["two words", f"{after['cwd']}/{ODD}/epoch=1.ckpt", "z"]


@pytest.mark.parametrize(
    "command",
    ["python a.py | tee log", "cd src && python a.py", "make\npython a.py", "sh -c 'python a.py'"],
)
def test_resume_args_with_a_compound_command_need_their_placeholder(user, command):
    user.write("launcher.toml", 'resume_args = "--resume"')
    assert "{resume_args}" in user.run("spawn", "--models", "A", "--", command, code=2).stderr
    assert not (user.project / ".mayfly/store").exists()


@pytest.mark.parametrize(
    ("folder", "resumed"), [("$MAYFLY_CHECKPOINT_DIR", "1"), ("$MAYFLY_OUTPUT_DIR", None)]
)
def test_mayfly_resumed_speaks_only_of_checkpoints(user, folder, resumed):
    crash(user, f"cp $SCRATCH/save {folder}/last.pt", 'resume_args = "{last_save}"')
    user.run("resume", "A", "--wait")
    _, after = starts(user)
    assert (after["resumed"], after["exist"]) == (resumed, [True])
    assert os.path.basename(after["args"][0]) == "last.pt"


@pytest.mark.parametrize("wipe_disk", [False, True])
def test_a_restart_gives_resume_args_too(user, runpod, wipe_disk):
    writes = "mkdir out; echo line > out/train.log; echo 1 > out/ckpt.pt"
    config = 'resume_args = "{last_save}"'
    begin(user, writes, config, whole=["out/ckpt.pt"], besides=["out/train.log"])

    runpod.pod.restart(wipe_disk)
    until(lambda: not runpod.billing())

    _, after = starts(user)
    assert after["args"] == [f"{after['cwd']}/out/ckpt.pt"]
    assert after["files"] == {"out/ckpt.pt": "1\n", "out/train.log": "line\n"}
    assert set(user.outputs()) == set(after["files"])
    assert (user.status()["status"], user.status()["outputs_complete"]) == ("succeeded", True)


@pytest.mark.parametrize("provider", ["runpod", "local"])
def test_outputs_paths_are_restored_on_a_pod_but_never_on_this_machine(user, request, provider):
    if provider == "runpod":
        request.getfixturevalue("runpod")
    save = user.scratch / "run/last.pt"
    config = f'outputs.paths = ["{save.parent}"]\nresume_args = "{{last_save}}"'
    crash(user, "mkdir $SCRATCH/run; cp $SCRATCH/save $SCRATCH/run/last.pt", config)
    save.unlink()

    told = user.run("resume", "A", "--wait").stderr

    on_pod = provider == "runpod"
    assert (starts(user)[1]["args"], save.exists()) == ([str(save)] * on_pod, on_pod)
    assert ("not restored on this machine" in told) != on_pod


def test_resume_args_that_are_added_for_a_resume_apply_and_later_edits_are_named(user):
    crash(user, "cp $SCRATCH/save last.pt", command="python job.py {resume_args}; false")
    user.write("launcher.toml", 'resume_args = "--wrong"\noutputs.exclude = ["wrong"]')
    assert "--update" not in user.run("resume", "A", "--wait", code=1).stderr
    assert starts(user)[1]["args"] == ["--wrong"]

    user.write("launcher.toml", 'resume_args = "--right"\noutputs.exclude = ["right"]')
    told = user.run("resume", "A", "--dry-run").stderr
    assert all(word in told for word in ("`resume_args`", "[outputs]", "--update"))
    assert "--update" not in user.run("resume", "A", "--update", "--dry-run").stderr


def test_outputs_that_are_added_after_a_warning_apply_to_the_resumed_run(user):
    job = "echo 1 > $SCRATCH/model.pt; test -e $SCRATCH/mended"
    (warning,) = user.spawn(job, "--wait", code=1)["warnings"]
    assert "[outputs] paths" in warning
    user.write("launcher.toml", f'outputs.paths = ["{user.scratch}/model.pt"]')
    (user.scratch / "mended").touch()
    (run,) = user.json("resume", "A", "--wait")
    assert (run["warnings"], list(user.outputs())) == ([], [f"{user.scratch}/model.pt"[1:]])


def test_a_save_outlasts_a_resume_that_fails_in_setup_and_a_secret_beside_it(user):
    user.env["HF_TOKEN"] = "hf_abcdefghijklmnop0123"
    writes = "mkdir step_1; echo $HF_TOKEN > step_1/hparams.yaml; cp $SCRATCH/save step_1/model.pt"
    config = """
    secrets = ["HF_TOKEN"]
    resume_args = "{last_save}"
    setup = "test ! -e $SCRATCH/broken"
    """
    crash(user, writes, config)
    (user.scratch / "broken").touch()
    user.run("resume", "A", "--wait", code=1)
    (user.scratch / "broken").unlink()

    user.run("resume", "A", "--wait")

    _, after = starts(user)
    assert after["args"] == [f"{after['cwd']}/step_1"]
    assert after["files"] == {"step_1/model.pt": SAVE}


def test_update_brings_new_code_over_what_the_job_had_changed(user):
    user.write("settings.yaml", "old\n")
    crash(user, "echo by the job >> settings.yaml; cp $SCRATCH/save last.pt")
    user.write("settings.yaml", "new\n")
    user.run("resume", "A", "--update", "--wait")
    assert starts(user)[1]["files"] == {"settings.yaml": "new\n", "last.pt": SAVE}
