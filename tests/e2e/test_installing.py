"""`requirements`, from launcher.toml to the job's imports."""

import contextlib
import threading

import pytest

from tests.support import s3_proxy
from tests.support.package_index import BarePython, PackageIndex, wheel
from tests.support.processes import BIN, until

SAY_VERSION = "python -c 'import plain; print(plain.VERSION)' > {output}/version"


@pytest.fixture
def index():
    with contextlib.closing(PackageIndex().add("plain", "1.0").add("plain", "2.0")) as index:
        yield index


@pytest.fixture
def python(user, runpod, index, tmp_path):
    python = BarePython(tmp_path / "image")
    runpod.pod_env |= {"PATH": f"{python.bin}:{BIN}:/usr/bin:/bin", "PIP_INDEX_URL": index.url}
    runpod.pod_env |= {"PIP_CONFIG_FILE": "/dev/null", "UV_NO_CACHE": "1"}
    user.write("requirements.txt", "plain==1.0")
    user.write("launcher.toml", 'requirements = "requirements.txt"')
    return python


def test_they_are_installed_while_the_data_arrives_and_setup_sees_both(user, python, proxy):
    def hold_until_installed(exchange):
        until(python.installed, what="the install")
        s3_proxy.pass_on(exchange)

    user.write("data/large.bin", bytes(2_000_000))
    user.write(
        "launcher.toml",
        """
        requirements = './requirements.txt '
        setup = "python -c 'import plain' && wc -c < data/large.bin > seen"
        inputs.data = ["data"]
        """,
    )
    proxy.faults.add("GET .*/large.bin", hold_until_installed)
    user.spawn(f"{SAY_VERSION}; cp seen {{output}}", "--wait")
    assert user.outputs() == {"version": b"1.0\n", "seen": b"2000000\n"}
    assert any(line.startswith("GET") and "large.bin" in line for line, _ in proxy.requests)
    assert user.status()["provenance"]["requirements"] == "requirements.txt"


@pytest.mark.parametrize("named", ["./data/{}", "-r data/list.txt"])
def test_they_may_name_an_input(user, python, proxy, index, named):
    def late(exchange):
        threading.Event().wait(1)
        s3_proxy.pass_on(exchange)

    name, data = wheel("plain", "0.1")
    user.write(*((f"data/{name}", data) if "{}" in named else ("data/list.txt", "plain==2.0")))
    user.write("requirements.txt", named.format(name))
    user.write("launcher.toml", 'requirements = "requirements.txt"\ninputs.data = ["data"]')
    proxy.faults.add("GET .*/data/(plain|list)", late)
    user.spawn(SAY_VERSION, "--wait")
    assert user.outputs() == {"version": b"0.1\n" if "{}" in named else b"2.0\n"}


def test_a_failure_ends_the_pod_before_setup(user, python, runpod):
    user.write("requirements.txt", "plain==9")
    run = user.spawn("true", "--wait", "--setup", "touch $SCRATCH/set-up", code=1)
    assert run["reason"] == "setup_failed"
    assert run["detail"].startswith("The install of requirements.txt exited with code 1.")
    assert "plain==9" in user.ask("logs", "A")
    until(lambda: not runpod.billing())
    assert not (user.scratch / "set-up").exists()


def test_an_index_that_hangs_meets_the_limit(user, python, runpod, index):
    index.before_answering = lambda path: over.wait()
    over = threading.Event()
    user.write("launcher.toml", 'requirements = "requirements.txt"\nlimits.setup_timeout = 1')
    assert user.spawn("true", "--wait", code=1)["reason"] == "setup_timeout"
    until(lambda: not runpod.billing())
    over.set()


def test_a_shared_pod_installs_once_and_a_guest_when_they_change(user, python, index):
    user.write("requirements.txt", "-r base.txt")
    user.write("base.txt", "plain==1.0")
    flags = ["--pods", "1", "--keep-on-failure", "5m", "--wait", "--", f"{SAY_VERSION}; false"]
    user.run("spawn", "--models", "A", "B", *flags, code=1)
    assert user.outputs("B") == {"version": b"1.0\n"}
    assert index.asked.count("/simple/plain/") == 1

    user.write("base.txt", "plain==2.0")
    user.run("spawn", "--models", "C", "--on", "A", "--wait", "--", SAY_VERSION)
    assert user.outputs("C") == {"version": b"2.0\n"}


def test_a_rerun_installs_what_its_run_did(user, python):
    user.spawn("true", "--wait")
    user.write("launcher.toml", 'requirements = "gone.txt"')
    (again,) = user.json("rerun", "A", "--wait")
    assert "requirements=requirements.txt" in user.ask("logs", again["run_id"])


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("pip install -r requirements.txt", "A command goes in `setup`"),
        ("../requirements.txt", "within the project"),
        ("ignored.txt", '"!ignored.txt"'),
        ("uv.lock", "needs pyproject.toml"),
        ("sub/pyproject.toml", "not valid UTF-8 TOML"),
        ("old/pyproject.toml", "asks for uv ==0.5.1"),
        ("environment.yml", "conda env update"),
    ],
)
def test_what_cannot_work_is_refused_before_renting(user, runpod, value, said):
    for path in ("ignored.txt", "uv.lock", "environment.yml"):
        user.write(path, "")
    user.write("old/pyproject.toml", '[tool.uv]\nrequired-version = "0.5.1"')
    user.write("sub/pyproject.toml", "[project")
    user.write("launcher.toml", f'requirements = "{value}"\nexclude = ["ignored.txt"]')
    assert said in user.run("spawn", "--", "true", code=2).stderr
    assert runpod.creates() == []


OWN_NAME, OWN_WHEEL = wheel("own", "1", ["plain"])
BACKEND = f"""
import pathlib, zipfile

def build_editable(folder, *_, **__):
    (file := pathlib.Path(folder, {OWN_NAME!r})).write_bytes({OWN_WHEEL!r})
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("own.pth", str(pathlib.Path("src").resolve()))
    return file.name
"""


@pytest.mark.parametrize(
    ("flags", "installed"),
    [
        ([], ["own-1", "plain-2.0"]),
        (["--pods", "1", "--isolate"], ["own-1", "plain-2.0"]),
        (["--provider", "local"], ["plain-2.0"]),
    ],
)
def test_a_package_is_imported_from_the_runs_own_copy(user, python, runpod, flags, installed):
    user.env |= runpod.pod_env | {"PIP_NO_INDEX": ""} if "local" in flags else {}
    user.write("backend.py", BACKEND)
    user.write("src/trainer/__init__.py", "")
    user.write(
        "pyproject.toml",
        """
        project = {name = "own", version = "1", dependencies = ["plain"]}
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
        """,
    )
    user.write("launcher.toml", 'requirements = "pyproject.toml"')
    job = "python -c 'import os, plain, trainer; print(os.path.relpath(trainer.__file__))'"
    user.spawn(f"{job} > {{output}}/found", "--wait", *flags)
    assert user.outputs() == {"found": b"src/trainer/__init__.py\n"}
    assert python.installed() == installed
