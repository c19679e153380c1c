"""Select the records that every model is scored on, and assign a reason to all others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import reduce
from typing import NamedTuple

import numpy as np

from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.config.options import Options
from prederr.dataset.censoring import find_below_lloq, resolve_limits
from prederr.dataset.exclusions import ExclusionReason, mark_excluded
from prederr.dataset.record_batch import UNKNOWN_SIDE, RecordBatch, Trait


@dataclass(kw_only=True)
class SelectionCounts:
    """Record counts of one batch, or their sum over the batches of an outcome."""

    # Included records with an uncensored observed value, and those where it is 0.
    observation_count: int = 0
    zero_count: int = 0
    used_weight: float = 0.0
    invalid_prediction_count: int = 0
    # By model: usable observations that it does not predict and another model does.
    missing_prediction_counts: Counter[str] = field(default_factory=Counter)
    # By model: used records whose prediction is below --lloq.
    below_lloq_counts: Counter[str] = field(default_factory=Counter)

    def add_counts(self, other: SelectionCounts) -> None:
        """Add each count of `other` to this object."""
        for count in fields(self):
            setattr(self, count.name, getattr(self, count.name) + getattr(other, count.name))


class Selection(NamedTuple):
    """The partition of one batch into used and excluded records."""

    is_used: BoolArray
    excluded: RecordBatch
    # The excluded records that are selected observations, for `evaluate_unused_records`.
    unused: RecordBatch
    counts: SelectionCounts


def select_records(
    batch: RecordBatch, options: Options, models: Sequence[str], lloq_columns: Sequence[str]
) -> Selection:
    """Select the records of `batch` with a valid observation and a prediction from all `models`.

    Every other record gets an `exclusion_reason`. `lloq_columns` names the columns of `batch.lloq`.
    """
    lloq = _get_lloq(batch, options, lloq_columns)
    unscorable_reasons = _find_unscorable_reasons(batch, lloq, options)
    is_included = batch.exclusion_reason == 0
    is_usable = is_included & (unscorable_reasons == 0) & _is_valid(batch.observed, options)
    is_used = reduce(np.logical_and, find_valid_predictions(batch, options), is_usable)

    unused_indices = np.flatnonzero(~is_used)
    excluded = batch.take_records(unused_indices)
    unused = _select_unused_observations(excluded, options, lloq_columns)
    unpredicted = excluded.take_records(np.flatnonzero(is_usable[unused_indices]))
    _assign_reasons(excluded, unscorable_reasons[unused_indices])

    counts = _count_missing_predictions(unpredicted, options, models)
    is_measured = is_included & (batch.censoring_reason == 0) & ~np.isnan(batch.observed)
    counts.observation_count = int(np.count_nonzero(is_measured))
    counts.zero_count = int(np.count_nonzero(is_measured & (batch.observed == 0)))
    if len(batch.weight):
        counts.used_weight = float(batch.weight[is_used].sum())
    if lloq is not None:
        for model, predicted in zip(models, batch.predicted, strict=True):
            is_below = find_below_lloq(predicted, lloq, options) & is_used
            counts.below_lloq_counts[model] = int(np.count_nonzero(is_below))
    return Selection(is_used, excluded, unused, counts)


def is_selected_observation(rows: RecordBatch, options: Options) -> BoolArray:
    """Return where `rows` have a non-zero weight, and a valid observation or a limit for it."""
    is_selected = _is_valid(rows.observed, options) | (rows.observed_side != 0)
    is_selected &= rows.observed_side != UNKNOWN_SIDE
    if len(rows.weight):
        is_selected &= rows.weight != 0
    return np.asarray(is_selected)


def _select_unused_observations(
    excluded: RecordBatch, options: Options, lloq_columns: Sequence[str]
) -> RecordBatch:
    """Return those `excluded` records that the options select, with their censoring limits."""
    lloq = _get_lloq(excluded, options, lloq_columns)
    records = resolve_limits(
        excluded, lloq, find_below_lloq(excluded.observed, lloq, options), options
    )
    reasons = records.exclusion_reason
    is_included = (reasons == 0) | (reasons == int(ExclusionReason.MISSING_SUBJECT))
    is_included |= reasons == int(ExclusionReason.AFTER_FORECASTS)
    indices = np.flatnonzero(is_included & is_selected_observation(records, options))
    return records.take_records(indices)


def _get_lloq(
    batch: RecordBatch, options: Options, lloq_columns: Sequence[str]
) -> FloatArray | None:
    """Return the --lloq of each record of `batch`, or None without that option."""
    if options.lloq is None:
        return None
    if isinstance(options.lloq, str):
        return batch.lloq[lloq_columns.index(options.lloq)]
    return np.broadcast_to(float(options.lloq), len(batch))


def _find_unscorable_reasons(
    batch: RecordBatch, lloq: FloatArray | None, options: Options
) -> IntArray:
    """Return the reason code of each record that is censored or has weight 0, or else 0."""
    reasons = batch.censoring_reason.copy()
    is_below_lloq = find_below_lloq(batch.observed, lloq, options)
    mark_excluded(reasons, is_below_lloq, ExclusionReason.BELOW_LLOQ)
    if len(batch.weight):
        mark_excluded(reasons, batch.weight == 0, ExclusionReason.ZERO_WEIGHT)
    return reasons


def _is_valid(values: FloatArray, options: Options) -> BoolArray:
    """Return where `values` are finite and, if their logarithm is needed, positive."""
    if options.scale != "linear" and options.input_scale == "linear":
        return np.isfinite(values) & (values > 0)
    return np.isfinite(values)


def find_valid_predictions(batch: RecordBatch, options: Options) -> list[BoolArray]:
    """Return, per model, a mask of the records with a valid prediction and finite limits."""
    masks = [_is_valid(column, options) for column in batch.predicted]
    for mask, lower, upper in zip(masks, batch.lower, batch.upper, strict=False):
        mask &= np.isfinite(lower) & np.isfinite(upper)
    return masks


def _find_missing_predictions(batch: RecordBatch) -> BoolArray:
    """Return a (model, record) mask of missing predictions or interval limits."""
    is_missing = np.isnan(np.array(batch.predicted))
    if batch.lower:
        is_missing |= np.isnan(np.array(batch.lower)) | np.isnan(np.array(batch.upper))
    return np.asarray(is_missing)


def _count_missing_predictions(
    unpredicted: RecordBatch, options: Options, models: Sequence[str]
) -> SelectionCounts:
    """Count the failures of `models` in `unpredicted`: the usable records that are not used."""
    if not len(unpredicted):
        return SelectionCounts()
    has_failed = ~np.array(find_valid_predictions(unpredicted, options))
    is_invalid = has_failed & ~_find_missing_predictions(unpredicted)
    is_candidate = np.array([model != options.reference for model in models])
    missing_counts = (has_failed & ~has_failed.all(axis=0)).sum(axis=1).tolist()
    return SelectionCounts(
        invalid_prediction_count=int(is_invalid[is_candidate].any(axis=0).sum()),
        missing_prediction_counts=Counter(dict(zip(models, missing_counts, strict=True))),
    )


def _assign_reasons(excluded: RecordBatch, unscorable_reasons: IntArray) -> None:
    """Set each `exclusion_reason` of `excluded`, in place, to the first reason that applies."""
    reasons = excluded.exclusion_reason
    is_flagged = unscorable_reasons == int(ExclusionReason.CENSORED_FLAG)
    mark_excluded(reasons, is_flagged, ExclusionReason.CENSORED_FLAG)
    for is_unmatched in excluded.is_unmatched:
        mark_excluded(reasons, is_unmatched, ExclusionReason.UNMATCHED)
    np.copyto(reasons, unscorable_reasons, where=reasons == 0)
    lacks_observed = np.isnan(excluded.observed)
    lacks_predicted = np.asarray(_find_missing_predictions(excluded).any(axis=0))
    predictions = [column for _, _, column in excluded.iter_columns(Trait.PREDICTION)]
    is_infinite = np.asarray(np.isinf(np.stack([excluded.observed, *predictions])).any(axis=0))
    mark_excluded(reasons, lacks_observed & lacks_predicted, ExclusionReason.MISSING_BOTH)
    mark_excluded(reasons, lacks_observed, ExclusionReason.MISSING_OBSERVED)
    mark_excluded(reasons, lacks_predicted, ExclusionReason.MISSING_PREDICTED)
    mark_excluded(reasons, is_infinite, ExclusionReason.NON_FINITE)
    mark_excluded(reasons, reasons == 0, ExclusionReason.NON_POSITIVE)
