"""A training job made from a seed, which has never heard of Mayfly.

It saves in one of the manners of real trainers, goes on from whatever save it finds, and fails
if that save is torn. `run` yields its pauses, so that a real clock or a simulated one can drive it.

    python generated.py SEED OUTPUT CHECKPOINTS ELSEWHERE JOURNAL
"""

import contextlib
import io
import json
import os
import pickle
import random
import re
import sqlite3
import struct
import sys
import time
import zipfile
from pathlib import Path

PLACES = [
    *(("project", folder) for folder in ("", "out", "models", "runs/exp 1", "saved/größe")),
    ("project", "lightning_logs/version_0/checkpoints"),
    ("project", "outputs/2026-01-01/12-00-00"),
    *(("output", folder) for folder in ("", "weights")),
    *(("checkpoints", folder) for folder in ("", "", "run")),
    ("elsewhere", ""),
]
# The files of one save, in the order of writing. {n} counts the saves, and {x} is the format.
LAYOUTS = [
    ["ckpt{x}"],
    ["last{x}"],
    ["model{x}", "optimizer{x}"],
    ["latest/model{x}", "latest/optimizer{x}", "latest/state.json"],
    ["ckpt_{n}{x}"],
    ["epoch={n}-step={n}00{x}"],
    ["model_{n}{x}", "optimizer_{n}{x}"],
    ["step_{n}/model{x}", "step_{n}/optimizer{x}"],
    ["checkpoint_{n}/model.safetensors", "checkpoint_{n}/random_states_0.pkl"],
    [
        f"checkpoint-{{n}}/{name}"
        for name in ("model.safetensors", "training_args.bin", "optimizer.pt", "trainer_state.json")
    ],
    ["study.db"],
]
FORMATS = [".pt", ".pt", ".ckpt", ".safetensors", ".pkl", ".bin"]
SIDE_FILES = [
    *("empty json", "json that never parses", "open text", "appended table", "rewritten table"),
    *("events", "samples", "scratch folder", "file becomes folder", "best copy", "odd names"),
    *("bytecode", "edited source", "open database"),
]
# What a job that went back some steps writes twice, as it would on a laptop.
APPENDED = ("loss.txt", "metrics.csv", "events.out.tfevents.1", "mlflow.db")
SOURCE = {"notes.md": b"as written\n", "data/rows.csv": b"1,2\n"}


class TornSaveError(Exception):
    pass


class HalfFirstSaveError(TornSaveError):
    """It has the first of its files, each whole, and lacks the others."""


