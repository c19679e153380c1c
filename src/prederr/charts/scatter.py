"""Draw one model's records on a plot: as dots, or as a density grid if there are too many."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from prederr.arrays import IntArray
from prederr.chart_data import GRID_BINS, MAX_HTML_ROWS, AxisPair
from prederr.charts.context import ChartContext
from prederr.charts.figure import (
    CIRCLE_MARKER,
    FONT_SIZE,
    MAX_TOOLTIPS,
    MUTED_LINE,
    SOLID_LINE,
    SQUARE_MARKER,
    Dots,
    Style,
    Text,
    make_marker_path,
    make_rectangle_path,
)
from prederr.charts.plot import Plot
from prederr.charts.text_layout import BASELINE_OFFSET, estimate_text_width
from prederr.formatting import format_count, shorten_text

LARGEST_ERROR_NOTE = "The largest errors are labeled with their record numbers."
_LABELED_RECORD_COUNT = 3
# Up to this many dots are drawn larger and more opaque.
_MAX_SPARSE_DOTS = 100
_DENSITY_OPACITIES = (0.2, 0.36, 0.55, 0.77, 1)
_CLIPPED_MARKER = "m-12-12h24v24h-24z"
_HIGHLIGHT_MARKER = "m-10 0a10 10 0 1 0 20 0a10 10 0 1 0-20 0"


class _BoundingBox(NamedTuple):
    """A rectangle in panel coordinates."""

    left: int
    top: int
    right: int
    bottom: int

    def overlaps_box(self, other: _BoundingBox) -> bool:
        return (
            self.left < other.right
            and other.left < self.right
            and self.top < other.bottom
            and other.top < self.bottom
        )


def draw_records(plot: Plot, context: ChartContext, model: str, axes: AxisPair) -> None:
    """Draw the columns `axes` of the records of `model` on `plot`.

    A large dataset is drawn as a density grid, with dots for its largest errors only. Dots are
    ordered by error size, so that the largest errors are on top and have tooltips.
    """
    color = context.get_model_style(model).color
    records = context.data.points
    if records is None:
        _draw_density_grid(plot, context.data.grids[axes][model], color)
        records = context.outcome.largest_errors
        plot.add_legend_entry(CIRCLE_MARKER, Style(fill=color, opacity=0.75), "largest errors")
    records = _select_drawable_records(records.filter(model=model), axes)
    error = pl.col(context.error_column)
    if context.error_column == "ratio":
        error = error.log()
    records = records.sort(error.abs(), -pl.col("record"))
    tooltip_rows = records.tail(MAX_TOOLTIPS).select("record", "subject", "observed", "predicted")
    if (context.outcome.counts["subjects"] or 0) > MAX_HTML_ROWS:
        # The truncated subject table is certain to have only the subjects of the largest errors.
        largest_errors = context.outcome.largest_errors.filter(model=model)
        is_listed = pl.col("record").is_in(largest_errors["record"].implode())
        tooltip_rows = tooltip_rows.with_columns(subject=pl.when(is_listed).then("subject"))
    is_sparse = records.height <= _MAX_SPARSE_DOTS
    dots = Dots(
        centers=plot.scale_points(records[axes.x], records[axes.y]),
        radius=8 if is_sparse else 5,
        color=color,
        opacity=0.75 if is_sparse else 0.5,
        tooltips=[_format_tooltip(*row) for row in tooltip_rows.rows()],
    )
    plot.elements.append(dots)
    mark_clipped_points(plot, records[axes.x], records[axes.y])


def list_scatter_caveats(
    context: ChartContext, axes: AxisPair, best_model_only: bool = False
) -> list[object]:
    """Return the caveats of a scatter plot of `axes`; one that does not apply is falsy.

    With `best_model_only`, there is no caveat on omitted models.
    """
    drawn_count = min(int(grid.sum()) for grid in context.data.grids[axes].values())
    omitted_count = context.outcome.record_counts.record_count - drawn_count
    return [
        context.data.points is None
        and "Cells at the edge include any records outside the axis range.",
        omitted_count
        and f"Not shown: {format_count(omitted_count, 'record')} with no value on one axis.",
        not best_model_only and context.describe_model_subset(context.detailed_models),
    ]


def mark_clipped_points(plot: Plot, x_column: pl.Series, y_column: pl.Series) -> None:
    """Outline the points of `x_column` and `y_column` that are clamped to an edge of `plot`."""
    x_values, y_values = x_column.to_numpy(), y_column.to_numpy()
    x_limits, y_limits = plot.x_axis.limits, plot.y_axis.limits
    is_clipped = (x_values < x_limits.low) | (x_values > x_limits.high)
    is_clipped |= (y_values < y_limits.low) | (y_values > y_limits.high)
    if is_clipped.any():
        points = plot.scale_points(x_values[is_clipped], y_values[is_clipped])
        plot.draw_path(make_marker_path(points, _CLIPPED_MARKER), SOLID_LINE)
        plot.add_legend_entry(_CLIPPED_MARKER, SOLID_LINE, "outside the axis range")


def label_largest_errors(plot: Plot, context: ChartContext, model: str, axes: AxisPair) -> None:
    """Label the largest errors of `model` on `plot` with their record numbers.

    A label is omitted if it does not fit in the plot area without overlapping another.
    """
    records = context.outcome.largest_errors.filter(model=model).head(_LABELED_RECORD_COUNT)
    records = _select_drawable_records(records.filter(pl.col("error") != 0), axes)
    centers = plot.scale_points(records[axes.x], records[axes.y])
    occupied_boxes = [_BoundingBox(x - 10, y - 10, x + 10, y + 10) for x, y in centers]
    for (x, y), record_number in zip(centers, records["record"], strict=True):
        label = f"#{record_number}"
        box = _find_label_box(plot, x, y, estimate_text_width(label), occupied_boxes)
        if box is None:
            continue
        occupied_boxes.append(box)
        label_y = (box.top + box.bottom) // 2
        plot.draw_path(f"M{x} {y}{_HIGHLIGHT_MARKER}", SOLID_LINE)
        if label_y != y:
            nearest_x = box.left if box.left > x else box.right
            plot.draw_path(f"M{x} {y}L{nearest_x} {label_y}", MUTED_LINE)
        plot.elements.append(Text(box.left, label_y + BASELINE_OFFSET, label))


def _find_label_box(
    plot: Plot, x: int, y: int, width: int, occupied_boxes: list[_BoundingBox]
) -> _BoundingBox | None:
    """Return the nearest box of `width` beside (`x`, `y`) that avoids `occupied_boxes`, if any."""
    for label_y in (y, y + 32, y - 32, y + 64, y - 64):
        for left in (x + 16, x - 16 - width):
            top = label_y - FONT_SIZE // 2
            box = _BoundingBox(left, top, left + width, top + FONT_SIZE)
            fits_horizontally = plot.left < box.left and box.right < plot.right
            fits_vertically = plot.top <= box.top and box.bottom < plot.bottom
            is_free = not any(map(box.overlaps_box, occupied_boxes))
            if fits_horizontally and fits_vertically and is_free:
                return box
    return None


def _select_drawable_records(records: pl.DataFrame, axes: AxisPair) -> pl.DataFrame:
    """Return the `records` that have a value on both `axes`."""
    if "mean" in axes:
        records = records.with_columns(mean=(pl.col("observed") + pl.col("predicted")) / 2)
    return records.drop_nulls(list(axes))


def _format_tooltip(
    record_number: int, subject: str | None, observed: float, predicted: float
) -> str:
    name = f"#{record_number} {shorten_text(subject, 16)}" if subject else f"#{record_number}"
    return f"{name}: observed {observed:.4g}, predicted {predicted:.4g}"


def _draw_density_grid(plot: Plot, counts: IntArray, color: str) -> None:
    """Shade the cells of `counts[x bin, y bin]` in `color`, with opacity on a log scale."""
    max_count = int(counts.max())
    level_count = len(_DENSITY_OPACITIES)
    factor = max(2, math.ceil(max_count ** (1 / level_count)))
    thresholds = [factor**level for level in range(level_count) if factor**level <= max_count]
    cell_levels = np.searchsorted(thresholds, counts, "right") - 1
    x_edges = np.linspace(plot.left, plot.right, GRID_BINS + 1).round().astype(int).tolist()
    y_edges = np.linspace(plot.bottom, plot.top, GRID_BINS + 1).round().astype(int).tolist()
    for level, threshold in enumerate(thresholds):
        # Each vertical run of cells at this level becomes one rectangle.
        x_bins, y_bins = np.nonzero(np.diff(cell_levels == level, prepend=False, append=False))
        runs = zip(x_bins[::2].tolist(), y_bins[::2].tolist(), y_bins[1::2].tolist(), strict=True)
        rectangles = (
            make_rectangle_path(x_edges[x_bin], y_edges[start], x_edges[x_bin + 1], y_edges[end])
            for x_bin, start, end in runs
        )
        style = Style(fill=color, opacity=_DENSITY_OPACITIES[level])
        plot.draw_path("".join(rectangles), style)
        label = f"{threshold:,}+ records" if threshold == thresholds[-1] else f"{threshold:,}+"
        plot.add_legend_entry(SQUARE_MARKER, style, label)
