"""The pod's copy is the project: what git tracks, its version, and what was left out."""

import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.files.git_version import version_variables
from launcher.files.snapshot import snapshot
from launcher.project.project import Project

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 5000000\n"
SCM_PROJECT = """
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"

[project]
authors = [{ name = "a" }, { name = "b" }, { name = "c" }]
name = "My.trainer"
dynamic = ["version"]

[tool.setuptools_scm]
"""


@pytest.fixture
def git(user):
    def git(*arguments, folder=""):
        who = ["-c", "user.name=me", "-c", "user.email=me@example.com"]
        options = {"cwd": user.project / folder, "env": user.env, "stderr": subprocess.PIPE}
        return subprocess.check_output(["git", *who, *arguments], text=True, **options)

    git("init")
    return git


def commit(git, *paths, folder=""):
    git("add", "--force", *paths, folder=folder)
    git("commit", "--allow-empty", "-m", "work", folder=folder)


def sent():
    return {s.entry.path for s in snapshot(Project(), ()) if s.entry.kind != "dir"}


def test_a_tracked_file_travels_though_ignored_unless_it_is_excluded_or_private(user, git):
    user.write(".gitignore", "data/\n*.json\n")
    user.write("launcher.toml", 'exclude = ["docs", "pkg/data/big.json"]')
    travelling = ["pkg/data/loader.py", "pkg/data/deep/é x.txt", "vocab.json"]
    staying = ["docs/a.md", "pkg/data/big.json", ".env", "pkg/data/.env.prod", ".ssh/id"]
    for path in (*travelling, *staying, "pkg/data/deleted.py"):
        user.write(path, "NAME = 'loader'")
    commit(git, ".")
    (user.project / "pkg/data/deleted.py").unlink()
    for path in ("pkg/data/rows.csv", "pkg/data/deep/rows.csv", "other.json", "new.py"):
        user.write(path, "")

    user.spawn("find . -type f > {output}/seen && python -c 'import pkg.data.loader'", "--wait")

    seen = {line.removeprefix("./") for line in user.outputs()["seen"].decode().splitlines()}
    assert seen == {*travelling, "new.py", ".gitignore", "launcher.toml"}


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
    commit(git, "a.so", folder="lib")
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


FILES = ["a.py", "x.log", "d/a.py", "d/x.log", "d/e/a.py", "d/e/x.log", "e/x.log", "e/d/[b].py"]
RULES = ["*", "*/", "*.log", "*.py", "d", "d/", "/e", "e/", "d/*", "d/**", "**/e/*", "d/e/", "a.py"]
rules = st.lists(st.sampled_from([*RULES, *(f"!{rule}" for rule in RULES)]), max_size=4)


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


def test_a_package_that_takes_its_version_from_git_installs_with_that_version(user, git):
    pytest.importorskip("setuptools_scm")
    user.write("pyproject.toml", SCM_PROJECT)
    user.write("trainer/__init__.py", "")
    install = "python -m pip install -q --no-index --no-build-isolation --target $SCRATCH/site ."
    user.write("launcher.toml", f'setup = "{install}"')
    commit(git, ".")
    git("tag", "v1.2.0")
    commit(git)

    user.spawn("touch made", "--wait")

    (installed,) = (user.scratch / "site").glob("*.dist-info")
    node = git("rev-parse", "--short", "HEAD").strip()
    assert installed.name.endswith(f"-1.2.1.dev1+g{node}.dist-info")


