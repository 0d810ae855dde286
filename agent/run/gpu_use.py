"""Warns of a job that trains on the CPU while its GPU is paid for."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from functools import cache

import structlog

from agent.core.records import pod_env
from agent.core.records.run import Spec
from agent.guards.gpu import GpuMeter
from agent.pod.services import PodServices
from agent.pod.webhook import alert
from agent.runtime.run_warnings import UNUSED_GPU_TOPIC
from agent.sync.notices import Warn

log = structlog.get_logger()

PATIENCE_S = 300.0
LOOK_EVERY_S = 1.0
# An idle card shows a few megabytes, and the smallest CUDA context takes about a hundred.
IDLE_BYTES = 32 * 2**20


@contextlib.contextmanager
def watching_gpu_use(pod: PodServices, spec: Spec, warn: Warn) -> Iterator[None]:
    """Encloses the command. A pod for `launcher up` may idle for as long as its user likes."""
    over = threading.Event()
    if (pod.env.is_rented or pod.env.get(pod_env.GPUS)) and not spec.interactive:
        watch = _Watch(pod, spec, warn, over)
        pod.scheduler.repeat("gpu_use", watch.look, LOOK_EVERY_S, over)
    try:
        yield
    finally:
        over.set()


class _Watch:
    """Memory on any GPU of the pod counts, whoever holds it.

    NVML names processes by the host's ids and may number the GPUs unlike CUDA, so it cannot say
    which memory is this job's.
    """

    def __init__(self, pod: PodServices, spec: Spec, warn: Warn, over: threading.Event) -> None:
        self._pod, self._spec, self._warn, self._over = pod, spec, warn, over
        self._meter = cache(GpuMeter)  # made in the watch's thread, because loading NVML can hang
        self._began = pod.clock.monotonic()
        self._has_warned = False

    def look(self) -> None:
        allocated = self._meter().allocated_bytes()
        if allocated is not None and allocated > IDLE_BYTES:
            self._over.set()
            if self._has_warned:
                log.info("gpu_in_use", warning="withdrawn")
                self._warn(UNUSED_GPU_TOPIC, "")
        elif allocated is None:  # the job may be using it unseen, so the count starts again
            self._began = self._pod.clock.monotonic()
        elif not self._has_warned and self._pod.clock.monotonic() - self._began >= PATIENCE_S:
            self._has_warned = True
            self._tell()

    def _tell(self) -> None:
        pod = self._pod
        sentence = (
            f"The job used no GPU memory in {PATIENCE_S / 60:g} minutes of training, so it may be "
            "running on the CPU at the GPU's price. See whether the log says that CUDA is not "
            "available: a torch that is newer than the host's driver needs [pod] min_cuda. "
            f"`launcher down {pod.env.run_id}` saves the run and ends it."
        )
        self._warn(UNUSED_GPU_TOPIC, sentence)
        # Node 0 speaks for a cluster. The mark keeps a restarted agent from sending it again.
        if pod.env.node == 0 and not (mark := pod.workspace.root / "gpu-alert-sent").exists():
            with contextlib.suppress(OSError):
                mark.touch()
            alert(pod, self._spec, sentence)
