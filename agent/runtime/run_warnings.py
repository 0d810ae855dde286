"""What the user should know of a run, though it need not fail for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import structlog

from agent.core.masking import Masker

log = structlog.get_logger()

MAX_WARNINGS = 40
MAX_CHARACTERS = 4000
MAX_ADVICE_CHARACTERS = 300


class Warnings:
    """Any thread may set one. They travel with the heartbeat and the result."""

    def __init__(self, earlier: Iterable[str], masker: Masker, on_new: Callable[[], None]) -> None:
        self._masker, self._on_new = masker, on_new
        self._earlier = list(earlier)  # of the attempts before a restart
        self._by_topic: dict[str, str] = {}
        # The other nodes of a cluster, or the agent that set up a shared pod.
        self.of_others: Callable[[], Iterable[str]] = list

    def set(self, topic: str, sentence: str) -> None:
        """Replaces what was said of the topic. An empty sentence withdraws it."""
        if not sentence:
            self._by_topic.pop(topic, None)
            return
        is_new = topic not in self._by_topic
        self._by_topic[topic] = sentence
        if is_new:
            log.warning("warning", text=self._for_people(sentence))
            self._on_new()

    def forget_outage(self) -> None:
        """For a restart that kept the disk: what had not reached the store is sent again."""
        self._earlier = [each for each in self._earlier if "is not reaching the store" not in each]

    @property
    def sentences(self) -> list[str]:
        current = map(self._for_people, self._by_topic.copy().values())
        return list(dict.fromkeys([*self._earlier, *current, *self.of_others()]))[-MAX_WARNINGS:]

    def _for_people(self, sentence: str) -> str:
        """A file's name can hold anything."""
        text = "".join(
            c if c.isprintable() else ascii(c)[1:-1] for c in self._masker.mask(sentence)
        )
        return shortened(text, MAX_CHARACTERS)


def shortened(sentence: str, characters: int) -> str:
    """The middle goes, since a warning ends with what to do about it."""
    if len(sentence) <= characters:
        return sentence
    end = min(characters // 3, MAX_ADVICE_CHARACTERS)
    return f"{sentence[: characters - end - 5]} ... {sentence[-end:]}"
