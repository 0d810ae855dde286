"""Writes the files that a project lacks, and never over one that it has."""

import os
from pathlib import Path

from launcher.init.config_text import config_text, guess_project
from launcher.project import git
from launcher.project.project import Project
from launcher.providers.registry import CLOUDS, clouds_with_keys

_KEYS_TEMPLATE = """\
# Mayfly's keys. Keep this file out of git. Fill in what you use: an empty value counts as unset.

{clouds}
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
    """Returns what became of each file, by its path: "written", "kept" or "updated"."""
    config, keys = project.config_file, project.env_file
    is_newly_ignored = git.ignore(keys)  # before there is a file to commit
    done = {str(config): _write_config(project), str(keys): "kept"}
    if _create(keys, _keys_text(), 0o600):
        done[str(keys)] = "written"
        project.reporter.say(f"Wrote {keys.name}, for your keys.")
    else:
        project.reporter.say(f"Kept {keys.name}.")
    done[str(keys.parent / ".gitignore")] = "updated" if is_newly_ignored else "kept"
    project.reporter.say(
        f"{keys.name} is {'now' if is_newly_ignored else 'already'} in .gitignore."
    )
    if git.is_tracked(keys):
        project.reporter.warn(
            f"git tracks {keys.name}, whatever .gitignore says. {git.how_to_untrack(keys)}"
        )
    return done


def next_steps(project: Project) -> str:
    keys, has = project.env_file.name, project.variable
    if not (clouds := clouds_with_keys(project)):
        variables = " or ".join(cloud.key_variable for cloud in CLOUDS.values())
        return (
            f"Next: put {variables} in {keys} and run `launcher init` again, or "
            "try the job on this machine with `launcher spawn --follow`."
        )
    if not has_store(project):
        has_volumes = any(CLOUDS[name].volume_mount for name in clouds)
        volume = "`launcher init --create-volume` or `--volume ID`, or " if has_volumes else ""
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


def _keys_text() -> str:
    lines = (f"# {cloud.key_help}\n{cloud.key_variable}=\n" for cloud in CLOUDS.values())
    return _KEYS_TEMPLATE.format(clouds="".join(lines))


def _write_config(project: Project) -> str:
    file = project.config_file
    if not project.has_config:
        guess = guess_project(project.root, project.reporter)
        if _create(file, config_text(project.root, guess), 0o666):
            models = (f"{name}: {command}" for name, command in guess.models.items())
            runs = "; ".join(models) or guess.command
            project.reporter.say(f"Found {guess.kind}. Wrote {file.name}, which runs: {runs}")
            if guess.resume_args:
                project.reporter.say(f"  To go on from a save, it adds: {guess.resume_args}")
            for task in guess.to_do:
                project.reporter.say(f"  To do: {task}")
            return "written"
    project.reporter.say(f"Kept {file.name}.")
    return "kept"


def _create(file: Path, text: str, mode: int) -> bool:
    data = text.encode(errors="replace")
    try:
        with open(file, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as opened:
            opened.write(data)
    except FileExistsError:
        return False
    return True
