"""What a `setup` depends on, by which a guest knows whether to repeat it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping

from agent.core.package_lists import lists_packages
from agent.core.placeholders import as_line, fill_in
from agent.core.records.run import Spec
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.manifest import Entry

_BUILDS = re.compile(
    r"""\binstall(\s+-(?!e\b|-editable)\S+)*\s+['"]?\.(?![\w/])"""
    r"|(^|[;&\n])\s*(c?make|cargo build|go build)\b"
)


def setup_terms(spec: Spec, env: Mapping[str, str], entries: Mapping[str, Entry]) -> str:
    """A hash of `setup`, of the variables and files that it names, and of the requirements."""
    line = fill_in(as_line(spec.setup or ""), env, spec.params)
    line = f"{spec.requirements} {line}".strip()
    named = set(map(posixpath.normpath, re.findall(r"[\w./+@-]+", line)))
    named.add(spec.requirements)  # its name may hold any character
    variables = [env.get(name) for name in re.findall(r"\$\{?(\w+)", line)]
    files = [
        (path, entry.hash or entry.version)
        for path, entry in sorted(entries.items())
        if line and entry.kind == "file" and (path in named or lists_packages(path))
    ]
    return hash_bytes(ascii((line, variables, files)).encode())


def seems_to_build(spec: Spec) -> bool:
    """Whether `setup` makes something of the code, which an edit then leaves out of date."""
    return bool(_BUILDS.search(as_line(spec.setup or "")))
