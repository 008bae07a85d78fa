"""The catalog's tables, as seen inside one transaction. Every row of content carries a checksum."""

import itertools
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..errors import CorruptError
from . import codec
from .state import State

# Every format keeps `state` as it is here, so that any version can read which format it has met.
SCHEMA = (
    "CREATE TABLE state (body BLOB, checksum INTEGER)",
    "CREATE TABLE documents (key INTEGER PRIMARY KEY, id BLOB, revised INTEGER, vectors INTEGER,"
    " spans BLOB, metadata BLOB, text BLOB, checksum INTEGER)",
    "CREATE UNIQUE INDEX documents_by_id ON documents (id)",
    "CREATE INDEX revisions ON documents (revised) WHERE revised > 0",
    "CREATE TABLE pending (key INTEGER PRIMARY KEY, lengths BLOB, token_ids BLOB, vectors BLOB, checksum INTEGER)",
    "CREATE TABLE dead (key INTEGER PRIMARY KEY, generation INTEGER, checksum INTEGER)",
    "CREATE INDEX deaths ON dead (generation)",
    "CREATE TABLE shelves (shelf BLOB, name BLOB, value BLOB, checksum INTEGER)",
    "CREATE UNIQUE INDEX shelves_by_name ON shelves (shelf, name)",
)
CONTENT_TABLES = ("documents", "pending", "dead", "shelves")
_PAST_TEXT = b"\xff"  # no UTF-8 text holds this byte
PARAMETERS = 900  # in one statement; every SQLite allows 999


class DocumentRow(NamedTuple):
    key: int
    id: bytes
    revised: int  # the generation in which its metadata alone last changed, or 0
    vectors: int
    spans: bytes | None  # int32 (windows, 2), when the vectors were made from the text
    metadata: bytes
    text: bytes | None

    @property
    def windows(self) -> int:
        return len(self.spans) // 8 if self.spans else 1


class PendingRow(NamedTuple):
    key: int
    lengths: bytes
    token_ids: bytes
    vectors: bytes


def checksum(values: Iterable[Any]) -> int:
    running, outline = 0, []
    for value in values:
        if isinstance(value, bytes):
            running, value = zlib.crc32(value, running), -len(value) - 1
        outline.append(value)
    return zlib.crc32(repr(outline).encode(), running)


