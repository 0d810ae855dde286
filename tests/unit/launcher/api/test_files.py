import contextlib

import pytest

from agent.core.errors import RefusedError
from launcher.api import ConfigError, MayflyError


def paths(entries):
    return sorted(entry.path for entry in entries if entry.kind == "file")


def test_a_folder_goes_up_once_is_listed_comes_back_and_is_removed(mayfly, world):
    world.write("set/a", "1")
    world.write("set/deep/b", "22")
    stored = ["sets/one/a", "sets/one/deep/b"]

    assert paths(mayfly.upload("set", "sets/one", dry_run=True).moved) == stored
    assert mayfly.ls() == []
    assert mayfly.upload("set", "sets/one").moved_bytes == 3
    again = mayfly.upload(world.root / "set", "sets/one")
    assert (paths(again.moved), paths(again.skipped)) == ([], stored)
    assert paths(mayfly.ls("sets")) == stored

    assert mayfly.download("sets/one", "back").moved_bytes == 3
    assert (world.root / "back/deep/b").read_text() == "22"
    assert paths(mayfly.rm("sets/one/deep")) == stored[1:]
    assert paths(mayfly.ls()) == stored[:1]


def test_the_reporter_sees_the_transfer_its_lines_and_its_warnings(mayfly, world):
    seen = []

    @contextlib.contextmanager
    def transferring(label, progress):
        seen.append((label, progress.moved_bytes))
        yield
        seen.append((label, progress.moved_bytes))

    world.reporter.transferring = transferring
    world.write("set/a", "123")
    world.write("set/.env", "KEY=1")
    mayfly.upload("set")
    mayfly.download("set", "back")

    assert seen == [("Uploading", 0), ("Uploading", 3), ("Downloading", 0), ("Downloading", 3)]
    assert world.reporter.said == ["Uploading to the store"]
    assert world.reporter.warned == [f"{world.root}/set/.env may hold keys, so it is not sent."]


def test_without_a_source_the_projects_inputs_are_sent(mayfly, world):
    world.write("target/release/examples/train", b"\x7fELF", mode=0o755)
    world.write("test_data/rows", "1")
    assert paths(mayfly.upload(data=False).moved) == ["binaries/train"]
    assert paths(mayfly.upload().moved) == ["test_data/rows"]


def test_a_file_that_fails_raises_unless_the_caller_will_look(mayfly, world):
    def refuse(verb, key):
        if key == "set/bad":
            raise RefusedError("Not this one.")

    world.store.before = refuse
    world.write("set/good", "1")
    world.write("set/bad", "2")
    with pytest.raises(MayflyError, match="set/bad: Not this one"):
        mayfly.upload("set")
    assert world.store.get("set/good") == b"1"
    assert list(mayfly.upload("set", check=False).failed) == ["set/bad"]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda mayfly: mayfly.upload("absent"), "no file or folder 'absent'"),
        (lambda mayfly: mayfly.upload(""), "no file or folder ''"),
        (lambda mayfly: mayfly.upload(destination="x"), "needs a source"),
        (lambda mayfly: mayfly.download("absent"), "Nothing is under"),
        (lambda mayfly: mayfly.rm(), "Name what to delete"),
    ],
)
def test_wrong_input_is_refused(mayfly, call, said):
    with pytest.raises(ConfigError, match=said):
        call(mayfly)
