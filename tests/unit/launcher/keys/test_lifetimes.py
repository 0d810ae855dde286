"""Which key a pod gets, and what is refused because a key would run out."""

import base64
import dataclasses
import json
from datetime import timedelta
from types import SimpleNamespace

import pytest

from agent.core import keyed_store, layout
from agent.core.records.pod_env import PodEnv
from agent.core.records.pod_key import KeyRecord, key_record
from agent.core.results.inventory import Generation, Inventory, Kept
from agent.core.store.base import load, put_bytes, save
from agent.core.transfer.manifest import Entry
from agent.pod import own_key
from launcher.base.errors import ConfigError
from launcher.keys.renewal import renew_store_key
from launcher.launch.resume import plan_resume
from launcher.runs.rm import plan_removal
from tests.support.simulated_agent import FAILED

R2 = "https://0123abcd.r2.cloudflarestorage.com"
DAY = timedelta(days=1)


@pytest.fixture
def bucket_with(world, monkeypatch):
    """Gives the project these variables. Whatever the keys, the store is the one in memory."""
    monkeypatch.setattr(keyed_store, "open_store", lambda *_: world.store)
    monkeypatch.setattr(own_key, "_download", lambda url: None)

    def configure(toml="", **variables):
        usual = {"AWS_ACCESS_KEY_ID": "parent-id", "AWS_SECRET_ACCESS_KEY": "parent-secret"}
        for name, value in (usual | variables).items():
            monkeypatch.setenv(name, value)
        world.configure(f'store = "s3://bucket"\n{toml}')

    return configure


def secret_of(world, run):
    return world.pod(run).request.body["env"]["MAYFLY_STORE_SECRET_KEY"]


def renew(world, run, left):
    renew_store_key(world.fleet.project, run.run_id, world.clock.now() + left, world.clock)


def pass_time(world, time):
    world.clock.behind_s += time.total_seconds()


@pytest.mark.parametrize(
    ("toml", "endpoint", "safer"),
    [
        ("", R2, None),
        ('limits.max_runtime = "7d"', R2, "needs a limit that is 1h"),
        ('limits.max_runtime = "36h"', "", "lasts 36h"),
        ("", "https://s3.us-west-004.backblazeb2.com", "as AWS S3, R2 and MinIO do"),
    ],
)
def test_a_pod_gets_its_own_key_or_one_line_says_why_not(world, bucket_with, toml, endpoint, safer):
    bucket_with(toml, AWS_ENDPOINT_URL=endpoint)
    runs = world.spawn_all("A", "B")
    lines = [line for line in world.reporter.said if "your store key" in line]
    assert [safer in line for line in lines] == ([True] if safer else [])
    assert {secret_of(world, run) == "parent-secret" for run in runs} == {bool(safer)}
    if safer:
        bucket_with(f'{toml}\npod.store_key = "scoped"', AWS_ENDPOINT_URL=endpoint)
        with pytest.raises(ConfigError, match=safer):
            world.plan()


def test_an_old_agent_and_the_setting_full_get_the_users_key(world, bucket_with, monkeypatch):
    bucket_with('pod.store_key = "full"', AWS_ENDPOINT_URL=R2)
    assert secret_of(world, world.spawn()) == "parent-secret"
    assert "store key" not in world.reporter.text
    bucket_with(AWS_ENDPOINT_URL=R2)
    plan = world.cloud.plan
    old = lambda order: [dataclasses.replace(r, has_old_agent=True) for r in plan(order)]  # noqa: E731
    monkeypatch.setattr(world.cloud, "plan", old)
    assert secret_of(world, world.spawn()) == "parent-secret"
    assert "build-push" in world.reporter.text


def test_a_renewal_reaches_the_pod_or_is_refused(world, bucket_with, tmp_path):
    bucket_with(AWS_ENDPOINT_URL=R2)
    run = world.spawn()
    env = PodEnv(world.pod(run).request.body["env"] | {"MAYFLY_WORK_DIR": str(tmp_path)})
    keys = own_key.OwnKeys(SimpleNamespace(env=env, clock=world.clock))
    keys.refresh()
    pass_time(world, 7 * DAY - timedelta(minutes=19))
    assert "store key expires" in keys.check_expiry().detail

    with pytest.raises(ConfigError, match="Extend by that much less"):
        renew(world, run, 8 * DAY)
    renew(world, run, 2 * DAY)
    pass_time(world, DAY)
    with pytest.raises(ConfigError, match="no new one can reach it"):
        renew(world, run, DAY)  # the pod was stopped before it had read the renewal
    keys.refresh()
    assert keys.check_expiry() is None
    renew(world, run, DAY)


