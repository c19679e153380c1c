"""Build the method comparison tables: the bias at decision levels and the confusion table."""

from collections.abc import Iterator

import polars as pl

from prederr.agreement_statistics import REGRESSION_LABELS
from prederr.formatting import DASH, format_data_value, join_sentences
from prederr.report.document import Block, Column, PageLimits, Table, TableCell
from prederr.report.formatter import OutcomeFormatter, append_unit, format_name
from prederr.report.table_layout import fit_table
from prederr.report.table_parts import (
    build_count_column,
    build_estimate_cell,
    build_key_column,
    format_legend,
    format_omitted_models_note,
    format_truncation_note,
    list_model_columns,
)

# With more ranges, the confusion table lists its non-empty cells instead of forming a matrix.
_MAX_MATRIX_RANGES = 8
# By a key of `REGRESSION_LABELS`.
_DECISION_INTERVAL_METHODS = {
    "passing_bablok": (
        "the rank-based confidence limits of the slope and of the median residual, allowing for the"
        " correlation between the two"
    ),
    "deming": "the jackknife",
}


def build_agreement_blocks(formatter: OutcomeFormatter, page_limits: PageLimits) -> Iterator[Block]:
    """Yield the decision-level table and the confusion table, if the metrics request them."""
    agreement = formatter.outcome.agreement
    if agreement.decision_levels.height:
        yield _build_decision_table(formatter, page_limits)
    if agreement.confusion.height:
        yield _build_confusion_table(formatter, page_limits)


def _select_listed_models(formatter: OutcomeFormatter, table: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `table` for the outcome's listed models, in ranking order."""
    return pl.concat(table.filter(model=model) for model in formatter.outcome.listed_models)


def _build_decision_table(formatter: OutcomeFormatter, page_limits: PageLimits) -> Table:
    """Return the bias of each fitted line at each of --cuts."""
    all_rows = _select_listed_models(formatter, formatter.outcome.agreement.decision_levels)
    rows = all_rows.head(2 * page_limits.max_rows)
    levels = [TableCell(format_data_value(level), level) for level in rows["level"]]
    biases = [build_estimate_cell(formatter, row["bias"], row) for row in rows.to_dicts()]
    columns = [
        *list_model_columns(formatter, rows["model"]),
        build_key_column("Regression", (REGRESSION_LABELS[method] for method in rows["method"])),
        Column(label="Decision level", unit=formatter.units, table_cells=levels, is_key=True),
        Column(label="Bias", unit=formatter.error_units, table_cells=biases),
    ]
    methods_with_intervals = dict.fromkeys(
        method for method, cell in zip(rows["method"], biases, strict=True) if cell.interval
    )
    note = join_sentences(
        "The decision levels are the values of --cuts. The bias is the systematic error that the"
        " regression line estimates for an observed value equal to the decision level.",
        format_legend(formatter, columns),
        *(
            f"{REGRESSION_LABELS[method]} intervals use {_DECISION_INTERVAL_METHODS[method]}."
            for method in methods_with_intervals
        ),
        format_truncation_note(rows.height, all_rows.height, "rows", "decision_levels"),
        format_omitted_models_note(formatter, formatter.outcome.listed_models, "decision_levels"),
    )
    return Table(
        caption=formatter.format_title("Bias at the decision levels"), columns=columns, note=note
    )


def _build_confusion_table(formatter: OutcomeFormatter, page_limits: PageLimits) -> Table:
    """Return the records by observed and predicted range, with counts and row percentages."""
    outcome = formatter.outcome
    labels = pl.Series(outcome.range_labels)
    range_count = len(labels)
    cell_weight = pl.col("weight" if formatter.options.weight else "n")
    cell_index = pl.int_range(pl.len()).over("model")
    cells = (
        _select_listed_models(formatter, outcome.agreement.confusion)
        .with_columns(observed=cell_index // range_count, predicted=cell_index % range_count)
        .with_columns(
            percentage=(100 * cell_weight / cell_weight.sum().over("model", "observed")).fill_nan(
                None
            ),
            total=pl.col("n").sum().over("model", "observed"),
        )
    )
    is_matrix = range_count <= _MAX_MATRIX_RANGES
    all_rows = cells.filter(pl.col("predicted") == 0 if is_matrix else pl.col("n") > 0)
    rows = all_rows.head(2 * page_limits.max_rows)

    def build_range_column(role: str) -> Column:
        return build_key_column(f"{role.capitalize()} range", labels.gather(rows[role]), rows[role])

    columns = [*list_model_columns(formatter, rows["model"]), build_range_column("observed")]
    if is_matrix:
        columns.append(build_count_column("n", rows["total"]))
        for index, label in enumerate(labels):
            counts = cells.filter(predicted=index).head(rows.height)
            columns.append(
                _build_confusion_column(formatter, f"Predicted {format_name(label)}", counts)
            )
    else:
        columns += [
            build_range_column("predicted"),
            _build_confusion_column(formatter, "Records", rows),
        ]
    denominator = "total weight" if formatter.options.weight else "records"
    note = join_sentences(
        "Each cell gives the number of records and, in parentheses, their percentage of the"
        f" {denominator} in that observed range.",
        not is_matrix and "Pairs of ranges with no records are omitted.",
        format_truncation_note(rows.height, all_rows.height, "rows", "confusion"),
        format_omitted_models_note(formatter, outcome.listed_models, "confusion"),
    )
    caption = append_unit("Confusion table: observed against predicted range", formatter.units)
    table = Table(caption=formatter.format_title(caption), columns=columns, note=note)
    return fit_table(table, page_limits.width) if is_matrix else table


def _build_confusion_column(formatter: OutcomeFormatter, label: str, cells: pl.DataFrame) -> Column:
    """Return a column that gives each of `cells` as its count and percentage: "12 (80.0%)"."""
    table_cells = [
        TableCell(DASH)
        if percentage is None
        else TableCell(f"{count:,}", count, marker=f" ({formatter.format_number(percentage)}%)")
        for count, percentage in cells.select("n", "percentage").rows()
    ]
    return Column(label=label, table_cells=table_cells)
