"""The launcher.toml that fits a project."""

import json
import re
from pathlib import Path

from launcher.base.reporter import Reporter
from launcher.init.cargo_project import guess_cargo
from launcher.init.guess import FileReader, Guess
from launcher.init.python_project import guess_python

_BARE_KEY = r"[A-Za-z0-9_-]+"
_DATA_FOLDERS = {"data", "dataset", "datasets", "test_data", "train_data", "training_data"}

_TEMPLATE = """\
# Mayfly's settings. Keys go in .env.runpod. `launcher spawn --dry-run` shows what these come to.
{name}

# All that it writes in its copy of the project is saved, and `launcher fetch` brings it here.
# {{model}} is each name of `launcher spawn --models A B`.
{command}
# Added to it when a run goes on from a save. {{last_save}} is the newest one's path.
{resume_args}
# The command stops at its first error.
strict = true
# Installed into the job's Python while the data arrives. On this machine, that is the active one.
{requirements}
# Runs after that and before the command wherever the job runs, on this machine too.
{setup}

# Where code, data and results go. Default: the RunPod volume of .env.runpod, else .mayfly/store.
# store = "s3://my-bucket/mayfly"
# Variables that the job gets from .env.runpod or your environment.
# secrets = ["HF_TOKEN"]
# Not sent with the code, besides what .gitignore lists.
{exclude}

[env]
# WANDB_MODE = "offline"

[image]
# Runs as it is, with no Docker here. It needs Python 3.9+ and bash.
{base}
# With this, `launcher build-push` adds the agent and the requirements to the base.
# repository = "ghcr.io/me/my-job"

[pod]
# Runs stay on this machine until a provider or a GPU is named, here or by a flag of spawn.
# provider = "any"  # runpod, vast, any (the cheaper of the two), docker or local
# gpu = ["A40", "RTX 4090"]  # in order of preference; see `launcher offers`
# min_vram = 24  # GB
# max_price = 1.0  # dollars an hour
# region = ["europe"]
# disk = 50  # GB

[inputs]
# Only what changed is uploaded. Binaries are on the pod's PATH; data keeps its relative path.
{binaries}
{data}

[outputs]
# Places outside the project to save too, and what not to save within it.
# paths = ["/tmp/run"]
# exclude = ["wandb"]

[group]
# With --pods, each run of a pod works in its own copy of the project.
isolate = true

[limits]
# A run that reaches a limit is stopped, and its outputs are saved.
max_runtime = "6h"
max_cost = 5.0  # dollars a run
# stall = "30m"  # for a job that does nothing

# Overrides for one model.
{models}
"""


def guess_project(root: Path, reporter: Reporter) -> Guess:
    """Beside a Cargo.toml, Python is the job only if a script there says that it trains."""
    read = FileReader(reporter)
    python, cargo = guess_python(root, read), guess_cargo(root, read)
    if python and cargo and "train" in python.script and "train" not in cargo.command:
        python.exclude = cargo.exclude
        return python
    unknown = Guess("no Python or Cargo project", "python train.py --out {output}")
    unknown.to_do.append("Set `command`.")
    return cargo or python or unknown


def data_folders(root: Path) -> list[str]:
    named = (folder for folder in root.iterdir() if folder.name.lower() in _DATA_FOLDERS)
    return sorted(f.name for f in named if f.is_dir() and not (f / "__init__.py").exists())


def config_text(root: Path, guess: Guess) -> str:
    name = "".join(c if c.isprintable() else "-" for c in root.name)
    return _TEMPLATE.format(
        name=_line("name", name, "my-job"),
        command=_line("command", None if guess.models else guess.command, guess.command),
        resume_args=_line("resume_args", guess.resume_args, "--resume {last_save}"),
        models=_models(guess),
        requirements=_line("requirements", guess.requirements, "requirements.txt"),
        setup=_line("setup", guess.setup, "python prepare.py"),
        exclude=_line("exclude", guess.exclude, ["*.ipynb"]),
        base=_line("base", guess.base),
        binaries=_line("binaries", guess.binaries, ["bin/train"]),
        data=_line("data", data_folders(root), ["data"]),
    )


def _models(guess: Guess) -> str:
    tables = [
        f"{prefix}[models.{name if re.fullmatch(_BARE_KEY, name) else json.dumps(name)}]\n"
        f"{prefix}{_line('command', command)}"
        for prefix, models in (("", guess.models), ("# ", guess.other_models))
        for name, command in models.items()
    ]
    return "\n\n".join(tables) or '# [models.large]\n# gpu = ["A100"]'


def _line(key: str, value: object, example: object = None) -> str:
    """Returns the TOML line for a value, or a comment with the example if there is no value."""
    line = f"{key} = {json.dumps(value or example, ensure_ascii=False)}"  # this JSON is valid TOML
    return line if value else f"# {line}"
