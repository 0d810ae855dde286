"""An agent reads the records of a newer launcher."""

from agent.core import codec
from agent.core.records.run import Control


def test_a_record_may_have_fields_that_this_version_does_not_know():
    assert codec.decode(b'{"format": 1, "cancel": true, "new": 1}', Control, "key").cancel
