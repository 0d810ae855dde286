"""What a RunPod pod asks of RunPod. entrypoint-self-terminate.sh has the same ladder."""

from __future__ import annotations

import shutil
import subprocess
from functools import partial
from typing import Any

from agent.clouds.termination import TIMEOUT_S, Answer, Rung, arrange, ask_api, send, with_each_key
from agent.core.records import pod_env
from agent.core.records.pod_env import PodEnv

_TERMINATE = "mutation($id: String!) { podTerminate(input: {podId: $id}) }"
_STOP = "mutation($id: String!) { podStop(input: {podId: $id}) { id } }"


def own_price(pod: PodEnv) -> float:
    return float(_get(pod, _pod_url(pod))["cost"])


def nodes_that_are_down(pod: PodEnv) -> set[int]:
    members = _get(pod, f"{_cluster_url(pod)}/pods")["pods"]
    up = (m for m in members if m["status"] not in ("EXITED", "ERROR", "TERMINATED"))
    ranks = {member["cluster"]["rank"] for member in up}
    return set() if None in ranks else set(range(pod.nodes)) - ranks


def ladder(pod: PodEnv, keep_disk: bool) -> list[Rung]:
    pod_url, graphql_url = _pod_url(pod), f"{_origin(pod)}/graphql"

    def graphql(name: str, query: str) -> list[Rung]:
        body = {"query": query, "variables": {"id": pod.pod_id}}
        return with_each_key(pod, name, "POST", graphql_url, body)

    def runpodctl(verb: str) -> list[Rung]:
        program = shutil.which("runpodctl")
        env = {**pod.variables, "RUNPOD_GRAPHQL_URL": graphql_url}
        argv = [program or "", verb, "pod", pod.pod_id]
        return [Rung(f"runpodctl_{verb}", partial(_execute, argv, env))] if program else []

    if pod.nodes > 1:  # a member cannot be deleted as a pod
        return [
            Rung(f"delete_cluster_with_{whose}", partial(_delete_cluster, pod, key))
            for whose, key in pod.provider_keys.items()
        ]
    stop = with_each_key(pod, "stop", "POST", f"{pod_url}/action", {"action": "stop"})
    if keep_disk:
        stop += [*graphql("graphql_stop", _STOP), *runpodctl("stop")]
    terminate = [
        *with_each_key(pod, "delete", "DELETE", pod_url),
        *graphql("graphql_terminate", _TERMINATE),
        *runpodctl("remove"),
    ]
    return arrange(terminate, stop, keep_disk)


def _origin(pod: PodEnv) -> str:
    return pod.get(pod_env.RUNPOD_API, pod_env.DEFAULT_RUNPOD_API).rstrip("/")


def _pod_url(pod: PodEnv) -> str:
    return f"{_origin(pod)}/v2/pods/{pod.pod_id}"


def _cluster_url(pod: PodEnv) -> str:
    return f"{_origin(pod)}/v2/clusters/{_get(pod, _pod_url(pod))['cluster']['id']}"


def _get(pod: PodEnv, url: str) -> Any:
    reply = send("GET", url, pod.get(pod_env.ACCOUNT_KEY) or pod.get("RUNPOD_API_KEY"))
    reply.raise_for_status()
    return reply.json()


def _delete_cluster(pod: PodEnv, key: str) -> Answer:
    return ask_api("DELETE", _cluster_url(pod), key)


def _execute(argv: list[str], env: dict[str, str]) -> Answer:
    done = subprocess.run(argv, env=env, capture_output=True, timeout=TIMEOUT_S, check=False)
    return Answer.REFUSED if done.returncode else Answer.ACCEPTED
