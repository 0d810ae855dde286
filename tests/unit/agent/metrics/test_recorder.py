"""Whatever a job writes to its metrics file, what is stored is true and small."""

import itertools
import json
import math
import os
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.core import codec
from agent.core.masking import Masker
from agent.core.metrics.series import MAX_MARKS, MAX_POINTS, Series
from agent.core.metrics.stored import Metrics, metrics_key, read_metrics
from agent.core.records.metrics_summary import Summary
from agent.core.records.run import Objective, RunRecords
from agent.core.store.base import put_bytes
from agent.metrics import recorder as recording
from agent.metrics.collecting import Collector
from agent.metrics.parsing import Parser
from agent.metrics.recorder import Recorder
from agent.metrics.summarising import Pace, summarise
from tests.support.memory_store import MemoryStore

SECRET = "hf_sécret/token"


class Pod:
    """A disk with a metrics file, and the agents that come and go on it."""

    def __init__(self, directory, scheduler):
        self.file, self._scheduler = directory / "metrics.jsonl", scheduler
        self.records = RunRecords(MemoryStore(), "run/node-1")

    def await_reading(self):
        self._scheduler.clock.sleep(recording.READ_EVERY_S)

    def agent(self, inherited=None, stop_on_nan=False, start=True):
        masker = Masker([SECRET])
        recorder = Recorder(
            self.records, self.file, masker, stop_on_nan, Objective(), None, self._scheduler
        )
        if start:
            recorder.start(inherited)
        return recorder

    def write(self, data):
        with self.file.open("ab") as file:
            file.write(data)

    def log(self, *rows):
        self.write("".join(json.dumps(row) + "\n" for row in rows).encode())

    def log_steps(self, steps, loss=1):
        self.log(*({"step": step, "loss": loss} for step in steps))

    def stored(self, name="loss"):
        metrics = read_metrics(self.records)
        return [row[1:] for row in metrics.job[name].in_order()] if metrics else []

    def summary_of(self, data):
        self.write(data)
        recorder = self.agent(start=False)
        recorder.finish()
        return recorder.summary


@pytest.fixture
def pod(tmp_path, scheduler):
    return Pod(tmp_path, scheduler)


def latest(recorder, name="loss"):
    return recorder.summary and recorder.summary.latest.get(name)


@pytest.mark.parametrize(
    ("data", "expected", "unreadable"),
    [
        (b'\xef\xbb\xbf{"a": 1}\r\n\r\n{"b": 2}\r{"c": 3}', {"a": 1, "b": 2, "c": 3}, 0),
        (b'{"a": NaN, "b": -Infinity, "c": 1e999}\n', {"a": "nan", "b": "-inf", "c": "inf"}, 0),
        (b'{"a": -nan, "b": inf, "c": "NaN"}\n', {"a": "nan", "b": "inf", "c": "nan"}, 0),
        (b'{"a": "0.5", "git": "12e4567", "no": null}\n', {"a": 0.5, "git": "12e4567"}, 0),
        (b'{"val": {"acc": 1, "ok": true}, "all": [1]}\n', {"val/acc": 1, "val/ok": "true"}, 0),
        (b'[1]\n3\nloss=1\n{"a": \n{"b": 1}\n' + b"[" * 9999 + b"\n", {"b": 1}, 5),
        (b'{"a\xff": "\\ud800\\u001b[31mx\\ny"}\n', {"a\ufffd": "?x y"}, 0),
        (b'{"a": 1}{"b": 2}\n\n\0\0\0{"c": 3}\n', {"a": 1, "b": 2, "c": 3}, 0),
        (b'{"a": "' + b"x" * 1_500_000 + b'"}\n{"b": 1}\n', {"b": 1}, 2),
        (json.dumps({SECRET: f"?t={SECRET}"}).encode(), {"***": "?t=***"}, 0),
    ],
    ids=range(10),
)
def test_odd_lines(pod, data, expected, unreadable):
    summary = pod.summary_of(data)
    assert (summary.latest, summary.unreadable_lines) == (expected, unreadable)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ({"step": 3, "total": 10}, ("step", 3, 10)),
        ({"step": 3, "global_step": 53, "max_steps": 99, "epoch": 1}, ("step", 53, 99)),
        ({"step": 70, "epoch": 1.5, "num_train_epochs": 3}, ("epoch", 1.5, 3)),
        ({"train/global_step": 1, "total": 2.5}, ("step", 1, None)),
        ({"trial": 4, "n_trials": 20}, ("trial", 4, 20)),
        ({"step": math.nan, "total_steps": "many"}, ("step", None, None)),
    ],
)
def test_progress_in_the_usual_spellings(pod, line, expected):
    summary = pod.summary_of(json.dumps(line | {"lr": 1, "val_acc": 1, "loss": 1}).encode())
    assert (summary.unit, summary.step, summary.total) == expected
    assert summary.headline == "loss"


def test_the_eta_follows_the_pace_since_the_step_last_went_back():
    pace = Pace()
    seen = [(0, 500), (10, 510), (20, 510), (30, 100), (40, 200)]
    etas = [pace.eta_s(Summary(step=step, total=1000), moment) for moment, step in seen]
    assert etas == [None, 490, 490, None, 80]


names = st.sampled_from(["step", "epoch", "total", "epochs", "loss"]) | st.text(max_size=80)
leaves = st.none() | st.floats() | st.integers() | st.text(max_size=300)
values = leaves | st.dictionaries(names, leaves, max_size=3)


