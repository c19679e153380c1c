"""Render the report for a terminal.

All strings are wrapped in `Text`, since rich would otherwise parse "[mg/L]" as markup.
"""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from prederr.formatting import escape_unprintable
from prederr.report.builder import ReportBuilder
from prederr.report.document import (
    COLUMN_SPACING,
    Block,
    Command,
    DefinitionList,
    PageLimits,
    Paragraph,
    Table,
    UserNote,
    Verdict,
)

_MAX_ROWS = 40
# By `Paragraph.kind`.
_PARAGRAPH_STYLES = {"note": "dim", "heading": "bold"}


def render_terminal(builder: ReportBuilder) -> str:
    """Return the report of `builder` at the width of standard output, styled if it is a TTY."""
    stdout_console = Console()
    buffer = io.StringIO()
    console = Console(
        file=buffer,
        width=stdout_console.width,
        force_terminal=stdout_console.is_terminal,
        highlight=False,
    )
    # The last column needs no spacing after it.
    page_limits = PageLimits(max_rows=_MAX_ROWS, width=console.width + COLUMN_SPACING)
    document = builder.build_document("terminal", page_limits, with_figures=False)
    console.print(_make_text(document.title, "bold"), end="\n\n")
    for block in document.list_opening_blocks():
        _print_block(console, block)
    if document.findings:
        _print_section_title(console, "Findings")
        console.print(_build_definition_grid(document.findings, "yellow"))
        console.line()
    for section in document.sections:
        _print_section_title(console, section.title)
        for block in section.blocks:
            _print_block(console, block)
    return "".join(line.rstrip(" ") + "\n" for line in buffer.getvalue().rstrip("\n").split("\n"))


def _make_text(text: str, style: str = "") -> Text:
    return Text(escape_unprintable(text), style)


def _print_section_title(console: Console, title: str) -> None:
    console.print(_make_text(title, "bold underline"))


def _print_block(console: Console, block: Block) -> None:
    """Print `block` and a blank line to `console`."""
    match block:
        case Verdict():
            status, *details = block.lines
            color = "green" if block.passed else "red"
            console.print(_make_text(status, f"bold {color}"))
            if details:
                console.print(_build_definition_grid([("-", line) for line in details], color))
        case Table():
            console.print(_make_text(block.caption, "italic"))
            console.print(_build_rich_table(block))
            if block.note:
                console.print(_make_text(block.note, "dim"))
        case DefinitionList():
            console.print(_build_definition_grid(block.items, "bold"))
        case UserNote():
            console.print(_make_text(f"Note: {block.text}"))
        case Command():
            # Line breaks would prevent copying the command.
            console.print(_make_text(block.text), soft_wrap=True)
        case Paragraph():
            console.print(_make_text(block.text, _PARAGRAPH_STYLES.get(block.kind, "")))
    console.line()


def _build_definition_grid(items: Sequence[tuple[str, str]], term_style: str) -> RichTable:
    """Return the (term, description) pairs `items` as two columns, the first in `term_style`."""
    grid = RichTable.grid(padding=(0, 2))
    grid.add_column(style=term_style, overflow="fold")
    grid.add_column(overflow="fold")
    for term, description in items:
        grid.add_row(_make_text(term), _make_text(description))
    return grid


def _build_rich_table(table: Table) -> RichTable:
    """Return `table` as a rich table, with aligned decimal points and failed rows in red."""
    rich_table = RichTable(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    cells_by_column = []
    for column in table.columns:
        heading_lines = [column.group, column.label, column.unit and f"({column.unit})"]
        heading = Text("\n").join(_make_text(line) for line in heading_lines if line)
        if column.numeric:
            width = column.measure_width(table.lines)
            rich_table.add_column(heading, justify="right", overflow="fold", width=width)
            # Justify the cells here, since rich strips the spaces that align the decimal points.
            cells = [
                Text("\n".join(line.rjust(width) for line in lines if line), justify="left")
                for lines in column.format_aligned_cells(table.lines)
            ]
        else:
            rich_table.add_column(heading, overflow="fold")
            cells = [_make_text(text) for text in column.cells]
        cells_by_column.append(cells)
    for index, row in enumerate(zip(*cells_by_column, strict=True)):
        rich_table.add_row(*row, style="bold red" if index in table.failed else None)
    return rich_table
