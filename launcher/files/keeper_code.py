"""The code of a keeper's pod: this very launcher, and the versions of the packages that it has."""

import importlib.metadata
import json
import tempfile
from pathlib import Path

from packaging.requirements import Requirement

from agent.core import layout
from agent.core.transfer.manifest import pin
from agent.core.transfer.progress import Progress
from agent.core.transfer.scan import scan
from launcher.base.assets import asset
from launcher.files.folder_index import FolderIndex, UploadOptions
from launcher.image import record, wheels
from launcher.project.project import CONFIG_FILE, STATE_DIRECTORY, Project

KEEP = ["python3", "-m", "launcher", "keep"]
# An image that has the packages already needs no index.
SETUP = (
    "python3 -c 'import launcher.cli.commands.keep, launcher.providers.runpod.provider, "
    "launcher.providers.vast.provider, boto3' 2>/dev/null || "
    "python3 -m pip install --quiet --no-compile --disable-pip-version-check -r requirements.txt"
)
_NOT_FOR_KEEPING = {
    "huggingface-hub",
    "jinja2",
    "nvidia-ml-py",
    "plotly",
    "pip",
    "py-spy",
    "pyyaml",
    "runpod",
    "uv",
}


def upload_keeper_code(project: Project) -> str:
    """Returns the key of its manifest."""
    with tempfile.TemporaryDirectory() as folder:
        for path, data in _files(project).items():
            (file := Path(folder, path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        index, progress = FolderIndex(project.store, f"{layout.INTERNAL}/keeper-code"), Progress()
        entries = index.upload(list(scan(folder)), progress, UploadOptions(), "keeper")
    progress.raise_if_failed()
    return pin(project.store, entries)


def _files(project: Project) -> dict[str, bytes]:
    package = Path(__file__).parents[1]
    sources = (file for file in package.rglob("*.py") if "_context" not in file.parts)
    files = {f"launcher/{file.relative_to(package)}": file.read_bytes() for file in sources}
    files |= record.agent_files("agent")
    # What a stock image is started with.
    context = record.agent_files("entrypoint") | {
        path: asset(path).read_bytes()
        for path in ("docker/requirements.lock", "docker/requirements.txt", wheels.LOCK)
    }
    files |= {f"launcher/_context/{path}": data for path, data in context.items()}
    if (built := project.root / STATE_DIRECTORY / record.FILE).exists():
        files[f"{STATE_DIRECTORY}/{record.FILE}"] = built.read_bytes()
    files[CONFIG_FILE] = f"name = {json.dumps(project.name, ensure_ascii=False)}\n".encode()
    files["requirements.txt"] = "".join(f"{line}\n" for line in _requirements()).encode()
    return files


def _requirements() -> list[str]:
    wanted = map(Requirement, importlib.metadata.requires("mayfly") or ())
    names = {each.name for each in wanted if not each.marker} - _NOT_FOR_KEEPING
    return [f"{name}=={importlib.metadata.version(name)}" for name in sorted(names)]
