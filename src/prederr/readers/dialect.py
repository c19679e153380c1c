"""Detect the header line, the separator and the field count of a text table."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from prederr import limits
from prederr.errors import PrederrError
from prederr.readers import nonmem
from prederr.readers.base import (
    LocationFormatter,
    NoTableError,
    RequiredColumns,
    casefold_name,
    normalize_name,
    validate_column_count,
)

# The header must be within this many lines of the start.
HEAD_LINE_COUNT = 1_000
SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "pipes", " ": "spaces"}
_SAMPLE_ROW_COUNT = 50
# A separator other than the space is preferred if this proportion of rows has one field count.
_MIN_CONSISTENCY = 0.4
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*(?:[eEdD]?[-+]?\d+)?")
_MISSING_OR_CENSORED = re.compile(r"|\.|#?n/?a|nan|null|blq|[<>].*", re.IGNORECASE)
# A line that starts like this is a comment, unless it has the field count of a row.
COMMENT_LINE = re.compile(r"#(?:[\s#]|$)")
_MAX_HEADER_LEVELS = 4
_QUOTED_FIELD_OR_TAB = re.compile(r'(?<![^ \t])("(?:[^"]|"")*+")|\t')

csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.MAX_LINE_BYTES))


@dataclass(frozen=True)
class Row:
    """The fields parsed from `lines[start:end]`."""

    fields: list[str]
    start: int
    end: int
    separator: str


@dataclass(frozen=True)
class Header:
    """The header of a text table."""

    row: Row
    columns: list[str]  # One name for each field of a record.
    titles: list[str]  # The non-blank lines above the header.
    line: str  # The header's first line, unparsed.
    numeric_indices: list[int]  # The observed and predicted columns.

    def is_repeated_by(self, fields: Sequence[str]) -> bool:
        """Return whether `fields` are the header's names, ignoring case and empty fields."""
        return _casefold_names(fields) == _casefold_names(self.row.fields)

    def is_plausible_record(self, fields: Sequence[str]) -> bool:
        """Return whether `fields` fill a record whose numeric columns hold valid values."""
        if len(fields) < len(self.columns):
            return False
        values = [fields[i].strip('" ') for i in self.numeric_indices]
        return any(values) and all(map(_is_numeric_cell, values))


def parse_row(lines: Sequence[str], start: int, separator: str, strict: bool = False) -> Row:
    """Parse the row that begins at `lines[start]`; a quoted field can span further lines.

    If `strict`, invalid quoting raises `csv.Error`.
    """
    remaining_lines: Iterator[str] = (lines[i] for i in range(start, len(lines)))
    if separator == " ":
        remaining_lines = map(_replace_unquoted_tabs, remaining_lines)
    reader = csv.reader(
        (line + "\n" for line in remaining_lines),
        delimiter=separator,
        skipinitialspace=True,
        strict=strict,
    )
    return Row(next(reader), start, start + reader.line_num, separator)


def _replace_unquoted_tabs(line: str) -> str:
    """Return `line` without outer spaces, and with each tab between fields as a space."""
    if "\t" in line:
        line = _QUOTED_FIELD_OR_TAB.sub(lambda match: match[1] or " ", line)
    return line.strip(" ")


