"""The live table of `status --watch`."""

import io

import pytest
from rich.console import Console

from agent.core.errors import StoreError
from agent.core.records.metrics_summary import Summary
from launcher.base.reporter import Reporter
from launcher.views.metrics import facts, headline
from launcher.views.watch import render, watch_runs
from tests.support.clock import FakeClock
from tests.support.runs import CREATED, a_run

HOSTILE = "[red]a\x1b]0;x\x07\x1b[2J\x9b\n:cat:"
TRAINING = Summary(
    latest={"loss": 0.123456, "best": "C=1"},
    headline="loss",
    history=[8, 4, 1],
    step=450,
    total=1000,
    eta_s=4000,
    gpu_percent=97,
    gpu_memory_bytes=2e10,
)


def running(name, **fields):
    return a_run(name, **{"status": "running", "phase": "training"} | fields)


def lines(runs, width=80, height=None):
    console = Console(file=io.StringIO(), width=width)
    console.print(render(runs, width, height))
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


def test_a_sweep_is_readable_at_80_columns_and_a_shared_pod_counts_once():
    shared = {"pod_name": "pod", "pod_cost": 5, "cost": 2}
    diverged = Summary(
        latest={"loss": "nan"}, headline="loss", history=[1, None], non_finite=["loss"]
    )
    runs = [
        running("resnet lr=0.001 batch=128 seed=1", metrics=TRAINING, **shared),
        running("tqdm", progress="Epoch 1:  45%|██▌ | 45/100 [00:10<01:12, 4.5it/s]", **shared),
        running("quiet", progress="Loading the shards of the data set", heartbeat_at=CREATED),
        a_run("漢字" * 20, status="failed", reason="nan", metrics=diverged, cost=1.5),
    ]
    assert lines(runs) == [
        "RUN STATUS PROGRESS METRIC GPU COST",
        "resnet lr…001 batch=128 seed=1 training 45% ETA 1h6m loss 0.1235 █▄▁ 97% $2.00",
        "tqdm training 45% ETA 1m12s $2.00",
        "quiet silent Loading the s…",
        "漢字漢字…漢字漢字漢字漢字漢字 failed nan loss NaN ▁! $1.50",
        "3 running, 1 failed, $6.50 in all",
    ]


def test_of_fifty_runs_those_that_need_watching_stay_on_the_screen():
    runs = [a_run(f"done{n}") for n in range(48)] + [a_run("bad", status="failed"), running("on")]
    shown = lines(runs, height=24)
    assert len(shown) < 24
    assert shown[-4:] == ["bad failed", "on training", "and 30 more", shown[-1]]
    assert len(lines(runs)) == 52


def test_a_status_that_only_a_newer_version_knows_does_not_break_a_full_screen():
    runs = [a_run(f"new{n}", status="archived") for n in range(49)] + [running("on")]
    assert "on training" in lines(runs, height=24)


def test_text_is_neither_markup_nor_an_escape():
    summary = Summary(latest={HOSTILE: HOSTILE}, headline=HOSTILE, non_finite=[HOSTILE])
    _, row, _ = lines([running(HOSTILE, progress=HOSTILE, metrics=summary)], width=160)
    assert row.count("[red]a :cat:") == 4
    assert all(text.isprintable() for text in (row, headline(summary), *facts(summary).values()))


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("last", [[a_run("A")], KeyboardInterrupt()])
def test_watching_survives_an_outage_and_ends(monkeypatch, capsys, terminal, last):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    answers = [StoreError("No store."), [running("A")], StoreError("No store."), last]

    def read():
        if isinstance(answer := answers.pop(0), BaseException):
            raise answer
        return answer

    watch_runs(read, Reporter(), FakeClock())
    shown = capsys.readouterr().out
    status = "succeeded" if isinstance(last, list) else "running"
    assert "Trying again. No store." in shown
    assert f"1 {status}" in shown.splitlines()[-1]
    assert ("\x1b" in shown) == terminal


def test_names_have_their_project_when_there_are_several():
    for other, is_shown in (("digits", False), ("speech", True)):
        table = render([a_run("A"), a_run("B", project=other)], 80).renderables[0]
        assert (next(table.columns[0].cells).plain == "digits: A") == is_shown
