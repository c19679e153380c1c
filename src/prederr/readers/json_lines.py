"""The reader for JSON Lines: one JSON object per line, whose keys are the column names."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import polars as pl

from prederr.errors import PrederrError
from prederr.readers.base import AMBIGUOUS_DECIMAL, append_exponent, validate_column_count
from prederr.readers.columnar import ColumnarTable, Columns
from prederr.readers.text_blocks import (
    StreamOpener,
    count_byte,
    decode_utf8,
    iter_line_blocks,
    split_lines,
)

# Python's json module writes these constants, which JSON lacks. Group 1 skips over strings.
_NON_FINITE_NUMBER = re.compile(rb'("(?:[^"\\\n]|\\.)*+")|NaN|-?Infinity')
_HINT = "Write one JSON object per line, as pandas does with to_json(orient='records', lines=True)."
_INTEGER = "-?[0-9]{1,18}"
_NUMBER = rf"{_INTEGER}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
# Common JSON values that each type holds. A column has the last type that any of its values needs.
_VALUE_PATTERNS: dict[pl.DataType, str] = {
    pl.Null(): "null",
    pl.Int64(): f"null|{_INTEGER}",
    pl.Float64(): f"null|{_NUMBER}",
    pl.String(): rf'null|{_NUMBER}|true|false|"(?:[^"\\]|\\.)*"',
}
_COLUMN_TYPES = tuple(_VALUE_PATTERNS)
_MAX_PATTERN_KEYS = 100


class JsonLinesTable(ColumnarTable):
    """A JSON Lines file. A column is numeric if all its values are numbers, and otherwise text."""

    def __init__(self, name: str, open_stream: StreamOpener, encoding: str) -> None:
        """Scan the whole file, because a key such as `censored` can first occur on any line."""
        self.name = name
        self._iter_line_blocks = partial(iter_line_blocks, name, open_stream, encoding)
        self._dtypes: dict[str, pl.DataType] = {}
        for block, first_line in self._iter_blocks():
            if self._has_known_types(block):
                continue
            for key, dtype in self._infer_types(block, first_line).items():
                previous = self._dtypes.get(key, dtype)
                self._dtypes[key] = max(previous, dtype, key=_COLUMN_TYPES.index)
            validate_column_count(len(self._dtypes), name)
        is_text = [dtype == pl.String for dtype in self._dtypes.values()]
        super().__init__(name, list(self._dtypes), is_text, "JSON Lines")

    def iter_stored_columns(
        self, used_indices: Sequence[int], unused_indices: Sequence[int], first_row: int
    ) -> Iterator[Columns]:
        indices = [*used_indices, *unused_indices]
        schema = {self.columns[i]: self._dtypes[self.columns[i]] for i in indices}
        for block, first_line in self._iter_blocks():
            try:
                frame = pl.read_ndjson(block, schema=schema)
            except pl.exceptions.PolarsError:
                self._parse_objects(block, first_line)  # Raises an error with the line number.
                raise
            columns = (_disambiguate_numbers(cells, block).slice(first_row) for cells in frame)
            yield dict(zip(indices, columns, strict=True))
            first_row = max(first_row - frame.height, 0)

    def format_location(self, row_index: int) -> str:
        for block, first_line in self._iter_blocks():
            line_indices = split_lines(block).str.contains(r"\S").arg_true()
            if row_index < len(line_indices):
                return self._format_line_location(first_line, line_indices[row_index])
            row_index -= len(line_indices)
        return self.name

    def _format_line_location(self, first_line: int, line_index: int) -> str:
        """Return the location of `line_index` in the block that starts at `first_line`."""
        return f"{self.name}, line {first_line + line_index + 1}"

    def _iter_blocks(self) -> Iterator[tuple[bytes, int]]:
        """Yield each non-blank block as standard JSON, with the index of its first line."""
        first_line = 0
        for block in self._iter_line_blocks():
            # A search for one byte is much faster, and rules out most blocks.
            if (b"N" in block and b"NaN" in block) or (b"I" in block and b"Infinity" in block):
                block = _NON_FINITE_NUMBER.sub(_replace_non_finite_number, block)
            if not block.isspace():
                # A leading space stops polars from mistaking the text for compressed data.
                yield b" " + block, first_line
            first_line += count_byte(block, "\n")

    def _has_known_types(self, block: bytes) -> bool:
        """Return True only if `block` has no new key, and no value that widens a column's type.

        This test is many times faster than type inference.
        """
        if not 0 < len(self._dtypes) <= _MAX_PATTERN_KEYS:
            return False
        members = "|".join(
            f"{pl.escape_regex(json.dumps(key, ensure_ascii=False))}: ?(?:{_VALUE_PATTERNS[dtype]})"
            for key, dtype in self._dtypes.items()
        )
        try:
            return split_lines(block).str.contains(rf"^ *\{{(?:(?:{members})(?:, ?)?)+\}}$").all()
        except pl.exceptions.PolarsError:  # Invalid UTF-8, or keys too long for one pattern.
            return False

    def _infer_types(self, block: bytes, first_line: int) -> Mapping[str, pl.DataType]:
        """Return one of `_COLUMN_TYPES` for each key in `block`."""
        try:
            schema = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
            if b"true" in block or b"false" in block:
                # polars infers a number for booleans among numbers, and then rejects them.
                pl.read_ndjson(block, schema=schema)
        except pl.exceptions.PolarsError:  # A syntax error, or values of incompatible types.
            return _infer_object_types(self._parse_objects(block, first_line))
        return {key: t if t in _COLUMN_TYPES else pl.String() for key, t in schema.items()}

    def _parse_objects(self, block: bytes, first_line: int) -> list[dict[str, object]]:
        """Parse `block` in Python; raise PrederrError at the first line that is not an object."""
        format_location = partial(self._format_line_location, first_line)
        objects = []
        for line_index, line in enumerate(decode_utf8(block, format_location).split("\n")):
            if not line.strip():
                continue
            try:
                value = json.loads(line)
            except ValueError, RecursionError:
                value = None
            if not isinstance(value, dict):
                message = "This line is not a complete JSON object."
                raise PrederrError(message, _HINT, format_location(line_index))
            objects.append(value)
        return objects


def _disambiguate_numbers(cells: pl.Series, block: bytes) -> pl.Series:
    """Return the column `cells` of `block`, with an exponent on JSON numbers such as 1.125."""
    if cells.dtype != pl.String or not cells.str.contains(AMBIGUOUS_DECIMAL).any():
        return cells
    numbers = pl.read_ndjson(block, schema={cells.name: pl.Float64}, ignore_errors=True).to_series()
    return append_exponent(cells).zip_with(numbers.is_not_null(), cells)


def _infer_object_types(objects: Sequence[Mapping[str, object]]) -> dict[str, pl.DataType]:
    """Return the narrowest of `_COLUMN_TYPES` that holds the values of each key of `objects`."""
    rank_by_type = {type(None): 0, int: 1, float: 2}
    ranks: dict[str, int] = {}
    for row in objects:
        for key, value in row.items():
            exceeds_int64 = isinstance(value, int) and value.bit_length() > 63
            rank = 3 if exceeds_int64 else rank_by_type.get(type(value), 3)
            ranks[key] = max(ranks.get(key, 0), rank)
    return {key: _COLUMN_TYPES[rank] for key, rank in ranks.items()}


def _replace_non_finite_number(match: re.Match[bytes]) -> bytes:
    """Return null for NaN, a string for Infinity, and a matched string unchanged."""
    return match[1] or (b"null" if match[0] == b"NaN" else b'"%s"' % match[0])
