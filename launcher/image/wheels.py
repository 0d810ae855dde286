"""Puts the agent's packages in the store, so that a stock image needs no package index."""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from agent.core import layout
from agent.core.store.base import Store, put_confirmed
from launcher.base.assets import asset
from launcher.base.reporter import Reporter

LOCK = "docker/wheels.lock"
PIP_TIMEOUT_S = 600
MAX_LISTED = 1000
UPLOADS_AT_ONCE = 16


class Wheel(NamedTuple):
    name: str  # of its file
    sha256: str
    pythons: list[str]

    @property
    def package(self) -> str:
        return self.name.split("-")[0]

    @property
    def version(self) -> str:
        return self.name.split("-")[1]

    @property
    def requirement(self) -> str:
        return f"{self.package}=={self.version} --hash=sha256:{self.sha256}"

    @property
    def platform(self) -> str:
        return self.name.removesuffix(".whl").rpartition("-")[2].partition(".")[0]


def pinned_wheels() -> list[Wheel]:
    lines = map(str.split, asset(LOCK).read_text().splitlines())
    return [Wheel(name, sha256, pythons.split(",")) for name, sha256, pythons in lines]


def put_wheels(store: Store, with_uv: bool, reporter: Reporter) -> None:
    """The pod checks each against its hash, and turns to pip if one is wrong or missing."""
    if os.environ.get("PIP_NO_INDEX") in ("1", "true") and not os.environ.get("PIP_FIND_LINKS"):
        return  # this machine has nowhere to get them from
    listed = {item.key for item in store.glance(layout.agent_wheel("").rstrip("/"), MAX_LISTED)}
    lacking = [
        wheel
        for wheel in pinned_wheels()
        if layout.agent_wheel(wheel.name) not in listed and (with_uv or wheel.package != "uv")
    ]
    if not lacking:
        return
    reporter.say("Storing the agent's packages, which this store needs only once.")
    by_python = defaultdict(list)
    for wheel in lacking:
        by_python[wheel.pythons[0]].append(wheel)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(UPLOADS_AT_ONCE) as pool:
        (first, *others), folder = by_python.values(), Path(name)
        # If the index is out of reach, one try shows that.
        if _download(first, folder):
            list(pool.map(lambda wheels: _download(wheels, folder), others))

        def put(file: Path) -> None:
            put_confirmed(store, layout.agent_wheel(file.name), file.read_bytes())

        if len(list(pool.map(put, folder.glob("*.whl")))) < len(lacking):
            reporter.say("pip could not download them here, so pods will ask a package index.")


def _download(wheels: Sequence[Wheel], folder: Path) -> bool:
    """Uses pip for this machine's index settings and logins. The wheels must share a Python."""
    python = wheels[0].pythons[0]
    (wanted := folder / f"{python}.txt").write_text("".join(f"{w.requirement}\n" for w in wheels))
    command = [sys.executable, "-P", "-m", "pip", "download", "--quiet", "--no-input", "--no-deps"]
    command += ["--disable-pip-version-check", "--retries", "1", "--timeout", "15"]
    command += ["--only-binary", ":all:", "--implementation", "cp", "--python-version", python]
    command += [f"--platform={platform}" for platform in {wheel.platform for wheel in wheels}]
    command += ["--dest", str(folder), "-r", str(wanted)]
    try:
        return not subprocess.run(command, capture_output=True, timeout=PIP_TIMEOUT_S).returncode
    except subprocess.TimeoutExpired:
        return False
