"""build-push, on a real daemon and a real registry."""

import contextlib
import json

import pytest

from agent.core.errors import MayflyError
from launcher.base.reporter import Reporter
from launcher.image import builder
from launcher.image.daemon import connect
from launcher.image.pulling import pull
from tests.support.docker_host import BASE, PASSWORD, USERNAME
from tests.support.package_index import PackageIndex, wheel
from tests.support.processes import until


def configure(user, docker, base=BASE):
    user.write(
        "launcher.toml", f'image = {{base = "{base}", repository = "{docker.registry}/me/job"}}'
    )


def in_image(docker, image, script):
    argv = ["sh", "-c", script]
    output = docker.client.containers.run(image, entrypoint=argv, network_mode="none", remove=True)
    return output.decode()


def test_build_push_then_spawn_to_the_containers_self_removal(user, docker, pushed_image, volume):
    docker.equip(user)
    configure(user, docker)
    user.write("agent.py", "print('the user has an agent too')")
    user.write("docker/Dockerfile.runpod", "FROM nothing")
    reference = user.run("build-push").stdout.strip()
    assert reference == pushed_image, "the project's files are no part of the image"
    docker.client.images.remove(docker.client.images.get(reference).tags[0], noprune=True)

    user.write("train.sh", "python agent.py; python3 -c 'import msgspec' || echo no msgspec here")
    runs = user.json(
        *("spawn", "--provider", "docker", "--models", "A", "B", "C"),
        *("--", "sh train.sh > {output}/{model}.txt"),
    )

    until(lambda: not docker.client.containers.list(all=True, ignore_removed=True))
    assert [run["status"] for run in user.json("status")] == ["succeeded"] * 3
    assert user.outputs(runs[1]["run_id"]) == {
        "B.txt": b"the user has an agent too\nno msgspec here\n"
    }
    assert docker.client.images.get(reference).attrs["Architecture"] == "amd64"


def test_runpod_gets_the_digest_and_one_credential_for_a_private_image(user, docker, runpod):
    docker.equip(user)
    configure(user, docker)
    reference = user.run("build-push").stdout.strip()
    del user.env["MAYFLY_IMAGE"]
    runpod.will_start = lambda request: False

    assert PASSWORD not in user.run("spawn", "--dry-run", "--", "true").stdout
    assert runpod.registries == {}
    for _ in range(2):
        user.spawn("true", "--detach")

    ((registry, credential),) = runpod.registries.items()
    assert (credential["username"], credential["password"]) == (USERNAME, PASSWORD)
    assert [(r["image"], r["registry"]) for r in runpod.creates()] == [(reference, registry)] * 2
    configure(user, docker, base="another")
    assert "has changed" in user.run("spawn", "--", "true", code=2).stderr


def test_a_push_that_the_registry_refuses_is_a_failure(user, docker, pushed_image):
    docker.equip(user, logged_in=False)
    configure(user, docker)
    assert "docker login" in user.run("build-push", code=1).stderr
    assert not (user.project / ".mayfly/image.json").exists()


def test_an_error_inside_the_build_is_a_failure(user, docker):
    docker.equip(user)
    docker.derive(BASE, "RUN rm /usr/bin/apt-get", "no-apt:test")
    said = user.run("build-push", "--base", "no-apt:test", "--no-push", code=1).stderr
    assert "Use a Debian or Ubuntu base" in said
    assert "The build failed" in said


@pytest.fixture
def private_image(docker):
    """By tag, since the daemon asks no registry for a digest that it already has."""
    docker.derive(BASE, "ENV PRIVATE=1", name := f"{docker.registry}/me/job:private")
    docker.push(name)
    return name


def test_a_leftover_credential_helper_blocks_only_what_needs_a_login(user, docker, private_image):
    docker.equip(user)
    (user.home / ".docker/config.json").write_text('{"credsStore": "not-installed"}')
    assert user.run("build-push", "--base", BASE, "--no-push").stdout.startswith("sha256:")
    private = ("build-push", "--base", private_image, "--pull", "--no-push")
    assert "mend the credsStore" in user.run(*private, code=1).stderr


def test_a_private_base_is_pulled_with_the_login(user, docker, private_image, as_user):
    docker.equip(user)
    as_user()
    assert "Pulling from" in next(pull(connect(), private_image))["status"]


