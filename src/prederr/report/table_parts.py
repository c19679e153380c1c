"""Build the cells, columns and footnotes that the report's tables share."""

from collections.abc import Iterable, Sequence

import polars as pl

from prederr.formatting import DASH, join_sentences, join_with_and
from prederr.metric_info import MetricInfo
from prederr.report.document import Column, TableCell
from prederr.report.formatter import SMALL_GROUP_MARKER, EstimateRow, OutcomeFormatter, format_name

STATUS_LABELS = {True: "✓ pass", False: "✗ FAIL"}
_WITHIN_SUBJECT_MARKER = "‡"
# Metrics whose labels need no definition below a table.
_FAMILIAR_METRICS = ("bias", "mae", "rmse")


def select_distinct_weightings(
    formatter: OutcomeFormatter, estimates: pl.DataFrame
) -> pl.DataFrame:
    """Return `estimates` of one grouping, without the weightings that add nothing to a group.

    A group keeps the primary weighting, and any other in which some model has a value that differs
    at --digits. If each subject has one record, their mean RMSE is merely the MAE, so such a group
    drops a non-primary equal-subject weighting too. The added column `is_distinct` marks the values
    that differ.
    """
    is_primary = pl.col("weighting") == formatter.primary.weighting
    value = pl.col("value").round_sig_figs(formatter.options.digits)
    primary_value = value.filter(is_primary).first().over("group_index", "model", "metric")
    is_metric = pl.col("metric").is_in([metric.name for metric in formatter.get_metrics()])
    differs = is_metric & value.is_not_null() & value.ne_missing(primary_value)
    has_single_records = (pl.col("weighting") == "subject") & (pl.col("n") == pl.col("subjects"))
    if formatter.options.weight:
        has_single_records = pl.lit(False)
    return estimates.with_columns(is_distinct=differs & ~has_single_records).filter(
        is_primary | pl.col("is_distinct").any().over("group_index", "weighting")
    )


def build_estimate_cell(
    formatter: OutcomeFormatter, value: float | None, row: EstimateRow, marker: str = ""
) -> TableCell:
    """Return a cell with `value`, `marker` and the interval of `row`; a dash if `value` is None."""
    if value is None:
        return TableCell(DASH)
    return TableCell(formatter.format_number(value), value, formatter.format_limits(row), marker)


def build_metric_cell(
    formatter: OutcomeFormatter, metric: MetricInfo, row: EstimateRow
) -> TableCell:
    """Return the cell for the estimate `row` of `metric`, marking a mean of medians or SDs."""
    is_within_subject = row["weighting"] == "subject" and (
        metric.is_order_statistic or metric.name == "sd"
    )
    marker = _WITHIN_SUBJECT_MARKER if is_within_subject else ""
    return build_estimate_cell(formatter, row["value"], row, marker)


def build_metric_column(
    formatter: OutcomeFormatter, metric: MetricInfo, rows: Iterable[EstimateRow]
) -> Column:
    """Return a column of the estimates `rows` of `metric`, with their intervals."""
    return Column(
        label=formatter.format_label(metric),
        unit=formatter.format_unit(metric),
        table_cells=[build_metric_cell(formatter, metric, row) for row in rows],
    )


def build_number_column(
    formatter: OutcomeFormatter, label: str, values: Iterable[float | None], unit: str = ""
) -> Column:
    """Return a column of `values`, rounded to the outcome's significant digits."""
    cells = [TableCell(formatter.format_number(value), value) for value in values]
    return Column(label=label, unit=unit, table_cells=cells)


def build_count_column(label: str, counts: Iterable[int | None]) -> Column:
    """Return a column of `counts` with thousands separators."""
    cells = [TableCell(DASH if count is None else f"{count:,}", count) for count in counts]
    return Column(label=label, table_cells=cells, is_count=True)


