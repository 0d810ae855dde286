"""The log and the webhook of a real pod."""

import json

import pytest

from tests.support import s3_proxy
from tests.support.processes import LoopbackServer, until

FLOOD = r"""
import os, sys
def rss_kb():
    return int(open(f"/proc/{os.getppid()}/status").read().split("VmHWM:")[1].split()[0])
out, before = sys.stdout.buffer, rss_kb()
out.write(b"first \xff\xfe\n")
out.write(b"".join(b"\r%d%%|###| %d/1000000" % (n // 10**4, n) for n in range(10**6 + 1)) + b"\n")
for piece in (b"x" * 10**6, b"a line of the flood\n" * 50_000):
    for _ in range(150):
        out.write(piece)
out.write(b"\nlast line\n")
out.flush()
open(os.environ["MAYFLY_OUTPUT_DIR"] + "/growth_kb", "w").write(str(rss_kb() - before))
"""


def test_a_flood_takes_flat_memory_and_leaves_a_small_log(user):
    user.write("flood.py", FLOOD)
    user.json("spawn", "--models", "A", "--wait", "--", "python", "flood.py")
    log = user.ask("logs", "A")
    assert int(user.outputs()["growth_kb"]) < 30_000
    assert len(log) < 5_000_000
    assert "first \ufffd\ufffd\n100%|###| 1000000/1000000\n" in log
    assert "bytes of output left out" in log
    assert "\nlast line\n" in log


def test_status_shows_the_latest_progress(user):
    user.spawn(r"printf '\r\033[32m41%%\r42%% ETA 3m'; sleep 600")
    until(lambda: user.status()["progress"] == "42% ETA 3m")
    assert "training, 42% ETA 3m" in user.ask("status")


def test_a_hanging_store_never_blocks_the_job(user, runpod, proxy):
    proxy.faults.add("PUT .*/logs/", s3_proxy.stall)
    user.spawn("seq 2000000; echo done > $SCRATCH/done", "--detach")
    assert user.wait_for("done") == "done"


def test_a_runpod_secret_reference_passes_through_and_its_value_is_masked(user, runpod):
    user.write("launcher.toml", 'env.TOKEN = "{{ RUNPOD_SECRET_hf }}"')
    runpod.pod_env["TOKEN"] = "filled-in-by-runpod"
    user.spawn("echo $TOKEN | tee $SCRATCH/token", "--wait")
    assert runpod.pod.request["env"]["TOKEN"] == "{{ RUNPOD_SECRET_hf }}"
    assert user.wait_for("token") == "filled-in-by-runpod"
    assert "\n***\n" in user.ask("logs", "A")


@pytest.fixture
def webhook():
    def handle(request):
        server.bodies.append(json.loads(request.body()))
        request.answer(server.status)

    server = LoopbackServer(handle)
    server.bodies, server.status = [], 200
    yield server
    server.close()


def test_the_webhook_hears_outcome_cost_and_reason_and_stays_secret(
    user, runpod, webhook, s3, volume
):
    user.write("launcher.toml", f'webhook = "{webhook.url}/secret-path"')
    run = user.spawn("env; exit 3", "--wait", code=1)
    (heard,) = webhook.bodies
    assert (heard["run_id"], heard["status"], heard["reason"]) == (
        run["run_id"],
        "failed",
        "exit_code",
    )
    assert heard["cost"] > 0
    assert "secret-path" not in repr(s3.contents(volume))


def test_a_failing_webhook_keeps_no_pod_and_hears_of_unsaved_results(user, runpod, webhook, proxy):
    user.env["MAYFLY_WEBHOOK"], webhook.status = f"{webhook.url}/secret-path", 500
    user.write("launcher.toml", "limits.upload_timeout = 0")
    proxy.faults.add("PUT .*/models/", s3_proxy.error(507, "InsufficientStorage"))
    user.spawn("touch {output}/model", "--detach")
    until(lambda: not runpod.billing())
    assert webhook.bodies[0]["reason"] == "upload_failed"
    assert "secret-path" not in runpod.pod.output()
