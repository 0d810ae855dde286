"""Follows what a job's pip and uv commands do to the torch that it will import."""

import contextlib
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from launcher.base.tables import at
from launcher.image.shell_steps import MAX_DEPTH, Step, read_text, read_toml, without_comments
from launcher.image.torch_builds import Torch, torch_to_install

_POD = {
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
}
_BRING_TORCH = re.compile(
    r"(pytorch-)?lightning|accelerate|timm|peft|trl|fastai|ultralytics|deepspeed|bitsandbytes"
    r"|sentence-transformers|stable-baselines3|torch(vision|audio|metrics)"
)
_TORCHVISION_AHEAD_BY = 15  # torchvision 0.19 goes with torch 2.4
_WITH_A_VALUE = re.compile(
    r"(-[rcefi]|--(?:requirements?|constraints?|editable|find-links|(?:extra-)?index-url"
    r"|(?:default-)?index|torch-backend)(?==|$))=?(.*)"
)


def torch_after_requirements(
    project: Path, requirements: str, variables: Mapping[str, str], torch: Torch | None
) -> Torch | None:
    """Like `torch_after`, for what agent/requirements/installer.py does."""
    file = project / requirements
    step = Step([], file.parent, variables)
    if file.name == "uv.lock":
        locked = _torch_of_uv_project(step)
        is_held = torch and locked and torch.version and torch.version == locked.version
        return torch if is_held else locked or torch
    if file.name == "pyproject.toml":
        return _install_of_uv_project(step).apply(torch)
    install = Install.of(step, by_uv=False)
    install.read_arguments(["-r", requirements], project)
    return install.apply(torch)


def torch_after(steps: Iterable[Step], torch: Torch | None) -> Torch | None:
    """Returns the very same `torch` if no step replaces it."""
    for step in steps:
        tool, arguments = _tool_of(step.words)
        if tool in ("venv", "virtualenv", "uv venv"):
            torch = torch if "--system-site-packages" in arguments else None
        elif tool in ("pip uninstall", "uv pip uninstall"):
            torch = None if "torch" in arguments else torch
        elif tool in ("pip install", "uv pip install"):
            install = Install.of(step, by_uv=tool.startswith("uv"))
            install.read_arguments(arguments, step.directory)
            torch = install.apply(torch)
        elif tool in ("uv sync", "uv run") and not {"--no-sync", "--no-project"} & {*arguments}:
            torch = _torch_of_uv_project(step) or torch
    return torch


@dataclass
class Install:
    """What one command asks for, as far as that bears on torch."""

    by_uv: bool
    index: str
    extra_indexes: list[str]
    wanted: SpecifierSet = field(default_factory=SpecifierSet)
    names_torch: bool = False
    brings_torch: bool = False
    flags: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, step: Step, by_uv: bool) -> "Install":
        tool = "UV" if by_uv else "PIP"
        index, extras = (step.variables.get(f"{tool}_{n}INDEX_URL", "") for n in ("", "EXTRA_"))
        backend = step.variables.get("UV_TORCH_BACKEND") if by_uv else None
        return cls(by_uv, backend or index, extras.split())

    def apply(self, torch: Torch | None) -> Torch | None:
        if not (self.names_torch or (self.brings_torch and "--no-deps" not in self.flags)):
            return torch
        upgrades = self.flags & {"-U", "--upgrade"} and (self.names_torch or self.by_uv)
        renews = upgrades or self.flags & {"--force-reinstall", "--reinstall", "--ignore-installed"}
        if torch and not renews and torch.satisfies(self.wanted):
            return torch
        if self.index == "auto":  # uv looks at the pod's driver
            return Torch()
        if self.by_uv:  # it takes a package from the first index that has it, and the extras lead
            own = (url for url in self.extra_indexes if "pytorch" in url)
            return torch_to_install(self.wanted, next(own, self.index), ())
        return torch_to_install(self.wanted, self.index, self.extra_indexes)

    def read_arguments(
        self, arguments: Iterable[str], directory: Path, depth: int = 0, asks: bool = True
    ) -> None:
        """Unless `asks`, they are constraints, which install nothing themselves."""
        words = iter(arguments)
        for word in words:
            if not (found := _WITH_A_VALUE.fullmatch(word)):
                if word.startswith("--"):
                    self.flags.add(word)
                elif word.startswith("-"):
                    self.flags.update(f"-{letter}" for letter in word[1:])
                else:
                    self._read_item(word, directory, asks)
                continue
            option, value = found[1].lstrip("-"), found[2] or next(words, "")
            if option[0] in "rc" and depth < MAX_DEPTH:
                self._read_file(directory / value, depth + 1, asks and option[0] == "r")
            elif option in ("e", "editable"):
                self._read_item(value, directory, asks)
            elif option in ("i", "index-url", "default-index", "torch-backend"):
                self.index = value
            elif option[0] not in "rc":
                self.extra_indexes.append(value)

    def read_project(self, directory: Path, extras: Iterable[str] = ()) -> None:
        project = at(read_toml(directory / "pyproject.toml"), "project")
        optional = (at(project, "optional-dependencies", extra.strip()) for extra in extras)
        for listed in (at(project, "dependencies"), *optional):
            for item in listed if isinstance(listed, list) else ():
                self._read_requirement(str(item), asks=True)

    def _read_file(self, file: Path, depth: int, asks: bool) -> None:
        for line in without_comments(read_text(file)).splitlines():
            if line.strip().startswith("-"):
                with contextlib.suppress(ValueError):
                    self.read_arguments(shlex.split(line), file.parent, depth, asks)
            else:
                self._read_item(re.split(r"\s--", line)[0].strip(), file.parent, asks)

    def _read_item(self, item: str, directory: Path, asks: bool) -> None:
        if local := re.fullmatch(r"(\.[^\[]*?)(?:\[(.*)\])?(?<!\.whl)", item):
            self.read_project(directory / local[1], (local[2] or "").split(","))
        else:
            self._read_requirement(item, asks)

    def _read_requirement(self, text: str, asks: bool) -> None:
        if wheel := re.search(r"(?:^|/)torch-(\d[^-/]*)-[^/]*linux[^/]*\.whl", unquote(text)):
            text = f"torch=={wheel[1]}"
        with contextlib.suppress(ValueError, UndefinedComparison, UndefinedEnvironmentName):
            requirement = Requirement(text)
            if requirement.marker and not requirement.marker.evaluate(_POD):
                return
            name = canonicalize_name(requirement.name)
            self.wanted &= _pin_on_torch(name, requirement.specifier)
            brings = bool(_BRING_TORCH.fullmatch(name)) or "torch" in requirement.extras
            self.names_torch |= asks and name == "torch"
            self.brings_torch |= asks and brings


