"""A run as it is planned, from which come its order for a provider and its spec for the agent."""

import itertools
import math
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from agent.core import layout
from agent.core.clock import SYSTEM_CLOCK, Clock
from agent.core.codec import FORMAT
from agent.core.hidden_secrets import has_hidden_secrets
from agent.core.placeholders import Command
from agent.core.records import pod_env
from agent.core.records.keeping import Keeping
from agent.core.records.provenance import GitState
from agent.core.records.run import (
    SPEC_FORMAT,
    Archive,
    Download,
    Launch,
    Member,
    OwnInputs,
    Pruning,
    Resumes,
    RunInput,
    Spec,
)
from agent.core.transfer.hashing import hash_bytes
from launcher.image.cuda import GpuNeeds
from launcher.launch.command_checks import (
    as_shell_text,
    has_resume_args_placeholder,
)
from launcher.launch.parameters import is_compound
from launcher.launch.sweeps import name_of
from launcher.project.schema import Config, LimitSettings, OutputSettings
from launcher.providers.base import POD_PREFIX, Order

MAX_ABOUT_CHARACTERS = 256  # a longer value would reach Vast in pieces, which old images refuse


class RunFiles(NamedTuple):
    manifests: list[str]
    downloads: list[Download]
    archives: list[Archive]
    left_out: list[str]

    def after_pod(self, of_pod: "RunFiles") -> OwnInputs:
        """Those that are left to pull, once the pod has pulled its own."""
        manifests = self.manifests[len(of_pod.manifests) :]
        if (self.downloads, self.archives) == (of_pod.downloads, of_pod.archives):
            return OwnInputs(manifests, [], [])
        return OwnInputs(manifests, self.downloads, self.archives)


def common_files(each: Sequence[RunFiles]) -> RunFiles:
    """What a pod pulls for all its runs. They have the same code, which is the first manifest."""
    first = each[0]
    if all(files == first for files in each):
        return first
    rows = zip(*(files.manifests for files in each), strict=False)
    manifests = [row[0] for row in itertools.takewhile(lambda row: len({*row}) == 1, rows)]
    # An archive may be a file of the second manifest, that of the inputs.
    can_unpack = len(manifests) > 1 or not first.archives
    if can_unpack and all(files[1:3] == first[1:3] for files in each):
        return first._replace(manifests=manifests)
    return RunFiles(manifests[:1], [], [], first.left_out)


