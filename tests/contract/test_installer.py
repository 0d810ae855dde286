"""The real uv, as the agent drives it."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from agent.core.own_programs import own_program
from tests.support.package_index import BarePython, PackageIndex, wheel

PROJECT = '[project]\nname = "job"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = {}\n'


@pytest.fixture
def index():
    with contextlib.closing(PackageIndex(login="me:the-index-password")) as index:
        index.add("torch", "2.8.0", ["cuda_library==2"]).add("torch", "2.9.0", ["cuda_library==3"])
        index.add("cuda_library", "2").add("cuda_library", "3")
        yield index.add("trainer", "1.0", ["torch>=2"]).add("plain", "1.0").add("plain", "2.0")


@pytest.fixture
def python(tmp_path):
    return BarePython(tmp_path / "image")


@pytest.fixture
def env(user, python, index):
    path = f"{python.bin}:/usr/bin:/bin"
    return {"PATH": path, "HOME": str(user.home), "PIP_CONFIG_FILE": os.devnull} | {
        "PIP_INDEX_URL": index.url
    }


def install(user, env, file, code=0):
    command = [sys.executable, "-m", "agent", "--install", user.project, file]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    said = done.stdout + done.stderr
    assert done.returncode == code, said
    assert "the-index-password" not in said
    return said


def lock(user, env, index):
    command = [own_program("uv"), "lock", "--default-index", index.url]
    subprocess.run(command, cwd=user.project, env=env, check=True, capture_output=True)
    index.asked.clear()


@pytest.mark.parametrize("file", ["requirements.txt", "pyproject.toml", "uv.lock"])
@pytest.mark.parametrize(
    ("held", "expected"),
    [
        ("2.8.0+cu128", ["cuda_library-1", "torch-2.8.0+cu128", "trainer-1.0"]),
        ("2.7.0", ["cuda_library-2", "torch-2.8.0", "trainer-1.0"]),
    ],
)
def test_a_torch_is_left_alone_if_it_will_do(user, env, python, index, file, held, expected):
    python.holds("torch", held, ["cuda_library==1"])
    python.holds("cuda_library", "1")
    user.write("requirements.txt", "trainer\ntorch==2.8.0\n")
    user.write("pyproject.toml", PROJECT.format('["trainer", "torch==2.8.0"]'))
    if file == "uv.lock":
        lock(user, env, index)
    install(user, env, file)
    assert python.installed() == expected
    assert ("torch-2.8.0" in index.downloads()) == (held == "2.7.0")

    index.asked.clear()
    install(user, env, file)
    assert index.asked == [], "what is installed already needs no index"


def test_a_lock_gives_its_versions_and_not_its_tools_for_development(user, env, python, index):
    groups = '[dependency-groups]\ndev = ["trainer"]\n'
    user.write("pyproject.toml", PROJECT.format('["plain"]') + groups)
    lock(user, env, index)
    index.add("plain", "3.0")
    install(user, env, "uv.lock")
    assert python.installed() == ["plain-2.0"]


def test_a_locks_own_index_for_one_package_is_used(user, env, python, index):
    with contextlib.closing(PackageIndex().add("torch", "2.8.0+cpu")) as own:
        sources = (
            '[tool.uv.sources]\ntorch = {index = "own"}\n'
            f'[[tool.uv.index]]\nname = "own"\nurl = "{own.url}"\nexplicit = true\n'
        )
        user.write("pyproject.toml", PROJECT.format('["torch", "plain"]') + sources)
        lock(user, env, index)
        python.holds("torch", "2.8.0+cu128")
        install(user, env, "uv.lock")
    assert python.installed() == ["plain-2.0", "torch-2.8.0+cpu"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(user, env, python, encoding):
    user.write("my lists/base.txt", "Plain == 1.0  # old\r\n".encode(encoding))
    user.write("my lists/-all.txt", "-r base.txt \r\n\r\n".encode(encoding))
    install(user, env, "my lists/-all.txt")
    assert python.installed() == ["plain-1.0"]


@pytest.mark.parametrize("place", [".pip/pip.conf", ".config/pip/pip.conf", "../image/pip.conf"])
def test_pips_files_name_the_indexes_and_the_best_version_of_any_wins(
    user, env, python, index, place
):
    with contextlib.closing(PackageIndex().add("plain", "1.5").add("rare", "1")) as extra:
        (file := user.home / place).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            f"[global]\nindex-url = http://127.0.0.1:9\nextra_index_url =\n  {extra.url}\n"
            f"[install]\nindex-url = {index.url}\n"
        )
        user.write("requirements.txt", "plain\nrare")
        install(user, {"PATH": env["PATH"], "HOME": env["HOME"]}, "requirements.txt")
    assert python.installed() == ["plain-2.0", "rare-1"]


def test_no_index_links_and_constraints(user, env, python, index):
    for folder, version in (("a", "0.5"), ("b", "0.6"), ("b", "0.7")):
        name, data = wheel("plain", version)
        user.write(f"{folder}/{name}", data)
    user.write("requirements.txt", "plain")
    env["PIP_CONSTRAINT"] = str(user.write("constraints.txt", "plain!=0.7"))
    install(user, env | {"PIP_NO_INDEX": "true", "PIP_FIND_LINKS": "a b"}, "requirements.txt")
    assert (python.installed(), index.asked) == (["plain-0.6"], [])


def test_a_relative_constraint_is_of_the_project(user, env, python):
    user.write("sub/pyproject.toml", PROJECT.format('["plain"]'))
    user.write("constraints.txt", "plain<2")
    install(user, env | {"PIP_CONSTRAINT": "constraints.txt"}, "sub/pyproject.toml")
    assert python.installed() == ["plain-1.0"]


def test_further_sources_that_are_gone_are_passed_over_as_by_pip(user, env, python):
    user.write("requirements.txt", "plain")
    gone = {
        "PIP_EXTRA_INDEX_URL": "http://127.0.0.1:9/simple file:///gone",
        "PIP_FIND_LINKS": "gone",
    }
    assert "Passing over 127.0.0.1" in install(user, env | gone, "requirements.txt")
    assert python.installed() == ["plain-2.0"]


def test_a_setting_for_uv_itself_comes_first(user, env, python, index):
    user.write("requirements.txt", "plain")
    env |= {"UV_DEFAULT_INDEX": index.url, "PIP_INDEX_URL": "http://127.0.0.1:9"}
    install(user, env, "requirements.txt")
    assert python.installed() == ["plain-2.0"]


def test_failures_name_their_cause(user, env):
    user.write("requirements.txt", "plain==9")
    assert "plain==9" in install(user, env, "requirements.txt", code=1)
    said = install(user, env | {"PATH": str(user.scratch)}, "requirements.txt", code=1)
    assert "No Python 3 is on the job's PATH" in said


def test_a_secret_in_a_packages_url_stays_out_of_an_image(user, env, python, index, tmp_path):
    token, (name, data) = "the-download-token", wheel("private", "1")
    index.files[f"{name}?token={token}"] = data
    user.write("requirements.txt", f"{index.url.removesuffix('simple')}{name}?token=${{TOKEN}}\n")
    (variables := tmp_path / "build/variables.json").parent.mkdir()
    variables.write_text(json.dumps({"TOKEN": token}))
    command = [sys.executable, "-m", "agent", "--install", user.project, "requirements.txt"]
    subprocess.run([*command, variables], env=env, check=True, capture_output=True)
    assert python.installed() == ["private-1"]
    files = [file for file in python.packages.rglob("*") if file.is_file()]
    assert [file for file in files if token.encode() in file.read_bytes()] == []
    install(user, env | {"TOKEN": token}, "requirements.txt")
    assert python.installed() == ["private-1"]
