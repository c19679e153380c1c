"""Count the selected observations that no metric saw. docs/automation.md states the rules."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np
import polars as pl

from prederr.arrays import BoolArray, IntArray
from prederr.config.options import Options
from prederr.dataset.censoring import ImpliedErrors, compute_implied_errors, compute_scored_range
from prederr.dataset.exclusions import ExclusionReason
from prederr.dataset.record_batch import RecordBatch
from prederr.dataset.selection import find_valid_predictions, is_selected_observation
from prederr.dataset.store import RecordStore
from prederr.record_counts import CensoringCount, UnscoredCount, UnscoredReason

_REASONS: tuple[UnscoredReason, ...] = get_args(UnscoredReason.__value__)


class UnusedSummary(NamedTuple):
    """The evaluation of the selected observations of one outcome that are not used."""

    unscored: list[UnscoredCount]
    # One item per model, or none if no value is censored with a known side.
    censoring: list[CensoringCount]


def evaluate_unused_records(
    unused: RecordStore,
    used: RecordStore,
    models: Sequence[str],
    failed_models: Sequence[str],
    options: Options,
) -> UnusedSummary:
    """Classify the `unused` observations, with limits and error sizes from the `used` records.

    The batches have a column for each of `models`. `failed_models` predict no record.
    """
    scored = None
    if any(_has_censored_value(records) for records in unused):
        scored = compute_scored_range(used, options)

    def evaluate_batch(records: RecordBatch) -> UnusedSummary:
        implied = compute_implied_errors(records, scored, options) if scored else None
        masks = _find_reasons(records, implied, models, failed_models, options)
        unscored = _count_reasons(records, masks, [*models, *failed_models])
        return UnusedSummary(unscored, _count_censoring(implied, models) if implied else [])

    summaries = list(unused.map_batches(evaluate_batch))
    return UnusedSummary(
        unscored=[count for summary in summaries for count in summary.unscored],
        censoring=[count for summary in summaries for count in summary.censoring],
    )


def count_unlabelled_rows(
    rows: RecordBatch, mask: BoolArray, reason: UnscoredReason, options: Options
) -> UnscoredCount:
    """Count the observations in the `rows` in `mask`, which are unscored for `reason`.

    In a long layout, rows of different models with equal identifiers and values count once.
    """
    if not mask.any():
        return UnscoredCount(reason, 0, 0.0, {})
    indices = np.flatnonzero(mask & is_selected_observation(rows, options))
    if len(rows.model) and indices.size:
        columns = [rows.subject, rows.observed, *rows.get_columns("outcome"), *rows.keys]
        frame = pl.DataFrame({str(index): column[indices] for index, column in enumerate(columns)})
        occurrence = pl.int_range(pl.len()).over(*frame.columns, "model")
        numbered = frame.with_columns(model=rows.model[indices]).with_columns(model=occurrence)
        indices = indices[numbered.select(pl.struct(pl.all()).is_first_distinct()).to_series()]
    return UnscoredCount(reason, len(indices), _sum_weights(rows, indices), {})


def sum_unscored(counts: Sequence[UnscoredCount]) -> tuple[UnscoredCount, ...]:
    """Return the sum of `counts` for each reason that occurs, in order of precedence."""
    totals = []
    for reason in _REASONS:
        parts = [count for count in counts if count.reason == reason]
        counts_by_model = sum((Counter(part.counts_by_model) for part in parts), Counter[str]())
        observation_count = sum(part.observation_count for part in parts)
        if observation_count or counts_by_model:
            weight = sum(part.weight for part in parts)
            totals.append(UnscoredCount(reason, observation_count, weight, dict(counts_by_model)))
    return tuple(totals)


def sum_censoring(counts: Iterable[CensoringCount]) -> tuple[CensoringCount, ...]:
    """Return the sum of `counts` for each model, in order of first occurrence."""
    parts_by_model: dict[str, list[CensoringCount]] = {}
    for count in counts:
        parts_by_model.setdefault(count.model, []).append(count)
    return tuple(
        CensoringCount(
            model=model,
            observed_only=sum(part.observed_only for part in parts),
            predicted_only=sum(part.predicted_only for part in parts),
            both=sum(part.both for part in parts),
            largest_implied_error=max(
                (error for part in parts if (error := part.largest_implied_error) is not None),
                default=None,
            ),
        )
        for model, parts in parts_by_model.items()
    )


def _has_censored_value(records: RecordBatch) -> bool:
    return any(side.any() for side in (records.observed_side, *records.predicted_side))


def _find_reasons(
    records: RecordBatch,
    implied: ImpliedErrors | None,
    models: Sequence[str],
    failed_models: Sequence[str],
    options: Options,
) -> dict[UnscoredReason, BoolArray]:
    """Return, by reason, a mask of the `records` to which it applies.

    A mask has a row for each of `models` and `failed_models`, or one dimension if no model is
    responsible. `implied` is None if no value is censored.
    """
    lacks_subject = records.exclusion_reason == int(ExclusionReason.MISSING_SUBJECT)
    is_exact = (records.observed_side == 0) & ~lacks_subject
    is_censored = (records.observed_side != 0) & ~lacks_subject
    is_reference = np.array([[model == options.reference] for model in models])
    has_censored_prediction = np.array(records.predicted_side) != 0
    is_valid = np.array(find_valid_predictions(records, options))
    lacks_prediction = is_exact & ~is_valid & ~has_censored_prediction

    is_contradicted = is_hidden = np.zeros_like(is_valid)
    if implied:
        is_contradicted = has_censored_prediction & (implied.values > 0) & ~lacks_subject
        # One model's censored prediction also hides the errors of the others.
        hides_error = is_exact & has_censored_prediction.any(axis=0) & is_valid
        is_contradicted |= hides_error & implied.exceeds_scored_errors & ~is_reference
        is_hidden = implied.exceeds_scored_errors | np.isnan(implied.values)
        is_hidden &= is_censored & ~has_censored_prediction & ~is_reference

    def add_failed_models(mask: BoolArray, failed_mask: BoolArray) -> BoolArray:
        return np.vstack([mask, *[failed_mask] * len(failed_models)])

    no_records = np.zeros(len(records), bool)
    return {
        "unpredicted": add_failed_models(lacks_prediction & ~is_reference, is_exact),
        "censored_prediction": add_failed_models(is_contradicted, no_records),
        "censored_observation": add_failed_models(is_hidden, is_censored),
        "missing_subject": lacks_subject,
        "missing_reference": add_failed_models(lacks_prediction & is_reference, no_records),
    }


def _count_reasons(
    records: RecordBatch, masks: Mapping[UnscoredReason, BoolArray], models: Sequence[str]
) -> list[UnscoredCount]:
    """Count each of `records` under the first reason in `masks` that applies to it."""
    counts = []
    is_counted = np.zeros(len(records), bool)
    for reason, mask in masks.items():
        is_new = np.atleast_2d(mask).any(axis=0) & ~is_counted
        is_counted |= is_new
        counts_by_model = {}
        if mask.ndim > 1:
            counts_by_model = dict(zip(models, mask.sum(axis=1).tolist(), strict=True))
        weight = _sum_weights(records, is_new)
        counts.append(UnscoredCount(reason, int(is_new.sum()), weight, counts_by_model))
    return counts


def _sum_weights(records: RecordBatch, selection: IntArray | BoolArray) -> float:
    """Return the summed weight of the `records` in `selection`, or 0 without --weight.

    The result is NaN if one of the weights is missing, negative or infinite.
    """
    if not len(records.weight):
        return 0.0
    weights = records.weight[selection]
    return float(np.where((weights > 0) & np.isfinite(weights), weights, np.nan).sum())


def _count_censoring(implied: ImpliedErrors, models: Sequence[str]) -> list[CensoringCount]:
    """Return, for each of `models`, the counts of the records in `implied` beyond a limit."""
    counts = []
    for model, errors, is_observed, is_predicted in zip(
        models, implied.values, implied.is_observed_beyond, implied.is_predicted_beyond, strict=True
    ):
        finite_errors = errors[(is_observed | is_predicted) & np.isfinite(errors)]
        counts.append(
            CensoringCount(
                model=model,
                observed_only=int(np.count_nonzero(is_observed & ~is_predicted)),
                predicted_only=int(np.count_nonzero(is_predicted & ~is_observed)),
                both=int(np.count_nonzero(is_observed & is_predicted)),
                largest_implied_error=float(finite_errors.max()) if finite_errors.size else None,
            )
        )
    return counts
