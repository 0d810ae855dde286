import pytest

from launcher.base.errors import ConfigError
from launcher.files import snapshot
from launcher.project.project import Project


@pytest.fixture(autouse=True)
def _in_project(as_user):
    as_user()


def sent(sources):
    return sorted(source.entry.path for source in sources if source.entry.kind != "dir")


def test_ignored_and_private_files_stay_behind(user):
    user.write("launcher.toml", 'store = "kept"\nexclude = ["*.ipynb", "!built.json"]')
    user.write(".gitignore", b"\xef\xbb\xbf*.log\r\n/out/\r\nbuilt.json\r\n!.env\r\n")
    user.write("sub/.gitignore", "!keep.log\nlocal.txt\n")
    user.write(".git/info/exclude", "mine.txt")
    (user.home / ".config/git").mkdir(parents=True)
    (user.home / ".config/git/ignore").write_text("creds.json")
    for path in ("creds.json", ".ssh/id", ".aws/credentials"):
        user.write(path, "")
    travelling = ["train.py", "built.json", "sub/keep.log", "sub/out/a", "local.txt", "env/gym.py"]
    staying = [
        *("a.log", "out/a", "sub/local.txt", "mine.txt", "notes.ipynb", ".env", "sub/.ENV.prod"),
        *("py/pyvenv.cfg", "py/lib/a.py", "conda/conda-meta/a", "kept/runs/a", "keys.txt"),
        *("old/.mayfly/staging/a", "old/models/a", "__pycache__/a.pyc", "mayfly-results/a"),
    ]
    for path in travelling + staying:
        user.write(path, "")
    (user.project / "alias").symlink_to(".env")

    project = Project(env_file=user.project / "keys.txt")
    expected = [*travelling, ".gitignore", "sub/.gitignore", "launcher.toml"]
    assert sent(snapshot.snapshot(project, ())) == sorted(expected)


@pytest.mark.parametrize(("rules", "expected"), [("*.bin", ["a.py"]), ("*", ["a.bin", "a.py"])])
def test_the_repository_around_a_project_counts_unless_it_ignores_it(user, rules, expected):
    (user.project.parent / ".git").mkdir()
    (user.project.parent / ".gitignore").write_text(rules)
    user.write("a.py", "")
    user.write("a.bin", "")
    assert sent(snapshot.snapshot(Project(), ())) == expected


def test_a_huge_project_is_refused_by_its_largest_folder(user):
    with user.write("datasets/huge", "").open("wb") as sparse:
        sparse.truncate(snapshot.MAX_BYTES + 1)
    with pytest.raises(ConfigError, match=r"datasets \(1.0 GB\)"):
        snapshot.snapshot(Project(), ())
    assert snapshot.snapshot(Project(), {"datasets"}) == []
