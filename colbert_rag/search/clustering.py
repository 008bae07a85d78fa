"""k-means with FAISS, and assignment to the nearest of a few points."""

from collections.abc import Sequence

import numpy as np

from ..simd.lanes import LANES
from ..simd.memory import aligned, read_only
from ..simd.tile import ROWS
from ..threads import on_workers, parallel_map, slices, thread_count
from .build_kernels import find_nearest
from .layout import Basis, Points

ITERATIONS = 8
SAMPLES_PER_CENTRE = 64
GPU_CENTRES = 256  # a smaller problem is solved before a GPU has received it
JOB_VECTORS = 4_096


def kmeans(vectors: np.ndarray, problems: Sequence[tuple[np.ndarray, int]]) -> list[np.ndarray]:
    """For each (rows, k), the k centres of those rows of `vectors`."""
    if not problems:
        return []
    import faiss  # late, since a process that only searches never needs it

    threads = max(1, thread_count() // len(problems))

    def solve(problem: tuple[np.ndarray, int]) -> np.ndarray:
        rows, k = problem
        if len(rows) > k * SAMPLES_PER_CENTRE:
            rows = rows[np.linspace(0, len(rows) - 1, k * SAMPLES_PER_CENTRE).astype(np.int64)]
        sample = vectors[rows]
        if len(rows) == k:
            return sample
        centre = sample.mean(0)  # a shared offset would drown the distances in rounding
        faiss.omp_set_num_threads(threads)
        index = faiss.IndexFlatL2(vectors.shape[1])
        if k >= GPU_CENTRES and faiss.get_num_gpus():
            index = faiss.index_cpu_to_all_gpus(index)
        clustering = faiss.Clustering(vectors.shape[1], k)
        clustering.niter, clustering.min_points_per_centroid = ITERATIONS, 1
        clustering.train(sample - centre, index)
        return faiss.vector_to_array(clustering.centroids).reshape(k, -1) + centre

    # Always on our own threads: OpenMP's thread count is set per thread, and the caller's must not change.
    return on_workers(solve, problems)


def nearest_in_groups(
    vectors: np.ndarray, groups: np.ndarray, points: Points, point_groups: np.ndarray, basis: Basis
) -> tuple[np.ndarray, np.ndarray]:
    """Each vector's nearest point of its own group, and the squared distance: infinite if there is none."""
    found, gaps = np.zeros(len(vectors), np.uint32), np.full(len(vectors), np.inf, np.float32)
    if not len(vectors):
        return found, gaps
    order, choices = np.argsort(groups, kind="stable"), np.argsort(point_groups, kind="stable")
    ordered = groups[order]
    starts = np.union1d(np.flatnonzero(np.diff(ordered)) + 1, np.arange(0, len(order), JOB_VECTORS))
    bounds = [np.searchsorted(point_groups[choices], ordered[starts], side) for side in ("left", "right")]
    jobs = np.stack([starts, np.append(starts[1:], len(order)), *bounds], 1)[bounds[0] < bounds[1]]

    def run(span: slice) -> None:
        space = aligned((LANES + ROWS + 1, points.rows.shape[1]), np.float32)
        space[:] = 0
        find_nearest(read_only(vectors), order, jobs[span], points, choices, basis, space, found, gaps)

    parallel_map(run, slices(len(jobs), len(jobs) // (32 * thread_count()) + 1))
    return found, gaps


def nearest(vectors: np.ndarray, points: Points, basis: Basis) -> tuple[np.ndarray, np.ndarray]:
    together = np.zeros(len(vectors), np.int8), np.zeros(len(points.rows), np.int8)
    return nearest_in_groups(vectors, together[0], points, together[1], basis)
