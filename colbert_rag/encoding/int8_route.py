"""The fast CPU route: runs quantised BERT weights through our kernels, without torch."""

import time
from collections.abc import Mapping, Sequence

import numpy as np

from ..simd.lanes import LANES
from ..simd.memory import CACHE_LINE, Buffers, aligned_copy, round_up
from ..simd.tile import ROWS
from ..threads import parallel_map, submit, thread_count
from .bert_kernels import FINISHED, NO_TICKET, Linear, Weights, Work, forward
from .tokens import ModelInput, batches

BATCH_TOKENS = 384  # larger batches spill their activations out of the cache and gain nothing
TOKENS_PER_THREAD = 8_192  # enough that threads seldom wait for each other at the end of a group
FEW_ROUNDS = 3
LARGEST_TEAM = 8  # more threads than this on one short batch would mostly wait for each other


class Int8Route:
    """A token's vector depends on its own sequence alone, so batching never changes a result."""

    precision = "int8"

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._words, self._positions = arrays["words"], arrays["positions"]
        self._projection_bias = arrays["projection_bias"]
        self._normalised = bool(arrays["normalised"])
        linears = tuple(
            Linear(*(aligned_copy(arrays[f"{field}{role}"]) for field in Linear._fields)) for role in range(4)
        )
        self._weights = Weights(
            linears,
            aligned_copy(arrays["norms"]),
            aligned_copy(arrays["projection"]),
            int(arrays["heads"]),
            float(arrays["epsilon"]),
        )
        self._widest = max(linear.outputs.shape[2] for linear in linears)
        self._buffers = Buffers()
        self.group_tokens = TOKENS_PER_THREAD * thread_count()

    def __call__(self, inputs: Sequence[ModelInput]) -> list[np.ndarray]:
        groups = [inputs[span] for span in batches([len(item.ids) for item in inputs], BATCH_TOKENS)]
        # Whole batches keep threads independent. A few, or those left over, are shared out so that none is idle.
        are_few = len(groups) <= FEW_ROUNDS * thread_count() and thread_count() <= LARGEST_TEAM
        whole = 0 if are_few else len(groups) - len(groups) % thread_count()
        results = parallel_map(lambda group: self._run(group, 1), groups[:whole])
        results += [self._run(group, min(thread_count(), LARGEST_TEAM)) for group in groups[whole:]]
        return [vectors for result in results for vectors in result]

    def _run(self, inputs: Sequence[ModelInput], team: int) -> list[np.ndarray]:
        work = self._prepare(inputs, parts=team)
        for _ in range(team - 1):
            submit(self._take_part, work)
        try:
            self._take_part(work)
        except BaseException:
            # An interrupted thread may hold a ticket. Free the others, and leave them the buffers.
            work.counters[:] = np.iinfo(np.int64).max // 2
            self._buffers.arrays.clear()
            raise
        vectors = work.output[:, : len(self._projection_bias)] + self._projection_bias
        if self._normalised:
            vectors /= np.maximum(np.sqrt(np.einsum("td,td->t", vectors, vectors)), 1e-12)[:, None]
        return np.split(vectors, work.bounds[1:-1])

    def _take_part(self, work: Work) -> None:
        ticket = NO_TICKET
        while (ticket := forward(self._weights, work, ticket)) != FINISHED:
            time.sleep(0)

    def _prepare(self, inputs: Sequence[ModelInput], parts: int) -> Work:
        bounds = np.cumsum([0] + [len(item.ids) for item in inputs])
        tokens, hidden = int(bounds[-1]), self._words.shape[1]
        attended = np.array([item.attended for item in inputs])
        head_space = round_up(int(attended.max()), LANES) * (2 * hidden // self._weights.heads + ROWS)
        stream = self._buffer("hidden", tokens, hidden)
        for item, start in zip(inputs, bounds, strict=False):
            np.add(
                self._words[item.ids],
                self._positions[: len(item.ids)],
                out=stream[start : start + len(item.ids)],
            )
        return Work(
            bounds,
            attended,
            stream,
            wide=self._buffer("wide", tokens, self._widest),
            context=self._buffer("context", tokens, hidden),
            quantised=self._buffer("quantised", tokens, self._widest // 4).view(np.uint8),
            ranges=self._buffer("ranges", tokens, 2),
            attention_space=self._buffer("attention", parts, head_space),
            output=self._buffer("output", tokens, len(self._weights.projection) * LANES),
            counters=np.zeros(2 * CACHE_LINE // 8, np.int64),
        )

    def _buffer(self, name: str, rows: int, columns: int) -> np.ndarray:
        return self._buffers.get(name, (rows, columns), np.float32)
