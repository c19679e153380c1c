"""Distribution-free inference for a median: its confidence limits, and the paired sign test."""

import numpy as np
lazy from scipy import special

from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.metric_info import RELATIVE_TOLERANCE
from prederr.stats.confidence_intervals import Limits, compute_tail_probability
from prederr.stats.quantiles import SortedGroups

_MIN_DISTINCT_VALUES = 10


def has_median_interval(unit_counts: FloatArray, confidence: float) -> BoolArray:
    """Return whether the range of `unit_counts` values covers a median at `confidence` percent.

    The range of S independent values misses the median with probability 2 × 0.5^S.
    """
    return 0.5**unit_counts <= compute_tail_probability(confidence)


def _compute_limit_ranks(sizes: IntArray, confidence: float) -> FloatArray:
    """Return the zero-based rank of the lower limit of a median of `sizes` values, or NaN.

    It is the largest r at which 1 − 2 P(Binomial(size, ½) ≤ r) is at least `confidence` percent.
    """
    tail_probability = compute_tail_probability(confidence)
    # The continuous inverse of the distribution function is inexact, so test the nearest integer.
    ranks: FloatArray = np.rint(special.bdtrik(tail_probability, sizes, 0.5))
    ranks -= special.bdtr(ranks, sizes, 0.5) > tail_probability
    has_interval = has_median_interval(sizes.astype(float), confidence)
    return np.where(has_interval, np.maximum(ranks, 0), np.nan)


def compute_median_limits(sorted_groups: SortedGroups, confidence: float) -> Limits:
    """Return the order statistics that bound each median of `sorted_groups` at `confidence`.

    They are NaN if a group has too few values.
    """
    ranks = _compute_limit_ranks(sorted_groups.sizes, confidence)
    upper_ranks = sorted_groups.sizes - 1 - ranks
    return sorted_groups.interpolate_rank(ranks), sorted_groups.interpolate_rank(upper_ranks)


def find_discrete_groups(sorted_groups: SortedGroups, confidence: float) -> BoolArray:
    """Return whether each group has ties and under 10 distinct values within its median's limits.

    Such a median moves in steps, which a linearization does not describe.
    """
    values, sizes = sorted_groups.values, sorted_groups.sizes
    is_new_value = ~np.isclose(values, np.roll(values, 1), rtol=RELATIVE_TOLERANCE, atol=0)
    dense_ranks = SortedGroups(np.cumsum(is_new_value, dtype=float), sizes)
    first_rank, last_rank = compute_median_limits(dense_ranks, confidence)
    value_counts = sizes - 2 * _compute_limit_ranks(sizes, confidence)
    return last_rank - first_rank + 1 < np.minimum(value_counts, _MIN_DISTINCT_VALUES)


def compute_winsorized_leave_one_out(
    values: FloatArray, group_indices: IntArray, sorted_groups: SortedGroups, confidence: float
) -> FloatArray:
    """Return, for each of `values`, the linearized median of its group without it.

    `sorted_groups` holds the non-NaN `values` by `group_indices`. The influence of a value is that
    on the mean trimmed at the `confidence` limits. Unlike the side of the median on which a value
    lies, it differs between two models that order the subjects in the same way.
    """
    sizes = sorted_groups.sizes
    low, high = compute_median_limits(sorted_groups, confidence)
    winsorized = np.clip(values, low[group_indices], high[group_indices])
    means = np.bincount(group_indices, np.nan_to_num(winsorized), len(sizes)) / sizes
    central_proportion = (sizes - 1 - 2 * _compute_limit_ranks(sizes, confidence)) / sizes
    divisors = central_proportion * (sizes - 1)
    changes: FloatArray = (means[group_indices] - winsorized) / divisors[group_indices]
    return sorted_groups.compute_quantile(0.5)[group_indices] + changes


def compute_sign_test_p_value(win_count: int, loss_count: int) -> float:
    """Return the one-sided probability of at most `loss_count` losses if wins are as likely."""
    return float(special.bdtr(loss_count, win_count + loss_count, 0.5))
