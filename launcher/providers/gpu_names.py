"""Resolves what people call a GPU against a provider's catalogue."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from launcher.base.errors import ConfigError, did_you_mean

_BRANDS = frozenset({"nvidia", "geforce", "tesla", "amd", "instinct", "generation"})
_OTHER_CARDS = frozenset({"ti", "super", "sff"})  # "3090" does not mean a 3090 Ti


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


def _words(name: str) -> frozenset[str]:
    spaced = re.sub(r"(?<=rtx)(?=\w)|(?<=\d)(?=ti\b|ada\b|super\b)", " ", name.lower())
    return frozenset(re.findall(r"[a-z0-9]+", re.sub(r"(\d) +gb\b", r"\1gb", spaced))) - _BRANDS


def _all_words(gpu: GpuType) -> frozenset[str]:
    return _words(f"{gpu.id} {gpu.name} {gpu.memory_gb}gb")
