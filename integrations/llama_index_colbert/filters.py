"""LlamaIndex's metadata filters as the index's `where`."""

from typing import Any

from llama_index.core.vector_stores import FilterCondition, MetadataFilter, MetadataFilters

_OPERATORS = {
    "==": "$eq",
    "!=": "$ne",
    ">": "$gt",
    ">=": "$gte",
    "<": "$lt",
    "<=": "$lte",
    "in": "$in",
    "nin": "$nin",
    "any": "$any",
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
    operator, value = test.operator.value, test.value
    if operator == "is_empty":
        return {key: {"$empty": True}}
    if operator == "contains":  # Python's `in`, as in LlamaIndex's own store: a list's member or a text's part
        return {"$or": [{key: {"$contains": value}}] + [{key: {"$substring": value}}] * isinstance(value, str)}
    if operator in ("in", "nin", "any", "all") and not isinstance(value, list):
        return {key: {_OPERATORS[operator]: [value]}}
    return {key: {_OPERATORS[operator]: value}}
