"""The duplicate counter against a set of (subject, hash) pairs."""

import numpy as np
import pytest

from prederr.dataset.store import SpillBuffer
from prederr.validation.duplicate_counter import DuplicateCounter, build_hash_runs


@pytest.mark.parametrize("order", ["grouped", "shuffled", "appended", "single_subject"])
@pytest.mark.parametrize("memory_bytes", [0, 1 << 20])
@pytest.mark.parametrize("seed", range(5))
def test_duplicate_count_is_independent_of_order_and_batches(order, memory_bytes, seed, set_limits):
    set_limits(PARTITION_HASHES=64)
    rng = np.random.default_rng(seed)
    subjects = np.sort(rng.integers(1, 60, 600, np.int32))
    if order == "shuffled":
        rng.shuffle(subjects)
    elif order == "appended":
        subjects = np.append(subjects, subjects[100:140])
    elif order == "single_subject":
        subjects[:] = 0
    hashes = rng.choice(rng.integers(0, 2**64, 25, np.uint64), len(subjects))
    expected = len(subjects) - len(set(zip(subjects.tolist(), hashes.tolist(), strict=True)))

    counter = DuplicateCounter(SpillBuffer(memory_bytes))
    for indices in np.split(np.arange(len(subjects)), np.sort(rng.integers(0, 600, 12))):
        counter.add_runs(build_hash_runs(hashes[indices], subjects[indices]))

    assert counter.count_duplicates() == expected
