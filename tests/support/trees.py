import contextlib
import os
import random
import stat
from pathlib import Path

from agent.core.transfer.progress import Progress
from agent.core.transfer.pull import Pull
from agent.core.transfer.push import Push
from agent.core.transfer.scan import scan
from launcher.files.local_inputs import choose_packing


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def make_tree(root, files):
    for path, data in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data)
    return root


def facts_of(root):
    """Everything that must make the round trip."""
    facts = {}
    for folder, folders, files in os.walk(root):
        for path in (os.path.join(folder, name) for name in folders + files):
            info, name = os.lstat(path), os.path.relpath(path, root)
            if stat.S_ISLNK(info.st_mode):
                facts[name] = os.readlink(path)
            else:
                with contextlib.suppress(IsADirectoryError):
                    facts[name, "data"] = Path(path).read_bytes()
                facts[name] = (info.st_mode, info.st_mtime_ns)
    return facts


def push(store, root, known=(), packed=False, **options):
    sources = list(scan(str(root), "tree/"))
    if not packed:
        choose_packing(sources, plain=True)
    upload = Push(store, {entry.path: entry for entry in known}, **options)
    return upload.run(sources), upload.progress


def pull(store, entries, target):
    """The files arrive in target/tree."""
    progress = Progress()
    Pull(store, target, progress).run(entries)
    return progress
