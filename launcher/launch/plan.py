"""Turns what the user asked for into runs, refusing whatever is bound to fail."""

import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from agent.core.codec import FORMAT
from agent.core.masking import MIN_SECRET_BYTES
from agent.core.placeholders import Command
from agent.core.records import pod_env
from agent.core.records.run import (
    SPEC_FORMAT,
    Archive,
    Download,
    Member,
    Resumes,
    Spec,
    now,
)
from agent.core.transfer.hashing import hash_bytes
from launcher.base.console import warn
from launcher.base.errors import ConfigError
from launcher.launch.command_checks import (
    as_shell_text,
    check_commands,
    check_output_paths,
    has_resume_args_placeholder,
)
from launcher.launch.output_checks import check_outputs
from launcher.launch.sweeps import Grid, Variant, name_of, variants
from launcher.project.project import Project
from launcher.project.schema import Config, Limits, Outputs
from launcher.providers.base import POD_PREFIX, Order
from launcher.providers.registry import clouds_with_keys

_SECRET_REFERENCE = re.compile(r"\{\{\s*RUNPOD_SECRET_[\w.-]+\s*\}\}")


class RunFiles(NamedTuple):
    manifests: list[str]
    downloads: list[Download]
    archives: list[Archive]
    left_out: list[str]


