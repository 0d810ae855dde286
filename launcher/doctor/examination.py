"""Runs every check that costs nothing, all at the same time."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from launcher.doctor.account_checks import check_account, check_gpus
from launcher.doctor.findings import Finding, guarded, masked
from launcher.doctor.image_checks import check_docker, check_image, check_registry
from launcher.doctor.project_checks import check_config, check_keys_file, check_ssh
from launcher.doctor.store_checks import check_space, check_store, check_store_from_pods
from launcher.doctor.subject import Subject
from launcher.providers.registry import CLOUDS

Check = Callable[[Subject], Iterable[Finding]]


def examine(subject: Subject) -> list[Finding]:
    """Returns the findings in a fixed order, with the user's keys masked."""
    checks = _checks(subject.config_file.name, subject.env_file.name)
    with ThreadPoolExecutor(len(checks)) as pool:
        answers = [
            pool.submit(guarded, name, partial(check, subject), fix) for name, check, fix in checks
        ]
    return masked((finding for answer in answers for finding in answer.result()), subject.masker)


def _checks(config: str, keys: str) -> list[tuple[str, Check, str]]:
    """Each check comes with the name and the fix to report if it raises."""
    accounts: list[tuple[str, Check, str]] = [
        (
            f"{name} key",
            partial(check_account, cloud),
            f"Check {cloud.key_variable} in {keys} or the environment.",
        )
        for name, cloud in CLOUDS.items()
    ]
    store_fix = f"Check the store's address and keys in {keys} and {config}."
    return [
        ("config", check_config, f"Mend that, then check {config} again."),
        ("keys file", check_keys_file, f"Correct {keys}."),
        *accounts,
        ("offers", check_gpus, f"Check [pod] in {config} against `launcher offers`."),
        ("store", check_store, store_fix),
        ("store space", check_space, store_fix),
        (
            "store for pods",
            check_store_from_pods,
            "Name a volume or a public S3 service as the store.",
        ),
        ("image", check_image, f"Check [image] in {config}."),
        ("registry", check_registry, f"Check [image] repository in {config}, and `docker login`."),
        ("docker", check_docker, "Start Docker, or set DOCKER_HOST."),
        ("ssh", check_ssh, "Install openssh-client."),
    ]
