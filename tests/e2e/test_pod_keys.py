"""A pod's own store key, on a MinIO that enforces it."""

import contextlib
import sysconfig
import time
import venv
from datetime import timedelta
from pathlib import Path

import boto3
import pytest
from botocore.exceptions import ClientError

from agent.core.records.pod_key import Ticket
from launcher.keys.mints import MinioMint
from launcher.providers import long_values
from tests.support import s3_proxy
from tests.support.processes import until
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY

COUNT = """
cat data/rows > $MAYFLY_OUTPUT_DIR/rows
[ -n "$MAYFLY_RESUMED" ] && exec cp $MAYFLY_CHECKPOINT_DIR/step $MAYFLY_OUTPUT_DIR/from
echo 7 > $MAYFLY_CHECKPOINT_DIR/step
head -c 20000000 /dev/zero > $MAYFLY_OUTPUT_DIR/in-parts.bin
exit 3
"""
PIP = f"""
import os, pathlib, sys
pathlib.Path(os.environ["SCRATCH"], "index").write_text(os.environ["PIP_INDEX_URL"])
for found in pathlib.Path({sysconfig.get_path("purelib")!r}).iterdir():
    if found.name != "agent":
        pathlib.Path(sys.argv[sys.argv.index("--target") + 1], found.name).symlink_to(found)
"""


@pytest.fixture
def minio(user, s3, volume):
    """The store is a folder of a plain bucket, not a RunPod volume."""
    if not s3.is_minio:
        pytest.skip("needs MinIO, since moto enforces no policy")
    for name in [name for name in user.env if name.startswith(("RUNPOD_S3", "RUNPOD_VOLUME"))]:
        del user.env[name]
    user.env |= {
        "MAYFLY_STORE": f"s3://{volume}/team",
        "AWS_ENDPOINT_URL": s3.url,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    }
    return volume


def variables_of(pod):
    variables = long_values.join(pod.request["env"])
    assert SECRET_KEY not in str(variables)
    return variables


def client_of(pod, s3):
    names = ("ACCESS_KEY", "SECRET_KEY", "SESSION_TOKEN")
    keys = [variables_of(pod)[f"MAYFLY_STORE_{name}"] for name in names]
    return boto3.Session(*keys, region_name="us-east-1").client("s3", endpoint_url=s3.url)


def allowed(client, bucket, key):
    calls = {
        "read": lambda: client.get_object(Bucket=bucket, Key=key),
        "list": lambda: client.list_objects_v2(Bucket=bucket, Prefix=key.rpartition("/")[0] + "/"),
        "write": lambda: client.put_object(Bucket=bucket, Key=key, Body=b"spoilt"),
        "delete": lambda: client.delete_object(Bucket=bucket, Key=key),
    }
    passed = set()
    for name, call in calls.items():
        with contextlib.suppress(ClientError):
            call()
            passed.add(name)
    return passed


def test_a_pods_key_opens_its_run_and_reads_its_lineage_and_no_other(user, vast, minio, s3):
    user.write("count.sh", COUNT)
    user.write("data/rows", "1 2")
    user.write("launcher.toml", 'inputs.data = ["data"]')
    (other,) = user.json(
        "spawn", "--models", "B", "--wait", "--", "echo b > {output}/b; echo 1 > {checkpoints}/c"
    )
    first = user.spawn("sh count.sh", "--wait", code=1)
    (second,) = user.json("resume", "A", "--unproven", "--wait")
    assert user.outputs()["from"] == b"7\n"
    assert (user.outputs()["rows"], user.status()["warnings"]) == (b"1 2", [])

    stored, client = s3.contents(minio), client_of(vast.pods[second["pod_id"]], s3)
    assert not any(SECRET_KEY.encode() in data for data in stored.values())

    def rights(part):
        keys = [key for key in stored if part in key]
        assert keys
        return set().union(*(allowed(client, minio, key) for key in keys))

    assert rights(other["run_id"]) == rights(".mayfly/index/") == set()
    assert rights(first["run_id"]) <= {"read", "list"}
    assert rights(".mayfly/packs/") <= {"read"}
    for name in ("spec", "launch", "key"):
        assert rights(f"{second['run_id']}/{name}.json") == {"read", "list"}
    for folder in ("", "team/", "team/runs/", "team/models/A/"):
        with pytest.raises(ClientError):
            client.list_objects_v2(Bucket=minio, Prefix=folder)
    assert s3.contents(minio) == stored
    assert rights(f"{second['run_id']}/from") == {"read", "list", "write", "delete"}


def test_a_shared_pod_of_more_runs_than_one_policy_holds(user, runpod, minio, s3):
    models = ["a$b*", "né 2", "b", "c", "d"]
    flags = ("--models", *models, "--pods", "1", "--wait")
    user.json("spawn", *flags, "--", "echo {model} > {output}/name")

    assert [user.outputs(model) for model in models] == [
        {"name": f"{m}\n".encode()} for m in models
    ]
    last = f"team/models/d/{user.status('d')['run_id']}/name"
    assert allowed(client_of(runpod.pod, s3), minio, last) == set()  # it took a second key
    assert runpod.billing() == []


