"""A torn checkpoint never replaces a good one or reaches a resumed run."""

import io
import json
import os
import shutil
import struct
import time
import zipfile

import pytest

from agent.errors import TransferError
from agent.records import Outcome, RunRecords
from agent.store.directory import DirectoryStore
from agent.store.hash_cache import HashCache
from agent.store.progress import Progress
from agent.sync import readiness
from agent.sync.checkpoints import CheckpointSync
from agent.sync.formats import Verdict
from agent.sync.outputs import OutputSync, pull_outputs, read_outputs
from agent.workspace import Workspace
from tests.support.trees import facts_of, make_tree, noise
from tests.support.user import files_of

KILLED = Outcome("failed", "signal", exit_code=137)
SUCCEEDED = Outcome("succeeded", exit_code=0)


def zipped(step):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(zipfile.ZipInfo("data.pkl"), noise(200, step))
    return archive.getvalue()


def safetensors(step):
    header = json.dumps({"w": {"data_offsets": [0, 100]}, "__metadata__": {}}).encode()
    return struct.pack("<Q", len(header)) + header + noise(100, step)


def trainer(step, **state):
    files = {
        "model.safetensors": safetensors(step),
        "training_args.bin": zipped(0),
        "optimizer.pt": zipped(step),
        "trainer_state.json": json.dumps({"global_step": step, **state}).encode(),
    }
    return {f"checkpoint-{step}/{name}": data for name, data in files.items()}


class Pod:
    def __init__(self, directory):
        self.directory = directory
        self.records = RunRecords(DirectoryStore(directory / "store"), "run")
        self.workspace = Workspace(directory / "work", "run")
        self.workspace.create()
        self.root = self.workspace.checkpoints
        self.sync = CheckpointSync(self.records, self.workspace, keep=3)
        self.open = set()

    def write(self, files):
        time.sleep(0.01)  # a tick of the file system's clock
        make_tree(self.root, files)

    def watch(self):
        for _ in range(3):
            self.sync.tick(lambda: {str(self.root / name) for name in self.open}, Progress())
            time.sleep(0.02)

    def save(self, files):
        self.write(files)
        self.watch()

    def restored(self):
        elsewhere = Workspace(self.directory / "elsewhere", "run")
        CheckpointSync(self.records, elsewhere, keep=3).restore([], Progress())
        return files_of(elsewhere.checkpoints)


@pytest.fixture
def pod(tmp_path, monkeypatch):
    for verdict in (Verdict.UNKNOWN, Verdict.SOUND, Verdict.MARKED):
        monkeypatch.setitem(readiness.QUIET_S, verdict, 0.01)
    return Pod(tmp_path)


def without(files, ending):
    return {name: data for name, data in files.items() if not name.endswith(ending)}


DCP = {"ckpt/__0_0.distcp": b"one", "ckpt/__1_0.distcp": b"one", "ckpt/.metadata": b"m"}
DEEPSPEED = {"global_step1/mp_model_states.pt": zipped(1), "latest": b"global_step1"}
TORN = {
    "torch.save in place": ({"model.pt": zipped(1)}, {"model.pt": zipped(2)[:150]}),
    "emptied by opening": ({"model.pt": zipped(1)}, {"model.pt": b""}),
    "short safetensors": (
        {"m.safetensors": safetensors(1)},
        {"m.safetensors": safetensors(2)[:-1]},
    ),
    "one of two files": ({"a.pt": zipped(1), "b.pt": zipped(1)}, {"a.pt": zipped(2)}),
    "Trainer with no state": (trainer(1), without(trainer(2), "state.json")),
    "Trainer with half a state": (
        trainer(1),
        trainer(2) | {"checkpoint-2/trainer_state.json": b"{"},
    ),
    "Trainer's first save": ({}, without(trainer(1), "state.json")),
    "a shard under the old marker": (
        DCP,
        {"ckpt/__0_0.distcp": b"two", "ckpt/__1_0.distcp": b"two"},
    ),
    "an empty shard": ({}, DCP | {"ckpt/__1_0.distcp": b""}),
    "DeepSpeed's pointer first": (
        DEEPSPEED,
        {"global_step2/mp_model_states.pt": b"PK\3\4", "latest": b"global_step2"},
    ),
    "Orbax before its rename": ({"1/a": b"1"}, {"2.orbax-checkpoint-tmp-0/a": b"2"}),
    "weights without their optimizer": (
        {"model/w.pt": zipped(1), "optimizer.pt": zipped(1)},
        {"model/w.pt": zipped(2), "optimizer.pt": zipped(2)[:99]},
    ),
    "a temporary name": ({"step_1/a": b"1"}, {"step_2/a": b"2", "step_2/b.tmp": b""}),
    "fewer files than before": ({"step_1/a": b"1", "step_1/b": b"1"}, {"step_2/a": b"2"}),
}


