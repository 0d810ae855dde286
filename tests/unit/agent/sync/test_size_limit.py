"""Which found files are left out when there are too many of them, or they are too large."""

import os

import pytest

from agent.core.transfer.manifest import Entry
from agent.core.transfer.scan import Source
from agent.sync.finder import Scan
from agent.sync.notices import Notices
from agent.sync.size_limit import groups_to_leave
from tests.support.bare_job import tree_of
from tests.support.memory_store import MemoryStore
from tests.support.simulated_pod import SUCCEEDED, SimulatedPod


@pytest.fixture
def pod(tmp_path):
    pod = SimulatedPod(tmp_path, MemoryStore())
    pod.max_found_bytes = 1000
    return pod.start()


def fill(pod, sizes):
    pod.write({f"project/{path}": bytes(size) for path, size in sizes.items()})


def kept_and_warning(pod):
    assert pod.finish(SUCCEEDED) == []
    assert pod.engine.ledger.outcome == SUCCEEDED
    (warning,) = pod.warnings.values()
    return set(tree_of(pod.fetch())), warning


def test_past_max_size_the_largest_folders_are_left_and_named_but_no_save(pod):
    hub_note = "hub/.cache/huggingface/download/model.safetensors.metadata"
    downloads = ["hf/models--bert/snapshots/1/model.safetensors", "base/resnet.pth"]
    fill(pod, {f"unpacked/part{n}.rec": 700 for n in range(3)} | {"second/a.rec": 900})
    fill(pod, {"plots/loss.png": 300, "score.txt": 1, "out/ckpt.pt": 3000})
    fill(pod, dict.fromkeys([*downloads, "hub/model.safetensors"], 2000) | {hub_note: 1})
    os.utime(pod.disk / "project/base/resnet.pth", (0, 0))  # as an archive would date it
    pod.write({"output/declared.rec": bytes(3000)})

    kept, warning = kept_and_warning(pod)

    assert kept - {hub_note} == {"plots/loss.png", "score.txt", "out/ckpt.pt", "declared.rec"}
    assert all(name in warning for name in ("unpacked/", "second/", "hf/", "base/", "hub/"))
    assert "max_size" in warning


def test_small_results_do_not_go_with_the_large_files_beside_them(pod):
    fill(pod, {"train.csv": 2000, "test.csv": 2000, "scores.csv": 1})
    fill(pod, {f"part{n}.csv": 600 for n in range(3)})
    fill(pod, {"outputs/day/time/cache/a": 2000, "outputs/day/time/result.json": 1})

    kept, warning = kept_and_warning(pod)

    assert kept == {"scores.csv", "outputs/day/time/result.json"}
    assert all(name in warning for name in ("train.csv", "test.csv", "part*.csv", "time/cache/"))


@pytest.mark.parametrize(("images", "is_left"), [(19_998, False), (20_001, True)])
def test_the_limit_is_20_000_files(images, is_left):
    paths = [*(f"project/images/{n}.jpg" for n in range(images)), "project/score.txt"]
    loose = [Source("", Entry(path), (0, 0, 0, 0)) for path in paths]
    left_out, warnings = groups_to_leave(loose, ["project/out/model.pt"], 1000, {}), {}

    Notices(warnings.__setitem__).of_scan(Scan(left_out=left_out), 1000)

    assert ("images/ (0 bytes in 20,001 files)" in warnings["not_saved_for_size"]) == is_left
    assert len(left_out) == is_left


def test_a_folder_of_too_many_files_is_left_and_named(pod, monkeypatch):
    monkeypatch.setattr("agent.sync.size_limit.MAX_FILES", 20)
    fill(pod, {f"images/{n}.jpg": 0 for n in range(21)} | {"out/model.pt": 1, "score.txt": 1})

    kept, warning = kept_and_warning(pod)

    assert kept == {"out/model.pt", "score.txt"}
    assert "images/ (0 bytes in 21 files)" in warning
