"""A stock image's start from the store alone, on every Python that this machine has."""

import os
import subprocess
import sys

import pytest

from agent.core import layout
from launcher.image.wheels import pinned_wheels
from tests.support.pythons import MINORS, bare_python


@pytest.fixture
def stock(user, runpod, tmp_path):
    """Gives the pods a Python with no package at all, not even pip."""

    def use(python):
        subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "image"], check=True)
        runpod.stock_image = True
        runpod.pod_env |= {"PATH": f"{tmp_path}/image/bin:/usr/bin:/bin", "TMPDIR": str(tmp_path)}
        runpod.pod_env |= {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}

    return use


@pytest.fixture(scope="module")
def wheels_here():
    """What an earlier test has downloaded, by key."""
    return {}


@pytest.fixture
def stocked(user, runpod, s3, volume, wheels_here):
    user.reach_package_index()
    if not wheels_here:
        runpod.will_start = lambda request: False
        said = user.run("spawn", "--models", "first", "--detach", "--", "true").stderr
        assert "Storing the agent's packages" in said
        if "could not download" in said:
            pytest.skip("needs a package index, to fill the store")
        runpod.will_start = lambda request: True
        wheels_here.update(s3.contents(volume, layout.agent_wheel("")))
    for key, data in wheels_here.items():
        s3.client.put_object(Bucket=volume, Key=key, Body=data)
    return wheels_here


@pytest.mark.xdist_group("wheels")
@pytest.mark.parametrize("minor", MINORS)
def test_it_needs_no_index_and_no_pip(user, stock, stocked, minor):
    if not (python := bare_python(minor)):
        pytest.skip(f"this machine has no Python 3.{minor}")
    stock(python)
    job = "python -c 'import sys; print(sys.version_info[1])' > {output}/minor"
    assert "Storing" not in user.run("spawn", "--models", "A", "--wait", "--", job).stderr
    assert user.outputs() == {"minor": b"%d\n" % minor}
    stored = [key for key in stocked if key.endswith(".whl")]
    assert len(stored) == len(pinned_wheels()) - 1, "uv is stored only for `requirements`"


@pytest.mark.xdist_group("wheels")
def test_a_wheel_that_fails_its_hash_is_not_used_and_is_replaced(user, stock, stocked, s3, volume):
    stock(sys.executable)
    certifi, other = (next(k for k in stocked if f"/{name}-" in k) for name in ("certifi", "idna"))
    s3.client.put_object(Bucket=volume, Key=certifi, Body=stocked[other])
    user.env["PIP_NO_INDEX"] = "1"  # so that the launcher leaves it as it is
    run = user.spawn("true", "--wait", code=1)
    assert (run["reason"], "pip could not install" in run["detail"]) == ("bootstrap_failed", True)

    user.reach_package_index()
    assert "Replacing what is damaged" in user.run("spawn", "--wait", "--", "true").stderr
