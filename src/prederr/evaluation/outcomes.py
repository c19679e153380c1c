"""Evaluate the outcomes of a run, and combine their counts, findings and allowances."""

from collections.abc import Iterable, Sequence

import polars as pl

from prederr.config.options import Options
from prederr.errors import PrederrError
from prederr.evaluation import completeness
from prederr.evaluation.findings import collect_findings
from prederr.evaluation.gates import evaluate_gates, find_one_sided_rules
from prederr.evaluation.plan import OutcomePlan
from prederr.formatting import format_list, quote_value, suggest_closest
from prederr.outcome_statistics import OutcomeStatistics
from prederr.record_counts import Exclusion, Finding, RecordCounts
from prederr.result import OutcomeResult
lazy from prederr.evaluation import baseline_comparison
lazy from prederr.evaluation.baseline import Baseline


def validate_reference(
    options: Options, all_record_counts: Sequence[RecordCounts], plans: Sequence[OutcomePlan]
) -> None:
    """Raise `PrederrError` if the reference is not a model, or is the only model."""
    models = list(dict.fromkeys(model for counts in all_record_counts for model in counts.models))
    if options.reference and options.reference not in models:
        model_names = format_list([quote_value(model) for model in models], 30)
        hint = f"{suggest_closest(options.reference, models)}The models are: {model_names}."
        raise PrederrError(
            f"There is no model {quote_value(options.reference)}.", hint, option="reference"
        )
    is_in_rule = any(
        rule.threshold.relative_to == "reference" for plan in plans for rule in plan.rules
    )
    if (options.reference or is_in_rule) and all(
        len(record_counts.models) == 1 for record_counts in all_record_counts
    ):
        message = "There is only one model, so there is nothing to compare with a reference."
        hint = "Add the other with --predicted, --predictions or --model-column."
        raise PrederrError(message, hint, option="reference" if options.reference else "require")


def evaluate_outcomes(
    all_statistics: Sequence[OutcomeStatistics],
    plans: Sequence[OutcomePlan],
    has_gates: bool,
    baseline: Baseline | None,
) -> list[OutcomeResult]:
    """Return each of `all_statistics` with its gates, baseline comparison and findings.

    `plans` has an entry for each. `has_gates` says whether the options contain any rule.
    """
    all_rules = [rule for plan in plans for rule in plan.rules]
    all_models = dict.fromkeys(model for outcome in all_statistics for model in outcome.models)
    run_differences = (
        [*baseline_comparison.find_run_differences(baseline, all_statistics)] if baseline else []
    )

    results = []
    for statistics, plan in zip(all_statistics, plans, strict=True):
        statistics = completeness.exempt_missing_reference(statistics, all_rules)
        previous = comparison = None
        differences = []
        if baseline:
            previous = baseline.find_outcome(statistics.name, statistics.options)
            differences = [
                *baseline_comparison.find_outcome_differences(previous, statistics),
                *run_differences,
            ]
            comparison = baseline_comparison.compare_with_baseline(
                baseline, statistics, differences
            )
        inputs = completeness.GateInputs(
            statistics=statistics,
            rules=plan.rules,
            has_gates=has_gates,
            missing_models=_find_missing_models(statistics, all_models),
            baseline=previous,
            baseline_differences=differences,
        )
        gates = evaluate_gates(inputs)
        one_sided = [
            Finding("one_sided_rule", text) for text in find_one_sided_rules(inputs, gates)
        ]
        results.append(
            OutcomeResult(
                **vars(statistics),
                gates=gates,
                rules={rule.text: rule for rule in (completeness.DEFAULT_RULE, *plan.rules)},
                baseline=comparison,
                findings=[*one_sided, *collect_findings(statistics, comparison)],
                allowances=list(completeness.describe_allowances(inputs)),
            )
        )
    return results


def _find_missing_models(statistics: OutcomeStatistics, all_models: Iterable[str]) -> list[str]:
    """Return those of `all_models` that have no rows for the outcome of `statistics`.

    A model with rows but no prediction is not missing: its observations are unscored. Outcomes in
    separate columns share their rows, so they have no missing models.
    """
    if not statistics.options.outcome:
        return []
    present = set(statistics.models).union(
        *(count.counts_by_model for count in statistics.record_counts.unscored)
    )
    return [model for model in all_models if model not in present]


def sum_counts(
    outcomes: Sequence[OutcomeResult],
    unassigned: Sequence[Exclusion],
    unmatched_prediction_count: int | None,
) -> dict[str, int | None]:
    """Return the counts of the whole run.

    Rows are summed over `outcomes` and the `unassigned` exclusions. A subject counts once, and as
    excluded only if no outcome uses it. `unmatched_prediction_count` is None without a join.
    """
    counts = outcomes[0].counts
    for name in counts.keys() & {"read", "used", "excluded", "unpredicted", "unscored"}:
        counts[name] = sum(outcome.counts[name] or 0 for outcome in outcomes)
    for name in ("read", "excluded"):
        counts[name] = (counts[name] or 0) + sum(item.row_count for item in unassigned)
    # Every outcome counts the observations that have no outcome.
    for count in outcomes[0].record_counts.unscored:
        if count.reason == "missing_outcome":
            duplicate_count = (len(outcomes) - 1) * count.observation_count
            counts["unscored"] = (counts["unscored"] or 0) - duplicate_count
    if len(outcomes) > 1 and outcomes[0].has_subjects:
        used = pl.concat(outcome.subjects["subject"] for outcome in outcomes).unique()
        excluded = pl.concat(outcome.excluded_subjects["subject"] for outcome in outcomes).unique()
        counts["subjects"] = len(used)
        counts["subjects_excluded"] = len(excluded.filter(~excluded.is_in(used.implode())))
    if unmatched_prediction_count is not None:
        counts["predictions_unmatched"] = unmatched_prediction_count
    return counts


def merge_findings(outcomes: Sequence[OutcomeResult]) -> list[Finding]:
    """Return each distinct finding of `outcomes` once, those of failed outcomes first.

    A message names its outcomes unless it applies to all.
    """
    ordered = sorted(outcomes, key=lambda outcome: outcome.passed)
    prefixes = _label_outcomes([(outcome.name, outcome.findings) for outcome in ordered])
    return [Finding(finding.code, prefix + finding.message) for finding, prefix in prefixes.items()]


def merge_allowances(outcomes: Sequence[OutcomeResult]) -> list[str]:
    """Return each distinct allowance of `outcomes` once, naming its outcomes unless all have it."""
    prefixes = _label_outcomes([(outcome.name, outcome.allowances) for outcome in outcomes])
    return [prefix + allowance for allowance, prefix in prefixes.items()]


def _label_outcomes[Item](
    items_by_outcome: Sequence[tuple[str | None, Sequence[Item]]],
) -> dict[Item, str]:
    """Map each distinct item to a prefix that names its outcomes, or to "" if all have it."""
    names_by_item: dict[Item, list[str]] = {}
    for name, items in items_by_outcome:
        for item in dict.fromkeys(items):
            names_by_item.setdefault(item, []).append(quote_value(name))
    return {
        item: "" if len(names) == len(items_by_outcome) else f"Outcome {format_list(names, 4)}: "
        for item, names in names_by_item.items()
    }
