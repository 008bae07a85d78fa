"""An index folder's SQLite catalog. Its transactions are the only commit point, and its locks the only locks.

It uses a rollback journal rather than a write-ahead log, so that a read-only folder opens, and so that
no reader is still in an old state when a commit returns: that state's files can be removed at once.
"""

import contextlib
import os
import sqlite3
import threading
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path

from ..errors import ColBERTError, CorruptError, InputError, LockedError, StorageError
from .files import ArrayFolder, make_folder
from .gate import gate_for
from .state import Settings, State
from .tables import CONTENT_TABLES, SCHEMA, Tables

CATALOG_NAME, ARRAYS_NAME = "colbert-catalog.sqlite3", "colbert-arrays"
SHARDS_NAME = "colbert-shards"  # a sharded index has this folder of indexes instead
RESERVED = ""  # the epoch of a catalog whose first save has not finished
LONGEST_TIMEOUT = 2_000_000  # seconds; SQLite counts milliseconds in 32 bits
_PRAGMAS = (
    "trusted_schema = OFF",
    "cell_size_check = ON",
    "secure_delete = ON",  # deleted text is overwritten
    "fullfsync = ON",
    "cache_spill = 32768",  # pages; spilling before the commit locks readers out
)
_SYSTEM_ERRORS = ("IOERR", "FULL", "READONLY", "CANTOPEN", "PERM", "NOMEM", "NOLFS")


class _Connection(sqlite3.Connection):
    identity: tuple[int, int] | None


class _Process:
    """Connections and locks must not cross a fork."""

    def __init__(self, catalog: Path) -> None:
        self.idle: list[_Connection] = []
        self.gate = gate_for(catalog)
        self.writing = threading.Lock()


