"""Metrics that are the percentage of records satisfying a predicate: tolerances and coverage."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from prederr.arrays import BoolArray, FloatArray
from prederr.binning import CONVERSION_TOLERANCE
from prederr.config import converters
from prederr.errors import PrederrError
from prederr.formatting import format_exact, quote_value
from prederr.metric_info import RELATIVE_TOLERANCE, Tolerance
from prederr.stats import quantities as q
from prederr.stats.confidence_intervals import SYMMETRIC
from prederr.stats.error_columns import ErrorColumns
from prederr.stats.metric import Metric, use_sums
from prederr.stats.sufficient_statistics import SufficientStatistics

# Widens a tolerance so that a value on its boundary is inside despite rounding error.
_BOUNDARY_FACTOR = 1 + RELATIVE_TOLERANCE


def make_proportion_metric(
    predicate: q.RecordPredicate, condition: str, latent_quantity: q.Quantity, **info: Any
) -> Metric:
    """Return the metric for the percentage of records that satisfy `predicate`.

    `condition` is the predicate as text, and `latent_quantity` the continuous value that it
    thresholds. `info` holds the remaining fields of `Metric`.
    """
    indicator = q.Quantity(lambda columns: predicate(columns).astype(float))

    @use_sums(indicator)
    def compute_percentage(sums: SufficientStatistics) -> FloatArray:
        return np.minimum(100 * sums.get_sum(indicator) / sums.get_weight(), 100)

    # The analysis of variance of the latent quantity counts records, ignoring --weight.
    domain = replace(latent_quantity.domain, is_weighted=False, undefined_by_prediction=None)
    return Metric(
        formula=f"100 × proportion({condition})",
        unit="percent",
        statistic=compute_percentage,
        interval=SYMMETRIC,
        latent_quantity=replace(latent_quantity, domain=domain),
        **info,
    )


def make_tolerance_metric(text: str) -> Metric:
    """Return the metric for the --within value `text`. Raise `PrederrError` if it is invalid."""
    try:
        tolerance = _parse_tolerance(text)
    except ValueError:
        message = f"Invalid tolerance {quote_value(text)}."
        hint = (
            "Give a difference in --units (15), a percentage (20%), the larger of both (15,15%),"
            " a fold error of at least 1 (2x), or Guest's limits (guest, or guest:1.25 with δ ≥ 1)."
        )
        raise PrederrError(message, hint, option="within") from None
    suffix, description, condition = _describe_tolerance(tolerance)
    return make_proportion_metric(
        partial(_is_within_tolerance, tolerance),
        condition,
        _select_latent_quantity(tolerance),
        name=f"within_{suffix}",
        label=f"Within {description}",
        title=f"records within {description}",
        kind="score",
        best=100,
        basis="fold" if tolerance.is_fold else "percent" if tolerance.percent else "error",
        uses_percent_error=tolerance.percent is not None,
        tolerance_limits=tolerance,
    )


def _parse_tolerance(text: str) -> Tolerance:
    """Parse the --within value `text`. Raise `ValueError` if it is invalid."""
    normalized = text.lower().replace(" ", "").replace("×", "x")
    if normalized.startswith("guest"):
        variability = converters.parse_number(normalized.removeprefix("guest").lstrip(":_") or "1")
        if variability < 1:
            raise ValueError(text)
        return Tolerance(guest_variability=variability)
    limits: dict[str, float] = {}
    for part in normalized.split(","):
        symbol = part[-1] if part.endswith(("%", "x")) else ""
        limit = converters.parse_number(part.removesuffix(symbol))
        if symbol in limits or limit < 0:
            raise ValueError(part)
        limits[symbol] = limit
    if "x" in limits and (len(limits) > 1 or limits["x"] < 1):
        raise ValueError(text)
    return Tolerance(absolute=limits.get(""), percent=limits.get("%"), fold=limits.get("x"))


def _describe_tolerance(tolerance: Tolerance) -> tuple[str, str, str]:
    """Return the metric name suffix, the label text and the condition text of `tolerance`."""
    if tolerance.guest_variability is not None:
        delta = format_exact(tolerance.guest_variability)
        condition = (
            f"1/L ≤ predicted / observed ≤ L, with L = ({delta} + 2(R − 1))/R"
            " and R = max(observed, 1/observed)"
        )
        if tolerance.guest_variability == 1:
            return "guest", "Guest limits", condition
        return f"guest_{delta}", f"Guest limits (δ {delta})", condition
    if tolerance.fold is not None:
        fold = format_exact(tolerance.fold)
        return f"{fold}x", f"{fold}x", f"1/{fold} ≤ predicted / observed ≤ {fold}"
    limits, conditions = [], []
    if tolerance.absolute is not None:
        limits.append(format_exact(tolerance.absolute))
        conditions.append(f"|observed − predicted| ≤ {format_exact(tolerance.absolute)}")
    if tolerance.percent is not None:
        limits.append(f"{format_exact(tolerance.percent)}%")
        conditions.append(f"|pe| ≤ {format_exact(tolerance.percent)}")
    return "_or_".join(limits).replace("%", "pct"), " or ".join(limits), " or ".join(conditions)


def _is_within_tolerance(tolerance: Tolerance, columns: ErrorColumns) -> BoolArray:
    """Return whether each record of `columns` is within `tolerance`, boundary included."""
    if not tolerance.is_fold:
        max_difference = tolerance.compute_allowed_difference(columns.denominator)
        return np.asarray(np.abs(columns.linear_error) <= max_difference * _BOUNDARY_FACTOR)
    max_fold = tolerance.compute_allowed_fold(columns.observed)
    is_within = np.abs(columns.log_ratio) <= np.log10(max_fold * _BOUNDARY_FACTOR)
    # An exact prediction of 0 has no ratio, but is within any fold limit that is defined.
    return np.asarray(is_within | ((columns.linear_error == 0) & ~np.isnan(max_fold)))


def _select_latent_quantity(tolerance: Tolerance) -> q.Quantity:
    """Return the error magnitude that `tolerance` thresholds."""
    if tolerance.is_fold:
        return q.ABSOLUTE_LOG_RATIO
    if tolerance.absolute and tolerance.percent:
        return q.Quantity(
            lambda columns: (
                np.abs(columns.linear_error)
                / tolerance.compute_allowed_difference(columns.denominator)
            )
        )
    return q.ABSOLUTE_PERCENT_ERROR if tolerance.percent else q.ABSOLUTE_LINEAR_ERROR


def _is_below_interval(columns: ErrorColumns) -> BoolArray:
    return columns.observed < columns.lower - CONVERSION_TOLERANCE * np.abs(columns.lower)


def _is_above_interval(columns: ErrorColumns) -> BoolArray:
    return columns.observed > columns.upper + CONVERSION_TOLERANCE * np.abs(columns.upper)


def _compute_midpoint_offset(columns: ErrorColumns) -> FloatArray:
    """Return the observation minus its prediction interval's midpoint, in interval widths."""
    return (columns.observed - columns.lower) / (columns.upper - columns.lower) - 0.5


_HAS_WIDTH = q.Domain(lambda columns: columns.upper > columns.lower)
_MIDPOINT_OFFSET = q.Quantity(_compute_midpoint_offset, _HAS_WIDTH)
# These metrics have no best value, because that depends on the level of the prediction interval.
_make_coverage_metric = partial(
    make_proportion_metric, kind="descriptive", best=None, required_option="prediction_interval"
)

COVERAGE_METRICS = (
    _make_coverage_metric(
        lambda columns: ~_is_below_interval(columns) & ~_is_above_interval(columns),
        "low ≤ observed ≤ high",
        q.Quantity(lambda columns: np.abs(_compute_midpoint_offset(columns)), _HAS_WIDTH),
        name="coverage",
        label="PI coverage",
        title="observations inside their prediction interval",
    ),
    _make_coverage_metric(
        _is_below_interval,
        "observed < low",
        _MIDPOINT_OFFSET,
        name="below",
        label="Below PI",
        title="observations below their prediction interval",
    ),
    _make_coverage_metric(
        _is_above_interval,
        "observed > high",
        _MIDPOINT_OFFSET,
        name="above",
        label="Above PI",
        title="observations above their prediction interval",
    ),
)
