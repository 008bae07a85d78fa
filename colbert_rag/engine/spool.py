"""Keeps a long list's vectors out of memory until its one commit."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..errors import StorageError
from .entries import GROUP_BYTES, Tokens


def spooled(documents: Iterable[Tokens], folder: Path) -> list[Tokens]:
    """The same documents. Past a few hundred megabytes, their vectors are mapped from a file with no name."""
    documents, held, size = iter(documents), [], 0
    for document in documents:
        held.append(document)
        size += document.vectors.nbytes
        if size > 2 * GROUP_BYTES:
            break
    else:
        return held
    dim, hollow = held[0].vectors.shape[1], []
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            for document in documents:
                file.write(np.ascontiguousarray(document.vectors, np.float32).data)
                hollow.append(document._replace(vectors=np.empty((len(document.vectors), 0))))
            file.flush()
            if not hollow:
                return held
            mapped = np.asarray(np.memmap(file, np.float32, "r")).reshape(-1, dim)
    except OSError as error:
        raise StorageError(f"Could not hold the new vectors in {folder}: {error}.") from error
    first = 0
    for document in hollow:
        held.append(document._replace(vectors=mapped[first : first + len(document.vectors)]))
        first += len(document.vectors)
    return held
