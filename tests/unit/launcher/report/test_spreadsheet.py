import csv
import io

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
