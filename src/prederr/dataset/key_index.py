"""Find rows with equal keys, for duplicate detection, joins and reshaping."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from prederr.arrays import BoolArray, IntArray
from prederr.dataset.record_batch import RecordBatch, iter_slices
from prederr.parallel import map_in_order, sort_in_parallel
from prederr.parsing.label_encoding import NO_KEY

NOT_FOUND = np.iinfo(np.uint32).max
_CHUNK_ROWS = 1 << 17
# Queries are sorted in blocks of this size, so that they read the index in order.
_QUERY_BLOCK_ROWS = 1 << 21


def hash_columns(columns: Sequence[np.ndarray]) -> IntArray:
    """Return a 64-bit hash of each row of `columns`."""
    frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    return frame.hash_rows().to_numpy()


def has_complete_key(batch: RecordBatch) -> BoolArray:
    """Return a mask of the rows of `batch` that have a value in every key column."""
    return np.asarray(reduce(np.logical_and, (key != NO_KEY for key in batch.keys)))


def get_key_columns(batch: RecordBatch, roles: Sequence[str]) -> list[IntArray]:
    """Return the columns of `roles` in `batch`, followed by its key columns."""
    return [*(getattr(batch, role) for role in roles), *batch.keys]


class _BitField(NamedTuple):
    """The `width` bits above the lowest `shift` bits, outside which a column's values are equal."""

    shift: int
    width: int
    # The bits that are 1 in all values.
    common_bits: int

    @classmethod
    def from_column(cls, column: IntArray) -> _BitField:
        """Return the narrowest field that covers the bits in which values of `column` differ."""
        common_bits = int(np.bitwise_and.reduce(column))
        varying_bits = (int(np.bitwise_or.reduce(column)) ^ common_bits) % 2**64
        shift = (varying_bits & -varying_bits).bit_length() - 1 if varying_bits else 0
        return cls(shift, varying_bits.bit_length() - shift, common_bits % 2**64)

    def extract_bits(self, column: IntArray) -> tuple[IntArray, BoolArray]:
        """Return this field of each value of `column`, and whether its other bits match."""
        bits = column.astype(np.uint64)
        bits ^= self.common_bits
        field_mask = (2**self.width - 1) << self.shift
        return bits >> self.shift, (bits | field_mask) == field_mask


class KeyIndex:
    """An index of the rows selected by `mask`, on the key `columns`.

    Each entry packs a code of the key above the row index, so one sort groups equal keys in row
    order. If they fit, the code is the bits in which the keys differ. Otherwise it is a hash, and
    collisions are resolved by comparing the keys, which takes slow random reads.
    """

    def __init__(self, columns: Sequence[IntArray], mask: BoolArray) -> None:
        self._columns = columns
        self._row_bit_count = max(len(mask), _QUERY_BLOCK_ROWS).bit_length()
        self._row_mask = 2**self._row_bit_count - 1
        self._fields = [_BitField.from_column(column) for column in columns]
        self._is_hashed = sum(field.width for field in self._fields) + self._row_bit_count > 64
        self._entries = self._build_sorted_entries(columns, mask)

    def find_first_matches(self, columns: Sequence[IntArray], mask: BoolArray) -> IntArray:
        """Return, for each row of the key `columns`, the first indexed row with an equal key.

        The result is NOT_FOUND for rows without a match, and where `mask` is false.
        """
        matches = np.full(len(mask), NOT_FOUND, np.uint32)
        for block in iter_slices(len(mask), _QUERY_BLOCK_ROWS):
            block_columns = [column[block] for column in columns]
            queries = self._build_sorted_entries(block_columns, mask[block])
            chunks = (queries[chunk] for chunk in iter_slices(len(queries), _CHUNK_ROWS))
            list(map_in_order(partial(self._probe_entries, block_columns, matches[block]), chunks))
        return matches

    def find_duplicates(self) -> tuple[IntArray, IntArray]:
        """Return the ascending rows that repeat an earlier key, and the first row of each key."""
        is_candidate = np.zeros(len(self._columns[0]), bool)
        for chunk in iter_slices(len(self._entries), _CHUNK_ROWS):
            entries = self._entries[chunk.start : chunk.stop + 1]
            repeats = entries[1:][entries[1:] ^ entries[:-1] <= self._row_mask]
            is_candidate[self._get_rows(repeats)] = True
        rows = np.flatnonzero(is_candidate).astype(np.uint32)
        if not rows.size:
            return rows, rows
        first_rows = self.find_first_matches(self._columns, is_candidate)[is_candidate]
        is_duplicate = rows != first_rows
        return rows[is_duplicate], first_rows[is_duplicate]

    def _get_rows(self, entries: IntArray) -> IntArray:
        """Return the row index that each of `entries` holds in its low bits."""
        return np.asarray(entries & self._row_mask).view(np.intp)

    def _build_sorted_entries(self, columns: Sequence[IntArray], mask: BoolArray) -> IntArray:
        """Return the entries of the rows of `columns` in `mask`, except keys that have no code."""

        def build_chunk(chunk: slice) -> IntArray:
            codes, has_code = self._encode_keys([column[chunk] for column in columns])
            codes <<= self._row_bit_count
            codes |= np.arange(chunk.start, chunk.start + len(codes), dtype=np.uint64)
            return np.asarray(codes[mask[chunk] & has_code])

        entries = np.empty(len(mask), np.uint64)
        entry_count = 0
        for chunk_entries in map_in_order(build_chunk, iter_slices(len(mask), _CHUNK_ROWS)):
            entries[entry_count : entry_count + len(chunk_entries)] = chunk_entries
            entry_count += len(chunk_entries)
        sort_in_parallel(entries[:entry_count])
        return entries[:entry_count]

    def _encode_keys(self, columns: Sequence[IntArray]) -> tuple[IntArray, BoolArray]:
        """Return the code of each row of `columns`, and false where no indexed key can be equal."""
        has_code = np.ones(len(columns[0]), bool)
        if self._is_hashed:
            return hash_columns(columns).copy(), has_code
        codes = np.zeros(len(has_code), np.uint64)
        for column, field in zip(columns, self._fields, strict=True):
            bits, has_common_bits = field.extract_bits(column)
            codes <<= field.width
            codes |= bits
            has_code &= has_common_bits
        return codes, has_code

    def _probe_entries(self, columns: Sequence[IntArray], out: IntArray, queries: IntArray) -> None:
        """Write to `out` the first match of each of `queries`, the sorted entries of `columns`."""
        min_entries = queries - (queries & self._row_mask)
        start, stop = np.searchsorted(self._entries, min_entries[[0, -1]])
        slots = start + np.searchsorted(self._entries[start:stop], min_entries)
        while queries.size and self._entries.size:
            entries = self._entries.take(slots, mode="clip")
            has_equal_code = (slots < len(self._entries)) & (entries ^ queries <= self._row_mask)
            rows, query_rows = self._get_rows(entries), self._get_rows(queries)
            has_equal_key = has_equal_code.copy()
            if self._is_hashed:
                for indexed_column, column in zip(self._columns, columns, strict=True):
                    has_equal_key &= indexed_column.take(rows) == column.take(query_rows)
            out[query_rows[has_equal_key]] = rows[has_equal_key]
            is_collision = has_equal_code & ~has_equal_key
            queries, slots = queries[is_collision], slots[is_collision] + 1
