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
        newest = filter(None, map(inventory.newest, inventory.generations))
        saved = {inner(entry.path) for generation in newest for entry in generation.entries}
        stored = {inner(kept.entry.path) for kept in inventory.files}
        return saved >= set(whole) and stored >= set(besides)

    until(is_there, what=[*whole, *besides])
