"""PlaceholderEmbedding: keeps LlamaIndex from calling an embedding service for vectors that nothing reads."""

from typing import Any

from llama_index.core.embeddings import MockEmbedding


class PlaceholderEmbedding(MockEmbedding):
    """Use it as `embed_model`, and as a pipeline's last transformation: a node without an embedding is skipped."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**{"embed_dim": 1, "embed_batch_size": 2_048} | fields)

    @classmethod
    def class_name(cls) -> str:
        return "PlaceholderEmbedding"
