"""Four shards, and then one for each node, on a Ray cluster of two nodes on this machine, against a single index."""

import tempfile

import psutil
import ray
from ray.cluster_utils import Cluster

from colbert_rag import Document, LateInteractionIndex, evaluate
from colbert_rag.distributed import ShardedIndex
from colbert_rag.distributed.cluster import LOCAL_OPTIONS, kept_private
from colbert_rag.threads import thread_count

from .collection import recall
from .measuring import interleaved_ms, median_ms, report
from .peer import timed

SHARDS, NODES, ENCODED = 4, 2, 300


def run(collection, peers):
    with kept_private():
        cluster = Cluster()
        for _ in range(NODES):
            cluster.add_node(num_cpus=max(1, thread_count() // NODES), object_store_memory=1 << 30, **LOCAL_OPTIONS)
        ray.init(cluster.address)
    try:
        for shards in (SHARDS, NODES):
            with (
                tempfile.TemporaryDirectory(dir=collection.cache) as folder,
                ShardedIndex.open(folder, shards, collection.encoder, progress=False) as sharded,
            ):
                report("Shards", shards)
                compare(collection, sharded)
    finally:
        ray.shutdown()
        cluster.shutdown()


def compare(collection, sharded):
    indexes = {"single": LateInteractionIndex(collection.encoder, progress=False), "sharded": sharded}
    queries, position = (
        collection.encoder.encode_queries(collection.queries(300)),
        {id: n for n, id in enumerate(collection.texts)},
    )
    quality = {}
    for name, index in indexes.items():
        collection.with_text(index)
        options = {"measures": ["nDCG@10"], "exact_sample": 0, "progress": False}
        quality[name] = evaluate(index, collection.folders[0], **options)["nDCG@10"]
        rankings = [[position[hit.id] for hit in hits] for hits in index.search_many_vectors(queries)]
        report(f"{name}: recall {recall(rankings, collection.brute_force(queries)):.3f}, nDCG@10", quality[name])
    report("The difference in nDCG@10", abs(quality["single"] - quality["sharded"]), most=0.005)
    times = interleaved_ms({name: index.search_vectors for name, index in indexes.items()}, queries)
    report(f"What the fan-out adds to {times['single']:.1f} ms", times["sharded"] - times["single"], most=3)
    report("A round trip to every shard with no search, ms", median_ms(lambda _: len(sharded), queries)[0])
    actors = [p for p in psutil.Process().children(recursive=True) if p.name().startswith("ray::Shard")]
    report("The largest actor's private memory, MB", max(p.memory_full_info().uss for p in actors) / 1e6)

    sharded.clear()
    documents = [Document(id, text) for id, text in list(collection.texts.items())[:ENCODED]]
    seconds, _ = timed(lambda: sharded.ingest(iter(documents)))
    report(f"Ingesting {ENCODED} texts, workers' start included: vectors a second", sharded.info().vectors / seconds)
