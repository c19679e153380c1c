"""Compute every estimate of every model, scanning the store for sums that the first pass lacks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from math import ceil

import numpy as np

from prederr import limits
from prederr.arrays import FloatArray, IntArray
from prederr.dataset.outcome_dataset import OutcomeDataset
from prederr.dataset.record_batch import RecordBatch, iter_slices
from prederr.errors import PrederrError
from prederr.metric_info import is_rounding_noise
from prederr.parallel import map_in_order
from prederr.parsing.datetimes import SECONDS_PER_DAY
from prederr.stats.aggregation import (
    BatchCells,
    CellIndex,
    GroupSums,
    SumAccumulator,
    SumsKey,
    find_in_groups,
    merge_sums,
)
from prederr.stats.error_columns import ErrorColumns
from prederr.stats.estimation import Estimate, Estimator, RecordValues, concat_estimates
from prederr.stats.first_pass import FirstPassAggregator
from prederr.stats.grouping import OVERALL, Grouping, assign_clusters, count_clusters
from prederr.stats.metric import Metric, OrderStatistic, SumFormula
from prederr.stats.quantities import ABSOLUTE_ERROR, Quantity
from prederr.stats.sufficient_statistics import SufficientStatistics

# Each slice of the strata of one --by takes a pass over the group indices of all cells.
_MAX_STRATUM_SLICES = 50

# By (weighting, metric name).
type Estimates = Mapping[tuple[str, str], Estimate]


@dataclass(frozen=True, kw_only=True)
class GroupingScores:
    """One model's estimates in the groups of one grouping."""

    grouping: Grouping
    sums: SufficientStatistics
    subject_counts: IntArray
    estimates: Estimates


@dataclass(frozen=True, kw_only=True)
class ModelScores:
    """All estimates of one model."""

    # Overall first, then the ranges and each --by.
    groupings: Sequence[GroupingScores]
    # One cell for each subject that has a used record.
    subject_sums: GroupSums
    # By metric name, the value in each of those cells. Empty without subjects.
    subject_values: Mapping[str, FloatArray]


def score_models(
    dataset: OutcomeDataset,
    first_pass: FirstPassAggregator,
    groupings: Sequence[Grouping],
    metrics: Sequence[Metric],
    weightings: Sequence[str],
) -> Iterator[ModelScores]:
    """Yield each model's estimates of `metrics`, overall and under `groupings` (ranges first).

    Each metric is estimated under each of `weightings`.
    The store is scanned only if `first_pass` lacks some sums or a metric is an order statistic.
    One scan serves as many models as fit in `limits.STORE_MEMORY_BYTES`.
    """
    if dataset.record_counts.column_names.time_is_datetime:
        metrics = [_convert_rate_to_days(metric) for metric in metrics]
    unsummed = {
        index: grouping
        for index, grouping in enumerate(groupings)
        if not first_pass.has_sums(dataset, index)
    }
    accumulator = SumAccumulator(dataset.options, metrics, unsummed)
    statistics = (metric.statistic for metric in metrics)
    quantities = {item.quantity for item in statistics if isinstance(item, OrderStatistic)}

    models_per_scan = _count_models_per_scan(dataset, accumulator, len(quantities), len(groupings))
    all_model_indices = range(len(dataset.record_counts.models))
    for model_indices in batched(all_model_indices, models_per_scan, strict=False):
        records = {
            index: _RecordColumns(dataset, groupings, quantities)
            for index in model_indices
            if quantities
        }
        if unsummed or records:
            _scan_store(dataset, model_indices, accumulator, records)
        for model_index in model_indices:
            parts = [
                accumulator.parts.pop((model_index, index))
                if index in unsummed
                else first_pass.pop_sums(dataset, (model_index, index))
                for index in range(len(groupings))
            ]
            scorer = _ModelScorer(dataset, metrics, weightings, records.pop(model_index, None))
            yield scorer.score_groupings(groupings, parts)


def _convert_rate_to_days(metric: Metric) -> Metric:
    """Return `metric`, converted from per second to per day if it is a rate."""
    if metric.unit != "percent_rate":
        return metric
    assert isinstance(metric.statistic, SumFormula)
    statistic = metric.statistic.transform_result(lambda rate: rate * SECONDS_PER_DAY)
    return replace(metric, statistic=statistic)


