"""Metadata as JSON that gives back equal values. Other types are written as {"$": tag, "v": value}."""

import base64
import datetime
import decimal
import json
import pathlib
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import limits
from ..errors import InputError

_TAG, _VALUE = "$", "v"
# In the order that they are tried: a datetime is also a date.
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda t: [t.days, t.seconds, t.microseconds],
        lambda v: datetime.timedelta(*v),
    ),
    "datetime64": (np.datetime64, str, np.datetime64),
    "timedelta64": (np.timedelta64, lambda t: [int(t.view("i8")), t.dtype.str], lambda v: np.int64(v[0]).view(v[1])),
    "windows_path": (pathlib.PureWindowsPath, str, pathlib.PureWindowsPath),
    "path": (pathlib.PurePath, str, pathlib.Path),
    "bytes": (bytes, lambda b: base64.b64encode(b).decode(), base64.b64decode),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "int": (int, hex, lambda v: int(v, 16)),  # Python refuses to print very long decimal numbers
}
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
_READERS = {tag: read for tag, (_, _, read) in _SCALARS.items()} | _COLLECTIONS


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def dump(value: Any, subject: str, limit: int = limits.METADATA_BYTES) -> bytes:
    """`subject` names the value in errors."""
    room = limit

    def plain(item: Any, path: tuple[Any, ...]) -> Any:
        nonlocal room
        room -= len(item) + 2 if isinstance(item, str | bytes) else 2
        if room < 0:
            raise InputError(f"{subject} is larger than the limit of {limit:,} bytes.")
        if isinstance(item, np.generic) and item.dtype.kind not in "Mm":
            item = item.item()
        if item is None or isinstance(item, str | float) or (isinstance(item, int) and item.bit_length() < 1_000):
            return item
        if len(path) > limits.NESTING:
            raise InputError(f"{subject} is nested more than {limits.NESTING} deep, under the key {path[0]!r}.")
        if isinstance(item, Mapping):
            if _TAG not in item and all(isinstance(key, str) for key in item):
                room -= sum(map(len, item))
                return {key: plain(member, (*path, key)) for key, member in item.items()}
            return {
                _TAG: "dict",
                _VALUE: [[plain(k, (*path, k)), plain(v, (*path, k))] for k, v in item.items()],
            }
        if isinstance(item, list):
            return [plain(member, (*path, position)) for position, member in enumerate(item)]
        for tag, kind in _COLLECTIONS.items():
            if isinstance(item, kind):
                members = plain(list(item), path)
                # A set's order differs between processes, and equal metadata should give equal bytes.
                return {_TAG: tag, _VALUE: members if kind is tuple else sorted(members, key=repr)}
        for tag, (kind, write, read) in _SCALARS.items():
            if isinstance(item, kind) and (type(item) is kind or read(write(item)) == item):
                return {_TAG: tag, _VALUE: write(item)}
        place = "".join(f"[{key!r}]" for key in path)
        remedy = "Use its .tolist()." if hasattr(item, "tolist") else "Convert it to text, a number, a list or a dict."
        raise InputError(
            f"{subject}{place and ' at '}{place} holds a {type(item).__name__}, which cannot be stored. {remedy}"
        )

    data = to_bytes(json.dumps(plain(value, ()), ensure_ascii=False, separators=(",", ":")))
    limits.require_within(len(data), limit, subject, "bytes")
    return data


_tagged_decoder = json.JSONDecoder(
    object_hook=lambda item: _READERS[item[_TAG]](item[_VALUE]) if _TAG in item else item
)
_plain_decoder = json.JSONDecoder()


def load(data: bytes) -> Any:
    return (_tagged_decoder if b'{"$":' in data else _plain_decoder).raw_decode(to_text(data))[0]