def build_text_column(label: str, texts: Iterable[str], is_key: bool = False) -> Column:
    """Return a left-aligned column of `texts`, unshortened."""
    cells = list(map(TableCell, texts))
    return Column(label=label, table_cells=cells, numeric=False, is_key=is_key)


def build_key_column(
    label: str, names: Iterable[str | None], ranks: Iterable[int] | None = None
) -> Column:
    """Return a column of shortened row `names` that sorts by `ranks`, or else as text."""
    texts = map(format_name, names)
    if ranks is None:
        return build_text_column(label, texts, is_key=True)
    cells = [TableCell(text, rank) for text, rank in zip(texts, ranks, strict=True)]
    return Column(label=label, table_cells=cells, numeric=False, is_key=True)


def build_model_column(formatter: OutcomeFormatter, models: Iterable[str]) -> Column:
    """Return a key column of `models` that sorts by rank and labels the reference model."""
    ranks = {model: rank for rank, model in enumerate(formatter.ranked_models)}
    cells = [TableCell(formatter.format_model(model), ranks[model]) for model in models]
    return Column(label="Model", table_cells=cells, numeric=False, is_key=True)


def list_model_columns(formatter: OutcomeFormatter, models: Iterable[str]) -> list[Column]:
    """Return the key column of `models` in a list, which is empty if the outcome has one model."""
    return [build_model_column(formatter, models)] if formatter.has_multiple_models else []


def format_legend(formatter: OutcomeFormatter, columns: Sequence[Column]) -> str:
    """Return the footnote that explains the intervals and markers present in `columns`."""
    cells = [cell for column in columns for cell in column.table_cells]
    markers = {cell.marker.strip() for cell in cells}
    return join_sentences(
        any(cell.interval for cell in cells)
        and f"Parentheses give the {formatter.interval_label}.",
        any(cell.value_text == DASH for cell in cells)
        and "A dash means that the value is undefined or does not apply.",
        SMALL_GROUP_MARKER in markers
        and f"{SMALL_GROUP_MARKER} Fewer than {formatter.options.min_records} records.",
        _WITHIN_SUBJECT_MARKER in markers
        and f"{_WITHIN_SUBJECT_MARKER} Computed within each subject, and then averaged over"
        " subjects.",
    )


def format_metric_definitions(metrics: Iterable[MetricInfo]) -> str:
    """Return a footnote that defines the labels of `metrics`, except self-explanatory ones."""
    definitions = []
    for metric in metrics:
        is_unabbreviated = metric.title.lower().startswith(metric.label.lower())
        if metric.name in _FAMILIAR_METRICS or metric.tolerance_limits or is_unabbreviated:
            continue
        # The definition of zone A covers the other zones of an error grid.
        if metric.family == "error_grid" and metric.name != "zone_a":
            continue
        title = f"percentage of {metric.title}" if metric.is_proportion else metric.title
        definitions.append(f"{metric.label}: {title}.")
    return " ".join(definitions)


def format_truncation_note(shown_count: int, total_count: int, noun: str, export_name: str) -> str:
    """Return a footnote that counts the omitted `noun` and names the export that has them.

    The note is empty if `shown_count` covers `total_count`.
    """
    if shown_count >= total_count:
        return ""
    return (
        f"This table shows {shown_count:,} of {total_count:,} {noun}."
        f" --export {export_name}={export_name}.csv lists all of them."
    )


def format_omitted_models_note(
    formatter: OutcomeFormatter, shown_models: Sequence[str], export_name: str
) -> str:
    """Return the truncation note of a table with only `shown_models`; empty if it has all."""
    reasons = ["the best"]
    if formatter.options.reference:
        reasons.append("the reference")
    if not formatter.outcome.passed:
        reasons.append("those that failed a gate")
    noun = f"models, giving priority to {join_with_and(reasons)}"
    model_count = len(formatter.ranked_models)
    return format_truncation_note(len(shown_models), model_count, noun, export_name)