def test_a_pod_cannot_widen_its_key_through_a_renewal(world, bucket_with):
    bucket_with(AWS_ENDPOINT_URL=R2)
    run = world.spawn()
    record = load(world.store, key_record(run.run_id), KeyRecord)
    record.access = type(record.access)(writes=("*",))
    save(world.store, key_record(run.run_id), record)
    pass_time(world, 6 * DAY)
    with pytest.raises(ConfigError, match="cannot be renewed"):
        renew(world, run, 2 * DAY)


def test_a_key_reads_what_was_inherited_from_an_attempt_whose_records_were_removed(
    world, bucket_with
):
    def resume(run):
        launch = plan_resume(world.fleet, run.run_id, {}, False, False, None)
        launch.go(await_start=True)
        return launch.statuses()[0]

    bucket_with(AWS_ENDPOINT_URL=R2)
    first, other = world.spawn("A"), world.spawn("B")
    world.agent(first).finish(FAILED)
    second = resume(first)
    inherited, foreign = (f"checkpoints/{run.run_id}/step" for run in (first, other))
    put_bytes(world.store, inherited, b"7")
    entries = [
        Entry(path=f"checkpoints/{n}", kind="file", size=1, key=key)
        for n, key in enumerate((inherited, foreign))
    ]
    saves = [Generation(committed_at=world.clock.now(), units={"checkpoints/0": entries})]
    inventory = Inventory(files=list(map(Kept, entries)), generations={"checkpoints": saves})
    save(world.store, layout.inventory(second.run_id), inventory)
    world.agent(second).finish(FAILED)
    folders = [f"runs/{first.run_id}", f"checkpoints/{first.run_id}"]
    plan_removal(world.fleet, folders, unused=False).carry_out()

    access = load(world.store, key_record(resume(second).run_id), KeyRecord).access

    assert (world.store.get(inherited), access.may_read(inherited)) == (b"7", True)
    assert (access.may_write(inherited), access.may_read(foreign)) == (False, False)


@pytest.mark.parametrize("source", ["variable", "token", "profile"])
def test_keys_that_expire_before_the_limit_are_refused(world, bucket_with, tmp_path, source):
    expires_at = world.clock.now() + timedelta(hours=3)
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expires_at.timestamp()}).encode())
    if source == "variable":
        bucket_with(AWS_SESSION_TOKEN="opaque", AWS_CREDENTIAL_EXPIRATION=expires_at.isoformat())
    elif source == "token":
        bucket_with(AWS_SESSION_TOKEN=f"head.{claims.decode().rstrip('=')}.signature")
    else:
        pass_time(world, 36500 * DAY)  # botocore refuses keys that the machine's time has passed
        keys = {"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b", "SessionToken": "c"}
        keys["Expiration"] = (expires_at + 36500 * DAY).isoformat()
        (tmp_path / "keys").write_text(json.dumps(keys))
        (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/keys")
        blank = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
        bucket_with(AWS_CONFIG_FILE=str(tmp_path / "config"), **blank)

    with pytest.raises(ConfigError, match=r"keys expire at .* may run for 24h"):
        world.plan()
    assert world.cloud.made == []
    run = world.spawn(max_runtime="1h", detach=True)
    assert world.reporter.warned == []
    renew(world, run, timedelta(hours=3))
    with pytest.raises(ConfigError, match="temporary one of yours"):
        renew(world, run, timedelta(hours=5))


def test_an_unknown_expiry_is_a_warning_unless_no_key_lasts_so_long(world, bucket_with):
    bucket_with(AWS_SESSION_TOKEN="opaque")
    world.plan()
    assert "AWS_CREDENTIAL_EXPIRATION" in world.reporter.text
    with pytest.raises(ConfigError, match="within 36h"):
        world.plan(max_runtime="37h")


def test_the_endpoint_in_a_profiles_services_and_the_region_of_r2(world, bucket_with, tmp_path):
    (tmp_path / "config").write_text(
        "[profile r2]\nregion = eu-west-1\nservices = mine\nendpoint_url = https://general.test\n"
        "aws_access_key_id = a\naws_secret_access_key = b\n"
        f"[services mine]\ns3 =\n  endpoint_url = {R2}\n"
    )
    blank = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    bucket_with(AWS_CONFIG_FILE=str(tmp_path / "config"), AWS_PROFILE="r2", **blank)
    address = world.fleet.project.address
    assert (address.endpoint, address.region) == (R2, "auto")


@pytest.mark.parametrize(
    "pasted", ["hf_QmVzdFRva2VuRXZlcjEy", "AKIAIOSFODNN7EXAMPLE", "hunter2", "sk-1-2", "A=b4se"]
)
def test_a_key_pasted_into_secrets_is_not_echoed(world, pasted):
    world.configure(f'secrets = ["{pasted}", "WANDB_API_KEY"]')
    with pytest.raises(ConfigError, match="names") as error:
        world.plan()
    assert pasted not in str(error.value)
    assert not pasted.isidentifier() or "WANDB_API_KEY" in str(error.value)
