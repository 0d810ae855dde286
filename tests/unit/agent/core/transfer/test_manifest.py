import pytest

from agent.core import codec
from agent.core.transfer.manifest import ENCODED_AT_ONCE, Entry, Manifest, compressed


@pytest.mark.parametrize("number", [0, 1, ENCODED_AT_ONCE, 2 * ENCODED_AT_ONCE + 1])
def test_a_manifest_that_is_encoded_in_slices_has_the_bytes_of_a_whole_one(number):
    """Its key is their hash, by which a repeated launch is recognised."""
    entries = [Entry(f"[]é/{n}", size=n, key="pack", offset=n) for n in range(number)]
    whole = codec.encode(Manifest(entries=entries), ".gz")
    assert compressed(Manifest(entries=[]), iter(entries)) == whole
