"""The completeness rule: a gate passes only if it tested all data that the options select.

Untested data are an omission, which fails the gate unless the user allowed that omission:

| Omission                                    | Allowed by                          |
| ------------------------------------------- | ----------------------------------- |
| Unscored observations                       | A rule on counts.unscored           |
| Records or subjects with an undefined value | --allow undefined-metrics           |
| A model with no rows for the outcome        | --allow missing-models              |
| A baseline computed from other data         | --allow different-baseline          |
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from prederr.formatting import format_count, format_list, join_with_and, quote_value
from prederr.outcome_statistics import OutcomeStatistics
from prederr.record_counts import UnscoredCount
from prederr.rule_info import Rule, Threshold
lazy from prederr.evaluation.baseline import BaselineOutcome
lazy from prederr.evaluation.baseline_comparison import BaselineDifference
lazy from prederr.evaluation.rule_values import GROUP_KEYS

DEFAULT_RULE = Rule("counts.unscored <= 0", "<=", Threshold(0), scope="counts", column="unscored")
_UNSCORED_DESCRIPTIONS = {
    "unpredicted": "with no valid prediction",
    "censored_prediction": "with a censored prediction that hides a large error",
    "censored_observation": "censored, with a prediction that is missing or far from the limit",
    "missing_subject": "with no subject",
    "missing_outcome": "with no outcome",
    "missing_reference": "excluded for all models because the reference has no prediction",
}
_ALLOWANCES = {
    "totals": "rows that look like totals",
    "missing-codes": "values that look like missing-value codes",
    "repeats": "repeated observations",
    "dependence": "intervals that treat dependent records as independent",
    "undefined-metrics": "records and subjects for which a metric is undefined",
    "missing-models": "models with no rows for an outcome",
    "different-baseline": "a baseline computed from other data",
}

# A class evaluates its field annotations, but not these aliases, so the imports stay lazy.
type _OptionalBaseline = BaselineOutcome | None
type _BaselineDifferences = Sequence[BaselineDifference]


class GateInputs(NamedTuple):
    """The statistics, rules and baseline from which the gates of one outcome are evaluated."""

    statistics: OutcomeStatistics
    rules: Sequence[Rule]
    # Whether the run has a rule for any outcome.
    has_gates: bool
    # The models of other outcomes that have no rows for this one.
    missing_models: Sequence[str]
    baseline: _OptionalBaseline
    baseline_differences: _BaselineDifferences


def exempt_missing_reference(
    statistics: OutcomeStatistics, all_rules: Sequence[Rule]
) -> OutcomeStatistics:
    """Mark the records that the reference lacks as exempt, if no rule could have used them.

    That is so if every metric rule among `all_rules` compares with the reference.
    """
    if {rule.threshold.relative_to for rule in all_rules if rule.tests_metric} != {"reference"}:
        return statistics
    unscored = tuple(
        count._replace(is_exempt=count.reason == "missing_reference")
        for count in statistics.record_counts.unscored
    )
    return replace(statistics, record_counts=replace(statistics.record_counts, unscored=unscored))


def _is_allowance(rule: Rule) -> bool:
    """Return whether `rule` sets a maximum for counts.unscored or counts.unpredicted."""
    return rule.column in ("unscored", "unpredicted") and rule.comparison in ("<", "<=", "==")


def _select_unscored(statistics: OutcomeStatistics, count_name: str) -> list[UnscoredCount]:
    """Return the parts of counts.`count_name`, which is "unscored" or "unpredicted"."""
    return [
        count
        for count in statistics.record_counts.unscored
        if not count.is_exempt and count_name in ("unscored", count.reason)
    ]


def _get_excluded_count(statistics: OutcomeStatistics, reason: str) -> int | None:
    """Return the number of rows excluded for `reason`, or None if that reason does not apply."""
    exclusions = statistics.record_counts.exclusions
    return next((item.row_count for item in exclusions if item.reason == reason), None)


def _describe_unscored(reason: str, observation_count: int) -> str:
    """Return a phrase such as "2 observations with no subject" for the unscored `reason`."""
    return f"{format_count(observation_count, 'observation')} {_UNSCORED_DESCRIPTIONS[reason]}"


def list_unscored_by_model(inputs: GateInputs) -> list[tuple[str, int, str]]:
    """Return (model, count, explanation) for each model that fails `DEFAULT_RULE`.

    A rule on counts.unscored replaces the default, and one on counts.unpredicted replaces it for
    missing predictions. Observations that no model is responsible for count against every model.
    """
    statistics = inputs.statistics
    tested_counts = {rule.column for rule in inputs.rules if _is_allowance(rule)}
    if not inputs.has_gates or "unscored" in tested_counts:
        return []
    tested_models = [model for model in statistics.models if model != statistics.options.reference]
    counts_by_model: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for count in _select_unscored(statistics, "unscored"):
        if count.reason not in tested_counts:
            shared = dict.fromkeys(tested_models or statistics.models, count.observation_count)
            for model, observation_count in (count.counts_by_model or shared).items():
                counts_by_model[model][count.reason] = observation_count

    hint = f"to allow this, add the rule 'counts.unscored <= {statistics.counts['unscored']}'"
    if statistics.name is not None:
        hint += " for this outcome, or a percentage for all outcomes"
    if _get_excluded_count(statistics, "after_forecasts"):
        time = quote_value(statistics.record_counts.column_names.time)
        hint += f"; if the backtest ends before the data, limit {time} with --where"
    return [
        (
            model,
            sum(counts.values()),
            f"{join_with_and([_describe_unscored(*item) for item in counts.items()])}; {hint}",
        )
        for model, counts in counts_by_model.items()
    ]


def add_percentage_thresholds(
    rule: Rule, rows: pl.DataFrame, statistics: OutcomeStatistics
) -> pl.DataFrame:
    """Return `rows` with the `limit` of a percentage rule, plus rows for the weight if weighted.

    The percentage is of the observations that are used or unscored.
    """
    record_counts = statistics.record_counts
    proportion = rule.threshold.constant / 100
    rows = rows.with_columns(limit=pl.lit(proportion * record_counts.usable_count))
    if not statistics.options.weight:
        return rows
    weight = sum(count.weight for count in _select_unscored(statistics, rule.column))
    weight_rows = rows.with_columns(
        where=pl.lit("overall, by weight"),
        tested=pl.lit(weight, pl.Float64).fill_nan(None),
        limit=pl.lit(proportion * record_counts.usable_weight).fill_nan(None),
    )
    if math.isnan(record_counts.usable_weight):
        note = "an unscored observation has no valid weight; allow a count instead of a percentage"
        weight_rows = weight_rows.with_columns(omission=pl.lit(note))
    return pl.concat([rows, weight_rows])


def list_missing_models(rule: Rule, inputs: GateInputs) -> list[tuple[str, str]]:
    """Return (model, explanation) for each model that `rule` could not test for lack of rows."""
    options = inputs.statistics.options
    if rule.scope == "counts" or "missing-models" in options.allow:
        return []
    note = "the model has no rows for this outcome; to allow this, add --allow missing-models"
    return [(model, note) for model in inputs.missing_models if model != options.reference]


def add_omissions(rule: Rule, rows: pl.DataFrame, inputs: GateInputs) -> pl.DataFrame:
    """Return `rows`, the values of `rule`, with a column `omission`: why a row cannot pass."""
    omissions = [pl.lit(None, pl.String)]
    if rule.tests_metric:
        omissions += _describe_undefined_values(rule, inputs.statistics)
    if rule.threshold.relative_to == "baseline":
        omissions += _describe_other_baseline(rule, inputs)
    rows = rows.with_columns(omission=pl.coalesce(omissions))
    if rule.threshold.relative_to == "reference":
        rows = _add_reference_omissions(rule, rows, inputs.statistics.reference)
    if rule.scope == "counts" and (parts := _select_unscored(inputs.statistics, rule.column)):
        descriptions = [_describe_with_models(count) for count in parts]
        rows = rows.with_columns(note=pl.lit(join_with_and(descriptions)))
    return rows


def _add_reference_omissions(rule: Rule, rows: pl.DataFrame, reference: str | None) -> pl.DataFrame:
    """Copy each `omission` of `reference` to the other `rows` of its group, as their threshold."""
    omission = pl.col("omission").filter(pl.col("model").eq_missing(reference)).first()
    if group_keys := GROUP_KEYS.get(rule.scope):
        omission = omission.over(group_keys)
    return rows.with_columns(omission=pl.coalesce("omission", "for the reference, " + omission))


def _describe_with_models(count: UnscoredCount) -> str:
    """Describe `count`, and name the models that are responsible for it."""
    models = [f"{quote_value(model)}: {size:,}" for model, size in count.counts_by_model.items()]
    description = _describe_unscored(count.reason, count.observation_count)
    return f"{description} ({format_list(models, 4)})" if models else description


def _describe_undefined_values(rule: Rule, statistics: OutcomeStatistics) -> Iterator[pl.Expr]:
    """Yield, for the rows of `rule`, each way in which its metric can skip records or subjects."""
    metric = rule.metric
    assert metric
    counts = _get_undefined_counts(rule, statistics)

    def describe_count(name: str, noun: str, ending: str) -> pl.Expr:
        count = counts[name].cast(pl.Int64)
        nouns = pl.when(count == 1).then(pl.lit(noun)).otherwise(pl.lit(f"{noun}s"))
        start = pl.lit(f"{metric.label} is undefined for")
        return pl.when(count > 0).then(pl.format("{} {} {}{}", start, count, nouns, pl.lit(ending)))

    yield describe_count("by_prediction", "record", " because of the predicted value")
    if "undefined-metrics" not in statistics.options.allow:
        ending = "; to allow this, add --allow undefined-metrics"
        yield describe_count("records", "record", ending)
        yield describe_count("subjects", "subject", ending)


def _get_undefined_counts(rule: Rule, statistics: OutcomeStatistics) -> dict[str, pl.Expr]:
    """Return expressions over the rows of `rule` that count where its metric is undefined.

    The keys are `records`, `by_prediction` (a subset of those records) and `subjects`.
    """
    metric = rule.metric
    assert metric
    if rule.scope == "subject":
        by_prediction = statistics.undefined_counts_by_subject.get(metric.name, 0)
        defined_count = pl.col(f"{metric.name}_n" if metric.has_count else "n")
        return {
            "records": pl.col("n") - defined_count,
            "by_prediction": pl.lit(by_prediction),
            "subjects": pl.lit(0),
        }
    counts = {
        "records": pl.col("n") - pl.col("defined_count"),
        "by_prediction": pl.col("undefined_count"),
        "subjects": pl.col("undefined_subject_count"),
    }
    if rule.scope != "spread":
        return counts
    overall = statistics.estimates.filter(scope="overall", weighting="subject", metric=metric.name)
    return {
        name: pl.col("model").replace_strict(overall["model"], overall.select(count).to_series())
        for name, count in counts.items()
    }


def _describe_other_baseline(rule: Rule, inputs: GateInputs) -> Iterator[pl.Expr]:
    """Yield the differences of the baseline that invalidate `rule`, unless they are allowed."""
    differences = [
        difference.description
        for difference in inputs.baseline_differences
        if difference.invalidates(rule)
    ]
    if differences and "different-baseline" not in inputs.statistics.options.allow:
        yield pl.lit(
            f"the baseline has {join_with_and(differences)}; to compare with it anyway, add"
            " --allow different-baseline"
        )


def describe_allowances(inputs: GateInputs) -> Iterator[str]:
    """Yield a sentence for each omission or disabled check that is allowed for one outcome."""
    statistics = inputs.statistics
    record_counts = statistics.record_counts
    for rule in inputs.rules:
        if _is_allowance(rule):
            count = statistics.counts[rule.column]
            state = "unscored" if rule.column == "unscored" else "without a valid prediction"
            yield (
                f"{count:,} of {format_count(record_counts.usable_count, 'observation')}"
                f" {'is' if count == 1 else 'are'} {state} (allowance: {rule.text})."
            )
    for exempt in record_counts.unscored:
        if exempt.is_exempt and exempt.observation_count:
            yield (
                f"{_describe_unscored(exempt.reason, exempt.observation_count)}; this is allowed,"
                " since every metric rule compares with the reference."
            )
    if (training_count := _get_excluded_count(statistics, "training_period")) is not None:
        rows = format_count(training_count, "row")
        yield (
            f"The predictions define the backtest: no gate tests the {rows} before the first"
            " forecast time, or detects an origin that every model omits for an observation with"
            " other forecasts."
        )
    for name in dict.fromkeys(statistics.options.allow):
        yield f"--allow {name} accepts {_ALLOWANCES[name]}."
