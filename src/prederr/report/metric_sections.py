"""Build the sections of metric estimates: overall, by range and by stratum."""

from collections.abc import Iterator, Sequence

import polars as pl

from prederr.formatting import format_list, join_sentences, join_with_and, quote_value
from prederr.metric_info import RELATIVE_TOLERANCE, MetricInfo
from prederr.report.agreement_sections import build_agreement_blocks
from prederr.report.document import Block, Column, Note, PageLimits, Paragraph, Table, TableCell
from prederr.report.formatter import (
    CALIBRATION_METRIC_NAMES,
    SMALL_GROUP_MARKER,
    OutcomeFormatter,
    append_unit,
    attach_unit,
    format_name,
    make_model_index,
)
from prederr.report.key_table import list_key_metrics, list_repeated_metrics
from prederr.report.outcome_summary import describe_outcome
from prederr.report.table_layout import fit_table
from prederr.report.table_parts import (
    build_count_column,
    build_key_column,
    build_metric_column,
    build_model_column,
    build_number_column,
    format_legend,
    format_metric_definitions,
    format_omitted_models_note,
    format_truncation_note,
    list_model_columns,
    select_distinct_weightings,
)

_MAX_LISTED_RANGES = 30
# By --range-by.
_RANGE_AGREEMENT_MEANINGS = {
    "observed": "sensitivity: the percentage of observations in it whose prediction is also in it",
    "predicted": (
        "positive predictive value: the percentage of predictions in it whose observation is also"
        " in it"
    ),
}
# By the number of ranges.
_QUANTILE_NAMES = {2: "median", 3: "tertiles", 4: "quartiles", 5: "quintiles", 10: "deciles"}


def build_overall_blocks(formatter: OutcomeFormatter, page_limits: PageLimits) -> Iterator[Block]:
    """Yield the overall estimates that the first screen lacks, in one or more tables."""
    if not formatter.is_only_outcome:
        yield Paragraph(describe_outcome(formatter))
    estimates = select_distinct_weightings(formatter, formatter.get_estimates("overall"))
    metrics_by_weighting = {
        weighting: metrics
        for weighting in _list_weightings(formatter, estimates)
        if (metrics := _list_additional_metrics(formatter, estimates, weighting))
    }
    if not metrics_by_weighting:
        yield Paragraph("The first table of this report gives the overall metrics.")
        return
    weightings = list(metrics_by_weighting)
    key_metrics = list_key_metrics(formatter)
    definitions = format_metric_definitions(
        metric for metric in formatter.get_metrics() if metric not in key_metrics
    )
    if not formatter.has_multiple_models:
        estimates = estimates.filter(pl.col("weighting").is_in(weightings))
        if formatter.has_weightings:
            key = _build_weighting_column(formatter, estimates.filter(metric="bias")["weighting"])
        else:
            key = build_model_column(formatter, formatter.ranked_models)
        metrics = [
            metric
            for metric in formatter.get_metrics()
            if any(metric in metrics for metrics in metrics_by_weighting.values())
        ]
        caption = "Overall metrics"
        if len(metrics) < len(formatter.get_metrics()):
            caption += " that are not in the first table"
        yield _build_estimate_table(
            formatter, caption, [key], estimates, page_limits, [definitions], metrics
        )
        return
    models = formatter.ranked_models[: page_limits.max_rows]
    note = format_truncation_note(len(models), len(formatter.ranked_models), "models", "overall")
    for weighting in weightings:
        rows = estimates.filter(pl.col("model").is_in(models), weighting=weighting).sort(
            make_model_index(formatter.ranked_models), maintain_order=True
        )
        caption = formatter.append_weighting("Overall metrics", weighting)
        key = build_model_column(formatter, models)
        equal_metrics = _list_equal_metrics(formatter, estimates, weighting)
        if equal_metrics:
            caption += f", where different from {formatter.format_weighting()}"
        metrics = [metric for metric in formatter.get_metrics() if metric not in equal_metrics]
        notes = [definitions if weighting == weightings[0] else "", note]
        yield _build_estimate_table(formatter, caption, [key], rows, page_limits, notes, metrics)


