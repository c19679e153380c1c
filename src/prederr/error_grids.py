"""The Parkes and Clarke error grids for glucose: zone assignment, and geometry for charts.

Coordinates are (observed, predicted) in mg/dL.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.errors import PrederrError
from prederr.formatting import quote_value

type Point = tuple[float, float]
type Polyline = Sequence[Point]

# Zone indices refer to this order, from no clinical effect to dangerous.
ZONES = "ABCDE"
_MG_DL_PER_MMOL_L = 18.016
# A point within this many mg/dL of a boundary is on it. This absorbs the rounding error of decimal
# fractions and unit conversions.
_BOUNDARY_TOLERANCE = 1e-9


@dataclass(frozen=True, kw_only=True)
class ErrorGrid:
    """One error grid. `assign_zones(observed, predicted)` returns indices into `ZONES`."""

    label: str
    assign_zones: Callable[[FloatArray, FloatArray], IntArray]
    # The upper axis limit of the published chart.
    extent: float
    # The zone boundaries whose last segment extends without end, and those that end.
    open_boundaries: Sequence[Polyline]
    closed_boundaries: Sequence[Polyline] = ()
    # A point inside each region of each zone, within `extent`.
    label_positions: Sequence[tuple[str, Point]]

    def clip_boundaries(self, limit: float) -> list[Polyline]:
        """Return the boundaries for a chart whose axes run from 0 to `limit`, at least `extent`."""
        extended = [_extend_polyline(points, limit) for points in self.open_boundaries]
        return [_clip_polyline(points, limit) for points in (*extended, *self.closed_boundaries)]


def _extend_polyline(points: Polyline, limit: float) -> Polyline:
    """Return `points` with the last segment lengthened by `limit` along its longer axis."""
    (x0, y0), (x1, y1) = points[-2:]
    factor = limit / max(x1 - x0, y1 - y0)
    return [*points[:-1], (x1 + factor * (x1 - x0), y1 + factor * (y1 - y0))]


def _clip_polyline(points: Polyline, limit: float) -> Polyline:
    """Return the non-decreasing `points` up to where a coordinate first exceeds `limit`."""
    clipped = [points[0]]
    for start, end in pairwise(points):
        fractions = [(limit - a) / (b - a) for a, b in zip(start, end, strict=True) if b > limit]
        if fractions:
            x, y = (a + min(fractions) * (b - a) for a, b in zip(start, end, strict=True))
            return [*clipped, (x, y)]
        clipped.append(end)
    return clipped


def _is_less_equal(left: FloatArray | float, right: FloatArray | float) -> BoolArray:
    """Return `left` ≤ `right`, where values within `_BOUNDARY_TOLERANCE` are equal."""
    return np.asarray(left <= right + _BOUNDARY_TOLERANCE)


def _is_less(left: FloatArray | float, right: FloatArray | float) -> BoolArray:
    return ~_is_less_equal(right, left)


# Parkes et al. (2000), type 1 diabetes, with the coordinates of Pfützner et al. (2013). Item i is
# the boundary into zone i + 1. A lower boundary starts with a vertical line up to its first point.
_PARKES_UPPER: Sequence[Polyline] = (
    ((0, 50), (30, 50), (140, 170), (280, 380), (430, 550)),
    ((0, 60), (30, 60), (50, 80), (70, 110), (260, 550)),
    ((0, 100), (25, 100), (50, 125), (80, 215), (125, 550)),
    ((0, 150), (35, 155), (50, 550)),
)
_PARKES_LOWER: Sequence[Polyline] = (
    ((50, 30), (170, 145), (385, 300), (550, 450)),
    ((120, 30), (260, 130), (550, 250)),
    ((250, 40), (550, 150)),
)


def _interpolate_boundary(points: Polyline, observed: FloatArray) -> FloatArray:
    """Return the height of `points` at `observed`: constant before them, and linear after them."""
    xs, ys = zip(*points, strict=True)
    last_slope = (ys[-1] - ys[-2]) / (xs[-1] - xs[-2])
    return np.asarray(np.interp(observed, xs, ys) + last_slope * np.maximum(observed - xs[-1], 0))


def _assign_parkes_zones(observed: FloatArray, predicted: FloatArray) -> IntArray:
    """Return each zone index: the number of boundaries that the point is on or beyond."""
    zones = np.zeros(len(observed), np.int8)
    for points in _PARKES_UPPER:
        zones += _is_less_equal(_interpolate_boundary(points, observed), predicted)
    for points in _PARKES_LOWER:
        is_under = _is_less_equal(predicted, _interpolate_boundary(points, observed))
        zones += is_under & _is_less_equal(points[0][0], observed)
    return zones


def _assign_clarke_zones(observed: FloatArray, predicted: FloatArray) -> IntArray:
    """Return each zone index by the first matching condition of Clarke et al. (1987)."""
    is_overcorrected_low = (
        _is_less_equal(130, observed)
        & _is_less_equal(observed, 180)
        & _is_less(predicted, 1.4 * (observed - 130))
    )
    is_overcorrected_high = _is_less(70, observed) & _is_less(observed + 110, predicted)
    conditions = {
        "E": (_is_less_equal(observed, 70) & _is_less_equal(180, predicted))
        | (_is_less_equal(180, observed) & _is_less_equal(predicted, 70)),
        "A": _is_less_equal(np.abs(predicted - observed), 0.2 * observed)
        | (_is_less(observed, 70) & _is_less(predicted, 70)),
        "C": is_overcorrected_low | is_overcorrected_high,
        "D": _is_less_equal(70, predicted)
        & _is_less(predicted, 180)
        & (_is_less(observed, 70) | _is_less(240, observed)),
    }
    zone_indices = [ZONES.index(zone) for zone in conditions]
    return np.select(list(conditions.values()), zone_indices, ZONES.index("B")).astype(np.int8)


# By --error-grid value.
ERROR_GRIDS = frozendict(
    parkes=ErrorGrid(
        label="Parkes",
        assign_zones=_assign_parkes_zones,
        extent=550,
        open_boundaries=(
            *_PARKES_UPPER,
            *(((points[0][0], 0), *points) for points in _PARKES_LOWER),
        ),
        label_positions=(
            ("A", (470, 500)),
            ("B", (310, 500)),
            ("C", (180, 500)),
            ("D", (83, 500)),
            ("E", (24, 500)),
            ("B", (500, 320)),
            ("C", (500, 180)),
            ("D", (500, 65)),
        ),
    ),
    clarke=ErrorGrid(
        label="Clarke",
        assign_zones=_assign_clarke_zones,
        extent=400,
        open_boundaries=(
            ((0, 70), (70 / 1.2, 70), (70, 84)),
            ((70, 0), (70, 56), (100, 80)),
            ((70, 84), (70, 180)),
            ((180, 0), (180, 70), (240, 70)),
            ((240, 70), (240, 180), (300, 180)),
        ),
        closed_boundaries=(((0, 180), (70, 180), (550, 660)), ((130, 0), (180, 70))),
        label_positions=(
            ("A", (345, 375)),
            ("B", (275, 360)),
            ("C", (160, 360)),
            ("D", (35, 125)),
            ("E", (35, 360)),
            ("B", (360, 235)),
            ("C", (165, 18)),
            ("D", (360, 125)),
            ("E", (360, 35)),
        ),
    ),
)

# These match a label in lower case, without spaces and punctuation.
_MG_DL = r"(mg|milligramm?e?s?)((per)?(dl|decilit(er|re)|100ml)1?|%)"
_MMOL_L = r"(mmol|millimole?s?)(per)?(l|lit(er|re))1?|millimolar"


def get_glucose_factor(unit_label: str) -> float:
    """Return the mg/dL in one `unit_label`. Raise `PrederrError` unless it is mg/dL or mmol/L."""
    symbols = re.sub(r"[^\w%]|_", "", unicodedata.normalize("NFKC", unit_label))
    if re.fullmatch(_MG_DL, symbols.lower()):
        return 1.0
    if symbols == "mM" or re.fullmatch(_MMOL_L, symbols.lower()):
        return _MG_DL_PER_MMOL_L
    message = (
        f"An error grid needs glucose in mg/dL or mmol/L, but --units is {quote_value(unit_label)}."
    )
    hint = "Set --units to mg/dL or mmol/L, whichever the data are in, or remove --error-grid."
    raise PrederrError(message, hint, option="error_grid")
