"""What the usual names of metrics mean."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

UNITS = ("step", "epoch", "trial")  # the finest first
_PREFIXES = ("", "train/", "trainer/")
# If one line has two of these names for a unit, the one that is listed later counts.
_COUNTERS = {
    "step": ("iter", "iteration", "_step", "step", "global_step"),
    "epoch": ("current_epoch", "epoch"),
    "trial": ("trial",),
}
_PLURALS = {"step": ("steps", "iters", "iterations"), "epoch": ("epochs",), "trial": ("trials",)}
_OF_ALL = ("", "total_", "max_", "num_", "n_", "num_train_", "num_training_")

COUNTERS = {
    prefix + name: unit for unit in UNITS for name in _COUNTERS[unit] for prefix in _PREFIXES
}
TOTALS = {
    prefix + word + name: unit
    for unit in UNITS
    for name in _PLURALS[unit]
    for word in _OF_ALL
    for prefix in _PREFIXES
}

_LOWER = (
    r"loss|error|perplexity|brier"
    r"|(?<![a-z])(?:err|r?mse|mae|s?mape|[wc]er|ppl|nll|fid|bp[bcd]|lpips)(?![a-z])"
)
_HIGHER = (
    r"accuracy|score|reward|recall|precision|bleu|rouge|exact.match|correlation|pearson|spearman"
    r"|(?<![a-z])(?:acc|f1|auc|auroc|auprc|m?iou|m?ap|dice|psnr|ssim|r2|top.?[15]|ndcg|mrr|mcc"
    r"|return|rew)(?![a-z])"
)
_HELD_OUT = "val|valid|validation|eval|evaluation|dev"
_IDLE = "train|training|epoch"
_ABOUT_A_METRIC = r"scale|(?<![a-z])(?:weight|std|time)(?![a-z])"
_HEADLINES = (f"best.*(?:{_LOWER}|{_HIGHER}|value)", r"^(?:train.)?loss$", _LOWER, _HIGHER)


@lru_cache(4096)
def _spelt(name: str) -> str:
    """In lower case, with `valAcc` as two words, but not `mAP` or `mIoU`."""
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).lower()


def is_lower_better(name: str) -> bool | None:
    """Returns None if the name does not say, as with a learning rate."""
    if re.search(_LOWER, _spelt(name)):
        return True
    return False if re.search(_HIGHER, _spelt(name)) else None


def is_score(name: str) -> bool:
    return rank(name) < len(_HEADLINES)


@lru_cache(4096)
def rank(name: str) -> int:
    """Orders metrics by interest. The one that people look at first has the lowest rank."""
    fitting = (n for n, pattern in enumerate(_HEADLINES) if re.search(pattern, _spelt(name)))
    return next(fitting, len(_HEADLINES))


def headline_of(names: Iterable[str]) -> str | None:
    return min(names, key=rank, default=None)


def is_loss(name: str) -> bool:
    """A best loss so far is not one: it starts as infinite."""
    return "loss" in _spelt(name) and not re.search(f"best|{_ABOUT_A_METRIC}", _spelt(name))


@lru_cache(4096)
def canonical(name: str) -> str:
    """One spelling for `eval_loss`, `val/loss` and `validation/epoch_loss`, and one for `loss`."""
    spelt = re.sub(r"learning.rate", "lr", _spelt(name)).replace("accuracy", "acc")
    words = [word for word in re.split(r"[\W_]+", spelt) if word and not re.fullmatch(_IDLE, word)]
    words = ["val" if re.fullmatch(_HELD_OUT, word) else word for word in words]
    return "_".join(sorted(words, key=lambda word: word not in ("val", "test"))) or name


def named(wanted: str, names: Collection[str]) -> str | None:
    """The metric that a user means, however its trainer spells it."""
    if wanted in names:
        return wanted
    return next((name for name in names if canonical(name) == canonical(wanted)), None)


def judged_by(names: Iterable[str]) -> str | None:
    """The metric that tells a good run from a bad one, where the user has named none."""
    return min((n for n in names if is_lower_better(n) is not None), key=_merit, default=None)


@lru_cache(4096)
def _merit(name: str) -> tuple[int, ...]:
    lower = _spelt(name)
    # Ultralytics puts its validation scores under metrics/.
    is_held_out = bool(re.search(rf"(?<![a-z])(?:{_HELD_OUT})(?![a-z])|^metrics/", lower))
    is_test = bool(re.search(r"(?<![a-z])test(?![a-z])", lower))  # many scripts validate on that
    return (
        bool(re.search(_ABOUT_A_METRIC, lower)),
        not is_held_out,
        not is_held_out and not is_test,
        lower.endswith("_step"),  # Lightning's value of one batch
        (is_held_out or is_test) and bool(is_lower_better(name)),  # loss functions often differ
        (is_held_out or is_test) and "best" in lower,  # it may lag behind the metric itself
        bool(re.search(r"(?:top.?|acc@?)5", lower)),
        bool(re.search("precision|recall", lower)),  # each tells only half
        rank(name),
    )
