"""The regression of Passing and Bablok (1983). docs/agreement.md has the formulas."""

import math
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property

import numpy as np
lazy from scipy import special

from prederr.arrays import FloatArray, IntArray
from prederr.stats.confidence_intervals import compute_tail_probability

# Time and memory grow with the square of the record count: 8 bytes for each pair of records.
MAX_RECORDS = 10_000
# Any decimal of this many digits survives conversion to a float. Rounding to it also removes the
# rounding error of a unit conversion.
_DECIMAL_DIGITS = 15
# Residuals are compared at this fraction of the largest value.
_TIE_RESOLUTION = 1e-10
_UNDEFINED = (math.nan, math.nan)


@dataclass(frozen=True, kw_only=True)
class PassingBablokFit:
    """The line of `y` on `x`. Undefined values are NaN."""

    x: FloatArray
    y: FloatArray
    slope: float
    slope_limits: tuple[float, float]
    # In percent. None if the fit has no limits.
    confidence: float | None

    def predict_value(self, level: float) -> float:
        """Return the line's height at x = `level`, which is the intercept for 0."""
        return float(np.median(self._project_records(self.slope, level)))

    def compute_intercept_limits(self) -> tuple[float, float]:
        """Return the intercepts of the lines with the limiting slopes, in ascending order.

        These published limits assume that 0 lies outside the range of `x`: they shrink to a point
        if the data are centred on 0. Inside the range, return `compute_value_limits` at 0 instead.
        """
        if self.x.min() < 0 < self.x.max():
            return self.compute_value_limits(0)
        low, high = sorted(self._predict_at_slope_limits(0))
        return low, high

    def compute_value_limits(self, level: float) -> tuple[float, float]:
        """Return the confidence limits of `predict_value(level)`.

        Each margin combines two correlated ones: that of the median residual, from its order
        statistics, and the change in the value when the slope moves to its limit.
        """
        if self.confidence is None or math.isnan(self.slope_limits[0]):
            return _UNDEFINED
        record_count = len(self.x)
        z = -special.ndtri(compute_tail_probability(self.confidence))
        rank = round((record_count - z * math.sqrt(record_count)) / 2)
        heights = np.sort(self._project_records(self.slope, level))
        median_low, median_high = _select_ranks(heights, rank, record_count - rank + 1)
        value = self.predict_value(level)
        at_low_slope, at_high_slope = self._predict_at_slope_limits(level)
        slope_low, _, slope_high = sorted([value, at_low_slope, at_high_slope])
        correlation = self._score_correlation * float(np.sign(at_high_slope - at_low_slope))

        def combine_margins(a: float, b: float) -> float:
            return math.sqrt(max(a * a + b * b + 2 * correlation * a * b, 0))

        return (
            value - combine_margins(value - median_low, value - slope_low),
            value + combine_margins(median_high - value, slope_high - value),
        )

    @cached_property
    def _score_correlation(self) -> float:
        """The correlation between the errors of the median residual and of the slope.

        It is that of the records' contributions to them: the sign of the residual, and Kendall's
        score of the residual against x + y. It is positive if the errors grow with the values.
        """
        residuals, positions = self.y - self.slope * self.x, self.x + self.y
        # Values that are equal in decimal must be tied despite rounding error.
        resolution = _TIE_RESOLUTION * np.abs([self.x, self.y]).max()
        residuals, positions = np.rint(residuals / resolution), np.rint(positions / resolution)
        scores = [
            np.sum(np.sign(residual - residuals) * np.sign(position - positions))
            for residual, position in zip(residuals, positions, strict=True)
        ]
        signs = np.sign(residuals - np.median(residuals))
        return float(np.nan_to_num(np.corrcoef(scores, signs)[0, 1]))

    def _predict_at_slope_limits(self, level: float) -> list[float]:
        """Return the height at x = `level` of the line refitted with each of `slope_limits`."""
        return [
            float(np.median(self._project_records(slope, level))) for slope in self.slope_limits
        ]

    def _project_records(self, slope: float, level: float) -> FloatArray:
        """Return the height at x = `level` of a line with `slope` through each record."""
        return self.y - slope * (self.x - level)


