"""Aggregate each batch in the thread that parsed it, while the input is being read."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from prederr import limits
from prederr.binning import Bins
from prederr.dataset.outcome_dataset import OutcomeDataset, OutcomeSchema
from prederr.dataset.record_batch import RecordBatch
from prederr.parsing.label_encoding import find_distinct_codes
from prederr.stats.aggregation import BatchCells, GroupSums, SumAccumulator, SumsKey
from prederr.stats.error_columns import ErrorColumns
from prederr.stats.grouping import Grouping, make_range_grouping
from prederr.stats.metric_selection import MetricSelection
from prederr.stats.record_listing import ErrorCandidates, LargestErrors


class BatchAggregate(NamedTuple):
    """The partial results of one batch."""

    record_count: int
    sums: dict[SumsKey, GroupSums]
    # One entry per model.
    error_candidates: list[ErrorCandidates]
    checksum: int
    has_negative_observation: bool


class FirstPassAggregator:
    """The `BatchAggregator` of one outcome: computes its digest, largest errors and sums.

    Grouping 0 is the ranges, and the --by groupings follow. Sums are keyed by label code until
    `pop_sums` maps the codes to indices. `scoring` scans the store for the sums that are missing.
    """

    def __init__(self, schema: OutcomeSchema, selection: MetricSelection) -> None:
        self._schema = schema
        self._accumulator = SumAccumulator(
            schema.options, selection.group_metrics, _make_code_groupings(schema)
        )
        self._is_over_budget = False
        self._record_count = 0
        self._checksum = 0
        self.has_negative_observation = False
        self.largest_errors = [LargestErrors(selection.primary.metric.basis) for _ in schema.models]

    @property
    def digest(self) -> str:
        """A checksum of the observations and weights that ignores their order and file format."""
        return f"{self._checksum % 2**64:016x}"

    @property
    def byte_count(self) -> int:
        """The approximate size of the sums, or their peak size if they exceeded the budget."""
        return self._accumulator.cell_count * self._accumulator.bytes_per_cell

    def aggregate_batch(self, batch: RecordBatch) -> BatchAggregate:
        """Return the partial results of `batch` for all models. Thread-safe."""
        has_subjects = self._schema.has_subjects
        cells = BatchCells(batch.subject if has_subjects else np.zeros(len(batch), np.int8))
        sums: dict[SumsKey, GroupSums] = {}
        candidates = []
        for model_index, largest_errors in enumerate(self.largest_errors):
            columns = ErrorColumns(self._schema, batch, model_index)
            candidates.append(largest_errors.find_candidates(columns))
            if not self._is_over_budget:
                sums |= self._accumulator.sum_batch(columns, cells)
        checksum = _compute_checksum(batch, has_weights=bool(self._schema.options.weight))
        has_negative = self._schema.options.input_scale == "linear" and batch.observed.min() < 0
        return BatchAggregate(len(batch), sums, candidates, checksum, bool(has_negative))

    def merge_partial(self, partial: BatchAggregate) -> None:
        """Merge `partial`, the result of `aggregate_batch` for the next batch in input order."""
        for largest, candidates in zip(self.largest_errors, partial.error_candidates, strict=True):
            largest.add_candidates(candidates, start_index=self._record_count)
        self._record_count += partial.record_count
        self._checksum += partial.checksum
        self.has_negative_observation |= partial.has_negative_observation
        if self._is_over_budget:
            return
        self._accumulator.add_sums(partial.sums)
        if len(self._schema.models) > 1 and self.byte_count > limits.STORE_MEMORY_BYTES:
            # A later scan sums a few models at a time instead.
            self._is_over_budget = True
            self._accumulator.parts.clear()

    def has_sums(self, dataset: OutcomeDataset, grouping_index: int) -> bool:
        """Return whether `pop_sums` can supply the sums of the grouping at `grouping_index`.

        It cannot if several codes map to one stratum: codes depend on thread timing, so adding
        their sums in code order would not be reproducible.
        """
        parts = self._accumulator.parts.get((0, grouping_index))
        if not parts or grouping_index == 0:
            return bool(parts)
        codes = np.unique(np.concatenate([find_distinct_codes(part.groups) for part in parts]))
        levels = list(dataset.strata.values())[grouping_index - 1]
        return len(np.unique(levels.get_indices(codes))) == len(codes)

    def pop_sums(self, dataset: OutcomeDataset, key: SumsKey) -> list[GroupSums]:
        """Remove and return the partial sums of `key`, with codes mapped to `dataset`'s indices."""
        _, grouping_index = key
        parts = self._accumulator.parts.pop(key)
        strata = list(dataset.strata.values())
        # Replacing one part at a time keeps the codes and the indices from both being in memory.
        for index, part in enumerate(parts):
            clusters, groups = part.clusters, part.groups
            if dataset.subjects:
                clusters = dataset.subjects.get_indices(clusters).astype(np.int32)
            if grouping_index > 0:
                groups = strata[grouping_index - 1].get_indices(groups).astype(np.int16)
            parts[index] = replace(part, clusters=clusters, groups=groups)
        return parts


def _make_code_groupings(schema: OutcomeSchema) -> dict[int, Grouping]:
    """Return, by index, the groupings that need no global value. Strata group by label code."""
    options = schema.options
    if options.confidence and not schema.has_subjects:
        # The clusters depend on the total record count.
        return {}
    if options.history:
        # The scales depend on each subject's first evaluated time.
        return {}

    def make_stratum_grouping(index: int) -> Grouping:
        return Grouping("stratum", None, (), lambda columns: columns.batch.strata[index])

    groupings = {index + 1: make_stratum_grouping(index) for index in range(len(options.by))}
    if options.cuts:
        groupings[0] = make_range_grouping(schema, Bins(options.cuts))
    return groupings


def _compute_checksum(batch: RecordBatch, has_weights: bool) -> int:
    """Return Σ (bits(observed) + 3 bits(weight))² modulo 2⁶⁴, over the values as 32-bit floats.

    It detects accidental changes, and is not a cryptographic hash.
    """
    # Adding 0.0 turns −0 into 0.
    bits = (batch.observed + 0.0).astype(np.float32).view(np.uint32).astype(np.uint64)
    if has_weights:
        bits += batch.weight.astype(np.float32).view(np.uint32) * np.uint64(3)
    return int(bits @ bits)
