"""What a job's environment makes of the variables that an image sets."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from agent.core.records.pod_env import PodEnv
from agent.guards.diagnosis import Evidence, diagnose
from agent.run import image_defaults
from agent.run.environment import job_environment
from agent.runtime.workspace import workspace_of

# As in RunPod's and Vast's images.
CACHES = {
    "HF_HOME": "/workspace/.cache/huggingface/",
    "PIP_CACHE_DIR": "/workspace/.cache/pip/",
    "UV_CACHE_DIR": "/workspace/.cache/uv/",
    "VIRTUALENV_OVERRIDE_APP_DATA": "/workspace/.cache/virtualenv/",
    "TORCH_HOME": "/workspace/.torch",
}


@pytest.fixture
def environment(agent):
    def of(variables, **spec):
        pod = PodEnv(agent.env | variables)
        return job_environment(pod, replace(agent.records.spec(), **spec), workspace_of(pod))

    return of


def test_caches_leave_the_volume_and_nothing_else_does(environment, tmp_path):
    kept = {"RP_WORKSPACE": "/workspace", "HF_HUB_CACHE": "/workspace2/hub", "NO_CACHE": "1"}
    env = environment({**CACHES, **kept, "MAYFLY_MOUNT": "/workspace"})
    moved = [env[name].removeprefix(f"{tmp_path}/.cache/") for name in CACHES]
    assert moved == ["huggingface", "pip", "uv", "virtualenv", ".torch"]
    assert kept.items() <= env.items()
    assert environment(CACHES | {"HOME": "/workspace/me"})["UV_CACHE_DIR"] == "/tmp/.cache/uv"


def test_a_cache_that_the_user_has_placed_stays(environment):
    env = environment(CACHES, env={"HF_HOME": "/workspace/hf"}, secrets=["UV_CACHE_DIR"])
    assert (env["HF_HOME"], env["UV_CACHE_DIR"]) == ("/workspace/hf", "/workspace/.cache/uv/")


def test_a_filled_cache_stays_unless_it_shares_the_volume_with_the_store(
    environment, tmp_path, monkeypatch
):
    monkeypatch.setattr(image_defaults, "VOLUME", volume := tmp_path / "workspace")
    (volume / "hf/hub").mkdir(parents=True)
    image = {"HF_HOME": str(volume / "hf")}
    assert environment(image)["HF_HOME"] == f"{tmp_path}/.cache/hf"
    (volume / "hf/hub/model").touch()
    assert environment(image)["HF_HOME"] == image["HF_HOME"]
    assert environment(image | {"MAYFLY_MOUNT": str(volume)})["HF_HOME"] == f"{tmp_path}/.cache/hf"


def test_vasts_virtualenv_comes_first_once_but_not_on_the_users_machine(
    environment, tmp_path, monkeypatch
):
    def path(variables, **spec):
        return environment({"PATH": "/bin"} | variables, **spec)["PATH"].split(":")[1:]

    monkeypatch.setattr(image_defaults, "VAST_VIRTUALENV", virtualenv := tmp_path / "venv")
    assert path({}) == ["/bin"]
    virtualenv.mkdir()
    assert path({}) == path({"PATH": f"{virtualenv}:/bin"}) == [str(virtualenv), "/bin"]
    assert path({"MAYFLY_PROVIDER": "local"}) == path({}, env={"PATH": "/bin"}) == ["/bin"]


def test_pip_installs_into_a_pods_managed_python_and_never_into_the_users(environment, tmp_path):
    (tmp_path / "EXTERNALLY-MANAGED").write_text("[externally-managed]\n")
    # The real pip, in an interpreter that looks like a distribution's own.
    managed = (
        "import sys, sysconfig; from pip._internal.cli.main import main; "
        "sys.base_prefix = sys.prefix; real = sysconfig.get_path; "
        f"sysconfig.get_path = lambda n, *a, **k: {str(tmp_path)!r} if n == 'stdlib' "
        "else real(n, *a, **k); sys.exit(main(['install', '--no-index', 'pip']))"
    )

    def install(provider):
        env = environment({"MAYFLY_PROVIDER": provider})
        return subprocess.run([sys.executable, "-c", managed], env=env, capture_output=True)

    assert install("runpod").returncode == 0
    refused = install("local")
    outcome = diagnose("setup", refused.returncode, Evidence(refused.stderr.decode()))
    assert (outcome.reason, "virtual environment" in outcome.detail) == ("setup_failed", True)


@pytest.mark.parametrize(
    "said",
    [
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "cupy_backends.cuda.api.driver.CUDADriverError: CUDA_ERROR_NO_BINARY_FOR_GPU",
    ],
)
def test_a_build_without_code_for_the_card_is_diagnosed(said):
    for exit_code in (1, 134):
        outcome = diagnose("command", exit_code, Evidence(said))
        assert (outcome.reason, "12.8" in outcome.detail) == ("unsupported_gpu", True)
