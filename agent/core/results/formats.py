"""Judges whether a save is whole by the formats of well-known trainers. Nothing is unpickled."""

from __future__ import annotations

import contextlib
import enum
import json
import math
import pickletools
import posixpath
import re
import zipfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from agent.core.results.names import has_data_format
from agent.core.transfer.scan import Signature, Source

MAX_JSON_BYTES = 32 * 1024 * 1024
TRAINER_STATE = "trainer_state.json"
ORBAX_MARKERS = ("commit_success.txt", "_CHECKPOINT_METADATA")

_ZIP = b"PK\x03\x04"
_NUMPY = b"\x93NUMPY"
_HF_WEIGHTS = re.compile(r"(pytorch_|adapter_)?model[\w-]*\.(safetensors|bin)|optimizer\.pt")
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)
# In torch.save's pickle, a reference to a tensor has these bytes after its key. They give the
# device and the size.
_MEMO = rb"(?:q.|r....)"
_AFTER_TENSOR_KEY = (
    _MEMO + rb"(?:h.|j....|X....[a-z]+(?::\d+)?" + _MEMO + rb").{2,10}?t" + _MEMO + b"Q"
)


class Verdict(enum.IntEnum):
    """How sure it is that a file or a save is whole. The members are ordered, worst first."""

    BROKEN = 0
    DOUBTFUL = 1  # it looks half written, though some script may always save like that
    UNKNOWN = 2
    SOUND = 3  # each file is whole by its format, but more files may be to come
    MARKED = 4  # the file that the trainer writes last, its marker, is there


def first_bytes(local: str) -> bytes:
    with contextlib.suppress(OSError), open(local, "rb", buffering=0) as file:
        return file.read(320)
    return b""


def is_torch_file(head: bytes) -> bool:
    return head.startswith(_ZIP) and b"/data.pkl" in head


def judge_file(source: Source) -> Verdict:
    """Judges one file by its own bytes. A format that cannot be checked is UNKNOWN."""
    path, size = source.entry.path, source.entry.size
    if not size:
        is_truncated = has_data_format(path) or path.endswith(".json")
        return Verdict.BROKEN if is_truncated else Verdict.UNKNOWN
    try:
        with open(source.local, "rb") as file:
            start = file.read(8)
            if start.startswith(_ZIP):  # torch.save, .npz and .keras write the index last
                return _judge_zip(file)
            if start.startswith(_NUMPY):
                return _judge_numpy(file, start[6], size)
            if path.endswith(".safetensors"):
                return _judge_safetensors(file, int.from_bytes(start, "little"), size)
            if path.endswith(".json") and size <= MAX_JSON_BYTES:
                json.loads(start + file.read(size))
                return Verdict.SOUND
    except json.JSONDecodeError as error:
        is_json_lines = error.msg == "Extra data" and path.endswith(".json")
        return Verdict.UNKNOWN if is_json_lines else Verdict.BROKEN
    except (*_UNREADABLE, zipfile.BadZipFile):
        return Verdict.BROKEN
    return Verdict.UNKNOWN


def _judge_zip(file: BinaryIO) -> Verdict:
    """Checks the zip's index, and in a PyTorch file also that every tensor is there.

    The index alone proves nothing of such a file, because torch.save also writes it when an
    exception interrupts the save.
    """
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        pickle = next((name for name in names if name.endswith("/data.pkl")), None)
        if not pickle or archive.getinfo(pickle).file_size > MAX_JSON_BYTES:
            return Verdict.SOUND
        tensors = sum(name.startswith(f"{pickle[:-4]}/") for name in names)
        next_key = b"%d" % tensors  # the keys count from 0
        reference = re.escape(b"X" + len(next_key).to_bytes(4, "little") + next_key)
        lacks_one = re.search(reference + _AFTER_TENSOR_KEY, archive.read(pickle), re.DOTALL)
        return Verdict.BROKEN if lacks_one else Verdict.SOUND


def _judge_safetensors(file: BinaryIO, header_bytes: int, size: int) -> Verdict:
    header = json.loads(file.read(min(header_bytes, MAX_JSON_BYTES)))
    ends = (v["data_offsets"][1] for k, v in header.items() if k != "__metadata__")
    if size != 8 + header_bytes + max(ends, default=0):
        return Verdict.BROKEN
    # Some versions set the full size before they write, so an end of zeros proves nothing.
    file.seek(max(8 + header_bytes, size - 4096))
    return Verdict.SOUND if any(file.read()) else Verdict.UNKNOWN


