from hypothesis import given, settings
from hypothesis import strategies as st

from agent.core.transfer.hashing import chunk_spans


@given(st.integers(0, 2 * 10**12))
@settings(max_examples=30)
def test_chunks_cover_a_file_within_the_limits_of_s3(size):
    spans = chunk_spans(size)
    assert sum(length for _, length in spans) == size
    assert len(spans) <= 10_000
    assert spans[0][1] < 500_000_000
