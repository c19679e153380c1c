"""Build the table for --export records: a row for each outcome, model and used record."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from prederr.dataset.outcome_dataset import Dataset, OutcomeDataset
from prederr.dataset.record_batch import RecordBatch
from prederr.result import Result
from prederr.result_tables import to_datetimes
from prederr.stats.error_columns import ErrorColumns
from prederr.stats.grouping import Grouping, make_range_grouping, make_stratum_groupings
from prederr.stats.record_listing import list_records

_FIXED_COLUMNS = ("model", "record", "subject", "observed", "predicted", "error", "percent_error")


def iter_record_tables(result: Result, dataset: Dataset) -> Iterator[pl.DataFrame]:
    """Yield the records of `dataset`, one table per outcome, model and batch.

    `result` provides the edges of the ranges.
    """
    for outcome, outcome_dataset in zip(result.outcomes, dataset.outcome_datasets, strict=True):
        groupings = [
            make_range_grouping(outcome_dataset, outcome.ranges),
            *make_stratum_groupings(outcome_dataset),
        ]
        for model_index in range(len(outcome.models)):
            build_table = partial(_build_batch_table, outcome_dataset, groupings, model_index)
            yield from outcome_dataset.store.map_batches(build_table)


def _build_batch_table(
    dataset: OutcomeDataset, groupings: Sequence[Grouping], model_index: int, batch: RecordBatch
) -> pl.DataFrame:
    """Return the export rows of `batch` for the model at `model_index`.

    `groupings` holds the range grouping, followed by one grouping for each --by column.
    """
    column_names = dataset.record_counts.column_names
    records = list_records(dataset, batch, model_index)
    errors = ErrorColumns(dataset, batch, model_index)
    ranges, *strata = (_get_group_labels(grouping, errors) for grouping in groupings)

    columns = {}
    if dataset.outcome is not None:
        columns["outcome"] = pl.repeat(dataset.outcome, len(batch), dtype=pl.String, eager=True)
    columns |= {name: records[name] for name in _FIXED_COLUMNS}
    columns["range"] = ranges

    def add_input_column(name: str, role: str, column: pl.Series) -> None:
        """Add `column` as `name`, appending `role` to the name until it is unique."""
        while name in columns:
            name += f"_{role}"
        columns[name] = column

    for index, key in enumerate(column_names.key):
        if key != column_names.time:
            add_input_column(key, "key", records[f"key_{index}"])
    if column_names.time:
        times = to_datetimes(records["time"]) if column_names.time_is_datetime else records["time"]
        add_input_column(column_names.time, "time", times)
    if column_names.weight:
        add_input_column(column_names.weight, "weight", pl.Series(batch.weight))
    for name, labels in zip(dataset.strata, strata, strict=True):
        add_input_column(name, "stratum", labels)
    return pl.DataFrame(columns)


def _get_group_labels(grouping: Grouping, errors: ErrorColumns) -> pl.Series:
    """Return the label of the group in `grouping` for each record of `errors`."""
    labels = pl.Series(grouping.levels, dtype=pl.String)
    return labels.gather(grouping.assign_groups(errors).astype(np.intp))