@settings(max_examples=30)
@given(st.lists(st.dictionaries(names, values, max_size=8) | st.binary(), max_size=12))
def test_any_lines_give_a_small_summary_and_a_record_that_reads_back(lines):
    collector, parser = Collector(Metrics()), Parser(Masker())
    for line in lines:
        collector.begin_attempt()
        for row in (
            parser.rows(line if isinstance(line, bytes) else json.dumps(line).encode()) or ()
        ):
            collector.add(row)
    summary = summarise(collector.metrics, Objective())
    assert len(encoded := msgspec.json.encode(summary)) < 2000
    assert msgspec.json.decode(encoded, type=Summary) == summary
    assert codec.decode(codec.encode(collector.metrics, ""), Metrics, "") == collector.metrics


def test_thinning_keeps_the_ends_the_extremes_and_an_even_spread():
    series, noise = Series("step"), random.Random(0)
    special = {1234: 9.0, 50_001: -9.0, 777: math.nan}
    for step in range(100_000):
        series.add(step, special.get(step, math.inf if step % 97 == 5 else noise.random()))
    kept = {x: value for _, x, value in series.in_order()}
    assert len(series.points) <= MAX_POINTS
    assert len(series.marks) <= MAX_MARKS
    assert (kept[1234], kept[50_001], kept[777]) == (9, -9, "nan")
    steps = list(kept)
    assert (steps[0], steps[-1]) == (0, 99_999)
    assert max(b - a for a, b in itertools.pairwise(steps)) < 1100


def test_thousands_of_keys_crowd_out_neither_the_loss_nor_a_nan(pod):
    line = {f"梯度/{n}": n / 7 for n in range(5000)} | {"late": math.nan, "loss": 2, "note": "hi"}
    summary = pod.summary_of(json.dumps(line).encode())
    assert list(summary.latest.items())[:2] == [("loss", 2), ("late", "nan")]
    assert (summary.latest["note"], summary.non_finite) == ("hi", ["late"])
    assert len(msgspec.json.encode(summary)) < 2000
    assert len(summary.latest) + summary.left_out == len(read_metrics(pod.records).job) + 1 == 103


def test_a_flood_is_skimmed_for_nans_and_its_end_is_read_whole(pod, monkeypatch):
    monkeypatch.setattr("agent.metrics.tailing.BLOCK_BYTES", 1000)
    monkeypatch.setattr("agent.metrics.tailing.FLOOD_BYTES", 2000)
    pod.log(*({"step": n, "loss": math.nan if n == 123 else 1} for n in range(1000)))
    pod.agent(start=False).finish()
    assert (123, "nan") in pod.stored()
    assert pod.stored()[-50:] == [(n, 1) for n in range(950, 1000)]
    assert len(pod.stored()) < 200


def test_a_half_written_line_waits_and_a_rewritten_file_is_read_again(pod):
    recorder = pod.agent()
    pod.write(b'{"loss": 1}\n{"loss": 2')
    pod.await_reading()
    assert latest(recorder) == 1
    pod.write(b"5}\n")
    pod.await_reading()
    assert latest(recorder) == 25
    pod.file.write_bytes(b'{"loss": 3}\n{"loss": 45}\n')  # of the same size
    pod.await_reading()
    assert latest(recorder) == 45
    recorder.finish()
    assert pod.stored() == [(1, 1), (2, 25), (3, 3), (4, 45)]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: None])
def test_without_a_readable_file_nothing_is_stored(pod, make):
    make(pod.file)
    recorder = pod.agent(start=False)
    recorder.finish()
    assert (recorder.summary, read_metrics(pod.records)) == (None, None)


def test_a_restart_with_the_disk_neither_loses_nor_doubles_lines(pod):
    pod.summary_of(b'{"loss": 1}\n')
    pod.write(b'{"loss": 2}\n{"loss": 0.')  # never uploaded, and then killed
    recorder = pod.agent()
    pod.log({"loss": 3})
    recorder.finish()
    recorder.finish()
    pod.agent(start=False).finish()
    assert pod.stored() == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize("how", ["with its disk", "without its disk", "as a new run"])
def test_steps_that_are_trained_again_replace_the_earlier_ones(pod, how):
    pod.log_steps([1, 2, 3])
    pod.log_steps([4], loss=math.nan)
    pod.agent(start=False).finish()
    inherited = None
    if how != "with its disk":
        pod.file.unlink()
    if how == "as a new run":
        inherited, pod.records = pod.records, RunRecords(pod.records.store, "next")
    recorder = pod.agent(inherited, stop_on_nan=True)
    pod.log_steps(range(3, 9), loss=2)
    recorder.finish()
    assert pod.stored() == [(1, 1), (2, 1), *((step, 2) for step in range(3, 9))]
    assert (recorder.check(), recorder.summary.non_finite) == (None, [])


def test_a_damaged_record_is_replaced(pod):
    put_bytes(pod.records.store, metrics_key(pod.records), b"junk")
    assert pod.summary_of(b'{"loss": 1}').latest == {"loss": 1}


def test_only_a_nan_stops_the_run_and_only_when_asked(pod):
    asked, unasked = pod.agent(stop_on_nan=True), pod.agent()
    pod.log_steps([1], loss=math.inf)
    pod.await_reading()
    assert latest(asked) == "inf"
    assert asked.check() is None
    pod.log_steps([2], loss=math.nan)
    pod.await_reading()
    outcome = asked.check()
    assert (outcome.status, outcome.reason) == ("failed", "nan")
    assert outcome.detail.startswith("loss was NaN at step 2. ")
    pod.await_reading()
    assert latest(unasked) == "nan"
    assert unasked.check() is None
