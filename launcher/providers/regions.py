"""Countries and continents, as users name them and as providers report them."""

import re
from collections.abc import Iterable

from launcher.base.errors import ConfigError, did_you_mean

_CODES = {
    "europe": "AD AL AT AX BA BE BG BY CH CY CZ DE DK EE ES FI FO FR GB GG GI GR HR HU IE IM IS IT "
    "JE LI LT LU LV MC MD ME MK MT NL NO PL PT RO RS RU SE SI SJ SK SM UA VA XK",
    "north-america": "AG AI AW BB BL BM BQ BS BZ CA CR CU CW DM DO GD GL GP GT HN HT JM KN KY LC "
    "MF MQ MS MX NI PA PM PR SV SX TC TT US VC VG VI",
    "south-america": "AR BO BR CL CO EC FK GF GY PE PY SR UY VE",
    "asia": "AE AF AM AZ BD BH BN BT CN GE HK ID IL IN IQ IR JO JP KG KH KP KR KW KZ LA LB LK MM "
    "MN MO MV MY NP OM PH PK PS QA SA SG SY TH TJ TL TM TR TW UZ VN YE",
    "africa": "AO BF BI BJ BW CD CF CG CI CM CV DJ DZ EG EH ER ET GA GH GM GN GQ GW KE KM LR LS LY "
    "MA MG ML MR MU MW MZ NA NE NG RE RW SC SD SH SL SN SO SS ST SZ TD TG TN TZ UG YT ZA ZM ZW",
    "oceania": "AS AU CK FJ FM GU KI MH MP NC NF NR NU NZ PF PG PN PW SB TK TO TV VU WF WS",
}
CONTINENTS = {name: frozenset(codes.split()) for name, codes in _CODES.items()}
_NOT_IN_ISO = {"uk": "GB", "russia": "RU", "korea": "KR", "turkey": "TR", "czech-republic": "CZ"}


def countries_in(regions: Iterable[str]) -> frozenset[str]:
    return frozenset(code for region in regions for code in _countries(region))


def continent_of(country: str) -> str | None:
    return next((name for name, codes in CONTINENTS.items() if country in codes), None)


def _countries(region: str) -> frozenset[str]:
    import pycountry

    word = re.sub(r"[\s_]+", "-", region.strip().lower())
    if word in CONTINENTS or word in _NOT_IN_ISO:
        return CONTINENTS.get(word) or frozenset([_NOT_IN_ISO[word]])
    for spelling in (word, word.replace("-", " ")):
        try:
            return frozenset([pycountry.countries.lookup(spelling).alpha_2])
        except LookupError:
            continue
    names = [*CONTINENTS, *(country.name for country in pycountry.countries)]
    hint = " Did you mean europe?" if word == "eu" else did_you_mean(region, names)
    raise ConfigError(
        f"No region is called {region!r}.{hint} Give a country, by name or code, or one of: "
        f"{', '.join(CONTINENTS)}."
    )