class Job:
    def __init__(self, seed, roots, note=lambda *_: None, touch=lambda path: None, slowest_s=12):
        self._seed, self._roots, self._note, self._touch = seed, roots, note, touch
        self._dice = dice = random.Random(f"job {seed}")
        self.place, folder = dice.choice(PLACES)
        self._folder = roots[self.place] / folder
        suffix = dice.choice(FORMATS)
        self.layout = [name.replace("{x}", suffix) for name in dice.choice(LAYOUTS)]
        self.is_numbered, self.is_database = "{n}" in self.layout[0], self.layout == ["study.db"]
        self.renames = dice.random() < 0.3
        self.keeps = dice.choice([0, 0, 1, 2]) if self.is_numbered else 0
        self.deletes_first = self.keeps == 2 and dice.random() < 0.5
        self.pointer = dice.choice(["", "", "latest", "last.ckpt"]) if self.is_numbered else ""
        self.counter_restarts = self.is_numbered and dice.random() < 0.25
        self.cleans_up = dice.random() < 0.1
        self.journal_mode = dice.choice(["delete", "wal"])
        self.sides = dice.sample(SIDE_FILES, dice.randint(0, 5))
        self._beside = dice.choice([self._folder, self._folder, roots["project"], roots["output"]])
        self._final = dice.choice([self._folder, roots["project"], roots["output"]]) / "final.onnx"
        self.steps, self.step_s = dice.randint(3, 5), min(dice.choice([0.3, 2, 3, 8]), slowest_s)
        self._size = dice.choice([300, 3000, 20_000])
        self._files, self._databases = {}, {}
        self.written = set()  # the name and the bytes of each file that was finished

    def __repr__(self):
        traits = {name: value for name, value in vars(self).items() if value and name[0] != "_"}
        traits.pop("written", None)
        return f"Job({self._folder.name!r}, {traits})"

    @property
    def open_files(self):
        return {str(path) for path in (*self._files, *self._databases)}

    def saved_bytes(self):
        """The step that each possible content of a save's file belongs to."""
        names = [path.name for number in range(self.steps + 1) for path in self._paths(number)]
        steps = range(1, self.steps + 1)
        return {self._bytes_of(name, step): step for name in names for step in steps}

    def run(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        done = self._load()
        self._note("start", done)
        yield from self._begin_sides()
        for step in range(done + 1, self.steps + 1):
            for _ in range(2):
                yield self.step_s / 2
                self._append_to_logs(step)
            yield from self._write_sides(step)
            self._note("saving", step)
            yield from self._save(step, step - done - 1 if self.counter_restarts else step)
            self._note("saved", step)
        yield self._dice.choice([0, 1, 3])
        yield from self._write(self._final, self._bytes_of("final", self.steps))
        if self.cleans_up:
            self._note("saving", self.steps + 1)
            self.close()
            for number in self._numbers() if self.is_numbered else [0]:
                yield from self._delete(number)
            if self.pointer:
                (self._folder / self.pointer).unlink(missing_ok=True)
        self.close()
        self._note("finished")

    def close(self):
        for opened in (*self._files.values(), *self._databases.values()):
            opened.close()
        for path in self._databases:
            self._touch(path)
        self._files, self._databases = {}, {}

    def die(self):
        """As by a kill, which gives SQLite no time to tidy up."""
        files = [file for path in self._databases for file in path.parent.glob(f"{path.name}*")]
        states = [(file, file.read_bytes(), file.stat().st_mtime_ns) for file in files]
        self.close()
        for file, data, mtime_ns in states:
            file.write_bytes(data)
            os.utime(file, ns=(mtime_ns, mtime_ns))

    def _paths(self, number):
        return [self._folder / name.replace("{n}", str(number)) for name in self.layout]

    def _top(self, number):
        return self.layout[0].partition("/")[0].replace("{n}", str(number))

    def _numbers(self):
        """Of the saves on the disk, the newest last."""
        pattern = re.escape(self._top("@")).replace("@", r"(\d+)")
        found = (re.fullmatch(pattern, name) for name in os.listdir(self._folder))

        def written_at(number):
            first = self._paths(number)[0]
            return (first.stat().st_mtime_ns if first.exists() else sys.maxsize), number

        numbers = [int(match[1]) for match in found if match]
        return sorted(numbers, key=written_at if self.counter_restarts else None)

    def _load(self):
        if self.is_database:
            return self._load_database()
        number, pointer = 0, self._folder / self.pointer
        if self.pointer and os.path.lexists(pointer):
            named = os.readlink(pointer) if pointer.is_symlink() else pointer.read_text()
            if not (number := re.search(r"\d+", named)):
                raise TornSaveError(f"{self.pointer} names nothing")
            number = int(number[0])
        elif self.is_numbered and (numbers := self._numbers()):
            number = numbers[-1]
        elif self.is_numbered or not any(path.exists() for path in self._paths(0)):
            return 0
        steps = [self._step_in(path) for path in self._paths(number)]
        if not any(steps):
            raise TornSaveError(f"{self._top(number)} is not there")
        if len(set(steps)) > 1:
            is_first = steps[0] == 1 and set(steps) == {1, None}
            error = HalfFirstSaveError if is_first else TornSaveError
            raise error(f"{self._top(number)} holds the steps {steps}")
        return steps[0]

    def _step_in(self, path):
        if not path.exists():
            return None
        for step in range(1, self.steps + 1):
            if self._bytes_of(path.name, step) == path.read_bytes():
                return step
        raise TornSaveError(f"{path.name} is cut short")

    def _load_database(self):
        try:
            rows = self._database(self._paths(0)[0]).execute("SELECT step FROM rows").fetchall()
        except sqlite3.DatabaseError as error:
            raise TornSaveError(str(error)) from None
        if [step for (step,) in rows] != [1 + n // 2 for n in range(len(rows) + len(rows) % 2)]:
            raise TornSaveError(f"the database holds {rows}")
        return len(rows) // 2

    def _database(self, path):
        if path not in self._databases:
            self._databases[path] = database = sqlite3.connect(path, isolation_level=None)
            for setting in (f"journal_mode={self.journal_mode}", "synchronous=off", "cache_size=1"):
                database.execute(f"PRAGMA {setting}")
            self._execute(path, "CREATE TABLE IF NOT EXISTS rows (step, data)")
        return self._databases[path]

    def _execute(self, path, statement, *values):
        self._database(path).execute(statement, values)
        for file in path.parent.glob(f"{path.name}*"):
            self._touch(file)

    def _bytes_of(self, name, step):
        weights = random.Random(f"{self._seed} {name[:5]} {step}").randbytes(self._size)
        if name.endswith(".json"):
            return json.dumps({"global_step": step}).encode()
        if name.endswith((".pt", ".ckpt", "args.bin")):
            archive = io.BytesIO()
            with zipfile.ZipFile(archive, "w") as file:
                file.writestr(zipfile.ZipInfo("archive/data.pkl"), pickle.dumps(step, 2))
                file.writestr(zipfile.ZipInfo("archive/data/0"), weights)
            return archive.getvalue()
        if name.endswith(".safetensors"):
            header = json.dumps({"w": {"data_offsets": [0, len(weights)]}}).encode()
            return struct.pack("<Q", len(header)) + header + weights
        return pickle.dumps(weights, 2) if name.endswith(".pkl") else weights

    def _save(self, step, number):
        if self.is_database:
            (path,) = self._paths(0)
            self._execute(path, "BEGIN")
            for _ in range(2):
                self._execute(
                    path, "INSERT INTO rows VALUES (?, ?)", step, self._bytes_of("", step)
                )
                yield self._pause()
            self._execute(path, "COMMIT")
            return
        if self.deletes_first:
            for old in self._numbers()[:-1]:
                yield from self._delete(old)
        for path in self._paths(number):
            yield from self._write(path, self._bytes_of(path.name, step), self.renames)
            yield self._dice.choice([0, 0, 0.05, 0.6])
        pointer = self._folder / self.pointer
        if self.pointer == "latest":
            yield from self._write(pointer, self._top(number).encode())
        elif self.pointer:
            pointer.unlink(missing_ok=True)
            pointer.symlink_to(self._top(number))
        for old in self._numbers()[: -self.keeps] if self.keeps else ():
            yield from self._delete(old)

    def _delete(self, number):
        paths = self._paths(number)
        for path in self._dice.sample(paths, len(paths)):
            path.unlink(missing_ok=True)
            yield self._dice.choice([0, 0, 0.3])
        if paths[0].parent != self._folder:
            with contextlib.suppress(OSError):
                paths[0].parent.rmdir()

    def _pause(self):
        return self._dice.choice([0, 0, 0, 0.05, 0.3, min(2.5, self.step_s)])

    def _write(self, path, data, renames=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        target = path.with_name(f"{path.name}.tmp") if renames else path
        self._files[target] = file = target.open("wb", buffering=0)
        half = len(data) // 2 if path.name != "latest" else 0  # nobody writes a name in two
        for part in (b"", data[:half], data[half:]):
            file.write(part)
            self._touch(target)
            yield self._pause() if part and len(data) > 200 else 0
        self._files.pop(target).close()
        if renames:
            target.replace(path)
        self.written.add((path.name, data))

    def _begin_sides(self):
        beside, project = self._beside, self._roots["project"]
        files = {
            "empty json": {beside / "eval.json": b""},
            "json that never parses": {beside / "args.json": b"{'lr': 0.1}"},
            "bytecode": {project / "__pycache__/net.cpython-311.pyc": b"code"},
            "edited source": {project / "notes.md": b"as the job left it\n"},
            "odd names": {beside / "a b/ü#1?.txt": b"1", beside / ".hidden": b"2"},
        }
        for side in self.sides:
            for path, data in files.get(side, {}).items():
                yield from self._write(path, data)

    def _append_to_logs(self, step):
        sides = ("open text", "appended table", "events")
        for name in (APPENDED[n] for n, side in enumerate(sides) if side in self.sides):
            path = self._beside / name
            if path not in self._files:
                self._files[path] = path.open("ab", buffering=0)
            self._files[path].write(b"step %d\n" % step * (self._size // 10))
            self._touch(path)
            if name.endswith(".csv"):
                self._files.pop(path).close()
        if "open database" in self.sides:
            self._execute(self._beside / APPENDED[3], "INSERT INTO rows VALUES (?, 0)", step)

    def _write_sides(self, step):
        beside, sides = self._beside, self.sides
        if "rewritten table" in sides:
            yield from self._write(beside / "results.json", json.dumps([*range(step)]).encode())
        if "samples" in sides:
            yield from self._write(beside / f"samples/{step}.png", b"picture %d" % step)
        if "best copy" in sides and step in (1, 3):
            yield from self._write(self._folder / "best.pth", self._bytes_of("best.pt", step))
        if "scratch folder" in sides:
            yield from self._write(beside / "work/batch", b"batch %d" % step)
            yield self._dice.choice([0, 2])
            (beside / "work/batch").unlink()
            (beside / "work").rmdir()
        if "file becomes folder" in sides:
            report = beside / "report"
            if step > 1 and report.is_file():
                report.unlink()
            if not (step == 1 and report.is_dir()):
                yield from self._write(report / "page" if step > 1 else report, b"%d" % step)


def main(seed, output, checkpoints, elsewhere, journal):
    def note(*words):
        with open(journal, "a") as file:
            print(time.time(), *words, file=file)

    roots = {"project": ".", "output": output, "checkpoints": checkpoints, "elsewhere": elsewhere}
    job = Job(
        int(seed), {name: Path(at).absolute() for name, at in roots.items()}, note, slowest_s=3
    )
    try:
        for pause_s in job.run():
            time.sleep(pause_s)
    except TornSaveError as error:
        note("torn", type(error).__name__)
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
