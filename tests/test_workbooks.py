"""Reading .xlsx, .xls and .ods workbooks."""

import datetime
import re
import zipfile
from contextlib import ExitStack
from pathlib import Path

import openpyxl
import openpyxl.chart
import polars as pl
import pytest
from conftest import (
    analyze,
    get_column,
    get_error_message,
    get_exclusion_counts,
    get_overall_row,
)
from pytest import approx

from prederr.config.options import Options
from prederr.readers.base import RequiredColumns
from prederr.readers.formats import open_table
from prederr.readers.source import open_sources

HEADER = ["observed", "predicted"]


def write_workbook(**sheets):
    """Write a workbook with the rows in `sheets` under each sheet name, and return its path."""
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save("book.xlsx")
    return "book.xlsx"


def test_workbook_preserves_precision_and_leading_zeros():
    rows = [
        ["Study 12"],
        [],
        ["subject", "observed", "predicted"],
        ["007", 3.25e-12, 1e-12],
        [7, "BLQ", 1],
        [7, 1.2345678901234, 0],
    ]
    result = analyze(write_workbook(notes=[["Read me"]], data=rows))
    assert get_column(result, "subjects", "subject") == ["007", "7"]
    assert get_column(result, "subjects", "bias") == approx(
        [2.25e-12, 1.2345678901234], rel=1e-14, abs=0
    )
    assert "row 7" in get_error_message(write_workbook(data=[*rows, [7, True, 1]]))


def test_workbook_numbers_are_unaffected_by_decimal_commas_in_text():
    result = analyze(write_workbook(data=[["observed", "predicted"], [1.234, "0,5"]]))
    assert get_overall_row(result)["bias"] == approx(0.734)


def test_workbook_with_two_matching_sheets_requires_sheet_option():
    path = write_workbook(
        one=[["observed", "predicted"], [3, 1]], two=[["observed", "predicted"], [5, 1]]
    )
    assert "--sheet" in get_error_message(path)
    assert get_overall_row(analyze(path, sheet="TWO"))["bias"] == 4
    assert "Did you mean 'two'" in get_error_message(path, sheet="twoo")


def test_typed_numbers_ignore_decimal_separator():
    path = write_workbook(
        data=[["subject", "observed", "predicted"], ["1.10", 1.234, 1], ["1.1", 3, 1]]
    )
    assert get_column(analyze(path, decimal="comma"), "subjects", "bias") == approx([2, 0.234])
    frame = pl.DataFrame({"dose": [1.234], "observed": ["3,5"], "predicted": [1]})
    assert get_column(analyze(frame, by="dose"), "strata", "level") == ["1.234"]


def test_merged_cells_fill_their_range():
    workbook = openpyxl.Workbook()
    for row in [["subject", "observed", "predicted"], ["a", 3, 1], [None, 5, 1], ["b", 2, 1]]:
        workbook.active.append([None, *row])
    workbook.active.merge_cells("B2:B3")
    workbook.save("book.xlsx")
    assert get_column(analyze("book.xlsx"), "subjects", "bias") == [3, 1]


def test_table_below_and_right_of_empty_cells_keeps_its_row_numbers():
    def move_table(book):
        book["data"].move_range("A1:B4", rows=4, cols=2)
        book["data"].merge_cells("C6:C7")
        book["data"].row_dimensions[8].hidden = True

    path = write_workbook(data=[HEADER, [3, 1], [None, 2], [5, 1]])
    modify_workbook(path, move_table)
    assert read_first_column(path) == ["3", "3", "5"]
    assert open_workbook_table(path).hidden_row_numbers == [8]


def test_record_whose_cells_are_all_merged_counts_once():
    def merge_cells(book):
        for cell_range in ("A2:A3", "B2:B3"):
            book["data"].merge_cells(cell_range)

    path = modify_workbook(write_workbook(data=[HEADER, [3, 1], [], [5, 1]]), merge_cells)
    assert analyze(path).counts["used"] == 2


