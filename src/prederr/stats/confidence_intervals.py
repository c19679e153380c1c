"""Confidence limits from the delete-one-subject jackknife. docs/methods.md has the formulas."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.stats.quantiles import SortedGroups

type Limits = tuple[FloatArray, FloatArray]
_MAX_PROPORTION_SKEWNESS = 3


class IntervalName(StrEnum):
    """The method of a confidence interval, as a report names it."""

    JACKKNIFE = "jackknife"
    JACKKNIFE_WILSON = "Wilson with jackknife variance"
    KAPPA_WILSON = "Wilson interval of the agreement, rescaled to κ"
    WOODRUFF = "Woodruff with jackknife variance"
    ORDER_STATISTICS = "order statistics of the subjects' values"
    STUDENT = "Student's t"
    CHI_SQUARE = "χ²"
    NONCENTRAL_T = "noncentral t"
    CLOPPER_PEARSON = "Clopper–Pearson"
    CLUSTERED_WILSON = "clustered Wilson with continuity correction"
    PASSING_BABLOK = "Passing–Bablok ranks"


def compute_tail_probability(confidence: float) -> float:
    """Return α/2, the probability beyond each limit of an interval at `confidence` percent."""
    return (100 - confidence) / 200


class LogScale(NamedTuple):
    """A scale on which an interval is built: the logarithm of `to_magnitude(estimate)`.

    The magnitude is positive and grows with the errors. `from_magnitude` is the inverse function.
    """

    to_magnitude: Callable[[FloatArray], FloatArray]
    from_magnitude: Callable[[FloatArray], FloatArray]


def _compute_fisher_ratio(correlation: FloatArray) -> FloatArray:
    """Return exp(−2z) for Fisher's z of `correlation`. The function is its own inverse."""
    return (1 - correlation) / (1 + correlation)


LOG = LogScale(np.asarray, np.asarray)
LOG_LOG = LogScale(np.log, np.exp)
LOG_OF_COMPLEMENT = LogScale(lambda value: 1 - value, lambda magnitude: 1 - magnitude)
FISHER = LogScale(_compute_fisher_ratio, _compute_fisher_ratio)
FISHER_OF_ROOT = LogScale(
    lambda value: _compute_fisher_ratio(np.sqrt(value)),
    lambda magnitude: np.maximum(_compute_fisher_ratio(magnitude), 0) ** 2,
)


class Skew(NamedTuple):
    """The skewness coefficient k that widens each side of an interval, on the interval's scale."""

    down: float | FloatArray = 0.0
    up: float | FloatArray = 0.0


class IntervalMethod(NamedTuple):
    """The interval parameters of a metric, calibrated with benchmarks/interval_coverage.py."""

    # None for the metric's own scale.
    scale: LogScale | None = None
    record_skew: Skew = Skew()
    subject_skew: Skew = Skew()
    # The k of a record-weighted difference between models, on the side away from zero.
    paired_skew: float = 0.0


SYMMETRIC = IntervalMethod()
MEAN_MAGNITUDE = IntervalMethod(scale=LOG, record_skew=Skew(up=1), subject_skew=Skew(up=1))
ROOT_MEAN_SQUARE = MEAN_MAGNITUDE._replace(record_skew=Skew(up=3), paired_skew=1)


