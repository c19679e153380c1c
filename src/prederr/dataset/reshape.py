"""Reshape a long layout, with one row per model and record, to one column per model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from prederr import limits
from prederr.arrays import BoolArray, IntArray
from prederr.dataset.exclusions import ExclusionReason, mark_excluded
from prederr.dataset.record_batch import (
    UNKNOWN_SIDE,
    PendingRecords,
    RecordBatch,
    Trait,
    clear_values,
    get_roles,
    iter_slices,
)
from prederr.dataset.table_stack import TableStack
from prederr.errors import PrederrError
from prederr.formatting import format_exact, format_list, quote_value, suggest_closest
from prederr.metric_info import RELATIVE_TOLERANCE
from prederr.parsing.label_encoding import find_distinct_codes
from prederr.parsing.numbers import is_missing_token
lazy from prederr.dataset.key_index import NOT_FOUND, KeyIndex, get_key_columns, has_complete_key

# A (model, record) table above `_SMALL_TABLE_CELLS` may have at most this many cells per row.
_MAX_CELLS_PER_ROW = 100
_SMALL_TABLE_CELLS = 10**7
_MIN_BATCH_RECORDS = 1 << 12


def clear_missing_models(rows: RecordBatch, stack: TableStack) -> None:
    """Set the model code to 0, in place, in `rows` with a model such as NA and no prediction.

    With a prediction, such a token may be the name of a null model.
    """
    labels = stack.encoders.model.get_labels()
    is_missing_label = is_missing_token(labels) & labels.is_not_null()
    if is_missing_label.any():
        rows.model[is_missing_label.to_numpy()[rows.model] & ~rows.has_prediction()] = 0


def list_model_codes(rows: RecordBatch) -> list[int]:
    """Return the model codes of the included `rows`, in order of first occurrence."""
    codes = rows.model[(rows.exclusion_reason == 0) & (rows.model > 0)]
    first_indices = np.full(int(codes.max(initial=0)) + 1, len(codes))
    np.minimum.at(first_indices, codes, np.arange(len(codes)))
    return sorted(find_distinct_codes(codes).tolist(), key=first_indices.__getitem__)


def find_predicting_models(rows: RecordBatch) -> IntArray:
    """Return the codes of the models that have a prediction in an included row of `rows`."""
    return find_distinct_codes(rows.model[(rows.exclusion_reason == 0) & rows.has_prediction()])


def extract_observed_level(
    rows: RecordBatch, stack: TableStack, level: str
) -> tuple[RecordBatch, int]:
    """Return `rows` with observations only in those of the model `level`, and its model code.

    In `rows`, `observed` is a copy of `predicted`. Raise PrederrError unless `level` and another
    model occur.
    """
    codes = list_model_codes(rows)
    names = stack.encoders.model.get_labels().gather(codes).to_list()
    column = quote_value(stack.mapping.model[0].name)
    if level not in names:
        choices = format_list([quote_value(name) for name in names], 30)
        message = f"No selected row has the level {quote_value(level)} in the column {column}."
        hint = f"{suggest_closest(level, names)}The levels are: {choices}."
        raise PrederrError(message, hint, option="observed_from")
    if len(names) == 1:
        message = f"{quote_value(level)} is the only level of {column}, so there is no model."
        hint = "Check --model-column and --where."
        raise PrederrError(message, hint, option="observed_from")
    code = codes[names.index(level)]
    is_model = (rows.model != code) & (rows.model != 0)
    # In a model's row, censored text and flags describe the prediction.
    is_censored = is_model & (rows.observed_side != 0) & (rows.observed_side != UNKNOWN_SIDE)
    is_placeholder = is_censored & (rows.predicted_side[0] == 0) & (rows.observed <= 0)
    rows.censoring_reason[is_censored] = ExclusionReason.CENSORED_PREDICTION
    rows = replace(
        rows,
        observed=np.where(is_model, np.nan, rows.observed),
        observed_side=rows.observed_side * ~is_censored,
        predicted=[np.where(is_placeholder, np.nan, rows.predicted[0])],
        predicted_side=[np.where(is_censored, rows.observed_side, rows.predicted_side[0])],
    )
    return rows, code


def reshape_to_wide(
    rows: RecordBatch, stack: TableStack, model_codes: Sequence[int], observed_code: int | None
) -> tuple[Iterator[PendingRecords], BoolArray]:
    """Return deferred batches of the records in `rows`, with columns for each of `model_codes`.

    `observed_code` is the model code of --observed-from, if any. Also return a mask of the rows
    with a prediction and no model, in records that have a row for every model. Rows of other models
    are excluded in place, before this function returns.
    """
    lacks_model = rows.model == 0
    if lacks_model.any():
        # A row with neither model nor prediction forms no record.
        is_empty = lacks_model & ~rows.has_prediction()
        mark_excluded(rows.exclusion_reason, is_empty, ExclusionReason.UNMATCHED)
    is_surplus = lacks_model & (rows.exclusion_reason == 0)
    codes = [*model_codes] if observed_code is None else [*model_codes, observed_code]
    first_rows, rows_by_code, surplus_records = _group_rows_by_record(
        rows, stack, codes, is_surplus
    )
    rows_by_model = rows_by_code[: len(model_codes)]
    is_surplus[is_surplus] = (rows_by_model[:, surplus_records] != NOT_FOUND).all(axis=0)

    def build_batch(chunk: slice) -> RecordBatch:
        if observed_code is None:
            records = _take_record_columns(rows, first_rows[chunk])
        else:
            records = _take_observations(rows, first_rows[chunk], rows_by_code[-1, chunk])
        return _add_model_columns(records, rows, stack, first_rows[chunk], rows_by_model[:, chunk])

    batch_size = max(limits.LONG_BATCH_CELLS // len(model_codes), _MIN_BATCH_RECORDS)
    chunks = iter_slices(len(first_rows), batch_size)
    return (partial(build_batch, chunk) for chunk in chunks), is_surplus


def _group_rows_by_record(
    rows: RecordBatch, stack: TableStack, model_codes: Sequence[int], is_queried: BoolArray
) -> tuple[IntArray, IntArray, IntArray]:
    """Return the first row of each record, and a (model, record) table of rows or NOT_FOUND.

    Also return the record of each row for which `is_queried` is true.
    """
    is_included = rows.exclusion_reason == 0
    key_columns = get_key_columns(rows, ["subject"])
    is_indexed = is_included & has_complete_key(rows)
    first_row_by_row = KeyIndex(key_columns, is_indexed).find_first_matches(key_columns, is_indexed)
    # A row with an incomplete key matches no other row, and forms its own record.
    singletons = np.flatnonzero(is_included & (first_row_by_row == NOT_FOUND))
    first_row_by_row[singletons] = singletons
    is_first_row = first_row_by_row == np.arange(len(rows), dtype=np.uint32)
    record_by_first_row = np.cumsum(is_first_row, dtype=np.uint32) - 1
    first_rows = np.flatnonzero(is_first_row).astype(np.uint32)

    model_count = len(model_codes)
    mark_excluded(rows.exclusion_reason, rows.model == 0, ExclusionReason.UNMATCHED)
    is_other_model = ~np.isin(rows.model, model_codes)
    mark_excluded(rows.exclusion_reason, is_other_model, ExclusionReason.MISSING_PREDICTED)
    row_count = int(np.count_nonzero(rows.exclusion_reason == 0))
    if len(first_rows) * model_count > max(_MAX_CELLS_PER_ROW * row_count, _SMALL_TABLE_CELLS):
        raise _make_disjoint_models_error(rows, stack, model_count)
    model_index_by_code = np.zeros(int(rows.model.max()) + 1, np.intp)
    model_index_by_code[list(model_codes)] = np.arange(model_count)
    rows_by_model = np.full((model_count, len(first_rows)), NOT_FOUND, np.uint32)
    for chunk in iter_slices(len(rows), limits.LONG_BATCH_CELLS):
        indices = chunk.start + np.flatnonzero(rows.exclusion_reason[chunk] == 0)
        record_indices = record_by_first_row[first_row_by_row[indices]]
        rows_by_model[model_index_by_code[rows.model[indices]], record_indices] = indices
    if model_count > 1 and np.count_nonzero((rows_by_model != NOT_FOUND).any(axis=0)) == row_count:
        raise _make_disjoint_models_error(rows, stack, model_count)
    return first_rows, rows_by_model, record_by_first_row[first_row_by_row[is_queried]]


def _take_record_columns(rows: RecordBatch, indices: IntArray) -> RecordBatch:
    """Return the `rows` at `indices` as included records without predictions."""
    per_record = rows.replace_roles({role: [] for role in get_roles(Trait.PER_MODEL)})
    records = per_record.take_records(indices)
    # The row may be excluded for having no model; its record is not.
    records.exclusion_reason[:] = ExclusionReason.NONE
    return records


def _take_observations(
    rows: RecordBatch, first_rows: IntArray, observed_rows: IntArray
) -> RecordBatch:
    """Return the records that start at `first_rows`, with the observations of `observed_rows`."""
    is_missing = observed_rows == NOT_FOUND
    records = _take_record_columns(rows, np.where(is_missing, first_rows, observed_rows))
    clear_values(records.observed, is_missing)
    clear_values(records.observed_side, is_missing)
    return replace(records, observed_row_number=records.get_row_numbers() * ~is_missing)


def _add_model_columns(
    records: RecordBatch,
    rows: RecordBatch,
    stack: TableStack,
    first_rows: IntArray,
    rows_by_model: IntArray,
) -> RecordBatch:
    """Return `records`, which start at `first_rows`, with the predictions of `rows_by_model`."""
    columns: dict[str, list[Any]] = {role: [] for role in get_roles(Trait.PER_MODEL)}
    uncensored_records = records.mask_censored_text()
    row_numbers = []
    unmatched_masks = []
    for model_rows in rows_by_model:
        is_unmatched = model_rows == NOT_FOUND
        indices = np.where(is_unmatched, first_rows, model_rows)
        model_records = rows.take_records(indices)
        compared_records = model_records.mask_censored_text()
        if len(records.observed_row_number):
            compared_records = replace(compared_records, observed=uncensored_records.observed)
        _validate_agreement(uncensored_records, compared_records, stack)
        records = _merge_censoring(records, model_records)
        for role, _, column in model_records.iter_columns(Trait.PER_MODEL):
            columns[role].append(clear_values(column, is_unmatched))
        unmatched_masks += [is_unmatched] * len(rows.predicted)
        row_numbers.append(model_records.get_row_numbers() * ~is_unmatched)
    records = records.replace_roles(columns)
    return replace(records, is_unmatched=unmatched_masks, row_numbers=row_numbers)


def _merge_censoring(records: RecordBatch, rows: RecordBatch) -> RecordBatch:
    """Return `records`, censored wherever they or their aligned `rows` of one model are."""
    if not rows.censoring_reason.any():
        return records
    is_newly_censored = (records.observed_side == 0) & (rows.observed_side != 0)
    takes_reason = is_newly_censored | (records.censoring_reason == 0)
    return replace(
        records,
        observed=np.where(is_newly_censored, rows.observed, records.observed),
        observed_side=np.where(is_newly_censored, rows.observed_side, records.observed_side),
        censoring_reason=np.where(takes_reason, rows.censoring_reason, records.censoring_reason),
    )


def _validate_agreement(records: RecordBatch, rows: RecordBatch, stack: TableStack) -> None:
    """Raise PrederrError if the aligned `rows` differ from `records` in a per-record role."""
    for role, column_index, expected in records.iter_columns(Trait.PER_RECORD):
        actual = rows.get_columns(role)[column_index]
        is_different = stack.encoders.find_differences(role, column_index, expected, actual)
        if actual.dtype.kind == "f":
            is_different &= ~(np.abs(expected - actual) <= RELATIVE_TOLERANCE * np.abs(expected))
        if not is_different.any():
            continue
        example = int(is_different.argmax())
        values = "one value here and another"
        if actual.dtype.kind == "f":
            values = f"{_format_value(actual[example])} here and {_format_value(expected[example])}"
        key = stack.format_key(rows, example, ("subject", "outcome"))
        message = (
            f"The rows of one record ({key}) differ in the"
            f" {_format_column_name(stack, role, column_index)}: {values} at"
            f" {stack.format_record_location(records, example)}."
        )
        hint = (
            "If they are different records, add a --key column that distinguishes them. Otherwise,"
            " correct one of the values."
        )
        raise PrederrError(message, hint, stack.format_record_location(rows, example))


def _format_column_name(stack: TableStack, role: str, column_index: int) -> str:
    """Return the name, for a message, of the column at `column_index` within `role`."""
    if role == "observed":
        return "observation"
    if role == "strata":
        return quote_value(stack.encoders.strata[column_index].name)
    return quote_value(getattr(stack.mapping, role)[column_index].name)


def _format_value(value: float) -> str:
    return "no value" if np.isnan(value) else format_exact(value)


def _make_disjoint_models_error(
    rows: RecordBatch, stack: TableStack, model_count: int
) -> PrederrError:
    """Return the error for a key whose values differ between the models."""
    key = stack.format_key(rows, int((rows.exclusion_reason == 0).argmax()), ("subject",))
    message = f"The {model_count:,} models have almost no keys in common. An example is ({key})."
    hint = "Use a --key column that has the same value in every model's row of a record."
    return PrederrError(message, hint, stack.name, "model_column")
