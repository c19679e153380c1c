"""Compare a run with its baseline, and detect baselines that are not comparable."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from prederr.errors import PrederrError, format_flag
from prederr.evaluation.baseline import Baseline, BaselineOutcome
from prederr.evaluation.plan import OutcomePlan
from prederr.formatting import format_list, quote_value
from prederr.outcome_statistics import OutcomeStatistics
from prederr.readers.base import casefold_name
from prederr.result import BaselineComparison
from prederr.rule_info import Rule
from prederr.stats.agreement_metrics import parse_variance_ratio
from prederr.stats.metrics import HISTORY_METRICS, PREDICTION_INTERVAL_METRICS
lazy from prederr.evaluation.rule_parser import is_same_grouping, strip_quotes
lazy from prederr.evaluation.rule_values import ResultTables

_COMPARED_COLUMNS = ("value", "n")
# Allows for the same history in 32-bit and 64-bit floats.
_SCALE_TOLERANCE = 1e-5
_SAME_OPTION_HINT = "Use the same value in both runs."
# Metrics that depend on more than the records: the history, the interval columns, the ranges.
_SCALED_METRICS = {metric.name for metric in HISTORY_METRICS}
_INTERVAL_METRICS = {metric.name for metric in PREDICTION_INTERVAL_METRICS}
_RANGE_METRICS = {"range_agreement", "kappa"}


class BaselineDifference(NamedTuple):
    """One way in which a baseline's data differ from those of the current run."""

    # A phrase that completes "The baseline has ...".
    description: str
    # Whether a comparison of a rule's values with the baseline is affected by it.
    invalidates: Callable[[Rule], bool] = lambda rule: True


def validate_baseline(baseline: Baseline, outcome: str | None, plan: OutcomePlan) -> None:
    """Raise `PrederrError` if the values of `outcome` mean something else in `baseline`.

    That is so if it has other units, sign, scale, weighting or metric parameters, or if it lacks
    a value that a rule of `plan` needs.
    """
    options = plan.options
    previous = baseline.find_outcome(outcome, options)
    if previous is None:
        return
    settings = previous.settings
    shared = [metric for metric in plan.selection.metrics if metric.name in previous.metrics]
    required: dict[str, object] = {
        "units": options.unit_label,
        "sign": options.sign,
        "scale": options.scale,
    }
    if any(metric.uses_percent_error for metric in shared):
        required["relative_to"] = options.relative_to
    if any(metric.name in _SCALED_METRICS for metric in shared):
        required["season"] = options.season
    if any(metric.family == "error_grid" for metric in shared):
        required["error_grid"] = options.error_grid
    for option, value in required.items():
        if (stored := settings.get(option)) != value:
            message = (
                f"The baseline has {format_flag(option)} {quote_value(stored)}, and this run has"
                f" {quote_value(value)}."
            )
            raise PrederrError(message, _SAME_OPTION_HINT, baseline.name, "baseline")
    if bool(settings.get("weight")) != bool(options.weight):
        message = "Only one of the baseline and this run has --weight."
        raise PrederrError(message, _SAME_OPTION_HINT, baseline.name, "baseline")
    if any(metric.family == "deming" for metric in shared):
        stored_ratio = parse_variance_ratio(_to_list(settings.get("metric")))
        if stored_ratio != parse_variance_ratio(options.metric):
            message = "The baseline and this run have different values of λ in --metric deming:λ."
            raise PrederrError(message, _SAME_OPTION_HINT, baseline.name, "baseline")

    interval_settings = (settings["confidence"], settings.get("interval_method", "jackknife"))
    has_same_intervals = interval_settings == (options.confidence, options.interval_method)
    for rule in plan.rules:
        if rule.threshold.relative_to != "baseline" or not rule.metric:
            continue
        lacks_interval = rule.column in ("low", "high") and not has_same_intervals
        if lacks_interval or rule.metric.name not in previous.metrics:
            message = f"The rule {quote_value(rule.text)} needs a value that the baseline lacks."
            hint = (
                "Create the baseline again with the same --metric, --within, --confidence and"
                " --interval-method."
            )
            raise PrederrError(message, hint, baseline.name, "baseline")


