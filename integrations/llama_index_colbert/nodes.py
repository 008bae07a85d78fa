"""Translation between nodes and the index's records.

A record's text is what LlamaIndex would embed: the node's text, framed by the metadata that it does not
exclude. Its metadata is the node's, with the rest of the node under keys of our own.
"""

from typing import Any

from llama_index.core import schema
from llama_index.core.schema import BaseNode, MetadataMode, TextNode

from colbert_rag import Document, Hit

NODE_KEY, SOURCE_KEY = "_llama_node", "_llama_source"
OWNER_KEY = "_llama_owner"  # the document that a chunk was cut from, where that has a source of its own
_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        TextNode,
        schema.IndexNode,
        schema.ImageNode,
        schema.Node,
        schema.Document,
        schema.ImageDocument,
    )
}


def to_record(node: BaseNode) -> tuple[str, dict[str, Any]]:
    text, content = node.get_content(MetadataMode.EMBED), node.get_content(MetadataMode.NONE)
    kind = next((cls.__name__ for cls in type(node).__mro__ if _CLASSES.get(cls.__name__) is cls), "TextNode")
    omitted = {"id_", "embedding", "metadata", "relationships", "text", "text_resource"}
    fields = node.model_dump(mode="json", exclude=omitted, exclude_defaults=True)
    # Not as JSON, which would turn the dates and tuples in related nodes' metadata into other things.
    fields |= node.model_dump(include={"relationships"}, exclude_defaults=True)
    fields.pop("text", None)
    described: dict[str, Any] = {"class": kind, "fields": fields}
    if content and content in text:
        described["frame"] = list(text.rpartition(content)[::2])
    else:
        described["content"] = content
    return text, node.metadata | {NODE_KEY: described, SOURCE_KEY: node.ref_doc_id or node.node_id}


def owner_of(record: Document) -> str:
    return str(record.metadata.get(OWNER_KEY, record.metadata.get(SOURCE_KEY, record.id)))


def to_node(record: Hit | Document) -> BaseNode:
    """Also for records that the core or LangChain wrote."""
    metadata, text = dict(record.metadata), record.text or ""
    described = metadata.pop(NODE_KEY, None)
    for key in (SOURCE_KEY, OWNER_KEY):
        metadata.pop(key, None)
    if described is None:
        return TextNode(id_=record.id, text=text, metadata={str(key): value for key, value in metadata.items()})
    before, after = described.get("frame", ("", ""))
    content = described.get("content", text.removeprefix(before).removesuffix(after))
    kind = _CLASSES[described["class"]]
    body = {"text": content} if issubclass(kind, TextNode) else {"text_resource": {"text": content}}
    fields = described["fields"] | body | {"id_": record.id, "metadata": metadata}
    return kind.from_dict(fields) if kind is schema.IndexNode else kind(**fields)
