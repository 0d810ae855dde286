"""The judge of both campaigns: what a generated job leaves when it runs with no agent."""

import contextlib
import os
import re
import shutil
import sqlite3
import tempfile
from pathlib import Path

from tests.jobs.generated import APPENDED, SOURCE, Job
from tests.support.simulated_pod import PLACE_NAMES, PodClock
from tests.support.trees import make_tree

_SIDECARS = ("-journal", "-wal", "-shm")


def run_bare(seed, directory, **options):
    """The job, and the two trees that `fetch` and `fetch --checkpoints` should give."""
    roots = {name: directory / name for name in PLACE_NAMES}
    for root in roots.values():
        root.mkdir(parents=True)
    make_tree(roots["project"], SOURCE)
    job = Job(seed, roots, touch=PodClock().touch, **options)
    for _ in job.run():
        pass
    return job, results_in(roots)


def results_in(roots):
    outputs = tree_of(roots["output"])
    for path, content in tree_of(roots["project"]).items():
        if content != SOURCE.get(path) and "__pycache__" not in path:
            outputs[f"project/{path}" if path in outputs else path] = content
    outputs |= {f"elsewhere/{path}": data for path, data in tree_of(roots["elsewhere"]).items()}
    return outputs, tree_of(roots["checkpoints"])


def tree_of(root):
    """Each file's bytes, each link's target, and each database's rows."""
    tree = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            name = str(path.relative_to(root))
            if path.is_symlink():
                tree[name] = os.readlink(path)
            elif path.is_file() and not name.endswith(_SIDECARS):
                tree[name] = _rows_of(path) if name.endswith(".db") else path.read_bytes()
    return tree


def _rows_of(database):
    with tempfile.TemporaryDirectory(dir=database.parents[1]) as folder:  # opening it may change it
        for file in database.parent.glob(f"{database.name}*"):
            shutil.copy(file, folder)
        with contextlib.closing(sqlite3.connect(Path(folder, database.name))) as copy:
            try:
                return copy.execute("SELECT * FROM rows").fetchall()
            except sqlite3.OperationalError:  # the table is not made yet
                return []


def differences(job, bare, fetched, restarted_at=None, lost_a_disk=False):
    """Where a run that succeeded is not like the bare one, by more than its faults explain.

    `restarted_at` is the save that the job last went on from.
    """
    found = []
    for expected, got in zip(bare, fetched, strict=True):
        for path in sorted(expected.keys() | got.keys()):
            is_same = expected.get(path) == got.get(path)
            if not (is_same or _may_differ(job, path, got.get(path), restarted_at, lost_a_disk)):
                found.append(f"{path} {'differs' if path in got else 'is missing'}")
    return found


def _may_differ(job, path, content, restarted_at, lost_a_disk):
    name = os.path.basename(path)
    if restarted_at is None or name == "final.onnx":
        return False
    is_of_a_save = name == job.pointer or re.search(r"[-_=]\d+(/[^/]*|[-.][^/]*)?$", path)
    is_scratch = name.endswith((".tmp", "batch"))  # a restart removes nothing from the store
    if name in APPENDED or is_scratch or (job.counter_restarts and is_of_a_save):
        return True
    if job.deletes_first and is_of_a_save and content is None and f"{job.steps}" not in name:
        return restarted_at == job.steps - 1  # it took its own unfinished save for the newest
    was_written = isinstance(content, bytes) and (name, content) in job.written
    if job.keeps and is_of_a_save and restarted_at == job.steps and was_written:
        return True  # it deletes older saves only after a new one
    # What was not stored yet went with the disk. The best model goes back with the others.
    return (content is None or was_written) and (lost_a_disk or name == "best.pth")
