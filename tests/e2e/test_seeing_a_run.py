"""From a job's metrics file to `status` and the report, through real pods."""

import csv

from tests.support import s3_proxy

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


def test_metrics_that_the_store_refuses_cost_no_result(user, runpod, proxy):
    refused = proxy.faults.add("PUT .*/metrics", s3_proxy.error(400, "QuotaExceeded"))
    run = user.spawn("""echo '{"loss": 1}' >> $MAYFLY_METRICS_FILE""", "--wait")
    assert (refused.hits > 0, run["outputs_complete"]) == (True, True)
    assert run["metrics"]["latest"] == {"loss": 1}
