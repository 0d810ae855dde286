from msgspec.structs import replace

from launcher.runs.order import in_order, latest_attempts


def ended(world, *models):
    world.clock.sleep(1)
    runs = world.spawn_all(*models)
    for run in runs:
        world.agent(run).finish()
    return [replace(world.fleet.status(run.run_id), group="g") for run in runs]


def test_groups_of_one_name_in_two_projects_neither_hide_each_other_nor_mix(world):
    ours = ended(world, "A", "B")
    theirs = [replace(run, project="theirs") for run in ended(world, "A", "B")]
    assert in_order(theirs + ours) == latest_attempts(theirs + ours) == ours + theirs
