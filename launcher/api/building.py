"""Gives `build-push` what it needs of the project's files."""

import os
from pathlib import Path

from launcher.files.git_version import version_variables
from launcher.files.local_inputs import matching_paths
from launcher.files.remote_inputs import is_remote
from launcher.files.requirements_file import check_requirements
from launcher.files.snapshot import snapshot
from launcher.image.baking import Requirements
from launcher.project.project import Project


def requirements_to_bake(project: Project) -> Requirements | None:
    """Those of the whole project. A model's own are installed by its pods."""
    config = project.config
    if not config.requirements:
        return None
    data = (item for job in (config, *config.models.values()) for item in job.inputs.data)
    local = (item for item in data if item.run is None and not is_remote(item))
    inputs = (path for item in local for path in matching_paths(project.root, item.source))
    sources = snapshot(project, {os.path.relpath(path, project.root) for path in inputs})
    code = {s.entry.path: Path(s.local) for s in sources if Path(s.local).is_file()}
    check_requirements(project.root, config.requirements, code.__contains__)
    variables = version_variables(project.root, sources) | config.env
    return Requirements(config.requirements, code, variables, project.secret_values(config.secrets))
