"""A torn save never replaces a good one or reaches a resumed run, and is stored all the same."""

import os
import shutil
import sqlite3

import pytest

from agent.core.errors import TransferError
from agent.core.records.model import Reason
from agent.core.records.run import Outcome
from agent.core.results.manifests import read_inventory
from tests.support.bare_job import tree_of
from tests.support.memory_store import MemoryStore
from tests.support.save_formats import array, safetensors, trainer, without, zipped
from tests.support.simulated_pod import KILLED, SUCCEEDED, SimulatedPod
from tests.support.trees import facts_of, noise

PLACES = ["checkpoints", "output", "project/out", "elsewhere"]


class Saves:
    """One folder of a pod, to which a job saves."""

    def __init__(self, pod, folder):
        self.pod, self.folder, self.root = pod, folder, pod.disk / folder

    def write(self, files):
        self.pod.write({f"{self.folder}/{path}": data for path, data in files.items()})

    def save(self, files):
        self.write(files)
        self.pod.wait(5)

    def hold_open(self, *names):
        self.pod.open = {f"{self.folder}/{name}" for name in names}

    def resumed(self):
        """A run on another host, which leaves the store as it was."""
        objects = dict(self.pod.store.objects)
        try:
            return self.pod.successor(self.pod.disk.parent / "next").start(wipe_disk=True)
        finally:
            self.pod.store.objects = objects

    def restored(self):
        return tree_of(self.resumed().disk / self.folder)

    def fetched(self):
        root = self.pod.fetch(checkpoints=self.folder == "checkpoints")
        return tree_of(root / {"project/out": "out", "elsewhere": "elsewhere"}.get(self.folder, ""))


@pytest.fixture
def pod(tmp_path):
    return SimulatedPod(tmp_path, MemoryStore()).start()


@pytest.fixture
def saves(pod):
    return Saves(pod, "checkpoints")


@pytest.fixture(params=PLACES)
def anywhere(pod, request):
    return Saves(pod, request.param)


DCP = {"ckpt/__0_0.distcp": b"one", "ckpt/__1_0.distcp": b"one", "ckpt/.metadata": b"m"}
DEEPSPEED = {"global_step1/mp_model_states.pt": zipped(1), "latest": b"global_step1"}
WITH_STEP = {"model.pt": zipped(1), "optimizer.pt": zipped(1), "state.json": b"1"}
TORN = {
    "torch.save in place": ({"model.pt": zipped(1)}, {"model.pt": zipped(2)[:150]}),
    "emptied by opening": ({"model.pt": zipped(1)}, {"model.pt": b""}),
    "short safetensors": (
        {"m.safetensors": safetensors(1)},
        {"m.safetensors": safetensors(2)[:-1]},
    ),
    "a short array": ({"weights.npy": array(1)}, {"weights.npy": array(2)[:-1]}),
    "a pickle a tenth its size": ({"model.pkl": noise(500)}, {"model.pkl": noise(50)}),
    "one of two files": ({"a.pt": zipped(1), "b.pt": zipped(1)}, {"a.pt": zipped(2)}),
    "all but the step": (WITH_STEP, {"model.pt": zipped(2), "optimizer.pt": zipped(2)}),
    "half of the step": (
        WITH_STEP,
        {"model.pt": zipped(2), "optimizer.pt": zipped(2), "state.json": b"{"},
    ),
    "the step of a torn first save": ({}, WITH_STEP | {"model.pt": zipped(1)[:99]}),
    "a step beside only the best": (
        {"best.pt": zipped(1)},
        {"last/model.pt": zipped(2)[:99], "last/state.json": b"2"},
    ),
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
    "a pointer to a torn first save": (
        {},
        {"global_step2/mp_model_states.pt": b"PK\3\4", "latest": b"global_step2"},
    ),
    "Orbax before its rename": (
        {"1/a": b"1", "1/_CHECKPOINT_METADATA": b"{}"},
        {"2.orbax-checkpoint-tmp-0/a": b"2"},
    ),
    "weights without their optimizer": (
        {"model/w.pt": zipped(1), "optimizer.pt": zipped(1)},
        {"model/w.pt": zipped(2), "optimizer.pt": zipped(2)[:99]},
    ),
    "a temporary name": (
        {"step_1/a.pt": zipped(1)},
        {"step_2/a.pt": zipped(2), "step_2/b.tmp": b""},
    ),
    "fewer files than before": (
        {"step_1/a.pt": zipped(1), "step_1/b.pt": zipped(1)},
        {"step_2/a.pt": zipped(2)},
    ),
    "a folder with only its settings": ({"best.pt": zipped(1)}, {"step_1/config.json": b"{}"}),
}


