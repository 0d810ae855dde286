"""What runs and uploads still need in the store. Whatever cannot be known stops `rm`."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeVar

from msgspec.structs import replace

from agent.core import layout
from agent.core.errors import MayflyError, MissingObjectError, RecordError
from agent.core.records.model import PodState, Status
from agent.core.results.joining import node_records
from agent.core.results.manifests import read_inventory
from agent.core.transfer.manifest import read_entries
from agent.core.transfer.push import MAX_LISTED
from agent.core.transfer.scan import is_within
from launcher.base.parallel import in_parallel
from launcher.base.text import count
from launcher.files.holds import uploads_under_way
from launcher.files.run_folders import run_of
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import successor_of
from launcher.runs.rm_folders import folders_of
from launcher.runs.rm_marks import Marks
from launcher.runs.rm_references import References
from launcher.runs.status import RunStatus

T = TypeVar("T")

FORCE = "If you are sure that it has no pod, give --force."


class Needs:
    """One look at the store and the providers. `force` passes over what cannot be read or asked."""

    def __init__(self, fleet: Fleet, force: bool) -> None:
        self._fleet, self._force = fleet, force
        # A launch gives up its hold only after it has written its specs, so holds are read first.
        self._holds = uploads_under_way(fleet.store, fleet.clock)
        self._held = self._keys_in(m for hold in self._holds for m in hold.manifests or ())
        self._of_unreadable: dict[str, set[str]] = {}
        self._moment = fleet.clock.now()
        self.runs = self._read_runs()
        self.by_id = {run.run_id: run for run in self.runs}
        self._at_rest = {run.run_id for run in self.runs if run.liveness(self._moment).is_at_rest}
        self.references = References(fleet, self.runs, self.readable)
        writing = [i for i, run in self.by_id.items() if self._may_still_read(run)]
        needed = in_parallel(lambda i: self._needed(i, partial(self._keys_needed, i)), writing)
        self._of_run = dict(zip(writing, needed, strict=True))

    @cached_property
    def marks(self) -> Marks:
        return Marks(self._fleet.store)

    def shared_keys(self, going: Collection[str]) -> set[str]:
        """What is needed under .mayfly/ once these runs have gone.

        Every run keeps its code. One that has not succeeded may be resumed, so it keeps its inputs.
        """
        keys = self._held.union(self.keys_in_use())
        whole: set[str] = set()
        for run_id, spec in self.references.specs.items():
            if run_id not in going:
                run = self.by_id[run_id]
                keeps_inputs = run.status != Status.SUCCEEDED or self.may_have_pod(run)
                whole.update(spec.manifests if keeps_inputs else spec.manifests[:1])
                keys.update(spec.manifests)  # they tell what made the run
        manifests = self.references.manifests
        return keys.union(*(manifests[key].shared_keys for key in whole if key in manifests))

    def runs_in(self, manifest: str, checkpoints_only: bool) -> Sequence[str]:
        """The runs whose files, or whose checkpoints, a manifest takes as inputs."""
        if not (found := self.references.manifests.get(manifest)):
            return ()
        return found.checkpoints_of if checkpoints_only else found.run_ids

    def keys_in_use(self) -> dict[str, str]:
        """Each key that a run may yet read, and that run."""
        by_run = self._of_unreadable | self._of_run
        return {key: run_id for run_id, keys in by_run.items() for key in keys}

    def held_runs(self, runs: Iterable[RunStatus]) -> Iterator[str]:
        """Those that a command under way may write to, take as an input, or resume."""
        if not self._holds:
            return
        inputs = set(map(run_of, self._held))
        paths = [path for hold in self._holds for path in hold.paths or ()]
        is_any_held = any(hold.paths is None for hold in self._holds)
        for run in runs:
            spec = self.references.specs.get(run.run_id)
            has_its_code = spec and not self._held.isdisjoint(spec.manifests[:1])
            may_be_resumed = has_its_code and run.status != Status.SUCCEEDED
            is_used = run.run_id in inputs or _overlap(folders_of(run), paths)
            if is_any_held or is_used or may_be_resumed:
                yield run.run_id

    @property
    def is_upload_under_way(self) -> bool:
        """If so, any pack or object may be about to be used."""
        return any(hold.manifests is None for hold in self._holds)

    def may_have_pod(self, run: RunStatus) -> bool:
        is_unknown = run.pod_state == PodState.UNKNOWN and not self._force
        return is_unknown or run.run_id not in self._at_rest

    def may_go_on(self, run: RunStatus) -> bool:
        """Whether it, or a retry of it, may yet read its inputs and its earlier attempts."""
        return run.retry_is_due or self._may_still_read(run)

    def _may_still_read(self, run: RunStatus) -> bool:
        return not (run.outputs_complete or run.removed) and self.may_have_pod(run)

    def refuse_if_in_use(self, prefixes: Sequence[str], objects: Collection[str]) -> None:
        if not prefixes:
            return
        for run in filter(self.may_have_pod, self.runs):
            inputs = self._of_run.get(run.run_id, ())
            if not (_overlap(folders_of(run), prefixes) or any(key in objects for key in inputs)):
                continue
            if run.is_over and run.pod_state == PodState.UNKNOWN:
                raise MayflyError(
                    f"The run {run.run_id} may still use this: {run.provider} cannot be asked "
                    f"whether its pod is gone. Nothing was deleted. {FORCE}"
                )
            raise MayflyError(
                f"The run {run.run_id} still uses this. Wait for it, or end it with "
                "`launcher down`."
            )
        may_be_input = not all(map(run_of, prefixes))
        for hold in self._holds:
            is_in_the_way = may_be_input if hold.paths is None else _overlap(hold.paths, prefixes)
            if is_in_the_way or not self._held.isdisjoint(objects):
                raise MayflyError(
                    "An `upload` or a `spawn` that is under way may use this. Nothing was deleted. "
                    "Try again when it has ended, or 15 minutes after it was killed."
                )

    def warn_of_unasked(self) -> None:
        unasked = [run for run in self.runs if run.pod_state == PodState.UNKNOWN and run.is_over]
        if unasked and not self._force:
            providers = " and ".join(sorted({run.provider for run in unasked}))
            self._fleet.reporter.warn(
                f"Keeping what {count(len(unasked), 'ended run')} used, since {providers} cannot "
                "be asked whether a pod is left. --force goes by their records alone."
            )

    def of_later_attempts(self, run_ids: Collection[str]) -> Iterable[tuple[RunStatus, set[str]]]:
        """Each resumed run that may point into the folders of these, and the keys that it names."""
        lineages = {lineage_of(self.by_id[i]) if i in self.by_id else None for i in run_ids}
        later = [
            run
            for run in self.runs
            # The lineage of a run whose records have gone is not known.
            if run.earlier_runs and not run.removed and {lineage_of(run), None} & lineages
        ]

        def read(run: RunStatus) -> tuple[RunStatus, set[str]]:
            return run, self._needed(run.run_id, partial(self._keys_of_attempt, run))

        return in_parallel(read, later)

    def _read_runs(self) -> list[RunStatus]:
        fleet = self._fleet
        ids, runs, _ = fleet.survey()
        # An older launcher's fresh run may show only in a listing without folders. It comes last,
        # so in a large store no glance gets that far.
        if len(ids) < MAX_LISTED / 2:
            glanced = (run_of(item.key) for item in fleet.store.glance(layout.RUNS, MAX_LISTED))
            unlisted = sorted(set(glanced) - {"", *ids})
            ids, runs = ids + unlisted, runs + fleet.statuses(unlisted)

        def read_again(run_id: str) -> set[str]:
            records = fleet.records(run_id)
            if records.launch() or ((records.spec() or records.state()) and not records.result()):
                runs.append(fleet.status(run_id))
            return set()

        for run_id in sorted(set(ids).difference(run.run_id for run in runs)):
            self._needed(run_id, partial(read_again, run_id))
            if self._force:  # its spec may be whole, and then its files are kept
                needed = self._needed(run_id, partial(self._keys_needed, run_id))
                self._of_unreadable[run_id] = {key for key in needed if run_of(key) != run_id}
        return self._with_first_attempts(runs)

    def _with_first_attempts(self, runs: list[RunStatus]) -> list[RunStatus]:
        """`earlier_runs` lacks an attempt whose records had gone by the time of the resume."""
        resumed = [run.run_id for run in runs if run.earlier_runs]
        launches = self._fleet.launches(resumed)

        def completed(run: RunStatus) -> RunStatus:
            first = (launches.get(run.run_id) or self._fleet.launch(run.run_id)).lineage
            is_missing = first and first != run.earlier_runs[0]
            return replace(run, earlier_runs=[first, *run.earlier_runs]) if is_missing else run

        return [completed(run) if run.earlier_runs else run for run in runs]

    def _needed(self, run_id: str, read: Callable[[], set[str]]) -> set[str]:
        return self.readable(run_id, read) or set()

    def readable(self, run_id: str, read: Callable[[], T]) -> T | None:
        """A damaged record stops `rm`. If that is forced, it gives None."""
        try:
            return read()
        except RecordError as error:
            if self._force:
                return None
            raise MayflyError(
                f"Nothing was deleted, since what the run {run_id} needs is not known. "
                f"{str(error).rstrip('.')}. {FORCE}"
            ) from None

    def _keys_needed(self, run_id: str) -> set[str]:
        records = self._fleet.records(run_id)
        if not (spec := records.spec()) and (launch := records.launch()) and launch.is_queued:
            return self._keys_needed(launch.follows[-1]) if launch.follows else set()
        keys = self._keys_in(spec.manifests if spec else ())
        taken = {each.run_id for each in spec.run_inputs} if spec else set()
        after = {i for x in self._fleet.launches([run_id]).values() if x.keeping for i in x.after}
        for stage in self._fleet.launches(sorted(taken | after)):
            latest = successor_of(self._fleet, stage) or stage
            # Each time that a keeper starts the run, it reads whether this stage has succeeded.
            keys |= {
                layout.record(i, name) for i in (stage, latest) for name in ("launch", "result")
            }
            if stage in taken:
                keys |= self._stored_keys(latest, self._fleet.launch(latest).nodes)
        # A resumed run goes on using the saves of the run before it.
        for source in (run_id, spec.resumes.run_id) if spec and spec.resumes else (run_id,):
            keys |= self._stored_keys(source, spec.nodes if spec else 1)
        return keys

    def _keys_of_attempt(self, run: RunStatus) -> set[str]:
        keys = self._stored_keys(run.run_id, run.nodes)
        spec = self._fleet.records(run.run_id).spec()
        if not keys and spec and spec.resumes:  # it ended before it had an inventory
            return self._stored_keys(spec.resumes.run_id, run.nodes)
        return keys

    def _keys_in(self, manifests: Iterable[str]) -> set[str]:
        keys = set(manifests)
        for manifest in list(keys):
            with contextlib.suppress(MissingObjectError):
                for entry in read_entries(self._fleet.store, manifest):
                    keys.update((*entry.keys, layout.content(entry.hash)))
        return keys

    def _stored_keys(self, run_id: str, nodes: int) -> set[str]:
        """A run's inventory, and the objects that it names."""
        keys = set()
        for records in node_records(self._fleet.records(run_id), nodes):
            if inventory := read_inventory(records):
                keys |= {layout.inventory(records.run_id), *inventory.keys}
                keys |= {records.key("outputs"), records.key("checkpoints"), records.key("spec")}
        return keys


def lineage_of(run: RunStatus) -> str:
    """The id of its first attempt."""
    return run.earlier_runs[0] if run.earlier_runs else run.run_id


def _overlap(some: Iterable[str], others: Sequence[str]) -> bool:
    return any(is_within(a, b) or is_within(b, a) for a in some for b in others)
