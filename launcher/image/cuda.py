"""The CUDA version that a host's driver must run, for an image or a binary."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

# These carry CUDA's major version in their name; cuDNN, cuFFT, NCCL and others count their own.
_VERSIONED = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink|cupti)\.so\.(\d+)")


class GpuNeeds(NamedTuple):
    cuda: str | None = None  # that the host's driver must run
    least_capability: float = 0
    below_capability: float = math.inf
    source: str = ""  # what the guess rests on, in words; "" if nothing was guessed

    def allows(self, capability: float | None) -> bool:
        """A card that is not known is given its chance."""
        return capability is None or self.least_capability <= capability < self.below_capability


def newest_cuda(versions: Iterable[str | None]) -> str | None:
    return max(filter(None, versions), key=lambda v: tuple(map(int, v.split("."))), default=None)


def cuda_in_environment(variables: Iterable[str] | None) -> str | None:
    """NVIDIA's container runtime refuses to start an image on a driver below its requirement."""
    pattern = r"(?m)^(?:NVIDIA_REQUIRE_CUDA=cuda>=|CUDA_VERSION=)(\d+\.\d+)"
    return newest_cuda(re.findall(pattern, "\n".join(variables or ())))


def cuda_in_name(image: str) -> str | None:
    """A tag can name two: the toolkit's, and that of the torch in the image."""
    found = re.findall(r"cuda[:-]?(\d\d)\.(\d+)|\bcu(\d\d)(\d)", image.partition("@")[0])
    return newest_cuda(".".join(filter(None, numbers)) for numbers in found)


def cuda_of_binary(path: str) -> str | None:
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    try:
        with open(path, "rb") as file:
            segments = [s for s in ELFFile(file).iter_segments() if isinstance(s, DynamicSegment)]
            needed = [getattr(tag, "needed", "") for s in segments for tag in s.iter_tags()]
    except ELFError:
        return None
    return newest_cuda(f"{found[1]}.0" for name in needed if (found := _VERSIONED.match(name)))
