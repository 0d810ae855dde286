"""What every provider offers."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Protocol

from agent.masking import MASK
from agent.pod_env import is_key
from launcher.config import Config

POD_PREFIX = "mayfly-"


@dataclass(frozen=True)
class Order:
    """A pod that is wanted, in no provider's terms."""

    name: str
    settings: Config
    env: dict[str, str] = field(repr=False)
    stop_at: datetime  # for providers that can enforce one


@dataclass(frozen=True)
class Request:
    """One way to fill an order. A dry run prints the body that a real run sends."""

    body: dict[str, Any] = field(repr=False)
    env_field: str = "env"
    gpu: str | None = None
    price_per_hour: float = 0
    keeps_disk: bool = False
    place: str = ""  # for people

    def masked(self, secrets: Collection[str]) -> dict[str, Any]:
        env = {
            name: MASK if is_key(name) or name in secrets else value
            for name, value in self.body[self.env_field].items()
        }
        return {**self.body, self.env_field: env}


@dataclass(frozen=True)
class Pod:
    """Never the provider's whole reply, which holds the pod's environment in clear."""

    id: str
    name: str
    state: Literal["starting", "running", "stopped"]
    price_per_hour: float = 0
    host: str | None = None
    port: int | None = None


class Provider(Protocol):
    """Safe to share between threads. What cannot be known is a ProviderError, never a guess."""

    site: str  # the one machine that can see these pods, or "" if any can

    def plan(self, order: Order) -> list[Request]:
        """Requests to try in turn. Changes nothing; ConfigError if the order cannot work."""

    def prepare(self, order: Order) -> None:
        """Make what the order's requests refer to. Plan again afterwards. Repeatable."""

    def create(self, request: Request) -> Pod:
        """Not repeatable. NoCapacityError or CreateUncertainError say what to do next."""

    def pods(self) -> list[Pod]:
        """This product's pods that exist, stopped ones too."""

    def get(self, pod_id: str) -> Pod | None:
        """None only when the provider says that the pod is gone."""

    def terminate(self, pod_id: str) -> None:
        """Ask for deletion, without waiting. A pod that is already gone is no error."""
