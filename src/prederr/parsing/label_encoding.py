"""Encode labels as integer codes. Code 0 is a missing label.

`LabelEncoder` encodes one column and `CombinationEncoder` combines several. The encoders of
subjects, keys, outcomes and strata add only the rules of their role. All are thread-safe.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from prederr import limits
from prederr.arrays import FloatArray, IntArray
from prederr.errors import PrederrError
from prederr.formatting import quote_value
from prederr.parsing.cells import CellReader, ColumnRef
from prederr.parsing.datetimes import format_instants
from prederr.parsing.labels import (
    Notation,
    join_names,
    normalize_keys,
    normalize_labels,
    normalize_names,
    normalize_values,
    sort_naturally,
)
from prederr.parsing.numbers import MAX_EXACT_INTEGER, parse_plain_numbers
from prederr.readers.base import map_distinct, to_text

type Normalizer = Callable[[pl.Series, Notation], pl.Series]
_UNSEEN = -1
# The cache of texts is rebuilt after this many misses per text, so its cost stays linear.
_MISSES_PER_CACHED_TEXT = 3
_MIN_CACHE_MISSES = 1_000


@dataclass(frozen=True)
class Levels:
    """The subjects, or the strata of one --by, in report order.

    Codes depend on thread timing, so a reproducible sum must be ordered by index, not by code.
    """

    names: pl.Series
    index_by_code: IntArray
    # True for periods, dates, numbers and numeric ranges. A null level, if any, is last.
    is_ordered: bool = False

    def get_indices(self, codes: IntArray) -> IntArray:
        """Return the index in `names` of each of `codes`, as a new array."""
        return self.index_by_code.take(codes)


class _TextInterner:
    """Assigns a code to each distinct text. This is the only use of polars' unstable `Categories`.

    Looking up categories is slow, so text that recurs is found in a hash table of earlier texts.
    """

    def __init__(self) -> None:
        # polars drops the categories when no series refers to them.
        self._categories = pl.Series([], dtype=pl.Categorical(pl.Categories.random()))
        # The texts by code, and a code for each hash slot. Every hit is verified.
        self._cache = pl.Series([None], dtype=pl.String), np.zeros(1, np.int32)
        # These counters only determine when the cache is rebuilt, so they need no lock.
        self._max_code = 0
        self._miss_count = 0

    def intern_text(self, text: pl.Series) -> IntArray:
        """Return the code of each cell of `text`."""
        cached_texts, code_by_slot = self._cache
        codes = code_by_slot.take(_hash_to_slots(text, len(code_by_slot)))
        misses = cached_texts.gather(codes).ne_missing(text).arg_true().to_numpy()
        physical = text.gather(misses).cast(self._categories.dtype).to_physical()
        codes[misses] = physical.cast(pl.Int32).fill_null(-1).to_numpy() + 1
        self._max_code = max(self._max_code, int(codes.max(initial=0)))
        self._miss_count += len(misses)
        if self._miss_count > max(_MISSES_PER_CACHED_TEXT * self._max_code, _MIN_CACHE_MISSES):
            self._rebuild_cache()
        return codes

    def decode_codes(self, codes: IntArray) -> pl.Series:
        """Return the text of each of `codes`, with null for 0."""
        physical = pl.Series(codes - 1).cast(pl.UInt32, strict=False)
        return physical.cat.to(self._categories.dtype).cast(pl.String)

    def _rebuild_cache(self) -> None:
        """Replace the hash table with one that holds every text interned so far."""
        self._miss_count = 0
        codes = np.arange(self._max_code + 1, dtype=np.int32)
        texts = self.decode_codes(codes)
        code_by_slot = np.zeros(4 << len(codes).bit_length(), np.int32)
        code_by_slot[_hash_to_slots(texts, len(code_by_slot))] = codes
        self._cache = texts, code_by_slot


def _hash_to_slots(text: pl.Series, slot_count: int) -> IntArray:
    """Hash each cell of `text` to an index below `slot_count`, which must be a power of 2."""
    return np.asarray(text.hash().to_numpy().view(np.intp) & (slot_count - 1))


class LabelEncoder:
    """Assigns one code to all cells that `normalize` maps to the same label."""

    def __init__(self, normalize: Normalizer) -> None:
        self._normalize = normalize
        self._interner = _TextInterner()
        # By notation and origin: an array from the code of a raw cell to the code of its label.
        self._lookups: dict[tuple[Notation, Hashable], IntArray] = {}
        self._lock = threading.Lock()

    def encode_cells(
        self, cells: pl.Series, notation: Notation, origin: Hashable = None
    ) -> IntArray:
        """Return the code of each of `cells`, and record them under `origin` for later queries."""
        if cells.dtype.is_numeric():
            notation = replace(notation, decimal_separator="point")
        if cells.dtype.is_float():
            # Floats are slow to format, so each distinct value is formatted once.
            cells = map_distinct(cells.fill_nan(None), to_text)
        # Each run of equal cells is looked up once, and each distinct cell is normalized once.
        runs = cells.rle().struct.unnest()
        text = to_text(runs["value"])
        raw_codes = self._interner.intern_text(text)
        with self._lock:
            lookup = self._lookups.get((notation, origin), np.zeros(1, np.int32))
            if (required_size := int(raw_codes.max(initial=0)) + 1) > len(lookup):
                lookup = np.concatenate([lookup, np.full(required_size, _UNSEEN, np.int32)])
            codes = lookup.take(raw_codes)
            if (unseen_runs := np.flatnonzero(codes == _UNSEEN)).size:
                new_codes, first_indices = np.unique(raw_codes[unseen_runs], return_index=True)
                new_text = text.gather(unseen_runs[first_indices])
                labels = self._normalize(new_text, notation)
                is_unchanged = labels.equals(new_text)
                lookup[new_codes] = (
                    new_codes if is_unchanged else self._interner.intern_text(labels)
                )
                codes = lookup.take(raw_codes)
            self._lookups[notation, origin] = lookup
        return codes if len(codes) == len(cells) else np.repeat(codes, runs["len"].to_numpy())

    def decode_codes(self, codes: IntArray) -> pl.Series:
        """Return the text of each of `codes`, with null for 0."""
        return self._interner.decode_codes(codes)

    def get_labels(self) -> pl.Series:
        """Return the labels indexed by code, with null for 0 and for unused codes."""
        with self._lock:
            codes = np.concatenate([np.zeros(1, np.int32), *self._lookups.values()])
        is_used = np.bincount(codes[codes > 0], minlength=1) > 0
        return self.decode_codes(np.arange(len(is_used)) * is_used)

    def get_raw_labels(self) -> list[tuple[Hashable, pl.Series, IntArray]]:
        """Return (origin, distinct cells before normalization, their codes) for each origin."""
        raw_labels = []
        with self._lock:
            for (_, origin), lookup in self._lookups.items():
                raw_codes = np.flatnonzero(lookup > 0)
                raw_labels.append((origin, self.decode_codes(raw_codes), lookup[raw_codes]))
        return raw_labels


class CombinationEncoder:
    """Assigns a code to each combination of the codes in `column_count` columns.

    Code 0 is the combination of zeros. A single column keeps its codes.
    """

    def __init__(self, column_count: int) -> None:
        # The row index is the code.
        self._combinations = pl.DataFrame(
            [pl.Series(str(index), [0], pl.Int32) for index in range(column_count)]
        )
        self._lock = threading.Lock()

    def encode_columns(self, columns: Sequence[IntArray]) -> IntArray:
        """Return the combination code of each row of `columns`."""
        if len(columns) == 1:
            return columns[0]
        names = self._combinations.columns
        frame = pl.DataFrame(dict(zip(names, columns, strict=True))).cast(pl.Int32)
        distinct = frame.unique()
        with self._lock:
            unseen = distinct.join(self._combinations, names, "anti")
            self._combinations = pl.concat([self._combinations, unseen])
            lookup = self._combinations.with_row_index("code").join(distinct, names, "semi")
        encoded = frame.join(lookup, names, "left", maintain_order="left")
        return encoded["code"].cast(pl.Int32).to_numpy()

    def get_component_codes(self) -> list[IntArray]:
        """Return, for each of two or more columns, its codes indexed by combination code."""
        return [column.to_numpy() for column in self._combinations]


def find_distinct_codes(codes: IntArray) -> IntArray:
    """Return the distinct values of the non-negative `codes`, in ascending order."""
    return np.flatnonzero(np.bincount(codes))


class SubjectEncoder:
    """Encodes subjects that are identified by `column_count` columns."""

    def __init__(self, column_count: int) -> None:
        self._encoders = [LabelEncoder(normalize_names) for _ in range(column_count)]
        self._combinations = CombinationEncoder(column_count)

    def encode_columns(self, columns: Sequence[pl.Series], notation: Notation) -> IntArray:
        """Return the subject code of each row of `columns`; 0 if any of its cells is missing."""
        components = [
            encoder.encode_cells(cells, notation)
            for encoder, cells in zip(self._encoders, columns, strict=True)
        ]
        if len(components) > 1:
            is_complete = np.all(components, axis=0)
            components = [codes * is_complete for codes in components]
        return self._combinations.encode_columns(components)

    def get_component_labels(self) -> list[pl.Series]:
        """Return, for each subject column, its labels indexed by subject code."""
        columns = [encoder.get_labels() for encoder in self._encoders]
        if len(columns) == 1:
            return columns
        components = self._combinations.get_component_codes()
        return [labels.gather(codes) for labels, codes in zip(columns, components, strict=True)]

    def get_labels(self) -> pl.Series:
        """Return the subject names indexed by code, with several columns joined by a slash."""
        return join_names(self.get_component_labels(), "/")

    @cached_property
    def sorted_labels(self) -> pl.DataFrame:
        """The `sort_naturally` table of the subjects, indexed by code. Use it after reading."""
        names = self.get_labels()
        return sort_naturally(names).head(names.count())

    @cached_property
    def levels(self) -> Levels:
        """The subjects in natural order. Use it after reading."""
        codes = self.sorted_labels["index"].to_numpy()
        index_by_code = np.zeros(int(codes.max(initial=0)) + 1, np.intp)
        index_by_code[codes] = np.arange(len(codes))
        return Levels(self.sorted_labels["name"], index_by_code)

    def align_codes(self, left: IntArray, right: IntArray) -> tuple[IntArray, IntArray]:
        """Recode the subjects `left` and `right` of two files by value, so that 007 joins 7.

        The codes are returned unchanged if that would merge two subjects of the same file.
        """
        columns = [normalize_values(labels, Notation()) for labels in self.get_component_labels()]
        values = join_names(columns, "\0")
        if values.drop_nulls().n_unique() == values.count():
            return left, right
        merged_codes = values.rank("dense").fill_null(0).cast(pl.Int32).to_numpy()
        for distinct_codes in (find_distinct_codes(left), find_distinct_codes(right)):
            if len(np.unique(merged_codes[distinct_codes])) < len(distinct_codes):
                return left, right
        return merged_codes[left], merged_codes[right]


# The key of a missing cell: the bit pattern of a quiet NaN.
NO_KEY = 0x7FF8 << 48


def decode_numeric_keys(keys: IntArray) -> FloatArray:
    """Return the values of the numeric `keys`, with NaN for text and missing keys."""
    return keys.view(np.float64)


class KeyEncoder:
    """Encodes --key cells as 64-bit integers that are equal for equal values.

    A number is encoded as its float64 bits, so it needs no dictionary entry. Text is encoded as
    `NO_KEY` plus its label code, which is a NaN and so equals no number. A date is encoded as the
    ISO text of its value on the column's timeline.
    """

    def __init__(self) -> None:
        self._encoder = LabelEncoder(normalize_keys)
        # By key: the local time of a date in the data, where that differs from the encoded time.
        self._local_times = pl.DataFrame(schema={"key": pl.Int64, "local": pl.Int64})
        self._lock = threading.Lock()

    def encode_column(self, reader: CellReader, column: ColumnRef, is_data: bool) -> IntArray:
        """Return the key of each cell of `column`. `is_data` is false for a predictions file."""
        if reader.is_date_column(column) and not reader.get_date_format(column).period:
            return self._encode_dates(reader, column, is_data)
        return self._encode_cells(reader.read_series(column), reader.notation)

    def _encode_dates(self, reader: CellReader, column: ColumnRef, is_data: bool) -> IntArray:
        """Return the keys of the date `column`. A cell that is not a date is a label."""
        instants = reader.read_instants(column, allow_labels=True)
        aligned = reader.get_timeline(column).align_instants(instants)

        def encode_instants(distinct: pl.Series) -> pl.Series:
            return pl.Series(self._encode_cells(format_instants(distinct), reader.notation))

        keys = map_distinct(aligned, encode_instants).to_numpy(writable=True)
        if aligned.has_nulls():
            is_label = aligned.is_null()
            labels = reader.read_stored(column).filter(is_label)
            keys[is_label.to_numpy()] = self._encode_cells(labels, reader.notation)
        if is_data and (is_shifted := aligned != instants.local).any():
            shifted = pl.DataFrame({"key": keys, "local": instants.local}).filter(is_shifted)
            with self._lock:
                self._local_times.vstack(shifted.unique(), in_place=True)
        return keys

    def _encode_cells(self, cells: pl.Series, notation: Notation) -> IntArray:
        """Return the key of each of the numeric or text `cells`, parsed under `notation`."""
        # Adding zero turns -0 into 0.
        numbers = parse_plain_numbers(cells, notation.decimal_separator).to_numpy() + 0.0
        keys = numbers.view(np.int64)
        text_rows = np.flatnonzero(~(np.abs(numbers) < MAX_EXACT_INTEGER))
        if text_rows.size:
            text = cells.gather(text_rows)
            codes = self._encoder.encode_cells(text, notation.without_missing_numbers())
            keys[text_rows] = self._convert_codes_to_keys(codes)
        return np.asarray(keys)

    def _convert_codes_to_keys(self, codes: IntArray) -> IntArray:
        """Return the keys of the label `codes`. A label such as "1 000" gets a numeric key."""
        distinct_codes = find_distinct_codes(codes)
        labels = self._encoder.decode_codes(distinct_codes)
        numbers = parse_plain_numbers(labels, "point").to_numpy()
        is_number = np.abs(numbers) < MAX_EXACT_INTEGER
        keys = np.zeros(distinct_codes[-1] + 1, np.int64)
        keys[distinct_codes] = np.where(is_number, numbers.view(np.int64), distinct_codes + NO_KEY)
        return keys.take(codes)

    def decode_keys(self, keys: IntArray) -> pl.Series:
        """Return the normalized text of `keys`, with null for missing keys."""
        numbers = decode_numeric_keys(keys)
        is_text = np.isnan(numbers)
        text = to_text(pl.Series(numbers))
        if is_text.any():
            labels = self._encoder.decode_codes(keys[is_text] - NO_KEY)
            text = text.scatter(np.flatnonzero(is_text), labels)
        if self._local_times.height:
            key_series = pl.Series(keys)
            shifted = self._local_times.filter(pl.col("key").is_in(key_series.implode()))
            earliest = shifted.group_by("key").min()
            local = key_series.replace_strict(
                earliest["key"], earliest["local"], default=None, return_dtype=pl.Int64
            )
            text = format_instants(local).fill_null(text)
        return text


def strip_compartment_sign(compartments: pl.Series) -> pl.Series:
    """Remove the minus sign from `compartments`: NONMEM's CMT -3 observes 3 and turns it off."""
    return compartments.str.replace(r"^-(\d+)$", "$1")


