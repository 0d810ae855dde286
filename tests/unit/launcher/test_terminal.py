"""Text from a pod cannot steer the terminal."""

import json

import pytest

from launcher.terminal.output import echo, print_json


@pytest.mark.parametrize(
    "control",
    ["\x9b2J", "\x1b[2J", "\x1b]52;c;ZXZpbA==\x07", "\x1bPq\x1b\\", "\x85", "\x08", "\u202e"],
)
def test_controls_are_dropped_and_json_escapes_them(capsys, control):
    text = f"é{control}\tb"
    echo(text)
    echo(text.encode())
    assert capsys.readouterr().out == "é\tb\n" * 2
    print_json(text)
    printed = capsys.readouterr().out
    assert printed.strip().isprintable()
    assert json.loads(printed) == text
