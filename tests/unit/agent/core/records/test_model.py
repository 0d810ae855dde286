"""The words for a run's state agree with the docs, and unknown ones still read."""

import re

import msgspec
import pytest

from agent.core.records.model import TRAITS, Origin, Phase, PodState, Reason, Status, traits_of
from tests.support.processes import REPOSITORY


def rows(page):
    lines = (REPOSITORY / "docs" / page).read_text().splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|"]


def words(cell):
    """The words in backticks, without those that a remark in brackets quotes."""
    return re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", cell))


def test_every_reason_has_its_traits():
    assert set(TRAITS) == set(Reason)


def test_troubleshooting_lists_every_reason_once_under_its_origin():
    listed, origin = [], None
    for first, *_ in rows("troubleshooting.md"):
        if first.startswith("**"):
            origin = Origin(first.strip("*"))
        listed += [(word, origin) for word in words(first)]
    assert sorted(listed) == sorted((reason, TRAITS[reason].origin) for reason in Reason)


@pytest.mark.parametrize(
    ("field", "kind"), [("status", Status), ("phase", Phase), ("pod_state", PodState)]
)
def test_the_reference_lists_every_value_of_a_field(field, kind):
    (meaning,) = (row[1] for row in rows("commands.md") if row[0] == f"`{field}`")
    assert sorted(words(meaning)) == sorted(kind)


@pytest.mark.parametrize("kind", [Status, Phase, PodState, Reason])
def test_a_newer_writers_word_reads_and_is_written_back_as_it_was(kind):
    word = msgspec.json.decode(b'"brand_new"', type=kind)
    assert (isinstance(word, kind), word, f"{word}") == (True, "brand_new", "brand_new")
    assert msgspec.json.encode(word) == b'"brand_new"'


def test_an_unknown_reason_blames_no_host():
    traits = traits_of(Reason("brand_new"))
    assert (traits.origin, traits.blames_host, traits.never_ran) == (Origin.UNKNOWN, False, False)
