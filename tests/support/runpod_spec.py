"""Holds requests and replies to RunPod's OpenAPI document, when that is beside the checkout."""

import functools
import json
import re

from jsonschema import Draft202012Validator

from tests.support.processes import REPOSITORY

SPEC_FILE = REPOSITORY.parent / "shared/specs/runpod-v2.openapi.json"


@functools.cache
def _spec():
    spec = json.loads(SPEC_FILE.read_text())
    schemas, strings = spec["components"]["schemas"], {"type": "array", "items": {"type": "string"}}
    # What the service has added since the document was published.
    stop_at = {"stopAt": {"type": "string"}}
    schemas["CreatePodRequest"]["allOf"][1]["properties"] |= stop_at
    schemas["CreatePodRequest"]["allOf"][1]["properties"] |= {"entrypoint": strings, "cmd": strings}
    schemas["UpdatePodRequest"]["allOf"][1]["properties"] |= stop_at
    return spec


def request_violations(method, path, body):
    if not SPEC_FILE.exists():
        return []
    if (operation := _operation(method, path)) is None:
        return [f"{method} {path} is not in the spec"]
    return _violations(operation.get("requestBody"), body)


def reply_violations(method, path, status, body):
    if not SPEC_FILE.exists() or (operation := _operation(method, path)) is None:
        return []
    replies = operation["responses"]
    if (reply := replies.get(str(status), replies["default"] if status >= 400 else None)) is None:
        return [f"{method} {path} never answers {status}"]
    if "$ref" in reply:
        reply = _spec()["components"]["responses"][reply["$ref"].rpartition("/")[2]]
    return _violations(reply, body)


def _operation(method, path):
    for template, operations in _spec()["paths"].items():
        if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path):
            return operations.get(method.lower())
    return None


def _violations(described, body):
    if not (content := (described or {}).get("content")):
        return [] if body is None else ["a body where the spec has none"]
    schema = next(iter(content.values()))["schema"] | {"components": _spec()["components"]}
    return [f"{e.json_path}: {e.message}" for e in Draft202012Validator(schema).iter_errors(body)]