def _list_additional_metrics(
    formatter: OutcomeFormatter, estimates: pl.DataFrame, weighting: str
) -> list[MetricInfo]:
    """Return the metrics under `weighting` on which the overall `estimates` add to the first table.

    That table lacks the record counts of partly undefined metrics, and the group means that
    accompany calibration metrics.
    """
    repeated_metrics = list_repeated_metrics(formatter, weighting)
    partly_undefined = estimates.filter(pl.col("defined_count") < pl.col("n"))["metric"].to_list()
    return [
        metric
        for metric in formatter.get_metrics(weighting)
        if metric not in repeated_metrics
        or metric.name in partly_undefined
        or metric.name in CALIBRATION_METRIC_NAMES
    ]


def build_overall_notes(formatters: Sequence[OutcomeFormatter]) -> Iterator[Block]:
    """Yield the notes on cancelling errors and on the weightings, if they apply to `formatters`."""
    if any(map(_has_cancelling_errors, formatters)):
        yield Note(
            "Positive and negative errors cancel in the bias, so a bias near 0 does not mean that"
            " the errors are small. MAE and RMSE measure their size."
        )
    if formatters[0].outcome.has_subjects:
        yield Note(
            "A record-weighted metric pools all records, so subjects with more records have more"
            " influence. An equal-subject metric is the mean of the per-subject values, so every"
            " subject has the same influence. The two RMSEs can differ even if all subjects have"
            " equally many records, since only the equal-subject RMSE takes the square root before"
            " averaging over subjects. A range or stratum is shown under only one weighting if"
            " both give the same values, or if each subject has one record."
        )


def _has_cancelling_errors(formatter: OutcomeFormatter) -> bool:
    """Return whether some model has errors of both signs, so that |bias| is below the MAE."""
    biases, maes = (
        formatter.get_estimates("overall", weighting="record", metric=metric)["value"]
        for metric in ("bias", "mae")
    )
    return bool((biases.abs() < maes * (1 - RELATIVE_TOLERANCE)).any())


def build_range_blocks(formatter: OutcomeFormatter, page_limits: PageLimits) -> Iterator[Block]:
    """Yield the description of the cutpoints and the tables of estimates by range."""
    options = formatter.options
    yield Paragraph(_describe_cutpoints(formatter))
    yield from _build_group_tables(
        formatter,
        formatter.get_estimates("range"),
        page_limits,
        caption=append_unit(f"Metrics by range of the {formatter.range_variable}", formatter.units),
        group_label="Range" if options.labels else options.range_by.capitalize(),
        group_unit="" if options.labels else formatter.units,
        export_name="ranges",
        notes=[_describe_range_agreement(formatter)],
    )
    yield from build_agreement_blocks(formatter, page_limits)


def _describe_range_agreement(formatter: OutcomeFormatter) -> str:
    """Return a footnote on the meaning of range_agreement within one range, if it is a metric."""
    meaning = _RANGE_AGREEMENT_MEANINGS.get(formatter.options.range_by)
    if meaning and any(metric.name == "range_agreement" for metric in formatter.get_metrics()):
        return f"The range agreement of one range is its {meaning}."
    return ""


def build_range_notes(formatters: Sequence[OutcomeFormatter]) -> Iterator[Block]:
    """Yield the note on regression to the mean, if one of `formatters` has several ranges."""
    if any(formatter.outcome.ranges.cuts for formatter in formatters):
        yield Note(
            "Grouping records by a value that contains random error can create a trend in the bias"
            " across ranges, even for an unbiased model (regression to the mean). The effect is"
            " smallest with --range-by predicted if the observations are noisy, --range-by"
            " observed if they are nearly exact, and --range-by mean if observations and"
            " predictions have similar random error."
        )


def build_stratum_blocks(formatter: OutcomeFormatter, page_limits: PageLimits) -> Iterator[Block]:
    """Yield the tables of estimates for each --by column."""
    for estimates in formatter.get_estimates("stratum").partition_by("by"):
        column_name = format_name(estimates["by"][0])
        horizon_unit = formatter.outcome.record_counts.column_names.horizon_unit
        unit = horizon_unit if column_name == "horizon" else ""
        yield from _build_group_tables(
            formatter,
            estimates,
            page_limits,
            caption=append_unit(f"Metrics by {column_name}", unit),
            group_unit=unit,
            group_label=column_name,
            export_name="strata",
        )


