"""Turns what the user asked for into planned runs, refusing whatever is bound to fail."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.hidden_secrets import TEXT_FIELDS, hidden_names, hide
from agent.core.placeholders import Command
from launcher.base.errors import ConfigError
from launcher.launch import cpu_pods
from launcher.launch.command_checks import (
    as_shell_text,
    check_commands,
    check_output_paths,
    warn_of_unused,
)
from launcher.launch.output_checks import check_outputs
from launcher.launch.plan import PlannedRun, new_run_id
from launcher.launch.pod_variables import pod_variables
from launcher.launch.provider_choice import choose_provider, cloud_of_secret_reference
from launcher.launch.search.trials import Trials
from launcher.launch.search.wandb_command import SweepCommand
from launcher.launch.sweeps import Grid, Variant, name_of, of_stages, variants
from launcher.project.project import Project
from launcher.project.schema import Config

# People who search seldom give each of their many runs its own output folder.
_DEFAULTS_OF_TRIALS = {"group": {"isolate": True}}


def plan_runs(
    project: Project,
    models: Sequence[str],
    command: Sequence[str],
    flags: Mapping[str, object],
    configs: Sequence[str | Path] = (),
    grid: Grid | None = None,
    clock: Clock = SYSTEM_CLOCK,
    trials: Trials | None = None,
) -> list[PlannedRun]:
    """Returns a run for each model, config, point of the trials and point of the grid."""
    # One quoted argument is a shell line; several are a program and its arguments.
    given: Command = command[0] if len(command) == 1 else list(command)
    cpu_pods.check_flags(flags)
    defaults = _DEFAULTS_OF_TRIALS if trials else {}
    trials = trials or Trials([{}])
    flags = {**flags, **trials.settings}
    settings_of = cache(lambda model: project.settings(flags, model, defaults=defaults))
    crossed = variants(project, models, configs, grid or {}, trials.points)
    of_file = _commands_of_file(project, crossed, trials.command)
    take_all = {model for model, each in of_file.items() if each.passes_parameters}
    runs = []
    for position, variant in enumerate(of_stages(crossed, settings_of, given, take_all)):
        model, settings = variant.model, settings_of(variant.model)
        words = of_file[model].of_run(*variant, settings) if model in of_file else given
        runs.append(run := plan_run(project, variant, settings, words, position, clock))
        if model not in take_all:
            warn_of_unused(run.command, run.params, project.reporter)
    jobs = {repr((run.command, run.settings.env, run.settings.inputs)) for run in runs}
    are_all_alike = len(jobs) == 1 and len({run.model for run in runs}) > 1
    if are_all_alike and "model" not in jobs.pop().lower():
        project.reporter.warn("The command has no {model}, so the job must read $MAYFLY_MODEL.")
    return runs


def _commands_of_file(
    project: Project, crossed: Sequence[Variant], command: SweepCommand | None
) -> dict[str, SweepCommand]:
    """A sweep file's command is for the models that have none of their own, as stages do."""
    if command is None:
        return {}
    own = {model for model, job in project.config.models.items() if job.command}
    models = {variant.model for variant in crossed} - own
    if models:
        command.warn_of_program(project)
    else:
        project.reporter.warn("Each model has its own `command`, so the sweep file's is not used.")
    return dict.fromkeys(models, command)


def plan_run(
    project: Project,
    variant: Variant,
    settings: Config,
    given: Command,
    position: int,
    clock: Clock = SYSTEM_CLOCK,
) -> PlannedRun:
    """`given` is the command from the command line, which wins over that of the settings."""
    secrets = project.secret_values(settings.secrets)
    model, params = variant.model, hide(variant.params, secrets)
    command = hide(given or settings.command, secrets)
    texts = {name: hide(getattr(settings, name), secrets) for name in TEXT_FIELDS}
    # Words become a shell line first, so that a value with a quote in it comes back quoted.
    texts["resume_args"] = hide(as_shell_text(settings.resume_args), secrets) or None
    settings = cpu_pods.on_cpus(replace(settings, **texts), project.reporter)
    _require_listed([command, params, *texts.values()], settings.secrets)
    if not command or not "".join(command).strip():
        raise ConfigError(
            f"There is no command for {model}. Set `command` in {project.config_file}, or "
            "give one: launcher spawn --models A B -- python train.py --model {model}"
        )
    check_commands([command, settings.setup or ""], params, as_shell_text(settings.resume_args))
    check_output_paths(settings.outputs.paths, params)
    # A cloud fills in its secrets only in the pod's own environment, so these become `secrets`.
    references = {n: v for n, v in settings.env.items() if cloud_of_secret_reference(v)}
    provider = choose_provider(project, settings)
    check_outputs(project, settings, provider)
    settings = replace(
        settings,
        env={name: value for name, value in settings.env.items() if name not in references},
        secrets=list(dict.fromkeys([*settings.secrets, *references])),
    )
    env = pod_variables(project, settings, provider, references)
    run_id = new_run_id(name_of(model, params), clock)
    return PlannedRun(
        run_id, model, provider, command, settings, env, params=params, position=position
    )


def _require_listed(texts: Sequence[object], listed: Sequence[str]) -> None:
    """A command that was copied from a run's record has markers, which only `secrets` fills."""
    if set(hidden_names(*texts)) - set(listed):
        raise ConfigError("{secret:NAME} stands for a secret's value, so add NAME to `secrets`.")