def test_xls_has_merged_cells_durations_and_dates():
    """LibreOffice wrote this file. The subject and the observation 10 are merged over two rows."""
    result = analyze(Path(__file__).with_name("merged.xls"), time="elapsed", by="day")
    assert result.records.select("subject", "observed", "predicted", "elapsed", "day").rows() == [
        ("a", 10, 9, 0.5, "2024-01-13"),
        ("a", 10, 7, 1416, "2024-01-14"),
        ("007", 1.125, 1, 1440, "1901-05-01"),
    ]


def replace_in_workbook(path, pattern, replacement):
    """Return the path of a copy of the workbook `path` with `pattern` replaced in its XML."""
    with zipfile.ZipFile(path) as workbook, zipfile.ZipFile("changed.xlsx", "w") as copy:
        for name in workbook.namelist():
            copy.writestr(name, re.sub(pattern, replacement, workbook.read(name)))
    return "changed.xlsx"


def test_uncalculated_formulas_are_rejected_only_in_used_columns():
    path = write_workbook(
        data=[["observed", "predicted", "other"], [3, "=A2-1", 1], [5, "=A3-1", 1]]
    )
    assert "row 2, column 'predicted': This column has formulas" in get_error_message(path)
    assert "never calculated" in get_error_message(
        replace_in_workbook(path, rb"<v ?/>|<v></v>", b"<v>0</v>")
    )
    assert (
        get_overall_row(analyze(replace_in_workbook(path, rb"<v ?/>|<v></v>", b"<v>2</v>")))["bias"]
        == 2
    )
    assert get_overall_row(analyze(path, predicted="other"))["bias"] == 3


def test_newer_and_localized_spreadsheet_errors_are_missing_values():
    path = write_workbook(data=[["observed", "predicted"], [3, 1], [5, "#REF!"]])
    assert get_exclusion_counts(analyze(replace_in_workbook(path, b"#REF!", b"#SPILL!"))) == {
        "missing_predicted": 1
    }
    text = "observed;predicted\n3;1\n5;#WERT!\n5;#NOM?\n5;#N/B\n5;#¡DIV/0!\n"
    assert get_exclusion_counts(analyze(text)) == {"missing_predicted": 4}


def open_workbook_table(path):
    with ExitStack() as cleanup:
        (source,) = open_sources([path], cleanup)
        return open_table(source, RequiredColumns(("observed", "predicted")), Options(), cleanup)


def read_first_column(path):
    return open_workbook_table(path).read_rows(0, 100, [0]).get_text(0).to_list()


def modify_workbook(path, modify):
    workbook = openpyxl.load_workbook(path)
    modify(workbook)
    workbook.save(path)
    return path


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheet_is_read_only_through_sheet_option(state):
    def write_sheets(visible_header):
        path = write_workbook(final=[visible_header, [3, 1]], old=[HEADER, [9, 1]])
        return modify_workbook(path, lambda book: setattr(book["old"], "sheet_state", state))

    assert get_overall_row(analyze(write_sheets(HEADER)))["bias"] == 2
    assert "no column 'predicted'" in get_error_message(write_sheets(["observed", "new"]))
    path = write_sheets(["a", "b"])
    assert "hidden sheet 'old'" in get_error_message(path)
    assert get_overall_row(analyze(path, sheet="old"))["bias"] == 8


def test_chart_sheet_is_skipped(capfd):
    path = modify_workbook(
        write_workbook(data=[HEADER, [3, 1]]),
        lambda book: book.create_chartsheet("chart", 0).add_chart(openpyxl.chart.BarChart()),
    )
    assert get_overall_row(analyze(path))["bias"] == 2
    assert capfd.readouterr().err == ""


def test_hidden_rows_are_used_and_listed():
    def hide_rows(book):
        for row_number in (1, 4, 5, 9):
            book["data"].row_dimensions[row_number].hidden = True

    path = write_workbook(data=[["Title"], HEADER, [3, 1], [], [9, 1], [3, 1]])
    assert open_workbook_table(modify_workbook(path, hide_rows)).hidden_row_numbers == [5]
    assert get_overall_row(analyze(path))["bias"] == 4


