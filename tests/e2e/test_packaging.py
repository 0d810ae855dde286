"""What ships, used from outside the checkout."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from launcher.cli.app import COMMANDS
from tests.support.docker_host import BASE
from tests.support.processes import BIN, REPOSITORY


def call(*argv, **options):
    return subprocess.run(argv, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="session", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """A new virtualenv with only Mayfly of its own; it borrows the dependencies of this one."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    directory = tmp_path_factory.mktemp(request.param)
    source, venv = directory / "source", directory / "venv"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "examples", "tests")
    shutil.copytree(REPOSITORY, source, ignore=unwanted)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if request.param == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", directory, source)
        (package,) = directory.glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            call("git", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(*pip, "--python", venv / "bin/python", "install", "--no-deps", package)
    (site,) = venv.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)
    return venv / "bin/launcher"


@pytest.mark.xdist_group("docker")
@pytest.mark.parametrize("own", ["agent.py", "agent/__init__.py"])
def test_spawn_works_in_a_project_with_our_names(user, installed, own):
    user.launcher = installed
    user.env |= {"PYTHONPATH": ".", "PATH": "/usr/bin:/bin"}
    user.write(own, "WHOSE = 'theirs'")
    user.write("docker/__init__.py", "raise SystemExit('not the SDK')")
    user.spawn("""python -c "import agent; print(agent.WHOSE)" > {output}/whose""", "--wait")
    assert user.outputs() == {"whose": b"theirs\n"}


@pytest.mark.xdist_group("docker")
def test_every_file_of_the_two_packages_is_installed(installed):
    def files_in(root):
        paths = (path for name in ("agent", "launcher") for path in (root / name).rglob("*"))
        return {
            path.relative_to(root) for path in paths if path.is_file() and path.suffix != ".pyc"
        }

    (site,) = installed.parents[1].glob("lib/*/site-packages")
    assert Path("agent/run/shell_watch.sh") in files_in(site)
    assert files_in(REPOSITORY) - files_in(site) == set()


def test_build_push_works_in_a_project_with_our_names(user, installed, docker, pushed_image):
    docker.equip(user)
    build = ("build-push", "--base", BASE, "--repository", f"{docker.registry}/me/job")
    from_checkout = user.json(*build)
    user.launcher, user.env["PYTHONPATH"] = installed, "."
    user.write("agent.py", "")
    user.write("docker/__init__.py", "raise SystemExit('not the SDK')")
    assert user.json(*build) == from_checkout


def imported_by(user, *argv):
    traced = subprocess.run(
        [sys.executable, "-X", "importtime", *argv], capture_output=True, text=True, env=user.env
    )
    assert traced.returncode == 0, traced.stderr
    return {line.split("|")[-1].strip().partition(".")[0] for line in traced.stderr.splitlines()}


@pytest.mark.parametrize("command", [[], ["spawn"], ["status"]])
def test_help_imports_no_heavy_package(user, command):
    imported = imported_by(user, user.launcher, *command, "--help")
    assert "click" in imported
    assert imported & {"boto3", "botocore", "docker", "runpod"} == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_loads_by_itself(user, command):
    user.in_process = False  # this process has the other commands' modules too
    assert f"Usage: launcher {command}" in user.run(command, "--help").stdout


def test_the_agent_needs_nothing_of_the_launcher(user):
    imported = imported_by(user, "-m", "agent", "--check")
    assert "boto3" in imported
    assert imported & {"launcher", "docker", "runpod"} == set()


def test_the_image_and_the_package_ask_for_the_same_versions():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    lines = (REPOSITORY / "docker/requirements.txt").read_text().splitlines()
    for_every_python = {line for line in lines if "#" not in line and ";" not in line}
    assert for_every_python
    assert for_every_python <= set(project["dependencies"])


def test_the_lock_meets_every_requirement_and_has_no_torch():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    pins = map(Requirement, (REPOSITORY / "requirements.lock").read_text().splitlines())
    locked = {pin.name: next(iter(pin.specifier)).version for pin in pins}
    wanted = map(
        Requirement, chain(project["dependencies"], *project["optional-dependencies"].values())
    )
    unmet = [r.name for r in wanted if r.name not in locked or locked[r.name] not in r.specifier]
    assert unmet == ["mayfly"]
    assert [name for name in locked if re.match("torch$|triton|cuda|nvidia", name)] == [
        "nvidia-ml-py"
    ]


def test_the_shell_scripts_pass_shellcheck():
    scripts = [*REPOSITORY.glob("[ade]*/**/*.sh"), REPOSITORY / ".ci/run"]
    checked = subprocess.run([BIN / "shellcheck", *scripts], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")
