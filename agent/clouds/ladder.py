"""Turns the cloud's ways to end a pod into rungs, in the order in which to try them."""

from __future__ import annotations

import json
import shutil
import subprocess
from functools import partial

from agent.clouds import api
from agent.clouds.termination import Answer, Rung
from agent.core.records.pod_cloud import COMMAND, Effect, Way
from agent.core.records.pod_env import PodEnv


def ladder(pod: PodEnv, keep_disk: bool) -> list[Rung]:
    """entrypoint-self-terminate.sh arranges the same ways in the same order, in `end_pod`."""

    def rungs(ways: list[Way]) -> list[Rung]:
        return [rung for way in ways for rung in _rungs_of(way, pod)]

    if pod.nodes > 1:
        return rungs(pod.cloud.ways_to(Effect.DELETE_CLUSTER))
    terminate, stop = rungs(pod.cloud.ways_to(Effect.TERMINATE)), pod.cloud.ways_to(Effect.STOP)
    if keep_disk:
        return [*rungs(stop), *(rung._replace(loses_results=True) for rung in terminate)]
    return [*terminate, *(rung._replace(last_resort=True) for rung in rungs(stop[:1]))]


def _rungs_of(way: Way, pod: PodEnv) -> list[Rung]:
    """A request is one rung for each key. A command is one rung if the image has the program."""
    if way.method != COMMAND:
        return [
            Rung(f"{way.name}_with_{whose}", partial(_request, way, pod, key))
            for whose, key in pod.provider_keys.items()
        ]
    name, *arguments = _fill_in(way.target, pod).split()
    if not (program := shutil.which(name)):
        return []
    assignments = (word.partition("=") for word in _fill_in(way.body, pod).split())
    own_keys = {name: pod.get(name) for name in pod.cloud.key_variables if pod.get(name)}
    env = {**pod.without_keys, **own_keys, **{name: value for name, _, value in assignments}}
    return [Rung(way.name, partial(_run, [program, *arguments], env))]


def _request(way: Way, pod: PodEnv, key: str) -> Answer:
    found = ""
    if way.lookup_path:
        document = api.read(pod, _fill_in(way.lookup_path, pod))
        for name in way.lookup_field.split("."):
            document = document[name]
        found = str(document)
    body = json.loads(_fill_in(way.body, pod, found)) if way.body else None
    reply = api.send(way.method, pod.api + _fill_in(way.target, pod, found), key, body)
    if reply.status_code >= 500 or reply.status_code in (408, 409, 429):
        return Answer.UNAVAILABLE
    # Some APIs, such as RunPod's GraphQL and Vast's, report a refusal with status 200.
    said = reply.json() if reply.ok and reply.content else {}
    is_refused = not reply.ok or said.get("errors") or said.get("success") is False
    return Answer.REFUSED if is_refused else Answer.ACCEPTED


def _run(argv: list[str], env: dict[str, str]) -> Answer:
    done = subprocess.run(argv, env=env, capture_output=True, timeout=api.TIMEOUT_S, check=False)
    return Answer.REFUSED if done.returncode else Answer.ACCEPTED


def _fill_in(text: str, pod: PodEnv, found: str = "") -> str:
    return text.replace("{pod}", pod.pod_id).replace("{api}", pod.api).replace("{found}", found)
