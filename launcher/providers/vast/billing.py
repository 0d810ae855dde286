"""Reads Vast's charges, which have one sum for each instance: its GPU, disk and traffic."""

import json
from datetime import UTC, datetime

import msgspec

from launcher.base.errors import ProviderError
from launcher.providers.billing import Charge, reading_charges
from launcher.providers.http_api import MAX_PAGES
from launcher.providers.vast.api import VastApi

DAY_S = 86400
LARGEST_PAGE = 500


class _Contract(msgspec.Struct):
    source: str
    start: float
    end: float
    amount: float


class _Page(msgspec.Struct):
    results: list[_Contract]
    next_token: str | None = None


def charges_of(api: VastApi, since: datetime, until: datetime) -> list[Charge]:
    days = {"gte": _midnight(since.timestamp()), "lte": _midnight(until.timestamp()) + DAY_S - 1}
    filters = json.dumps({"day": days, "type": {"in": ["instance"]}})
    params = {"select_filters": filters, "limit": str(LARGEST_PAGE)}
    found: list[Charge] = []
    for _ in range(MAX_PAGES):
        reply = api.call("GET", "/v0/charges/", params=params)
        with reading_charges("Vast"):
            page = msgspec.convert(reply, _Page)
            found += map(_as_charge, page.results)
        if not page.next_token:
            return found
        if page.next_token == params.get("after_token"):
            break
        params["after_token"] = page.next_token
    raise ProviderError("Vast's list of charges does not end. Try again later.")


def _as_charge(contract: _Contract) -> Charge:
    """In the spec's example a contract of four days ends at the start of the fourth."""
    began_at, ended_at = (
        datetime.fromtimestamp(seconds, UTC)
        for seconds in (_midnight(contract.start), _midnight(contract.end) + DAY_S)
    )
    return Charge(contract.source.removeprefix("instance-"), began_at, ended_at, contract.amount)


def _midnight(seconds: float) -> int:
    return int(seconds // DAY_S * DAY_S)
