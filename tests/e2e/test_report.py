"""The report's page, in a real browser. Tests of the same page stand together, to load it once."""

import math
import re
from functools import cache
from itertools import pairwise

import pytest

from agent.core.metrics.stored import Metrics
from launcher.api.report_data import ReportedRun
from tests.support.report_page import PHONE, TALL, ReportPage, chromium, wait
from tests.support.reported_runs import QUEUED, random_search, reported_run, twelve_runs
from tests.support.runs import a_run, after, phases

pytestmark = pytest.mark.xdist_group("report")

MARKUP = '</script><!--<img src=x onerror="window.hit=1"><b>%{x}</b> &amp; $a$ {{7*7}}'
SHORT_MARKUP = "<b>&lt;%{x}"  # a tick's label is cut if it is longer
WINNER = "lr=0.01 width=64 act=relu"
LINES = ".subplot.xy .js-line"
NAN_BARS = ".xy2 .js-line"


@pytest.fixture(scope="module")
def shared_page(tmp_path_factory):
    with chromium() as browser:
        yield ReportPage(browser, tmp_path_factory.mktemp("report"))


@pytest.fixture
def page(shared_page):
    yield shared_page
    assert (shared_page.errors(), shared_page.requests()) == ([], [])


def brightness(colour):
    return sum(map(float, re.findall(r"[\d.]+", colour)[:3])) / (3 * 255)


def gaps(boxes, along):
    return [abs(b[along] - a[along]) for a, b in pairwise(boxes)]


def axis_labels(page, number):
    axis = page.find("#parallel .axis")[number]
    return {label["text"]: label for label in page.seen("text:not(.title)", axis)}


def test_it_opens_ranked_with_the_winner_and_its_parameters_on_top(page):
    page.open(twelve_runs)
    (winner,) = page.seen("#winner")
    assert winner["text"].startswith("Winner 0.93 highest val_acc lr 0.01 width 64 act relu")
    assert winner["bottom"] < page.seen("table")[0]["top"] < 400
    assert page.values("best val_acc")[:7] == [
        "0.93",
        "0.9",
        "0.88",
        "0.85",
        "0.77",
        "0.74",
        "0.71",
    ]
    assert page.values("#") == [*"1234567", *[""] * 5]
    assert page.texts("header dl div")[:4] == ["succeeded 7", "diverged 3", "pruned 1", "failed 1"]


def test_only_a_sound_run_is_green_and_the_page_says_what_green_means(page):
    page.open(twelve_runs)
    (green,) = page.seen(".key .leader")
    assert page.texts(".key")[0].startswith("Green is the best value in its column.")
    for heading in ("best val_acc", "final val_acc", "best loss", "final loss"):
        is_green = [cell["color"] == green["color"] for cell in page.column(heading)]
        assert is_green == [True] + [False] * 11, heading


def test_the_table_tells_a_divergence_from_a_nan_that_passed(page):
    statuses = page.open(twelve_runs).values("status")
    assert statuses[3] == "succeeded loss was NaN at step 40"
    assert statuses[7:] == [*["diverged at step 121"] * 3, "pruned", "failed: cuda_oom"]


def test_a_first_click_puts_the_best_first(page):
    page.open(twelve_runs)
    for heading in ("final val_acc", "best loss"):
        page.sort_by(heading)
        assert page.values("#")[:7] == [*"1234567"]
        page.sort_by(heading)
        assert page.values("#")[:7] == [*"7654321"]
    page.sort_by("lr")
    assert page.values("lr")[::3] == ["0.0001", "0.001", "0.01", "0.1"]


def test_a_failure_in_the_table_leads_to_its_log(page):
    page.open(twelve_runs)
    assert len(page.seen("#failures details")) == 4  # a pruned run is none
    page.click('tr[data-run="9"] .status a')
    (failure,) = wait(lambda: page.seen("details:target"))
    assert failure["text"].startswith("lr=0.1 width=32 act=relu diverged at step 121")
    (log,) = page.seen("details:target pre")
    assert (log["text"], 0 < log["top"] < 900) == ("step 300 loss nan", True)


