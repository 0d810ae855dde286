"""Launchers that want different things of one run at the same moment."""

from datetime import timedelta
from functools import partial

import pytest

from agent.core.errors import MayflyError, StoreError
from agent.core.records.budget import allowance
from agent.core.records.run import Control, Ssh, SshRequest
from agent.core.records.wishes import Wish
from agent.pod.wish_reader import LIST_EVERY, WishReader
from launcher.runs.down import bring_down, record_ending
from launcher.runs.extend import TURN_S, extend_run
from launcher.runs.fleet import Fleet
from launcher.runs.ssh import _ask_agent
from launcher.runs.wishes import read_wishes, state_wish, write_launch
from tests.support.interleaving import PROVIDER_CALLS, STORE_CALLS, Interleaving
from tests.support.simulated_agent import FAILED

SEEDS = range(30)
HANGING = {"stall_chance": 0.05, "stall_s": TURN_S + 10}
HOUR = timedelta(hours=1)


def at_once(world, seed, *commands, **faults):
    """Each command is given a fleet of its own, as on another machine."""
    order = Interleaving(seed, world.clock).switch_at(world.store, STORE_CALLS)
    vars(order.switch_at(world.cloud, PROVIDER_CALLS)).update(faults)
    fleets = (
        Fleet(world.fleet.project, world.clock, world.store, world.providers) for _ in commands
    )
    return order.run(*map(partial, commands, fleets))


def extending(run, by_s=None, max_runtime_s=None, max_cost=None):
    return lambda fleet: extend_run(fleet, run.run_id, by_s, max_runtime_s, max_cost)


def spare(world, run):
    """How long after the limit, as an old agent reads it, the provider stops the pod."""
    records = world.fleet.records(run.pod_run_id)
    limits = (records.control() or Control()).applied_to(records.spec().limits)
    allowed = timedelta(seconds=allowance(limits, records.launch().price_per_hour).seconds)
    return world.pod(run).stop_at - records.launch().created_at - allowed


def finish(world, run):
    """Keeps the next seed's pod the only one that beats."""
    world.pod(run).delete()
    world.store.objects = {k: v for k, v in world.store.objects.items() if "runs/" not in k}


def test_down_extend_and_ssh_at_once_all_reach_an_agent_that_reads_only_control_json(world):
    were_extended = set()
    for seed in SEEDS:
        run = world.spawn(max_runtime="1h")
        records = world.fleet.records(run.run_id)
        records.write(Ssh(request=SshRequest(keys=["one", "two"])))
        extended, *others = at_once(
            world,
            seed,
            extending(run, by_s=3600),
            lambda fleet, run=run: bring_down(fleet, run.run_id, False, 120),
            lambda fleet, run=run: _ask_agent(fleet, run, run.run_id, "one"),
            lambda fleet, run=run: _ask_agent(fleet, run, run.run_id, "two"),
        )
        assert not any(isinstance(each, BaseException) for each in others), (seed, others)
        assert isinstance(extended, str) or "ending or over" in str(extended), (seed, extended)
        limit_s = 7200 if isinstance(extended, str) else None
        keys = SshRequest(keys=["one", "two"])
        assert records.control() == Control(cancel=True, max_runtime_s=limit_s, ssh=keys), seed
        were_extended.add(bool(limit_s))
        finish(world, run)
    assert were_extended == {True, False}


def test_neither_an_ending_nor_a_longer_hold_undoes_the_other_in_the_launch_record(world):
    for seed in SEEDS:
        run = world.spawn(keep_on_failure="10m")
        world.agent(run).finish(FAILED)
        launch, held_until = world.fleet.launch(run.run_id), world.status(run).held_until
        at_once(
            world,
            seed,
            extending(run, by_s=3600),
            partial(record_ending, run_id=run.run_id, outcome=FAILED),
        )
        after = world.fleet.launch(run.run_id)
        assert (after.ended, after.held_until) == (FAILED, held_until + HOUR), seed
        assert after.stop_at == world.pod(run).stop_at == launch.stop_at + HOUR, seed
        finish(world, run)


def test_extensions_at_once_add_up_and_the_deadline_is_never_before_the_limit(world):
    for seed in SEEDS:
        run, death_chance = world.spawn(max_runtime="1h"), 0.02 * (seed % 2)
        before, spares = spare(world, run), []
        world.store.after = lambda *_, run=run, spares=spares: spares.append(spare(world, run))
        commands = (extending(run, by_s=hours * 3600) for hours in (1, 2, 4))
        said = at_once(world, seed, *commands, death_chance=death_chance)
        world.store.after = lambda *_: None
        assert min(*spares, spare(world, run)) >= before, seed
        given_h = sum(h for h, each in zip((1, 2, 4), said, strict=True) if isinstance(each, str))
        assert given_h == 7 or death_chance, (seed, said)
        limit_s = read_wishes(world.fleet.records(run.run_id)).max_runtime_s or 3600
        assert 1 + given_h <= limit_s / 3600 <= 8, seed
        finish(world, run)


