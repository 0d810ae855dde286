"""Where things are in the store. docs/store.md describes each key."""

from __future__ import annotations

import re
from urllib.parse import quote, unquote

BINARIES = "binaries"
DATA = "test_data"
RUNS = "runs"
MODELS = "models"
LOGS = "logs"
CHECKPOINTS = "checkpoints"

INTERNAL = ".mayfly"
INDEXES = f"{INTERNAL}/index"
MANIFESTS = f"{INTERNAL}/manifests"
OBJECTS = f"{INTERNAL}/objects"
PACKS = f"{INTERNAL}/packs"


def component(text: str) -> str:
    """Escapes any text so that it makes exactly one level of a key."""
    return re.sub(r"^\.|[/\\%\x00-\x1f]", lambda found: f"%{ord(found[0]):02X}", text)


def rungs(project: str, group: str) -> str:
    """Where the runs of a group that is pruned leave their values."""
    return f"{INTERNAL}/rungs/{component(project)}/{component(group)}"


def record(run_id: str, name: str) -> str:
    return f"{RUNS}/{run_id}/{name}.json"


def inventory(run_id: str) -> str:
    return f"{RUNS}/{run_id}/files.json.gz"


def claims(run_id: str, of: str) -> str:
    return f"{RUNS}/{run_id}/claims/{of}"


def entrypoint_error(run_id: str) -> str:
    """The key of the plain text in which the entrypoint says why the agent could not run."""
    return f"{RUNS}/{run_id}/entrypoint.txt"


def node(run_id: str, number: int) -> str:
    """Returns what replaces the run's id in the keys that one node of a cluster writes."""
    return f"{run_id}/node-{number}" if number else run_id


def agent_bundle(sha256: str) -> str:
    return f"{INTERNAL}/agents/{sha256}.zip"


def agent_wheel(file_name: str) -> str:
    return f"{INTERNAL}/agents/wheels/{file_name}"


def outputs(model: str, run_id: str) -> str:
    return f"{MODELS}/{component(model)}/{run_id}"


def checkpoints(run_id: str) -> str:
    return f"{CHECKPOINTS}/{run_id}"


def log_segment(run_id: str, number: int) -> str:
    return f"{LOGS}/{run_id}/{number:06d}.log"


def index(folder: str) -> str:
    return f"{INDEXES}/of-{quote(folder, safe='')}.json.gz"


def indexed_folder(key: str) -> str:
    return unquote(key.removeprefix(f"{INDEXES}/of-").removesuffix(".json.gz"))


def manifest(digest: str) -> str:
    return f"{MANIFESTS}/{digest}.json.gz"


def content(digest: str) -> str:
    return f"{OBJECTS}/{digest}"


def pack(digest: str) -> str:
    return f"{PACKS}/{digest}"
