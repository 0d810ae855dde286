"""Finds this machine's other Pythons."""

import os
import shutil
import subprocess
from pathlib import Path

from launcher.image.wheels import pinned_wheels

MINORS = sorted({int(python[2:]) for wheel in pinned_wheels() for python in wheel.pythons})


def bare_python(minor):
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = [*pyenv.glob(f"versions/3.{minor}.*/bin/python"), shutil.which(f"python3.{minor}")]
    works = (
        p for p in found if p and not subprocess.run([p, "-V"], capture_output=True).returncode
    )
    return next(works, None)
