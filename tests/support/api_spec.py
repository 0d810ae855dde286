"""Holds requests and replies to a provider's OpenAPI document, when that is beside the checkout."""

import contextlib
import functools
import json
import re

from jsonschema import Draft202012Validator

from tests.support.processes import REPOSITORY

SPECS = REPOSITORY.parent / "shared/specs"


class ApiSpec:
    def __init__(self, file, load, undocumented_query=(), lists_every_error=True):
        self._file, self._load = file, load
        self._undocumented_query = undocumented_query
        self._lists_every_error = lists_every_error

    @functools.cached_property
    def _document(self):
        return self._load(self._file.read_text())

    def request_violations(self, method, path, body, query=None):
        if not self._file.exists():
            return []
        if (operation := self._operation(method, path)) is None:
            return [f"{method} {path} is not in the spec"]
        in_body = self._body_violations(operation.get("requestBody"), body)
        return in_body + self._query_violations(operation, query or {})

    def reply_violations(self, method, path, status, body):
        if not self._file.exists() or (operation := self._operation(method, path)) is None:
            return []
        replies = operation["responses"]
        reply = replies.get(str(status), replies.get("default") if status >= 400 else None)
        if status >= 300 and not self._lists_every_error and "content" not in (reply or {}):
            return []
        if reply is None:
            return [f"{method} {path} never answers {status}"]
        return self._body_violations(self._resolve(reply), body)

    def _operation(self, method, path):
        for template, operations in self._document["paths"].items():
            if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path):
                return operations.get(method.lower())
        return None

    def _resolve(self, described):
        if "$ref" not in described:
            return described
        *_, kind, name = described["$ref"].split("/")
        return self._document["components"][kind][name]

    def _query_violations(self, operation, query):
        parameters = map(self._resolve, operation.get("parameters", []))
        schemas = {p["name"]: p["schema"] for p in parameters if p["in"] == "query"}
        wrong = []
        for name, values in query.items():
            if len(values) > 1:
                wrong.append(f"?{name} is repeated")
            elif name in schemas:
                errors = self._errors(schemas[name], _typed(values[0], schemas[name]))
                wrong += [f"?{name}: {error.message}" for error in errors]
            elif name not in self._undocumented_query:
                wrong.append(f"?{name} is not in the spec")
        return wrong

    def _body_violations(self, described, body):
        if not (content := (described or {}).get("content")):
            return [] if body is None else ["a body where the spec has none"]
        errors = self._errors(next(iter(content.values()))["schema"], body)
        return [f"{error.json_path}: {error.message}" for error in errors]

    def _errors(self, schema, value):
        whole = schema | {"components": self._document["components"]}
        return Draft202012Validator(whole).iter_errors(value)


def _typed(text, schema):
    if schema.get("type") == "array":
        return text.split(",")
    if schema.get("type") in ("integer", "number", "boolean"):
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return text
