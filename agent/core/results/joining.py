"""Joins the results of a cluster's nodes, each of which saves its own disk."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from agent.core import layout
from agent.core.clock import SYSTEM_CLOCK
from agent.core.records.run import RunRecords
from agent.core.results.inventory import NOTES, Generation, Inventory
from agent.core.results.manifests import read_inventory
from agent.core.results.saves import series_of
from agent.core.transfer.manifest import Entry

MAX_SKEW_NS = 300 * 10**9  # how far apart two nodes may finish their parts of one save
# Every rank writes one of these files, in PyTorch and in DeepSpeed.
_SHARDS = (r"__(\d+)_\d+\.distcp", r".*zero_pp_rank_(\d+_mp_rank_\d+)_optim_states\.pt")
# The same goes for these in Trainer and Accelerate, unless rank 0 saves alone.
_RANDOM_STATES = r"(?:rng_state|random_states)_(\d+)\.(?:pth|pkl)"


def node_records(records: RunRecords, nodes: int) -> list[RunRecords]:
    return [RunRecords(records.store, layout.node(records.run_id, n)) for n in range(nodes)]


def joined_outputs(parts: Sequence[Inventory | None]) -> list[Entry]:
    """Returns one tree. Where two nodes differ on a path, the later node's goes under node-N/."""
    tree: dict[str, Entry] = {}
    for node, part in enumerate(parts):
        entries = [replace(e, path=path) for path, e in part.outputs().items()] if part else []
        clashing = {e.path for e in entries if _content(tree.get(e.path, e)) != _content(e)}
        for entry in entries:
            steps = entry.path.split("/")
            if any("/".join(steps[: n + 1]) in clashing for n in range(len(steps))):
                entry = replace(entry, path=f"node-{node}/{entry.path}")
            tree.setdefault(entry.path, entry)
    return list(tree.values())


def read_joined(records: RunRecords, unproven: bool, node: int | None = None) -> Inventory | None:
    """Returns a run's inventory, with only those saves of which every node's part is stored.

    The files that are in no save are those of `node`, or of all nodes if that is None. Returns None
    if no node has stored anything.
    """
    spec = records.spec()
    found = [read_inventory(each) for each in node_records(records, spec.nodes if spec else 1)]
    parts = [(i.with_unproven() if unproven else i) if i else Inventory() for i in found]
    if not any(found):
        return None
    if not spec or spec.nodes == 1:
        return parts[0]
    own = parts if node is None else parts[node : node + 1]
    files = {kept.entry.path: kept for part in reversed(own) for kept in part.files}
    joined = Inventory(files=list(files.values()), partial=[f for p in own for f in p.partial])
    for scope in sorted({scope for part in parts for scope in part.generations}):
        of_scope = [part.generations.get(scope, []) for part in parts]
        if generations := join(of_scope, records.run_id, spec.nodes * spec.processes):
            joined.generations[scope] = generations
    joined.unproven = {scope: g for part in parts for scope, g in part.unproven.items()}
    return joined


def join(parts: Sequence[Sequence[Generation]], run_id: str, ranks: int) -> list[Generation]:
    """Joins one scope's generations. `parts` has those of each node, the newest first.

    Returns the generations to which no node's part is missing. If there is none, it returns what is
    complete of the newest.
    """
    joiner = _Joiner(parts, run_id, ranks)
    leads = parts[0] or [Generation(committed_at=SYSTEM_CLOCK.now(), units={})]
    joined = [joiner.around(lead) for lead in leads]
    whole = [generation for generation, lacks_nothing in joined if lacks_nothing]
    return [generation for generation in whole or [joined[0][0]] if generation.entries]


