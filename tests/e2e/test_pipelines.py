"""Stages and keepers, with real agents."""

import base64
import importlib.metadata
import json
import subprocess
import sys

from packaging.requirements import Requirement

from launcher.files import keeper_code
from launcher.project.project import PACKED_VARIABLES
from launcher.providers.registry import open_project
from tests.support.processes import until
from tests.support.runpod_stand_in import ACCOUNT_KEY
from tests.support.s3_server import SECRET_KEY

STAGES = """
group.isolate = true

[models.evaluate]
command = "grep -r . runs | sort > all"
inputs.data = [{ from = "run:train", to = "runs" }]

[models.train]
command = "test -e $SCRATCH/mended -o {lr} = 1 && echo $(cat prep/tokens) {lr} > model"
inputs.data = ["run:prep"]

[models.prep]
command = "sleep 1; rev raw/text > tokens"
cpus = 2
inputs.data = ["raw"]
"""
ALL = {"all": b"runs/lr=1/model:cba 1\nruns/lr=2/model:cba 2\n"}


def endings(runs):
    return {run["name"]: run["reason"] or run["status"] for run in runs}


def test_on_one_pod_stages_run_in_order_and_resume_goes_on_from_a_failed_one(user, runpod):
    user.write("launcher.toml", STAGES)
    user.write("raw/text", "abc\n")
    flags = "--gpu A40 --gpu-count 2 --grid lr=1,2 --pods 1 --group g"
    assert "need a keeper" not in user.run("spawn", *flags.split()).stderr
    assert endings(user.json("wait", "g", code=1)) == {
        "prep": "succeeded",
        "train lr=1": "succeeded",
        "train lr=2": "exit_code",
        "evaluate": "stage_failed",
    }
    (user.scratch / "mended").touch()
    until(lambda: not runpod.existing())

    resumed = user.json("resume", "g", "--wait")

    assert endings(resumed) == {"train lr=2": "succeeded", "evaluate": "succeeded"}
    assert user.outputs("evaluate") == ALL
    assert (len(runpod.pods), runpod.existing()) == (2, [])


def test_spawn_wait_keeps_its_stages_and_a_later_launch_takes_their_results(user):
    user.write("launcher.toml", STAGES)
    user.write("raw/text", "abc\n")
    (user.scratch / "mended").touch()
    user.env["MAYFLY_PROVIDER"] = "local"
    runs = user.json("spawn", "--grid", "lr=1,2", "--wait")
    assert ({run["status"] for run in runs}, user.outputs("evaluate")) == ({"succeeded"}, ALL)

    (again,) = user.json("spawn", "--models", "evaluate", "--wait")
    assert user.outputs(again["run_id"]) == ALL


def test_resume_wait_starts_the_stages_that_no_keeper_had_cancelled(user):
    user.write(
        "launcher.toml", 'command = "test -e $SCRATCH/mended"\nmodels = { A = {}, B.after = "A" }'
    )
    user.run("spawn", "--provider", "local", "--group", "g")
    user.run("wait", "A", code=1)
    (user.scratch / "mended").touch()
    resumed = user.json("resume", "g", "--wait")
    assert endings(resumed) == {"A": "succeeded", "B": "succeeded"}


def test_a_keepers_keys_are_never_stored_and_when_it_dies_another_carries_on(
    user, runpod, s3, volume
):
    user.env["HF_TOKEN"] = "hf_0123456789"
    wait = "until [ -e $SCRATCH/go ]; do sleep 0.1; done"
    user.write(
        "launcher.toml",
        f"""
        secrets = ["HF_TOKEN"]
        models.A.command = "{wait}"
        models.B = {{ after = "A", command = "echo ${{#HF_TOKEN}} > length" }}
        """,
    )
    flags = ("--gpu", "A40", "--keeper", "--group", "g")
    dry_run = user.run("spawn", *flags, "--dry-run")
    assert "The keeper's pod gets your account keys" in dry_run.stderr
    user.run("spawn", *flags)
    keeper = list(runpod.pods.values())[-1]
    packed = keeper.request["env"]["MAYFLY_KEEPER_VARIABLES"]
    assert json.loads(base64.b64decode(packed))["HF_TOKEN"] == "hf_0123456789"
    assert (keeper.request["cpu"], keeper.price_per_hour) == ({"id": "cpu3c", "vcpuCount": 2}, 0.06)
    until(lambda: s3.contents(volume, ".mayfly/keepers/"))
    assert [(run["model"], run["warnings"]) for run in user.json("status")] == [
        ("A", []),
        ("B", []),
    ]
    seen = repr(s3.contents(volume)) + keeper.output() + dry_run.stdout
    assert [key for key in (packed, ACCOUNT_KEY, SECRET_KEY, "hf_0123456789") if key in seen] == []

    keeper.end("TERMINATED", "the host")
    assert "No keeper is running" in user.run("status", "g").stderr
    (user.scratch / "go").touch()
    user.run("wait", "A")
    del user.env["HF_TOKEN"]
    assert "HF_TOKEN" in user.run("keep", "--once", code=2).stderr
    assert len(runpod.pods) == 2

    user.env["HF_TOKEN"] = "hf_0123456789"
    assert [run["status"] for run in user.json("keep", "g")] == ["succeeded"] * 2
    assert (user.outputs("B"), runpod.existing()) == ({"length": b"13\n"}, [])


