from msgspec.structs import replace

from agent.core.metrics.stored import Metrics
from launcher.api.report_data import ReportedRun
from launcher.report.origins import Value, origins_of
from launcher.report.page import as_html
from launcher.runs.made_of import Provenance
from launcher.views.one_run import print_run


def reported(run, **packages):
    made = Provenance(python_version="3.12", packages=packages) if packages else None
    return ReportedRun(replace(run, provenance=made), [Metrics()])


def test_a_package_that_differs_stands_apart_and_a_run_that_never_started_lacks_none(world):
    a, b, c = world.spawn_all("A", "B", "C")
    origins = origins_of([reported(a, torch="1", six="1"), reported(b, six="1"), reported(c)])
    assert origins.differing_packages == {"torch": [Value("1", ["A"]), Value("absent", ["B"])]}
    assert origins.common_packages == ["six 1"]
    assert origins.facts["Command"] == [Value("train", [])]


def test_what_a_pod_or_a_user_wrote_stays_text(world, capsys):
    text = "<img src=x>\x1b]0;title\x07\nStatus"
    entry = reported(replace(world.spawn(), owner=text, command=[text]), torch=text)
    assert b"<img src=x>" not in as_html("title", [entry])
    print_run(entry.run, [])
    shown = capsys.readouterr().out
    assert ("<img src=x>" in shown, "\x1b" in shown, shown.count("\nStatus")) == (True, False, 1)
