"""When each kind of file reaches the store, at what cost, and when it leaves again."""

import os
import shutil

import pytest

from agent.core.errors import RefusedError, StoreError
from agent.core.transfer.hashing import CHUNK_BYTES
from tests.support.bare_job import tree_of
from tests.support.memory_store import MemoryStore
from tests.support.save_formats import trainer, zipped
from tests.support.simulated_pod import KILLED, SECRET, SUCCEEDED, SimulatedPod
from tests.support.trees import noise

PLAIN = "models/A/run/"
in_both = pytest.mark.parametrize("place", ["output", "project"])


@pytest.fixture
def pod(tmp_path):
    return SimulatedPod(tmp_path, MemoryStore()).start()


def fetched(pod):
    return tree_of(pod.fetch())


def bytes_sent(pod):
    return sum(size for key, size in pod.store.bytes_put.items() if key.startswith(PLAIN))


@in_both
@pytest.mark.parametrize("name", ["scores.txt", "train.log", "table.h5", "state"])
@pytest.mark.parametrize("appends", [True, False])
def test_a_file_that_is_open_and_never_quiet_is_stored_each_minute(pod, place, name, appends):
    pod.open = {f"{place}/{name}"}
    for second in range(5, 361, 5):
        pod.keep_writing(5, {f"{place}/{name}": b"%04d\n" % second}, append=appends)
        if second % 60 == 0:
            stored = fetched(pod)
            assert int(stored.get(f"{name}.torn", stored[name])[-5:]) > second - 60


def test_a_large_open_file_is_stored_less_often_and_holds_no_other_up(pod):
    pod.open = {"output/big.h5"}
    for second in range(0, 300, 5):
        pod.write({"output/big.h5": b"", "output/score": b"%d" % second})
        with (pod.disk / "output/big.h5").open("r+b") as file:
            file.write(b"%d" % second)
            file.truncate(2 * CHUNK_BYTES)
        pod.clock.touch(pod.disk / "output/big.h5")
        pod.wait(5, every_s=5)
    assert 2 <= bytes_sent(pod) // (2 * CHUNK_BYTES) <= 4
    assert int(pod.store.get(f"{PLAIN}score")) > 240


def test_an_upload_that_hangs_holds_no_other_file_up(pod):
    def hangs(task):
        return task.lane.endswith("large")

    pod.threads.delay_s = lambda task: 10**6 * hangs(task)
    pod.save({"output/video.mp4": bytes(CHUNK_BYTES + 1)})
    pod.save({"output/score": b"1", "project/ckpt.pt": zipped(1)})
    assert fetched(pod) == {"score": b"1", "ckpt.pt": zipped(1)}


@in_both
@pytest.mark.parametrize(("start", "line", "lines"), [(5_000_000, 600, 20), (0, 5000, 200)])
def test_a_file_that_is_appended_to_uploads_at_most_three_times_its_size(
    pod, place, start, line, lines
):
    pod.write({f"{place}/rows.csv": noise(start)})
    for number in range(lines):
        pod.keep_writing(15, {f"{place}/rows.csv": noise(line, number)}, append=True)
    whole = (pod.disk / place / "rows.csv").read_bytes()
    live = fetched(pod)["rows.csv"]
    assert whole.startswith(live)
    assert len(live) >= len(whole) - 4 * line  # a minute's worth

    pod.finish(SUCCEEDED)
    assert pod.store.contents(PLAIN) == {"rows.csv": whole}
    assert bytes_sent(pod) <= 3 * len(whole)


def test_a_table_that_is_rewritten_with_a_new_column_is_no_append(pod):
    for data in (noise(9000), noise(9000) + b"row", b"column" + noise(9000) + b"row"):
        pod.write({"project/metrics.csv": data})
        pod.wait(40, every_s=5)
        assert fetched(pod) == {"metrics.csv": data}


@in_both
def test_a_deleted_file_stays_until_a_newer_state_is_stored(pod, place):
    pod.save({f"{place}/best_1.pt": zipped(1), f"{place}/model": b"file"})
    for name in ("best_1.pt", "model"):
        (pod.disk / place / name).unlink()
    pod.write({f"{place}/best_2.pt": b"", f"{place}/run.log": b"a", f"{place}/model/w": b"inside"})
    pod.wait(20)
    assert fetched(pod).keys() == {"best_1.pt", "best_2.pt", "run.log", "model/w"}
    pod.write({f"{place}/best_2.pt": zipped(2)})
    pod.wait(70, every_s=5)
    assert fetched(pod).keys() == {"best_2.pt", "run.log", "model/w"}


@pytest.mark.parametrize(("outcome", "left"), [(KILLED, {"ckpt.pt"}), (SUCCEEDED, set())])
def test_the_last_save_is_deleted_with_the_jobs_only_at_exit_0(pod, outcome, left):
    pod.save({"project/backup/ckpt.pt": zipped(1)})
    shutil.rmtree(pod.disk / "project/backup")
    pod.wait(60, every_s=5)
    pod.finish(outcome)
    assert pod.store.contents(f"{PLAIN}backup/").keys() == left


def test_the_optimizer_that_a_job_strips_from_an_old_save_leaves_the_store(pod):
    for step in (1, 2):
        pod.save({f"project/{path}": data for path, data in trainer(step).items()})
    (pod.disk / "project/checkpoint-1/optimizer.pt").unlink()
    pod.wait(20)
    assert fetched(pod).keys() == (trainer(1) | trainer(2)).keys() - {"checkpoint-1/optimizer.pt"}


