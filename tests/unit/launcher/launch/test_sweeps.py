"""Which runs a sweep stands for, and which sweeps are refused."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.core.placeholders import PLACEHOLDERS, preview, to_argv, variable_of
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


def test_a_search_is_crossed_with_the_rest_and_every_model_gets_the_same_points(user):
    user.write("a.yaml", "")
    flags = "--models A B --configs a.yaml --grid s=1,2 --search lr=log:1e-5..1e-2 --samples 3"
    planned = user.json("spawn", *flags.split(), "--dry-run", "--", "train {config} {lr} {s}")
    assert len({run["name"] for run in planned}) == 12
    assert len({run["params"]["lr"] for run in planned}) == 3
    assert list(planned[0]["params"]) == ["config", "lr", "s"]


def test_a_model_among_the_points_is_the_runs_model(user):
    user.write("launcher.toml", 'command = "train {model} {lr}"\nmodels.vit.command = "big {lr}"')
    user.write("p.csv", "lr,model\n1,org/bert\n2,vit\n")
    planned = user.json("spawn", "--points", "p.csv", "--dry-run")
    assert [(run["name"], run["command"]) for run in planned] == [
        ("org/bert lr=1", "train org/bert 1"),
        ("vit lr=2", "big 2"),
    ]


def test_a_dry_run_shows_the_values_in_the_command(user):
    grid = ("--grid", "opt.lr=0.1", "tag=a b", "--dry-run", "--")
    said = user.run("spawn", *grid, "train {opt.lr} {tag} {output}").stdout
    assert "would run: train 0.1 'a b' {output}" in said
    (run,) = user.json("spawn", *grid, "train", "lr={opt.lr}", "{tag}", "${opt.lr}")
    assert run["command"] == ["train", "lr=0.1", "a b", "${opt.lr}"]


def test_a_dotted_word_is_a_wrong_placeholder_only_beside_dotted_names(user):
    spawn = ("spawn", "--dry-run")
    assert "Warning" not in user.run(*spawn, "--", "train {model.name}").stderr
    said = user.run(*spawn, "--grid", "lr=1", "--", "train {lr} {model.name}").stderr
    assert "{model.name} stays as it is" in said
    said = user.run(*spawn, "--grid", "opt.lr=1", "--", "train {optim.lr}", code=2).stderr
    assert "Did you mean opt.lr?" in said


@settings(max_examples=25)
@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1), min_size=1)
)
def test_any_value_survives_the_grid_and_the_shell(values):
    values = [value + "." * value.endswith("\\") for value in values]
    assert parse_grid(["v=" + ",".join(v.replace(",", "\\,") for v in values)]) == {"v": values}
    env = dict.fromkeys(PLACEHOLDERS.values(), "") | {variable_of("a.v"): values[0]}
    line = """printf '%s\\0' {a.v} "<{a.v}>" '{a.v}'"""
    shown = ["bash", "-c", preview(line, "A", {"a.v": values[0]})]
    for argv in (to_argv(line, env, parameters=["a.v"]), shown):
        printed = subprocess.run(argv, env=env, capture_output=True).stdout.decode()
        assert printed == f"{values[0]}\0<{values[0]}>\0{values[0]}\0"


@pytest.mark.parametrize(
    ("flags", "config", "said"),
    [
        ("--grid lr=1, 2", "", "empty value"),
        ("--grid lr 1,2", "", "NAME=VALUE,VALUE"),
        ("--grid lr=1,1", "", "2 times"),
        ("--grid lrs=1,2", "", "Did you mean lrs?"),
        ("--grid lr=1 opt..beta=1", "", "letters, digits"),
        ("--grid lr=1 a.b=1 a_b=2", "", "a.b and a_b would both be $MAYFLY_PARAM_A_B"),
        ("--grid lr=1 LR=2", "", "would both be"),
        ("--grid lr=1 --search lr=1..9 --samples 2", "", "lr is given twice"),
        ("--search lr=1..9", "", "Give --samples N"),
        ("--search lr=1..9 --samples 0", "", "1 or more"),
        ("--search lr=0..1.0 --samples 1000000000", "", "1,000 at most"),
        ("--search lr=0..1.0 --samples 600 --models A B", "", "1,200 runs"),
        ("--search lr=1.0..1.0000000000000002 --samples 9", "", "too narrow"),
        ("--search lr=1..9 model=a,b --samples 2 --models A", "", "Drop --models"),
        ("--search lr=1..9 --samples 2 --points a.yaml", "", "--search and --points"),
        ("--grid lr=1 --samples 2", "", "Give --search or --sweep"),
        ("--grid lr=1 --seed 7", "", "--grid seed=7"),
        ("--points none.csv", "", "none.csv cannot be read"),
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