@pytest.mark.parametrize(
    ("file", "text", "variable"),
    [
        ("setup.py", "setup(\n use_scm_version=True,\n name='a-b')", "_FOR_A_B"),
        ("setup.py", "setup(name=NAME, use_scm_version=True, x=[Extension(name='c')])", ""),
        ("setup.py", "setup(name='a', version=setuptools_scm.get_version())", ""),
        ("lib/setup.cfg", "[metadata]\nname = a\n[options]\nx = setuptools_scm", "_FOR_A"),
        ("pyproject.toml", "requires = ['hatch-vcs']\n[project]\nname = 'a'", ""),
    ],
)
def test_the_version_is_for_that_package_alone_where_the_tool_can_tell(
    user, git, as_user, file, text, variable
):
    as_user()
    user.write(file, text)
    commit(git, ".")
    git("tag", "v2.0rc1")
    found = version_variables(user.project, snapshot(Project(), ()))
    assert found == {f"SETUPTOOLS_SCM_PRETEND_VERSION{variable}": "2.0rc1"}


@pytest.mark.parametrize(
    ("config", "command"),
    [
        ("", "python other.py --init models/base.pt"),
        ("", "python train.py"),
        ('inputs.data = ["models"]', "python other.py"),
    ],
)
def test_an_lfs_pointer_that_the_job_uses_is_named_before_renting(user, runpod, config, command):
    user.write("models/base.pt", POINTER)
    user.write("train.py", "torch.load(MODELS / 'base.pt')")
    user.write("launcher.toml", config)
    said = user.run("spawn", "--", command, code=2).stderr
    assert "models/base.pt: only a Git LFS pointer" in said
    assert "git lfs pull" in said
    assert runpod.creates() == []


def test_one_that_nothing_names_is_a_warning_until_it_is_excluded(user):
    user.write("base.pt", POINTER)
    command = ("spawn", "--dry-run", "--", "python train.py --save database.pt")
    assert "Warning: base.pt: only a Git LFS pointer" in user.run(*command).stderr
    user.write("launcher.toml", 'exclude = ["base.pt"]')
    assert "LFS" not in user.run(*command).stderr


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("open('data/train.csv')", "data/train.csv exists in your project, but was left out"),
        ("open(os.path.abspath('data/train.csv'))", "data/train.csv exists in your project"),
        ("os.chdir('src'); open('../data/train.csv')", "data/train.csv exists in your project"),
        ("os.chdir('src'); open('local.yaml')", "src/local.yaml exists in your project"),
        ("open('images/7.png')", "images/ exists in your project"),
        ("import generated", "generated.py exists in your project"),
        ("open('.env')", ".env exists in your project, and was left out as private"),
        ("sys.exit(os.system('git rev-parse HEAD') > 0)", "The pod's copy has no .git"),
    ],
)
def test_a_job_that_misses_what_was_left_out_is_told_so(user, git, code, said):
    user.write(".gitignore", "data/\nimages/\ngenerated.py\nlocal.yaml\n")
    images = [f"images/{n}.png" for n in range(60)]
    for path in ("data/train.csv", "src/local.yaml", "generated.py", ".env", *images):
        user.write(path, "")
    user.write("train.py", f"import os, sys\n{code}")

    run = user.spawn("python train.py", "--wait", code=1)

    assert said in run["detail"]
    assert any(said in warning for warning in run["warnings"])


def test_a_file_that_is_nowhere_is_not_blamed_on_the_copy(user):
    user.write(".gitignore", "data/\n")
    user.write("data/train.csv", "")
    run = user.spawn('python -c \'open("data/" + "test.csv")\'', "--wait", code=1)
    assert "left out" not in run["detail"]


def test_a_left_out_file_in_the_command_is_named_at_once_and_the_fix_works(user):
    user.write(".gitignore", "data/\n*.log\n")
    user.write("data/train.csv", "rows")
    user.write("old.log", "")
    command = ("spawn", "--models", "A", "--", "cat data/train.csv > old.log")
    said = user.run("spawn", "--dry-run", *command[1:]).stderr
    assert "The command names data/train.csv, which is left out" in said
    assert "old.log, which" not in said

    user.write("launcher.toml", 'inputs.data = ["data/train.csv"]')
    assert "left out" not in user.run("spawn", "--wait", *command[1:]).stderr
    assert user.outputs() == {"old.log": b"rows"}
