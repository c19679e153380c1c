"""The drawing primitives of a figure, and the color palette.

Coordinates and lengths are integers in units of 0.1 mm, from the top left corner of a panel.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

type Point = tuple[int, int]
type Element = Shape | Text | Dots

UNITS_PER_MM = 10
# The width of a journal column; two panels fill the width of a page.
PANEL_WIDTH = 880
# About 8 pt.
FONT_SIZE = 28
# Per figure.
MAX_TOOLTIPS = 300

BACKGROUND_COLOR = "#ffffff"
TEXT_COLOR = "#1c2229"
MUTED_COLOR = "#58626e"
GRID_COLOR = "#e3e7eb"
# Six colors of the colorblind-safe Okabe-Ito palette, and two that differ from them in lightness.
MODEL_COLORS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#4b2991",
    "#6b5a00",
)
# The replacement of each color in dark mode.
DARK_MODE_COLORS = {
    BACKGROUND_COLOR: "var(--paper, #15191e)",
    TEXT_COLOR: "#e3e7ec",
    MUTED_COLOR: "#a1abb7",
    GRID_COLOR: "#2b323b",
    "#0072b2": "#3d9be0",
    "#d55e00": "#f07a2b",
    "#56b4e9": "#b4e0fa",
    "#4b2991": "#9d85f2",
    "#6b5a00": "#f0e442",
}

# A marker is SVG path data relative to the marker's center.
CIRCLE_MARKER = "m-9 0a9 9 0 1 0 18 0a9 9 0 1 0-18 0"
DOT_MARKER = "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0"
SQUARE_MARKER = "m-8-8h16v16h-16z"
DIAMOND_MARKER = "m0-11l11 11l-11 11l-11-11z"
LINE_MARKER = "m-22 0h44"
BAND_MARKER = "m-22-10h44v20h-44z"
# One for each of `MODEL_COLORS`, so that models can be distinguished in grayscale.
MODEL_MARKERS = (
    CIRCLE_MARKER,
    SQUARE_MARKER,
    "m0-11l10 18h-20z",
    DIAMOND_MARKER,
    "m0 11l10-18h-20z",
    "m-3-10h6v7h7v6h-7v7h-6v-7h-7v-6h7z",
    "m-11 0l18-10v20z",
    "m11 0l-18-10v20z",
)


class Style(NamedTuple):
    """The fill and stroke of a shape. `dash` is an SVG dash array; `opacity` is the fill's."""

    fill: str | None = None
    stroke: str | None = None
    width: float = 2
    dash: str | None = None
    opacity: float = 1


SOLID_LINE = Style(stroke=TEXT_COLOR)
DASHED_LINE = Style(stroke=TEXT_COLOR, dash="14 8")
DOTTED_LINE = Style(stroke=MUTED_COLOR, dash="3 7", width=3)
MUTED_LINE = Style(stroke=MUTED_COLOR)


class Shape(NamedTuple):
    """Lines or areas, as SVG path data."""

    path: str
    style: Style


class Text(NamedTuple):
    """One line of text. `y` is its baseline; vertical text reads from bottom to top."""

    x: int
    y: int
    text: str
    color: str = TEXT_COLOR
    anchor: Literal["start", "middle", "end"] = "start"
    is_bold: bool = False
    is_vertical: bool = False


class Dots(NamedTuple):
    """The circles of a scatter plot, from back to front."""

    centers: Sequence[Point]
    radius: int
    color: str
    opacity: float
    # The tooltips of the last `len(tooltips)` centers, in the same order.
    tooltips: Sequence[str] = ()


class Panel(NamedTuple):
    """One plot with its heading and legend. `elements` are ordered from back to front."""

    alt: str
    height: int
    elements: Sequence[Element]


class Figure(NamedTuple):
    """A document block of one or more panels. Custom templates can read its attributes."""

    # Unique within a run, stable across runs, and valid as a file name.
    name: str
    title: str
    caption: str
    panels: Sequence[Panel]
    # The sentences of `caption` on omitted or reduced data, which an SVG file displays.
    footnote: str = ""

    @property
    def kind(self) -> str:
        """The block type, on which templates dispatch."""
        return "figure"

    @property
    def alt(self) -> str:
        """The alternative text for screen readers."""
        return " ".join(panel.alt for panel in self.panels)

    @property
    def columns(self) -> int:
        """The number of panels per row."""
        return min(len(self.panels), 2)

    @property
    def rows(self) -> list[Sequence[Panel]]:
        """The panels, split into the rows of the print layout."""
        starts = range(0, len(self.panels), self.columns)
        return [self.panels[start : start + self.columns] for start in starts]

    @property
    def width(self) -> int:
        """The width of the print layout, in 0.1 mm."""
        return self.columns * PANEL_WIDTH

    @property
    def height(self) -> int:
        """The height of the print layout, in 0.1 mm."""
        return sum(max(panel.height for panel in row) for row in self.rows)


def make_polyline_path(points: Iterable[Point]) -> str:
    """Return the SVG path data of a line through `points`."""
    return "M" + " ".join(f"{x} {y}" for x, y in points)


def make_marker_path(points: Iterable[Point], marker: str) -> str:
    """Return SVG path data that draws `marker` once at each distinct point of `points`."""
    return "".join(f"M{x} {y}{marker}" for x, y in dict.fromkeys(points))


def make_rectangle_path(left: int, top: int, right: int, bottom: int) -> str:
    """Return the SVG path data of the rectangle with the given edge coordinates."""
    return f"M{left} {top}H{right}V{bottom}H{left}z"
