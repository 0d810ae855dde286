import pytest

from launcher.base.errors import ConfigError
from launcher.files.local_inputs import distinct_sources, find_binaries, find_data
from launcher.project.project import Project
from launcher.project.schema import DataInput


@pytest.fixture(autouse=True)
def _in_project(as_user):
    as_user()


def test_a_pattern_takes_cargos_programs_and_not_its_by_products(user):
    for name in ("train_a", "train_a-0123456789abcdef", "train_b"):
        user.write(f"examples/{name}", b"\x7fELF", mode=0o755)
    user.write("examples/train_a.d", "rules")
    found = find_binaries(Project(), ["examples/train_*"])
    assert [binary.key for binary in found] == ["binaries/train_a", "binaries/train_b"]


def test_data_follows_links_out_of_its_tree_and_leaves_keys_behind(user):
    (user.scratch / "blob").write_text("rows")
    user.write("test_data/.env", "KEY=1")
    (user.project / "test_data/rows").symlink_to(user.scratch / "blob")
    (user.project / "test_data/loop").symlink_to(user.project)
    (found,) = find_data(Project(), [DataInput(source="test_data/")], plain=False)
    kinds = {source.entry.path: source.entry.kind for source in found.sources}
    assert kinds == {"test_data": "dir", "test_data/rows": "file", "test_data/loop": "link"}
    (user.scratch / "blob").unlink()
    with pytest.raises(ConfigError, match="links to nothing"):
        find_data(Project(), [DataInput(source="test_data")], plain=False)


def test_two_inputs_cannot_share_a_key(user):
    user.write("test_data/a.csv", "one")
    user.write("a.csv", "another")
    with pytest.raises(ConfigError, match="both be stored as test_data/a"):
        distinct_sources(
            find_data(Project(), [DataInput(source=s) for s in ("test_data", "a.csv")], plain=False)
        )
