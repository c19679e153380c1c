"""Choose and build the figures of each report section."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from prederr.chart_data import BLAND_ALTMAN_AXES, MAX_CHART_GROUPS, ZERO_ERROR_VALUES
from prederr.charts.context import ChartContext, assign_model_styles
from prederr.charts.figure import Figure
from prederr.report.formatter import OutcomeFormatter
from prederr.result import Result
lazy from prederr.charts import (
    agreement_charts,
    group_charts,
    record_charts,
    subject_charts,
    trend_charts,
)

# With fewer models, a ranking chart in the summary would only repeat the table beside it.
_MIN_MODELS_FOR_KEY_RANKING = 4
_MAX_SLUG_LENGTH = 40


def build_figures(
    result: Result, formatters: Sequence[OutcomeFormatter], sections: Sequence[str]
) -> Iterator[dict[str, list[Figure]]]:
    """Yield, for the outcome of each of `formatters`, the figures of each of `sections`.

    The first "overall" figure of the first outcome is the key figure of the report.
    """
    names = [outcome.name for outcome in result.outcomes if outcome.name is not None]
    slugs = _make_unique_slugs(names)
    model_styles = assign_model_styles(result)
    for index, formatter in enumerate(formatters):
        name = formatter.outcome.name
        context = ChartContext(formatter, model_styles, "" if name is None else f"{slugs[name]}--")
        # A value that an axis cannot show becomes NaN, and is not drawn.
        with np.errstate(all="ignore"):
            figures_by_section = {
                section: list(_build_section_figures(context, section, has_key_figure=index == 0))
                for section in sections
            }
        yield figures_by_section


def _build_section_figures(
    context: ChartContext, section: str, has_key_figure: bool
) -> Iterator[Figure]:
    """Yield the figures of `section`. `has_key_figure` is true for the report's first outcome."""
    formatter = context.formatter
    error_axes = [
        axes
        for axes in context.data.grids
        if axes.y in ZERO_ERROR_VALUES and axes != BLAND_ALTMAN_AXES
    ]
    match section:
        case "overall" if formatter.has_multiple_models:
            if has_key_figure and len(context.outcome.models) < _MIN_MODELS_FOR_KEY_RANKING:
                yield record_charts.build_identity_figure(context, best_model_only=True)
            yield group_charts.build_ranking_figure(context)
            yield group_charts.build_model_box_figure(context)
            yield from _build_agreement_figures(context)
            yield record_charts.build_identity_figure(context)
        case "overall":
            yield from _build_agreement_figures(context)
            yield record_charts.build_identity_figure(context)
            yield record_charts.build_histogram_figure(context)
        case "ranges":
            yield group_charts.build_group_interval_figure(context, None, "range")
            yield group_charts.build_group_box_figure(context, None, "range")
            for axes in error_axes:
                if axes.x != "time":
                    yield record_charts.build_error_figure(context, axes)
            if BLAND_ALTMAN_AXES in context.data.grids:
                yield agreement_charts.build_bland_altman_figure(context)
        case "strata":
            columns = formatter.get_estimates("stratum")["by"].unique(maintain_order=True)
            for by, slug in _make_unique_slugs(columns.to_list()).items():
                yield from _build_stratum_figures(context, by, f"stratum-{slug}")
        case "time":
            for axes in error_axes:
                if axes.x == "time":
                    yield record_charts.build_error_figure(context, axes)
            if context.data.profiles:
                yield subject_charts.build_profile_figure(context)
        case "subjects" if context.outcome.has_subjects:
            yield subject_charts.build_subject_rank_figure(context)


def _build_agreement_figures(context: ChartContext) -> Iterator[Figure]:
    """Yield the error grid and the regression plot, if the options request them."""
    if grid_name := context.options.error_grid:
        yield agreement_charts.build_error_grid_figure(context, grid_name)
    if context.outcome.agreement.fitted_lines:
        yield agreement_charts.build_regression_figure(context)


def _build_stratum_figures(context: ChartContext, by: str, slug: str) -> Iterator[Figure]:
    """Yield the figures of the strata of `by`, whose names end in `slug`.

    Ordered strata get a line chart instead of an interval plot, and a box plot only for few levels.
    """
    is_ordered = by in context.outcome.ordered_strata
    if is_ordered:
        yield trend_charts.build_trend_figure(context, by, slug)
    else:
        yield group_charts.build_group_interval_figure(context, by, slug)
    level_count = context.formatter.get_estimates("stratum", by=by)["level"].n_unique()
    if not is_ordered or level_count <= MAX_CHART_GROUPS:
        yield group_charts.build_group_box_figure(context, by, slug)


def _make_unique_slugs(names: Sequence[str]) -> dict[str, str]:
    """Map each of the distinct `names` to a slug that is valid in a file name.

    An empty or duplicate slug gets the 1-based index of its name as a suffix.
    """
    slugs = [
        re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:_MAX_SLUG_LENGTH] for name in names
    ]
    return {
        name: slug if slug and slugs.count(slug) == 1 else f"{slug}_{number}"
        for number, (name, slug) in enumerate(zip(names, slugs, strict=True), 1)
    }
