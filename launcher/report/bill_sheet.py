"""The bill as CSV. It has no row for the total, so that a column can be summed."""

import csv
import io

from launcher.report.spreadsheet import as_cell
from launcher.runs.bill import DAY, Bill

_NUMBERS = ("pods", "pod_hours", "cost", "provider_cost", "provider_pods")


def bill_as_csv(bill: Bill) -> str:
    columns = [*["project"] * (bill.by == "group"), *_NUMBERS]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([bill.by, *columns])
    for row in bill.rows:
        name = row.name if bill.by == DAY else as_cell(row.name)  # a date is meant to read as one
        writer.writerow([name, *(as_cell(getattr(row, column)) for column in columns)])
    return text.getvalue()
