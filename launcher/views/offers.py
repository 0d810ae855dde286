"""Offers and templates as tables, and choosing from them."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from launcher.providers.offers import Offer, Template
from launcher.providers.regions import continent_of
from launcher.terminal.output import print_json, say
from launcher.views.tables import pick, print_fitted, print_table

OFFER_HEADERS = (
    *("PROVIDER", "GPU", "N", "VRAM", "$/H", "DLPERF"),
    *("RELIAB", "MBIT/S", "CUDA", "STOCK", "REGION"),
)
TEMPLATE_HEADERS = ("ID", "PROVIDER", "NAME", "IMAGE")


class Region(msgspec.Struct):
    """One item of `offers --regions --json`."""

    region: str
    continent: str | None
    offers: int
    from_price_per_hour: float


def offer_row(offer: Offer) -> tuple[str, ...]:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    regions = " ".join(offer.regions[:4]) + (f" +{n}" if (n := len(offer.regions) - 4) > 0 else "")
    return (
        *(offer.provider, offer.gpu, str(offer.gpu_count), f"{offer.vram_gb} GB"),
        *(f"{offer.price_per_hour:.3f}", shown(offer.dlperf, ".0f")),
        *(shown(offer.reliability, ".1%"), shown(offer.bandwidth_mbps, ".0f")),
        *(offer.cuda or "-", offer.stock or "-", regions or "-"),
    )


def template_row(template: Template) -> tuple[str, ...]:
    return template.id, template.provider, template.name, template.image


def regions_of(offers: Sequence[Offer]) -> list[Region]:
    counts = Counter(code for offer in offers for code in offer.regions)
    return [
        Region(
            code, continent_of(code), n, min(o.price_per_hour for o in offers if code in o.regions)
        )
        for code, n in counts.most_common()
    ]


def print_offers(offers: Sequence[Offer], limit: int, as_json: bool) -> None:
    if as_json:
        print_json(offers[:limit])
    elif offers:
        print_fitted(OFFER_HEADERS, [offer_row(offer) for offer in offers[:limit]])
    if len(offers) > limit:
        say("There are more offers; --limit shows them.")


def print_regions(offers: Sequence[Offer], as_json: bool) -> None:
    if as_json:
        print_json(regions_of(offers))
    elif offers:
        rows = [
            (r.region, r.continent or "-", str(r.offers), f"{r.from_price_per_hour:.3f}")
            for r in regions_of(offers)
        ]
        print_table(("REGION", "CONTINENT", "OFFERS", "FROM $/H"), rows)


def print_templates(templates: Sequence[Template], as_json: bool) -> None:
    if as_json:
        print_json(templates)
    elif templates:
        print_table(TEMPLATE_HEADERS, [template_row(template) for template in templates])
    else:
        say("No template fits.")


def pick_offers(offers: Sequence[Offer]) -> list[Offer]:
    return pick(offers, OFFER_HEADERS, offer_row, several=True)


def pick_template(templates: Sequence[Template]) -> Template:
    return pick(templates, TEMPLATE_HEADERS, template_row, several=False)[0]
