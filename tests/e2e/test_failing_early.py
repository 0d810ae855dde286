"""Faults found before renting, faults of the host, and the reason for a failure."""

import json
import re
import subprocess
from hashlib import sha256

import pytest

from tests.support.docker_host import PASSWORD, USERNAME
from tests.support.processes import until
from tests.support.trees import make_tree


@pytest.fixture
def needs_cublas_13(user, cc):
    (user.scratch / "lib.c").write_text("int gemm(void) { return 0; }")
    (user.scratch / "main.c").write_text("int gemm(void); int main(void) { return gemm(); }")
    library = user.scratch / "libcublas.so.13"
    cc("-shared", "-fPIC", "-Wl,-soname,libcublas.so.13", "-o", library, user.scratch / "lib.c")
    cc("-o", user.project / "train", user.scratch / "main.c", library)
    user.write("launcher.toml", 'inputs.binaries = ["train"]')


def test_a_binarys_cuda_is_a_filter_and_its_libraries_are_checked(user, runpod, needs_cublas_13):
    if "libcublas.so.13" in subprocess.getoutput("/sbin/ldconfig -p"):
        (user.scratch / "libcublas.so.13").unlink()
        binary = user.project / "train"
        binary.write_bytes(binary.read_bytes().replace(b"libcublas.so.13", b"libcublas.so.99"))
    needed = re.search(rb"libcublas\.so\.(\d+)", (user.project / "train").read_bytes())
    run = user.spawn(
        "touch $SCRATCH/ran; train", "--image", "127.0.0.1:9/x:cuda12.4", "--wait", code=1
    )

    assert runpod.pod.request["gpu"]["minCudaVersion"] == f"{needed[1].decode()}.0"
    assert run["reason"] == "missing_library"
    assert f"train needs {needed[0].decode()}" in run["detail"]
    assert not (user.scratch / "ran").exists()


def test_the_registry_tells_an_images_architecture_and_cuda(user, docker, runpod):
    docker.equip(user)
    auth = {"username": USERNAME, "password": PASSWORD}
    for tag, architecture in (("good", "amd64"), ("mac", "arm64")):
        name, layer = f"{docker.registry}/me/probe:{tag}", bytes(1024)
        config = {
            "architecture": architecture,
            "os": "linux",
            "config": {"Env": ["CUDA_VERSION=12.6.3"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]},
        }
        manifest = [{"Config": "config", "RepoTags": [name], "Layers": ["layer"]}]
        files = {
            "config": json.dumps(config).encode(),
            "manifest.json": json.dumps(manifest).encode(),
        }
        folder = make_tree(user.scratch / tag, files | {"layer": layer})
        docker.client.images.load(subprocess.check_output(["tar", "-cC", folder, "."]))
        docker.client.images.push(name, auth_config=auth)

    def dry_run(tag, code):
        image = f"{docker.registry}/me/probe:{tag}"
        return user.run("spawn", "--image", image, "--dry-run", "--", "true", code=code)

    assert '"minCudaVersion": "12.6"' in dry_run("good", 0).stdout
    assert "built for arm64" in dry_run("mac", 2).stderr
    assert "does not show" in dry_run("absent", 2).stderr


def test_a_bad_host_downloads_nothing_and_is_replaced(user, runpod, proxy, fake_driver):
    user.write("code.txt", "")

    def first_host_is_bad(request):
        runpod.pod_env |= {
            "LD_LIBRARY_PATH": fake_driver,
            "FAKE_CUINIT": "0" if runpod.pods else "999",
        }

    runpod.vet = first_host_is_bad
    run = user.spawn("true", "--keep-on-failure", "--wait")

    bad, good = runpod.pods.values()
    assert (run["status"], run["pod_id"], bad.status) == ("succeeded", good.id, "TERMINATED")
    assert user.status(bad.id)["reason"] == "bad_host"
    assert "pulling" not in bad.output()


def test_bad_code_is_not_taken_for_a_bad_host(user, runpod, fake_driver):
    runpod.pod_env["LD_LIBRARY_PATH"] = fake_driver
    run = user.spawn("seq 100; python -c 'import no_such_module'", "--wait", code=1)
    assert (run["reason"], len(runpod.pods)) == ("missing_module", 1)
    shown = user.ask("status", "A")
    assert "no_such_module is missing. Add it to `requirements`" in shown
    assert len(shown.partition("The log ends:\n")[2].splitlines()) == 30
    assert "  100\n" in shown


@pytest.mark.parametrize(
    ("command", "limit", "reason", "said"),
    [
        ("tail /dev/zero", {"mem_limit": "256m", "memswap_limit": "256m"}, "host_oom", "0.2 GiB"),
        (
            "cat /dev/zero > fill; echo last words; false",
            {"tmpfs": {"/mayfly": "size=16m"}},
            "disk_full",
            "--disk",
        ),
    ],
)
def test_a_real_container_out_of_memory_or_disk(
    user, docker, pushed_image, runpod, command, limit, reason, said
):
    runpod.will_start = lambda request: False
    user.spawn(f"echo weights > {{output}}/model; {command}", "--detach")
    pod = runpod.pod
    env = pod.request["env"] | {"RUNPOD_POD_ID": pod.id, "RUNPOD_API_KEY": pod.key}
    container = docker.client.containers.run(
        pushed_image, environment=env, network_mode="host", detach=True, **limit
    )
    try:
        until(lambda: pod.ended_by == "delete by pod")
    finally:
        container.remove(force=True)
    assert user.status()["reason"] == reason
    assert said in user.status()["detail"]
    outputs = user.outputs()
    assert bool(outputs.pop("fill", None)) == (reason == "disk_full")
    assert outputs == {"model": b"weights\n"}
    assert reason != "disk_full" or "last words" in user.ask("logs", "A")
