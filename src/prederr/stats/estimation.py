"""Estimate metrics and their confidence limits in every group of one grouping."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from prederr.arrays import FloatArray, IntArray
from prederr.stats.aggregation import GroupSums, compute_minima
from prederr.stats.confidence_intervals import IntervalName, Jackknife, Limits, Skew
from prederr.stats.metric import Metric, OrderStatistic
from prederr.stats.quantiles import SortedGroups
from prederr.stats.quantities import CASE_WEIGHT, Quantity
from prederr.stats.sufficient_statistics import (
    AnovaTerm,
    SufficientStatistics,
    Term,
    make_variance_term,
)
lazy from prederr.stats.medians import (
    compute_median_limits,
    compute_winsorized_leave_one_out,
    find_discrete_groups,
    has_median_interval,
)

type _Transform = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class Estimate:
    """A metric's value in each group; NaN if undefined. Interval fields default to None."""

    value: FloatArray
    limits: Limits | None = None
    jackknife: Jackknife | None = None
    # For each cell, the value of its group without that cell. Paired comparisons use it, so it is
    # NaN in a group that has no paired interval.
    leave_one_out: FloatArray | None = None
    # For a proportion: the equivalent number of independent records in each group.
    effective_record_counts: FloatArray | None = None
    # Kish's effective sample size of each group, from `jackknife`.
    effective_subject_counts: FloatArray | None = None
    # For a mean or median over subjects: the number in each group whose value is undefined,
    # although they have enough records for the formula.
    undefined_subject_counts: IntArray | None = None
    # For a median over subjects: a second linearization of `leave_one_out`. A paired interval uses
    # whichever gives the larger standard error.
    winsorized_leave_one_out: FloatArray | None = None
    interval_name: IntervalName = IntervalName.JACKKNIFE

    def drop_cell_values(self) -> Estimate:
        """Return this estimate without its per-cell arrays, which only paired comparisons need."""
        return replace(self, jackknife=None, leave_one_out=None, winsorized_leave_one_out=None)


def concat_estimates(parts: Sequence[Estimate]) -> Estimate:
    """Return one estimate with the groups of all `parts`, which have no per-cell arrays."""
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], axis=-1)
        for name, value in vars(parts[0]).items()
        if isinstance(value, np.ndarray | tuple)
    }
    if "limits" in columns:
        columns["limits"] = tuple(columns["limits"])
    return replace(parts[0], **columns)


class RecordValues(NamedTuple):
    """The per-record data that order statistics need."""

    # Each record's cell in the `GroupSums` of the same grouping.
    cell_indices: IntArray
    # NaN where the quantity is undefined.
    values: Mapping[Quantity, FloatArray]


