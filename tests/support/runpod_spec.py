"""RunPod's OpenAPI document, with what the service has added since it was published."""

import json

from tests.support.api_spec import SPECS, ApiSpec

SPEC_FILE = SPECS / "runpod-v2.openapi.json"


def _load(text):
    spec = json.loads(text)
    string = {"type": "string"}
    strings = {"type": "array", "items": string}
    for name, added in {
        "CreatePodRequest": {"stopAt": string, "entrypoint": strings, "cmd": strings},
        "UpdatePodRequest": {"stopAt": string},
        "CreateClusterRequest": {"templateId": string, "entrypoint": strings, "cmd": strings},
    }.items():
        spec["components"]["schemas"][name]["allOf"][1]["properties"] |= added
    return spec


_SPEC = ApiSpec(SPEC_FILE, _load, undocumented_query={"cursor"})
request_violations, reply_violations = _SPEC.request_violations, _SPEC.reply_violations