def install(lines, site):
    """Links those packages, and those that they need, from this environment."""
    for wanted in map(Requirement, lines):
        if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
            continue
        package = importlib.metadata.distribution(wanted.name)
        tops = {file.parts[0] for file in package.files} - {"..", "__pycache__"}
        for top in (top for top in tops if not (site / top).exists()):
            (site / top).symlink_to(package.locate_file(top))
        install(package.requires or (), site)


def test_a_keeper_rents_at_both_clouds_with_only_the_packages_that_it_lists(
    user, vast, runpod, heard, tmp_path
):
    del user.env["MAYFLY_PROVIDER"]
    user.write(
        "launcher.toml",
        """
        command = "true {model}"
        models.A = { cpus = 2 }
        models.B = { after = "A", pod = { provider = "runpod", region = "europe" } }
        models.C = { after = "A", pod.provider = "vast" }
        """,
    )
    runpod.will_start = lambda request: PACKED_VARIABLES not in request["env"]
    user.run("spawn", "--keeper", "--detach", "--group", "g")
    packed = runpod.creates()[-1]["env"][PACKED_VARIABLES]
    for path, data in keeper_code._files(open_project(user.project / "launcher.toml")).items():
        (file := tmp_path / "keeper" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    (site := tmp_path / "site").mkdir()
    install((tmp_path / "keeper/requirements.txt").read_text().split(), site)
    env = {name: user.env[name] for name in ("HOME", "AWS_EC2_METADATA_DISABLED")}

    kept = subprocess.run(
        [sys.executable, "-S", *keeper_code.KEEP[1:], "g"],
        cwd=tmp_path / "keeper",
        env=env | {"PYTHONPATH": site, PACKED_VARIABLES: packed},
        capture_output=True,
        text=True,
        check=False,
    )

    assert kept.returncode == 0, kept.stderr
    assert [run["status"] for run in heard[-1]["runs"]] == ["succeeded"] * 3


def test_down_ends_a_group_with_its_queue_and_its_keeper(user, runpod):
    user.write("launcher.toml", 'command = "sleep 600"\nmodels = { A = {}, B = { after = "A" } }')
    user.run("spawn", "--gpu", "A40", "--keeper", "--retries", "2", "--group", "g")
    user.run("down", "g")
    assert (len(runpod.pods), runpod.existing()) == (2, [])
    assert [run["status"] for run in user.json("keep", "g")] == ["cancelled"] * 2


def test_cpus_are_rounded_up_and_get_no_more_disk_than_they_may(user, runpod):
    user.write("launcher.toml", 'pod = { gpu = "A40", disk = 200, volume_size = 50 }')
    shown = user.run("spawn", "--cpus", "6", "--dry-run", "--json", "--", "true")
    request = json.loads(shown.stdout)[0]["request"]
    assert (request["cpu"], request["disk"]) == ({"id": "cpu3c", "vcpuCount": 8}, 80)
    assert not {"gpu", "MAYFLY_POD_GPUS"} & {*request, *request["env"]}
    assert "$0.24/h" in shown.stderr
    assert "80 GB at most" in shown.stderr
    assert "up to 32" in user.run("spawn", "--cpus", "64", "--", "true", code=2).stderr
