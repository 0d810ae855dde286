"""Vast.ai's OpenAPI document, corrected where Vast's own client shows it to be wrong."""

import yaml

from tests.support.api_spec import SPECS, ApiSpec

SPEC_FILE = SPECS / "vast.openapi.yaml"


def _load(text):
    spec = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    paths = spec["paths"] = {f"{path}/": operations for path, operations in spec["paths"].items()}

    create = _schema(paths["/api/v0/asks/{id}/"]["put"]["requestBody"])
    create["properties"] |= {
        "env": {"type": "object", "additionalProperties": {"type": "string"}},
        "client_id": {"const": "me"},
    }
    # A template can supply the image. A misspelt field would be dropped in silence.
    create |= {"required": [], "additionalProperties": False}

    search = _schema(paths["/api/v0/bundles/"]["post"]["requestBody"])["properties"]
    search["type"]["enum"].append("on-demand")
    search["order"]["items"] |= {n: search["order"].pop(n) for n in ("minItems", "maxItems")}

    # The list's rows are described as the client reads them, and a single one is the same row.
    listed = _schema(paths["/api/v1/instances/"]["get"]["responses"]["200"])
    row = listed["properties"]["instances"]["items"]
    row["properties"]["geolocation"]["type"] = ["string", "null"]
    shown = _schema(paths["/api/v0/instances/{id}/"]["get"]["responses"]["200"])
    shown["properties"]["instances"] = row | {"type": ["object", "null"]}
    return spec


def _schema(described):
    return described["content"]["application/json"]["schema"]


_SPEC = ApiSpec(SPEC_FILE, _load, undocumented_query={"owner"}, lists_every_error=False)
request_violations, reply_violations = _SPEC.request_violations, _SPEC.reply_violations