class OutcomeEncoder:
    """Encodes the values of the --outcome column, if `outcome_columns` contains one.

    Otherwise the outcomes are the `observed_columns`, with codes from 1.
    """

    def __init__(
        self, outcome_columns: Sequence[ColumnRef], observed_columns: Sequence[ColumnRef]
    ) -> None:
        self._column_name = outcome_columns[0].name if outcome_columns else None
        self._observed_names = [column.name for column in observed_columns]
        self._is_compartment = (self._column_name or "").upper() == "CMT"
        self._encoder = LabelEncoder(self._normalize_outcomes)

    def _normalize_outcomes(self, text: pl.Series, notation: Notation) -> pl.Series:
        """Return the labels of `text` under `notation`, without the sign of a CMT value."""
        labels = normalize_labels(text, notation.without_missing_numbers())
        return strip_compartment_sign(labels) if self._is_compartment else labels

    def encode_column(self, reader: CellReader, column: ColumnRef) -> IntArray:
        """Return the outcome code of each cell of `column`."""
        cells = reader.read_series(column)
        if self._is_compartment:
            # Record the signs of the observation rows for `get_labels`.
            self._encoder.encode_cells(
                cells.filter(reader.is_active), reader.notation, origin="observations"
            )
        return self._encoder.encode_cells(cells, reader.notation)

    def get_labels(self) -> pl.Series:
        """Return the outcome names indexed by code.

        A compartment keeps its minus sign only if all its observations have one.
        """
        if not self._column_name:
            return pl.Series([None, *self._observed_names])
        signed_codes: set[int] = set()
        unsigned_codes: set[int] = set()
        for origin, raw_labels, codes in self._encoder.get_raw_labels():
            if origin == "observations":
                has_sign = raw_labels.str.contains(r"^\s*-").to_numpy()
                signed_codes.update(codes[has_sign].tolist())
                unsigned_codes.update(codes[~has_sign].tolist())
        negative_codes = pl.Series(sorted(signed_codes - unsigned_codes), dtype=pl.UInt32)
        names = self._encoder.get_labels()
        return names.scatter(negative_codes, "-" + names.gather(negative_codes))

    def list_outcomes(self, codes: IntArray) -> Iterator[tuple[int, str]]:
        """Return (code, name) for each outcome in `codes`, in report order.

        Raise `PrederrError` if there are more than `limits.MAX_OUTCOMES`.
        """
        distinct_codes = find_distinct_codes(codes)
        distinct_codes = distinct_codes[distinct_codes > 0]
        if len(distinct_codes) > limits.MAX_OUTCOMES:
            message = (
                f"The column {quote_value(self._column_name)} has {len(distinct_codes):,} values,"
                f" and the limit is {limits.MAX_OUTCOMES:,} outcomes."
            )
            hint = "Select fewer with --where or, if they share one unit, use --by or --subject."
            raise PrederrError(message, hint, option="outcome")
        names = self.get_labels().gather(distinct_codes)
        order = sort_naturally(names)["index"] if self._column_name else range(len(names))
        return ((int(distinct_codes[index]), names[index]) for index in order)
