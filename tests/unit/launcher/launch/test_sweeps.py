"""Which runs a sweep stands for, and which sweeps are refused."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.core.placeholders import PLACEHOLDERS, to_argv, variable_of
from launcher.launch.sweeps import parse_grid


def test_models_configs_and_the_grid_are_crossed(user):
    for name in ("a.yaml", "sub/b c.yaml"):
        user.write(name, "")
    sweep = (
        "--models",
        "A",
        "B",
        "--configs",
        "a.yaml",
        "./sub/b c.yaml",
        "--grid",
        "lr=1e-3,-1",
        "s=1",
    )
    planned = user.json("spawn", *sweep, "--dry-run", "--", "train {config} {lr} {s}")
    assert len(planned) == 8
    assert planned[-1]["params"] == {"config": "sub/b c.yaml", "lr": "-1", "s": "1"}
    assert planned[-1]["name"] == "B config='sub/b c.yaml' lr=-1 s=1"


@settings(max_examples=25)
@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1), min_size=1)
)
def test_any_value_survives_the_grid_and_the_shell(values):
    values = [value + "." * value.endswith("\\") for value in values]
    assert parse_grid(["v=" + ",".join(v.replace(",", "\\,") for v in values)]) == {"v": values}
    env = dict.fromkeys(PLACEHOLDERS.values(), "") | {variable_of("v"): values[0]}
    argv = to_argv("""printf '%s\\0' {v} "<{v}>" '{v}'""", env, parameters=["v"])
    printed = subprocess.run(argv, env=env, capture_output=True).stdout.decode()
    assert printed == f"{values[0]}\0<{values[0]}>\0{values[0]}\0"


@pytest.mark.parametrize(
    ("flags", "config", "said"),
    [
        ("--grid lr=1, 2", "", "empty value"),
        ("--grid lr 1,2", "", "NAME=VALUE,VALUE"),
        ("--grid lr=1,1", "", "2 times"),
        ("--grid lrs=1,2", "", "Did you mean lrs?"),
        ("--grid lr=1 opt.beta=1", "", "letters, digits"),
        ("--grid lr=1 output=1", "", "Mayfly's own"),
        (
            f"--grid lr=1 {' '.join(f'{n}=1,2,3,4' for n in 'abcdefghijklmnop')}",
            "",
            "1,000 at most",
        ),
        ("--grid lr=1 --configs none.yaml", "", "not a file"),
        ("--grid lr=1 --configs a.yaml", 'exclude = ["*.yaml"]', "is ignored"),
        ("--grid lr=1,2 --pods 1", 'setup = "make {lr}"', "once for a whole shared pod"),
        ("--grid lr=1 --models A B --pods 1", 'models.B.gpu = "H100"', "differ in `pod`"),
        ("--grid lr=1,2 --fail-fast", "", "Give --pods"),
        ("--grid lr=1 --group ../x", "", "A group's name"),
        ("--grid lr=1 --nodes 2 --provider local", "", "Only RunPod has clusters"),
    ],
)
def test_a_wrong_sweep_is_refused_before_anything_exists(user, flags, config, said):
    user.write("launcher.toml", config)
    user.write("a.yaml", "")
    assert said in user.run("spawn", *flags.split(), "--", "train {lr}", code=2).stderr
    assert not (user.project / ".mayfly/store").exists()
