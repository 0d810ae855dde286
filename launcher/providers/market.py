"""Asks one cloud, or every cloud that has a key, and ranks the answers together."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

from msgspec.structs import replace

from agent.core.errors import MayflyError
from launcher.base.errors import ConfigError
from launcher.base.reporter import Reporter
from launcher.project.schema import PodSettings
from launcher.providers.cloud import CloudProvider
from launcher.providers.gpu_names import UnfitGpuError, UnknownGpuError, skip_or_refuse
from launcher.providers.offers import Offer, Template, ranking
from launcher.providers.pod_finder import PodFinder
from launcher.providers.regions import countries_in
from launcher.providers.registry import CLOUDS

T = TypeVar("T")


def clouds_for(pods: PodFinder, provider: str | None, pod: PodSettings) -> list[str]:
    """Returns the cloud that is named, or else those with a key that can rent such a pod."""
    if provider in CLOUDS:
        return [provider]
    names = pods.clouds_with_keys()
    if not names:
        variables = [cloud.key_variable for cloud in CLOUDS.values()]
        raise ConfigError(
            f"Set {', '.join(variables)} or {'both' if len(variables) == 2 else 'several'}, in "
            f"{pods.project.env_file} or the environment."
        )
    if pod.interruptible:
        able = [name for name, cloud in CLOUDS.items() if cloud.takes_bids]
    elif pod.volume:
        able = [name for name, cloud in CLOUDS.items() if cloud.volume_mount]
    elif pod.data_center:
        able = [name for name, cloud in CLOUDS.items() if cloud.has_data_centers]
    else:
        return names
    # A cloud with no key is returned if no other would do, and then says which key it needs.
    return [name for name in able if name in names] or able[:1]


def default_floors(clouds: Sequence[str], pod: PodSettings) -> str:
    """For each cloud with floors that the user did not set, a sentence with a leading space."""
    text = ""
    for cloud in (CLOUDS[name] for name in clouds if name in CLOUDS):
        if floors := cloud.floors_for(pod):
            flags = " and ".join(f"--{k.replace('_', '-')} {v:g}" for k, v in floors.items())
            text += f" By default {cloud.title}'s hosts must pass {flags}; give less to allow more."
    return text


def gather(
    clouds: Sequence[str],
    pod: PodSettings,
    ask: Callable[[str, PodSettings], list[T]],
    reporter: Reporter,
) -> list[list[T]]:
    """Returns a list for each GPU name. A cloud that fails or lacks a GPU stops no other."""
    countries_in(pod.region)  # refuses an unknown region before any cloud is asked
    if len(clouds) == 1:
        return [ask(clouds[0], pod)]
    gathered, refusals = [], []
    for one_gpu in [replace(pod, gpu=[name]) for name in pod.gpu] or [pod]:
        with ThreadPoolExecutor() as pool:
            answers = {cloud: pool.submit(ask, cloud, one_gpu) for cloud in clouds}
        errors = {cloud: error for cloud, a in answers.items() if (error := a.exception())}
        unfit = [error for error in errors.values() if isinstance(error, UnfitGpuError)]
        if unfit and len(errors) == len(clouds):
            refusals.append(str(unfit[0]))
            continue
        for cloud, error in errors.items():
            if not isinstance(error, MayflyError):
                raise error
            if len(errors) < len(clouds) or cloud != clouds[0]:
                problem = error.summary if isinstance(error, UnknownGpuError) else error
                reporter.warn(f"Nothing from {cloud}. {problem}")
        if len(errors) == len(clouds):
            raise errors[clouds[0]]
        gathered.append(
            [x for cloud, a in answers.items() if cloud not in errors for x in a.result()]
        )
    skip_or_refuse(refusals, len(pod.gpu), reporter)
    return gathered


def find_offers(pods: PodFinder, pod: PodSettings, rows: int) -> list[Offer]:
    clouds = clouds_for(pods, pod.provider, pod)
    found = gather(
        clouds,
        pod,
        lambda name, wanted: cloud_provider(pods, name).offers(wanted, rows),
        pods.project.reporter,
    )
    if not any(found) and (floors := default_floors(clouds, pod)):
        pods.project.reporter.warn(floors.strip())
    return sorted(dict.fromkeys(o for offers in found for o in offers), key=ranking(pod.sort))


def find_templates(pods: PodFinder, provider: str | None) -> list[Template]:
    clouds = clouds_for(pods, provider, PodSettings())
    return gather(
        clouds,
        PodSettings(),
        lambda name, _: cloud_provider(pods, name).templates(),
        pods.project.reporter,
    )[0]


def cloud_provider(pods: PodFinder, name: str) -> CloudProvider:
    return cast(CloudProvider, pods.provider(name))
