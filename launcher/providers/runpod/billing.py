"""Reads RunPod's billing history, which has a record for each pod or cluster and UTC day."""

from datetime import datetime
from typing import Annotated

import msgspec

from launcher.providers.billing import Charge, reading_charges
from launcher.providers.runpod.api import RunPodApi
from launcher.providers.runpod.orders import rfc3339

_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class _Record(msgspec.Struct, rename="camel"):
    start_time: _Time
    end_time: _Time
    total_amount: float
    pod_id: str = ""
    cluster_id: str = ""


class _History(msgspec.Struct):
    records: list[_Record]


def charges_of(api: RunPodApi, kind: str, since: datetime, until: datetime) -> list[Charge]:
    """`kind` is "pods" or "clusters". RunPod widens the period to whole days."""
    period = {"startTime": rfc3339(since), "endTime": rfc3339(until), "bucketSize": "day"}
    reply = api.call("GET", f"/billing/{kind}", params=period)
    with reading_charges("RunPod"):
        return [
            Charge(
                each.cluster_id or each.pod_id, each.start_time, each.end_time, each.total_amount
            )
            for each in msgspec.convert(reply, _History).records
        ]
