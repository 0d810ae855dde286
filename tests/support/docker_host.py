"""A private Docker daemon, a registry that wants a login, and a bare Debian base image."""

import base64
import contextlib
import io
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import bcrypt
import pytest
from docker import DockerClient
from docker.errors import DockerException

from tests.support.base_image import base_archive
from tests.support.processes import free_port, listens, running, until

BASE = "bare-debian:test"
USERNAME, PASSWORD = "builder", "registry-password-0123"
CONTAINERS_CGROUP = Path("/sys/fs/cgroup/cpu/mayfly-tests")  # cgroup v1 only


class DockerHost:
    def __init__(self, socket, client, registry):
        self.socket, self.client, self.registry = socket, client, registry

    def derive(self, base, lines, tag=None):
        dockerfile = io.BytesIO(f"FROM {base}\n{lines}".encode())
        options = {"tag": tag, "network_mode": "host", "rm": True}
        return self.client.images.build(fileobj=dockerfile, **options)[0].id

    def push(self, image):
        self.client.images.push(image, auth_config={"username": USERNAME, "password": PASSWORD})

    def equip(self, user, logged_in=True):
        user.env["DOCKER_HOST"] = self.socket
        user.reach_package_index()
        if logged_in:
            login = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
            (user.home / ".docker").mkdir(exist_ok=True)
            config = {"auths": {self.registry: {"auth": login}}}
            (user.home / ".docker/config.json").write_text(json.dumps(config))


@contextlib.contextmanager
def docker_host():
    if missing := [p for p in ("dockerd", "docker-registry", "mmdebstrap") if not shutil.which(p)]:
        pytest.skip(f"the Docker tests need {', '.join(missing)} (Debian packages)")
    if os.geteuid() != 0:
        pytest.skip("only root can start a private Docker daemon")
    # Not under pytest's directory: a socket's path must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        directory = Path(name)
        with _daemon(directory) as (socket, client), _registry(directory) as registry:
            client.api.import_image_from_file(str(base_archive()), *BASE.split(":"))
            yield DockerHost(socket, client, registry)
        subprocess.run(["umount", directory / "exec/netns/default"], capture_output=True)
        # Several times quicker than Python, and the end of the run waits for it.
        subprocess.run(["rm", "-rf", "--one-file-system", directory / "data"], capture_output=True)


def _take_priority():
    """Returns dockerd's options. These tests run in a row, and the suite ends no sooner."""
    if "PYTEST_XDIST_WORKER" in os.environ:  # so this session is the worker's own
        with contextlib.suppress(OSError):
            Path("/proc/self/autogroup").write_text("-10")
            CONTAINERS_CGROUP.mkdir(exist_ok=True)
            (CONTAINERS_CGROUP / "cpu.shares").write_text("8192")
            return [f"--cgroup-parent=/{CONTAINERS_CGROUP.name}"]
    return []


@contextlib.contextmanager
def _daemon(directory):
    socket = f"unix://{directory}/docker.sock"
    argv = ["dockerd", "--host", socket, "--pidfile", directory / "pid"]
    argv += ["--data-root", directory / "data", "--exec-root", directory / "exec"]
    argv += [
        "--bridge=none",
        "--iptables=false",
        "--ip-forward=false",
        "--ip-masq=false",
        *_take_priority(),
    ]

    def connect():
        with contextlib.suppress(DockerException):
            return DockerClient(socket, timeout=300)

    with running(argv, directory / "dockerd.log") as daemon:
        client = until(lambda: daemon.poll() is not None or connect(), 90, "dockerd")
        if daemon.poll() is not None:
            pytest.skip(f"dockerd does not start: {(directory / 'dockerd.log').read_text()[-300:]}")
        yield socket, client


@contextlib.contextmanager
def _registry(directory):
    port = free_port()
    hashed = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
    (directory / "htpasswd").write_text(f"{USERNAME}:{hashed}\n")
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(directory / "registry")}},
        "http": {"addr": f"127.0.0.1:{port}"},
        "auth": {"htpasswd": {"realm": "test", "path": str(directory / "htpasswd")}},
    }
    (directory / "registry.yml").write_text(json.dumps(config))
    with running(["docker-registry", "serve", directory / "registry.yml"], directory / "reg.log"):
        until(lambda: listens(port), what="the registry")
        yield f"127.0.0.1:{port}"
