"""Lists the packages that an interpreter can import. It needs no pip, and imports none of them."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from agent.core import process_tree
from agent.core.records.provenance import Environment
from agent.provenance.interpreters import Interpreter

ASK_TIMEOUT_S = 30
HEAD_BYTES = 4096
# It imports only sys, since the project's own modules come first on the path. The empty fields
# fence the answer off from whatever a .pth file prints.
_ASK = r"import sys; sys.stdout.write('\0'.join(['', sys.version.split()[0]] + sys.path + ['']))"


def environment_of(python: Interpreter) -> Environment:
    found = Environment(python=python.path)
    if not (answer := _ask(python)):
        return found
    found.python_version, *folders = answer
    seen = set()
    for metadata in _metadata_in(Path(python.directory, f) for f in folders if f):
        name, version = _name_and_version(metadata)
        # Of two copies, Python imports the one that is earlier on its path.
        if name and (canonical := re.sub(r"[-_.]+", "-", name).lower()) not in seen:
            seen.add(canonical)
            found.packages[name] = version
            if source := _source(metadata.with_name("direct_url.json")):
                found.package_sources[name] = source
    found.packages = dict(sorted(found.packages.items(), key=lambda item: item[0].lower()))
    return found


def _ask(python: Interpreter) -> list[str]:
    """Its version, and then the folders of its path. Nothing if it does not answer."""
    # Mayfly's variables mark a process as the job's, which is waited for and ended with it.
    env = {name: value for name, value in python.env.items() if not name.startswith("MAYFLY_")}
    with contextlib.suppress(OSError, psutil.Error, subprocess.TimeoutExpired):
        process = subprocess.Popen(
            [python.path, "-B", "-c", _ASK],
            cwd=python.directory if os.path.isdir(python.directory) else "/",
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        with process:
            process_tree.spared.add(own := psutil.Process(process.pid))
            try:
                output = process.communicate(timeout=ASK_TIMEOUT_S)[0]
            finally:
                process.kill()
                process_tree.spared.discard(own)
        return output.decode(errors="replace").split("\0")[1:-1]
    return []


def _metadata_in(folders: Iterator[Path]) -> Iterator[Path]:
    for folder in folders:
        with contextlib.suppress(OSError):
            for item in sorted(os.listdir(folder)):
                if item.endswith(".dist-info"):
                    yield folder / item / "METADATA"
                elif item.endswith(".egg-info") or item == "EGG-INFO":
                    yield folder / item / "PKG-INFO" if (folder / item).is_dir() else folder / item


def _name_and_version(metadata: Path) -> tuple[str, str]:
    """importlib.metadata would parse each whole README, on the CPU that the job has paid for."""
    with contextlib.suppress(OSError), metadata.open("rb") as file:
        head = file.read(HEAD_BYTES).decode(errors="replace")
        name, version = (re.search(rf"(?m)^{key}: *(\S+)", head) for key in ("Name", "Version"))
        if name:
            return name[1], version[1] if version else ""
    return "", ""


def _source(direct_url: Path) -> str:
    """Where pip took the package from. A login, a query and an archive's folders can be keys."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        origin = json.loads(direct_url.read_bytes())
        url = urlsplit(origin["url"])
        host = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        if vcs := origin.get("vcs_info"):
            return f"{vcs['vcs']}+{host}{url.path}@{vcs['commit_id']}"
        if url.scheme != "file":
            return f"{host}/.../{url.path.rpartition('/')[2]}"
        if origin.get("dir_info", {}).get("editable"):  # conda's have their builder's folder
            return f"{host}{url.path}"
    return ""
