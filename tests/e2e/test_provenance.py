"""What made a run, as real git, real interpreters and a real store tell it."""

import hashlib
import json
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

from blake3 import blake3

from tests.support.git import commit_all
from tests.support.image_registry import registry_of
from tests.support.processes import REPOSITORY
from tests.support.user import files_of

TOKEN = "tok-en'with a quote"
TRAIN = """
import os, sys, time
print("first", open("data/rows").read(), sys.argv[1], file=open("seen", "w"))
time.sleep(1)
"""


def install(site, name, version, direct_url=None):
    (folder := site / f"{name}-{version}.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    if direct_url:
        (folder / "direct_url.json").write_text(json.dumps(direct_url))


def test_a_run_tells_what_made_it_and_runs_again_from_the_store(
    user, runpod, s3, volume, fake_driver, tmp_path
):
    # Only a script knows of the job's Python, and only `setup` completes it.
    venv.create(home := tmp_path / "own", symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": home}))
    git = {"vcs": "git", "commit_id": "abc"}
    install(site, "private", "1", {"url": "https://me:pass1@host/r.git?k=pass2", "vcs_info": git})
    install(site, "wheel-from-web", "2", {"url": "https://host/pass3/w.whl", "archive_info": {}})
    install(user.scratch, "torch", "9.1")
    user.write("train.py", TRAIN)
    user.write("run.sh", f'exec {home}/bin/python train.py "$@"')
    user.write("data/rows", "rows")
    user.write(
        "launcher.toml",
        f"""
        setup = "cp -r $SCRATCH/torch-9.1.dist-info {site}"
        secrets = ["TOKEN"]
        inputs.data = ["data/rows"]
        """,
    )
    commit = commit_all(user.project)
    user.env |= {"TOKEN": TOKEN, "MAYFLY_OWNER": "ada"}
    runpod.pod_env["LD_LIBRARY_PATH"] = fake_driver
    with registry_of(REPOSITORY) as image:
        user.env["MAYFLY_IMAGE"] = image
        command = f'sh run.sh {{lr}} {{run_id}} "{TOKEN}"'
        first = user.spawn(command, "--grid", "lr=0.5", "--wait")
        user.write("train.py", "raise SystemExit('edited')")
        user.write("data/rows", "other rows")
        (again,) = user.json("rerun", first["run_id"], "lr=0.1", "--wait")

    run = user.status(first["run_id"])
    made, manifest = run["provenance"], json.dumps({"config": {"digest": "sha256:0"}}).encode()
    assert (run["git_commit"], run["git_dirty"], run["owner"]) == (commit, False, "ada")
    assert run["image"] == f"{image}@sha256:{hashlib.sha256(manifest).hexdigest()}"
    assert run["command"] == f'sh run.sh 0.5 {run["run_id"]} "{{secret:TOKEN}}"'
    assert [(each["path"], each["hash"]) for each in made["inputs"]] == [
        ("data/rows", f"blake3:{blake3(b'rows').hexdigest(16)}")
    ]
    assert (made["gpus"], made["driver"], made["cuda"]) == (["A40"], "570.86.15", "12.8")
    assert made["python"] == f"{home}/bin/python"
    assert made["packages"] == {"private": "1", "torch": "9.1", "wheel-from-web": "2"}
    assert made["package_sources"] == {
        "private": "git+https://host/r.git@abc",
        "wheel-from-web": "https://host/.../w.whl",
    }
    assert run["warnings"] == []
    assert not any(b"tok-en" in data for data in s3.contents(volume, "runs/").values())
    shown = user.ask("status", run["run_id"])
    assert all(fact in shown for fact in (commit, "570.86.15", "torch 9.1", run["image"], "ada"))

    assert user.outputs(again["run_id"]) == {"seen": b"first rows 0.1\n"}
    assert (again["git_commit"], again["git_dirty"], again["earlier_runs"]) == (commit, False, [])
    assert user.status(again["run_id"])["provenance"]["code"] == made["code"]

    user.run("fetch", again["run_id"], "--code")
    code = files_of(user.project / "mayfly-results" / f"{again['run_id']}-code")
    assert sorted(code) == ["launcher.toml", "run.sh", "train.py"]
    assert code["train.py"] == TRAIN.encode()
    said = user.run("fetch", again["run_id"], "--code", "-o", ".").stderr
    assert "Your own train.py differs" in said
    assert "edited" in (user.project / "train.py").read_text()

    user.run("report", first["run_id"], again["run_id"], "-o", "page.html")
    section = (user.project / "page.html").read_text().partition('id="origins"')[2]
    assert all(fact in section for fact in (commit, "torch 9.1", "run.sh 0.5", "run.sh 0.1"))


def test_each_instant_job_of_a_shared_pod_has_the_packages_of_the_python_that_it_activates(user):
    venv.create(home := user.scratch / "own", symlinks=True)
    install(Path(sysconfig.get_path("purelib", vars={"base": home})), "only", "3")
    flags = ("--provider", "local", "--models", "A", "B", "--pods", "1", "--wait")
    user.run("spawn", *flags, "--", f". {home}/bin/activate; echo {{model}}")
    for run in user.json("status", "A", "B"):
        assert run["provenance"]["packages"] == {"only": "3"}
        assert run["command"].endswith(f"echo {run['model']}")
        assert (run["git_commit"], run["git_dirty"], run["image"]) == (None, None, None)


def test_down_asks_on_a_terminal_and_only_there(user):
    user.env |= {"MAYFLY_PROVIDER": "local", "MAYFLY_OWNER": "bob"}
    run_id = user.spawn("sleep 600")["run_id"]
    user.env["MAYFLY_OWNER"] = "ada"
    assert user.json("status", "--mine") == []
    assert "belongs to bob" in user.run("--mine", "down", "A", code=2).stderr

    keyboard, terminal = os.openpty()
    os.write(keyboard, b"n\n")
    argv = [user.launcher, "down", "A"]
    asked = subprocess.run(
        argv, cwd=user.project, env=user.env, stdin=terminal, capture_output=True, text=True
    )
    os.close(keyboard)
    os.close(terminal)
    assert (asked.returncode, "This is not yours" in asked.stderr) == (1, True)
    assert user.status()["status"] == "running"

    assert f"{run_id} belongs to bob." in user.run("down", "A").stderr
    assert user.status()["status"] == "cancelled"


def test_runs_of_two_groups_are_resumed_by_one_command(user):
    user.env["MAYFLY_PROVIDER"] = "local"
    command = 'test -e "$SCRATCH/mended"'
    ids = [user.spawn(command, "--wait", "--group", name, code=1)["run_id"] for name in "gh"]
    assert len(user.json("resume", *ids, "--dry-run")) == 2
    (user.scratch / "mended").touch()
    runs = user.json("resume", *ids, "g", "--wait")
    assert [(run["group"], run["status"], run["earlier_runs"]) for run in runs] == [
        ("g", "succeeded", ids[:1]),
        ("h", "succeeded", ids[1:]),
    ]


def test_a_resumed_run_shows_its_resume_args_and_what_its_command_installed(user):
    venv.create(home := user.scratch / "own", symlinks=True)
    site = sysconfig.get_path("purelib", vars={"base": home})
    install(user.scratch, "late", "4")
    user.write(
        "train.py",
        f"""
        import os, pathlib, shutil, sys, time
        if sys.argv[1:]:
            record = "{user.scratch}/store/runs/%s/environment.json" % os.environ["MAYFLY_RUN_ID"]
            while not os.path.exists(record):
                time.sleep(0.05)
            shutil.move("{user.scratch}/late-4.dist-info", "{site}")
        else:
            pathlib.Path(os.environ["MAYFLY_CHECKPOINT_DIR"], "last.pt").write_text("weights")
            sys.exit(1)
        """,
    )
    user.write("launcher.toml", 'resume_args = "--go-on"')
    user.env |= {"MAYFLY_PROVIDER": "local", "MAYFLY_STORE": str(user.scratch / "store")}
    first = user.spawn(f"{home}/bin/python train.py", "--wait", code=1)
    (run,) = user.json("resume", "A", "--unproven", "--wait")
    assert run["command"] == first["command"] + " --go-on"
    assert user.status()["provenance"]["packages"] == {"late": "4"}
