"""Puts the agent's packages in the store, so that a stock image needs no package index."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from agent.core import layout
from agent.core.store.base import Store, Stored, put_bytes, put_confirmed
from agent.core.transfer.hashing import hash_bytes
from launcher.base.assets import asset
from launcher.base.reporter import Reporter

LOCK = "docker/wheels.lock"
PIP_TIMEOUT_S = 600
MAX_LISTED = 1000
TRANSFERS_AT_ONCE = 16


class Wheel(NamedTuple):
    name: str  # of its file
    sha256: str
    pythons: list[str]

    @property
    def key(self) -> str:
        return layout.agent_wheel(self.name)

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
    """Stores those that are missing or damaged. A pod turns to pip if one still is."""
    if os.environ.get("PIP_NO_INDEX") in ("1", "true") and not os.environ.get("PIP_FIND_LINKS"):
        return  # this machine has nowhere to get them from
    wanted = [wheel for wheel in pinned_wheels() if with_uv or wheel.package != "uv"]
    listed = _list(store)
    damaged = _damaged(store, wanted, listed)
    lacking = [wheel for wheel in wanted if wheel.key not in listed or wheel in damaged]
    if not lacking:
        return
    if damaged:
        reporter.say(
            f"Replacing what is damaged in the store: {', '.join(w.name for w in damaged)}."
        )
    else:
        reporter.say("Storing the agent's packages, which this store needs only once.")
    stored = _store(store, lacking)
    if len(stored) < len(lacking):
        reporter.say("pip could not download them here, so pods will ask a package index.")
        return
    # Each was read back as it was stored, so the next launch need not read them again.
    renewed = {key: item for key, item in _list(store).items() if key in stored}
    if renewed.keys() == stored:
        put_bytes(store, _mark(wanted, listed | renewed), b"")


def _list(store: Store) -> dict[str, Stored]:
    return {item.key: item for item in store.glance(layout.agent_wheel("").rstrip("/"), MAX_LISTED)}


def _damaged(store: Store, wanted: Sequence[Wheel], listed: Mapping[str, Stored]) -> list[Wheel]:
    """Reads the listed wheels, unless a mark says that they were sound as they are listed now."""
    present = [wheel for wheel in wanted if wheel.key in listed]
    if not present or (mark := _mark(present, listed)) in listed:
        return []

    def is_sound(wheel: Wheel) -> bool:
        return hashlib.sha256(store.get(wheel.key) or b"").hexdigest() == wheel.sha256

    with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as pool:
        verdicts = zip(present, pool.map(is_sound, present), strict=True)
        damaged = [wheel for wheel, is_whole in verdicts if not is_whole]
    if not damaged:
        put_bytes(store, mark, b"")
    return damaged


def _mark(wheels: Sequence[Wheel], listed: Mapping[str, Stored]) -> str:
    """The key of an empty file beside the wheels. It changes with the size or version of any."""
    states = [(w.sha256, listed[w.key].size, listed[w.key].version) for w in wheels]
    return layout.agent_wheel(f"checked-{hash_bytes(json.dumps(states).encode())}")


def _store(store: Store, lacking: Sequence[Wheel]) -> set[str]:
    """Returns the keys of those that pip could download."""
    by_python = defaultdict(list)
    for wheel in lacking:
        by_python[wheel.pythons[0]].append(wheel)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(TRANSFERS_AT_ONCE) as pool:
        (first, *others), folder = by_python.values(), Path(name)
        # If the index is out of reach, one try shows that.
        if _download(first, folder):
            list(pool.map(lambda wheels: _download(wheels, folder), others))

        def put(file: Path) -> str:
            put_confirmed(store, key := layout.agent_wheel(file.name), file.read_bytes())
            return key

        return set(pool.map(put, folder.glob("*.whl")))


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