def test_the_last_save_goes_before_any_deletion(pod):
    pod.save({f"output/samples/{n}.png": b"%d" % n for n in range(50)})
    shutil.rmtree(pod.disk / "output/samples")
    pod.write({"checkpoints/last.pt": zipped(1)})
    verbs = []
    pod.store.before = lambda verb, key: verbs.append((verb, key.partition("/")[0]))
    pod.finish(SUCCEEDED)
    assert verbs.index(("put", "checkpoints")) < verbs.index(("delete", "models"))
    assert pod.store.contents(PLAIN) == {}


def test_at_the_end_found_files_go_last(pod):
    pod.write({"project/a.txt": b"1", "project/b.pt": zipped(1), "output/z": b"2"})
    pod.write({"checkpoints/last.pt": zipped(2)})
    keys = []
    pod.store.before = lambda verb, key: keys.append(key)
    pod.finish(SUCCEEDED)
    names = [key.removeprefix(PLAIN).partition("/")[0] for key in keys if key[:5] != "runs/"]
    assert names[:4] == ["z", "checkpoints", "b.pt", "a.txt"]


def test_in_a_full_store_found_files_make_room_for_a_declared_one_and_are_named(pod):
    pod.store.capacity = 3_000_000
    pod.save({"project/cache.blob": noise(2_000_000), "project/note.txt": b"small"})
    pod.write({"checkpoints/last.pt": zipped(1, 1_500_000)})
    pod.wait(30)
    assert tree_of(pod.fetch(checkpoints=True)) == {"last.pt": zipped(1, 1_500_000)}
    assert "cache.blob" in pod.warnings["store_is_full"]
    assert pod.finish(SUCCEEDED) == []
    assert "cache.blob" in pod.warnings["store_is_full"]
    assert fetched(pod) == {"note.txt": b"small"}
    assert tree_of(pod.fetch(checkpoints=True)) == {"last.pt": zipped(1, 1_500_000)}


@in_both
def test_a_save_that_finds_no_room_is_tried_again(pod, place):
    pod.store.capacity = 100_000
    pod.write({f"{place}/model.pt": zipped(1, 200_000)})
    with pytest.raises(StoreError, match=r"model\.pt"):
        pod.finish(SUCCEEDED)
    pod.store.capacity = 10**6
    pod.finish(SUCCEEDED)
    assert (fetched(pod), pod.warnings) == ({"model.pt": zipped(1, 200_000)}, {})


@pytest.mark.parametrize(("place", "declared"), [("output", ["{output}/bad"]), ("project", [])])
def test_a_file_that_the_store_refuses_is_named_at_once_and_delays_nothing(pod, place, declared):
    received = pod.store._received

    def refuse_its_bytes(key, body):
        if (data := received(key, body)) == b"refused":
            raise RefusedError("It looks like a virus.")
        return data

    pod.store._received = refuse_its_bytes
    pod.save({f"{place}/bad": b"refused", f"{place}/good": b"1", f"{place}/ckpt.pt": zipped(1)})
    assert "bad (The store refuses it" in pod.warnings["not_saved"]
    assert pod.finish(SUCCEEDED) == declared
    assert fetched(pod) == {"good": b"1", "ckpt.pt": zipped(1)}
    assert pod.successor(pod.disk.parent / "next").start().restored.last_save.endswith("ckpt.pt")


def test_a_pipe_is_named_and_never_opened(pod):
    os.mkfifo(pod.disk / "project/queue")
    pod.save({"project/good": b"1"})
    pod.finish(SUCCEEDED)
    assert "queue (It is a pipe" in pod.warnings["not_saved"]
    assert fetched(pod) == {"good": b"1"}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_private_file_that_the_command_wrote_is_left_and_named(tmp_path, restarts):
    pod = SimulatedPod(tmp_path, MemoryStore())
    pod.source = {".env.by_setup": b"old", ".env.changed": b"old"}
    pod.rules.is_excluded = lambda path: path == ".env.excluded"
    pod.start()
    written = ["out/.envelope.npy", ".env.changed", ".env.excluded", ".ssh/id", "envelope.txt"]
    pod.save({f"project/{path}": b"new" for path in written} | {"output/.env_stats.json": b"1"})
    if restarts:
        pod.start()

    assert pod.finish(SUCCEEDED) == []
    assert "often hold keys: .env.changed, out/.envelope.npy. To" in pod.warnings["private_name"]
    assert fetched(pod) == {"envelope.txt": b"new", ".env_stats.json": b"1"}


def test_no_state_of_a_found_file_with_a_secret_reaches_the_store(pod):
    pod.save({"project/out/args.json": b'"%s"' % SECRET, "project/out/ckpt.pt": zipped(1)})
    pod.write({"project/train.log": noise(9000)})
    pod.wait(40, every_s=5)
    pod.write({"project/train.log": SECRET}, append=True)
    pod.wait(40, every_s=5)
    pod.finish(SUCCEEDED)
    assert not any(SECRET in data for data in pod.store.contents().values())
    assert "out/args.json, train.log" in pod.warnings["holds_a_secret"]
    assert fetched(pod) == {"out/ckpt.pt": zipped(1), "train.log": noise(9000)}


def test_an_output_that_is_newer_than_its_record_can_still_be_fetched(pod):
    pod.save({"output/score": b"1"})
    pod.store.objects[f"{PLAIN}score"] = b"22", "written just before the host was lost"
    assert fetched(pod) == {"score": b"22"}
