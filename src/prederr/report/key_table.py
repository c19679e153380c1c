"""Build the table of the first screen."""

from collections.abc import Sequence

from prederr.formatting import DASH, format_count, join_sentences
from prederr.metric_info import MetricInfo
from prederr.report.document import Column, PageLimits, Table, TableCell
from prederr.report.formatter import OutcomeFormatter, format_name, sort_failed_first
from prederr.report.table_layout import fit_table
from prederr.report.table_parts import (
    STATUS_LABELS,
    build_count_column,
    build_key_column,
    build_metric_cell,
    build_metric_column,
    build_model_column,
    build_number_column,
    build_text_column,
    format_legend,
    format_metric_definitions,
    format_truncation_note,
    select_distinct_weightings,
)

_MAX_MODELS = 7
_MAX_METRICS = 10
_MINOR_ZONES = ("zone_b", "zone_c", "zone_d", "zone_e")
# Varvel's (1992) measures of an infusion system: bias, inaccuracy, and their variation in time.
_VARVEL_METRICS = ("mdpe", "mdape", "wobble", "divergence")


def build_key_table(formatters: Sequence[OutcomeFormatter], page_limits: PageLimits) -> Table:
    """Return a table with a row per outcome; for one outcome, per model; else per metric."""
    if len(formatters) > 1:
        return _build_outcome_table(formatters, page_limits)
    (formatter,) = formatters
    if formatter.has_multiple_models:
        table = _build_ranking_table(formatter)
    elif formatter.primary.weighting == "median":
        table = _build_median_table(formatter)
    else:
        table = _build_metric_table(formatter)
    return fit_table(table, page_limits.width)


def list_key_metrics(formatter: OutcomeFormatter) -> list[MetricInfo]:
    """Return the metrics that the first screen's table shows for the outcome of `formatter`."""
    primary = formatter.primary
    available = formatter.get_metrics(
        primary.weighting if _shows_one_weighting(formatter) else "record"
    )
    metrics = [
        metric
        for metric in formatter.leading_metrics
        if metric in available and (metric == primary.metric or metric.name not in _MINOR_ZONES)
    ]
    if not formatter.is_only_outcome:
        return metrics[:2]
    if primary.weighting == "median" and primary.metric.name == "mdape":
        return [metric for name in _VARVEL_METRICS for metric in metrics if metric.name == name]
    if formatter.has_multiple_models:
        return metrics[: 2 if formatter.interval_label else 4]
    if primary.metric.name in ("bias", "mae", "rmse"):
        return [metric for metric in available if metric in metrics[:_MAX_METRICS]]
    return metrics[:_MAX_METRICS]


def list_repeated_metrics(formatter: OutcomeFormatter, weighting: str) -> list[MetricInfo]:
    """Return the metrics whose estimates under `weighting` the first screen has for all models."""
    if not formatter.is_only_outcome or len(formatter.ranked_models) > _MAX_MODELS:
        return []
    if _shows_one_weighting(formatter) and weighting != formatter.primary.weighting:
        return []
    return list_key_metrics(formatter)


def _shows_one_weighting(formatter: OutcomeFormatter) -> bool:
    return formatter.has_multiple_models or formatter.primary.weighting == "median"


def _build_metric_key_column(formatter: OutcomeFormatter, metrics: Sequence[MetricInfo]) -> Column:
    return build_key_column("Metric", map(formatter.format_heading, metrics), range(len(metrics)))


def _build_best_model_cell(
    formatter: OutcomeFormatter, metric: MetricInfo, weighting: str | None = None
) -> TableCell:
    """Return the best model's overall `metric` under `weighting` (default: the primary)."""
    row = formatter.get_overall_estimate(formatter.best_model, metric.name, weighting)
    return build_metric_cell(formatter, metric, row)


def _build_metric_table(formatter: OutcomeFormatter) -> Table:
    """Return the only model's leading metrics, with a column for each weighting."""
    metrics = list_key_metrics(formatter)
    columns = [_build_metric_key_column(formatter, metrics)]
    estimates = select_distinct_weightings(formatter, formatter.get_estimates("overall"))
    for weighting in estimates["weighting"].unique(maintain_order=True):
        cells = [_build_best_model_cell(formatter, metric, weighting) for metric in metrics]
        label = formatter.format_weighting(weighting) if formatter.has_weightings else "Value"
        columns.append(Column(label=label, table_cells=cells))
    return Table(
        caption=formatter.format_title("Key metrics"),
        columns=columns,
        note=join_sentences(format_legend(formatter, columns), format_metric_definitions(metrics)),
    )


