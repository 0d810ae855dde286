"""Brings the agent into an image that has never seen it: bootstrap.py DIRECTORY

The agent comes from the store, checked against the hash that the launcher gave the pod. So do its
packages, checked against hashes that the agent carries. Only if that fails are they asked of pip.
All goes into one directory, so the image's own packages stay as they are.
On failure, stdout has the reason for the user, and the exit code tells whether the host's network
may be to blame.
"""

import contextlib
import hashlib
import http.client
import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Sequence
from urllib.parse import unquote

from plain_http import in_store, send, variables

PAUSES_S = (0.5, 1, 2, 4, 8, 15)
WHEEL_PAUSES_S = PAUSES_S[:2]  # after that, pip is the quicker way
LEAST_GLIBC = (2, 28)  # for the wheels in the store
PIP_TIMEOUT_S = 480
NEWEST_PINNED_PYTHON = (3, 15)  # the pinned versions have no wheels for a later one
EXIT_NO_NETWORK = 3  # entrypoint-generic.sh has the same number
READ_ERRORS = (OSError, http.client.HTTPException)


class BootstrapError(Exception):
    pass


class NetworkError(BootstrapError):
    """The same image may work on another host."""


def read_agent(sha256: str) -> bytes:
    """A pod whose key expires gets a signed URL, and keeps a copy for when that has expired too."""
    url = variables().get("MAYFLY_STORE_AGENT_URL")
    if not url:
        return in_store(f".mayfly/agents/{sha256}.zip")
    kept = os.path.join(os.environ.get("MAYFLY_WORK_DIR", "/mayfly"), f"agent-{sha256}.zip")
    with contextlib.suppress(OSError), open(kept, "rb") as old:
        data = old.read()
        if hashlib.sha256(data).hexdigest() == sha256:
            return data
    data = send("GET", unquote(url), {}, None)
    with contextlib.suppress(OSError), open(kept, "wb") as new:
        new.write(data)
    return data


def fetch(sha256: str) -> bytes:
    try:
        data = patiently(lambda: read_agent(sha256), PAUSES_S)
    except READ_ERRORS as error:
        raise NetworkError(f"The agent could not be read from the store: {error}.") from None
    if hashlib.sha256(data).hexdigest() != sha256:
        raise BootstrapError("The agent in the store does not match its hash. Spawn again.")
    return data


def patiently(read: Callable[[], bytes], pauses_s: Sequence[float]) -> bytes:
    for pause_s in pauses_s:
        with contextlib.suppress(*READ_ERRORS):
            return read()
        time.sleep(pause_s)
    return read()


def install(directory: str) -> None:
    partial, agent = f"{directory}.partial", fetch(os.environ["MAYFLY_AGENT_SHA256"])
    shutil.rmtree(partial, ignore_errors=True)
    try:
        install_from_store(agent, partial)
    except (BootstrapError, *READ_ERRORS) as error:
        print(f"mayfly: using pip, as the store's packages do not serve: {error}", file=sys.stderr)
        shutil.rmtree(partial, ignore_errors=True)
        unpack(agent, partial)
        install_with_pip(partial)
    os.rename(partial, directory)


def install_from_store(agent: bytes, directory: str) -> None:
    def install_wheel(name: str, sha256: str) -> None:
        data = patiently(lambda: read_wheel(name), WHEEL_PAUSES_S)
        if hashlib.sha256(data).hexdigest() != sha256:
            raise BootstrapError(f"{name} does not match its hash.")
        unpack(data, directory)

    wheels = wheels_for_this_python(zipfile.ZipFile(io.BytesIO(agent)).read("wheels.lock").decode())
    with ThreadPoolExecutor(len(wheels)) as pool:
        installing = pool.map(install_wheel, wheels, wheels.values())
        unpack(agent, directory)
        list(installing)


def wheels_for_this_python(lock: str) -> "dict[str, str]":
    """The hash of each, by its file's name."""
    major, minor = sys.version_info[:2]
    glibc = os.confstr("CS_GNU_LIBC_VERSION") if "CS_GNU_LIBC_VERSION" in os.confstr_names else ""
    wheels = {
        name: sha256
        for name, sha256, pythons in map(str.split, lock.splitlines())
        if f"{major}.{minor}" in pythons.split(",")
        and (os.environ.get("MAYFLY_WANTS_UV") or not name.startswith("uv-"))
    }
    is_usual = sysconfig.get_config_var("SOABI") == f"cpython-{major}{minor}-x86_64-linux-gnu"
    if not (
        wheels and is_usual and tuple(map(int, re.findall(r"\d+", glibc or ""))) >= LEAST_GLIBC
    ):
        raise BootstrapError("none are built for this Python and this libc.")
    return wheels


def read_wheel(name: str) -> bytes:
    try:
        return in_store(f".mayfly/agents/wheels/{name}")
    except OSError as error:
        # RunPod answers 400 for what it does not have.
        if isinstance(error, FileNotFoundError) or getattr(error, "code", 0) in (400, 404):
            raise BootstrapError(f"{name} is not there.") from None
        raise


def unpack(data: bytes, directory: str) -> None:
    """A wheel's programs go to bin/, as with `pip install --target`."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                path = re.sub(r"^[^/]+\.data/scripts/", "bin/", member.filename)
                os.makedirs(os.path.dirname(f"{directory}/{path}"), exist_ok=True)
                with open(f"{directory}/{path}", "wb") as file:
                    file.write(archive.read(member))
                if path.startswith("bin/"):
                    os.chmod(file.name, 0o755)


def install_with_pip(partial: str) -> None:
    pip = [sys.executable, "-E", "-m", "pip", "install", "--quiet", "--target", partial]
    pip += ["--no-user", "--prefer-binary", "--no-cache-dir", "--no-compile"]
    # An image's constraints are for its own packages, and pip needs none of the pod's keys.
    unwanted = ("PIP_CONSTRAINT", "PIP_REQUIRE_VIRTUALENV", "MAYFLY_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    sys.path.insert(0, partial)
    from agent.core.hidden_secrets import reveal

    env = reveal(env, variables())  # PIP_INDEX_URL may hold a secret
    wanted = "requirements.txt" if sys.version_info[:2] <= NEWEST_PINNED_PYTHON else "bounds.txt"
    done = subprocess.run(
        [*pip, "--disable-pip-version-check", "-r", f"{partial}/{wanted}"],
        env=env,
        capture_output=True,
        timeout=PIP_TIMEOUT_S,
    )
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").splitlines()[-3:])[-600:]
        raise NetworkError(f"pip could not install what the agent needs: {said}")


if __name__ == "__main__":
    try:
        install(sys.argv[1])
    except subprocess.TimeoutExpired:
        print(f"pip did not finish within {PIP_TIMEOUT_S} s.")
        sys.exit(EXIT_NO_NETWORK)
    except (BootstrapError, OSError) as failure:
        print(failure)
        sys.exit(EXIT_NO_NETWORK if isinstance(failure, NetworkError) else 1)
