"""The records of one run. Each has one writer, since the store offers no locks."""

from __future__ import annotations

from datetime import datetime
from typing import Any, ClassVar

import msgspec

from agent.core import layout
from agent.core.codec import Record
from agent.core.placeholders import Command
from agent.core.records.keeping import Keeping
from agent.core.records.metrics_summary import Summary
from agent.core.records.model import LaunchRole, Phase, Reason, Status
from agent.core.records.provenance import Environment, GitState
from agent.core.store.base import Store, load, save

DEFAULT_MAX_FOUND_BYTES = 5 * 10**9
# Marks a spec with settings that an agent of format 1 would ignore, so that it refuses the run.
SPEC_FORMAT = 2
# Stands for the run in an outcome's detail. A result is stored with the id filled in, since a
# launcher of any version may show it.
RUN_PLACEHOLDER = "<RUN>"


def with_run_id(detail: str, run_id: str) -> str:
    """Fill in RUN_PLACEHOLDER. A group's name will do too, as the commands take either."""
    return detail.replace(RUN_PLACEHOLDER, run_id)


class Limits(msgspec.Struct, kw_only=True):
    """The limits that the agent enforces. Zero means that there is no such limit."""

    max_runtime_s: float = 0
    max_cost: float = 0
    stall_s: float = 0
    pull_timeout_s: float = 0
    setup_timeout_s: float = 0
    stop_grace_s: float
    keep_on_failure_s: float = 0
    max_restarts: int = 0
    keep_checkpoints: int = 0
    prune_past_bytes: int = 0  # numbered saves are all kept until they take this much room
    start_timeout_s: float = 0
    stop_on_nan: bool = False


class OutputRules(msgspec.Struct, kw_only=True):
    """What is saved besides {output} and {checkpoints}."""

    paths: list[str] = []
    exclude: list[str] = []
    max_bytes: int = DEFAULT_MAX_FOUND_BYTES


class Objective(msgspec.Struct, frozen=True):
    """What a group's runs are judged by. An empty field is left to the names of their metrics."""

    metric: str = ""
    goal: str = ""  # "min" or "max"


class Pruning(msgspec.Struct):
    """Successive halving, with rungs at `first`, `first` * `eta`, `first` * `eta`**2 and so on."""

    folder: str  # where the runs that compete leave their values
    lineage: str  # the name under which all attempts at this run do
    first: float
    eta: int


class PhaseStart(msgspec.Struct, frozen=True, array_like=True):
    name: str  # a Phase. Users' programs get this record, so it holds plain text.
    began_at: datetime


class Outcome(msgspec.Struct, frozen=True):
    """How a run ended, and why."""

    status: Status
    reason: Reason | None = None
    detail: str = ""  # a sentence for people, which may hold RUN_PLACEHOLDER
    exit_code: int | None = None

    @classmethod
    def failed(cls, reason: Reason, detail: str = "", exit_code: int | None = None) -> Outcome:
        return cls(Status.FAILED, reason, detail, exit_code)


