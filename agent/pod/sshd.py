"""A key-only sshd that exists only once `launcher ssh` has asked for it."""

from __future__ import annotations

import getpass
import os
import re
import shlex
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

import psutil
import structlog

from agent.core import process_tree
from agent.core.errors import MayflyError
from agent.core.records import pod_env
from agent.core.records.pod_layout import SSH_RUN_VARIABLE, SSHD_INSTALL_S
from agent.core.records.run import RunRecords, Spec, Ssh, SshRequest
from agent.core.store.base import Store
from agent.pod.services import PodServices

log = structlog.get_logger()

LOOK_EVERY_S = 1.0
START_S = 10.0
_SFTP_SERVERS = ("/usr/lib/openssh/sftp-server", "/usr/libexec/sftp-server")
# The title of an sshd process whose user has logged in. Earlier titles end in "[net]" or the like.
_LOGGED_IN = re.compile(r"sshd\S*: [^\s\[]+\s*")
_INSTALL = "apt-get update -qq && apt-get -o DPkg::Lock::Timeout=120 install -y -qq openssh-server"
_SESSION = """\
cd "$(dirname "$0")" && touch visited
environment=$PWD/env-${{{variable}##*/}}
if [ -z "${{SSH_ORIGINAL_COMMAND:-}}" ]; then exec bash --rcfile "$environment" -i; fi
. "$environment" && exec bash -c "$SSH_ORIGINAL_COMMAND"
"""