def _build_median_table(formatter: OutcomeFormatter) -> Table:
    """Return the median and the quartiles of the only model's per-subject metrics."""
    metrics = list_key_metrics(formatter)
    distributions = {row["metric"]: row for row in formatter.outcome.spread.to_dicts()}
    rows = [distributions[metric.name] for metric in metrics]
    medians = [_build_best_model_cell(formatter, metric) for metric in metrics]
    columns = [
        _build_metric_key_column(formatter, metrics),
        build_count_column("Subjects", (row["subjects"] for row in rows)),
        Column(label="Median", table_cells=medians),
        build_number_column(formatter, "Q1", (row["q1"] for row in rows)),
        build_number_column(formatter, "Q3", (row["q3"] for row in rows)),
    ]
    return Table(
        caption=formatter.format_title("Median and quartiles of the per-subject metrics"),
        columns=columns,
        note=join_sentences(format_legend(formatter, columns), format_metric_definitions(metrics)),
    )


def _build_ranking_table(formatter: OutcomeFormatter) -> Table:
    """Return the best models and any --reference model, with their ranks and leading metrics."""
    models = formatter.ranked_models[:_MAX_MODELS]
    reference = formatter.options.reference
    if reference in formatter.ranked_models[_MAX_MODELS:]:
        models[-1] = reference
    ranks = dict(formatter.outcome.ranking.select("model", "rank").rows())
    columns = [
        build_model_column(formatter, models),
        build_count_column("Rank", (ranks[model] for model in models)),
    ]
    metrics = list_key_metrics(formatter)
    for metric in metrics:
        rows = [formatter.get_overall_estimate(model, metric.name) for model in models]
        columns.append(build_metric_column(formatter, metric, rows))
    caption = (
        f"Ranking by {formatter.format_estimate_name(formatter.primary.metric)},"
        f" n = {format_count(formatter.outcome.record_counts.record_count, 'record')}"
    )
    note = join_sentences(
        format_legend(formatter, columns),
        format_metric_definitions(metrics),
        format_truncation_note(len(models), len(formatter.ranked_models), "models", "ranking"),
    )
    return Table(caption=formatter.format_title(caption), columns=columns, note=note)


def _build_outcome_table(
    all_formatters: Sequence[OutcomeFormatter], page_limits: PageLimits
) -> Table:
    """Return a row for each outcome, failures first, with its best model's leading metrics."""
    formatters = sort_failed_first(all_formatters)[: page_limits.max_rows]
    outcomes = [formatter.outcome for formatter in formatters]
    first = formatters[0]
    columns = [build_key_column("Outcome", (outcome.name for outcome in outcomes))]
    if any(formatter.outcome.gates.height for formatter in all_formatters):
        statuses = (
            STATUS_LABELS[outcome.passed] if outcome.gates.height else DASH for outcome in outcomes
        )
        columns.append(build_text_column("Gates", statuses))
    record_counts = (outcome.record_counts.record_count for outcome in outcomes)
    columns.append(build_count_column("n", record_counts))
    caption = "Outcomes"
    if any(formatter.has_multiple_models for formatter in formatters):
        caption += ", with the metrics of the best model"
        best_models = (format_name(formatter.best_model) for formatter in formatters)
        columns.append(build_text_column("Best model", best_models))

    metrics = list_key_metrics(first)
    error_units = [formatter.error_units for formatter in formatters]
    has_mixed_units = len(set(error_units)) > 1
    for metric in metrics:
        cells = [_build_best_model_cell(formatter, metric) for formatter in formatters]
        unit = "" if has_mixed_units and metric.unit == "error" else first.format_unit(metric)
        columns.append(Column(label=first.format_label(metric), unit=unit, table_cells=cells))
    if has_mixed_units and any(metric.unit == "error" for metric in metrics):
        columns.append(build_text_column("Unit", error_units))
    return Table(
        caption=first.append_weighting(caption),
        columns=columns,
        note=join_sentences(
            format_legend(first, columns),
            format_metric_definitions(metrics),
            format_truncation_note(len(formatters), len(all_formatters), "outcomes", "overall"),
        ),
        failed=[index for index, outcome in enumerate(outcomes) if not outcome.passed],
    )
