"""The connection to the user's Docker daemon."""

import contextlib
import os
from collections.abc import Iterator

import requests
import urllib3.exceptions
from docker import DockerClient
from docker.context import ContextAPI
from docker.errors import APIError, DockerException

from launcher.base.errors import ProviderError

PLATFORM = "linux/amd64"
TIMEOUT_S = 600  # saving a large layer is silent for minutes


def connect() -> DockerClient:
    try:
        # Docker Desktop, Colima and rootless Docker name their socket in a context.
        context = None if os.environ.get("DOCKER_HOST") else ContextAPI.get_current_context()
        if context and context.Host:
            return DockerClient(context.Host, timeout=TIMEOUT_S, tls=context.TLSConfig or False)
        return DockerClient.from_env(timeout=TIMEOUT_S)
    except DockerException as error:
        raise ProviderError(
            f"No Docker daemon answers. Start Docker, or set DOCKER_HOST. ({error})"
        ) from None


@contextlib.contextmanager
def daemon_errors() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise ProviderError(f"Docker refused: {error.explanation}") from None
    except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise ProviderError(f"Docker failed: {error}") from None
