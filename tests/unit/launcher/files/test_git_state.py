import pytest

from tests.support.git import commit_all, git


@pytest.mark.parametrize(
    ("path", "is_dirty"),
    [
        ("train.py", True),
        ("new.py", True),
        ("ignored.log", False),
        ("mayfly-results/model", False),
        ("../beside-the-project", False),
    ],
)
def test_a_run_is_dirty_if_its_code_is_not_the_commits(world, path, is_dirty):
    for name in ("train.py", "données.py", "../beside-the-project"):
        world.write(name, "old")
    world.write(".gitignore", "*.log")
    commit = commit_all(world.root.parent)
    world.write(path, "newer")
    run = world.spawn()
    assert (run.git_commit, run.git_dirty) == (commit, is_dirty)


def test_a_repository_that_has_none_of_the_code_gives_no_commit(world):
    git(world.root.parent, "init", "--quiet")
    assert world.spawn().git_commit is None
    git(world.root.parent, "commit", "--allow-empty", "--message", "Unrelated")
    assert world.spawn().git_commit is None
