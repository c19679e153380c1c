"""The reasons for excluding a row. Each excluded row has the first reason that applies."""

from collections import Counter
from collections.abc import Collection
from enum import IntEnum

import numpy as np

from prederr.arrays import BoolArray, IntArray
from prederr.config.options import Options
from prederr.record_counts import Exclusion


class ExclusionReason(IntEnum):
    """The exclusion reasons in order of precedence.

    As exceptions, FILTERED precedes all but COMMENT, and CENSORED_FLAG precedes UNMATCHED.
    """

    NONE = 0
    COMMENT = 1
    EVENT_FLAG = 2
    AMOUNT = 3
    ZERO_RESIDUALS = 4
    TRAINING_PERIOD = 5
    AFTER_FORECASTS = 6
    MISSING_SUBJECT = 7
    MISSING_OUTCOME = 8
    DUPLICATE = 9
    UNMATCHED = 10
    CENSORED_TEXT = 11
    CENSORED_FLAG = 12
    CENSORED_RULE = 13
    CENSORED_PREDICTION = 14
    BELOW_LLOQ = 15
    ZERO_WEIGHT = 16
    MISSING_BOTH = 17
    MISSING_OBSERVED = 18
    MISSING_PREDICTED = 19
    NON_FINITE = 20
    NON_POSITIVE = 21
    FILTERED = 22  # the --where condition at index i has the code FILTERED + i


DOSE_REASONS = (
    ExclusionReason.COMMENT,
    ExclusionReason.EVENT_FLAG,
    ExclusionReason.AMOUNT,
    ExclusionReason.ZERO_RESIDUALS,
)

# The public name and the detail text of each reason.
DESCRIPTIONS = {
    ExclusionReason.COMMENT: ("non_observation", "the row is commented out"),
    ExclusionReason.EVENT_FLAG: ("non_observation", "MDV or EVID is not 0"),
    ExclusionReason.AMOUNT: ("non_observation", "AMT is not 0"),
    ExclusionReason.ZERO_RESIDUALS: (
        "non_observation",
        "DV and the residuals (RES, WRES, CWRES) are all 0",
    ),
    ExclusionReason.TRAINING_PERIOD: ("training_period", "precedes the first forecast time"),
    ExclusionReason.AFTER_FORECASTS: ("after_forecasts", "follows the last forecast time"),
    ExclusionReason.MISSING_SUBJECT: ("missing_subject", "the subject is missing"),
    ExclusionReason.MISSING_OUTCOME: ("missing_outcome", "the outcome is missing"),
    ExclusionReason.DUPLICATE: ("duplicate", "has the key and the values of an earlier row"),
    ExclusionReason.UNMATCHED: ("unmatched", "a model has no row with this key"),
    ExclusionReason.CENSORED_TEXT: ("censored", "the observation is reported as beyond a limit"),
    ExclusionReason.CENSORED_FLAG: ("censored", "a censoring flag is not 0"),
    ExclusionReason.CENSORED_RULE: ("censored", "satisfies --censored"),
    ExclusionReason.CENSORED_PREDICTION: ("censored", "a prediction is reported as beyond a limit"),
    ExclusionReason.BELOW_LLOQ: ("censored", "below --lloq"),
    ExclusionReason.ZERO_WEIGHT: ("zero_weight", "the weight is 0"),
    ExclusionReason.MISSING_BOTH: ("missing_both", "observation and prediction are missing"),
    ExclusionReason.MISSING_OBSERVED: ("missing_observed", "the observation is missing"),
    ExclusionReason.MISSING_PREDICTED: ("missing_predicted", "a prediction is missing"),
    ExclusionReason.NON_FINITE: ("non_finite", "a value is infinite"),
    ExclusionReason.NON_POSITIVE: (
        "non_positive",
        "a value is not positive, so it has no logarithm",
    ),
}


def describe_exclusion(reason: int, options: Options) -> tuple[str, str]:
    """Return the public name and the detail text of the exclusion code `reason`."""
    if reason >= ExclusionReason.FILTERED:
        return "filtered", options.where[reason - ExclusionReason.FILTERED]
    if reason == ExclusionReason.DUPLICATE and options.duplicates in ("first", "last"):
        return "duplicate", f"is not the {options.duplicates} row with its key"
    return DESCRIPTIONS[ExclusionReason(reason)]


def list_exclusions(
    row_counts: Counter[int], options: Options, active_reasons: Collection[int] = ()
) -> tuple[Exclusion, ...]:
    """Return an `Exclusion` for each filter, each reason in `row_counts`, and `active_reasons`.

    The result is in order of precedence.
    """
    reasons = [ExclusionReason.FILTERED + index for index in range(len(options.where))]
    reasons += [reason for reason in DESCRIPTIONS if row_counts[reason] or reason in active_reasons]
    return tuple(
        Exclusion(*describe_exclusion(reason, options), row_counts[reason]) for reason in reasons
    )


def list_requested_reasons(options: Options) -> list[ExclusionReason]:
    """Return the exclusion reasons that `options` activate."""
    is_requested = {
        ExclusionReason.DUPLICATE: options.duplicates != "refuse",
        ExclusionReason.UNMATCHED: options.predictions or options.model_column,
        ExclusionReason.CENSORED_RULE: options.censored,
        ExclusionReason.BELOW_LLOQ: options.lloq is not None,
        ExclusionReason.ZERO_WEIGHT: options.weight,
    }
    return [reason for reason in is_requested if is_requested[reason]]


def is_observation(reasons: IntArray) -> BoolArray:
    """Return where `reasons` exclude no row as filtered, as a dose, or as outside a backtest."""
    is_unusable = reasons >= int(ExclusionReason.MISSING_SUBJECT)
    is_unusable &= reasons < int(ExclusionReason.FILTERED)
    return np.asarray((reasons == 0) | is_unusable)


def mark_excluded(reasons: IntArray, mask: BoolArray | None, reason: int) -> None:
    """Set `reasons` to `reason`, in place, where `mask` is true and no reason is set yet."""
    if mask is not None and mask.any():
        np.copyto(reasons, int(reason), where=mask & (reasons == 0), casting="unsafe")
