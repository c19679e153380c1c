"""Validate a text block line by line: drop non-record lines and rewrite irregular quoting."""

import csv
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from prederr.arrays import BoolArray, IntArray
from prederr.errors import PrederrError
from prederr.formatting import format_count
from prederr.readers import nonmem
from prederr.readers.base import LocationFormatter
from prederr.readers.dialect import COMMENT_LINE, Header, Row, parse_row
from prederr.readers.text_blocks import split_lines

# A line pattern with more separators exceeds the regex engine's size limit.
_MAX_PATTERN_SEPARATORS = 500
# For more irregular lines, one conversion to a list is faster than indexing the Series.
_MAX_SERIES_LOOKUPS = 1_000
# Bounds on the pattern that finds repeated headers and titles.
_MAX_PREFIX_LENGTH = 40
_MAX_PATTERN_TITLES = 20
_SPACE = ord(" ")


def collapse_spaces(block: bytes) -> bytes:
    """Return the whitespace-aligned `block` with exactly one space between fields."""
    octets = np.frombuffer(block.replace(b"\t", b" "), np.uint8)
    is_kept = octets != _SPACE
    # Keep the first space after each field, then remove those that end a line.
    is_kept[1:] |= octets[:-1] > _SPACE
    octets = octets[is_kept]
    is_trailing = (octets[:-1] == _SPACE) & (octets[1:] < _SPACE)
    if is_trailing.any():
        octets = np.delete(octets, np.flatnonzero(is_trailing))
    return octets.tobytes()


def repair_block(
    block: bytes, header: Header, format_location: LocationFormatter
) -> tuple[bytes, IntArray]:
    """Return the records of `block` as standard CSV, and the line index at which each starts.

    Blank lines, comments, titles and repeats of `header` are dropped. Raise PrederrError for a row
    with the wrong field count or an unclosed quote.
    """
    separator = header.row.separator
    has_quotes = b'"' in block
    lines = split_lines(block)
    is_blank = lines.str.contains(rf'^(?:[\s\x1a{_escape_regex(separator)}]|"\s*")*$').to_numpy()
    may_be_heading = lines.str.contains(_build_heading_pattern(header)).to_numpy()
    is_well_formed = _is_well_formed(lines, header, has_quotes).to_numpy()
    irregular_indices = np.flatnonzero((~is_well_formed | may_be_heading) & ~is_blank)
    if not irregular_indices.size and not is_blank.any():
        return block, np.arange(len(lines))

    is_kept = ~is_blank
    rewritten_lines = {}
    needs_list = irregular_indices.size > _MAX_SERIES_LOOKUPS or has_quotes
    line_texts: Any = lines.to_list() if needs_list else lines
    if header.titles and separator != " ":
        is_kept[_find_later_titles(line_texts, may_be_heading, is_blank, header)] = False
    titles = {" ".join(title.split()) for title in header.titles}
    row_end = 0
    for index in irregular_indices[is_kept[irregular_indices]].tolist():
        if index < row_end:
            continue
        line = line_texts[index].lstrip("\ufeff")
        if may_be_heading[index] and (
            line.startswith(nonmem.TITLE_PREFIX)
            or line == header.line
            or " ".join(line.split()) in titles
        ):
            is_kept[index] = False
            continue
        if _is_comment(line, header):
            is_kept[index] = False
            continue
        row = parse_row(line_texts, index, separator)
        row_end = row.end
        if row_end > index + 1 or "\n" in row.fields[-1]:
            _validate_multiline_row(line_texts, row, header, format_location)
            is_kept[index + 1 : row_end] = False
        if may_be_heading[index] and header.is_repeated_by(
            [field.strip('\ufeff"') for field in row.fields]
        ):
            is_kept[index] = False
            continue
        _validate_field_count(row, header, format_location)
        quoted_fields = ['"' + field.replace('"', '""') + '"' for field in row.fields]
        rewritten_lines[index] = separator.join(quoted_fields)
    if rewritten_lines:
        lines = lines.scatter(list(rewritten_lines), list(rewritten_lines.values()))
    repaired: bytes = lines.filter(is_kept).str.join("\n").cast(pl.Binary).item()
    return repaired + b"\n", np.flatnonzero(is_kept)


