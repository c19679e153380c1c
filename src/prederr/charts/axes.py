"""Choose and format the ticks of linear, logarithmic and date axes."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from prederr.chart_data import AxisRange

# For each numpy datetime unit: its length in seconds, and the candidate tick steps.
_DATE_UNITS = (
    ("s", 1, (1, 5, 15, 30)),
    ("m", 60, (1, 5, 15, 30)),
    ("h", 3_600, (1, 3, 6, 12)),
    ("D", 86_400, (1, 2, 4, 7, 14)),
    ("M", 2_629_800, (1, 2, 3, 6)),
    ("Y", 31_557_600, (1, 2, 5, 10, 50, 100, 1_000, 10_000)),
)
# A logarithmic axis with high / low up to this ratio gets linearly spaced ticks.
_MAX_LINEAR_TICK_RATIO = 8
# Labels up to this length, such as 1,000,000, never use scientific notation.
_MAX_PLAIN_LABEL_LENGTH = 9
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Tick(NamedTuple):
    """A labeled value on an axis. On an x axis, `label` may have several lines."""

    value: float
    label: str


class Axis(NamedTuple):
    """The range, title and value type of one axis."""

    limits: AxisRange
    title: str
    # Whether the values are seconds since the Unix epoch.
    is_datetime: bool = False
    is_integer: bool = False
    # If not empty, ticks are chosen from these, which are in ascending order.
    levels: Sequence[Tick] = ()

    @property
    def label(self) -> str:
        """The title, with a suffix if the axis is logarithmic."""
        return f"{self.title}, log scale" if self.limits.is_log else self.title

    def compute_ticks(self, target_count: int) -> list[Tick]:
        """Return about `target_count` ticks, or fewer, at round values within the limits."""
        limits = self.limits
        if self.levels:
            return _select_spaced_ticks(self.levels, (limits.high - limits.low) / target_count)
        if self.is_datetime:
            ticks = _compute_date_ticks(limits, target_count)
            return [tick for tick in ticks if limits.contains_value(tick.value)]
        has_log_ticks = limits.is_log and limits.high > _MAX_LINEAR_TICK_RATIO * limits.low
        if has_log_ticks:
            values = _compute_log_tick_values(limits, target_count)
        else:
            values = _compute_linear_tick_values(limits, target_count, self.is_integer)
        values = [value for value in values if limits.contains_value(float(value))]
        labels = _format_tick_labels(values, has_log_ticks)
        return [Tick(float(value), label) for value, label in zip(values, labels, strict=True)]


def _select_spaced_ticks(candidates: Sequence[Tick], min_distance: float) -> list[Tick]:
    """Return the first of `candidates`, and each that is `min_distance` past the last selected."""
    ticks = [candidates[0]]
    for tick in candidates[1:]:
        if tick.value - ticks[-1].value >= min_distance:
            ticks.append(tick)
    return ticks


def _compute_linear_tick_values(
    limits: AxisRange, target_count: int, is_integer: bool
) -> list[Decimal]:
    """Return the multiples within `limits` of a step of 1, 2 or 5 times a power of 10.

    The step is the smallest that gives at most `target_count` intervals. As decimals, all values
    have the precision of the step.
    """
    min_step = Decimal(limits.high - limits.low) / target_count
    power = Decimal(1).scaleb(min_step.adjusted())
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= min_step).normalize()
    if is_integer:
        step = max(step, Decimal(1))
    first_index = math.ceil(Decimal(limits.low) / step)
    last_index = math.floor(Decimal(limits.high) / step)
    return [index * step for index in range(first_index, last_index + 1)]


def _compute_log_tick_values(limits: AxisRange, target_count: int) -> list[Decimal]:
    """Return powers of 10 that cover `limits`, with multiples if `target_count` allows them."""
    log_low = math.log10(limits.low)
    log_high = math.log10(limits.high)
    ticks_per_decade = target_count / (log_high - log_low)
    multiples: tuple[int, ...] = (1,)
    if ticks_per_decade >= 3:
        multiples = (1, 2, 5)
    elif ticks_per_decade >= 1.8:
        multiples = (1, 3)
    step = math.ceil(1 / ticks_per_decade)
    exponents = range(math.floor(log_low / step) * step, math.ceil(log_high) + 1, step)
    return [Decimal(multiple).scaleb(exponent) for exponent in exponents for multiple in multiples]


def _format_tick_labels(values: list[Decimal], is_log: bool) -> list[str]:
    """Format all `values` in plain notation, or in scientific notation if plain is too long.

    The labels share one exponent unless `is_log` is true.
    """
    labels = [f"{value:,f}" for value in values]
    max_length = max(map(len, labels), default=0)
    if max_length > _MAX_PLAIN_LABEL_LENGTH:
        if is_log:
            scientific_labels = [
                _format_scientific(value, value.adjusted()).removeprefix("1×") for value in values
            ]
        else:
            exponent = max((value.adjusted() for value in values if value), default=0)
            scientific_labels = [_format_scientific(value, exponent) for value in values]
        if max(map(len, scientific_labels)) < max_length:
            labels = scientific_labels
    return [label.replace("-", "−") for label in labels]


def _format_scientific(value: Decimal, exponent: int) -> str:
    """Format `value` as a multiple of 10 to the power `exponent`, such as 1.5×10⁶."""
    if not value:
        return "0"
    return f"{value.scaleb(-exponent):f}×10{str(exponent).translate(_SUPERSCRIPTS)}"


def _compute_date_ticks(limits: AxisRange, target_count: int) -> list[Tick]:
    """Return ticks at the smallest calendar step that covers `limits` in `target_count` steps."""
    candidates = [
        (unit, step, step * seconds) for unit, seconds, steps in _DATE_UNITS for step in steps
    ]
    min_step_seconds = (limits.high - limits.low) / target_count
    unit, step, _ = next(
        (candidate for candidate in candidates if candidate[2] >= min_step_seconds), candidates[-1]
    )
    bounds = np.array([limits.low, limits.high]).astype("M8[s]")
    first, last = bounds.astype(f"M8[{unit}]").astype(int)
    times = np.arange(first // step * step, last + 1, step).astype(f"M8[{unit}]")
    labels = np.datetime_as_string(times.astype("M8[m]") if unit == "h" else times).tolist()
    if unit in "smh":
        # Omit the year to leave space for the time of day.
        labels = [label[5:].replace("T", " ") for label in labels]
    values = times.astype("M8[s]").astype(float).tolist()
    return [Tick(value, label) for value, label in zip(values, labels, strict=True)]
