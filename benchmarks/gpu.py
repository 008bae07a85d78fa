"""Encoding and batched search on a GPU, with a random BERT-base and generated vectors, so nothing is downloaded.

Usage: python -m benchmarks.gpu [--device cuda] [--documents 20000]
"""

import argparse
import importlib.util
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from sentence_transformers import MultiVectorEncoder
from transformers import BertConfig, BertModel, BertTokenizer

from colbert_rag import Encoder, LateInteractionIndex

from .collection import recall
from .measuring import report
from .peer import timed

DIM, WORDS, TOPICS = 128, 30_000, 200
SPECIAL = ["[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PADDED_STEP = 2_048  # documents in one padded product
chance = np.random.default_rng(0)


def warmed(call):
    call()
    return timed(call)


def passage_words(topic):
    ranks = np.exp(chance.uniform(0, np.log(WORDS), int(np.clip(chance.lognormal(4.3, 0.5), 10, 280)))).astype(int)
    return np.where(ranks < 100, ranks, (ranks + 150 * topic) % WORDS)


def encoding(folder, device, count):
    backbone = BertModel(BertConfig(architectures=["HF_ColBERT"]))
    backbone.config.save_pretrained(folder)
    weights = {f"bert.{name}": value for name, value in backbone.state_dict().items()}
    save_file(weights | {"linear.weight": torch.randn(DIM, 768)}, folder / "model.safetensors", {"format": "pt"})
    BertTokenizer(
        vocab={token: id for id, token in enumerate(SPECIAL + [f"w{n}" for n in range(WORDS)])}
    ).save_pretrained(folder)
    texts = [" ".join(f"w{word}" for word in passage_words(0)) for _ in range(count)]
    ours, theirs = Encoder(folder, device, progress=False), MultiVectorEncoder(str(folder), device=device)
    theirs[0].document_length = ours.window
    seconds, documents = warmed(lambda: ours.encode_documents(texts))
    their_seconds, _ = warmed(lambda: [vectors.cpu() for vectors in theirs.encode_document(texts)])
    report(f"Encoding in {ours.precision}: vectors a second", sum(map(len, documents)) / seconds)
    report("Encoding, times faster than sentence-transformers", their_seconds / seconds, least=2)


def search(folder, device, count, query_count):
    meanings, topics = chance.normal(size=(WORDS, DIM)), chance.normal(size=(TOPICS, DIM))

    def vectors_of(words, topic):
        vectors = meanings[words] + 0.4 * topics[topic] + 0.3 * chance.normal(size=(len(words), DIM))
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)

    words = [passage_words(number % TOPICS) for number in range(count)]
    documents = [vectors_of(own, number % TOPICS) for number, own in enumerate(words)]
    queries = np.stack(
        [vectors_of(chance.choice(words[n], 32), n % TOPICS) for n in chance.integers(count, size=query_count)]
    )
    index = LateInteractionIndex(None, device=device, progress=False)
    index.add_vectors(documents, range(count), token_ids=words)

    half = torch.float32 if device.startswith("cpu") else torch.float16
    tensors = list(map(torch.from_numpy, documents))
    padded = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True).to(device, half)

    def padded_maxsim():
        def scores(group):
            parts = (torch.einsum("qld,pvd->qpvl", group, part) for part in padded.split(PADDED_STEP))
            return torch.cat([products.amax(2).float().sum(2) for products in parts], 1)

        return (
            torch.cat([scores(group) for group in torch.from_numpy(queries).to(device, half).split(32)]).cpu().numpy()
        )

    padded_seconds, truth = warmed(padded_maxsim)
    times = {}
    for name, options in (
        ("search", {}),
        ("exact search", {"exact": True}),
        ("reranking 1,000", {"ids": range(1_000)}),
    ):
        times[name], results = warmed(lambda o=options: index.search_many_vectors(queries, **o))
        kept = recall([[int(hit.id) for hit in hits] for hits in results], truth[:, : len(options.get("ids", words))])
        report(f"Batched {name}: recall {kept:.3f}, ms a query", 1_000 * times[name] / query_count)
    report("Batched search, times faster than a padded MaxSim", padded_seconds / times["search"], least=2)
    if importlib.util.find_spec("fast_plaid"):
        from fast_plaid.search import FastPlaid

        peer = FastPlaid(index=str(folder), device=device)
        peer.create(documents_embeddings=tensors)
        seconds, results = warmed(lambda: peer.search(torch.from_numpy(queries), top_k=10, show_progress=False))
        kept = recall([[passage for passage, _ in hits] for hits in results], truth)
        report(f"Batched search, times faster than fast-plaid (recall {kept:.3f})", seconds / times["search"], least=2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--documents", type=int, default=20_000, help="to search among")
    parser.add_argument("--texts", type=int, default=10_000, help="to encode")
    parser.add_argument("--queries", type=int, default=512)
    arguments = parser.parse_args()
    print(f"| gpu: {arguments.device} | Measured | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        encoding(Path(temporary, "model"), arguments.device, arguments.texts)
        search(Path(temporary, "peer"), arguments.device, arguments.documents, arguments.queries)
