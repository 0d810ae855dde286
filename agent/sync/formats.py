"""What the files of well-known trainers say about their own wholeness. Nothing is unpickled."""

from __future__ import annotations

import enum
import json
import posixpath
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from agent.store.scan import Source

MAX_JSON_BYTES = 32 * 1024 * 1024
DATA_FROM_BYTES = 1024 * 1024
TRAINER_STATE = "trainer_state.json"

_TEMPORARY = re.compile(
    r"(^|/)(\.tmp|tmp-checkpoint-)|\.(tmp|temp|part|partial|incomplete)(/|$|\.)|\.orbax-checkpoint-tmp"
)
_DATA = re.compile(
    r"\.(pt|pth|ckpt|bin|safetensors|distcp|h5|keras|npz|npy|pkl|msgpack|onnx|gguf)$"
)
_LOG = re.compile(r"\.(log|out|err|wandb)$|tfevents|(^|/)(wandb|mlruns)/|(^|/)[^/]*log[^/]*\.txt$")
_REPORT = re.compile(r"(^|/)(metrics|progress|results|history|status)[^/]*\.(json|txt)$")
_SETTING = re.compile(r"(?i)(config|args|hparams|vocab|token|readme).*\.(json|ya?ml|txt|md|toml)$")
_TABLE = re.compile(r"\.(jsonl|csv|tsv)$")
_HF_WEIGHTS = re.compile(
    r"(pytorch_|adapter_)?model[\w-]*\.(safetensors|bin)|config\.json|optimizer\.pt"
)


class Verdict(enum.IntEnum):
    BROKEN = 0
    DOUBTFUL = 1  # looks half written, though some script may save like that
    UNKNOWN = 2
    SOUND = 3  # each file is whole by its format; more may be to come
    MARKED = 4  # the trainer's last write is there


def is_data(source: Source) -> bool:
    return bool(_DATA.search(source.entry.path)) or source.entry.size >= DATA_FROM_BYTES


def is_report(path: str) -> bool:
    """Beside real weights, a file like this is for people, and may be rewritten at every step."""
    return bool(_REPORT.search(path))


def is_setting(path: str) -> bool:
    return bool(_SETTING.search(posixpath.basename(path)))


def is_log(path: str) -> bool:
    return bool(_LOG.search(path))


def may_grow(path: str) -> bool:
    """Logs and tables of metrics are appended to all the time, and any start of one is good."""
    return is_log(path) or bool(_TABLE.search(path))


def is_temporary(path: str) -> bool:
    return bool(_TEMPORARY.search(path))


def judge_file(source: Source) -> Verdict:
    path, size = source.entry.path, source.entry.size
    try:
        with open(source.local, "rb") as file:
            start = file.read(8)
            if start.startswith(b"PK\x03\x04"):  # torch.save, .npz and .keras: the index is last
                zipfile.ZipFile(file).close()
                return Verdict.SOUND
            if path.endswith(".safetensors"):
                header_bytes = int.from_bytes(start, "little")
                header = json.loads(file.read(min(header_bytes, MAX_JSON_BYTES)))
                ends = (v["data_offsets"][1] for k, v in header.items() if k != "__metadata__")
                whole = size == 8 + header_bytes + max(ends, default=0)
                return Verdict.SOUND if whole else Verdict.BROKEN
            if path.endswith(".json") and size <= MAX_JSON_BYTES:
                document = json.loads(start + file.read())
                is_index = path.endswith(".index.json") and "weight_map" in document
                shards = set(document["weight_map"].values()) if is_index else ()
                whole = all(Path(source.local).with_name(shard).exists() for shard in shards)
                return Verdict.SOUND if whole else Verdict.BROKEN
    except json.JSONDecodeError as error:
        is_json_lines = error.msg == "Extra data" and path.endswith(".json")
        return Verdict.UNKNOWN if is_json_lines else Verdict.BROKEN
    except (OSError, ValueError, LookupError, TypeError, AttributeError, zipfile.BadZipFile):
        return Verdict.BROKEN
    if not size:
        return Verdict.BROKEN if _DATA.search(path) else Verdict.SOUND
    return Verdict.UNKNOWN


def judge_files(sources: Sequence[Source]) -> Verdict:
    if any(is_temporary(source.entry.path) for source in sources):
        return Verdict.BROKEN
    files = (source for source in sources if source.entry.kind == "file")
    return min(map(judge_file, files), default=Verdict.UNKNOWN)


def judge(sources: Sequence[Source], trainer_marks: bool) -> Verdict:
    """`trainer_marks` says that another checkpoint beside this one has a trainer_state.json."""
    files = [source for source in sources if source.entry.kind == "file"]
    by_files = judge_files(sources)
    folders: dict[str, dict[str, Source]] = {}
    for source in files:
        folder, name = posixpath.split(source.entry.path)
        folders.setdefault(folder, {})[name] = source
    marks = [_judge_marker(folder, named, trainer_marks) for folder, named in folders.items()]
    by_marks = min((mark for mark in marks if mark is not None), default=None)
    return by_files if by_marks is None or by_files is Verdict.BROKEN else by_marks


def _judge_marker(folder: str, named: dict[str, Source], trainer_marks: bool) -> Verdict | None:
    def is_fresh(marker: str, data: Sequence[str]) -> bool:
        return all(named[marker].entry.mtime_ns >= named[name].entry.mtime_ns for name in data)

    if shards := [name for name in named if name.endswith(".distcp")]:
        markers = [name for name in named if name.endswith(".metadata")]
        return Verdict.MARKED if any(is_fresh(m, shards) for m in markers) else Verdict.BROKEN
    if TRAINER_STATE in named:
        data = [name for name in named if _DATA.search(name) and not name.startswith("rng_state")]
        return Verdict.MARKED if is_fresh(TRAINER_STATE, data) else Verdict.DOUBTFUL
    if re.fullmatch(r"checkpoint-\d+", posixpath.basename(folder)):
        if trainer_marks or "training_args.bin" in named:
            return Verdict.BROKEN
        if any(map(_HF_WEIGHTS.fullmatch, named)):
            return Verdict.DOUBTFUL
    if states := [source for name, source in named.items() if name.endswith("_model_states.pt")]:
        # DeepSpeed writes `latest` while other ranks may lag, so it can only speak against.
        latest = Path(states[0].local).parent.with_name("latest")
        is_named = latest.is_file() and latest.stat().st_mtime_ns >= states[0].entry.mtime_ns
        return None if is_named else Verdict.DOUBTFUL
    if "commit_success.txt" in named or "_CHECKPOINT_METADATA" in named:  # Orbax, once renamed
        return Verdict.MARKED
    return None