@pytest.mark.parametrize("case", TORN)
def test_a_torn_save_stays_out_however_quiet_it_is(pod, case):
    good, torn = TORN[case]
    pod.save(good)
    assert pod.restored() == good
    pod.save(torn)
    assert pod.restored() == good
    pod.sync.finish(KILLED, Progress())
    assert pod.restored() == good
    CheckpointSync(pod.records, pod.workspace, keep=3).finish(None, Progress())  # after a restart
    assert pod.restored() == good


def test_an_open_file_holds_its_checkpoint_up_and_an_open_log_does_not(pod):
    pod.open = {"state", "train.log", "metrics.jsonl"}
    pod.save({"state": b"1", "train.log": b"line", "metrics.jsonl": b"{}"})
    assert "state" not in pod.restored()
    pod.open.remove("state")
    pod.watch()
    assert pod.restored() == {"state": b"1", "train.log": b"line", "metrics.jsonl": b"{}"}


def test_a_file_written_only_once_does_not_hold_later_saves_up(pod):
    pod.save({"once.pt": zipped(0), "last.pt": zipped(1)})
    for step in (2, 3):
        pod.save({"last.pt": zipped(step)})
    assert pod.restored() == {"once.pt": zipped(0), "last.pt": zipped(3)}


def test_after_a_kill_only_a_marked_save_is_trusted_and_the_rest_is_kept_aside(pod):
    pod.save({"state": b"1"})
    pod.write({"state": b"2", **trainer(5)})
    pod.sync.finish(KILLED, Progress())
    assert pod.restored() == {"state": b"1", **trainer(5)}
    (state,) = pod.sync.record.unproven.units[""]
    assert pod.records.store.get(state.key) == b"2"


def test_a_report_that_stays_open_and_a_stale_temporary_file_hold_nothing_up(pod):
    pod.open = {"metrics.json"}
    pod.write({"old.tmp": b"x"})
    os.utime(pod.root / "old.tmp", (1, 1))
    pod.save({"model_1.pth": zipped(1), "metrics.json": b"{}\n{"})
    assert pod.restored().keys() == {"model_1.pth", "metrics.json"}


def test_a_numbered_file_beside_the_last_one_is_no_half_rewrite(pod):
    for step in (1, 2):
        pod.save({"last.pt": zipped(step), f"epoch_{step}.pt": zipped(step)})
    assert pod.restored()["last.pt"] == zipped(2)


@pytest.mark.parametrize("weights", ["last/w.pt", "ckpt_1.pt"])
def test_a_small_note_does_not_displace_deleted_weights(pod, weights):
    pod.save({weights: zipped(1), "note.json": b"1"})
    (pod.root / weights).unlink()
    for note in (b"2", b"3", b"4"):
        pod.save({"note.json": note})
    assert pod.restored()[weights] == zipped(1)


