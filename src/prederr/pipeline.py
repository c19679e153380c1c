"""The pipeline of one run: options → dataset → statistics → evaluation → result."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from prederr.config.options import Options
from prederr.config.outcomes import list_option_sets
from prederr.dataset.loader import load_dataset
from prederr.dataset.outcome_dataset import Dataset, OutcomeSchema
from prederr.evaluation.outcomes import (
    evaluate_outcomes,
    merge_allowances,
    merge_findings,
    sum_counts,
    validate_reference,
)
from prederr.evaluation.plan import OutcomePlan
from prederr.result import Result
from prederr.stats.compute import compute_statistics
from prederr.stats.first_pass import FirstPassAggregator
lazy from prederr.evaluation.baseline import load_baseline
lazy from prederr.evaluation.baseline_comparison import validate_baseline
lazy from prederr.stats.chart_data import compute_chart_data


def run_pipeline(
    options: Options, objects: Mapping[str, Any], progress: Callable[[str], None]
) -> tuple[Result, Dataset]:
    """Analyse the input, and return the result and the dataset that it was computed from.

    `objects` holds the in-memory inputs, by the pseudo-path that stands for each in `options`.
    `progress` receives the name of each step.
    """
    # Validate the rules, the metrics and the baseline before the data are read.
    early_plans = [OutcomePlan.from_options(option_set) for option_set in list_option_sets(options)]
    baseline = None
    if options.baseline:
        baseline = load_baseline(options.baseline, objects.get(options.baseline))
    plans: dict[str | None, OutcomePlan] = {}
    if not options.has_outcomes:
        plans[None] = early_plans[0]
        if baseline:
            validate_baseline(baseline, None, plans[None])

    def make_aggregator(schema: OutcomeSchema) -> FirstPassAggregator:
        if schema.name not in plans:
            plans[schema.name] = OutcomePlan.from_options(schema.options)
            if baseline:
                validate_baseline(baseline, schema.name, plans[schema.name])
        return FirstPassAggregator(schema, plans[schema.name].selection)

    # NaN means "undefined" throughout, and overflow is checked on the sums.
    with np.errstate(all="ignore"):
        dataset = load_dataset(options, objects, progress, make_aggregator)
        outcome_datasets = dataset.outcome_datasets
        validate_reference(options, [data.record_counts for data in outcome_datasets], early_plans)

        progress("Analysing")
        outcomes = evaluate_outcomes(
            [compute_statistics(data, plans[data.outcome].selection) for data in outcome_datasets],
            [plans[data.outcome] for data in outcome_datasets],
            has_gates=any(plan.rules for plan in early_plans),
            baseline=baseline,
        )

    result = Result(
        options=options,
        inputs=[*dataset.inputs, baseline.input] if baseline else dataset.inputs,
        outcomes=outcomes,
        unassigned=dataset.unassigned,
        counts=sum_counts(outcomes, dataset.unassigned, dataset.unmatched_prediction_count),
        findings=merge_findings(outcomes),
        allowances=merge_allowances(outcomes),
    )
    return result, dataset


def add_chart_data(result: Result, dataset: Dataset) -> Result:
    """Return `result` with the `chart_data` of every outcome computed from `dataset`."""
    with np.errstate(all="ignore"):
        outcomes = [
            replace(outcome, chart_data=compute_chart_data(outcome_dataset, outcome))
            for outcome, outcome_dataset in zip(
                result.outcomes, dataset.outcome_datasets, strict=True
            )
        ]
    return replace(result, outcomes=outcomes)
