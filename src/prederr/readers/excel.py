"""The reader for workbooks. A sheet is converted to CSV, so the rules for text apply to it."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import ParseError

import polars as pl
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from prederr.config.options import Options
from prederr.errors import PrederrError
from prederr.formatting import format_list, quote_shell_argument, quote_value, suggest_closest
from prederr.readers.base import (
    AMBIGUOUS_DECIMAL,
    InputTable,
    NoTableError,
    RequiredColumns,
    append_exponent,
    find_column_indices,
    format_column_location,
    to_text,
)
from prederr.readers.delimited import DelimitedTable
from prederr.readers.workbook_xml import SAVE_AS_CSV_HINT, SheetMetadata, inspect_workbook
lazy from prederr.readers.native_errors import (
    UnreadableTableError,
    summarize_error,
    translate_read_errors,
)

_READ_ERRORS = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, KeyError, EOFError)
_MAX_LISTED_SHEETS = 30
_DAY_ZERO = datetime(1899, 12, 31)
_HOUR = timedelta(hours=1)
# How an .ods file stores a duration that is negative or longer than a day.
_ISO_DURATION = re.compile(r"(-?)PT(\d{1,9})H(\d\d)M(\d\d(?:\.\d+)?)S")
_DECIMAL_COMMA = r"^\s*-?[\d.]*\d,\d+\s*$"


def open_workbook(
    name: str, path: str, required_columns: RequiredColumns, options: Options
) -> InputTable:
    """Return the sheet of `path` that `options.sheet` names, or the one with `required_columns`."""
    try:
        with translate_read_errors(name):
            return _open_sheet(name, Path(path).read_bytes(), required_columns, options)
    except _READ_ERRORS as error:
        message = f"Cannot read the file as a workbook: {summarize_error(error)}"
        hint = f"If it is a ZIP archive, extract it. Otherwise: {SAVE_AS_CSV_HINT}"
        raise UnreadableTableError(message, hint, name) from None


def _open_sheet(
    name: str, content: bytes, required_columns: RequiredColumns, options: Options
) -> InputTable:
    """Return a sheet of the workbook `content`. Only `options.sheet` can select a hidden one."""
    content, metadata_by_sheet = inspect_workbook(name, content)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    worksheets = [s for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    sheets = [s.name for s in worksheets]
    hidden_sheets = [s.name for s in worksheets if s.visible != SheetVisibleEnum.Visible]

    def load_sheet(sheet: str) -> InputTable:
        metadata = metadata_by_sheet.get(sheet, SheetMetadata())
        return _load_sheet(name, workbook, sheet, metadata, required_columns, options.decimal)

    if options.sheet:
        return load_sheet(_resolve_sheet_name(name, sheets, options.sheet))
    tables, errors = _load_tables([s for s in sheets if s not in hidden_sheets], load_sheet)
    candidates = [s for s, table in tables.items() if required_columns.matches_all(table.columns)]
    has_visible_match = any(required_columns.count_matches(t.columns) for t in tables.values())
    if not has_visible_match:
        hidden_tables, _ = _load_tables(hidden_sheets, load_sheet)
        for sheet, table in hidden_tables.items():
            if not tables or required_columns.matches_all(table.columns):
                raise _make_hidden_sheet_error(name, sheet, tables)
    candidates = candidates or list(tables)
    if len(candidates) > 1:
        message = f"Several sheets could hold the data: {_format_sheet_names(candidates)}."
        raise PrederrError(message, "Select one with --sheet NAME.", name)
    if not candidates:
        hint = "Pass a workbook that has a table of values."
        raise errors[0] if errors else NoTableError("The workbook has no worksheet.", hint, name)
    table = tables[candidates[0]]
    if hidden_sheets:
        table.description += f"; hidden and not read: {_format_sheet_names(hidden_sheets)}"
    return table


def _make_hidden_sheet_error(name: str, sheet: str, tables: dict[str, InputTable]) -> PrederrError:
    """Return the error for a hidden `sheet` that fits the options, unlike the visible `tables`."""
    message = f"Only the hidden sheet {quote_value(sheet)} has the required columns."
    hint = f"To read it, add --sheet {quote_shell_argument(sheet)}."
    for visible_sheet, table in list(tables.items())[:1]:
        columns = format_list([quote_value(column) for column in table.columns if column], 30)
        hint += f" The visible sheet {quote_value(visible_sheet)} has the columns {columns}."
    return PrederrError(message, hint, name)


def _format_sheet_names(sheets: list[str]) -> str:
    return format_list([quote_value(sheet) for sheet in sheets], _MAX_LISTED_SHEETS)


def _resolve_sheet_name(name: str, sheets: list[str], requested_sheet: str) -> str:
    """Return the one of `sheets` that matches `requested_sheet`, or raise an error at `name`."""
    if indices := find_column_indices(requested_sheet, sheets):
        return sheets[indices[0]]
    suggestion = suggest_closest(requested_sheet, sheets)
    hint = f"{suggestion}The sheets are: {_format_sheet_names(sheets)}."
    raise PrederrError(f"There is no sheet {quote_value(requested_sheet)}.", hint, name, "sheet")


def _load_tables(
    sheets: list[str], load_sheet: Callable[[str], InputTable]
) -> tuple[dict[str, InputTable], list[NoTableError]]:
    """Return the table of each of `sheets` that has one, and the errors of the others."""
    tables = {}
    errors = []
    for sheet in sheets:
        try:
            tables[sheet] = load_sheet(sheet)
        except NoTableError as error:
            # Other errors propagate, because a sheet with an invalid table may be the intended one.
            errors.append(error)
    return tables, errors


def _load_sheet(
    name: str,
    workbook: CalamineWorkbook,
    sheet: str,
    metadata: SheetMetadata,
    required_columns: RequiredColumns,
    decimal_separator: str | None,
) -> InputTable:
    """Return `sheet` as a text table, with a column error for each uncalculated formula column."""
    first_column, rows = _read_rows(workbook, sheet, metadata)
    lines = dict(zip(rows, _format_lines(rows.values(), decimal_separator), strict=True))
    end_row = max(rows, default=0) + 1
    text = "\n".join(lines.get(index, "") for index in range(end_row))
    table = DelimitedTable(
        f"{name}, sheet {quote_value(sheet)}",
        partial(io.BytesIO, text.encode()),
        required_columns,
        separator=",",
        line_noun="row",
    )
    table.description = f"workbook, sheet {quote_value(sheet)}"
    table.hidden_row_numbers = [
        index + 1
        for indices in metadata.hidden_rows
        for index in range(max(indices.start, table.header_end), min(indices.stop, end_row))
        if index in rows
    ]
    for column_index, column_name in enumerate(table.columns):
        formula_rows = metadata.uncalculated_rows.get(first_column + column_index, [])
        if body_rows := [row for row in formula_rows if row >= table.header_end]:
            message = "This column has formulas that were never calculated, so it has no values."
            hint = "Open the workbook in a spreadsheet program, recalculate it and save it."
            location = format_column_location(f"{table.name}, row {body_rows[0] + 1}", column_name)
            table.column_errors[column_index] = PrederrError(message, hint, location)
    return table


def _read_rows(
    workbook: CalamineWorkbook, sheet: str, metadata: SheetMetadata
) -> tuple[int, Mapping[int, Sequence[object]]]:
    """Return the first used column index of `sheet`, and its non-blank rows by row index.

    Rows start at that column, and have None for an empty cell or an error. A cell that is merged
    over several rows is in each of them that has a value of its own.
    """
    try:
        cells = workbook.get_sheet_by_name(sheet, load_merged_cells=True)
        merged_ranges = [(left, top, end) for (top, left), (end, _) in cells.merged_cell_ranges]
    except MergedCellsNotSupported:
        cells = workbook.get_sheet_by_name(sheet, load_merged_cells=False)
        merged_ranges = metadata.merged_ranges
    if cells.start is None:
        return 0, {}
    first_column = cells.start[1]
    all_rows = enumerate(cells.iter_rows(empty_as_none=True))
    rows = {index: row for index, row in all_rows if row.count(None) < len(row)}
    end_row = max(rows, default=0) + 1
    for column, top, bottom in merged_ranges:
        if top in rows and 0 <= (index := column - first_column) < cells.width:
            for row in filter(None, map(rows.get, range(top + 1, min(bottom + 1, end_row)))):
                row[index] = rows[top][index]
    return first_column, rows


def _format_lines(rows: Iterable[Sequence[object]], decimal_separator: str | None) -> list[str]:
    """Return each of `rows` as a CSV line whose numbers are valid under `decimal_separator`."""
    columns = [_split_column(cells) for cells in zip(*rows, strict=True)]
    has_decimal_commas = decimal_separator == "comma" or any(
        text.str.contains(_DECIMAL_COMMA).any() for _, text in columns
    )
    pattern = r"^-?\d+\.\d+$" if has_decimal_commas else AMBIGUOUS_DECIMAL
    frame = pl.DataFrame(
        {
            str(index): append_exponent(to_text(numbers), pattern).fill_null(text)
            for index, (numbers, text) in enumerate(columns)
        }
    )
    return frame.write_csv(include_header=False).split("\n")[: frame.height]


def _split_column(cells: Sequence[object]) -> tuple[pl.Series, pl.Series]:
    """Return the numbers and the text of `cells`. Durations and times of day are hours."""
    has_times_of_day = time in map(type, cells)
    cells = [c if type(c) is float else _convert_duration(c, has_times_of_day) for c in cells]
    numbers = [cell if type(cell) in (int, float) else None for cell in cells]
    text = [None if type(cell) in (int, float) else _format_text(cell) for cell in cells]
    single_lines = pl.Series(text, dtype=pl.String).str.replace_all(r"[\r\n]+", " ")
    return pl.Series(numbers, dtype=pl.Float64), single_lines


def _convert_duration(cell: object, has_times_of_day: bool) -> object:
    """Return `cell` as hours if it is a duration or a time of day, and otherwise unchanged.

    If the column `has_times_of_day`, a date in January 1900 is a time that has passed midnight.
    """
    match cell:
        case timedelta():
            return cell / _HOUR
        case time():
            return (datetime.combine(_DAY_ZERO, cell) - _DAY_ZERO) / _HOUR
        case date(year=1900, month=1) if has_times_of_day:
            return (datetime(*cell.timetuple()[:6]) - _DAY_ZERO) / _HOUR
        case str() if parts := _ISO_DURATION.fullmatch(cell):
            seconds = 3600 * int(parts[2]) + 60 * int(parts[3]) + float(parts[4])
            return (-seconds if parts[1] else seconds) / 3600
    return cell


def _format_text(cell: object) -> str | None:
    """Return the non-numeric `cell` as text, or None if it is empty. A date gets a time of day."""
    match cell:
        case None | "":
            return None
        case bool():
            return str(cell).lower()
        case date() if not isinstance(cell, datetime):
            return f"{cell} 00:00:00"
    return str(cell)
