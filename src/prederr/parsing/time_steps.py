"""Find the regular time step of a set of series, and count the steps between their times."""

from collections.abc import Iterator

import numpy as np

from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.parsing.datetimes import SECONDS_PER_DAY

# The deviation from a whole number of steps that is allowed, for rounded or jittered times.
_STEP_TOLERANCE = 0.05
# The shortest interval between two values of a monthly series, such as last business days.
_MIN_MONTHLY_DAYS = 25


class IrregularTimesError(Exception):
    """The time at `index` is not a whole number of steps after the previous one."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.index = index


def count_time_steps(
    times: FloatArray, local_seconds: FloatArray | None, has_previous: BoolArray
) -> IntArray:
    """Return the number of steps from the previous time to each of `times`; over 1 at a gap.

    `times` are series, each strictly increasing, and `has_previous` is false at the start of each.
    All share one step: the median interval. For dates, `local_seconds` gives the local times, and
    the step may also be in local time, calendar months or business days, whichever leaves the
    fewest gaps. Raise `IrregularTimesError` if no such step divides every interval.
    """
    single_steps = np.broadcast_to(1, len(times))
    if not has_previous.any():
        return single_steps
    candidates = []
    irregular_indices = []
    for axis in _iter_time_axes(times, local_seconds, has_previous):
        intervals = np.diff(axis)[has_previous[1:]]
        if 0 < intervals.min() == intervals.max() < np.inf:
            return single_steps
        ratios = intervals / np.quantile(intervals, 0.5, method="lower")
        counts = np.rint(ratios)
        is_regular = (np.abs(ratios - counts) <= _STEP_TOLERANCE) & (counts >= 1)
        if not is_regular.all():
            irregular_indices.append(int(np.flatnonzero(has_previous)[is_regular.argmin()]))
            continue
        if counts.max() == 1:
            return single_steps
        candidates.append(counts)
    if not candidates:
        raise IrregularTimesError(irregular_indices[0])
    # Among equals, prefer the later axis: a gap of 30 days can be shorter than a month.
    step_counts = single_steps.copy()
    step_counts[has_previous] = min(reversed(candidates), key=lambda c: np.count_nonzero(c > 1))
    return step_counts


def _iter_time_axes(
    times: FloatArray, local_seconds: FloatArray | None, has_previous: BoolArray
) -> Iterator[np.ndarray]:
    """Yield `times` in each unit that may be regular."""
    yield times
    if local_seconds is None:
        return
    if np.ptp(local_seconds - times) > 0:
        yield local_seconds
    days = (local_seconds // SECONDS_PER_DAY).astype(np.int64).view("datetime64[D]")
    min_day_count = np.diff(days.view(np.int64))[has_previous[1:]].min()
    if min_day_count >= _MIN_MONTHLY_DAYS:
        yield days.astype("datetime64[M]").view(np.int64)
    elif min_day_count == 1 and np.is_busday(days).all():
        yield np.busday_count(days.min(), days)