def _is_comment(line: str, header: Header) -> bool:
    """Return whether `line` starts like a comment and lacks the field count of `header`."""
    if not COMMENT_LINE.match(line):
        return False
    return len(parse_row([line], 0, header.row.separator).fields) != len(header.columns)


def _find_later_titles(
    lines: Sequence[str], may_be_heading: BoolArray, is_blank: BoolArray, header: Header
) -> list[int]:
    """Return the indices of `lines` that hold one multi-word cell and precede a repeated header."""
    title_indices = []
    for index in np.flatnonzero(may_be_heading).tolist():
        previous_index = index - 1
        while previous_index >= 0 and is_blank[previous_index]:
            previous_index -= 1
        if previous_index >= 0 and lines[index] == header.line:
            first_field, *other_fields = lines[previous_index].split(header.row.separator)
            if " " in first_field.strip() and '"' not in first_field and not any(other_fields):
                title_indices.append(previous_index)
    return title_indices


def _escape_regex(text: str) -> str:
    """Return `text` as a literal for a polars regex, valid inside a character class too."""
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def _is_well_formed(lines: pl.Series, header: Header, has_quotes: bool) -> pl.Series:
    """Return a mask of the `lines` with the field count of `header` and only whole-field quotes."""
    separator = header.row.separator
    separator_count = len(header.columns) - 1
    if separator_count > _MAX_PATTERN_SEPARATORS or not has_quotes:
        has_field_count = lines.str.count_matches(separator, literal=True) == separator_count
        if not has_quotes:
            return has_field_count
        return has_field_count & ~lines.str.contains('"|^ | $|  ' if separator == " " else '"')
    escaped_separator = _escape_regex(separator)
    field = rf'(?:"(?:[^"]|"")*"|[^"{escaped_separator}]{"+" if separator == " " else "*"})'
    return lines.str.contains(rf"^{field}(?:{escaped_separator}{field}){{{separator_count}}}$")


def _build_heading_pattern(header: Header) -> str:
    """Return a regex for lines that start like `header` or like one of its titles."""
    separator = _escape_regex(header.row.separator)
    first_word = next((field.split()[0] for field in header.row.fields if field.strip()), "")
    word_pattern = _escape_regex(first_word[:_MAX_PREFIX_LENGTH])
    if len(first_word) <= _MAX_PREFIX_LENGTH:
        word_pattern += rf'(?:[\s"{separator}]|$)'
    titles = [nonmem.TITLE_PREFIX, *header.titles[:_MAX_PATTERN_TITLES]]
    title_pattern = "|".join(_escape_regex(title[:_MAX_PREFIX_LENGTH]) for title in titles)
    return rf'^(?:[\s"#\x{{feff}}{separator}]*(?i:{word_pattern})|{title_pattern})'


def _validate_field_count(row: Row, header: Header, format_location: LocationFormatter) -> None:
    """Raise PrederrError unless `row` has one field for each column of `header`."""
    field_count = len(row.fields)
    expected_count = len(header.columns)
    if field_count == expected_count:
        return
    if field_count > expected_count:
        hint = "Quote any value that contains the separator, or remove the extra field."
    else:
        hint = "Complete the row, or delete the line if it is not data. The file may be truncated."
    message = f"This line has {format_count(field_count, 'field')}; expected {expected_count}."
    raise PrederrError(message, hint, format_location(row.start))


def _validate_multiline_row(
    lines: Sequence[str], row: Row, header: Header, format_location: LocationFormatter
) -> None:
    """Raise PrederrError if `row` is badly quoted, or two or more of its `lines` look like records.

    Either indicates an unmatched quote that would merge several records into one field.
    """
    try:
        parse_row(lines, row.start, row.separator, strict=True)
        fields_by_line = (lines[i].split(row.separator) for i in range(row.start, row.end))
        if sum(map(header.is_plausible_record, fields_by_line)) < 2:
            return
    except csv.Error:
        pass
    message = "This line has an unmatched quote, which would merge several rows into one field."
    hint = 'Close or remove the quote. A quote inside a quoted value is written twice: "5"" tall".'
    raise PrederrError(message, hint, format_location(row.start))
