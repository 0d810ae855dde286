import errno

import pytest

from agent.core.errors import TransferError
from agent.core.transfer.progress import Progress
from agent.core.transfer.workers import Workers


def test_a_failed_transfer_is_raised_from_the_error_of_the_file_that_it_names():
    def fill_the_disk():
        raise OSError(errno.ENOSPC, "No space left on device")

    with Workers(progress := Progress()) as workers:
        workers.start(workers.files, ["a", "b"], fill_the_disk)
        workers.finish()

    with pytest.raises(TransferError, match=r"^a: .*1 more") as raised:
        progress.raise_if_failed()
    assert raised.value.__cause__.errno == errno.ENOSPC