class _Joiner:
    """Matches the nodes' parts of a numbered save by name, and of an in-place save by time."""

    def __init__(self, parts: Sequence[Sequence[Generation]], run_id: str, ranks: int) -> None:
        self._parts, self._run_id, self._ranks = parts, run_id, ranks

    def around(self, lead: Generation) -> tuple[Generation, bool]:
        """Completes a generation of node 0. Also returns whether all of it could be completed."""
        in_place = self._saved_in_place(lead)
        units, lacks_nothing = in_place or {}, in_place is not None
        own = {name: self._numbered(name, es) for name, es in lead.units.items() if series_of(name)}
        apart = self._saved_by_other_nodes_only()
        numbered = {name: entries for name, entries in (own | apart).items() if entries}
        for name, entries in numbered.items():
            folders = {
                posixpath.dirname(other) for other in own | apart if _kind(other) == _kind(name)
            }
            parts = [f"{folder}/{posixpath.basename(name)}".lstrip("/") for folder in folders]
            if all(part in numbered for part in parts) and self._has_every_shard(
                entry for part in parts for entry in numbered[part]
            ):
                units[name] = entries
        lacks_nothing = lacks_nothing and own.keys() <= units.keys()
        if not lacks_nothing:  # a note may name what was left out
            units = {name: entries for name, entries in units.items() if not name.endswith(NOTES)}
        sides = {path for part in self._parts for generation in part for path in generation.sides}
        return Generation(committed_at=lead.committed_at, units=units, sides=sides), lacks_nothing

    def _saved_by_other_nodes_only(self) -> dict[str, list[Entry] | None]:
        """Returns numbered saves in folders that node 0 never writes, such as rank1/step-5."""
        found: dict[str, list[Entry] | None] = {}
        for generation in (g for part in self._parts[1:] for g in reversed(part)):
            for name, entries in generation.units.items():
                if series_of(name) and 0 not in self._writers(series_of(name)):
                    found[name] = entries
        return found

    def _numbered(self, name: str, entries: list[Entry]) -> list[Entry] | None:
        """Adds the other nodes' parts to a numbered save. Returns None if one is missing."""
        if not self._new(entries):
            return entries  # the run inherited it, so it is whole already
        for node in self._writers(series_of(name)) - {0}:
            versions = (self._new(g.units.get(name, ())) for g in self._parts[node])
            if not (theirs := next(filter(None, versions), None)):
                return None
            entries = _overlaid(entries, theirs)
        return entries

    def _saved_in_place(self, lead: Generation) -> dict[str, list[Entry]] | None:
        """Adds the other nodes' parts to the unnumbered units. Returns None if one is missing."""
        units = {name: entries for name, entries in lead.units.items() if not series_of(name)}
        saved_at = self._time_of(lead)
        if not saved_at and 0 in self._writers(None):
            return units  # this run has saved nothing yet, and what it inherited is whole
        for node in self._writers(None) - {0}:
            theirs = [g for g in self._parts[node] if self._time_of(g)]
            if saved_at:
                near = self._tolerance_ns(node)
                theirs = [g for g in theirs if abs(self._time_of(g) - saved_at) < near]
            if not theirs:
                return None
            for name, entries in theirs[0].units.items():
                if not series_of(name):
                    units[name] = _overlaid(units.get(name, []), self._new(entries))
        saves = ([e for n in units if _kind(n) == _kind(name) for e in units[n]] for name in units)
        return units if all(map(self._has_every_shard, saves)) else None

    def _tolerance_ns(self, node: int) -> float:
        """Returns at most half the time between two saves, so that they are never mixed."""
        times = (sorted({*map(self._time_of, self._parts[n])} - {0}) for n in (0, node))
        return min([MAX_SKEW_NS, *((b - a) / 2 for t in times for a, b in zip(t, t[1:]))])

    def _time_of(self, generation: Generation) -> int:
        """Returns when this run wrote the generation's in-place save, or 0 if it did not."""
        units = generation.units.items()
        data = (
            es for name, es in units if not (series_of(name) or _is_saved_independently(name, es))
        )
        return max((entry.mtime_ns for entries in data for entry in self._new(entries)), default=0)

    def _new(self, entries: Iterable[Entry]) -> list[Entry]:
        """Returns the files that this run wrote, without those that it inherited by resuming."""
        return [e for e in entries if e.writer.partition("/")[0] == self._run_id]

    def _writers(self, series: str | None) -> set[int]:
        """Returns the nodes that are known to write this series, or for None the in-place save."""
        nodes = {
            int(entry.writer.partition("/node-")[2] or 0)
            for part in self._parts
            for generation in part
            for name, entries in generation.units.items()
            if series_of(name) == series and not _is_saved_independently(name, entries)
            for entry in entries
            if entry.writer
        }
        return nodes & set(range(len(self._parts)))

    def _has_every_shard(self, entries: Iterable[Entry]) -> bool:
        names = [posixpath.basename(entry.path) for entry in self._new(entries)]

        def ranks_with(pattern: str) -> set[str]:
            return {found[1] for name in names if (found := re.fullmatch(pattern, name))}

        expected = [*map(ranks_with, _SHARDS)]
        if (seeded := ranks_with(_RANDOM_STATES)) != {"0"}:
            expected.append(seeded)
        return all(len(ranks) >= self._ranks for ranks in expected if ranks)


def _kind(name: str) -> str:
    """Returns a name that rank0/step-5 and rank1/step-6 share, and best/step-5 does not."""
    return re.sub(r"\d+", "", name)


def _is_saved_independently(name: str, entries: list[Entry]) -> bool:
    """Notes and databases are written at their own times, and not with the weights."""
    return name.endswith(NOTES) or [entry.path for entry in entries] == [name]


def _overlaid(entries: list[Entry], theirs: list[Entry]) -> list[Entry]:
    by_time = sorted([*entries, *theirs], key=lambda entry: entry.mtime_ns)
    return list({entry.path: entry for entry in by_time}.values())


def _content(entry: Entry) -> tuple[str, str, str]:
    return entry.kind, entry.hash, entry.link
