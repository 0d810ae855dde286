"""The build context: the agent and nothing of the user's project."""

import io
import os
import tarfile
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from launcher.base.assets import asset
from launcher.image.record import agent_files, read_source

DOCKERFILE = "docker/Dockerfile.runpod"
_PIP_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PIP_PROXY")


def build_context() -> io.BytesIO:
    paths = (DOCKERFILE, "docker/install-system.sh", "docker/requirements.lock")
    files = {path: read_source(asset(path)) for path in paths}
    return io.BytesIO(as_tar(files | agent_files("agent", "entrypoint") | _pip_files()))


def as_tar(files: Mapping[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, data in sorted(files.items()):
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(data), 0o755 if path.endswith(".sh") else 0o644
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


def pip_passwords() -> list[str]:
    urls = " ".join(pip_variables().values()).split()
    return [password for url in urls if (password := urlsplit(url).password)]


def pip_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _PIP_VARIABLES if os.environ.get(name)}


def _pip_files() -> dict[str, bytes]:
    """This machine's PIP_* settings, for a build behind a mirror or an inspecting proxy."""
    settings = {n[len("PIP_") :].lower().replace("_", "-"): v for n, v in pip_variables().items()}
    files = {}
    if certificate := os.environ.get("PIP_CERT"):
        files["docker/pip.pem"] = Path(certificate).read_bytes()
        settings["cert"] = "/build/pip.pem"
    if settings:
        lines = ["[global]", *(f"{name} = {' '.join(v.split())}" for name, v in settings.items())]
        files["docker/pip.conf"] = "\n".join(lines).encode()
    return files