def test_each_parameter_has_a_plot_of_the_score(page):
    page.open(twelve_runs)
    by_rate = page.chart("lr log scale")
    ticks = page.seen(".xtick", by_rate)
    assert [tick["text"] for tick in ticks] == ["0.0001", "0.001", "0.01", "0.1"]
    assert gaps(ticks, "x") == pytest.approx(gaps(ticks, "x")[:1] * 3, abs=2)
    winner = page.seen(".subplot.xy .point", by_rate)[-1]
    assert winner["x"] == pytest.approx(ticks[2]["x"], abs=2)
    assert page.tip_at(winner) == f"#1 {WINNER} val_acc 0.93, succeeded"

    (diverged,) = [x for x in page.seen(".y2tick", by_rate) if x["text"] == "diverged"]
    crosses = [x for x in page.seen(".point", by_rate) if abs(x["y"] - diverged["y"]) < 4]
    assert [x["x"] for x in crosses] == pytest.approx([ticks[3]["x"]] * 3, abs=15)
    assert page.texts(".xtick", page.chart("act")) == ["gelu", "relu", "tanh"]
    assert page.texts(".xtick", page.chart("width")) == ["32", "64", "96"]


def test_parallel_coordinates_name_their_lines_and_a_drag_narrows_the_runs(page):
    page.open(twelve_runs).scroll_to("#parallel")
    assert page.texts("#parallel .title") == ["lr (log)", "width", "act", "val_acc"]
    spines, rates, widths = page.seen(".spine"), axis_labels(page, 0), axis_labels(page, 1)
    between = {"x": (spines[1]["x"] + 3 * spines[2]["x"]) / 4, "y": widths["64"]["y"]}
    assert page.tip_at(between).startswith(f"#1 {WINNER}")

    at_rate = {"x": spines[0]["x"], "y": rates["0.001"]["y"]}
    page.drag(at_rate | {"y": at_rate["y"] - 20}, at_rate | {"y": at_rate["y"] + 20})
    assert page.values("lr") == ["0.001"] * 3
    assert [line["opacity"] for line in page.seen("#parallel .line")].count("1") == 3
    assert len(page.seen(LINES, page.chart("val_acc"))) == 3
    page.click("#clear-ranges")
    assert len(page.values("lr")) == 12


def test_the_legend_gives_each_curve_a_colour_of_its_own(page):
    chart = page.open(twelve_runs).chart("val_acc")
    colours = [swatch["backgroundColor"] for swatch in page.seen("#metrics .legend i")]
    assert len(set(colours)) == 12
    assert page.texts("#metrics .legend li")[0] == f"#1 {WINNER}"
    lines = {line["stroke"]: line for line in page.seen(LINES, chart)}
    heights = [lines[colour]["top"] for colour in colours[:7]]
    assert heights == sorted(heights)


def test_pointing_at_a_row_brings_its_curve_forward_and_fades_no_other(page):
    page.open(twelve_runs, TALL).click("#all")
    for run in (0, 2, 1):
        page.click(f'tr[data-run="{run}"] input')
    chart = page.chart("val_acc")
    page.scroll_to("header")
    page.mouse("mouseMoved", page.seen("td.name")[1])
    colours = [swatch["backgroundColor"] for swatch in page.seen("#metrics .legend i")]
    wait(
        lambda: (
            [x["stroke"] for x in page.seen(LINES, chart) if x["strokeWidth"] == "3.5px"]
            == colours[1:2]
        )
    )
    assert len(colours) == 3
    assert set(colours) <= {line["stroke"] for line in page.seen(LINES, chart)}
    assert {x["opacity"] for x in page.seen(f".trace, {LINES}", chart)} == {"1"}


def test_each_runs_nans_are_a_bar_of_their_own_as_long_as_they_last(page):
    chart = page.open(twelve_runs).chart("loss")
    bars = sorted(page.seen(NAN_BARS, chart), key=lambda bar: bar["y"])
    assert len(bars) == 3
    assert min(gaps(bars, "y")) > float(bars[0]["strokeWidth"].removesuffix("px"))
    at = {tick["text"]: tick["x"] for tick in page.seen(".xtick", chart)}
    assert (at["100"] < bars[0]["left"] < at["150"], bars[0]["right"]) == (
        True,
        pytest.approx(at["300"], abs=2),
    )
    assert page.tip_at(bars[1]) == "lr=0.1 width=64 act=gelu NaN at steps 121 to 300, 180 in a row"
    passed = min(page.seen(".xy2 .point", chart), key=lambda mark: mark["x"])
    assert page.tip_at(passed) == "#4 lr=0.001 width=32 act=gelu NaN at step 40"


