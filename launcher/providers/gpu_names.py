"""Resolves what people call a GPU against a provider's catalogue."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from launcher.base.errors import ConfigError, did_you_mean
from launcher.base.reporter import Reporter

_BRANDS = frozenset({"nvidia", "geforce", "tesla", "amd", "instinct", "generation"})
_OTHER_CARDS = frozenset({"ti", "super", "sff"})  # "3090" does not mean a 3090 Ti
_CAPABILITIES = {
    12.0: r"RTX ?50[5-9]0|RTX PRO |BLACKWELL|\bGB10\b",
    10.0: r"\bG?B[123]00\b",
    9.0: r"\bG?H([128]00|20)\b",
    8.9: r"RTX ?40[5-9]0|ADA\b|\bL(4|20|40S?)\b",
    8.6: r"RTX ?30[5-9]0|RTX A\d|\bA(2|10G?|16|40)\b",
    8.0: r"\bA(30|100X?|800)\b",
    7.5: r"RTX ?20[678]0|\bT4\b|\b(Q|QUADRO|TITAN) RTX|GTX 16",
    7.0: r"V100|TITAN V\b",
    6.1: r"\bP(4|40|[2-6]000)\b|GTX 10|TITAN XP",
    6.0: r"P100\b",
}


class UnfitGpuError(ConfigError):
    """Every card that the user named is one that the job cannot run on."""


class UnknownGpuError(ConfigError):
    def __init__(self, summary: str, names: Sequence[str]) -> None:
        super().__init__(f"{summary} The names are: {', '.join(names)}.")
        self.summary = summary


@dataclass(frozen=True)
class GpuType:
    id: str
    name: str
    memory_gb: int = 0


def match_gpus(wanted: str, catalogue: Sequence[GpuType]) -> list[GpuType]:
    """Every type that the name fits: "A100" is both the PCIe and the SXM card."""
    words = _words(wanted)
    if exact := [gpu for gpu in catalogue if words in (_words(gpu.id), _words(gpu.name))]:
        return exact
    fitting = [gpu for gpu in catalogue if words <= _all_words(gpu)]
    if not fitting or not any(re.search(r"\d", word) for word in words):
        names = sorted({gpu.name for gpu in catalogue})
        numbered = (word for name in names for word in name.split() if re.search(r"\d", word))
        hint = did_you_mean(wanted, [*names, *numbered])
        raise UnknownGpuError(f"No GPU is called {wanted!r}.{hint}", names)
    return [gpu for gpu in fitting if not (_all_words(gpu) - words) & _OTHER_CARDS] or fitting


def capability_of(name: str) -> float | None:
    """The compute capability of an NVIDIA card, by a provider's name for it."""
    return next(
        (c for c, pattern in _CAPABILITIES.items() if re.search(pattern, name.upper())), None
    )


def skip_or_refuse(refusals: Sequence[str], names: int, reporter: Reporter) -> None:
    """Each refusal is of one of the user's names for a GPU. One name that is left is enough."""
    if refusals and len(refusals) == names:
        raise UnfitGpuError(refusals[0])
    for refusal in refusals:
        reporter.warn(f"One of your GPUs is skipped. {refusal}")


def _words(name: str) -> frozenset[str]:
    spaced = re.sub(r"(?<=rtx)(?=\w)|(?<=\d)(?=ti\b|ada\b|super\b)", " ", name.lower())
    return frozenset(re.findall(r"[a-z0-9]+", re.sub(r"(\d) +gb\b", r"\1gb", spaced))) - _BRANDS


def _all_words(gpu: GpuType) -> frozenset[str]:
    return _words(f"{gpu.id} {gpu.name} {gpu.memory_gb}gb")
