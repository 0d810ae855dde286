"""Mends the variables of an image that was made for work by hand, so that they suit a job."""

from __future__ import annotations

import os
import re
from pathlib import Path

from agent.core.records import pod_env
from agent.core.records.pod_env import PodEnv

VOLUME = Path("/workspace")  # where the clouds' images expect a volume
VAST_VIRTUALENV = Path("/venv/main/bin")  # the image's own entrypoint would put it on PATH
_NAMES_A_CACHE = re.compile(r".*CACHE.*|(HF|TORCH|KERAS)_HOME|VIRTUALENV_OVERRIDE_APP_DATA")
# A container is thrown away, so its Python needs no protection from pip.
_MAY_INSTALL = ("PIP_BREAK_SYSTEM_PACKAGES", "UV_BREAK_SYSTEM_PACKAGES")


def mended(pod: PodEnv) -> dict[str, str]:
    """The variables to add or replace. On the user's own machine there are none."""
    if pod.provider == "local":
        return {}
    changes = {name: pod.get(name, "1") for name in _MAY_INSTALL}
    path = pod.get("PATH", os.defpath)
    if os.path.isdir(VAST_VIRTUALENV) and str(VAST_VIRTUALENV) not in path.split(os.pathsep):
        changes["PATH"] = f"{VAST_VIRTUALENV}{os.pathsep}{path}"
    for name, value in pod.variables.items():
        if _NAMES_A_CACHE.fullmatch(name) and (moved := _off_the_volume(Path(value), pod)):
            changes[name] = str(moved)
    return changes


def _off_the_volume(cache: Path, pod: PodEnv) -> Path | None:
    """A cache that fills the volume would leave no room for results."""
    store = pod.get(pod_env.MOUNT)
    volume = Path(store) if store and cache.is_relative_to(store) else VOLUME
    if not cache.is_relative_to(volume):
        return None
    # Files away from the store were put there for the job, by its image or on a volume of its own.
    if str(volume) != store and _holds_files(cache):
        return None
    home = Path(pod.get("HOME", "/root"))
    if home.is_relative_to(volume) or not os.access(home, os.W_OK):
        home = Path("/tmp")
    return home.joinpath(".cache", *(p for p in cache.relative_to(volume).parts if p != ".cache"))


def _holds_files(folder: Path) -> bool:
    return any(files for _, _, files in os.walk(folder))
