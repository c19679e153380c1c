"""Build the charts that compare models or groups: interval plots and box plots.

The tables that they draw have the columns `model`, `category_index` and `series_index`.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from prederr.chart_data import (
    BOX_QUANTILES,
    MAX_CHART_GROUPS,
    ZERO_ERROR_VALUES,
    AxisRange,
    fit_axis_range,
)
from prederr.charts.axes import Axis
from prederr.charts.context import ChartContext, format_grouping
from prederr.charts.figure import (
    BACKGROUND_COLOR,
    MODEL_COLORS,
    SQUARE_MARKER,
    TEXT_COLOR,
    Figure,
    Panel,
    Style,
    make_rectangle_path,
)
from prederr.charts.plot import Categories, CategoryPlot
from prederr.metric_info import MetricInfo
from prederr.report.formatter import SMALL_GROUP_MARKER, format_name, make_model_index

# The limit on categories times series, so that a figure fits on a page.
_MAX_SERIES_ROWS = 48
_BOX_HALF_HEIGHT = 9


def build_ranking_figure(context: ChartContext) -> Figure:
    """Return the interval plot of the primary metric of each model, best first."""
    formatter = context.formatter
    primary = context.outcome.primary
    estimates = formatter.get_estimates("overall", weighting=primary.weighting)
    categories, estimates = _categorize_by_model(context, estimates)
    return context.make_figure(
        "ranking",
        f"{formatter.format_label(primary.metric)} by model",
        [_build_interval_panel(context, categories, estimates, primary.metric)],
        *_describe_intervals(context),
        context.describe_weighting(primary.weighting),
        caveats=[
            describe_truncated_intervals(estimates, [primary.metric]),
            context.describe_model_subset(categories.labels),
        ],
    )


def build_model_box_figure(context: ChartContext) -> Figure:
    """Return the box plot of the errors of each model, best first."""
    categories, boxes = _categorize_by_model(context, context.data.boxes.filter(scope="overall"))
    return context.make_figure(
        "distribution",
        "Distribution of errors by model",
        [_build_box_panel(context, categories, boxes)],
        _describe_boxes(context),
        caveats=[*_list_box_caveats(context), context.describe_model_subset(categories.labels)],
    )


def build_group_interval_figure(context: ChartContext, by: str | None, slug: str) -> Figure:
    """Return the plot of the two leading metrics for the strata of `by`, or the ranges if None.

    `slug` ends the figure name. The series are the models or, for a single model, the record and
    subject weightings. A primary median over subjects replaces both weightings.
    """
    models, estimates = _select_group_estimates(context, by)
    groups = _summarize_groups(context, estimates)
    formatter = context.formatter
    weighting = context.outcome.primary.weighting
    has_single_weighting = formatter.has_multiple_models or weighting == "median"
    if has_single_weighting:
        estimates = estimates.filter(weighting=weighting)
        estimates = estimates.with_columns(series_index=make_model_index(models))
    else:
        is_subject_weighted = pl.col("weighting") != "record"
        estimates = estimates.with_columns(series_index=is_subject_weighted.cast(pl.Int64))
    categories, estimates = _categorize_by_group(
        groups, estimates, estimates["series_index"].n_unique()
    )
    metrics = formatter.leading_metrics[:2]
    return context.make_figure(
        f"by-{slug}",
        context.format_group_title(metrics, by),
        [_build_interval_panel(context, categories, estimates, metric) for metric in metrics],
        *_describe_intervals(context),
        has_single_weighting and context.describe_weighting(weighting),
        caveats=[
            describe_truncated_intervals(estimates, metrics),
            _describe_group_subset(categories, groups),
            context.describe_model_subset(models),
        ],
    )


def build_group_box_figure(context: ChartContext, by: str | None, slug: str) -> Figure:
    """Return the box plot of the errors in the strata of `by`, or in the ranges if it is None.

    `slug` ends the figure name. The series are the detailed models.
    """
    _, estimates = _select_group_estimates(context, by)
    groups = _summarize_groups(context, estimates)
    models = context.overlaid_models
    boxes = context.data.boxes.filter(
        pl.col("by").eq_missing(by), pl.col("model").is_in(models), scope=estimates["scope"][0]
    )
    boxes = boxes.with_columns(series_index=make_model_index(models))
    categories, boxes = _categorize_by_group(groups, boxes, len(models))
    return context.make_figure(
        f"distribution-by-{slug}",
        f"Distribution of errors by {format_grouping(by)}",
        [_build_box_panel(context, categories, boxes)],
        _describe_boxes(context),
        caveats=[
            *_list_box_caveats(context),
            _describe_group_subset(categories, groups),
            context.describe_model_subset(models),
        ],
    )


def _select_group_estimates(
    context: ChartContext, by: str | None
) -> tuple[Sequence[str], pl.DataFrame]:
    """Return the models that fit an interval plot of the grouping `by`, and their estimates."""
    scope = "range" if by is None else "stratum"
    estimates = context.formatter.get_estimates(scope, pl.col("by").eq_missing(by))
    models = context.outcome.listed_models
    if (
        len(context.outcome.models) > len(MODEL_COLORS)
        or len(models) * estimates["group_index"].n_unique() > _MAX_SERIES_ROWS
    ):
        models = context.overlaid_models
    return models, estimates.filter(pl.col("model").is_in(models))


def _build_interval_panel(
    context: ChartContext, categories: Categories, estimates: pl.DataFrame, metric: MetricInfo
) -> Panel:
    """Return a panel with a marker and a confidence interval for each estimate of `metric`."""
    formatter = context.formatter
    estimates = estimates.filter(metric=metric.name).drop_nulls("value")
    axis = make_estimate_axis(context, estimates, metric)
    plot = CategoryPlot(context.format_outcome_heading(), axis, categories)
    if metric.best is not None:
        plot.draw_reference_line(metric.best)
    for row in estimates.to_dicts():
        color, marker, _ = context.get_model_style(row["model"])
        y = plot.get_series_y(row["category_index"], row["series_index"])
        if row["low"] is not None and row["high"] is not None:
            left, right = plot.scale_x([row["low"], row["high"]])
            plot.draw_path(f"M{left} {y}H{right}", Style(stroke=color, width=4))
        is_primary = row["weighting"] == context.outcome.primary.weighting
        style = Style(fill=color if is_primary else BACKGROUND_COLOR, stroke=color, width=3)
        plot.draw_path(f"M{plot.scale_x([row['value']])[0]} {y}{marker}", style)
        if categories.series_count > 1:
            weighting_label = formatter.format_weighting(row["weighting"])
            model_label = formatter.format_model(row["model"])
            label = model_label if formatter.has_multiple_models else weighting_label
            plot.add_legend_entry(marker, style, label)
    return plot.build_panel(f"Dot plot of {axis.title}. The tables list the values.")


def make_estimate_axis(context: ChartContext, estimates: pl.DataFrame, metric: MetricInfo) -> Axis:
    """Return the axis for the `estimates` of `metric`, with a title such as "Median MAE (mg/L)"."""
    heading = context.formatter.format_heading(metric)
    title = f"Median {heading}" if context.outcome.primary.weighting == "median" else heading
    return Axis(_fit_interval_range(estimates, metric), title)


def _fit_interval_range(estimates: pl.DataFrame, metric: MetricInfo) -> AxisRange:
    """Return an axis range for `estimates`, their intervals and the best value of `metric`.

    A small group's very wide interval is clipped, so that it does not compress the other rows.
    """
    best_values = [] if metric.best is None else [metric.best]
    values = estimates["value"].to_numpy()
    bounds = pl.concat([estimates["low"], estimates["high"]]).drop_nulls().to_numpy()
    if len(values):
        # The last term keeps the spread positive if all values are equal.
        max_distance = 1.5 * np.ptp([*values, *best_values, values[0] * 0.9])
        bounds = bounds.clip(values.min() - max_distance, values.max() + max_distance)
    return fit_axis_range([*values, *bounds], required=best_values, is_log=metric.unit == "fold")


def describe_truncated_intervals(estimates: pl.DataFrame, metrics: Sequence[MetricInfo]) -> str:
    """Return a caveat if `make_estimate_axis` clips an interval of `metrics` in `estimates`."""
    for metric in metrics:
        rows = estimates.filter(metric=metric.name).drop_nulls("value")
        limits = _fit_interval_range(rows, metric)
        if ((rows["low"] < limits.low) | (rows["high"] > limits.high)).any():
            return "Intervals that reach the edge of the plot are truncated."
    return ""


def _build_box_panel(context: ChartContext, categories: Categories, boxes: pl.DataFrame) -> Panel:
    """Return a panel with a box and whiskers for each row of `boxes`."""
    error_column = context.error_column
    zero_error = ZERO_ERROR_VALUES[error_column]
    quantiles = boxes.select(list(BOX_QUANTILES)).to_numpy().ravel()
    limits = fit_axis_range(quantiles, required=[zero_error], is_log=error_column == "ratio")
    axis = Axis(limits, context.format_axis_title(error_column))
    plot = CategoryPlot(context.format_outcome_heading(), axis, categories)
    plot.draw_reference_line(zero_error)
    for row in boxes.to_dicts():
        color = context.get_model_style(row["model"]).color
        y = plot.get_series_y(row["category_index"], row["series_index"])
        top, bottom = y - _BOX_HALF_HEIGHT, y + _BOX_HALF_HEIGHT
        p5, q1, median, q3, p95 = plot.scale_x([row[name] for name in BOX_QUANTILES])
        box_style = Style(fill=color, stroke=color, opacity=0.45)
        plot.draw_path(f"M{p5} {y}H{q1}M{q3} {y}H{p95}", Style(stroke=color, width=3))
        plot.draw_path(make_rectangle_path(q1, top, q3, bottom), box_style)
        plot.draw_path(f"M{median} {top}v{bottom - top}", Style(stroke=TEXT_COLOR, width=4))
        if categories.series_count > 1:
            plot.add_legend_entry(
                SQUARE_MARKER, box_style, context.formatter.format_model(row["model"])
            )
    return plot.build_panel("Box plots of the errors.")


def _describe_intervals(context: ChartContext) -> list[object]:
    """Return the caption sentences of an interval plot; one that does not apply is falsy."""
    interval_label = context.formatter.interval_label
    return [
        "The vertical line marks the ideal value.",
        interval_label and f"Horizontal bars are {interval_label}s.",
    ]


def _describe_boxes(context: ChartContext) -> str:
    """Return the caption of a box plot."""
    direction = context.describe_error_direction(context.error_column, "Right of the vertical line")
    return (
        "Boxes show the median and quartiles; whiskers extend to the 5th and 95th percentiles."
        f" {direction}"
    )


def _list_box_caveats(context: ChartContext) -> list[object]:
    """Return the caveats of a box plot; one that does not apply is falsy."""
    return [
        context.options.weight and "The quantiles are unweighted.",
        context.data.are_boxes_sampled and "The quantiles are estimated from a sample of records.",
    ]


def _categorize_by_model(
    context: ChartContext, table: pl.DataFrame
) -> tuple[Categories, pl.DataFrame]:
    """Return a category for each listed model, and the rows of `table` that belong to them."""
    models = context.outcome.listed_models
    labels = list(map(context.formatter.format_model, models))
    table = table.filter(pl.col("model").is_in(models))
    table = table.with_columns(category_index=make_model_index(models), series_index=0)
    return Categories(labels), table.sort("category_index")


def _summarize_groups(context: ChartContext, estimates: pl.DataFrame) -> Categories:
    """Return a category for every group of `estimates`, annotated with its record count."""
    options = context.options
    groups = estimates.group_by("group_index", "level").agg(min_n=pl.min("n"), max_n=pl.max("n"))
    groups = groups.sort("group_index")
    annotations = []
    for min_count, max_count in groups.select("min_n", "max_n").rows():
        annotation = f"n = {min_count:,}"
        if max_count != min_count:
            annotation += f"–{max_count:,}"
        if min_count < options.min_records:
            annotation += f" {SMALL_GROUP_MARKER}"
        annotations.append(annotation)
    labels = [format_name(level) for level in groups["level"]]
    if estimates["scope"][0] == "range" and not options.labels:
        units = context.formatter.units
        labels = [f"{options.range_by} {label} {units}" for label in labels]
    return Categories(labels, annotations)


def _categorize_by_group(
    groups: Categories, table: pl.DataFrame, series_count: int
) -> tuple[Categories, pl.DataFrame]:
    """Return the first `groups` that fit with `series_count` series, and their rows of `table`."""
    max_count = min(MAX_CHART_GROUPS, _MAX_SERIES_ROWS // series_count)
    categories = Categories(groups.labels[:max_count], groups.annotations[:max_count], series_count)
    table = table.filter(pl.col("group_index") < max_count)
    table = table.with_columns(category_index="group_index")
    return categories, table.sort("series_index", maintain_order=True)


def _describe_group_subset(drawn_groups: Categories, all_groups: Categories) -> str:
    """Return a caption sentence, which is empty if `drawn_groups` has all of `all_groups`."""
    drawn_count, total_count = len(drawn_groups.labels), len(all_groups.labels)
    if drawn_count == total_count:
        return ""
    return f"The first {drawn_count} of {total_count:,} groups are shown."
