"""The environment variables that a job sees."""

from __future__ import annotations

import os

from agent.core.placeholders import LAST_SAVE, variable_of
from agent.core.records.pod_env import PROVIDER, PodEnv
from agent.core.records.pod_layout import BIN
from agent.core.records.run import Spec
from agent.requirements.own_package import import_root, is_package
from agent.run import image_defaults, torchrun
from agent.runtime.workspace import Workspace


def job_environment(
    pod: PodEnv, spec: Spec, workspace: Workspace, resumed: bool = False
) -> dict[str, str]:
    """The pod's own variables, mended and without its keys, then the spec's, then Mayfly's."""
    inherited = {
        name: value
        for name, value in pod.variables.items()
        if name in spec.secrets or not pod.is_private(name)
    }
    for name in ("MAYFLY_RESUMED", LAST_SAVE):
        inherited.pop(name, None)
    distributed = torchrun.variables(pod, spec.processes) if spec.processes else {}
    mended = {n: v for n, v in image_defaults.mended(pod).items() if n not in spec.secrets}
    env = {"PYTHONUNBUFFERED": "1", **distributed, **inherited, **mended, **spec.env}
    # There the job's Python has no install of the project, or has that of another copy.
    is_apart = pod.get(PROVIDER) == "local" or workspace.shared_project not in (
        None,
        workspace.project,
    )
    if is_apart and spec.requirements and is_package(file := workspace.project / spec.requirements):
        roots = str(import_root(file)), env.get("PYTHONPATH")
        env["PYTHONPATH"] = os.pathsep.join(filter(None, roots))
    return {
        **env,
        "PATH": f"{workspace.project / BIN}{os.pathsep}{env.get('PATH', os.defpath)}",
        "PWD": str(workspace.project),
        **({"MAYFLY_RESUMED": "1"} if resumed else {}),
        "MAYFLY_RUN_ID": spec.run_id,
        "MAYFLY_MODEL": spec.model,
        "MAYFLY_OUTPUT_DIR": str(workspace.output),
        "MAYFLY_CHECKPOINT_DIR": str(workspace.checkpoints),
        "MAYFLY_METRICS_FILE": str(workspace.metrics),
        **{variable_of(name): value for name, value in spec.params.items()},
    }
