"""Build the subject-level charts: per-subject bias in rank order, and time profiles."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from prederr.chart_data import ERROR_COLUMNS, AxisRange, SubjectProfile, fit_axis_range
from prederr.charts.axes import Axis
from prederr.charts.context import ChartContext
from prederr.charts.figure import (
    CIRCLE_MARKER,
    DASHED_LINE,
    DOT_MARKER,
    DOTTED_LINE,
    LINE_MARKER,
    SOLID_LINE,
    TEXT_COLOR,
    Dots,
    Figure,
    Panel,
    Style,
    make_polyline_path,
)
from prederr.charts.plot import Plot
from prederr.charts.scatter import mark_clipped_points
from prederr.charts.text_layout import wrap_headings
from prederr.formatting import format_count, quote_value, shorten_text

_MAX_SUBJECT_DOTS = 150
_RANK_PLOT_HEIGHT = 360
_PROFILE_PLOT_HEIGHT = 280


def build_subject_rank_figure(context: ChartContext) -> Figure:
    """Return the plot of each subject's signed metric, such as the bias, in ascending order."""
    formatter = context.formatter
    outcome = context.outcome
    metric = outcome.primary.direction
    assert metric.best is not None
    title = f"{formatter.format_label(metric)} by subject"
    subjects = outcome.subjects.select("model", "subject", value=metric.name)
    subjects = subjects.filter(pl.col("model").is_in(context.detailed_models)).drop_nulls("value")
    subjects = subjects.sort("value", maintain_order=True)
    limits = fit_axis_range(
        sample=subjects["value"].to_numpy(), required=[metric.best], is_log=metric.unit == "fold"
    )
    value_axis = Axis(limits, formatter.format_heading(metric))
    subject_count = outcome.counts["subjects"] or 0
    rank_limits = AxisRange(0.5 - subject_count * 0.03, subject_count * 1.03 + 0.5)
    rank_axis = Axis(rank_limits, "Subject rank", is_integer=True)
    weightings = ["median"] if outcome.primary.weighting == "median" else outcome.weightings
    panels = []
    for model, heading in context.format_model_headings().items():
        plot = Plot(heading, rank_axis, value_axis, _RANK_PLOT_HEIGHT)
        plot.draw_horizontal_line(metric.best, SOLID_LINE)
        _draw_ranked_subjects(plot, context, model, subjects.filter(model=model))
        for weighting, style in zip(weightings, (DASHED_LINE, DOTTED_LINE), strict=False):
            value = formatter.get_overall_estimate(model, metric.name, weighting)["value"]
            if value is not None:
                plot.draw_horizontal_line(value, style, formatter.format_weighting(weighting))
        alt = f"{title}, for {shorten_text(model)}: {format_count(subject_count, 'subject')}."
        panels.append(plot.build_panel(alt))
    return context.make_figure(
        "by-subject",
        title,
        panels,
        "Each point is a subject, in ascending order.",
        context.describe_error_direction(ERROR_COLUMNS[metric.basis]),
        caveats=[
            subject_count > _MAX_SUBJECT_DOTS
            and f"{_MAX_SUBJECT_DOTS} of {subject_count:,} subjects are shown, evenly by rank.",
            context.describe_model_subset(context.detailed_models),
        ],
    )


def _draw_ranked_subjects(
    plot: Plot, context: ChartContext, model: str, subjects: pl.DataFrame
) -> None:
    """Draw a dot for evenly spaced rows of `subjects`, which is sorted by its `value` column."""
    dot_count = min(subjects.height, _MAX_SUBJECT_DOTS)
    indices = np.linspace(0, subjects.height - 1, dot_count).round().astype(int)
    is_sampled = dot_count < subjects.height
    subjects = subjects.with_row_index("rank", 1)[indices]
    tooltips = []
    for rank, subject, value in subjects.select("rank", "subject", "value").rows():
        # A sampled point represents a quantile, and the subject table may omit its subject.
        name = f"Rank {rank:,}" if is_sampled else shorten_text(subject, 16)
        tooltips.append(f"{name}: {context.formatter.format_number(value)}")
    dots = Dots(
        centers=plot.scale_points(subjects["rank"], subjects["value"]),
        radius=8 if dot_count <= 60 else 6,
        color=context.get_model_style(model).color,
        opacity=0.75,
        tooltips=tooltips,
    )
    plot.elements.append(dots)
    mark_clipped_points(plot, subjects["rank"], subjects["value"])


def build_profile_figure(context: ChartContext) -> Figure:
    """Return the plots of observed and predicted values over time for the worst subjects."""
    profiles = context.data.profiles
    headings = wrap_headings([f"Subject {profile.subject}" for profile in profiles])
    panels = [
        _build_profile_panel(context, profile, heading)
        for profile, heading in zip(profiles, headings, strict=True)
    ]
    metric_label = context.formatter.format_metric_name(context.outcome.primary.metric)
    selection = f"The {format_count(len(profiles), 'subject')} with the worst {metric_label}"
    if context.formatter.has_multiple_models:
        selection += f" for model {quote_value(context.detailed_models[0])}"
    return context.make_figure(
        "worst-subjects",
        "Time profiles of the worst subjects",
        panels,
        f"{selection}. Each panel has its own axis ranges.",
        caveats=[
            any(len(profile.time) < profile.record_count for profile in profiles)
            and "Long series are downsampled to their local minima, maxima and largest errors.",
            context.describe_model_subset(context.overlaid_models),
        ],
    )


def _build_profile_panel(
    context: ChartContext, profile: SubjectProfile, heading: Sequence[str]
) -> Panel:
    """Return a panel of `profile`, with the observations and each model's predictions."""
    time_axis = context.make_axis("time")
    time_limits = fit_axis_range(profile.time, is_datetime=time_axis.is_datetime)
    values = np.concatenate([profile.observed, *profile.predicted.values()])
    value_limits = fit_axis_range(values, is_log=context.options.scale != "linear")
    value_axis = Axis(value_limits, shorten_text(context.formatter.units, 20) or "Value")
    plot = Plot(heading, time_axis._replace(limits=time_limits), value_axis, _PROFILE_PLOT_HEIGHT)
    # With --origin, one time has several forecasts, which a line would join in arbitrary order.
    has_line = profile.time[0] < profile.time[-1] and not context.options.origin
    for model in context.overlaid_models:
        color, _, dash = context.get_model_style(model)
        style = Style(stroke=color, width=4, dash=dash)
        points = plot.scale_points(profile.time, profile.predicted[model])
        label = context.formatter.format_model(model)
        if has_line:
            plot.draw_path(make_polyline_path(points), style)
            plot.add_legend_entry(LINE_MARKER, style, label)
        else:
            plot.elements.append(Dots(centers=points, radius=9, color=color, opacity=0.6))
            plot.add_legend_entry(CIRCLE_MARKER, Style(fill=color, opacity=0.6), label)
    points = plot.scale_points(profile.time, profile.observed)
    plot.elements.append(Dots(centers=points, radius=6, color=TEXT_COLOR, opacity=1))
    plot.add_legend_entry(DOT_MARKER, Style(fill=TEXT_COLOR), "observed")
    subject = shorten_text(profile.subject)
    return plot.build_panel(f"Observed and predicted values of subject {subject} over time.")
