"""Errors whose message is written for the user: it names the cause and the fix."""


class MayflyError(Exception):
    """An operation failed."""


class StoreError(MayflyError):
    """The store refused or could not be reached."""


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
