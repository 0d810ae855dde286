"""Inputs' URLs that hold credentials. They are never stored, so a keeper must be given them."""

import json
import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from agent.core.records import pod_env
from agent.core.records.run import Spec
from agent.core.transfer.hashing import hash_bytes
from launcher.base.errors import ConfigError
from launcher.project.project import Project
from launcher.project.schema import DataInput


def has_credentials(item: DataInput) -> bool:
    """Whether a URL has a user name or a query, since any query may be a signature."""
    return bool(re.match(r"(?i)\s*https?://([^/]*@|.*\?)", item.source))


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def signed_urls(project: Project, model: str) -> dict[str, str]:
    """Those of one model, by the variables in which its pod gets them."""
    if given := project.variables.get(_variable_of(model)):
        return dict(json.loads(given))
    items = filter(has_credentials, project.settings(model=model).inputs.data)
    return {f"{pod_env.SIGNED_URL}{n}": item.source.strip() for n, item in enumerate(items, 1)}


def signed_urls_for(project: Project, spec: Spec) -> dict[str, str]:
    """Those that a stored run needs, as the project has them now."""
    wanted = {d.url_variable: d.url.rpartition("#")[0] for d in spec.downloads if d.url_variable}
    known = signed_urls(project, spec.model) if wanted else {}
    for name, url in wanted.items():
        if without_credentials(known.get(name, "")) != url:
            raise ConfigError(
                f"It needs the signed URL of {url}, which {project.config_file} lacks."
            )
    return {name: known[name] for name in wanted}


def require_in_config(project: Project, model: str, data: Sequence[DataInput]) -> None:
    """For a run that a keeper may start. It would not know a URL that only `--data` gave."""
    for item in filter(has_credentials, data):
        if (url := item.source.strip()) not in signed_urls(project, model).values():
            raise ConfigError(
                f"The URL of {without_credentials(url)} is never stored, so a retry or a later "
                f"stage would lack it. Move it from --data to [inputs] in {project.config_file}."
            )


def as_variable(model: str, urls: Mapping[str, str]) -> dict[str, str]:
    """For a keeper's pod, which has no config that holds them."""
    return {_variable_of(model): json.dumps(urls)} if urls else {}


def _variable_of(model: str) -> str:
    return f"{pod_env.SIGNED_URL}OF_{hash_bytes(model.encode())[:16]}"
