"""Build the method comparison charts: regression, error grid and Bland–Altman plot."""

from collections.abc import Sequence

import numpy as np

from prederr.agreement_statistics import REGRESSION_LABELS, FittedLine
from prederr.chart_data import BLAND_ALTMAN_AXES, COMPARISON_AXES
from prederr.charts.context import ChartContext
from prederr.charts.figure import (
    DASHED_LINE,
    DOTTED_LINE,
    LINE_MARKER,
    MUTED_COLOR,
    SOLID_LINE,
    TEXT_COLOR,
    Figure,
    Style,
    Text,
    make_polyline_path,
)
from prederr.charts.plot import CURVE_POINT_COUNT, Plot
from prederr.charts.record_charts import (
    ERROR_PLOT_HEIGHT,
    ReferenceLine,
    draw_cutpoints,
    list_reference_lines,
)
from prederr.charts.scatter import (
    LARGEST_ERROR_NOTE,
    draw_records,
    label_largest_errors,
    list_scatter_caveats,
)
from prederr.charts.text_layout import BASELINE_OFFSET, LINE_HEIGHT, estimate_text_width
from prederr.error_grids import ERROR_GRIDS, ZONES, get_glucose_factor
from prederr.formatting import format_distinct, shorten_text

_REGRESSION_STYLES = {
    "passing_bablok": Style(stroke=TEXT_COLOR, width=4),
    "deming": DASHED_LINE._replace(width=4),
}
_INTERVAL_BAND = Style(fill=MUTED_COLOR, opacity=0.2)
_LINE_LABEL_GAP = 10


def build_regression_figure(context: ChartContext) -> Figure:
    """Return the plot of predicted versus observed, with the fitted lines and the identity line."""
    title = "Method comparison"
    axis_values = context.data.axis_ranges["observed"].compute_spaced_values(CURVE_POINT_COUNT)
    panels = []
    for model, heading in context.format_model_headings().items():
        plot = _make_comparison_plot(context, heading)
        draw_records(plot, context, model, COMPARISON_AXES)
        plot.draw_curve(axis_values, axis_values, DOTTED_LINE, "line of identity")
        for line in context.outcome.agreement.fitted_lines:
            if line.model == model:
                fitted = context.evaluate_line(line.intercept, line.slope, axis_values)
                style = _REGRESSION_STYLES[line.method]
                plot.draw_curve(axis_values, fitted, style, _format_equation(context, line))
        panels.append(plot.build_panel(context.format_alt_text(title, model)))
    return context.make_figure(
        "method-comparison",
        title,
        panels,
        "Regression of the test method (y) on the comparator (x).",
        "Above the line of identity, the test method reads higher.",
        caveats=list_scatter_caveats(context, COMPARISON_AXES),
    )


def _make_comparison_plot(context: ChartContext, heading: Sequence[str]) -> Plot:
    """Return a square plot with the comparator on the x axis and the test method on the y axis."""
    x_axis, y_axis = map(context.make_axis, COMPARISON_AXES)
    return Plot(
        heading,
        x_axis._replace(title=f"Comparator: {x_axis.title[0].lower()}{x_axis.title[1:]}"),
        y_axis._replace(title=f"Test method: {y_axis.title[0].lower()}{y_axis.title[1:]}"),
    )


def _format_equation(context: ChartContext, line: FittedLine) -> str:
    """Return the method and equation of `line`, such as "Deming: y = 0.12 + 1.05 x"."""
    scale = context.options.scale
    x, y = ("x", "y") if scale == "linear" else (f"{scale}(x)", f"{scale}(y)")
    intercept, slope = map(context.formatter.format_number, (line.intercept, abs(line.slope)))
    operator = "−" if line.slope < 0 else "+"
    equation = f"{y} = {intercept} {operator} {slope} {x}"
    return f"{REGRESSION_LABELS[line.method]}: {equation}"


