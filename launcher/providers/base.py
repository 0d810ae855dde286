"""What every provider offers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Protocol

from agent.core.masking import MASK
from agent.core.records.budget import allowance
from agent.core.records.model import PodState
from agent.core.records.pod_env import PodEnv
from launcher.project.schema import Config
from launcher.providers import long_values
from launcher.providers.offers import Offer

if TYPE_CHECKING:
    from launcher.image.cuda import GpuNeeds

POD_PREFIX = "mayfly-"
# The time that a working upload may take, on top of the time for which a failing one is retried.
UPLOAD_ALLOWANCE_S = 1800


@dataclass(frozen=True)
class Order:
    """A pod that is wanted, in no provider's terms."""

    name: str
    settings: Config
    env: dict[str, str] = field(repr=False)
    created_at: datetime
    new_settings: Sequence[str] = ()  # settings that an agent of format 1 would ignore
    gpu_needs: "GpuNeeds | None" = None  # if they were worked out at an earlier time

    def stop_at(self, price_per_hour: float) -> datetime:
        """Returns a deadline for the provider to enforce, well after the agent's own."""
        limits = self.settings.limits
        working_s = allowance(limits.for_agent(), price_per_hour).seconds
        ending_s = limits.stop_grace + limits.upload_timeout + UPLOAD_ALLOWANCE_S
        return self.created_at + timedelta(seconds=working_s + ending_s + limits.keep_on_failure)


@dataclass(frozen=True)
class Request:
    """One way to fill an order. A dry run prints the body that a real run sends."""

    provider: str
    body: dict[str, Any] = field(repr=False)
    env_field: str = "env"
    offer: Offer | None = None
    keeps_disk: bool = False
    place: str = ""  # where the pod would run, in words
    may_repeat: bool = True  # whether to send it again if its reply is lost and no pod shows
    loading_s: float = 0  # how long the host may load the image, unbilled, beside `start_timeout`
    has_old_agent: bool = False
    image_digest: str = ""  # what the image's tag stands for now, if that is known
    gpu_needs: "GpuNeeds | None" = None
    # Puts variables into the form that the provider takes. ConfigError if they pass its limits.
    fit: Callable[[dict[str, str]], dict[str, str]] = field(default=dict, compare=False, repr=False)

    @property
    def gpu(self) -> str | None:
        return self.offer.gpus if self.offer else None

    @property
    def image(self) -> str:
        """NAME:TAG@DIGEST, as far as that is known. A local pod has none."""
        name = str(self.body.get("image") or "")
        return f"{name}@{self.image_digest}" if self.image_digest and "@" not in name else name

    @property
    def price_per_hour(self) -> float:
        return self.offer.price_per_hour if self.offer else 0

    @property
    def variables(self) -> dict[str, str]:
        """What the pod will see, with every value whole."""
        return long_values.join(self.body[self.env_field])

    def with_variables(self, changes: Mapping[str, str]) -> "Request":
        """A copy with these variables set, or removed if empty. ConfigError if they do not fit."""
        changed = {**self.variables, **changes}
        env = {name: value for name, value in changed.items() if value or name not in changes}
        return replace(self, body={**self.body, self.env_field: self.fit(env)})

    def masked(self, secrets: Collection[str]) -> dict[str, Any]:
        pod = PodEnv(self.body[self.env_field])
        env = {
            name: MASK
            if pod.is_key(name) or name in secrets or name.startswith(long_values.PREFIX)
            else value
            for name, value in pod.variables.items()
        }
        login = {"image_login": MASK} if "image_login" in self.body else {}
        return {**self.body, self.env_field: env, **login}


@dataclass(frozen=True)
class Pod:
    """A pod as its provider reports it. The whole reply is never kept: it holds the pod's keys."""

    id: str
    name: str
    state: PodState
    price_per_hour: float = 0
    host: str | None = None
    port: int | None = None
    stop_at: datetime | None = field(default=None, compare=False)  # only as the provider tells it
    trouble: str = ""  # why it does not start, if the provider says
    message: str = field(default="", compare=False)  # the host's last word on it
    is_loading: bool = False  # its host fetches the image, and no GPU is billed meanwhile
    ssh_proxy: str | None = None  # an ssh:// address of the provider's, for an interactive shell


class Provider(Protocol):
    """Safe to share between threads. What cannot be known is a ProviderError, never a guess."""

    site: str  # the one machine that can see these pods, or "" if any can
    creates_at_once: int

    def plan(self, order: Order) -> list[Request]:
        """Requests to try in turn, or none if nothing is to be had now. Changes nothing.

        ConfigError if the order can never work.
        """

    def prepare(self, order: Order) -> None:
        """Make what the order's requests refer to. Plan again afterwards. Repeatable."""

    def create(self, request: Request) -> Pod:
        """Not repeatable. NoCapacityError or CreateUncertainError say what to do next."""

    def pods(self) -> list[Pod]:
        """This product's pods that exist, stopped ones too."""

    def get(self, pod_id: str) -> Pod | None:
        """None only when the provider says that the pod is gone."""

    def move_deadline(self, pod_id: str, stop_at: datetime) -> None:
        """Change the provider's deadline of a pod. ProviderError unless it confirms the change."""

    def start(self, pod_id: str) -> None:
        """Ask for a stopped pod to run again, without waiting. One that is up is no error.

        NoCapacityError if its GPU is taken. The pod then stays stopped, and will not start later.
        """

    def stop(self, pod_id: str) -> None:
        """End the GPU's billing, and keep the disk if the request said that it would be kept."""

    def terminate(self, pod_id: str) -> None:
        """Ask for deletion, without waiting. A pod that is already gone is no error."""


class ClusterProvider(Provider, Protocol):
    """Rents clusters. Each `Pod` that it returns is a whole cluster, except in `members`."""

    def members(self, cluster_id: str) -> dict[int, Pod]:
        """The cluster's nodes, by their rank."""


class SshProxyProvider(Provider, Protocol):
    """A provider whose pods have an `ssh_proxy`."""

    def register_ssh_key(self, key: str) -> None:
        """Let this public key through the proxy. Repeatable."""