@pytest.mark.parametrize("case", TORN)
def test_a_torn_save_is_stored_and_stays_out_of_a_resumed_run(anywhere, case):
    good, torn = TORN[case]
    anywhere.save(good)
    assert anywhere.restored() == good
    anywhere.write(torn)
    anywhere.pod.wait(20, every_s=4)
    assert anywhere.restored() == good
    anywhere.pod.finish(KILLED)
    assert anywhere.restored() == good
    fetched = anywhere.fetched()
    for path, data in (good | torn).items():
        assert data in (fetched.get(path), fetched.get(f"{path}.torn"))


@pytest.mark.parametrize("case", TORN)
def test_a_restart_clears_a_torn_save_from_the_disk_and_nothing_from_the_store(anywhere, case):
    good, torn = TORN[case]
    anywhere.save(good)
    anywhere.write(torn)
    anywhere.pod.start()
    assert tree_of(anywhere.root) == good
    assert set(torn.values()) <= set(anywhere.fetched().values())


def test_fetch_gives_the_last_whole_state_under_the_name_and_the_torn_one_beside_it(pod):
    pod.save({"output/best.pt": zipped(1)})
    pod.write({"output/best.pt": zipped(2)[:99]})
    pod.finish(KILLED)
    expected = {"best.pt": zipped(1), "best.pt.torn": zipped(2)[:99]}
    assert tree_of(pod.fetch()) == pod.store.contents("models/A/run/") == expected


def test_half_a_rewrite_is_noticed_though_the_save_before_it_never_reached_the_store(saves):
    saves.save({"a.pt": zipped(1), "b.pt": zipped(1)})
    saves.pod.threads.delay_s = lambda task: 6
    saves.save({"a.pt": zipped(2), "b.pt": zipped(2)})
    saves.write({"a.pt": zipped(3)})
    saves.pod.wait(20)
    assert saves.restored() == {"a.pt": zipped(1), "b.pt": zipped(1)}


def test_a_resumed_job_that_is_cut_before_its_note_of_the_step_goes_back(anywhere):
    anywhere.save(WITH_STEP)
    resumed = Saves(anywhere.pod.successor().start(wipe_disk=True), anywhere.folder)
    resumed.write({"model.pt": zipped(2), "optimizer.pt": zipped(2)})
    resumed.pod.finish(KILLED)
    assert resumed.restored() == WITH_STEP


def test_an_open_file_holds_its_own_save_up_and_an_open_log_does_not(saves):
    saves.hold_open("state", "train.log", "metrics.jsonl")
    saves.save({"state": b"1", "train.log": b"line", "metrics.jsonl": b"{}"})
    assert "state" not in saves.restored()
    saves.hold_open("train.log", "metrics.jsonl")
    saves.pod.wait(5)
    assert saves.restored() == {"state": b"1", "train.log": b"line", "metrics.jsonl": b"{}"}


@pytest.mark.parametrize(
    ("name", "data"),
    [("eval.json", b""), ("args.json", b"{'lr': 1}"), ("loss.txt", b"1"), ("history.npy", b"x")],
)
def test_a_side_file_that_never_parses_or_closes_says_nothing_of_the_save(anywhere, name, data):
    anywhere.hold_open("loss.txt", "history.npy")
    anywhere.write({name: data})
    for step in range(5):
        anywhere.write({"last.pt.tmp": zipped(step)})
        (anywhere.root / "last.pt.tmp").replace(anywhere.root / "last.pt")
        anywhere.pod.wait(5)
    assert anywhere.restored()["last.pt"] == zipped(4)
    assert anywhere.fetched()[name] == data


def test_a_file_written_only_once_does_not_hold_later_saves_up(anywhere):
    anywhere.save({"once.pt": zipped(0), "last.pt": zipped(1)})
    for step in (2, 3):
        anywhere.save({"last.pt": zipped(step)})
    assert anywhere.restored() == {"once.pt": zipped(0), "last.pt": zipped(3)}


