"""Lay out one panel: its heading, axes and legend. Map data values to panel coordinates."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from prederr.arrays import FloatArray
from prederr.charts.axes import Axis, Tick
from prederr.charts.figure import (
    BAND_MARKER,
    GRID_COLOR,
    LINE_MARKER,
    MUTED_COLOR,
    MUTED_LINE,
    PANEL_WIDTH,
    SOLID_LINE,
    Element,
    Panel,
    Point,
    Shape,
    Style,
    Text,
    make_polyline_path,
    make_rectangle_path,
)
from prederr.charts.text_layout import BASELINE_OFFSET, LINE_HEIGHT, estimate_text_width, wrap_text

# The number of points at which to evaluate a function for `Plot.draw_curve`.
CURVE_POINT_COUNT = 400
_MARGIN = 14
_PLOT_RIGHT = PANEL_WIDTH - 34
_GRID_LINE = Style(stroke=GRID_COLOR, width=1.5)
_TICK_LENGTH = 8
_LEGEND_MARKER_WIDTH = 54
_SERIES_HEIGHT = 25
_MAX_CATEGORY_LABEL_WIDTH = 380


class LegendEntry(NamedTuple):
    """A marker in a style, and the label that explains it."""

    marker: str
    style: Style
    label: str


class Canvas:
    """A panel under construction, with a heading and an x axis. Later elements are drawn on top.

    `left`, `right`, `top` and `bottom` are the edges of the plot area.
    """

    def __init__(
        self, heading: Sequence[str], x_axis: Axis, left: int, height: int, right: int = _PLOT_RIGHT
    ) -> None:
        """Draw the `heading` lines and `x_axis` for a plot area of `height`, `left` to `right`."""
        self.elements: list[Element] = []
        self.x_axis = x_axis
        self.left = left
        self.right = right
        self.top = _MARGIN + 8 + len(heading) * LINE_HEIGHT
        self.bottom = self.top + height
        self._legend_entries: list[LegendEntry] = []
        self._draw_heading(heading)
        self._legend_top = self._draw_x_axis()

    def scale_x(self, values: ArrayLike) -> list[int]:
        """Return the x coordinates of the data `values`, clamped to the plot area."""
        return _scale_values(values, self.x_axis, self.left, self.right)

    def draw_path(self, path: str, style: Style) -> None:
        """Add the SVG path data `path` in `style`, unless it is empty."""
        if path:
            self.elements.append(Shape(path, style))

    def draw_text_lines(self, lines: Sequence[str], x: int, y: int) -> None:
        """Add left-aligned `lines` of text, with the first baseline starting at (`x`, `y`)."""
        for index, line in enumerate(lines):
            self.elements.append(Text(x, y + index * LINE_HEIGHT, line))

    def draw_vertical_line(self, value: float, style: Style, label: str = "") -> None:
        """Draw a line at the x value `value`, if within the axis. Add any `label` to the legend."""
        if self.x_axis.limits.contains_value(value):
            self.draw_path(f"M{self.scale_x([value])[0]} {self.top}V{self.bottom}", style)
            self.add_legend_entry(LINE_MARKER, style, label)

    def add_legend_entry(self, marker: str, style: Style, label: str) -> None:
        """Add `marker` in `style` to the legend as `label`, unless empty or already there."""
        entry = LegendEntry(marker, style, label)
        if label and entry not in self._legend_entries:
            self._legend_entries.append(entry)

    def add_legend_text(self, text: str) -> None:
        """Add `text` to the legend on a new row, without a marker."""
        self.add_legend_entry("", Style(), text)

    def build_panel(self, alt: str) -> Panel:
        """Draw the legend, and return the finished panel with the alternative text `alt`."""
        legend_bottom = self._draw_legend()
        return Panel(alt=alt, height=legend_bottom + _MARGIN, elements=self.elements)

    def _draw_legend(self) -> int:
        """Draw the legend entries in rows below the x axis; return the bottom y coordinate."""
        x = left = _MARGIN + 10
        y = bottom = self._legend_top
        for marker, style, label in self._legend_entries:
            lines = wrap_text(label, PANEL_WIDTH - left - _LEGEND_MARKER_WIDTH, 2)
            indent = _LEGEND_MARKER_WIDTH if marker else 0
            width = indent + max(map(estimate_text_width, lines))
            if x + width > PANEL_WIDTH or not marker:
                x, y = left, bottom
            center_y = y + LINE_HEIGHT // 2
            self.draw_path(marker and f"M{x + 22} {center_y}{marker}", style)
            self.draw_text_lines(lines, x + indent, center_y + BASELINE_OFFSET)
            bottom = max(bottom, y + len(lines) * LINE_HEIGHT + 3)
            x += width + 14
        return bottom

    def _draw_heading(self, lines: Sequence[str]) -> None:
        for line_number, line in enumerate(lines, 1):
            if line:
                x = self._center_text(estimate_text_width(line) * 11 // 10)
                y = line_number * LINE_HEIGHT + 6
                self.elements.append(Text(x, y, line, anchor="middle", is_bold=True))

    def _draw_x_axis(self) -> int:
        """Draw the x axis with its grid lines and labels; return the y coordinate below them."""
        ticks = self._choose_x_ticks()
        tick_xs = self.scale_x([tick.value for tick in ticks])
        self.draw_path("".join(f"M{x} {self.top}V{self.bottom}" for x in tick_xs), _GRID_LINE)
        tick_path = "".join(f"M{x} {self.bottom}v{_TICK_LENGTH}" for x in tick_xs)
        self.draw_path(f"M{self.left} {self.bottom}H{self.right}{tick_path}", MUTED_LINE)
        y = self.bottom + 38
        for tick_x, tick in zip(tick_xs, ticks, strict=True):
            x = _clamp_text_center(tick_x, _measure_tick_label(tick))
            for index, line in enumerate(tick.label.split("\n")):
                self.elements.append(Text(x, y + index * LINE_HEIGHT, line, MUTED_COLOR, "middle"))
        y += 6 + LINE_HEIGHT * max((tick.label.count("\n") for tick in ticks), default=0)
        for line in wrap_text(self.x_axis.label, PANEL_WIDTH - 2 * _MARGIN, 2):
            y += LINE_HEIGHT
            x = self._center_text(estimate_text_width(line))
            self.elements.append(Text(x, y, line, anchor="middle"))
        return y + 14

    def _choose_x_ticks(self) -> list[Tick]:
        """Return the densest set of x axis ticks whose labels do not overlap."""
        for target_count in range(8, 1, -1):
            ticks = self.x_axis.compute_ticks(target_count)
            label_width = max(map(_measure_tick_label, ticks), default=0)
            tick_xs = self.scale_x([tick.value for tick in ticks])
            label_xs = [_clamp_text_center(x, label_width) for x in tick_xs]
            if all(right - left >= label_width + 20 for left, right in pairwise(label_xs)):
                return ticks
        return ticks[:1]

    def _center_text(self, width: int) -> int:
        """Return the x coordinate that centers a text of `width` on the plot area."""
        return _clamp_text_center((self.left + self.right) // 2, width)


class Plot(Canvas):
    """A panel with numeric x and y axes."""

    def __init__(
        self,
        heading: Sequence[str],
        x_axis: Axis,
        y_axis: Axis,
        height: int | None = None,
        right_margin: int = 0,
    ) -> None:
        """Draw the `heading` lines and both axes. If `height` is None, the plot area is square.

        `right_margin` is the extra width to reserve for labels to the right of the plot area.
        """
        ticks = y_axis.compute_ticks(8 if height is None else max(height // 70, 4))
        title_lines = wrap_text(y_axis.label, (height or 600) + 40, 2)
        label_width = max(map(_measure_tick_label, ticks), default=0)
        left = _MARGIN + len(title_lines) * LINE_HEIGHT + label_width + 2 * _TICK_LENGTH + 8
        right = _PLOT_RIGHT - right_margin
        super().__init__(heading, x_axis, left, height or right - left, right)
        self.y_axis = y_axis
        self._draw_y_axis(ticks, title_lines)

    def scale_y(self, values: ArrayLike) -> list[int]:
        """Return the y coordinates of the data `values`, clamped to the plot area."""
        return _scale_values(values, self.y_axis, self.bottom, self.top)

    def scale_points(self, x_values: ArrayLike, y_values: ArrayLike) -> list[Point]:
        """Return the coordinates of each pair of `x_values` and `y_values`, clamped to the plot."""
        return list(zip(self.scale_x(x_values), self.scale_y(y_values), strict=True))

    def draw_horizontal_line(self, value: float, style: Style, label: str = "") -> None:
        """Draw a line at the y value `value`, if within the axis. Add any `label` to the legend."""
        if self.y_axis.limits.contains_value(value):
            self.draw_path(f"M{self.left} {self.scale_y([value])[0]}H{self.right}", style)
            self.add_legend_entry(LINE_MARKER, style, label)

    def draw_horizontal_band(self, low: float, high: float, style: Style, label: str) -> None:
        """Fill the plot area between the y values `low` and `high`, with a legend `label`."""
        bottom, top = self.scale_y([low, high])
        self.draw_path(make_rectangle_path(self.left, top, self.right, bottom), style)
        self.add_legend_entry(BAND_MARKER, style, label)

    def draw_curve(
        self, x_values: FloatArray, y_values: FloatArray, style: Style, label: str = ""
    ) -> None:
        """Draw a line through the closely spaced `x_values` and `y_values`, with any `label`.

        Points that are NaN or outside the plot area interrupt the line.
        """
        fractions = np.column_stack(
            [
                self.x_axis.limits.normalize_values(x_values),
                self.y_axis.limits.normalize_values(y_values),
            ]
        )
        is_inside = np.asarray((np.abs(fractions - 0.5) <= 0.5 + 1e-9).all(axis=1))
        origin = np.array([self.left, self.bottom])
        size = np.array([self.right - self.left, self.top - self.bottom])
        for indices in np.split(np.arange(len(x_values)), np.flatnonzero(np.diff(is_inside)) + 1):
            if is_inside[indices[0]] and len(indices) > 1:
                vertices = _simplify_polyline(origin + size * fractions[indices])
                self.draw_path(make_polyline_path(np.rint(vertices).astype(int).tolist()), style)
                self.add_legend_entry(LINE_MARKER, style, label)

    def _draw_y_axis(self, ticks: Sequence[Tick], title_lines: Sequence[str]) -> None:
        tick_ys = self.scale_y([tick.value for tick in ticks])
        self.draw_path("".join(f"M{self.left} {y}H{self.right}" for y in tick_ys), _GRID_LINE)
        tick_path = "".join(f"M{self.left} {y}h-{_TICK_LENGTH}" for y in tick_ys)
        self.draw_path(f"M{self.left} {self.top}V{self.bottom}{tick_path}", MUTED_LINE)
        x = self.left - _TICK_LENGTH - 6
        for y, tick in zip(tick_ys, ticks, strict=True):
            self.elements.append(Text(x, y + BASELINE_OFFSET, tick.label, MUTED_COLOR, "end"))
        center_y = (self.top + self.bottom) // 2
        for line_number, line in enumerate(title_lines, 1):
            x = line_number * LINE_HEIGHT
            self.elements.append(Text(x, center_y, line, anchor="middle", is_vertical=True))


class Categories(NamedTuple):
    """The rows of a `CategoryPlot`, such as models or groups."""

    labels: Sequence[str]
    # A right-aligned note for each category, such as its record count; or empty.
    annotations: Sequence[str] = ()
    # The number of series within each category.
    series_count: int = 1


class CategoryPlot(Canvas):
    """A panel with a numeric x axis and a horizontal row for each category."""

    def __init__(self, heading: Sequence[str], x_axis: Axis, categories: Categories) -> None:
        """Draw the `heading` lines, `x_axis` and the labels of `categories`.

        Labels are above the rows if there are annotations or several series, and else on the left.
        """
        labels, annotations, series_count = self._categories = categories
        wrapped_labels = [wrap_text(label, _MAX_CATEGORY_LABEL_WIDTH, 2) for label in labels]
        left = _MARGIN + 20
        has_labels_above = bool(annotations) or series_count > 1
        if has_labels_above:
            self._header_height = LINE_HEIGHT + 6
            self._row_height = self._header_height + series_count * _SERIES_HEIGHT + 6
        else:
            left += max(estimate_text_width(line) for lines in wrapped_labels for line in lines)
            left += 10
            self._header_height = 0
            self._row_height = max(map(len, wrapped_labels)) * LINE_HEIGHT + 20
        super().__init__(heading, x_axis, left, self._row_height * len(labels))
        for index, label in enumerate(labels):
            if has_labels_above:
                self._draw_label_above(index, label, annotations[index])
            else:
                self._draw_label_left(index, wrapped_labels[index])

    def get_series_y(self, category_index: int, series_index: int) -> int:
        """Return the y coordinate of the series `series_index` in the row `category_index`."""
        center_y = self._get_row_top(category_index) + (self._header_height + self._row_height) // 2
        offset = 2 * series_index + 1 - self._categories.series_count
        return center_y + offset * _SERIES_HEIGHT // 2

    def draw_reference_line(self, value: float) -> None:
        """Draw a vertical line at `value`, if within the axis, with gaps at the row labels."""
        if self.x_axis.limits.contains_value(value):
            (x,) = self.scale_x([value])
            length = self._row_height - self._header_height
            segments = (
                f"M{x} {self._get_row_top(index) + self._header_height}v{length}"
                for index in range(len(self._categories.labels))
            )
            self.draw_path("".join(segments), SOLID_LINE)

    def _get_row_top(self, category_index: int) -> int:
        return self.top + category_index * self._row_height

    def _draw_label_above(self, category_index: int, label: str, annotation: str) -> None:
        """Draw a separator, `label` and `annotation` at the top of the row `category_index`."""
        top = self._get_row_top(category_index)
        self.draw_path(f"M{self.left} {top}H{self.right}", Style(stroke=GRID_COLOR))
        max_width = self.right - self.left - estimate_text_width(annotation) - 30
        self.draw_text_lines(wrap_text(label, max_width, 1), self.left + 4, top + 28)
        self.elements.append(Text(self.right, top + 28, annotation, MUTED_COLOR, anchor="end"))

    def _draw_label_left(self, category_index: int, lines: Sequence[str]) -> None:
        """Draw a grid line through the row `category_index`, and the label `lines` to its left."""
        y = self.get_series_y(category_index, 0)
        self.draw_path(f"M{self.left} {y}H{self.right}", _GRID_LINE)
        first_baseline = y + BASELINE_OFFSET - (len(lines) - 1) * LINE_HEIGHT // 2
        self.draw_text_lines(lines, _MARGIN, first_baseline)


def _scale_values(values: ArrayLike, axis: Axis, start: int, end: int) -> list[int]:
    """Map `values` from the limits of `axis` to the coordinates `start` to `end`, with clamping."""
    fractions = axis.limits.normalize_values(np.asarray(values, float)).clip(0, 1)
    coordinates: list[int] = np.rint(start + (end - start) * fractions).astype(int).tolist()
    return coordinates


def _measure_tick_label(tick: Tick) -> int:
    """Return the width of the longest line of the label of `tick`."""
    return max(map(estimate_text_width, tick.label.split("\n")))


def _clamp_text_center(x: int, width: int) -> int:
    """Return the coordinate nearest to `x` at which a centered text of `width` fits the panel."""
    return max(min(x, PANEL_WIDTH - width // 2 - 2), width // 2 + 2)


def _simplify_polyline(points: FloatArray) -> FloatArray:
    """Return a subset of `points` that stays within 0.5 units of their line (Douglas-Peucker)."""
    chord = points[-1] - points[0]
    offsets = points - points[0]
    areas = np.abs(chord[0] * offsets[:, 1] - chord[1] * offsets[:, 0])
    split_index = int(areas.argmax())
    if areas[split_index] <= 0.5 * np.hypot(*chord):
        return points[[0, -1]]
    first_part = _simplify_polyline(points[: split_index + 1])
    return np.vstack([first_part[:-1], _simplify_polyline(points[split_index:])])
