"""The record schema: one batch type from parsing to statistics, with columns named by role.

Each role is declared once, as a field of `RecordBatch` with its traits. Code that filters, joins,
reshapes, spills or compares records selects roles by trait. To add a role, declare it here, map
it in `column_mapping.py`, and parse it in `record_parser.py`.
"""

# ruff: noqa: RUF009 - the `_declare_*` helpers return `dataclasses.field`

import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Flag, auto
from functools import cache
from itertools import chain, compress, pairwise
from typing import Any, Self

import numpy as np

from prederr import limits
from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.dataset.exclusions import ExclusionReason
from prederr.parallel import map_in_order

# The column of a role that is not in use.
UNUSED: Any = np.empty(0)
_NO_INDICES = np.empty(0, np.int32)
# Unused capacity is never written, and so costs only address space.
_GROWTH_FACTOR = 4
_MIN_MAPPED_BYTES = 1 << 20

# The side of its limit on which a censored value lies. An uncensored value has the side 0.
BELOW_LIMIT = -1
ABOVE_LIMIT = 1
# F_FLAG and --censored state neither a limit nor a direction.
UNKNOWN_SIDE = 2


class Trait(Flag):
    """How generic code treats the columns of a role."""

    NONE = 0
    # Kept in the record store, for statistics.
    STORED = auto()
    # One column per model. Joined and reshaped.
    PER_MODEL = auto()
    # In the units of the predictions, and thus converted.
    PREDICTION = auto()
    # Rows with equal keys are exact duplicates only if they agree in this role.
    COMPARED = auto()
    # In a long layout, all rows of one record must agree in this role.
    PER_RECORD = auto()
    # Searched for sentinel values, such as -9999.
    MEASURED = auto()


_PREDICTION = Trait.STORED | Trait.PER_MODEL | Trait.PREDICTION | Trait.COMPARED | Trait.MEASURED
_COVARIATE = Trait.STORED | Trait.COMPARED | Trait.PER_RECORD


def _declare_column(traits: Trait = Trait.NONE) -> Any:
    """Return the dataclass field of a role with `traits` and one column."""
    return field(default_factory=lambda: UNUSED, metadata={"traits": traits})


def _declare_column_list(traits: Trait = Trait.NONE) -> Any:
    """Return the dataclass field of a role with `traits` and any number of columns."""
    return field(default_factory=list, metadata={"traits": traits})


