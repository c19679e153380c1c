"""Cross-tabulate observed and predicted ranges, and estimate Cohen's (1960) kappa."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from prederr.arrays import FloatArray, IntArray
from prederr.dataset.outcome_dataset import OutcomeDataset
from prederr.dataset.record_batch import RecordBatch
from prederr.stats.aggregation import CellIndex, GroupSums, merge_sums
from prederr.stats.confidence_intervals import IntervalName
from prederr.stats.error_columns import ErrorColumns
from prederr.stats.estimation import Estimate
from prederr.stats.grouping import assign_clusters
from prederr.stats.quantities import ALL_RECORDS
from prederr.stats.sufficient_statistics import RECORD_COUNT, Weight

_WEIGHT = Weight(ALL_RECORDS)
# Chance agreement within this distance of 1 means that all values are in one range.
_MIN_CHANCE_DISAGREEMENT = 1e-12


@dataclass(frozen=True, kw_only=True)
class RangeCounts:
    """One model's records by cluster, observed range and predicted range.

    Each array has one entry per non-empty combination, in ascending order of cluster.
    """

    range_count: int
    clusters: IntArray
    observed_ranges: IntArray
    predicted_ranges: IntArray
    record_counts: FloatArray
    weights: FloatArray

    @classmethod
    def from_dataset(cls, dataset: OutcomeDataset, model_index: int) -> RangeCounts:
        """Count the records of `dataset` for the model at `model_index`, in one scan."""
        range_count = dataset.options.range_count

        def count_batch(batch: RecordBatch) -> GroupSums:
            columns = ErrorColumns(dataset, batch, model_index)
            observed, predicted = columns.cut_range_indices
            pair_indices = observed.astype(np.int32) * range_count + predicted
            cells = CellIndex(assign_clusters(dataset, batch), pair_indices)
            return GroupSums(
                clusters=cells.clusters,
                groups=cells.groups,
                terms={
                    RECORD_COUNT: cells.item_counts,
                    _WEIGHT: cells.sum_by_cell(columns.weight),
                },
                anchors={},
            )

        sums = merge_sums(list(dataset.store.map_batches(count_batch)))
        observed_ranges, predicted_ranges = np.divmod(sums.groups, range_count)
        return cls(
            range_count=range_count,
            clusters=sums.clusters,
            observed_ranges=observed_ranges,
            predicted_ranges=predicted_ranges,
            record_counts=sums.terms[RECORD_COUNT],
            weights=sums.terms[_WEIGHT],
        )

    def list_cells(self, range_labels: Sequence[str | None]) -> list[tuple[object, ...]]:
        """Return (observed range, predicted range, record count, weight) for every pair."""
        pair_indices = self.observed_ranges * self.range_count + self.predicted_ranges
        record_counts, weights = (
            np.bincount(pair_indices, values, self.range_count**2).tolist()
            for values in (self.record_counts, self.weights)
        )
        return [
            (*labels, int(record_counts[index]), weights[index])
            for index, labels in enumerate(product(range_labels, repeat=2))
        ]

    def estimate_kappa(self, agreement: Estimate) -> Estimate:
        """Return kappa, given `agreement`, the overall estimate of range_agreement.

        At the sample's chance agreement, kappa is a linear function of a proportion. The interval
        is built for that proportion, so that it does not shrink to a point at kappa = 1.
        """
        chance, cluster_chances = self._compute_chance_agreement()
        kappa = _compute_kappa(agreement.value / 100, chance)
        if not agreement.jackknife:
            return Estimate(kappa)
        assert agreement.leave_one_out is not None
        assert agreement.effective_record_counts is not None
        leave_one_out = _compute_kappa(agreement.leave_one_out / 100, cluster_chances)
        percent_limits = agreement.jackknife.compute_proportion_limits(
            agreement.value,
            100 * (chance + leave_one_out * (1 - chance)),
            agreement.effective_record_counts,
        )
        low, high = (np.maximum(_compute_kappa(end / 100, chance), -1) for end in percent_limits)
        return Estimate(
            kappa,
            (low, high),
            agreement.jackknife,
            leave_one_out,
            effective_subject_counts=agreement.effective_subject_counts,
            interval_name=IntervalName.KAPPA_WILSON,
        )

    def _compute_chance_agreement(self) -> tuple[FloatArray, FloatArray]:
        """Return Σₖ P(observed in k) P(predicted in k), overall and without each cluster."""
        # One cell for each cluster and each range that it has on either side.
        cells = CellIndex(
            np.tile(self.clusters, 2), np.concatenate([self.observed_ranges, self.predicted_ranges])
        )
        proportions, zeros = self.weights / self.weights.sum(), np.zeros(len(self.weights))
        observed = cells.sum_by_cell(np.concatenate([proportions, zeros]))
        predicted = cells.sum_by_cell(np.concatenate([zeros, proportions]))
        observed_totals = np.bincount(cells.groups, observed)
        predicted_totals = np.bincount(cells.groups, predicted)
        chance = np.sum(observed_totals * predicted_totals, keepdims=True)

        # Deleting a cell with (o, p) turns its range's product OP into (O − o)(P − p).
        changes = (
            observed * predicted
            - observed * predicted_totals[cells.groups]
            - predicted * observed_totals[cells.groups]
        )
        _, cluster_indices = np.unique(cells.clusters, return_inverse=True)
        remaining = 1 - np.bincount(cluster_indices, observed)
        return chance, (chance + np.bincount(cluster_indices, changes)) / remaining**2


def _compute_kappa(agreement: FloatArray, chance: FloatArray) -> FloatArray:
    """Return kappa from two proportions; NaN if `chance` is 1."""
    return np.where(
        1 - chance > _MIN_CHANCE_DISAGREEMENT, 1 - (1 - agreement) / (1 - chance), np.nan
    )
