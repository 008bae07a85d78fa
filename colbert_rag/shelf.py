"""Shelf: durable values kept in an index's folder, and neither encoded nor searched."""

from collections.abc import Iterable, Mapping
from typing import Any

from . import limits
from .arguments import as_id, as_ids, as_text
from .engine.store import Store
from .storage import codec


class Shelf:
    """From `index.shelf(name)`. It holds whatever metadata can, such as the parents of indexed chunks."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, codec.to_bytes(as_id(name))

    def get(self, keys: str | Iterable[str]) -> list[Any]:
        """The value of each key, or None where there is none."""
        names = _names(keys)
        with self._store.home.catalog.read() as tables:
            found = tables.shelved(self._name, names)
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
        with self._store.writable().catalog.write() as tables:
            tables.shelve(self._name, rows)

    def delete(self, keys: str | Iterable[str]) -> int:
        names = _names(keys)
        with self._store.writable().catalog.write() as tables:
            return tables.unshelve(self._name, names)

    def keys(self, prefix: str = "") -> list[str]:
        with self._store.home.catalog.read() as tables:
            return [
                codec.to_text(name)
                for name in tables.shelved_names(self._name, codec.to_bytes(as_text(prefix, "A prefix")))
            ]


def _names(keys: str | Iterable[str]) -> list[bytes]:
    return [codec.to_bytes(key) for key in as_ids(keys)]
