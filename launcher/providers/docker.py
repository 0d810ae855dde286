"""Pods as containers on the local daemon: a free rehearsal of the real image."""

import contextlib
from typing import Any

from docker.errors import APIError, ImageNotFound, NotFound
from docker.models.containers import Container
from docker.types import DeviceRequest

from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.records import pod_env
from agent.core.records.model import PodState
from agent.core.store.address import StoreAddress
from launcher.base import local_state
from launcher.base.errors import ConfigError
from launcher.image import bootstrap
from launcher.image.daemon import connect, daemon_errors
from launcher.image.inspection import ImageFacts, facts_of
from launcher.image.pulling import pull
from launcher.image.record import image_for, require_real_tag
from launcher.project.project import Project
from launcher.providers.base import Order, Pod, Request
from launcher.providers.this_machine import STORE_MOUNT, ThisMachine

LABEL = "mayfly.run"


class DockerProvider(ThisMachine):
    """A container removes itself by exiting, so the job needs no access to the daemon."""

    kind = "docker"
    creates_at_once = 16

    def __init__(self, project: Project, clock: Clock = SYSTEM_CLOCK) -> None:
        self._project = project
        self._client = connect()

    def plan(self, order: Order) -> list[Request]:
        env = {**order.env, pod_env.WORK_DIR: pod_env.DEFAULT_WORK_DIR, pod_env.KEEPS_DISK: "1"}
        # On the host, so that results which the store would not take outlive the container.
        volumes = [f"{local_state.work_directory()}:{pod_env.DEFAULT_WORK_DIR}"]
        if not (address := self._project.address).is_s3:
            volumes.append(f"{address.url}:{STORE_MOUNT}")
            env |= StoreAddress(STORE_MOUNT).to_env()
        image = image_for(self._project, order.settings.image, pushed=False)
        require_real_tag(image)
        body: dict[str, Any] = {
            "name": order.name,
            "image": image,
            "environment": env,
            "labels": {LABEL: order.env[pod_env.RUN_ID]},
            "volumes": volumes,
            "network_mode": "host",  # reaches an S3 server on this machine
            "shm_size": "2g",
            "auto_remove": True,
        }
        facts = self._facts(image)
        facts.require_agent_for(order.new_settings, self._project.reporter)
        if not facts.has_agent:
            env |= bootstrap.variables(order.settings)
            body |= {"entrypoint": bootstrap.START[:2], "command": bootstrap.START[2:]}
        pod = order.settings.pod
        with daemon_errors():
            has_gpus = "nvidia" in self._client.info().get("Runtimes", {})
        if has_gpus:
            env[pod_env.GPUS] = str(pod.gpu_count)
            body["device_requests"] = [DeviceRequest(count=pod.gpu_count, capabilities=[["gpu"]])]
        elif pod.gpu:
            self._project.reporter.warn(
                "This Docker daemon has no NVIDIA runtime, so the rehearsal runs without a GPU."
            )
        place, is_old = "the local Docker daemon", facts.has_old_agent
        return [
            Request(
                "docker",
                body,
                "environment",
                keeps_disk=True,
                place=place,
                has_old_agent=is_old,
                image_digest=facts.digest,
            )
        ]

    def prepare(self, order: Order) -> None:
        work = local_state.work_directory()
        work.mkdir(parents=True, exist_ok=True)
        work.parent.chmod(0o700)
        work.chmod(0o1777)  # for an image whose user is not root
        image = image_for(self._project, order.settings.image, pushed=False)
        with daemon_errors():
            try:
                found = self._client.images.get(image)
            except ImageNotFound:
                self._project.reporter.say(f"Pulling {image}")
                list(pull(self._client, image))
                found = self._client.images.get(image)
        if (architecture := found.attrs["Architecture"]) != "amd64":
            raise ConfigError(f"{image} is {architecture}, not amd64. Run `launcher build-push`.")
        if not self._facts(image).has_agent:
            bootstrap.put_agent(self._project, order.settings)

    def _facts(self, image: str) -> ImageFacts:
        with daemon_errors(), contextlib.suppress(ImageNotFound):
            found = self._client.images.get(image).attrs
            # An image that no registry has seen has only its id.
            digest = (found.get("RepoDigests") or [found["Id"]])[0].rpartition("@")[2]
            return facts_of(found["Config"])._replace(digest=digest)
        return ImageFacts()

    def create(self, request: Request) -> Pod:
        with daemon_errors():
            container = self._client.containers.create(**request.body)
            try:
                container.start()
            except BaseException:
                self.terminate(container.short_id)
                raise
        return Pod(container.short_id, request.body["name"], PodState.RUNNING)

    def pods(self) -> list[Pod]:
        with daemon_errors():
            found = self._client.containers.list(
                True, filters={"label": LABEL}, ignore_removed=True
            )
        return [_pod(container) for container in found]

    def get(self, pod_id: str) -> Pod | None:
        with daemon_errors(), contextlib.suppress(NotFound):
            return _pod(self._client.containers.get(pod_id))
        return None

    def terminate(self, pod_id: str) -> None:
        with daemon_errors():
            try:
                self._client.api.remove_container(pod_id, force=True)
            except APIError as error:
                if error.status_code not in (404, 409):  # gone, or already being removed
                    raise


def _pod(container: Container) -> Pod:
    # An exited container is about to remove itself, so none is ever "stopped".
    state: PodState = PodState.STARTING if container.status == "created" else PodState.RUNNING
    return Pod(container.short_id, container.name or "", state)
