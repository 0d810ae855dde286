"""Reads S3's XML, whatever namespace and manner of writing dates a server has."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime
from urllib.parse import unquote_plus
from xml.etree import ElementTree

Fields = Mapping[str, str]

_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d.\d\d:\d\d:\d\d)(\.\d+)?([+-]\d\d:\d\d)?")
_MAY_BE_ENCODED = ("Key", "Prefix", "NextKeyMarker")


class Document:
    """The root's plain fields, and its rows, such as a listing's Contents."""

    def __init__(self, data: bytes) -> None:
        """Raises ElementTree.ParseError, also for the blanks with which a slow reply begins."""
        self._root = ElementTree.fromstring(data.strip() if data else b"<Empty/>")
        self.kind = _name(self._root)
        self._is_encoded = self._root.findtext("{*}EncodingType") == "url"
        self.fields = self._fields_of(self._root)

    @property
    def is_truncated(self) -> bool:
        return self.fields.get("IsTruncated") == "true"

    def rows(self, name: str) -> list[Fields]:
        return [self._fields_of(row) for row in self._root if _name(row) == name]

    def _fields_of(self, element: ElementTree.Element) -> Fields:
        fields = {_name(child): child.text or "" for child in element}
        for name in _MAY_BE_ENCODED if self._is_encoded else ():
            if name in fields:
                fields[name] = unquote_plus(fields[name])
        return fields


def timestamp(text: str) -> float:
    """Of a date in a document or a header, or 0 if it is none."""
    with contextlib.suppress(TypeError, ValueError):
        if found := _ISO_TIME.match(text):
            whole = datetime.fromisoformat(found[1] + (found[3] or "+00:00"))
            return whole.timestamp() + float(found[2] or 0)
        return parsedate_to_datetime(text).timestamp()
    return 0


def _name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
