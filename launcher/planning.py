"""Turns what the user asked for into runs, refusing whatever is bound to fail."""

import re
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from agent import pod_env
from agent.command import BRACED, PLACEHOLDERS, braces_in_shell
from agent.logs.masking import MIN_SECRET_BYTES
from agent.records import Archive, Command, Download, Resumes, Spec, now
from launcher.config import Config
from launcher.console import warn
from launcher.errors import ConfigError, did_you_mean
from launcher.project import Project
from launcher.providers.base import POD_PREFIX, Order

MAX_MODELS = 200
MAX_MODEL_BYTES = 100
_SECRET_REFERENCE = re.compile(r"\{\{\s*RUNPOD_SECRET_[\w.-]+\s*\}\}")


class RunFiles(NamedTuple):
    manifests: list[str]
    downloads: list[Download]
    archives: list[Archive]


@dataclass(frozen=True)
class PlannedRun:
    run_id: str
    model: str
    provider: str
    command: Command
    settings: Config
    env: dict[str, str] = field(repr=False)  # for the pod, keys included
    resumes: Resumes | None = None

    def order(self, created_at: datetime) -> Order:
        name = POD_PREFIX + self.run_id
        identity = {pod_env.RUN_ID: self.run_id, pod_env.POD_NAME: name}
        return Order(name, self.settings, identity | self.env, created_at)

    def spec(self, created_at: datetime, files: RunFiles) -> Spec:
        return Spec(
            run_id=self.run_id,
            model=self.model,
            created_at=created_at,
            command=self.command,
            setup=self.settings.setup,
            env=self.settings.env,
            secrets=self.settings.secrets,
            manifests=files.manifests,
            downloads=files.downloads,
            archives=files.archives,
            limits=self.settings.limits.for_agent(),
            resumes=self.resumes,
        )


def new_run_id(model: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", model.lower())[:24].strip("-") or "run"
    return f"{now():%Y%m%d-%H%M%S}-{slug}-{secrets.token_hex(3)}"


def plan_runs(
    project: Project, models: Sequence[str], command: Sequence[str], flags: Mapping[str, object]
) -> list[PlannedRun]:
    # One quoted argument is a shell line; several are a program and its arguments.
    given: Command = command[0] if len(command) == 1 else list(command)
    return [
        plan_run(project, model, project.settings(flags, model), given)
        for model in _model_names(project, models)
    ]


def plan_run(project: Project, model: str, settings: Config, given: Command) -> PlannedRun:
    command = given or settings.command
    if not command or not "".join(command).strip():
        raise ConfigError(
            f"There is no command for {model}. Set `command` in {project.config_file}, or "
            "give one: launcher spawn --models A B -- python train.py --model {model}"
        )
    for line in (command, settings.setup or ""):
        _check_command(line)
    provider = settings.pod.provider or ("runpod" if settings.pod.gpu else "local")
    # RunPod fills these in, but only in the pod's own environment; there they are secrets.
    references = {n: v for n, v in settings.env.items() if is_secret_reference(v)}
    for name in references:
        del settings.env[name]
    settings.secrets = list(dict.fromkeys([*settings.secrets, *references]))
    values = project.variables | references if provider == "runpod" else project.variables
    env = {
        pod_env.PROVIDER: provider,
        pod_env.UPLOAD_TIMEOUT: f"{settings.limits.upload_timeout:g}",
        **project.address.to_env(),
        **_secret_values(project, settings, values),
        **_webhook(project, settings),
    }
    return PlannedRun(new_run_id(model), model, provider, command, settings, env)


def _webhook(project: Project, settings: Config) -> dict[str, str]:
    if not (url := project.variable(pod_env.WEBHOOK) or (settings.webhook or "").strip()):
        return {}
    if not re.fullmatch(r"(?i)https?://[^\s/]+\S*", url):
        raise ConfigError("The webhook is not a URL. Paste all of it, from https:// on.")
    kind = project.variable(pod_env.WEBHOOK_FORMAT).lower() or settings.webhook_format
    return {pod_env.WEBHOOK: url} | ({pod_env.WEBHOOK_FORMAT: kind} if kind else {})


def _model_names(project: Project, given: Sequence[str]) -> list[str]:
    configured = project.config.models
    by_lower = {name.lower(): name for name in configured}
    names = [name.strip() for word in given for name in word.split(",") if name.strip()]
    if given and not names:
        raise ConfigError("--models needs at least one name.")
    names = names or list(configured) or ["default"]
    if len(names) > MAX_MODELS:
        raise ConfigError(f"One launch takes {MAX_MODELS} models at most, not {len(names)}.")
    for name, times in Counter(names).items():
        if times > 1:
            raise ConfigError(f"The model {name} is named {times} times. Name each model once.")
        if not name.isprintable() or len(name.encode()) > MAX_MODEL_BYTES:
            raise ConfigError(f"A model's name is up to {MAX_MODEL_BYTES} bytes of printable text.")
        if name not in configured and name.lower() in by_lower:
            raise ConfigError(
                f"{project.config_file} has [models.{by_lower[name.lower()]}], which would not "
                f"apply to {name}. Use the same letter case."
            )
    return names


def _check_command(command: Command) -> None:
    if "\0" in "".join(command):
        raise ConfigError("The command holds a NUL character. Remove it.")
    if re.search("[\udc80-\udcff]", "".join(command)):
        raise ConfigError("The command holds a byte that is not UTF-8. Type it again.")
    if isinstance(command, list) and re.match(r"[^/]* ", command[0]):
        raise ConfigError(
            f"A list is one program and its arguments, and {command[0]!r} is no program. "
            "Write several commands in one string, a line each."
        )
    # Braces within quotes, or within a longer text, may be awk's or Python's.
    if isinstance(command, str):
        words = [found[1] for found, quote in braces_in_shell(command) if not quote]
    else:
        words = [
            w for arg in command if not re.search(r"[\s'\"]", arg) for w in BRACED.findall(arg)
        ]
    for word in words:
        if word not in PLACEHOLDERS and (hint := did_you_mean(word, PLACEHOLDERS)):
            raise ConfigError(f"The command has an unknown placeholder {{{word}}}.{hint}")


def _secret_values(project: Project, settings: Config, values: Mapping[str, str]) -> dict[str, str]:
    for name in (*settings.secrets, *settings.env):
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            # Not echoed: it may be a key that was pasted where its name belongs.
            raise ConfigError("`secrets` and [env] take variable names, such as HF_TOKEN.")
    for name, value in settings.env.items():
        if name in pod_env.KEY_VARIABLES or name in settings.secrets:
            raise ConfigError(
                f"[env] is kept in the store, so {name} cannot be in it. Use `secrets`."
            )
        if "\0" in value:
            raise ConfigError(f"[env] {name} holds a NUL character. Remove it.")
    if reserved := [n for n in settings.secrets if n.upper().startswith(("RUNPOD", "MAYFLY_"))]:
        raise ConfigError(f"A secret cannot be called {reserved[0]}. Pass it under another name.")
    if missing := [name for name in settings.secrets if name not in values]:
        raise ConfigError(
            f"`secrets` lists {', '.join(missing)}, which is set neither in "
            f"{project.env_file} nor in the environment."
        )
    for name in settings.secrets:
        if len(values[name].strip()) < MIN_SECRET_BYTES:
            warn(f"{name} is too short to be masked in logs.")
    return {name: values[name] for name in settings.secrets}


def is_secret_reference(value: str) -> bool:
    return bool(_SECRET_REFERENCE.search(value))
