"""A store that the release wrote opens, fetches and resumes. released_store/make.py made it."""

import csv
import os
import re
import tarfile

import pytest

from tests.support.processes import REPOSITORY
from tests.support.user import files_of


def saved(*steps):
    return {
        f"checkpoint-{step}/{name}": text.encode()
        for step in steps
        for name, text in [
            ("config.json", "{}"),
            ("model.bin", str(step)),
            ("trainer_state.json", f'{{"global_step": {step}}}'),
        ]
    }


FIRST_START = {"starts.log": b"0 - rows\n"}
FINAL = {"deep/final": b"weights", "best": b"weights"}


@pytest.fixture(scope="module")
def objects():
    with tarfile.open(REPOSITORY / "tests/released_store/store.tar.gz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


@pytest.fixture
def on_the_volume(objects, runpod, s3, volume):
    for key, data in objects.items():
        s3.client.put_object(Bucket=volume, Key=key, Body=data)


def test_it_opens_and_fetches(user, on_the_volume):
    runs = {run["name"]: run for run in user.json("status", "--all")}
    assert {name: (run["status"], run["warnings"]) for name, run in runs.items()} == {
        "done": ("succeeded", []),
        "failed": ("failed", []),
        "trainer": ("failed", []),
        "lost": ("lost", []),
    }
    assert re.search("Outputs +complete", user.ask("status", "done"))
    assert "step 4\n" in user.ask("logs", "done")
    assert "checkpoints" in user.ask("ls")

    user.run("report", "pair", "-o", "report.html", "--csv")
    assert runs["done"]["run_id"] in (user.project / "report.html").read_text()
    rows = list(csv.reader((user.project / "report.csv").read_text().splitlines()))
    assert ["0.25" in row for row in rows[1:]] == [True, False]

    assert user.outputs("done") == FIRST_START | FINAL
    assert user.outputs("done", "--checkpoints") == saved(2, 3, 4)
    assert user.outputs("failed", "--checkpoints") == saved(1, 2) | {"latest": b"checkpoint-2"}
    assert user.outputs("trainer") == FIRST_START | saved(1, 2)
    assert user.outputs("lost") == FIRST_START
    user.run("fetch", "pair", "-o", "pair")
    assert len(files_of(user.project / "pair")) == 4


@pytest.mark.parametrize(("name", "model"), [("pair", "failed"), ("lost", "lost")])
def test_it_resumes_from_checkpoints_and_changes_nothing_of_the_old_run(
    user, on_the_volume, objects, s3, volume, name, model
):
    old = user.status(model)["run_id"]
    (run,) = user.json("resume", name, "--wait")

    assert (run["model"], run["warnings"]) == (model, [])
    assert user.outputs(run["run_id"]) == {"starts.log": b"0 - rows\n2 1 rows\n"} | FINAL
    assert user.outputs(run["run_id"], "--checkpoints").items() >= saved(1, 2, 3, 4).items()
    assert s3.contents(volume).items() >= objects.items()

    # The lost run's checkpoints are all still in use. The other has a pointer that is not.
    code = 1 if model == "lost" else 0
    assert "still needs" in user.run("rm", "--yes", f"checkpoints/{old}", code=code).stderr
    checkpoints = user.outputs(run["run_id"], "--checkpoints")
    assert {p: data for p, data in checkpoints.items() if p != "latest"} == saved(1, 2, 3, 4)


def test_it_resumes_from_saves_in_its_output(user, on_the_volume):
    (run,) = user.json("resume", "trainer", "--wait")
    expected = {"starts.log": b"0 - rows\n2 - rows\n"} | FINAL | saved(1, 2, 3, 4)
    assert user.outputs(run["run_id"]) == expected


def test_a_copy_in_a_directory_is_tidied_and_then_resumes_on_this_machine(user, runpod, objects):
    for key, data in (objects | {".mayfly/packs/unused": b"x"}).items():
        os.utime(user.write(f"copy/{key}", data), (0, 0))
    user.write("launcher.toml", 'store = "copy"')
    user.run("rm", "--unused", "--yes")
    assert not (user.project / "copy/.mayfly/packs/unused").exists()

    (run,) = user.json("resume", "pair", "--provider", "local", "--wait")

    assert user.outputs(run["run_id"]) == {"starts.log": b"0 - rows\n2 1 rows\n"} | FINAL


def test_its_runs_tell_what_they_can_and_run_afresh(user, on_the_volume):
    old = user.status("done")
    assert (old["command"], old["image"]) == ("python train.py", "127.0.0.1:9/me/job:1")
    assert [each["path"] for each in old["provenance"]["inputs"]] == ["data"]
    assert "train.py" in user.outputs("done", "--code")

    (run,) = user.json("rerun", "done", "--wait")
    assert user.outputs(run["run_id"]) == FIRST_START | FINAL
