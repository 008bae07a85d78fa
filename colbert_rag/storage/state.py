"""The catalog's one row of state: the settings, the counts and the files that make up the index."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import IncompatibleError

FORMAT = 1


class Settings(NamedTuple):
    """What decided the stored vectors."""

    bits: int = 4
    pool_factor: int = 1
    dim: int | None = None
    model: str | None = None
    revision: str | None = None
    fingerprint: str | None = None
    window: int | None = None


class ArrayFile(NamedTuple):
    name: str
    size: int
    checksum: int
    layout: dict[str, tuple[str, list[int], int]]  # each array's dtype, shape and offset


class SegmentEntry(NamedTuple):
    file: ArrayFile
    last_key: int
    vectors: int
    live_vectors: int
    live_windows: int


class State(NamedTuple):
    settings: Settings
    epoch: str  # new whenever the whole index is replaced; keys and generations mean nothing across epochs
    generation: int = 0
    documents: int = 0
    next_key: int = 1  # keys are never used twice
    pending_vectors: int = 0
    codebook: ArrayFile | None = None
    segments: tuple[SegmentEntry, ...] = ()

    def files(self) -> Iterator[ArrayFile]:
        if self.codebook:
            yield self.codebook
        yield from (segment.file for segment in self.segments)

    def to_json(self) -> bytes:
        return json.dumps({"format": FORMAT} | self._asdict() | {"settings": self.settings._asdict()}).encode()

    @classmethod
    def from_json(cls, data: bytes) -> "State":
        fields: dict[str, Any] = json.loads(data)
        if (found := fields.pop("format")) != FORMAT:
            raise IncompatibleError(
                f"The index has format {found}, and this version of colbert-rag reads format {FORMAT}. Upgrade it."
            )
        fields["settings"] = Settings(**fields["settings"])
        fields["codebook"] = fields["codebook"] and ArrayFile(*fields["codebook"])
        fields["segments"] = tuple(SegmentEntry(ArrayFile(*file), *rest) for file, *rest in fields["segments"])
        return cls(**fields)