class Tables:
    def __init__(self, connection: sqlite3.Connection, state: State) -> None:
        """A writer replaces `state` as it goes, and the catalog stores it on commit."""
        self.connection, self.state = connection, state
        self._cursors: list[sqlite3.Cursor] = []

    def close(self) -> None:
        """A half-read cursor, kept alive by a traceback, would hold its lock past the transaction."""
        for cursor in self._cursors:
            cursor.close()

    def rows(self, table: str, clause: str = "", parameters: Sequence[Any] = ()) -> Iterator[list[Any]]:
        cursor = self.connection.execute(f"SELECT * FROM {table} {clause}", parameters)
        self._cursors.append(cursor)
        for *values, recorded in cursor:
            if checksum(values) != recorded:
                raise sqlite3.DatabaseError(f"a row of its {table} table fails its checksum")
            yield values

    def put(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        rows = iter(rows)
        if first := next(rows, None):
            statement = f"INSERT OR REPLACE INTO {table} VALUES ({'?,' * len(first)}?)"
            self.connection.executemany(statement, ((*row, checksum(row)) for row in itertools.chain([first], rows)))

    def remove(self, table: str, keys: Iterable[int]) -> None:
        self.connection.executemany(f"DELETE FROM {table} WHERE key = ?", ((key,) for key in keys))

    def remove_between(self, table: str, after: int, last: int) -> None:
        self.connection.execute(f"DELETE FROM {table} WHERE key > ? AND key <= ?", (after, last))

    def documents(self, column: str, values: Sequence[Any]) -> Iterator[DocumentRow]:
        """Those whose `key` or `id` is among the values, in any order."""
        for marks, chunk in _chunks(values):
            yield from map(DocumentRow._make, self.rows("documents", f"WHERE {column} IN ({marks})", chunk))

    def by_id(self, ids: Iterable[str]) -> dict[str, DocumentRow]:
        return {codec.to_text(row.id): row for row in self.documents("id", [codec.to_bytes(id) for id in ids])}

    def by_key(self, keys: Iterable[int]) -> dict[int, DocumentRow]:
        """For keys that the stored vectors say are live."""
        wanted = set(keys)
        found = {row.key: row for row in self.documents("key", list(wanted))}
        if found.keys() != wanted:
            raise CorruptError("The stored vectors and documents disagree. verify() names the damaged file.")
        return found

    def keys_of(self, ids: Iterable[str]) -> list[int]:
        return [
            key
            for marks, chunk in _chunks([codec.to_bytes(id) for id in ids])
            for (key,) in self.connection.execute(f"SELECT key FROM documents WHERE id IN ({marks})", chunk)
        ]

    def metadata_since(self, key: int, generation: int) -> Iterator[tuple[int, dict[Any, Any]]]:
        """Of the documents past that key, and of the others revised after that generation."""
        added = self.rows("documents", "WHERE key > ? AND key < ? ORDER BY key", (key, self.state.next_key))
        revised = self.rows("documents", "WHERE revised > 0 AND revised > ? AND +key <= ?", (generation, key))
        for row in map(DocumentRow._make, itertools.chain(added, revised)):
            yield row.key, codec.load(row.metadata)

    def keys(self) -> list[int]:
        return [key for (key,) in self.connection.execute("SELECT key FROM documents ORDER BY key")]

    def ids(self) -> list[str]:
        rows = self.connection.execute("SELECT key, id FROM documents").fetchall()  # from the index alone
        if not all(isinstance(id, bytes) for _, id in rows):
            raise sqlite3.DatabaseError("an id is not text")
        return [codec.to_text(id) for _, id in sorted(rows)]

    def pending_keys(self) -> list[int]:
        return [key for (key,) in self.connection.execute("SELECT key FROM pending ORDER BY key")]

    def pending_after(self, key: int) -> list[PendingRow]:
        return [PendingRow(*row) for row in self.rows("pending", "WHERE key > ? ORDER BY key", (key,))]

    def dead_since(self, generation: int) -> list[int]:
        return [key for key, _ in self.rows("dead", "WHERE generation > ?", (generation,))]

    def dead_between(self, after: int, last: int) -> list[int]:
        return [key for key, _ in self.rows("dead", "WHERE key > ? AND key <= ?", (after, last))]

    def make_way(self, shelves: Iterable[bytes]) -> None:
        """Empty the tables for a copy of another index. Shelves that it has never had are not its to replace."""
        for table in sorted(set(CONTENT_TABLES) - {"shelves"}):
            self.connection.execute(f"DELETE FROM {table}")
        self.connection.executemany("DELETE FROM shelves WHERE shelf = ?", ((shelf,) for shelf in shelves))

    def shelves(self) -> list[bytes]:
        return [shelf for (shelf,) in self.connection.execute("SELECT DISTINCT shelf FROM shelves")]

    def shelve(self, shelf: bytes, items: Iterable[tuple[bytes, bytes]]) -> None:
        # A row under a name that no key has keeps an emptied shelf known.
        self.put("shelves", ((shelf, name, value) for name, value in [(_PAST_TEXT, b""), *items]))

    def shelved(self, shelf: bytes, names: Sequence[bytes]) -> dict[bytes, bytes]:
        return {
            name: value
            for marks, chunk in _chunks(names)
            for _, name, value in self.rows("shelves", f"WHERE shelf = ? AND name IN ({marks})", [shelf, *chunk])
        }

    def shelved_names(self, shelf: bytes, prefix: bytes) -> list[bytes]:
        statement = "SELECT name FROM shelves WHERE shelf = ? AND name >= ? AND name < ? ORDER BY name"
        return [name for (name,) in self.connection.execute(statement, (shelf, prefix, prefix + _PAST_TEXT))]

    def unshelve(self, shelf: bytes, names: Iterable[bytes]) -> int:
        statement = "DELETE FROM shelves WHERE shelf = ? AND name = ?"
        return self.connection.executemany(statement, ((shelf, name) for name in names)).rowcount


def _chunks(values: Sequence[Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    for start in range(0, len(values), PARAMETERS):
        chunk = values[start : start + PARAMETERS]
        yield ",".join("?" * len(chunk)), chunk
