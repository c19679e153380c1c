"""Accumulate the batches of one outcome: used records, excluded rows, and what the checks need."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prederr.arrays import BoolArray, IntArray
from prederr.dataset.column_mapping import list_key_names
from prederr.dataset.outcome_dataset import BatchAggregator, OutcomeSchema
from prederr.dataset.record_batch import RecordBatch, Trait
from prederr.dataset.selection import SelectionCounts, select_records
from prederr.dataset.store import ExcludedRowStore, RecordStore, SpillBuffer
from prederr.parsing.label_encoding import find_distinct_codes
from prederr.parsing.scales import UnitConversion
from prederr.record_counts import UnscoredCount
from prederr.validation.duplicate_counter import DuplicateCounter, HashRun, build_hash_runs
from prederr.validation.duplicates import hash_observations
from prederr.validation.registry import FlaggedRows
from prederr.validation.sentinel_values import ValueRanges, compute_value_ranges


class ProcessedBatch(NamedTuple):
    """The contribution of one batch to an `OutcomeAccumulator`."""

    used: RecordBatch
    excluded: RecordBatch
    unused: RecordBatch
    counts: SelectionCounts
    likelihood_rows: FlaggedRows
    invalid_weight_rows: FlaggedRows
    stratum_codes: list[IntArray]
    marker_codes: list[IntArray]
    value_ranges: ValueRanges
    row_hashes: list[HashRun]
    observation_hashes: list[HashRun]
    # The result of `BatchAggregator.aggregate_batch`.
    partial_aggregate: object


class OutcomeAccumulator:
    """Processes the batches of one outcome in worker threads, and merges them in input order."""

    def __init__(
        self,
        schema: OutcomeSchema,
        *,
        failed_models: Sequence[str],
        conversion: UnitConversion | None,
        lloq_columns: Sequence[str],
        aggregator: BatchAggregator,
        buffer: SpillBuffer,
    ) -> None:
        """Create an empty accumulator for the outcome `schema`, with its stores in `buffer`.

        `failed_models` predict no record of this outcome. `conversion` is applied to the
        predictions, `lloq_columns` names the columns of `RecordBatch.lloq`, and `aggregator`
        receives the used records.
        """
        self.schema = schema
        self.failed_models = failed_models
        self.conversion = conversion
        self.aggregator = aggregator
        self._lloq_columns = lloq_columns
        self._buffer = buffer

        self.store = RecordStore(buffer)
        self.excluded = ExcludedRowStore(buffer)
        # The selected observations that are not used.
        self.unused = RecordStore(buffer)
        # Observations in rows that belong to no record of this outcome.
        self.unlabelled: Sequence[UnscoredCount] = ()
        self.used_row_count = 0
        self.counts = SelectionCounts()
        self.likelihood_rows = FlaggedRows()
        self.invalid_weight_rows = FlaggedRows()
        # The distinct codes of each stratum column and of each marker column.
        self.stratum_codes: list[IntArray] = []
        self.marker_codes: list[IntArray] = []
        self.value_ranges: ValueRanges = {}
        self.repeated_rows = DuplicateCounter(buffer)
        self.repeated_observations = DuplicateCounter(buffer)

    def process_batch(self, batch: RecordBatch) -> ProcessedBatch:
        """Select the used records of `batch`, and summarize them. Thread-safe."""
        options = self.schema.options
        converted = self._convert_units(batch)
        is_used, excluded, unused, counts = select_records(
            converted, options, self.schema.models, self._lloq_columns
        )
        used = converted.select_roles(Trait.STORED).filter_records(is_used)
        # Sentinel values are recognizable only in the units of the input.
        unconverted = used
        if self.conversion:
            unconverted = batch.select_roles(Trait.STORED).filter_records(is_used)

        row_hashes, observation_hashes = [], []
        if not list_key_names(options):
            row_hashes = build_hash_runs(batch.row_hash[is_used], used.subject)
            if options.time and "repeats" not in options.allow:
                has_time = ~np.isnan(used.time)
                hashes = hash_observations(used)[has_time]
                observation_hashes = build_hash_runs(hashes, used.subject[has_time])
        is_valid_weight = (used.weight > 0) & np.isfinite(used.weight)
        return ProcessedBatch(
            used=used,
            excluded=excluded,
            unused=unused,
            counts=counts,
            likelihood_rows=_flag_rows(batch, batch.is_likelihood_row & is_used),
            invalid_weight_rows=_flag_rows(used, ~is_valid_weight),
            # Code 0, for no level, forms a stratum only if one of its records is used.
            stratum_codes=[
                find_distinct_codes(codes[(codes > 0) | is_used]) for codes in batch.strata
            ],
            marker_codes=[find_distinct_codes(codes) for codes in used.markers],
            value_ranges=compute_value_ranges(unconverted),
            row_hashes=row_hashes,
            observation_hashes=observation_hashes,
            partial_aggregate=self.aggregator.aggregate_batch(used) if len(used) else None,
        )

    def merge_batch(self, batch: ProcessedBatch) -> None:
        """Add a result of `process_batch`. Call this in input order, from one thread."""
        self.store.append_batch(batch.used)
        self.excluded.append_excluded(batch.excluded)
        self.unused.append_batch(batch.unused)
        rows_per_record = max(len(batch.used.row_numbers), 1)
        rows_per_record += self.schema.options.observed_from is not None
        self.used_row_count += len(batch.used) * rows_per_record
        self.counts.add_counts(batch.counts)
        self.likelihood_rows = self.likelihood_rows.merge_later(batch.likelihood_rows)
        self.invalid_weight_rows = self.invalid_weight_rows.merge_later(batch.invalid_weight_rows)
        self.stratum_codes = _union_codes(self.stratum_codes, batch.stratum_codes)
        self.marker_codes = _union_codes(self.marker_codes, batch.marker_codes)
        for column, later in batch.value_ranges.items():
            self.value_ranges[column] = self.value_ranges.get(column, later).merge_later(later)
        self.repeated_rows.add_runs(batch.row_hashes)
        self.repeated_observations.add_runs(batch.observation_hashes)
        if len(batch.used):
            previous_byte_count = self.aggregator.byte_count
            self.aggregator.merge_partial(batch.partial_aggregate)
            # With many strata, the sums are as large as the records.
            self._buffer.reserve_bytes(self.aggregator.byte_count - previous_byte_count)

    def _convert_units(self, batch: RecordBatch) -> RecordBatch:
        """Return `batch` with its predictions in the units of the observations."""
        conversion = self.conversion
        if not conversion:
            return batch
        scale = self.schema.options.input_scale
        return batch.map_columns(
            lambda column: conversion.convert_values(column, scale), Trait.PREDICTION
        )


def _flag_rows(batch: RecordBatch, mask: BoolArray) -> FlaggedRows:
    """Return the count and the first row number of the records of `batch` in `mask`."""
    if not mask.any():
        return FlaggedRows()
    return FlaggedRows(int(np.count_nonzero(mask)), int(batch.get_row_numbers()[mask.argmax()]))


def _union_codes(left: Sequence[IntArray], right: Sequence[IntArray]) -> list[IntArray]:
    """Return the union of the codes of each column. `left` is empty before the first batch."""
    return list(map(np.union1d, left or right, right, strict=True))
