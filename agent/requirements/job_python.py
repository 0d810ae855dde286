"""The Python that the job will get from its PATH, and what is installed in it."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_QUESTION = """
import json, site, sys, sysconfig
user = site.ENABLE_USER_SITE and [site.getuserbase(), site.getusersitepackages()]
print(json.dumps([sys.executable, sys.prefix, sysconfig.get_path("purelib"), *(user or ["", ""])]))
"""


class CannotInstallError(Exception):
    pass


class JobPython(NamedTuple):
    path: str
    prefix: str
    packages: str  # the folder into which pip installs
    user_base: str  # both are empty if it reads no packages from the user's home
    user_packages: str

    @classmethod
    def find(cls, env: Mapping[str, str]) -> JobPython:
        for folder, name in itertools.product(os.get_exec_path(env), ("python", "python3")):
            if found := shutil.which(name, path=folder):
                with contextlib.suppress(OSError, ValueError, subprocess.CalledProcessError):
                    # From the root, so that no file of the project is taken for a module.
                    said = subprocess.check_output([found, "-c", _QUESTION], env=env, cwd="/")
                    return cls(*json.loads(said.splitlines()[-1]))
        raise CannotInstallError("No Python 3 is on the job's PATH. Choose an image that has one.")

    def installed(self) -> dict[str, Path]:
        """The .dist-info folder of each package, by its name."""
        folders = Path(self.packages).glob("*.dist-info")
        return {folder.name.partition("-")[0].lower(): folder for folder in folders}

    def origins(self) -> Iterator[tuple[str, Path, str]]:
        """For each package that came from a URL: its name, the file that says so, and the URL."""
        for name, folder in self.installed().items():
            if (record := folder / "direct_url.json").exists():
                yield name, record, json.loads(record.read_bytes())["url"]

    def versions(self) -> dict[str, str]:
        """The version of each package, by its name."""
        return {name: folder.stem.partition("-")[2] for name, folder in self.installed().items()}

    @contextlib.contextmanager
    def writable(self) -> Iterator[list[str]]:
        """Yields uv's options for a place that may be written, which is pip's `--user` at need.

        There uv sees nothing of the image, and would install torch again. So it is shown copies of
        the image's records while it works.
        """
        nearest = next(p for p in (Path(self.packages), *Path(self.packages).parents) if p.exists())
        if os.access(nearest, os.W_OK) or not self.user_base:
            yield []
            return
        own, copies = self._replace(packages=self.user_packages).installed(), []
        try:
            for name, folder in self.installed().items():
                if name not in own:
                    copies.append(copy := Path(self.user_packages, folder.name))
                    shutil.copytree(folder, copy)
                    (copy / "RECORD").write_text(f"{folder.name}/METADATA,,\n")
            yield ["--prefix", self.user_base]
        finally:
            for copy in copies:
                if not (copy / "RECORD").exists() or (copy / "RECORD").read_text().count("\n") == 1:
                    shutil.rmtree(copy, ignore_errors=True)
