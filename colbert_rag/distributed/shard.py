"""What runs inside a shard's actor. It loads no model: queries and documents arrive encoded."""

import pickle
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray

from ..engine import writing
from ..engine.binding import Signature, bound_to
from ..engine.entries import Entry, Tokens
from ..engine.pooling import pooled
from ..errors import ColBERTError, ShardError
from ..index import LateInteractionIndex
from ..storage.catalog import Catalog
from ..storage.tables import Tables

RETRIES = 20  # of a call whose actor died, which with Ray's pauses outlasts the finding that a node is dead
READERS = 8


@ray.remote(
    num_cpus=0,  # so that a shard can always restart, however busy the cluster is with encoding
    memory=1 << 20,  # a token amount: Ray places an actor that asks for nothing at random, whatever its strategy
    max_restarts=-1,
    max_task_retries=RETRIES,
    max_concurrency=READERS,
    concurrency_groups={"writing": 1, "answering": 1},
    scheduling_strategy="SPREAD",
)
class Shard:
    def __init__(self, folder: Path, timeout: float) -> None:
        self._folder, self._timeout = folder, timeout
        self._index: LateInteractionIndex | None = None
        self._opening = threading.Lock()

    def read(self, call: bytes) -> bytes:
        """A pickled function of the index and its arguments, to its pickled result. Ray passes bytes fastest."""
        function, arguments = pickle.loads(call)
        try:
            return pickle.dumps(function(self._opened(), *arguments))
        except ColBERTError as error:
            return pickle.dumps(error)

    @ray.method(concurrency_group="writing")
    def write(self, call: bytes) -> bytes:
        return self.read(call)

    @ray.method(concurrency_group="answering")
    def is_up(self) -> bool:
        return True

    def _opened(self) -> LateInteractionIndex:
        with self._opening:
            if self._index is None:
                # Making the folder here would answer from an empty shard, on a node that lacks the storage.
                catalog = Catalog(self._folder, self._timeout)
                is_present = catalog.exists()
                catalog.close()
                if not is_present:
                    raise ShardError(f"The shard {self._folder} is missing. Every node must see it at that path.")
                options: dict[str, Any] = {"timeout": self._timeout, "device": "cpu", "progress": False}
                self._index = LateInteractionIndex.open(self._folder, **options)
            return self._index


def encoded_ids(index: LateInteractionIndex, entries: Sequence[Entry]) -> list[str]:
    stored = index._store.call(Tables.by_id, [entry.id for entry in entries])
    return [entry.id for entry in entries if writing.is_encoded(entry, stored.get(entry.id))]


def commit(index: LateInteractionIndex, entries: Sequence[Entry], signature: Signature | None) -> None:
    catalog, factor = index._store.writable().catalog, index._state().settings.pool_factor
    entries = [entry._replace(tokens=entry.tokens and pooled(entry.tokens, factor)) for entry in entries]

    def encode(entry: Entry) -> Tokens:
        """Only when another writer has removed the stored vectors since `encoded_ids` saw them."""
        return pooled(Tokens.of(index.encoder.encode_documents([entry.text or ""])[0]), factor)

    with catalog.write() as tables:
        if signature:
            tables.state = bound_to(signature, tables.state)
        writing.add(tables, catalog.arrays, entries, encode)


def on_tables(index: LateInteractionIndex, method: Callable[..., Any], arguments: Sequence[Any], writes: bool) -> Any:
    return index._store.call(method, *arguments, writes=writes)
