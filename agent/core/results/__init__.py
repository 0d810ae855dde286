"""Describes a run's stored files, and tells which of them are saves.

The agent's sync engine writes these records, and the launcher reads them. docs/results.md and
docs/checkpoints.md say what the user sees. The code uses the following terms.

Where files are:

place       A folder or a file on the pod that may hold results.
scope       A kind of place: `output`, `checkpoints`, `project`, `paths` or `shared`. A file's path
            begins with its scope, as in `project/out/ckpt.pt`.
declared    The scopes `output` and `checkpoints`, where everything is a result.
found       The other scopes, where only what the command creates or changes is a result.

What a job resumes from:

save        The files that make up one checkpoint. A numbered save is a folder such as
            `checkpoint-500/`, or files such as `model_5.pt` and `optimizer_5.pt`. A SQLite
            database is a save by itself. A scope's other weights, which the job overwrites each
            time, are together its one in-place save.
series      The numbered saves whose names differ only in the number.
data        The files of a save that hold weights or a database.
side file   Any other file of a save, such as its config.json.
note        A small file that lies beside saves and is in none. A pointer, such as `latest`, is a
            note that names a save. A step note, such as state.json beside model.pt, may say
            which step the in-place save is from.
marker      The file that a trainer writes last in a save, such as trainer_state.json.
whole       Completely written, and so safe to resume from. The opposite is torn.
unproven    Said of a killed job's save that is neither known to be whole nor plainly torn.

What the store holds:

inventory   The record that lists a run's stored files and generations.
state       The content that a file had at one moment. The store may hold several of one file.
generation  All the saves of one scope, each in its last whole state. A restore uses one of these.
unit        One save within a generation, or the scope's notes.
plain key   The key at which other tools see a file under its own name: `models/MODEL/RUN/PATH`.
set aside   Stored under a made-up key, because the plain key holds a state that is still needed.
            Files in `checkpoints` are always stored this way.
piece       An object that holds one stretch of a file that the job appends to.
"""