def compare_with_baseline(
    baseline: Baseline, statistics: OutcomeStatistics, differences: Sequence[BaselineDifference]
) -> BaselineComparison:
    """Join `statistics` with its outcome in `baseline`, whose data have these `differences`."""
    previous = baseline.find_outcome(statistics.name, statistics.options)
    descriptions = [difference.description for difference in differences]
    if previous is None:
        null_columns = {
            f"baseline_{column}": pl.lit(None, pl.Float64) for column in _COMPARED_COLUMNS
        }
        return BaselineComparison(
            name=baseline.name,
            record_count=None,
            matched_models=dict.fromkeys(statistics.models),
            has_same_ranges=False,
            differences=descriptions,
            has_same_observations=False,
            estimates=statistics.estimates.with_columns(**null_columns),
        )
    return BaselineComparison(
        name=baseline.name,
        record_count=previous.estimates["n"][0],
        matched_models=previous.match_models(statistics.models),
        has_same_ranges=previous.has_same_ranges(statistics),
        differences=descriptions,
        has_same_observations=previous.settings.get("digest") == statistics.digest,
        estimates=_join_estimates(statistics, previous),
    )


def _join_estimates(statistics: OutcomeStatistics, previous: BaselineOutcome) -> pl.DataFrame:
    """Return the estimates of `statistics` with those of `previous` as `baseline_*` columns.

    Ranges are joined by index, and strata by level.
    """
    group = pl.when(scope="range").then(pl.col("group_index").cast(pl.String)).otherwise("level")
    keys = ["baseline_model", "scope", "by", "group", "weighting", "metric"]
    previous_rows = previous.estimates.with_columns(baseline_model="model", group=group)
    if not previous.has_same_ranges(statistics):
        previous_rows = previous_rows.filter(pl.col("scope") != "range")
    previous_rows = previous_rows.select(
        *keys, pl.col(_COMPARED_COLUMNS).name.prefix("baseline_")
    ).unique(keys, keep="first")
    matches = previous.match_models(statistics.models)
    baseline_model = pl.col("model").replace_strict(matches, return_dtype=pl.String)
    current = statistics.estimates.with_columns(baseline_model=baseline_model, group=group)
    joined = current.join(previous_rows, keys, "left", nulls_equal=True, maintain_order="left")
    return joined.drop("baseline_model", "group")


def find_run_differences(
    baseline: Baseline, outcomes: Sequence[OutcomeStatistics]
) -> Iterator[BaselineDifference]:
    """Yield the differences of `baseline` that affect all `outcomes` of a run."""
    matched = [baseline.find_outcome(outcome.name, outcome.options) for outcome in outcomes]
    unmatched = [
        quote_value(name or previous.settings["observed"])
        for name, previous in baseline.outcomes.items()
        if not any(previous is match for match in matched)
    ]
    if unmatched:
        yield BaselineDifference(f"outcomes that this run lacks ({format_list(unmatched, 4)})")


def find_outcome_differences(
    previous: BaselineOutcome | None, statistics: OutcomeStatistics
) -> Iterator[BaselineDifference]:
    """Yield each way in which the data of `previous` and `statistics` differ."""
    if previous is None:
        yield BaselineDifference("no such outcome")
        return
    settings, options = previous.settings, statistics.options
    column_names = statistics.record_counts.column_names
    if _has_other_records(previous, statistics):
        yield BaselineDifference("other records")
    else:
        yield from _find_other_strata(previous, statistics)
    has_digest = "digest" in settings
    previous_sizes, sizes = (
        set(tables.subjects.select("subject", "n").rows()) for tables in (previous, statistics)
    )
    if previous_sizes != sizes:
        both_have_subjects = statistics.has_subjects and not previous.subjects.is_empty()
        yield BaselineDifference(
            "other subjects", lambda rule: both_have_subjects or rule.needs_subjects
        )
    missing_models = [
        quote_value(name) for name in previous.models if name not in statistics.models
    ]
    if missing_models and len(previous.models) > 1:
        yield BaselineDifference(f"models that this run lacks ({format_list(missing_models, 4)})")

    # Equal digests prove that other filters or column names selected the same observations.
    if _normalize_conditions(settings.get("where")) != _normalize_conditions(options.where):
        yield BaselineDifference("other filters", lambda rule: not has_digest)
    for role in ("observed", "subject", "weight"):
        if not _is_same_column(settings.get(role), getattr(column_names, role)):
            yield BaselineDifference(f"another {role} column", lambda rule: not has_digest)

    shared = {metric.name for metric in statistics.metrics} & set(previous.metrics)
    if shared & _INTERVAL_METRICS and not _is_same_column(
        settings.get("prediction_interval"), options.prediction_interval
    ):
        description = "other columns for the prediction intervals"
        yield BaselineDifference(description, _tests_metric_in(_INTERVAL_METRICS))
    if "divergence" in shared and not _is_same_column(settings.get("time"), options.time):
        yield BaselineDifference("another time column", _tests_metric_in({"divergence"}))
    if shared & _SCALED_METRICS and _has_other_scales(previous, statistics):
        yield BaselineDifference("another history", _tests_metric_in(_SCALED_METRICS))
    if shared & _RANGE_METRICS and not previous.has_same_ranges(statistics):
        yield BaselineDifference("other ranges", _tests_metric_in(_RANGE_METRICS))


