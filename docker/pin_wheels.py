"""Prints wheels.lock: the files that requirements.lock comes to in a pod, for each Python."""

import subprocess
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from uv import find_uv_bin

PYTHONS = [f"3.{minor}" for minor in range(9, 16)]
PLATFORM = "x86_64-manylinux_2_28"  # entrypoint/bootstrap.py checks for that glibc


def wheels_for(python: str) -> Iterator[tuple[str, str]]:
    """The name and the SHA-256 of one wheel of each package."""
    command = [find_uv_bin(), "pip", "compile", str(Path(__file__).with_name("requirements.lock"))]
    command += ["--quiet", "--format", "pylock.toml", "--only-binary", ":all:"]
    command += ["--python-version", python, "--python-platform", PLATFORM]
    for package in tomllib.loads(subprocess.check_output(command, text=True))["packages"]:
        wheels = [
            (unquote(wheel["url"].rpartition("/")[2]), wheel["hashes"]["sha256"])
            for wheel in package["wheels"]
        ]
        # One that several Pythons can share is stored only once.
        yield min(wheels, key=lambda wheel: ("-none-" not in wheel[0], "-abi3-" not in wheel[0]))


if __name__ == "__main__":
    served: dict[tuple[str, str], list[str]] = defaultdict(list)
    for python in PYTHONS:
        for wheel in wheels_for(python):
            served[wheel].append(python)
    for (name, sha256), pythons in sorted(served.items()):
        print(name, sha256, ",".join(pythons))
