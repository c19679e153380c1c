"""Join the rows of the --predictions files to the data rows on the key."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.config.options import Options
from prederr.config.outcomes import list_option_sets
from prederr.dataset.exclusions import DOSE_REASONS, ExclusionReason, is_observation, mark_excluded
from prederr.dataset.record_batch import RecordBatch, Trait, clear_values, gather_values, get_roles
from prederr.dataset.table_stack import TableStack
from prederr.errors import PrederrError
from prederr.formatting import format_count, format_exact, quote_value
from prederr.metric_info import RELATIVE_TOLERANCE
from prederr.parsing.numbers import estimate_rounding_errors
from prederr.record_counts import Finding
lazy from prederr.dataset.duplicate_keys import (
    NONMEM_DIGITS,
    NONMEM_ROUNDING_HINT,
    has_long_numeric_key,
    resolve_duplicate_keys,
)
lazy from prederr.dataset.forecasts import expand_to_origins, validate_forecast_keys
lazy from prederr.dataset.key_index import NOT_FOUND, KeyIndex, get_key_columns, has_complete_key

# The largest relative error of rounding to NONMEM's five significant digits.
_NONMEM_RELATIVE_ERROR = 5e-5
_KEY_SAMPLE_SIZE = 100


class JoinSummary(NamedTuple):
    """The totals over the joins of all --predictions files."""

    file_count: int
    # Prediction rows that match no data row.
    unmatched_count: int
    findings: Sequence[Finding]


class _MatchedFile(NamedTuple):
    """The rows of one --predictions file, and the index of its row for each record."""

    rows: RecordBatch
    stack: TableStack
    # NOT_FOUND for a record without a row.
    matches: IntArray
    # Prediction rows that match no data row.
    unmatched_count: int


def join_predictions(
    data: RecordBatch, data_stack: TableStack, stacks: Sequence[TableStack], options: Options
) -> tuple[RecordBatch, JoinSummary]:
    """Read the predictions files `stacks`, and append their prediction columns to the rows `data`.

    Rows match on the key, and on the subject and the outcome if both sides have them.
    """
    files: Iterable[_MatchedFile]
    if data_stack.mapping.joins_origins:
        data, files = _match_forecasts(data, data_stack, stacks, options)
    else:
        files = map(partial(_match_one_to_one, data, data_stack, options=options), stacks)
    unmatched_count = 0
    findings: list[Finding] = []
    for file in files:
        findings += _check_matches(data, data_stack, file)
        data, file_findings = _append_predictions(data, data_stack, file, options)
        findings += file_findings
        unmatched_count += file.unmatched_count
        del file  # Release its rows before the next file is read.
    return data, JoinSummary(len(stacks), unmatched_count, findings)


def _read_predictions(
    data: RecordBatch, data_stack: TableStack, stack: TableStack, options: Options
) -> RecordBatch:
    """Return the rows of `stack`. Raise PrederrError unless the join identifies them and `data`."""
    predictions = stack.read_all_rows()
    resolve_duplicate_keys(predictions, stack, options)
    roles = _get_join_roles(data_stack, stack)
    _validate_unique_on_roles(data, data_stack, roles)
    _validate_unique_on_roles(predictions, stack, roles)
    return predictions


def _get_join_roles(left: TableStack, right: TableStack) -> list[str]:
    """Return the identifier roles, such as subject, that both `left` and `right` have."""
    return [role for role in left.identifier_roles if role in right.identifier_roles]


def _match_one_to_one(
    data: RecordBatch, data_stack: TableStack, stack: TableStack, options: Options
) -> _MatchedFile:
    """Read `stack`, and find its row for each row of `data`."""
    predictions = _read_predictions(data, data_stack, stack, options)
    matches = _match_rows(data, predictions, stack, _get_join_roles(data_stack, stack))
    if options.duplicates in ("first", "last") and options.time and _has_duplicates(data):
        # Each file has kept one row per key, and the two must be the same record.
        if len(predictions.time):
            matches[predictions.time.take(matches, mode="clip") != data.time] = NOT_FOUND
        elif _has_duplicates(predictions):
            message = (
                f"--duplicates {options.duplicates} orders the data by {quote_value(options.time)},"
                " and this file has duplicate keys but no such column."
            )
            hint = "Add the column to this file, or omit --time to use the file order."
            raise PrederrError(message, hint, stack.name, "duplicates")
    is_matched = np.zeros(len(predictions), bool)
    is_matched[matches[matches != NOT_FOUND]] = True
    return _MatchedFile(predictions, stack, matches, _count_unmatched(predictions, is_matched))


def _has_duplicates(rows: RecordBatch) -> bool:
    return bool((rows.exclusion_reason == int(ExclusionReason.DUPLICATE)).any())


def _match_forecasts(
    data: RecordBatch, data_stack: TableStack, stacks: Sequence[TableStack], options: Options
) -> tuple[RecordBatch, list[_MatchedFile]]:
    """Read `stacks`, and return a record for each row of `data` and origin, with its matches."""
    files = []
    data_indices = []
    for stack in stacks:
        forecasts = _read_predictions(data, data_stack, stack, options)
        validate_forecast_keys(forecasts, stack)
        roles = _get_join_roles(data_stack, stack)
        indices = _match_rows(replace(forecasts, keys=forecasts.keys[:-1]), data, stack, roles)
        indices[forecasts.exclusion_reason == int(ExclusionReason.DUPLICATE)] = NOT_FOUND
        indices[~has_complete_key(forecasts)] = NOT_FOUND
        files.append(forecasts)
        data_indices.append(indices)
    records, all_matches = expand_to_origins(data, data_stack, files, stacks, data_indices)
    data_stack.key_columns += stacks[0].mapping.origin
    return records, [
        _MatchedFile(rows, stack, matches, _count_unmatched(rows, indices != NOT_FOUND))
        for rows, stack, matches, indices in zip(
            files, stacks, all_matches, data_indices, strict=True
        )
    ]


def _check_matches(data: RecordBatch, data_stack: TableStack, file: _MatchedFile) -> list[Finding]:
    """Return a finding on rounded keys, if any. Raise PrederrError if no record is matched."""
    is_included = data.exclusion_reason == 0
    unmatched = np.flatnonzero((file.matches == NOT_FOUND) & is_included)
    if not unmatched.size:
        return []
    is_rounded = _are_keys_rounded(data, data_stack, file, unmatched)
    if len(unmatched) == np.count_nonzero(is_included):
        roles = _get_join_roles(data_stack, file.stack)
        data_key = data_stack.format_key(data, int(unmatched[0]), roles)
        first_prediction = int((file.rows.exclusion_reason == 0).argmax())
        message = (
            f"No key matches. The data have keys such as ({data_key}), and the predictions such as"
            f" ({file.stack.format_key(file.rows, first_prediction, roles)})."
        )
        hint = "Use the same key format in both files, or another --key column."
        raise PrederrError(message, NONMEM_ROUNDING_HINT if is_rounded else hint, file.stack.name)
    if not is_rounded:
        return []
    message = (
        f"{quote_value(file.stack.name)} has no matching row for"
        f" {format_count(len(unmatched), 'record')}. {NONMEM_ROUNDING_HINT}"
    )
    return [Finding("rounded_keys", message)]


def _append_predictions(
    data: RecordBatch, data_stack: TableStack, file: _MatchedFile, options: Options
) -> tuple[RecordBatch, list[Finding]]:
    """Return `data` with the prediction columns of `file`, and the findings on its observations."""
    predictions, prediction_stack, matches, _ = file
    is_unmatched = (matches == NOT_FOUND) | _resolve_doses(data, data_stack, file)

    def take_matches(column: np.ndarray) -> np.ndarray:
        return clear_values(gather_values(column, matches), is_unmatched)

    findings: list[Finding] = []
    if predictions.censoring_reason.any():
        is_censored = take_matches(predictions.censoring_reason) > 0
        mark_excluded(data.censoring_reason, is_censored, ExclusionReason.CENSORED_PREDICTION)
    converts_units = any(option_set.predicted_units for option_set in list_option_sets(options))
    if len(predictions.observed) and not converts_units:
        findings += _compare_observed(
            data.mask_censored_text(),
            data_stack,
            take_matches(predictions.observed),
            prediction_stack.name,
        )

    matched = predictions.map_columns(take_matches, Trait.PER_MODEL)
    columns = {
        role: data.get_columns(role) + matched.get_columns(role)
        for role in get_roles(Trait.PER_MODEL)
    }
    columns["is_unmatched"] = data.is_unmatched + [is_unmatched] * len(predictions.predicted)
    return data.replace_roles(columns), findings


def _resolve_doses(data: RecordBatch, data_stack: TableStack, file: _MatchedFile) -> BoolArray:
    """Return a mask of the records of `data` that have no prediction, since `file` marks a dose.

    The data row is excluded as a dose too, in place, unless it has a non-zero observation or its
    own dose columns. Otherwise a predictions file could withdraw its largest errors.
    """
    is_dose = np.isin(file.rows.exclusion_reason, DOSE_REASONS, kind="sort")
    if not is_dose.any():
        return np.zeros(len(data), bool)
    # A censored sample is never scored, and its row often has MDV 1 beside a valid prediction.
    is_dose = is_dose.take(file.matches, mode="clip") & (file.matches != NOT_FOUND)
    is_dose &= data.observed_side == 0
    dosing = data_stack.mapping.dosing
    if not (dosing.event_flags or dosing.amount):
        is_excluded = is_dose & ~(np.abs(data.observed) > 0) & (data.exclusion_reason == 0)
        data.exclusion_reason[is_excluded] = file.rows.exclusion_reason[file.matches[is_excluded]]
    return np.asarray(is_dose)


def _validate_unique_on_roles(rows: RecordBatch, stack: TableStack, roles: Sequence[str]) -> None:
    """Raise PrederrError if the key and the join `roles` do not identify `rows` uniquely."""
    omitted_roles = [role for role in stack.identifier_roles if role not in roles]
    if not omitted_roles:
        return
    is_checked = (rows.exclusion_reason == 0) & has_complete_key(rows)
    duplicates, originals = KeyIndex(get_key_columns(rows, roles), is_checked).find_duplicates()
    if duplicates.size:
        duplicate = int(duplicates[0])
        message = (
            f"Duplicate key ({stack.format_key(rows, duplicate, roles)}): it also occurs at"
            f" {stack.format_record_location(rows, int(originals[0]))}."
        )
        hint = (
            f"Only one of the files has the {' and the '.join(omitted_roles)}, so --key alone must"
            " identify a record. Add the column to the other file, or add another --key."
        )
        raise PrederrError(message, hint, stack.format_record_location(rows, duplicate))


def _match_rows(
    queries: RecordBatch, targets: RecordBatch, stack: TableStack, roles: Sequence[str]
) -> IntArray:
    """Return, for each of `queries`, the index of the row of `targets` with its key, or NOT_FOUND.

    An excluded row, such as a dose, matches only if no included row has that key.
    """
    is_complete = has_complete_key(targets)
    if "subject" in roles:
        left_codes, right_codes = stack.encoders.subject.align_codes(
            queries.subject, targets.subject
        )
        queries = replace(queries, subject=left_codes)
        targets = replace(targets, subject=right_codes)
        is_complete &= targets.subject != 0

    def find_matches(is_target: BoolArray, is_query: BoolArray) -> IntArray:
        index = KeyIndex(get_key_columns(targets, roles), is_target)
        return index.find_first_matches(get_key_columns(queries, roles), is_query)

    is_included = targets.exclusion_reason == 0
    matches = find_matches(is_complete & is_included, np.ones(len(queries), bool))
    if (is_excluded := is_complete & ~is_included).any():
        np.minimum(matches, find_matches(is_excluded, matches == NOT_FOUND), out=matches)
    return matches


def _count_unmatched(predictions: RecordBatch, is_matched: BoolArray) -> int:
    """Count the rows of `predictions` that are not doses, duplicates, filtered or `is_matched`."""
    reasons = predictions.exclusion_reason
    is_prediction = is_observation(reasons) & (reasons != int(ExclusionReason.DUPLICATE))
    return int(np.count_nonzero(is_prediction & ~is_matched))


def _are_keys_rounded(
    data: RecordBatch, data_stack: TableStack, file: _MatchedFile, unmatched: IntArray
) -> bool:
    """Return whether `data` or `file` is a NONMEM table, and the other has keys too long for it.

    `unmatched` holds the indices of the rows of `data` that have no row in `file`.
    """
    min_digits = NONMEM_DIGITS + 1
    if file.stack.is_nonmem and has_long_numeric_key(
        data, unmatched[:_KEY_SAMPLE_SIZE], min_digits
    ):
        return True
    sample = np.linspace(0, len(file.rows) - 1, _KEY_SAMPLE_SIZE).astype(np.intp)
    return data_stack.is_nonmem and has_long_numeric_key(file.rows, sample, min_digits)


def _compare_observed(
    data: RecordBatch, data_stack: TableStack, observed_copy: FloatArray, file_name: str
) -> Iterator[Finding]:
    """Yield a finding if `observed_copy` differs from `data.observed` by more than rounding."""
    observed = data.observed
    indices = np.flatnonzero((observed != observed_copy) & (data.exclusion_reason == 0))
    differences = np.abs(observed[indices] - observed_copy[indices])
    indices = indices[differences > _NONMEM_RELATIVE_ERROR * np.abs(observed[indices])]
    indices = indices[~_is_within_rounding(observed[indices], observed_copy[indices])]
    if indices.size:
        example = int(indices[0])
        key = data_stack.format_key(data, example, data_stack.identifier_roles)
        message = (
            f"{quote_value(file_name)} and the data have different observed values in"
            f" {format_count(len(indices), 'record')}, such as"
            f" {format_exact(observed_copy[example])} for {format_exact(observed[example])} at"
            f" ({key}). Check that the key pairs the right rows."
        )
        yield Finding("observed_differs", message)


def _is_within_rounding(left: FloatArray, right: FloatArray) -> BoolArray:
    """Return where one of `left` and `right` can be the other, rounded to fewer digits."""
    rounding_errors = np.maximum(estimate_rounding_errors(left), estimate_rounding_errors(right))
    return np.asarray(np.abs(left - right) <= rounding_errors * (1 + RELATIVE_TOLERANCE))