def _tool_of(words: list[str]) -> tuple[str, list[str]]:
    """Returns a name such as "pip install", whichever way it was called, and its arguments."""
    words = [re.sub(r"[\d.]+$", "", posixpath.basename(words[0])), *words[1:]]
    if words[0] == "python" and "-m" in words[1:3]:
        words = words[words.index("-m") + 1 :]
    verbs = {"pip": 1, "uv": 2 if "pip" in words[1:3] else 1}.get(words[0] if words else "", 0)
    name = [word for word in words if not word.startswith("-")][: 1 + verbs]
    return " ".join(name), [word for word in words if word not in name]


def _pin_on_torch(name: str, wanted: SpecifierSet) -> SpecifierSet:
    """Each release of torchvision and torchaudio asks for one release of torch."""
    if name == "torch":
        return wanted
    if name == "torchvision" and (found := re.match(r"==0\.(\d+)", str(wanted))):
        minor = int(found[1]) - _TORCHVISION_AHEAD_BY
        return SpecifierSet(f"==2.{minor}.*" if minor >= 0 else f"==1.{int(found[1]) - 1}.*")
    if name == "torchaudio" and (found := re.match(r"==(2\.(?:\d|10))\b", str(wanted))):
        return SpecifierSet(f"=={found[1]}.*")
    return SpecifierSet()


def _install_of_uv_project(step: Step) -> Install:
    install = Install.of(step, by_uv=True)
    install.read_project(step.directory)
    indexes = _tables(at(read_toml(step.directory / "pyproject.toml"), "tool", "uv", "index"))
    install.extra_indexes += [str(index.get("url")) for index in indexes]
    return install


def _torch_of_uv_project(step: Step) -> Torch | None:
    """The project gets an environment of its own, so the image's torch does not count."""
    if not (lock := read_toml(step.directory / "uv.lock")):
        return _install_of_uv_project(step).apply(None)
    builds = []
    for package in _tables(lock.get("package")):
        wheels = [str(wheel.get("url")) for wheel in _tables(package.get("wheels"))]
        is_for_pods = not wheels or any(re.search(r"linux.*x86_64", url) for url in wheels)
        if package.get("name") == "torch" and is_for_pods:
            with contextlib.suppress(ValueError):
                pin = SpecifierSet(f"=={package.get('version')}")
                builds.append(torch_to_install(pin, str(at(package, "source", "registry")), ()))
    # A lock can hold several builds, among which extras and the Python choose.
    return builds[0] if len({build.cuda for build in builds}) == 1 else Torch() if builds else None


def _tables(listed: object) -> Iterator[dict[str, Any]]:
    return (item for item in (listed if isinstance(listed, list) else ()) if isinstance(item, dict))
