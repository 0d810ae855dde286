"""Guesses what a file is from its name.

A guess can change what a job resumes from. It never keeps a file out of the store.
"""

from __future__ import annotations

import posixpath
import re
from functools import lru_cache

_CACHED = 2**15

_TEMPORARY = re.compile(
    r"(^|/)(\.tmp|tmp-checkpoint-)|\.(tmp|temp|part|partial|incomplete)(/|$|\.)|\.orbax-checkpoint-tmp"
)
_LOG = re.compile(
    r"\.(log|out|err|wandb|jsonl|csv|tsv)$|tfevents|(^|/)(wandb|mlruns)/|(^|/)mlflow\.db$"
    r"|(^|/)([^/]*(log|loss)[^/]*\.txt|logs?|\.coverage)$"
)
_REPORT = re.compile(r"(metrics|progress|results|history|status|eval|scores).*\.(json|txt)$")
_SETTING = re.compile(
    r"(?i)(config|args|hparams|params|settings|vocab|token|readme).*\.(json|ya?ml|txt|md|toml)$"
    r"|^training_args\.bin$"
)
_NOTE = re.compile(r"^[^.]*$|\.(json|ya?ml|txt|toml|pkl|bin|meta|metadata|index)$")
_PICTURE = re.compile(r"\.(png|jpe?g|gif|svg|pdf|html|wav|mp[34])$")
_MEDIA = re.compile(rf"{_PICTURE.pattern}|\.(py|md|ya?ml|toml|parquet|arrow)$")

# The first formats are made for weights. The second hold other arrays just as often.
_MODEL_FORMAT = re.compile(
    r"\.(pt|pth|pth\.tar|ckpt|safetensors|distcp|keras|weights|msgpack|onnx|gguf|joblib|mpk|ot"
    r"|model|pdparams|pdopt|eqx|ubj|cbm|data-\d+-of-\d+)$"
)
_ARRAY_FORMAT = re.compile(r"\.(bin|h5|hdf5|npz|npy|pkl|pickle|dat|bincode)$")
_STATE_WORDS = (
    r"ckpt|checkpoint|chkpt|model|weight|snapshot|state|optim|sched|scaler|params|policy|adapter"
    r"|(?<![a-z])(last|latest|best|final|epoch|step|iter|net|agent|save)(?![a-z])"
)
_STATE_NAME = re.compile(_STATE_WORDS)
_STATE_FOLDER = re.compile(r"ckpt|checkpoint|model|weight|snapshot|save|backup|(step|epoch)\W?_?\d")
_RESULT_FOLDER = re.compile(r"(^|/|_)(out|outputs?|runs?|results?|exps?|experiments?|artifacts)/")
_STATE_TEXT = re.compile(r"(ckpt|checkpoint|model|weights|snapshot|state)([-_.]?\d+)?\.(json|txt)$")
_DATA_SET = re.compile(
    r"(^|/|_|\.)(data|datasets?|cache|raw|corpus|shards|features)/"
    r"|(^|/)(train|val|valid|test|data|dataset|tokens|features|embeddings|pred|preds|predictions"
    r"|labels|logits|shard|samples?|cache)(?![a-z])[^/]*$"
)
_DOWNLOAD = re.compile(
    r"(^|/)(models--[^/]+|hub/checkpoints|pretrained[^/]*|downloads?)/|^[^/]+/yolo[\w-]+\.pt$"
)


@lru_cache(_CACHED)
def is_temporary(path: str) -> bool:
    return bool(_TEMPORARY.search(path))


@lru_cache(_CACHED)
def is_log(path: str) -> bool:
    """Logs and tables of metrics are appended to all the time, and any prefix of one is valid."""
    return bool(_LOG.search(path))


def is_report(path: str) -> bool:
    """A report is written for people to read, and may be rewritten at every step."""
    return bool(_REPORT.match(posixpath.basename(path)))


def is_setting(path: str) -> bool:
    return bool(_SETTING.search(posixpath.basename(path)))


def is_note(path: str) -> bool:
    """Beside weights, a file like this may record the step that they belong to."""
    return bool(_NOTE.search(posixpath.basename(path)))


def is_picture(path: str) -> bool:
    return bool(_PICTURE.search(path))


def is_media(path: str) -> bool:
    return bool(_MEDIA.search(path))


def has_data_format(path: str) -> bool:
    return bool(_MODEL_FORMAT.search(path) or _ARRAY_FORMAT.search(path))


def is_named_as_state(path: str) -> bool:
    return bool(_STATE_NAME.search(posixpath.basename(path).lower()))


def may_hold_the_step(path: str) -> bool:
    return (is_named_as_state(path) or path.endswith(".metadata")) and not is_setting(path)


def is_best(path: str) -> bool:
    """The best model is saved only when it improves, so it is not in step with other files."""
    return "best" in path


def is_in_state_folder(path: str) -> bool:
    return bool(_STATE_FOLDER.search(posixpath.dirname(path).lower()))


def is_state_as_text(path: str) -> bool:
    return bool(_STATE_TEXT.match(posixpath.basename(path).lower()))


def is_download(path: str) -> bool:
    return bool(_DOWNLOAD.search(path))


def is_in_data_set(path: str) -> bool:
    is_named = is_named_as_state(path) or is_in_state_folder(path)
    return bool(_DATA_SET.search(path.lower())) and not is_named


@lru_cache(_CACHED)
def is_weights(path: str) -> bool:
    if is_log(path) or is_setting(path) or is_download(path) or is_in_data_set(path):
        return False
    if _MODEL_FORMAT.search(path):
        return True
    is_named = is_named_as_state(path) or is_in_state_folder(path)
    if _ARRAY_FORMAT.search(path):
        return is_named or bool(_RESULT_FOLDER.search(path.lower()))
    name = posixpath.basename(path).lower()
    if name.endswith((".zip", ".tar", ".gz")):
        return is_named_as_state(path)
    # TensorFlow's `checkpoint` and DeepSpeed's `latest` are pointers to a save, not weights.
    is_named = is_named_as_state(path) or is_in_state_folder("/".join(path.split("/")[-2:]))
    return "." not in name and is_named and not re.match("la(te)?st|checkpoint$|step|epoch", name)


def without_numbers(path: str) -> str:
    return re.sub(r"[\d.]*\d", "", path)
