"""Estimate the width of chart text and wrap it, without loading a font."""

import math
import unicodedata
from collections.abc import Sequence
from functools import cache

from prederr.charts.figure import FONT_SIZE, PANEL_WIDTH
from prederr.formatting import escape_unprintable

LINE_HEIGHT = 33
# The distance from the vertical center of a line of text down to its baseline.
BASELINE_OFFSET = 10
# A line may break after any of these.
_BREAK_CHARACTERS = " _-/:.,"


def estimate_text_width(text: str) -> int:
    """Return the width of `text` in panel units, slightly overestimated for Arial."""
    return math.ceil(FONT_SIZE * sum(map(_estimate_character_width, text)))


def wrap_text(text: str, max_width: int, max_lines: int) -> list[str]:
    """Wrap `text` into at most `max_lines` lines no wider than `max_width`.

    If the last line is too wide, an ellipsis replaces its middle: names tend to differ at the end.
    """
    remainder = escape_unprintable(text)
    lines: list[str] = []
    while estimate_text_width(remainder) > max_width and len(lines) < max_lines - 1:
        max_length = _count_fitting_characters(remainder, max_width)
        last_break = max(remainder.rfind(char, 0, max_length) for char in _BREAK_CHARACTERS) + 1
        length = last_break if last_break > max_length // 2 else max_length
        lines.append(remainder[:length].rstrip())
        remainder = remainder[length:].lstrip()
    if estimate_text_width(remainder) > max_width:
        half_width = (max_width - estimate_text_width("…")) // 2
        prefix_length = _count_fitting_characters(remainder, half_width)
        suffix_length = _count_fitting_characters(remainder[::-1], half_width)
        remainder = remainder[:prefix_length] + "…" + remainder[-suffix_length:]
    return [*lines, remainder]


def wrap_headings(headings: Sequence[str]) -> list[list[str]]:
    """Wrap the panel `headings` and pad them to equal line counts, so that the plots align."""
    max_width = PANEL_WIDTH * 9 // 10  # Bold text is about 10% wider.
    wrapped = [wrap_text(heading, max_width, 2) if heading else [] for heading in headings]
    line_count = max(map(len, wrapped), default=0)
    return [[""] * (line_count - len(lines)) + lines for lines in wrapped]


@cache
def _estimate_character_width(char: str) -> float:
    """Return the width of `char` as a multiple of the font size."""
    if char in "mwMW%@…" or unicodedata.east_asian_width(char) in "WF":
        return 1.0
    if char in " .,:;!|'()[]/-fijlrtI":
        return 0.35
    return 0.75 if char.isupper() else 0.6


def _count_fitting_characters(text: str, max_width: int) -> int:
    """Return the length of the longest prefix of `text` within `max_width`, but at least 1."""
    width = 0.0
    for index, char in enumerate(text):
        width += FONT_SIZE * _estimate_character_width(char)
        if width > max_width:
            return max(index, 1)
    return len(text)
