import gc
import json
import os
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from tests.support import vast_stand_in
from tests.support.processes import REPOSITORY, LoopbackServer
from tests.support.runpod_stand_in import ACCOUNT_KEY, RunPodStandIn
from tests.support.s3_proxy import S3Proxy
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY, s3_server
from tests.support.user import User

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: computes for long, so it starts early")
    if hasattr(config, "workerinput"):
        # Linux shares the CPU out by session, and each pod has its own. In a single one, all the
        # workers and their servers together would get no more than any one pod.
        os.setsid()


def pytest_xdist_auto_num_workers(config):
    """Unit tests only compute. The others wait on processes, so more workers than cores help."""
    is_only_unit = all("tests/unit" in argument for argument in config.args)
    return min(os.cpu_count(), 6) if is_only_unit else 6


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3):
    s3.abort_unfinished_uploads()  # of earlier tests, whose senders were killed
    return s3.new_bucket()


@pytest.fixture
def proxy(s3):
    proxy = S3Proxy(s3.port)
    yield proxy
    proxy.close()


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("agent.core.store.s3.FIRST_WAIT_S", 0.002)
    monkeypatch.setattr("agent.core.transfer.sender.CONFIRM_PAUSE_S", 0)


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    user.close()


@pytest.fixture
def as_user(user, monkeypatch):
    """Makes this process the user's, for tests that call the launcher's code directly."""
    for name in list(os.environ):
        if not name.startswith("PYTEST"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(user.project)

    def become():
        for name, value in user.env.items():
            monkeypatch.setenv(name, value)
        return user

    return become


@pytest.fixture
def volume(user, bucket, proxy):
    """Makes the user's store a RunPod volume, reached through the proxy."""
    user.env |= {
        "RUNPOD_VOLUME_ID": bucket,
        "RUNPOD_S3_ENDPOINT": proxy.url,
        "RUNPOD_S3_ACCESS_KEY": ACCESS_KEY,
        "RUNPOD_S3_SECRET": SECRET_KEY,
    }
    return bucket


@pytest.fixture
def runpod(user, volume, tmp_path):
    """Gives the user an account on the stand-in, with that volume and an image."""
    stand_in = RunPodStandIn(tmp_path / "pods")
    stand_in.volumes[volume] = "EU-RO-1"
    stand_in.pod_env["SCRATCH"] = str(user.scratch)
    user.env |= {
        "MAYFLY_RUNPOD_API": stand_in.url,
        "RUNPOD_API_KEY": ACCOUNT_KEY,
        "MAYFLY_PROVIDER": "runpod",
        "MAYFLY_KEEPER_IMAGE": "127.0.0.1:9/python:3",
        "MAYFLY_IMAGE": "127.0.0.1:9/me/job:1",
    }
    yield stand_in
    stand_in.close()
    assert stand_in.violations == []


@pytest.fixture
def vast(user, volume, tmp_path, monkeypatch):
    """The same at Vast. With `runpod` too, the fixture that comes last sets the provider."""
    stand_in = vast_stand_in.VastStandIn(tmp_path / "instances")
    stand_in.least_gap_s.clear()  # one command cannot know when the last one called
    monkeypatch.setattr("launcher.providers.vast.api.LEAST_GAP_S", {})  # a unit test has the pace
    stand_in.pod_env["SCRATCH"] = str(user.scratch)
    user.env |= {
        "MAYFLY_VAST_API": stand_in.url,
        "VAST_API_KEY": vast_stand_in.ACCOUNT_KEY,
        "MAYFLY_PROVIDER": "vast",
        "MAYFLY_IMAGE": "127.0.0.1:9/me/job:1",
    }
    yield stand_in
    stand_in.close()
    assert stand_in.violations == []


@pytest.fixture
def heard(user):
    """What the user's webhook has been sent."""
    bodies = []

    def handle(request):
        bodies.append(json.loads(request.body()))
        request.answer(200)

    server = LoopbackServer(handle)
    user.env["MAYFLY_WEBHOOK"] = server.url
    yield bodies
    server.close()


@pytest.fixture(scope="session")
def docker():
    from tests.support.docker_host import docker_host

    with docker_host() as host:
        yield host


@pytest.fixture(scope="session")
def pushed_image(docker, tmp_path_factory):
    from tests.support.docker_host import BASE

    builder = User(tmp_path_factory.mktemp("builder"))
    docker.equip(builder)
    repository = f"{docker.registry}/me/job"
    return builder.json("build-push", "--base", BASE, "--repository", repository)["image"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes every Docker test, so that there is one daemon and one build."""
    for item in items:
        if "docker" in item.fixturenames or item.get_closest_marker("docker"):
            item.add_marker(pytest.mark.xdist_group("docker"))
            item.add_marker(pytest.mark.timeout(480))
        elif item.get_closest_marker("long"):
            item.add_marker(pytest.mark.timeout(480))
    items.sort(key=turn_of)


def turn_of(item):
    """Long tests first and quick ones last, so that the workers finish together."""
    return not item.get_closest_marker("long"), not {"user", "s3"} & set(item.fixturenames)


def pytest_collection_finish():
    gc.freeze()  # spares every later collection a walk through all that was imported


@pytest.fixture(scope="session")
def cc():
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    return lambda *args: subprocess.run(["cc", *args], check=True)


@pytest.fixture(scope="session")
def fake_driver(cc, tmp_path_factory):
    """For LD_LIBRARY_PATH."""
    directory = tmp_path_factory.mktemp("driver")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        cc("-shared", "-fPIC", "-o", directory / name, REPOSITORY / "tests/support/fake_driver.c")
    return str(directory)
