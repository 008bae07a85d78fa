"""Checkpoints made ready for the int8 route, kept on disk so that later processes start quickly."""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import platformdirs

from ..simd.target import instruction_set
from .tokens import ModelInput, Recipe

LAYOUT_VERSION = 1  # raise it when the arrays, the probes or the recipe change
BYTES_KEPT = 1_500_000_000


class Route(Protocol):
    """A way to run the model: one (tokens, dim) float32 array for each input."""

    precision: str
    group_tokens: int  # how many it would best be given at once

    def __call__(self, inputs: Sequence[ModelInput]) -> list[np.ndarray]: ...


class Prepared(NamedTuple):
    recipe: Recipe
    tokenizer_json: str
    fingerprint: str
    fidelity: float | None = None
    int8_arrays: Mapping[str, np.ndarray] = {}


def entry_name(folder: Path, precision: str) -> str:
    """A name that changes whenever one of the checkpoint's files does."""
    files = sorted(path for pattern in ("*", "[!.]*/*") for path in folder.glob(pattern) if path.is_file())
    stamps = [(str(path.resolve()), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in files]
    return hashlib.sha256(json.dumps([LAYOUT_VERSION, instruction_set(), precision, stamps]).encode()).hexdigest()


def _cache_folder() -> Path:
    return Path(os.environ.get("COLBERT_RAG_CACHE") or platformdirs.user_cache_dir("colbert-rag")) / "prepared"


def read(name: str) -> Prepared | None:
    entry = _cache_folder() / name
    with contextlib.suppress(OSError):
        os.utime(entry)  # the least recently used go first
    try:
        fields = json.loads((entry / "prepared.json").read_bytes())
        arrays = {key: np.asarray(np.load(entry / f"{key}.npy", mmap_mode="r")) for key in fields["int8_arrays"]}
        return Prepared(**fields | {"recipe": Recipe(**fields["recipe"]), "int8_arrays": arrays})
    except (OSError, ValueError, EOFError):
        shutil.rmtree(entry, ignore_errors=True)
        return None


def write(name: str, prepared: Prepared) -> None:
    """Does nothing if the cache is not writable, or another process got there first."""
    cache = _cache_folder()
    fields = prepared._asdict()
    fields |= {"recipe": dataclasses.asdict(prepared.recipe), "int8_arrays": list(prepared.int8_arrays)}
    with contextlib.suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as temporary:
            entry = Path(temporary, name)
            entry.mkdir()
            for key, array in prepared.int8_arrays.items():
                with (entry / f"{key}.npy").open("wb") as file:
                    np.save(file, array)
                    file.flush()
                    os.fsync(file.fileno())  # half-written weights would give wrong vectors without a sign
            (entry / "prepared.json").write_text(json.dumps(fields))
            entry.rename(cache / name)
        size = 0
        for used in sorted(cache.iterdir(), key=lambda path: -path.stat().st_mtime):
            size += sum(file.stat().st_size for file in used.iterdir())
            if size > BYTES_KEPT and used.name != name:
                shutil.rmtree(used)
