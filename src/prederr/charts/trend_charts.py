"""Build the line charts of metrics over ordered strata: periods, horizons and numeric cuts."""

import re
import textwrap
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

from prederr.chart_data import AxisRange, fit_axis_range
from prederr.charts.axes import Axis, Tick
from prederr.charts.context import ChartContext, SeriesStyle
from prederr.charts.figure import (
    BACKGROUND_COLOR,
    CIRCLE_MARKER,
    DOT_MARKER,
    LINE_MARKER,
    MUTED_COLOR,
    SOLID_LINE,
    Figure,
    Panel,
    Style,
    make_marker_path,
    make_polyline_path,
)
from prederr.charts.group_charts import describe_truncated_intervals, make_estimate_axis
from prederr.charts.plot import Plot
from prederr.formatting import format_count, shorten_text
from prederr.metric_info import MetricInfo
from prederr.report.formatter import append_unit, format_name

_PLOT_HEIGHT = 440
# With more levels, lines have no markers, and intervals are bands instead of bars.
_MAX_MARKED_LEVELS = 24
_MAX_TICK_LABEL_LENGTH = 36
_TICK_LINE_LENGTH = 7
# The horizontal distance between the error bars of adjacent models.
_DODGE_WIDTH = 9


class _OrderedLevels(NamedTuple):
    """The levels of one --by on an x axis."""

    axis: Axis
    # The columns are level, x, and step: an integer that increases by 1 between adjacent levels.
    positions: pl.DataFrame


def build_trend_figure(context: ChartContext, by: str, slug: str) -> Figure:
    """Return the two leading metrics over the ordered levels of `by`, with a line for each model.

    `slug` ends the name of the figure.
    """
    formatter = context.formatter
    weighting = context.outcome.primary.weighting
    models = context.overlaid_models
    estimates = formatter.get_estimates(
        "stratum", pl.col("model").is_in(models), by=by, weighting=weighting
    )
    labels = estimates["level"].drop_nulls().unique(maintain_order=True)
    levels = _build_ordered_levels(context, labels, by)
    has_missing_level = estimates["level"].has_nulls()
    estimates = estimates.join(levels.positions, "level").drop_nulls("value").sort("step")
    metrics = formatter.leading_metrics[:2]
    has_intervals = estimates["low"].is_not_null().any()
    interval_shapes = "Bars" if levels.positions.height <= _MAX_MARKED_LEVELS else "Bands"
    return context.make_figure(
        f"by-{slug}",
        context.format_group_title(metrics, by),
        [_build_trend_panel(context, levels, estimates, metric) for metric in metrics],
        "The horizontal line marks the ideal value.",
        has_intervals and f"{interval_shapes} are pointwise {formatter.interval_label}s.",
        context.describe_weighting(weighting),
        caveats=[
            describe_truncated_intervals(estimates, metrics),
            has_missing_level and f"Records with no value of {format_name(by)} are not shown.",
            context.describe_model_subset(models),
        ],
    )


def _build_ordered_levels(context: ChartContext, labels: pl.Series, by: str) -> _OrderedLevels:
    """Return the x axis for `labels` of `by`: periods and horizons to scale, others evenly."""
    periods = pl.Series([_parse_period_number(label) for label in labels], dtype=pl.Int64)
    numbers = labels.cast(pl.Float64, strict=False)
    steps = pl.int_range(len(labels), eager=True)
    if by == "horizon" and not numbers.has_nulls():
        x_values = numbers
        is_integer = bool((numbers == numbers.round()).all())
        title = append_unit(by, context.outcome.record_counts.column_names.horizon_unit)
        axis = Axis(fit_axis_range(numbers), title, is_integer=is_integer)
    else:
        x_values = steps = steps if periods.has_nulls() else periods
        ticks = [
            Tick(x, _wrap_tick_label(label)) for x, label in zip(x_values, labels, strict=True)
        ]
        first, last = (x_values[0], x_values[-1]) if ticks else (0, 0)
        margin = max(0.5, 0.03 * (last - first))
        axis = Axis(AxisRange(first - margin, last + margin), format_name(by), levels=ticks)
    return _OrderedLevels(axis, pl.DataFrame({"level": labels, "x": x_values, "step": steps}))


def _wrap_tick_label(label: str) -> str:
    """Return `label` in short lines, broken only at spaces so that dates and numbers stay whole."""
    text = shorten_text(label, _MAX_TICK_LABEL_LENGTH)
    return textwrap.fill(text, _TICK_LINE_LENGTH, break_long_words=False, break_on_hyphens=False)


