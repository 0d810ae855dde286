"""Judges a run of the real-process campaign, by its job's journal and the same job run bare."""

import gzip
import json
import tempfile
from pathlib import Path

from agent.core.transfer.hashing import hash_bytes
from tests.support.bare_job import differences, run_bare, tree_of


class Judge:
    def __init__(self, model, dice, user, report, is_shared):
        self.model, self._user, self._report = model, user, report
        while True:
            seed, directory = dice.randrange(10**6), tempfile.mkdtemp(dir=user.home)
            self._job, self._bare = run_bare(seed, Path(directory), slowest_s=3)
            # What the runs of one pod write outside their own copies is never restored.
            if not (is_shared and self._job.place == "elsewhere"):
                break
        report.jobs.append(f"{seed}: {self._job}")
        self.command = (
            f"python generated.py {seed} {{output}} {{checkpoints}} ../elsewhere $SCRATCH/{model}"
        )
        self._journal, self._events_seen = user.scratch / model, 0
        self._journal.touch()

    def new_events(self):
        events = self._events()[self._events_seen :]
        self._events_seen += len(events)
        return [event for _, event, _ in events]

    def of_first_pod(self, writes):
        """How the run ended. `writes` are the records that really reached the store."""
        run, report = self._user.status(self.model), self._report
        results = _versions(writes, f"{run['run_id']}/result.json")
        for at, result in (each for each in results if each[1]["outputs_complete"]):
            if (results[-1][1]["status"], run["outputs_complete"]) != (result["status"], True):
                report.lost.append("a complete result was replaced")
            if any(event == "start" and when > at for when, event, _ in self._events()):
                report.broken.append("trained after its result")
        self._fetch(writes, run)  # whatever the records name must be there
        return run["reason"] or run["status"]

    def of_the_end(self, writes, lost_a_disk):
        run, report = self._user.status(self.model), self._report
        starts = self._follow_starts(writes)
        restarted_at = starts[-1] if starts[1:] else None
        if any(event == "torn" for _, event, _ in self._events()):
            return
        if run["status"] != "succeeded" or not run["outputs_complete"]:
            report.broken.append(f"{self.model} ended as {run['reason']}: {run['detail']}")
        else:
            fetched = self._fetch(writes, run)
            report.lost += differences(self._job, self._bare, fetched, restarted_at, lost_a_disk)

    def _follow_starts(self, writes):
        """The save of each start. None may be torn, or older than the store had."""
        report, starts, saved = self._report, [], 0
        for at, event, word in self._events():
            if event == "torn":
                # With no earlier save to compare it to, half of the first looks like all of it.
                if word == "HalfFirstSaveError" and saved <= 1:
                    report.was_half_a_first_save = True
                else:
                    report.broken.append(f"{self.model} resumed from a torn save")
            elif event == "start":
                report.saves_behind += [max(0, saved - int(word))] * bool(starts)
                stored = self._stored_step(writes, before=at)
                if int(word) < stored and not self._job.cleans_up:
                    report.lost.append(f"{self.model} went on from save {word}, not {stored}")
                starts.append(int(word))
            if event in ("start", "saved"):
                saved = int(word)
        return starts

    def _stored_step(self, writes, before):
        """Of the newest save that the store's own record called whole, told by its bytes."""
        records = _versions(writes, f"-{self.model.lower()}-", "/files.json.gz")
        if not (records := [record for at, record in records if at < before]):
            return 0
        steps = {hash_bytes(data): step for data, step in self._job.saved_bytes().items()}
        units = (
            unit
            for generations in records[-1].get("generations", {}).values()
            for unit in generations[0]["units"].values()
        )
        found = ([steps[e["hash"]] for e in unit if e.get("hash") in steps] for unit in units)
        return max((min(each) for each in found if each), default=0)

    def _fetch(self, writes, run):
        """What `fetch` and `fetch --checkpoints` give."""
        run_id = run["run_id"]
        records = _versions(writes, f"{run_id}/files.json.gz")
        files = [kept["entry"] for kept in records[-1][1].get("files", ())] if records else []
        has_checkpoints = any(e["path"].startswith("checkpoints/") and e.get("key") for e in files)
        trees = []
        for flags, is_there in (((), records), (("--unproven",), has_checkpoints)):
            target = Path(tempfile.mkdtemp(dir=self._user.home))
            code = int(not (flags or run["outputs_complete"] or run["status"] == "lost"))
            try:
                if is_there and not self._user.ask(
                    "fetch", run_id, "--json", "-o", target, *flags, code=code
                ):
                    self._report.lost.append("the records name what is not there")
            except AssertionError as error:
                self._report.lost.append(f"fetch failed: {error}")
            trees.append(tree_of(target))
        return trees

    def _events(self):
        lines = self._journal.read_text().split("\n")[:-1]
        return [(float(at), event, "".join(rest)) for at, event, *rest in map(str.split, lines)]


def _versions(writes, *parts):
    """When each version of a record reached the store, and what it said."""
    return [
        (at, json.loads(gzip.decompress(body) if path.endswith(".gz") else body))
        for at, path, body in list(writes)
        if all(part in path for part in parts)
    ]
