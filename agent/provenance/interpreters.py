"""Which Python is the job's own. Its command may activate any, so its processes are asked."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

_PYTHON = re.compile(r"(.*/)?(python|pypy)[\d.]*t?")
_ACTIVATE = re.compile(r"(.*/bin)/activate")
_WORD = re.compile(r"""[^\s;&|()<>'"=]+""")


class Interpreter(NamedTuple):
    path: str  # no link is followed, since a virtual environment's Python is one
    env: Mapping[str, str]
    directory: str


class BusiestPython:
    """Remembers the Python process that has computed most, which is seldom a mere wrapper."""

    def __init__(self) -> None:
        self.interpreter: Interpreter | None = None
        self.pid: int | None = None
        self._cpu_s = -1.0

    def look_at(self, processes: Iterable[psutil.Process]) -> None:
        for process in processes:
            with contextlib.suppress(psutil.Error, OSError):
                program = next(iter(process.cmdline()), "")
                cpu_s = sum(process.cpu_times()[:2])
                if not _PYTHON.fullmatch(program) or cpu_s <= self._cpu_s:
                    continue
                if found := _located(program, process.environ(), process.cwd()):
                    self.interpreter, self.pid, self._cpu_s = found, process.pid, cpu_s


def named_in(line: str, env: Mapping[str, str], project: Path) -> Interpreter | None:
    """For a job in which no Python was seen: the one that its command names, or that on PATH."""
    programs = []
    for word in _WORD.findall(line):
        if activated := _ACTIVATE.fullmatch(word):
            programs.append(f"{activated[1]}/python")
        elif word == "uv":
            programs.append(f"{env.get('UV_PROJECT_ENVIRONMENT', '.venv')}/bin/python")
        elif _PYTHON.fullmatch(word):
            programs.append(word)
    found = (_located(each, env, str(project)) for each in (*programs, "python", "python3"))
    return next(filter(None, found), None)


def _located(program: str, env: Mapping[str, str], directory: str) -> Interpreter | None:
    folders = (os.path.join(directory, folder) for folder in os.get_exec_path(env))
    name = os.path.join(directory, program) if "/" in program else program
    path = shutil.which(name, path=os.pathsep.join(folders))
    return Interpreter(os.path.normpath(path), env, directory) if path else None
