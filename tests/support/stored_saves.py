"""What a user's store holds of a live run, so that a test strikes at the right moment."""

import contextlib
import os
from unittest import mock

from agent.core.records.run import RunRecords
from agent.core.results.manifests import read_inventory
from agent.core.results.places import inner
from launcher.project.project import Project
from tests.support.processes import until


def await_stored(user, run, whole=(), besides=()):
    """Until the paths in `whole` are part of a whole save, and those in `besides` are stored."""
    with contextlib.chdir(user.project), mock.patch.dict(os.environ, user.env, clear=True):
        records = RunRecords(Project().store, run["run_id"])

    def is_there():
        if not (inventory := read_inventory(records)):
            return False
        saved = {inner(entry.path) for entry in _in_whole_saves(inventory)}
        stored = {inner(kept.entry.path) for kept in inventory.files}
        return saved >= set(whole) and stored >= set(besides)

    until(is_there, what=[*whole, *besides])


def wait_until_whole(records, files):
    """Until these files of a job that stands still are, as they are now, in a whole save."""
    assert files
    wanted = {(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files}

    def is_whole():
        inventory = read_inventory(records)
        entries = _in_whole_saves(inventory) if inventory else ()
        return wanted <= {(e.path.rpartition("/")[2], e.size, e.mtime_ns) for e in entries}

    until(is_whole, 90, f"a whole save of {[file.name for file in files]}")


def _in_whole_saves(inventory):
    newest = filter(None, map(inventory.newest, inventory.generations))
    return [entry for generation in newest for entry in generation.entries]
