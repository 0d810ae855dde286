"""The Vast stand-in's templates, and how one fills in a request."""

import hashlib
import shlex


def template(template_id, name, image, tag, **fields):
    return {
        "id": template_id,
        "hash_id": hashlib.sha256(name.encode()).hexdigest()[:32],
        "name": name,
        "image": image,
        "tag": tag,
        "env": "",  # Docker's flags, unlike an instance's
        "onstart": "",
        "args_str": "",
        "runtype": "ssh",
        "use_ssh": True,
        "recommended": True,
        "recommended_disk_space": 16.0,
        "private": False,
        "creator_id": 1,
        "count_created": 1000,
        **fields,
    }


def usual_templates():
    jupyter = {
        "runtype": "jupyter",
        "onstart": "entrypoint.sh",
        "env": "-p 8080:8080 -e DATA=/data",
    }
    return [
        template(1, "PyTorch (Vast)", "vastai/pytorch", "2.6.0-cuda-12.6.3-py312", **jupyter),
        template(2, "NVIDIA CUDA", "nvidia/cuda", "12.4.1-devel-ubuntu22.04"),
        template(3, "Plain Python", "python", "3.12-slim", recommended=False, count_created=3),
    ]


def fill_in(request, template):
    words, env = shlex.split(template["env"]), {}
    for flag, value in zip(words[::2], words[1::2], strict=True):
        name, text = value.split("=", 1) if flag == "-e" else (f"{flag} {value}", "1")
        env[name] = text
    inherited = {name: template[name] for name in ("runtype", "onstart", "args_str")}
    inherited["image"] = ":".join(filter(None, (template["image"], template["tag"])))
    return inherited | request | {"env": env | request.get("env", {})}
