"""The completion scripts, and the nearest match for a misspelt word."""

import pytest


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
