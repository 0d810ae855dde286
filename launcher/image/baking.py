"""Adds the job's `requirements` to a built image, with the installer that a pod would use.

It commits a container and has no Dockerfile step, since the classic builder would keep the
project's files and the index's password in a layer.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from docker import DockerClient

from agent.core.errors import MayflyError
from agent.core.masking import Masker
from agent.core.package_lists import lists_packages
from agent.core.transfer.hashing import hash_bytes
from launcher.base.reporter import Reporter
from launcher.image.builder import ENTRYPOINT, PROXY_VARIABLES
from launcher.image.context import as_tar, pip_passwords, pip_variables

LABEL = "mayfly.requirements"
_FOLDER = "/tmp/mayfly-install"  # the installer removes it
_FOR_AN_IMAGE = {"UV_NO_CACHE": "1", "UV_COMPILE_BYTECODE": "1", "UV_BREAK_SYSTEM_PACKAGES": "1"}


class Requirements(NamedTuple):
    file: str
    code: Mapping[str, Path]  # the project's files by their paths, since the file can name any
    variables: Mapping[str, str]
    secrets: Mapping[str, str]


def bake(client: DockerClient, image_id: str, wanted: Requirements, reporter: Reporter) -> str:
    """Returns the new image's id. It is reused until its base or a list of packages changes."""
    lists = {
        path: hash_bytes(file.read_bytes())
        for path, file in sorted(wanted.code.items())
        if path == wanted.file or lists_packages(path)
    }
    indexes = {
        name: re.sub(r"//[^/]*@", "//", value)  # not even a hash of a login goes in the image
        for name, value in sorted(wanted.variables.items())
        if re.fullmatch(r"(PIP|UV)_.*(INDEX|URL|LINKS|BACKEND)", name)
    }
    terms = hash_bytes(json.dumps([image_id, wanted.file, lists, indexes]).encode())
    if earlier := client.api.images(quiet=True, filters={"label": f"{LABEL}={terms}"}):
        reporter.say(f"{wanted.file} has not changed, so its layer is used again.")
        return str(earlier[0])

    reporter.say(f"Installing {wanted.file}")
    arguments = ["--install", f"{_FOLDER}/project", wanted.file, f"{_FOLDER}/variables.json"]
    container = client.containers.create(
        image_id,
        entrypoint=[*ENTRYPOINT, *arguments],
        user="root",
        network_mode="host",
        use_config_proxy=False,  # the image would keep those variables
    )
    try:
        container.put_archive("/", as_tar(_files(wanted)))
        container.start()
        masker = Masker([*pip_passwords(), *wanted.secrets.values()])
        for line in container.logs(stream=True):
            reporter.say(masker.mask(line.decode(errors="replace").rstrip()))
        if container.wait()["StatusCode"]:
            raise MayflyError(f"{wanted.file} could not be installed. The lines above say why.")
        config = client.api.inspect_image(image_id)["Config"]
        config["Labels"] = (config.get("Labels") or {}) | {LABEL: terms}
        return str(client.api.commit(str(container.id), conf=config)["Id"])
    finally:
        container.remove(force=True)


def _files(wanted: Requirements) -> dict[str, bytes]:
    files = {f"project/{path}": file.read_bytes() for path, file in wanted.code.items()}
    variables = {n: v for n, v in os.environ.items() if n.lower() in PROXY_VARIABLES}
    variables |= pip_variables()
    if certificates := os.environ.get("PIP_CERT"):
        files["pip.pem"] = Path(certificates).read_bytes()
        variables["PIP_CERT"] = f"{_FOLDER}/pip.pem"
    variables |= {**wanted.variables, **wanted.secrets, **_FOR_AN_IMAGE}
    files["variables.json"] = json.dumps(variables).encode()
    return {f"{_FOLDER.lstrip('/')}/{path}": data for path, data in files.items()}
