"""ColBERTIndex: a VectorStoreIndex whose vectors, nodes and document hashes share one folder."""

import asyncio
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.data_structs import IndexDict
from llama_index.core.ingestion import run_transformations
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, Document, MetadataMode
from llama_index.core.storage.docstore.types import DEFAULT_PERSIST_FNAME, RefDocInfo
from llama_index.core.vector_stores import SimpleVectorStore

from colbert_rag import Index, InputError, LateInteractionIndex, resolve_index

from .docstore import ColBERTDocumentStore
from .embedding import PlaceholderEmbedding
from .nodes import owner_of, to_node
from .vector_store import ColBERTVectorStore

PathLike = str | os.PathLike[str]
LOCK_NAME = "colbert-refresh.lock"
INDEX_OPTIONS = ("model", "bits", "pool_factor", "timeout", "device", "progress")


class ColBERTIndex(VectorStoreIndex):
    """Takes VectorStoreIndex's options except `embed_model`, and those of `LateInteractionIndex.open`."""

    _vector_store: ColBERTVectorStore

    def __init__(
        self,
        nodes: Sequence[BaseNode] | None = None,
        path: PathLike | None = None,
        *,
        index: Index | None = None,
        storage_context: StorageContext | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(options.pop("embed_model", None), PlaceholderEmbedding | None):
            raise InputError("ColBERTIndex encodes text itself. Leave embed_model out, and choose with model=.")
        if "persist_dir" in options:  # LlamaIndex would ignore it
            raise InputError("ColBERTIndex calls its folder path=, not persist_dir=.")
        index_options = take(options, INDEX_OPTIONS)
        given = storage_context and storage_context.vector_store
        if isinstance(given, ColBERTVectorStore):
            if index not in (None, given.client) or path or index_options:
                raise InputError("The storage context's ColBERTVectorStore already sets the path and the model.")
        elif given is None or (isinstance(given, SimpleVectorStore) and not given.data.embedding_dict):
            index = resolve_index(index, path, **index_options)
            storage_context = storage_context or StorageContext.from_defaults(ColBERTDocumentStore(index=index))
            storage_context.add_vector_store(ColBERTVectorStore(index=index), "default")
        else:
            raise InputError(f"The storage context holds a {type(given).__name__}. Give it a ColBERTVectorStore.")
        folder = storage_context.vector_store.client.path  # type: ignore[union-attr]
        # Replacing chunks takes several commits, so all who share a live folder take turns.
        self._refreshing = threading.RLock() if folder is None else FileLock(folder / LOCK_NAME)
        options.setdefault("insert_batch_size", 1 << 30)  # one commit, and the codebook sees everything at once
        super().__init__(
            list(nodes or []), embed_model=PlaceholderEmbedding(), storage_context=storage_context, **options
        )

    @classmethod
    def from_documents(  # type: ignore[override]
        cls, documents: Sequence[Document], path: PathLike | None = None, **options: Any
    ) -> Self:
        """Documents that the folder already holds, by id, are brought up to date rather than added again."""
        if isinstance(path, StorageContext):  # where VectorStoreIndex takes it
            path, options["storage_context"] = None, path
        index = cls(path=path, **options)
        index.refresh_ref_docs(list(documents))
        return index

    @classmethod
    def from_vector_store(cls, vector_store: Any, embed_model: Any = None, **options: Any) -> Self:
        return cls(index=vector_store.client, embed_model=embed_model, **options)

    @classmethod
    def open(cls, path: PathLike, **options: Any) -> Self:
        """A live folder, made if it is missing. Every write is durable when it returns."""
        return cls(path=path, **options)

    @classmethod
    def load(cls, persist_dir: PathLike, **options: Any) -> Self:
        """All that `storage_context.persist` saved. Changes stay private until it is called again."""
        index = LateInteractionIndex.load(persist_dir, **take(options, INDEX_OPTIONS))
        if not Path(persist_dir, "index_store.json").exists():
            return cls(index=index, **options)
        ours = ColBERTDocumentStore(index=index)
        context = StorageContext.from_defaults(
            docstore=ours if ours.supersedes(Path(persist_dir, DEFAULT_PERSIST_FNAME)) else None,
            vector_store=ColBERTVectorStore(index=index),
            persist_dir=str(persist_dir),
        )
        saved = [struct for struct in context.index_store.index_structs() if isinstance(struct, IndexDict)]
        return cls(storage_context=context, index_struct=saved[0] if len(saved) == 1 else None, **options)

    def as_retriever(self, **options: Any) -> BaseRetriever:
        from .retriever import ColBERTRetriever  # which imports this module

        options.setdefault("callback_manager", self._callback_manager)
        options.setdefault("object_map", self._object_map)
        return ColBERTRetriever(self, **options)

    def insert(self, document: Document, **insert_kwargs: Any) -> None:
        """Replaces the chunks of an earlier document with the same id."""
        self._replace([document], **insert_kwargs)

    def update_ref_doc(self, document: Document, **update_kwargs: Any) -> None:
        self._replace([document], **update_kwargs.get("insert_kwargs", {}))

    def refresh_ref_docs(self, documents: Sequence[Document], **update_kwargs: Any) -> list[bool]:
        """Encodes the new and changed documents together, and says which they were."""
        groups = _by_id(documents)
        with self._refreshing:
            present = set(map(owner_of, self._vector_store.records_of(list(groups))))
            known = {id for id in present & groups.keys() if self.docstore.get_document_hash(id) == _hash(groups[id])}
            self._replace([d for d in documents if d.id_ not in known], **update_kwargs.get("insert_kwargs", {}))
        return [document.id_ not in known for document in documents]

    def _replace(self, documents: Sequence[Document], **insert_kwargs: Any) -> None:
        """New chunks first and hashes last: an interruption loses nothing, and the next refresh finishes the job."""
        groups = _by_id(documents)
        if not groups:
            return

        def chunks(batch: list[Document]) -> list[BaseNode]:
            nodes = run_transformations(
                batch, self._transformations, show_progress=self._show_progress, **insert_kwargs
            )
            return [node for node in nodes if node.get_content(MetadataMode.EMBED)]

        with self._refreshing, self._callback_manager.as_trace("insert"):
            old = {record.id for record in self._vector_store.records_of(list(groups)) if owner_of(record) in groups}
            nodes, owners = chunks([document for document in documents if not document.ref_doc_id]), dict[str, str]()
            for document in filter(lambda document: document.ref_doc_id, documents):  # its chunks name its source
                nodes += (own := chunks([document]))
                owners |= {node.node_id: document.id_ for node in own}
            if old:  # or reverting the document after an interruption would look like no change
                self.docstore.set_document_hashes(dict.fromkeys(groups, "interrupted"))
            self.insert_nodes(nodes, owners=owners, **insert_kwargs)
            self.delete_nodes(list(old - {node.node_id for node in nodes}), delete_from_docstore=True)
            self.docstore.set_document_hashes({id: _hash(group) for id, group in groups.items()})

    # A reopened index starts with an empty index struct, in which the inherited methods expect every node.

    def delete_nodes(self, node_ids: list[str], delete_from_docstore: bool = False, **delete_kwargs: Any) -> None:
        self._vector_store.delete_nodes(node_ids, **delete_kwargs)
        for id in node_ids if delete_from_docstore else ():
            self._index_struct.nodes_dict.pop(id, None)
            if self.docstore.document_exists(id):
                self.docstore.delete_document(id, raise_error=False)

    def _delete_from_index_struct(self, ref_doc_id: str) -> None:
        for id in (self.docstore.get_ref_doc_info(ref_doc_id) or RefDocInfo()).node_ids:
            self._index_struct.nodes_dict.pop(id, None)

    def _delete_from_docstore(self, ref_doc_id: str) -> None:
        self.docstore.delete_ref_doc(ref_doc_id, raise_error=False)
        self.docstore.delete_document(ref_doc_id, raise_error=False)

    @property
    def ref_doc_info(self) -> dict[str, RefDocInfo]:
        found: dict[str, RefDocInfo] = {}
        for node in map(to_node, self._vector_store.client):
            info = found.setdefault(node.ref_doc_id or node.node_id, RefDocInfo(metadata=node.metadata))
            info.node_ids.append(node.node_id)
        return found

    # The inherited async methods split text on the event loop, and would bypass the methods above.

    async def ainsert(self, document: Document, **insert_kwargs: Any) -> None:
        await asyncio.to_thread(self.insert, document, **insert_kwargs)

    async def aupdate_ref_doc(self, document: Document, **update_kwargs: Any) -> None:
        await asyncio.to_thread(self.update_ref_doc, document, **update_kwargs)

    async def arefresh_ref_docs(self, documents: Sequence[Document], **update_kwargs: Any) -> list[bool]:
        return await asyncio.to_thread(self.refresh_ref_docs, documents, **update_kwargs)

    async def adelete_ref_doc(self, *args: Any, **delete_kwargs: Any) -> None:
        await asyncio.to_thread(self.delete_ref_doc, *args, **delete_kwargs)

    async def adelete_nodes(self, *args: Any, **delete_kwargs: Any) -> None:
        await asyncio.to_thread(self.delete_nodes, *args, **delete_kwargs)


def take(options: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _by_id(documents: Sequence[Document]) -> dict[str, list[Document]]:
    """Some readers give every page of a file the same id."""
    groups: dict[str, list[Document]] = {}
    for document in documents:
        groups.setdefault(document.id_, []).append(document)
    return groups


def _hash(group: list[Document]) -> str:
    return "".join(document.hash for document in group)