@dataclass(frozen=True)
class PlannedRun:
    run_id: str
    model: str
    provider: str
    command: Command
    settings: Config
    env: dict[str, str] = field(repr=False)  # for the pod, keys included
    resumes: Resumes | None = None
    params: dict[str, str] = field(default_factory=dict)
    group: str = ""
    position: int = 0
    interactive: bool = False
    members: tuple["PlannedRun", ...] = ()  # set for the run that looks after a shared pod
    budget: float | None = None  # its share of the group's
    out_of: int = 1  # runs in its launch
    resumes_found_saves: bool = False

    @property
    def name(self) -> str:
        return name_of(self.model, self.params)

    @property
    def limits(self) -> Limits:
        limits = self.settings.limits
        return replace(
            limits, max_cost=min(filter(None, (limits.max_cost, self.budget)), default=None)
        )

    @property
    def lanes(self) -> int:
        pod = self.settings.pod
        return max(1, min(len(self.members), pod.gpu_count // (pod.gpus or 1)))

    @property
    def job(self) -> str:
        """The same for a run that does the same, wherever and however long it may run."""
        settings = self.settings
        return hash_bytes(repr((self.name, self.command, settings.setup, settings.env)).encode())

    @property
    def new_settings(self) -> list[str]:
        """What it asks for that an agent of format 1 would ignore."""
        settings = self.settings
        has_placeholder = has_resume_args_placeholder(self.command, self.params)
        asked = {
            "resume_args": settings.resume_args or has_placeholder,
            "strict": settings.strict,
            "[outputs]": settings.outputs != Outputs(),
            "isolate": self.members and settings.group.isolate,
            "saves outside {checkpoints}": self.resumes_found_saves,
        }
        own = [name for name, is_asked in asked.items() if is_asked]
        return list(dict.fromkeys(own + [name for m in self.members for name in m.new_settings]))

    def order(self, created_at: datetime) -> Order:
        name = POD_PREFIX + self.run_id
        identity = {pod_env.RUN_ID: self.run_id, pod_env.POD_NAME: name}
        settings = replace(self.settings, limits=self.limits)
        return Order(name, settings, identity | self.env, created_at, self.new_settings)

    def spec(self, created_at: datetime, files: RunFiles) -> Spec:
        settings = self.settings
        return Spec(
            format=SPEC_FORMAT if self.new_settings else FORMAT,
            run_id=self.run_id,
            model=self.model,
            created_at=created_at,
            command=self.command,
            setup=settings.setup,
            env=settings.env,
            secrets=settings.secrets,
            manifests=files.manifests,
            downloads=files.downloads,
            archives=files.archives,
            limits=self.limits.for_agent(disks=self.out_of * settings.pod.nodes),
            resumes=self.resumes,
            params=self.params,
            interactive=self.interactive,
            processes=settings.pod.processes,
            nodes=settings.pod.nodes,
            members=[Member(m.run_id, m.env.get(pod_env.LINEAGE, "")) for m in self.members],
            lanes=self.lanes,
            fail_fast=settings.group.fail_fast,
            isolate=settings.group.isolate,
            strict=settings.strict,
            resume_args=as_shell_text(settings.resume_args),
            outputs=settings.outputs.for_agent(),
            left_out=files.left_out,
        )


FilesOf = Callable[[PlannedRun], RunFiles]


class Files(Protocol):
    @property
    def size_bytes(self) -> int: ...
    def check(self, run: PlannedRun) -> None: ...
    def describe(self) -> str: ...
    def upload(self) -> FilesOf: ...


def new_run_id(name: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower())[:32].strip("-") or "run"
    return f"{now():%Y%m%d-%H%M%S}-{slug}-{secrets.token_hex(3)}"


def plan_runs(
    project: Project,
    models: Sequence[str],
    command: Sequence[str],
    flags: Mapping[str, object],
    configs: Sequence[str | Path] = (),
    grid: Grid | None = None,
) -> list[PlannedRun]:
    # One quoted argument is a shell line; several are a program and its arguments.
    given: Command = command[0] if len(command) == 1 else list(command)
    settings_of = cache(lambda model: project.settings(flags, model))
    runs = [
        plan_run(project, variant, settings_of(variant.model), given, position)
        for position, variant in enumerate(variants(project, models, configs, grid or {}))
    ]
    jobs = {repr((run.command, run.settings.env, run.settings.inputs)) for run in runs}
    if len({run.model for run in runs}) > len(jobs) == 1 and "model" not in jobs.pop().lower():
        warn("The command has no {model}, so the job must read $MAYFLY_MODEL.")
    return runs


def plan_run(
    project: Project, variant: Variant, settings: Config, given: Command, position: int
) -> PlannedRun:
    (model, params), command = variant, given or settings.command
    if not command or not "".join(command).strip():
        raise ConfigError(
            f"There is no command for {model}. Set `command` in {project.config_file}, or "
            "give one: launcher spawn --models A B -- python train.py --model {model}"
        )
    check_commands([command, settings.setup or ""], params, as_shell_text(settings.resume_args))
    check_output_paths(settings.outputs.paths, params)
    # RunPod fills these in, but only in the pod's own environment; there they are secrets.
    references = {n: v for n, v in settings.env.items() if is_secret_reference(v)}
    provider = _provider(project, settings, only_runpod=bool(references))
    check_outputs(project, settings, provider)
    settings = replace(
        settings,
        env={name: value for name, value in settings.env.items() if name not in references},
        secrets=list(dict.fromkeys([*settings.secrets, *references])),
    )
    values = project.variables | references if provider == "runpod" else project.variables
    env = {
        pod_env.PROVIDER: provider,
        pod_env.UPLOAD_TIMEOUT: f"{settings.limits.upload_timeout:g}",
        **project.address.to_env(),
        **_secret_values(project, settings, values),
        **_webhook(project, settings),
    }
    run_id = new_run_id(name_of(model, params))
    return PlannedRun(
        run_id, model, provider, command, settings, env, params=params, position=position
    )


def _provider(project: Project, settings: Config, only_runpod: bool) -> str:
    pod, image = settings.pod, settings.image
    if pod.nodes > 1 and pod.provider not in (None, "any", "runpod"):
        raise ConfigError("Only RunPod has clusters. Drop --nodes, or give --provider runpod.")
    if pod.provider == "any" and (only_runpod or pod.nodes > 1 or pod.volume):
        return "runpod"
    if pod.provider or pod.nodes > 1:
        return pod.provider or "runpod"
    if pod.interruptible or re.fullmatch(r"[0-9a-f]{32}", image.template or ""):
        return "vast"
    if not any((pod.gpu, pod.min_vram, pod.max_price, pod.region, image.reference, image.template)):
        return "local"
    return next(iter(clouds_with_keys(project)), "runpod")


def _webhook(project: Project, settings: Config) -> dict[str, str]:
    if not (url := project.variable(pod_env.WEBHOOK) or (settings.webhook or "").strip()):
        return {}
    if not re.fullmatch(r"(?i)https?://[^\s/]+\S*", url):
        raise ConfigError("The webhook is not a URL. Paste all of it, from https:// on.")
    kind = project.variable(pod_env.WEBHOOK_FORMAT).lower() or settings.webhook_format
    return {pod_env.WEBHOOK: url} | ({pod_env.WEBHOOK_FORMAT: kind} if kind else {})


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