def test_the_theme_follows_the_system_until_the_reader_switches_it(page):
    chart = page.open(twelve_runs).chart("loss")

    def is_dark():
        paper = page.seen(".main-svg", chart)[0]["backgroundColor"]
        (body,) = page.seen("body")
        shades = [
            brightness(body["backgroundColor"]),
            brightness(paper),
            1 - brightness(body["color"]),
        ]
        return [shade < 0.5 for shade in shades]

    assert is_dark() == [False] * 3
    page.set_system_theme("dark")
    wait(lambda: is_dark() == [True] * 3)
    page.click("#theme")
    page.chart("loss")
    assert is_dark() == [False] * 3


def test_after_back_the_ticks_are_on_the_same_runs(page):
    page.open(twelve_runs).sort_by("lr")
    page.click("tbody tr:first-child input")
    order = page.values("run")
    page.browser.get("about:blank")
    page.browser.back()
    assert page.values("run") == order
    assert page.texts("tbody tr:not(:has(:checked)) .name") == ["lr=0.0001 width=96 act=tanh"]
    assert len(page.seen(LINES, page.chart("val_acc"))) == 11


def test_on_a_phone_a_name_and_its_score_are_seen_together_and_nothing_overflows(page):
    page.open(twelve_runs, PHONE)
    for cell in page.seen("td.name, td.score"):
        assert 0 < cell["left"] < cell["right"] < 378
    assert page.values("run")[0] == WINNER
    assert page.values("run")[7].endswith("diverged at step 121")
    page.chart("loss")
    overflow = "return arguments[0].map((each) => each.scrollWidth - each.clientWidth)"
    assert page.run(overflow, page.find("html, pre")) == [0] * 5
    assert page.run("return innerWidth") == 390
    assert all(0 < x["left"] < x["right"] < 390 for x in page.seen("#parallel text"))
    assert {"diverged", "failed"} < set(axis_labels(page, 3))


def test_on_a_phone_the_names_stay_while_the_table_is_swiped(page):
    page.open(twelve_runs, PHONE).scroll_to("tbody tr")
    name, score = page.seen("td.name")[0], page.seen("td.score")[0]
    page.touch(score, right=-200)
    wait(lambda: page.seen("td.score")[0]["left"] < score["left"] - 100)
    assert page.seen("td.name")[0]["left"] == pytest.approx(name["left"], abs=1)


def test_a_swipe_on_a_chart_scrolls_the_page_and_a_tap_names_a_point(page):
    chart = page.open(twelve_runs, PHONE).chart("loss")
    ticks, scrolled = page.texts(".xtick, .ytick", chart), page.run("return scrollY")
    page.touch(page.seen(".xy .nsewdrag", chart)[0], right=40, down=-120)
    wait(lambda: page.run("return scrollY") > scrolled + 60)
    assert page.texts(".xtick, .ytick", chart) == ticks

    page.touch(page.seen(".subplot.xy .point", page.chart("width"))[-1])
    (tip,) = wait(lambda: page.seen("#tip"))
    assert tip["text"].startswith(f"#1 {WINNER}")
    assert 0 < tip["left"] < tip["right"] < 390


def test_a_finger_narrows_the_runs_along_an_axis(page):
    page.open(twelve_runs, PHONE).scroll_to("#parallel")
    start = {"x": axis_labels(page, 2)["relu"]["x"] - 30, "y": page.seen(".spine")[2]["y"]}
    page.touch(start, right=60)
    wait(lambda: page.values("act") == ["relu"] * 4)


@cache
def two_hundred_runs():
    return random_search(200)


def test_a_long_table_says_how_much_of_it_is_shown(page):
    page.open(two_hundred_runs)
    assert page.texts(".fold span") == ["Showing 12 of 200 runs", "Showing 12 of 200 pods"]
    assert len(page.values("run")) == 12
    page.click("#runs .fold button")
    assert len(page.seen("tbody tr")) == 200
    page.click("#runs .fold button")
    page.sort_by("lr")  # of all the runs, and not only of the twelve
    rates = sorted(float(entry.run.params["lr"]) for entry in two_hundred_runs())
    assert list(map(float, page.values("lr"))) == rates[:12]


def test_of_many_runs_the_best_that_match_the_filter_have_the_colours(page):
    page.open(two_hundred_runs)
    assert page.texts("#parallel .title")[:4] == ["model", "lr (log)", "width (log)", "dropout"]
    assert len(page.seen(".point", page.chart("model"))) == 200
    assert len(page.seen(LINES, page.chart("val_acc"))) == 200
    assert page.texts("#metrics .legend li")[12:] == ["188 other runs"]

    page.scroll_to("#filter").send_keys("diverged")
    assert page.texts("#runs .fold span") == ["10 that match, of 200 runs"]
    assert len({line["stroke"] for line in page.seen(LINES, page.chart("val_acc"))}) == 10