class Estimator:
    """Computes estimates from `sums`, one model's cells under a grouping of `group_count` groups.

    `records` is required for order statistics. `confidence` is in percent; None disables intervals.
    """

    def __init__(
        self,
        sums: GroupSums,
        group_count: int,
        records: RecordValues | None,
        *,
        has_subjects: bool,
        confidence: float | None,
    ) -> None:
        self._groups = sums.groups.astype(np.intp)
        self._group_count = group_count
        self._records = records
        self._has_subjects = has_subjects
        self._confidence = confidence
        anova_terms = _compute_anova_terms(sums, has_subjects)
        group_anchors = {
            x: compute_minima(anchors, self._groups, group_count)[self._groups]
            for x, anchors in sums.anchors.items()
        }
        self._cell_sums = SufficientStatistics(sums.terms | anova_terms)
        # About their group's anchors, the sums of cells can be added and subtracted.
        self._additive_sums = SufficientStatistics(sums.shift_anchors(group_anchors) | anova_terms)
        self.group_sums = SufficientStatistics(
            {term: self._sum_by_group(values) for term, values in self._additive_sums.terms.items()}
        )
        # The number of cells in each group.
        self.cluster_counts = np.bincount(self._groups, minlength=group_count)

    def _sum_by_group(self, values: FloatArray) -> FloatArray:
        return np.bincount(self._groups, values, self._group_count).astype(float, copy=False)

    @cached_property
    def _leave_one_out_sums(self) -> SufficientStatistics:
        """For each cell, the sums of its group without that cell."""
        return SufficientStatistics(
            {
                term: totals[self._groups] - self._additive_sums.terms[term]
                for term, totals in self.group_sums.terms.items()
            }
        )

    def estimate_metric(
        self, metric: Metric, weightings: Sequence[str]
    ) -> tuple[dict[str, Estimate], FloatArray | None]:
        """Return the estimate of `metric` under each of `weightings`, and its value in each cell.

        Without subjects, the only weighting is record, and the cell values are None.
        """
        if not self._has_subjects:
            return {"record": self._estimate_pooled(metric)}, None
        cell_values = self._compute_cell_values(metric)
        is_undefined = np.isnan(cell_values)
        is_undefined &= self._cell_sums.get_count() >= metric.min_record_count
        undefined_counts = np.bincount(self._groups[is_undefined], minlength=self._group_count)
        estimates = {}
        for weighting in weightings:
            if weighting == "record" and not metric.is_within_subject:
                estimates[weighting] = self._estimate_pooled(metric)
                continue
            estimate = (
                self._estimate_subject_median(metric, cell_values)
                if weighting == "median"
                else self._estimate_subject_mean(metric, weighting, cell_values)
            )
            self._clear_sparse_groups(estimate, metric.min_paired_record_count)
            estimates[weighting] = replace(estimate, undefined_subject_counts=undefined_counts)
        return estimates, cell_values

    def _clear_sparse_groups(self, estimate: Estimate, min_record_count: int) -> None:
        """Set `estimate.leave_one_out` to NaN where most subjects are below `min_record_count`."""
        if not estimate.jackknife or estimate.leave_one_out is None:
            return
        is_used = estimate.jackknife.weights > 0
        is_sparse = is_used & (self._cell_sums.get_count() < min_record_count)
        sparse_counts = np.bincount(self._groups[is_sparse], minlength=self._group_count)
        is_mostly_sparse = 2 * sparse_counts > estimate.jackknife.subject_counts
        estimate.leave_one_out[is_mostly_sparse[self._groups]] = np.nan

    def estimate_overall_only(
        self, metric: Metric, weightings: Sequence[str], is_overall: bool
    ) -> tuple[dict[str, Estimate], FloatArray | None]:
        """Like `estimate_metric`, but all is NaN except the pooled estimate if `is_overall`."""
        estimates = dict.fromkeys(weightings, Estimate(np.full(self._group_count, np.nan)))
        if is_overall:
            estimates["record"] = self._estimate_pooled(metric)
        return estimates, np.full(len(self._groups), np.nan) if self._has_subjects else None

    def _compute_cell_values(self, metric: Metric) -> FloatArray:
        """Return the value of `metric` in each cell, that is, for each subject in each group."""
        statistic = metric.statistic
        if isinstance(statistic, OrderStatistic):
            cell_indices, values = self._select_defined_records(statistic.quantity)
            return _compute_order_statistic(statistic, values, cell_indices, len(self._groups))[0]
        return _normalize_values(statistic.evaluate(self._cell_sums))

    def _estimate_pooled(self, metric: Metric) -> Estimate:
        """Return `metric` computed over all records of each group."""
        statistic = metric.statistic
        if isinstance(statistic, OrderStatistic):
            return self._estimate_order_statistic(metric, statistic)
        value = _normalize_values(statistic.evaluate(self.group_sums))
        if not (self._confidence and metric.interval):
            return Estimate(value)
        leave_one_out = _normalize_values(statistic.evaluate(self._leave_one_out_sums))
        weights = self._cell_sums.get_weight(metric.domain)
        return self._add_limits(metric, "record", value, leave_one_out, weights)

    def _estimate_subject_mean(
        self, metric: Metric, weighting: str, cell_values: FloatArray
    ) -> Estimate:
        """Return each group's mean of `cell_values`, the per-subject values of `metric`.

        Under record `weighting`, each subject has the weight of the records that `metric` uses.
        NaN values are skipped. Fold metrics use the geometric mean, in which 2 and ½ cancel.
        """
        transform: _Transform = np.log if metric.unit == "fold" else np.asarray
        inverse: _Transform = np.exp if metric.unit == "fold" else np.asarray
        is_used = ~np.isnan(cell_values) & (not metric.record_only)
        weights, addends = is_used.astype(float), np.where(is_used, transform(cell_values), 0)
        if weighting == "record":
            weights *= self._cell_sums.get_weight(metric.domain)
            addends *= weights
        totals, total_weights = self._sum_by_group(addends), self._sum_by_group(weights)
        value = inverse(totals / total_weights)
        if not (self._confidence and metric.interval):
            return Estimate(value)
        remaining_weights = total_weights[self._groups] - weights
        leave_one_out = inverse((totals[self._groups] - addends) / remaining_weights)
        return self._add_limits(metric, weighting, value, leave_one_out, weights)

    def _estimate_subject_median(self, metric: Metric, cell_values: FloatArray) -> Estimate:
        """Return each group's median of `cell_values`, the per-subject values of `metric`.

        NaN values are skipped. The limits are order statistics of the subjects' values.
        """
        is_used = ~np.isnan(cell_values)
        cell_indices, values = np.flatnonzero(is_used), cell_values[is_used]
        sorted_groups = SortedGroups.from_groups(values, self._groups[is_used], self._group_count)
        value = sorted_groups.compute_quantile(0.5)
        if not (self._confidence and metric.interval):
            return Estimate(value)
        low, high = compute_median_limits(sorted_groups, self._confidence)
        jackknife = self._make_jackknife(is_used.astype(float))
        _, leave_one_out = jackknife.compute_quantile_limits(
            values, cell_indices, sorted_groups, 0.5, Skew()
        )
        is_unpaired = np.isnan(low) | find_discrete_groups(sorted_groups, self._confidence)
        leave_one_out[is_unpaired[self._groups]] = np.nan
        return Estimate(
            value,
            (low, high),
            jackknife,
            leave_one_out,
            effective_subject_counts=jackknife.effective_subject_counts,
            winsorized_leave_one_out=compute_winsorized_leave_one_out(
                cell_values, self._groups, sorted_groups, self._confidence
            ),
            interval_name=IntervalName.ORDER_STATISTICS,
        )

    def _make_jackknife(self, weights: FloatArray) -> Jackknife:
        """Return the jackknife of an estimate in which the cells have these `weights`."""
        assert self._confidence
        return Jackknife(
            group_indices=self._groups,
            group_count=self._group_count,
            weights=weights,
            confidence=self._confidence,
        )

    def _add_limits(
        self,
        metric: Metric,
        weighting: str,
        value: FloatArray,
        leave_one_out: FloatArray,
        weights: FloatArray,
    ) -> Estimate:
        """Return the estimate `value` with jackknife limits. `weights` has one entry per cell."""
        method = metric.interval
        assert method
        jackknife = self._make_jackknife(weights)
        record_counts = None
        if metric.latent_quantity:
            record_counts = self._compute_effective_record_counts(metric.latent_quantity, weights)
            low, high = jackknife.compute_proportion_limits(value, leave_one_out, record_counts)
        else:
            skew = method.record_skew if weighting == "record" else method.subject_skew
            low, high = jackknife.compute_limits(value, leave_one_out, method.scale, skew)
        limits = _normalize_values(low), _normalize_values(high)
        name = IntervalName.JACKKNIFE_WILSON if metric.is_proportion else IntervalName.JACKKNIFE
        return Estimate(
            value,
            limits,
            jackknife,
            leave_one_out,
            effective_record_counts=record_counts,
            effective_subject_counts=jackknife.effective_subject_counts,
            interval_name=name,
        )

    def _compute_effective_record_counts(
        self, latent_quantity: Quantity, cell_weights: FloatArray
    ) -> FloatArray:
        """Return each group's effective sample size for a proportion with these `cell_weights`.

        Two records of a subject are assumed to correlate by ρ², where ρ is the intraclass
        correlation of `latent_quantity`. With equal weights, the size is N / (1 + (Σn²/N − 1) ρ²).
        """
        between, within = self.group_sums.compute_variance_components(latent_quantity)
        correlation = np.nan_to_num(between / (between + within)) ** 2
        # A cell's weight is divided among its records in proportion to their case weights.
        concentration = self._cell_sums.get_sum(CASE_WEIGHT) / self._cell_sums.get_weight() ** 2
        independent_variance = self._sum_by_group(cell_weights**2 * concentration)
        correlated_variance = self._sum_by_group(cell_weights**2)
        variance = (1 - correlation) * independent_variance + correlation * correlated_variance
        return self._sum_by_group(cell_weights) ** 2 / variance

    def _select_defined_records(self, quantity: Quantity) -> tuple[IntArray, FloatArray]:
        """Return the cell indices and values of the records for which `quantity` is defined."""
        assert self._records
        cell_indices, values = self._records.cell_indices, self._records.values[quantity]
        is_defined = ~np.isnan(values)
        if is_defined.all():
            return cell_indices, values
        return cell_indices[is_defined], values[is_defined]

    def _estimate_order_statistic(self, metric: Metric, statistic: OrderStatistic) -> Estimate:
        """Return the pooled estimate of `metric`, with Woodruff limits."""
        cell_indices, values = self._select_defined_records(statistic.quantity)
        record_groups = self._groups.astype(np.min_scalar_type(self._group_count))[cell_indices]
        value, values, sorted_groups = _compute_order_statistic(
            statistic, values, record_groups, self._group_count
        )
        if not (self._confidence and metric.interval):
            return Estimate(value)
        counts = self._cell_sums.get_count(metric.domain)
        jackknife = self._make_jackknife(counts)
        skew = metric.interval.record_skew
        (low, high), leave_one_out = jackknife.compute_quantile_limits(
            values, cell_indices, sorted_groups, statistic.probability, skew
        )
        has_interval = has_median_interval(jackknife.subject_counts, self._confidence)
        low[~has_interval] = high[~has_interval] = np.nan
        leave_one_out[~has_interval[self._groups]] = np.nan
        if statistic.subtracted_probability is None:
            return Estimate(
                value,
                (_normalize_values(low), _normalize_values(high)),
                jackknife,
                leave_one_out,
                effective_subject_counts=jackknife.effective_subject_counts,
                interval_name=IntervalName.WOODRUFF,
            )
        _, subtracted = jackknife.compute_quantile_limits(
            values, cell_indices, sorted_groups, statistic.subtracted_probability, skew
        )
        return self._add_limits(metric, "record", value, leave_one_out - subtracted, counts)


