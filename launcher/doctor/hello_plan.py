"""Plans doctor's pods in a project of their own, which shares only the store and the accounts."""

import json
import shutil
from pathlib import Path

from agent.core.records import pod_env
from launcher.api import Mayfly
from launcher.doctor import hello_job
from launcher.doctor.subject import Subject
from launcher.image import logins, record
from launcher.init.guess import PLAIN_IMAGE
from launcher.launch.spawn import Spawn
from launcher.project.project import CONFIG_FILE, SETTINGS, STATE_DIRECTORY
from launcher.providers.registry import ANY, CLOUDS

PROJECT = "mayfly-doctor"
WORKING_S = 300  # after the time that the pod may take to start
UPLOAD_S = 120
MAX_COST = 0.5
STOCK_DISK_GB = 10

_COMMAND = '"${MAYFLY_PYTHON:-$(command -v python3 || command -v python)}" hello.py'
_IDLE = "sleep 86400"  # until its limit, if nothing else ends it
_NOT_INHERITED = {pod_env.WEBHOOK, *(f"MAYFLY_{name.upper()}" for name in SETTINGS)}


def plan_hello(subject: Subject, folder: Path) -> Spawn:
    clouds = subject.providers & {*CLOUDS, ANY}
    launch = _plan(subject, folder, "hello", _COMMAND, clouds.pop() if len(clouds) == 1 else ANY)
    launch.pods[0].env[pod_env.TRACE_ENDING] = "1"
    return launch


def plan_idler(subject: Subject, folder: Path, hello: Spawn) -> Spawn | None:
    """A pod can end only once, so a cloud's deadline is tried on a second one."""
    clouds = (CLOUDS[request.provider] for request in hello.requests[hello.pods[0].name])
    cloud = next((cloud for cloud in clouds if cloud.has_deadline), None)
    return _plan(subject, folder, "deadline", _IDLE, cloud.name) if cloud else None


def _plan(subject: Subject, folder: Path, name: str, command: str, provider: str) -> Spawn:
    theirs, settings = subject.project, subject.settings
    built = record.last_build(theirs)
    own_image = settings.image.reference or (built and built.reference)
    credential = own_image and settings.image.registry_auth
    shutil.copyfile(hello_job.__file__, folder / "hello.py")
    lines = [
        f'name = "{PROJECT}"',
        f"limits = {{ upload_timeout = {UPLOAD_S}, max_restarts = 0, max_replacements = 0 }}",
    ]
    if credential:
        lines.append(f"image.registry_auth = {json.dumps(credential)}")
    (folder / CONFIG_FILE).write_text("\n".join(lines) + "\n")
    client = Mayfly(folder / CONFIG_FILE, reporter=theirs.reporter)
    ours = client.fleet.project
    ours.variables = {n: v for n, v in theirs.variables.items() if n not in _NOT_INHERITED}
    ours.variables[logins.HOST] = logins.registry_of_variables(theirs)
    ours.location, ours.env_file = theirs.location, theirs.env_file
    if built:  # the record shows that the image has the agent, even where its registry does not
        shutil.copy(theirs.root / STATE_DIRECTORY / record.FILE, ours.state_directory())

    return client.plan(
        name,
        command,
        again=True,
        provider=provider,
        image=own_image or PLAIN_IMAGE,
        disk=settings.pod.disk if own_image else STOCK_DISK_GB,
        cloud=settings.pod.cloud,
        send_account_key=settings.pod.send_account_key,
        min_vram=1,
        sort="price",
        ssh=False,
        start_timeout=float(settings.limits.start_timeout_s),
        max_runtime=settings.limits.start_timeout_s + WORKING_S,
        max_cost=MAX_COST,
    )
