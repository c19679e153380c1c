"""Complete the models' scores with the method comparison results and the classical intervals."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from prederr.agreement_statistics import AgreementStatistics, FittedLine
from prederr.arrays import FloatArray
from prederr.config.options import Options
from prederr.dataset.outcome_dataset import OutcomeDataset
from prederr.errors import PrederrError
from prederr.metric_info import SignConvention
from prederr.parsing.scales import convert_scale
from prederr.stats.agreement_metrics import DEMING_INTERVAL, uses_classical
from prederr.stats.confidence_intervals import IntervalName
from prederr.stats.error_columns import ErrorColumns
from prederr.stats.estimation import Estimate
from prederr.stats.metric import Metric
from prederr.stats.scoring import GroupingScores, ModelScores
lazy from prederr.stats import passing_bablok
lazy from prederr.stats.classical_intervals import apply_classical_limits
lazy from prederr.stats.range_agreement import RangeCounts

_DECISION_LEVEL_SCHEMA = {
    **dict.fromkeys(("model", "method"), pl.String()),
    **dict.fromkeys(("level", "bias", "low", "high"), pl.Float64()),
}
_CONFUSION_SCHEMA = {
    **dict.fromkeys(("model", "observed_range", "predicted_range"), pl.String()),
    "n": pl.Int64(),
    "weight": pl.Float64(),
}


class _LineEstimates(NamedTuple):
    """One regression of one model."""

    slope: Estimate
    intercept: Estimate
    # For each decision level, the height of the line and its two limits, on --scale.
    heights: Sequence[tuple[float, float, float]]


class _AgreementTables:
    """Collects the `AgreementStatistics` of all models."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._levels = np.array(sorted({cut.edge for cut in options.cuts or ()}))
        # The decision levels on --scale.
        self.scaled_levels = convert_scale(self._levels, "linear", options.scale)
        self._fitted_lines: list[FittedLine] = []
        self._level_rows: list[tuple[object, ...]] = []
        self._confusion_rows: list[tuple[object, ...]] = []

    def add_line(self, model: str, method: str, line: _LineEstimates) -> None:
        """Add `line`, which was evaluated at `scaled_levels`, and its bias at each level."""
        slope, intercept = float(line.slope.value[0]), float(line.intercept.value[0])
        if not np.isnan(slope):
            self._fitted_lines.append(
                FittedLine(model=model, method=method, slope=slope, intercept=intercept)
            )
        biases = _compute_biases(self._options, self.scaled_levels, line.heights)
        self._level_rows += [(model, method, *row) for row in np.c_[self._levels, biases].tolist()]

    def add_confusion(self, model: str, cells: Iterable[tuple[object, ...]]) -> None:
        """Add `cells`, the result of `RangeCounts.list_cells` for `model`."""
        self._confusion_rows += [(model, *cell) for cell in cells]

    def to_statistics(self) -> AgreementStatistics:
        levels = pl.DataFrame(self._level_rows, _DECISION_LEVEL_SCHEMA, orient="row").fill_nan(None)
        confusion = pl.DataFrame(self._confusion_rows, _CONFUSION_SCHEMA, orient="row")
        return AgreementStatistics(
            fitted_lines=self._fitted_lines,
            decision_levels=levels if self._options.confidence else levels.drop("low", "high"),
            confusion=confusion if self._options.weight else confusion.drop("weight"),
        )


def complete_scores(
    dataset: OutcomeDataset, metrics: Sequence[Metric], model_scores: Iterable[ModelScores]
) -> tuple[dict[str, ModelScores], AgreementStatistics]:
    """Return `model_scores` by model name, and the tables of method comparison.

    The scores gain the estimates of `metrics` that are not functions of sums, and any classical
    limits. The record limit is checked before `model_scores`, which may be lazy, is consumed.
    """
    options = dataset.options
    requested = {metric.selection_name for metric in metrics}
    if "passing_bablok" in requested:
        _validate_record_count(dataset)
    tables = _AgreementTables(options)
    completed_scores = {}
    for model_index, scores in enumerate(model_scores):
        model = dataset.record_counts.models[model_index]
        overall, ranges, *strata = scores.groupings
        is_independent = (
            not dataset.subjects or overall.subject_counts[0] == dataset.record_counts.record_count
        )
        estimates = dict(overall.estimates)
        if "passing_bablok" in requested:
            confidence = options.confidence if is_independent else None
            line = _estimate_passing_bablok(dataset, model_index, tables.scaled_levels, confidence)
            estimates["record", "pb_slope"] = line.slope
            estimates["record", "pb_intercept"] = line.intercept
            tables.add_line(model, "passing_bablok", line)
        if "deming" in requested:
            tables.add_line(model, "deming", _estimate_deming(overall, tables.scaled_levels))
        if "range_agreement" in requested:
            counts = RangeCounts.from_dataset(dataset, model_index)
            tables.add_confusion(model, counts.list_cells(ranges.grouping.levels))
            if "kappa" in requested:
                agreement = estimates["record", "range_agreement"]
                estimates["record", "kappa"] = counts.estimate_kappa(agreement)

        groupings = [replace(overall, estimates=estimates), ranges, *strata]
        if uses_classical(options):
            groupings = [
                _replace_limits(item, metrics, options, is_independent) for item in groupings
            ]
        completed_scores[model] = replace(scores, groupings=groupings)
    return completed_scores, tables.to_statistics()