def find_header(
    lines: Sequence[str],
    required_columns: RequiredColumns,
    separator: str | None,
    format_location: LocationFormatter,
) -> Header:
    """Return the header among the first `lines` of a file, detecting `separator` if it is None.

    Raise NoTableError if there is no header, and PrederrError if records precede it.
    """
    # Excel declares the separator with a first line such as sep=;
    if declaration := re.fullmatch(r'"?sep=(.)"?[;,\t ]*', lines[0], re.IGNORECASE):
        is_valid_separator = re.match(r"[\t !#-/:-@|^~]", declaration[1])
        if is_valid_separator and not separator:
            separator = declaration[1]
    separators = [separator] if separator else list(SEPARATOR_NAMES)
    start = 1 if declaration else 0
    row = _find_header_by_names(lines, start, separators, required_columns)
    row = row or _find_header_by_shape(lines, start, separators, required_columns)
    if row is None:
        hint = "Add a header line, or specify the field separator with --separator."
        raise NoTableError("There is no header with column names.", hint, format_location(start))
    row = _strip_comment_marker(lines, row)
    validate_column_count(len(row.fields), format_location(row.start))
    is_all_numbers = all(map(_is_number, filter(None, row.fields)))
    if is_all_numbers and not required_columns.matches_all(row.fields):
        message = "There is no header: the first row has numbers instead of column names."
        hint = "Add a header line. In NONMEM, write the table without NOHEADER and NOLABEL."
        raise NoTableError(message, hint, format_location(row.start))
    preceding_indices = [index for index in range(start, row.start) if lines[index].strip()]
    record_indices = [
        index
        for index in preceding_indices
        if _is_numeric_record(parse_row([lines[index]], 0, row.separator), row, required_columns)
    ]
    # Among other titles, one or two lines such as "Dose,100,200" are not records.
    if record_indices and (record_indices == preceding_indices or len(record_indices) > 2):
        message = (
            f"This line looks like a data row, but is above the header (line {row.start + 1})."
        )
        hint = "Move the header above the data, or delete this line."
        raise PrederrError(message, hint, format_location(record_indices[0]))
    titles = [
        lines[index]
        for index in range(row.start)
        if lines[index].strip() and index not in record_indices
    ]
    if pandas_header := _merge_pandas_levels(lines, row, required_columns):
        columns, end = pandas_header
        row = replace(row, end=end)
    else:
        columns = _align_column_names(lines, row, required_columns, format_location)
    numeric_indices = required_columns.find_numeric_indices(columns)
    return Header(row, columns, titles, lines[row.start], numeric_indices)


def _strip_comment_marker(lines: Sequence[str], header_row: Row) -> Row:
    """Return `header_row` without a first field "#" that the rows lack, as numpy.savetxt writes."""
    if header_row.fields[0].strip().strip("#") or not header_row.fields[0].strip():
        return header_row
    field_counts = {len(row.fields) for row in _sample_body_rows(lines, header_row)}
    if len(header_row.fields) in field_counts or not (field_counts or header_row.separator == " "):
        return header_row
    return replace(header_row, fields=header_row.fields[1:] or header_row.fields)


def _sample_body_rows(lines: Sequence[str], header_row: Row) -> list[Row]:
    """Return the first rows below `header_row`, without comments and repeats of the header."""
    names = _casefold_names(header_row.fields)
    rows = islice(_iter_rows(lines, header_row.end, header_row.separator), _SAMPLE_ROW_COUNT)
    # The last line of the head may be the start of a multi-line record.
    return [
        row
        for row in rows
        if _casefold_names(row.fields) != names
        and not COMMENT_LINE.match(lines[row.start])
        and row.end < HEAD_LINE_COUNT
    ]


def _merge_pandas_levels(
    lines: Sequence[str], header_row: Row, required_columns: RequiredColumns
) -> tuple[list[str], int] | None:
    """Return the column names and the end of a multi-level pandas header, or None if it is not one.

    pandas writes one line for each level, then one with only the names of the index. The names are
    those in `header_row` if they are unique, and otherwise all levels joined by underscores.
    """
    rows = list(islice(_iter_rows(lines, 0, header_row.separator), _MAX_HEADER_LEVELS + 1))
    end = next((i for i, row in enumerate(rows) if not row.fields[-1].strip()), 0)
    if end < 2:
        return None
    levels, index_row = rows[:end], rows[end]
    index_names = [normalize_name(field) for field in takewhile(str.strip, index_row.fields)]
    index_count = len(index_names)
    if (
        header_row not in levels
        or not index_names
        or any(map(_is_number, index_names))
        or any(map(str.strip, index_row.fields[index_count:]))
        or any(len(level.fields) != len(index_row.fields) for level in levels)
    ):
        return None
    # A first row without values has the same shape as the index names.
    lower_levels = levels[levels.index(header_row) + 1 :]
    level_names = header_row.fields[:index_count]
    subject_names = RequiredColumns(identifier_names=("subject", *required_columns.names))
    if (
        levels[0].fields[0].strip()
        or subject_names.count_matches(level_names)
        or any(
            level.fields[0].strip() and any(map(_is_numeric_cell, level.fields[index_count:]))
            for level in lower_levels
        )
    ):
        return None
    names = [normalize_name(field) for field in header_row.fields[index_count:]]
    if len(set(names)) < len(names):
        labels = zip(*(level.fields[index_count:] for level in levels), strict=True)
        names = ["_".join(filter(None, map(normalize_name, label))) for label in labels]
    return [*index_names, *names], index_row.end


