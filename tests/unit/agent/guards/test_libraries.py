"""The look at a binary's libraries may spare a run its start, but must never cost it that."""

import os

from agent.guards.libraries import check_libraries


def test_an_ldd_that_takes_too_long_lets_the_job_start(tmp_path, monkeypatch):
    (ldd := tmp_path / "ldd").write_text("#!/bin/sh\nexec sleep 10\n")
    ldd.chmod(0o755)
    (binaries := tmp_path / "bin").mkdir()
    (binaries / "train").touch()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("agent.guards.libraries.TIMEOUT_S", 0.05)
    assert check_libraries(binaries, "train", os.environ) is None
