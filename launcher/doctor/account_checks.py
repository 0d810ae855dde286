"""Checks of the keys, the balance and the GPUs at each cloud."""

from collections.abc import Iterator

from launcher.base.text import count, dollars
from launcher.doctor.findings import Finding
from launcher.doctor.subject import Subject
from launcher.providers.market import find_offers
from launcher.providers.pod_finder import PodFinder
from launcher.providers.registry import CLOUDS, clouds_with_keys
from launcher.providers.runpod import api as runpod_api
from launcher.providers.vast import api as vast_api

LOW_CREDIT = 1.0


def check_runpod(subject: Subject) -> Iterator[Finding]:
    if not runpod_api.find_api_key(subject.project):
        yield _no_key(subject, "runpod")
        return
    runpod_api.RunPodApi(subject.project).call("GET", "/pods")
    yield Finding("runpod key", "ok", "It can list pods. Only --live shows that it can rent one.")
    detail = "Not checked: RunPod's API does not tell it. Look under Billing in its console."
    yield Finding("runpod balance", "ok", detail)


def check_vast(subject: Subject) -> Iterator[Finding]:
    if not vast_api.find_api_key(subject.project):
        yield _no_key(subject, "vast")
        return
    credit = vast_api.VastApi(subject.project).call("GET", "/v0/users/current/").get("credit")
    yield Finding("vast key", "ok", "Vast.ai accepts it.")
    if credit is None:
        fix = "Look under Billing in Vast's console."
        yield Finding("vast balance", "warning", "Vast did not tell the credit.", fix)
        return
    detail = f"{dollars(credit)} of credit."
    if credit >= max(LOW_CREDIT, subject.settings.limits.max_cost or 0):
        yield Finding("vast balance", "ok", detail)
    else:
        is_fatal = credit <= 0 and "vast" in subject.providers
        fix = "Add credit in Vast's console: an instance is stopped when it runs out."
        yield Finding("vast balance", "failed" if is_fatal else "warning", detail, fix)


def check_gpus(subject: Subject) -> Iterator[Finding]:
    pod = subject.settings.pod
    if not (subject.rents and pod.gpu and clouds_with_keys(subject.project)):
        return
    if pod.provider in CLOUDS and pod.provider not in clouds_with_keys(subject.project):
        return
    offers = [o for o in find_offers(PodFinder(subject.project), pod, rows=8) if not o.is_sold_out]
    names = " or ".join(pod.gpu)
    if offers:
        price = dollars(min(offer.price_per_hour for offer in offers))
        yield Finding("offers", "ok", f"{count(len(offers), 'offer')} of {names}, from {price}/h.")
    else:
        fix = "Loosen [pod], going by `launcher offers`, or spawn with --wait-for-capacity."
        yield Finding("offers", "warning", f"No {names} is to be had now.", fix)


def _no_key(subject: Subject, cloud: str) -> Finding:
    name, variable = f"{cloud} key", f"{cloud.upper()}_API_KEY"
    fix = f"Set {variable} in {subject.env_file.name} or the environment."
    has_other = bool(clouds_with_keys(subject.project))
    if cloud in subject.providers or ("any" in subject.providers and not has_other):
        return Finding(name, "failed", "There is none, and this project needs one.", fix)
    if has_other:
        return Finding(name, "ok", "There is none, and none is needed.")
    return Finding(name, "warning", "There is none, so no GPU can be rented there.", fix)
