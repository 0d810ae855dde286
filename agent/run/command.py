"""The command of one start of a job."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from agent.core.hidden_secrets import hide
from agent.core.placeholders import LAST_SAVE, Command, with_resume_args, written_out
from agent.core.records.run import Spec


def command_to_run(spec: Spec, env: Mapping[str, str]) -> Command:
    """With `resume_args`, if a save was restored."""
    resume_args = spec.resume_args if LAST_SAVE in env and not spec.interactive else ""
    return with_resume_args(spec.command, resume_args, env, spec.params)


def command_to_record(spec: Spec, env: Mapping[str, str], mask: Callable[[str], str]) -> Command:
    """With every placeholder filled in, and with no secret."""
    secrets = {name: env[name] for name in spec.secrets if name in env}
    command = hide(written_out(command_to_run(spec, env), env, spec.params), secrets)
    return mask(command) if isinstance(command, str) else list(map(mask, command))
