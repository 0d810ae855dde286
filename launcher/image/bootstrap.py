"""Lets a stock image run the agent: the entrypoint travels in variables, the agent in the store."""

import base64
import hashlib
import io
import zipfile
from functools import cache
from gzip import compress

from agent.core import layout
from agent.core.records import pod_env
from agent.core.store.base import put_confirmed
from launcher.base.assets import asset
from launcher.image import wheels
from launcher.image.context import as_tar
from launcher.image.record import agent_files, read_source
from launcher.project.project import Project
from launcher.project.schema import Config

# This holds no quotes, since a provider may pass this through a shell or a splitter of its own.
START = [
    "bash",
    "-c",
    "cd ${TMPDIR:-/tmp} && mkdir -p mayfly && cd mayfly && "
    f"env | grep ^{pod_env.BOOT} | sort | cut -d= -f2- | base64 -d | tar xzm --no-same-owner && "
    "MAYFLY_BOOTSTRAP=1 exec bash $PWD/entrypoint-self-terminate.sh",
]


def variables(settings: Config, piece_characters: int = 30_000) -> dict[str, str]:
    text = base64.b64encode(_entrypoint()).decode()
    starts = range(0, len(text), piece_characters)
    return {
        pod_env.AGENT_SHA256: hashlib.sha256(_agent()).hexdigest(),
        **({pod_env.WANTS_UV: "1"} if settings.requirements else {}),
        **{name: value for name, value in settings.env.items() if name.startswith("PIP_")},
        **{f"{pod_env.BOOT}{n:03d}": text[s : s + piece_characters] for n, s in enumerate(starts)},
    }


def put_agent(project: Project, settings: Config) -> None:
    key = layout.agent_bundle(hashlib.sha256(_agent()).hexdigest())
    if project.store.get(key) != _agent():
        put_confirmed(project.store, key, _agent())
    wheels.put_wheels(project.store, bool(settings.requirements), project.reporter)


@cache
def _agent() -> bytes:
    files = agent_files("agent") | {
        "requirements.txt": asset("docker/requirements.lock").read_bytes(),
        "wheels.lock": read_source(asset(wheels.LOCK)),
        "bounds.txt": asset("docker/requirements.txt").read_bytes(),
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as bundle:
        for path, data in sorted(files.items()):  # with no dates, so that one agent has one hash
            bundle.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


@cache
def _entrypoint() -> bytes:
    files = {path.partition("/")[2]: data for path, data in agent_files("entrypoint").items()}
    return compress(as_tar(files), mtime=0)
