"""Runs a training batch through the backbone in passes of like lengths, within a memory budget."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from ..devices import Budget
from ..encoding.tokens import padded_batches

CPU_PASS_TOKENS, DEVICE_PASS_TOKENS = 768, 8_192
# A pass keeps about 16 floats for each token, layer and hidden dimension until its gradient is taken.
KEPT_BYTES = 64
CPU_MEMORY = 6 << 30
DEVICE_SHARE = 0.5


class Passes:
    """The loss and gradients are those of one padded pass. Passes beyond the budget are computed twice, not kept."""

    def __init__(self, transformer: Any, device: str) -> None:
        self._transformer, self._forward = transformer, transformer.forward
        self._pass_tokens = CPU_PASS_TOKENS if device == "cpu" else DEVICE_PASS_TOKENS
        on_cuda = device.startswith("cuda")
        memory = DEVICE_SHARE * torch.cuda.get_device_properties(device).total_memory if on_cuda else CPU_MEMORY
        config = transformer.auto_model.config
        self.budget = Budget(max(1, int(memory) // (KEPT_BYTES * config.hidden_size * config.num_hidden_layers)))

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        self._transformer.forward = self._in_passes
        try:
            yield
        finally:
            del self._transformer.forward

    def _in_passes(self, features: dict[str, Any], **options: Any) -> dict[str, Any]:
        # No dropout: on a CPU it is slow, and rules out the fused attention kernel.
        self._transformer.eval()
        ids, attended = features["input_ids"], features["attention_mask"]
        lengths = (attended.bool() | features.get("query_expansion_positions", False)).sum(1).tolist()

        def embed(rows: list[int]) -> torch.Tensor:
            part = {"input_ids": ids[rows, : lengths[rows[0]]], "attention_mask": attended[rows, : lengths[rows[0]]]}
            return self._forward(part, **options)["token_embeddings"]

        order, parts, tokens = [], [], 0
        for rows in padded_batches(lengths, min(self._pass_tokens, self.budget.size)):
            tokens += len(rows) * lengths[rows[0]]
            hidden = embed(rows) if tokens <= self.budget.size else checkpoint(embed, rows, use_reentrant=False)
            parts.append(torch.nn.functional.pad(hidden, (0, 0, 0, ids.shape[1] - hidden.shape[1])))
            order += rows
        return features | {"token_embeddings": torch.cat(parts)[torch.tensor(order).argsort()]}
