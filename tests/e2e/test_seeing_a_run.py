"""From a job's metrics file to `status` and the report, through real pods."""

import csv
import json

from tests.e2e.test_examples import copy_example
from tests.support import s3_proxy
from tests.support.processes import until

JOB = """
for step in 1 2 3; do
  echo "{\\"step\\": $step, \\"total\\": 3, \\"loss\\": -$step}" >> "$MAYFLY_METRICS_FILE"
done
echo "{\\"url\\": \\"$TOKEN\\"}" >> "$MAYFLY_METRICS_FILE"
[ "$MAYFLY_MODEL" = good ] && exit
echo "<b>diverging</b>"
echo '{"step": 4, "loss": NaN}' >> "$MAYFLY_METRICS_FILE"
sleep 600
"""


def test_a_nan_stops_its_run_and_the_report_says_so(user):
    user.write("job.sh", JOB)
    user.write("launcher.toml", 'secrets = ["TOKEN"]\n[limits]\nstop_on_nan = true')
    user.env["TOKEN"] = "very-secret"

    user.run("spawn", "--models", "good", "bad", "--wait", "--", "sh job.sh", code=1)

    good, bad = user.status("good"), user.status("bad")
    assert (good["status"], good["metrics"]["latest"]) == ("succeeded", {"loss": -3, "url": "***"})
    assert (bad["reason"], bad["metrics"]["non_finite"]) == ("nan", ["loss"])
    page, table = (user.project / file for file in user.ask("report", "--csv").splitlines())
    assert (page.parent.name, page.suffix) == ("mayfly-results", ".html")
    assert "&lt;b&gt;diverging&lt;/b&gt;" in page.read_text()
    rows = csv.DictReader(table.read_text("utf-8-sig").splitlines())
    losses = {row["model"]: (row["final:loss"], row["best:loss"]) for row in rows}
    assert losses == {"good": ("-3.0", "-3.0"), "bad": ("nan", "-3.0")}
    user.ask("report", "--csv", "good", code=2)


def test_the_optuna_study_survives_a_kill(user):
    copy_example(user, "optuna")
    store = user.scratch / "store"
    user.env["MAYFLY_STORE"] = str(store)
    config = user.project / "launcher.toml"
    settings = config.read_text().replace("--trials 40", "--trials 6")
    config.write_text(settings.replace("setup =", "# setup ="))  # it would only import them
    # The first attempt stands still in its third trial, until it is killed.
    hang = (
        'if trial.number == 2 and "MAYFLY_RESUMED" not in os.environ: __import__("time").sleep(600)'
    )
    script = user.project / "search.py"
    script.write_text(script.read_text().replace("    model = ", f"    {hang}\n    model = "))
    user.run("spawn")
    until(lambda: list(store.glob("runs/*/checkpoints.json")))
    user.close()
    assert user.status("svm")["status"] == "lost"

    shown = user.run("resume", "svm", "--follow").stdout

    assert "going on after" in shown
    study = json.loads(user.outputs("svm")["study.json"])
    assert [trial["number"] for trial in study["trials"]] == list(range(6))
    assert len({trial["C"] for trial in study["trials"]}) == 6
    assert study["best"]["accuracy"] > 0.95
    best_trial = user.status("svm")["metrics"]["latest"]["best_trial"]
    assert best_trial.startswith(f"#{study['best']['number']}: C=")


def test_metrics_that_the_store_refuses_cost_no_result(user, runpod, proxy):
    refused = proxy.faults.add("PUT .*/metrics", s3_proxy.error(400, "QuotaExceeded"))
    run = user.spawn("""echo '{"loss": 1}' >> $MAYFLY_METRICS_FILE""", "--wait")
    assert (refused.hits > 0, run["outputs_complete"]) == (True, True)
    assert run["metrics"]["latest"] == {"loss": 1}
