"""What a Weights & Biases sweep file makes of a launch."""

import json
import math
import statistics
import subprocess
import sys
from collections import Counter

import pytest

from agent.core.placeholders import preview
from launcher.base.errors import ConfigError
from launcher.launch.planning import plan_runs
from launcher.launch.search.trials import find_trials

GRID = "program: train.py\nmethod: grid\nparameters: {lr: {values: [1e-4, 0.1]}}\n"


@pytest.fixture
def plan(world):
    world.write("train.py", "import argparse")

    def plan(text, command=(), grid=None, samples=None, **flags):
        project, file = world.fleet.project, world.write("sweep.yaml", text)
        trials = find_trials(project, flags, bool(command), sweep=file, samples=samples)
        return plan_runs(project, (), command, flags, (), grid, world.clock, trials)

    return plan


def words(run):
    return preview(run.command, run.model, run.params)


@pytest.fixture
def values(world):
    def values(parameter, method="random", samples=200):
        file = world.write("sweep.yaml", f"method: {method}\nparameters: {{x: {{{parameter}}}}}")
        trials = find_trials(world.fleet.project, {}, True, sweep=file, samples=samples)
        return sorted(point["x"] for point in trials.points)

    return values


def test_the_program_gets_each_parameter_as_a_flag(plan, world):
    first, second = plan(GRID)
    assert words(first) == ["/usr/bin/env", "python3", "train.py", "--lr=0.0001"]
    assert second.params == {"lr": "0.1"}
    assert world.reporter.text == ""


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("args", "--opt.lr=0.1 --on=True --use-ema=False --model=vit --seed=7"),
        ("args_no_hyphens", "opt.lr=0.1 on=True use-ema=False model=vit seed=7"),
        ("args_no_equals", "--opt.lr 0.1 --on True --use-ema False --model vit --seed 7"),
        ("args_no_boolean_flags", "--opt.lr=0.1 --on --model=vit --seed=7"),
        ("args_append_hydra", "+opt.lr=0.1 +on=True +use-ema=False +model=vit +seed=7"),
        ("args_override_hydra", "++opt.lr=0.1 ++on=True ++use-ema=False ++model=vit ++seed=7"),
    ],
)
def test_each_macro_spells_the_parameters_its_way(plan, world, macro, expected):
    text = f"""
        method: grid
        command: [train, "${{{macro}}}"]
        parameters:
          opt: {{parameters: {{lr: {{value: 0.1}}}}}}
          on: {{value: true}}
          use-ema: {{values: [false]}}
          model: {{value: vit}}
    """
    (run,) = plan(text, grid={"seed": [7]})
    assert sorted(words(run)[1:]) == sorted(expected.split())
    assert world.reporter.text == ""


def test_json_arguments_keep_types_nesting_and_braces(plan):
    text = """
        method: grid
        command: [train, "${args_json}"]
        parameters:
          opt: {parameters: {lr: {value: 1e-3}, betas: {value: [0.9, null]}}}
          tag: {value: '{output} "$x"'}
          size: {value: "32"}
    """
    (run,) = plan(text, grid={"seed": ["7"]})
    expected = {"opt": {"lr": 0.001, "betas": [0.9, None]}, "tag": '{output} "$x"', "size": "32"}
    assert json.loads(words(run)[1]) == expected | {"seed": 7}


def test_the_users_words_and_values_stay_as_they_are(plan):
    text = """
        method: grid
        command:
          - train
          - 3.10
          - no
          - dir=${now:%H}; $HOME
          - --seed={seed}
          - ${args}
        parameters: {a: {value: "{b} `id`"}, b: {value: 16:9}, c: {value: 010}}
    """
    (run,) = plan(text, grid={"seed": [7]})
    own = ["train", "3.10", "no", "dir=${now:%H}; $HOME", "--seed=7"]
    assert words(run) == [*own, "--a={b} `id`", "--b=16:9", "--c=010"]


def test_a_variable_comes_from_the_config_and_a_secret_stays_hidden(plan, world):
    world.write(".env.runpod", "HF_TOKEN=hf_0123456789abcdef")
    world.configure('secrets = ["HF_TOKEN"]\nenv.DATA = "/data"')
    run, _ = plan(GRID + 'command: [train, "${envvar:DATA}/x", "${envvar:HF_TOKEN}"]')
    assert run.command == ["train", "/data/x", "{secret:HF_TOKEN}"]


