"""Build the sections on individual subjects and on the records with the largest errors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from prederr.formatting import (
    DASH,
    format_count,
    format_data_value,
    format_list,
    join_sentences,
)
from prederr.metric_info import MetricInfo
from prederr.report.document import Block, Column, OmittedRows, PageLimits, Table, TableCell
from prederr.report.formatter import OutcomeFormatter, format_name
from prederr.report.subject_selection import select_subject_indices
from prederr.report.table_parts import (
    build_count_column,
    build_key_column,
    build_number_column,
    build_text_column,
    format_omitted_models_note,
    format_truncation_note,
    list_model_columns,
)
from prederr.result_tables import to_datetimes

_DISTRIBUTION_LABELS = {
    "min": "Min",
    "q1": "Q1",
    "median": "Median",
    "q3": "Q3",
    "max": "Max",
    "sd": "SD",
}
_LARGEST_ERROR_CAPTIONS = {
    "error": "Largest absolute errors",
    "percent": "Largest percent errors",
    "fold": "Largest fold errors",
}
# Applies if the table of largest errors has more than two models.
_MAX_ERRORS_PER_MODEL = 5
# The names of omitted subjects may take this many bytes for each row that the page allows.
_OMITTED_NAME_BYTES_PER_ROW = 100


def build_subject_blocks(formatter: OutcomeFormatter, page_limits: PageLimits) -> Iterator[Block]:
    """Yield the distribution of per-subject metrics and the subject table, if subjects exist."""
    if formatter.outcome.has_subjects:
        yield _build_distribution_table(formatter)
        yield _build_subject_table(formatter, page_limits)


def _build_distribution_table(formatter: OutcomeFormatter) -> Table:
    """Return the quartiles, extremes and SD of the per-subject values, by metric and model."""
    models = formatter.outcome.detailed_models
    distributions = {
        (row["metric"], row["model"]): row
        for row in formatter.outcome.spread.filter(pl.col("model").is_in(models)).to_dicts()
    }
    row_keys = [(metric, model) for metric in formatter.get_group_metrics() for model in models]
    rows = [distributions[metric.name, model] for metric, model in row_keys]
    headings = (formatter.format_heading(metric) for metric, _ in row_keys)
    columns = [
        build_key_column("Metric", headings),
        *list_model_columns(formatter, (model for _, model in row_keys)),
        build_count_column("Subjects", (row["subjects"] for row in rows)),
    ]
    for statistic, label in _DISTRIBUTION_LABELS.items():
        columns.append(build_number_column(formatter, label, (row[statistic] for row in rows)))
    return Table(
        caption=formatter.format_title("Distribution of per-subject metrics"),
        columns=columns,
        note=format_omitted_models_note(formatter, models, "spread"),
    )


def _build_subject_table(formatter: OutcomeFormatter, page_limits: PageLimits) -> Table:
    """Return a row per subject and a column group per model, truncated to `page_limits`.

    A truncated table keeps the leading metrics, and the rows of `select_subject_indices`.
    """
    outcome = formatter.outcome
    models = outcome.detailed_models
    # Every model has the same subjects, in the same order.
    model_tables = [outcome.subjects.filter(model=model) for model in models]
    all_names = model_tables[0]["subject"]
    subject_count = len(all_names)
    if subject_count > page_limits.max_rows:
        shown_indices = select_subject_indices(formatter, model_tables, page_limits.max_rows)
        model_tables = [table[shown_indices] for table in model_tables]

    subjects = model_tables[0]
    columns = [
        _build_subject_name_column(subjects["subject"]),
        build_count_column("n", subjects["n"]),
    ]
    if subjects["excluded"].sum():
        columns.append(build_count_column("Excluded rows", subjects["excluded"]))
    if weight_column := outcome.record_counts.column_names.weight:
        label = f"Sum of {format_name(weight_column)}"
        columns.append(build_number_column(formatter, label, subjects["weight"]))

    available_width = page_limits.width - sum(column.measure_outer_width() for column in columns)
    metric_columns = _fit_metric_columns(formatter, model_tables, available_width)
    shown_metrics = [metric for metric in formatter.get_group_metrics() if metric in metric_columns]
    for model_index, model in enumerate(models):
        group = formatter.format_model(model) if formatter.has_multiple_models else ""
        for metric in shown_metrics:
            model_columns = metric_columns[metric][model_index]
            columns += [replace(column, group=group) for column in model_columns]

    omitted_metrics = [
        formatter.format_label(metric)
        for metric in formatter.get_group_metrics()
        if metric not in metric_columns
    ]
    has_small_subjects = (subjects["n"] < formatter.options.min_records).any()
    note = join_sentences(
        "n is the subject's number of records.",
        has_small_subjects and "Estimates from few records are imprecise.",
        format_truncation_note(subjects.height, subject_count, "subjects", "subjects"),
        subjects.height < subject_count
        and "The rows are the worst subjects by each model and metric, and those named elsewhere.",
        format_omitted_models_note(formatter, models, "subjects"),
        omitted_metrics
        and f"--export subjects=subjects.csv also has {format_list(omitted_metrics)}.",
    )
    unlisted_names = all_names.filter(~all_names.is_in(subjects["subject"].implode()))
    return Table(
        caption=formatter.format_title(f"By subject ({format_count(subjects.height, 'row')})"),
        columns=columns,
        note=note,
        filterable=True,
        omitted_rows=_list_omitted_subjects(formatter, unlisted_names, page_limits),
    )


def _build_subject_name_column(names: pl.Series) -> Column:
    """Return the key column of the subjects `names`. A shortened name keeps its full text."""
    cells = [
        TableCell(text, full_text="" if text == name else name)
        for name, text in zip(names, map(format_name, names), strict=True)
    ]
    return Column(label="Subject", table_cells=cells, numeric=False, is_key=True)


def _list_omitted_subjects(
    formatter: OutcomeFormatter, unlisted_names: pl.Series, page_limits: PageLimits
) -> list[OmittedRows]:
    """Return the subjects without a row: those with no used record, and `unlisted_names`."""
    excluded_names = formatter.outcome.excluded_subjects["subject"]
    names_by_reason = {
        "not shown, because all their rows were excluded": excluded_names,
        f"not shown, because the table is limited to {page_limits.max_rows:,} rows;"
        " --export subjects=subjects.csv lists all subjects": unlisted_names,
    }
    max_bytes = page_limits.max_rows * _OMITTED_NAME_BYTES_PER_ROW
    return [
        OmittedRows(
            reason, len(names), names.to_list() if _count_json_bytes(names) <= max_bytes else ()
        )
        for reason, names in names_by_reason.items()
        if len(names)
    ]


def _count_json_bytes(names: pl.Series) -> int:
    """Return the approximate size of `names` as a JSON array, with quotes and separators."""
    return int(names.str.len_bytes().sum()) + 4 * len(names)


def _fit_metric_columns(
    formatter: OutcomeFormatter, model_tables: Sequence[pl.DataFrame], available_width: int
) -> dict[MetricInfo, list[list[Column]]]:
    """Return the columns of each of `model_tables`, for the metrics that fit `available_width`.

    The primary metric is included even if it does not fit.
    """
    metric_columns: dict[MetricInfo, list[list[Column]]] = {}
    for metric in formatter.leading_metrics:
        if metric.overall_only:
            continue
        by_model = [_build_subject_columns(formatter, table, metric) for table in model_tables]
        available_width -= sum(
            column.measure_outer_width() for columns in by_model for column in columns
        )
        if available_width < 0 and metric_columns:
            break
        metric_columns[metric] = by_model
    return metric_columns


def _build_subject_columns(
    formatter: OutcomeFormatter, subjects: pl.DataFrame, metric: MetricInfo
) -> list[Column]:
    """Return the `metric` column of `subjects`, and its record counts if they differ from n."""
    label, unit = formatter.format_label(metric), formatter.format_unit(metric)
    columns = [build_number_column(formatter, label, subjects[metric.name], unit)]
    if metric.has_count and (subjects[f"{metric.name}_n"] != subjects["n"]).any():
        columns.append(build_count_column(f"{label} n", subjects[f"{metric.name}_n"]))
    return columns


def build_largest_error_blocks(
    formatter: OutcomeFormatter, page_limits: PageLimits
) -> Iterator[Block]:
    """Yield the table of each detailed model's largest errors; nothing if there are none."""
    models = formatter.outcome.detailed_models
    model_tables = [formatter.outcome.largest_errors.filter(model=model) for model in models]
    if len(models) > 2:
        model_tables = [table.head(_MAX_ERRORS_PER_MODEL) for table in model_tables]
    rows = pl.concat(model_tables)
    if rows.is_empty():
        return
    record_cells = [TableCell(str(number), number) for number in rows["record"]]
    columns = [
        *list_model_columns(formatter, rows["model"]),
        Column(label="Record", table_cells=record_cells, is_key=True),
        *_iter_identifier_columns(formatter, rows),
        _build_data_column(formatter, rows, "observed"),
        _build_data_column(formatter, rows, "predicted"),
        build_number_column(formatter, "Error", rows["error"], formatter.error_units),
    ]
    basis = formatter.primary.metric.basis
    if basis == "percent":
        columns.append(build_number_column(formatter, "Percent error", rows["percent_error"], "%"))
    elif basis == "fold":
        columns.append(build_number_column(formatter, "Predicted / observed", rows["ratio"]))
    note = join_sentences(
        "The record number is the position of the record's row in the input, counting from 1 and"
        " skipping header lines.",
        format_omitted_models_note(formatter, models, "largest"),
    )
    caption = formatter.format_title(_LARGEST_ERROR_CAPTIONS[basis])
    yield Table(caption=caption, columns=columns, note=note)


