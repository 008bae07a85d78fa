"""The reference route: the checkpoint's own torch modules, on any backbone and device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sentence_transformers.base.modules import Dense, Normalize

from .tokens import ModelInput

CPU_BATCH_TOKENS = 1_024
DEVICE_BATCH_TOKENS = 32_768


class TorchRoute:
    def __init__(self, model: Any, device: str = "cpu", precision: str = "float32") -> None:
        """Takes over `model`, a MultiVectorEncoder, moving its backbone to the device and precision."""
        self.precision = precision
        self.device = torch.device(device)
        self.backbone = model[0].auto_model.to(self.device, getattr(torch, precision)).eval()
        self.normalised = any(isinstance(module, Normalize) for module in model)
        self._dense_layers = [module.to(self.device) for module in model if isinstance(module, Dense)]
        self._padding_id = self.backbone.config.pad_token_id or 0
        self._batch_tokens = CPU_BATCH_TOKENS if self.device.type == "cpu" else DEVICE_BATCH_TOKENS

    def __call__(self, inputs: Sequence[ModelInput]) -> list[np.ndarray]:
        waiting = sorted(range(len(inputs)), key=lambda i: len(inputs[i].ids))
        results: dict[int, np.ndarray] = {}
        while waiting:
            batch = waiting[-max(1, self._batch_tokens // len(inputs[waiting[-1]].ids)) :]
            results.update(zip(batch, self._run([inputs[i] for i in batch]), strict=True))
            del waiting[-len(batch) :]
        return [results[i] for i in range(len(inputs))]

    def project(self, hidden: torch.Tensor) -> torch.Tensor:
        features = {"token_embeddings": hidden.float()}
        for layer in self._dense_layers:
            features = layer(features)
        return features["token_embeddings"]

    @torch.inference_mode()
    def _run(self, inputs: Sequence[ModelInput]) -> list[np.ndarray]:
        ids = np.full((len(inputs), max(len(item.ids) for item in inputs)), self._padding_id)
        mask = np.zeros_like(ids)
        for row, item in enumerate(inputs):
            ids[row, : len(item.ids)] = item.ids
            mask[row, : item.attended] = 1
        hidden = self.backbone(
            input_ids=torch.as_tensor(ids, device=self.device),
            attention_mask=torch.as_tensor(mask, device=self.device),
        ).last_hidden_state
        vectors = self.project(hidden)
        if self.normalised:
            vectors = torch.nn.functional.normalize(vectors, dim=-1)
        return [rows[: len(item.ids)] for rows, item in zip(vectors.cpu().numpy(), inputs, strict=True)]
