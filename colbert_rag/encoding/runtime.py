"""A loaded model, shared by every Encoder on the same checkpoint, device and precision."""

import threading
import weakref
from dataclasses import dataclass
from pathlib import Path

from . import hub, prepared
from .int8_route import Int8Route
from .tokens import TokenPlanner


@dataclass(frozen=True)
class Runtime:
    planner: TokenPlanner
    route: prepared.Route
    fingerprint: str
    fidelity: float | None
    folder: Path


_loaded: weakref.WeakValueDictionary[tuple[str, str], Runtime] = weakref.WeakValueDictionary()
_loading = threading.Lock()


def load_runtime(name: str, revision: str | None, device: str, precision: str, trust_remote_code: bool) -> Runtime:
    with _loading:
        folder = hub.cached_folder(name, revision)
        if folder and (runtime := _ready(folder, device, precision)):
            return runtime
        # Imported late: it brings in transformers, which takes seconds that a prepared model never pays.
        from .preparing import prepare
        from .torch_route import TorchRoute, on_every_gpu

        folder = hub.complete_folder(name, revision, trust_remote_code)
        entry = prepared.entry_name(folder, precision)
        model, route = prepare(name, folder, device, precision, trust_remote_code)
        if model.int8_arrays:
            prepared.write(entry, model)
            if runtime := _ready(folder, device, precision):  # mapped from the cache, so torch's copy can go
                return runtime
        if isinstance(route, TorchRoute):
            route = on_every_gpu(route, device)
        return _share(entry, device, model, route, folder)


def _ready(folder: Path, device: str, precision: str) -> Runtime | None:
    entry = prepared.entry_name(folder, precision)
    if runtime := _loaded.get((entry, device)):
        return runtime
    model = prepared.read(entry) if device == "cpu" else None
    return _share(entry, device, model, Int8Route(model.int8_arrays), folder) if model else None


def _share(entry: str, device: str, model: prepared.Prepared, route: prepared.Route, folder: Path) -> Runtime:
    planner = TokenPlanner(model.tokenizer_json, model.recipe)
    runtime = _loaded[entry, device] = Runtime(planner, route, model.fingerprint, model.fidelity, folder)
    return runtime
