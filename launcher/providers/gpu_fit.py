"""Keeps a job off the cards that it cannot run on, and says why."""

from collections.abc import Mapping, Sequence

from launcher.base.reporter import Reporter
from launcher.image.cuda import GpuNeeds
from launcher.providers.gpu_names import skip_or_refuse
from launcher.providers.offers import Offer

_OVERRIDE = "If that guess is wrong, give --no-match-gpu."

Card = tuple[str, float | None]  # its name and its compute capability


def check_named(cards: Mapping[str, Sequence[Card]], needs: GpuNeeds, reporter: Reporter) -> None:
    """`cards` has those that each of the user's names stands for. One usable name is enough."""
    refusals = [
        _refusal(meant[0], needs)
        for meant in cards.values()
        if meant and not any(needs.allows(capability) for _, capability in meant)
    ]
    skip_or_refuse(refusals, len(cards), reporter)


def explain_shortage(offers: Sequence[Offer], needs: GpuNeeds, reporter: Reporter) -> None:
    """A filter that the user never gave must not look like a market that is sold out."""
    if needs.source and all(offer.is_sold_out for offer in offers):
        reporter.warn(
            f"Only hosts whose driver runs CUDA {needs.cuda} are tried, and only cards that suit "
            f"{needs.source}. {_OVERRIDE}"
        )


def _refusal(card: Card, needs: GpuNeeds) -> str:
    name, capability = card
    if (capability or 0) < needs.least_capability:
        cause = f"needs {needs.least_capability:.1f} or more"
        fix = "a newer GPU, or a build for CUDA 12.6 or earlier"
    else:
        cause = f"has no code for {needs.below_capability:.1f} or more"
        fix = "an older GPU, or a build for CUDA 12.8 or later (torch 2.7 or later)"
    return (
        f"The {name} has compute capability {capability:.1f}, and {needs.source}, {cause}. "
        f"Choose {fix}, with --image or by pinning torch in `requirements`. {_OVERRIDE}"
    )
