"""Completion in a real shell, and the nearest match among a provider's GPUs."""

import subprocess

import pytest

from launcher.cli.app import COMMANDS

TAB = """
eval "$(launcher completion bash)"
for line in "$@"; do
  read -ra COMP_WORDS <<< "$line"
  [[ $line == *' ' ]] && COMP_WORDS+=('')
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
  $(complete -p launcher | grep -o '_launcher[a-z_]*') launcher
  echo "${COMPREPLY[*]}"
done
"""


def press_tab(user, *lines):
    env = user.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    argv = ["bash", "--norc", "-c", TAB, "bash", *lines]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    return [line.split() for line in done.stdout.splitlines()], imported


def test_bash_completes_commands_and_flags_without_the_slow_imports(user):
    lines = ("launcher ", "launcher spawn --max-r", "launcher doctor --provider v")
    words, imported = press_tab(user, *lines)
    assert words == [list(COMMANDS), ["--max-runtime"], ["vast"]]
    assert "click" in imported
    assert not imported & {"boto3", "botocore", "runpod", "plotly"}


@pytest.mark.parametrize("cloud", ["runpod", "vast"])
def test_a_misspelt_gpu_gets_the_nearest(user, cloud, request):
    request.getfixturevalue(cloud)
    said = user.run("offers", "--provider", cloud, "--gpu", "RXT 4090", code=2).stderr
    assert "Did you mean RTX 4090?" in said
