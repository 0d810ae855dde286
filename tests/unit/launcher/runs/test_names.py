import pytest

from launcher.base.errors import ConfigError


def test_a_run_is_found_by_its_model_its_pod_or_part_of_its_id(world):
    first, second = world.spawn(), world.spawn()
    assert world.fleet.resolve("A") == second.run_id
    for name in (first.run_id, first.run_id[-6:], first.pod_id, first.pod_name):
        assert world.fleet.resolve(name) == first.run_id


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("-digits-", "several runs"),
        ("../x", "No run '../x'"),
        ("digist", "Did you mean digits?"),
        ("digits", "is a sweep"),
        ("g", "is a group"),
    ],
)
def test_a_name_that_is_not_one_runs_is_refused(world, name, said):
    world.spawn_all("digits", grid={"lr": [1, 2]}, group="g")
    with pytest.raises(ConfigError, match=said):
        world.fleet.resolve(name)


def test_a_group_stands_for_the_latest_attempt_at_each_of_its_runs(world):
    replaced, kept = world.spawn_all("A", "B", group="g")
    world.pod(replaced).delete()
    again = world.spawn("A", group="g")
    for names in (["g"], []):
        assert {run.run_id for run in world.fleet.select(names)} == {again.run_id, kept.run_id}
