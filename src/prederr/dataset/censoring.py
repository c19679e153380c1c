"""Compare censored values with their counterparts: limits, implied errors and the censoring table.

A censored value is a half-line. Its column holds the limit, and its side column the direction.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.binning import CONVERSION_TOLERANCE
from prederr.config.options import Options
from prederr.dataset.exclusions import ExclusionReason
from prederr.dataset.record_batch import ABOVE_LIMIT, BELOW_LIMIT, RecordBatch
from prederr.dataset.store import RecordStore
from prederr.metric_info import RELATIVE_TOLERANCE
from prederr.parsing.scales import convert_scale


class ScoredRange(NamedTuple):
    """The extremes of the used records, on --scale."""

    min_observed: float
    max_observed: float
    # The largest absolute error of each model.
    max_errors: FloatArray


@dataclass(frozen=True, kw_only=True)
class ImpliedErrors:
    """(model, record) arrays that compare observations with predictions, censored or not."""

    # The smallest absolute error that is consistent with the limits, on --scale. NaN without a
    # finite or censored prediction.
    values: FloatArray
    exceeds_scored_errors: BoolArray
    # Whether each value is censored, or lies beyond the limit of its censored counterpart.
    is_observed_beyond: BoolArray
    is_predicted_beyond: BoolArray


def find_below_lloq(values: FloatArray, lloq: FloatArray | None, options: Options) -> BoolArray:
    """Return where `values`, on --input-scale, are below `lloq`, which is in linear units."""
    if lloq is None:
        return np.zeros(len(values), bool)
    if options.input_scale != "linear":
        lloq = lloq - np.abs(lloq) * CONVERSION_TOLERANCE
    return convert_scale(values, options.input_scale, "linear") < lloq


def resolve_limits(
    records: RecordBatch, lloq: FloatArray | None, is_below_lloq: BoolArray, options: Options
) -> RecordBatch:
    """Return `records` with the limit of each censored value, or NaN if no limit is stated.

    `lloq` is the --lloq of each record in linear units, and `is_below_lloq` marks the observations
    below it. --lloq overrides an observation's lower limit, and is the default of a prediction's.
    """
    # The value beside a flag is often the placeholder 0, on any --input-scale.
    is_placeholder = records.observed <= 0
    if options.input_scale != "linear":
        is_placeholder = records.observed == 0
    is_placeholder &= records.observed_side != 0
    is_placeholder &= records.censoring_reason != int(ExclusionReason.CENSORED_TEXT)
    observed = np.where(is_placeholder, np.nan, records.observed)
    if lloq is None:
        return replace(records, observed=observed)

    limit = convert_scale(lloq, "linear", options.input_scale)
    side = np.where(
        is_below_lloq & (records.observed_side == 0), BELOW_LIMIT, records.observed_side
    )
    return replace(
        records,
        observed=np.where((side == BELOW_LIMIT) & ~np.isnan(limit), limit, observed),
        observed_side=side,
        predicted=[
            np.where((sides == BELOW_LIMIT) & np.isnan(values), limit, values)
            for values, sides in zip(records.predicted, records.predicted_side, strict=True)
        ],
    )


def compute_scored_range(used: RecordStore, options: Options) -> ScoredRange:
    """Return the extremes of the non-empty store of `used` records."""

    def summarize_batch(batch: RecordBatch) -> ScoredRange:
        observed = _convert_to_error_scale(batch.observed, options)
        max_errors = [
            np.abs(observed - _convert_to_error_scale(predicted, options)).max()
            for predicted in batch.predicted
        ]
        return ScoredRange(observed.min(), observed.max(), np.array(max_errors))

    minima, maxima, max_errors = zip(*used.map_batches(summarize_batch), strict=True)
    return ScoredRange(min(minima), max(maxima), np.max(max_errors, axis=0))


def compute_implied_errors(
    records: RecordBatch, scored: ScoredRange, options: Options
) -> ImpliedErrors:
    """Compare the values of `records`, whose limits are resolved, with each other and `scored`."""
    predicted = np.array(records.predicted)
    predicted_side = np.array(records.predicted_side)
    observed_low, observed_high = _get_bounds(
        records.observed, records.observed_side, scored, options
    )
    predicted_low, predicted_high = _get_bounds(predicted, predicted_side, scored, options)
    errors = np.fmax(np.fmax(predicted_low - observed_high, observed_low - predicted_high), 0)
    observed_limit = np.where(records.observed_side == BELOW_LIMIT, observed_high, observed_low)
    rounding_error = RELATIVE_TOLERANCE * np.nan_to_num(np.abs(observed_limit), posinf=0)
    errors[errors <= rounding_error] = 0
    errors[(predicted_side == 0) & ~np.isfinite(predicted)] = np.nan

    is_observed_censored = records.observed_side != 0
    is_predicted_censored = predicted_side != 0
    is_consistent = errors == 0
    max_errors = scored.max_errors[:, None] * (1 + RELATIVE_TOLERANCE) + rounding_error
    return ImpliedErrors(
        values=errors,
        exceeds_scored_errors=errors > max_errors,
        is_observed_beyond=is_observed_censored | (is_predicted_censored & is_consistent),
        is_predicted_beyond=is_predicted_censored | (is_observed_censored & is_consistent),
    )


def _get_bounds(
    values: FloatArray, sides: IntArray, scored: ScoredRange, options: Options
) -> tuple[FloatArray, FloatArray]:
    """Return the lower and the upper bounds of `values` on --scale.

    A censored value without a limit lies beyond the range of the `scored` observations.
    """
    default_limits = np.where(sides == ABOVE_LIMIT, scored.max_observed, scored.min_observed)
    lacks_limit = (sides != 0) & np.isnan(values)
    limits = np.where(lacks_limit, default_limits, _convert_to_error_scale(values, options))
    return (
        np.where(sides == BELOW_LIMIT, -np.inf, limits),
        np.where(sides == ABOVE_LIMIT, np.inf, limits),
    )


def _convert_to_error_scale(values: FloatArray, options: Options) -> FloatArray:
    """Return `values` on --scale, with -inf for those that have no logarithm."""
    if options.input_scale == "linear" and options.scale != "linear":
        values = np.maximum(values, 0)
    return convert_scale(values, options.input_scale, options.scale)
