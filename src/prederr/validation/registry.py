"""Register input checks and findings, and pass each the values that its parameters name."""

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from prederr.arrays import IntArray
from prederr.config.options import Options
from prederr.dataset.column_mapping import ColumnMapping
from prederr.dataset.dosing import DosingRules
from prederr.dataset.inputs import MappedTable
from prederr.dataset.record_batch import RecordBatch
from prederr.dataset.store import RecordStore
from prederr.parsing.filters import Filter
from prederr.record_counts import Exclusion
from prederr.validation.sentinel_values import ValueRanges

# Returns the file and line of a row number.
type LocationFormatter = Callable[[int], str]


class FlaggedRows(NamedTuple):
    """The number of used records with some defect, and the row number of the first (0 if none)."""

    record_count: int = 0
    first_row_number: int = 0

    def merge_later(self, later: FlaggedRows) -> FlaggedRows:
        """Return the combination with the rows `later`, which follow these in the input."""
        first_row_number = self.first_row_number or later.first_row_number
        return FlaggedRows(self.record_count + later.record_count, first_row_number)


@dataclass(frozen=True, kw_only=True)
class InputEvidence:
    """The values about one outcome that a registered function can request by parameter name."""

    options: Options
    outcome: str | None
    models: Sequence[str]
    # The models of all outcomes.
    all_models: Sequence[str]
    store: RecordStore

    # One item per data table.
    tables: Sequence[MappedTable]
    mappings: Sequence[ColumnMapping]
    table_names: Sequence[str]
    where_filters: Sequence[Sequence[Filter]]
    has_nonmem_table: bool
    format_row_location: LocationFormatter
    # Returns the index of the data table of each record.
    get_table_indices: Callable[[RecordBatch], IntArray]

    exclusions: tuple[Exclusion, ...]
    excluded_count_by_reason: Counter[int]
    used_row_count: int
    # Uncensored observed values, and those that are 0.
    observation_count: int
    zero_count: int
    missing_prediction_counts: Counter[str]
    repeated_row_count: int
    repeated_observation_count: int

    likelihood_rows: FlaggedRows
    # The rules of the table that contains the first likelihood row, if there is one.
    likelihood_rules: DosingRules | None
    invalid_weight_rows: FlaggedRows
    value_ranges: ValueRanges
    time_types: Collection[str]
    # The distinct labels among the used records, by column name, in `RecordBatch.markers` order.
    marker_labels: Mapping[str, pl.Series]
    # `SubjectEncoder.sorted_labels`, or None without a subject column.
    sorted_subjects: pl.DataFrame | None


class Registry[Result]:
    """Functions by code, in order of registration. Their parameters are `InputEvidence` fields."""

    def __init__(self) -> None:
        self.functions: dict[str, Callable[..., Result]] = {}

    def register_function(
        self, code: str
    ) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
        """Return a decorator that registers a function under `code`."""
        return lambda function: self.functions.setdefault(code, function)

    def call_function(self, code: str, evidence: InputEvidence) -> Result:
        """Call the function `code` with the fields of `evidence` that its parameters name."""
        function = self.functions[code]
        parameters = inspect.signature(function).parameters
        return function(**{name: getattr(evidence, name) for name in parameters})
