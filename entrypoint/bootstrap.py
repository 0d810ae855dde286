"""Brings the agent into an image that has never seen it: bootstrap.py DIRECTORY

The agent comes from the store, checked against the hash that the launcher gave the pod. What it
needs comes from pip, into the same directory, so the image's own packages stay as they are.
On failure, stdout has the reason for the user, and the exit code tells whether the host's network
may be to blame.
"""

import hashlib
import http.client
import io
import os
import shutil
import subprocess
import sys
import time
import zipfile

from plain_http import in_store

PAUSES_S = (0.5, 1, 2, 4, 8, 15)
PIP_TIMEOUT_S = 480
EXIT_NO_NETWORK = 3  # entrypoint-generic.sh has the same number


class BootstrapError(Exception):
    pass


class NetworkError(BootstrapError):
    """The same image may work on another host."""


def fetch(sha256: str) -> bytes:
    for pause_s in (0, *PAUSES_S):
        time.sleep(pause_s)
        try:
            data = in_store(f".mayfly/agents/{sha256}.zip")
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
    done = subprocess.run(
        [*pip, "--disable-pip-version-check", "-r", f"{partial}/requirements.txt"],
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
