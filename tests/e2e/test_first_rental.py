"""What a first run meets at the clouds: their rules for a request, and cards that do not fit."""

import contextlib
import json
from datetime import UTC, datetime, timedelta

import pytest

from launcher.base.errors import ProviderError
from launcher.providers.registry import open_project
from launcher.runs.fleet import Fleet
from tests.support import runpod_templates, vast_offers
from tests.support.image_registry import registry_of
from tests.support.processes import LoopbackServer
from tests.support.stand_in import RefusalError
from tests.support.vast_stand_in import ACCOUNT_KEY, SESSION_KEY

OLD_TORCH, NEW_TORCH = "2.4.0-cuda12.4-cudnn9-runtime", "2.11.0-cuda12.8-cudnn9-runtime"


@pytest.fixture
def clouds(user, runpod, vast):
    """For tests of the requests alone. Vast is the provider."""
    runpod.will_start = vast.will_start = lambda request: False
    vast.offers += [
        vast_offers.offer(201, "RTX 5090", 0.10, "Sweden, SE", cuda_max_good=13.0),
        vast_offers.offer(202, "Tesla P40", 0.11, "Sweden, SE", cuda_max_good=13.0),
        vast_offers.offer(203, "Mystery 9", 0.12, "Sweden, SE", cuda_max_good=13.0),
    ]


@pytest.fixture
def torch_images(user):
    """A registry whose images, like pytorch/pytorch, have no variable that names their CUDA."""
    config = {"architecture": "amd64", "config": {"Env": ["PATH=/opt/conda/bin"], "digest": "0"}}
    server = LoopbackServer(lambda request: request.answer(200, json.dumps(config).encode()))
    with contextlib.closing(server):
        yield f"{server.url.removeprefix('http://')}/pytorch/pytorch"


def dry_run(user, flags, code=0):
    return user.run("spawn", "--dry-run", *flags.split(), "--", "true", code=code)


def requests_of(user, flags):
    (shown,) = user.json("spawn", "--dry-run", *flags.split(), "--", "true")
    return [shown["request"], *shown["fallbacks"]]


def test_cards_and_drivers_that_cannot_run_the_image_are_skipped(user, clouds, torch_images):
    def vast_cards(tag):
        return dry_run(user, f"--max-price 0.15 --image {torch_images}:{tag}").stdout

    assert [name in vast_cards(OLD_TORCH) for name in ("5090", "P40", "Mystery")] == [0, 1, 0]
    assert [name in vast_cards(NEW_TORCH) for name in ("5090", "P40", "Mystery")] == [1, 0, 1]

    flags = f"--provider runpod --min-vram 16 --max-price 1 --image {torch_images}:"
    first = requests_of(user, flags + OLD_TORCH)[0]["gpu"]
    assert (first["id"], first["minCudaVersion"]) == ("Tesla V100-SXM2-16GB", "12.4")
    first = requests_of(user, flags + NEW_TORCH)[0]["gpu"]
    assert (first["id"], first["minCudaVersion"]) == ("NVIDIA RTX A4000", "12.8")


@pytest.mark.parametrize("provider", ["runpod", "vast", "any"])
def test_a_named_card_that_cannot_run_the_image_is_refused(user, clouds, torch_images, provider):
    flags = f"--provider {provider} --image {torch_images}:{OLD_TORCH} --gpu 5090"
    refusal = dry_run(user, flags, code=2).stderr
    assert all(part in refusal for part in ("12.0", "torch 2.4", "CUDA 12.8", "--no-match-gpu"))
    assert "5090 on" in dry_run(user, f"{flags} --no-match-gpu").stdout

    with_another = dry_run(user, f"{flags} 4090")
    assert ("4090 on" in with_another.stdout, "5090 on" in with_another.stdout) == (True, False)
    assert "skipped. The RTX 5090" in with_another.stderr

    too_old = f"--provider {provider} --image {torch_images}:{NEW_TORCH} --gpu V100"
    assert "needs 7.5 or more" in dry_run(user, too_old, code=2).stderr


def test_a_torch_from_pip_sets_the_floor_and_a_shortage_says_so(user, clouds, runpod):
    user.write("requirements.txt", "torch\n")
    user.write("launcher.toml", 'setup = "pip install -r requirements.txt"')
    assert requests_of(user, "--provider runpod")[0]["gpu"]["minCudaVersion"] == "13.0"
    refused = user.run("spawn", "--gpu", "4090", "--", "true", code=1)
    assert "driver runs CUDA 13.0" in refused.stderr


def test_vasts_default_floors_can_be_lowered_and_are_named_in_a_refusal(user, clouds):
    floors = "--min-reliability 0.95 and --min-bandwidth 128"
    assert floors in user.spawn("true", "--region", "VN", code=1)["detail"]
    assert floors in user.run("offers", "--provider", "vast", "--region", "VN").stderr
    assert "offer 105" in dry_run(user, "--region VN --min-reliability 0").stdout
    assert "offer 110" not in dry_run(user, "--gpu 3090 --no-ssh").stdout
    assert "offer 110" in dry_run(user, "--gpu 3090 --no-ssh --min-bandwidth 0").stdout


def test_loading_is_waited_for_unless_a_timeout_or_the_runs_limit_forbids(user, clouds, as_user):
    def longest_wait_s(*flags):
        run_id = user.spawn("true", "--detach", "--again", *flags)["run_id"]
        as_user()
        return Fleet(open_project()).launch(run_id).start_timeout_s

    assert longest_wait_s() == 80 * 60
    assert longest_wait_s("--start-timeout", "20m") == 20 * 60
    assert longest_wait_s("--max-runtime", "45m") == 45 * 60