class Catalog:
    def __init__(self, folder: Path, timeout: float, durable: bool = True) -> None:
        self.folder, self.timeout, self._durable = folder, checked_timeout(timeout), durable
        self.path = folder / CATALOG_NAME
        self.arrays = ArrayFolder(folder / ARRAYS_NAME, durable)
        self._processes: dict[int, _Process] = {}
        self._parsed: tuple[bytes, State] | None = None
        self._closed = False

    def exists(self) -> bool:
        """Whether the folder has ever held an index. The arrays folder outlives a lost or emptied catalog."""
        with self._translated_errors():
            had_arrays = self.arrays.path.is_dir()
            if not self.path.is_file():
                return had_arrays
            with self._transaction("BEGIN") as connection:
                return had_arrays if _is_blank(connection) else self._state(connection).epoch != RESERVED

    def create(self, settings: Settings | None) -> None:
        """Does nothing if there is an index. With no settings, it only reserves the folder for a copy."""
        with self._writing(create=True) as connection:
            is_blank = _is_blank(connection)
            for statement in SCHEMA if is_blank else ():
                connection.execute(statement)
            if is_blank or self._state(connection).epoch == RESERVED:
                _store_state(connection, State(settings, uuid.uuid4().hex) if settings else State(Settings(), RESERVED))
        with self._translated_errors():
            make_folder(self.arrays.path, self._durable)

    @contextlib.contextmanager
    def read(self) -> Iterator[Tables]:
        with (
            self._translated_errors(),
            self._process().gate.reading(self.timeout),
            self._transaction("BEGIN") as connection,
            contextlib.closing(Tables(connection, self._state(connection))) as tables,
        ):
            yield tables

    @contextlib.contextmanager
    def write(self) -> Iterator[Tables]:
        """Commits on leaving."""
        try:
            with self._writing() as connection:
                stored, changes = self._state(connection), connection.total_changes
                self.arrays.remove(self._unnamed_files(stored, connection))
                before = stored._replace(generation=stored.generation + 1)
                with contextlib.closing(Tables(connection, before)) as tables:
                    yield tables
                if tables.state != before or connection.total_changes != changes:
                    _store_state(connection, tables.state)
                superseded = self._unnamed_files(tables.state, connection)
        except (StorageError, CorruptError):
            # Give back the space of a failed write. Only the catalog knows whether its commit landed.
            with contextlib.suppress(ColBERTError), self._writing() as connection:
                self.arrays.remove(self._unnamed_files(self._state(connection), connection))
            raise
        self.arrays.remove(superseded)

    def replace_with(self, source: "Catalog", expected: State | None = None) -> None:
        """Become a copy of `source` in one commit, unless this index has moved on from `expected`."""
        try:
            self.create(None)
        except CorruptError as error:
            raise CorruptError(f"{error} To replace it, first remove it and {ARRAYS_NAME}.") from error
        with self.write() as target, contextlib.ExitStack() as opened:
            if expected and (target.state.epoch, target.state.generation) != (expected.epoch, expected.generation + 1):
                raise LockedError(f"{self.folder} was written to in the meantime, and is unchanged. Try again.")
            # An open file outlives its removal, so the source's writers need not wait while files are copied.
            with source.read() as origin:
                state = origin.state
                streams = [(file, opened.enter_context(source.arrays.open(file))) for file in state.files()]
                shelves = origin.shelves()
                with self._translated_errors():
                    target.make_way(shelves)
                    for table in CONTENT_TABLES:
                        target.put(table, source._rows(origin, table))
            copies = {
                file.name: self.arrays.copy(file, source.arrays.checked(file, stream)) for file, stream in streams
            }
            target.state = state._replace(
                epoch=uuid.uuid4().hex,
                codebook=state.codebook and copies[state.codebook.name],
                segments=tuple(segment._replace(file=copies[segment.file.name]) for segment in state.segments),
            )

    def check(self, tables: Tables) -> None:
        """Read all of the catalog, and raise at the first sign of damage."""
        with self._translated_errors():
            (verdict,) = tables.connection.execute("PRAGMA integrity_check(1)").fetchall()[0]
            if verdict != "ok":
                raise sqlite3.DatabaseError(verdict)
            for table in CONTENT_TABLES:
                for _ in tables.rows(table):
                    pass

    def damaged(self, reason: object) -> CorruptError:
        return CorruptError(f"{self.path} is damaged: {reason}.")

    def close(self) -> None:
        self._closed = True
        self.reconnect()

    def reconnect(self) -> None:
        """Drop the idle connections. New ones are made on demand."""
        with contextlib.suppress(IndexError):
            while True:
                self._process().idle.pop().close()

    def _rows(self, tables: Tables, table: str) -> Iterator[list[object]]:
        with self._translated_errors():
            yield from tables.rows(table)

    def _process(self) -> _Process:
        return self._processes.get(os.getpid()) or self._processes.setdefault(os.getpid(), _Process(self.path))

    def _connect(self, create: bool) -> _Connection:
        if not create and not self.path.is_file():
            raise self.damaged("it is missing")
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode={'rwc' if create else 'rw'}",  # read-only if it must be
            timeout=self.timeout,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
            factory=_Connection,
        )
        try:
            connection.identity = self._identity()
            # EXTRA also syncs the journal's removal, which is the moment of the commit.
            for pragma in (*_PRAGMAS, f"synchronous = {'EXTRA' if self._durable else 'OFF'}"):
                connection.execute(f"PRAGMA {pragma}")
            if create and _is_blank(connection):
                connection.execute("PRAGMA auto_vacuum = FULL")
            elif not _is_blank(connection):
                self._state(connection)  # a newer format is not damage
                if {sql for (sql,) in connection.execute("SELECT sql FROM sqlite_master")} != set(SCHEMA):
                    raise self.damaged("its tables are not those of an index")
        except BaseException:
            connection.close()
            raise
        return connection

    @contextlib.contextmanager
    def _transaction(self, begin: str, create: bool = False) -> Iterator[_Connection]:
        if self._closed:
            raise InputError("The index is closed.")
        idle = self._process().idle
        try:
            connection = idle.pop()
        except IndexError:
            connection = self._connect(create)
        if connection.identity != self._identity():
            connection.close()
            connection = self._connect(create)
        try:
            connection.execute(begin)
            yield connection
            connection.execute("COMMIT")
        except BaseException:
            connection.close()
            raise
        idle.append(connection)
        if self._closed:
            self.reconnect()

    @contextlib.contextmanager
    def _writing(self, create: bool = False) -> Iterator[_Connection]:
        lock = self._process().writing
        if not lock.acquire(timeout=self.timeout):
            raise self._locked()
        try:
            with self._translated_errors():
                if create:
                    make_folder(self.folder, self._durable)
                with self._transaction("BEGIN IMMEDIATE", create) as connection:
                    yield connection
        finally:
            lock.release()

    def _state(self, connection: sqlite3.Connection) -> State:
        rows = connection.execute("SELECT body, checksum FROM state").fetchall()
        parsed = self._parsed
        if len(rows) != 1 or not isinstance(body := rows[0][0], bytes) or zlib.crc32(body) != rows[0][1]:
            raise self.damaged("its state fails its checksum")
        if not parsed or parsed[0] != body:
            try:
                parsed = self._parsed = body, State.from_json(body)
            except (ValueError, KeyError, TypeError) as error:
                raise self.damaged("its state is not readable") from error
        return parsed[1]

    def _unnamed_files(self, state: State, connection: _Connection) -> set[str]:
        """Ask only under the write lock: without it, such a file may be another writer's."""
        names = self.arrays.names() - {file.name for file in state.files()}
        if connection.identity != self._identity():
            raise StorageError(f"{self.folder} was replaced in the middle of a write.")
        return names

    def _identity(self) -> tuple[int, int] | None:
        """Tells when the folder has been swapped for another, whose files an old connection knows nothing of."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_dev, status.st_ino

    def _locked(self) -> LockedError:
        return LockedError(
            f"Another thread or process has held {self.folder} for over {self.timeout:g} seconds. "
            "Try again, or open it with a longer timeout."
        )

    @contextlib.contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except ColBERTError:
            raise
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # SQLite's messages quote damaged bytes
            kind = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").split("_")[1]
            if kind in ("BUSY", "LOCKED"):
                raise self._locked() from error
            if kind in _SYSTEM_ERRORS:
                raise StorageError(f"Could not use {self.path}: {error}.") from error
            raise self.damaged(error) from error
        except OSError as error:
            raise StorageError(f"Could not use {self.folder}: {error}.") from error


def checked_timeout(timeout: float) -> float:
    if not isinstance(timeout, int | float) or not timeout >= 0:
        raise InputError(f"timeout must be a number of seconds, 0 or more, not {timeout!r}.")
    return min(timeout, LONGEST_TIMEOUT)


def _is_blank(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT count(*) FROM sqlite_master").fetchall()[0][0]


def _store_state(connection: sqlite3.Connection, state: State) -> None:
    body = state.to_json()
    connection.execute(
        "INSERT OR REPLACE INTO state (rowid, body, checksum) VALUES (1, ?, ?)", (body, zlib.crc32(body))
    )