def test_the_files_command_outranks_the_configs_but_not_a_typed_one_or_a_stages(plan, world):
    world.configure('command = "other"\nmodels.prep.command = "prep"\nmodels.fit.after = ["prep"]')
    assert [(run.name, run.command[-1]) for run in plan(GRID)[1:]] == [
        ("fit lr=0.0001", "--lr={lr}"),
        ("fit lr=0.1", "--lr={lr}"),
    ]
    assert plan(GRID)[0].command == "prep"
    assert plan(GRID, ["mine {lr}"])[0].command == "mine {lr}"


@pytest.mark.parametrize(
    ("program", "said"), [("x = wandb.config.lr", "from wandb.config"), (None, "is not in")]
)
def test_a_program_that_would_not_get_its_parameters_is_warned_of(plan, world, program, said):
    if program:
        world.write("fit.py", program)
    plan(GRID.replace("train.py", "fit.py"))
    assert said in world.reporter.text


@pytest.mark.parametrize(
    ("parameter", "low", "median", "high"),
    [
        ("min: -1, max: 3.0", -1, 1, 3),
        ("min: '1e-4', max: 1e-2, distribution: log_uniform_values", 1e-4, 1e-3, 1e-2),
        ("min: 1e-4, max: 1e-2, distribution: inv_log_uniform_values", 1e-4, 1e-3, 1e-2),
        ("min: -4, max: 0, distribution: log_uniform", math.exp(-4), math.exp(-2), 1),
        ("min: 0, max: 4, distribution: inv_log_uniform", math.exp(-4), math.exp(-2), 1),
        ("mu: 10, sigma: 2, distribution: normal", 2, 10, 18),
        ("distribution: log_normal", math.exp(-4), 1, math.exp(4)),
    ],
)
def test_a_distribution_has_its_bounds_and_its_median(values, parameter, low, median, high):
    drawn = values(parameter)
    assert low <= drawn[0] < drawn[-1] <= high
    assert statistics.median(drawn) == pytest.approx(median, rel=0.03)


@pytest.mark.parametrize(
    ("parameter", "method", "expected"),
    [
        ("min: 1, max: 3", "grid", [1, 2, 3]),
        ("min: 0.1, max: 0.4, q: 0.1, distribution: q_uniform", "random", [0.1, 0.2, 0.3, 0.4]),
        ("min: 0.1, max: 0.4, q: 0.1, distribution: q_uniform", "grid", [0.1, 0.2, 0.3]),
        ("min: 8, max: 32, q: 8, distribution: q_log_uniform_values", "random", [8, 16, 24, 32]),
        ("values: [a, b, c], probabilities: [0.5, 0, 0.5]", "random", ["a", "c"]),
    ],
)
def test_steps_and_choices_are_exact(values, parameter, method, expected):
    assert repr(values(parameter, method)) == repr(expected)


def test_probabilities_are_met_exactly(plan):
    choice = "{values: [a, b], probabilities: [0.75, 0.25]}"
    text = f"method: random\nrun_cap: 8\nparameters: {{x: {choice}, y: {{min: 0, max: 1.0}}}}"
    assert Counter(run.params["x"] for run in plan(text, ["train"])) == {"a": 6, "b": 2}


