"""Checks of the keys, the balance and the GPUs at each cloud."""

from collections.abc import Iterator

from launcher.base.text import count, dollars
from launcher.doctor.findings import Finding
from launcher.doctor.subject import Subject
from launcher.providers.description import Cloud
from launcher.providers.market import cloud_provider, find_offers
from launcher.providers.pod_finder import PodFinder
from launcher.providers.registry import ANY, CLOUDS, clouds_with_keys

LOW_CREDIT = 1.0


def check_account(cloud: Cloud, subject: Subject) -> Iterator[Finding]:
    if not cloud.find_key(subject.project):
        yield _no_key(subject, cloud)
        return
    account = cloud_provider(PodFinder(subject.project), cloud.name).account()
    yield Finding(f"{cloud.name} key", "ok", account.key_detail)
    yield _judge_credit(subject, cloud, account.credit)


def _judge_credit(subject: Subject, cloud: Cloud, credit: float | None) -> Finding:
    name, title = f"{cloud.name} balance", cloud.title
    if not cloud.tells_credit:
        detail = f"Not checked: {title}'s API does not tell it. Look under Billing in its console."
        return Finding(name, "ok", detail)
    if credit is None:
        fix = f"Look under Billing in {title}'s console."
        return Finding(name, "warning", f"{title} did not tell the credit.", fix)
    detail = f"{dollars(credit)} of credit."
    if credit >= max(LOW_CREDIT, subject.settings.limits.max_cost or 0):
        return Finding(name, "ok", detail)
    is_fatal = credit <= 0 and cloud.name in subject.providers
    fix = f"Add credit in {title}'s console: an instance is stopped when it runs out."
    return Finding(name, "failed" if is_fatal else "warning", detail, fix)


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


def _no_key(subject: Subject, cloud: Cloud) -> Finding:
    name = f"{cloud.name} key"
    fix = f"Set {cloud.key_variable} in {subject.env_file.name} or the environment."
    has_other = bool(clouds_with_keys(subject.project))
    if cloud.name in subject.providers or (ANY in subject.providers and not has_other):
        return Finding(name, "failed", "There is none, and this project needs one.", fix)
    if has_other:
        return Finding(name, "ok", "There is none, and none is needed.")
    return Finding(name, "warning", "There is none, so no GPU can be rented there.", fix)
