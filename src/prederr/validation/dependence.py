"""Detect dependent records, for which intervals that assume independence are too narrow."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from prederr.arrays import FloatArray
from prederr.config.options import Options
from prederr.dataset.column_mapping import POOLED_MODEL_COLUMNS, list_indices
from prederr.dataset.inputs import MappedTable
from prederr.dataset.record_batch import RecordBatch
from prederr.dataset.store import RecordStore
from prederr.parsing.numbers import is_missing_token
from prederr.parsing.scales import convert_scale
from prederr.readers.base import casefold_name, find_column_indices

_UNIT = (
    "u?subj(?:ect)?|patient|pat|participant|person|individual|volunteer|donor|animal|sensor|device"
)
_IDENTIFIER = re.compile(
    rf"(?i:(?:{_UNIT})[ ._-]?(?:id|no\.?|nr|num|number|code|name)?|(?:.*[ ._-])?id|id[ ._-].+)"
    r"|.*[a-z](?:ID|Id)|(?i:(?:user|customer|client|pt|site|station)id)"
)
# These end in "id", but name a model or a quantile.
_OTHER_IDENTIFIERS = (*POOLED_MODEL_COLUMNS, "output_type_id")
# Errors that vary by less than this, relative to the values, differ only by rounding.
_ROUNDING_TOLERANCE = 1e-12


def find_repeating_identifier(
    tables: Sequence[MappedTable], store: RecordStore, ignored_names: Sequence[str]
) -> str | None:
    """Return the name of an unused identifier column with repeated values among the used records.

    `store` holds the used records of `tables`. A constant column does not count, since it defines
    no groups. This reads the identifier columns of `tables` again.
    """
    skipped_names = {casefold_name(name) for name in (*ignored_names, *_OTHER_IDENTIFIERS)}
    for name in dict.fromkeys(name for mapped in tables for name in _list_unused_names(mapped)):
        if casefold_name(name) in skipped_names or not _IDENTIFIER.fullmatch(name.strip()):
            continue
        if _has_repeated_labels(_iter_used_cells(tables, store, name)):
            return name
    return None


def _list_unused_names(mapped: MappedTable) -> list[str]:
    """Return the names of the columns of `mapped` that have no role, or are only keys."""
    mapping = mapped.mapping
    used_columns = [*mapping.observed, *mapping.predicted, *mapping.outcome, *mapping.model]
    used_columns += [*mapping.time, *mapping.weight, *(c for by in mapping.strata for c in by)]
    used_indices = list_indices(used_columns)
    return [name for index, name in enumerate(mapped.table.columns) if index not in used_indices]


def _iter_used_cells(
    tables: Sequence[MappedTable], store: RecordStore, name: str
) -> Iterator[pl.Series]:
    """Yield the text of the column `name` for the records in `store`, in batches in input order.

    A table that lacks the column, or cannot decode it, is read only to count its rows.
    """
    row_numbers = np.sort(np.concatenate([batch.get_row_numbers() for batch in store]))
    row_offset = 0
    for mapped in tables:
        table = mapped.table
        indices = find_column_indices(name, table.columns)
        is_readable = bool(indices) and indices[0] not in table.column_errors
        index = indices[0] if is_readable else mapped.column_indices[0]
        for read_cells in table.iter_batches([index]):
            cells = read_cells()
            start, end = np.searchsorted(row_numbers, [row_offset + 1, row_offset + len(cells) + 1])
            if is_readable:
                yield cells.take_rows(row_numbers[start:end] - (row_offset + 1)).get_text(index)
            row_offset += len(cells)


def _has_repeated_labels(batches: Iterable[pl.Series]) -> bool:
    """Return whether `batches` hold several distinct labels, of which at least one repeats."""
    label_count = 0
    distinct_hashes = [pl.Series(dtype=pl.UInt64)]
    for labels in batches:
        hashes = labels.filter(~is_missing_token(labels)).str.strip_chars().hash()
        distinct_hashes.append(hashes.unique())
        if 1 < len(distinct_hashes[-1]) < len(hashes):
            return True
        label_count += len(hashes)
    return 1 < pl.concat(distinct_hashes).n_unique() < label_count


def compute_error_autocorrelation(store: RecordStore, options: Options, model_index: int) -> float:
    """Return the lag-1 autocorrelation of the errors of one model, or 0 if they are constant.

    The errors are on `options.scale`, in time order if `store` has times, and else in input order.
    """

    def compute_errors(batch: RecordBatch) -> FloatArray:
        observed, predicted = (
            convert_scale(values, options.input_scale, options.scale)
            for values in (batch.observed, batch.predicted[model_index])
        )
        return observed - predicted

    def iter_errors() -> Iterator[FloatArray]:
        if options.time:
            order = np.concatenate([batch.time for batch in store]).argsort(kind="stable")
            yield np.concatenate(list(store.map_batches(compute_errors)))[order]
        else:
            yield from store.map_batches(compute_errors)

    mean = sum(errors.sum() for errors in store.map_batches(compute_errors)) / store.record_count
    square_sum = product_sum = previous = 0.0
    for errors in iter_errors():
        centered = errors - mean
        square_sum += np.square(centered).sum()
        product_sum += previous * centered[0] + (centered[1:] * centered[:-1]).sum()
        previous = centered[-1]
    magnitude = max(
        np.abs(convert_scale(batch.observed, options.input_scale, options.scale)).max()
        for batch in store
    )
    if np.sqrt(square_sum / store.record_count) <= _ROUNDING_TOLERANCE * (magnitude + abs(mean)):
        return 0
    return float(product_sum / square_sum)
