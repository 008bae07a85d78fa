"""Seeded random writes, applied alike to an index and to a plain dictionary."""

import numpy as np
import pytest

from .samples import maxsim, unit

DIM = 16
QUERY = unit(np.random.default_rng(0).normal(size=(5, DIM)))


def vectors_of(version):
    random = np.random.default_rng(version)
    return unit(random.normal(size=(random.integers(1, 30), DIM)))


def step(number):
    """What write `number` does: documents to put, as versions by id, then ids to delete, then whether to compact."""
    random = np.random.default_rng([1, number])
    ids = [f"d{n}" for n in random.integers(0, 80, random.choice([1, 2, 6, 25]))]
    kind = random.choice(["add", "delete", "compact"], p=[0.65, 0.3, 0.05])
    return kind, {id: 100 * number + position for position, id in enumerate(ids)}


def put(index, versions):
    vectors = [vectors_of(version) for version in versions.values()]
    metadatas, texts = [{"version": v} for v in versions.values()], [f"text {v}" for v in versions.values()]
    index.add_vectors(vectors, versions.keys(), metadatas, texts, [np.arange(len(rows)) % 9 for rows in vectors])


def apply(index, number):
    kind, versions = step(number)
    {"add": lambda: put(index, versions), "delete": lambda: index.delete(list(versions)), "compact": index.compact}[
        kind
    ]()


def after(model, number):
    kind, versions = step(number)
    if kind == "add":
        return model | versions
    return {id: version for id, version in model.items() if kind == "compact" or id not in versions}


def searched(index):
    """The versions that one search sees, having checked that each hit's text, metadata and score belong together."""
    hits = index.search_vectors(QUERY, 1_000)
    for hit in hits:
        assert hit.text == f"text {hit.metadata['version']}"
        assert hit.score == pytest.approx(maxsim(QUERY, vectors_of(hit.metadata["version"])), abs=0.3)
    versions = {hit.id: hit.metadata["version"] for hit in hits}
    assert len(versions) == len(hits)
    return versions


def contents(index):
    """The same for an index at rest, where every way of reading must agree."""
    index.verify()
    versions = searched(index)
    assert {document.id: document.metadata["version"] for document in index} == versions
    assert len(index) == len(index.get(list(versions))) == len(versions)
    return versions