class SshServer:
    """Leaving the `with` block ends the server and every session."""

    def __init__(
        self,
        pod: PodServices,
        records: RunRecords,
        spec: Spec,
        environment_of: Callable[[Store, Spec, str], Mapping[str, str]],
    ) -> None:
        """`environment_of` takes the id of a run that shares this pod, or "" for the pod's own."""
        self._records, self._spec, self._environment_of = records, spec, environment_of
        self._env, self._workspace = pod.env, pod.workspace
        self._scheduler, self._clock = pod.scheduler, pod.clock
        self._folder = pod.workspace.root / "ssh"
        self._wanted: SshRequest | None = None
        self._answered: SshRequest | None = None
        self._daemon: psutil.Process | None = None
        self._port = 0
        self._closed = threading.Event()
        self.active_at = 0.0  # when a session was last open, on the monotonic clock

    def __enter__(self) -> SshServer:
        return self

    def on_request(self, request: SshRequest | None) -> None:
        """Start the server, or let new keys in, in the background. Never blocks."""
        if request and not self._wanted:
            self._scheduler.repeat("ssh", self._serve, LOOK_EVERY_S, self._closed)
        self._wanted = request or self._wanted

    def revive(self) -> None:
        """Start it again if the end of `launcher up` has taken it along with the sessions."""
        if self._spec.interactive:
            self._daemon = self._answered = None

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        if daemon := self._daemon:
            process_tree.spared.discard(daemon)
            process_tree.end(lambda: process_tree.with_descendants([daemon]), lambda: 0)
        shutil.rmtree(self._folder, ignore_errors=True)  # it holds the job's secrets

    def _serve(self) -> None:
        if self._daemon and self._has_sessions(self._daemon):
            self.active_at = self._clock.monotonic()
        if (request := self._wanted) and request != self._answered:
            try:
                answer = self._open(request)
            except (MayflyError, OSError, subprocess.SubprocessError) as error:
                answer = Ssh(request=request, error=str(error))
            self._records.write(answer)
            self._answered = request

    def _has_sessions(self, daemon: psutil.Process) -> bool:
        """Whether somebody is logged in. Scanners connect to a public port all day."""
        if (mark := self._folder / "visited").exists():
            mark.unlink()
            return True
        return any(
            not process.name().startswith("sshd")
            or _LOGGED_IN.fullmatch(" ".join(process.cmdline()))
            for process in daemon.children(recursive=True)
        )

    def _open(self, request: SshRequest) -> Ssh:
        folder = self._folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "authorized_keys").write_text("".join(f"{key}\n" for key in request.keys))
        for run_id in ("", *request.members):
            script = _as_script(self._environment_of(self._records.store, self._spec, run_id))
            (folder / f"env-{run_id}").write_text(script, errors="surrogateescape")
        if not (self._daemon and self._daemon.is_running()):
            self._start_daemon()
        self.active_at = self._clock.monotonic()
        host_key = " ".join((folder / "host_key.pub").read_text().split()[:2])
        return Ssh(request=request, user=getpass.getuser(), port=self._port, host_key=host_key)

    def _start_daemon(self) -> None:
        folder, sshd = self._folder, self._find_sshd()
        if not (folder / "host_key").exists():
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(folder / "host_key")]
            subprocess.run(keygen, check=True, capture_output=True, stdin=subprocess.DEVNULL)
        default = "0.0.0.0:22" if self._env.is_rented else "127.0.0.1:0"
        host, _, port = self._env.get(pod_env.SSH_LISTEN, default).partition(":")
        with socket.create_server((host, int(port) or self._port)) as probe:
            self._port = probe.getsockname()[1]
        (folder / "session").write_text(_SESSION.format(variable=SSH_RUN_VARIABLE))
        (folder / "config").write_text(_config(folder, f"{host}:{self._port}"))
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        argv = [sshd, "-D", "-f", str(folder / "config"), "-E", str(folder / "log")]
        # sshd wipes its own environment, so a shell above it carries the mark of the run.
        process = subprocess.Popen(
            ["sh", "-c", '"$@"; exit', "sh", *argv],
            env={**self._env.without_keys, "MAYFLY_OUTPUT_DIR": str(self._workspace.output)},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._daemon = psutil.Process(process.pid)
        if not self._spec.interactive:  # under `launcher up`, the sessions are the job
            process_tree.spared.add(self._daemon)
        deadline = self._clock.monotonic() + START_S
        while not _listens(self._port):
            if process.poll() is not None or self._clock.monotonic() > deadline:
                raise MayflyError(f"sshd did not start. {(folder / 'log').read_text()[-300:]}")
            self._clock.sleep(0.05)
        log.info("sshd_started", port=self._port)

    def _find_sshd(self) -> str:
        path = os.pathsep.join([self._env.get("PATH", os.defpath), "/usr/sbin"])
        if not shutil.which("sshd", path=path) and self._env.provider != "local":
            log.info("installing_sshd")
            # RUNLEVEL keeps the package from starting a server with its own settings.
            env = {**self._env.without_keys, "DEBIAN_FRONTEND": "noninteractive", "RUNLEVEL": "1"}
            argv = ["sh", "-c", f"{_INSTALL} --no-install-recommends"]
            subprocess.run(argv, env=env, capture_output=True, timeout=SSHD_INSTALL_S, check=False)
        if not (sshd := shutil.which("sshd", path=path)):
            raise MayflyError("The pod has no sshd and cannot install one. Add openssh-server.")
        return sshd


def _config(folder: Path, address: str) -> str:
    settings = {
        "ListenAddress": address,
        "HostKey": f'"{folder}/host_key"',
        "AuthorizedKeysFile": f'"{str(folder).replace("%", "%%")}/authorized_keys"',
        "AuthenticationMethods": "publickey",
        "PasswordAuthentication": "no",
        "PermitRootLogin": "prohibit-password",
        "AllowUsers": getpass.getuser(),
        "StrictModes": "no",  # the work directory is open to all; this folder is not
        "PidFile": "none",
        "LogLevel": "ERROR",
        "ClientAliveInterval": "30",  # a closed laptop must not count as an open session
        "AcceptEnv": SSH_RUN_VARIABLE,
        "ForceCommand": f"bash {shlex.quote(f'{folder}/session')}",
        "Subsystem": f"sftp {next(filter(os.path.exists, _SFTP_SERVERS), 'false')}",
    }
    return "".join(f"{name} {value}\n" for name, value in settings.items())


def _as_script(env: Mapping[str, str]) -> str:
    of_the_session = re.compile(r"TERM|SHLVL|_|OLDPWD|SSH_\w+|SHELLOPTS|BASHOPTS|.*\W.*")
    exports = (
        f"export {name}={shlex.quote(value)}\n"
        for name, value in env.items()
        if not of_the_session.fullmatch(name)
    )
    own = "case $- in *i*) [ ! -f ~/.bashrc ] || . ~/.bashrc ;; esac\n"
    return f"{own}{''.join(exports)}cd {shlex.quote(env['PWD'])} || true\n"


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
