"""Render the report as one self-contained HTML page."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import partial
from html import escape
from itertools import groupby

from markupsafe import Markup

from prederr.chart_data import MAX_HTML_ROWS
from prederr.charts import svg
from prederr.formatting import escape_unprintable
from prederr.report.builder import ReportBuilder
from prederr.report.document import MAX_UNWRAPPED_LENGTH, Block, Column, Document, PageLimits, Table
from prederr.result import Result
from prederr.writers.templating import render_template

# The width is that of a printed page.
_PAGE_LIMITS = PageLimits(max_rows=MAX_HTML_ROWS, width=126)
_MAX_PAGE_BYTES = 1_500_000
# The target size for a result of up to _SMALL_RECORD_COUNT records.
_SMALL_PAGE_BYTES = 300_000
_SMALL_RECORD_COUNT = 1_000
_MIN_ROWS = 10
# The row limit also caps the number of outcomes, so it falls gradually below this value.
_GRADUAL_REDUCTION_ROWS = 160
# Per figure.
_FULL_TOOLTIP_COUNT = 300
_REDUCED_TOOLTIP_COUNT = 40
# report.css defines the classes p1 to p18.
_MAX_PADDING_CLASS = 18


def render_html(builder: ReportBuilder) -> str:
    """Return the HTML report of `builder`, dropping tooltips and then rows if it is too large.

    Rows are dropped only to meet the hard size limit, never the target for small results.
    """
    result = builder.result
    record_count = sum(outcome.record_counts.record_count for outcome in result.outcomes)
    target_bytes = _SMALL_PAGE_BYTES if record_count <= _SMALL_RECORD_COUNT else _MAX_PAGE_BYTES
    document = builder.build_document("html", _PAGE_LIMITS, with_figures=True)
    page = _render_page(result, _FULL_TOOLTIP_COUNT, document)
    if len(page.encode()) < target_bytes:
        return page
    return builder.render_to_fit(
        "html",
        _PAGE_LIMITS,
        with_figures=True,
        render=partial(_render_page, result, _REDUCED_TOOLTIP_COUNT),
        is_small_enough=lambda page: len(page.encode()) < _MAX_PAGE_BYTES,
        reduce_max_rows=_reduce_max_rows,
    )


def _render_page(result: Result, max_tooltips: int, document: Document) -> str:
    """Return `document` as HTML, with up to `max_tooltips` tooltips in each figure."""
    # Users' copies of the built-in templates depend on these filter names.
    filters = {
        "runs": _group_blocks_by_kind,
        "groups": _list_column_groups,
        "ranks": _format_sort_ranks,
        "rows": _render_table_rows,
        "omitted_rows": _serialize_omitted_rows,
        "svgs": lambda figure: svg.render_inline_svgs(figure, max_tooltips),
        "csp_hash": _compute_csp_hash,
    }
    return render_template(
        "report.html.j2", result, filters, report=document, dark_css=svg.render_dark_css()
    )


def _reduce_max_rows(max_rows: int, document: Document) -> int:
    """Return two thirds of `max_rows`, skipping limits that no table of `document` reaches."""
    blocks = (block for section in document.sections for block in section.blocks)
    max_height = max((block.height for block in blocks if isinstance(block, Table)), default=0)
    effective_rows = min(max_rows, max(max_height, _GRADUAL_REDUCTION_ROWS))
    return max(effective_rows * 2 // 3, _MIN_ROWS)


def _group_blocks_by_kind(blocks: Sequence[Block]) -> list[list[Block]]:
    """Return runs of consecutive `blocks` of one kind, so that adjacent figures share a grid."""
    return [list(run) for _, run in groupby(blocks, lambda block: block.kind)]


def _list_column_groups(table: Table) -> list[tuple[str, int]]:
    """Return (heading, column count) for each column group of `table`; [] if it has no groups."""
    headings = [column.group for column in table.columns]
    if not any(headings):
        return []
    return [(heading, len(list(run))) for heading, run in groupby(headings)]


def _format_sort_ranks(column: Column) -> str:
    """Return each cell's rank by unrounded value in `column`, space-separated; x if it has none."""
    values = sorted({value for value in column.order if value is not None})
    ranks = {value: str(rank) for rank, value in enumerate(values)}
    return " ".join("x" if value is None else ranks[value] for value in column.order)


def _serialize_omitted_rows(table: Table) -> list[dict[str, object]]:
    """Return `table.omitted_rows` as the JSON objects that the filter in tables.js reads."""
    return [
        rows._replace(names=list(map(escape_unprintable, rows.names)))._asdict()
        for rows in table.omitted_rows
    ]


def _render_table_rows(table: Table) -> Iterator[Markup]:
    """Yield a <tr> for each row of `table`. A template loop is much slower on large tables."""
    rows = zip(*map(_render_table_cells, table.columns), strict=True)
    repeated_keys = table.find_repeated_keys()
    for index, cells in enumerate(rows):
        attributes = " class=again" if repeated_keys[index] else ""
        if index in table.failed:
            attributes = " class=failed"
        yield Markup(f"<tr{attributes}>{''.join(cells)}</tr>")


def _render_table_cells(column: Column) -> Iterator[str]:
    """Yield a <td> for each cell of `column`.

    Class names are short to keep the page small: `t` is text, `w` is text that may wrap, and `pN`
    adds N half-digits of right padding.
    """
    texts = column.cells
    # Escaping the whole column once usually shows that no cell needs it.
    if _escape_html(joined := "".join(texts)) != joined:
        texts = list(map(_escape_html, texts))
    for cell, text, padding in zip(column.table_cells, texts, column.right_padding, strict=True):
        # A decimal point is half as wide as a digit.
        half_digits = 2 * padding - ("." not in cell.value_text)
        if not column.numeric:
            class_name = "w" if len(cell.format_lines(1)[0]) > MAX_UNWRAPPED_LENGTH else "t"
            title = cell.full_text and f' title="{escape(escape_unprintable(cell.full_text))}"'
            yield f"<td class={class_name}{title}>{text}</td>"
        elif cell.interval:
            estimate, interval = map(_escape_html, cell.format_lines(2))
            yield f"<td>{estimate} <span>{interval}</span></td>"
        elif half_digits > 0:
            yield f"<td class=p{min(half_digits, _MAX_PADDING_CLASS)}>{text}</td>"
        else:
            yield f"<td>{text}</td>"


def _escape_html(text: str) -> str:
    return escape(escape_unprintable(text), quote=False)


def _compute_csp_hash(script: str) -> str:
    """Return the Content-Security-Policy hash that allows the inline `script`."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
