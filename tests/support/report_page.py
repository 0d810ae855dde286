"""The report's page in a real browser, and what a reader does there."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from launcher.report.page import as_html
from tests.support.processes import until

CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage "
    "--disable-back-forward-cache"  # so that Back loads the page again, as it does after a while
)
DESKTOP, TALL, PHONE = (1280, 900), (1280, 2000), (390, 844)

_VISIBLE = """
const visible = (selector, within) =>
  [...(within ?? document).querySelectorAll(selector)].filter((each) => each.checkVisibility());
"""
_BOXES = """
return visible(...arguments).map((each) => {
  const { left, right, top, bottom, width, height } = each.getBoundingClientRect();
  const [x, y, style] = [left + width / 2, top + height / 2, getComputedStyle(each)];
  const text = (each.innerText ?? each.textContent).replace(/\\s+/g, " ").trim();
  const { color, backgroundColor, stroke, strokeWidth, opacity } = style;
  const look = { color, backgroundColor, stroke, strokeWidth, opacity };
  return { left, right, top, bottom, x, y, text, ...look };
});
"""


def chromium():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    for flag in CHROMIUM_FLAGS.split():
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


class ReportPage:
    def __init__(self, browser, directory):
        self.browser, self._directory = browser, directory
        self.run, self._send = browser.execute_script, browser.execute_cdp_cmd
        self._opened = self._screen = None

    def open(self, make_entries, screen=DESKTOP, title="sweep"):
        """Loading takes a second, so a page that is open already is only put back as it was."""
        self.set_system_theme("light")
        if screen != self._screen:
            (width, height), is_phone = screen, screen == PHONE
            size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone}
            self._send("Emulation.setDeviceMetricsOverride", size)
            self._send("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})
            self._screen = screen
        if make_entries is self._opened:
            self.run("filterBox.value = ''; choose(arguments[0]); scrollTo(0, 0)", self._at_first)
        else:
            file = self._directory / f"{make_entries.__name__}.html"
            file.write_bytes(as_html(title, make_entries()))
            self.browser.get(file.as_uri())
            self._opened, self._at_first = make_entries, self.run("return view")
        self.mouse("mouseMoved", {"x": 1, "y": 1})
        self.next_frame()
        return self

    def set_system_theme(self, theme):
        features = [{"name": "prefers-color-scheme", "value": theme}]
        self._send("Emulation.setEmulatedMedia", {"features": features})

    def find(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def seen(self, selector, within=None):
        """The place, text and look of each such element that is displayed."""
        return self.run(_VISIBLE + _BOXES, selector, within)

    def texts(self, selector, within=None):
        return [box["text"] for box in self.seen(selector, within)]

    def scroll_to(self, selector):
        element = self.find(selector)[0] if isinstance(selector, str) else selector
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        self.next_frame()
        return element

    def next_frame(self):
        self.run("return new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")

    def chart(self, title):
        """Scrolls to the chart, and waits until it is drawn."""
        chart = self.scroll_to(self.find(".chart")[self.texts("figcaption span").index(title)])
        wait(lambda: self.seen(".xtick", chart))
        return chart

    def column(self, heading):
        number = self.texts("th").index(heading) + 2
        return self.seen(f"tbody td:nth-child({number})")

    def values(self, heading):
        return [cell["text"] for cell in self.column(heading)]

    def sort_by(self, heading):
        self.click(self.scroll_to(self.find("th")[self.texts("th").index(heading)]))

    def click(self, selector):
        (self.scroll_to(selector) if isinstance(selector, str) else selector).click()

    def mouse(self, kind, place, **more):
        self._send(
            "Input.dispatchMouseEvent", {"type": kind, "x": place["x"], "y": place["y"], **more}
        )

    def drag(self, start, end):
        held = {"button": "left", "buttons": 1}
        self.mouse("mouseMoved", start)
        self.mouse("mousePressed", start, clickCount=1, **held)
        self.mouse("mouseMoved", end, **held)
        self.mouse("mouseReleased", end, clickCount=1, button="left")

    def tip_at(self, place):
        self.mouse("mouseMoved", {"x": 1, "y": 1})
        wait(lambda: not self.texts("#tip"))
        self.mouse("mouseMoved", place)
        return wait(lambda: self.texts("#tip"))[0]

    def touch(self, start, right=0, down=0):
        """A tap, or a swipe by so many pixels."""
        steps = 8 if right or down else 0
        for step in range(steps + 1):
            share = step / (steps or 1)
            finger = {"x": start["x"] + share * right, "y": start["y"] + share * down}
            kind = "touchMove" if step else "touchStart"
            self._send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
        if steps:  # the finger rests before it lifts, so that the page does not glide on
            self.run("return new Promise((done) => setTimeout(done, 120))")
        self._send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    def errors(self):
        return self.browser.get_log("browser")

    def requests(self):
        events = [json.loads(x["message"])["message"] for x in self.browser.get_log("performance")]
        asked = [
            e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")
        ]
        return [url for url in asked if not url.startswith(("data:", self._directory.as_uri()))]


def wait(condition):
    return until(condition, 10)
