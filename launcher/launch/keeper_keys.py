"""What a keeper's pod gets of the user's variables: only what renting these runs' pods takes."""

import base64
import contextlib
import json
from collections.abc import Mapping, Sequence

from agent.core.records import pod_env
from agent.core.records.run import Launch
from launcher.files.signed_urls import as_variable, signed_urls
from launcher.image.record import AUTOMATIC_TAG, image_for
from launcher.launch import cpu_pods
from launcher.launch.continuation import NoSpecError, latest_with_spec
from launcher.launch.plan import PlannedRun
from launcher.project.project import Project
from launcher.providers.registry import ANY, CLOUDS
from launcher.runs.fleet import Fleet


def packed_variables(fleet: Fleet, pods: Sequence[PlannedRun], queued: Mapping[str, Launch]) -> str:
    """The value of PACKED_VARIABLES."""
    project = fleet.project
    variables = _of_store(project)
    providers = {cpu_pods.CLOUD.name, *(pod.provider for pod in pods)}
    # Only its own cloud can show that an earlier attempt of the group is over.
    earlier = fleet.launches(fleet.group(pods[0].group, this_project=True))
    providers.update(launch.provider for launch in earlier.values())
    for name, cloud in CLOUDS.items():
        if providers & {name, ANY}:
            variables[cloud.key_variable] = cloud.find_key(project)
            variables[cloud.pod.api_variable] = project.variable(cloud.pod.api_variable)
    for run in (run for pod in pods for run in pod.runs):
        variables |= project.secret_values(run.settings.secrets)
        variables |= {n: run.env.get(n, "") for n in (pod_env.WEBHOOK, pod_env.WEBHOOK_FORMAT)}
    for run_id, launch in queued.items():
        with contextlib.suppress(NoSpecError):  # such a run is never started
            spec = latest_with_spec(fleet, [*launch.follows, run_id])
            variables |= project.secret_values(spec.secrets)
    planned = (run.model for pod in pods for run in pod.runs)
    for model in {*planned, *(launch.model for launch in queued.values())}:
        variables |= as_variable(model, signed_urls(project, model))
    variables |= _of_registry(project, pods[0])
    given = {name: value for name, value in variables.items() if value}
    return base64.b64encode(json.dumps(given).encode()).decode()


def _of_store(project: Project) -> dict[str, str]:
    """From the store's address, since the user's keys may come from a profile."""
    address, volume, expires_at = project.location
    if volume:
        return {
            "RUNPOD_VOLUME_ID": volume,
            "RUNPOD_S3_ENDPOINT": address.endpoint,
            "RUNPOD_S3_REGION": address.region,
            "RUNPOD_S3_ACCESS_KEY": address.access_key,
            "RUNPOD_S3_SECRET": address.secret_key,
            "MAYFLY_AVOID_IN_KEYS": project.variable("MAYFLY_AVOID_IN_KEYS"),
        }
    return {
        "MAYFLY_STORE": address.url,
        "AWS_ENDPOINT_URL": address.endpoint,
        "AWS_ENDPOINT_URL_STS": project.variable("AWS_ENDPOINT_URL_STS"),
        "AWS_REGION": address.region,
        "AWS_ACCESS_KEY_ID": address.access_key,
        "AWS_SECRET_ACCESS_KEY": address.secret_key,
        "AWS_SESSION_TOKEN": address.session_token,
        "AWS_CREDENTIAL_EXPIRATION": expires_at.isoformat() if expires_at else "",
    }


def _of_registry(project: Project, pod: PlannedRun) -> dict[str, str]:
    """All the runs of a launch have one image. Its login goes along only if it is needed."""
    # These bring the docker package, which is slow to import.
    from launcher.image import logins
    from launcher.image.registry import RemoteImage

    if pod.settings.image.template:
        return {}
    image = image_for(project, pod.settings.image, pushed=True)
    is_left_to_provider = image.endswith(AUTOMATIC_TAG) or (
        pod.settings.image.registry_auth and pod.provider == cpu_pods.CLOUD.name
    )
    if is_left_to_provider or not (login := RemoteImage(project, image).login_if_private()):
        return {}
    return {
        logins.HOST: login.host,
        logins.USERNAME: login.username,
        logins.PASSWORD: login.password,
    }
