"""Recognize NONMEM tables and detect the boundaries of their subproblems."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from prederr.readers.base import find_column_indices
from prederr.readers.text_blocks import split_lines

TITLE_PREFIX = "TABLE NO."
# The name of the derived column that numbers the subproblems from 1.
SUBPROBLEM = "SUBPROBLEM"
_ROWS_PER_SECTION = 900
_FIELD_WIDTH = 12
_PADDED_HEADER = re.compile(r" (?:(?=.{12})[A-Z][\w()]* +[,\t]?)+[A-Z][\w()]*\s*")
_FIELD_PATTERN = r"[^ \t,]+"
_DATA_LINE_PATTERN = r"^[ \t,]*[-+.0-9]"


def is_nonmem_table(titles: Sequence[str], header_line: str) -> bool:
    """Return whether `titles` has a NONMEM title, or `header_line` is padded and has DV or PRED."""
    if any(title.startswith(TITLE_PREFIX) for title in titles):
        return True
    names = list(re.finditer(r"[^\s,]+", header_line))
    return (
        len(names) > 1
        and names[1].start() - names[0].start() >= _FIELD_WIDTH
        and any(name[0] in ("DV", "PRED") for name in names)
        and bool(_PADDED_HEADER.fullmatch(header_line + " " * _FIELD_WIDTH))
    )


class SubproblemDetector:
    """Detects the start of each subproblem in the blocks of one table, which are given in order.

    A subproblem starts where a subject reappears after another subject. With one subject or no ID
    column, only a heading (a title or a repeated header) marks the start. NONMEM also repeats the
    heading every 900 rows, so there the next row must match the first row of the subproblem.
    """

    def __init__(
        self, columns: Sequence[str], subject_names: Sequence[str], heading_prefix: str
    ) -> None:
        """`heading_prefix` is the start of the line that opens each section of the table."""
        self.subproblem_number = 1
        self._heading_prefix = heading_prefix
        names = ("ID", *(subject_names or ["subject"]))
        matches = [find_column_indices(name, columns) for name in names]
        self._subject_indices = list(dict.fromkeys(indices[0] for indices in matches if indices))
        self._time_indices = find_column_indices("TIME", columns)[:1]
        # The state of the current subproblem.
        self._seen_subjects: set[str] = set()
        self._first_line = ""
        self._previous_subject: str | None = None
        # Data rows are counted across blocks.
        self._row_count = 0
        self._section_start_row = 0
        self._previous_block_ended_with_heading = False

    def find_start_lines(self, block: bytes) -> list[int]:
        """Return the line indices in the next `block` at which a subproblem starts."""
        lines = split_lines(block)
        line_indices = lines.str.contains(_DATA_LINE_PATTERN).arg_true().to_numpy()
        rows = lines.gather(line_indices)
        heading_indices = lines.str.starts_with(self._heading_prefix).arg_true().to_numpy()
        section_starts = set(np.searchsorted(line_indices, heading_indices).tolist())
        if self._previous_block_ended_with_heading:
            section_starts.add(0)
        self._previous_block_ended_with_heading = len(rows) in section_starts

        subject_changes = _find_field_changes(rows, self._subject_indices)
        candidate_indices = sorted({*subject_changes, *section_starts} - {len(rows)})
        candidate_lines = rows.gather(candidate_indices)
        subjects = _extract_fields(candidate_lines, self._subject_indices)
        start_lines = []
        for index, line, subject in zip(candidate_indices, candidate_lines, subjects, strict=True):
            section_length = 0
            if index in section_starts:
                section_length = self._row_count + index - self._section_start_row
                self._section_start_row = self._row_count + index
            if self._starts_subproblem(subject, line, section_length):
                start_lines.append(int(line_indices[index]))
                self._seen_subjects.clear()
            if not self._seen_subjects:
                self._first_line = line
            self._previous_subject = subject
            self._seen_subjects.add(subject)
        self._row_count += len(rows)
        self.subproblem_number += len(start_lines)
        return start_lines

    def _starts_subproblem(self, subject: str, line: str, section_length: int) -> bool:
        """Return whether `line`, a row of `subject`, is the first row of a new subproblem.

        `section_length` is the row count of the preceding section if `line` follows a heading,
        and otherwise 0.
        """
        if subject != self._previous_subject:
            return subject in self._seen_subjects
        if not section_length or len(self._seen_subjects) > 1:
            return False
        is_partial_section = section_length != _ROWS_PER_SECTION
        if self._subject_indices and not self._time_indices:
            return is_partial_section
        key_indices = self._time_indices if self._subject_indices else (0, *self._time_indices)
        key, first_key = _extract_fields(pl.Series([line, self._first_line]), key_indices)
        return bool(key == first_key) or (is_partial_section and not self._subject_indices)


def _find_field_changes(lines: pl.Series, field_indices: Sequence[int]) -> list[int]:
    """Return 0 and the indices of `lines` whose `field_indices` may differ from the line above."""
    first_fields = (match for line in lines.head(1) for match in re.finditer(_FIELD_PATTERN, line))
    ends = [0, *(match.end() for match in first_fields)]
    is_fixed_width = lines.str.len_bytes().n_unique() == 1 and lines[0].startswith(" ")
    if is_fixed_width and field_indices and max(field_indices) + 1 < len(ends):
        # Slicing is much faster than regex extraction.
        columns = (lines.str.slice(ends[i], ends[i + 1] - ends[i] + 1) for i in field_indices)
        differs = pl.any_horizontal(column.ne_missing(column.shift()) for column in columns)
        return pl.select(differs).to_series().arg_true().to_list()
    fields = _extract_fields(lines, field_indices)
    return fields.ne_missing(fields.shift()).arg_true().to_list()


def _extract_fields(lines: pl.Series, field_indices: Sequence[int]) -> pl.Series:
    """Return the fields at `field_indices` of each of `lines`, joined by spaces."""
    patterns = [
        rf"^[ \t,]*(?:{_FIELD_PATTERN}[ \t,]+){{{index}}}({_FIELD_PATTERN})"
        for index in field_indices
    ]
    fields = [pl.first().str.extract(pattern).fill_null("") for pattern in patterns]
    # Gives one result per line even if `field_indices` is empty.
    empty_string = pl.first().str.head(0)
    joined = pl.concat_str([empty_string, *fields], separator=" ")
    return lines.to_frame().select(joined).to_series()
