"""The RunPod stand-in's templates, and how one fills in a request."""

import uuid

from tests.support.stand_in import RefusalError

PYTORCH_IMAGE = "runpod/pytorch:2.4.0-py3.11-cuda12.4.1-devel-ubuntu22.04"
_INHERITED = ("image", "args", "disk", "ports", "registry", "mounts", "startSsh", "startJupyter")


def template(name, image, **fields):
    return {
        "id": uuid.uuid4().hex[:10],
        "name": name,
        "image": image,
        "args": "",
        "disk": 20,
        "mounts": {},
        "ports": [],
        "env": {},
        "registry": None,
        "serverless": False,
        "public": False,
        "category": "NVIDIA",
        "startSsh": True,
        "startJupyter": True,
        "allowedCudaVersions": [],
        **fields,
    }


def official():
    ports = ["8888/http", "22/tcp"]
    return [
        template(
            "Runpod Pytorch 2.4.0", PYTORCH_IMAGE, id="runpod-torch-v240", public=True, ports=ports
        ),
        template("Runpod Ubuntu", "runpod/base:ubuntu2204", id="runpod-ubuntu", public=True),
        template("vLLM", "runpod/worker-vllm:1", id="worker-vllm", public=True, serverless=True),
    ]


def fill_in(request, template):
    if template["serverless"]:
        raise RefusalError(422, "a serverless template cannot start a pod")
    gpu = request["gpu"]
    if template["allowedCudaVersions"] and "minCudaVersion" not in gpu:
        gpu = {"allowedCudaVersions": template["allowedCudaVersions"]} | gpu
    inherited = {name: template[name] for name in _INHERITED}
    return inherited | request | {"gpu": gpu, "env": template["env"] | request.get("env", {})}
