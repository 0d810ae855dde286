"""Chooses an agent's role, once, when it starts."""

from __future__ import annotations

from agent.core.records import pod_env
from agent.core.records.run import Spec
from agent.pod.history import History
from agent.pod.services import PodServices
from agent.roles.guest import GuestRole
from agent.roles.keeper import KeeperRole
from agent.roles.member import MemberRole
from agent.roles.node import FirstNodeRole, OtherNodeRole
from agent.roles.shared import SharedRole
from agent.run.role import Role


def choose_role(pod: PodServices, history: History | None) -> Role:
    """`history` is None when the store could not be read."""
    if pod.env.is_member:
        return GuestRole(pod) if pod.env.get(pod_env.IS_GUEST) else MemberRole(pod)
    if history and history.is_of_another_pod:  # the nodes or members in the store are not its own
        return Role(pod)
    if pod.env.nodes > 1:
        return FirstNodeRole(pod, history) if pod.env.node == 0 else OtherNodeRole(pod, history)
    if history and isinstance(history.spec, Spec):
        if history.spec.members:
            return SharedRole(pod, history.records.store, history.spec)
        if history.spec.is_keeper:
            return KeeperRole(pod)
    return Role(pod)
