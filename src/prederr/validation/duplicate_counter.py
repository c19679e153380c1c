"""Count duplicate records by their 64-bit hashes, in bounded memory.

Each batch contributes sorted runs of hashes, which can spill to disk. Duplicates have the same
subject, so only runs whose subjects overlap are compared, one hash range at a time. Among n
distinct rows, the probability of any hash collision is at most n² / 2⁶⁵: 0.03% at 100 million rows.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from prederr import limits
from prederr.arrays import BoolArray, IntArray
from prederr.dataset.record_batch import iter_slices
from prederr.dataset.store import ArrayHandle, SpillBuffer
from prederr.parallel import map_in_order

_BUCKET_BITS = 8
_BUCKET_COUNT = 1 << _BUCKET_BITS
_BUCKET_STARTS = np.arange(_BUCKET_COUNT, dtype=np.uint64) << np.uint64(64 - _BUCKET_BITS)


class HashRun(NamedTuple):
    """Ascending hashes. Bucket `b` is `hashes[bucket_offsets[b] : bucket_offsets[b + 1]]`."""

    hashes: ArrayHandle
    bucket_offsets: IntArray
    # Within this run.
    duplicate_count: int
    min_subject: int
    max_subject: int


def build_hash_runs(hashes: IntArray, subjects: IntArray) -> list[HashRun]:
    """Return the uint64 `hashes` of records with the codes `subjects` as sorted runs.

    The leading and the trailing subject, which may continue in the adjacent batches, get their own
    runs. In input that is grouped by subject, the run between them then overlaps no other.
    """
    if not len(hashes):
        return []
    hashes = np.add(hashes, subjects, dtype=np.uint64, casting="unsafe")
    leading_count = int(np.argmax(subjects != subjects[0]))
    trailing_count = int(np.argmax(subjects[::-1] != subjects[-1]))
    bounds = [leading_count, len(subjects) - trailing_count]
    parts = zip(np.split(hashes, bounds), np.split(subjects, bounds), strict=True)
    return [_build_run(*part) for part in parts if len(part[0])]


def _build_run(hashes: IntArray, subjects: IntArray) -> HashRun:
    """Sort `hashes` in place, and return them as a run with the range of the codes `subjects`."""
    duplicate_count = _sort_and_count_duplicates(hashes)
    offsets = np.append(np.searchsorted(hashes, _BUCKET_STARTS), len(hashes))
    return HashRun(hashes, offsets, duplicate_count, int(subjects.min()), int(subjects.max()))


def _sort_and_count_duplicates(hashes: IntArray) -> int:
    """Sort `hashes` in place, and return their number minus the number of distinct ones."""
    hashes.sort()
    return int(np.count_nonzero(hashes[1:] == hashes[:-1]))


class DuplicateCounter:
    """Collects sorted runs of hashes in `buffer`, and counts the duplicates across them."""

    def __init__(self, buffer: SpillBuffer) -> None:
        self._buffer = buffer
        self._runs: list[HashRun] = []

    def add_runs(self, runs: Iterable[HashRun]) -> None:
        """Store `runs`, a result of `build_hash_runs`."""
        for run in runs:
            assert isinstance(run.hashes, np.ndarray)
            self._runs.append(run._replace(hashes=self._buffer.store_array(run.hashes)))

    def count_duplicates(self) -> int:
        """Return the number of hashes minus the number of distinct hashes, and release the runs."""
        runs, self._runs = self._runs, []
        duplicate_count = 0
        overlapping_runs = []
        for run, overlaps in zip(runs, _find_overlapping_runs(runs), strict=True):
            if overlaps:
                overlapping_runs.append(run)
            else:
                duplicate_count += run.duplicate_count
        if hash_count := sum(int(run.bucket_offsets[-1]) for run in overlapping_runs):
            buckets_per_partition = max(_BUCKET_COUNT * limits.PARTITION_HASHES // hash_count, 1)
            partitions = list(iter_slices(_BUCKET_COUNT, buckets_per_partition))
            count_partition = partial(self._count_partition, overlapping_runs)
            duplicate_count += sum(map_in_order(count_partition, partitions))
        return duplicate_count

    def _count_partition(self, runs: Sequence[HashRun], buckets: slice) -> int:
        """Count the duplicates in `buckets`, across `runs`."""
        parts = []
        for run in runs:
            start = run.bucket_offsets[buckets.start]
            stop = run.bucket_offsets[min(buckets.stop, _BUCKET_COUNT)]
            if start < stop:
                parts.append(self._buffer.read_slice(run.hashes, start, stop))
        return _sort_and_count_duplicates(np.concatenate(parts)) if parts else 0


def _find_overlapping_runs(runs: Sequence[HashRun]) -> BoolArray:
    """Return where the range of subject codes of each of `runs` intersects that of another."""
    minima = [run.min_subject for run in runs]
    maxima = [run.max_subject for run in runs]
    # The runs that start at or before a run's end, less those that end before its start.
    started_counts = np.searchsorted(sorted(minima), maxima, "right")
    ended_counts = np.searchsorted(sorted(maxima), minima, "left")
    return np.asarray(started_counts - ended_counts > 1)