def test_a_base_keeps_its_python_its_user_and_is_told_no_password(user, docker, pushed_image):
    docker.equip(user)
    site = "/usr/lib/python3/dist-packages"
    lines = f"USER root\nRUN rm -r /opt/mayfly; echo 'V = 1' > {site}/boto3.py\nUSER nobody"
    docker.derive(pushed_image, lines, "with-python:test")
    user.env["PIP_EXTRA_INDEX_URL"] = f"http://me:pip-password@{docker.registry}/simple"

    built = user.run("build-push", "--base", "with-python:test", "--no-push")

    image = built.stdout.strip()
    facts = f"id -un; python3 -c 'import boto3; print(boto3.V)'; ls {site}; echo $PATH"
    assert in_image(docker, image, facts) == in_image(docker, "with-python:test", facts)
    assert in_image(docker, image, "grep -rls pip-password /opt /etc /build /tmp; true") == ""
    assert "pip-password" not in built.stderr + json.dumps(docker.client.api.history(image))


def test_requirements_are_baked_without_the_project_and_need_no_index_later(
    user, docker, pushed_image, volume
):
    docker.equip(user)
    configure(user, docker)
    config = (user.project / "launcher.toml").read_text()
    user.write("launcher.toml", f'requirements = "requirements.txt"\n{config}')
    name, data = wheel("own", "1.0")
    user.write(f"vendor/{name}", data)
    user.write("requirements.txt", f"plain\n./vendor/{name}")
    with contextlib.closing(PackageIndex("me:pip-password").add("plain", "1.0")) as index:
        user.env["PIP_EXTRA_INDEX_URL"] = index.url
        built = user.run("build-push", "--no-push")
        image = built.stdout.strip()
        user.write("train.py", "import own, plain; print(plain.VERSION)")
        assert user.run("build-push", "--no-push").stdout.strip() == image

        user.write("requirements.txt", "plain==9999")
        assert "could not be installed" in user.run("build-push", "--no-push", code=1).stderr

    facts = (
        "ls -d /usr/local/lib/*/*/*-info /tmp/mayfly*; grep -rls pip-password /tmp /root /usr/local"
    )
    assert in_image(docker, image, f"exec 2>&-; {facts}; true").endswith("/plain-1.0.dist-info\n")
    assert "own-1.0" not in in_image(docker, image, f"{facts}; true")
    attributes, unbaked = (docker.client.api.inspect_image(i) for i in (image, pushed_image))
    assert "pip-password" not in built.stderr + json.dumps(attributes)
    for key in ("Entrypoint", "Cmd", "Env", "User"):
        assert attributes["Config"].get(key) == unbaked["Config"].get(key)

    user.write("requirements.txt", f"plain\n./vendor/{name}")
    flags = ["--provider", "docker", "--wait", "--env", "PIP_NO_INDEX=1"]
    user.spawn("python3 train.py > {output}/said", *flags)
    assert user.outputs() == {"said": b"1.0\n"}


def test_an_image_whose_agent_cannot_start_is_not_pushed_and_would_end_its_pod(
    user, docker, pushed_image, runpod
):
    broken = docker.derive(pushed_image, "RUN rm -r /opt/mayfly/venv/lib", "broken:test")
    with pytest.raises(MayflyError, match="does not start in the image"):
        builder.prove(docker.client, broken, Reporter())

    runpod.will_start = lambda request: False
    user.spawn("true", "--detach")
    pod = runpod.pod
    env = pod.request["env"] | {"RUNPOD_POD_ID": pod.id, "RUNPOD_API_KEY": pod.key}
    container = docker.client.containers.run(
        broken, environment=env, network_mode="host", detach=True
    )
    try:
        until(lambda: pod.ended_by == "delete by pod")
        assert in_image(docker, broken, "head -1 /etc/ssl/certs/ca-certificates.crt")
    finally:
        container.remove(force=True)


def test_build_push_names_what_it_lacks(user):
    assert "--no-push" in user.run("build-push", code=2).stderr
    assert "lower case" in user.run("build-push", "--repository", "ghcr.io/Me/X", code=2).stderr
    user.env["DOCKER_HOST"] = f"unix://{user.scratch}/none.sock"
    assert "Start Docker" in user.run("build-push", "--no-push", code=1).stderr
