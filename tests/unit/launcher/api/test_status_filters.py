import pytest
from msgspec.structs import replace

from launcher.api import ConfigError
from launcher.views.status import print_runs
from tests.support.simulated_agent import FAILED


@pytest.fixture
def runs(world):
    """A failure of ten days ago, a success of another project, and a live run."""
    world.agent(world.spawn("old")).finish(FAILED)
    world.clock.sleep(10 * 86400)
    world.agent(theirs := world.spawn("theirs")).finish()
    records = world.fleet.records(theirs.run_id)
    records.write(replace(records.launch(), project="speech"))
    world.spawn("live")


@pytest.mark.parametrize(
    ("filters", "models"),
    [
        ({"project": "project"}, "old live"),
        ({"since": "7d"}, "theirs live"),
        ({"older_than": "7d"}, "old"),
        ({"status": "failed,running"}, "old live"),
        ({"status": ["exit_code", "succeeded"], "project": "speech"}, "theirs"),
        ({"status": "failed", "since": "7d"}, ""),
        ({"project": None, "status": ()}, "theirs live"),
    ],
)
def test_a_filter_reaches_runs_of_any_age(mayfly, runs, filters, models):
    assert [run.model for run in mayfly.status(**filters)] == models.split()


def test_a_filter_narrows_named_runs_too(mayfly, runs):
    assert [run.model for run in mayfly.status("old", "live", status="running")] == ["live"]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"status": "faild"}, "Did you mean failed"),
        ({"older_than": "7"}, "--older-than takes"),
        ({"since": "1d", "older_than": "2d"}, "No run can fit both"),
        ({"projects": "x"}, "Did you mean project"),
    ],
)
def test_a_wrong_filter_is_refused(mayfly, filters, message):
    with pytest.raises(ConfigError, match=message):
        mayfly.status(**filters)


def test_a_misspelt_project_is_pointed_out(world, mayfly, runs):
    assert mayfly.status(project="speach") == []
    assert "Did you mean speech?" in world.reporter.text


def test_the_table_shows_the_project_only_when_there_are_several(world, mayfly, runs, capfd):
    for filters, is_shown in (({"since": "all"}, True), ({"project": "speech"}, False)):
        print_runs(mayfly.status(**filters), world.reporter)
        shown = capfd.readouterr().out
        assert ("PROJECT" in shown, "speech" in shown) == (is_shown, is_shown)
