"""Shelf: durable values kept in an index's folder, and neither encoded nor searched."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import limits
from .arguments import as_id, as_ids, as_text
from .storage import codec
from .storage.tables import Tables


class Shelf:
    """From `index.shelf(name)`. It holds whatever metadata can, such as the parents of indexed chunks."""

    def __init__(self, call: Callable[..., Any], name: str) -> None:
        """`call` is `Store.call`, here or on a shard."""
        self._call, self._name = call, codec.to_bytes(as_id(name))

    def get(self, keys: str | Iterable[str]) -> list[Any]:
        """The value of each key, or None where there is none."""
        names = _names(keys)
        found = self._call(Tables.shelved, self._name, names)
        return [codec.load(found[name]) if name in found else None for name in names]

    def put(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        """All of the items or, on an error, none."""
        rows = [
            (
                codec.to_bytes(as_id(key)),
                codec.dump(value, f"The value of {key!r:.80}", limits.SHELF_VALUE_BYTES),
            )
            for key, value in dict(items).items()
        ]
        self._call(Tables.shelve, self._name, rows, writes=True)

    def delete(self, keys: str | Iterable[str]) -> int:
        return self._call(Tables.unshelve, self._name, _names(keys), writes=True)

    def keys(self, prefix: str = "") -> list[str]:
        names = self._call(Tables.shelved_names, self._name, codec.to_bytes(as_text(prefix, "A prefix")))
        return [codec.to_text(name) for name in names]


def _names(keys: str | Iterable[str]) -> list[bytes]:
    return [codec.to_bytes(key) for key in as_ids(keys)]
