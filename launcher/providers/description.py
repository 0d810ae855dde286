"""The description of a cloud. Each cloud's folder has one, as `CLOUD` in its `__init__.py`."""

import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from agent.core.records import pod_env
from agent.core.records.pod_cloud import PodCloud
from launcher.project.project import Project
from launcher.project.schema import PodSettings


@dataclass(frozen=True, kw_only=True)
class Cloud:
    """Everything that the rest of Mayfly knows about one cloud.

    Every command loads the descriptions, so they name their code as "module:attribute", which is
    imported only when it is used.
    """

    title: str  # the cloud's name in messages
    pod: PodCloud  # the part that travels to each pod
    provider: str  # a CloudProvider class, which is called with a Project and a Clock
    key_variable: str  # holds the account's key on the user's machine
    key_help: str  # where the user gets a key; `init` writes this above the variable
    key_finder: str | None = None  # a function of the Project, for a key that is not in a variable

    # What only some clouds can do.
    cluster_provider: str | None = None  # a ClusterProvider class
    volume_mount: str | None = None  # where a network volume appears in a pod
    disk_gb_per_cpu: int = 0  # the most, where it rents pods with no GPU
    takes_bids: bool = False
    has_data_centers: bool = False
    has_deadline: bool = False  # it can stop a pod at a time that is given at its creation
    tells_credit: bool = False
    template_id: re.Pattern[str] | None = None  # a template of this form can only be this cloud's
    secret_reference: re.Pattern[str] | None = None  # the cloud fills these in with its own secrets
    reserved_prefix: str | None = None  # of variables that a job's secrets may not use
    floors: Mapping[str, float] = field(default_factory=dict)  # defaults for filters of [pod]
    retiring_ways: tuple[str, ...] = ()  # names of ways to end a pod that the cloud will withdraw
    known_to_old_agents: bool = False  # an agent of format 1 can end its pod here

    @property
    def name(self) -> str:
        return self.pod.name

    @property
    def key_variables(self) -> frozenset[str]:
        return self.pod.key_variables | {self.key_variable}

    def floors_for(self, pod: PodSettings) -> dict[str, float]:
        """Returns the defaults for those filters that the user has not set."""
        return {name: least for name, least in self.floors.items() if getattr(pod, name) is None}

    def find_key(self, project: Project) -> str:
        """Returns the account's key, or "" if the user has none."""
        if key := project.variable(self.key_variable):
            return key
        return str(pkgutil.resolve_name(self.key_finder)(project)) if self.key_finder else ""

    def api_origin(self, project: Project) -> str:
        return project.variable(self.pod.api_variable).rstrip("/") or self.pod.default_api

    def pod_variables(self, api_origin: str, piece_characters: int = 30_000) -> dict[str, str]:
        """Every request for a pod must carry these, or the pod cannot end itself."""
        variables = {pod_env.PROVIDER: self.name, **self.pod.to_variables(piece_characters)}
        if api_origin != self.pod.default_api:
            variables[self.pod.api_variable] = api_origin
        return variables
