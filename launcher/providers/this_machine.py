"""What the providers have in common whose pods run on this machine."""

import abc
import socket
from datetime import datetime

from launcher.base.errors import ProviderError
from launcher.providers.base import Pod

STORE_MOUNT = "/mayfly-store"  # where a container has a store that is a directory


class ThisMachine(abc.ABC):
    site = socket.gethostname()
    kind: str

    @abc.abstractmethod
    def get(self, pod_id: str) -> Pod | None: ...

    @abc.abstractmethod
    def terminate(self, pod_id: str) -> None: ...

    def move_deadline(self, pod_id: str, stop_at: datetime) -> None:
        raise ProviderError(f"A {self.kind} pod has no deadline but its agent's.")

    def start(self, pod_id: str) -> None:
        if self.get(pod_id) is None:
            raise ProviderError(
                f"A {self.kind} pod that has ended is gone, and cannot be started again."
            )

    def stop(self, pod_id: str) -> None:
        """A pod's directory is on this machine, and stays until its results are saved."""
        self.terminate(pod_id)