def _casefold_names(fields: Sequence[str]) -> list[str]:
    """Return the non-empty `fields`, case-folded."""
    return [name for name in map(casefold_name, fields) if name]


def _is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field.strip()))


def _is_numeric_cell(field: str) -> bool:
    """Return whether `field` is a number, a missing value or a censored value."""
    return _is_number(field) or bool(_MISSING_OR_CENSORED.fullmatch(field))


def _iter_rows(lines: Sequence[str], start: int, separator: str) -> Iterator[Row]:
    """Yield the rows of `lines` from index `start`, skipping blank rows and NONMEM titles."""
    while start < len(lines):
        row = parse_row(lines, start, separator)
        if any(map(str.strip, row.fields)) and not lines[start].startswith(nonmem.TITLE_PREFIX):
            yield row
        start = row.end


def _is_numeric_record(row: Row, header_row: Row, required_columns: RequiredColumns) -> bool:
    """Return whether `row` fits `header_row` and has a number in each required numeric column."""
    extra_field_count = len(row.fields) - len(header_row.fields)
    numeric_indices = required_columns.find_numeric_indices(header_row.fields)
    return (
        bool(numeric_indices)
        and extra_field_count in (0, 1)
        and all(_is_number(row.fields[i]) for i in numeric_indices)
    )


def _find_header_by_names(
    lines: Sequence[str], start: int, separators: list[str], required_columns: RequiredColumns
) -> Row | None:
    """Return the last row before the records that has all `required_columns`, or None.

    The last one is chosen because a title such as "Observed vs predicted" can have them too.
    """
    header_row = None
    words = [word for name in required_columns.names for word in casefold_name(name).split()[:1]]
    for index in range(start, len(lines)):
        if header_row and index < header_row.end:
            continue
        line = casefold_name(lines[index])
        if any(word in line for word in words) or line.count('"') % 2:
            rows = (parse_row(lines, index, separator) for separator in separators)
            match = next((row for row in rows if required_columns.matches_all(row.fields)), None)
            if match and header_row:
                if _casefold_names(match.fields) == _casefold_names(header_row.fields):
                    break
                if header_row.separator != " " and match.separator == " ":
                    match = None
            if match:
                header_row = match
                continue
        if header_row:
            row = parse_row(lines[index : index + 1], 0, header_row.separator)
            non_empty_count = sum(bool(field.strip()) for field in row.fields)
            is_delimited = header_row.separator != " " and non_empty_count > 1
            if is_delimited or _is_numeric_record(row, header_row, required_columns):
                break
    return header_row


def _find_header_by_shape(
    lines: Sequence[str], start: int, separators: list[str], required_columns: RequiredColumns
) -> Row | None:
    """Return the most likely header row based on field counts, or None.

    This is the fallback when `required_columns` are absent, so that errors can list the columns.
    """
    scored_rows: list[tuple[tuple[int, bool, float], Row]] = []
    for separator in separators:
        rows = list(islice(_iter_rows(lines, start, separator), _SAMPLE_ROW_COUNT))
        field_counts = Counter(len(row.fields) for row in reversed(rows))
        field_count, frequency = field_counts.most_common(1)[0] if rows else (0, 0)
        if field_count < 2:
            continue
        if row := _select_header_row(rows, field_count, required_columns):
            consistency = frequency / len(rows)
            is_preferred = separator != " " and consistency >= _MIN_CONSISTENCY
            score = (required_columns.count_matches(row.fields), is_preferred, consistency)
            scored_rows.append((score, row))
    return max(scored_rows, key=lambda item: item[0])[1] if scored_rows else None


