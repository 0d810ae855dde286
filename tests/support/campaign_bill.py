"""One seeded case with real processes and a tight limit, whose bill must be as it was stated."""

import json

from agent.core.records.budget import GIVING_UP_S
from tests.support import campaign, s3_proxy

FAULTS = (
    *("clock skew", "start never comes", "many tiny outputs", "ignores SIGTERM", "store down"),
    "tiny outputs at once",  # no stop comes early enough for these, so an overrun must be told
)
UPLOAD_TIMEOUT_S = 10
ENDS_WITHIN_S = 1800  # a busy machine stores about ten tiny files a second
# At the stand-ins' prices, such a budget pays for a minute or two.
LIMITS = (("--max-runtime", "30s"), ("--max-cost", "0.006"), ("--budget", "0.012"))
TINY_OUTPUTS = """
import os, pathlib, time
for n in range(5000):
    pathlib.Path(os.environ["MAYFLY_OUTPUT_DIR"], str(n)).write_text(str(n))
    time.sleep({pause_s})
"""


class Case(campaign.Case):
    start_timeout_s = 20

    def __init__(self, seed, s3, directory):
        super().__init__(seed, s3, directory)
        self.faults = self.dice.sample(FAULTS, self.dice.randint(1, 2))
        self.limit, self.duds = self.dice.choice(LIMITS), self.dice.randint(1, 3)
        if self.limit[0] == "--budget":  # it is for all the runs
            self.limit = "--budget", f"{float(self.limit[1]) * len(self.judges):g}"

    def run(self):
        report, models = self.report, [judge.model for judge in self.judges]
        report.faults = [("whole run", fault) for fault in self.faults if fault != "clock skew"]
        report.jobs = [" ".join(self.limit)]
        with self._closing(), self._clocks(is_skewed="clock skew" in self.faults):
            self._write_job()
            if "start never comes" in self.faults:
                self.cloud.will_start = lambda request: len(self.cloud.creates()) > self.duds
            spawn = ("spawn", "--models", *models, "--group", "case", *self.limit)
            self._note_worst_case(*spawn)
            self.user._invoke(spawn)
            extra = self._take_store_down() if "store down" in self.faults else 0
            report.stated += extra
            self._await_end(ENDS_WITHIN_S)
            self.proxy.faults.clear()
            self._note_bill()
            if self.limit[0] == "--budget" and report.stated > float(self.limit[1]) + extra + 1e-9:
                report.broken.append("the worst case is over the budget")
            runs = json.loads(self.user.ask("status", "--json", "case"))
            for run in runs:
                report.endings.append(run["reason"])
                self._judge(run)
            is_told = any("over its limit" in each for run in runs for each in run["warnings"])
            may_overrun = "tiny outputs at once" in self.faults and (is_told or extra)
            report.overran_as_stated = bool(report.overspent and may_overrun)
        return report

    def _take_store_down(self):
        """Returns what `spawn` says that this can add."""
        self.proxy.faults.add("", s3_proxy.error(403, "AccessDenied"))
        hourly = sum(pod.price_per_hour for pod in self.cloud.billing())
        return hourly * (UPLOAD_TIMEOUT_S + GIVING_UP_S) / 3600

    def _write_job(self):
        lines = ["trap '' TERM"] * ("ignores SIGTERM" in self.faults)
        is_burst = "tiny outputs at once" in self.faults
        lines += ["python tiny.py"] * (is_burst or "many tiny outputs" in self.faults)
        self.user.write("tiny.py", TINY_OUTPUTS.format(pause_s=0 if is_burst else 0.025))
        self.user.write("job.sh", "\n".join([*lines, "sleep 600"]))
        self.user.write(
            "launcher.toml",
            f"""
            command = "bash job.sh"
            pod = {{ gpu = "A40", gpu_count = {self._gpus} }}
            limits.start_timeout = {self.start_timeout_s}
            limits.stop_grace = 10
            limits.upload_timeout = {UPLOAD_TIMEOUT_S}
            {"group.pods = 1" * (len(self.judges) > 1)}
            """,
        )

    def _judge(self, run):
        if run["reason"] == "no_capacity" and "start never comes" in self.faults:
            return  # every host with that GPU has failed, and the bill was checked all the same
        if "store down" not in self.faults:
            if run["reason"] not in ("max_runtime", "max_cost", "start_timeout"):
                self.report.broken.append(f"{run['name']} ended as {run['reason']}")
            if run["phases"] and not run["outputs_complete"]:
                self.report.lost.append(f"the save of {run['name']} was cut")
        pod = self.cloud.pods[run["pod_id"]]
        if run["reason"] != "start_timeout" and not pod.billed_s > 10:
            self.report.broken.append(f"stopped after {pod.billed_s:.0f} s")
        if abs(3600 * run["pod_cost"] / pod.price_per_hour - pod.billed_s) > 20:
            self.report.broken.append(f"shows ${run['pod_cost']} for {pod.billed_s:.0f} s")
