"""A stopped pod is started again after its run was resumed."""

import pytest

from agent.core.records.run import Control
from tests.support.memory_store import MemoryStore
from tests.support.save_formats import zipped
from tests.support.simulated_pod import SUCCEEDED, SimulatedPod
from tests.support.user import files_of


@pytest.mark.parametrize("place", ["output", "checkpoints"])
def test_its_last_save_takes_nothing_that_the_later_run_points_at(tmp_path, place):
    store = MemoryStore()
    first = SimulatedPod(tmp_path / "first", store).start()
    first.save({f"{place}/model.pt": zipped(1), f"{place}/gone.txt": b"1"})
    first.wait(60, every_s=20)
    first.records.write(Control(cancel=True, successor="run+"))
    before = store.contents("models") | store.contents("checkpoints")

    first.start().write({f"{place}/model.pt": zipped(2)})
    (first.disk / place / "gone.txt").unlink()
    first.wait(120, every_s=20)
    first.finish(SUCCEEDED)

    assert (store.contents("models") | store.contents("checkpoints")).items() >= before.items()
    assert files_of(first.fetch(checkpoints=place == "checkpoints"))["model.pt"] == zipped(2)
