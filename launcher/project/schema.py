"""The shape of launcher.toml. docs/configuration.md describes each key."""

import math
import posixpath
import re
from typing import Annotated, Literal

import humanfriendly
import msgspec
import pytimeparse2

from agent.core.placeholders import Command
from agent.core.records import run as records
from agent.core.records.pod_env import DEFAULT_UPLOAD_TIMEOUT_S

MAX_DURATION_S = 365 * 24 * 3600
DEFAULT_HOLD = "30m"
DEFAULT_START_TIMEOUT_S = 20 * 60.0
# Unless keep_checkpoints is set, all numbered saves are kept up to this size, then the newest few.
SAVES_OF_A_LAUNCH_BYTES = 20 * 10**9
SAVES_KEPT = 3

Positive = Annotated[int, msgspec.Meta(ge=1)]
Amount = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Count = Annotated[int, msgspec.Meta(ge=0, le=1000)]


class Duration(float):
    """Seconds, written as 90, "45s", "20m" or "1h30m"."""

    @classmethod
    def parse(cls, value: object) -> "Duration":
        seconds = None
        if isinstance(value, int | float) and not isinstance(value, bool):
            seconds = value
        elif isinstance(value, str) and ":" not in value:  # 1:30 could be minutes or hours
            seconds = pytimeparse2.parse(value.strip())
        if not isinstance(seconds, int | float) or not math.isfinite(seconds):
            raise ValueError(f'{value!r} is not a duration. Write it like "90s", "20m" or "1h30m"')
        if not 0 <= seconds <= MAX_DURATION_S:
            raise ValueError(f"{value!r} is not between zero and a year")
        return cls(seconds)


class Size(int):
    """Bytes, written as "500MB" or "5 GB"."""

    @classmethod
    def parse(cls, value: object) -> "Size":
        # The library goes by a unit's first letter, and would take "5 minutes" for 5 MB.
        is_size = re.fullmatch(r"(?i)\d+(\.\d+)?\s*([kmgt]i?b|[kmgtb]|bytes)?", str(value).strip())
        size_bytes = humanfriendly.parse_size(str(value)) if is_size else -1
        is_bare = str(value).strip().replace(".", "").isdigit()
        lacks_its_unit = is_bare and 0 < float(str(value)) < 1000
        if not 0 <= size_bytes < 2**62 or lacks_its_unit:
            raise ValueError(f'{value!r} is not a size. Write it like "500MB" or "5GB"')
        return cls(size_bytes)


class Image(msgspec.Struct, kw_only=True):
    base: str = "ubuntu:24.04"
    repository: str | None = None
    reference: str | None = None
    registry_auth: str | None = None
    template: str | None = None


class PodSettings(msgspec.Struct, kw_only=True):
    provider: str | None = None  # the registry has the names, and a Project checks it against them
    gpu: list[str] = []
    gpu_count: Positive = 1
    cpus: Annotated[int, msgspec.Meta(ge=0, le=1024)] = 0  # in place of a GPU
    disk: Positive = 50
    cloud: Literal["secure", "community"] = "secure"
    data_center: list[str] = []
    volume: str | None = None
    volume_size: Annotated[int, msgspec.Meta(ge=10)] | None = None
    min_cuda: Annotated[str, msgspec.Meta(pattern=r"^\d+\.\d+$")] | None = None
    match_gpu: bool = True
    send_account_key: bool = False
    store_key: Literal["auto", "scoped", "full"] = "auto"
    ssh: bool = True
    gpus: Annotated[int, msgspec.Meta(ge=1, le=64)] | None = None  # for each run, under torchrun
    nodes: Annotated[int, msgspec.Meta(ge=1, le=250)] = 1
    min_vram: Amount | None = None
    max_price: Amount | None = None
    min_reliability: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    min_bandwidth: Annotated[float, msgspec.Meta(ge=0, le=1e6)] | None = None
    region: list[str] = []
    sort: Literal["price", "performance", "value"] | None = None
    interruptible: bool = False
    bid: Amount | None = None

    def __post_init__(self) -> None:
        self.interruptible |= self.bid is not None
        self.gpu_count = max(self.gpu_count, self.gpus or 1)

    @property
    def processes(self) -> int:
        """How many processes torchrun starts on each node, or 0 if the command runs without it."""
        return self.gpus or (self.gpu_count if self.nodes > 1 else 0)


class Group(msgspec.Struct, kw_only=True):
    pods: Positive | None = None
    budget: Amount | None = None
    fail_fast: bool = False
    isolate: bool = False
    keeper: bool = False
    metric: str | None = None
    goal: Literal["min", "max"] | None = None
    prune_after: Annotated[float, msgspec.Meta(gt=0, le=1e15)] | None = None
    prune_eta: Annotated[int, msgspec.Meta(ge=2, le=100)] = 3

    @property
    def objective(self) -> records.Objective:
        return records.Objective((self.metric or "").strip(), self.goal or "")


class OutputSettings(msgspec.Struct, kw_only=True):
    paths: list[str] = []
    exclude: list[str] = []
    max_size: Size | None = None

    def for_agent(self) -> records.OutputRules:
        most = records.DEFAULT_MAX_FOUND_BYTES if self.max_size is None else int(self.max_size)
        paths = [path.strip() for path in self.paths]
        return records.OutputRules(paths=paths, exclude=self.exclude, max_bytes=most)