@dataclass(frozen=True, kw_only=True)
class Jackknife:
    """The delete-one jackknife for all groups at once.

    A cell is one subject's records within one group. In the methods, `estimate` has one entry per
    group, and `leave_one_out` has one per cell: the estimate of the cell's group without that cell.
    """

    # The group of each cell.
    group_indices: IntArray
    group_count: int
    # The weight of each cell in its group's estimate; 0 if the estimate does not use the cell.
    weights: FloatArray
    # In percent.
    confidence: float

    def _sum_by_group(self, values: FloatArray | BoolArray) -> FloatArray:
        return np.bincount(self.group_indices, values, self.group_count).astype(float, copy=False)

    @cached_property
    def subject_counts(self) -> FloatArray:
        """The number of subjects S that each group's estimate uses."""
        return self._sum_by_group(self.weights > 0)

    @cached_property
    def effective_subject_counts(self) -> FloatArray:
        """Kish's effective sample size S* = (Σw)² / Σw² of each group."""
        return self._sum_by_group(self.weights) ** 2 / self._sum_by_group(self.weights**2)

    def compute_standard_error(self, estimate: FloatArray, leave_one_out: FloatArray) -> FloatArray:
        """Return √((S − 1)/S · Σ (θ₍ᵢ₎ − mean θ₍ᵢ₎)²) for θ₍ᵢ₎ = `leave_one_out`; NaN if S < 2."""
        counts = self.subject_counts
        changes = np.where(self.weights > 0, leave_one_out - estimate[self.group_indices], 0)
        squares = self._sum_by_group(changes * changes) - self._sum_by_group(changes) ** 2 / counts
        variance = np.maximum(squares, 0) * (counts - 1) / counts
        return np.where(counts > 1, np.sqrt(variance), np.nan)

    def compute_multipliers(self, skew: Skew) -> Limits:
        """Return the lower and upper standard error multipliers, t + k (2z² + 1) / (6 √S*).

        k comes from `skew`. Its term is the first-order skewness correction of a studentized mean.
        """
        effective_counts = self.effective_subject_counts
        tail = compute_tail_probability(self.confidence)
        degrees_of_freedom = np.maximum(np.rint(np.nan_to_num(effective_counts)) - 1, 1)
        t = -special.stdtrit(degrees_of_freedom, tail)
        z = -special.ndtri(tail)
        correction = (2 * z**2 + 1) / (6 * np.sqrt(effective_counts))
        return t + skew.down * correction, t + skew.up * correction

    def compute_limits(
        self, estimate: FloatArray, leave_one_out: FloatArray, scale: LogScale | None, skew: Skew
    ) -> Limits:
        """Return the confidence limits of `estimate`, built on `scale` and widened by `skew`."""
        down, up = self.compute_multipliers(skew)
        if scale is None:
            standard_error = self.compute_standard_error(estimate, leave_one_out)
            return estimate - down * standard_error, estimate + up * standard_error
        magnitude, cell_magnitudes = scale.to_magnitude(estimate), scale.to_magnitude(leave_one_out)
        standard_error = self.compute_standard_error(np.log(magnitude), np.log(cell_magnitudes))
        if not np.isfinite(standard_error).all():
            # Deleting a subject that has all the error gives log(0), so use the delta method.
            linear_error = self.compute_standard_error(magnitude, cell_magnitudes)
            relative_error = np.where(magnitude == 0, linear_error, linear_error / magnitude)
            standard_error = np.where(np.isfinite(standard_error), standard_error, relative_error)
        first = scale.from_magnitude(magnitude * np.exp(-down * standard_error))
        second = scale.from_magnitude(magnitude * np.exp(up * standard_error))
        return np.minimum(first, second), np.maximum(first, second)

    def compute_proportion_limits(
        self, percent: FloatArray, leave_one_out: FloatArray, max_sample_size: FloatArray
    ) -> Limits:
        """Return Wilson limits of `percent`, for the sample size implied by its standard error.

        That size is capped at `max_sample_size`, which is also the size used at 0% and 100%.
        """
        proportion = percent / 100
        variance = proportion * (1 - proportion)
        standard_error = self.compute_standard_error(percent, leave_one_out) / 100
        capped_size = np.fmin(variance / standard_error**2, max_sample_size)
        sample_size = np.where(variance > 0, capped_size, max_sample_size)
        sample_size = np.where(np.isnan(standard_error), np.nan, sample_size)

        skewness = np.abs(2 * proportion - 1) / np.sqrt(variance)
        skewness = np.minimum(skewness, _MAX_PROPORTION_SKEWNESS)
        skew_towards_half = Skew(
            down=np.where(proportion > 0.5, skewness, 0), up=np.where(proportion < 0.5, skewness, 0)
        )
        down, up = self.compute_multipliers(skew_towards_half)
        low = np.clip(compute_wilson_limit(proportion, sample_size, -down), 0, proportion)
        high = np.clip(compute_wilson_limit(proportion, sample_size, up), proportion, 1)
        return 100 * low, 100 * high

    def compute_quantile_limits(
        self,
        values: FloatArray,
        cell_indices: IntArray,
        sorted_groups: SortedGroups,
        probability: float,
        skew: Skew,
    ) -> tuple[Limits, FloatArray]:
        """Return Woodruff's (1952) limits of the `probability` quantile, and its `leave_one_out`.

        `values` and `cell_indices` have one entry per record, and `sorted_groups` holds the same
        values by group. The jackknife's weights must be the cells' record counts. The limits of the
        proportion of records below the quantile are mapped back through the sample quantiles.
        """
        groups = self.group_indices
        quantile = sorted_groups.compute_quantile(probability)
        # 1 for a record below the quantile, and ½ for a tie.
        is_below = (np.sign(quantile[groups[cell_indices]] - values) + 1) / 2
        cell_below = np.bincount(cell_indices, is_below, len(groups)).astype(float, copy=False)
        group_below = self._sum_by_group(cell_below)
        proportion = group_below / sorted_groups.sizes
        remaining_counts = sorted_groups.sizes[groups] - self.weights
        leave_one_out = (group_below[groups] - cell_below) / remaining_counts

        standard_error = self.compute_standard_error(proportion, leave_one_out)
        down, up = self.compute_multipliers(skew)
        low_probability = np.maximum(probability - down * standard_error, 0)
        high_probability = np.minimum(probability + up * standard_error, 1)
        low = sorted_groups.compute_quantile(low_probability)
        high = sorted_groups.compute_quantile(high_probability)
        # Linearizing the quantile function avoids sorting again without each subject.
        slope = np.where(standard_error > 0, (high - low) / (high_probability - low_probability), 0)
        return (low, high), quantile[groups] - slope[groups] * (leave_one_out - proportion[groups])


def compute_wilson_limit(
    proportion: FloatArray, sample_size: FloatArray, multiplier: FloatArray
) -> FloatArray:
    """Return the Wilson (1927) score limit of `proportion` at `multiplier` standard errors.

    A negative `multiplier` gives the lower limit, and a positive one the upper limit.
    """
    shrinkage = multiplier**2 / sample_size
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    margin = np.sqrt(proportion * (1 - proportion) * shrinkage + shrinkage**2 / 4) / (1 + shrinkage)
    return center + np.sign(multiplier) * margin
