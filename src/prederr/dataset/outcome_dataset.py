"""The output of the loader: the used records and the row counts of each outcome."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from prederr.arrays import FloatArray, IntArray
from prederr.config.options import Options
from prederr.dataset.record_batch import RecordBatch
from prederr.dataset.store import RecordStore
from prederr.parsing.label_encoding import Levels
from prederr.record_counts import Exclusion, InputInfo, RecordCounts


@dataclass(frozen=True, kw_only=True)
class OutcomeSchema:
    """The properties of one outcome that are known before its records are selected."""

    name: str | None
    options: Options
    models: Sequence[str]
    has_subjects: bool


class BatchAggregator(Protocol):
    """Receives each non-empty batch of used records while the input is being read."""

    def aggregate_batch(self, batch: RecordBatch) -> Any:
        """Return a partial result for `batch`. Runs in a worker thread, in any order.

        `batch.start_index` is not set yet, and label codes are not in report order.
        """

    def merge_partial(self, partial: Any) -> None:
        """Merge one result of `aggregate_batch`. Runs in the main thread, in input order."""

    @property
    def byte_count(self) -> int:
        """The approximate size of the merged results."""


type AggregatorFactory = Callable[[OutcomeSchema], BatchAggregator]


class HistoryScales(NamedTuple):
    """The errors of the seasonal naive forecast over --history, with NaN where undefined.

    The arrays are indexed like `OutcomeDataset.subjects.names`, or have one item without subjects.
    """

    mean_absolute: FloatArray
    mean_squared: FloatArray


@dataclass(frozen=True, kw_only=True)
class OutcomeDataset:
    """The used records of one outcome. `options` holds that outcome's options."""

    outcome: str | None
    options: Options
    record_counts: RecordCounts
    store: RecordStore
    # Has merged every batch of `store`.
    aggregator: BatchAggregator
    # All subjects, including those without a used record. None without a subject column.
    subjects: Levels | None
    # The number of excluded rows of each subject in `subjects`.
    excluded_by_subject: IntArray
    # The levels of each --by, in the order of `RecordBatch.strata`. A level may be empty.
    strata: Mapping[str, Levels]
    decode_keys: Callable[[IntArray], pl.Series]
    # None without --history.
    history_scales: HistoryScales | None = None

    def build_identifiers(self, batch: RecordBatch, model: int) -> pl.DataFrame:
        """Return the columns `record`, `subject`, `key_0`, `key_1`... for the records of `batch`.

        `record` is the input row number for the model with index `model`.
        """
        subject = pl.repeat(None, len(batch), dtype=pl.String, eager=True)
        if self.subjects:
            subject = self.subjects.names.gather(self.subjects.get_indices(batch.subject))
        record = batch.get_row_numbers(model).astype(np.int64)
        keys = {f"key_{index}": self.decode_keys(key) for index, key in enumerate(batch.keys)}
        return pl.DataFrame({"record": record, "subject": subject, **keys})


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """The loaded input of a run."""

    inputs: Sequence[InputInfo]
    outcome_datasets: Sequence[OutcomeDataset]
    # Rows that belong to no outcome, such as doses in a compartment that is never sampled.
    unassigned: Sequence[Exclusion]
    # Rows of --predictions files that match no record. None without such files.
    unmatched_prediction_count: int | None
    # Builds the table of excluded rows, for --export excluded.
    list_excluded: Callable[[], pl.DataFrame]