def fit_passing_bablok(
    x: FloatArray, y: FloatArray, sum_ranks: IntArray, confidence: float | None
) -> PassingBablokFit:
    """Return the line of `y` on `x`, with limits at `confidence` percent unless that is None.

    `sum_ranks` is the result of `rank_sums` for the same records.
    """
    slopes, slope_count = _list_slopes(x, y, sum_ranks)
    slopes.sort()
    # Omitting the K slopes below −1 from `slopes` has shifted every rank up by K.
    slope = sum(_select_ranks(slopes, (slope_count + 1) // 2, slope_count // 2 + 1)) / 2
    slope_limits = _UNDEFINED
    if confidence:
        n = len(x)
        z = -special.ndtri(compute_tail_probability(confidence))
        rank = round((slope_count - z * math.sqrt(n * (n - 1) * (2 * n + 5) / 18)) / 2)
        slope_limits = _select_ranks(slopes, rank, slope_count - rank + 1)
    return PassingBablokFit(x=x, y=y, slope=slope, slope_limits=slope_limits, confidence=confidence)


def rank_sums(x: FloatArray, y: FloatArray, is_logarithmic: bool) -> IntArray:
    """Return each record's dense rank by `x` + `y`, or by log `x` + log `y` if `is_logarithmic`.

    The slope between two records is −1, or they are identical, exactly if their sums are equal.
    Decimal arithmetic makes 0.1 + 0.7 equal to 0.3 + 0.5, unlike floating point.
    """
    context = Context(prec=4 * _DECIMAL_DIGITS)
    combine = context.multiply if is_logarithmic else context.add
    sums = list(map(combine, _to_decimals(x), _to_decimals(y), strict=True))
    ranks = {value: rank for rank, value in enumerate(sorted(set(sums)))}
    return np.array([ranks[value] for value in sums], np.int32)


def _to_decimals(values: FloatArray) -> list[Decimal]:
    """Convert `values` to decimals of `_DECIMAL_DIGITS` significant digits."""
    return [Decimal(f"{value:.{_DECIMAL_DIGITS}g}") for value in values.tolist()]


def _list_slopes(x: FloatArray, y: FloatArray, sum_ranks: IntArray) -> tuple[FloatArray, int]:
    """Return the pairwise slopes above −1, and the count N of all slopes other than −1.

    Every vertical pair gets +∞. Giving it −∞ would raise K and every rank by 1, to no effect.
    """
    # Scaled to integers, decimal values have exact differences.
    decimals = _to_decimals(np.concatenate([x, y]))
    exponent = _DECIMAL_DIGITS - 1 - max(map(abs, decimals)).adjusted()
    scaled_x, scaled_y = np.array([float(v.scaleb(exponent)) for v in decimals]).reshape(2, -1)
    order = np.lexsort((sum_ranks, scaled_x))
    scaled_x, scaled_y, sum_ranks = scaled_x[order], scaled_y[order], sum_ranks[order]

    tie_sizes = np.bincount(sum_ranks)
    slope_count = math.comb(len(x), 2) - int((tie_sizes * (tie_sizes - 1) // 2).sum())
    slopes = np.empty(slope_count)
    filled_count = 0
    for index in range(len(x) - 1):
        later = slice(index + 1, None)
        pair_slopes = (scaled_y[later] - scaled_y[index]) / (scaled_x[later] - scaled_x[index])
        pair_slopes = pair_slopes[sum_ranks[later] > sum_ranks[index]]
        slopes[filled_count : filled_count + len(pair_slopes)] = pair_slopes
        filled_count += len(pair_slopes)
    return slopes[:filled_count], slope_count


def _select_ranks(values: FloatArray, lower_rank: int, upper_rank: int) -> tuple[float, float]:
    """Return the sorted `values` at two one-based ranks; NaN if either is invalid or infinite."""
    if 1 <= lower_rank <= upper_rank <= len(values) and math.isfinite(values[upper_rank - 1]):
        return float(values[lower_rank - 1]), float(values[upper_rank - 1])
    return _UNDEFINED
