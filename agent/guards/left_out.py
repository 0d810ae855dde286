"""Tells when a job has failed for want of a file that was left out of the pod's copy."""

from __future__ import annotations

import os
import posixpath
import re

from agent.core.placeholders import as_line
from agent.core.records.run import Spec
from agent.core.results.places import is_private_name
from agent.core.transfer.scan import is_within
from agent.runtime.workspace import Workspace

_MISSING = re.compile(
    r"(?i)no such file|not found|NotFound|does not exist|doesn't exist|can(?:'t|not| not) "
    r"(?:open|find|access|stat)|(?:unable|failed) to (?:open|find)|could not (?:open|find)"
)
_MODULE = re.compile(r"No module named '([\w.]+)'")
_WORD = re.compile(r"""(?<=')[^'\n]+(?=')|(?<=")[^"\n]+(?=")|[^\s'"`:,;=()\[\]]+""")
_NO_REPOSITORY = re.compile(
    r"not a git repository|InvalidGitRepositoryError|unable to detect version"
)


def explain(spec: Spec, output: str, workspace: Workspace) -> str:
    """Name the missing file in a sentence, or return "". `output` is the end of the job's log."""
    lines = [line for line in output.splitlines() if _MISSING.search(line)]
    words = [word for line in reversed(lines) for word in _WORD.findall(line)]
    for module in (name.replace(".", "/") for name in _MODULE.findall(output)):
        words += [f"{top}{module}{end}" for top in ("", "src/") for end in (".py", "")]
    if lines:  # a compiled program often does not say which file
        words += _WORD.findall(as_line(spec.command))
    paths = [_in_project(word, workspace) for word in words]
    for path in (*paths, *_from_any_folder(paths, spec.left_out)):
        if not os.path.lexists(workspace.project / path) and (
            sentence := _why(path, spec.left_out)
        ):
            return sentence
    if _NO_REPOSITORY.search(output):
        return "The pod's copy has no .git. Pass the commit or the version in [env]."
    return ""


def _in_project(word: str, workspace: Workspace) -> str:
    for root in (str(workspace.project), os.path.realpath(workspace.project)):
        word = word.removeprefix(f"{root}/")
    return posixpath.normpath(word.rstrip(".").replace("\0", "")[:1000])


def _from_any_folder(paths: list[str], left_out: list[str]) -> list[str]:
    """Match paths by their ends too, as the job may have changed directory. Bare words do not."""
    tails = [re.sub(r"^(\.\./)+", "", path) for path in paths if re.search(r"\w[./]\w", path)]
    return tails + [other for tail in tails for other in left_out if other.endswith(f"/{tail}")]


def _why(path: str, left_out: list[str]) -> str:
    """`left_out` names a folder in place of its files when they are too many to list."""
    is_there = any(is_within(other.rstrip("/"), path) for other in left_out)
    folder = next((f for f in left_out if f.endswith("/") and path.startswith(f)), "")
    if not (is_there or folder):
        return ""
    if any(map(is_private_name, path.split("/"))):
        return f"{path} exists in your project, and was left out as private. Use `secrets`."
    return (
        f"{path if is_there else folder} exists in your project, but was left out of the pod's "
        "copy, since .gitignore or `exclude` names it. Add it, or its folder, to [inputs] data."
    )
