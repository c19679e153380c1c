"""The metrics of method comparison: regression lines, agreement of ranges and error grid zones."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from prederr.agreement_statistics import REGRESSION_LABELS
from prederr.arrays import FloatArray
from prederr.config.options import Options
from prederr.error_grids import ERROR_GRIDS, ZONES, get_glucose_factor
from prederr.errors import PrederrError
from prederr.formatting import format_exact, quote_value
from prederr.stats import quantities as q
from prederr.stats.confidence_intervals import SYMMETRIC, IntervalMethod, Skew
from prederr.stats.metric import Metric, SumFormula, use_sums
from prederr.stats.proportions import make_proportion_metric
from prederr.stats.sufficient_statistics import (
    AnchoredProduct,
    SufficientStatistics,
    make_variance_term,
)
lazy from prederr.stats.classical_intervals import add_classical_inputs

# The confusion table has a row for each pair of ranges.
_MAX_CONFUSION_RANGES = 100

_make_overall_metric = partial(Metric, record_only=True, overall_only=True)
# For a metric that is not a function of sums. `stats.agreement` computes it from the records.
_FROM_RECORDS = SumFormula((), lambda sums: np.full(len(sums.get_count()), np.nan))


def _make_line_metrics(
    method: str,
    prefix: str,
    statistics: tuple[SumFormula, SumFormula],
    formulas: tuple[str, str],
    title_suffix: str = "",
    **info: Any,
) -> tuple[Metric, Metric]:
    """Return the metrics `prefix`_slope and `prefix`_intercept of the regression `method`.

    `statistics` and `formulas` are in that order. `info` holds further fields of `Metric`.
    """
    label = REGRESSION_LABELS[method]
    make_metric = partial(_make_overall_metric, family=method, kind="signed", **info)
    return (
        make_metric(
            name=f"{prefix}_slope",
            label=f"{label} slope",
            title=f"{label} slope of predicted on observed{title_suffix}",
            formula=formulas[0],
            unit="none",
            best=1,
            statistic=statistics[0],
        ),
        make_metric(
            name=f"{prefix}_intercept",
            label=f"{label} intercept",
            title=f"{label} intercept of predicted on observed{title_suffix}",
            formula=formulas[1],
            unit="error",
            best=0,
            statistic=statistics[1],
        ),
    )


_PASSING_BABLOK_METRICS = _make_line_metrics(
    "passing_bablok",
    "pb",
    (_FROM_RECORDS, _FROM_RECORDS),
    (
        "the pairwise slope K ranks above the median, where K slopes are below −1",
        "median(predicted − slope × observed)",
    ),
    supports_weights=False,
    interval=None,
)

DEMING_INTERVAL = IntervalMethod(record_skew=Skew(down=1, up=1), paired_skew=2)


def _make_deming_metrics(variance_ratio: float) -> tuple[Metric, Metric]:
    """Return the Deming slope and intercept for λ = `variance_ratio`."""
    x, y = q.SCALED_OBSERVED, q.SCALED_PREDICTED

    @use_sums(AnchoredProduct(x, y), make_variance_term(x), make_variance_term(y))
    def compute_slope(sums: SufficientStatistics) -> FloatArray:
        x_squares, y_squares = sums.compute_sum_of_squares(x), sums.compute_sum_of_squares(y)
        products = np.where(x_squares > 0, sums.compute_cross_products(x, y), np.nan)
        difference = y_squares - variance_ratio * x_squares
        root = np.hypot(difference, 2 * math.sqrt(variance_ratio) * products)
        # The two forms are equal. Each avoids cancellation for one sign of the difference.
        return np.where(
            difference > 0,
            (difference + root) / (2 * products),
            2 * variance_ratio * products / (root - difference),
        )

    @use_sums(*compute_slope.inputs, x, y)
    def compute_intercept(sums: SufficientStatistics) -> FloatArray:
        return sums.compute_mean(y) - compute_slope.evaluate(sums) * sums.compute_mean(x)

    return _make_line_metrics(
        "deming",
        "deming",
        (compute_slope, compute_intercept),
        (
            "(d + √(d² + 4λ cov²)) / (2 cov), with d = var(predicted) − λ var(observed)",
            "mean(predicted) − slope × mean(observed)",
        ),
        f", with error variance ratio λ = {format_exact(variance_ratio)}",
        interval=DEMING_INTERVAL,
    )


def parse_variance_ratio(metric_option: Iterable[str]) -> float:
    """Return the λ of deming:λ among the --metric values `metric_option`; 1 by default.

    Raise `PrederrError` if it is not a positive number, or if there are several.
    """
    ratios = set()
    for text in (name.strip().lower() for item in metric_option for name in item.split(",")):
        name, separator, number = text.partition(":")
        if name != "deming":
            continue
        try:
            ratio = float(number) if separator else 1.0
        except ValueError:
            ratio = math.nan
        if not 0 < ratio < math.inf:
            message = f"The λ in {quote_value(text)} is not a positive number."
            hint = (
                "Give the error variance of the predictions divided by that of the observations,"
                " as in deming:2.5."
            )
            raise PrederrError(message, hint, option="metric")
        ratios.add(ratio)
    if len(ratios) > 1:
        message = f"deming is given with λ = {' and '.join(map(format_exact, sorted(ratios)))}."
        raise PrederrError(message, "Give one λ in each run.", option="metric")
    return ratios.pop() if ratios else 1.0


_RANGE_AGREEMENT = make_proportion_metric(
    lambda columns: np.equal(*columns.cut_range_indices),
    "range of predicted = range of observed",
    q.ABSOLUTE_LINEAR_ERROR,
    name="range_agreement",
    label="Range agreement",
    title="records whose prediction is in the observation's range",
    kind="score",
    best=100,
    required_option="cuts",
)
_KAPPA = _make_overall_metric(
    name="kappa",
    label="Kappa",
    title="Cohen's κ of the observed and predicted ranges",
    formula="(range agreement − chance agreement) / (100% − chance agreement)",
    unit="none",
    kind="score",
    best=1,
    required_option="cuts",
    statistic=_FROM_RECORDS,
    interval=SYMMETRIC,
)


def _make_zone_metrics(grid_name: str) -> list[Metric]:
    """Return the percentages of records in each zone, and in A or B, of the grid `grid_name`."""

    def make_metric(zones: str, **info: Any) -> Metric:
        first_index, last_index = ZONES.index(zones[0]), ZONES.index(zones[-1])
        return make_proportion_metric(
            lambda columns: (
                (first_index <= columns.zone_index) & (columns.zone_index <= last_index)
            ),
            f"zone = {' or '.join(zones)}",
            q.ABSOLUTE_PERCENT_ERROR,
            name=f"zone_{zones.lower()}",
            family="error_grid",
            label=f"Zone {'+'.join(zones)}",
            title=f"records in zone {' or '.join(zones)} of the {grid_name}",
            required_option="error_grid",
            **info,
        )

    return [
        make_metric("A", kind="score", best=100),
        make_metric("B", kind="descriptive", best=None),
        *(make_metric(zone, kind="magnitude", best=0) for zone in "CDE"),
        make_metric("AB", kind="score", best=100),
    ]


AGREEMENT_METRICS = (
    *_PASSING_BABLOK_METRICS,
    *_make_deming_metrics(1),
    _RANGE_AGREEMENT,
    _KAPPA,
    *_make_zone_metrics("error grid"),
)


def configure_metrics(metrics: Sequence[Metric], options: Options) -> dict[str, Metric]:
    """Return `metrics` by name, completed and parameterized by the method comparison `options`.

    A line gets both coefficients, kappa gets range_agreement, and --error-grid adds every zone.
    Raise `PrederrError` if `options` are invalid for them.
    """
    expansions = {"passing_bablok": _PASSING_BABLOK_METRICS, "kappa": (_RANGE_AGREEMENT, _KAPPA)}
    zone_metrics = []
    if any(metric.family == "deming" for metric in metrics):
        expansions["deming"] = _make_deming_metrics(parse_variance_ratio(options.metric))
    if options.error_grid:
        # Validate the units. With outcomes, they are known only after the input has been read.
        if not options.has_outcomes:
            get_glucose_factor(options.unit_label)
        zone_metrics = _make_zone_metrics(f"{ERROR_GRIDS[options.error_grid].label} error grid")
    configured = {
        member.name: member
        for metric in metrics
        if metric.family != "error_grid"
        for member in expansions.get(metric.selection_name, [metric])
    }
    if _RANGE_AGREEMENT.name in configured and options.range_count > _MAX_CONFUSION_RANGES:
        message = (
            f"range_agreement and kappa allow at most {_MAX_CONFUSION_RANGES} ranges, but there"
            f" are {options.range_count}."
        )
        raise PrederrError(message, "Give fewer cutpoints.", option="cuts")
    return {
        metric.name: add_classical_inputs(metric) if uses_classical(options) else metric
        for metric in (*configured.values(), *zone_metrics)
    }


def uses_classical(options: Options) -> bool:
    """Return whether `options` request classical intervals, which do not allow case weights."""
    return options.interval_method == "classical" and not options.weight
