"""The report's page, in a real browser."""

import json
import math
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from launcher.report.page import as_html
from tests.support.processes import until
from tests.support.reported_runs import reported_run

MARKUP = '</script><!--<img src=x onerror="window.hit=1"><b>%{x}</b> &amp; $a$ {{7*7}}'
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,1400"
)


@pytest.fixture
def browser(tmp_path):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    for flag in CHROMIUM_FLAGS.split():
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def test_the_page_draws_sorts_and_keeps_markup_as_text(browser, tmp_path):
    failed = {"status": "failed", "reason": "nan", "detail": MARKUP, "log_tail": [MARKUP]}
    entries = [
        reported_run(MARKUP, [3, 2, math.nan], params={"lr": "1e-3", MARKUP: MARKUP}, **failed),
        reported_run("ten", [12, 1, 10], params={"lr": "10"}),
        reported_run("nine", [11, 9, 9], params={"lr": "9"}),
        reported_run("other", [1, 2], metric=MARKUP),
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
