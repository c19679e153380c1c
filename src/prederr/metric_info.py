"""Plain-data descriptions of metrics, tolerances and the sign convention."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from prederr.arrays import FloatArray
from prederr.config.options import Options

# Gates, tolerances and rankings treat numbers within this relative difference as equal.
RELATIVE_TOLERANCE = 1e-9

# error: --units on --scale. value: --units. percent_rate: percent per unit of time.
type Unit = Literal["error", "value", "percent", "percent_rate", "fold", "none"]
# How one record's error is expressed: as a difference, a percentage or a ratio.
type Basis = Literal["error", "percent", "fold"]
# signed: falls on either side of its best value. magnitude: never below it. score: never above it.
type Kind = Literal["signed", "magnitude", "score", "descriptive"]


class Tolerance(NamedTuple):
    """The limits of one --within: `absolute`, `percent` or both, or else one of the other two."""

    absolute: float | None = None
    percent: float | None = None
    fold: float | None = None
    # The δ of Guest's limits.
    guest_variability: float | None = None

    @property
    def is_fold(self) -> bool:
        """Whether it limits the ratio predicted / observed rather than the difference."""
        return self.fold is not None or self.guest_variability is not None

    def compute_allowed_difference(self, denominator: FloatArray) -> FloatArray:
        """Return the largest allowed |observed − predicted|, given the percent `denominator`."""
        return np.maximum(self.absolute or 0, denominator * ((self.percent or 0) / 100))

    def compute_allowed_fold(self, observed: FloatArray) -> FloatArray:
        """Return the largest allowed fold error at each `observed` value. Requires `is_fold`.

        Guest's limit is δ at 1, approaches 2 far from 1, and is NaN where `observed` ≤ 0.
        """
        if self.guest_variability is None:
            return np.full(np.shape(observed), self.fold, float)
        positive = np.where(observed > 0, observed, np.nan)
        ratio = np.maximum(positive, 1 / positive)
        return np.asarray((self.guest_variability + 2 * (ratio - 1)) / ratio)


@dataclass(frozen=True, kw_only=True)
class MetricInfo:
    """The names, unit and meaning of a metric, as plain data."""

    name: str
    label: str
    title: str
    formula: str
    unit: Unit
    kind: Kind
    best: float | None
    basis: Basis = "error"
    # Whether --relative-to changes it.
    uses_percent_error: bool = False
    # Whether tables have a <name>_n column with the number of records that it uses.
    has_count: bool = False
    # Whether it has no equal-subject weighting.
    record_only: bool = False
    # Whether it has no value in ranges, strata and subjects. Such a metric is also `record_only`.
    overall_only: bool = False
    is_proportion: bool = False
    is_order_statistic: bool = False
    # Whether it worsens when the observations span a narrow range, even if the errors are the same.
    depends_on_spread: bool = False
    # The --metric name that selects it together with related metrics, such as loa.
    family: str = ""
    # Set for a --within metric.
    tolerance_limits: Tolerance | None = None

    @property
    def selection_name(self) -> str:
        """The --metric name that selects it: `family`, or else `name`."""
        return self.family or self.name

    def compute_deviation(self, value: Any) -> Any:
        """Return `value` − `best`, or log(`value`) for a fold, so that ½ and 2 are equally far."""
        return np.log(value) if self.unit == "fold" else value - self.best

    def compute_distance(self, value: Any) -> Any:
        """Return the absolute deviation of `value`, a scalar or an array. Smaller is better."""
        return abs(self.compute_deviation(value))

    def is_best_value(self, value: float) -> bool:
        """Return whether `value` equals `best`, up to rounding error for a fold or a percentage."""
        tolerance = RELATIVE_TOLERANCE if self.unit in ("fold", "percent") else 0
        return bool(self.compute_distance(value) <= tolerance)


@dataclass(frozen=True)
class PrimaryMetric:
    """The metric and weighting used by the summary, ranking, largest errors and charts."""

    # record, subject, or median for the median over subjects.
    weighting: str
    metric: MetricInfo
    # The signed metric that says whether predictions are too high or too low. It has the basis of
    # `metric`, except that the bias replaces AFE if an observation is negative.
    direction: MetricInfo


def is_rounding_noise(bias: Any, mae: Any) -> Any:
    """Return whether `bias` is at most 1e-9 times `mae`, for scalars or arrays.

    Errors that cancel exactly in decimal can leave a bias near 1e-17 in floating point.
    """
    return abs(bias) <= RELATIVE_TOLERANCE * mae


@dataclass(frozen=True)
class SignConvention:
    """The order of subtraction in an error, and the text that describes it."""

    observed_first: bool

    @classmethod
    def from_options(cls, options: Options) -> SignConvention:
        return cls(options.sign == "observed-minus-predicted")

    def compute_error(self, observed: FloatArray, predicted: FloatArray) -> FloatArray:
        """Return the difference of `observed` and `predicted`, in the order of `formula`."""
        return observed - predicted if self.observed_first else predicted - observed

    @property
    def formula(self) -> str:
        return "observed − predicted" if self.observed_first else "predicted − observed"

    def describe_direction(self, bias: float) -> str:
        """Return "too low" or "too high": what the sign of `bias` says about the predictions."""
        return "too low" if (bias > 0) == self.observed_first else "too high"
