"""Documents to vectors, a few windows at a time, so that memory does not follow the input's length."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..results import EncodedDocument
from .prepared import Route
from .runtime import Runtime
from .tokens import ModelInput, batches


def encode_stream(runtime: Runtime, texts: Iterable[str], window: int) -> Iterator[EncodedDocument]:
    group: list[list[ModelInput]] = []
    tokens = 0
    for text in texts:
        group.append(runtime.planner.windows(text, window))
        tokens += sum(len(item.ids) for item in group[-1])
        if tokens >= runtime.route.group_tokens:
            yield from _encode_group(runtime.route, group)
            group, tokens = [], 0
    yield from _encode_group(runtime.route, group)


def _encode_group(route: Route, group: list[list[ModelInput]]) -> Iterator[EncodedDocument]:
    inputs = [item for windows in group for item in windows]
    spans = batches([len(item.ids) for item in inputs], 2 * route.group_tokens)
    outputs = (vectors for span in spans for vectors in route(inputs[span]))
    for windows in group:
        yield assemble(windows, [next(outputs)[item.kept] for item in windows])


def assemble(windows: list[ModelInput], vectors: list[np.ndarray]) -> EncodedDocument:
    return EncodedDocument(
        vectors=np.concatenate(vectors),
        token_ids=np.concatenate([item.ids[item.kept] for item in windows]),
        token_spans=np.concatenate([item.spans[item.kept] for item in windows]),
        window_lengths=np.array([len(rows) for rows in vectors], np.int32),
        window_spans=np.array([item.span for item in windows], np.int32),
    )