@dataclass(frozen=True, kw_only=True)
class RecordBatch:
    """Records in input order. Values are on --input-scale, and NaN means missing.

    A censored cell such as <0.5 holds its limit, or NaN if it states none. A role that is not in
    use has an empty column, or an empty list of columns.
    """

    # Label codes; all 0 without a subject column.
    subject: IntArray = _declare_column(Trait.STORED)
    observed: FloatArray = _declare_column(_COVARIATE | Trait.MEASURED)
    predicted: list[FloatArray] = _declare_column_list(_PREDICTION)
    # The limits of each model's prediction interval.
    lower: list[FloatArray] = _declare_column_list(_PREDICTION)
    upper: list[FloatArray] = _declare_column_list(_PREDICTION)
    weight: FloatArray = _declare_column(_COVARIATE | Trait.MEASURED)
    time: FloatArray = _declare_column(_COVARIATE)
    # For zoned times: the seconds from `time`, which is on one axis, to local time.
    time_shift: FloatArray = _declare_column(Trait.STORED)
    strata: list[IntArray] = _declare_column_list(_COVARIATE)
    # In place of `strata`, until forecasts are joined: the codes of each column of each --by.
    factors: list[IntArray] = _declare_column_list(Trait.COMPARED)
    keys: list[IntArray] = _declare_column_list(Trait.STORED)
    # Codes of columns such as DVID and model, whose levels may not be poolable.
    markers: list[IntArray] = _declare_column_list(Trait.STORED | Trait.COMPARED)
    outcome: IntArray = _declare_column()
    # The model of each row of a long layout.
    model: IntArray = _declare_column()
    # The --lloq columns of all outcomes.
    lloq: list[FloatArray] = _declare_column_list(Trait.COMPARED)
    # An `ExclusionReason`, or 0 for a row that is not excluded so far.
    exclusion_reason: IntArray = _declare_column()
    # The `ExclusionReason` of a censored row. It applies unless an earlier reason does.
    censoring_reason: IntArray = _declare_column(Trait.COMPARED)
    # The sides of `observed` and of each column of `predicted`, such as BELOW_LIMIT.
    observed_side: IntArray = _declare_column(Trait.COMPARED)
    predicted_side: list[IntArray] = _declare_column_list(Trait.PER_MODEL | Trait.COMPARED)
    # NONMEM rows whose residuals are 0, although the observation differs from PRED.
    is_likelihood_row: BoolArray = _declare_column()
    # Per model, after a join or reshape: whether the record has no row for that model.
    is_unmatched: list[BoolArray] = _declare_column_list()
    # A hash of all cells of the input row.
    row_hash: IntArray = _declare_column()
    # Row numbers, counted from 1 across all input files. A reshaped long layout has one column per
    # model, with 0 for no row. To save memory, an empty list means consecutive numbers after
    # `row_offset`, without the rows at `skipped_indices`.
    row_numbers: list[IntArray] = _declare_column_list(Trait.STORED)
    # With --observed-from, after reshaping: the row that supplies the observation, or 0.
    observed_row_number: IntArray = _declare_column()

    row_offset: int = 0
    skipped_indices: IntArray = field(default_factory=lambda: _NO_INDICES)
    # In a store: the number of records in earlier batches.
    start_index: int = 0

    def __len__(self) -> int:
        return len(self.subject)

    def get_columns(self, role: str) -> list[Any]:
        """Return the columns of `role` as a list, which is empty if the role is not in use."""
        value = getattr(self, role)
        if isinstance(value, list):
            return value
        return [value] if len(value) else []

    def iter_columns(self, trait: Trait) -> Iterator[tuple[str, int, Any]]:
        """Yield (role, index within the role, column) for each column that has `trait`."""
        for role in get_roles(trait):
            for index, column in enumerate(self.get_columns(role)):
                yield role, index, column

    def replace_roles(self, columns_by_role: dict[str, Any]) -> Self:
        """Return a batch in which the roles in `columns_by_role` have the given columns."""
        return replace(self, **columns_by_role)

    def map_columns(self, transform: Callable[[Any], Any], trait: Trait = Trait.NONE) -> Self:
        """Return a batch with `transform` applied to each column in use that has `trait`."""
        transformed: dict[str, Any] = {}
        for role in get_roles(trait):
            value = getattr(self, role)
            if isinstance(value, list):
                transformed[role] = [transform(column) for column in value]
            elif value is not UNUSED:
                transformed[role] = transform(value)
        return self.replace_roles(transformed)

    def select_roles(self, trait: Trait) -> RecordBatch:
        """Return the same records with only the roles that have `trait`. No column is copied."""
        return RecordBatch(
            row_offset=self.row_offset,
            skipped_indices=self.skipped_indices,
            **{role: getattr(self, role) for role in get_roles(trait)},
        )

    def select_models(self, is_selected: Sequence[bool]) -> Self:
        """Return a batch with the columns of only those models for which `is_selected` is true."""
        roles = [*get_roles(Trait.PER_MODEL), "is_unmatched"]
        return self.replace_roles(
            {role: list(compress(getattr(self, role), is_selected)) for role in roles}
        )

    def to_local_time(self) -> Self:
        """Return the same records with `time` as local time, for display only."""
        return replace(self, time=self.time + self.time_shift) if len(self.time_shift) else self

    def has_prediction(self) -> BoolArray:
        """Return where some model has a prediction, which may be censored."""
        masks = [~np.isnan(column) for column in self.predicted]
        return np.asarray(np.any([*masks, *(sides != 0 for sides in self.predicted_side)], axis=0))

    def mask_censored_text(self) -> Self:
        """Return the same records with NaN in place of the limit of each cell such as <0.5."""
        if not self.censoring_reason.any():
            return self
        is_text = self.censoring_reason == int(ExclusionReason.CENSORED_TEXT)
        predicted = [
            np.where(sides == 0, values, np.nan)
            for values, sides in zip(self.predicted, self.predicted_side, strict=True)
        ]
        if not len(self.observed):
            return replace(self, predicted=predicted)
        return replace(self, observed=np.where(is_text, np.nan, self.observed), predicted=predicted)

    def take_records(self, indices: IntArray | slice) -> Self:
        """Return the records at `indices`, with explicit row numbers."""
        taken = self.map_columns(lambda column: column[indices])
        if self.row_numbers:
            return taken
        if isinstance(indices, slice):
            indices = np.arange(*indices.indices(len(self)))
        row_numbers = [self._compute_row_numbers(indices)]
        return replace(taken, row_numbers=row_numbers, skipped_indices=_NO_INDICES)

    def filter_records(self, is_kept: BoolArray) -> Self:
        """Return the records for which `is_kept` is true. Implicit row numbers stay implicit.

        The batch must have no `skipped_indices` yet.
        """
        if is_kept.all():
            return self
        kept = self.map_columns(lambda column: column[is_kept])
        if self.row_numbers:
            return kept
        return replace(kept, skipped_indices=np.flatnonzero(~is_kept).astype(np.int32))

    def materialize_row_numbers(self) -> Self:
        """Return the same records with explicit `row_numbers`."""
        return self if self.row_numbers else self.take_records(slice(None))

    def get_row_numbers(self, model: int = 0) -> IntArray:
        """Return the number of the input row of each record, for the model with index `model`."""
        if not self.row_numbers:
            return self._compute_row_numbers(np.arange(len(self)))
        # Several predicted columns can share one input row.
        return self.row_numbers[model * len(self.row_numbers) // max(len(self.predicted), 1)]

    def _compute_row_numbers(self, indices: IntArray) -> IntArray:
        """Return the row numbers of the records at `indices`, if `row_numbers` is empty."""
        numbers = indices + (self.row_offset + 1)
        if len(self.skipped_indices):
            kept_before_skip = self.skipped_indices - np.arange(len(self.skipped_indices))
            numbers += np.searchsorted(kept_before_skip, indices, "right")
        return numbers.astype(np.uint32)


# Builds a batch when called, so that the work can run in a worker thread.
type PendingRecords = Callable[[], RecordBatch]

_TRAITS_BY_ROLE: dict[str, Trait] = {
    role.name: role.metadata["traits"] for role in fields(RecordBatch) if role.metadata
}


@cache
def get_roles(trait: Trait = Trait.NONE) -> tuple[str, ...]:
    """Return the names of the roles that have `trait`, in schema order; by default, all roles."""
    return tuple(role for role, traits in _TRAITS_BY_ROLE.items() if trait in traits)


def _allocate_zeros(length: int, dtype: np.dtype) -> np.ndarray:
    """Return zeros. Unlike heap memory, a memory map is resident only while it holds values."""
    byte_count = length * dtype.itemsize
    if byte_count < _MIN_MAPPED_BYTES:
        return np.zeros(length, dtype)
    return np.frombuffer(mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY), dtype)


