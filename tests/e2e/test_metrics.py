"""The metrics recorder with real threads, real processes and a stand-in for the GPU driver."""

import os
import subprocess
import sys
import threading
import time

import pytest

from agent.core.errors import StoreError
from agent.core.masking import Masker
from agent.core.metrics.stored import read_metrics
from agent.core.records.run import Objective, RunRecords
from agent.core.store.directory import DirectoryStore
from agent.metrics import recorder as recording
from agent.metrics.recorder import Recorder
from agent.runtime.scheduler import Scheduler
from tests.support.memory_store import MemoryStore
from tests.support.processes import until


def test_a_hung_store_holds_up_only_the_upload(tmp_path, monkeypatch):
    for name in ("READ_EVERY_S", "UPLOAD_EVERY_S", "BUSY_STORE_S"):
        monkeypatch.setattr(recording, name, 0.01)
    records, file = RunRecords(MemoryStore(), "run"), tmp_path / "metrics.jsonl"
    hanging, released = threading.Event(), threading.Event()
    records.store.before = lambda *_: (hanging.set(), released.wait(60))
    recorder = Recorder(records, file, Masker(), True, Objective(), None, Scheduler())
    recorder.start(None)
    file.write_text('{"step": 1, "loss": 1}\n')
    until(hanging.is_set)
    with file.open("a") as lines:
        lines.write('{"step": 2, "loss": NaN}\n')
    until(recorder.check)
    with pytest.raises(StoreError):
        recorder.finish()
    released.set()
    monkeypatch.setattr(recording, "BUSY_STORE_S", 30)
    recorder.finish()
    assert [row[1:] for row in read_metrics(records).job["loss"].in_order()] == [(1, 1), (2, "nan")]


SAMPLING = """
import pathlib, subprocess, sys, time
from agent.core.masking import Masker
from agent.metrics import recorder
from agent.core.records.run import Objective, RunRecords
from agent.core.store.directory import DirectoryStore
from agent.runtime.scheduler import Scheduler

recorder.FIRST_SAMPLES_S, recorder.SAMPLE_EVERY_S = (), 0.1
here = pathlib.Path(sys.argv[1])
records = RunRecords(DirectoryStore(here), "run")
file = here / "metrics.jsonl"
recording = recorder.Recorder(records, file, Masker(), False, Objective(), [1, 2], Scheduler())
recording.start(None)
job = "import time; held = b'x' * 80_000_000\\nwhile time.process_time() < 0.5: pass"
subprocess.run([sys.executable, "-S", "-c", job])
recording.finish()
print(recording.summary and recording.summary.gpu_percent)
"""


@pytest.mark.parametrize("hangs", ["0", "1"])
def test_the_jobs_own_gpus_and_processes_are_sampled(tmp_path, fake_driver, hangs):
    gpus = {"FAKE_GPUS": "4", "FAKE_BUSY": "85", "FAKE_WATTS": "200", "FAKE_NVML_HANGS": hangs}
    env = os.environ | gpus | {"LD_LIBRARY_PATH": fake_driver}
    shown = subprocess.check_output([sys.executable, "-c", SAMPLING, tmp_path], env=env, text=True)
    system = read_metrics(RunRecords(DirectoryStore(tmp_path), "run")).system
    peaks = {name: max(point[2] for point in series.points) for name, series in system.items()}
    assert 80e6 < peaks.pop("ram_bytes") < 120e6
    assert 0.05 < peaks.pop("cpu_cores") < 1.5
    assert peaks.pop("disk_free_bytes") > 0
    assert abs(system["ram_bytes"].points[0][1] - time.time()) < 60
    on_gpus = {"gpu_percent": 85, "gpu_memory_bytes": 5 * 2**30, "gpu_watts": 400}
    assert (peaks, shown) == (({}, "None\n") if hangs == "1" else (on_gpus, "85.0\n"))
