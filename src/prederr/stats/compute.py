"""Compute the statistics of one outcome from its used records."""

from dataclasses import replace

import polars as pl

from prederr.dataset.outcome_dataset import OutcomeDataset
from prederr.errors import PrederrError
from prederr.outcome_statistics import OutcomeStatistics
from prederr.stats import comparison, tables
from prederr.stats.agreement import complete_scores, list_interval_methods
from prederr.stats.first_pass import FirstPassAggregator
from prederr.stats.grouping import compute_range_bins, make_range_grouping, make_stratum_groupings
from prederr.stats.metric_selection import MetricSelection
from prederr.stats.record_listing import list_records_at, sample_records
from prederr.stats.scoring import score_models
from prederr.stats.worst_groups import find_worst_groups


def compute_statistics(dataset: OutcomeDataset, selection: MetricSelection) -> OutcomeStatistics:
    """Estimate the metrics of `selection` for every model of `dataset`, and compare the models.

    `dataset.aggregator` must be a `FirstPassAggregator` for `selection`; its sums are consumed.
    """
    options, models = dataset.options, dataset.record_counts.models
    metrics, primary = selection.metrics, selection.primary
    has_subjects = dataset.subjects is not None
    if primary.weighting != "record" and not has_subjects:
        message = f"--primary {options.primary} needs subjects, but there is no subject column."
        raise PrederrError(message, "Name the column with --subject.", option="primary")
    weightings = ["record", "subject"] if has_subjects else ["record"]
    if primary.weighting == "median":
        weightings.append("median")
    first_pass = dataset.aggregator
    assert isinstance(first_pass, FirstPassAggregator)
    if primary.direction.unit == "fold" and first_pass.has_negative_observation:
        # For negative values, a ratio above 1 means that the prediction is too low.
        bias = next(metric for metric in metrics if metric.name == "bias")
        primary = replace(primary, direction=bias.to_info())

    ranges = compute_range_bins(dataset)
    groupings = [make_range_grouping(dataset, ranges), *make_stratum_groupings(dataset)]
    model_scores = score_models(dataset, first_pass, groupings, selection.group_metrics, weightings)
    scores, agreement = complete_scores(dataset, metrics, model_scores)
    estimates = tables.build_estimates_table(scores, selection.group_metrics, weightings)
    subjects = tables.build_subjects_table(dataset, scores, metrics)

    overall = {model: scores[model].groupings[0].estimates for model in models}
    requested_reference = options.reference or models[0]
    reference = requested_reference if requested_reference in models else None
    ranking = comparison.build_ranking_table(overall, primary)
    ranked_models = ranking["model"].to_list()
    best_model = ranked_models[0]
    largest_indices = [largest.indices for largest in first_pass.largest_errors]
    return OutcomeStatistics(
        name=dataset.outcome,
        options=options,
        record_counts=dataset.record_counts,
        metrics=[metric.to_info() for metric in metrics],
        primary=primary,
        reference=reference,
        ranges=ranges,
        ordered_strata=tuple(by for by, levels in dataset.strata.items() if levels.is_ordered),
        estimates=estimates,
        subjects=subjects,
        undefined_counts_by_subject=tables.count_undefined_by_subject(scores, metrics),
        excluded_subjects=tables.build_excluded_subjects_table(dataset, scores[models[0]]),
        spread=tables.build_spread_table(subjects, [metric.name for metric in metrics]),
        largest_errors=pl.concat(
            list_records_at(dataset, indices, model_index)
            for model_index, indices in enumerate(largest_indices)
        ),
        largest_error_indices=dict(zip(models, largest_indices, strict=True)),
        comparison=comparison.build_comparison_table(overall, reference, metrics),
        ranking=ranking,
        pairwise_tests=comparison.run_pairwise_tests(scores, ranking, selection, options.reference),
        other_weighting_leader=comparison.find_other_weighting_leader(
            overall, ranked_models, primary
        ),
        worst_groups=find_worst_groups(estimates, best_model, primary, options),
        agreement=agreement,
        interval_methods=list_interval_methods(scores[best_model].groupings[0]),
        sample=sample_records(dataset),
        digest=first_pass.digest,
    )