def _has_nonzero_bits(column: np.ndarray) -> bool:
    return bool(column.view(f"u{column.itemsize}").max(initial=0))


class _GrowingColumn:
    """A column of unknown length. Parts that are all zero are not written, and use no memory."""

    def __init__(self, dtype: np.dtype) -> None:
        self._buffer = np.zeros(0, dtype)
        self._length = 0

    def get_values(self) -> np.ndarray:
        return self._buffer[: self._length]

    def append_values(self, values: np.ndarray) -> None:
        end = self._length + len(values)
        if end > len(self._buffer):
            previous_values = self.get_values()
            self._buffer = _allocate_zeros(_GROWTH_FACTOR * end, self._buffer.dtype)
            self._length = 0
            self.append_values(previous_values)
        if _has_nonzero_bits(values):
            self._buffer[self._length : end] = values
        self._length = end


def concat_batches(batches: Iterable[RecordBatch]) -> RecordBatch:
    """Concatenate one or more `batches` with the same roles.

    They must have no `skipped_indices`. Each batch is released once it is copied, so peak memory
    is close to the size of the result.
    """

    def list_columns(batch: RecordBatch) -> list[np.ndarray]:
        columns: list[np.ndarray] = []
        batch.map_columns(columns.append)
        return columns

    remaining = iter(batches)
    first = next(remaining)
    growing_columns = [_GrowingColumn(column.dtype) for column in list_columns(first)]
    row_ranges = []
    for batch in chain([first], remaining):
        row_ranges.append((batch.row_offset + 1, batch.row_offset + 1 + len(batch)))
        for growing_column, column in zip(growing_columns, list_columns(batch), strict=True):
            growing_column.append_values(column)
    columns = map(_GrowingColumn.get_values, growing_columns)
    concatenated = first.map_columns(lambda _: next(columns))
    if first.row_numbers or all(stop == start for (_, stop), (start, _) in pairwise(row_ranges)):
        return concatenated
    row_numbers = np.concatenate([np.arange(*bounds, dtype=np.uint32) for bounds in row_ranges])
    return replace(concatenated, row_numbers=[row_numbers])


def gather_values(column: np.ndarray, indices: IntArray) -> np.ndarray:
    """Return `column[indices]`, using worker threads. An index past the end reads the last item."""
    values = _allocate_zeros(len(indices), column.dtype)

    def gather_chunk(chunk: slice) -> None:
        column.take(indices[chunk], mode="clip", out=values[chunk])

    if _has_nonzero_bits(column):
        list(map_in_order(gather_chunk, iter_slices(len(indices), limits.BATCH_ROWS)))
    return values


def clear_values(column: np.ndarray, mask: BoolArray) -> np.ndarray:
    """Set `column` to its missing value, NaN or 0, in place where `mask` is true, and return it."""
    column[mask] = np.nan if column.dtype.kind == "f" else 0
    return column


def iter_slices(length: int, size: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `size` items that cover `length` items."""
    return (slice(start, start + size) for start in range(0, length, size))
