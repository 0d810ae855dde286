"""Reads launcher.toml and .env.runpod, and explains what is wrong with them."""

import io
import re
import tomllib
import typing
import unicodedata
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from dotenv.parser import parse_stream

from launcher.base.errors import ConfigError, did_you_mean
from launcher.project.schema import (
    Config,
    DataInput,
    Group,
    JobSettings,
    LimitSettings,
    PodSettings,
)

Table = dict[str, Any]

MAX_FILE_BYTES = 1024 * 1024
# In [models.NAME] the keys of these tables can also stand by themselves.
_FLAT_IN_MODELS = {
    key: section
    for section, kind in (("pod", PodSettings), ("limits", LimitSettings))
    for key in kind.__struct_fields__
}


def read_env_file(path: Path) -> dict[str, str]:
    variables = {}
    for binding in parse_stream(io.StringIO(_read_text(path))):
        if binding.error or (binding.key and binding.value is None):
            # Never the line itself, which may hold a key.
            text = binding.original.string
            line = binding.original.line + text[: -len(text.lstrip())].count("\n")
            raise ConfigError(f"{path}, line {line}: write it as NAME=value, with quotes closed.")
        if binding.key and binding.value:
            variables[binding.key] = binding.value
    return {name.upper(): value for name, value in variables.items()} | variables


def read_config_file(path: Path, provider_names: Sequence[str] | None = None) -> Table:
    """The file's tables, checked, with short forms spelt out."""
    text = _read_text(path)
    try:
        table: Table = normalise(tomllib.loads(text), Config)
    except tomllib.TOMLDecodeError as error:
        pasted = re.search("[\u00a0\u200b\u201c\u201d\u2018\u2019]", text)
        hint = f" Retype the {unicodedata.name(pasted[0]).lower()} in it." if pasted else ""
        raise ConfigError(f"{path} is not valid TOML: {error}.{hint}") from None
    except WrongKeyError as error:
        word = re.escape(error.key)
        found = re.search(
            rf"(?m)^[ \t]*(\[[^\]\n]*\b{word}\b|[\w.]*\b{word}[\"']?[ \t]*[=.])", text
        )
        line = f", line {text.count(chr(10), 0, found.start()) + 1}" if found else ""
        raise ConfigError(f"{path}{line}: {error}") from None
    for name, job in table["models"].items() if isinstance(table.get("models"), dict) else ():
        to_config(job, f"{path}: [models.{name}]", provider_names)
    to_config(table, str(path), provider_names)
    return table


class WrongKeyError(Exception):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class UnknownKeyError(WrongKeyError):
    def __init__(self, key: str, where: str, known: typing.Iterable[str]) -> None:
        homes = [
            field.name
            for field in msgspec.structs.fields(Config)
            if key in getattr(field.type, "__struct_fields__", ())
        ]
        if key in Config.__struct_fields__:
            also = f" Or in [{homes[0]}]." if homes else ""
            hint = f" It belongs at the top of the file, before any [table].{also}"
        elif homes:
            hint = f" It belongs in [{homes[0]}]."
        else:
            hint = did_you_mean(key, known) or f" The keys are: {', '.join(known)}."
        super().__init__(key, f"unknown key {key!r}{f' in [{where}]' if where else ''}.{hint}")


def normalise(table: Any, kind: type[msgspec.Struct], where: str = "") -> Any:
    """Refuse unknown keys, and accept a word in any case or one item for a list."""
    if not isinstance(table, dict):
        return table  # to_config reports the error
    types = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
    result: Table = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_").replace("data_centre", "data_center")
        inside = f"{where}.{key}".lstrip(".")
        if kind is JobSettings and key in _FLAT_IN_MODELS:
            result = merge(
                result, normalise({_FLAT_IN_MODELS[key]: {key: value}}, JobSettings, where)
            )
            continue
        if key not in types:
            raise UnknownKeyError(
                written, where, [*types, *(_FLAT_IN_MODELS if kind is JobSettings else ())]
            )
        if hasattr(types[key], "__struct_fields__"):
            if not isinstance(value, dict):
                keys = ", ".join(types[key].__struct_fields__)
                raise WrongKeyError(
                    key, f"`{key}` is a table. Write [{inside}], and below it: {keys}."
                )
            value = normalise(value, types[key], inside)
        elif key == "models" and isinstance(value, dict):
            value = {
                name: normalise(job, JobSettings, f"models.{name}") for name, job in value.items()
            }
        elif key == "data":
            items = value if isinstance(value, list) else [value]
            value = [
                {"from": item} if isinstance(item, str) else normalise(item, DataInput, inside)
                for item in items
            ]
        else:
            value = _spell_out(key, value, types[key])
        result = merge(result, {key: value})
    return result


def _spell_out(key: str, value: Any, expected: Any) -> Any:
    if key in ("provider", "cloud", "sort", "webhook_format") and isinstance(value, str):
        return value.strip().lower()
    if key == "goal" and isinstance(value, str):
        return re.sub(r"imi[sz]e$|imum$", "", value.strip().lower())
    if key in ("gpu", "data_center", "region"):
        items = value if isinstance(value, list) else [value]
        return [name.strip() for item in items for name in str(item).split(",") if name.strip()]
    if key == "min_cuda" and value is not None:
        return str(value) if "." in str(value) else f"{value}.0"
    if key in ("max_cost", "max_price", "bid", "budget") and isinstance(value, str):
        return value.strip().removeprefix("$")
    if key == "min_vram" and isinstance(value, str):
        return value.lower().strip().removesuffix("gb").strip()
    if key == "min_reliability" and (found := re.fullmatch(r"(\d+\.?\d*) ?(%?)", str(value))):
        return float(found[1]) / 100 if found[2] or float(found[1]) > 1 else value
    if key == "env" and isinstance(value, dict):
        scalars = {k: v for k, v in value.items() if isinstance(v, int | float)}
        return value | {name: str(scalar).lower() for name, scalar in scalars.items()}
    if typing.get_origin(expected) is list and not isinstance(value, list):
        return [value]
    return value


def merge(base: Table, override: Mapping[str, Any]) -> Table:
    merged = dict(base)
    for key, value in override.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_tables else value
    return merged


def to_config(table: Table, source: str, provider_names: Sequence[str] | None = None) -> Config:
    try:
        config = msgspec.convert(table, Config, strict=False, dec_hook=lambda t, v: t.parse(v))
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        place = place.rstrip("`")
        if problem.startswith("Invalid enum value"):
            hints = (typing.get_type_hints(kind) for kind in (Config, PodSettings, Group))
            field = ChainMap(*hints)[place.rpartition(".")[2]]
            problem += ". Use one of: " + ", ".join(re.findall(r"'(\w+)'", str(field)))
        raise ConfigError(": ".join(filter(None, (source, place, problem))) + ".") from None
    if provider_names and config.pod.provider not in (None, *provider_names):
        raise ConfigError(
            f"{source}: pod.provider: Invalid enum value {config.pod.provider!r}. "
            f"Use one of: {', '.join(provider_names)}."
        )
    return config


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over 1 MB, so it cannot be the file that was meant.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
    return text
