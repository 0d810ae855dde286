"""RunPod's billing history, in buckets of a day, from the meters of the stand-in's pods."""

from collections import Counter
from datetime import UTC, datetime, timedelta

DAY = timedelta(days=1)


def history(call, charges, kind):
    """`charges` are an id, a time and dollars. `kind` is "pod" or "cluster"."""
    assert call.parameter("bucketSize", "day") == "day", "the stand-in has no other buckets"
    now = datetime.now(UTC)
    start = _midnight(datetime.fromisoformat(call.parameter("startTime", str(now - 30 * DAY))))
    end = datetime.fromisoformat(call.parameter("endTime", str(now)))
    end = end if end == _midnight(end) else _midnight(end) + DAY
    buckets = Counter()
    for whose, moment, amount in charges:
        if start <= moment < end:
            buckets[whose, _midnight(moment)] += amount

    def amounts(total):
        other = "cpuAmount" if kind == "pod" else "networkingAmount"
        return {"totalAmount": total, "gpuAmount": total, "diskAmount": 0, other: 0}

    return {
        "records": [
            {f"{kind}Id": whose, **_period(day, day + DAY), **amounts(amount)}
            for (whose, day), amount in buckets.items()
        ],
        "metadata": {
            "query": {**_period(start, end), "bucketSize": "day"},
            "recordCount": len(buckets),
            f"unique{kind.title()}Count": len({whose for whose, _ in buckets}),
            "totals": amounts(sum(buckets.values())),
        },
    }


def _midnight(moment):
    return moment.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)


def _period(start, end):
    return {"startTime": start.isoformat(), "endTime": end.isoformat()}
