"""The copy holds what git would commit."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.files.snapshot import snapshot
from launcher.project.project import Project
from tests.support.repository import Repository

FILES = ["a.py", "x.log", "d/a.py", "d/x.log", "d/e/a.py", "d/e/x.log", "e/x.log", "e/d/[b].py"]
RULES = ["*", "*/", "*.log", "*.py", "d", "d/", "/e", "e/", "d/*", "d/**", "**/e/*", "d/e/", "a.py"]
rules = st.lists(st.sampled_from([*RULES, *(f"!{rule}" for rule in RULES)]), max_size=4)


@pytest.fixture
def git(user):
    return Repository(user)


def sent():
    return {s.entry.path for s in snapshot(Project(), ()) if s.entry.kind != "dir"}


def test_git_reads_its_own_settings_and_a_nested_repositorys(user, git, as_user):
    as_user()
    (user.home / "mine").write_text("*.secret\n")
    git("config", "--global", "core.excludesFile", "~/mine")
    git("config", "core.ignoreCase", "true")
    user.write(".gitignore", "*.CKPT\n[[:digit:]]*.txt\n")
    user.write("lib/.gitignore", "*.so\n")
    for path in ("a.py", "a.secret", "a.ckpt", "1.txt", "lib/a.so", "lib/b.so", "lib/b.secret"):
        user.write(path, "")
    git("init", folder="lib")
    git.commit("a.so", folder="lib")
    assert sent() == {"a.py", ".gitignore", "lib/.gitignore", "lib/a.so"}


def test_a_project_that_the_repository_around_it_ignores_has_only_its_own_rules(
    user, git, as_user, monkeypatch
):
    as_user()
    (user.home / "mine").write_text("scratch/\n")
    git("config", "core.excludesFile", "~/mine")
    user.write(".gitignore", "*.py\n")
    user.write("scratch/job/.gitignore", "*.bin\n")
    for path in ("scratch/job/a.py", "scratch/job/a.bin"):
        user.write(path, "")
    monkeypatch.chdir(user.project / "scratch/job")
    assert sent() == {".gitignore", "a.py"}


def test_whatever_the_patterns_the_copy_is_what_git_would_commit(user, git, as_user):
    as_user()
    for path in FILES:
        user.write(path, "")

    @settings(max_examples=100)
    @given(rules, rules, st.lists(st.sampled_from(FILES), max_size=2))
    def check(top, inner, tracked):
        user.write(".gitignore", "\n".join(top))
        user.write("d/.gitignore", "\n".join(inner))
        (user.project / ".git/index").unlink(missing_ok=True)
        git("--literal-pathspecs", "add", "--force", *tracked)
        assert sent() == set(git("ls-files", "--cached", "--others", "--exclude-standard").split())

    check()
