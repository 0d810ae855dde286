"""Runs a command once for each GPU of each node, under PyTorch's own launcher."""

from __future__ import annotations

import re
import shlex
import shutil
import socket
from collections.abc import Mapping

import psutil

from agent.core.placeholders import Command, as_line
from agent.core.records.pod_env import PodEnv

CLUSTER_INTERFACE = "ens1"  # a cluster's private network; over eth0 the nodes cannot meet
_LAUNCHES_ITSELF = re.compile(r"(?<![\w.-])(torchrun|torch\.distributed\.(run|launch))(?![\w.-])")


def variables(pod: PodEnv, processes: int) -> dict[str, str]:
    """torchrun's options as PET_* variables, which it also reads when the job starts it."""
    env = {"PET_NPROC_PER_NODE": str(processes), "PET_NNODES": str(pod.nodes)}
    if pod.nodes == 1:
        with socket.socket() as probe:  # runs side by side cannot share the default port
            probe.bind(("127.0.0.1", 0))
            return env | {"PET_MASTER_PORT": str(probe.getsockname()[1])}
    if CLUSTER_INTERFACE in psutil.net_if_addrs():
        env |= dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), CLUSTER_INTERFACE)
    return env | {
        "PET_NODE_RANK": str(pod.node),
        "PET_MASTER_ADDR": pod.get("PRIMARY_ADDR") or pod.get("MASTER_ADDR"),
        "PET_MASTER_PORT": pod.get("PRIMARY_PORT") or pod.get("MASTER_PORT", "29500"),
    }


def wrap(
    command: Command, argv: list[str], env: Mapping[str, str]
) -> tuple[list[str], Mapping[str, str]]:
    if _LAUNCHES_ITSELF.search(as_line(command)):
        return argv, env
    has_script = shutil.which("torchrun", path=env["PATH"])
    launcher = ["torchrun"] if has_script else ["python3", "-m", "torch.distributed.run"]
    # The command goes in a variable, because torchrun reads `$` in its arguments as a template.
    each_rank = ["--no-python", "bash", "-c", 'eval "exec $MAYFLY_RANK_COMMAND"']
    return [*launcher, *each_rank], {**env, "MAYFLY_RANK_COMMAND": shlex.join(argv)}
