"""Assign numbers to ranges and label those ranges, for --cuts and numeric strata."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from prederr.arrays import FloatArray, IntArray
from prederr.config.converters import Cut
from prederr.formatting import format_exact

# The relative rounding error allowed for a value after a logarithm or a unit conversion.
CONVERSION_TOLERANCE = 1e-14
# Up to this many cuts, one vectorized comparison per cut is faster than a binary search.
_MAX_LINEAR_SEARCH_CUTS = 16


@dataclass(frozen=True)
class Bins:
    """The `len(cuts) + 1` ranges that the ascending `cuts` define, indexed from 0."""

    cuts: Sequence[Cut]

    @property
    def edges(self) -> list[float]:
        return [cut.edge for cut in self.cuts]

    def assign_ranges(self, values: FloatArray, tolerance: float = 0.0) -> IntArray:
        """Return the range index of each of `values`.

        A value within the relative `tolerance` of an edge is treated as equal to that edge.
        """
        starts = [_get_next_range_start(cut, tolerance) for cut in self.cuts]
        if len(starts) > _MAX_LINEAR_SEARCH_CUTS:
            return np.searchsorted(starts, values, "right").astype(np.int16)
        range_indices = np.zeros(len(values), np.int8)
        for start in starts:
            range_indices += (values >= start).view(np.int8)
        return range_indices

    def format_edges(self, digits: int | None = None) -> list[str]:
        """Format the edges with `digits` significant digits, or more to keep them distinct.

        By default, edges of up to 12 characters are exact and longer ones have 6 digits.
        """
        for digit_count in range(digits or 6, 18):
            texts = [_format_edge(edge, digit_count, digits is None) for edge in self.edges]
            if len(set(texts)) == len(set(self.edges)):
                break
        return texts

    def format_labels(self, digits: int | None = None) -> list[str]:
        """Return a label such as '15 to below 25' for each range; `digits` is the precision."""
        if not self.cuts:
            return ["all"]
        inclusive_flags = [cut.is_upper_inclusive for cut in self.cuts]
        bounds = list(zip(self.format_edges(digits), inclusive_flags, strict=True))
        first, is_first_inclusive = bounds[0]
        last, is_last_inclusive = bounds[-1]
        return [
            f"{first} or less" if is_first_inclusive else f"below {first}",
            *(_format_inner_range(*lower, *upper) for lower, upper in pairwise(bounds)),
            f"above {last}" if is_last_inclusive else f"{last} or more",
        ]


def _get_next_range_start(cut: Cut, tolerance: float) -> float:
    """Return the smallest value in the range above `cut`, given the relative `tolerance`."""
    margin = abs(cut.edge) * tolerance
    if cut.is_upper_inclusive:
        return float(np.nextafter(cut.edge + margin, np.inf))
    return cut.edge - margin


def _format_edge(edge: float, digits: int, keep_short: bool) -> str:
    """Round `edge` to `digits` significant digits, unless `keep_short` is true and it is short."""
    if keep_short and len(format_exact(edge)) <= 12:
        return format_exact(edge)
    return format_exact(float(f"{edge:.{digits}g}"))


def _format_inner_range(
    lower: str, is_lower_cut_inclusive: bool, upper: str, is_upper_cut_inclusive: bool
) -> str:
    """Label the range from `lower` to `upper`. An inclusive cut belongs to the range below it."""
    if lower == upper:
        return f"exactly {lower}"
    start = f"above {lower}" if is_lower_cut_inclusive else lower
    end = upper if is_upper_cut_inclusive else f"below {upper}"
    return f"{start} to {end}"
