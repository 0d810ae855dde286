"""Choosing or creating the project's network volume, and writing it down."""

import os
from collections.abc import Sequence
from typing import Protocol

from dotenv import set_key

from launcher.base.errors import ConfigError, did_you_mean
from launcher.base.text import dollars
from launcher.init.files import has_store
from launcher.project.project import Project
from launcher.providers import runpod
from launcher.providers.runpod.volumes import DOLLARS_PER_GB_MONTH, DataCenter, Volume, Volumes


class Questions(Protocol):
    """How the user is asked. Unless `is_interactive`, only `agrees` is called."""

    is_interactive: bool

    def agrees(self, question: str) -> bool: ...
    def size_gb(self) -> int: ...
    def pick_volume(self, volumes: Sequence[Volume]) -> Volume: ...
    def pick_data_center(self, places: Sequence[DataCenter]) -> DataCenter: ...


class DeclinedError(Exception):
    """The user did not agree to a new volume's price."""


def offer(project: Project, questions: Questions) -> Volume | None:
    """Offers to use or create a volume, if the project has a RunPod key and no store."""
    if not questions.is_interactive or has_store(project) or not runpod.CLOUD.find_key(project):
        return None
    usable = [volume for volume in Volumes(project).existing() if volume.has_s3]
    if usable and questions.agrees("Pods need a store. Use one of your network volumes?"):
        return questions.pick_volume(usable)
    if not questions.agrees("Create a network volume as the store?"):
        return None
    return create(project, None, questions.size_gb(), questions)


def create(project: Project, data_center: str | None, size_gb: int, questions: Questions) -> Volume:
    """Shows the price, asks, and creates the project's volume, unless an earlier call did."""
    volumes, name = Volumes(project), f"mayfly-{project.name}"
    wanted, in_use = (data_center or "").strip().upper(), project.variable("RUNPOD_VOLUME_ID")
    for volume in volumes.existing():
        is_ours = volume.name == name and volume.has_s3 and in_use in ("", volume.id)
        if is_ours and wanted in ("", volume.data_center):
            project.reporter.say(f"The volume {name} exists already, so no other is made.")
            return volume
    if in_use:
        raise ConfigError(
            f"This project has the volume {in_use}. To make another, first empty RUNPOD_VOLUME_ID "
            f"in {project.env_file} or the environment."
        )
    place = _place(volumes.places(), wanted, questions)
    project.reporter.say(
        f"{size_gb} GB in {place.id} cost {dollars(size_gb * DOLLARS_PER_GB_MONTH)} a month at "
        f"RunPod's list price of {dollars(DOLLARS_PER_GB_MONTH)} a GB, until you delete the volume "
        "in its console."
    )
    if not place.has_standard_volumes:
        project.reporter.warn(
            f"{place.id} has only high-performance volumes, which cost more than that."
        )
    if not questions.agrees(f"Create the volume {name}?"):
        raise DeclinedError
    volume = volumes.create(name, size_gb, place)
    project.reporter.say(f"Created the volume {volume.id}.")
    return volume


def record(project: Project, volume: Volume) -> None:
    """Writes the volume into the project's env file."""
    values = {"RUNPOD_VOLUME_ID": volume.id, "RUNPOD_S3_REGION": volume.data_center}
    endpoint = f"https://s3api-{volume.data_center.lower()}.runpod.io"
    if ".runpod.io" in project.variable("RUNPOD_S3_ENDPOINT"):  # it may be another volume's
        values["RUNPOD_S3_ENDPOINT"] = endpoint
    for name, value in values.items():
        set_key(project.env_file.resolve(), name, value, quote_mode="never")
        if os.environ.get(name, "").strip().rstrip("/") not in ("", value):
            project.reporter.warn(
                f"{name} in your environment overrides {project.env_file.name}. Unset it."
            )
    before = project.variable("RUNPOD_VOLUME_ID")
    replaced = "" if before in ("", volume.id) else f", in place of {before}"
    project.reporter.say(
        f"{project.env_file.name} names the volume {volume.id} ({volume.size_gb} GB in "
        f"{volume.data_center}){replaced}."
    )
    if store := project.variable("MAYFLY_STORE") or project.config.store:
        project.reporter.warn(f"The store is still {store}. Remove that setting to use the volume.")


def _place(places: dict[str, DataCenter], wanted: str, questions: Questions) -> DataCenter:
    if not places:
        raise ConfigError("RunPod lists no data centre with volumes and the S3 API. Use s3://.")
    if wanted in places:
        return places[wanted]
    if questions.is_interactive and not wanted:
        return questions.pick_data_center(list(places.values()))
    advice = f"Give --data-center, one of: {', '.join(places)}."
    if wanted:
        hint = did_you_mean(wanted, places)
        raise ConfigError(f"{wanted} has no volumes with the S3 API.{hint} {advice}")
    raise ConfigError(advice)