def test_a_cluster(user, runpod, minio):
    job = ": torchrun; echo $PET_NODE_RANK > {output}/$PET_NODE_RANK"
    user.spawn(job, "--nodes", "2", "--send-account-key", "--wait")
    assert user.outputs() == {"0": b"0\n", "1": b"1\n"}
    assert all("MAYFLY_STORE_POD_KEY" in variables_of(pod) for pod in runpod.pods.values())


def test_extend_renews_the_key_and_a_restart_needs_no_other(user, vast, minio, s3, monkeypatch):
    monkeypatch.setattr(MinioMint, "longest", timedelta(hours=4))  # as short-lived as AWS's
    job = "echo up > $SCRATCH/up; until [ -e $SCRATCH/go ]; do sleep .1; done; echo 1 > {output}/x"
    run = user.spawn(job, "--max-runtime", "1h")["run_id"]
    user.wait_for("up")

    def record(name):
        return s3.contents(minio, f"team/runs/{run}/{name}.json")

    before = record("key"), record("control")
    assert "Extend by that much less" in user.run("extend", "A", "--by", "5h", code=2).stderr
    assert (record("key"), record("control")) == before
    time.sleep(1)  # a key's expiry is told in whole seconds
    user.run("extend", "A", "--by", "1h")
    assert record("key") != before[0]
    assert variables_of(vast.pod)["MAYFLY_STORE_SESSION_TOKEN"][:40] not in str(record("key"))

    # MinIO's shortest key lasts 15 minutes, so a wrong secret stands for an expired one.
    vast.pod.extra_env = vast.pod.extra_env | {"MAYFLY_STORE_SECRET_KEY": "expired-long-ago"}
    vast.pod.restart()
    until(lambda: record("key-taken"))
    ticket = Ticket.unpack(variables_of(vast.pod)["MAYFLY_STORE_POD_KEY"])
    expired = Ticket(ticket.pod_run_id, ticket.secret, ticket.url + "0").pack()
    vast.pod.request["env"] = variables_of(vast.pod) | {"MAYFLY_STORE_POD_KEY": expired}
    vast.pod.restart()
    (user.scratch / "go").touch()
    user.run("wait", "A")
    assert user.outputs() == {"x": b"1\n"}


@pytest.mark.parametrize("lasts", [timedelta(days=365), timedelta(hours=36)])
def test_a_stock_image_fetches_its_agent(user, runpod, minio, monkeypatch, tmp_path, lasts):
    """The real start command and bootstrap. In place of pip, links to what is installed here."""
    monkeypatch.setattr(MinioMint, "longest", lasts)
    venv.create(home := tmp_path / "image", symlinks=True)
    (pip := Path(sysconfig.get_path("purelib", vars={"base": home}), "pip")).mkdir()
    (pip / "__main__.py").write_text(PIP)
    runpod.stock_image = True
    runpod.pod_env |= {"PATH": f"{home}/bin:/usr/bin:/bin", "TMPDIR": str(tmp_path)}
    user.env["INDEX_TOKEN"] = "token-of-the-index"
    user.write(
        "launcher.toml",
        'secrets = ["INDEX_TOKEN"]\nenv.PIP_INDEX_URL = "https://me:token-of-the-index@index"',
    )

    user.spawn("echo 1 > {output}/x", "--wait")

    assert user.outputs() == {"x": b"1\n"}
    assert (user.scratch / "index").read_text() == "https://me:token-of-the-index@index"
    assert ("MAYFLY_STORE_AGENT_URL" in variables_of(runpod.pod)) == (lasts.days < 7)


def test_a_store_that_refuses_to_mint_gets_the_users_key_unless_told_otherwise(
    user, vast, minio, proxy
):
    vast.will_start = lambda request: False
    user.env["AWS_ENDPOINT_URL"] = proxy.url
    dry = user.run("spawn", "--dry-run", "--json", "--", "true")
    assert "Pods get your store key" not in dry.stderr
    assert not any(line == "POST /" for line, _ in proxy.requests)

    proxy.faults.add("POST /$", s3_proxy.error(403, "AccessDenied"))
    said = user.run("spawn", "--models", "A", "B", "--detach", "--", "true").stderr
    assert said.count("Pods get your store key") == 1
    assert [c["env"]["MAYFLY_STORE_SECRET_KEY"] for c in vast.creates()] == [SECRET_KEY] * 2

    user.write("launcher.toml", 'pod.store_key = "scoped"')
    assert "AssumeRole failed" in user.spawn("true", "--detach", code=1)["detail"]
    assert len(vast.creates()) == 2


@pytest.mark.parametrize("pods", [1, 2])
def test_runs_with_keys_of_their_own_are_pruned(user, runpod, minio, s3, tmp_path, pods):
    judged = tmp_path / "judged"
    user.write(
        "train.sh",
        f"""
        [ $1 = 9 ] && until [ -e {judged} ]; do sleep 0.1; done
        echo "epoch 1/2 val loss $1"
        [ $1 = 3 ] || sleep 100
        """,
    )
    flags = "--grid", "level=3,9", "--pods", pods, "--group", "g", "--prune-after", 1
    user.json("spawn", *flags, "--", "sh train.sh {level}")
    until(lambda: any("/rungs/" in key for key in s3.contents(minio)))
    judged.touch()
    best, loser = user.json("wait", "g")
    assert (best["status"], loser["reason"]) == ("succeeded", "pruned")
    assert all("MAYFLY_STORE_POD_KEY" in variables_of(pod) for pod in runpod.pods.values())
