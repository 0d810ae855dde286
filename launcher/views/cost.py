"""The bill, for people."""

from launcher.base.text import count, dollars, duration, local_time
from launcher.runs.bill import Bill, CostRow
from launcher.runs.billing_now import BillingPod
from launcher.terminal.output import echo
from launcher.views.metrics import plain
from launcher.views.tables import print_table


def print_bill(bill: Bill) -> None:
    period = f"since {local_time(bill.since)}" if bill.since else "in this store"
    if bill.rows:
        echo(f"The pods {period}:\n")
        _print_rows(bill)
    else:
        echo(f"No pod has billed {period}.")
    if not bill.billing_now:
        echo(f"\nNo pod {'is known to bill' if bill.warnings else 'bills'} now.")
        return
    price, pods = bill.price_per_hour, count(len(bill.billing_now), "pod")
    echo(f"\nBilling now: {pods}, {dollars(price)}/h, which is {dollars(24 * price)} a day.\n")
    print_table(
        ("RUN", "PROJECT", "OWNER", "POD", "STATE", "GPU", "PRICE"),
        [list(map(plain, _pod_cells(pod))) for pod in bill.billing_now],
    )


def _print_rows(bill: Bill) -> None:
    has_projects = bill.by == "group" and len({row.project for row in bill.rows}) > 1
    rows = [
        (
            plain(row.name),
            *[plain(row.project or "")] * has_projects,
            f"{row.pods:,}",
            duration(3600 * row.pod_hours),
            dollars(row.cost),
            _charged(row),
        )
        for row in (*bill.rows, bill.total)
    ]
    project = ["PROJECT"] * has_projects
    print_table((bill.by.upper(), *project, "PODS", "TIME", "ESTIMATE", "CHARGED"), rows)


def _charged(row: CostRow) -> str:
    if row.provider_cost is None:
        return "-"
    only = f" for {count(row.provider_pods, 'pod')}" if row.provider_pods < row.pods else ""
    return dollars(row.provider_cost) + only


def _pod_cells(pod: BillingPod) -> tuple[str, ...]:
    return (
        pod.run_id or f"{pod.pod_name} (not in this store)",
        pod.project or "-",
        pod.owner or "-",
        f"{pod.pod_id or 'none'} on {pod.provider}",
        pod.pod_state,
        pod.gpu or "-",
        "-" if pod.price_per_hour is None else f"{dollars(pod.price_per_hour)}/h",
    )
