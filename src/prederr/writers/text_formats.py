"""Render the formats for CI systems: the Markdown report and JUnit XML."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import quote

from prederr.formatting import escape_unprintable
from prederr.report.gate_results import format_verdict_lines, list_gate_results
from prederr.result import Result
from prederr.writers.templating import render_template
lazy from prederr.charts.figure import Figure
lazy from prederr.report.builder import ReportBuilder
lazy from prederr.report.document import Column, PageLimits, Table

# A GitHub pull request comment is limited to 65,536 characters.
_MAX_MARKDOWN_LENGTH = 60_000
_MAX_MARKDOWN_ROWS = 300
_MARKDOWN_WIDTH = 120
# Matches a character only where it acts as markup, so within_20pct and "a < b" stay unescaped.
_MARKUP_PATTERN = re.compile(
    r"[\\`*\[\]~$]|<(?![\s=\d])|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])"
    r"|:(?=//)|(?<=www)\.|@(?=\w)|#(?=#*$)"
)


def render_markdown(builder: ReportBuilder, figure_directory: str | None) -> str:
    """Return the Markdown report of `builder`, dropping rows until it fits a pull request comment.

    Figures are linked in `figure_directory`, a path relative to the report; None omits them.
    """
    # Users' templates depend on these filter names.
    filters = {
        "md": _escape_markdown,
        "md_rows": _iter_table_rows,
        "md_fence": _make_code_fence,
        "md_link": partial(_format_figure_url, figure_directory or ""),
    }
    return builder.render_to_fit(
        "markdown",
        PageLimits(max_rows=_MAX_MARKDOWN_ROWS, width=_MARKDOWN_WIDTH),
        with_figures=figure_directory is not None,
        render=lambda document: render_template(
            "report.md.j2", builder.result, filters, report=document
        ),
        is_small_enough=lambda text: len(text) < _MAX_MARKDOWN_LENGTH,
        reduce_max_rows=lambda max_rows, _: max(max_rows * 2 // 3, 1),
    )


def render_junit(result: Result) -> str:
    """Return JUnit XML with a test case per gate of `result`, its allowances and its findings."""
    gates = list_gate_results(result)
    return render_template(
        "junit.xml.j2",
        result,
        {},
        checks=gates,
        verdict_lines=format_verdict_lines(result, gates),
        allowances=result.allowances,
        findings=result.findings,
    )


def _escape_markdown(value: object) -> str:
    return _MARKUP_PATTERN.sub(r"\\\g<0>", escape_unprintable(str(value)))


def _make_code_fence(code: str) -> str:
    """Return a fence of at least three backticks that is longer than any run of them in `code`."""
    return "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])


def _format_figure_url(directory: str, figure: Figure) -> str:
    """Return the percent-encoded path of the SVG file of `figure` in `directory`."""
    return quote(Path(directory, f"{figure.name}.svg").as_posix(), errors="surrogateescape")


def _iter_table_rows(table: Table) -> Iterator[tuple[str, ...]]:
    """Return the Markdown cells of `table` by row: the header, the delimiter row, the body."""
    return zip(*map(_format_column, table.columns), strict=True)


def _format_column(column: Column) -> list[str]:
    """Return the heading, delimiter and cells of `column`, escaped and padded to equal width."""
    texts = [column.heading, *(line for (line,) in column.format_aligned_cells())]
    heading, *cells = [_escape_markdown(text).replace("|", r"\|") for text in texts]
    width = max(3, len(heading), *map(len, cells))
    delimiter = "-" * (width - 1) + (":" if column.numeric else "-")
    justify = str.rjust if column.numeric else str.ljust
    return [justify(text, width) for text in (heading, delimiter, *cells)]
