"""What a provider has charged, where its API tells."""

import contextlib
from collections.abc import Iterator
from datetime import datetime
from typing import Protocol, runtime_checkable

import msgspec

from launcher.base.errors import ProviderError


class Charge(msgspec.Struct, array_like=True):
    """Dollars for one pod's use at some time between two moments."""

    pod_id: str
    began_at: datetime
    ended_at: datetime
    amount: float


@runtime_checkable
class BillingProvider(Protocol):
    """A provider may have this method, and need not."""

    def charges(self, since: datetime, until: datetime) -> list[Charge]:
        """All that was charged for the account's pods that were created in that time, or more."""


@contextlib.contextmanager
def reading_charges(cloud: str) -> Iterator[None]:
    """Turns a reply of another shape into a ProviderError."""
    try:
        yield
    except (msgspec.ValidationError, ValueError, OverflowError) as error:
        raise ProviderError(f"{cloud}'s list of charges cannot be read: {error}.") from None
