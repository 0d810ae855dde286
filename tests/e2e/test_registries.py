"""Which login an image's registry is shown, and which images get no pod."""

import base64
import json

import pytest

from tests.support.image_registry import TokenRegistry
from tests.support.processes import LoopbackServer

VARIABLES = {"MAYFLY_REGISTRY_USERNAME": "me", "MAYFLY_REGISTRY_PASSWORD": "right-password"}


@pytest.fixture
def registry(runpod):
    runpod.will_start = lambda request: False
    registry = TokenRegistry()
    yield registry
    registry.close()


def docker_config(user, config):
    (user.home / ".docker").mkdir()
    (user.home / ".docker/config.json").write_text(json.dumps(config))


def log_in(user, registry, login):
    docker_config(user, {"auths": {registry.host: {"auth": base64.b64encode(login).decode()}}})


def spawn(user, registry, image, code=0):
    flags = ("--detach", "--image", f"{registry.host}/me/{image}")
    return user.run("spawn", *flags, "--", "true", code=code).stderr


@pytest.mark.parametrize("stale", ["credsStore", "expired", "variables", "netrc"])
def test_a_public_image_is_read_with_no_login(user, runpod, registry, stale):
    if stale == "credsStore":
        docker_config(user, {"credsStore": "not-installed"})
    elif stale == "expired":
        log_in(user, registry, b"me:expired")
    elif stale == "variables":
        user.env |= VARIABLES | {"MAYFLY_REGISTRY_PASSWORD": "for-another-registry"}
    else:
        (user.home / ".netrc").write_text("default login me password expired")
    spawn(user, registry, "public:1")
    assert runpod.pod.request["gpu"]["minCudaVersion"] == "12.8", "so the image was read"
    assert (registry.logins, runpod.registries) == ([], {})


@pytest.mark.parametrize("refuses_tokens", [True, False], ids=["403", "401"])
def test_a_typo_rents_no_pod(user, runpod, registry, refuses_tokens):
    registry.refuses_tokens = refuses_tokens
    assert "does not show" in spawn(user, registry, "pubilc:1", code=2)
    log_in(user, registry, registry.LOGIN.encode())
    assert "does not show" in spawn(user, registry, "pubilc:1", code=2)
    assert (runpod.creates(), runpod.registries) == ([], {})


@pytest.mark.parametrize(
    "elsewhere",
    [{"MAYFLY_REGISTRY_HOST": "127.0.0.1:9"}, {"MAYFLY_REPOSITORY": "127.0.0.1:9/me/job"}, {}],
    ids=["host", "repository", "config"],
)
def test_the_variables_reach_no_other_registry(user, runpod, registry, elsewhere):
    user.env |= VARIABLES | elsewhere
    user.write("launcher.toml", "" if elsewhere else "image.repository = '127.0.0.1:9/me/job'")
    assert "as it is for 127.0.0.1:9" in spawn(user, registry, "private:1", code=2)
    assert (registry.logins, runpod.registries) == ([], {})

    user.env["MAYFLY_REGISTRY_HOST"] = f"http://{registry.host}/"
    spawn(user, registry, "private:1")
    assert [stored["password"] for stored in runpod.registries.values()] == ["right-password"]


def test_doctors_own_project_knows_whose_the_variables_are(user, runpod, registry):
    user.env |= VARIABLES | {"DOCKER_HOST": f"unix://{user.scratch}/none.sock"}
    user.write("launcher.toml", "image.repository = '127.0.0.1:9/me/job'")
    user.run("doctor", "--live", "--yes", "--image", f"{registry.host}/me/private:1", code=1)
    assert (registry.logins, runpod.creates()) == ([], [])


def test_variables_of_no_known_registry_go_only_where_a_login_is_asked_for(user, runpod, registry):
    user.env |= VARIABLES
    assert "answers 404" in spawn(user, registry, "public:absent", code=2)
    assert registry.logins == []
    spawn(user, registry, "private:1")
    assert len(runpod.registries) == 1


def test_a_private_image_says_what_is_wrong_with_the_login(user, runpod, registry):
    log_in(user, registry, b"me:expired")
    assert "may have expired" in spawn(user, registry, "private:1", code=2)
    (user.home / ".docker/config.json").write_text('{"credsStore": "not-installed"}')
    assert "credsStore" in spawn(user, registry, "private:1", code=2)
    assert runpod.creates() == []


def test_a_proxys_refusal_says_nothing_of_the_image(user, runpod):
    proxy = LoopbackServer(lambda r: r.answer(403, b"<p>", {"Content-Type": "text/html"}))
    try:
        user.run("spawn", "--dry-run", "--image", f"{proxy.url[7:]}/me/job", "--", "true")
    finally:
        proxy.close()
