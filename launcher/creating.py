"""Gets one run its pod: the record first, and never two pods."""

import contextlib
import threading
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from agent import pod_env
from agent.errors import MayflyError
from agent.records import Control, Launch, Outcome, RunRecords, now
from launcher.console import dollars, say, warn
from launcher.ending import remove_pod
from launcher.errors import CreateUncertainError, NoCapacityError, ProviderError
from launcher.fleet import Fleet
from launcher.planning import PlannedRun, RunFiles, is_secret_reference
from launcher.providers.base import Pod, Provider, Request

CREATE_ATTEMPTS = 3
# A create whose reply was lost can still take effect, or show in the list, a little later.
LOOK_AGAIN_AFTER_S = (0, 1, 2, 4)


class Creation:
    def __init__(
        self, fleet: Fleet, run: PlannedRun, files: RunFiles, interrupted: threading.Event
    ) -> None:
        self.run = run
        self.pod: Pod | None = None
        self.was_uncertain = False
        self.provider: Provider = fleet.provider(run.provider)
        self.records: RunRecords = fleet.records(run.run_id)
        self._files, self._interrupted = files, interrupted
        self.launch = Launch(
            project=fleet.project.name,
            model=run.model,
            provider=run.provider,
            site=self.provider.site,
            pod_name=run.order(now()).name,
            created_at=now(),
            start_timeout_s=float(run.settings.limits.start_timeout),
            lineage=run.env.get(pod_env.LINEAGE, ""),
        )

    def create(self) -> None:
        """Leaves either `pod` or `launch.ended` set."""
        launch = self.launch
        launch.created_at = now()
        try:
            order = self.run.order(launch.created_at)
            requests = self.provider.plan(order)
            launch.keeps_disk, launch.settings = requests[0].keeps_disk, self._settings(requests[0])
            self.records.write(launch)
            self.records.write(self.run.spec(launch.created_at, self._files))
            request, self.pod = self._first_that_fits(requests)
        except MayflyError as error:
            self._give_up(error)
            return
        launch.pod_id, launch.gpu = self.pod.id, request.gpu
        launch.price_per_hour = self.pod.price_per_hour or request.price_per_hour
        launch.stop_at = self.pod.stop_at
        if self.was_uncertain and not self.provider.site:  # the reply that said so was lost
            launch.stop_at = order.stop_at(request.price_per_hour)
        self._fit_deadline(self.pod, order.stop_at(launch.price_per_hour))
        price = f", {request.gpu} at {dollars(launch.price_per_hour)}/h" if request.gpu else ""
        say(f"{self.run.model}: pod {self.pod.id} on {request.place}{price}")
        self.save()

    def end(self, outcome: Outcome) -> None:
        self.launch.ended, self.launch.ended_at = outcome, now()
        self.save()

    def cancel(self) -> None:
        """If a pod of this run ever starts, it ends itself without training."""
        with contextlib.suppress(MayflyError):
            self.records.write(Control(cancel=True))

    def save(self) -> None:
        try:
            self.records.write(self.launch)
        except MayflyError as error:
            warn(f"The record of {self.run.run_id} is not up to date. {error}")

    def remove_duplicates(self) -> None:
        """After a lost reply, a first pod can appear later than the one sent for in its place."""
        if not (self.was_uncertain and self.pod):
            return
        state = self.records.state()
        keep = state.pod_id if state else self.pod.id
        for pod in self._namesakes():
            if pod.id != keep:
                remove_pod(self.provider, pod.name, pod.id)
        if keep != self.pod.id:
            self.pod, self.launch.pod_id = Pod(keep, self.launch.pod_name, "running"), keep
            self.save()

    def _settings(self, request: Request) -> dict[str, Any]:
        settings = self.run.settings
        image = replace(settings.image, reference=request.body.get("image"))
        tables = {
            "pod": replace(settings.pod, provider=self.run.provider),
            "limits": settings.limits,
            "image": image,
            "env": {n: v for n, v in self.run.env.items() if is_secret_reference(v)},
        }
        return dict(msgspec.to_builtins(tables, enc_hook=float))

    def _fit_deadline(self, pod: Pod, wanted: datetime) -> None:
        """A pod that is cheaper than its catalogue said gets more hours for its money."""
        if self.launch.stop_at and (wanted - self.launch.stop_at).total_seconds() > 60:
            try:
                self.provider.move_deadline(pod.id, wanted)
                self.launch.stop_at = wanted
            except ProviderError as error:
                warn(f"The provider may stop {pod.id} before its budget is spent. {error}")

    def _first_that_fits(self, requests: Sequence[Request]) -> tuple[Request, Pod]:
        for request in requests:
            try:
                return request, self._create_once(request)
            except NoCapacityError as error:
                refusal = error
        tried = "; ".join(f"{request.gpu} on {request.place}" for request in requests)
        raise NoCapacityError(
            f"No pod was to be had. Tried: {tried}. Last answer: {refusal} "
            "Add more choices to --gpu, or try again later."
        )

    def _create_once(self, request: Request) -> Pod:
        for _ in range(CREATE_ATTEMPTS):
            if self._interrupted.is_set():
                raise InterruptedLaunchError("Interrupted before its pod was created.")
            try:
                return self.provider.create(request)
            except CreateUncertainError as error:
                self.was_uncertain, failure = True, error
            if pod := self._look_for_pod():
                return pod
        raise ProviderError(str(failure))

    def _look_for_pod(self) -> Pod | None:
        for pause_s in LOOK_AGAIN_AFTER_S:
            time.sleep(pause_s)
            if pods := self._namesakes():
                return pods[0]
            if state := self.records.state():  # a short job has come and gone
                return Pod(state.pod_id, self.launch.pod_name, "running")
        return None

    def _namesakes(self) -> list[Pod]:
        return [pod for pod in self.provider.pods() if pod.name == self.launch.pod_name]

    def _give_up(self, error: MayflyError) -> None:
        detail = str(error)
        if self.was_uncertain:
            self.cancel()
            detail += (
                f" A pod named {self.launch.pod_name} may exist all the same; it ends itself if "
                f"it starts. Make sure with `launcher down {self.run.run_id}`."
            )
        if isinstance(error, InterruptedLaunchError):
            self.end(Outcome("cancelled", "cancelled", detail))
        else:
            reason = "no_capacity" if isinstance(error, NoCapacityError) else "create_failed"
            self.end(Outcome("failed", reason, detail))


class InterruptedLaunchError(MayflyError):
    pass
