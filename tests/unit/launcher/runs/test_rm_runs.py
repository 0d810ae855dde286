"""`rm` of whole runs and groups, and `ls --by`."""

import contextlib
import itertools
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import MayflyError, StoreFullError
from agent.core.records.metrics_summary import Summary
from agent.core.results.inventory import Inventory, Kept
from agent.core.results.manifests import read_inventory
from agent.core.store.base import put_bytes, save
from agent.core.transfer.hashing import hash_bytes
from agent.core.transfer.manifest import Entry, read_entries
from launcher.api import Mayfly
from launcher.base.errors import ConfigError, ProviderError
from launcher.files.holds import HOLDS, Hold
from launcher.runs import keepers
from launcher.runs.fleet import Fleet
from launcher.runs.rm_marks import REMOVED
from launcher.views.files import removal_question
from tests.support.interleaving import at_once
from tests.support.simulated_agent import FAILED, SUCCEEDED

DAY_S = 86400
SMALL_RECORDS = {"launch.json", "result.json", "state.json"}


@pytest.fixture
def mayfly(world, monkeypatch):
    """Each call gives a new client, as the next command would have."""
    monkeypatch.setattr(ThreadPoolExecutor, "submit", at_once)
    world.configure('pod.provider = "runpod"\nimage.reference = "127.0.0.1:9/job:1"')

    def client():
        made = Mayfly(world.root / "launcher.toml", reporter=world.reporter)
        made.fleet = Fleet(made.project, world.clock, world.store, world.providers)
        return made

    return client


def stored(world, path, key):
    data = path.encode() * 20
    put_bytes(world.store, key, data)
    return Entry(path, size=len(data), hash=hash_bytes(data), key=key)


def end(world, run, outcome=SUCCEEDED, score=None, borrows=None):
    """Stores a result, a checkpoint and a log. It may also point at all of an earlier attempt's."""
    name = run.run_id[-6:]
    entries = [
        stored(world, f"output/{name}.txt", f"models/{run.model}/{run.run_id}/{name}.txt"),
        stored(world, f"checkpoints/{name}.txt", f"checkpoints/{run.run_id}/.mayfly/objects/1"),
    ]
    earlier = read_inventory(world.fleet.records(borrows.run_id)).files if borrows else []
    inventory = Inventory(files=[*map(Kept, entries), *earlier], outcome=outcome)
    save(world.store, layout.inventory(run.run_id), inventory)
    put_bytes(world.store, layout.log_segment(run.run_id, 1), b"a line\n")
    world.clock.sleep(10)
    world.agent(run).finish(outcome)
    if score is not None:
        summary = Summary(score=score, score_metric="loss", goal="min")
        world.fleet.records(run.run_id).write(replace(world.agent(run).result, metrics=summary))
    return run


def ended(world, model="A", outcome=SUCCEEDED, **flags):
    return end(world, world.spawn(model, **flags), outcome)


def sweep(world, group="g", **scores):
    runs = world.spawn_all(*scores, group=group)
    return [end(world, run, score=scores[run.model]) for run in runs]


def resumed(world, mayfly, run):
    world.clock.sleep(1)
    (later,) = mayfly().resume(run.run_id)
    return later


def taking(world, source, model="user"):
    config = (world.root / "launcher.toml").read_text()
    world.configure(f'{config}\nmodels.{model}.inputs.data = [{{ from = "{source}", to = "in" }}]')
    return world.spawn(model)


def left_of(world, run):
    """Its keys outside .mayfly/, with those of its records cut to their names."""
    keys = (key for key in world.store.objects if run.run_id in key and key[0] != ".")
    return {key.removeprefix(f"runs/{run.run_id}/") for key in keys}


def is_whole(world, run):
    inventory = read_inventory(world.fleet.records(run.run_id))
    own = {layout.record(run.run_id, "spec"), layout.log_segment(run.run_id, 1)}
    return bool(inventory) and own | inventory.keys <= world.store.objects.keys()


def listed(mayfly):
    return [run.model for run in mayfly().status(everything=True)]


def test_a_run_goes_from_all_four_folders_and_keeps_its_cost(world, mayfly):
    run, other = ended(world), ended(world, "B")
    before = world.fleet.statuses(world.fleet.run_ids())  # as another machine would cache it
    files = mayfly().rm(run)

    assert {entry.path.split("/")[0] for entry in files} == {
        "runs",
        "logs",
        "checkpoints",
        "models",
    }
    assert left_of(world, run) == SMALL_RECORDS
    assert is_whole(world, other)
    after = world.fleet.statuses(world.fleet.run_ids())
    assert [(r.removed, r.outputs_complete) for r in after] == [(True, False), (False, True)]
    assert [r.cost for r in after] == [r.cost for r in before]
    assert after[0].cost > 0
    assert mayfly().plan_rm(run).is_empty


