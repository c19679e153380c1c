"""Build the record-level charts: observed against predicted, error plots and the histogram."""

from typing import NamedTuple

import numpy as np

from prederr.arrays import FloatArray
from prederr.chart_data import (
    IDENTITY_AXES,
    ZERO_ERROR_VALUES,
    AxisPair,
    AxisRange,
    list_fold_limits,
    select_reference_metrics,
)
from prederr.charts.axes import Axis
from prederr.charts.context import ChartContext
from prederr.charts.figure import (
    BACKGROUND_COLOR,
    DASHED_LINE,
    DIAMOND_MARKER,
    DOTTED_LINE,
    MUTED_COLOR,
    SOLID_LINE,
    TEXT_COLOR,
    Figure,
    Style,
    make_marker_path,
    make_rectangle_path,
)
from prederr.charts.plot import CURVE_POINT_COUNT, Plot
from prederr.charts.scatter import (
    LARGEST_ERROR_NOTE,
    draw_records,
    label_largest_errors,
    list_scatter_caveats,
)
from prederr.formatting import format_exact
from prederr.metric_info import Tolerance

ERROR_PLOT_HEIGHT = 440
_MAX_CUTPOINT_LINES = 20
_MIN_BAR_HEIGHT = 3
_TOLERANCE_LINES = [
    Style(stroke=MUTED_COLOR, dash=dash, width=2.5) for dash in ("14 8", "4 7", "20 7 4 7")
]
_AGREEMENT_LIMIT_LINE = Style(stroke=TEXT_COLOR, dash="5 6")
_ERROR_TITLES = {"error": "Error", "percent_error": "Percent error", "ratio": "Prediction ratio"}


class ReferenceLine(NamedTuple):
    """A line at an overall estimate on an error axis."""

    value: float
    style: Style
    # The name of the metric and `value_text`.
    label: str
    value_text: str
    # The confidence limits, if any, and their description.
    interval: tuple[float, float] | None
    interval_text: str


def build_identity_figure(context: ChartContext, best_model_only: bool = False) -> Figure:
    """Return the plot of observed against predicted, with identity, tolerance and fitted lines.

    It has a panel for each detailed model, or only for the first if `best_model_only` is true.
    """
    title = "Observed versus predicted"
    axis_values = context.data.axis_ranges["observed"].compute_spaced_values(CURVE_POINT_COUNT)
    headings = context.format_model_headings()
    panels = []
    for model in [context.formatter.best_model] if best_model_only else context.detailed_models:
        plot = Plot(headings[model], context.make_axis("predicted"), context.make_axis("observed"))
        draw_records(plot, context, model, IDENTITY_AXES)
        plot.draw_curve(axis_values, axis_values, SOLID_LINE, "line of identity")
        _draw_tolerance_limits(plot, context, axis_values)
        if context.formatter.has_calibration:
            _draw_calibration_line(plot, context, model, axis_values)
            _draw_range_means(plot, context, model)
        label_largest_errors(plot, context, model, IDENTITY_AXES)
        panels.append(plot.build_panel(context.format_alt_text(title, model)))
    return context.make_figure(
        "best-model" if best_model_only else "observed-predicted",
        f"{title}, for the top-ranked model" if best_model_only else title,
        panels,
        "Above the line of identity, predictions are too low.",
        LARGEST_ERROR_NOTE,
        caveats=list_scatter_caveats(context, IDENTITY_AXES, best_model_only),
    )


def _draw_tolerance_limits(plot: Plot, context: ChartContext, axis_values: FloatArray) -> None:
    """Draw the limits of the first three --within tolerances, evaluated at `axis_values`."""
    tolerances = {
        context.formatter.format_label(metric).replace("Within", "within"): metric.tolerance_limits
        for metric in context.outcome.metrics
        if metric.tolerance_limits
    }
    for (label, tolerance), style in zip(tolerances.items(), _TOLERANCE_LINES, strict=False):
        curves = _compute_tolerance_curves(tolerance, axis_values, context.options.relative_to)
        for predicted, observed in curves:
            plot.draw_curve(predicted, observed, style, label)


