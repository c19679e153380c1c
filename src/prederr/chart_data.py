"""The data that the charts of one outcome draw, and the choice of axis ranges.

`stats.chart_data` computes it from the records, and `charts` draws it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from prederr.arrays import FloatArray, IntArray
from prederr.metric_info import Basis, MetricInfo, PrimaryMetric

# Up to this many records are drawn as dots; more are drawn as a density grid.
MAX_POINTS = 5_000
# The row limit of HTML tables. With more subjects, a tooltip must not name one that has no row.
MAX_HTML_ROWS = 2_000
# The number of bins on each axis of a density grid.
GRID_BINS = 64
# The charts by range or stratum show at most this many groups.
MAX_CHART_GROUPS = 20
# The error column for each metric basis, and each column's value for an exact prediction.
ERROR_COLUMNS: Mapping[Basis, str] = {"error": "error", "percent": "percent_error", "fold": "ratio"}
ZERO_ERROR_VALUES = {"error": 0.0, "percent_error": 0.0, "ratio": 1.0}
HISTOGRAM_RATIO = "histogram_ratio"
# The whisker ends, box edges and median of a box plot.
BOX_QUANTILES = {"p5": 0.05, "q1": 0.25, "median": 0.5, "q3": 0.75, "p95": 0.95}

_SECONDS_PER_DAY = 86_400
# `math.exp` neither underflows to 0 nor overflows between these arguments.
_MIN_LOG = -740
_MAX_LOG = 700
# A relative difference up to this size is rounding noise.
_RELATIVE_NOISE = 1e-14
# A magnitude up to this size is treated as 0.
_NEGLIGIBLE_MAGNITUDE = 1e-280


class AxisRange(NamedTuple):
    """The limits and the scale of an axis."""

    low: float
    high: float
    is_log: bool = False
    # Whether some data values are outside the limits.
    is_clipped: bool = False

    def normalize_values(self, values: FloatArray) -> FloatArray:
        """Return a new array that maps `values` to the axis scale, with `low` at 0, `high` at 1."""
        if not self.is_log:
            fractions: FloatArray = values - self.low
            fractions *= 1 / (self.high - self.low)
            return fractions
        with np.errstate(divide="ignore", invalid="ignore"):
            fractions = np.log(values)
        fractions -= math.log(self.low)
        fractions /= math.log(self.high) - math.log(self.low)
        return fractions

    def contains_value(self, value: float) -> bool:
        """Return whether `value` is within the limits, inclusive."""
        return self.low <= value <= self.high

    def compute_spaced_values(self, count: int) -> FloatArray:
        """Return `count` values from `low` to `high`, evenly spaced on the axis scale."""
        if self.is_log:
            return np.geomspace(self.low, self.high, count)
        return np.linspace(self.low, self.high, count)


class AxisPair(NamedTuple):
    """The names of two columns that are plotted against each other.

    A column is "observed", "predicted", "mean" (of those two), "time", or one of `ERROR_COLUMNS`.
    `HISTOGRAM_RATIO` is the ratio on a separate axis, which need not cover the fold limits.
    """

    x: str
    y: str


IDENTITY_AXES = AxisPair("predicted", "observed")
# In a method comparison, the comparator is on the x axis.
COMPARISON_AXES = AxisPair("observed", "predicted")
BLAND_ALTMAN_AXES = AxisPair("mean", "error")


class SubjectProfile(NamedTuple):
    """One subject's observed values and each model's predictions, sorted by time."""

    subject: str
    time: FloatArray
    observed: FloatArray
    predicted: Mapping[str, FloatArray]
    # Exceeds the length of the arrays if the series was downsampled to its local extremes.
    record_count: int


class ChartData(NamedTuple):
    """The chart inputs of one outcome. Its size is bounded for any number of records or models."""

    # By column. All models share them, so that their panels are comparable.
    axis_ranges: Mapping[str, AxisRange]
    # For each axis pair and detailed model, the record counts indexed by [x bin, y bin].
    grids: Mapping[AxisPair, Mapping[str, IntArray]]
    # All records of each detailed model, with the columns of `OutcomeStatistics.largest_errors`.
    # None if there are more than `MAX_POINTS` records.
    points: pl.DataFrame | None
    # The key of `grids` whose y bins are the bars of the histogram.
    histogram_axes: AxisPair
    histogram_bar_count: int
    # Unweighted quantiles of the errors on the basis of the primary metric. The columns are model,
    # scope, by, group_index and the `BOX_QUANTILES`.
    boxes: pl.DataFrame
    # Whether `boxes` was computed from a sample of the records.
    are_boxes_sampled: bool
    # The subjects with the worst primary metric under the first detailed model, worst first.
    profiles: Sequence[SubjectProfile]


def select_reference_metrics(
    metrics: Sequence[MetricInfo], primary: PrimaryMetric, error_column: str
) -> list[MetricInfo]:
    """Return those of `metrics` that are drawn as reference lines on the `error_column` axis.

    These are the bias, the signed counterpart of `primary`, and the limits of agreement.
    """
    return [
        metric
        for metric in metrics
        if metric.name in ("bias", primary.direction.name) or metric.family == "loa"
        if ERROR_COLUMNS[metric.basis] == error_column
    ]


def list_fold_limits(metrics: Sequence[MetricInfo]) -> list[float]:
    """Return the fold errors at which a ratio plot has lines: those of --within, or else 2."""
    tolerances = (metric.tolerance_limits for metric in metrics)
    return [limits.fold for limits in tolerances if limits and limits.fold] or [2]


def fit_axis_range(
    values: ArrayLike = (),
    *,
    sample: ArrayLike = (),
    required: ArrayLike = (),
    is_log: bool | None = False,
    is_datetime: bool = False,
) -> AxisRange:
    """Return an axis range that covers the finite `values`, `sample` and `required`, with margins.

    If `sample` has a few extreme outliers, the range is clipped to the rest of it, but always
    covers `required`. The axis is logarithmic if all values are positive and `is_log` is true, or
    is None and they span a factor of 100. `is_datetime` means that the values are epoch seconds.
    """
    sample_values = np.asarray(sample, float)
    sample_values = sample_values[np.isfinite(sample_values)]
    required_values = np.asarray(required, float)
    all_values = np.concatenate([sample_values, np.asarray(values, float), required_values])
    all_values = all_values[np.isfinite(all_values)]
    if not all_values.size:
        all_values = np.zeros(1)
    extremes = np.array([all_values.min(), all_values.max()])
    if extremes[0] <= 0:
        is_log = False
    elif is_log is None:
        is_log = bool(extremes[1] >= 100 * extremes[0])
    if is_log:
        sample_values = np.log(sample_values)
        required_values = np.log(required_values)
        extremes = np.log(extremes)

    minimum, maximum = extremes
    low, high = _exclude_outliers(sample_values, minimum, maximum)
    low = min([low, *required_values])
    high = max([high, *required_values])
    is_clipped = bool(low > minimum or high < maximum)
    # Clipped values are drawn on the edge; a wider margin separates them from the others.
    margin = (high - low) * (0.12 if is_clipped else 0.05)
    if margin <= max(abs(high), 1 if is_log else _NEGLIGIBLE_MAGNITUDE) * _RELATIVE_NOISE:
        margin = _choose_single_value_margin(high, is_log, is_datetime)
    low -= margin
    high += margin
    if is_log:
        low, high = math.exp(max(low, _MIN_LOG)), math.exp(min(high, _MAX_LOG))
    return AxisRange(float(low), float(high), is_log, is_clipped)


def _choose_single_value_margin(value: float, is_log: bool, is_datetime: bool) -> float:
    """Return the margin on each side of an axis whose data all equal `value`."""
    if is_datetime:
        return _SECONDS_PER_DAY
    if is_log:
        return 0.5
    return abs(value) * 0.1 if abs(value) > _NEGLIGIBLE_MAGNITUDE else 1


def _exclude_outliers(sample: FloatArray, low: float, high: float) -> tuple[float, float]:
    """Return the range of the inliers of `sample` if under a quarter of `low` to `high`.

    Otherwise return `low` and `high`. An inlier is within 3 widths of the central 96% of `sample`.
    """
    if len(sample) < 8:
        return low, high
    sorted_values = np.sort(sample)
    tail_count = max(2, len(sample) // 50)
    central_low, central_high = sorted_values[[tail_count, -1 - tail_count]]
    max_distance = 3 * (central_high - central_low)
    is_inlier = sorted_values >= central_low - max_distance
    is_inlier &= sorted_values <= central_high + max_distance
    inliers = sorted_values[is_inlier]
    if max_distance > 0 and high - low > 4 * (inliers[-1] - inliers[0]):
        return inliers[0], inliers[-1]
    return low, high