def test_a_ready_save_survives_the_next_one_being_cut(pod):
    pod.write({"step_2.pt": zipped(2)})
    for _ in range(2):  # judged, but the store is slow
        pod.sync._readiness.ready_now(pod.sync.scan(), set)
        time.sleep(0.02)
    pod.write({"step_3.pt.tmp": b"PK"})
    pod.sync.finish(KILLED, Progress())
    assert pod.restored() == {"step_2.pt": zipped(2)}


def test_logs_and_settings_come_back_but_are_nothing_to_resume_from(pod):
    pod.save({"args.json": b"{}", "metrics.csv": b"1"})
    assert not pod.sync.restore([], Progress())
    assert files_of(pod.root).keys() == {"args.json", "metrics.csv"}


def test_saves_kept_for_their_score_are_never_pruned(pod):
    pod.save({f"epoch={n}-loss=0.{n}.ckpt": zipped(n) for n in range(5)})
    assert len(pod.restored()) == 5


def test_after_success_the_last_save_counts(pod):
    pod.write({"state": b"last"})
    pod.sync.finish(SUCCEEDED, Progress())
    assert pod.restored() == {"state": b"last"}


@pytest.mark.parametrize(
    ("open_at_signal", "exit_code", "kept"), [(False, 0, 2), (True, 0, 1), (False, 137, 1)]
)
def test_a_save_in_the_grace_period_counts_if_the_job_left_in_order(
    pod, open_at_signal, exit_code, kept
):
    pod.save({"model.pt": zipped(1)})
    if open_at_signal:
        pod.write({"model.pt": b"PK"})
    pod.sync.note_stop({str(pod.root / "model.pt")} if open_at_signal else set())
    pod.write({"model.pt": zipped(2)})
    pod.sync.finish(Outcome("failed", "max_cost", exit_code=exit_code), Progress())
    assert pod.restored() == {"model.pt": zipped(kept)}


def test_an_emptied_or_half_deleted_directory_displaces_nothing(pod):
    pod.save(trainer(1))
    (pod.root / "checkpoint-1/optimizer.pt").unlink()
    pod.watch()
    shutil.rmtree(pod.root / "checkpoint-1")
    pod.watch()
    pod.sync.finish(SUCCEEDED, Progress())
    assert pod.restored() == trainer(1)


def test_old_saves_are_pruned_but_not_the_best_or_one_that_is_linked(pod):
    best = {"best_model_checkpoint": "/anywhere/checkpoint-1"}
    for step in range(1, 10):
        pod.save(trainer(step, **best) | {f"epoch={step}.ckpt": zipped(step)})
        if step == 2:
            (pod.root / "last.ckpt").symlink_to("epoch=2.ckpt")
    assert {name.partition("/")[0] for name in pod.restored()} == {
        *(f"checkpoint-{step}" for step in (1, 7, 8, 9)),
        *(f"epoch={step}.ckpt" for step in (2, 7, 8, 9)),
        "last.ckpt",
    }
    stored = {item.key for item in pod.records.store.walk("checkpoints") if item.size}
    assert stored == pod.sync.record.keys - {""}
    assert len(pod.sync.record.generations) == 2


def test_only_what_changed_is_sent_and_mtimes_come_back(pod):
    pod.save({"step_1/w": noise(2**21), "step_1/.hidden": b"1"})
    pod.write({"step_2/w": b"new", "step_2/.hidden": b"2"})
    progress = Progress()
    pod.sync.finish(SUCCEEDED, progress)
    assert progress.moved_bytes == 4
    pod.restored()
    assert facts_of(pod.directory / "elsewhere/run/checkpoints") == facts_of(pod.root)


def test_a_damaged_generation_gives_way_to_the_one_before_and_leftovers_go(pod):
    pod.save({"state": b"one"})
    pod.save({"state": b"two"})
    make_tree(pod.directory / "elsewhere/run/checkpoints", {"checkpoint-99/torn": b""})
    newest, older = (generation.entries[0].key for generation in pod.sync.record.generations)
    (pod.directory / "store" / newest).write_bytes(b"bad")
    assert pod.restored() == {"state": b"one"}
    (pod.directory / "store" / older).unlink()
    with pytest.raises(TransferError, match="damaged or gone"):
        pod.restored()


