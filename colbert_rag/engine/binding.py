"""Ties an index to the model that made its vectors."""

import enum
import os
import threading

from .. import limits
from ..encoder import DEFAULT_MODEL, Encoder, model_name
from ..errors import IncompatibleError, InputError
from ..storage.state import Settings, State


class Recorded(enum.Enum):
    """Stands for the model that the index records, or the default checkpoint for a new index."""

    MODEL = "recorded"


Model = str | os.PathLike[str] | Encoder | Recorded | None


def new_settings(model: Model, bits: int | None, pool_factor: int | None) -> Settings:
    if bits not in (None, 2, 4):
        raise InputError(f"bits must be 2 or 4, not {bits!r}.")
    pool_factor = 1 if pool_factor is None else limits.require_count(pool_factor, "pool_factor", 1)
    settings = Settings(int(bits or 4), pool_factor)
    if isinstance(model, Encoder):
        return settings._replace(model=model.model, revision=model.revision, window=model.window)
    if model is None:
        return settings
    return settings._replace(model=DEFAULT_MODEL if model is Recorded.MODEL else model_name(model))


def require_settings(recorded: Settings, **asked: int | None) -> None:
    for name, value in asked.items():
        if value is not None and value != getattr(recorded, name):
            raise IncompatibleError(f"The index was made with {name}={getattr(recorded, name)}, not {value}.")


class Binding:
    """The model is loaded when it is first needed, so that counting, deleting or verifying never waits for it."""

    def __init__(self, model: Model) -> None:
        self._asked = model if model is None or isinstance(model, Encoder | Recorded) else model_name(model)
        self.loaded = model if isinstance(model, Encoder) else None
        self._lock = threading.Lock()

    @property
    def is_named(self) -> bool:
        return isinstance(self._asked, str | Encoder)

    def encoder(self, state: State) -> Encoder:
        settings = state.settings
        with self._lock:
            # Another handle may have re-encoded the index since the recorded model was loaded.
            if not self.loaded or (self._asked is Recorded.MODEL and not _made(self.loaded, state)):
                name = settings.model if self._asked is Recorded.MODEL else self._asked
                if not isinstance(name, str):
                    raise InputError("This index has no model. Use add_vectors and search_vectors, or pass model=.")
                is_recorded = name == settings.model
                window = settings.window if is_recorded or _is_bound(state) else None
                self.loaded = Encoder(name, window=window, revision=settings.revision if is_recorded else None)
            require_match(self.loaded, state)
            return self.loaded


def _is_bound(state: State) -> bool:
    return bool(state.documents and state.settings.fingerprint)


def _made(encoder: Encoder, state: State) -> bool:
    settings = state.settings
    return not _is_bound(state) or (encoder.fingerprint, encoder.window) == (settings.fingerprint, settings.window)


def require_match(encoder: Encoder, state: State) -> None:
    settings = state.settings
    if _is_bound(state) and encoder.fingerprint != settings.fingerprint:
        cause = "has changed since" if encoder.model == settings.model else f"is not {settings.model!r}, with which"
        raise IncompatibleError(
            f"The model {encoder.model!r} {cause} the index was built. "
            "Use the model that built it, or open it with model=None and call reencode(model)."
        )
    if not _made(encoder, state):
        raise IncompatibleError(f"The index was made with window={settings.window}, not {encoder.window}.")
    if state.documents and encoder.dim != settings.dim:
        raise IncompatibleError(f"{encoder.model!r} makes {encoder.dim} dimensions, and the index has {settings.dim}.")


def bound_to(encoder: Encoder, state: State) -> State:
    require_match(encoder, state)
    return state._replace(
        settings=state.settings._replace(
            dim=encoder.dim,
            model=encoder.model,
            revision=encoder.revision,
            fingerprint=encoder.fingerprint,
            window=encoder.window,
        )
    )
