"""upload, download, ls and rm, with a directory as the store."""

import shutil

import pytest

from launcher.files.local_inputs import MIN_FILES_TO_PACK
from tests.support.trees import make_tree, noise

MANY = {f"d{n % 7}/{n}.txt": noise(50, n) for n in range(MIN_FILES_TO_PACK)}


def test_plain_makes_each_file_visible_and_keeps_it_current(user):
    source = make_tree(user.project / "images", MANY)
    stored = user.project / ".mayfly/store/images/d1/1.txt"
    user.run("upload", "images")
    assert not stored.exists()
    user.run("upload", "images", "--plain")
    assert stored.read_bytes() == MANY["d1/1.txt"]
    (source / "d1/1.txt").write_text("edited")
    user.run("upload", "images")
    assert stored.read_text() == "edited"


@pytest.mark.parametrize(
    ("destination", "key"),
    [([], "a.txt"), (["x/"], "x/a.txt"), (["/x//b"], "x/b"), (["."], "a.txt")],
)
def test_where_one_file_goes(user, destination, key):
    user.write("sub/a.txt", "a")
    user.run("upload", "sub/a.txt", *destination)
    assert [item["key"] for item in user.json("ls", key)] == [key]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["upload"], "There is no target/release/examples or test_data"),
        (["upload", "a", "../out"], "leads out of the store"),
        (["upload", "a", "runs/a"], "Mayfly's own"),
        (["upload", ".env"], "holds keys"),
        (["rm", "/"], "Name a file or a folder"),
        (["rm", "--force"], "give --unused or --older-than"),
    ],
)
def test_refusals(user, args, said):
    user.write("a", "")
    user.write(".env", "")
    assert said in user.run(*args, code=2).stderr


def test_a_file_can_become_a_folder_and_back(user):
    user.write("set/x", "file")
    user.run("upload", "set")
    (user.project / "set/x").unlink()
    user.write("set/x/y", "inside")
    user.run("upload", "set")
    shutil.rmtree(user.project / "set/x")
    user.write("set/x", "again")
    user.run("upload", "set")
    assert user.json("ls") == [{"key": "set/x", "size": 5, "packed": False}]


def test_ls_adds_up_what_lies_deeper_below_the_prefix(user):
    make_tree(user.project / "set", {"a/top": b"1", "a/b/x": b"12", "a/b/c/y": b"123"})
    user.run("upload", "set")
    shown = user.run("ls", "/set/a/", "--depth", "1")
    assert shown.stdout.split() == ["5", "bytes", "set/a/b/", "1", "byte", "set/a/top"]
    assert shown.stderr == "3 files, 6 bytes.\n"
