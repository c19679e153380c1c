"""Compare models: paired differences, the ranking, and significance tests of the best model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from prederr.arrays import FloatArray
from prederr.metric_info import RELATIVE_TOLERANCE, PrimaryMetric
from prederr.outcome_statistics import PairwiseTest
from prederr.stats.confidence_intervals import (
    Limits,
    Skew,
    compute_tail_probability,
    compute_wilson_limit,
)
from prederr.stats.estimation import Estimate
from prederr.stats.metric import Metric
from prederr.stats.metric_selection import MetricSelection
from prederr.stats.scoring import Estimates, ModelScores
lazy from prederr.stats.medians import compute_sign_test_p_value

# Each model's overall estimates, by model name.
type OverallEstimates = Mapping[str, Estimates]

_PAIRED_MEDIAN_SKEW = Skew(down=1, up=1)

_COMPARISON_SCHEMA = {
    **dict.fromkeys(("model", "reference", "weighting", "metric"), pl.String()),
    **dict.fromkeys(("difference", "low", "high", "ratio"), pl.Float64()),
}


def compute_paired_limits(
    metric: Metric, weighting: str, left: Estimate, right: Estimate, comparison_count: int = 1
) -> Limits:
    """Return the limits of `left` − `right`, deleting each subject from both estimates at once.

    The confidence level is Bonferroni-adjusted for `comparison_count` comparisons.
    """
    assert left.jackknife and right.jackknife and metric.interval
    assert left.leave_one_out is not None and right.leave_one_out is not None
    jackknife = replace(
        left.jackknife,
        weights=np.maximum(left.jackknife.weights, right.jackknife.weights),
        confidence=100 - (100 - left.jackknife.confidence) / comparison_count,
    )
    difference = left.value - right.value
    leave_one_out = left.leave_one_out - right.leave_one_out
    k = metric.interval.paired_skew if weighting == "record" else 0.0
    skew = Skew(down=np.where(difference < 0, k, 0), up=np.where(difference > 0, k, 0))
    if left.winsorized_leave_one_out is not None and right.winsorized_leave_one_out is not None:
        winsorized = left.winsorized_leave_one_out - right.winsorized_leave_one_out
        standard_error = np.maximum(
            jackknife.compute_standard_error(difference, leave_one_out),
            jackknife.compute_standard_error(difference, winsorized),
        )
        down, up = jackknife.compute_multipliers(_PAIRED_MEDIAN_SKEW)
        return difference - down * standard_error, difference + up * standard_error
    low, high = jackknife.compute_limits(difference, leave_one_out, None, skew)
    if left.effective_record_counts is None or right.effective_record_counts is None:
        return low, high
    # Two proportions can differ on records too rare to occur in the sample, so the margin is at
    # least the upper limit of an observed proportion of 0.
    record_counts = np.minimum(left.effective_record_counts, right.effective_record_counts)
    _, multiplier = jackknife.compute_multipliers(Skew())
    min_margin = 100 * compute_wilson_limit(np.zeros(len(record_counts)), record_counts, multiplier)
    low = np.minimum(low, difference - min_margin)
    high = np.maximum(high, difference + min_margin)
    return np.maximum(low, -100), np.minimum(high, 100)


def build_comparison_table(
    overall: OverallEstimates, reference: str | None, metrics: Sequence[Metric]
) -> pl.DataFrame:
    """Return each other model's difference from `reference` and, for magnitudes, its ratio to it.

    There is one row per model, weighting and metric; none if `reference` is None.
    """
    rows = []
    for model, estimates in overall.items():
        if reference is None or model == reference:
            continue
        for weighting in dict.fromkeys(weighting for weighting, _ in estimates):
            for metric in metrics:
                if weighting == "subject" and metric.record_only:
                    continue
                left = estimates[weighting, metric.name]
                right = overall[reference][weighting, metric.name]
                low = high = ratio = np.full(1, np.nan)
                if left.jackknife:
                    low, high = compute_paired_limits(metric, weighting, left, right)
                if metric.kind == "magnitude":
                    ratio = left.value / right.value
                values = map(_to_finite_float, (left.value - right.value, low, high, ratio))
                rows.append((model, reference, weighting, metric.name, *values))
    return pl.DataFrame(rows, schema=_COMPARISON_SCHEMA, orient="row")


def _to_finite_float(array: FloatArray) -> float | None:
    """Return the only element of `array`, or None if it is not finite."""
    return float(array[0]) if np.isfinite(array[0]) else None


def _compute_distances(
    overall: OverallEstimates, primary: PrimaryMetric, weighting: str
) -> dict[str, float]:
    """Return each model's distance from the primary metric's best value; NaN if undefined."""
    metric = primary.metric
    return {
        model: metric.compute_distance(estimates[weighting, metric.name].value[0])
        for model, estimates in overall.items()
    }


def build_ranking_table(overall: OverallEstimates, primary: PrimaryMetric) -> pl.DataFrame:
    """Return the models ordered by the distance of `primary` from its best value.

    Tied models share a rank. A model whose value is undefined comes last and has a null rank.
    """
    distances = _compute_distances(overall, primary, primary.weighting)
    models = sorted(distances, key=lambda model: (np.isnan(distances[model]), distances[model]))
    rows = []
    rank, rank_distance = 0, -np.inf
    for index, model in enumerate(models):
        if distances[model] > rank_distance * (1 + RELATIVE_TOLERANCE):
            rank, rank_distance = index + 1, distances[model]
        estimate = overall[model][primary.weighting, primary.metric.name]
        values = [_to_finite_float(array) for array in (estimate.value, *(estimate.limits or ()))]
        rows.append((None if values[0] is None else rank, model, *values))
    schema = {"rank": pl.Int64(), "model": pl.String()}
    value_names = ("value", "low", "high")[: len(rows[0]) - len(schema)]
    return pl.DataFrame(rows, schema | dict.fromkeys(value_names, pl.Float64()), orient="row")


def find_other_weighting_leader(
    overall: OverallEstimates, ranked_models: Sequence[str], primary: PrimaryMetric
) -> tuple[str, str] | None:
    """Return (weighting, model) if the non-primary weighting ranks another model first."""
    weighting = "subject" if primary.weighting == "record" else "record"
    best_model = ranked_models[0]
    if (weighting, primary.metric.name) not in overall[best_model]:
        return None
    distances = {
        model: np.inf if np.isnan(distance) else distance
        for model, distance in _compute_distances(overall, primary, weighting).items()
    }
    leader = min(ranked_models, key=distances.__getitem__)
    is_better = distances[leader] < distances[best_model] * (1 - RELATIVE_TOLERANCE)
    return (weighting, leader) if is_better else None


def run_pairwise_tests(
    scores: Mapping[str, ModelScores],
    ranking: pl.DataFrame,
    selection: MetricSelection,
    reference: str | None,
) -> list[PairwiseTest]:
    """Test the first model of `ranking` against the second, and against `reference` if given."""
    ranks: dict[str, int] = dict(ranking.drop_nulls("rank").select("model", "rank").rows())
    ranked_models = list(ranks)
    primary = selection.primary
    metric = next(metric for metric in selection.metrics if metric.name == primary.metric.name)
    key = primary.weighting, metric.name
    comparison_count = len(scores) - 1

    def test_against(other_model: str) -> bool | None:
        """Return `PairwiseTest.is_significant` for the best model against `other_model`."""
        best_scores, other_scores = scores[ranked_models[0]], scores[other_model]
        best, other = (item.groupings[0].estimates[key] for item in (best_scores, other_scores))
        if not best.jackknife:
            return None
        if primary.weighting == "median":
            p_value = _run_sign_test(metric, best_scores, other_scores)
            if p_value > compute_tail_probability(best.jackknife.confidence) / comparison_count:
                return False
            if np.isnan(compute_paired_limits(metric, "median", best, other)[0][0]):
                # Without a paired interval, the sign test decides.
                return ranks[other_model] > 1
        return _is_significantly_better(metric, primary.weighting, best, other, comparison_count)

    return [
        PairwiseTest(other_model=model, is_significant=test_against(model))
        for model in ranked_models[1:]
        if model in (ranked_models[1], reference)
    ]


def _run_sign_test(metric: Metric, best: ModelScores, other: ModelScores) -> float:
    """Return the one-sided p-value for `best` having the better `metric` in most subjects.

    Ties are dropped. A subject whose value is defined only for `other` counts against `best`.
    """
    best_distances, other_distances = (
        metric.compute_distance(scores.subject_values[metric.name]) for scores in (best, other)
    )
    is_win = best_distances * (1 + RELATIVE_TOLERANCE) < other_distances
    is_loss = other_distances * (1 + RELATIVE_TOLERANCE) < best_distances
    is_loss |= np.isnan(best_distances) & ~np.isnan(other_distances)
    return compute_sign_test_p_value(int(is_win.sum()), int(is_loss.sum()))


def _is_significantly_better(
    metric: Metric, weighting: str, best: Estimate, other: Estimate, comparison_count: int
) -> bool:
    """Return whether `best` is significantly closer than `other` to the best value of `metric`."""
    other_deviation = metric.compute_deviation(other.value[0])
    other_sign = np.sign(other_deviation)
    # |b| > |a| requires b − a and b + a to have the sign of b. The second condition always holds
    # for a one-sided metric.
    best_signs = (other_sign, -other_sign) if metric.kind == "signed" else (other_sign,)
    left = _to_signed_deviation(metric, other, other_sign)
    for sign in best_signs:
        right = _to_signed_deviation(metric, best, sign)
        low, _ = compute_paired_limits(metric, weighting, left, right, comparison_count)
        if not low[0] > RELATIVE_TOLERANCE * abs(other_deviation):
            return False
    return True


def _to_signed_deviation(metric: Metric, estimate: Estimate, sign: float) -> Estimate:
    """Return `estimate` as `sign` times its deviation from the best value of `metric`."""
    winsorized = estimate.winsorized_leave_one_out
    if winsorized is not None:
        winsorized = sign * metric.compute_deviation(winsorized)
    return replace(
        estimate,
        value=sign * metric.compute_deviation(estimate.value),
        leave_one_out=sign * metric.compute_deviation(estimate.leave_one_out),
        winsorized_leave_one_out=winsorized,
    )
