from agent.core.records.metrics_summary import Summary
from launcher.views.metrics import facts, headline, sparkline

TRAINING = Summary(
    latest={"loss": 0.123456, "best": "C=1"},
    headline="loss",
    history=[8, 4, 1],
    step=450,
    total=1000,
    eta_s=4000,
    gpu_percent=97,
    gpu_memory_bytes=2e10,
)


def test_metrics_in_words():
    assert (headline(TRAINING), headline(Summary()), facts(Summary())) == ("loss 0.1235", "", {})
    assert facts(TRAINING) == {
        "Progress": "step 450/1000, ETA 1h6m",
        "Metrics": "loss = 0.1235\n           best = C=1",
        "GPU use": "97%, 20.0 GB",
    }
    assert sparkline([-1.7e308, 0, 0, None, 1.7e308], 5) == "▁▅▅!█"