def list_interval_methods(overall: GroupingScores) -> Mapping[tuple[str, str], str]:
    """Return `OutcomeStatistics.interval_methods` from any one model's `overall` scores."""
    return {
        key: estimate.interval_name.value
        for key, estimate in overall.estimates.items()
        if estimate.limits
    }


def _validate_record_count(dataset: OutcomeDataset) -> None:
    """Raise `PrederrError` if `dataset` has too many records for Passing–Bablok regression."""
    record_count = dataset.record_counts.record_count
    if record_count > passing_bablok.MAX_RECORDS:
        message = (
            f"Passing–Bablok regression is limited to {passing_bablok.MAX_RECORDS:,} records,"
            f" but there are {record_count:,}."
        )
        hint = "Use --metric deming, which has no limit, or select fewer records with --where."
        raise PrederrError(message, hint, option="metric")


def _estimate_passing_bablok(
    dataset: OutcomeDataset, model_index: int, levels: FloatArray, confidence: float | None
) -> _LineEstimates:
    """Fit the line of the model at `model_index`, and evaluate it at `levels`, on --scale."""
    options = dataset.options
    batch = dataset.store.take_records(np.arange(dataset.record_counts.record_count))
    columns = ErrorColumns(dataset, batch, model_index)
    if options.scale == "linear":
        sum_ranks = passing_bablok.rank_sums(
            columns.observed, columns.predicted, is_logarithmic=False
        )
    else:
        # Logarithms are not exact decimals, so ties are found in the values of the file.
        is_logarithmic = options.input_scale == "linear"
        predicted = batch.predicted[model_index]
        sum_ranks = passing_bablok.rank_sums(batch.observed, predicted, is_logarithmic)
    fit = passing_bablok.fit_passing_bablok(
        columns.scaled_observed, columns.scaled_predicted, sum_ranks, confidence
    )

    def make_estimate(value: float, limits: tuple[float, float]) -> Estimate:
        low, high = (np.array([limit + 0.0]) for limit in limits)
        return Estimate(
            np.array([value + 0.0]),
            (low, high) if confidence else None,
            interval_name=IntervalName.PASSING_BABLOK,
        )

    return _LineEstimates(
        make_estimate(fit.slope, fit.slope_limits),
        make_estimate(fit.predict_value(0), fit.compute_intercept_limits()),
        [(fit.predict_value(level), *fit.compute_value_limits(level)) for level in levels],
    )


def _estimate_deming(overall: GroupingScores, levels: FloatArray) -> _LineEstimates:
    """Return the Deming line in `overall`, evaluated at `levels` with jackknife limits."""
    slope = overall.estimates["record", "deming_slope"]
    intercept = overall.estimates["record", "deming_intercept"]
    heights = []
    for level in levels:
        height = intercept.value + slope.value * level
        low = high = np.full(1, np.nan)
        if slope.jackknife:
            assert slope.leave_one_out is not None and intercept.leave_one_out is not None
            leave_one_out = intercept.leave_one_out + slope.leave_one_out * level
            skew = DEMING_INTERVAL.record_skew
            low, high = slope.jackknife.compute_limits(height, leave_one_out, None, skew)
        heights.append((height[0], low[0], high[0]))
    return _LineEstimates(slope, intercept, heights)


def _compute_biases(
    options: Options, levels: FloatArray, heights: Sequence[tuple[float, float, float]]
) -> FloatArray:
    """Return a row (bias, low, high) under --sign for each of `levels` and its line `heights`."""
    sign = SignConvention.from_options(options)
    biases = sign.compute_error(levels[:, np.newaxis], np.reshape(heights, (-1, 3)))
    biases[:, 1:].sort()
    # A cutpoint of 0 has an infinite logarithm.
    return np.where(np.isfinite(biases), biases, np.nan)


def _replace_limits(
    scores: GroupingScores, metrics: Sequence[Metric], options: Options, is_independent: bool
) -> GroupingScores:
    """Return `scores` with classical limits for those of `metrics` that have them."""
    assert options.confidence
    estimates = dict(scores.estimates)
    for metric in metrics:
        key = "record", metric.name
        estimates[key] = apply_classical_limits(
            metric, estimates[key], scores.sums, options.confidence, is_independent
        )
    return replace(scores, estimates=estimates)
