"""Asks a pod's agent for an sshd, and builds the ssh command that reaches it."""

import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import platformdirs

from agent.core import layout
from agent.core.errors import MayflyError
from agent.core.records.model import LaunchRole, PodState
from agent.core.records.pod_layout import SSH_RUN_VARIABLE, SSHD_INSTALL_S
from agent.core.records.run import Launch, Ssh, SshRequest
from agent.core.records.wishes import Wish
from launcher.base import local_state
from launcher.base.errors import ConfigError
from launcher.providers.base import ClusterProvider, Pod, SshProxyProvider
from launcher.providers.registry import CLOUDS
from launcher.runs.fleet import Fleet
from launcher.runs.keepers import refuse_if_queued
from launcher.runs.status import RunStatus
from launcher.runs.wishes import state_wish

POLL_S = 0.3
ANSWER_S = SSHD_INSTALL_S + 60
_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")


def find_identity(given: Path | None) -> tuple[Path, str]:
    """A private key's file and its public key. With none at hand, Mayfly makes one of its own."""
    if not (shutil.which("ssh") and shutil.which("ssh-keygen")):
        raise ConfigError("This needs OpenSSH's ssh and ssh-keygen. Install openssh-client.")
    own = platformdirs.user_state_path("mayfly") / "id_ed25519"
    usual = (Path.home() / ".ssh" / name for name in _USUAL_KEYS)
    private = given or next((file for file in usual if file.is_file()), own)
    private = private.with_suffix("") if private.suffix == ".pub" else private
    if not (given or private.exists()):
        own.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", own], check=True)
    if (public := Path(f"{private}.pub")).is_file():
        text = public.read_text("utf-8-sig", errors="replace")
    else:
        derive = ["ssh-keygen", "-y", "-f", str(private)]
        text = subprocess.run(derive, stdout=subprocess.PIPE, text=True, check=False).stdout
    words = text.split()
    if len(words) < 2 or not words[0].startswith(("ssh-", "ecdsa-", "sk-")):
        raise ConfigError(f"No public key can be read from {private}. Name another with -i.")
    return private, " ".join(words[:2])


def ssh_command(
    fleet: Fleet, run: RunStatus, node: int, identity: Path | None, command: Sequence[str]
) -> list[str]:
    private, public = find_identity(identity)
    if not 0 <= node < run.nodes:
        raise ConfigError(f"The nodes of {run.run_id} are numbered 0 to {run.nodes - 1}.")
    _require_pod(fleet, run)
    launch = fleet.launch(run.pod_run_id)
    pod, argv = _find_pod(fleet, launch, run, node), ["ssh", "-i", str(private)]
    if not (launch.site or pod.port):
        return [*argv, _through_proxy(fleet, launch.provider, pod, public, command)]

    answer = _ask_agent(fleet, run, layout.node(run.pod_run_id, node), public)
    # The host's key came through the store, so ssh can check it even at the first connection.
    known_hosts = local_state.cache_file("known-hosts", (answer.host_key,))
    known_hosts.parent.mkdir(parents=True, exist_ok=True)
    known_hosts.write_text(f"mayfly {answer.host_key}\n")
    options = {
        "UserKnownHostsFile": f'"{str(known_hosts).replace("%", "%%")}"',
        "HostKeyAlias": "mayfly",
        "StrictHostKeyChecking": "yes",
        "IdentitiesOnly": "yes",
        "ServerAliveInterval": "30",
        "SetEnv": f"{SSH_RUN_VARIABLE}={run.run_id if run.role is LaunchRole.MEMBER else ''}",
    }
    argv += [f"-o{name}={value}" for name, value in options.items()]
    host, port = ("127.0.0.1", answer.port) if launch.site else (pod.host, pod.port)
    # As with spawn, one argument is a shell line and several are a program and its arguments.
    line = [command[0] if len(command) == 1 else shlex.join(command)] if command else []
    return [*argv, "-p", str(port), "-l", answer.user, "--", str(host), *line]


def _require_pod(fleet: Fleet, run: RunStatus) -> None:
    refuse_if_queued(run)
    # The pod of a member that has ended stays up for the other members.
    stays_up = run.liveness(fleet.clock.now()).needs_pod or run.role is LaunchRole.MEMBER
    if not (run.has_live_pod and stays_up):
        raise MayflyError(
            f"{run.run_id} ({run.status}) has no running pod. --keep-on-failure holds a failed "
            "run's, and `launcher up` rents one to work in."
        )


def _find_pod(fleet: Fleet, launch: Launch, run: RunStatus, node: int) -> Pod:
    provider = fleet.provider_of(launch)
    if launch.role is LaunchRole.CLUSTER:
        pod = cast(ClusterProvider, provider).members(run.pod_id or "").get(node)
    else:
        pod = provider.get(run.pod_id) if run.pod_id else None
    if pod is None or pod.state != PodState.RUNNING:
        raise MayflyError(f"The pod of {run.run_id} is not running yet. Try again in a moment.")
    return pod


def _through_proxy(
    fleet: Fleet, cloud: str, pod: Pod, public_key: str, command: Sequence[str]
) -> str:
    """The address of the cloud's own SSH proxy, for a pod that has no public port."""
    proxy = f"{CLOUDS[cloud].title}'s proxy"
    if command or not pod.ssh_proxy:
        hint = f" {proxy} can give a shell, but run no command." if pod.ssh_proxy else ""
        raise MayflyError(
            f"The pod {pod.id} has no public port for SSH: its host has none, or it was made with "
            f"--no-ssh.{hint}"
        )
    cast(SshProxyProvider, fleet.provider(cloud)).register_ssh_key(public_key)
    fleet.reporter.warn(
        f"This pod has no public port, so this is the shell of {proxy}. It lacks the run's "
        "environment, and does not count as activity."
    )
    return pod.ssh_proxy


def _ask_agent(fleet: Fleet, run: RunStatus, node_id: str, public_key: str) -> Ssh:
    records = fleet.records(node_id)
    before = records.ssh()
    wanted = SshRequest(
        keys=[public_key],
        members=[run.run_id] if run.role is LaunchRole.MEMBER else [],
        attempt=before.request.attempt + bool(before.error) if before else 1,
    )
    if not (before and _covers(before.request, wanted)):
        fleet.reporter.say("Asking the pod to start sshd...")
    state_wish(records, Wish(ssh=wanted))
    clock = fleet.clock
    deadline, checked = clock.monotonic() + ANSWER_S, clock.monotonic()
    while not ((answer := records.ssh()) and _covers(answer.request, wanted)):
        if clock.monotonic() > deadline:
            raise MayflyError(f"The pod does not answer. See `launcher status {run.run_id}`.")
        if clock.monotonic() - checked > 10 * POLL_S:
            _require_pod(fleet, fleet.status(run.run_id))
            state_wish(records, Wish(ssh=wanted))  # an old launcher may have overwritten it
            checked = clock.monotonic()
        clock.sleep(POLL_S)
    if answer.error:
        raise MayflyError(answer.error)
    return answer


def _covers(answered: SshRequest, wanted: SshRequest) -> bool:
    has_all = {*wanted.keys, *wanted.members} <= {*answered.keys, *answered.members}
    return has_all and answered.attempt >= wanted.attempt