class MetricSettings(msgspec.Struct, kw_only=True):
    patterns: list[str] = []

    def __post_init__(self) -> None:
        for pattern in self.patterns:
            try:
                names = re.compile(pattern).groupindex
            except re.error as error:
                raise ValueError(f"{pattern!r} is no regular expression: {error}") from None
            if re.search(r"(?<!\\)\)[*+{]", pattern):  # matching could take for ever
                raise ValueError(f"{pattern!r} repeats a group. Repeat a class, such as [\\d.]+")
            if not names:
                raise ValueError(f"{pattern!r} names no metric. Write a group as (?P<name>\\S+)")


class DataInput(msgspec.Struct, kw_only=True):
    """A plain string in the file stands for `from` alone."""

    source: str = msgspec.field(name="from")
    to: str | None = None
    unpack: bool = False
    sha256: str | None = None

    @property
    def run(self) -> str | None:
        """NAME, if the input is `run:NAME`."""
        found = re.fullmatch(r"(?is)run:(?://)?(.*)", self.source.strip())
        return found[1].strip() if found else None


class Inputs(msgspec.Struct, kw_only=True):
    binaries: list[str] = []
    data: list[DataInput] = []
    plain: bool = False

    @property
    def of_runs(self) -> list[DataInput]:
        return [item for item in self.data if item.run is not None]

    @property
    def without_runs(self) -> "Inputs":
        return msgspec.structs.replace(self, data=[item for item in self.data if item.run is None])


class LimitSettings(msgspec.Struct, kw_only=True):
    max_runtime: Duration | None = None
    max_cost: Amount | None = None
    stall: Duration = Duration(1800)
    start_timeout: Duration | None = None  # if unset, a host that bills no GPU yet gets longer
    pull_timeout: Duration = Duration(4 * 3600)
    setup_timeout: Duration = Duration(2 * 3600)
    stop_grace: Duration = Duration(30)
    upload_timeout: Duration = Duration(DEFAULT_UPLOAD_TIMEOUT_S)
    keep_on_failure: Duration = Duration(0)
    max_restarts: Count = 2
    max_replacements: Count = 2
    retries: Count = 0
    keep_checkpoints: Count | None = None
    wait_for_capacity: Duration = Duration(0)
    expected_duration: Duration | None = None
    stop_on_nan: bool = False

    def __post_init__(self) -> None:
        for name in ("max_runtime", "start_timeout", "pull_timeout", "setup_timeout"):
            if getattr(self, name) == 0:
                raise ValueError(f"{name} must be more than zero")

    @property
    def start_timeout_s(self) -> float:
        return float(self.start_timeout or DEFAULT_START_TIMEOUT_S)

    def for_agent(self, disks: int = 1) -> records.Limits:
        """`disks` share the room for saves: one for each run of the launch, and each node."""
        keep = self.keep_checkpoints
        return records.Limits(
            max_runtime_s=float(self.max_runtime or 0),
            max_cost=self.max_cost or 0,
            stall_s=float(self.stall),
            pull_timeout_s=float(self.pull_timeout),
            setup_timeout_s=float(self.setup_timeout),
            stop_grace_s=float(self.stop_grace),
            keep_on_failure_s=float(self.keep_on_failure),
            max_restarts=self.max_restarts,
            keep_checkpoints=SAVES_KEPT if keep is None else keep,
            prune_past_bytes=SAVES_OF_A_LAUNCH_BYTES // disks if keep is None else 0,
            start_timeout_s=self.start_timeout_s,
            stop_on_nan=self.stop_on_nan,
        )


class JobSettings(msgspec.Struct, kw_only=True):
    """What [models.NAME] can override."""

    command: Command | None = None
    requirements: str | None = None
    setup: Command | None = None
    resume_args: Command | None = None
    strict: bool = False
    after: list[str] = []
    secrets: list[str] = []
    env: dict[str, str] = {}
    pod: PodSettings = msgspec.field(default_factory=PodSettings)
    inputs: Inputs = msgspec.field(default_factory=Inputs)
    outputs: OutputSettings = msgspec.field(default_factory=OutputSettings)
    metrics: MetricSettings = msgspec.field(default_factory=MetricSettings)
    limits: LimitSettings = msgspec.field(default_factory=LimitSettings)

    def __post_init__(self) -> None:
        if written := (self.requirements or "").strip().replace("\\", "/"):
            written = posixpath.normpath(written)
            if re.match(r"/|~|\.\.(/|$)|\w+:", written):
                raise ValueError("`requirements` must name a file within the project")
        self.requirements = written or None


class Config(JobSettings, kw_only=True):
    name: str | None = None
    store: str | None = None
    webhook: str | None = None
    webhook_format: Literal["slack", "discord", "ntfy", "json"] | None = None
    exclude: list[str] = []
    image: Image = msgspec.field(default_factory=Image)
    group: Group = msgspec.field(default_factory=Group)
    models: dict[str, JobSettings] = {}