def test_samples_outrank_the_cap_which_also_cuts_a_grid(plan):
    text = "program: train.py\nmethod: grid\nrun_cap: 4\nparameters: {n: {min: 1, max: 1000000}}"
    assert sorted(int(run.params["n"]) // 250_001 for run in plan(text)) == [0, 1, 2, 3]
    assert len(plan(text, samples=6)) == 6


@pytest.mark.parametrize(
    ("rule", "flags", "expected"),
    [
        ("min_iter: 5", {}, ("val/f", "max", 5, 3)),
        ("max_iter: 27, s: 2", {}, ("val/f", "max", 3, 3)),
        ("max_iter: 5, s: 9, eta: 2", {}, ("val/f", "max", 1, 2)),
        ("min_iter: 5, eta: 4", {"prune_after": "100", "goal": "min"}, ("val/f", "min", 100, 4)),
        ("min_iter: 5", {"metric": "val_loss", "goal": None}, ("val_loss", None, 5, 3)),
    ],
)
def test_the_metric_and_hyperband_become_settings_under_the_flags(
    plan, world, rule, flags, expected
):
    more = f"metric: {{name: val/f, goal: maximize}}\nearly_terminate: {{type: hyperband, {rule}}}"
    run, _ = plan(GRID + more, **flags)
    group = run.settings.group
    assert (group.metric, group.goal, group.prune_after, group.prune_eta) == expected
    assert ("count the times" in world.reporter.text) == ("prune_after" not in flags)
    assert "prune_after" in run.new_settings


def test_an_accuracy_without_a_goal_is_maximised(plan):
    assert plan(GRID + "metric: {name: val_acc}")[0].settings.group.goal == "max"


def test_exponents_that_look_like_values_are_warned_of(values, world):
    assert values("min: 1e-4, max: 0.1, distribution: log_uniform")[0] > 1
    assert "use log_uniform_values" in world.reporter.text


def parameter(text, method="random"):
    return f"program: train.py\nmethod: {method}\nrun_cap: 3\nparameters:\n  x: {text}\n"


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
WRONG = [
    (GRID.replace("grid", "bayes"), "line 2: method is bayes, which is not supported"),
    (GRID.replace("grid", "random"), "run_cap is missing.* --samples"),
    (GRID + "job: me/job", "line 4: job is not supported"),
    (GRID + "runcap: 3", "line 4: runcap .* Did you mean run_cap"),
    (GRID + "method: random", "line 4: method is also on line 2"),
    (GRID + "metric: {name: acc, target: 0.9}", "metric.target is not supported"),
    (GRID + "metric: {name: acc, goal: best}", "metric.goal is best"),
    (GRID + "early_terminate: {type: envelope}", "type is envelope"),
    (GRID + "early_terminate: {type: hyperband}", "min_iter is missing"),
    (GRID + "early_terminate: {type: hyperband, min_iter: 1, eta: 1.5}", "eta is 1.5"),
    (GRID + "command: python train.py", "must be a list"),
    (GRID + "command: [a, '${args_json_file}']", "args_json_file}, which is not supported"),
    (GRID + "command: [sh, -c, 'a ${args}']", "its own item"),
    (GRID + "command: [a, '${envvar:HOME}']", r"Set HOME under \[env\]"),
    (parameter("{distribution: beta}"), "line 5: parameters.x.distribution is beta"),
    (parameter("{min: 0.1, max: 1}", "grid"), "a grid cannot list"),
    (parameter("{min: 1, max: 9, q: 2}"), "x.q does not belong here"),
    (parameter("{min: 1}"), "x.max is missing"),
    (parameter("{min: low, max: 1}"), "x.min is 'low'"),
    (parameter("{min: 32, max: 512, distribution: log_uniform}"), "takes exponents"),
    (parameter("{values: [1, 2], probabilities: [0.5]}"), "sum to 1"),
    (parameter("{values: 1}"), "must be a list"),
    (parameter("[1, 2]"), "line 5: parameters.x needs keys"),
    (parameter("{lr: {value: 1}}"), "x.lr does not belong here"),
    (parameter("\n\tvalue: 1"), "line 6: .* Indent with spaces"),
    (parameter("{value: !!python/name:os.system }"), "line 5: this is not valid YAML"),
    (parameter("&x {parameters: {y: *x}}"), "too deep"),
    (BOMB, "too large"),
    ("lr,width\n1,2", "no sweep file"),
]


@pytest.mark.parametrize(("text", "said"), WRONG, ids=[said for _, said in WRONG])
def test_what_we_cannot_do_is_refused_by_name(plan, text, said):
    with pytest.raises(ConfigError, match=said):
        plan(text)


def test_yaml_is_imported_only_to_read_a_file():
    """A keeper's pod imports this code, and is not given PyYAML."""
    code = "import sys; sys.modules['yaml'] = None; import launcher.launch.search.trials"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
