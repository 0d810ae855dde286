"""The bill, judged by the meters of the simulated pods."""

import csv
import io
import time
from datetime import timedelta

import pytest
from msgspec.structs import replace

from agent.core import layout
from agent.core.store.base import put_bytes
from launcher.api import ConfigError
from launcher.base.errors import ProviderError
from launcher.providers.billing import Charge
from launcher.report.bill_sheet import bill_as_csv
from launcher.runs.bill import KEYS
from launcher.views.cost import print_bill
from tests.support.simulated_agent import FAILED

HOUR, DAY = 3600, 86400


def metered(world):
    pods = [pod for provider in world.providers.values() for pod in provider.made]
    return len(pods), pytest.approx(
        sum(p.price_per_hour * p.billed_s / HOUR for p in pods), abs=1e-3
    )


def rows(bill, field="cost"):
    return {row.name: getattr(row, field) for row in bill.rows}


def run_for(world, seconds, model="A", **flags):
    run = world.spawn(model, **flags)
    world.agent(run).is_frozen = True  # its heartbeats would only take time
    world.clock.sleep(seconds)
    world.agent(run).finish()
    return run


def edit_launch(world, run_id, **fields):
    records = world.fleet.records(run_id)
    records.write(replace(records.launch(), **fields))


def shared_pod(world, mayfly):
    members = world.spawn_all("A", "B", "C", pods=1)
    for member in members:
        world.clock.sleep(200)
        world.agent(member).finish()


def cluster(world, mayfly):
    world.spawn(nodes=2)


def keepers_pod(world, mayfly):
    keeper = world.spawn()
    edit_launch(world, keeper.run_id, is_keeper=True)


def hold_that_runs_out(world, mayfly):
    world.agent(world.spawn(keep_on_failure="5m")).finish(FAILED)


def hold_that_is_ended(world, mayfly):
    world.agent(run := world.spawn(keep_on_failure="1h")).finish(FAILED)
    world.clock.sleep(300)
    mayfly.down(run)


def starts_that_fail_and_are_replaced(world, mayfly):
    world.cloud.start_no_pods()
    world.spawn(start_timeout="2m")
    assert len(world.cloud.made) > 1


def shared_pods_that_are_replaced(world, mayfly):
    world.cloud.start_no_pods()
    world.spawn_all("A", "B", pods=1, start_timeout="2m")
    assert len(world.cloud.made) > 1


def lost_and_resumed(world, mayfly):
    run = world.spawn()
    world.clock.sleep(300)
    world.pod(run).delete()
    mayfly.resume(run)


def stopped_and_started(world, mayfly):
    run = world.spawn(volume_size=10)
    world.clock.sleep(300)
    world.pod(run).stop()
    mayfly.status()
    world.clock.sleep(HOUR)
    mayfly.start(run)


def lingering(world):
    world.cloud.pods_can_end_themselves = False
    run = run_for(world, 60)
    world.fleet.statuses([run.run_id], ask_providers=False)  # which takes it for settled
    world.clock.sleep(HOUR)
    return run


def lingers_until_reaped(world, mayfly):
    lingering(world)
    mayfly.status()
    mayfly.reap()


def lingers_until_downed(world, mayfly):
    run = lingering(world)
    mayfly.status()
    mayfly.down(run)


@pytest.mark.parametrize(
    "story",
    [
        shared_pod,
        cluster,
        keepers_pod,
        hold_that_runs_out,
        hold_that_is_ended,
        starts_that_fail_and_are_replaced,
        shared_pods_that_are_replaced,
        lost_and_resumed,
        stopped_and_started,
        lingers_until_reaped,
        lingers_until_downed,
    ],
)
def test_every_pod_counts_once_however_the_bill_is_cut(world, mayfly, story):
    story(world, mayfly)
    world.clock.sleep(600)
    for by in KEYS:
        bill = mayfly.cost(by=by)
        assert (bill.total.pods, bill.total.cost) == metered(world)
        assert sum(rows(bill).values()) == pytest.approx(bill.total.cost, abs=1e-5)
        assert bill.total.cost > 0.02
    billing = {pod.id for provider in world.providers.values() for pod in provider.billing()}
    assert {pod.pod_id for pod in bill.billing_now} == billing


def test_a_run_that_got_no_pod_costs_nothing(world, mayfly):
    world.cloud.fail("create", ProviderError("No credit."))
    assert world.spawn().status == "failed"
    assert (mayfly.cost().rows, mayfly.cost().warnings) == ([], [])


def test_a_run_on_anothers_pod_pays_for_its_turn_and_the_pod_pays_the_rest(world, mayfly):
    first, second = world.spawn_all("A", "B", pods=1)
    edit_launch(world, second.run_id, project="other")
    world.clock.sleep(900)
    world.agent(first).finish()
    world.clock.sleep(1800)
    bill = mayfly.cost()
    assert rows(bill) == pytest.approx({"other": 0.2, "project": 0.1}, abs=1e-3)
    assert (rows(bill, "pods"), bill.total.pods) == ({"other": 1, "project": 1}, 1)


@pytest.fixture
def in_tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


