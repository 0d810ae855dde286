"""What a RunPod pod asks of RunPod. entrypoint-self-terminate.sh has the same ladder."""

from __future__ import annotations

import shutil
import subprocess
from functools import partial

import requests

from agent import USER_AGENT, pod_env
from agent.pod_env import PodEnv
from agent.termination import Answer, Rung

TIMEOUT_S = 15
_TERMINATE = "mutation($id: String!) { podTerminate(input: {podId: $id}) }"
_STOP = "mutation($id: String!) { podStop(input: {podId: $id}) { id } }"


def own_price(pod: PodEnv) -> float | None:
    url = f"{_origin(pod)}/v2/pods/{pod.pod_id}"
    reply = requests.get(url, headers=_headers(pod.get("RUNPOD_API_KEY")), timeout=TIMEOUT_S)
    return float(reply.json()["cost"]) if reply.ok else None


def ladder(pod: PodEnv, keep_disk: bool) -> list[Rung]:
    origin = _origin(pod)
    pod_url, graphql_url = f"{origin}/v2/pods/{pod.pod_id}", f"{origin}/graphql"
    keys = {"pod_key": pod.get("RUNPOD_API_KEY"), "account_key": pod.get(pod_env.ACCOUNT_KEY)}
    keys = {whose: key for whose, key in keys.items() if key}

    def rungs(name: str, method: str, url: str, body: object = None) -> list[Rung]:
        return [
            Rung(f"{name}_with_{whose}", partial(_call, method, url, key, body))
            for whose, key in keys.items()
        ]

    def graphql(name: str, query: str) -> list[Rung]:
        return rungs(name, "POST", graphql_url, {"query": query, "variables": {"id": pod.pod_id}})

    def runpodctl(verb: str) -> list[Rung]:
        program = shutil.which("runpodctl")
        env = {**pod.variables, "RUNPOD_GRAPHQL_URL": graphql_url}
        argv = [program or "", verb, "pod", pod.pod_id]
        return [Rung(f"runpodctl_{verb}", partial(_execute, argv, env))] if program else []

    stop = rungs("stop", "POST", f"{pod_url}/action", {"action": "stop"})
    terminate = [
        *rungs("delete", "DELETE", pod_url),
        *graphql("graphql_terminate", _TERMINATE),
        *runpodctl("remove"),
    ]
    if keep_disk:
        stop += [*graphql("graphql_stop", _STOP), *runpodctl("stop")]
        return [*stop, *(rung._replace(loses_results=True) for rung in terminate)]
    return [*terminate, *(rung._replace(last_resort=True) for rung in stop)]


def _origin(pod: PodEnv) -> str:
    return pod.get(pod_env.RUNPOD_API, pod_env.DEFAULT_RUNPOD_API).rstrip("/")


def _headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}", "User-Agent": USER_AGENT}


def _call(method: str, url: str, key: str, body: object) -> Answer:
    reply = requests.request(method, url, headers=_headers(key), json=body, timeout=TIMEOUT_S)
    if reply.status_code >= 500 or reply.status_code in (408, 409, 429):
        return Answer.UNAVAILABLE
    # GraphQL reports a refusal with status 200.
    if not reply.ok or (url.endswith("/graphql") and reply.json().get("errors")):
        return Answer.REFUSED
    return Answer.ACCEPTED


def _execute(argv: list[str], env: dict[str, str]) -> Answer:
    done = subprocess.run(argv, env=env, capture_output=True, timeout=TIMEOUT_S, check=False)
    return Answer.REFUSED if done.returncode else Answer.ACCEPTED
