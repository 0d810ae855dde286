import pytest

from launcher import api
from launcher.api import ConfigError, Mayfly
from tests.support.processes import REPOSITORY


def test_the_default_reporter_writes_to_stderr_and_each_client_warns_once(as_user, capfd):
    user = as_user()
    user.write("data/rows", "1")
    user.write("data/.env", "KEY=1")
    for _ in range(2):
        mayfly = Mayfly()
        mayfly.upload("data")
        mayfly.upload("data")
        stdout, stderr = capfd.readouterr()
        assert stdout == ""
        assert (stderr.count("Uploading to"), stderr.count("Warning: ")) == (2, 1)


def test_a_config_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="is not a file"):
        Mayfly(tmp_path / "absent.toml")


def test_the_names_of_the_first_release_are_still_exported():
    released = {"ConfigError", "Fetched", "Mayfly", "MayflyError", "RunStatus", "WaitTimeoutError"}
    assert released <= set(dir(api))
    assert all(getattr(api, name) for name in api.__all__)
    assert not hasattr(api, "Mayflies")


def test_every_public_method_is_in_the_docs():
    page = (REPOSITORY / "docs/python.md").read_text()
    methods = [name for name in dir(Mayfly) if name[0] != "_" and callable(getattr(Mayfly, name))]
    assert "down" in methods
    assert [name for name in methods if f"`{name}(" not in page] == []
