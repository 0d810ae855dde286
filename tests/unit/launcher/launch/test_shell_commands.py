"""Which shell commands a launch accepts."""

import pytest


@pytest.mark.parametrize(
    "command",
    ["a & b & wait", "a 'x &'", "a \\&", "a # b &", "cat <<EOF\na &\nEOF", "bash -c 'a & wait'"],
)
def test_another_ampersand_is_let_through(user, command):
    assert user.spawn(command, "--dry-run")["dry_run"]


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (["python train.py > log 2>&1 # {resume_args}"], 0),
        (["bash -c 'python train.py {resume_args}'"], 0),
        (["python train.py | tee log # {resume_args}"], 2),
        (["bash -e -c 'python train.py'"], 2),
        (["bash", "--norc", "-c", "python train.py"], 2),
    ],
)
def test_resume_args_need_a_place_in_a_shells_text(user, command, code):
    user.write("launcher.toml", 'resume_args = "--resume"')
    said = user.run("spawn", "--dry-run", "--", *command, code=code).stderr
    assert ("has no clear place" in said) == bool(code)