def test_after_a_kill_only_a_save_that_proves_itself_is_trusted_and_the_rest_is_kept_aside(saves):
    saves.save({"state.bin": b"1"})
    saves.write({"state.bin": b"2", **trainer(5)})
    saves.pod.finish(KILLED)
    assert saves.restored() == {"state.bin": b"1", **trainer(5)}
    (state,) = read_inventory(saves.pod.records).unproven["checkpoints"].data("checkpoints")
    assert saves.pod.store.get(state.key) == b"2"


def test_a_save_that_the_job_went_on_from_counts_after_a_kill(anywhere):
    anywhere.write({"ckpt_1.bin": noise(99, 1), "ckpt_2.bin": noise(99, 2)})
    anywhere.pod.finish(KILLED)
    assert anywhere.restored() == {"ckpt_1.bin": noise(99, 1)}


def test_a_report_that_stays_open_and_a_stale_temporary_file_hold_nothing_up(saves):
    saves.hold_open("metrics.json")
    saves.write({"old.tmp": b"x"})
    os.utime(saves.root / "old.tmp", (1, 1))
    saves.save({"model_1.pth": zipped(1), "metrics.json": b"{}\n{"})
    assert saves.restored().keys() == {"model_1.pth", "metrics.json"}


def test_a_numbered_file_beside_the_last_one_is_no_half_rewrite(anywhere):
    for step in (1, 2):
        anywhere.save({"last.pt": zipped(step), f"epoch_{step}.pt": zipped(step)})
    assert anywhere.restored()["last.pt"] == zipped(2)


@pytest.mark.parametrize("weights", ["last/w.pt", "ckpt_1.pt"])
def test_a_small_note_does_not_displace_deleted_weights(anywhere, weights):
    anywhere.save({weights: zipped(1), "note.json": b"1"})
    (anywhere.root / weights).unlink()
    for note in (b"2", b"3", b"4"):
        anywhere.save({"note.json": note})
    assert anywhere.restored()[weights] == zipped(1)


def test_a_ready_save_survives_the_next_one_being_cut(saves):
    saves.pod.threads.delay_s = lambda task: 600
    saves.save({"step_2.pt": zipped(2)})
    saves.write({"step_3.pt.tmp": b"PK"})
    saves.pod.finish(KILLED)
    assert saves.restored() == {"step_2.pt": zipped(2)}


def test_logs_and_settings_are_nothing_to_resume_from(pod):
    files = {"args.json": b"{}", "metrics.csv": b"1", "samples/1.png": b"picture"}
    for place in PLACES:
        Saves(pod, place).save(files)
    resumed = Saves(pod, "").resumed()
    assert resumed.restored == (False, "")
    assert tree_of(resumed.roots["checkpoints"]) == files
    assert tree_of(resumed.roots["project"]) == {}


def test_only_a_save_in_the_checkpoints_folder_counts_as_restored_checkpoints(anywhere):
    anywhere.save(trainer(9) | trainer(10))
    resumed = anywhere.resumed()
    assert resumed.restored.has_checkpoints == (anywhere.folder == "checkpoints")
    assert resumed.restored.last_save == str(resumed.disk / anywhere.folder / "checkpoint-10")


def test_newer_means_written_later_and_never_a_higher_number(anywhere):
    for number in range(5):
        anywhere.save({f"checkpoint_{number}/model.pt": zipped(number)})
    anywhere.pod.start(wipe_disk=True)
    for number in range(2):
        anywhere.save({f"checkpoint_{number}/model.pt": zipped(10 + number)})
    assert anywhere.resumed().restored.last_save.endswith("/checkpoint_1")
    assert anywhere.restored()["checkpoint_1/model.pt"] == zipped(11)


@pytest.mark.parametrize("wipe_disk", [False, True])
@pytest.mark.parametrize("weights", [safetensors(1), b"broken"], ids=["no marker", "broken"])
def test_a_restart_removes_no_save_from_the_store_though_none_looks_whole(
    anywhere, weights, wipe_disk
):
    files = {"config.json": b"{}", "model.safetensors": weights}
    both = {f"checkpoint-{n}/{name}": data for n in (100, 200) for name, data in files.items()}
    anywhere.write(both)
    anywhere.pod.wait(15, every_s=3)
    anywhere.pod.start(wipe_disk)
    assert anywhere.pod.finish(SUCCEEDED) == []
    assert anywhere.fetched() == both


def test_after_success_the_last_save_counts(saves):
    saves.write({"state": b"last"})
    saves.pod.finish(SUCCEEDED)
    assert saves.restored() == {"state": b"last"}


