"""Where `resume_args` go in a command, as a real shell then reads it."""

import os
import subprocess

import pytest

from agent.core.placeholders import LAST_SAVE, PLACEHOLDERS, to_argv, with_resume_args

ODD_PATH = """/it's a "b" $HOME `id` *;&{a,b}é\\/epoch=1.ckpt"""
SHOW = "printf %s/// job"  # prints each of its arguments


def arguments_of(command, resume_args):
    env = {"PATH": os.environ["PATH"], PLACEHOLDERS["model"]: "A", LAST_SAVE: ODD_PATH}
    argv = to_argv(with_resume_args(command, resume_args, env), env)
    return subprocess.check_output(argv, env=env, text=True).split("///")[1:-1]


@pytest.mark.parametrize(
    ("command", "resume_args", "expected"),
    [
        (f"{SHOW} a # note", "--from={last_save} {last_save}", ["a", "--from=@", "@"]),
        (SHOW.split(), "'two words' '{last_save}'", ["two words", "@"]),
        (f"true && {SHOW} {{resume_args}} z | cat", "'{last_save}'", ["@", "z"]),
        (f"bash -c '{SHOW} {{resume_args}}'", '"{last_save}" {model}', ["@", "A"]),
        (["sh", "-c", f"{SHOW} {{resume_args}}; true"], "{last_save}", ["@"]),
    ],
    ids=["at the end", "a list", "in a pipeline", "in quotes", "for another shell"],
)
def test_last_save_arrives_as_one_word_whatever_its_path(command, resume_args, expected):
    assert arguments_of(command, "") == [word for word in expected if word in ("a", "z")]
    assert arguments_of(command, resume_args) == [w.replace("@", ODD_PATH) for w in expected]