def test_saves_that_outpace_the_upload_are_copied_first(pod, monkeypatch):
    put, saves = pod.records.store.put, []

    def save_again_meanwhile(key, body, size):
        if key.startswith("checkpoints/"):
            saves.append(b"%d" % (len(saves) + 1))
            pod.write({"state": saves[-1]})
        return put(key, body, size)

    monkeypatch.setattr(pod.records.store, "put", save_again_meanwhile)
    pod.save({"state": b"0"})
    pod.watch()
    assert pod.restored()["state"] in saves[:-1]


@pytest.fixture
def outputs(pod, monkeypatch):
    monkeypatch.setattr("agent.sync.outputs.MIN_GAP_S", 0)
    monkeypatch.setattr("agent.sync.outputs.MAX_DUTY", 1e9)
    monkeypatch.setattr("agent.sync.outputs.QUIET_S", 0)
    return OutputSync(pod.records, pod.workspace, "A")


def test_outputs_sync_whole_and_a_torn_one_never_replaces_its_last_state(pod, outputs):
    out, stored = pod.workspace.output, pod.directory / "store/models/A/run"
    make_tree(out, {"best.pt": zipped(1), "open.bin": b"half", "run.log": b"a", "old": b"1"})
    outputs.tick(lambda: {str(out / "open.bin"), str(out / "run.log")}, Progress())
    assert files_of(stored) == {"best.pt": zipped(1), "run.log": b"a", "old": b"1"}

    (out / "old").unlink()
    make_tree(out, {"best.pt": zipped(2)[:99]})
    outputs.tick(set, Progress())
    outputs.finish(KILLED, Progress())
    assert files_of(stored)["best.pt"] == zipped(1)
    assert files_of(stored)["best.pt.torn"] == zipped(2)[:99]


def test_a_deleted_output_stays_until_its_successor_is_stored(pod, outputs):
    out, stored = pod.workspace.output, pod.directory / "store/models/A/run"
    make_tree(out, {"best_1.pt": zipped(1), "model": b"file"})
    outputs.tick(set, Progress())
    for name in ("best_1.pt", "model"):
        (out / name).unlink()
    make_tree(out, {"best_2.pt": b"", "run.log": b"a", "model/w": b"inside"})
    outputs.tick(set, Progress())
    assert files_of(stored).keys() == {"best_1.pt", "run.log", "model/w"}
    make_tree(out, {"best_2.pt": zipped(2)})
    outputs.tick(set, Progress())
    assert files_of(stored).keys() == {"best_2.pt", "run.log", "model/w"}


def test_a_restart_mends_a_torn_output_and_drops_a_half_synced_checkpoint(pod, outputs):
    out = pod.workspace.output
    make_tree(out, {"model.pkl": noise(500), **without(trainer(2), "state.json")})
    outputs.tick(set, Progress())
    time.sleep(0.01)
    make_tree(out, {"model.pkl": noise(50)})
    outputs.mend(Progress())
    assert (out / "model.pkl").read_bytes() == noise(500)
    shutil.rmtree(out)
    outputs.restore(None, Progress())
    assert files_of(out) == {"model.pkl": noise(500)}


def test_an_output_that_is_newer_than_its_manifest_can_still_be_fetched(pod, outputs, tmp_path):
    make_tree(pod.workspace.output, {"score": b"1"})
    outputs.tick(set, Progress())
    (pod.directory / "store/models/A/run/score").write_bytes(b"22")
    progress = Progress()
    pull_outputs(
        pod.records.store, read_outputs(pod.records), tmp_path / "got", progress, HashCache()
    )
    assert (progress.failed, files_of(tmp_path / "got")) == ({}, {"score": b"22"})
