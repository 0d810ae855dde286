"""Frees the old versions that a bucket with versioning keeps, where they are Mayfly's own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from agent.core import layout
from agent.core.errors import StoreError
from agent.core.store.base import Store, Version
from agent.core.transfer.scan import is_within
from launcher.base.parallel import in_parallel
from launcher.base.text import size
from launcher.files.run_folders import run_of

_ADVICE = "Remove them with the bucket's own tools, or with a lifecycle rule."


@dataclass
class OldVersions:
    store: Store
    starts: Sequence[str] = ()  # of the keys that were looked at
    own: list[Version] = field(default_factory=list)  # these are freed
    foreign: list[Version] = field(default_factory=list)  # these are only hidden
    going: set[str] = field(default_factory=set)  # keys that will show nothing
    problem: str = ""  # why the store would not list or free them
    are_listed: bool = False

    def choose(
        self,
        is_going: Callable[[str, bool], bool],
        is_history_unused: Callable[[str], bool],
        uploaded: Mapping[str, str],
    ) -> None:
        """`is_going` is also told whether the key is hidden already.

        `uploaded` gives by key the version that Mayfly put there. Outside its own folders, any
        other state may be another tool's, or history that the bucket's owner wants.
        """
        for key, versions in self._list().items():
            self.are_listed = True
            is_own = bool(run_of(key)) or is_within(key, layout.INTERNAL)
            states = [version for version in versions if not version.is_marker]
            if is_going(key, not any(state.is_latest for state in states)):
                self.going.add(key)
                for state in states:
                    is_uploaded = state.is_latest and uploaded.get(key) == state.version
                    (self.own if is_own or is_uploaded else self.foreign).append(state)
            elif is_own and is_history_unused(key) and any(state.is_latest for state in states):
                self.own += [state for state in states if not state.is_latest]

    def free(self) -> None:
        """Call it after the keys were deleted. It leaves in `own` what was really freed."""
        if not self.are_listed:
            return
        chosen, self.own = {(version.key, version.id) for version in self.own}, []
        states, markers = [], []
        for key, versions in self._list().items():
            mine = [
                v for v in versions if (key, v.id) in chosen and not (v.is_marker or v.is_latest)
            ]
            states += mine
            # Without its marker, a version that stays would show again.
            if key in self.going and all(v.is_marker or v in mine for v in versions):
                markers += [version for version in versions if version.is_marker]
        self.own = self._delete(states)
        if not self.problem:
            self._delete(markers)

    def warning(self, were_keys_hidden: bool) -> str:
        """What stays in the bucket, if anything does."""
        name = self.store.name
        if self.problem or (were_keys_hidden and not self.are_listed):
            return (
                f"{name} keeps versions, and those of these files could not be removed, so they "
                "still take space. The key needs s3:GetBucketVersioning, s3:ListBucketVersions "
                f"and s3:DeleteObjectVersion, and the versions must not be locked. {self.problem}"
            ).strip()
        if kept_bytes := sum(version.size for version in self.foreign):
            return (
                f"{name} keeps versions, and {size(kept_bytes)} of them stay, since Mayfly cannot "
                f"tell that it wrote them. {_ADVICE}"
            )
        return ""

    def _list(self) -> dict[str, list[Version]]:
        by_key: dict[str, list[Version]] = {}
        try:
            listed = in_parallel(self.store.versions, self.starts)
            for version in {each for versions in listed for each in versions}:
                by_key.setdefault(version.key, []).append(version)
        except StoreError as error:
            self.problem = str(error)
            return {}
        return by_key

    def _delete(self, versions: Iterable[Version]) -> list[Version]:
        def delete(version: Version) -> Version | None:
            if not self.problem:  # a refusal takes long, so the rest are not tried
                try:
                    self.store.delete_version(version)
                except StoreError as error:
                    self.problem = str(error)
                else:
                    return version
            return None

        return list(filter(None, in_parallel(delete, versions)))
