"""LlamaIndex's metadata filters as the index's `where`."""

from typing import Any

from llama_index.core.vector_stores import FilterCondition, MetadataFilter, MetadataFilters

from .nodes import SOURCE_KEY

_SOURCE_NAMES = ("ref_doc_id", "doc_id", "document_id")  # other stores add these to every node
_OPERATORS = {
    "==": "$eq",
    "!=": "$ne",
    ">": "$gt",
    ">=": "$gte",
    "<": "$lt",
    "<=": "$lte",
    "in": "$in",
    "nin": "$nin",
    "all": "$all",
    "text_match": "$substring",
    "text_match_insensitive": "$isubstring",
}


def to_where(filters: MetadataFilters | MetadataFilter | None) -> dict[str, Any]:
    if isinstance(filters, MetadataFilter):
        return _condition(filters)
    if filters is None or not filters.filters:
        return {}
    joiner = FilterCondition(filters.condition or "and").value
    return {f"${joiner}": [to_where(member) for member in filters.filters]}


def _condition(test: MetadataFilter) -> dict[str, Any]:
    key = "$" * test.key.startswith("$") + test.key
    own = _comparison(key, test.operator.value, test.value)
    if key not in _SOURCE_NAMES:
        return own
    of_source = _comparison(SOURCE_KEY, test.operator.value, test.value)
    return {
        "$or": [{"$and": [{key: {"$exists": has_own}}, part]} for has_own, part in ((True, own), (False, of_source))]
    }


def _comparison(key: str, operator: str, value: Any) -> dict[str, Any]:
    if operator == "is_empty":
        return {key: {"$empty": True}}
    if operator == "contains":  # Python's `in`, as in LlamaIndex's own store: a list's member or a text's part
        return {"$or": [{key: {"$contains": value}}] + [{key: {"$substring": value}}] * isinstance(value, str)}
    if operator in ("in", "nin", "any", "all") and not isinstance(value, list):
        value = [value]
    if operator == "any" or (operator == "all" and len(value) == 1):  # a lone value counts as a list of one
        return {"$or": [{key: {"$any": value}}, {key: {"$in": value}}]}
    return {key: {_OPERATORS[operator]: value}}
