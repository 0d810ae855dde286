"""PyTorch's builds: which one an image holds, and which one an installer would choose."""

import contextlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from launcher.image.cuda import cuda_in_name

NEWEST = (2, 14)
FIRST_FOR_BLACKWELL = Version("2.7")
# The CUDA of the wheel that pip gets by default, from each of these releases on.
_DEFAULT_CUDA = {
    (1, 0): "10.2",
    (1, 13): "11.7",
    (2, 1): "12.1",
    (2, 5): "12.4",
    (2, 7): "12.6",
    (2, 8): "12.8",
    (2, 11): "13.0",
}
# The last release in each of PyTorch's own indexes that gets no more.
_LAST_IN_INDEX = {
    "11.3": (1, 12),
    "11.6": (1, 13),
    "11.7": (2, 0),
    "11.8": (2, 7),
    "12.1": (2, 5),
    "12.4": (2, 6),
    "12.8": (2, 11),
    "12.9": (2, 13),
}
_RELEASES = [
    Version(f"{major}.{minor}.{patch}")
    for major, last_minor in ((1, 13), NEWEST)
    for minor in range(last_minor + 1)
    for patch in range(3)
]
_VARIANT = re.compile(r"\b(cu\d{3}|cpu|xpu|rocm)")
_INDEX = re.compile(r"(?:^|(?<!/)/)(cu\d{3}|cpu|xpu|rocm)")  # in a URL's path, or uv's backend


class Torch(NamedTuple):
    version: Version | None = None
    cuda: str | None = None  # None if it is not known, or the build is not for NVIDIA's cards

    def satisfies(self, wanted: SpecifierSet) -> bool:
        """A version that is not known is taken to pass anything but an exact pin."""
        if self.version is None:
            return all(spec.operator not in ("==", "===") for spec in wanted)
        variant = f"+cu{self.cuda.replace('.', '')}" if self.cuda else ""
        return wanted.contains(self.version.public + variant, prereleases=True)


def torch_in_image(name: str, declared: str | None, cuda: str | None) -> Torch | None:
    """`declared` is the image's PYTORCH_VERSION. None if nothing suggests that it holds torch."""
    repository, _, tag = name.partition("@")[0].rpartition("/")[2].lower().partition(":")
    if not (declared or "torch" in repository or "torch" in tag):
        return None
    short = re.search(r"torch(\d)(\d\d?)(\d)\b", tag)  # RunPod writes 2.8.0 as torch280
    dotted = re.search(r"torch-?([12]\.\d+(?:\.\d+)?)", tag)
    if not dotted and repository == "pytorch":  # elsewhere it would be the user's own version
        dotted = re.match(r"([12]\.\d+(?:\.\d+)?)", tag)
    in_tag = ".".join(short.groups()) if short else dotted and dotted[1]
    version = _parsed(declared or in_tag or "")
    # A tag can name both the toolkit's CUDA and, as cu126, that of the wheel.
    if variant := _VARIANT.search(f"{version and version.local} {tag}"):
        cuda = cuda_in_name(variant[1])
    elif version and not cuda and name.removeprefix("docker.io/").startswith("pytorch/"):
        cuda = _default_cuda(version)
    # NVIDIA's own builds are pre-releases, and run newer cards than their version suggests.
    is_before_blackwell = version and not version.is_prerelease and version < FIRST_FOR_BLACKWELL
    if is_before_blackwell and cuda and Version(cuda) >= Version("12.8"):
        cuda = "12.6"
    return Torch(version, cuda)


def torch_to_install(wanted: SpecifierSet, index: str, extra_indexes: Iterable[str]) -> Torch:
    """The highest version wins, and of one version the variant wins over the default wheel."""
    named = [version for spec in wanted if (version := _parsed(spec.version.removesuffix(".*")))]
    fitting = list(wanted.filter([*_RELEASES, *named], prereleases=True)) or [_RELEASES[-1]]
    if pinned := next((version for version in fitting if version.local), None):
        return Torch(pinned, cuda_in_name(pinned.local or ""))
    found = []
    for url in (index, *extra_indexes):
        if variant := _INDEX.search(url):
            cuda = cuda_in_name(variant[1])
            last = _LAST_IN_INDEX.get(cuda or "")
            held = [version for version in fitting if not last or version.release[:2] <= last]
            found += [Torch(max(held), cuda)] if held else []
    if not (found and _INDEX.search(index)):
        found.append(Torch(max(fitting), _default_cuda(max(fitting))))
    return max(found, key=lambda torch: torch.version or _RELEASES[0])


def _default_cuda(version: Version) -> str:
    since = [release for release in _DEFAULT_CUDA if release <= (version.major, version.minor)]
    return _DEFAULT_CUDA[max(since, default=min(_DEFAULT_CUDA))]


def _parsed(text: str) -> Version | None:
    with contextlib.suppress(InvalidVersion):
        return Version(text)
    return None