def _describe_cutpoints(formatter: OutcomeFormatter) -> str:
    """Return a paragraph with the range variable, the cutpoints and how they were chosen."""
    options = formatter.options
    bins = formatter.outcome.ranges
    if not bins.cuts:
        return "All records are in one range, since there are no cutpoints."
    digits = None if options.cuts else options.digits
    edge_texts = bins.format_edges(digits)
    is_truncated = len(edge_texts) > _MAX_LISTED_RANGES
    edges = (
        format_list(edge_texts, _MAX_LISTED_RANGES) if is_truncated else join_with_and(edge_texts)
    )
    edges = attach_unit(edges, formatter.units)
    cutpoints = "cutpoint" if len(bins.cuts) == 1 else "cutpoints"
    if options.cuts:
        source = f"the {cutpoints} {edges}, set with --cuts."
        default_reason = "No rationale was given with --cuts-reason."
    else:
        quantiles = _QUANTILE_NAMES.get(options.range_count, f"{options.range_count}-quantiles")
        records = "the used records"
        if formatter.has_multiple_models and options.range_by != "observed":
            records += " of all models"
        source = f"its {quantiles} among {records}: {edges} (rounded)."
        default_reason = "The ranges are therefore specific to this sample."
    definitions = [
        f"{quote_value(label)} is {bounds}"
        for label, bounds in zip(options.labels or (), bins.format_labels(digits), strict=False)
    ]
    return join_sentences(
        f"Records are grouped by the {formatter.range_variable} at {source}",
        definitions and f"The range {format_list(definitions, _MAX_LISTED_RANGES)}.",
        f"Rationale: {options.cuts_reason}" if options.cuts_reason else default_reason,
    )


def _list_weightings(formatter: OutcomeFormatter, estimates: pl.DataFrame) -> list[str]:
    """Return the weightings that occur in `estimates`, the primary one first."""
    return list(dict.fromkeys([formatter.primary.weighting, *estimates["weighting"]]))


