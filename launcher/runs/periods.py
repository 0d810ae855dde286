"""Times as users name them, and stretches of time in seconds since the epoch."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from launcher.base.errors import ConfigError
from launcher.project.schema import Duration

ALL = "all"
# An age such as "30d", a date or a time, or "all". A number is seconds.
When = str | float | timedelta | date | None


class Span(NamedTuple):
    began: float
    ended: float

    def within(self, other: "Span") -> "Span":
        """The part that both have. It lasts no time if there is none."""
        began = max(self.began, other.began)
        return Span(began, max(began, min(self.ended, other.ended)))


def seconds_in(spans: Iterable[Span], period: Span) -> float:
    first, last = period
    return sum(max(0, min(ended, last) - max(began, first)) for began, ended in spans)


def days_of(span: Span) -> Iterator[tuple[str, Span]]:
    """Each local date that the span touches, with that whole day."""
    day = datetime.fromtimestamp(span.began).date()  # noqa: DTZ006
    while (began := _midnight(day).timestamp()) < span.ended:
        following = day + timedelta(days=1)
        yield day.isoformat(), Span(began, _midnight(following).timestamp())
        day = following


def moment_of(when: When, now: datetime, name: str) -> datetime | None:
    """None stands for no bound. `name` is the option's, for the ConfigError."""
    if when is None or when == ALL:
        return None
    # As text, a bare 30 would be seconds, where days were surely meant.
    is_bare = isinstance(when, str) and re.fullmatch(r"[\d.\s]+", when)
    with contextlib.suppress(ValueError, OverflowError):
        if not is_bare and (moment := _parsed(when, now)) <= now:
            return moment
    raise ConfigError(
        f"{name} takes an age of up to a year such as 30d or 12h, a past date such as "
        f"{now.astimezone():%Y-%m}-01, or {ALL}. {str(when)!r} is none of these."
    )


def _parsed(when: When, now: datetime) -> datetime:
    if isinstance(when, str) and re.match(r"\d{4}-", when):
        when = datetime.fromisoformat(when)
    if isinstance(when, datetime):
        return when.astimezone()
    if isinstance(when, date):
        return _midnight(when)
    age = when.total_seconds() if isinstance(when, timedelta) else when
    return now - timedelta(seconds=Duration.parse(age))


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time()).astimezone()
