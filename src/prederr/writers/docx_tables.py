"""Lay out a table as WordprocessingML."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from xml.sax.saxutils import escape

from docx.shared import Mm

from prederr.formatting import escape_unprintable
from prederr.report.document import COLUMN_SPACING, Column, Table, TableCell

FAILURE_COLOR = "B03A00"
_CHARACTER_WIDTH_MM = 1.6
# Longer column labels may wrap even if the page has spare width.
_MAX_UNWRAPPED_LABEL_LENGTH = 16
# Taller tables may break across pages.
_MAX_UNBROKEN_ROWS = 30
_HEADER_ROW_PROPERTIES = "<w:trPr><w:cantSplit/><w:tblHeader/></w:trPr>"
_BODY_ROW_PROPERTIES = "<w:trPr><w:cantSplit/></w:trPr>"
# By cell style: the XML of the cell properties and of the text run properties.
_CELL_STYLES = {
    "heading": (
        '<w:tcBorders><w:bottom w:val="single" w:sz="4"/></w:tcBorders><w:vAlign w:val="bottom"/>',
        "<w:b/>",
    ),
    "failed": (
        '<w:shd w:val="clear" w:fill="FBE9E0"/>',
        f'<w:b/><w:color w:val="{FAILURE_COLOR}"/>',
    ),
    "body": ("", ""),
}


def compute_column_widths(table: Table, available_mm: float) -> list[float]:
    """Return the width in mm of each column of `table`, totalling at most `available_mm`.

    Each column gets its minimum width; any remainder reduces wrapping proportionally. If the
    minimum widths exceed `available_mm`, they are scaled down proportionally.
    """
    min_widths = [
        column.measure_outer_width(table.lines) * _CHARACTER_WIDTH_MM for column in table.columns
    ]
    min_total = sum(min_widths)
    if min_total >= available_mm:
        return [width * available_mm / min_total for width in min_widths]
    full_widths = [_measure_unwrapped_width(column) for column in table.columns]
    proportion = min(1, (available_mm - min_total) / max(sum(full_widths) - min_total, 1))
    return [
        min_width + proportion * (full_width - min_width)
        for min_width, full_width in zip(min_widths, full_widths, strict=True)
    ]


def _measure_unwrapped_width(column: Column) -> float:
    """Return the width in mm, with spacing, at which no cell of `column` wraps."""
    label_length = min(len(column.label), _MAX_UNWRAPPED_LABEL_LENGTH)
    length = max([column.measure_width(), label_length, *map(len, column.cells)])
    return (length + COLUMN_SPACING) * _CHARACTER_WIDTH_MM


def render_table_rows(table: Table, widths_mm: Sequence[float]) -> Iterator[str]:
    """Yield the content of each <w:tr> of `table`. Header rows repeat on every page."""
    sized_columns = list(zip(table.columns, widths_mm, strict=True))
    if any(column.group for column in table.columns):
        cells = []
        for group, members in groupby(sized_columns, lambda item: item[0].group):
            widths = [width for _, width in members]
            cells.append(_render_cell([group], sum(widths), "center", "heading", len(widths)))
        yield _HEADER_ROW_PROPERTIES + "".join(cells)
    yield _HEADER_ROW_PROPERTIES + "".join(
        _render_cell([replace(column, group="").heading], width, _get_alignment(column), "heading")
        for column, width in sized_columns
    )
    keep_with_next = table.height <= _MAX_UNBROKEN_ROWS
    for index, has_repeated_key in enumerate(table.find_repeated_keys()):
        style = "failed" if index in table.failed else "body"
        cell_lines = [
            _format_cell_lines(column.table_cells[index], table.lines, column.numeric)
            for column in table.columns
        ]
        if has_repeated_key:
            cell_lines[0] = []
        yield _BODY_ROW_PROPERTIES + "".join(
            _render_cell(lines, width, _get_alignment(column), style, keep_with_next=keep_with_next)
            for lines, (column, width) in zip(cell_lines, sized_columns, strict=True)
        )


def _get_alignment(column: Column) -> str:
    return "right" if column.numeric else "left"


def _format_cell_lines(cell: TableCell, max_lines: int, is_numeric: bool) -> list[str]:
    """Return the lines of `cell`. Numbers get U+2212 minus signs, as Word breaks after hyphens."""
    lines = cell.format_lines(max_lines)
    return [re.sub(r"(?<![\deE])-(?=\d)", "−", line) for line in lines] if is_numeric else lines


def _render_cell(
    lines: Sequence[str],
    width_mm: float,
    alignment: str,
    style: str,
    column_span: int = 1,
    keep_with_next: bool = True,
) -> str:
    """Return a <w:tc> with the unescaped `lines`, in the `style` heading, body or failed.

    `keep_with_next` prevents a page break between this row and the next.
    """
    cell_properties, run_properties = _CELL_STYLES[style]
    content = "</w:t><w:br/><w:t>".join(escape(escape_unprintable(line)) for line in lines)
    keep_next = "<w:keepNext/>" if keep_with_next else ""
    return (
        f'<w:tc><w:tcPr><w:tcW w:w="{Mm(width_mm).twips}" w:type="dxa"/>'
        f'<w:gridSpan w:val="{column_span}"/>{cell_properties}</w:tcPr>'
        f'<w:p><w:pPr><w:pStyle w:val="TableText"/>{keep_next}<w:jc w:val="{alignment}"/></w:pPr>'
        f"<w:r><w:rPr>{run_properties}</w:rPr>"
        f'<w:t xml:space="preserve">{content}</w:t></w:r></w:p></w:tc>'
    )
