"""Keeps the user's Docker logins, which may be stale, out of what does not need them."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

from docker import DockerClient
from docker.credentials import StoreError
from docker.errors import APIError, DockerException

from launcher.base.errors import ProviderError
from launcher.image.daemon import PLATFORM

Events = Iterator[dict[str, Any]]


def pull(client: DockerClient, image: str) -> Events:
    """Starts a pull and returns Docker's events. It uses a login only if it has to."""
    start = partial(client.api.pull, image, stream=True, decode=True, platform=PLATFORM)
    try:
        return cast(Events, start(auth_config={}))
    except APIError as anonymous:
        said, advice = anonymous.explanation, "run `docker login`"
    try:
        return cast(Events, start())
    except APIError as logged_in:
        said = logged_in.explanation
    except (DockerException, StoreError):
        advice = "mend the credsStore in Docker's config.json, from which no login can be read"
    raise ProviderError(
        f"Docker cannot pull {image}: {str(said).rstrip('.')}. Check its name. If it is private, "
        f"{advice}."
    )


@contextlib.contextmanager
def without_logins(client: DockerClient) -> Iterator[None]:
    """For a build, which would first ask every credential helper for every login."""
    with tempfile.TemporaryDirectory() as folder:
        # Given a file with no entry, the client reads the user's again.
        (file := Path(folder, "config.json")).write_text(json.dumps({"auths": {"none": {}}}))
        client.api.reload_config(str(file))
    try:
        yield
    finally:
        client.api.reload_config()
