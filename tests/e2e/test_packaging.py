"""What ships, used from outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from launcher.cli.app import COMMANDS
from tests.support.docker_host import BASE
from tests.support.processes import BIN, REPOSITORY

HEAVY = {"boto3", "botocore", "docker", "runpod"}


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
        call(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", directory, source)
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
def test_spawn_works_in_a_project_with_our_names(user, installed, request):
    own = {"wheel": "agent.py", "git": "agent/__init__.py"}[request.node.callspec.id]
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


def traced(user, *argv):
    """Runs Python afresh. Returns its stdout, and the modules and packages that it imported."""
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *argv],
        capture_output=True,
        text=True,
        cwd=user.project,
        env=user.env,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_each_command_loads_by_itself_and_without_a_heavy_package(user, command):
    """Other tests share a process, where one command's imports could hide a fault in another's."""
    shown, imported = traced(user, user.launcher, *command.split(), "--help")
    assert f"Usage: launcher {command}" in shown
    assert "click" in imported
    assert imported & HEAVY <= ({"docker"} if command in ("build-push", "doctor") else set())


def test_the_commands_that_move_files_import_nothing_about_runs(user):
    user.write("a", "1")
    for command in ("upload a", "ls", "download a back"):
        _, imported = traced(user, user.launcher, *command.split())
        assert "launcher.files" in imported
        assert imported & {*HEAVY, "launcher.runs", "launcher.launch", "rich.console"} == set()


def test_the_api_exports_its_names_in_a_fresh_interpreter(user):
    program = "from launcher.api import *; print(Mayfly(reporter=Reporter()).status())"
    assert traced(user, "-c", program)[0] == "[]\n"


def test_the_agent_needs_nothing_of_the_launcher(user):
    _, imported = traced(user, "-m", "agent", "--check")
    assert "urllib3" in imported
    assert imported & {"launcher", *HEAVY} == set()


def test_the_shell_scripts_pass_shellcheck():
    scripts = [*REPOSITORY.glob("[ade]*/**/*.sh"), REPOSITORY / ".ci/run"]
    checked = subprocess.run([BIN / "shellcheck", *scripts], capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")
