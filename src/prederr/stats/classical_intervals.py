"""The textbook intervals of --interval-method classical. docs/agreement.md has the formulas."""

from dataclasses import replace

import numpy as np
lazy from scipy import special

from prederr.arrays import FloatArray
from prederr.stats import quantities as q
from prederr.stats.confidence_intervals import IntervalName, Limits, compute_tail_probability
from prederr.stats.estimation import Estimate
from prederr.stats.metric import Metric, SumFormula
from prederr.stats.sufficient_statistics import AnovaTerm, SufficientStatistics, make_variance_term

# The multiple of the SD that each limit of agreement adds to the bias.
_SD_MULTIPLIERS = {"loa_lower": -1.96, "loa_upper": 1.96}


def add_classical_inputs(metric: Metric) -> Metric:
    """Return `metric` with the variance that its classical interval needs among its sums."""
    if not (metric.is_proportion or metric.name == "bias"):
        return metric
    assert isinstance(metric.statistic, SumFormula)
    inputs = (*metric.statistic.inputs, make_variance_term(_get_averaged_quantity(metric)))
    return replace(metric, statistic=replace(metric.statistic, inputs=inputs))


def _get_averaged_quantity(metric: Metric) -> q.Quantity:
    """Return the per-record value of which `metric`, the bias or a proportion, is the mean."""
    assert isinstance(metric.statistic, SumFormula)
    quantity = metric.statistic.inputs[0]
    assert isinstance(quantity, q.Quantity)
    return quantity


def apply_classical_limits(
    metric: Metric,
    estimate: Estimate,
    sums: SufficientStatistics,
    confidence: float,
    has_independent_records: bool,
) -> Estimate:
    """Return the record-weighted `estimate` with the classical limits of `metric`, if it has any.

    `sums` are those of the same groups, without case weights. `confidence` is in percent. The
    jackknife of `estimate` is kept for paired comparisons.
    """
    tail = compute_tail_probability(confidence)
    if metric.is_proportion:
        indicator = _get_averaged_quantity(metric)
        if has_independent_records:
            name = IntervalName.CLOPPER_PEARSON
            low, high = _compute_clopper_pearson_limits(sums, indicator, tail)
        else:
            name = IntervalName.CLUSTERED_WILSON
            low, high = _compute_clustered_wilson_limits(sums, indicator, tail)
        return replace(estimate, limits=(100 * low, 100 * high), interval_name=name)
    if not has_independent_records or metric.name not in ("bias", "sd", *_SD_MULTIPLIERS):
        return estimate

    record_count = np.where(sums.get_count() > 1, sums.get_count(), np.nan)
    degrees_of_freedom = record_count - 1
    sd = np.sqrt(sums.compute_sum_of_squares(q.ERROR) / degrees_of_freedom)
    standard_error = sd / np.sqrt(record_count)
    if metric.name == "bias":
        name = IntervalName.STUDENT
        margin = -special.stdtrit(degrees_of_freedom, tail) * standard_error
        low, high = estimate.value - margin, estimate.value + margin
    elif metric.name == "sd":
        name = IntervalName.CHI_SQUARE
        low, high = (
            sd * np.sqrt(degrees_of_freedom / special.chdtri(degrees_of_freedom, upper_tail))
            for upper_tail in (tail, 1 - tail)
        )
    else:
        name = IntervalName.NONCENTRAL_T
        noncentrality = _SD_MULTIPLIERS[metric.name] * np.sqrt(record_count)
        low, high = (
            sums.compute_mean(q.ERROR)
            + special.nctdtrit(degrees_of_freedom, noncentrality, probability) * standard_error
            for probability in (tail, 1 - tail)
        )
    return replace(estimate, limits=(low, high), interval_name=name)


def _compute_clopper_pearson_limits(
    sums: SufficientStatistics, indicator: q.Quantity, tail: float
) -> Limits:
    """Return the exact binomial limits of the mean of `indicator`, with `tail` beyond each."""
    record_count = np.where(sums.get_count() > 0, sums.get_count(), np.nan)

    def compute_lower_limit(success_count: FloatArray) -> FloatArray:
        failure_count = record_count - success_count
        limit: FloatArray = special.betaincinv(success_count, failure_count + 1, tail)
        return np.where(success_count / record_count == 0, 0, limit)

    success_count = sums.get_sum(indicator)
    return compute_lower_limit(success_count), 1 - compute_lower_limit(record_count - success_count)


def _compute_clustered_wilson_limits(
    sums: SufficientStatistics, indicator: q.Quantity, tail: float
) -> Limits:
    """Return the continuity-corrected Wilson limits of the mean of `indicator` (Short et al. 2020).

    `tail` is the probability beyond each limit. A group with fewer than 2 subjects has none.
    """
    n, proportion = sums.get_count(), sums.compute_mean(indicator)
    between, within = sums.compute_variance_components(indicator)
    # The ratio is undefined if the proportion is 0 or 1, or if each subject has one record. In the
    # second case, the design effect is 1 for any correlation.
    correlation = np.nan_to_num(between / (between + within), nan=1)
    design_effect = 1 + correlation * (sums.terms[AnovaTerm(indicator, "squared_counts")] - n) / n
    z_squared = design_effect * special.ndtri(tail) ** 2
    has_limits = sums.terms[AnovaTerm(indicator, "subject_count")] > 1

    def compute_lower_limit(p: FloatArray) -> FloatArray:
        margin = np.sqrt(z_squared * (z_squared - 2 - 1 / n + 4 * p * (n * (1 - p) + 1)))
        limit: FloatArray = (2 * n * p + z_squared - 1 - margin) / (2 * (n + z_squared))
        return np.where(has_limits, np.where(p == 0, 0, limit), np.nan)

    return compute_lower_limit(proportion), 1 - compute_lower_limit(1 - proportion)