def test_a_removed_run_is_hidden_and_its_id_says_why(world, mayfly):
    older = ended(world)
    best, second = sweep(world, A=1, B=2)
    mayfly().rm(best)

    assert listed(mayfly) == ["A", "B"]
    assert [run.run_id for run in mayfly().status("A")] == [older.run_id]
    assert [run.run_id for run in mayfly().best("g")] == [second.run_id]
    assert [each.run.run_id for each in mayfly().report_data("g")] == [second.run_id]
    for method in (Mayfly.status, Mayfly.fetch, Mayfly.logs, Mayfly.resume):
        with pytest.raises(ConfigError, match=f"{best.run_id} was removed"):
            method(mayfly(), best.run_id)
    _, inputs = world.fleet.records(taking(world, "run:A").run_id).spec().manifests
    assert all(older.run_id in e.key for e in read_entries(world.store, inputs) if e.key)
    with pytest.raises(ConfigError, match=f"{best.run_id} was removed"):
        taking(world, f"run:{best.run_id}", "other")


def test_a_path_wins_and_nothing_but_an_exact_name_counts(world, mayfly):
    (run,) = sweep(world, A=1)
    put_bytes(world.store, "g/file", b"1")
    with pytest.raises(ConfigError, match="g is a path"):
        mayfly().rm("g", keep_best=1)
    assert [entry.path for entry in mayfly().rm("g")] == ["g/file"]
    for word in ("A", run.run_id[-6:], "g/", "G"):
        with pytest.raises(MayflyError, match="Nothing is under"):
            mayfly().rm(word)
    assert is_whole(world, run)
    mayfly().rm("g")
    assert listed(mayfly) == []


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ((), {}),
        ((), {"keep_best": 1}),
        ((), {"checkpoints_only": True, "unused": True}),
        (([],), {"older_than_s": 0}),
        (("",), {"older_than_s": 0}),
        (("g",), {"keep_best": 0}),
        (("g",), {"older_than_s": -1}),
        (("g",), {"older_than_s": math.nan}),
        (("g",), {"older_than_s": "30d"}),
    ],
)
def test_a_request_that_is_unclear_deletes_nothing(world, mayfly, names, options):
    (run,) = sweep(world, A=1)
    with pytest.raises(ConfigError):
        mayfly().rm(*names, **options)
    assert is_whole(world, run)


def test_older_than_counts_from_the_end_and_stays_within_the_project(world, mayfly):
    (theirs,) = sweep(world, "theirs", T=1)
    records = world.fleet.records(theirs.run_id)
    records.write(replace(records.launch(), project="another"))
    ended(world, "old")
    slow = world.spawn("slow")
    world.clock.sleep(100)
    end(world, slow)
    mayfly().rm(older_than_s=50)
    assert listed(mayfly) == ["T", "slow"]
    with pytest.raises(MayflyError, match="project another has such a group"):
        mayfly().rm("theirs")


def test_keep_best_spares_the_best_and_all_that_it_cannot_rank(world, mayfly):
    runs = world.spawn_all(*"ABCDEF", group="g")
    for run, score in zip(runs, (3, 1, 2, None), strict=False):
        end(world, run, score=score)
    end(world, runs[4], FAILED, score=0)
    removal = mayfly().plan_rm("g", keep_best=2)
    assert "no score" in removal.kept[runs[3].run_id].why
    removal.carry_out()
    assert listed(mayfly) == ["B", "C", "D", "F"]


def test_keep_best_refuses_a_group_with_no_winner(world, mayfly):
    sweep(world, A=None, B=None)
    sweep(world, "h", C=1, D=2)
    with pytest.raises(MayflyError, match="g cannot be ranked"):
        mayfly().rm("g", "h", keep_best=1)
    mayfly().rm(older_than_s=0, keep_best=1)
    assert listed(mayfly) == ["A", "B", "C"]


def test_keep_best_keeps_the_earlier_attempts_of_a_winner(world, mayfly):
    first, loser = world.spawn_all("A", "B", group="g")
    end(world, first, FAILED, score=9)
    end(world, loser, score=2)
    end(world, resumed(world, mayfly, first), score=1, borrows=first)
    mayfly().rm("g", keep_best=1)
    assert listed(mayfly) == ["A", "A"]


