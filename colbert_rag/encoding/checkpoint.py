"""Reads a checkpoint with sentence-transformers, and works out its recipe and identity."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import MultiVectorEncoder
from sentence_transformers.base.modules import Dense, Normalize
from sentence_transformers.multi_vector_encoder.modules import MultiVectorMask
from transformers.utils import logging as transformers_logging

from ..errors import ModelError
from .tokens import Recipe

_TRUSTED_MODULES = ("sentence_transformers.", "pylate.models.Dense.Dense")
_quiet_lock = threading.Lock()
_quiet_users: list[None] = []
_restorers = contextlib.ExitStack()


@contextlib.contextmanager
def quiet_loading() -> Iterator[None]:
    """Silence the loaders' reports and bars. The last thread to leave puts their settings back."""
    with _quiet_lock:
        if not _quiet_users:
            for logger in map(logging.getLogger, ("transformers", "sentence_transformers")):
                _restorers.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.ERROR)
            hook = transformers_logging.set_tqdm_hook(
                lambda bar, args, options: bar(*args, **options | {"disable": True})
            )
            _restorers.callback(transformers_logging.set_tqdm_hook, hook)
        _quiet_users.append(None)
    try:
        yield
    finally:
        with _quiet_lock:
            _quiet_users.pop()
            if not _quiet_users:
                _restorers.close()


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from error


def is_colbert(folder: Path) -> bool:
    """Whether the folder has a trained token projection. Without one the loader invents a random one."""
    settings = _read_json(folder / "config_sentence_transformers.json")
    return (
        "HF_ColBERT" in (_read_json(folder / "config.json").get("architectures") or [])
        or settings.get("model_type") in ("ColBERT", "MultiVectorEncoder")
        or "query_prefix" in settings
    )


def load_model(folder: Path, trust_remote_code: bool = False) -> MultiVectorEncoder:
    """The checkpoint in float32 on the CPU."""
    for module in _read_json(folder / "modules.json"):
        if not trust_remote_code and not module["type"].startswith(_TRUSTED_MODULES):
            raise ModelError(
                f"The checkpoint in {folder} would run its own code ({module['type']}). "
                "If you trust it, pass model=Encoder(name, trust_remote_code=True)."
            )
    try:
        with quiet_loading():
            # Without local_files_only the loader would look the folder's path up on the Hub.
            return MultiVectorEncoder(
                str(folder),
                device="cpu",
                local_files_only=True,
                trust_remote_code=trust_remote_code,
                model_kwargs={"dtype": torch.float32},
            )
    except Exception as error:  # each file format has errors of its own
        raise ModelError(f"The checkpoint in {folder} could not be loaded: {error}") from error


def read_recipe(model: MultiVectorEncoder) -> Recipe:
    transformer, *rest = model
    unsupported = [type(m).__name__ for m in rest if not isinstance(m, Dense | Normalize | MultiVectorMask)]
    unsupported += ["truncate_dim"] * (model.truncate_dim is not None)
    unsupported += ["images or chat templates"] * (set(transformer.modality_config) != {"text"})
    if unsupported:
        raise ModelError(
            f"This checkpoint uses {', '.join(unsupported)}, which Encoder does not run. "
            "Encode with sentence-transformers, and use add_vectors and search_vectors."
        )
    tokenizer, expansion = model.tokenizer, transformer.query_expansion or {}
    expansion_token = expansion.get("token") or tokenizer.mask_token or tokenizer.eos_token

    def skipped(task: str) -> list[int]:
        masks = [m for m in rest if isinstance(m, MultiVectorMask) and task in m.skiplist_tasks]
        vocabulary = tokenizer.get_vocab() if masks else {}
        return sorted({vocabulary[word] for mask in masks for word in mask.skiplist_words if word in vocabulary})

    backbone = transformer.auto_model
    positions = getattr(backbone.config, "max_position_embeddings", tokenizer.model_max_length)
    table = getattr(getattr(backbone, "embeddings", None), "position_embeddings", None)
    if getattr(table, "padding_idx", None) is not None:  # RoBERTa counts positions from past its padding id
        positions -= table.padding_idx + 1  # type: ignore[union-attr]
    return Recipe(
        query_prompt=model.prompts.get("query") or "",
        document_prompt=model.prompts.get("document") or "",
        expansion_length=expansion.get("length", 0),
        expansion_id=tokenizer.convert_tokens_to_ids(expansion_token) if expansion else 0,
        attend_to_expansion=expansion.get("attend", False),
        skipped_in_queries=skipped("query"),
        skipped_in_documents=skipped("document"),
        positions=positions,
        dim=model.get_embedding_dimension(),
    )


def fingerprint(model: MultiVectorEncoder, recipe: Recipe) -> str:
    """A digest of all that decides the vectors, whatever the checkpoint's name, place or layout.

    Stored indexes hold it, so it must not depend on the order or the names that a loader gives to weights.
    """
    weights = sorted(
        hashlib.sha256(weight.detach().contiguous().numpy().data).hexdigest()
        for name, weight in model.named_parameters()
        if "pooler" not in name  # unused, and random when the file lacks it
    )
    described = [weights, sorted(model.tokenizer.get_vocab().items()), dataclasses.astuple(recipe)]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()
