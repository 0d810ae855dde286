"""Gives build tools the version that they would take from git, since a pod's copy has no .git."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from agent.core.transfer.scan import Source
from launcher.project.git import ask_git

MAX_BYTES = 1024 * 1024

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
# A pattern that shows that a tool is used, and the variable that it reads. {} is the package.
_VARIABLES = {
    r"setuptools[-_]scm|use_scm_version": "SETUPTOOLS_SCM_PRETEND_VERSION_FOR_{}",
    r"hatch[-_]vcs|flit[-_]scm": "SETUPTOOLS_SCM_PRETEND_VERSION",
    r"\[tool\.pdm\.version\]": "PDM_BUILD_SCM_VERSION",
    r"poetry[-_]dynamic[-_]versioning": "POETRY_DYNAMIC_VERSIONING_BYPASS",
    r"uv[-_]dynamic[-_]versioning": "UV_DYNAMIC_VERSIONING_BYPASS",
    r"\bpbr\s*=\s*True|pbr\.build": "PBR_VERSION",
}
# The package's name in any of the build files. A name that setup.py computes is not found.
_NAME = re.compile(
    r"""(?m)^\[(?:project|metadata)\].*\n(?:(?!\[).*\n)*?name\s*=\s*["']?([\w.-]+)"""
    r"""|\bsetup\([^()]*?\bname\s*=\s*["']([\w.-]+)["']"""
)
_DESCRIBED = re.compile(r".*?(\d+(?:\.\d+)*)((?:a|b|rc)\d+)?.*-(\d+)-(g[0-9a-f]+)")


def version_variables(root: Path, code: Sequence[Source]) -> dict[str, str]:
    """The environment variables that give each package among `code` its version."""
    variables: dict[str, str] = {}
    texts: dict[str, str] = {}  # by folder
    for entry in (source.entry for source in code):
        folder, name = posixpath.split(entry.path)
        if name in _BUILD_FILES and entry.kind == "file" and entry.size <= MAX_BYTES:
            text = (root / entry.path).read_text(errors="replace")
            texts[folder] = f"{texts.get(folder, '')}{text}\n"
    for folder, text in sorted(texts.items()):
        used = [variable for sign, variable in _VARIABLES.items() if re.search(sign, text)]
        if used and (version := version_of(root / folder)):
            for variable in used:
                variables.setdefault(_for_package(variable, text), version)
    return variables


def version_of(folder: Path) -> str:
    """The version that setuptools-scm would give HEAD, or "" if git cannot tell."""
    commit = ask_git(folder, "rev-parse", "--short", "HEAD")
    described = ask_git(folder, "describe", "--tags", "--long", "--match", "*[0-9]*") or b""
    if not (found := _DESCRIBED.fullmatch(described.decode(errors="replace").strip())):
        count = ask_git(folder, "rev-list", "--count", "HEAD")
        return f"0.1.dev{int(count)}+g{commit.decode().strip()}" if commit and count else ""
    tag, distance, node = found[1] + (found[2] or ""), int(found[3]), found[4]
    following = re.sub(r"\d+$", lambda last: str(int(last[0]) + 1), tag)
    return f"{following}.dev{distance}+{node}" if distance else tag


def _for_package(variable: str, text: str) -> str:
    """Narrows a variable to this package if its name is known. Otherwise it applies to all."""
    found = _NAME.search(text)
    if not found or "get_version(" in text:  # a direct call ignores the narrow variable
        return variable.removesuffix("_FOR_{}")
    return variable.format(re.sub(r"[-_.]+", "_", found[1] or found[2]).upper())
