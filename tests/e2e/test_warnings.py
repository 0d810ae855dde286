"""What a run has to tell though it need not fail, and every place that shows it."""

import html
import re
import shutil

from tests.support import s3_proxy
from tests.support.processes import until

AWAIT_GO = "until [ -e $SCRATCH/go ]; do sleep 0.1; done"


def test_a_warning_is_shown_everywhere_and_while_the_run_is_live(user, runpod, heard):
    user.write("launcher.toml", 'outputs.max_size = "1kB"')
    job = f"mkdir '<b>data'; head -c 5000 /dev/zero > '<b>data/x'; echo 1 > score; {AWAIT_GO}"
    waiting = user.start("spawn", "--models", "A", "--wait", "--", job)
    told = next(line for line in waiting.stderr if "<b>data/" in line)

    def shown():
        user.ask("report", "A", "-o", user.home / "report.html")
        return [
            user.ask("status", "A"),
            user.run("status").stderr,
            user.run("fetch", "A").stderr,
            *user.json("fetch", "A")["warnings"],
            html.unescape((user.home / "report.html").read_text()),
        ]

    until(lambda: "files.json" in user.ask("ls"))
    live = user.status()
    (warning,) = live["warnings"]
    assert live["status"] == "running"
    assert [text for text in (told, *shown()) if warning not in text] == []

    (user.scratch / "go").touch()
    _, at_the_end = waiting.communicate()

    assert waiting.returncode == 0
    (body,) = heard
    assert user.status()["warnings"] == body["warnings"] == [warning]
    assert [text for text in (at_the_end, body["text"], *shown()) if warning not in text] == []
    assert "<b>data" not in (user.home / "report.html").read_text()


def test_a_lost_run_keeps_its_warnings(user, runpod):
    user.spawn(f"mkfifo pipe; {AWAIT_GO}")
    (warning,) = until(lambda: user.status()["warnings"])
    runpod.pod.end("TERMINATED", "the host")
    assert (user.status()["status"], user.status()["warnings"]) == ("lost", [warning])
    assert "pipe" in warning


def test_a_full_store_is_a_warning_only_until_the_stopped_pod_has_saved(user, runpod, proxy):
    user.write("launcher.toml", "limits.upload_timeout = 1")
    proxy.faults.add("PUT .*/models/", s3_proxy.error(400, "QuotaExceeded"))
    user.spawn(f"mkfifo pipe; echo 1 > {{output}}/score; {AWAIT_GO}", "--volume-size", "10")
    until(lambda: "is full" in "".join(user.status()["warnings"]))
    (user.scratch / "go").touch()
    until(lambda: runpod.pod.ended_by == "stop by pod")

    proxy.faults.clear()
    runpod.pod.start()
    until(lambda: runpod.pod.status == "TERMINATED")

    (warning,) = user.status()["warnings"]
    assert "pipe" in warning


def test_the_webhook_of_a_shared_pod_hears_the_warnings_of_its_runs(user, runpod, heard):
    user.write("launcher.toml", 'setup = "echo data | false | cat"')
    user.run("spawn", "--models", "a", "b", "--pods", "1", "--wait", "--", "echo 1 > {model}.txt")
    assert [body["model"] for body in heard] == ["a", "b"]
    for body in heard:
        assert sorted(body["warnings"]) == sorted(user.status(body["run_id"])["warnings"])
        assert "--isolate" in body["text"]
        assert "false" in body["text"]


def test_watch_shows_a_warning_while_the_run_is_live_and_its_metric_at_the_end(user):
    user.spawn(f"""mkfifo pipe; {AWAIT_GO}; echo '{{"loss": 0.25}}' > $MAYFLY_METRICS_FILE""")
    with user.start("status", "--watch") as watching:
        told = watching.stderr.readline()
        (user.scratch / "go").touch()
        tables, _ = watching.communicate()
    assert "A: Not saved: pipe" in told
    assert tables.split()[-6:] == ["A", "succeeded", "loss", "0.25", "1", "succeeded"]
    assert "loss = 0.25" in user.ask("status", "A")


