"""Reads the scalars of a TensorBoard event file. The libraries that can would bring numpy."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from typing import BinaryIO, Union

MAX_RECORD_BYTES = 64 * 1024  # a larger one holds a picture or a graph
_HEADER_BYTES, _CRC_BYTES = 12, 4
_FIXED_SIZES = {1: 8, 5: 4}  # by protobuf's wire type
_FORMATS = {1: "<f", 2: "<d"}  # by TensorFlow's number for the type

_Fields = list[tuple[int, Union[int, bytes]]]
Scalar = tuple[str, int, float]  # tag, step, value


def records(file: BinaryIO, size: int) -> Iterator[tuple[list[Scalar], int]]:
    """From the file's position: the scalars of each whole record, and the offset after it."""
    offset = file.tell()
    while offset + _HEADER_BYTES <= size:
        length = int.from_bytes(file.read(_HEADER_BYTES)[:8], "little")
        offset += _HEADER_BYTES + length + _CRC_BYTES
        if offset > size or not length:
            return
        scalars = []
        if length <= MAX_RECORD_BYTES:
            with contextlib.suppress(ValueError, IndexError, struct.error):
                scalars = list(_scalars(file.read(length)))
        file.seek(offset)
        yield scalars, offset


def _scalars(data: bytes) -> Iterator[Scalar]:
    event = dict(_fields(data))
    step = event.get(2, 0)
    if not isinstance(step, int) or step >= 2**63:
        return
    for number, member in _fields(event.get(5, b"")):
        value = dict(_fields(member)) if number == 1 else {}
        tag, written, layout = value.get(1), value.get(2), "<f"
        if written is None and 8 in value:
            tensor = dict(_fields(value[8]))
            written = tensor.get(4) or tensor.get(5) or tensor.get(6)
            kind = tensor.get(1)
            layout = _FORMATS.get(kind, "") if isinstance(kind, int) else ""
        is_one = isinstance(written, bytes) and layout and len(written) == struct.calcsize(layout)
        if is_one and isinstance(tag, bytes) and isinstance(written, bytes):
            yield tag.decode(errors="replace"), step, struct.unpack(layout, written)[0]


def _fields(data: bytes | int) -> _Fields:
    if isinstance(data, int):
        raise ValueError
    fields, at = _Fields(), 0
    while at < len(data):
        key, at = _varint(data, at)
        if key & 7 == 0:
            value, at = _varint(data, at)
            fields.append((key >> 3, value))
            continue
        length, at = _varint(data, at) if key & 7 == 2 else (_FIXED_SIZES.get(key & 7, -1), at)
        if not 0 <= length <= len(data) - at:
            raise ValueError
        fields.append((key >> 3, data[at : at + length]))
        at += length
    return fields


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value, at = value | (data[at] & 127) << shift, at + 1
        if data[at - 1] < 128:
            return value, at
    raise ValueError
