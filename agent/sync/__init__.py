"""Keeps all that a job writes in the store, and chooses what a resumed job gets back.

Start reading at `syncer`, which a run calls, and at `Engine.tick`. While the job runs, each tick
goes through these steps:

1. Find the files and sort them into saves: `finder`, `walking`, `baseline`, `size_limit`.
2. Judge which saves are whole: `activity`, `readiness`, `companions`, `comparisons`.
3. Upload what is due: `cadence`, `plan`, `transfers`, `lanes`, `uploads`, `copies`, `roll_call`.
4. Record what is stored: `ledger`, `bookkeeping`.
5. Delete what is no longer needed: `deletions`, `retention`, `eviction`.
6. Warn of what is not kept: `notices`, `elsewhere`.

After the job, `finishing` stores the rest and `plain_keys` gives each file its name. Before the
next start, `restoring`, `selection` and `last_save` put the saves back.

The docstring of `agent.core.results` defines place, scope, save, side file, note, whole,
generation, plain key and piece. This package adds the following terms.

scan        One pass over the places, and what it found.
signature   A file's size, mtime, ctime and inode. A new signature means a new state.
baseline    What the found places held before the command began.
settled     Unchanged for a second, and not open for writing. A log need only be unchanged.
unrelated   Said of a file that looks like in-place weights, but that stays open or broken while
            the job saves others. It holds no save up.
outdated    Said of a numbered save that pruning removes.
left out    Not stored, because the found files are past their limit in size or number.
ledger      The agent's working copy of the inventory.
pinned      Said of a key whose object a generation, or a torn file's intact state, still needs.
            It is never overwritten.
lane        A pool of threads for one kind of request to the store.
batch       Saves that are uploaded together, and recorded as whole together.
"""