def test_a_dead_instance_is_given_up_at_once_with_what_its_host_says(
    user, clouds, vast, monkeypatch
):
    monkeypatch.setattr("launcher.launch.await_start.ASK_PROVIDER_EVERY_S", 0.01)
    user.env["TOKEN"] = "hf_secret-token-0123456789"
    user.write("launcher.toml", 'secrets = ["TOKEN"]')
    states = ["exited", "unknown", "offline"]

    def die(request):
        pod = vast.existing()[-1]
        pod.actual_status, pod.status_msg = states.pop(0), f"no space left for {user.env['TOKEN']}"

    vast.will_start = die
    run = user.spawn("true", "--start-timeout", "20s", code=1)
    assert (run["reason"], states, vast.existing()) == ("bad_host", [], [])
    assert "offline. no space left for" in run["detail"]
    assert user.env["TOKEN"] not in run["detail"]


def test_a_two_factor_session_is_asked_for_and_used_only_with_its_own_key(user, clouds, vast):
    vast.needs_two_factor = True
    ask = ("offers", "--provider", "vast")
    assert "vastai tfa login" in user.run(*ask, code=1).stderr
    folder = user.home / ".config/vastai"
    folder.mkdir(parents=True)
    (folder / "vast_tfa_key").write_text(SESSION_KEY)
    (folder / "vast_api_key").write_text("the-key-of-another-account")
    assert "vastai tfa login" in user.run(*ask, code=1).stderr
    (folder / "vast_api_key").write_text(ACCOUNT_KEY)
    user.spawn("true", "--detach", "--send-account-key")
    assert SESSION_KEY not in str(vast.creates())


def test_vasts_automatic_tag_is_never_looked_up_and_goes_nowhere_else(user, clouds):
    asked = []
    server = LoopbackServer(lambda request: asked.append(request.path) or request.answer(404, b""))
    image = f"{server.url.removeprefix('http://')}/vastai/pytorch:@vastai-automatic-tag"
    del user.env["MAYFLY_PROVIDER"]
    with contextlib.closing(server):
        request = requests_of(user, f"--image {image}")[0]
        refusal = dry_run(user, f"--image {image} --provider runpod", code=2).stderr
    assert (request["image"], request["runtype"], asked) == (image, "args", [])
    assert "Name a real tag" in refusal


def test_a_long_secret_reaches_a_vast_job_whole_and_shows_nowhere(user, vast):
    secret = user.env["PEM"] = "".join(f" line {n} of 'the' \"$key\" é=\n" for n in range(150))
    user.write("launcher.toml", 'secrets = ["PEM"]')
    shown = requests_of(user, "")[0]["env"]
    assert len({value for name, value in shown.items() if "_LONG_" in name}) == 1, "all masked"
    job = 'printf %s "$PEM" > $SCRATCH/seen; ! env | grep -q ^MAYFLY_LONG_'
    assert user.spawn(job, "--wait")["status"] == "succeeded"
    assert (user.scratch / "seen").read_text() == secret

    user.env["PEM"] = "x" * 33_000
    assert "Shorten PEM" in dry_run(user, "", code=2).stderr


def test_an_old_entrypoint_never_gets_a_value_in_pieces(user, clouds, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "tests.support.image_registry.image_variables", lambda _: ["MAYFLY_PYTHON=p"]
    )
    user.env["TOKEN"] = "x" * 300
    user.write("launcher.toml", 'secrets = ["TOKEN"]')
    with registry_of(tmp_path) as image:
        assert "not join those of TOKEN" in dry_run(user, f"--image {image}", code=2).stderr


def test_a_cluster_gets_a_templates_image_alone_and_its_own_entrypoint(user, clouds, runpod):
    runpod.templates.append(runpod_templates.template("mine", user.env.pop("MAYFLY_IMAGE")))
    flags = "--provider runpod --gpu A40 --nodes 2 --send-account-key --template mine"
    request = requests_of(user, flags)[0]
    assert request["entrypoint"] == ["bash", "-c"]
    assert not request.keys() & {"templateId", "args"}
    assert runpod.create_cluster(request).members


def test_a_400_for_what_every_request_holds_is_no_lack_of_capacity(user, clouds, runpod):
    def refuse(request):
        raise RefusalError(400, "templateId cannot be combined with image")

    runpod.vet = refuse
    assert user.spawn("true", "--provider", "runpod", code=1)["reason"] == "create_failed"
    assert len(runpod.creates()) == 1


def test_a_deadline_counts_only_when_runpod_confirms_it(user, clouds, runpod, as_user):
    runpod.stop_at_on_create = "ignored"
    spawned = user.run("spawn", "--provider", "runpod", "--detach", "--", "true")
    assert "confirmed no deadline" in spawned.stderr
    as_user()
    provider, pod_id = Fleet(open_project()).provider("runpod"), runpod.pod.id
    later = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)
    for runpod.stop_at_on_patch in ("ignored", "refused"):
        with pytest.raises(ProviderError):
            provider.move_deadline(pod_id, later)
        assert provider.get(pod_id).stop_at is None
    runpod.stop_at_on_patch = "taken"
    provider.move_deadline(pod_id, later)
    assert provider.get(pod_id).stop_at == later
