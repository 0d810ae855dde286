"""What the user should know of a run, though it need not fail for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import structlog

from agent.core.condensing import shortened
from agent.core.masking import Masker

log = structlog.get_logger()

OUTAGE_TOPIC = "store_fails"  # some files are not reaching the store at present
UNUSED_GPU_TOPIC = "gpu_unused"
MAX_WARNINGS = 40
MAX_CHARACTERS = 4000


class Warnings:
    """Any thread may set a warning. They are stored with the heartbeat and with the result."""

    def __init__(
        self,
        earlier: Iterable[str],
        masker: Masker,
        on_new: Callable[[], None],
        of_others: Callable[[], Iterable[str]] = list,
    ) -> None:
        """`earlier` are from before a restart. `of_others` asks for those of other agents."""
        self._masker, self._on_new, self._of_others = masker, on_new, of_others
        self._earlier = list(earlier)
        self._by_topic: dict[str, str] = {}

    def set(self, topic: str, sentence: str) -> None:
        """Replace the topic's warning. An empty sentence withdraws it."""
        if not sentence:
            self._by_topic.pop(topic, None)
            return
        is_new = topic not in self._by_topic
        self._by_topic[topic] = sentence
        if is_new:
            log.warning("warning", text=self._for_people(sentence))
            self._on_new()

    @property
    def passing(self) -> list[str]:
        """The warnings that a restarted agent drops if it has the disk, and finds anew if true."""
        found = map(self._by_topic.get, (OUTAGE_TOPIC, UNUSED_GPU_TOPIC))
        own = [self._for_people(sentence) for sentence in found if sentence]
        return [*own, *self._of_others()][-MAX_WARNINGS:]

    @property
    def sentences(self) -> list[str]:
        current = map(self._for_people, self._by_topic.copy().values())
        return list(dict.fromkeys([*self._earlier, *current, *self._of_others()]))[-MAX_WARNINGS:]

    def _for_people(self, sentence: str) -> str:
        """Mask secrets, and escape control characters, which a file's name can hold."""
        text = "".join(
            c if c.isprintable() else ascii(c)[1:-1] for c in self._masker.mask(sentence)
        )
        return shortened(text, MAX_CHARACTERS)
