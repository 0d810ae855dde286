"""A placeholder's value is never read as shell code."""

import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from agent.core.placeholders import PLACEHOLDERS, to_argv


@settings(max_examples=60)
@given(st.text("ab '\"\\$`(){};&|*#~!é\n-", min_size=1).filter(lambda s: not s.endswith("\n")))
def test_a_value_reaches_the_command_as_it_is(value):
    line = """# it's {model}
    printf '%s\\0' {model} "a {model}" 'b {model}' "$(printf %s {model})" '{other}' "${model}" """
    env = dict.fromkeys(PLACEHOLDERS.values(), value) | {"model": "shell"}
    printed = subprocess.check_output(to_argv(line, env), env=env).decode()
    assert printed.split("\0") == [value, f"a {value}", f"b {value}", value, "{other}", "shell", ""]
    assert to_argv(["x", "--m={model}"], env) == ["x", f"--m={value}"]