class Download(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A file that the pod fetches from the web, as the launcher saw it."""

    url: str  # without credentials
    path: str
    size: int | None = None
    version: str = ""
    sha256: str = ""
    git_sha1: str = ""  # how a hub names its small files
    url_variable: str = ""  # holds the whole URL, when that has credentials
    token_variable: str = ""


class Archive(msgspec.Struct):
    """An input that the pod unpacks."""

    path: str
    to: str


class Resumes(msgspec.Struct):
    """The earlier run whose saves are restored."""

    run_id: str
    unproven: bool = False  # also use a last save that may be torn


class Member(msgspec.Struct):
    """One run in the spec of a shared pod."""

    run_id: str
    lineage: str = ""
    after: list[str] = []  # it starts when these runs of the same pod have ended


class RunInput(msgspec.Struct, frozen=True):
    """Another run's results, as an input."""

    run_id: str
    to: str


class OwnInputs(msgspec.Struct):
    """What a member pulls at its start, because not all the runs of its pod have it."""

    manifests: list[str]
    downloads: list[Download]
    archives: list[Archive]


class SshRequest(msgspec.Struct, kw_only=True):
    keys: list[str]
    members: list[str] = []  # the runs of a shared pod whose environments are wanted
    attempt: int = 1


class Spec(Record, kw_only=True):
    """What to run. The launcher writes it once."""

    NEWEST_FORMAT: ClassVar[int] = SPEC_FORMAT

    run_id: str
    model: str
    created_at: datetime
    command: Command
    requirements: str = ""  # a file of the project, which is installed before `setup`
    setup: Command | None = None
    env: dict[str, str] = {}
    secrets: list[str] = []  # names only
    manifests: list[str]  # code and inputs, laid over each other in the project directory
    downloads: list[Download] = []
    archives: list[Archive] = []
    limits: Limits
    resumes: Resumes | None = None
    params: dict[str, str] = {}
    interactive: bool = False  # no command: the pod is there for `launcher ssh`
    processes: int = 0  # on each node, under torchrun; 0 runs the command by itself
    nodes: int = 1
    members: list[Member] = []  # a shared pod's runs, which take the command's place
    lanes: int = 1  # how many of those runs work at the same time
    fail_fast: bool = False
    isolate: bool = False  # on a shared pod, the run works in a copy of its own
    strict: bool = False
    resume_args: str = ""
    outputs: OutputRules = msgspec.field(default_factory=OutputRules)
    left_out: list[str] = []  # paths of the project that the pod does not get; folders end with /
    after: list[str] = []  # runs that had not ended when this was written, and must succeed
    run_inputs: list[RunInput] = []  # of those runs. Any other run's are among the manifests.
    own_inputs: OwnInputs | None = None
    is_keeper: bool = False
    objective: Objective = Objective()
    pruning: Pruning | None = None
    metric_patterns: list[str] = []
    git: GitState | None = None  # of the code in the first manifest

    @property
    def may_take_guests(self) -> bool:
        """Whether its pod can outlast it, and so be there for `spawn --on`."""
        return self.nodes == 1 and bool(self.interactive or self.limits.keep_on_failure_s)


class Launch(Record, kw_only=True):
    """Where the run went. The launcher writes it before the pod exists, and again after."""

    project: str
    model: str
    provider: str
    site: str = ""  # the machine, for pods that only it can see
    pod_name: str
    created_at: datetime
    pod_id: str | None = None
    gpu: str | None = None
    price_per_hour: float | None = None
    keeps_disk: bool = False
    stop_at: datetime | None = None  # the provider's own deadline, if it took one
    held_until: datetime | None = None  # once `extend` has moved the end of a hold
    stops: list[tuple[datetime, datetime]] = []  # from and until when, once `start` has ended one
    start_timeout_s: float = 600
    lineage: str = ""  # the first run, if this one resumes another
    settings: dict[str, Any] = {}  # tables of launcher.toml as they applied, for `resume`
    name: str = ""  # the model and its parameters
    group: str = ""
    position: int = 0  # in its group
    params: dict[str, str] = {}
    job: str = ""  # a hash of what it runs, by which a repeated launch is recognised
    machine: str = ""  # the provider's id for the host, where it has one
    interruptible: bool = False
    nodes: int = 1
    members: list[str] = []  # for a shared pod, its runs
    shared_pod: str = ""  # for a member, the run whose record describes the pod
    lanes: int = 1
    is_guest: bool = False  # a member that `spawn --on` sent to the pod of another run
    guests: list[str] = []  # the runs that were sent to this one's pod; a copy of its wishes
    secret_marks: dict[str, str] = {}  # by which `spawn --on` tells that a secret has changed
    agent_format: int = 1  # of the launcher's own agent; the image may hold an older one
    ended: Outcome | None = None  # set when the launcher ended a run that wrote no result
    ended_at: datetime | None = None  # without `ended`: when a lost pod is taken to have gone
    place: str = ""  # where the pod was asked for, in words
    vram_gb: int = 0  # of each GPU
    follows: list[str] = []  # the earlier attempts at this run, the oldest first
    earlier_cost: float = 0  # of those attempts
    after: list[str] = []  # an attempt at each run that must succeed before this one starts
    objective: Objective = Objective()
    owner: str = ""  # who launched it
    command: Command | None = None  # with the model and the parameters filled in
    git: GitState | None = None  # as in the spec, which a list of runs does not read
    image: str = ""  # with its digest, where that is known
    is_keeper: bool = False
    keeping: Keeping | None = None  # set in a launch with retries, queued stages or a keeper
    retried_as: str = ""  # these three are copies of the run's wishes
    no_retry: bool = False
    note: str = ""

    @property
    def role(self) -> LaunchRole:
        return LaunchRole.of(
            has_members=bool(self.members),
            is_member=bool(self.shared_pod),
            nodes=self.nodes,
            is_keeper=self.is_keeper,
        )

    @property
    def is_queued(self) -> bool:
        return bool(self.keeping and self.keeping.is_queued and not self.ended)

    def pod_id_given(self, report: State | Result | None) -> str | None:
        """If one create has made two pods, the run's is the one that reports on it."""
        if report is None or self.role is LaunchRole.CLUSTER:  # a node's id is not its cluster's
            return self.pod_id
        return report.pod_id or self.pod_id

    def cost_until(self, moment: datetime) -> float | None:
        if self.price_per_hour is None:
            return None
        hours, since = 0.0, self.created_at
        for stopped_at, started_at in (*sorted(self.stops), (moment, moment)):
            hours += max(0, (min(stopped_at, moment) - since).total_seconds()) / 3600
            since = max(since, started_at)
        return round(self.price_per_hour * hours, 6)


class Control(Record, kw_only=True):
    """What the launcher asks of a live run. The agent reads it regularly."""

    cancel: bool = False
    max_runtime_s: float | None = None
    max_cost: float | None = None
    hold_until: datetime | None = None
    ssh: SshRequest | None = None
    successor: str = ""  # the run that has taken this one's place, and may need its stored files
    guests: list[str] = []  # runs to do on this one's pod, once it is held

    def applied_to(self, limits: Limits) -> Limits:
        return msgspec.structs.replace(
            limits,
            max_runtime_s=self.max_runtime_s or limits.max_runtime_s,
            max_cost=self.max_cost or limits.max_cost,
        )


class State(Record, kw_only=True):
    """The agent's heartbeat."""

    pod_id: str
    phase: Phase
    started_at: datetime
    heartbeat_at: datetime
    cost: float | None = None
    traffic_cost: float = 0  # the part of `cost` that is billed by the byte
    attempt: int = 1  # which start of the container this is
    job_started: bool = False
    command: Command | None = None  # as it was started
    progress: str = ""  # what the job showed last
    phases: list[PhaseStart] = []
    metrics: Summary | None = None
    outcome: Outcome | None = None  # known once the job has ended, while its results are saved
    warnings: list[str] | None = None  # None from an agent of format 1
    passing_warnings: list[str] = []  # those of them that a restart with the disk makes obsolete


class Result(Record, kw_only=True):
    """The agent writes it last: if it says that the outputs are complete, they are."""

    status: Status
    reason: Reason | None = None
    detail: str = ""
    exit_code: int | None = None
    outputs_complete: bool
    output_files: int = 0
    output_bytes: int = 0
    finished_at: datetime
    held_until: datetime | None = None
    attempts: int = 1
    pod_id: str = ""  # only of a rented pod, since only a cloud makes two pods from one create
    cost: float | None = None
    traffic_cost: float = 0  # the part of `cost` that is billed by the byte
    command: Command | None = None  # as it was started
    log_tail: list[str] = []
    checkpoint_files: int = 0
    warnings: list[str] | None = None  # None from an agent of format 1
    phases: list[PhaseStart] = []
    metrics: Summary | None = None
    # A pod with guests writes its result again, to change these two, `held_until` and
    # `traffic_cost`.
    unsaved_guest: str = ""  # the guest that works there, until its results are stored
    lent_s: float = 0  # how long guests have had the pod


class Ssh(Record, kw_only=True):
    """The agent's answer to a request for SSH."""

    request: SshRequest
    user: str = ""
    port: int = 0  # inside the pod
    host_key: str = ""
    error: str = ""


class Ending(Record, kw_only=True):
    """The ways in which the pod tried to end itself. If it is gone, the last one worked."""

    rungs: list[str] = []


class RunRecords:
    """One run's records in a store. A record that was never written reads as None."""

    def __init__(self, store: Store, run_id: str) -> None:
        self.store = store
        self.run_id = run_id

    def key(self, name: str) -> str:
        is_launchers = name in ("spec", "launch", "control")  # all the nodes share these
        return layout.record(self.run_id.partition("/")[0] if is_launchers else self.run_id, name)

    def spec(self) -> Spec | None:
        return load(self.store, self.key("spec"), Spec)

    def launch(self) -> Launch | None:
        return load(self.store, self.key("launch"), Launch)

    def control(self) -> Control | None:
        return load(self.store, self.key("control"), Control)

    def state(self) -> State | None:
        return load(self.store, self.key("state"), State)

    def result(self) -> Result | None:
        return load(self.store, self.key("result"), Result)

    def ssh(self) -> Ssh | None:
        return load(self.store, self.key("ssh"), Ssh)

    def ending(self) -> Ending | None:
        return load(self.store, self.key("ending"), Ending)

    def environment(self) -> Environment | None:
        return load(self.store, self.key("environment"), Environment)

    def write(
        self, record: Spec | Launch | Control | State | Result | Ssh | Ending | Environment
    ) -> None:
        save(self.store, self.key(type(record).__name__.lower()), record)
