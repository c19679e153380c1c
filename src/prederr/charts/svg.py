"""Render figures as SVG.

Elements carry their colors as attributes, with no ids or style sheets. A chart therefore looks the
same inline, as a file and in an editor, and the charts of one page cannot conflict.
"""

from collections.abc import Iterator

from markupsafe import Markup, escape

from prederr.charts.figure import (
    BACKGROUND_COLOR,
    DARK_MODE_COLORS,
    FONT_SIZE,
    MAX_TOOLTIPS,
    MUTED_COLOR,
    PANEL_WIDTH,
    UNITS_PER_MM,
    Dots,
    Figure,
    Panel,
    Shape,
    Text,
)
from prederr.charts.text_layout import LINE_HEIGHT, wrap_text
from prederr.formatting import escape_unprintable

FONTS = ("Arial", "Helvetica", "Liberation Sans", "DejaVu Sans")
_MIN_TOOLTIPS_PER_PANEL = 10
# Dots without a tooltip are merged into this many paths. Opacity accumulates only between paths.
_DOT_LAYER_COUNT = 12
_FOOTNOTE_MARGIN = 24
_MAX_FOOTNOTE_LINES = 12


def render_svg_file(figure: Figure) -> str:
    """Return `figure` as a standalone SVG document at its print size, with its footnote."""
    text_width = figure.width - 2 * _FOOTNOTE_MARGIN
    lines = wrap_text(figure.footnote, text_width, _MAX_FOOTNOTE_LINES) if figure.footnote else []
    height = figure.height + len(lines) * LINE_HEIGHT
    parts = [
        _render_tag("title", _escape_text(figure.title)),
        _render_tag("desc", _escape_text(figure.caption)),
        _render_background(figure.width, height),
    ]
    top = 0
    for row in figure.rows:
        for column_index, panel in enumerate(row):
            content = _render_panel(panel, MAX_TOOLTIPS // len(figure.panels))
            transform = f"translate({column_index * PANEL_WIDTH} {top})"
            parts.append(_render_tag("g", content, transform=transform))
        top += max(panel.height for panel in row)
    for index, line in enumerate(lines):
        baseline = top + LINE_HEIGHT // 2 + index * LINE_HEIGHT
        parts.append(_render_text(Text(_FOOTNOTE_MARGIN, baseline, line, MUTED_COLOR)))
    return _render_root("\n".join(parts), figure.width, height, figure.alt) + "\n"


def render_inline_svgs(figure: Figure, tooltip_count: int) -> list[Markup]:
    """Return an <svg> element for each panel of `figure`; they share `tooltip_count` tooltips."""
    tooltips_per_panel = max(tooltip_count // len(figure.panels), _MIN_TOOLTIPS_PER_PANEL)
    svgs = []
    for panel in figure.panels:
        content = _render_background(PANEL_WIDTH, panel.height)
        content += _render_panel(panel, tooltips_per_panel)
        svgs.append(Markup(_render_root(content, PANEL_WIDTH, panel.height, panel.alt)))
    return svgs


def render_dark_css() -> Markup:
    """Return the CSS rules that override the color attributes of inline charts in dark mode."""
    rules = [
        f'.chart [{attribute}="{light_color}"] {{ {attribute}: {dark_color}; }}'
        for light_color, dark_color in DARK_MODE_COLORS.items()
        for attribute in ("fill", "stroke")
    ]
    return Markup("\n".join(["@media screen and (prefers-color-scheme: dark) {", *rules, "}"]))


def _render_root(content: str, width: int, height: int, alt: str) -> str:
    """Wrap the markup `content` in an <svg> element with the accessible name `alt`."""
    return _render_tag(
        "svg",
        content,
        class_="chart",
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        width=f"{width / UNITS_PER_MM}mm",
        height=f"{height / UNITS_PER_MM}mm",
        role="img",
        aria_label=alt,
        font_family=", ".join([*FONTS, "sans-serif"]),
        font_size=FONT_SIZE,
        fill="none",
    )


def _render_background(width: int, height: int) -> str:
    return _render_tag("rect", width=width, height=height, fill=BACKGROUND_COLOR)


def _render_panel(panel: Panel, max_tooltips: int) -> str:
    """Return the markup of the elements of `panel`, with at most `max_tooltips` per `Dots`."""
    parts: list[str] = []
    for element in panel.elements:
        match element:
            case Shape():
                parts.append(_render_shape(element))
            case Text():
                parts.append(_render_text(element))
            case Dots():
                parts += _render_dots(element, max_tooltips)
    return "".join(parts)


def _render_shape(shape: Shape) -> str:
    style = shape.style
    return _render_tag(
        "path",
        d=shape.path,
        fill=style.fill,
        stroke=style.stroke,
        stroke_width=style.width if style.stroke else None,
        stroke_dasharray=style.dash,
        fill_opacity=style.opacity if style.opacity < 1 else None,
        # A shape drawn over a dot must not block the dot's tooltip.
        pointer_events="none",
    )


def _render_text(text: Text) -> str:
    return _render_tag(
        "text",
        _escape_text(text.text),
        x=text.x,
        y=text.y,
        fill=text.color,
        text_anchor=None if text.anchor == "start" else text.anchor,
        font_weight="bold" if text.is_bold else None,
        transform=f"rotate(-90 {text.x} {text.y})" if text.is_vertical else None,
    )


def _render_dots(dots: Dots, max_tooltips: int) -> Iterator[str]:
    """Yield the markup of `dots`, with tooltips on at most the last `max_tooltips` of them.

    Dots without a tooltip are short strokes with round caps, which take fewer bytes than circles.
    """
    tooltips = dots.tooltips[max(len(dots.tooltips) - max_tooltips, 0) :]
    plain_count = len(dots.centers) - len(tooltips)
    if plain_count:
        layers = [
            dots.centers[start:plain_count:_DOT_LAYER_COUNT]
            for start in range(min(_DOT_LAYER_COUNT, plain_count))
        ]
        paths = [
            _render_tag("path", d="".join(f"M{x} {y}v.1" for x, y in layer)) for layer in layers
        ]
        yield _render_tag(
            "g",
            "".join(paths),
            stroke=dots.color,
            stroke_opacity=dots.opacity,
            stroke_width=2 * dots.radius,
            stroke_linecap="round",
        )
    if tooltips:
        circles = [
            _render_tag(
                "circle", _render_tag("title", _escape_text(tooltip)), cx=x, cy=y, r=dots.radius
            )
            for (x, y), tooltip in zip(dots.centers[plain_count:], tooltips, strict=True)
        ]
        yield _render_tag("g", "".join(circles), fill=dots.color, fill_opacity=dots.opacity)


def _render_tag(name: str, content: str = "", /, **attributes: str | float | None) -> str:
    """Return the XML element `name` around `content`, which must already be escaped.

    The values of `attributes` are escaped, and None omits an attribute. Underscores in their names
    become hyphens, as in stroke_width; a trailing underscore is dropped.
    """
    attribute_text = ""
    for key, value in attributes.items():
        if value is not None:
            escaped_value = _escape_text(value) if isinstance(value, str) else value
            attribute_text += f' {key.rstrip("_").replace("_", "-")}="{escaped_value}"'
    if not content:
        return f"<{name}{attribute_text}/>"
    return f"<{name}{attribute_text}>{content}</{name}>"


def _escape_text(text: str) -> str:
    """Escape the markup characters and unprintable characters of `text`."""
    return str(escape(escape_unprintable(text)))
