"""The commands. Each imports what it needs when it runs, so that --help answers at once."""

import dataclasses
import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from ..errors import InputError
from .output import json_line, printable, show_hit

if TYPE_CHECKING:
    from ..index import LateInteractionIndex

app = typer.Typer(
    help="Index, search and evaluate documents with ColBERT.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
Store = Annotated[Path, Argument(metavar="STORE", help="The index's folder.")]
Where = Annotated[str | None, Option(help="""A metadata filter as JSON, such as '{"year": {"$gte": 2020}}'.""")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _existing(store: Path, writable: bool = False) -> "LateInteractionIndex":
    from ..index import LateInteractionIndex

    index = LateInteractionIndex.load(store)  # unlike open, it makes no index at a mistyped path
    if writable:
        index.close()
        return LateInteractionIndex.open(store)
    return index


def _filter(where: str | None) -> Any:
    try:
        return None if where is None else json.loads(where)
    except (ValueError, RecursionError) as error:
        raise InputError(f"""--where must be JSON, such as '{{"lang": "en"}}' ({error}).""") from error


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@app.command()
def index(
    store: Store,
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Folders, or text, JSON Lines, CSV and TSV files.")
    ],
    id_column: Annotated[str | None, Option(help="The column of ids, if it is not 'id'.")] = None,
    text_column: Annotated[
        list[str] | None, Option(help="The column of text, if it is not 'text'. Repeat to join several.")
    ] = None,
    model: Annotated[str | None, Option(help="A hub name or a folder, for a new index.")] = None,
    bits: Annotated[int | None, Option(help="4, or 2 for a smaller index.")] = None,
    pool_factor: Annotated[int | None, Option(help="2 keeps half the vectors.")] = None,
) -> None:
    """Add documents, and update those that have changed."""
    from .indexing import index_files

    typer.echo(
        index_files(
            store,
            inputs,
            id_column,
            text_column or (),
            _given(model=model, bits=bits, pool_factor=pool_factor),
        )
    )


@app.command()
def search(
    store: Store,
    query: Annotated[str, Argument(metavar="QUERY")],
    k: Annotated[int, Option("-k", help="How many hits.")] = 5,
    where: Where = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a hit.")] = False,
) -> None:
    """Show the best documents, with their matches highlighted."""
    with _existing(store) as index:
        hits = index.search(query, k, _filter(where))
        for rank, hit in enumerate(hits, 1):
            if as_json:
                typer.echo(json_line(hit))
                continue
            try:
                show_hit(rank, hit, index.explain(query, hit.id))
            except InputError:  # it was added as bare vectors
                show_hit(rank, hit, None)
        if not hits:
            typer.echo("No documents match.", err=True)


@app.command()
def delete(
    store: Store, ids: Annotated[list[str] | None, Argument(metavar="[ID]...")] = None, where: Where = None
) -> None:
    """Delete documents by id or by filter."""
    if not ids and not _filter(where):
        raise InputError("Give the ids to delete, or a filter with --where.")
    with _existing(store, writable=True) as index:
        typer.echo(f"Deleted {index.delete(ids or None, _filter(where)):,}. The index holds {len(index):,}.")


@app.command()
def info(store: Store, as_json: AsJson = False) -> None:
    """Show the index's size and settings."""
    with _existing(store) as index:
        fields = dataclasses.asdict(index.info())
    lines = (f"{name:<15}{printable(str(value))}" for name, value in fields.items())
    typer.echo(json.dumps(fields) if as_json else "\n".join(lines))


@app.command()
def verify(store: Store) -> None:
    """Read every stored byte, and name any damaged file."""
    with _existing(store) as index:
        index.verify()
    typer.echo("The index is whole.")


@app.command()
def compact(store: Store) -> None:
    """Merge segments, and reclaim the space of deleted documents."""
    with _existing(store, writable=True) as index:
        before = index.info().bytes_on_disk
        index.compact()
        typer.echo(f"From {before:,} bytes to {index.info().bytes_on_disk:,}.")


@app.command()
def evaluate(
    store: Store,
    queries: Annotated[Path, Argument(metavar="QUERIES", help="A BEIR folder, or a file of ids and queries.")],
    qrels: Annotated[Path | None, Argument(metavar="[QRELS]", help="Judgements, as a TREC or BEIR file.")] = None,
    split: Annotated[str, Option(help="Which of a BEIR folder's judgements.")] = "test",
    measure: Annotated[list[str] | None, Option(help="Such as nDCG@10. Repeat for several.")] = None,
    run_file: Annotated[Path | None, Option(help="Write the rankings here as a TREC run.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure ranking quality against judgements."""
    from .. import evaluation

    with _existing(store) as index:
        result = evaluation.evaluate(
            index, queries, qrels, split=split, run_file=run_file, **_given(measures=measure or None)
        )
    typer.echo(json.dumps(dataclasses.asdict(result)) if as_json else str(result))


@app.command()
def finetune(
    triples: Annotated[Path, Argument(metavar="TRIPLES", help="A TSV, CSV or JSON Lines file, or a BEIR folder.")],
    output: Annotated[Path, Argument(metavar="OUTPUT", help="The folder for the new checkpoint.")],
    model: Annotated[str | None, Option(help="The checkpoint or plain encoder to start from.")] = None,
    store: Annotated[Path | None, Option("--index", help="An index to mine negatives from, for pairs.")] = None,
    queries: Annotated[Path | None, Option(help="Queries by id, if the triples hold ids.")] = None,
    collection: Annotated[Path | None, Option(help="Documents by id, if the triples hold ids.")] = None,
    teacher: Annotated[str | None, Option(help="A cross-encoder to distil.")] = None,
    epochs: float | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    negatives: Annotated[int | None, Option(help="Negatives in each training row.")] = None,
    dim: Annotated[int | None, Option(help="Dimensions, for a plain encoder.")] = None,
    holdout: Annotated[float | None, Option(help="The share of queries kept for measuring.")] = None,
    seed: int = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model at OUTPUT.")] = False,
) -> None:
    """Train a checkpoint, and show whether that helped."""
    from ..training.finetuning import finetune

    options = _given(model=model, queries=queries, collection=collection, teacher=teacher, epochs=epochs, dim=dim)
    options |= _given(learning_rate=learning_rate, batch_size=batch_size, negatives=negatives, holdout=holdout)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model got WORSE")  # the report says so
        report = finetune(
            triples, output, index=_existing(store) if store else None, seed=seed, overwrite=overwrite, **options
        )
    typer.echo(f"{report}\nSaved to {printable(str(report.output))}")
