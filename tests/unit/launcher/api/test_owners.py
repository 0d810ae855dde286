import pytest

from launcher.api import ConfigError, Mayfly
from launcher.runs.fleet import Fleet
from launcher.runs.owners import current_owner
from tests.support.git import git
from tests.support.simulated_agent import FAILED


@pytest.fixture
def person(world, mayfly, monkeypatch):
    def client(name, mine=False):
        world.clock.sleep(1)
        monkeypatch.setenv("MAYFLY_OWNER", name)
        made = Mayfly(reporter=world.reporter)
        made.fleet = Fleet(made.project, world.clock, world.store, world.providers, mine)
        return made

    return client


@pytest.fixture
def runs(person):
    """Ada's, and a later one of Bob's with the same name."""
    return [person(name).spawn("A", "train", group=f"of-{name}")[0] for name in ("ada", "bob")]


def ids(runs):
    return [run.run_id for run in runs]


def test_the_owner_is_the_variable_or_gits_address_or_the_login(world, person):
    assert "@" in current_owner(world.fleet.project)
    git(world.root, "init", "--quiet")
    git(world.root, "config", "user.email", "ada@example.com")
    assert current_owner(world.fleet.project) == "ada@example.com"
    assert current_owner(person(" Zoë\x1b\n L ").project) == "Zoë L"


@pytest.mark.parametrize("names", [["A"], ["of-bob"], []])
def test_a_name_stands_for_the_latest_run_and_says_once_whose_it_is(world, person, runs, names):
    for who, times in (("BOB", 0), ("ada", 1)):
        client = person(who)
        assert ids(client.select(*names)) == ids(client.select(*names)) == ids(runs[1:])
        assert world.reporter.text.count(f"{runs[1].run_id} belongs to bob") == times


def test_mine_narrows_names_lists_and_endings(world, person, runs):
    ada, (own, other) = person("ada", mine=True), runs
    assert ids(ada.select("A")) == ids(ada.select()) == ids(ada.status()) == [own.run_id]
    for name in (other.run_id, other.run_id[-6:], other.pod_id, "of-bob"):
        with pytest.raises(ConfigError, match="belongs to bob, and --mine"):
            ada.down(name, force=True)
    with pytest.raises(ConfigError, match="only the runs of eve"):
        person("eve", mine=True).select()
    assert ids(ada.down(everything=True)) == [own.run_id]

    world.pod(other).can_end_itself = False
    world.agent(other).finish()
    world.clock.sleep(3600)
    assert ada.reap().pods == []
    assert ids(person("ada").reap().pods) == [other.run_id]


def test_a_run_with_no_owner_is_neither_mine_nor_anothers(world, person, runs):
    launch = world.fleet.launch(runs[1].run_id)
    launch.owner = ""
    world.fleet.records(runs[1].run_id).write(launch)
    with pytest.raises(ConfigError, match="no known owner"):
        person("bob", mine=True).status(runs[1].run_id)
    assert not person("ada").try_down("A", confirm=pytest.fail).errors


@pytest.mark.parametrize("agrees", [False, True])
def test_down_asks_once_about_the_runs_of_others_and_ends_its_own(world, person, runs, agrees):
    shared = person("bob").spawn(["B", "C"], "train {model}", pods=1)
    asked = []

    def confirm(theirs):
        asked.append(sorted(ids(theirs)))
        return agrees

    endings = person("ada").try_down(everything=True, confirm=confirm)
    assert asked == [sorted(ids([runs[1], *shared]))]
    assert [world.status(run).is_over for run in (*runs, *shared)] == [True, *[agrees] * 3]
    assert bool(endings.errors) != agrees


@pytest.fixture
def visit(world, person):
    """Bob's held run, and a guest of Ada's that is queued on its pod."""
    (host,) = person("bob").spawn("A", "train", keep_on_failure="30m")
    world.agent(host).finish(FAILED)
    launch = person("ada").plan("B", "train", on=host)
    launch.go(await_start=False)
    return host, launch.statuses()[0]


def test_down_asks_before_a_guest_takes_anothers_pod_with_it(world, person, visit):
    (host, guest), ada = visit, person("ada")
    assert ada.try_down(guest, force=True, confirm=lambda theirs: False).errors
    assert not ada.try_down(guest, confirm=pytest.fail).errors  # this leaves the pod
    assert ada.try_down(guest, confirm=lambda theirs: ids(theirs) != [host.run_id]).errors
    assert world.status(host).has_live_pod


def test_mine_ends_a_guest_and_leaves_anothers_pod(world, person, visit):
    (host, guest), ada = visit, person("ada", mine=True)
    assert ids(ada.down(everything=True)) == [guest.run_id]
    assert not ada.try_down(guest, confirm=pytest.fail).errors
    assert world.status(guest).is_over
    assert world.status(host).has_live_pod
