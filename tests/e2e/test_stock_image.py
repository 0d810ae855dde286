"""Images that have never seen the agent."""

import contextlib
import os

import pytest

from agent.core.records.entrypoint_error import cause_key
from launcher.image.context import DOCKERFILE, build_context
from tests.support.docker_host import BASE
from tests.support.package_index import PackageIndex
from tests.support.processes import until


@pytest.fixture
def in_container(docker, runpod):
    """Runs the stand-in's next pod as a real container, as RunPod would."""
    runpod.will_start = lambda request: False
    containers = []

    def start(image):
        pod = list(runpod.pods.values())[-1]
        env = pod.request["env"] | {"RUNPOD_POD_ID": pod.id, "RUNPOD_API_KEY": pod.key}
        env |= {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        mounts = [f"{path}:{path}:ro" for path in [os.environ.get("PIP_CERT")] if path]
        containers.append(
            docker.client.containers.run(
                image,
                pod.start_command(),
                environment=env,
                volumes=mounts,
                network_mode="host",
                detach=True,
            )
        )
        until(lambda: not pod.is_billing, 240, what="the pod's end")
        return pod

    yield start
    for container in containers:
        container.remove(force=True)


@pytest.fixture(scope="session")
def system(docker, pushed_image):
    """The Dockerfile's first stage, from the cache: Debian with Python and curl, and no agent."""
    options = {"custom_context": True, "dockerfile": DOCKERFILE, "network_mode": "host"}
    built = docker.client.images.build(
        fileobj=build_context(), target="system", buildargs={"BASE_IMAGE": BASE}, **options
    )
    return built[0].id


@pytest.fixture(scope="session")
def stock_image(docker, system):
    """With pip, without curl, not as root, and with a urllib3 of its own that must not be used."""
    site = "/usr/lib/python3/dist-packages"
    return docker.derive(
        system,
        f"RUN mv /opt/mayfly/venv/lib/python3*/site-packages/pip {site}/ && "
        f"rm -r /opt/mayfly /mayfly /usr/bin/curl && echo 1/0 > {site}/urllib3.py\n"
        "USER nobody",
    )


def test_a_real_container_fetches_the_agent_trains_and_ends_itself(user, in_container, stock_image):
    """The store lacks the agent's packages, so pip brings them."""
    user.write("agent.py", "print('the user has an agent too')")
    user.write("launcher.toml", 'outputs.exclude = ["wandb"]')  # which the release would refuse
    job = (
        "exec > {output}/said; python3 agent.py; python3 -c 'import msgspec' 2>&-; echo $?;"
        "env | grep -c MAYFLY_BOO[T]; true"
    )
    user.spawn(job, "--detach")

    assert in_container(stock_image).ended_by == "delete by pod"
    assert (user.status()["status"], user.status()["detail"]) == ("succeeded", "")
    assert user.outputs() == {"said": b"the user has an agent too\n1\n0\n"}


def test_one_without_pip_or_root_gets_its_requirements_and_keeps_its_torch(
    user, docker, in_container, system
):
    docker.equip(user)
    site = "/usr/local/lib/python3.11/dist-packages"
    about = "Metadata-Version: 2.1\\nName: %s\\nVersion: 1.0\\n"
    lines = [
        f"RUN rm -r /opt/mayfly /mayfly && cd {site}",
        *(
            f"mkdir {n}-1.0.dist-info && printf '{about}' {n} > {n}-1.0.dist-info/METADATA"
            for n in ("torch", "plain")
        ),
        "echo VERSION = 1 | tee torch.py > plain.py && useradd -m job\nUSER job",
    ]
    with contextlib.closing(PackageIndex().add("plain", "2.0", ["torch"])) as index:
        user.write("requirements.txt", "plain>1")
        user.write(
            "launcher.toml", f'requirements = "requirements.txt"\nenv.PIP_INDEX_URL = "{index.url}"'
        )
        job = "python3 -c 'import plain, torch; print(plain.VERSION, torch.VERSION)'"
        user.spawn(f"exec > {{output}}/said; {job}; ls ~/.local/lib/*/*", "--detach")
        assert in_container(docker.derive(system, " && ".join(lines))).ended_by == "delete by pod"

    assert user.status()["status"] == "succeeded", user.ask("logs", "A")
    said = user.outputs()["said"].decode().replace("__pycache__\n", "")
    assert said == "2.0 1\nplain-2.0.dist-info\nplain.py\n"
    assert set(index.asked) <= {"/simple/plain/", "/simple/torch/", "/plain-2.0-py3-none-any.whl"}


def test_an_agent_that_fails_its_hash_is_never_run(user, in_container, stock_image, s3, volume):
    user.spawn("true", "--detach")
    (key,) = s3.contents(volume, ".mayfly/agents/")
    s3.client.put_object(Bucket=volume, Key=key, Body=b"something else")

    assert in_container(stock_image).ended_by == "delete by pod"
    run = user.status()
    assert (run["status"], run["reason"]) == ("failed", "bootstrap_failed")
    assert "does not match its hash" in run["detail"]
    user.spawn("true", "--detach")
    assert s3.contents(volume, key)[key].startswith(b"PK"), "the next launch mends it"


def test_a_failed_install_is_told_to_spawn_on_vast(user, vast, tmp_path, s3, volume):
    vast.stock_image = True
    vast.pod_env["TMPDIR"] = str(tmp_path)
    user.write(
        "launcher.toml",
        'env = {PIP_NO_INDEX = "1", PIP_CONFIG_FILE = "/dev/null"}\nlimits.max_replacements = 1',
    )
    run = user.spawn("true", code=1)
    assert (run["reason"], len(vast.pods), vast.existing()) == ("bootstrap_failed", 2, [])
    assert "pip could not install" in run["detail"]
    (cause,) = s3.contents(volume, cause_key(run["run_id"])).values()
    assert cause.strip() == b"network"


def test_an_image_without_python_says_so_and_ends_itself(user, docker, in_container, system):
    user.spawn("true", "--detach")
    image = docker.derive(system, "RUN rm -r /opt/mayfly /usr/bin/python3*")
    assert in_container(image).ended_by == "delete by pod"
    assert "no Python 3.9 or later" in user.status()["detail"]


def test_an_images_own_entrypoint_is_replaced_and_a_built_one_is_left(
    user, docker, pushed_image, runpod
):
    docker.equip(user)
    foreign = f"{docker.registry}/me/job:foreign"
    docker.derive(BASE, 'ENTRYPOINT ["jupyter"]', foreign)
    docker.push(foreign)

    request = user.spawn("true", "--image", foreign, "--dry-run")["request"]
    assert (request["entrypoint"], "args" in request) == (["bash", "-c"], False)
    request = user.spawn("true", "--image", pushed_image, "--dry-run")["request"]
    assert {"entrypoint", "args"} & request.keys() == set()
