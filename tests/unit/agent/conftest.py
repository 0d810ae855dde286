import pytest
from structlog.testing import capture_logs

from tests.support.clock import FakeClock
from tests.support.in_process_agent import InProcessAgent
from tests.support.scheduler import SimulatedScheduler


@pytest.fixture
def scheduler():
    return SimulatedScheduler(FakeClock())


@pytest.fixture
def agent(tmp_path, monkeypatch):
    with capture_logs():  # rendering events is slow
        yield InProcessAgent(tmp_path, monkeypatch)