def build_error_grid_figure(context: ChartContext, grid_name: str) -> Figure:
    """Return the error grid `grid_name`, with its zone labels and the percentage in each zone."""
    grid = ERROR_GRIDS[grid_name]
    title = f"{grid.label} error grid"
    factor = get_glucose_factor(context.options.unit_label)
    limit = context.data.axis_ranges["observed"].high
    panels = []
    for model, heading in context.format_model_headings().items():
        plot = _make_comparison_plot(context, heading)
        draw_records(plot, context, model, COMPARISON_AXES)
        diagonal = np.array([0, limit])
        plot.draw_curve(diagonal, diagonal, DOTTED_LINE)
        for boundary in grid.clip_boundaries(limit * factor):
            points = plot.scale_points(*np.transpose(boundary) / factor)
            plot.draw_path(make_polyline_path(points), SOLID_LINE)
        for zone, (observed, predicted) in grid.label_positions:
            ((x, y),) = plot.scale_points([observed / factor], [predicted / factor])
            plot.elements.append(Text(x, y + BASELINE_OFFSET, zone, anchor="middle", is_bold=True))
        percentages = ", ".join(_format_zone_percentage(context, model, zone) for zone in ZONES)
        plot.add_legend_text(percentages)
        panels.append(plot.build_panel(f"{title}, for {shorten_text(model)}. {percentages}."))
    return context.make_figure(
        "error-grid",
        title,
        panels,
        "The zones rank the clinical risk of an error, from A (none) to E (dangerous).",
        "The percentages are those of the records in each zone.",
        context.describe_weighting("record"),
        caveats=list_scatter_caveats(context, COMPARISON_AXES),
    )


def _format_zone_percentage(context: ChartContext, model: str, zone: str) -> str:
    """Return the percentage of `model` in `zone`, such as "A: 92.4%"; 100% only if it is exact."""
    percentage = context.get_record_weighted_value(model, f"zone_{zone.lower()}")
    text, _ = format_distinct(percentage, 100, context.options.digits, percentage == 100)
    return f"{zone}: {text}%"


def build_bland_altman_figure(context: ChartContext) -> Figure:
    """Return the plot of the error versus the mean, with the bias and the limits of agreement."""
    title = "Bland–Altman plot"
    lines_by_model = {
        model: list_reference_lines(context, model, "error") for model in context.detailed_models
    }
    labels = [line.value_text for lines in lines_by_model.values() for line in lines]
    label_width = max(map(estimate_text_width, labels), default=0)
    panels = []
    for model, heading in context.format_model_headings().items():
        x_axis, y_axis = map(context.make_axis, BLAND_ALTMAN_AXES)
        plot = Plot(heading, x_axis, y_axis, ERROR_PLOT_HEIGHT, right_margin=label_width)
        _draw_agreement_layers(plot, context, model, lines_by_model[model])
        panels.append(plot.build_panel(context.format_alt_text(title, model)))
    has_limits = any(metric.family == "loa" for metric in context.outcome.metrics)
    return context.make_figure(
        "error-mean",
        title,
        panels,
        context.describe_error_direction("error"),
        has_limits and "The 95% limits of agreement (LoA) are the bias ± 1.96 SD.",
        LARGEST_ERROR_NOTE,
        context.describe_weighting("record"),
        caveats=list_scatter_caveats(context, BLAND_ALTMAN_AXES),
    )


def _draw_agreement_layers(
    plot: Plot, context: ChartContext, model: str, lines: Sequence[ReferenceLine]
) -> None:
    """Draw the intervals of `lines` as bands, then the records of `model`, then `lines`."""
    for line in lines:
        label = f"{line.label} ({line.interval_text})" if line.interval else line.label
        plot.add_legend_entry(LINE_MARKER, line.style, label)
    for line in lines:
        if line.interval:
            plot.draw_horizontal_band(
                *line.interval, _INTERVAL_BAND, context.formatter.interval_label
            )
    if context.options.cuts:
        draw_cutpoints(plot, context, "mean")
    draw_records(plot, context, model, BLAND_ALTMAN_AXES)
    plot.draw_horizontal_line(0, SOLID_LINE)
    min_label_y = plot.top
    for line in lines:
        plot.draw_horizontal_line(line.value, line.style)
        label_y = max(plot.scale_y([line.value])[0], min_label_y)
        plot.draw_text_lines(
            [line.value_text], plot.right + _LINE_LABEL_GAP, label_y + BASELINE_OFFSET
        )
        min_label_y = label_y + LINE_HEIGHT
    label_largest_errors(plot, context, model, BLAND_ALTMAN_AXES)
