"""The network volumes of a RunPod account."""

from typing import Any, NamedTuple

import msgspec

from agent.core.clock import SYSTEM_CLOCK, Clock
from launcher.base.errors import ConfigError, ProviderError, did_you_mean
from launcher.project.project import Project
from launcher.providers.http_api import ApiError
from launcher.providers.runpod.api import RunPodApi

# From RunPod's docs: its catalogue does not tell.
S3_DATA_CENTERS = (
    *("EU-CZ-1", "EU-RO-1", "EUR-IS-1", "EUR-NO-1", "US-CA-2", "US-GA-2", "US-IL-1", "US-KS-2"),
    *("US-MD-1", "US-MO-1", "US-MO-2", "US-NC-1", "US-NC-2", "US-NE-1", "US-WA-1"),
)
DOLLARS_PER_GB_MONTH = 0.07
MIN_GB, DEFAULT_GB, MAX_GB = 10, 50, 4096
LOOK_AGAIN_AFTER_S = (0, 1, 2, 4)


class Volume(msgspec.Struct):
    """One item of `init --list-volumes --json`."""

    id: str
    name: str
    size_gb: int
    data_center: str
    has_s3: bool


class DataCenter(NamedTuple):
    id: str
    region: str
    has_standard_volumes: bool  # the other kind costs more


class Volumes:
    def __init__(self, project: Project, clock: Clock = SYSTEM_CLOCK) -> None:
        self._api, self._clock = RunPodApi(project, clock), clock

    def existing(self) -> list[Volume]:
        return list(map(_volume, self._api.list_all("/network-volumes", "networkVolumes")))

    def named(self, wanted: str) -> Volume:
        """Returns the volume with this id or name. ConfigError if it cannot be the store."""
        volumes, wanted = self.existing(), wanted.strip()
        fitting = [v for v in volumes if v.id == wanted] or [v for v in volumes if v.name == wanted]
        if not fitting:
            hint = did_you_mean(wanted, [word for v in volumes for word in (v.id, v.name)])
            raise ConfigError(
                f"This RunPod account has no network volume {wanted!r}.{hint} "
                "See `launcher init --list-volumes`."
            )
        if len(fitting) > 1:
            ids = ", ".join(volume.id for volume in fitting)
            raise ConfigError(f"Several volumes are called {wanted!r}. Give one of: {ids}.")
        if not fitting[0].has_s3:
            raise ConfigError(
                f"The volume {wanted} is in {fitting[0].data_center}, which has no S3 API, so this "
                "machine cannot reach it. Make another with `launcher init --create-volume`."
            )
        return fitting[0]

    def places(self) -> dict[str, DataCenter]:
        """Returns the data centres that have both volumes and the S3 API, by id."""
        rows = self._api.list_all("/catalog/datacenters", "dataCenters")
        fit = (r for r in rows if r["id"] in S3_DATA_CENTERS and r.get("networkVolumeTypes"))
        return {
            row["id"]: DataCenter(
                row["id"], row.get("region", ""), "STANDARD" in row["networkVolumeTypes"]
            )
            for row in sorted(fit, key=lambda row: row["id"])
        }

    def create(self, name: str, size_gb: int, place: DataCenter) -> Volume:
        """Sends the request once: RunPod has no idempotency key, and a second volume would bill."""
        body = {"name": name, "size": size_gb, "dataCenter": place.id}
        if place.has_standard_volumes:  # the default tier may be the dearer one
            body["type"] = "STANDARD"
        try:
            return _volume(self._api.call("POST", "/network-volumes", body, creates=True))
        except ApiError as error:
            if not error.is_uncertain:
                raise
            failure = error
        for pause_s in LOOK_AGAIN_AFTER_S:
            self._clock.sleep(pause_s)
            for volume in self.existing():
                if (volume.name, volume.data_center) == (name, place.id):
                    return volume
        raise ProviderError(
            f"{failure} No volume called {name} shows yet. Run this again in a minute: it uses "
            "that volume if it was made after all."
        )


def _volume(row: dict[str, Any]) -> Volume:
    place = row["dataCenter"]
    return Volume(row["id"], row["name"], row["size"], place, place in S3_DATA_CENTERS)