def _build_group_tables(
    formatter: OutcomeFormatter,
    estimates: pl.DataFrame,
    page_limits: PageLimits,
    *,
    caption: str,
    group_label: str,
    group_unit: str = "",
    export_name: str,
    notes: Sequence[str] = (),
) -> Iterator[Table]:
    """Yield the tables of `estimates` by range or stratum, truncated to `page_limits`.

    Each weighting gets a table with a row per group and model, without the metrics that repeat the
    primary weighting. If there is one model and no such metric, the weightings share a table.
    `group_label` and `group_unit` head the first column; the footnote starts with `notes` and cites
    `export_name`.
    """
    outcome = formatter.outcome
    group_count = estimates["group_index"].n_unique()
    models = outcome.listed_models
    if group_count * len(models) > page_limits.max_rows:
        models = outcome.detailed_models
    rows_per_group = len(models) if formatter.has_multiple_models else len(formatter.weightings)
    shown_count = min(group_count, max(2 * page_limits.max_rows // rows_per_group, 1))
    notes = [
        *notes,
        format_omitted_models_note(formatter, models, export_name),
        format_truncation_note(shown_count, group_count, "groups", export_name),
    ]
    estimates = estimates.filter(pl.col("model").is_in(models), pl.col("group_index") < shown_count)
    estimates = select_distinct_weightings(formatter, estimates).sort(
        "group_index", make_model_index(formatter.ranked_models), maintain_order=True
    )
    weightings = _list_weightings(formatter, estimates)
    repeated_metrics = {
        weighting: _list_equal_metrics(formatter, estimates, weighting) for weighting in weightings
    }
    has_repeats = any(repeated_metrics.values())
    if len(weightings) > 1 and not formatter.has_multiple_models and not has_repeats:
        key_rows = estimates.filter(metric="bias")
        keys = [
            _build_group_column(formatter, key_rows, group_label, group_unit),
            _build_weighting_column(formatter, key_rows["weighting"]),
        ]
        yield _build_estimate_table(formatter, caption, keys, estimates, page_limits, notes)
        return
    for weighting in weightings:
        rows = estimates.filter(weighting=weighting)
        key_rows = rows.filter(metric="bias")
        group_column = _build_group_column(formatter, key_rows, group_label, group_unit)
        keys = [group_column, *list_model_columns(formatter, key_rows["model"])]
        weighting_caption = formatter.append_weighting(caption, weighting)
        repeated = repeated_metrics[weighting]
        if repeated or key_rows["group_index"].n_unique() < shown_count:
            weighting_caption += f", where different from {formatter.format_weighting()}"
        metrics = [metric for metric in formatter.get_metrics() if metric not in repeated]
        yield _build_estimate_table(
            formatter, weighting_caption, keys, rows, page_limits, notes, metrics
        )


def _list_equal_metrics(
    formatter: OutcomeFormatter, estimates: pl.DataFrame, weighting: str
) -> list[MetricInfo]:
    """Return the metrics whose values under a non-primary `weighting` all equal the primary ones.

    `estimates` is the result of `select_distinct_weightings`. The list is empty if `weighting` has
    only one table row, which does not justify a separate table.
    """
    rows = estimates.filter(weighting=weighting)
    if weighting == formatter.primary.weighting or rows.n_unique(["group_index", "model"]) == 1:
        return []
    distinct_names = set(rows.filter("is_distinct")["metric"])
    return [
        metric
        for metric in formatter.get_group_metrics(weighting)
        if metric.name not in distinct_names
    ]


def _build_group_column(
    formatter: OutcomeFormatter, rows: pl.DataFrame, label: str, unit: str
) -> Column:
    """Return the key column of the groups in `rows`, marking those below --min-records."""
    is_small_group = pl.col("n").min().over("group_index") < formatter.options.min_records
    cells = [
        TableCell(format_name(level), index, marker=f" {SMALL_GROUP_MARKER}" if is_small else "")
        for level, index, is_small in rows.select("level", "group_index", is_small_group).rows()
    ]
    return Column(label=label, unit=unit, table_cells=cells, numeric=False, is_key=True)


def _build_estimate_table(
    formatter: OutcomeFormatter,
    caption: str,
    key_columns: Sequence[Column],
    estimates: pl.DataFrame,
    page_limits: PageLimits,
    notes: Sequence[str],
    metrics: Sequence[MetricInfo] | None = None,
) -> Table:
    """Return a table of `key_columns`, sample sizes and metrics, fitted to the page width.

    For each metric, `estimates` must have one row per table row, in the order of `key_columns`.
    `metrics` limits the columns; by default, all that exist for `estimates` are shown.
    """
    rows_by_metric = {
        rows["metric"][0]: rows.to_dicts() for rows in estimates.partition_by("metric")
    }
    bias_rows = rows_by_metric["bias"]
    columns = [*key_columns, build_count_column("n", (row["n"] for row in bias_rows))]
    if formatter.outcome.has_subjects:
        columns.append(build_count_column("Subjects", (row["subjects"] for row in bias_rows)))
    if formatter.has_calibration:
        for role in ("observed", "predicted"):
            means = (row["value"] for row in rows_by_metric[f"mean_{role}"])
            columns.append(build_number_column(formatter, f"Mean {role}", means, formatter.units))
    is_overall = estimates["scope"][0] == "overall"
    get_metrics = formatter.get_metrics if is_overall else formatter.get_group_metrics
    defined_metrics = {
        metric.name
        for weighting in estimates["weighting"].unique()
        for metric in get_metrics(weighting)
    }
    for metric in metrics or formatter.get_metrics():
        if metric.name not in defined_metrics:
            continue
        rows = rows_by_metric[metric.name]
        columns.append(build_metric_column(formatter, metric, rows))
        if metric.has_count and any(row["defined_count"] != row["n"] for row in rows):
            defined_counts = (row["defined_count"] for row in rows)
            columns.append(
                build_count_column(f"n for {formatter.format_label(metric)}", defined_counts)
            )
    note = join_sentences(format_legend(formatter, columns), *notes)
    table = Table(caption=formatter.format_title(caption), columns=columns, note=note)
    return fit_table(table, page_limits.width)


def _build_weighting_column(formatter: OutcomeFormatter, weightings: pl.Series) -> Column:
    labels = map(formatter.format_weighting, weightings)
    return build_key_column("Weighting", labels, map(formatter.weightings.index, weightings))