def a_group_under_way():
    pod = a_run("pod-1", phases=phases(starting=5, serving=10))
    first = reported_run(
        "first", [3, 2, 1], "eval_loss", phases=phases(training=10), finished_at=after(40)
    )
    retried = reported_run(
        "retried",
        [4, 3, 2],
        "val/loss",
        phases=phases(training=47),
        earlier_runs=["id-lost"],
        total_cost=0.3,
    )
    for guest in (first, retried):
        guest.run.shared_pod, guest.shared_pod = pod.run_id, pod
    blown = reported_run("blown", [3, 1e30, math.nan], "eval_loss", status="failed", reason="nan")
    return [ReportedRun(a_run("waits", **QUEUED), [Metrics()]), retried, first, blown]


def test_queued_and_retried_runs_and_two_spellings_of_a_metric(page):
    page.open(a_group_under_way)
    assert page.texts("#winner h2, #winner dd") == ["Best so far", "first"]
    assert page.values("status") == [
        "succeeded",
        "succeeded",
        "failed: nan diverged at step 2",
        "queued",
    ]
    assert page.values("final val/loss") == ["1", "2", "NaN", ""]
    assert page.values("earlier_runs") == ["0", "1", "0", "0"]
    assert page.texts("#metrics figcaption span") == ["val/loss, eval_loss"]
    assert page.texts(".lane-name") == ["pod-1", "first", "retried", "blown"]


def test_a_loss_that_explodes_does_not_flatten_the_others(page):
    chart = page.open(a_group_under_way).chart("val/loss, eval_loss")
    heights = [line["bottom"] - line["top"] for line in page.seen(LINES, chart)]
    assert (len(heights), min(heights) > 25) == (3, True)


def test_an_idle_bar_tells_its_own_length(page):
    page.open(a_group_under_way).scroll_to("#timeline")
    assert [page.tip_at(bar) for bar in page.seen(".bars .idle")] == ["idle: 7s"]


def runs_full_of_markup():
    failed = {"status": "failed", "reason": "nan", "detail": MARKUP, "log_tail": [MARKUP]}
    metric = f"{MARKUP} loss"
    entries = [
        reported_run(MARKUP, [3, 2, 1], metric, params={MARKUP: SHORT_MARKUP}, warnings=[MARKUP]),
        reported_run(f"{MARKUP}2", [5, 4, math.nan], metric, params={MARKUP: "a"}, **failed),
    ]
    entries[0].metrics.job[metric].axis = entries[1].metrics.job[metric].axis = SHORT_MARKUP
    return entries


def test_users_text_stays_text(page):
    page.open(runs_full_of_markup, title=MARKUP)
    everywhere = "h1, #winner dd, #winner dt:not(:first-child), #warnings b, #failures p + p, pre"
    assert set(page.texts(everywhere)) == {MARKUP, SHORT_MARKUP}
    assert page.values("run") == [MARKUP, f"{MARKUP}2"]
    assert page.texts(".xtick", page.chart(MARKUP)) == [SHORT_MARKUP, "a"]
    assert list(axis_labels(page, 1)) == [SHORT_MARKUP, "a"]

    chart = page.chart(f"{MARKUP} loss")
    assert page.texts(".xtitle", chart) == [SHORT_MARKUP]
    last = page.seen(".subplot.xy .point", chart)[-1]
    assert page.tip_at(last) == f"#1 {MARKUP} 1 at {SHORT_MARKUP} 2"
    assert page.texts("#metrics .legend li")[0].startswith("#1 </script><!--<")
    assert (page.find("img, b b"), page.run("return window.hit")) == ([], None)


def runs_with_no_winner():
    return [reported_run("only", [2, 1, math.inf])]


def runs_with_nothing_yet():
    return [ReportedRun(a_run(name, **QUEUED), [Metrics()]) for name in "AB"]


def test_a_page_with_little_to_show_says_so(page):
    page.open(runs_with_no_winner)
    assert page.texts("#winner h2, .status a, #parameters") == ["No winner", "diverged at step 2"]
    page.open(runs_with_nothing_yet)
    assert (page.texts("header dl div"), len(page.seen("section"))) == (["queued 2"], 1)
    assert page.values("status") == ["queued"] * 2