def _count_models_per_scan(
    dataset: OutcomeDataset, accumulator: SumAccumulator, quantity_count: int, grouping_count: int
) -> int:
    """Return how many models' sums and record columns fit in the memory budget; at least 1."""
    record_count = dataset.record_counts.record_count
    max_cell_count = sum(
        min(record_count, count_clusters(dataset) * len(grouping))
        for grouping in accumulator.groupings.values()
    )
    model_bytes = max_cell_count * accumulator.bytes_per_cell
    if quantity_count:
        model_bytes += record_count * (8 * quantity_count + 2 * grouping_count + 4)
    max_model_count = max(limits.STORE_MEMORY_BYTES // max(model_bytes, 1), 1)
    return min(max_model_count, len(dataset.record_counts.models))


class _RecordColumns:
    """One model's cluster, groups and `quantities` for every record, for order statistics."""

    def __init__(
        self, dataset: OutcomeDataset, groupings: Sequence[Grouping], quantities: set[Quantity]
    ) -> None:
        record_count = dataset.record_counts.record_count
        self._clusters = np.empty(record_count, np.int32)
        self._groups = {
            grouping: np.empty(record_count, np.min_scalar_type(len(grouping)))
            for grouping in (OVERALL, *groupings)
        }
        self._values = {quantity: np.empty(record_count) for quantity in quantities}

    def copy_batch(self, columns: ErrorColumns, clusters: IntArray) -> None:
        """Store the records of `columns` and their `clusters`. Thread-safe."""
        rows = slice(columns.batch.start_index, columns.batch.start_index + len(clusters))
        self._clusters[rows] = clusters
        for grouping, groups in self._groups.items():
            groups[rows] = grouping.assign_groups(columns)
        for quantity, values in self._values.items():
            values[rows] = quantity.compute(columns)

    def assign_cells(self, grouping: Grouping, groups: slice) -> RecordValues:
        """Return the values of the records in these `groups` of `grouping`, with their cells."""
        clusters, record_groups, values = self._clusters, self._groups[grouping], self._values
        if groups.start > 0 or groups.stop < len(grouping):
            indices, record_groups = find_in_groups(record_groups, groups)
            clusters = clusters.take(indices)
            values = {quantity: column.take(indices) for quantity, column in values.items()}
        return RecordValues(CellIndex(clusters, record_groups).item_cells, values)


def _scan_store(
    dataset: OutcomeDataset,
    model_indices: Sequence[int],
    accumulator: SumAccumulator,
    records: Mapping[int, _RecordColumns],
) -> None:
    """Fill `accumulator` and `records` for the models at `model_indices`, in one scan."""

    def process_batch(batch: RecordBatch) -> dict[SumsKey, GroupSums]:
        clusters = assign_clusters(dataset, batch)
        cells = BatchCells(clusters)
        sums: dict[SumsKey, GroupSums] = {}
        for model_index in model_indices:
            columns = ErrorColumns(dataset, batch, model_index)
            sums |= accumulator.sum_batch(columns, cells)
            if records:
                records[model_index].copy_batch(columns, clusters)
        return sums

    for batch_sums in dataset.store.map_batches(process_batch):
        accumulator.add_sums(batch_sums)


@dataclass(frozen=True)
class _ModelScorer:
    """Estimates `metrics` under `weightings` for one model. Order statistics need `records`."""

    dataset: OutcomeDataset
    metrics: Sequence[Metric]
    weightings: Sequence[str]
    records: _RecordColumns | None

    def score_groupings(
        self, groupings: Sequence[Grouping], parts: list[list[GroupSums]]
    ) -> ModelScores:
        """Return the model's estimates, and empty `parts`, the partial sums of `groupings`."""
        ranges, *strata = groupings
        range_sums = merge_sums(parts.pop(0))
        _validate_no_underflow(range_sums)
        subject_sums = range_sums.pool_groups()
        overall, subject_values = self._score_groups(OVERALL, slice(0, 1), subject_sums)
        range_scores, _ = self._score_groups(ranges, slice(0, len(ranges)), range_sums)
        stratum_scores = [self._score_strata(grouping, parts.pop(0)) for grouping in strata]
        if subject_values:
            _zero_noise_bias(subject_values["bias"], subject_values["mae"])
        return ModelScores(
            groupings=[overall, range_scores, *stratum_scores],
            subject_sums=subject_sums,
            subject_values=subject_values,
        )

    def _score_strata(self, grouping: Grouping, parts: Sequence[GroupSums]) -> GroupingScores:
        """Return the estimates in the strata of `grouping`, from their partial sums `parts`.

        There can be as many cells as records, so a few strata are merged and scored at a time.
        """

        def score_slice(groups: slice) -> GroupingScores:
            sums = merge_sums([part.select_groups(groups) for part in parts])
            scores, _ = self._score_groups(grouping, groups, sums)
            estimates = {key: item.drop_cell_values() for key, item in scores.estimates.items()}
            return replace(scores, estimates=estimates)

        item_count = self.dataset.record_counts.record_count if self.records else 0
        item_count = max(item_count, sum(map(len, parts)))
        slice_count = min(ceil(item_count / limits.BATCH_ROWS), _MAX_STRATUM_SLICES)
        slices = iter_slices(len(grouping), ceil(len(grouping) / slice_count))
        scores = list(map_in_order(score_slice, list(slices)))
        terms = {
            term: np.concatenate([item.sums.terms[term] for item in scores])
            for term in scores[0].sums.terms
        }
        return GroupingScores(
            grouping=grouping,
            sums=SufficientStatistics(terms),
            subject_counts=np.concatenate([item.subject_counts for item in scores]),
            estimates={
                key: concat_estimates([item.estimates[key] for item in scores])
                for key in scores[0].estimates
            },
        )

    def _score_groups(
        self, grouping: Grouping, groups: slice, sums: GroupSums
    ) -> tuple[GroupingScores, dict[str, FloatArray]]:
        """Return the estimates in these `groups` of `grouping`, which `sums` numbers from 0.

        For the overall grouping, also return each subject's value by metric name.
        """
        _validate_no_overflow(sums)
        estimator = Estimator(
            sums,
            len(grouping.levels[groups]),
            self.records.assign_cells(grouping, groups) if self.records else None,
            has_subjects=self.dataset.subjects is not None,
            confidence=self.dataset.options.confidence,
        )
        estimates = {}
        subject_values = {}
        for metric in self.metrics:
            by_weighting, cell_values = (
                estimator.estimate_overall_only(metric, self.weightings, grouping is OVERALL)
                if metric.overall_only
                else estimator.estimate_metric(metric, self.weightings)
            )
            for weighting, estimate in by_weighting.items():
                estimates[weighting, metric.name] = estimate
            if grouping is OVERALL and cell_values is not None:
                subject_values[metric.name] = cell_values
        for weighting in self.weightings:
            _zero_noise_bias(estimates[weighting, "bias"].value, estimates[weighting, "mae"].value)
        scores = GroupingScores(
            grouping=grouping,
            sums=estimator.group_sums,
            subject_counts=estimator.cluster_counts,
            estimates=estimates,
        )
        return scores, subject_values


def _zero_noise_bias(bias: FloatArray, mae: FloatArray) -> None:
    """Set `bias` to 0 in place wherever it is rounding noise relative to `mae`."""
    bias[is_rounding_noise(bias, mae)] = 0


def _validate_no_overflow(sums: GroupSums) -> None:
    """Raise `PrederrError` if a term of `sums` overflowed."""
    if not all(np.isfinite(values.sum()) for values in sums.terms.values()):
        message = "The errors are too large: their sum of squares overflows a 64-bit float."
        hint = (
            "Convert the values to larger units, or use --where to exclude observations near 0"
            " that inflate percent errors."
        )
        raise PrederrError(message, hint)


def _validate_no_underflow(sums: GroupSums) -> None:
    """Raise `PrederrError` if the errors in `sums` are so small that their squares underflow."""
    if 0 < sums.terms[ABSOLUTE_ERROR].max() < limits.MIN_ERROR:
        message = "The errors are too small: their squares underflow a 64-bit float."
        raise PrederrError(message, "Convert the values to smaller units.")
