"""Which numbered saves leave the store though the job keeps them."""

import pytest

from agent.sync.engine import Options
from agent.sync.retention import Pruning
from tests.support.bare_job import tree_of
from tests.support.memory_store import MemoryStore
from tests.support.save_formats import trainer, zipped
from tests.support.simulated_pod import SUCCEEDED, SimulatedPod

PAST_THE_BUDGET = Pruning(keep=3, past_bytes=2000)


@pytest.fixture(params=["checkpoints", "project"])
def kept_of(tmp_path, request):
    """Makes the saves one by one. Gives the top-level names that stay, and the warning."""

    def kept_of(saves, pruning, place=request.param):
        pod = SimulatedPod(tmp_path, MemoryStore())
        pod.options = Options(pruning)
        pod.start()
        for files in saves:
            pod.save({f"{place}/{path}": data for path, data in files.items()})
        pod.finish(SUCCEEDED)
        stored = {key for key in pod.store.contents() if not key.startswith("runs/")}
        assert stored == pod.engine.ledger.inventory().keys - {""}
        fetched = tree_of(pod.fetch(checkpoints=place == "checkpoints"))
        return {path.partition("/")[0] for path in fetched}, pod.warnings.get("save_pruned", "")

    return kept_of


def epochs(numbers):
    return [{f"epoch={n}.ckpt": zipped(n)} for n in numbers]


def test_nothing_is_pruned_while_the_saves_fit(kept_of):
    kept, warning = kept_of(epochs(range(8)), Pruning(keep=3, past_bytes=10**6))
    assert (len(kept), warning) == (8, "")


def test_past_the_budget_the_newest_three_by_time_stay_and_the_rest_are_named(kept_of):
    kept, warning = kept_of(epochs([5, 6, 7, 8, 9, 10, 1, 2]), PAST_THE_BUDGET)
    assert kept == {"epoch=10.ckpt", "epoch=1.ckpt", "epoch=2.ckpt"}
    assert all(f"epoch={n}.ckpt" in warning for n in range(5, 10))
    assert "past 2 kB" in warning


def test_the_best_and_what_a_pointer_names_stay(kept_of):
    best = {"best_model_checkpoint": "/anywhere/checkpoint-1"}
    saves = [trainer(step, **best) for step in range(1, 9)]
    saves[1]["latest"] = b"checkpoint-2"
    kept, _ = kept_of(saves, PAST_THE_BUDGET)
    assert kept == {"latest", *(f"checkpoint-{step}" for step in (1, 2, 6, 7, 8))}


@pytest.mark.parametrize(("metric", "best"), [("val_loss", 0), ("val_acc", 3)])
def test_a_score_in_the_name_tells_the_best(kept_of, metric, best):
    scores = [0.1, 0.5, 0.5, 0.9, 0.5, 0.5, 0.5, 0.5, 0.5]
    names = [f"epoch={n}-{metric}={score}.ckpt" for n, score in enumerate(scores)]
    kept, _ = kept_of([{name: zipped(n, 900)} for n, name in enumerate(names)], PAST_THE_BUDGET)
    assert kept == {names[best], *names[-3:]}


def test_keep_checkpoints_prunes_whatever_the_size_but_no_save_that_has_a_score(kept_of):
    scored = [{f"top/epoch={n}-loss=0.{n}.ckpt": zipped(n)} for n in range(4)]
    kept, warning = kept_of(scored + epochs(range(4)), Pruning(keep=1))
    assert kept == {"top", "epoch=3.ckpt"}
    assert "keep_checkpoints asks" in warning
    assert "top/" not in warning


def test_folds_are_results_of_their_own(kept_of):
    kept, _ = kept_of([{f"fold_{n}.pt": zipped(n, 900)} for n in range(1, 7)], PAST_THE_BUDGET)
    assert len(kept) == 6


def test_nothing_in_output_is_pruned(kept_of):
    kept, _ = kept_of(epochs(range(8)), Pruning(keep=1), place="output")
    assert len(kept) == 8
