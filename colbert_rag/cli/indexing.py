"""The `index` command: check every input, and then stream it in."""

import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..index import LateInteractionIndex
from ..progress import counted, progress_bar
from ..readers.documents import Source, find_sources, numbered_id, read_documents
from ..storage import codec
from .output import printable


def index_files(
    store: Path,
    inputs: Sequence[Path],
    id_column: str | None,
    text_columns: Sequence[str],
    options: dict[str, Any],
) -> str:
    sources, skipped = find_sources(inputs)
    for path in skipped:
        if not path.resolve().is_relative_to(store.resolve()) or "colbert-" not in str(path):
            print(f"Skipped {printable(str(path))}", file=sys.stderr)

    places: dict[str, str] = {}
    for source in sources:
        for place, document in read_documents(source, id_column, text_columns):
            if document.id in places:
                raise InputError(f"{place}: the id {document.id!r:.80} is also at {places[document.id]}.")
            codec.dump(document.metadata, f"{place}: the metadata")
            places[document.id] = place
    if not places:
        raise InputError(f"There are no documents in {', '.join(map(str, inputs))}.")

    with (
        LateInteractionIndex.open(store, progress=False, **options) as index,
        progress_bar("Indexing", len(places), "documents") as bar,
    ):
        before = len(index)
        found = (document for source in sources for _, document in read_documents(source, id_column, text_columns))
        index.add_documents(counted(found, bar))
        new = len(index) - before
        index.delete([id for source in sources for id in _surplus_rows(index, source, places)])
        return f"Read {len(places):,} documents, {new:,} of them new. The index holds {len(index):,}."


def _surplus_rows(index: LateInteractionIndex, source: Source, present: dict[str, str]) -> list[str]:
    """Rows without ids go by their numbers, so a table that has shrunk leaves its old last rows behind."""
    ids = (numbered_id(source, number) for number in itertools.count(1))
    return list(itertools.takewhile(index.__contains__, itertools.dropwhile(present.__contains__, ids)))