def test_checkpoints_only_leaves_the_results_and_stops_a_resume_before_it_rents(world, mayfly):
    run = ended(world, outcome=FAILED)
    before = left_of(world, run)
    mayfly().rm(run, checkpoints_only=True)
    assert before - left_of(world, run) == {f"checkpoints/{run.run_id}/.mayfly/objects/1"}
    (status,) = mayfly().status("A")
    assert (status.checkpoints_removed, status.outputs_complete) == (True, True)
    assert mayfly().fetch("A", world.root / "got").complete
    for attempt in (lambda: mayfly().fetch("A", checkpoints=True), lambda: mayfly().resume("A")):
        with pytest.raises(ConfigError, match=r"checkpoints of .* were removed"):
            attempt()
    assert len(world.cloud.made) == 1
    assert mayfly().plan_rm(run, checkpoints_only=True).is_empty


def test_a_run_stays_while_it_may_have_a_pod(world, mayfly):
    world.cloud.pods_can_end_themselves = False
    run = world.spawn()
    for said, next_step in (("has not ended", lambda: end(world, run)), ("still has a pod", None)):
        with pytest.raises(MayflyError, match=said):
            mayfly().rm(run, force=True)
        (next_step or world.pod(run).delete)()
    for method in ("pods", "get"):
        world.cloud.fail(method, ProviderError("No answer."))
    with pytest.raises(MayflyError, match=r"cannot be asked.*--force"):
        mayfly().rm(run)
    assert is_whole(world, run)
    mayfly().rm(run, force=True)
    assert left_of(world, run) == SMALL_RECORDS


def test_a_spec_that_cannot_be_read_stops_it(world, mayfly):
    run, other = ended(world), ended(world, "B")
    put_bytes(world.store, layout.record(other.run_id, "spec"), b"{torn")
    with pytest.raises(MayflyError, match=f"{other.run_id} needs is not known"):
        mayfly().rm(run)
    assert is_whole(world, run)


def test_an_earlier_attempt_leaves_its_files_to_the_later_one_until_that_goes(world, mayfly):
    first = ended(world, outcome=FAILED)
    second = resumed(world, mayfly, first)
    with pytest.raises(MayflyError, match=f"{second.run_id} goes on from it"):
        mayfly().rm(first)
    end(world, second, borrows=first)
    mayfly().rm(first)
    world.clock.sleep(DAY_S)
    mayfly().rm(unused=True)
    assert is_whole(world, second)
    assert world.store.contents(f"logs/{first.run_id}") == {}
    assert mayfly().status("A")[0].total_cost > mayfly().status("A")[0].cost
    mayfly().rm(second)
    assert world.store.contents("models") == world.store.contents("checkpoints") == {}


def test_an_attempt_that_stored_nothing_keeps_the_one_before_it_whole(world, mayfly):
    first = ended(world, outcome=FAILED)
    world.agent(resumed(world, mayfly, first)).finish(FAILED)
    with pytest.raises(MayflyError, match="goes on from it"):
        mayfly().rm(first)


def test_attempts_are_linked_even_if_the_first_ones_records_are_gone(world, mayfly):
    first = ended(world, outcome=FAILED)
    second = end(world, resumed(world, mayfly, first), FAILED)
    mayfly().rm(f"runs/{first.run_id}")
    third = end(world, resumed(world, mayfly, second), borrows=second)
    mayfly().rm(second)
    assert is_whole(world, third)


@pytest.mark.parametrize(
    ("source", "checkpoints_only"),
    [("run:A", False), ("store:models/A/{}", False), ("store:checkpoints/{}", True)],
)
def test_an_input_of_a_remaining_run_stays(world, mayfly, source, checkpoints_only):
    run = ended(world)
    user = end(world, taking(world, source.format(run.run_id)))
    for _ in ("read", "cached"):
        with pytest.raises(MayflyError, match=f"is an input of {user.run_id}"):
            mayfly().rm(run, checkpoints_only=checkpoints_only)
    mayfly().rm(run, user)
    assert listed(mayfly) == []


def test_a_stage_stays_for_a_queued_run(world, mayfly):
    config = (world.root / "launcher.toml").read_text()
    world.configure(f'{config}\ncommand = "go"\nmodels.A = {{}}\nmodels.B.after = ["A"]')
    first, queued = mayfly().spawn(["A", "B"])
    end(world, first)
    with pytest.raises(MayflyError, match=f"{queued.run_id} comes after it"):
        mayfly().rm(first)


