"""Brings the agent into an image that has never seen it: bootstrap.py DIRECTORY

The agent comes from the store, checked against the hash that the launcher gave the pod. What it
needs comes from pip, into the same directory, so the image's own packages stay as they are.
On failure, stdout has the reason for the user, and the exit code tells whether the host's network
may be to blame.
"""

import contextlib
import hashlib
import http.client
import io
import os
import shutil
import subprocess
import sys
import time
import zipfile
from urllib.parse import unquote

from plain_http import in_store, send, variables

PAUSES_S = (0.5, 1, 2, 4, 8, 15)
PIP_TIMEOUT_S = 480
NEWEST_PINNED_PYTHON = (3, 15)  # the pinned versions have no wheels for a later one
EXIT_NO_NETWORK = 3  # entrypoint-generic.sh has the same number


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
    for pause_s in (0, *PAUSES_S):
        time.sleep(pause_s)
        try:
            data = read_agent(sha256)
        except (OSError, http.client.HTTPException) as error:
            problem = error
            continue
        if hashlib.sha256(data).hexdigest() != sha256:
            raise BootstrapError("The agent in the store does not match its hash. Spawn again.")
        return data
    raise NetworkError(f"The agent could not be read from the store: {problem}.")


def install(directory: str) -> None:
    partial = f"{directory}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    zipfile.ZipFile(io.BytesIO(fetch(os.environ["MAYFLY_AGENT_SHA256"]))).extractall(partial)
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
    os.rename(partial, directory)


if __name__ == "__main__":
    try:
        install(sys.argv[1])
    except subprocess.TimeoutExpired:
        print(f"pip did not finish within {PIP_TIMEOUT_S} s.")
        sys.exit(EXIT_NO_NETWORK)
    except (BootstrapError, OSError) as failure:
        print(failure)
        sys.exit(EXIT_NO_NETWORK if isinstance(failure, NetworkError) else 1)
