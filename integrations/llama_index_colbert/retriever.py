"""ColBERTRetriever: LlamaIndex's vector retriever, over any of the ways to hold an index."""

from collections.abc import Sequence
from typing import Any, Self

from llama_index.core import VectorStoreIndex
from llama_index.core.constants import DEFAULT_SIMILARITY_TOP_K
from llama_index.core.retrievers import VectorIndexRetriever
from llama_index.core.schema import BaseNode, Document, TextNode
from llama_index.core.vector_stores import VectorStoreQueryResult

from colbert_rag import Index

from .index import INDEX_OPTIONS, ColBERTIndex

_BUILDING_OPTIONS = ("path", "transformations", "show_progress")


class ColBERTRetriever(VectorIndexRetriever):
    """`index` is a ColBERTIndex or a LateInteractionIndex. The options are VectorIndexRetriever's."""

    def __init__(
        self,
        index: VectorStoreIndex | Index,
        similarity_top_k: int = DEFAULT_SIMILARITY_TOP_K,
        **options: Any,
    ) -> None:
        self.index = index if isinstance(index, VectorStoreIndex) else ColBERTIndex(index=index)
        super().__init__(self.index, similarity_top_k, **options)

    @classmethod
    def from_nodes(cls, nodes: Sequence[BaseNode], **options: Any) -> Self:
        """`options` may also hold ColBERTIndex's, such as `path` and `model`."""
        return cls(ColBERTIndex(nodes, **_take_index_options(options)), **options)

    @classmethod
    def from_documents(cls, documents: Sequence[Document], **options: Any) -> Self:
        return cls(ColBERTIndex.from_documents(documents, **_take_index_options(options)), **options)

    def _determine_nodes_to_fetch(self, query_result: VectorStoreQueryResult) -> list[str]:
        # The inherited method hashes every node's text to learn its type.
        return [node.node_id for node in query_result.nodes or [] if type(node) is not TextNode]


def _take_index_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in (*INDEX_OPTIONS, *_BUILDING_OPTIONS) if name in options}