def test_a_shared_pod_and_a_groups_marks_go_with_the_last_run(world, mayfly):
    runs = world.spawn_all("A", "B", group="g", pods=1, per_pod=2)
    for run in runs:
        end(world, run)
    world.clock.sleep(30)
    marks = [f"{layout.rungs('project', group)}/contest/value" for group in ("g", "g2")]
    for key in marks:
        put_bytes(world.store, key, b"\n")
    keepers.mark(world.fleet, "g", "once-1")
    pod = world.fleet.status(runs[0].shared_pod)

    mayfly().rm(runs[0])
    assert "spec.json" in left_of(world, pod)
    assert keepers.marked_groups(world.fleet) == {"g"}
    mayfly().rm(runs[1])
    assert left_of(world, pod) == SMALL_RECORDS
    assert keepers.marked_groups(world.fleet) == set()
    assert [key in world.store.objects for key in marks] == [False, True]


def test_it_looks_again_after_the_question(world, mayfly):
    taken, free, late = world.spawn_all("A", "B", "C", group="g")
    end(world, taken)
    end(world, free)
    removal = mayfly().plan_rm("g")
    end(world, late)
    taking(world, "run:A")
    removal.carry_out()
    assert [run.model for run in removal.runs] == ["B"]
    assert sorted(listed(mayfly)) == ["A", "C", "user"]
    assert f"{taken.run_id} stays after all" in world.reporter.text


def test_a_spawn_and_an_rm_that_overlap_never_give_a_run_an_empty_input(world, mayfly):
    run = ended(world)
    save(world.store, hold := f"{HOLDS}/upload-0.json", Hold(machine="elsewhere"))
    with pytest.raises(MayflyError, match="under way"):
        mayfly().rm(run)
    world.store.delete(hold)
    world.configure('models.B.inputs.data = ["run:A"]')
    planned = world.plan("B")
    mayfly().rm(run)
    with pytest.raises(ConfigError, match="was removed"):
        planned.go(await_start=True)
    assert len(world.cloud.made) == 1


class KilledError(Exception):
    """Nothing in the launcher catches it."""


@pytest.mark.parametrize("is_full", [False, True], ids=["with room", "full"])
@pytest.mark.parametrize("options", [{"unused": True}, {"checkpoints_only": True}], ids=str)
def test_killed_at_any_write_no_run_looks_whole_that_is_not_and_a_repeat_finishes(
    world, mayfly, monkeypatch, tmp_path, options, is_full
):
    first, single = (end(world, run, FAILED) for run in world.spawn_all("A", "B", group="g"))
    second = end(world, resumed(world, mayfly, first), borrows=first)
    runs, store = (first, second, single, ended(world, "stays")), world.store
    put_bytes(store, f"{layout.rungs('project', 'g')}/contest/value", b"\n")
    world.clock.sleep(DAY_S)
    start, endings = dict(store.objects), []
    if is_full:
        store.capacity = sum(map(len, store.contents().values())) - 1

    for last in itertools.count():
        monkeypatch.setenv("HOME", str(tmp_path / f"home-{last}"))
        store.objects, writes = dict(start), itertools.count()

        def die(verb, key, last=last, writes=writes):
            if next(writes) >= last and not key.startswith(HOLDS):
                raise KilledError

        store.before, was_killed = die, True
        with contextlib.suppress(KilledError):
            mayfly().rm("g", **options)
            was_killed = False
        store.before = lambda verb, key: None
        for run in mayfly().fleet.statuses([run.run_id for run in runs]):
            assert run.checkpoints_removed or is_whole(world, run), (last, run.run_id)
            assert run.removed or mayfly().fetch(run, tmp_path / f"{last}" / run.run_id).complete
        mayfly().rm("g", **options)
        endings.append({key for key in store.objects if not key.endswith(".resized")})
        if not was_killed:
            break

    assert last > 5
    assert all(keys == endings[-1] for keys in endings)
    assert is_whole(world, runs[-1])
    assert len(store.contents("checkpoints")) == 1


def test_a_store_that_stays_full_is_freed_and_marked_later(world, mayfly, monkeypatch, tmp_path):
    run = ended(world)
    world.store.capacity = 1
    with pytest.raises(StoreFullError, match=r"are deleted.*still too full"):
        mayfly().rm(run)
    assert world.store.contents("models") == world.store.contents(REMOVED) == {}
    assert listed(mayfly) == []
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("HOME", str(tmp_path / "elsewhere"))
        with pytest.raises(MayflyError):
            mayfly().fetch(run.run_id, tmp_path / "got")
    world.store.capacity = math.inf
    mayfly().rm(unused=True)
    monkeypatch.setenv("HOME", str(tmp_path / "elsewhere"))
    assert (listed(mayfly), left_of(world, run)) == ([], SMALL_RECORDS)