def _compute_tolerance_curves(
    tolerance: Tolerance, values: FloatArray, relative_to: str
) -> list[tuple[FloatArray, FloatArray]]:
    """Return the two limits of `tolerance` at `values`, each as (predicted, observed)."""
    if tolerance.is_fold:
        fold = tolerance.compute_allowed_fold(values)
        return [(values * fold, values), (values / fold, values)]
    difference = tolerance.compute_allowed_difference(np.abs(values))
    # `values` are the denominators, which lie at this fraction of the way to the prediction.
    fraction = {"observed": 0, "mean": 0.5, "predicted": 1}[relative_to]
    return [
        (values + (1 - fraction) * error, values - fraction * error)
        for error in (difference, -difference)
    ]


def _draw_calibration_line(
    plot: Plot, context: ChartContext, model: str, predicted: FloatArray
) -> None:
    """Draw the least-squares line of `model` at the x values `predicted`, if it was estimated.

    It needs the slope metric and, on a logarithmic --scale, the intercept metric.
    """
    metric_names = {metric.name for metric in context.outcome.metrics}
    slope, intercept = (
        context.get_record_weighted_value(model, name) if name in metric_names else None
        for name in ("slope", "intercept")
    )
    if slope is None:
        return
    if context.options.scale == "linear":
        mean_observed = context.get_record_weighted_value(model, "mean_observed")
        mean_predicted = context.get_record_weighted_value(model, "mean_predicted")
        assert mean_observed is not None and mean_predicted is not None
        intercept = mean_observed - slope * mean_predicted
    if intercept is None:
        return
    fitted = context.evaluate_line(intercept, slope, predicted)
    style = Style(stroke=context.get_model_style(model).color, width=4)
    plot.draw_curve(predicted, fitted, style, "calibration line")


def _draw_range_means(plot: Plot, context: ChartContext, model: str) -> None:
    """Draw a marker at the mean predicted and mean observed value of each range of `model`."""
    estimates = context.formatter.get_estimates("range", model=model, weighting="record")
    predicted = estimates.filter(metric="mean_predicted")["value"].drop_nulls()
    observed = estimates.filter(metric="mean_observed")["value"].drop_nulls()
    style = Style(fill=BACKGROUND_COLOR, stroke=TEXT_COLOR, width=3)
    plot.draw_path(make_marker_path(plot.scale_points(predicted, observed), DIAMOND_MARKER), style)
    plot.add_legend_entry(DIAMOND_MARKER, style, "range means")


def build_error_figure(context: ChartContext, axes: AxisPair) -> Figure:
    """Return the plot of the error column `axes.y` against `axes.x`, with a panel per model."""
    title = _format_error_title(axes)
    x_axis, y_axis = map(context.make_axis, axes)
    panels = []
    for model, heading in context.format_model_headings().items():
        plot = Plot(heading, x_axis, y_axis, ERROR_PLOT_HEIGHT)
        draw_cutpoints(plot, context, axes.x)
        draw_records(plot, context, model, axes)
        plot.draw_horizontal_line(ZERO_ERROR_VALUES[axes.y], SOLID_LINE)
        if axes.y == "ratio":
            _draw_fold_limits(plot, context)
        for line in list_reference_lines(context, model, axes.y):
            plot.draw_horizontal_line(line.value, line.style, line.label)
        label_largest_errors(plot, context, model, axes)
        panels.append(plot.build_panel(context.format_alt_text(title, model)))
    return context.make_figure(
        f"{axes.y}-{axes.x}".replace("_", "-"),
        title,
        panels,
        context.describe_error_direction(axes.y),
        caveats=list_scatter_caveats(context, axes),
    )


