"""Asks one cloud, or every cloud that has a key, and ranks the answers together."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

from msgspec.structs import replace

from agent.core.errors import MayflyError
from launcher.base.console import warn
from launcher.base.errors import ConfigError
from launcher.project.schema import Pod
from launcher.providers.cloud import Cloud
from launcher.providers.offers import Offer, Template, ranking
from launcher.providers.pod_finder import PodFinder
from launcher.providers.regions import countries_in
from launcher.providers.registry import CLOUDS, clouds_with_keys

T = TypeVar("T")


def clouds_for(pods: PodFinder, provider: str | None, pod: Pod) -> list[str]:
    if provider in CLOUDS:
        return [provider]
    names = clouds_with_keys(pods.project)
    if not names:
        raise ConfigError(
            f"Set RUNPOD_API_KEY, VAST_API_KEY or both, in {pods.project.env_file} or the "
            "environment."
        )
    only = "vast" if pod.interruptible else "runpod" if pod.data_center or pod.volume else None
    return [only] if only else names


def gather(clouds: Sequence[str], pod: Pod, ask: Callable[[str, Pod], list[T]]) -> list[list[T]]:
    """A list for each GPU name. One cloud that fails, or lacks a GPU, does not stop the other."""
    countries_in(pod.region)
    if len(clouds) == 1:
        return [ask(clouds[0], pod)]
    gathered = []
    for one_gpu in [replace(pod, gpu=[name]) for name in pod.gpu] or [pod]:
        with ThreadPoolExecutor() as pool:
            answers = {cloud: pool.submit(ask, cloud, one_gpu) for cloud in clouds}
        errors = {cloud: error for cloud, a in answers.items() if (error := a.exception())}
        for cloud, error in errors.items():
            if not isinstance(error, MayflyError):
                raise error
            if len(errors) < len(clouds) or cloud != clouds[0]:
                warn(f"Nothing from {cloud}. {str(error).partition(' The names are')[0]}")
        if len(errors) == len(clouds):
            raise errors[clouds[0]]
        gathered.append(
            [x for cloud, a in answers.items() if cloud not in errors for x in a.result()]
        )
    return gathered


def find_offers(pods: PodFinder, pod: Pod, rows: int) -> list[Offer]:
    clouds = clouds_for(pods, pod.provider, pod)
    found = gather(clouds, pod, lambda name, wanted: cloud(pods, name).offers(wanted, rows))
    return sorted(dict.fromkeys(o for offers in found for o in offers), key=ranking(pod.sort))


def find_templates(pods: PodFinder, provider: str | None) -> list[Template]:
    clouds = clouds_for(pods, provider, Pod())
    return gather(clouds, Pod(), lambda name, _: cloud(pods, name).templates())[0]


def cloud(pods: PodFinder, name: str) -> Cloud:
    return cast(Cloud, pods.provider(name))
