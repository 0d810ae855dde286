"""One seeded case with real processes and a tight limit, whose bill must be as it was stated."""

import json

from agent.core.records.budget import GIVING_UP_S
from tests.support import campaign, s3_proxy

FAULTS = ("clock skew", "start never comes", "many tiny outputs", "ignores SIGTERM", "store down")
UPLOAD_TIMEOUT_S = 10
# At the stand-ins' prices, such a budget pays for a minute or two.
LIMITS = (("--max-runtime", "30s"), ("--max-cost", "0.006"), ("--budget", "0.012"))
TINY_OUTPUTS = """
import os, pathlib, time
for n in range(5000):
    pathlib.Path(os.environ["MAYFLY_OUTPUT_DIR"], f"{n}.txt").write_text(str(n))
    time.sleep(0.005)
"""


class Case(campaign.Case):
    start_timeout_s = 20

    def __init__(self, seed, s3, directory):
        super().__init__(seed, s3, directory)
        self.faults = self.dice.sample(FAULTS, self.dice.randint(1, 2))
        self.limit, self.duds = self.dice.choice(LIMITS), self.dice.randint(1, 3)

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
            self._await_end()
            self.proxy.faults.clear()
            self._note_bill()
            if self.limit[0] == "--budget" and report.billed > float(self.limit[1]) + extra:
                report.broken.append("over its budget")
            for run in json.loads(self.user.ask("status", "--json", "case")):
                report.endings.append(run["reason"])
                self._judge(run)
        return report

    def _take_store_down(self):
        """Returns what `spawn` says that this can add."""
        self.proxy.faults.add("", s3_proxy.error(403, "AccessDenied"))
        hourly = sum(pod.price_per_hour for pod in self.cloud.billing())
        return hourly * (UPLOAD_TIMEOUT_S + GIVING_UP_S) / 3600

    def _write_job(self):
        lines = ["trap '' TERM"] * ("ignores SIGTERM" in self.faults)
        lines += ["python tiny.py"] * ("many tiny outputs" in self.faults)
        self.user.write("tiny.py", TINY_OUTPUTS)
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
