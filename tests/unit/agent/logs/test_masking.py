"""No secret gets through the log's masker."""

from hypothesis import given
from hypothesis import strategies as st

from agent.core.masking import Masker


@given(st.lists(st.text("abc", min_size=4, max_size=6), max_size=3), st.lists(st.text("abc\n")))
def test_masking_does_not_depend_on_how_the_stream_is_split(secrets, reads):
    masker = Masker(secrets)
    masked = (b"".join(masker.feed(read.encode()) for read in reads) + masker.flush()).decode()
    assert masked == masker.mask("".join(reads))
    assert not any(secret in masked for secret in secrets)
