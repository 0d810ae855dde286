"""Wherever `resume_args` stand in a command, the program gets the same arguments."""

import os
import subprocess

import pytest

from agent.core.placeholders import LAST_SAVE, PLACEHOLDERS, with_resume_args
from agent.run.shell_watch import watch

SHOW = "printf %s/ first"


def printed(tmp_path, command, arguments, last_save):
    env = {"PATH": os.defpath, LAST_SAVE: last_save} | dict.fromkeys(PLACEHOLDERS.values(), "x")
    command = with_resume_args(command, arguments, env)
    argv, _ = watch("command", command, env, (), False, tmp_path / "report")
    return subprocess.check_output(argv, cwd=tmp_path, env=env, text=True)


@pytest.mark.parametrize("last_save", ["out/last.pt", 'it\'s a "$(save)" `x` \\ *=1'])
@pytest.mark.parametrize(
    "command",
    [
        SHOW,
        f"{SHOW} 2>&1; # why\n",
        f"{SHOW} <<EOF\nit's\nEOF",
        f"cd . && {SHOW} {{resume_args}} | cat",
        f"sh -c '{SHOW} {{resume_args}}'",
        f'sh -c "{SHOW} {{resume_args}}"',
        SHOW.split(),
        [*SHOW.split(), "{resume_args}"],
        ["bash", "-c", f"{SHOW} {{resume_args}} | cat"],
    ],
)
def test_each_argument_arrives_whole(tmp_path, command, last_save):
    said = printed(tmp_path, command, "--from={last_save} 'a b' # why", last_save)
    assert said == f"first/--from={last_save}/a b/"


@pytest.mark.parametrize("command", [f"{SHOW} {{resume_args}}", [*SHOW.split(), "{resume_args}"]])
def test_on_a_first_start_the_placeholder_leaves_nothing(tmp_path, command):
    assert printed(tmp_path, command, "", "") == "first/"