@dataclass(frozen=True)
class PlannedRun:
    run_id: str
    model: str
    provider: str
    command: Command
    settings: Config
    env: dict[str, str] = field(repr=False)  # for the pod, keys included
    resumes: Resumes | None = None
    params: dict[str, str] = field(default_factory=dict)
    group: str = ""
    position: int = 0
    interactive: bool = False
    members: tuple["PlannedRun", ...] = ()  # set for the run that looks after a shared pod
    budget: float | None = None  # its share of the group's budget
    cost_limit: float | None = None  # this pod's `max_cost`, once starts and endings are paid for
    out_of: int = 1  # the number of runs in its launch
    resumes_found_saves: bool = False
    follows: tuple[str, ...] = ()  # the earlier attempts at it, the oldest first
    earlier_cost: float = 0  # of those attempts
    project: str = ""
    # The runs that must succeed first, and their results. None leaves both to the settings.
    after: tuple[str, ...] | None = None
    run_inputs: tuple[RunInput, ...] = ()
    waits_for: frozenset[str] = frozenset()  # those runs that have not ended
    keeping: Keeping | None = None
    queued: Launch | None = None  # its record, if a keeper is taking it from the queue
    is_keeper: bool = False
    git: GitState | None = None  # of its code

    @property
    def name(self) -> str:
        return name_of(self.model, self.params)

    @property
    def runs(self) -> tuple["PlannedRun", ...]:
        """The runs that this pod does: a shared pod's members, or else the run itself."""
        return self.members or (self,)

    @property
    def awaited(self) -> set[str]:
        """The runs on other pods that must end before this pod is rented."""
        return {i for run in self.runs for i in run.waits_for} - {run.run_id for run in self.runs}

    @property
    def limits(self) -> LimitSettings:
        limits = self.settings.limits
        amounts = limits.max_cost, self.budget, self.cost_limit
        return replace(limits, max_cost=min(filter(None, amounts), default=None))

    @property
    def lanes(self) -> int:
        """How many members of a shared pod run at the same time."""
        pod = self.settings.pod
        return max(1, min(len(self.members), pod.gpu_count // (pod.gpus or 1)))

    @property
    def pruning(self) -> Pruning | None:
        """Runs compete if they are of one stage of one group, and are judged alike."""
        rules = self.settings.group
        if not rules.prune_after or self.members or self.is_keeper or self.interactive:
            return None
        terms = sorted(self.settings.after), rules.objective, rules.prune_after, rules.prune_eta
        contest = hash_bytes(msgspec.json.encode(terms))[:12]
        folder = f"{layout.rungs(self.project, self.group)}/{contest}"
        lineage = self.env.get(pod_env.LINEAGE) or self.run_id
        return Pruning(folder, lineage, rules.prune_after, rules.prune_eta)

    @property
    def job(self) -> str:
        """A hash of the work that the run does, which leaves out its pod and its limits."""
        settings = self.settings
        work = (self.name, self.command, settings.setup, settings.env)
        return hash_bytes(f"{work!r}{settings.requirements or ''}".encode())

    @property
    def new_settings(self) -> list[str]:
        """The settings of this run, and of its members, that an agent of format 1 would ignore."""
        settings = self.settings
        has_placeholder = has_resume_args_placeholder(self.command, self.params)
        asked = {
            "resume_args": settings.resume_args or has_placeholder,
            "requirements": settings.requirements,
            "strict": settings.strict,
            "[outputs]": settings.outputs != OutputSettings(),
            "isolate": self.members and settings.group.isolate,
            "prune_after": settings.group.prune_after,
            "[metrics]": settings.metrics.patterns,
            "a parameter with a dot or a hyphen in its name": any(map(is_compound, self.params)),
            "`after` on a shared pod": any(member.after for member in self.members),
            "saves outside {checkpoints}": self.resumes_found_saves,
            "a secret's value in the command (write '$NAME' in its place)": has_hidden_secrets(
                self.command, settings.setup, settings.resume_args, settings.env, self.params
            ),
        }
        own = [name for name, is_asked in asked.items() if is_asked]
        return list(dict.fromkeys(own + [name for m in self.members for name in m.new_settings]))

    def order(self, created_at: datetime) -> Order:
        name = POD_PREFIX + self.run_id
        identity = {pod_env.RUN_ID: self.run_id, pod_env.POD_NAME: name}
        if pod_env.WEBHOOK in self.env:
            about = quote(f"{self.group}/{self.project}", errors="replace")
            identity[pod_env.WEBHOOK_ABOUT] = about[:MAX_ABOUT_CHARACTERS]
        settings = replace(self.settings, limits=self.limits)
        needs = None
        if self.keeping and self.keeping.gpu_needs:
            cuda, least, below, source = self.keeping.gpu_needs
            needs = GpuNeeds(cuda, least, below or math.inf, source)
        return Order(name, settings, identity | self.env, created_at, self.new_settings, needs)

    def spec(self, created_at: datetime, files: RunFiles, own: OwnInputs | None = None) -> Spec:
        settings = self.settings
        return Spec(
            format=SPEC_FORMAT if self.new_settings else FORMAT,
            run_id=self.run_id,
            model=self.model,
            created_at=created_at,
            command=self.command,
            requirements=settings.requirements or "",
            setup=settings.setup,
            env=settings.env,
            secrets=settings.secrets,
            manifests=files.manifests,
            downloads=files.downloads,
            archives=files.archives,
            limits=self.limits.for_agent(disks=self.out_of * settings.pod.nodes),
            resumes=self.resumes,
            params=self.params,
            interactive=self.interactive,
            processes=settings.pod.processes,
            nodes=settings.pod.nodes,
            members=[
                Member(m.run_id, m.env.get(pod_env.LINEAGE, ""), sorted(m.waits_for))
                for m in self.members
            ],
            lanes=self.lanes,
            fail_fast=settings.group.fail_fast,
            isolate=settings.group.isolate,
            strict=settings.strict,
            resume_args=as_shell_text(settings.resume_args),
            outputs=settings.outputs.for_agent(),
            left_out=files.left_out,
            after=sorted(self.waits_for),
            run_inputs=[each for each in self.run_inputs if each.run_id in self.waits_for],
            own_inputs=own,
            is_keeper=self.is_keeper,
            objective=settings.group.objective,
            pruning=self.pruning,
            metric_patterns=settings.metrics.patterns,
            git=self.git,
        )


FilesOf = Callable[[PlannedRun], RunFiles]


def new_run_id(name: str, clock: Clock = SYSTEM_CLOCK) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower())[:32].strip("-") or "run"
    return f"{clock.now():%Y%m%d-%H%M%S}-{slug}-{secrets.token_hex(3)}"
