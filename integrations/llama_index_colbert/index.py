"""ColBERTIndex: a VectorStoreIndex whose vectors, nodes and document hashes share one folder."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.ingestion import run_transformations
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, Document
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.storage.docstore.types import DEFAULT_PERSIST_FNAME, RefDocInfo

from colbert_rag import Index, InputError, LateInteractionIndex, resolve_index

from .docstore import ColBERTDocumentStore
from .embedding import PlaceholderEmbedding
from .nodes import SOURCE_KEY, to_node
from .vector_store import ColBERTVectorStore

PathLike = str | os.PathLike[str]
INDEX_OPTIONS = ("model", "bits", "pool_factor", "timeout", "progress")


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
        index_options = {name: options.pop(name) for name in INDEX_OPTIONS if name in options}
        if storage_context is None:
            index = resolve_index(index, path, **index_options)
            stores = {
                "vector_store": ColBERTVectorStore(index=index),
                "docstore": ColBERTDocumentStore(index=index),
            }
            storage_context = StorageContext.from_defaults(**stores)  # type: ignore[arg-type]
        elif not isinstance(storage_context.vector_store, ColBERTVectorStore) or index or path or index_options:
            raise InputError(
                "A storage_context must hold a ColBERTVectorStore, which then sets the path and the model."
            )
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
        index_options = {name: options.pop(name) for name in INDEX_OPTIONS if name in options}
        index = LateInteractionIndex.load(persist_dir, **index_options)
        if not Path(persist_dir, DEFAULT_PERSIST_FNAME).exists():
            return cls(index=index, **options)
        docstore = SimpleDocumentStore.from_persist_dir(str(persist_dir))
        context = StorageContext.from_defaults(docstore, vector_store=ColBERTVectorStore(index=index))
        return cls(storage_context=context, **options)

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
        records = self._vector_store.records_of([document.id_ for document in documents])
        present = {record.metadata.get(SOURCE_KEY) for record in records}
        stale = [d.id_ not in present or self.docstore.get_document_hash(d.id_) != d.hash for d in documents]
        changed = [document for document, is_stale in zip(documents, stale, strict=True) if is_stale]
        self._replace(changed, **update_kwargs.get("insert_kwargs", {}))
        return stale

    def _replace(self, documents: Sequence[Document], **insert_kwargs: Any) -> None:
        """New chunks first and hashes last: an interruption loses nothing, and the next refresh finishes the job."""
        latest = {document.id_: document for document in documents}
        if not latest:
            return
        with self._callback_manager.as_trace("insert"):
            old = {record.id for record in self._vector_store.records_of(list(latest))}
            nodes = run_transformations(
                list(latest.values()),
                self._transformations,
                show_progress=self._show_progress,
                **insert_kwargs,
            )
            if old:  # or reverting the document after an interruption would look like no change
                self.docstore.set_document_hashes(dict.fromkeys(latest, "interrupted"))
            self.insert_nodes(nodes, **insert_kwargs)
            self.delete_nodes(list(old - {node.node_id for node in nodes}), delete_from_docstore=True)
            self.docstore.set_document_hashes({id: document.hash for id, document in latest.items()})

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