def _iter_identifier_columns(formatter: OutcomeFormatter, rows: pl.DataFrame) -> Iterator[Column]:
    """Yield the subject, key and time columns of the records `rows`, where the input has them."""
    column_names = formatter.outcome.record_counts.column_names
    if column_names.subject:
        yield build_text_column("Subject", map(format_name, rows["subject"]))
    for index, key in enumerate(column_names.key):
        yield build_text_column(format_name(key), map(format_name, rows[f"key_{index}"]))
    if column_names.time and column_names.time not in column_names.key:
        times = rows["time"]
        if column_names.time_is_datetime:
            timestamps = to_datetimes(times).dt.to_string("%F %T").fill_null(DASH)
            texts = timestamps.str.strip_suffix(" 00:00:00").to_list()
        else:
            texts = [DASH if time is None else format_data_value(time) for time in times]
        cells = [TableCell(text, time) for text, time in zip(texts, times, strict=True)]
        yield Column(label=format_name(column_names.time), table_cells=cells, numeric=False)


def _build_data_column(formatter: OutcomeFormatter, rows: pl.DataFrame, role: str) -> Column:
    """Return the column `role` ("observed" or "predicted") of `rows`, with 6 significant digits.

    If any error is below 0.1% of its observation, the values keep their full precision.
    """
    errors = (rows["observed"] - rows["predicted"]).abs()
    needs_full_precision = (errors < 1e-3 * rows["observed"].abs()).any()
    cells = []
    for value in rows[role]:
        displayed_value = value if needs_full_precision else float(f"{value:.6g}")
        cells.append(TableCell(format_data_value(displayed_value), value))
    return Column(label=role.capitalize(), unit=formatter.units, table_cells=cells)