def _parse_period_number(label: str) -> int | None:
    """Return a number that increases by 1 per period, or None if `label` is not a period."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", label):
        return date.fromisoformat(label).toordinal()
    if re.fullmatch(r"\d{4}-W\d\d", label):
        return date.fromisoformat(label).toordinal() // 7
    if re.fullmatch(r"\d{4}-\d\d", label):
        return 12 * int(label[:4]) + int(label[5:])
    if re.fullmatch(r"\d{4}-Q\d", label):
        return 4 * int(label[:4]) + int(label[6:])
    return int(label) if re.fullmatch(r"\d{4}", label) else None


def _build_trend_panel(
    context: ChartContext, levels: _OrderedLevels, estimates: pl.DataFrame, metric: MetricInfo
) -> Panel:
    """Return a panel with a line for each model's `estimates` of `metric` over `levels`."""
    formatter = context.formatter
    models = context.overlaid_models
    estimates = estimates.filter(metric=metric.name)
    estimates = estimates.with_columns(is_small=pl.col("n") < context.options.min_records)
    y_axis = make_estimate_axis(context, estimates, metric)
    plot = Plot(context.format_outcome_heading(), levels.axis, y_axis, _PLOT_HEIGHT)
    if metric.best is not None:
        plot.draw_horizontal_line(metric.best, SOLID_LINE)
    has_markers = levels.positions.height <= _MAX_MARKED_LEVELS
    for index, model in enumerate(models):
        style = context.get_model_style(model)
        rows = estimates.filter(model=model)
        offset = (2 * index + 1 - len(models)) * _DODGE_WIDTH // 2 if has_markers else 0
        rows = rows.with_columns(
            panel_x=pl.Series(plot.scale_x(rows["x"]), dtype=pl.Int64) + offset
        )
        _draw_intervals(plot, rows.drop_nulls(["low", "high"]), style.color, has_markers)
        _draw_series(plot, rows, style, has_markers)
        if formatter.has_multiple_models:
            marker = style.marker if has_markers else LINE_MARKER
            legend_style = Style(fill=style.color) if has_markers else _make_line_style(style)
            plot.add_legend_entry(marker, legend_style, formatter.format_model(model))
    if has_markers and estimates["is_small"].any():
        label = f"open symbol: fewer than {format_count(context.options.min_records, 'record')}"
        plot.add_legend_entry(CIRCLE_MARKER, Style(stroke=MUTED_COLOR, width=3), label)
    alt = f"Line chart of {y_axis.title} by {levels.axis.title}. The tables list the values."
    return plot.build_panel(alt)


def _draw_intervals(plot: Plot, rows: pl.DataFrame, color: str, as_bars: bool) -> None:
    """Draw the intervals of `rows` as bands; as bars if `as_bars` is true or a row is isolated."""
    lows, highs = (
        list(zip(rows["panel_x"], plot.scale_y(rows[limit]), strict=True))
        for limit in ("low", "high")
    )
    runs = _split_runs(rows["step"])
    bar_indices = [index for run in runs if as_bars or len(run) == 1 for index in run]
    bars = (make_polyline_path([lows[index], highs[index]]) for index in bar_indices)
    plot.draw_path("".join(bars), Style(stroke=color, width=3 if as_bars else 1))
    bands = (
        make_polyline_path(
            [*(lows[index] for index in run), *(highs[index] for index in run[::-1])]
        )
        for run in runs
        if len(run) > 1 and not as_bars
    )
    plot.draw_path("".join(bands), Style(fill=color, opacity=0.2))


def _draw_series(plot: Plot, rows: pl.DataFrame, style: SeriesStyle, has_markers: bool) -> None:
    """Draw a line through the adjacent `rows`. Without markers, an isolated row is a small dot."""
    points = list(zip(rows["panel_x"], plot.scale_y(rows["value"]), strict=True))
    runs = _split_runs(rows["step"])
    lines = (make_polyline_path(points[index] for index in run) for run in runs if len(run) > 1)
    plot.draw_path("".join(lines), _make_line_style(style))
    if not has_markers:
        isolated_points = (points[run[0]] for run in runs if len(run) == 1)
        plot.draw_path(make_marker_path(isolated_points, DOT_MARKER), Style(fill=style.color))
        return
    for is_small, fill in ((False, style.color), (True, BACKGROUND_COLOR)):
        selected = (points[index] for index in (rows["is_small"] == is_small).arg_true())
        marker_style = Style(fill=fill, stroke=style.color, width=3)
        plot.draw_path(make_marker_path(selected, style.marker), marker_style)


def _make_line_style(style: SeriesStyle) -> Style:
    return Style(stroke=style.color, width=3, dash=style.dash)


def _split_runs(steps: pl.Series) -> list[Sequence[int]]:
    """Return the indices of each run of consecutive integers in the ascending `steps`."""
    run_starts = np.flatnonzero(np.diff(steps.to_numpy()) > 1) + 1
    return [run.tolist() for run in np.split(np.arange(len(steps)), run_starts)]
