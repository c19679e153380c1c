"""Give each observation one record per forecast origin, if only --predictions files have --origin.

The origin is the last key column of the predictions, and the data lack it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from prederr.arrays import BoolArray, IntArray
from prederr.dataset.column_mapping import select_factors
from prederr.dataset.exclusions import ExclusionReason, is_observation, mark_excluded
from prederr.dataset.record_batch import RecordBatch, clear_values, gather_values
from prederr.dataset.table_stack import TableStack
from prederr.errors import PrederrError
from prederr.parallel import sort_in_parallel
from prederr.parsing.label_encoding import NO_KEY
lazy from prederr.dataset.key_index import NOT_FOUND, KeyIndex, has_complete_key


def validate_forecast_keys(forecasts: RecordBatch, stack: TableStack) -> None:
    """Raise PrederrError if a row of `forecasts` has a prediction and an incomplete key.

    Its observation may have other forecasts, so that nothing else would reveal the omission.
    """
    is_identified = has_complete_key(forecasts)
    for role in stack.identifier_roles:
        is_identified &= getattr(forecasts, role) != 0
    is_unidentified = ~is_identified & forecasts.has_prediction()
    if is_unidentified.any():
        index = int(is_unidentified.argmax())
        key = stack.format_key(forecasts, index, stack.identifier_roles)
        message = f"A forecast has a missing value in its key ({key})."
        hint = "Fill in the value: with --origin, each forecast must identify its observation."
        raise PrederrError(message, hint, stack.format_record_location(forecasts, index))


def expand_to_origins(
    data: RecordBatch,
    data_stack: TableStack,
    files: Sequence[RecordBatch],
    stacks: Sequence[TableStack],
    data_indices: Sequence[IntArray],
) -> tuple[RecordBatch, list[IntArray]]:
    """Return the rows `data`, each repeated for every origin of its forecasts in `files`.

    `data_indices` holds the data row of each row of each file, or NOT_FOUND. Also return, for each
    file, its row for each record, or NOT_FOUND. A row without a forecast remains one record.
    """
    has_forecast = np.zeros(len(data), bool)
    file_rows = []
    for indices in data_indices:
        is_matched = indices != NOT_FOUND
        has_forecast[indices[is_matched]] = True
        is_included = gather_values(data.exclusion_reason, indices) == 0
        file_rows.append(np.flatnonzero(is_matched & is_included).astype(np.uint32))
    single_rows = np.flatnonzero(~has_forecast | (data.exclusion_reason != 0)).astype(np.uint32)
    _exclude_outside_backtest(data, has_forecast)

    def stack_columns(columns: Sequence[np.ndarray], single_values: np.ndarray | int) -> np.ndarray:
        """Concatenate the `file_rows` of `columns`, and `single_values` for the `single_rows`."""
        parts = [
            column if len(rows) == len(column) else gather_values(column, rows)
            for column, rows in zip(columns, file_rows, strict=True)
        ]
        return np.concatenate([*parts, np.full(len(single_rows), single_values, parts[0].dtype)])

    data_rows = stack_columns(data_indices, single_rows)
    origins = stack_columns([file.keys[-1] for file in files], NO_KEY)
    sources, record_indices = _find_distinct_records(data_rows, origins, len(files) > 1)
    data_rows, origins = gather_values(data_rows, sources), gather_values(origins, sources)
    records = data.materialize_row_numbers().map_columns(partial(gather_values, indices=data_rows))

    # The conditions on the horizon or the origin were evaluated on the forecasts.
    reasons = gather_values(stack_columns([file.exclusion_reason for file in files], 0), sources)
    reasons = clear_values(reasons, reasons < int(ExclusionReason.FILTERED))
    np.copyto(records.exclusion_reason, reasons, where=reasons > 0)
    forecast_factors = [
        gather_values(stack_columns(columns, 0), sources)
        for columns in zip(*(file.factors for file in files), strict=True)
    ]
    strata = _combine_factors(records, forecast_factors, data_stack, stacks[0])

    matches: list[IntArray] = []
    start = 0
    for rows in file_rows:
        file_matches = np.full(len(records), NOT_FOUND, np.uint32)
        file_matches[record_indices[start : start + len(rows)]] = rows
        matches.append(file_matches)
        start += len(rows)
    return replace(records, keys=[*records.keys, origins], strata=strata, factors=[]), matches


def _find_distinct_records(
    data_rows: IntArray, origins: IntArray, may_repeat: bool
) -> tuple[IntArray, IntArray]:
    """Return the first index of each distinct (data row, origin), and the record of every index.

    Records are in the order of the data rows. Pairs are compared only if `may_repeat` is true.
    """
    # Sorting packed pairs is several times faster than a stable argsort.
    pairs = np.left_shift(data_rows, 32, dtype=np.uint64)
    pairs |= np.arange(len(data_rows), dtype=np.uint32)
    duplicates = originals = data_rows[:0]
    if may_repeat:
        index = KeyIndex([data_rows, origins], np.ones(len(data_rows), bool))
        duplicates, originals = index.find_duplicates()
        pairs = np.delete(pairs, duplicates)
    sort_in_parallel(pairs)
    sources = pairs.astype(np.uint32)
    record_indices = np.empty(len(data_rows), np.uint32)
    record_indices[sources] = np.arange(len(sources), dtype=np.uint32)
    record_indices[duplicates] = record_indices[originals]
    return sources, record_indices


def _exclude_outside_backtest(data: RecordBatch, has_forecast: BoolArray) -> None:
    """Exclude, in place, the rows of `data` before the first or after the last forecast time.

    Subjects whose rows end at the same time share these two times, so the missing forecasts of one
    series cannot shorten its own backtest. If none of them has a forecast, no row is excluded.
    """
    end_times = np.full(int(data.subject.max()) + 1, np.nan)
    np.fmax.at(end_times, data.subject, data.time)
    distinct_end_times, group_by_subject = np.unique(end_times, return_inverse=True)
    groups = group_by_subject[data.subject]
    forecast_groups, forecast_times = groups[has_forecast], data.time[has_forecast]
    first_times, last_times = np.full((2, len(distinct_end_times)), np.nan)
    np.fmin.at(first_times, forecast_groups, forecast_times)
    np.fmax.at(last_times, forecast_groups, forecast_times)
    reasons = data.exclusion_reason
    mark_excluded(reasons, data.time < first_times[groups], ExclusionReason.TRAINING_PERIOD)
    mark_excluded(reasons, data.time > last_times[groups], ExclusionReason.AFTER_FORECASTS)


def _combine_factors(
    records: RecordBatch,
    forecast_factors: Sequence[IntArray],
    data_stack: TableStack,
    forecast_stack: TableStack,
) -> list[IntArray]:
    """Return the stratum codes of `records`, from their own factors and `forecast_factors`."""
    factor_indices = [*data_stack.mapping.factor_indices, *forecast_stack.mapping.factor_indices]
    factors = dict(zip(factor_indices, [*records.factors, *forecast_factors], strict=True))
    # Filtered records, doses and rows outside the backtest create no stratum.
    is_active = is_observation(records.exclusion_reason)
    return [
        encoder.combine_factors([codes * is_active for codes in select_factors(factors, by_index)])
        for by_index, encoder in enumerate(data_stack.encoders.strata)
    ]
