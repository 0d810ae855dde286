"""Every check that costs nothing, side by side."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from launcher.doctor.account_checks import check_gpus, check_runpod, check_vast
from launcher.doctor.findings import Finding, guarded
from launcher.doctor.image_checks import check_docker, check_image, check_registry
from launcher.doctor.project_checks import check_config, check_keys_file, check_ssh
from launcher.doctor.store_checks import check_space, check_store, check_store_from_pods
from launcher.doctor.subject import Subject

# The name and the fix are for a check that raises. {config} and {keys} are the two files.
_CHECKS = (
    ("config", check_config, "Mend that, then check {config} again."),
    ("keys file", check_keys_file, "Correct {keys}."),
    ("runpod key", check_runpod, "Check RUNPOD_API_KEY in {keys} or the environment."),
    ("vast key", check_vast, "Check VAST_API_KEY in {keys} or the environment."),
    ("offers", check_gpus, "Check [pod] in {config} against `launcher offers`."),
    ("store", check_store, "Check the store's address and keys in {keys} and {config}."),
    ("store space", check_space, "Check the store's address and keys in {keys} and {config}."),
    ("store for pods", check_store_from_pods, "Name a volume or a public S3 service as the store."),
    ("image", check_image, "Check [image] in {config}."),
    ("registry", check_registry, "Check [image] repository in {config}, and `docker login`."),
    ("docker", check_docker, "Start Docker, or set DOCKER_HOST."),
    ("ssh", check_ssh, "Install openssh-client."),
)


def examine(subject: Subject) -> list[Finding]:
    files = {"config": subject.config_file.name, "keys": subject.env_file.name}
    with ThreadPoolExecutor(len(_CHECKS)) as pool:
        answers = [
            pool.submit(guarded, name, partial(check, subject), fix.format(**files))
            for name, check, fix in _CHECKS
        ]
    return [finding for answer in answers for finding in answer.result()]
