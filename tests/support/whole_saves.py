"""Lets a test end a pod only once the store has what a resume is meant to find."""

from agent.core.results.manifests import read_inventory
from tests.support.processes import until


def wait_until_whole(records, files):
    """Until these files of a job that stands still are, as they are now, in a whole save."""
    assert files
    wanted = {(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files}

    def is_whole():
        inventory = read_inventory(records)
        newest = filter(None, map(inventory.newest, inventory.generations)) if inventory else ()
        entries = [entry for generation in newest for entry in generation.entries]
        return wanted <= {(e.path.rpartition("/")[2], e.size, e.mtime_ns) for e in entries}

    until(is_whole, 90, f"a whole save of {[file.name for file in files]}")
