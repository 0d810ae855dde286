"""Writes the files that a project lacks, and never over one that it has."""

import os
from pathlib import Path

from launcher.base.console import say, warn
from launcher.init.config_text import config_text, guess_project
from launcher.project import git as git_ignore
from launcher.project.project import Project
from launcher.providers.registry import clouds_with_keys

KEYS_TEMPLATE = """\
# Mayfly's keys. Keep this file out of git. Fill in what you use: an empty value counts as unset.

# RunPod's console: Settings, API Keys. It needs read and write access.
RUNPOD_API_KEY=
# Vast.ai's console: Keys.
VAST_API_KEY=

# The store, if it is a RunPod network volume. With the API key set, `launcher init` fills in these.
RUNPOD_VOLUME_ID=
RUNPOD_S3_REGION=
# RunPod's console: Settings, S3 API Keys.
RUNPOD_S3_ACCESS_KEY=
RUNPOD_S3_SECRET=

# The store, if launcher.toml names an s3:// bucket. Amazon's own needs no endpoint.
AWS_ACCESS_KEY_ID=
AWS_SECRET_ACCESS_KEY=
AWS_REGION=
AWS_ENDPOINT_URL=
"""


def write_files(project: Project) -> dict[str, str]:
    """By path: "written", "kept" or "updated"."""
    config, keys = project.config_file, project.env_file
    is_newly_ignored = git_ignore.ignore(keys)  # before there is a file to commit
    done = {str(config): _write_config(project), str(keys): "kept"}
    if _create(keys, KEYS_TEMPLATE, 0o600):
        done[str(keys)] = "written"
        say(f"Wrote {keys.name}, for your keys.")
    else:
        say(f"Kept {keys.name}.")
    done[str(keys.parent / ".gitignore")] = "updated" if is_newly_ignored else "kept"
    say(f"{keys.name} is {'now' if is_newly_ignored else 'already'} in .gitignore.")
    if git_ignore.is_tracked(keys):
        warn(f"git tracks {keys.name}, whatever .gitignore says. {git_ignore.how_to_untrack(keys)}")
    return done


def next_steps(project: Project) -> str:
    keys, has = project.env_file.name, project.variable
    if not clouds_with_keys(project):
        return (
            f"Next: put RUNPOD_API_KEY or VAST_API_KEY in {keys} and run `launcher init` again, or "
            "try the job on this machine with `launcher spawn --follow`."
        )
    if not has_store(project):
        volume = "`launcher init --create-volume` or `--volume ID`, or " * (
            "runpod" in clouds_with_keys(project)
        )
        return f'Next: pods need a store: {volume}store = "s3://..." in {project.config_file.name}.'
    if has("RUNPOD_VOLUME_ID") and not (has("RUNPOD_S3_ACCESS_KEY") and has("RUNPOD_S3_SECRET")):
        return (
            "Next: make an S3 key in RunPod's console (Settings, S3 API Keys), put it in "
            f"{keys} as RUNPOD_S3_ACCESS_KEY and RUNPOD_S3_SECRET, and run `launcher doctor`."
        )
    return "Next: `launcher doctor`."


def has_store(project: Project) -> bool:
    return bool(project.config.store) or any(
        map(project.variable, ("MAYFLY_STORE", "RUNPOD_VOLUME_ID"))
    )


def _write_config(project: Project) -> str:
    file = project.config_file
    if not project.has_config:
        guess = guess_project(project.root)
        if _create(file, config_text(project.root, guess), 0o666):
            models = (f"{name}: {command}" for name, command in guess.models.items())
            runs = "; ".join(models) or guess.command
            say(f"Found {guess.kind}. Wrote {file.name}, which runs: {runs}")
            if guess.resume_args:
                say(f"  To go on from a save, it adds: {guess.resume_args}")
            for task in guess.to_do:
                say(f"  To do: {task}")
            return "written"
    say(f"Kept {file.name}.")
    return "kept"


def _create(file: Path, text: str, mode: int) -> bool:
    data = text.encode(errors="replace")
    try:
        with open(file, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as opened:
            opened.write(data)
    except FileExistsError:
        return False
    return True
