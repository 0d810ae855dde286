"""The report, in a real browser and as a spreadsheet reads it."""

import csv
import io
import json
import math
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from agent.core.metrics.series import Series
from agent.core.metrics.stored import Metrics
from agent.metrics.collecting import Collector
from launcher.api.report_data import ReportedRun
from launcher.report.page import as_html
from launcher.report.spreadsheet import as_csv
from launcher.report.timeline import pod_times
from tests.support.processes import until
from tests.support.runs import CREATED, a_run, after, phases

MARKUP = '</script><!--<img src=x onerror="window.hit=1"><b>%{x}</b> &amp; $a$ {{7*7}}'
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,1400"
)


def entry(name, losses=(), metric="loss", log_tail=(), **fields):
    collector = Collector(Metrics())
    for step, loss in enumerate(losses):
        collector.add({"step": float(step), metric: float(loss)})
    gpu = collector.metrics.system["gpu_memory_bytes"] = Series("time")
    for second in (20, 30):
        gpu.add(CREATED.timestamp() + second, second * 1e9)
    fields = {"phases": phases(starting=10, training=20, saving=90), "cost": 0.1} | fields
    return ReportedRun(a_run(name, **fields), [collector.metrics], list(log_tail))


@pytest.fixture
def browser(tmp_path):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    for flag in CHROMIUM_FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def test_the_page_draws_sorts_and_keeps_markup_as_text(browser, tmp_path):
    failed = {"status": "failed", "reason": "nan", "detail": MARKUP, "log_tail": [MARKUP]}
    entries = [
        entry(MARKUP, [3, 2, math.nan], params={"lr": "1e-3", MARKUP: MARKUP}, **failed),
        entry("ten", [12, 1, 10], params={"lr": "10"}),
        entry("nine", [11, 9, 9], params={"lr": "9"}),
        entry("other", [1, 2], metric=MARKUP),
    ]
    page = tmp_path / "report.html"
    page.write_bytes(as_html(MARKUP, entries))
    browser.get(page.as_uri())

    def found(selector):
        return browser.find_elements(By.CSS_SELECTOR, selector)

    def texts(selector):
        return [element.get_attribute("textContent") for element in found(selector)]

    def sorted_by(header):
        found("th")[texts("th").index(header)].click()
        return texts("tbody td:nth-child(2)")

    def drawn(chart):
        script = "return arguments[0].data.map(trace => [trace.x, trace.y])"
        return browser.execute_script(script, found(".chart")[chart])

    until(lambda: len(found(".js-plotly-plot")) == 3)
    assert texts("figcaption span") == ["loss", MARKUP, "GPU memory, GB"]
    assert drawn(0)[:3] == [[[0, 1], [3, 2]], [[2], [0.97]], [[0, 1, 2], [12, 1, 10]]]
    assert drawn(2)[0] == [[10, 20], [20, 30]]
    browser.execute_script("Plotly.Fx.hover(arguments[0], {xval: 0, yval: 3})", found(".chart")[0])
    assert until(lambda: texts(".hovertext")) == [f"{MARKUP}3 at 0"]
    assert texts("h1, #failures b, #failures p, pre") == [MARKUP] * 4
    assert texts("#cost") == ["$0.40"]

    assert sorted_by("lr") == [MARKUP, "nine", "ten", "other"]
    assert sorted_by("lr") == ["ten", "nine", MARKUP, "other"]
    assert sorted_by("finalloss") == ["nine", "ten", MARKUP, "other"]
    assert sorted_by("bestloss") == ["ten", MARKUP, "nine", "other"]
    found("tbody input")[1].click()
    assert [y for _, y in drawn(0)] == [[12, 1, 10], [11, 9, 9]]

    assert (found("img"), browser.execute_script("return window.hit")) == ([], None)
    assert browser.get_log("browser") == []
    events = [json.loads(line["message"])["message"] for line in browser.get_log("performance")]
    asked = [e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")]
    assert [url for url in asked if not url.startswith("data:")] == [page.as_uri()]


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
    data = as_csv([entry(text, [-2, -0.5], "=loss", params={"=p": text}) for text in cells])
    assert data.startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))
    assert [row["name"] for row in rows] == [row["param:=p"] for row in rows] == [*cells.values()]
    numbers = [rows[0][name] for name in ("final:=loss", "best:=loss", "seconds", "cost")]
    assert numbers == ["-0.5", "-2.0", "100.0", "0.1"]


def test_a_shared_pods_time_counts_once_and_its_queue_not_at_all():
    pod = a_run("pod", phases=phases(pulling=10, setup=15, serving=20))
    guests = [
        a_run("first", shared_pod=pod.run_id, phases=phases(training=20), finished_at=after(60)),
        a_run(
            "beside",
            shared_pod=pod.run_id,
            phases=phases(training=30, saving=50),
            finished_at=after(70),
        ),
        a_run("never started", shared_pod=pod.run_id),
    ]
    (time,) = pod_times(
        [ReportedRun(run, [Metrics()], shared_pod=pod) for run in guests], after(100)
    )
    preparing = {"boot": 10, "pulling": 5, "setup": 5}
    assert time.seconds == preparing | {"training": 40, "saving": 10, "idle": 30}


def test_a_hold_is_billed_and_a_pods_slow_clock_makes_no_negative_time():
    held = entry("A", phases=phases(starting=-5, training=20), held_until=after(999), cost=0.15)
    (time,) = pod_times([held], after(100))
    assert time.seconds == pytest.approx({"starting": 20, "training": 80, "held": 50})
