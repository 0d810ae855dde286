"""One suite for every provider, and for the one in memory that the unit tests rely on."""

import pytest

from agent.core.records.model import PodState
from launcher.base.errors import NoCapacityError, ProviderError
from launcher.providers.base import POD_PREFIX
from launcher.providers.registry import open_project
from launcher.runs.down import bring_down
from launcher.runs.fleet import Fleet
from launcher.runs.reap import reap_pods
from tests.support.processes import until
from tests.support.world import World

REAL = ["local", "runpod", "vast", pytest.param("docker", marks=pytest.mark.docker)]
on_real_providers = pytest.mark.parametrize("site", REAL, indirect=True)
on_every_provider = pytest.mark.parametrize("site", ["memory", *REAL], indirect=True)


class RealSite:
    """A provider with real agents. Its runs are launched by the command."""

    runs_jobs = True

    def __init__(self, name, request):
        self.user = user = request.getfixturevalue("user")
        if name in ("runpod", "vast"):
            self.cloud = request.getfixturevalue(name)
        elif name == "docker":
            request.getfixturevalue("docker").equip(user)
            user.env["MAYFLY_IMAGE"] = request.getfixturevalue("pushed_image")
        if name == "vast":  # the pauses between its calls have tests of their own
            request.getfixturevalue("monkeypatch").setattr(
                "launcher.providers.vast.api.LEAST_GAP_S", {}
            )
        user.env["MAYFLY_PROVIDER"] = name
        self._flags = ["--volume-size", "10"] if name == "runpod" else []
        request.getfixturevalue("as_user")()
        self.fleet = Fleet(open_project())
        self.provider = self.fleet.provider(name)

    def start_a_run(self):
        command = "echo half > {output}/part; echo ready; sleep 600"
        run_id = self.user.spawn(command, *self._flags)["run_id"]
        until(lambda: "ready\n" in self.user.ask("logs", run_id))
        return self.fleet.status(run_id)

    def plan_a_run(self):
        planned = self.user.spawn("true", "--dry-run")
        assert planned["request"]
        return planned["run_id"]


class MemorySite:
    runs_jobs = False

    def __init__(self, request):
        self.world = World(*map(request.getfixturevalue, ("tmp_path", "monkeypatch")))
        self.fleet, self.provider = self.world.fleet, self.world.cloud
        self.cloud = self.world.cloud

    def start_a_run(self):
        run = self.world.spawn(volume_size=10)
        self.world.clock.sleep(1)
        return run

    def plan_a_run(self):
        launch = self.world.plan()
        assert launch.requests["A"]
        return launch.runs[0].run_id


@pytest.fixture
def site(request):
    """Each run gets a disk that survives a stop, where the provider has to be asked for one."""
    return MemorySite(request) if request.param == "memory" else RealSite(request.param, request)


@on_every_provider
def test_a_pod_is_seen_until_it_is_terminated_and_twice_does_no_harm(site):
    run, provider = site.start_a_run(), site.provider
    pod = provider.get(run.pod_id)
    assert (pod.name, pod.state) == (run.pod_name, "running")
    assert pod in provider.pods()
    provider.start(pod.id)  # it is up, which is no error
    for _ in range(2):
        provider.terminate(pod.id)
    until(lambda: provider.get(pod.id) is None)
    assert pod.name not in [other.name for other in provider.pods()]
    assert site.fleet.status(run.run_id).status == "lost"
    with pytest.raises(ProviderError):
        provider.start(pod.id)


@pytest.mark.parametrize("site", ["memory", "runpod", "vast"], indirect=True)
def test_a_stopped_pod_starts_when_its_gpu_is_free_and_never_later_by_itself(site):
    pod_id, provider = site.start_a_run().pod_id, site.provider
    provider.stop(pod_id)
    site.cloud.gpus_are_taken = True
    with pytest.raises(NoCapacityError):
        provider.start(pod_id)
    assert provider.get(pod_id).state == "stopped"
    site.cloud.gpus_are_taken = False
    provider.start(pod_id)
    assert provider.get(pod_id).state == "running"


@on_every_provider
def test_down_saves_and_ends_a_running_pod(site):
    run = site.start_a_run()
    bring_down(site.fleet, run.run_id, force=False, timeout_s=120)
    ended = site.fleet.status(run.run_id)
    assert (ended.status, ended.outputs_complete) == ("cancelled", True)
    assert site.provider.get(run.pod_id) is None
    if site.runs_jobs:
        assert site.user.outputs() == {"part": b"half\n"}


@on_every_provider
def test_reap_leaves_a_working_pod_stops_a_silent_one_and_removes_it_if_forced(site):
    run = site.start_a_run()
    pod_id = site.provider.get(run.pod_id).id  # a docker run knows its pod by name

    def reap(silent_after_s, force=False):
        reaped, problems = reap_pods(site.fleet, silent_after_s, force, dry_run=False)
        assert problems == []
        return [(item.pod_id, item.why, item.action) for item in reaped]

    assert reap(1800) == []
    assert site.provider.get(run.pod_id).state == "running"

    assert reap(0) == [(pod_id, "silent", "stop")]
    until(lambda: PodState(site.fleet.status(run.run_id).pod_state).is_down)
    if not site.provider.site:  # a pod on this machine leaves only its directory
        assert reap(0) == [(pod_id, "stopped", "keep")]
        assert reap(0, force=True) == [(pod_id, "stopped", "remove")]
    assert site.provider.get(run.pod_id) is None


@on_every_provider
def test_a_dry_run_creates_nothing(site):
    run_id = site.plan_a_run()
    assert POD_PREFIX + run_id not in [pod.name for pod in site.provider.pods()]
    assert list(site.fleet.store.walk("")) == []


@on_real_providers
def test_a_pod_saves_its_outputs_and_ends_itself_however_its_job_ends(site):
    user = site.user
    user.write("input.txt", "hello")
    runs = user.json("spawn", "--models", "true,false", "--", "cp input.txt {output}; {model}")
    until(lambda: not any(site.provider.get(run["pod_id"]) for run in runs))
    for model, status in {"true": "succeeded", "false": "failed"}.items():
        assert user.status(model)["status"] == status
        assert user.outputs(model) == {"input.txt": b"hello"}
