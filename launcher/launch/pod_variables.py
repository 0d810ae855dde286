"""The variables that a run's pod gets at every provider. They hold keys, and are never stored."""

import re
from collections.abc import Mapping

from agent.core.masking import MIN_SECRET_BYTES
from agent.core.records import pod_env
from launcher.base.errors import ConfigError
from launcher.launch.provider_choice import cloud_of_secret_reference
from launcher.project.project import Project
from launcher.project.schema import Config
from launcher.providers.registry import CLOUDS, key_variables


def pod_variables(
    project: Project, settings: Config, provider: str, references: Mapping[str, str]
) -> dict[str, str]:
    """`references` name a cloud's own secrets, and are sent only to the cloud that has them."""
    values = dict(project.variables)
    for name, reference in references.items():
        if (cloud := cloud_of_secret_reference(reference)) and cloud.name == provider:
            values[name] = reference
    return {
        pod_env.PROVIDER: provider,
        pod_env.UPLOAD_TIMEOUT: f"{settings.limits.upload_timeout:g}",
        **project.address.to_env(),
        **_secret_values(project, settings, values),
        **webhook_variables(project, settings),
    }


def webhook_variables(project: Project, settings: Config) -> dict[str, str]:
    if not (url := project.variable(pod_env.WEBHOOK) or (settings.webhook or "").strip()):
        return {}
    if not re.fullmatch(r"(?i)https?://[^\s/]+\S*", url):
        raise ConfigError("The webhook is not a URL. Paste all of it, from https:// on.")
    kind = project.variable(pod_env.WEBHOOK_FORMAT).lower() or settings.webhook_format
    return {pod_env.WEBHOOK: url} | ({pod_env.WEBHOOK_FORMAT: kind} if kind else {})


def _shown(name: str, settings: Config, values: Mapping[str, str]) -> str:
    """An entry is named only if it reads as capital words, since it may be a pasted key."""
    words = name.strip("_").split("_")
    is_name = all(re.fullmatch(r"[A-Z]{0,14}\d{0,2}[A-Z]{0,2}", word) for word in words)
    if is_name and name not in map(str.strip, values.values()):
        return name
    return f"<entry {settings.secrets.index(name) + 1}, hidden as it may be a key>"


def _secret_values(project: Project, settings: Config, values: Mapping[str, str]) -> dict[str, str]:
    for name in (*settings.secrets, *settings.env):
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            # The message leaves the name out, as it may be a key that was pasted by mistake.
            raise ConfigError("`secrets` and [env] take variable names, such as HF_TOKEN.")
    for name, value in settings.env.items():
        if name in key_variables() or name in settings.secrets:
            raise ConfigError(
                f"[env] is kept in the store, so {name} cannot be in it. Use `secrets`."
            )
        if "\0" in value:
            raise ConfigError(f"[env] {name} holds a NUL character. Remove it.")
    prefixes = ("MAYFLY_", *(c.reserved_prefix for c in CLOUDS.values() if c.reserved_prefix))
    if reserved := [name for name in settings.secrets if name.upper().startswith(prefixes)]:
        shown = _shown(reserved[0], settings, values)
        raise ConfigError(f"A secret cannot be called {shown}. Pass it under another name.")
    if missing := [name for name in settings.secrets if name not in values]:
        listed = ", ".join(_shown(name, settings, values) for name in missing)
        raise ConfigError(
            f"`secrets` lists {listed}, which is set neither in {project.env_file} nor in the "
            "environment. `secrets` takes the names of variables, and their values go there."
        )
    for name in settings.secrets:
        if len(values[name].strip()) < MIN_SECRET_BYTES:
            project.reporter.warn(f"{name} is too short to be masked in logs.")
    return {name: values[name] for name in settings.secrets}