def test_zero_formula_results_are_rejected_under_manual_calculation():
    path = write_workbook(data=[HEADER, [3, "=A2-1"], [5, "=A3-1"]])
    replacements = {b"<v": b"<v>0</v>", b"fu": b'calcMode="manual"'}
    path = replace_in_workbook(
        path, rb'<v ?/>|<v></v>|fullCalcOnLoad="1"', lambda match: replacements[match[0][:2]]
    )
    assert "never calculated" in get_error_message(path)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([datetime.timedelta(days=59), datetime.timedelta(days=60), "NA"], ["1416", "1440", "NA"]),
        ([datetime.time(0, 30), datetime.time(18)], ["0.5", "18"]),
        ([datetime.timedelta(days=4000), datetime.timedelta(hours=-1.5)], ["96000", "-1.5"]),
        ([datetime.time(23), datetime.datetime(1900, 1, 1, 1, 30)], ["23", "25.5"]),
        ([datetime.date(1901, 5, 1)], ["1901-05-01 00:00:00"]),
    ],
)
def test_durations_are_hours_and_early_dates_are_dates(values, expected):
    other_duration = datetime.timedelta(hours=1)
    rows = ([value, 3, 1, other_duration] for value in values)
    path = write_workbook(data=[["t", *HEADER, "other"], *rows])
    assert read_first_column(path) == expected


def test_numeric_cell_with_three_decimals_is_unambiguous():
    path = write_workbook(data=[["dose", *HEADER], [1.125, 1.125, 1], [980, 980, 979]])
    result = analyze(path, by="dose")
    assert result.tables["strata"].select("level", "bias").rows() == [("1.125", 0.125), ("980", 1)]


def format_ods_cell(value, attributes=""):
    value_type = "string" if isinstance(value, str) else "float"
    if "value-type" not in attributes:
        attributes += f' office:value-type="{value_type}"'
        attributes += f' office:value="{value}"' * (value_type == "float")
    return f"<table:table-cell {attributes}><text:p>{value}</text:p></table:table-cell>"


def write_ods(*first_cells, row_attributes=""):
    """Write an .ods sheet with the columns x, observed and predicted, and return its path.

    Each of `first_cells` is the XML of a row's first two cells; predicted is 1.
    """
    header = "".join(map(format_ods_cell, ["x", *HEADER]))
    rows = f"<table:table-row>{header}</table:table-row>" + "".join(
        f"<table:table-row {row_attributes}>{cells}{format_ods_cell(1)}</table:table-row>"
        for cells in first_cells
    )
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile("book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="data">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return "book.ods"


def test_ods_merged_cells_fill_their_range():
    path = write_ods(
        format_ods_cell("a", 'table:number-rows-spanned="2"') + format_ods_cell(3),
        "<table:covered-table-cell/>" + format_ods_cell(5),
        format_ods_cell("b") + format_ods_cell(2),
    )
    assert get_column(analyze(path, subject="x"), "subjects", "bias") == [3, 1]


@pytest.mark.parametrize("error_name", ["Err:502", "#DIV/0!"])
def test_ods_error_cell_is_missing_not_zero(error_name):
    error_cell = format_ods_cell(error_name, 'office:value-type="float" office:value="0"')
    path = write_ods(format_ods_cell("a") + format_ods_cell(3), format_ods_cell("b") + error_cell)
    assert get_exclusion_counts(analyze(path)) == {"missing_observed": 1}


def test_ods_durations_are_hours_and_hidden_rows_are_listed():
    duration = format_ods_cell("36:30", 'office:value-type="time" office:time-value="PT36H30M00S"')
    path = write_ods(duration + format_ods_cell(3), row_attributes='table:visibility="collapse"')
    assert read_first_column(path) == ["36.5"]
    assert open_workbook_table(path).hidden_row_numbers == [2]


def test_ods_dates_are_read():
    date = format_ods_cell("31.01.24", 'office:value-type="date" office:date-value="2024-01-31"')
    assert read_first_column(write_ods(date + format_ods_cell(3)))[0].startswith("2024-01-31")