def _find_other_strata(
    previous: BaselineOutcome, statistics: OutcomeStatistics
) -> Iterator[BaselineDifference]:
    """Yield a difference for each --by whose levels or their sizes are not those in `previous`."""
    previous_sizes = _get_stratum_sizes(previous.estimates)
    for by, sizes in _get_stratum_sizes(statistics.estimates).items():
        matches = [other for name, other in previous_sizes.items() if is_same_grouping(name, by)]
        if matches and sizes not in matches:
            description = f"other strata of {quote_value(by)}"
            yield BaselineDifference(description, partial(_tests_strata_of, by))


def _get_stratum_sizes(estimates: pl.DataFrame) -> dict[str, set[tuple[str | None, int]]]:
    """Return the (level, record count) of each non-empty stratum in `estimates`, by --by."""
    strata = estimates.filter(pl.col("n") > 0, scope="stratum").select("by", "level", "n").unique()
    sizes = strata.sort("by").rows_by_key("by")
    return {by: set(rows) for by, rows in sizes.items()}


def _tests_strata_of(by: str, rule: Rule) -> bool:
    """Return whether `rule` tests one or all of the strata of the --by called `by`."""
    tested_by = rule.by or strip_quotes((rule.group or by).partition("=")[0])
    return rule.scope == "stratum" and is_same_grouping(tested_by, by)


def _tests_metric_in(names: Collection[str]) -> Callable[[Rule], bool]:
    """Return a predicate for the rules that test one of the metrics `names`."""
    return lambda rule: rule.metric is not None and rule.metric.name in names


def _is_same_column(first: Any, second: Any) -> bool:
    """Return whether two settings name the same columns, ignoring case."""
    return list(map(casefold_name, _to_list(first))) == list(map(casefold_name, _to_list(second)))


def _has_other_records(previous: BaselineOutcome, statistics: OutcomeStatistics) -> bool:
    """Return whether `previous` was computed from other observations than `statistics`."""
    if previous.estimates["n"][0] != statistics.record_counts.record_count:
        return True
    if digest := previous.settings.get("digest"):
        return bool(digest != statistics.digest)
    # A 0.1.0 result has no digest: compare its largest errors and range sizes instead.
    sample = statistics.sample["observed"].to_numpy()
    are_all_present = all(
        np.isclose(sample, value, 1e-6, 0).any() for value in previous.largest_error_observations
    )
    if len(sample) == statistics.record_counts.record_count and not are_all_present:
        return True
    if not previous.settings["range_by"] == statistics.options.range_by == "observed":
        return False
    if previous.has_same_ranges(statistics):
        return _get_range_sizes(previous.estimates) != _get_range_sizes(statistics.estimates)
    return (
        not statistics.options.cuts
        and previous.settings.get("quantiles") == statistics.options.range_count
    )


def _has_other_scales(previous: BaselineOutcome, statistics: OutcomeStatistics) -> bool:
    """Return whether --history gave any subject another scale in `previous` than in `statistics`.

    The scales are not stored, but within a subject they are MAE / MASE and RMSE / RMSSE.
    """

    def compute_scales(tables: ResultTables) -> pl.DataFrame:
        rows = tables.subjects
        if rows.is_empty():
            overall = tables.estimates.filter(scope="overall", weighting="record")
            rows = overall.pivot("metric", index="model", values="value")
            rows = rows.with_columns(subject=pl.lit(""))
        scales = [pl.col("mae") / pl.col("mase"), pl.col("rmse") / pl.col("rmsse")]
        return rows.group_by(pl.col("subject").cast(pl.String)).agg(
            scale.fill_nan(None).max() for scale in scales
        )

    scales = compute_scales(previous).join(compute_scales(statistics), "subject")
    return not all(
        scales[name].is_close(scales[f"{name}_right"], rel_tol=_SCALE_TOLERANCE).all()
        for name in ("mae", "rmse")
    )


def _get_range_sizes(estimates: pl.DataFrame) -> set[tuple[int, int]]:
    """Return the (index, record count) of each range in `estimates`."""
    return set(estimates.filter(scope="range").select("group_index", "n").unique().rows())


def _normalize_conditions(where: Any) -> set[str]:
    """Return the conditions of the setting `where`, without whitespace."""
    return {"".join(condition.split()) for condition in _to_list(where)}


def _to_list(value: Any) -> list[str]:
    """Return a setting, which may be None, a scalar or a sequence, as a list of strings."""
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value]) if item]
