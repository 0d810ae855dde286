"""Checks of the files and programs on this machine."""

import shlex
import shutil
from collections.abc import Iterator

from launcher.base.errors import ConfigError
from launcher.doctor.findings import Finding
from launcher.doctor.subject import Subject
from launcher.launch.payload import Payload
from launcher.launch.planning import plan_run
from launcher.launch.sweeps import Variant, variants
from launcher.project import git


def check_config(subject: Subject) -> Iterator[Finding]:
    """Makes the checks that spawn makes before it asks a provider anything."""
    project, name = subject.storeless, subject.config_file.name
    if subject.config_error:
        raise ConfigError(subject.config_error)
    if not project.has_config:
        yield Finding("config", "warning", f"There is no {name} here.", "Run `launcher init`.")
        return
    jobs = {m: project.settings(subject.flags, m) for m, _ in variants(project, (), (), {})}
    runs = [
        plan_run(
            project, Variant(model, _stand_in_params(job.command)), job, job.command or "true", 0
        )
        for model, job in jobs.items()
    ]
    payload = Payload(project, runs)
    for run in runs:
        payload.check(run)
    if not all(job.command for job in jobs.values()):
        fix = "Set `command`, or give one to spawn after --."
        yield Finding("config", "warning", f"{name} is valid, but has no command.", fix)
    else:
        where = ", ".join(sorted(subject.providers))
        yield Finding("config", "ok", f"{name} is valid: {payload.describe()}; provider {where}.")


def check_keys_file(subject: Subject) -> Iterator[Finding]:
    file = subject.env_file
    if subject.env_error:
        raise ConfigError(f"{subject.env_error} No key in it is used.")
    if not file.exists():
        yield Finding("keys file", "ok", f"There is no {file.name}; the environment is used.")
    elif git.is_tracked(file):
        fix = git.how_to_untrack(file)
        yield Finding("keys file", "failed", f"git tracks {file.name}.", fix)
    elif git.could_be_committed(file):
        fix = "Add it to .gitignore, as `launcher init` does."
        yield Finding("keys file", "warning", f"git does not ignore {file.name}.", fix)
    elif file.stat().st_mode & 0o077:
        fix = f"chmod 600 {shlex.quote(str(file))}"
        yield Finding("keys file", "warning", f"Other users have access to {file.name}.", fix)
    else:
        yield Finding("keys file", "ok", f"{file.name} is private and out of git.")


def check_ssh(subject: Subject) -> Iterator[Finding]:
    if missing := [program for program in ("ssh", "ssh-keygen") if not shutil.which(program)]:
        detail = f"{missing[0]} is not on PATH. Only `launcher ssh` and `up` need it."
        yield Finding("ssh", "warning", detail, "Install openssh-client.")
    else:
        yield Finding("ssh", "ok", "OpenSSH's client is installed.")


def _stand_in_params(command: object) -> dict[str, str]:
    """{config} is filled in by spawn's --configs, which doctor does not have."""
    return {"config": ""} if "{config}" in str(command) else {}
