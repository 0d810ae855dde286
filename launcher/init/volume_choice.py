"""Choosing or creating the project's network volume, and writing it down."""

import os
from collections.abc import Sequence
from typing import Any

import click
from dotenv import set_key

from launcher.base.console import say, warn
from launcher.base.errors import ConfigError, did_you_mean
from launcher.base.prompts import agrees, has_terminal
from launcher.base.text import dollars
from launcher.init.files import has_store
from launcher.project.project import Project
from launcher.providers import runpod
from launcher.providers.runpod.volumes import (
    DEFAULT_GB,
    DOLLARS_PER_GB_MONTH,
    MAX_GB,
    MIN_GB,
    Volume,
    Volumes,
)
from launcher.views.offers import pick
from launcher.views.status import print_table

_HEADERS = ("ID", "NAME", "SIZE", "DATA CENTRE", "S3 API")


def print_volumes(volumes: Sequence[Volume]) -> None:
    if volumes:
        print_table(_HEADERS, [_row(volume) for volume in volumes])
    else:
        say("This account has no network volume. `launcher init --create-volume` makes one.")


def offer(project: Project) -> Volume | None:
    """For a person at a terminal whose project has a RunPod key and no store."""
    if has_store(project) or not runpod.CLOUD.find_key(project):
        return None
    usable = [volume for volume in Volumes(project).existing() if volume.has_s3]
    if usable and agrees("Pods need a store. Use one of your network volumes?"):
        return pick(usable, _HEADERS, _row, several=False)[0]
    if not agrees("Create a network volume as the store?"):
        return None
    size_gb = click.prompt("Size in GB", DEFAULT_GB, type=click.IntRange(MIN_GB, MAX_GB), err=True)
    return create(project, None, size_gb, yes=False)


def create(project: Project, data_center: str | None, size_gb: int, yes: bool) -> Volume:
    volumes, name = Volumes(project), f"mayfly-{project.name}"
    wanted, in_use = (data_center or "").strip().upper(), project.variable("RUNPOD_VOLUME_ID")
    for volume in volumes.existing():
        is_ours = volume.name == name and volume.has_s3 and in_use in ("", volume.id)
        if is_ours and wanted in ("", volume.data_center):
            say(f"The volume {name} exists already, so no other is made.")
            return volume
    if in_use:
        raise ConfigError(
            f"This project has the volume {in_use}. To make another, first empty RUNPOD_VOLUME_ID "
            f"in {project.env_file} or the environment."
        )
    place = _place(volumes.places(), wanted, may_ask=has_terminal() and not yes)
    say(
        f"{size_gb} GB in {place['id']} cost {dollars(size_gb * DOLLARS_PER_GB_MONTH)} a month at "
        f"RunPod's list price of {dollars(DOLLARS_PER_GB_MONTH)} a GB, until you delete the volume "
        "in its console."
    )
    if "STANDARD" not in place["networkVolumeTypes"]:
        warn(f"{place['id']} has only high-performance volumes, which cost more than that.")
    if not (yes or agrees(f"Create the volume {name}?")):
        raise click.Abort
    volume = volumes.create(name, size_gb, place)
    say(f"Created the volume {volume.id}.")
    return volume


def record(project: Project, volume: Volume) -> None:
    values = {"RUNPOD_VOLUME_ID": volume.id, "RUNPOD_S3_REGION": volume.data_center}
    endpoint = f"https://s3api-{volume.data_center.lower()}.runpod.io"
    if ".runpod.io" in project.variable("RUNPOD_S3_ENDPOINT"):  # it may be another volume's
        values["RUNPOD_S3_ENDPOINT"] = endpoint
    for name, value in values.items():
        set_key(project.env_file.resolve(), name, value, quote_mode="never")
        if os.environ.get(name, "").strip().rstrip("/") not in ("", value):
            warn(f"{name} in your environment overrides {project.env_file.name}. Unset it.")
    before = project.variable("RUNPOD_VOLUME_ID")
    say(
        f"{project.env_file.name} names the volume {volume.id} ({volume.size_gb} GB in "
        f"{volume.data_center})" + f", in place of {before}" * (before not in ("", volume.id)) + "."
    )
    if store := project.variable("MAYFLY_STORE") or project.config.store:
        warn(f"The store is still {store}. Remove that setting to use the volume.")


def _place(places: dict[str, dict[str, Any]], wanted: str, may_ask: bool) -> dict[str, Any]:
    if not places:
        raise ConfigError("RunPod lists no data centre with volumes and the S3 API. Use s3://.")
    if wanted in places:
        return places[wanted]
    if may_ask and not wanted:
        rows, headers = list(places.values()), ("DATA CENTRE", "REGION")
        return pick(rows, headers, lambda row: (row["id"], row["region"]), several=False)[0]
    problem = f"{wanted} has no volumes with the S3 API.{did_you_mean(wanted, places)} "
    raise ConfigError(f"{problem * bool(wanted)}Give --data-center, one of: {', '.join(places)}.")


def _row(volume: Volume) -> tuple[str, ...]:
    has_s3 = "yes" if volume.has_s3 else "no"
    return volume.id, volume.name, f"{volume.size_gb} GB", volume.data_center, has_s3
