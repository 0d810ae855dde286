"""What runs and uploads still need in the store. Whatever cannot be known stops `rm`."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from agent.core import layout
from agent.core.errors import MayflyError, MissingObjectError, RecordError
from agent.core.records.model import PodState, Status
from agent.core.results.joining import node_records
from agent.core.results.manifests import read_inventory
from agent.core.transfer import key_names
from agent.core.transfer.manifest import read_entries
from agent.core.transfer.push import MAX_LISTED
from agent.core.transfer.scan import is_within
from launcher.base.text import count
from launcher.files.holds import uploads_under_way
from launcher.files.run_folders import run_of
from launcher.runs.fleet import Fleet
from launcher.runs.lineage import successor_of
from launcher.runs.status import RunStatus

_FORCE = "If you are sure that it has no pod, give --force."


class Needs:
    """One look at the store and the providers. `force` passes over what cannot be read or asked."""

    def __init__(self, fleet: Fleet, force: bool) -> None:
        self._fleet, self._force = fleet, force
        # A launch gives up its hold only after it has written its specs, so holds are read first.
        self._holds = uploads_under_way(fleet.store, fleet.clock)
        self._held = self._keys_in(m for hold in self._holds for m in hold.manifests or ())
        self.keys = set(self._held)
        self.runs = self._read_runs()
        self._of_run: dict[str, set[str]] = {}
        for run in self.runs:
            # A run that did not succeed may be run again, so it keeps its code and packs.
            if run.status != Status.SUCCEEDED or self.may_have_pod(run):
                needed = self._readable(run.run_id, partial(self._keys_needed, run.run_id))
                self._of_run[run.run_id] = needed
                self.keys |= needed

    @property
    def is_upload_under_way(self) -> bool:
        """If so, any pack or object may be about to be used."""
        return any(hold.manifests is None for hold in self._holds)

    def may_have_pod(self, run: RunStatus) -> bool:
        is_unknown = run.pod_state == PodState.UNKNOWN and not self._force
        return is_unknown or not run.liveness(self._fleet.clock.now()).is_at_rest

    def refuse_if_in_use(self, prefixes: Sequence[str], objects: Collection[str]) -> None:
        for run in filter(self.may_have_pod, self.runs):
            inputs = () if run.outputs_complete else self._of_run[run.run_id]
            if not (_overlap(folders_of(run), prefixes) or any(key in objects for key in inputs)):
                continue
            if run.is_over and run.pod_state == PodState.UNKNOWN:
                raise MayflyError(
                    f"The run {run.run_id} may still use this: {run.provider} cannot be asked "
                    f"whether its pod is gone. Nothing was deleted. {_FORCE}"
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

    def of_later_attempts(self) -> Iterable[tuple[RunStatus, set[str]]]:
        """Each resumed run, and the keys that it names. Some are in earlier attempts' folders."""
        launches = self._fleet.launches([run.run_id for run in self.runs])
        for run in self.runs:
            if run.run_id in launches and launches[run.run_id].lineage:
                yield run, self._readable(run.run_id, partial(self._keys_of_attempt, run))

    def _read_runs(self) -> list[RunStatus]:
        fleet = self._fleet
        # An older launcher's fresh run may show only in a listing without folders.
        glanced = (run_of(item.key) for item in fleet.store.glance(layout.RUNS, MAX_LISTED))
        ids = sorted({*fleet.run_ids(), *glanced} - {""})
        runs = fleet.statuses(ids)

        def read_again(run_id: str) -> set[str]:
            records = fleet.records(run_id)
            if records.launch() or ((records.spec() or records.state()) and not records.result()):
                runs.append(fleet.status(run_id))
            return set()

        for run_id in sorted(set(ids).difference(run.run_id for run in runs)):
            self._readable(run_id, partial(read_again, run_id))
            if self._force:  # its spec may be whole, and then its files are kept
                self.keys |= self._readable(run_id, partial(self._keys_needed, run_id))
        return runs

    def _readable(self, run_id: str, read: Callable[[], set[str]]) -> set[str]:
        try:
            return read()
        except RecordError as error:
            if self._force:
                return set()
            raise MayflyError(
                f"Nothing was deleted, since what the run {run_id} needs is not known. "
                f"{str(error).rstrip('.')}. {_FORCE}"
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


def folders_of(run: RunStatus) -> list[str]:
    return [
        f"{layout.RUNS}/{run.run_id}",
        f"{layout.LOGS}/{run.run_id}",
        layout.checkpoints(run.run_id),
        *(
            key_names.outputs_folder(avoided, run.model, run.run_id)
            for avoided in ("", key_names.UNSERVED_ON_A_VOLUME)
        ),
    ]


def _overlap(some: Iterable[str], others: Sequence[str]) -> bool:
    return any(is_within(a, b) or is_within(b, a) for a in some for b in others)
