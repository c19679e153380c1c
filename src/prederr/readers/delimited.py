"""The reader for delimited text, including NONMEM tables."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice

import numpy as np
import polars as pl

from prederr.arrays import IntArray
from prederr.errors import PrederrError
from prederr.formatting import format_count, quote_value
from prederr.readers import nonmem
from prederr.readers.base import (
    CellBatch,
    EmptyFileError,
    InputTable,
    PendingBatch,
    RequiredColumns,
    find_column_indices,
)
from prederr.readers.dialect import HEAD_LINE_COUNT, SEPARATOR_NAMES, find_header
from prederr.readers.line_repair import collapse_spaces, repair_block
from prederr.readers.text_blocks import (
    MAX_ASCII,
    StreamOpener,
    count_byte,
    decode_utf8,
    find_max_byte,
    iter_line_blocks,
    iter_record_blocks,
    make_encoding_error,
    normalize_quotes,
)

# Independent of the block size, which must not affect header detection.
_MAX_HEAD_BYTES = 4 << 20


class DelimitedTable(InputTable):
    """A text table that is parsed in blocks of whole records."""

    def __init__(
        self,
        name: str,
        open_stream: StreamOpener,
        required_columns: RequiredColumns,
        encoding: str = "utf-8",
        separator: str | None = None,
        line_noun: str = "line",
    ) -> None:
        """Find the header, and the `separator` if it is None. Messages call a line `line_noun`."""
        self.name = name
        self._iter_raw_blocks = partial(iter_line_blocks, name, open_stream, encoding)
        self._line_noun = line_noun
        self._required_columns = required_columns
        self._header = header = find_header(
            self._read_head_lines(encoding), required_columns, separator, self._format_line_location
        )
        self.header_end = header.row.end
        self.separator = header.row.separator
        self.is_nonmem = nonmem.is_nonmem_table(header.titles, header.line)
        columns = header.columns
        if self.is_nonmem and not find_column_indices(nonmem.SUBPROBLEM, columns):
            columns = [*columns, nonmem.SUBPROBLEM]
        super().__init__(name, columns, self._describe_format())
        # Updated from parsed blocks. These affect the speed of later reads, never their result.
        self._can_parse_floats = True
        self._can_skip_columns = True
        self._block_row_counts: dict[int, int] = {}

    def iter_batches(
        self,
        column_indices: Sequence[int],
        numeric_indices: Collection[int] = (),
        unused_indices: Collection[int] = (),
    ) -> Iterator[PendingBatch]:
        column_indices = list(dict.fromkeys([*column_indices, *unused_indices]))
        header = self._header
        has_title = any(title.startswith(nonmem.TITLE_PREFIX) for title in header.titles)
        detector = nonmem.SubproblemDetector(
            header.columns,
            self._required_columns.identifier_names,
            nonmem.TITLE_PREFIX if has_title else header.line,
        )
        needs_subproblems = len(header.columns) in column_indices
        for block_index, block in enumerate(self._iter_body_blocks()):
            first_subproblem = detector.subproblem_number
            subproblem_starts = []
            if needs_subproblems:
                self._validate_utf8(block, block_index)
                subproblem_starts = detector.find_start_lines(block)
            yield partial(
                self._parse_block,
                block,
                block_index,
                column_indices,
                numeric_indices,
                first_subproblem,
                subproblem_starts,
            )

    def read_rows(self, first_row: int, row_count: int, column_indices: Sequence[int]) -> CellBatch:
        end_row = first_row + row_count
        parts = []
        block_end = 0
        for block_index, parse_batch in enumerate(self.iter_batches(column_indices)):
            block_start = block_end
            known_row_count = self._block_row_counts.get(block_index)
            if known_row_count is not None and block_start + known_row_count <= first_row:
                block_end += known_row_count
                continue
            batch = parse_batch()
            block_end += len(batch)
            row_indices = np.arange(max(first_row, block_start), min(end_row, block_end))
            if len(row_indices):
                parts.append(batch.take_rows(row_indices - block_start))
            if block_end >= end_row:
                break
        columns = {i: pl.concat([part.columns[i] for part in parts]) for i in column_indices}
        formatters = [partial(part.format_location, i) for part in parts for i in range(len(part))]
        return CellBatch(columns, lambda row_index: formatters[row_index]())

    def may_contain_in_number(self, character: str) -> bool:
        blocks = self._iter_body_blocks()
        if character != self.separator:
            return any(character.encode() in block for block in blocks)
        # Only a quoted cell can contain the separator.
        pattern = rf'(?m)(?:^|[{character}])[^\S\n]*"[^"{character}]*[{character}]\d'
        texts = (block.decode("latin-1") for block in blocks if b'"' in block)
        return any(pl.Series([text]).str.contains(pattern).item() for text in texts)

    def _iter_line_blocks(self) -> Iterator[bytes]:
        """Return the whole file in blocks of whole lines, with quotes escaped by doubling."""
        return map(normalize_quotes, self._iter_raw_blocks())

    def _read_head_lines(self, encoding: str) -> list[str]:
        """Return the first lines, up to `HEAD_LINE_COUNT`; raise if the file is empty or binary."""
        head = b""
        for block in self._iter_line_blocks():
            head += block
            if len(head) > _MAX_HEAD_BYTES or head.count(b"\n") >= HEAD_LINE_COUNT:
                break
        if not head.strip():
            hint = "Pass a table with a header line and at least one row."
            raise EmptyFileError("The file is empty.", hint, self.name)
        head = b"\n".join(head.split(b"\n", HEAD_LINE_COUNT)[:-1])
        if b"\0" in head:
            # In UTF-16 and UTF-32, at least every second byte of ASCII text is NUL.
            if head.count(b"\0") < len(head) / 10 and b"\0" not in head[:4]:
                location = self._format_line_location(head.count(b"\n", 0, head.index(b"\0")))
                hint = "Remove it, or export the table again as CSV UTF-8."
                raise PrederrError("This line contains a NUL character.", hint, location)
            raise make_encoding_error(self.name, encoding.upper())
        text = decode_utf8(head, self._format_line_location)
        return [line.removesuffix("\r") for line in text.split("\n")]

    def _describe_format(self) -> str:
        """Return a phrase such as "text separated by commas, 2 lines above the header"."""
        row = self._header.row
        format_name = "NONMEM table" if self.is_nonmem else "text"
        separator_name = SEPARATOR_NAMES.get(row.separator, quote_value(row.separator))
        description = f"{format_name} separated by {separator_name}"
        if row.start:
            description += f", {format_count(row.start, 'line')} above the header"
        return description

    def _format_line_location(self, line_index: int) -> str:
        return f"{self.name}, {self._line_noun} {line_index + 1}"

    def _format_block_location(self, block_index: int, line_index: int) -> str:
        """Return the location of `line_index` within a block. This reads the earlier blocks."""
        preceding_blocks = islice(self._iter_body_blocks(), block_index)
        line_offset = sum(count_byte(block, "\n") for block in preceding_blocks)
        return self._format_line_location(self.header_end + line_offset + line_index)

    def _iter_body_blocks(self) -> Iterator[bytes]:
        """Return the text below the header, in blocks of whole records."""
        blocks = self._iter_line_blocks()
        skip_count = self.header_end
        remainder = b""
        while skip_count:
            *skipped_lines, remainder = next(blocks).split(b"\n", skip_count)
            skip_count -= len(skipped_lines)
        return iter_record_blocks(chain([remainder], blocks), self._header.row.separator)

    def _validate_utf8(self, block: bytes, block_index: int) -> None:
        """Raise PrederrError if `block`, the body block at `block_index`, is not valid UTF-8."""
        if find_max_byte(block) > MAX_ASCII:
            decode_utf8(block, partial(self._format_block_location, block_index))

    def _parse_block(
        self,
        block: bytes,
        block_index: int,
        column_indices: Sequence[int],
        numeric_indices: Collection[int],
        first_subproblem: int,
        subproblem_starts: list[int],
    ) -> CellBatch:
        """Parse `column_indices` of `block`, repairing its lines first if necessary.

        The index after the last field is the derived SUBPROBLEM column. It counts up from
        `first_subproblem` at each line index in `subproblem_starts`.
        """
        self._validate_utf8(block, block_index)
        format_location = partial(self._format_block_location, block_index)
        field_count = len(self._header.columns)
        field_indices = [i for i in column_indices if i < field_count] or [0]
        float_indices = [i for i in numeric_indices if i < field_count]
        frame = None
        if b'"' not in block:
            if self.separator == " ":
                block = collapse_spaces(block)
            frame = self._try_parse_unrepaired(block, field_indices, float_indices)
        line_indices: IntArray | range
        if frame is None:
            block, line_indices = repair_block(block, self._header, format_location)
            frame = self._parse_repaired(block, field_indices, float_indices, len(line_indices))
        else:
            line_indices = range(frame.height)
        self._block_row_counts[block_index] = frame.height
        columns = {i: frame[str(i)] for i in column_indices if i < field_count}
        if field_count in column_indices:
            offsets = np.searchsorted(subproblem_starts, line_indices, "right")
            columns[field_count] = pl.Series(first_subproblem + offsets)
        return CellBatch(columns, lambda index: format_location(int(line_indices[index])), block)

    def _try_parse_unrepaired(
        self, block: bytes, field_indices: list[int], float_indices: list[int]
    ) -> pl.DataFrame | None:
        """Parse an unquoted `block` directly; return None unless every line is a valid record.

        Titles and repeated headers fail the parse of `float_indices`. Field counts are correct if
        the total number of separators is, and either no line is short (the last column has no
        nulls) or no line is long (which polars checks only when it reads every column).
        """
        if not float_indices or not self._can_parse_floats:
            return None
        titles = [nonmem.TITLE_PREFIX] if self.is_nonmem else self._header.titles
        if any(title.encode() in block for title in titles):
            return None
        last_index = len(self._header.columns) - 1
        frame = None
        try:
            if self._can_skip_columns and len({*field_indices, last_index}) <= last_index:
                frame = self._read_csv(block, [*field_indices, last_index], float_indices)
                if frame[str(last_index)].has_nulls():
                    self._can_skip_columns = False
                    frame = None
            if frame is None:
                frame = self._read_csv(block, range(last_index + 1), float_indices)
        except pl.exceptions.PolarsError, OSError:  # OSError: text such as x^ is read as zlib.
            return None
        if count_byte(block, self._header.row.separator) != frame.height * last_index:
            return None
        return None if _has_blank_row(frame, float_indices) else frame

    def _parse_repaired(
        self, block: bytes, field_indices: list[int], float_indices: list[int], row_count: int
    ) -> pl.DataFrame:
        """Parse a repaired `block` of `row_count` records, as text if `float_indices` fail."""
        if not row_count:
            return pl.DataFrame(schema={str(i): pl.String for i in field_indices})
        # A leading blank line stops polars from mistaking the text for compressed data.
        block = b"\n" + block
        frame = None
        if float_indices and self._can_parse_floats:
            with suppress(pl.exceptions.PolarsError):
                frame = self._read_csv(block, field_indices, float_indices, skip_lines=1)
        if frame is None:
            self._can_parse_floats &= not float_indices
            frame = self._read_csv(block, field_indices, [], skip_lines=1)
        if frame.height != row_count:
            raise RuntimeError(f"{row_count} records were checked, but {frame.height} were parsed")
        return frame

    def _read_csv(
        self,
        block: bytes,
        field_indices: Sequence[int],
        float_indices: list[int],
        skip_lines: int = 0,
    ) -> pl.DataFrame:
        """Return `field_indices` of `block`, named by index; all but `float_indices` are text."""
        field_count = len(self._header.columns)
        selected_indices = sorted(set(field_indices))
        may_contain_na = bool(float_indices) and b"N" in block
        return pl.read_csv(
            block,
            has_header=False,
            separator=self._header.row.separator,
            quote_char='"' if b'"' in block else None,
            skip_lines=skip_lines,
            schema={
                str(i): pl.Float64 if i in float_indices else pl.String for i in range(field_count)
            },
            columns=selected_indices if len(selected_indices) < field_count else None,
            null_values={str(i): "NA" for i in float_indices} if may_contain_na else None,
        )


def _has_blank_row(frame: pl.DataFrame, float_indices: list[int]) -> bool:
    """Return whether a row of `frame` is all null or whitespace, as a line of separators is."""
    if not all(frame[str(i)].has_nulls() for i in float_indices):
        return False
    candidates = frame.filter(pl.all_horizontal(pl.col(str(i)).is_null() for i in float_indices))
    text = pl.all().cast(pl.String).str.strip_chars().fill_null("")
    return bool(candidates.select(pl.all_horizontal(text == "").any()).item())
