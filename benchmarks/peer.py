"""Runs one job on a peer library, in that library's own Python. It imports nothing of ours.

Usage: peer.py JOB_JSON RESULT_FILE. Each window of a document is one passage to the peer.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def stored(job, name):
    return np.concatenate([np.load(Path(folder, f"{name}.npy")) for folder in job["vectors"]])


def passages(job):
    import torch

    return list(torch.from_numpy(stored(job, "vectors")).split(stored(job, "window_lengths").tolist()))


class FastPlaid:
    def __init__(self, folder):
        from fast_plaid.search import FastPlaid

        self.index = FastPlaid(index=folder, device="cpu")

    def prepare(self, job):
        return passages(job)

    def build(self, documents):
        self.index.create(documents_embeddings=documents)

    def load(self):
        pass

    def search(self, query, k, settings):
        import torch

        hits = self.index.search(torch.from_numpy(query)[None], top_k=k, show_progress=False, **settings)
        return [passage for passage, _ in hits[0]]


class Warp(FastPlaid):
    def __init__(self, folder):
        from xtr_warp import XTRWarp

        self.index = XTRWarp(index=folder, device="cpu")

    def build(self, documents):
        self.index.create(documents, device="cpu", show_progress=False)

    def load(self):
        self.index.load("cpu")


class Tachiom:
    def __init__(self, folder):
        import tachiom

        self.library, self.path = tachiom.Tachiom, str(Path(folder, "index.bin"))

    def prepare(self, job):
        halves = stored(job, "vectors").astype(np.float16).view(np.uint16)
        return halves, stored(job, "token_ids").astype(np.uint32), stored(job, "window_lengths")

    def build(self, arrays):
        self.library.build_from_arrays(*arrays).save(self.path)

    def load(self):
        self.index = self.library.load(self.path)

    def search(self, query, k, settings):
        return self.index.search(query, k=k, **settings)[1].tolist()


ENGINES = {"fast-plaid": FastPlaid, "xtr-warp-rs": Warp, "tachiom": Tachiom}


def build(job):
    Path(job["index"]).mkdir(parents=True, exist_ok=True)
    engine = ENGINES[job["engine"]](job["index"])
    data = engine.prepare(job)
    return {"seconds": timed(lambda: engine.build(data))[0]}


def search(job):
    engine = ENGINES[job["engine"]](job["index"])
    engine.load()
    queries, results = list(np.load(job["queries"]).values()), []
    for settings, count in job["settings"]:
        engine.search(queries[-1], job["k"], settings)
        runs = [timed(lambda q=q, s=settings: engine.search(q, job["k"], s)) for q in queries[:count]]
        results.append({"seconds": [seconds for seconds, _ in runs], "passages": [hits for _, hits in runs]})
    return results


def encode(job):
    import torch

    options = {"model_kwargs": {"dtype": torch.bfloat16}} if job["bfloat16"] else {}
    if job["engine"] == "pylate":
        from pylate.models import ColBERT

        model = ColBERT(job["model"], device="cpu", document_length=job["window"], **options)
        model.to(torch.bfloat16 if job["bfloat16"] else torch.float32)

        def run(texts, is_query):
            return model.encode(texts, is_query=is_query, show_progress_bar=False, convert_to_numpy=False)
    else:
        from sentence_transformers import MultiVectorEncoder

        model = MultiVectorEncoder(job["model"], device="cpu", **options)
        model[0].document_length = job["window"]

        def run(texts, is_query):
            return (model.encode_query if is_query else model.encode_document)(texts, show_progress_bar=False)

    run(job["queries"][:1], True)
    seconds, vectors = timed(lambda: run(job["documents"], False))
    return {
        "document_seconds": seconds,
        "vectors": sum(map(len, vectors)),
        "query_seconds": [timed(lambda q=q: run([q], True))[0] for q in job["queries"]],
    }


def pylate_defaults(job):
    from pylate.indexes import PLAID
    from pylate.models import ColBERT

    return ColBERT(job["model"], device="cpu"), PLAID(index_folder=job["index"], index_name="index")


def index_texts(job):
    model, index = pylate_defaults(job)
    encoding, vectors = timed(lambda: model.encode(job["documents"], is_query=False, show_progress_bar=False))
    return {
        "encoding": encoding,
        "building": timed(lambda: index.add_documents([str(number) for number in range(len(vectors))], vectors))[0],
        "vectors": sum(map(len, vectors)),
    }


def answer_texts(job):
    from pylate.retrieve import ColBERT as Retriever

    model, index = pylate_defaults(job)
    retriever = Retriever(index)

    def answer(query):
        return retriever.retrieve(model.encode([query], is_query=True, show_progress_bar=False), k=10)

    return [timed(lambda query=query: answer(query))[0] for query in job["queries"]][1:]


def train(job):
    from datasets import Dataset
    from pylate import losses, models, utils
    from sentence_transformers import SentenceTransformerTrainer, SentenceTransformerTrainingArguments

    class Trainer(SentenceTransformerTrainer):
        def add_model_card_callback(self, default_args_dict):
            """It would look the dataset up on the Hub."""

    model = models.ColBERT(job["model"], device="cpu")
    rows = Dataset.from_list([dict(zip(("query", "positive", "negative"), row, strict=True)) for row in job["triples"]])
    arguments = SentenceTransformerTrainingArguments(
        job["output"],
        num_train_epochs=1,
        per_device_train_batch_size=job["batch"],
        save_strategy="no",
        report_to="none",
    )
    collator = utils.ColBERTCollator(model.tokenize)
    return timed(Trainer(model, arguments, rows, loss=losses.Contrastive(model), data_collator=collator).train)[0]


if __name__ == "__main__":
    request = json.loads(Path(sys.argv[1]).read_text())
    jobs = {job.__name__: job for job in (build, search, encode, index_texts, answer_texts, train)}
    Path(sys.argv[2]).write_text(json.dumps(jobs[request["job"]](request)))
