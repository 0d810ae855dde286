"""The warning of an unused GPU, read through pynvml from the stand-in for NVML."""

import ctypes
from unittest import mock

import pynvml
import pytest
from msgspec.structs import replace

from agent.core.notices import request_for
from agent.core.records.pod_env import PodEnv
from agent.pod.services import PodServices
from agent.run import gpu_use
from agent.run.job import Job
from agent.runtime.run_warnings import Warnings
from agent.runtime.scheduler import Scheduler
from agent.runtime.stop import Stop
from tests.support.scheduler import SimulatedScheduler

NOT_SUPPORTED, NO_SUCH_FUNCTION = "3", "13"


@pytest.fixture
def gpu(fake_driver, monkeypatch):
    """Sets the stand-in's variables. At first the card is idle, with an H100's reserve."""
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(f"{fake_driver}/libnvidia-ml.so.1"))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})

    def steer(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"FAKE_{name}", str(value))

    steer(MIB=1, RESERVED_MIB=550)
    return steer


@pytest.fixture
def train(agent, gpu):
    """Returns the run's warnings after that many seconds of training."""

    def for_(seconds, **spec):
        pod = PodServices(PodEnv(agent.env), Stop(SimulatedScheduler(agent.clock)))
        pod.workspace.create()
        warnings = Warnings([], pod.log.masker, lambda: None)
        with gpu_use.watching_gpu_use(pod, replace(agent.records.spec(), **spec), warnings.set):
            agent.clock.sleep(seconds)
        agent.clock.sleep(600)  # the save, for which no GPU is needed
        return warnings.sentences

    return for_


def test_an_idle_gpu_gets_a_warning_and_one_webhook_even_across_a_restart(agent, train):
    assert (train(290), agent.notices) == ([], [])
    (warning,) = train(900)
    assert warning.startswith("The job used no GPU memory in 5 minutes")
    assert train(900) == [warning]
    (notice,) = agent.notices
    body = request_for(notice, "json")["json"]
    assert (body["status"], body["warnings"]) == ("running", [warning])
    assert body["text"].startswith("A is running. Run run.\nWarning: The job used no GPU")


def test_the_warning_is_withdrawn_for_good_when_the_job_comes_to_the_gpu(agent, train, gpu):
    agent.clock.after(400, lambda: gpu(MIB=300))
    agent.clock.after(410, lambda: gpu(MIB=1))
    assert (train(1200), len(agent.notices)) == ([], 1)


def test_a_small_context_for_a_moment_counts(agent, train, gpu):
    agent.clock.after(20, lambda: gpu(MIB=100))
    agent.clock.after(22, lambda: gpu(MIB=1))
    assert (train(900), agent.notices) == ([], [])


@pytest.mark.parametrize(
    ("card", "variables", "spec"),
    [
        ({"MEMORY_ERROR": NOT_SUPPORTED}, {}, {}),
        ({"GPUS": 0}, {}, {}),
        ({"GPUS": 2, "MIB": 400}, {"CUDA_VISIBLE_DEVICES": "0"}, {}),
        ({}, {}, {"interactive": True}),
        ({}, {"MAYFLY_PROVIDER": "local"}, {}),
    ],
    ids=["memory not told", "no GPU", "another GPU of the pod", "up", "local"],
)
def test_no_false_alarm(agent, train, gpu, card, variables, spec):
    gpu(**card)
    agent.env |= variables
    assert (train(900, **spec), agent.notices) == ([], [])


def test_no_alarm_without_nvml(agent, train, monkeypatch):
    def missing():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", missing)
    assert train(900) == []


@pytest.mark.parametrize(("mib", "warnings"), [(1, 1), (300, 0)])
def test_an_older_driver_is_read_too(train, gpu, mib, warnings):
    gpu(MEMORY_V2_ERROR=NO_SUCH_FUNCTION, RESERVED_MIB=0, MIB=mib)
    assert len(train(400)) == warnings


def test_a_member_is_watched_and_only_the_first_node_alerts(agent, train, tmp_path):
    agent.env |= {"MAYFLY_POD_NODES": "2", "NODE_RANK": "1"}
    assert (len(train(400)), agent.notices) == (1, [])
    agent.env |= {"MAYFLY_POD_NODES": "1", "MAYFLY_SHARED_PROJECT": str(tmp_path / "shared")}
    assert (len(train(400)), len(agent.notices)) == (1, 1)


def test_a_real_command_is_watched(agent, gpu, monkeypatch):
    monkeypatch.setattr(gpu_use, "PATIENCE_S", 0)
    monkeypatch.setattr(gpu_use, "LOOK_EVERY_S", 0.01)
    # The job's processes are all those of the agent, which here is the test runner.
    monkeypatch.setattr("agent.run.job.end_job_processes", lambda *_: None)
    monkeypatch.setattr("agent.core.process_tree.adopt_orphans", lambda: None)
    monkeypatch.setattr("agent.core.process_tree.reap_adopted", lambda pid: None)
    pod = PodServices(PodEnv(agent.env), Stop(Scheduler()))
    pod.workspace.create()
    spec = replace(agent.records.spec(), command="until [ -e gpu_unused ]; do sleep 0.02; done")

    def warn(topic, sentence):
        (pod.workspace.project / topic).touch()

    with Job(pod, spec, {"PATH": "/usr/bin:/bin"}, lambda: 0, warn) as job:
        assert job.train(lambda files: None, lambda: None, mock.MagicMock()) == 0
