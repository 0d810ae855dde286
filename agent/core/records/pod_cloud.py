"""What a pod must know of its cloud: the variables that the cloud injects, and how to end the pod.

The launcher sends this in the pod's environment, so an agent can end a pod at a cloud that it has
never heard of. It names the variables that hold keys, and never holds a key itself.

The format is lines of fields separated by "|", which entrypoint-self-terminate.sh also reads:

    cloud|NAME|ID VARIABLE|KEY VARIABLE|API VARIABLE|DEFAULT API|OTHER KEY VARIABLES
    EFFECT|NAME|METHOD|TARGET|BODY|LOOKUP PATH|LOOKUP FIELD        (one line for each way)
    end

A reader skips lines of an unknown kind, and fields beyond those that it knows.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

VARIABLE_PREFIX = "MAYFLY_POD_CLOUD_"  # followed by the number of the piece, from 0
COMMAND = "COMMAND"  # in place of an HTTP method


class Effect(enum.Enum):
    TERMINATE = "terminate"
    STOP = "stop"  # the GPU stops billing, and a disk that can survive is kept
    DELETE_CLUSTER = "cluster"


class Way(NamedTuple):
    """One way to end a pod: an HTTP request with a bearer key, or a program in the image.

    In the text fields, {pod} stands for the pod's id and {api} for the origin of the cloud's API.
    With a lookup, {found} stands for a field of the JSON reply to a GET of `lookup_path`.
    """

    effect: Effect
    name: str
    method: str
    target: str  # a path below the API's origin, or the words of a COMMAND
    body: str = ""  # JSON, or the NAME=value words that a COMMAND gets as variables
    lookup_path: str = ""
    lookup_field: str = ""  # nested names are joined by dots


class PodCloud(NamedTuple):
    """`ways` are in order of preference.

    The first way to stop is also the last resort of a pod that cannot be terminated. The other
    ways to stop are used only to keep a disk with unsaved results.
    """

    name: str
    id_variable: str = ""  # the cloud sets it to the pod's id
    key_variable: str = ""  # the cloud sets it to a key that can end this pod
    api_variable: str = ""  # overrides `default_api`, to point at a stand-in for the cloud
    default_api: str = ""
    other_key_variables: tuple[str, ...] = ()  # also masked, and kept from the job
    ways: tuple[Way, ...] = ()

    @property
    def key_variables(self) -> frozenset[str]:
        return frozenset(filter(None, (self.key_variable, *self.other_key_variables)))

    def ways_to(self, effect: Effect) -> list[Way]:
        return [way for way in self.ways if way.effect is effect]

    def way_of_rung(self, rung: str) -> Way | None:
        """A rung has the name of its way, followed by "_with_" and a key if it uses one."""
        return next((way for way in self.ways if way.name == rung.partition("_with_")[0]), None)

    def to_text(self) -> str:
        rows = [
            ("cloud", *self[:5], " ".join(self.other_key_variables)),
            *((way.effect.value, *way[1:]) for way in self.ways),
            ("end",),
        ]
        for field in itertools.chain(*rows):
            if "|" in field or "\n" in field:
                raise ValueError(f"A cloud's description cannot hold '|' or a newline: {field!r}")
        return "\n".join("|".join(row).rstrip("|") for row in rows)

    def to_variables(self, piece_characters: int = 30_000) -> dict[str, str]:
        """Percent-encoded, since a cloud may pass a value through a shell or split it at spaces."""
        text = quote(self.to_text())
        starts = range(0, len(text), piece_characters)
        return {
            f"{VARIABLE_PREFIX}{number}": text[start : start + piece_characters]
            for number, start in enumerate(starts)
        }


def from_text(text: str) -> PodCloud | None:
    """Returns None if the text is no description, or has been cut short."""
    rows = [[*line.split("|"), *[""] * 6][:7] for line in text.split("\n")]
    if rows[0][0] != "cloud" or rows[-1][0] != "end":
        return None
    effects = {effect.value: effect for effect in Effect}
    ways = tuple(Way(effects[kind], *fields) for kind, *fields in rows if kind in effects)
    _, name, id_variable, key_variable, api_variable, default_api, others = rows[0]
    return PodCloud(
        name, id_variable, key_variable, api_variable, default_api, tuple(others.split()), ways
    )


def from_variables(variables: Mapping[str, str]) -> PodCloud | None:
    pieces = (variables.get(f"{VARIABLE_PREFIX}{number}", "") for number in itertools.count())
    return from_text(unquote("".join(itertools.takewhile(bool, pieces))))
