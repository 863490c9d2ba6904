import tracemalloc

import numpy as np

from spicegym.tasks.splits import BANDS, ROWS, united


def test_documents_that_share_buckets_by_chance_cost_little_memory_and_stay_apart():
    count = 30_000
    sketches = np.random.default_rng(0).integers(10, size=(count, BANDS * ROWS), dtype=np.uint32)
    sketches[1] = sketches[0]
    ranks = np.arange(count)
    united(ranks[:2], lambda: [sketches[:2]])  # So that its imports are not counted.

    tracemalloc.start()
    try:
        joined = united(ranks, lambda: [sketches])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert np.flatnonzero(joined != ranks).tolist() == [1]
    assert peak < sketches.nbytes
