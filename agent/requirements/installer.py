"""The program that installs. It runs in a process of its own, so that one signal ends it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from agent.core.own_programs import AGENT_HOME, own_program
from agent.requirements.job_python import CannotInstallError, JobPython
from agent.requirements.own_package import PROJECT_FILES, is_package
from agent.requirements.pip_settings import for_uv

PROVIDER_VARIABLE = "MAYFLY_PROVIDER"  # importing the records for it would slow the start
_TORCH_PACKAGES = ("torch", "torchvision", "torchaudio")
_SHORTEST_SECRET = 8  # a shorter value, such as "1", is in many a URL by chance


def main(project: str, file: str, variables_file: str = "") -> int:
    """For an image, the variables come in a file, since Docker would keep real ones in it."""
    env = dict(os.environ)
    try:
        given = json.loads(Path(variables_file).read_text()) if variables_file else {}
        env |= given
        with tempfile.TemporaryDirectory() as scratch:
            installer = Installer(Path(project), env, Path(scratch))
            installer.install(Path(project, file))
            if variables_file:
                installer.remove_projects_own()
                installer.forget_origins_with(given.values())
    except subprocess.CalledProcessError as error:
        return error.returncode
    except (CannotInstallError, OSError) as error:
        print(error)
        return 1
    finally:
        if variables_file:
            shutil.rmtree(Path(variables_file).parent)
    return 0


class Installer:
    def __init__(self, project: Path, env: Mapping[str, str], scratch: Path) -> None:
        self._project, self._scratch, self._python = project, scratch, JobPython.find(env)
        variables, self._options = for_uv(env, self._python.prefix, project)
        self._env = {**env, **variables, "UV_PYTHON_DOWNLOADS": "never", "UV_NO_PROGRESS": "1"}
        if not os.access(os.path.expanduser("~"), os.W_OK):
            self._env.setdefault("UV_NO_CACHE", "1")
        # On the user's machine it would replace their own editable install, and then vanish.
        self._spares_project = env.get(PROVIDER_VARIABLE) == "local"
        self._uv = own_program("uv") or self._uv_from_pip()

    def install(self, file: Path) -> None:
        if file.name == "pyproject.toml":
            installs_project = is_package(file) and not self._spares_project
            wanted = ["-e", str(file.parent)] if installs_project else ["-r", str(file)]
        else:
            # pip takes the best version from any index, and its files rely on that.
            self._env.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
            wanted = ["-r", str(self._export(file) if file.name == "uv.lock" else file)]
        folder = file.parent if file.name in PROJECT_FILES else self._project
        with self._python.writable() as place:
            install = ["pip", "install", *place, *wanted]
            # For this file uv asks the index, even if it then finds nothing to do.
            if file.name != "pyproject.toml" or not self._works_without_index(install, folder):
                self._run([*install, *self._options], folder)

    def remove_projects_own(self) -> None:
        """What was built from the project's own files stays out of an image."""
        project = self._project.as_uri()
        own = [name for name, _, url in self._python.origins() if url.startswith(project)]
        if own:
            self._run(["pip", "uninstall", *own], self._project)

    def forget_origins_with(self, values: Iterable[str]) -> None:
        """uv records a package's URL with its variables filled in, and strips only a login."""
        private = [unquote(value) for value in values if len(value) >= _SHORTEST_SECRET]
        for _, record, url in self._python.origins():
            if any(value in unquote(url) for value in private):
                record.unlink()

    def _export(self, lock: Path) -> Path:
        """Leaves out a torch that the image has in the locked version, and its CUDA packages."""
        exported = self._scratch / "requirements.txt"
        export = [
            "export",
            "--quiet",
            "--frozen",
            "--no-dev",
            "--emit-index-url",
            "--emit-find-links",
        ]
        export += ["--output-file", str(exported), *["--no-emit-local"] * self._spares_project]
        self._run(export, lock.parent)
        versions, pins = self._python.versions(), exported.read_text()
        held = [name for name in _TORCH_PACKAGES if _is_locked(name, versions.get(name, ""), pins)]
        if "torch" in held:
            self._run([*export, *(f"--prune={name}" for name in held)], lock.parent)
        return exported

    def _works_without_index(self, install: Sequence[str], folder: Path) -> bool:
        with contextlib.suppress(subprocess.CalledProcessError):
            options = {*self._options, "--no-index", "--offline"}
            self._run([*install, *options], folder, errors=subprocess.DEVNULL)
            return True
        return False

    def _run(self, arguments: Sequence[str], folder: Path, errors: int | None = None) -> None:
        command = [self._uv, *arguments, "--python", self._python.path]
        subprocess.run(command, cwd=folder, env=self._env, stderr=errors, check=True)

    def _uv_from_pip(self) -> str:
        """For a stock image that started without `requirements`, and now has a guest with some."""
        pins = AGENT_HOME / "requirements.txt"
        pin = re.search(r"(?m)^uv==\S+", pins.read_text() if pins.exists() else "")
        pip = [sys.executable, "-E", "-m", "pip", "install", "--quiet", "--no-user", "--target"]
        subprocess.run([*pip, self._scratch, pin[0] if pin else "uv"], env=self._env, check=True)
        return str(self._scratch / "bin/uv")


def _is_locked(package: str, version: str, pins: str) -> bool:
    """A pin with no build, such as 2.8.0, is met by any build, such as 2.8.0+cu128."""
    pinned = [
        pin
        for pin, marker in re.findall(rf"(?m)^{package}==(\S+)(.*)", pins)
        if not re.search(r"sys_platform (!= 'linux'|== '(darwin|win32)')", marker)
        or "== 'linux'" in marker
    ]
    return version in pinned or version.partition("+")[0] in pinned
