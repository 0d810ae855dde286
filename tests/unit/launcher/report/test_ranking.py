"""What the table and the plots make of the scores."""

from agent.core.records.run import Objective
from launcher.report.metrics import metrics_of
from launcher.report.parameters import dependence_of
from launcher.report.standings import ranking_of
from launcher.report.table import other_columns, score_column
from tests.support.reported_runs import OUT_OF_MEMORY, reported_run


def test_spellings_that_one_run_keeps_apart_stay_apart():
    entries = [
        reported_run("trainer", [3, 1], also={"train_loss": [2]}),
        reported_run("lightning", [4, 2], "train/loss"),
    ]
    metrics = metrics_of(entries, ranking_of(entries))
    assert [metric.spellings for metric in metrics] == [["loss", "train/loss"], ["train_loss"]]


def test_the_users_metric_comes_first_and_its_goal_decides_the_leader():
    by_gap = {"objective": Objective("gap", "max")}
    ranking = ranking_of(
        [
            reported_run("low", [2, 1], also={"gap": [1, 2]}, **by_gap),
            reported_run("high", [4, 3], also={"gap": [6, 5]}, **by_gap),
        ]
    )
    columns = [score_column(ranking), *other_columns(ranking, metrics_of(ranking.entries, ranking))]
    leaders = [(x.column.name, c.text) for x in columns for c in x.cells if c.style == "leader"]
    assert leaders == [("gap", "6"), ("gap", "5"), ("loss", "1"), ("loss", "1")]


def test_a_score_of_another_metric_is_not_compared():
    ranking = ranking_of([reported_run("A", [5]), reported_run("B", [0.5], "val_acc")])
    assert [(x.entry.name, x.rank, x.score) for x in ranking.standings] == [
        ("B", 1, 0.5),
        ("A", None, None),
    ]


def test_only_parameters_that_differ_are_plotted():
    def run(name, **params):
        return reported_run(name, [1], model="mlp", params={"seed": "1", **params})

    dependence = dependence_of(ranking_of([run("A", depth="4"), run("B")]))
    (axis,) = dependence.parameters
    assert (axis.name, [label for _, label in axis.scale.ticks]) == ("depth", ["not set", "4"])
    assert dependence_of(ranking_of([run("A"), run("B")])) is None


def test_runs_that_all_failed_have_no_plots():
    assert dependence_of(ranking_of([reported_run(x, [1], **OUT_OF_MEMORY) for x in "AB"])) is None