def draw_cutpoints(plot: Plot, context: ChartContext, x_column: str) -> None:
    """Draw a vertical line at each edge of the ranges, if they are ranges of `x_column`."""
    if x_column == context.options.range_by:
        for cutpoint in context.outcome.ranges.edges[:_MAX_CUTPOINT_LINES]:
            plot.draw_vertical_line(cutpoint, DOTTED_LINE, "range cutpoints")


def _draw_fold_limits(plot: Plot, context: ChartContext) -> None:
    """Draw a pair of lines for each of the first three fold limits, on a plot of ratios."""
    folds = list_fold_limits(context.outcome.metrics)
    for fold, style in zip(folds, reversed(_TOLERANCE_LINES), strict=False):
        for ratio in (1 / fold, fold):
            plot.draw_horizontal_line(ratio, style, f"{format_exact(fold)}-fold limits")


def _format_error_title(axes: AxisPair) -> str:
    match axes:
        case ("mean", _):
            return f"{_ERROR_TITLES[axes.y]} versus the mean of observed and predicted"
        case ("time", _):
            return f"{_ERROR_TITLES[axes.y]} over time"
        case _:
            return f"{_ERROR_TITLES[axes.y]} versus {axes.x} value"


def build_histogram_figure(context: ChartContext) -> Figure:
    """Return the histogram of the errors of an outcome that has a single model."""
    title = "Distribution of errors"
    (model,) = context.detailed_models
    error_column = context.error_column
    bar_count = context.data.histogram_bar_count
    axes = context.data.histogram_axes
    grid = context.data.grids[axes][model]
    counts = grid.sum(axis=0).reshape(bar_count, -1).sum(axis=1)
    error_axis = Axis(context.data.axis_ranges[axes.y], context.format_axis_title(error_column))
    count_axis = Axis(AxisRange(0, 1.05 * max(int(counts.max()), 1)), "Records", is_integer=True)
    plot = Plot(context.format_outcome_heading(), error_axis, count_axis, ERROR_PLOT_HEIGHT)
    edges = plot.scale_x(error_axis.limits.compute_spaced_values(bar_count + 1))
    # The minimum height keeps a bar of one record visible among millions.
    tops = np.minimum(plot.scale_y(counts), plot.bottom - _MIN_BAR_HEIGHT).tolist()
    bars = (
        make_rectangle_path(edges[index], tops[index], edges[index + 1] - 1, plot.bottom)
        for index in np.flatnonzero(counts)
    )
    plot.draw_path("".join(bars), Style(fill=context.get_model_style(model).color, opacity=0.6))
    plot.draw_vertical_line(ZERO_ERROR_VALUES[error_column], SOLID_LINE, "zero error")
    for line in list_reference_lines(context, model, error_column):
        plot.draw_vertical_line(line.value, line.style, line.label)
    return context.make_figure(
        "distribution",
        title,
        [plot.build_panel(context.format_alt_text(title, model))],
        context.describe_error_direction(error_column, "Right of the solid line"),
        caveats=[
            error_axis.limits.is_clipped
            and "The outer bars include the errors outside the axis range."
        ],
    )


def list_reference_lines(
    context: ChartContext, model: str, error_column: str
) -> list[ReferenceLine]:
    """Return the bias and limits of agreement of `model` for `error_column`, highest first."""
    outcome, formatter = context.outcome, context.formatter
    lines = []
    for metric in select_reference_metrics(outcome.metrics, outcome.primary, error_column):
        estimate = formatter.get_overall_estimate(model, metric.name, "record")
        if estimate["value"] is None:
            continue
        value_text = formatter.format_number(estimate["value"])
        interval_text = formatter.format_interval(estimate)
        line = ReferenceLine(
            value=estimate["value"],
            style=_AGREEMENT_LIMIT_LINE if metric.family == "loa" else DASHED_LINE,
            label=f"{metric.label} {value_text}",
            value_text=value_text,
            interval=(estimate["low"], estimate["high"]) if interval_text else None,
            interval_text=interval_text,
        )
        lines.append(line)
    return sorted(lines, key=lambda line: -line.value)