def test_launchers_that_hang_past_their_turn_each_get_at_least_their_time(world):
    totals_h = set()
    for seed in SEEDS:
        run = world.spawn(max_runtime="1h")
        before, records = spare(world, run), world.fleet.records(run.run_id)
        at_once(world, seed, *(extending(run, by_s=h * 3600) for h in (1, 2, 4)), **HANGING)
        assert spare(world, run) == before, seed
        assert records.launch().stop_at == world.pod(run).stop_at, seed
        totals_h.add(records.control().max_runtime_s / 3600)
        finish(world, run)
    assert 5 <= min(totals_h) < 8


def test_the_deadline_covers_two_limits_that_give_more_time_only_together(world):
    for seed in SEEDS:
        run = world.spawn(max_runtime="1h", max_cost=0.4)
        before = spare(world, run)
        commands = extending(run, max_runtime_s=36000), extending(run, max_cost=4)
        at_once(world, seed, *commands, **HANGING)
        assert world.fleet.records(run.run_id).control() == Control(max_runtime_s=36000, max_cost=4)
        assert spare(world, run) == before, seed
        finish(world, run)


def test_a_shared_pod_gets_the_sum_of_what_its_members_are_given_at_once(world):
    for seed in SEEDS[:10]:
        first, second = world.spawn_all("A", "B", pods=1, max_runtime="1h")
        pod, before = world.fleet.records(first.shared_pod), spare(world, first)
        at_once(world, seed, extending(first, by_s=600), extending(second, by_s=1200))
        assert pod.control().max_runtime_s == pod.spec().limits.max_runtime_s + 1800, seed
        assert spare(world, first) == before, seed
        finish(world, first)


def test_a_launcher_that_dies_midway_hides_no_other_launchers_wish_from_the_agent(world):
    wishes, were_hidden = [Wish(cancel=True), Wish(max_cost=5), Wish(max_runtime_s=7)], False
    for seed in range(300):
        records = world.fleet.records(f"run-{seed}")
        order = Interleaving(seed, world.clock).switch_at(world.store, STORE_CALLS)
        order.death_chance, reader = 0.1, WishReader(records)
        outcomes = order.run(*(partial(state_wish, records, wish) for wish in wishes))
        known = reader.read()
        for name, outcome in zip(("cancel", "max_cost", "max_runtime_s"), outcomes, strict=True):
            if isinstance(outcome, Wish):
                assert getattr(known, name), seed
                were_hidden |= not getattr(records.control(), name)
        world.store.objects.clear()
    assert were_hidden


def test_an_old_launchers_wishes_reach_the_agent_and_outlast_a_new_launchers(world):
    records = world.fleet.records("run")
    reader = WishReader(records)
    records.write(Control(max_cost=5))
    assert reader.read().max_cost == 5
    state_wish(records, Wish(max_runtime_s=7))
    assert records.control() == Control(max_cost=5, max_runtime_s=7)

    records.write(Control(cancel=True))
    whole = Wish(cancel=True, max_cost=5, max_runtime_s=7)
    assert reader.read().max_cost == 5
    assert [reader.read() for _ in range(LIST_EVERY)][-1] == read_wishes(records) == whole


def test_the_agent_makes_one_request_a_look_and_does_without_listing(world, monkeypatch):
    records, requests = world.fleet.records("run"), []
    state_wish(records, Wish(max_cost=5))
    reader, get = WishReader(records), world.store.get

    def refuse_listing(folder):
        requests.append(folder)
        raise StoreError("Access denied.")

    reader.read()
    monkeypatch.setattr(world.store, "get", lambda key: requests.append(key) or get(key))
    monkeypatch.setattr(world.store, "children", refuse_listing)
    assert {reader.read().max_cost for _ in range(100)} == {5}
    assert len(requests) == 100


def test_a_wish_that_is_granted_already_writes_nothing(world):
    records = world.fleet.records("run")
    state_wish(records, Wish(cancel=True, max_cost=5))
    world.store.before = lambda verb, key: pytest.fail(key)
    assert state_wish(records, Wish(max_cost=4)) == Wish(cancel=True, max_cost=5)


def test_a_store_that_loses_the_copy_is_an_error(world):
    world.store.after = lambda verb, key: "control" in key and world.store.objects.pop(key)
    with pytest.raises(MayflyError, match="does not keep"):
        state_wish(world.fleet.records("run"), Wish(cancel=True))


def test_the_launcher_that_creates_a_pod_keeps_an_ending_that_it_did_not_know_of(world):
    run = world.spawn()
    launch = world.fleet.launch(run.run_id)
    record_ending(world.fleet, run.run_id, FAILED)
    write_launch(world.fleet.records(run.run_id), launch)
    assert world.fleet.launch(run.run_id).ended == FAILED
