"""The launcher lists what it left out, and from that the agent explains a job's failure."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from agent.guards.left_out import explain
from launcher.files.left_out import list_left_out
from launcher.files.snapshot import snapshot
from launcher.project.project import Project
from tests.support.repository import Repository
from tests.support.trees import make_tree


@pytest.fixture
def explanation(as_user, tmp_path):
    """Runs some Python in a copy of the project's code, and explains its real error output."""
    user = as_user()
    Repository(user)
    user.write(".gitignore", "data/\nimages/\ngenerated.py\nlocal.yaml\n")
    images = [f"images/{n}.png" for n in range(60)]
    for path in ("data/train.csv", "src/a.py", "src/local.yaml", "generated.py", ".env", *images):
        user.write(path, "")

    def explanation(code):
        user.write("train.py", f"import os, sys\n{code}")
        ignored, command = [], "python train.py"
        sent = [source.entry for source in snapshot(Project(), (), ignored)]
        files = {e.path: (user.project / e.path).read_bytes() for e in sent if e.kind == "file"}
        copy = make_tree(tmp_path / "pod", files)
        job = subprocess.run(
            [sys.executable, "-S", "train.py"], cwd=copy, capture_output=True, text=True
        )
        assert job.returncode == 1
        left_out = list_left_out(user.project, ignored, command, ())
        spec = SimpleNamespace(command=command, left_out=left_out)
        return explain(spec, job.stderr, SimpleNamespace(project=copy))

    return explanation


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("open('data/train.csv')", "data/train.csv exists in your project, but was left out"),
        ("open(os.path.abspath('data/train.csv'))", "data/train.csv exists in your project"),
        ("os.chdir('src'); open('../data/train.csv')", "data/train.csv exists in your project"),
        ("os.chdir('src'); open('local.yaml')", "src/local.yaml exists in your project"),
        ("open('images/7.png')", "images/ exists in your project"),
        ("import generated", "generated.py exists in your project"),
        ("open('.env')", ".env exists in your project, and was left out as private"),
        ("sys.exit(os.system('git rev-parse HEAD') > 0)", "The pod's copy has no .git"),
    ],
)
def test_a_job_that_misses_what_was_left_out_is_told_so(explanation, code, said):
    assert said in explanation(code)


def test_a_file_that_is_nowhere_is_not_blamed_on_the_copy(explanation):
    assert explanation("open('data/' + 'test.csv')") == ""
