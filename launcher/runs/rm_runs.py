"""Removes whole runs, or their checkpoints, in an order that may be interrupted anywhere.

First comes the mark, which hides the run. Then go the records that point at files, then the files.
A last mark says that nothing is left. The records from which its cost is worked out stay.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from agent.core import layout
from agent.core.errors import MayflyError, StoreFullError
from agent.core.results.places import parents
from agent.core.store.base import Stored
from agent.core.transfer.scan import is_within
from launcher.base.parallel import in_parallel
from launcher.base.text import count
from launcher.files.run_folders import run_of
from launcher.runs import keepers
from launcher.runs.fleet import Fleet
from launcher.runs.rm_choice import Choice, Kept
from launcher.runs.rm_folders import contents_of, folders_of
from launcher.runs.rm_marks import Mark, owe_mark, write_mark
from launcher.runs.rm_needs import Needs, lineage_of
from launcher.runs.rm_references import named_keys
from launcher.runs.rm_request import Narrowing
from launcher.runs.status import RunStatus, group_of

# A status is derived from these. Without its notices, a keeper would post them again.
_STAYS = re.compile(
    rf"{layout.RUNS}/[^/]+/(?:(?:launch|result|state|control)\.json|entrypoint[^/]*"
    r"|(?:wishes|notices)(?:/.*)?|)"
)

_FIRST_TO_GO = (layout.CHECKPOINTS, layout.LOGS, layout.MODELS)

Delete = Callable[[Iterable[str]], None]


class RunRemoval:
    """The part of a removal that is about runs. Making one changes nothing."""

    def __init__(
        self,
        fleet: Fleet,
        needs: Needs,
        names: Sequence[str],
        narrowing: Narrowing,
        unused: bool,
        agreed: Collection[str] | None = None,
    ) -> None:
        """`unused` also finishes every earlier removal. `agreed` are the runs that were shown."""
        self._fleet, self._needs, self._store = fleet, needs, fleet.store
        self._is_whole = not narrowing.checkpoints_only
        self.runs: list[RunStatus] = []  # those that go now
        self.kept: dict[str, Kept] = {}
        self.objects: dict[str, int] = {}  # key and size
        self.folders: set[str] = set()
        self.spared: dict[str, str] = {}  # a key, and the run that needs it
        named: list[RunStatus] = []
        if names or narrowing:
            choice = Choice(fleet, needs, names, narrowing, agreed)
            named, self.kept, self.runs = choice.named, choice.kept, list(choice.going.values())
        lineages = set(map(lineage_of, named)) if self._is_whole else set()
        pods = {run.shared_pod for run in named} if self._is_whole else set()
        self._unfinished = [
            run
            for run in needs.runs
            if run.removed
            and (unused or lineage_of(run) in lineages or run.run_id in pods)
            and Mark.RUN_BEGUN in needs.marks.of(run.run_id)
            and not needs.may_have_pod(run)
        ]
        self.wholly_going = {r.run_id for r in self.touched if self._is_whole or r.removed}
        self.finished: set[str] = set()  # the runs of which only the small records are left
        self._find_files()
        self._find_keys_of_groups()

    @property
    def touched(self) -> list[RunStatus]:
        return self.runs + self._unfinished

    @property
    def has_work(self) -> bool:
        lenders = set(map(run_of, self.spared))
        return bool(self.runs or self.objects or self.wholly_going - lenders)

    def is_going(self, key: str) -> bool:
        """Whether a key of that name would go, whether or not it exists."""
        is_whole = self._is_whole_by_id.get(run_of(key))
        if is_whole is None or key in self.spared:
            return False
        return not _STAYS.fullmatch(key) if is_whole else is_within(key, layout.CHECKPOINTS)

    def begin(self, delete: Delete, others: Collection[str]) -> None:
        """Marks the runs, and deletes the records that point at their files.

        `others` are keys outside the runs that go too, and so can make room for the marks.
        """
        mark = Mark.RUN_BEGUN if self._is_whole else Mark.CHECKPOINTS
        due = {run.run_id: mark.key(run.run_id) for run in self.runs}
        for run in self._unfinished:
            if (key := Mark.RUN_BEGUN.key(run.run_id)) not in self._needs.marks.stored:
                due[run.run_id] = key  # only this machine has it
        if due := self._write(due):
            self._make_room_for(due, delete, others)
        delete(key for key in self.objects if is_within(key, layout.RUNS))

    def finish(self, left: Collection[str]) -> None:
        """`left` are the keys that would not go."""
        unfinished = set(map(run_of, (*self.spared, *left)))
        done = self.finished = self.wholly_going - unfinished
        unmarked = self._write({run_id: Mark.RUN.key(run_id) for run_id in done})
        spent = (
            mark.key(run_id)
            for run_id in done
            if run_id not in unmarked
            for mark in Mark
            if mark is Mark.RUN_BEGUN
            or (mark is not Mark.RUN and mark in self._needs.marks.of(run_id))
        )
        in_parallel(self._store.delete, spent)

    def _write(self, marks: Mapping[str, str]) -> dict[str, str]:
        """Returns those of the marks, by run id, for which the store is too full."""
        left = dict(marks)

        def write(run_id: str) -> None:
            write_mark(self._store, marks[run_id])
            del left[run_id]

        try:
            in_parallel(write, marks)
        except StoreFullError:
            return left
        return {}

    def _make_room_for(
        self, marks: dict[str, str], delete: Delete, others: Collection[str]
    ) -> None:
        """Deletes a folder at a time, with all results last, until the store takes the marks.

        Meanwhile the inventories stay, so that a fetch elsewhere fails and names what is gone.
        """
        for key in marks.values():
            owe_mark(self._store, key)
        by_folder: dict[tuple[bool, int, str], list[str]] = {}
        for key in self.objects:
            if (top := key.partition("/")[0]) in _FIRST_TO_GO:
                turn = run_of(key) in marks, _FIRST_TO_GO.index(top), run_of(key)
                by_folder.setdefault(turn, []).append(key)
        for keys in (*(by_folder[turn] for turn in sorted(by_folder)), others):
            delete(keys)
            if not (marks := self._write(marks)):
                return
        raise StoreFullError(
            f"The files of {count(len(marks), 'run')} are deleted, but {self._store.name} is "
            "still too full to note that, so other machines go on listing them. Delete more, or "
            "make it larger, and then run this command again."
        )

    def _find_files(self) -> None:
        needs = self._needs
        self._is_whole_by_id = {run.run_id: self._is_whole or run.removed for run in self.touched}
        contents = contents_of(self._store, self.touched, len(needs.runs))
        self._spare_borrowed()
        self.spared |= {k: i for k, i in needs.keys_in_use().items() if self.is_going(k)}
        if not self._is_whole:
            self._narrow_to_runs_with_checkpoints(contents)
        found = [item for run in self.touched for item in contents[run.run_id]]
        present = {item.key for item in found}
        self.spared = {key: run_id for key, run_id in self.spared.items() if key in present}
        going = [item for item in found if self.is_going(item.key)]
        self.objects = {item.key: item.size for item in going if not item.key.endswith("/")}
        self.folders = {item.key[:-1] for item in going if item.key.endswith("/")}
        tops = (folder for run in self.touched for folder in folders_of(run))
        self.folders.update(folder for folder in tops if self.is_going(f"{folder}/"))
        self.folders -= {folder for key in self.spared for folder in parents(key)}

    def _spare_borrowed(self) -> None:
        """A resumed run points at files in the folders of earlier attempts."""
        lineages, is_whole = set(map(lineage_of, self.touched)), self._is_whole_by_id
        later = {
            run.run_id: run
            for run in self._needs.runs
            if run.earlier_runs
            and lineage_of(run) in lineages
            and not (run.removed or is_whole.get(run.run_id))
        }
        for run_id, borrowed in self._needs.references.borrowed(later).items():
            has_saves = not (later[run_id].checkpoints_removed or run_id in is_whole)
            keys = (*borrowed.outputs, *(borrowed.checkpoints if has_saves else ()))
            self.spared |= dict.fromkeys(list(filter(self.is_going, keys)), run_id)

    def _narrow_to_runs_with_checkpoints(self, contents: Mapping[str, list[Stored]]) -> None:
        def has_checkpoints(run: RunStatus) -> bool:
            read = partial(named_keys, self._fleet.records(run.run_id), run.nodes)
            keys = [item.key for item in contents[run.run_id] if not item.key.endswith("/")]
            if not (run.earlier_runs or any(map(self.is_going, keys))):
                return False
            named = self._needs.readable(run.run_id, read)
            for key in filter(self.is_going, named.outputs if named else ()):
                self.spared[key] = run.run_id
            borrows = named and named.checkpoints and not run.checkpoints_removed
            return bool(borrows) or any(map(self.is_going, keys))

        verdicts = in_parallel(has_checkpoints, self.runs)
        self.runs = [run for run, has in zip(self.runs, verdicts, strict=True) if has]

    def _find_keys_of_groups(self) -> None:
        going = self.wholly_going
        staying = (run for run in self._needs.runs if not (run.removed or run.run_id in going))
        groups = {group_of(run) for run in self.touched if run.run_id in going and run.group}
        groups -= set(map(group_of, staying))
        folders = {of(*group) for group in groups for of in (layout.rungs, keepers.folder_of)}
        for top in {folder.rpartition("/")[0] for folder in folders}:
            for item in self._store.walk(top):
                if not folders.isdisjoint(parents(item.key)):
                    if item.key.endswith("/"):
                        self.folders.add(item.key[:-1])
                    else:
                        self.objects[item.key] = item.size

    def refuse_if_all_are_needed(self) -> None:
        """For runs that were named: it is an error if all that could go has to stay."""
        needed = [(run_id, kept) for run_id, kept in self.kept.items() if not kept.is_as_asked]
        if needed and not self.has_work:
            (run_id, kept), others = needed[0], len(needed) - 1
            more = f" {count(others, 'other run')} must stay too." if others else ""
            raise MayflyError(f"Nothing was deleted. {run_id} stays, since {kept.why}.{more}")
