"""The bill against the stand-ins' meters and billing endpoints."""

import csv
import io
import subprocess

import pytest

from tests.support.processes import until

SLACK_S = 20  # for each pod: the create's request comes before its meter, and its ending after


def test_the_bill_of_a_shared_pod_and_a_held_one(user, runpod):
    runpod.price_factor = 9000  # a dollar a second
    user.run("spawn", "--models", "A", "B", "--pods", "1", "--gpu", "A40", "--wait", "--", "true")
    (held,) = user.json(
        "spawn", "--models", "C", "--gpu", "A40", "--keep-on-failure", "5m", "--", "exit 1"
    )
    until(lambda: user.json("status", "--status", "failed") and len(runpod.billing()) == 1)
    bill = user.json("cost")
    assert [(pod["run_id"], pod["price_per_hour"]) for pod in bill["billing_now"]] == [
        (held["run_id"], 3600)
    ]
    assert "Billing now: 1 pod, $3,600.00/h" in user.ask("cost")

    user.run("down", "C")
    billed_s = sum(pod.billed_s for pod in runpod.pods.values())
    (row,) = csv.DictReader(io.StringIO(user.run("cost", "--csv", "--by", "gpu").stdout))
    assert (row["gpu"], row["pods"], row["provider_pods"]) == (held["gpu"], "2", "2")
    assert float(row["provider_cost"]) == pytest.approx(billed_s)
    assert float(row["cost"]) == pytest.approx(billed_s, abs=2 * SLACK_S)
    by_pod = {run["pod_id"]: run["pod_cost"] for run in user.json("status")}
    assert float(row["cost"]) == pytest.approx(sum(by_pod.values()))

    runpod.faults.add("GET /v2/billing/pods", 403)
    done = user.run("cost", "--json")
    assert "runpod gave no charges" in done.stderr
    assert '"provider_cost": null' in done.stdout


def test_vasts_charges_come_in_pages_and_a_stopped_disk_bills(user, vast):
    vast.will_start = lambda request: False
    user.run("spawn", "--models", "A", "B", "C", "--detach", "--", "true")
    for pod in vast.pods.values():
        pod.price_per_hour = 3600
        pod.end("EXITED" if pod is next(iter(vast.pods.values())) else "TERMINATED", "the test")
    bill = user.json("cost")
    charged = sum(pod.billed_s for pod in vast.pods.values())
    assert bill["total"]["provider_pods"] == 3
    assert bill["total"]["provider_cost"] == pytest.approx(charged, abs=0.002)
    (disk,) = bill["billing_now"]
    storage = vast.existing()[0].document()["storage_total_cost"]
    assert (disk["pod_state"], disk["price_per_hour"]) == ("stopped", storage)


def test_a_cluster_is_one_pod_at_the_price_of_all_its_nodes(user, runpod):
    runpod.will_start = lambda request: False
    process = user.start(
        "spawn", "--nodes", "2", "--gpu", "A40", "--send-account-key", "--", "true"
    )
    until(lambda: runpod.clusters and user.json("status")[0]["pod_id"])
    assert [pod["price_per_hour"] for pod in user.json("cost")["billing_now"]] == [0.8]
    process.terminate()  # as a CI service cancels a job
    process.communicate()
    total = user.json("cost")["total"]
    assert (total["pods"], runpod.billing()) == (1, [])
    charged = sum(pod.charged for pod in runpod.pods.values())
    assert total["provider_cost"] == pytest.approx(charged, abs=1e-6)


def test_git_ignores_fetched_results_and_reports_without_init(user):
    def untracked():
        status = ["git", "status", "--porcelain"]
        return subprocess.check_output(status, cwd=user.project, env=user.env, text=True)

    subprocess.run(["git", "init", "-q"], cwd=user.project, check=True)
    user.write("train.sh", "echo 1 > $1/score")
    run = user.spawn("bash train.sh {output}", "--provider", "local", "--wait")
    before, rules = untracked(), user.project / "mayfly-results/.gitignore"
    for command in (("fetch", "A"), ("report",)):
        rules.unlink(missing_ok=True)
        user.run(*command)
        assert untracked() == before
    assert [file.name for file in (rules.parent / run["run_id"]).iterdir()] == ["score"]
    rules.write_text("")
    user.run("fetch", "A")
    assert "mayfly-results" in untracked()
    assert user.json("cost")["rows"] == []  # this machine is not rented
