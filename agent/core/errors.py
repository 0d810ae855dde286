"""Errors whose message is written for the user: it names the cause and the fix."""


class MayflyError(Exception):
    """An operation failed."""


class StoreError(MayflyError):
    """The store refused or could not be reached."""


class StoreFullError(StoreError):
    """The store has no room."""


class RefusedError(StoreError):
    """The store refused a request. It may still accept other keys."""


class MissingObjectError(StoreError):
    """The store says that the key does not exist."""


class CorruptObjectError(StoreError):
    """The stored bytes are not the ones that were expected."""


class UploadGoneError(StoreError):
    """The store no longer knows a multipart upload, or some of its parts."""


class RecordError(MayflyError):
    """A stored record is damaged, or too new for this version."""


class TransferError(MayflyError):
    """Some files of a tree were not transferred."""


class FileChangedError(TransferError):
    """A local file changed while it was being read."""


class UnreadableError(TransferError):
    """A local file cannot be read."""


def is_outage(error: BaseException) -> bool:
    """Whether the store itself failed, as opposed to one object being wrong or missing."""
    return type(error) in (StoreError, StoreFullError, RefusedError)
