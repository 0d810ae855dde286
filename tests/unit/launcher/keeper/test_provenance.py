from tests.support.git import commit_all
from tests.support.simulated_agent import FAILED


def test_a_retry_keeps_its_owner_and_each_attempt_names_the_code_that_it_ran(world, monkeypatch):
    monkeypatch.setenv("MAYFLY_OWNER", "ada")
    world.configure('command = "train {model}"')
    old = commit_all(world.root)
    first, _ = world.spawn_all("A", "B", command="train {model}", retries=1, pods=1)
    world.write("train.py", "new")
    new = commit_all(world.root)
    monkeypatch.setenv("MAYFLY_OWNER", "bob")
    world.pod(first).delete()
    world.clock.sleep(600)

    retry = world.keep()["A"]
    assert (retry.earlier_runs, retry.command) == ([first.run_id], "train A")
    assert (retry.owner, retry.git_commit) == ("ada", old)
    assert world.fleet.status(retry.shared_pod).owner == "ada"

    world.client().down(retry.group, force=True)
    for update, commit in ((False, old), (True, new)):
        (run,) = world.client().resume("A", update=update, retries=0)
        assert (run.owner, run.git_commit, run.git_dirty) == ("bob", commit, False)
        world.agent(run).finish(FAILED)
        world.clock.sleep(60)
