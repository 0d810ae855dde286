"""How to start the agent again, and the programs that come with its packages."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from pathlib import Path

AGENT_HOME = Path(__file__).parents[2]


def agent_command(*arguments: str) -> list[str]:
    """For the folder in which this process was started, where no agent.py of a user's lies."""
    no_site = ["-S"] if sys.flags.no_site else []
    return [sys.executable, "-E", *no_site, "-u", "-m", "agent", *arguments]


def own_program(name: str) -> str | None:
    """In a stock image it lies beside the agent, and otherwise where pip puts programs."""
    places = [str(AGENT_HOME / "bin")]
    if not sys.flags.no_site:
        places += [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    return shutil.which(name, path=os.pathsep.join(places))
