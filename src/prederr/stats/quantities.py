"""The per-record quantities that metrics are built from, and the domains where they are defined."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from prederr.arrays import BoolArray, FloatArray
from prederr.stats.error_columns import ErrorColumns

type RecordPredicate = Callable[[ErrorColumns], BoolArray]


@dataclass(frozen=True, eq=False)
class Domain:
    """The records for which a quantity is defined: those that satisfy `contains`, or else all."""

    contains: RecordPredicate | None = None
    # Why a record is outside the domain; used in the undefined_metric finding.
    undefined_reason: str = ""
    # The records that are outside the domain because of their prediction.
    undefined_by_prediction: Domain | None = None
    # Whether --weight applies to sums over the domain.
    is_weighted: bool = True


ALL_RECORDS = Domain()


@dataclass(frozen=True, eq=False)
class Quantity:
    """A per-record value x. As a term it denotes Σ w·x over `domain`, with case weights w."""

    compute: Callable[[ErrorColumns], FloatArray]
    domain: Domain = ALL_RECORDS


def _has_percent_error(columns: ErrorColumns) -> BoolArray:
    return ~np.isnan(columns.percent_error)


def _has_ratio(columns: ErrorColumns) -> BoolArray:
    return ~np.isnan(columns.log_ratio)


def _compute_symmetric_percent_error(columns: ErrorColumns) -> FloatArray:
    denominator = np.abs(columns.observed) + np.abs(columns.predicted)
    return np.asarray(200 * np.abs(columns.linear_error) / denominator)


# For a non-zero observation, only the prediction can make a percent error or ratio undefined.
HAS_PERCENT_ERROR = Domain(
    _has_percent_error,
    undefined_reason="the {relative_to} value is 0",
    undefined_by_prediction=Domain(
        lambda columns: ~_has_percent_error(columns) & (columns.observed != 0)
    ),
)
HAS_RATIO = Domain(
    _has_ratio,
    undefined_reason="predicted / observed is not positive",
    undefined_by_prediction=Domain(lambda columns: ~_has_ratio(columns) & (columns.observed != 0)),
)
HAS_PERCENT_ERROR_AND_TIME = Domain(
    lambda columns: _has_percent_error(columns) & ~np.isnan(columns.time),
    undefined_reason="the time is missing or the {relative_to} value is 0",
    undefined_by_prediction=HAS_PERCENT_ERROR.undefined_by_prediction,
)
NOT_BOTH_ZERO = Domain(
    lambda columns: (columns.observed != 0) | (columns.predicted != 0),
    undefined_reason="the observation and the prediction are both 0",
)
HAS_HISTORY_SCALE = Domain(
    lambda columns: columns.history_scales.mean_absolute > 0,
    undefined_reason="the subject's --history is missing, too short, or the same in every season",
)

# On --scale.
ERROR = Quantity(lambda columns: columns.error)
ABSOLUTE_ERROR = Quantity(lambda columns: columns.absolute_error)
SQUARED_ERROR = Quantity(lambda columns: columns.error**2)
SCALED_OBSERVED = Quantity(lambda columns: columns.scaled_observed)
ABSOLUTE_SCALED_OBSERVED = Quantity(lambda columns: np.abs(columns.scaled_observed))
SCALED_PREDICTED = Quantity(lambda columns: columns.scaled_predicted)
HISTORY_SCALED_ABSOLUTE_ERROR = Quantity(
    lambda columns: columns.absolute_error / columns.history_scales.mean_absolute, HAS_HISTORY_SCALE
)
HISTORY_SCALED_SQUARED_ERROR = Quantity(
    lambda columns: columns.error**2 / columns.history_scales.mean_squared, HAS_HISTORY_SCALE
)

# Always on the linear scale.
OBSERVED = Quantity(lambda columns: columns.observed)
PREDICTED = Quantity(lambda columns: columns.predicted)
ABSOLUTE_OBSERVED = Quantity(lambda columns: np.abs(columns.observed))
LINEAR_ERROR = Quantity(lambda columns: columns.linear_error)
ABSOLUTE_LINEAR_ERROR = Quantity(lambda columns: np.abs(columns.linear_error))
SQUARED_LINEAR_ERROR = Quantity(lambda columns: columns.linear_error**2)
PERCENT_ERROR = Quantity(lambda columns: columns.percent_error, HAS_PERCENT_ERROR)
ABSOLUTE_PERCENT_ERROR = Quantity(lambda columns: np.abs(columns.percent_error), HAS_PERCENT_ERROR)
SQUARED_PERCENT_ERROR = Quantity(lambda columns: columns.percent_error**2, HAS_PERCENT_ERROR)
SYMMETRIC_PERCENT_ERROR = Quantity(_compute_symmetric_percent_error, NOT_BOTH_ZERO)
LOG_RATIO = Quantity(lambda columns: columns.log_ratio, HAS_RATIO)
ABSOLUTE_LOG_RATIO = Quantity(lambda columns: np.abs(columns.log_ratio), HAS_RATIO)
TIME = Quantity(lambda columns: columns.time, HAS_PERCENT_ERROR_AND_TIME)
TIMED_PERCENT_ERROR = Quantity(ABSOLUTE_PERCENT_ERROR.compute, HAS_PERCENT_ERROR_AND_TIME)

# Sums are weighted, so the sum of this quantity is Σ w².
CASE_WEIGHT = Quantity(lambda columns: columns.weight)
