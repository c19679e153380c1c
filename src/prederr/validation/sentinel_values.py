"""Detect sentinel values, such as -9999, that encode "missing". docs/input.md states the rule."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from prederr.arrays import FloatArray
from prederr.dataset.record_batch import RecordBatch, Trait, get_roles

_INTEGER_LIMITS = (32767, 32768, 65535, 2147483647, 2147483648, 4294967295)
# netCDF's default fill value, and the largest 32-bit float.
_FILL_VALUES = (9.969209968386869e36, 3.4028234663852886e38)
# Covers a fill value that is printed with two or more digits.
_FILL_TOLERANCE = 0.004
# Matches the output of `_format_scientific`.
_SENTINEL_PATTERN = re.compile(
    r"-?9\.9{2,}e\+(0[2-9]|[1-9]\d+)"  # three or more nines, from 999
    r"|-9\.9+e\+01|-9\.99+e\+00"  # -99, -99.9 and -9.99
    r"|-?9\.9*e\+[1-9]\d+"  # any nines, from 9e10
    r"|-9\.9925e\+02|-8\.88+e\+0[2-9]|-7\.77+e\+0[2-9]"  # -999.25, -888 and -777
    r"|-?1\.e\+(20|3\d)"  # fill values of gridded data
)
# A candidate is an outlier if it exceeds every other value of its sign by this factor.
_OUTLIER_FACTOR = 2
# A candidate that may be a price needs this factor instead, unless it occurs repeatedly.
_PRICE_OUTLIER_FACTOR = 10
_MIN_REPEATED_COUNT = 3


class ValueRange(NamedTuple):
    """The range of the used values of one column, without the sentinel candidates at its ends."""

    # If the column has only candidates, `low` is above `high`.
    low: float = np.inf
    high: float = -np.inf
    # Each candidate value, with the numbers of the first `_MIN_REPEATED_COUNT` rows that hold it.
    candidates: Mapping[float, list[int]] = frozendict()

    def merge_later(self, later: ValueRange) -> ValueRange:
        """Return the union with the range `later`, whose rows follow these in the input."""
        candidates = dict(self.candidates)
        for value, rows in later.candidates.items():
            candidates[value] = sorted({*candidates.get(value, ()), *rows})[:_MIN_REPEATED_COUNT]
        return ValueRange(min(self.low, later.low), max(self.high, later.high), candidates)

    def get_extent(self, candidate: float) -> float:
        """Return the largest magnitude among the values with the sign of `candidate`, or 0."""
        return max(self.high if candidate > 0 else -self.low, 0)


# By role, and by column index within the role.
type ValueRanges = dict[tuple[str, int], ValueRange]


class Sentinel(NamedTuple):
    """The first occurrence of a sentinel value."""

    role: str
    column_index: int
    value: float
    row_number: int


def compute_value_ranges(batch: RecordBatch) -> ValueRanges:
    """Return the range of each measured column of `batch`."""
    return {
        (role, index): _compute_range(column, batch, index)
        for role, index, column in batch.iter_columns(Trait.MEASURED)
        if len(column)
    }


def _compute_range(column: FloatArray, batch: RecordBatch, model_index: int) -> ValueRange:
    """Return the range of `column`, after removing sentinel candidates from both of its ends.

    Their row numbers are those of the model with index `model_index` in `batch`.
    """
    candidates: dict[float, list[int]] = {}
    remaining = column
    while True:
        low = float(remaining.min(initial=np.inf))
        high = float(remaining.max(initial=-np.inf))
        extremes = [value for value in (low, high) if _is_conventional_sentinel(value)]
        if not extremes:
            return ValueRange(low, high, candidates)
        for value in extremes:
            rows = batch.get_row_numbers(model_index)[column == value]
            candidates[value] = rows[:_MIN_REPEATED_COUNT].tolist()
            remaining = remaining[remaining != value]


def _is_conventional_sentinel(value: float) -> bool:
    """Return whether `value` is commonly used to encode a missing value."""
    magnitude = abs(value)
    if magnitude in _INTEGER_LIMITS:
        return True
    if any(abs(magnitude / fill_value - 1) < _FILL_TOLERANCE for fill_value in _FILL_VALUES):
        return True
    # A value that was stored as a 32-bit float keeps six digits.
    digit_counts = (15, 6) if magnitude > 1e15 or float(np.float32(value)) == value else (15,)
    return any(_SENTINEL_PATTERN.fullmatch(_format_scientific(value, n)) for n in digit_counts)


def _format_scientific(value: float, digit_count: int) -> str:
    """Return `value` with at most `digit_count` digits, such as 9.99e+02 or 1.e+20."""
    return re.sub(r"0*e", "e", f"{value:.{digit_count - 1}e}")


def find_sentinel(value_ranges: ValueRanges) -> Sentinel | None:
    """Return the first candidate in `value_ranges` that is implausible as a real value."""
    predictions = [
        value_range
        for (role, _), value_range in value_ranges.items()
        if role in get_roles(Trait.PREDICTION)
    ]
    for (role, index), value_range in value_ranges.items():
        # A real extreme observation has predictions of a similar size, and vice versa.
        counterparts = []
        if role == "observed":
            counterparts = predictions
        elif role in get_roles(Trait.PREDICTION):
            counterparts = [value_ranges["observed", 0]]
        for value, row_numbers in value_range.candidates.items():
            if _is_implausible(value, value_range, counterparts):
                return Sentinel(role, index, value, row_numbers[0])
    return None


def _is_implausible(
    candidate: float, value_range: ValueRange, counterparts: Sequence[ValueRange]
) -> bool:
    """Return whether `candidate` is an outlier, the only negative value, or the only value."""
    # 999, 9,990 and 999,000 are common prices, and -9.99 is a refund.
    may_be_price = -10 < candidate < 1000 or (0 < candidate < 1e9 and candidate % 10 == 0)
    is_repeated = len(value_range.candidates[candidate]) >= _MIN_REPEATED_COUNT
    factor = _PRICE_OUTLIER_FACTOR if may_be_price and not is_repeated else _OUTLIER_FACTOR
    counterpart_extent = min((other.get_extent(candidate) for other in counterparts), default=0)
    extent = max(value_range.get_extent(candidate), counterpart_extent)
    is_only_negative = candidate < 0 <= value_range.low
    is_only_value = value_range.low > value_range.high and len(value_range.candidates) == 1
    return abs(candidate) >= factor * extent or (
        (is_only_negative or is_only_value) and not may_be_price
    )
