"""The last release, out of git's history: what old images hold and what wrote old stores."""

import io
import shutil
import subprocess
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest

from tests.support.processes import REPOSITORY

COMMIT = "3775c4c"


class Release:
    def __init__(self, directory):
        argv = ["git", "archive", COMMIT, "agent", "launcher", "entrypoint", "docker"]
        done = shutil.which("git") and subprocess.run(argv, cwd=REPOSITORY, capture_output=True)
        if not done or done.returncode:
            pytest.skip(f"needs git and a clone whose history has the release, {COMMIT}")
        source, home = directory / "source", directory / "venv"
        with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
            archive.extractall(source, filter="tar")
        # As in an image: a Python of its own, which finds the package by a .pth file.
        venv.create(home, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
        (packages / "mayfly.pth").write_text(f"{source}\n{sysconfig.get_path('purelib')}\n")
        self.source, self.python = source, home / "bin/python"
        self.launcher = home / "bin/launcher"
        self.launcher.write_text(f'#!/bin/sh\nexec "{self.python}" -P -m launcher "$@"\n')
        self.launcher.chmod(0o755)

    def run_in_pods_of(self, stand_in):
        stand_in.pod_env["MAYFLY_PYTHON"] = str(self.python)


def image_variables(source):
    lines = (source / "docker/Dockerfile.runpod").read_text().splitlines()
    return [line.removeprefix("ENV ") for line in lines if line.startswith("ENV ")]
