"""Help with typing: completion, and the nearest match for a misspelt word."""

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


@pytest.mark.parametrize(
    ("shell", "line"),
    [("zsh", "#compdef launcher"), ("fish", "complete --no-files --command launcher")],
)
def test_other_shells_get_their_script(user, shell, line):
    script = user.ask("completion", shell)
    assert line in script
    assert f"_LAUNCHER_COMPLETE={shell}_complete" in script


def test_a_misspelt_command_gets_the_nearest(user):
    assert "Did you mean 'doctor'?" in user.run("docter", code=2).stderr


def test_a_misspelt_key_gets_the_nearest_and_its_line(user):
    user.write("launcher.toml", 'command = "true"\n\n[limits]\n# max_cots\nmax_cots = 5\n')
    said = user.run("spawn", "--dry-run", code=2).stderr
    assert "line 5: unknown key 'max_cots' in [limits]. Did you mean max_cost?" in said


@pytest.mark.parametrize("cloud", ["runpod", "vast"])
def test_a_misspelt_gpu_gets_the_nearest(user, cloud, request):
    request.getfixturevalue(cloud)
    said = user.run("offers", "--provider", cloud, "--gpu", "RXT 4090", code=2).stderr
    assert "Did you mean RTX 4090?" in said
