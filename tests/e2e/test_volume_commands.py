"""upload, download, ls and rm, on a real S3 server and beside real runs."""

import os
import pty
import subprocess

import pytest

from launcher.files.local_inputs import MIN_FILES_TO_PACK
from tests.support import s3_proxy
from tests.support.processes import until
from tests.support.trees import facts_of, make_tree, noise

MANY = {f"d{n % 7}/{n}.txt": noise(50, n) for n in range(MIN_FILES_TO_PACK)}


@pytest.fixture
def visible(s3, volume):
    """What another tool sees on the volume."""
    return lambda: {k: v for k, v in s3.contents(volume).items() if not k.startswith(".mayfly/")}


def test_with_no_config_cargos_examples_and_test_data_go_up_once(user, visible):
    user.write("target/release/examples/train", b"\x7fELF", mode=0o755)
    user.write("target/release/examples/train.d", "rules")
    user.write("test_data/x/rows.csv", "1,2")

    assert "binaries/train" in user.run("upload", "--dry-run").stdout
    assert visible() == {}
    assert "Uploaded 1 file (4 bytes), skipped 0" in user.run("upload", "--binaries").stdout
    assert "Uploaded 1 file (3 bytes), skipped 1" in user.run("upload", "--all").stdout
    assert visible() == {
        "binaries/train": b"\x7fELF",
        "test_data/x/rows.csv": b"1,2",
        **dict.fromkeys(("models/", "logs/", "checkpoints/"), b""),
    }
    forced = user.json("upload", "--test-data", "--force")
    assert (forced["transferred"], forced["skipped"]) == (1, 0)


def test_what_is_missing_or_refused_is_named_and_the_rest_is_sent(user, visible, proxy):
    user.write("launcher.toml", 'inputs = {binaries = ["bin/absent"], data = ["test_data"]}')
    user.write("test_data/good", "1")
    user.write("test_data/bad", "2")
    proxy.faults.add("PUT .*/bad", s3_proxy.error(507, "InsufficientStorage"))

    uploaded = user.run("upload", code=1)

    assert "failed 2" in uploaded.stdout
    assert "No binary matches bin/absent" in uploaded.stderr
    assert "The store is full" in uploaded.stderr
    assert visible()["test_data/good"] == b"1"


def test_many_small_files_travel_as_packs_and_come_back_the_same(user, visible, proxy):
    source = make_tree(user.project / "images", MANY | {"large": noise(2**20)})
    user.run("upload", "images", "sets/images")

    assert len(proxy.requests) < 20
    assert list(visible()) == ["sets/images/large"]
    assert len(user.json("ls", "sets/images/d0")) == len([p for p in MANY if p.startswith("d0/")])
    user.run("download", "sets/images", "back")
    assert facts_of(user.project / "back") == facts_of(source)
    assert user.json("download", "sets/images", "back")["transferred"] == 0

    (source / "d1/1.txt").write_text("edited")
    assert user.json("upload", "images", "sets/images")["transferred_bytes"] == 6


def test_a_killed_upload_resumes(user, volume, proxy, visible):
    make_tree(user.project / "data", {"first": noise(5000), "second": noise(700)})
    proxy.faults.add("PUT .*/second", s3_proxy.stall, times=1)
    launcher = user.start("upload", "data")
    until(lambda: any(b"first" in f.read_bytes() for f in user.home.glob(".cache/*/journals/*")))
    launcher.kill()
    launcher.communicate()

    resumed = user.json("upload", "data")
    assert (resumed["transferred_bytes"], resumed["skipped_bytes"]) == (700, 5000)


def test_a_terminal_gets_a_bar_with_speed_and_time_left(user, volume, proxy):
    user.write("file", noise(10_000))
    stalled = proxy.faults.add("PUT .*/file", s3_proxy.stall)
    screen, terminal = pty.openpty()
    argv, env = [user.launcher, "upload", "file"], user.env | {"TERM": "xterm"}
    with subprocess.Popen(argv, cwd=user.project, env=env, stderr=terminal) as launcher:
        shown = b""
        while b"10.0/10.0 kB" not in shown:
            shown += os.read(screen, 4096)
        until(lambda: stalled.hits)
        launcher.kill()
    assert "━" in shown.decode(errors="replace")


def test_rm_asks_then_frees_packs_and_plain_files_and_nothing_beside(user, s3, volume, visible):
    make_tree(user.project / "set", MANY)
    user.run("upload", "set")
    s3.client.put_object(Bucket=volume, Key="set/theirs", Body=b"12345")
    s3.client.put_object(Bucket=volume, Key="set2/theirs", Body=b"1")
    assert "25.0 kB  set/" in user.run("ls", "--depth", "1").stdout

    assert "Delete 501 files" in user.run("rm", "set", typed="n\n", code=1).stderr
    assert "set/theirs" in visible()
    user.run("rm", "set", typed="y\n")

    assert list(visible()) == ["set2/theirs"]
    assert s3.contents(volume, ".mayfly/packs") == {}
    assert [item["key"] for item in user.json("ls")] == ["set2/theirs"]


def test_rm_leaves_what_a_live_run_needs_and_clears_it_afterwards(user):
    store = user.project / ".mayfly/store"
    user.write("launcher.toml", 'inputs.data = ["test_data"]')
    user.write("test_data/rows", "version 1")
    user.spawn("until [ -e $SCRATCH/go ]; do sleep 0.1; done")
    for path in ("test_data", "runs"):
        assert "still uses this" in user.run("rm", path, "--yes", code=1).stderr
    user.write("test_data/rows", "version 2")
    user.run("upload")
    (set_aside,) = (store / ".mayfly/objects").iterdir()
    os.utime(set_aside, (0, 0))

    user.run("rm", "--unused", "--yes")
    assert set_aside.read_text() == "version 1"
    (user.scratch / "go").touch()
    until(lambda: user.status()["status"] == "succeeded")
    user.run("rm", "--unused", "--yes")
    assert not set_aside.exists()
    assert (store / "test_data/rows").read_text() == "version 2"


def test_a_stale_aws_profile_does_not_concern_a_volume(user, volume):
    user.env["AWS_PROFILE"] = "gone"
    assert user.json("ls") == []
