"""ColBERTRetriever: LlamaIndex's vector retriever, over any of the ways to hold an index."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

from llama_index.core import VectorStoreIndex
from llama_index.core.constants import DEFAULT_SIMILARITY_TOP_K
from llama_index.core.retrievers import VectorIndexRetriever
from llama_index.core.schema import BaseNode, Document, NodeWithScore, QueryBundle, TextNode
from llama_index.core.vector_stores import VectorStoreQueryResult

from colbert_rag import Index, InputError

from .index import INDEX_OPTIONS, ColBERTIndex, take
from .vector_store import ColBERTVectorStore

_BUILDING_OPTIONS = (*INDEX_OPTIONS, "path", "persist_dir", "storage_context", "transformations", "show_progress")
# LlamaIndex ignores unknown keywords, since a query engine passes its own on.
_OTHER_NAMES = {"k": "similarity_top_k", "where": "filters", "filter": "filters"}


class ColBERTRetriever(VectorIndexRetriever):
    """`index` is a ColBERTIndex or a LateInteractionIndex. The options are VectorIndexRetriever's."""

    def __init__(
        self,
        index: VectorStoreIndex | Index,
        similarity_top_k: int = DEFAULT_SIMILARITY_TOP_K,
        **options: Any,
    ) -> None:
        self.index = index if isinstance(index, VectorStoreIndex) else ColBERTIndex(index=index)
        if not isinstance(self.index.vector_store, ColBERTVectorStore):
            raise InputError("That index holds no ColBERT vectors. Use ColBERTRetriever.from_nodes with its nodes.")
        for name in options.keys() & _OTHER_NAMES.keys():
            raise InputError(f"LlamaIndex calls it {_OTHER_NAMES[name]}=, not {name}=.")
        super().__init__(self.index, similarity_top_k, **options)

    @classmethod
    def from_nodes(cls, nodes: Sequence[BaseNode], **options: Any) -> Self:
        """`options` may also hold ColBERTIndex's, such as `path` and `model`."""
        return cls(ColBERTIndex(nodes, **take(options, _BUILDING_OPTIONS)), **options)

    @classmethod
    def from_documents(cls, documents: Sequence[Document], **options: Any) -> Self:
        return cls(ColBERTIndex.from_documents(documents, **take(options, _BUILDING_OPTIONS)), **options)

    def _determine_nodes_to_fetch(self, query_result: VectorStoreQueryResult) -> list[str]:
        # The inherited method hashes every node's text to learn its type.
        return [node.node_id for node in query_result.nodes or [] if type(node) is not TextNode]

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        # A query transform such as HyDE puts the text to search for among the strings to embed.
        return self._get_nodes_with_embeddings(QueryBundle(" ".join(query_bundle.embedding_strs)))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)
