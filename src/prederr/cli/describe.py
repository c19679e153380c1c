"""Build the output of `prederr columns` and `prederr metrics`."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby

import polars as pl

from prederr.config.options import Options
from prederr.dataset.column_mapping import get_required_columns
from prederr.errors import PrederrError, format_flag
from prederr.formatting import escape_unprintable, format_exact, quote_shell_argument, shorten_text
from prederr.parsing.column_types import SAMPLE_ROW_COUNT, describe_column_type
from prederr.parsing.decimal_separator import guess_decimal_separator
from prederr.readers.base import InputTable, to_text
from prederr.readers.formats import open_table
from prederr.readers.source import open_sources
from prederr.stats.metrics import METRICS
from prederr.stats.proportions import make_tolerance_metric
lazy from prederr.dataset.suggestions import suggest_command, suggest_join_command

_UNIT_LABELS = {
    "error": "that of the errors (--units and --scale)",
    "value": "--units",
    "percent": "%",
    "percent_rate": "% per unit of --time",
    "fold": "fold",
    "none": "none",
}
NOTATION = (
    "e is the error under --sign and --scale; by default, observed − predicted. pe is the percent"
    " error: 100 × error / |observed|, on the linear scale. --relative-to changes the denominator."
)


def build_metric_rows() -> list[tuple[str, ...]]:
    """Return the name, title, formula, unit and best value of each metric, as text."""
    return [
        (
            f"{metric.family} ({metric.name})" if metric.family else metric.name,
            metric.title + ("; record weighting only" if metric.record_only else ""),
            metric.formula,
            _UNIT_LABELS[metric.unit],
            "no ideal value" if metric.best is None else format_exact(metric.best),
        )
        for metric in (*METRICS, *map(make_tolerance_metric, ("15", "20%", "15,15%", "2x")))
    ]


def describe_metrics() -> str:
    """Return the output of `prederr metrics`."""
    entries = (
        f"{name}: {title}\n    {formula}\n    unit: {unit}; best: {best}"
        for name, title, formula, unit, best in build_metric_rows()
    )
    usage = "Add a metric with --metric NAME, or a tolerance with --within 15, 20%, 15,15% or 2x."
    deming_usage = (
        "In --metric deming:λ, λ is the ratio of the error variances, predicted/observed."
    )
    return "\n".join([*entries, "", NOTATION.replace(". ", ".\n"), usage, deming_usage, ""])


def describe_files(options: Options) -> str:
    """Return the output of `prederr columns`: the columns of `options.files`, and commands."""
    if not options.files:
        hint = "Pass a file, as in: prederr columns study.csv"
        raise PrederrError("There is no input file.", hint)
    required_columns = get_required_columns(options, is_data=True)
    with ExitStack() as cleanup:
        tables = []
        for name in options.files:
            source, *_ = open_sources([name], cleanup)
            table = open_table(source, required_columns, options, cleanup)
            table.path = name  # A suggested command names the directory, not its first file.
            tables.append(table)
        sections = [_describe_table(table) for table in tables]
        sections += [[hint] for hint in _suggest_commands(tables, options) if hint]
    return "\n".join(
        "".join(escape_unprintable(line) + "\n" for line in section) for section in sections
    )


def _suggest_commands(tables: Sequence[InputTable], options: Options) -> list[str | None]:
    """Return the commands for `tables`, with the `options` that were needed to read them."""
    defaults = Options()
    flags = [
        f"{format_flag(name)} {quote_shell_argument(value)}"
        for name in ("encoding", "separator", "sheet", "date_format")
        if (value := getattr(options, name)) != getattr(defaults, name)
    ]
    groups = [list(group) for _, group in groupby(tables, lambda table: table.columns)]
    if len(tables) == len(groups) == 2 and (
        hint := suggest_join_command(tables[0], tables[1], flags)
    ):
        return [hint]
    return [suggest_command(group, flags) for group in groups]


def _describe_table(table: InputTable) -> list[str]:
    """Return lines that give the format of `table`, and each column's type and first values."""
    samples = {}
    batches = table.iter_batches([], unused_indices=range(len(table.columns)))
    if parse_batch := next(batches, None):
        samples = {i: cells.head(SAMPLE_ROW_COUNT) for i, cells in parse_batch().columns.items()}
    text_columns = [cells for cells in samples.values() if cells.dtype == pl.String]
    decimal_separator = guess_decimal_separator(text_columns, table.separator)
    heading = f"{table.name}: {table.description}"
    if text_columns:
        heading += f"; decimal {decimal_separator or 'separator ambiguous (see --decimal)'}"
    rows = [("Column", "Type", "First values")]
    for index, name in enumerate(table.columns):
        cells = samples.get(index, pl.Series([], dtype=pl.String))
        column_type = describe_column_type(cells, decimal_separator or "point")
        first_values = (
            shorten_text((text or "").strip(), 20) or "(empty)" for text in to_text(cells.head(3))
        )
        rows.append((name or "(no name)", column_type, " | ".join(first_values)))
    return [heading, "", *_align_rows(rows)]


def _align_rows(rows: Sequence[tuple[str, str, str]]) -> list[str]:
    """Return (name, type, values) `rows` as lines with aligned columns."""
    name_width = min(40, max(len(name) for name, _, _ in rows))
    type_width = max(len(column_type) for _, column_type, _ in rows)
    return [
        f"{name:{name_width}}  {column_type:{type_width}}  {values}"
        for name, column_type, values in rows
    ]