def test_a_pod_is_split_at_local_midnight_and_at_the_start_of_the_period(world, mayfly, in_tokyo):
    world.clock.sleep((14 * HOUR - 1 - world.clock.time()) % DAY)  # 23:00 there
    eve = world.clock.now().date()
    run = run_for(world, 3 * HOUR)
    next_day = eve + timedelta(days=1)
    whole = Charge(run.pod_id, world.clock.now() - timedelta(days=1), world.clock.now(), 3)
    world.cloud.charges = lambda since, until: [whole]

    by_day = mayfly.cost(by="day")
    assert rows(by_day) == pytest.approx({str(eve): 0.4, str(next_day): 0.8}, abs=1e-3)
    assert rows(by_day, "provider_cost") == pytest.approx({str(eve): 1, str(next_day): 2}, abs=0.01)
    assert (by_day.total.pods, by_day.total.pod_hours) == (1, pytest.approx(3, abs=0.01))
    for since in ("2h", 7200, timedelta(hours=2), next_day, str(next_day)):
        total = mayfly.cost(since).total
        assert (total.cost, total.provider_cost) == pytest.approx((0.8, 2), abs=0.01)
    world.clock.sleep(31 * DAY)
    assert (mayfly.cost().rows, mayfly.cost("all").total.pods) == ([], 1)


def test_the_time_for_which_a_pod_was_stopped_costs_nothing(world, mayfly):
    stopped_and_started(world, mayfly)
    assert mayfly.cost("50m").total.cost < 0.002


def test_what_bills_now_has_stopped_disks_and_pods_of_other_stores(world, mayfly):
    live, stopped = world.spawn_all("A", "B", volume_size=10)
    world.pod(stopped).stop()
    world.pod(stopped).price_per_hour = 0.01
    world.vast.add_pod("mayfly-of-another-store").price_per_hour = 1
    world.vast.add_pod("not-mayflys").price_per_hour = 5
    bill = mayfly.cost()
    assert {pod.run_id: (pod.pod_state, pod.price_per_hour) for pod in bill.billing_now} == {
        live.run_id: ("running", 0.4),
        stopped.run_id: ("stopped", 0.01),
        None: ("starting", 1),
    }
    assert bill.price_per_hour == 1.41


def test_a_provider_that_cannot_be_asked_leaves_the_estimate_and_says_so(world, mayfly):
    run_for(world, HOUR, "A")
    live = world.spawn("B")

    def refuse(since, until):
        raise ProviderError("Billing is closed.")

    world.cloud.charges = refuse
    world.cloud.fail("pods", ProviderError("The key has expired."))
    world.clock.sleep(60)
    bill = mayfly.cost()
    assert ((bill.total.pods, bill.total.cost), bill.total.provider_cost) == (metered(world), None)
    assert [(pod.run_id, pod.pod_state) for pod in bill.billing_now] == [(live.run_id, "unknown")]
    parts = ("has expired", "is closed", "1 pod in an unknown state")
    assert all(part in warning for part, warning in zip(parts, bill.warnings, strict=True))


def test_charges_are_asked_for_until_they_are_final(world, mayfly):
    old, asked, amounts = run_for(world, HOUR), [], {}

    def charges(since, until):
        asked.append(since)
        return [Charge(pod_id, since, until, amount) for pod_id, amount in amounts.items()]

    world.cloud.charges = charges
    for amounts[old.pod_id] in (1, 2):
        assert mayfly.cost().total.provider_cost == amounts[old.pod_id]
    world.clock.sleep(4 * DAY)
    amounts.clear()  # as with the key of another account
    assert mayfly.cost().total.provider_cost is None
    amounts[old.pod_id] = 3
    mayfly.cost()
    new, _ = run_for(world, HOUR, "B"), amounts.clear()
    total = mayfly.cost().total
    assert (total.provider_cost, total.provider_pods, total.pods) == (3, 1, 2)
    assert asked[-1] == new.created_at


def test_records_that_are_damaged_or_lack_a_price_are_owned_up_to(world, mayfly):
    damaged, unpriced, priced_by_agent = runs = world.spawn_all("A", "B", "C")
    world.clock.sleep(60)
    for run in runs:
        world.agent(run).finish()
    put_bytes(world.store, layout.record(damaged.run_id, "result"), b"{")
    for run in (unpriced, priced_by_agent):
        edit_launch(world, run.run_id, price_per_hour=None)
    records = world.fleet.records(priced_by_agent.run_id)
    records.write(replace(records.result(), cost=7))
    bill = mayfly.cost()
    assert (bill.total.pods, bill.total.cost) == (2, 7)
    assert [text.split(" with")[0].split(" whose")[0] for text in bill.warnings] == [
        "The bill lacks 1 run",
        "The estimate lacks 1 pod",
    ]


def test_users_text_stays_text_and_groups_of_two_projects_stay_apart(world, mayfly, capfd):
    for project in ("=1+1", "[red]\x1b[2Jb"):
        edit_launch(world, run_for(world, HOUR).run_id, project=project, group="007")
    bill = mayfly.cost(by="group")
    table = list(csv.DictReader(io.StringIO(bill_as_csv(bill))))
    assert sorted((row["group"], row["project"][:5], row["provider_cost"]) for row in table) == [
        ("'007", "'=1+1", ""),
        ("'007", "[red]", ""),
    ]
    print_bill(bill)
    shown = capfd.readouterr().out
    assert ("[red]" in shown, "\x1b" in shown, "$0.80" in shown) == (True, False, True)
    assert bill_as_csv(mayfly.cost(by="day")).splitlines()[1][:2] == "20"


@pytest.mark.parametrize("since", ["30", "soon", "", "-1d", "2999-01-01", "2026-13-01", "800d"])
def test_a_period_that_cannot_be_meant_is_refused(mayfly, since):
    with pytest.raises(ConfigError, match="--since takes an age"):
        mayfly.cost(since)


def test_an_unknown_grouping_is_refused(mayfly):
    with pytest.raises(ConfigError, match="Did you mean owner"):
        mayfly.cost(by="owners")