def _select_header_row(
    rows: Sequence[Row], field_count: int, required_columns: RequiredColumns
) -> Row | None:
    """Return the best header among the `rows` with about `field_count` fields, or None.

    Candidates precede the first row with a number. The one with the most `required_columns` wins,
    then the one with the most names, then the last.
    """

    def count_names(row: Row) -> int:
        return len(_casefold_names(row.fields))

    rows = [row for row in rows if abs(len(row.fields) - field_count) <= 1]
    dense_rows = [row for row in rows if count_names(row) > max(1, field_count // 2)]
    if dense_rows and all(map(_is_number, _casefold_names(dense_rows[0].fields))):
        # The header may leave most columns unnamed.
        dense_rows = [row for row in rows if count_names(row) > 1]
    if not dense_rows:
        return None
    numeric_rows = (i for i, row in enumerate(dense_rows) if any(map(_is_number, row.fields)))
    candidates = dense_rows[: max(next(numeric_rows, 1), 1)]
    # A row with duplicate fields is more likely to hold units or missing values.
    candidates = [
        row for row in candidates if len(set(row.fields)) == len(row.fields)
    ] or candidates
    return max(
        reversed(candidates),
        key=lambda row: (required_columns.count_matches(row.fields), count_names(row)),
    )


def _align_column_names(
    lines: Sequence[str],
    header_row: Row,
    required_columns: RequiredColumns,
    format_location: LocationFormatter,
) -> list[str]:
    """Return the names in `header_row`, padded or trimmed for trailing separators or R row names.

    Raise PrederrError if an extra field could be either.
    """
    names = [normalize_name(field) for field in header_row.fields]
    rows = _sample_body_rows(lines, header_row)
    field_count = len(rows[0].fields) if rows else len(names)
    if field_count <= len(names):
        return names if any(names[field_count:]) else names[:field_count]
    if any(len(row.fields) == len(names) for row in rows):
        return names
    rows = [row for row in rows if len(row.fields) == field_count]
    has_trailing_separators = not any(
        field.strip() for row in rows for field in row.fields[len(names) :]
    )
    has_row_names = field_count == len(names) + 1 and _has_row_names(
        lines, rows, required_columns.find_numeric_indices(names)
    )
    if has_trailing_separators and has_row_names and lines[rows[0].start].startswith('"1"'):
        message = (
            "The rows have one more field than the header: R row names, or a trailing separator."
        )
        hint = "Add a name for the extra field to the header."
        raise PrederrError(message, hint, format_location(rows[0].start))
    if has_trailing_separators:
        return names + [""] * (field_count - len(names))
    return ["", *names] if has_row_names else names


def _has_row_names(
    lines: Sequence[str], rows: Sequence[Row], numeric_indices: Sequence[int]
) -> bool:
    """Return whether the first field of `rows` is an R row name, which has no header field.

    The test is strict, because a decimal comma or an unnamed column also adds a field.
    """
    first_fields = [row.fields[0].strip() for row in rows]
    if len(set(first_fields)) < len(first_fields):
        return False
    if all(lines[row.start].startswith('"') for row in rows):
        return True
    # 1,200,1100 and 2,300,2100 also count up, so a comma-separated file needs a longer sequence.
    if len(rows) >= 10 and first_fields == [str(index + 1) for index in range(len(rows))]:
        return True
    if rows[0].separator != "," and all(map(str.isdecimal, first_fields)):
        return True
    # Without the shift for row names, a numeric column would hold only text.
    return any(
        all(_is_number(row.fields[i + 1]) and not _is_numeric_cell(row.fields[i]) for row in rows)
        for i in numeric_indices
    )