def test_unused_keeps_the_code_of_a_run_until_the_run_goes(world, mayfly):
    world.write("train.py", "first")
    run = ended(world)
    (manifest,) = world.fleet.records(run.run_id).spec().manifests
    code = {manifest, *(entry.key for entry in read_entries(world.store, manifest))}
    world.write("train.py", "second")
    world.write("launcher.toml", f"{(world.root / 'launcher.toml').read_text()}\n")
    ended(world, "B")
    world.clock.sleep(DAY_S)
    mayfly().rm(unused=True)
    assert code <= world.store.objects.keys()
    mayfly().rm(run, unused=True)
    assert code.isdisjoint(world.store.objects)


def test_unused_clears_what_an_interrupted_sync_left(world, mayfly):
    run, live = ended(world, outcome=FAILED), world.spawn("B")
    folders = (f"checkpoints/{run.run_id}", f"models/A/{run.run_id}")
    left = {f"{folder}/.mayfly/objects/unnamed" for folder in folders}
    others = {f"{folders[1]}/plain", f"checkpoints/{live.run_id}/.mayfly/objects/unnamed"}
    for key in left | others:
        put_bytes(world.store, key, b"1")
    assert mayfly().plan_rm(unused=True).objects == {}
    world.agent(live).is_frozen = True
    world.clock.sleep(2 * 3600)
    mayfly().rm(unused=True)
    assert (left | others) & world.store.objects.keys() == others
    assert is_whole(world, run)


def test_unused_keeps_an_unnamed_object_that_a_run_took_as_an_input(world, mayfly):
    run = ended(world)
    put_bytes(world.store, key := f"checkpoints/{run.run_id}/.mayfly/objects/unnamed", b"1")
    end(world, taking(world, f"store:checkpoints/{run.run_id}"), FAILED)
    world.clock.sleep(DAY_S)
    mayfly().rm(unused=True)
    assert world.store.get(key)


def test_force_keeps_what_an_unreadable_later_attempt_points_at(world, mayfly):
    first = ended(world, outcome=FAILED)
    second = end(world, resumed(world, mayfly, first), borrows=first)
    put_bytes(world.store, layout.record(second.run_id, "result"), b"{torn")
    mayfly().rm(first, force=True)
    assert is_whole(world, second)


def test_the_question_names_other_owners_only_on_a_terminal(world, mayfly, monkeypatch):
    monkeypatch.setenv("MAYFLY_OWNER", "ann")
    for run in sweep(world, ann=1, bob=2):
        records = world.fleet.records(run.run_id)
        records.write(replace(records.launch(), owner=run.model))
    for name in ("g", "models/bob"):
        removal = mayfly().plan_rm(name)
        assert removal_question(removal, "it", True).startswith("This touches runs of bob. Delete")
        assert removal_question(removal, "it", False).startswith("Delete")
    assert mayfly().plan_rm("g", keep_best=1).other_owners == ["bob"]
    assert mayfly().plan_rm("models/ann").other_owners == []


def test_sizes_follow_what_another_machine_removes(world, mayfly, monkeypatch, tmp_path):
    one, two = sweep(world, A=1, B=2)

    def really(run):
        return sum(len(v) for k, v in world.store.contents().items() if run.run_id in k)

    assert {r.run_id: r.size for r in mayfly().usage()} == {r.run_id: really(r) for r in (one, two)}
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("HOME", str(tmp_path / "elsewhere"))
        mayfly().rm(f"checkpoints/{one.run_id}", two)
    (row,) = mayfly().usage("project")
    assert (row.runs, row.size, row.checkpoints) == (1, really(one), 0)
    put_bytes(world.store, f"models/A/{one.run_id}/by-another-tool", b"123")
    assert mayfly().usage(recount=True)[0].size == row.size + 3


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.plan_rm("g", keep_best=1),
        lambda client: client.plan_rm(unused=True),
        lambda client: client.usage(),
    ],
    ids=["a group", "unused", "sizes"],
)
def test_after_the_first_call_more_runs_take_no_more_requests(world, mayfly, call):
    sweep(world, A=1, B=2)

    def requests():
        call(mayfly())
        with contextlib.ExitStack() as stack:
            spies = {
                name: stack.enter_context(
                    mock.patch.object(world.store, name, wraps=getattr(world.store, name))
                )
                for name in ("get", "walk", "children")
            }
            call(mayfly())
        return Counter({name: spy.call_count for name, spy in spies.items()})

    few = requests()
    for number in range(4):
        ended(world, f"more{number}", FAILED if number % 2 else SUCCEEDED)
    assert requests() == few