@pytest.mark.parametrize(
    ("open_at_signal", "exit_code", "kept"), [(False, 0, 2), (True, 0, 1), (False, 137, 1)]
)
def test_a_save_in_the_grace_period_counts_if_the_job_left_in_order(
    saves, open_at_signal, exit_code, kept
):
    saves.save({"model.bin": noise(99, 1)})
    if open_at_signal:
        saves.write({"model.bin": b"x"})
    saves.pod.engine.note_stop({str(saves.root / "model.bin")} if open_at_signal else set())
    saves.write({"model.bin": noise(99, 2)})
    saves.pod.finish(Outcome.failed(Reason.MAX_COST, exit_code=exit_code))
    assert saves.restored() == {"model.bin": noise(99, kept)}


@pytest.mark.parametrize("save", [trainer(1), {"model.pt": zipped(1), "optimizer.pt": zipped(1)}])
def test_an_emptied_or_half_deleted_save_displaces_nothing(anywhere, save):
    anywhere.save(save)
    (anywhere.root / next(iter(save))).unlink()
    anywhere.pod.wait(5)
    assert anywhere.restored() == save
    shutil.rmtree(anywhere.root)
    anywhere.pod.wait(5)
    anywhere.pod.finish(KILLED)
    assert anywhere.restored() == save


def test_an_older_save_that_was_being_deleted_comes_back_whole_or_not_at_all(anywhere):
    anywhere.save(trainer(1))
    anywhere.write(trainer(2))
    (anywhere.root / "checkpoint-1/model.safetensors").unlink()
    anywhere.pod.finish(KILLED)
    assert anywhere.restored() == trainer(1) | trainer(2)


def test_only_what_changed_is_sent_and_dotfiles_links_and_mtimes_come_back(anywhere):
    anywhere.save({"step_1/w.pt": zipped(1, 2**21), "step_1/.hidden": b"1"})
    anywhere.write({"step_2/w.pt": b"new", "step_2/.hidden": b"2"})
    (anywhere.root / "last").symlink_to("step_2")
    anywhere.pod.store.bytes_put.clear()
    anywhere.pod.finish(SUCCEEDED)
    put = anywhere.pod.store.bytes_put
    assert sum(size for key, size in put.items() if not key.startswith("runs/")) == 4
    assert facts_of(anywhere.resumed().disk / anywhere.folder) == facts_of(anywhere.root)


def test_a_damaged_generation_gives_way_to_the_one_before(saves):
    saves.save({"state": b"one"})
    saves.save({"state": b"two"})
    generations, objects = saves.pod.engine.ledger.generations, saves.pod.store.objects
    newest, older = (generation.entries[0].key for generation in generations["checkpoints"])
    objects[newest] = b"bad", "another version"
    assert saves.restored() == {"state": b"one"}
    del saves.pod.store.objects[older]
    with pytest.raises(TransferError, match="damaged or gone"):
        saves.restored()


def test_saves_that_outpace_the_upload_are_copied_first(saves, monkeypatch):
    monkeypatch.setattr("agent.sync.plan.COPY_SAVES_BELOW_BYTES", 0)
    states = []

    def save_again_meanwhile(verb, key):
        if verb == "put" and key.startswith("checkpoints/"):
            states.append(zipped(len(states) + 1))
            saves.write({"last.pt": states[-1]})

    saves.pod.store.before = save_again_meanwhile
    saves.save({"last.pt": zipped(0)})
    assert saves.restored()["last.pt"] in states[:-1]


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
def test_an_open_database_is_one_consistent_copy_and_blocks_no_save(anywhere, journal_mode):
    anywhere.root.mkdir(exist_ok=True)
    database = sqlite3.connect(anywhere.root / "study.db", isolation_level=None)
    database.executescript(
        f"PRAGMA journal_mode={journal_mode}; PRAGMA cache_size=1; CREATE TABLE rows (trial, data);"
        "INSERT INTO rows VALUES (1, ''), (2, ''); BEGIN;"
        "INSERT INTO rows VALUES (3, zeroblob(200000))"
    )
    anywhere.hold_open("study.db", "study.db-wal", "study.db-journal")
    anywhere.save({"best.pt": zipped(1)})
    resumed = anywhere.resumed().disk / anywhere.folder
    assert sorted(os.listdir(resumed)) == ["best.pt", "study.db"]
    assert tree_of(resumed)["study.db"] == [(1, ""), (2, "")]
    database.execute("COMMIT")  # the copy took no lock that the job would meet
    database.close()
