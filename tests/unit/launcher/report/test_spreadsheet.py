import csv
import io
import math

from launcher.report.spreadsheet import as_csv
from tests.support.reported_runs import reported_run


def test_in_the_csv_text_stays_text_and_numbers_stay_numbers():
    cells = {
        "=1+1": "'=1+1",
        "-2+3": "'-2+3",
        " @SUM(A1)": "' @SUM(A1)",
        "\tx": "'\tx",
        "007": "'007",
        "3-4": "'3-4",
        "-1e-3": "-1e-3",
        'größe, "模型"\n': 'größe, "模型"\n',
    }
    data = as_csv([reported_run(text, [-2, -0.5], "=loss", params={"=p": text}) for text in cells])
    assert data.startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))
    assert [row["name"] for row in rows] == [row["param:=p"] for row in rows] == [*cells.values()]
    numbers = [rows[0][name] for name in ("final:=loss", "best:=loss", "seconds", "cost")]
    assert numbers == ["-0.5", "-2.0", "100.0", "0.1"]


def rows_of(entries):
    return list(csv.DictReader(as_csv(entries).decode("utf-8-sig").splitlines()))


def test_the_rows_keep_their_order_and_the_verdict_comes_after_the_released_columns():
    curves = {"lost": [1, math.nan], "second": [4, 3], "first": [2, 5]}
    rows = rows_of([reported_run(name, x, params={"lr": "1"}) for name, x in curves.items()])
    assert ",".join(rows[0]) == (
        "run_id,name,model,group,status,reason,gpu,param:lr,seconds,cost,final:loss,best:loss,"
        "rank,score,score_metric,diverged_metric,diverged_axis,diverged_at"
    )
    assert [[row["name"], *list(row.values())[-6:]] for row in rows] == [
        ["lost", "", "1.0", "loss", "loss", "step", "1.0"],
        ["second", "2", "3.0", "loss", "", "", ""],
        ["first", "1", "2.0", "loss", "", "", ""],
    ]


def test_each_spelling_of_a_metric_has_the_values_of_all_runs():
    rows = rows_of([reported_run("A", [1], "eval_loss"), reported_run("B", [2], "val/loss")])
    assert [(x["final:eval_loss"], x["final:val/loss"]) for x in rows] == [
        ("1.0",) * 2,
        ("2.0",) * 2,
    ]
