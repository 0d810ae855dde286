"""The pod's copy is the project: what git tracks, its version, and what was left out."""

import pytest

from tests.support.repository import Repository

SCM_PROJECT = """
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"

[project]
authors = [{ name = "a" }, { name = "b" }, { name = "c" }]
name = "My.trainer"
dynamic = ["version"]

[tool.setuptools_scm]
"""
DESCRIBE_PACKAGE = """
import os
from setuptools import build_meta

build_meta.prepare_metadata_for_build_wheel(os.environ["SCRATCH"])
"""


@pytest.fixture
def git(user):
    return Repository(user)


def test_a_tracked_file_travels_though_ignored_unless_it_is_excluded_or_private(user, git):
    user.write(".gitignore", "data/\n*.json\n")
    user.write("launcher.toml", 'exclude = ["docs", "pkg/data/big.json"]')
    travelling = ["pkg/data/loader.py", "pkg/data/deep/é x.txt", "vocab.json"]
    staying = ["docs/a.md", "pkg/data/big.json", ".env", "pkg/data/.env.prod", ".ssh/id"]
    for path in (*travelling, *staying, "pkg/data/deleted.py"):
        user.write(path, "NAME = 'loader'")
    git.commit(".")
    (user.project / "pkg/data/deleted.py").unlink()
    for path in ("pkg/data/rows.csv", "pkg/data/deep/rows.csv", "other.json", "new.py"):
        user.write(path, "")

    user.spawn("find . -type f > {output}/seen && python -c 'import pkg.data.loader'", "--wait")

    seen = {line.removeprefix("./") for line in user.outputs()["seen"].decode().splitlines()}
    assert seen == {*travelling, "new.py", ".gitignore", "launcher.toml"}


def test_a_package_that_takes_its_version_from_git_is_built_with_that_version(user, git):
    pytest.importorskip("setuptools_scm")
    user.write("pyproject.toml", SCM_PROJECT)
    user.write("trainer/__init__.py", "")
    # This is the step of `pip install` in which the version is worked out.
    user.write("describe.py", DESCRIBE_PACKAGE)
    user.write("launcher.toml", 'setup = "python describe.py"')
    git.commit(".")
    git("tag", "v1.2.0")
    git.commit()

    user.spawn("touch made", "--wait")

    (metadata,) = user.scratch.glob("*.dist-info/METADATA")
    node = git("rev-parse", "--short", "HEAD").strip()
    assert f"Version: 1.2.1.dev1+g{node}" in metadata.read_text().splitlines()


def test_a_job_that_misses_what_was_left_out_is_told_so(user):
    user.write(".gitignore", "data/")
    user.write("data/train.csv", "")
    user.write("train.py", "import os; open(os.path.abspath('data/train.csv'))")

    run = user.spawn("python train.py", "--wait", code=1)

    said = "data/train.csv exists in your project, but was left out"
    assert said in run["detail"]
    assert any(said in warning for warning in run["warnings"])


def test_a_left_out_file_in_the_command_is_named_at_once_and_the_fix_works(user):
    user.write(".gitignore", "data/\n*.log\n")
    user.write("data/train.csv", "rows")
    user.write("old.log", "")
    command = ("spawn", "--models", "A", "--", "cat data/train.csv > old.log")
    said = user.run("spawn", "--dry-run", *command[1:]).stderr
    assert "The command names data/train.csv, which is left out" in said
    assert "old.log, which" not in said

    user.write("launcher.toml", 'inputs.data = ["data/train.csv"]')
    assert "left out" not in user.run("spawn", "--wait", *command[1:]).stderr
    assert user.outputs() == {"old.log": b"rows"}
