"""Tables of individual records: the largest errors, and an evenly spaced sample."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from prederr.arrays import FloatArray, IntArray
from prederr.dataset.outcome_dataset import OutcomeDataset
from prederr.dataset.record_batch import RecordBatch
from prederr.metric_info import Basis
from prederr.stats.error_columns import ErrorColumns

_MAX_SAMPLE_SIZE = 5_000
_LARGEST_ERROR_COUNT = 10


def list_records(dataset: OutcomeDataset, batch: RecordBatch, model_index: int) -> pl.DataFrame:
    """Return one row per record of `batch`, with its values for the model at `model_index`.

    The columns are model, those of `OutcomeDataset.build_identifiers`, observed, predicted, error,
    percent_error, ratio and, with --time, time. An undefined or infinite value is null.
    """
    columns = ErrorColumns(dataset, batch.to_local_time(), model_index)
    # Adding 0.0 turns −0 into 0.
    values = {
        "observed": columns.observed,
        "predicted": columns.predicted,
        "error": columns.error + 0.0,
        "percent_error": columns.percent_error + 0.0,
        "ratio": columns.ratio,
    }
    if dataset.record_counts.column_names.time:
        values["time"] = columns.time
    values = {
        name: np.where(np.isfinite(column), column, np.nan) for name, column in values.items()
    }
    model = pl.repeat(dataset.record_counts.models[model_index], len(batch), eager=True)
    identifiers = dataset.build_identifiers(batch, model_index)
    return pl.DataFrame(
        [model.alias("model"), *identifiers, *pl.DataFrame(values, nan_to_null=True)]
    )


def list_records_at(dataset: OutcomeDataset, indices: IntArray, model_index: int) -> pl.DataFrame:
    """Return `list_records` for the used records at `indices`, in that order."""
    order = np.argsort(indices)
    records = list_records(dataset, dataset.store.take_records(indices[order]), model_index)
    return records[np.argsort(order)]


def sample_records(dataset: OutcomeDataset) -> pl.DataFrame:
    """Return `list_records` for at most 5,000 evenly spaced records of `dataset`, per model."""
    record_count, models = dataset.record_counts.record_count, dataset.record_counts.models
    step = math.ceil(record_count / _MAX_SAMPLE_SIZE)
    batch = dataset.store.take_records(np.arange(0, record_count, step))
    return pl.concat(list_records(dataset, batch, index) for index in range(len(models)))


class ErrorCandidates(NamedTuple):
    """The records of one batch that may be among the largest errors."""

    # Within the batch.
    indices: IntArray
    magnitudes: FloatArray


class LargestErrors:
    """Tracks one model's 10 largest errors on `basis`. Of equal errors, the earlier ranks first."""

    def __init__(self, basis: Basis) -> None:
        self._basis = basis
        # Indices among the used records, largest error first.
        self.indices: IntArray = np.empty(0, np.intp)
        self._magnitudes: FloatArray = np.empty(0)
        # It only increases, so a stale value in a worker thread merely yields more candidates.
        self._threshold = 0.0

    def find_candidates(self, columns: ErrorColumns) -> ErrorCandidates:
        """Return the records of `columns` that may be among the largest errors. Thread-safe."""
        magnitudes = columns.compute_error_magnitude(self._basis)
        indices = np.flatnonzero(magnitudes >= self._threshold)
        if len(indices) > _LARGEST_ERROR_COUNT:
            selected = magnitudes[indices]
            cutoff = np.partition(selected, -_LARGEST_ERROR_COUNT)[-_LARGEST_ERROR_COUNT]
            ties = indices[selected == cutoff][:_LARGEST_ERROR_COUNT]
            indices = np.concatenate([indices[selected > cutoff], ties])
        return ErrorCandidates(indices, magnitudes[indices])

    def add_candidates(self, candidates: ErrorCandidates, start_index: int) -> None:
        """Merge the `candidates` of the batch whose first record is at `start_index`."""
        indices = np.concatenate([self.indices, candidates.indices + start_index])
        magnitudes = np.concatenate([self._magnitudes, candidates.magnitudes])
        order = np.lexsort((indices, -magnitudes))[:_LARGEST_ERROR_COUNT]
        self.indices, self._magnitudes = indices[order], magnitudes[order]
        if len(order) == _LARGEST_ERROR_COUNT:
            self._threshold = self._magnitudes[-1]