def _judge_numpy(file: BinaryIO, version: int, size: int) -> Verdict:
    header = file.read(int.from_bytes(file.read(2 if version == 1 else 4), "little"))
    if not (found := re.match(rb"{'descr': '.[biufc](\d+)',.* 'shape': \((.*)\)", header)):
        return Verdict.UNKNOWN
    whole = file.tell() + int(found[1]) * math.prod(map(int, re.findall(rb"\d+", found[2])))
    # Several arrays may follow each other in one file.
    return Verdict.BROKEN if size < whole else Verdict.SOUND if size == whole else Verdict.UNKNOWN


def judge_markers(sources: Sequence[Source], trainer_marks: bool) -> Verdict | None:
    """Judges a save by the markers that its trainer writes. Returns None if it has none.

    `trainer_marks` says that another save of its series has a trainer_state.json, so that this one
    needs one too.
    """
    folders: dict[str, dict[str, Source]] = {}
    for source in (source for source in sources if source.entry.kind == "file"):
        folder, name = posixpath.split(source.entry.path)
        folders.setdefault(folder, {})[name] = source
    marks = [_judge_folder(folder, named, trainer_marks) for folder, named in folders.items()]
    return min((mark for mark in marks if mark is not None), default=None)


def _judge_folder(folder: str, named: dict[str, Source], trainer_marks: bool) -> Verdict | None:
    def is_fresh(marker: str, data: Sequence[str]) -> bool:
        return all(named[marker].entry.mtime_ns >= named[name].entry.mtime_ns for name in data)

    if any(name.endswith(".index.json") and _lacks_shards(s) for name, s in named.items()):
        return Verdict.BROKEN
    if shards := [name for name in named if name.endswith(".distcp")]:
        markers = [name for name in named if name.endswith(".metadata")]
        return Verdict.MARKED if any(is_fresh(m, shards) for m in markers) else Verdict.BROKEN
    if TRAINER_STATE in named:
        if judge_file(named[TRAINER_STATE]) is Verdict.BROKEN:
            return Verdict.BROKEN
        data = [n for n in named if has_data_format(n) and not n.startswith("rng_state")]
        return Verdict.MARKED if is_fresh(TRAINER_STATE, data) else Verdict.DOUBTFUL
    if re.fullmatch(r"checkpoint-\d+", posixpath.basename(folder)):
        if trainer_marks or "training_args.bin" in named:
            return Verdict.BROKEN
        is_accelerates = any(name.startswith("random_states_") for name in named)
        if any(map(_HF_WEIGHTS.fullmatch, named)) and not is_accelerates:
            return Verdict.DOUBTFUL
    if states := [source for name, source in named.items() if name.endswith("_model_states.pt")]:
        # DeepSpeed may write `latest` before all ranks have finished. So an old or missing `latest`
        # makes the save doubtful, but a fresh one proves nothing.
        with contextlib.suppress(OSError):
            latest = Path(states[0].local).parent.with_name("latest")
            if latest.stat().st_mtime_ns >= states[0].entry.mtime_ns:
                return None
        return Verdict.DOUBTFUL
    return Verdict.MARKED if any(marker in named for marker in ORBAX_MARKERS) else None


def _lacks_shards(index: Source) -> bool:
    with contextlib.suppress(*_UNREADABLE):
        shards = set(json.loads(Path(index.local).read_bytes())["weight_map"].values())
        return not all(Path(index.local).with_name(shard).exists() for shard in shards)
    return False


@lru_cache(16)  # the signature is an argument so that a changed file is read again
def named_as_best(local: str, _: Signature) -> str:
    """Returns the name of the save that this Trainer state or Lightning checkpoint calls best."""
    with contextlib.suppress(*_UNREADABLE, zipfile.BadZipFile):
        if local.endswith(TRAINER_STATE):
            return Path(json.loads(Path(local).read_bytes())["best_model_checkpoint"]).name
        if local.endswith(".ckpt"):
            with zipfile.ZipFile(local) as archive:
                (pickle,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
                return Path(_text_after("best_model_path", archive.read(pickle))).name
    return ""


def _text_after(key: str, pickle: bytes) -> str:
    """Returns the string that follows `key` in a pickle. It reads the opcodes and runs none."""
    memo: dict[object, object] = {}
    top: object = None
    for opcode, argument, _ in pickletools.genops(pickle):
        if opcode.name.endswith("PUT"):
            memo[argument] = top
            continue
        value = memo.get(argument) if opcode.name.endswith("GET") else argument
        if top == key and isinstance(value, str):
            return value
        top = value
    return ""