def _compute_order_statistic(
    statistic: OrderStatistic, values: FloatArray, group_indices: IntArray, group_count: int
) -> tuple[FloatArray, FloatArray, SortedGroups]:
    """Return `statistic` of `values` in each group, and the ranked values, unsorted and sorted.

    The ranked values are `values`, or their absolute deviations if the statistic is median-centred.
    """
    sorted_groups = SortedGroups.from_groups(values, group_indices, group_count)
    if statistic.is_median_centered:
        values = np.abs(values - sorted_groups.compute_quantile(0.5)[group_indices])
        sorted_groups = SortedGroups.from_groups(values, group_indices, group_count)
    result = sorted_groups.compute_quantile(statistic.probability)
    if statistic.subtracted_probability is not None:
        result = result - sorted_groups.compute_quantile(statistic.subtracted_probability)
    return _normalize_values(result), values, sorted_groups


def _compute_anova_terms(sums: GroupSums, has_subjects: bool) -> dict[Term, FloatArray]:
    """Return each cell's `AnovaTerm` values, for every quantity with a variance term in `sums`."""
    cell_sums = SufficientStatistics(sums.terms)
    terms: dict[Term, FloatArray] = {}
    for x in sums.anchors:
        if make_variance_term(x) in sums.terms:
            counts = cell_sums.get_count(x.domain)
            squares = cell_sums.compute_sum_of_squares(x)
            terms[AnovaTerm(x, "subject_count")] = ((counts > 0) & has_subjects).astype(float)
            terms[AnovaTerm(x, "squared_counts")] = counts**2
            terms[AnovaTerm(x, "within_squares")] = np.where(counts > 0, squares, 0)
    return terms


def _normalize_values(values: FloatArray) -> FloatArray:
    """Replace infinities with NaN and −0 with 0 in place, and return `values`."""
    values += 0.0
    values[np.isinf(values)] = np.nan
    return values