def test_a_model_written_elsewhere_is_named_with_the_setting_that_keeps_it(user, runpod):
    """Three runs side by side, each with another sign of where it wrote."""
    jobs = {
        "command": "mkdir $SCRATCH/command; echo 1 > $SCRATCH/command/model.pt",
        "open": "python hidden.py",
        "output": "python samples.py; python told.py",
    }
    begin = "import os, pathlib, time\n"
    begin += "folder = pathlib.Path(os.getenv('scratch'.upper()), os.getenv('MAYFLY_MODEL'))\n"
    begin += "folder.mkdir(exist_ok=True)\nfile = open(folder / 'model.pt', 'w')\n"
    begin += "print(1, file=file, flush=True)\n"
    user.write("hidden.py", begin + "while not (folder.parent / 'go').exists(): time.sleep(0.1)")
    user.write("told.py", begin + "file.close(); print(f'Saved to {folder}.')")
    user.write("samples.py", "for n in range(500): print(f'Reading /srv/{n}.jpg')")
    commands = (f'models.{model}.command = "{job}; {AWAIT_GO}"' for model, job in jobs.items())
    user.write("launcher.toml", "\n".join(commands))
    user.run("spawn")

    def warnings():
        return {run["model"]: run["warnings"] for run in user.json("status")}

    until(lambda: all(warnings().values()))
    while_live = warnings()
    (user.scratch / "go").touch()
    user.run("wait")

    assert warnings() == while_live
    for model in jobs:
        (warning,) = while_live[model]
        assert f'paths = ["{user.scratch}/{model}"]' in warning
        shutil.rmtree(user.scratch / model)
    tables = (
        f'[models.{model}]\ncommand = "{job}"\noutputs.paths = ["{user.scratch}/{model}"]'
        for model, job in jobs.items()
    )
    user.write("launcher.toml", "\n".join(tables))
    assert [run["warnings"] for run in user.json("spawn", "--wait")] == [[], [], []]
    for model in jobs:
        assert user.outputs(model) == {f"{user.scratch}/{model}/model.pt"[1:]: b"1\n"}


def test_a_short_job_that_saves_beside_its_project_or_at_home_is_told(user, runpod):
    runpod.pod_env["HOME"] = str(user.home)  # the stand-in's is the agent's working root
    job = "mkdir -p ../saves ~/exp; echo 1 | tee ../saves/a.pt ../c.pt ~/exp/b.ckpt ~/d.pt"
    (warning,) = user.spawn(job, "--wait")["warnings"]

    user.write("launcher.toml", "outputs." + re.search(r"paths = \[.*\]", warning)[0])
    assert '"~/exp"' in warning
    assert user.spawn(job, "--wait")["warnings"] == []
    assert set(user.outputs()) == {"saves/a.pt", "c.pt", "exp/b.ckpt", "d.pt"}


def test_a_model_that_is_read_cached_or_staged_elsewhere_is_no_warning(user, runpod):
    (user.scratch / "base.pt").write_text("1")
    run = user.spawn(
        "mkdir -p ~/.cache/torch; cp $SCRATCH/base.pt ~/.cache/torch/resnet.pth; "
        "cp $SCRATCH/base.pt $SCRATCH/staged.pt; mv $SCRATCH/staged.pt model.pt",
        "--wait",
    )
    assert run["warnings"] == []


def test_runs_that_wrote_nothing_are_named_and_one_with_only_checkpoints_points_to_them(user):
    models = ("first", "second", "writes", "saves")
    job = "case {model} in writes) echo 1 > score;; saves) echo 1 > {checkpoints}/last.pt;; esac"
    said = user.run("spawn", "--models", *models, "--wait", "--", job).stderr
    told = "".join(line for line in said.splitlines() if "nothing" in line)
    assert [model for model in models if model in told] == ["first", "second"]

    assert "saves saved only {checkpoints}. Get that with `launcher fetch --checkpoints" in said
    fetched = user.run("fetch", "saves").stderr
    assert "fetch --checkpoints" in fetched
    assert "nothing" not in fetched
    assert user.outputs("saves", "--checkpoints") == {"last.pt": b"1\n"}
