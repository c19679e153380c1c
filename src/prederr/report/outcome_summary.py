"""Write the sentences that summarize one outcome: its errors, ranking and worst groups.

A claim about the population needs a confidence interval that supports it. Without intervals,
sentences start with "In this sample".
"""

import math
from collections.abc import Sequence

from prederr.formatting import (
    count_distinguishing_digits,
    format_count,
    format_sentence,
    format_significant,
    join_sentences,
    join_with_and,
    quote_value,
)
from prederr.metric_info import MetricInfo, SignConvention
from prederr.outcome_statistics import WorstGroup
from prederr.report.formatter import OutcomeFormatter, attach_unit, format_name

# math.exp overflows slightly above this argument.
_MAX_EXPONENT = 700
_MAX_SUMMARIZED_GROUPINGS = 4


def describe_outcome(formatter: OutcomeFormatter) -> str:
    """Return a paragraph with the main result, and the best model's bias and worst groups."""
    sentences = [_describe_main_result(formatter)]
    if formatter.has_multiple_models:
        bias = _describe_bias(formatter, f"the predictions of {quote_value(formatter.best_model)}")
        sentences.append(_qualify_claim(formatter, bias))
    if not _has_zero_errors(formatter):
        groups = sorted(formatter.outcome.worst_groups, key=lambda group: not group.is_outlier)
        sentences += [
            _describe_worst_group(formatter, group) for group in groups[:_MAX_SUMMARIZED_GROUPINGS]
        ]
    return join_sentences(*sentences)


def summarize_outcome(formatter: OutcomeFormatter) -> str:
    """Return a short paragraph with the main result, and each worst group that stands out."""
    groups = [group for group in formatter.outcome.worst_groups if group.is_outlier]
    return join_sentences(
        _describe_main_result(formatter),
        *(_describe_worst_group(formatter, group) for group in groups[:_MAX_SUMMARIZED_GROUPINGS]),
    )


def _describe_main_result(formatter: OutcomeFormatter) -> str:
    """Return sentences on the ranking or, for a single model, on its errors."""
    if formatter.has_multiple_models:
        return _describe_ranking(formatter)
    return _describe_errors(formatter)


def _has_zero_errors(formatter: OutcomeFormatter) -> bool:
    """Return whether all predictions of the best model equal the observations."""
    return bool(formatter.get_overall_estimate(formatter.best_model, "mae", "record")["value"] == 0)


def _format_value_name(formatter: OutcomeFormatter, metric: MetricInfo) -> str:
    """Return the name of `metric`, with the primary weighting only if that is the median."""
    if formatter.primary.weighting == "median":
        return formatter.format_estimate_name(metric)
    return formatter.format_metric_name(metric)


def _select_direction_metric(formatter: OutcomeFormatter) -> MetricInfo:
    """Return the signed counterpart of the primary metric, such as the MPE for MAPE.

    The bias replaces it if the best model's predictions make it undefined for some records.
    """
    metric = formatter.primary.direction
    row = formatter.get_overall_estimate(formatter.best_model, metric.name, "record")
    return formatter.get_metric("bias") if row["undefined_count"] else metric


def _qualify_claim(formatter: OutcomeFormatter, claim: str) -> str:
    """Return `claim` as a sentence, limited to "this sample" if the bias has no interval."""
    metric = _select_direction_metric(formatter)
    bias = formatter.get_overall_estimate(formatter.best_model, metric.name)
    return format_sentence(f"in this sample, {claim}" if bias["low"] is None else claim)


def _describe_errors(formatter: OutcomeFormatter) -> str:
    """Return sentences with the direction and the magnitude of the only model's errors."""
    if _has_zero_errors(formatter):
        return "Predictions equal the observations in every record."
    metric = formatter.primary.metric
    if metric == formatter.primary.direction:
        metric = formatter.get_metric("mae")
    row = formatter.get_overall_estimate(formatter.best_model, metric.name)
    magnitude = f"the {formatter.format_estimate_name(metric)} is "
    if row["value"] is None:
        magnitude += "undefined"
    else:
        magnitude += formatter.format_quantity(row["value"], metric)
        if interval := formatter.format_interval(row):
            magnitude += f" ({interval})"
        is_log_error = metric.unit == "error" and formatter.options.scale != "linear"
        if is_log_error and metric.kind == "magnitude":
            magnitude += f", which is a factor of {_format_antilog(formatter, row['value'])}"
    bias = _qualify_claim(formatter, _describe_bias(formatter, "predictions"))
    return f"{bias} {format_sentence(magnitude)}"


def _format_ratio(formatter: OutcomeFormatter, ratio: float) -> str:
    """Return `ratio` with enough significant digits to distinguish it from 1."""
    return format_significant(
        ratio, count_distinguishing_digits(ratio, 1, formatter.options.digits)
    )


def _format_antilog(formatter: OutcomeFormatter, log_error: float) -> str:
    """Return `log_error`, which is on the outcome's log scale, formatted as a ratio."""
    exponent = log_error * math.log(10) if formatter.options.scale == "log10" else log_error
    return _format_ratio(formatter, math.exp(min(exponent, _MAX_EXPONENT)))


def _describe_bias(formatter: OutcomeFormatter, noun_phrase: str) -> str:
    """Return a clause, starting with `noun_phrase`, on whether the best model is biased."""
    metric = _select_direction_metric(formatter)
    row = formatter.get_overall_estimate(formatter.best_model, metric.name)
    value = row["value"]
    name = _format_value_name(formatter, metric)
    is_median = formatter.primary.weighting == "median"
    if value is None:
        return f"{noun_phrase} have an undefined {name}"
    sign = SignConvention.from_options(formatter.options)
    is_fold = metric.unit == "fold"
    unbiased_value = 1 if is_fold else 0
    digits = count_distinguishing_digits(value, unbiased_value, formatter.options.digits)
    number = format_significant(value, digits)
    details = f"{name} {attach_unit(number, formatter.format_value_unit(metric))}"
    if interval := formatter.format_interval(row, digits):
        details += f", {interval}"
    is_log_error = metric.unit == "error" and formatter.options.scale != "linear"
    if is_log_error:
        ratio = _format_antilog(formatter, -value if sign.observed_first else value)
        details += f"; {ratio} times the observations"

    if interval and row["low"] <= unbiased_value <= row["high"]:
        return f"{noun_phrase} are not significantly too high or too low ({details})"
    adverb = "typically" if is_median or metric.is_order_statistic else "on average"
    prefix = f"{noun_phrase} are {adverb}"
    if metric.is_best_value(value):
        return f"{prefix} neither too high nor too low"
    if is_fold:
        return f"{prefix} {'too high' if value > 1 else 'too low'} ({details})"
    direction = sign.describe_direction(value)
    if interval or is_log_error or is_median:
        return f"{prefix} {direction} ({details})"
    return f"{prefix} {direction} by {formatter.format_quantity(abs(value), metric)}"


def _format_models(models: Sequence[str]) -> str:
    return join_with_and([quote_value(model) for model in models])


def _describe_ranking(formatter: OutcomeFormatter) -> str:
    """Return sentences on which model ranks first, and whether its lead is significant."""
    metric, ranking = formatter.primary.metric, formatter.outcome.ranking
    metric_name = formatter.format_estimate_name(metric)
    best, second = ranking.head(2).to_dicts()
    models = format_count(len(formatter.ranked_models), "model")
    if best["rank"] is None:
        return f"The {metric_name} is undefined for all {models}, so they are not ranked."
    quantity = formatter.format_quantity(best["value"], metric)
    criterion = f"of {models} by {metric_name} ({quantity})"
    if second["rank"] == best["rank"]:
        tied_models = _format_models(ranking.filter(rank=best["rank"])["model"].to_list())
        return f"In this sample, {tied_models} tie for first {criterion}."

    best_name = quote_value(best["model"])
    claim = f"{best_name} ranks first {criterion}"
    if omitted := _describe_omitted_by_best_model(formatter):
        return (
            f"{claim}, but this value omits {omitted} for which its predictions make the metric"
            " undefined. Choose another --primary to compare the models."
        )
    if second["rank"] is None:
        return f"In this sample, {claim}; this metric is undefined for every other model."
    second_value = formatter.format_quantity(second["value"], metric)
    next_models = ranking.filter(rank=second["rank"])["model"].to_list()
    second_name = f"{quote_value(second['model'])} ({second_value})"
    match _get_significance(formatter, second["model"]):
        case None:
            followers = f"{_format_models(next_models)} ({second_value})"
            sentence = f"In this sample, {claim}, followed by {followers}."
        case True:
            sentence = f"{claim}, and is significantly better than the next model, {second_name}."
        case False:
            sentence = f"{claim}, but its lead over {second_name} is not statistically significant."
    return join_sentences(
        sentence, _describe_reference_ratio(formatter), _describe_other_weighting(formatter)
    )


def _describe_omitted_by_best_model(formatter: OutcomeFormatter) -> str:
    """Return the records or subjects that the best model's predictions exclude from its metric.

    The text is a count such as "2 records", or empty. Subjects that every model omits do not count.
    """
    metric_name = formatter.primary.metric.name
    rows = [formatter.get_overall_estimate(model, metric_name) for model in formatter.ranked_models]
    if record_count := rows[0]["undefined_count"]:
        return format_count(record_count, "record")
    subject_counts = [row["undefined_subject_count"] or 0 for row in rows]
    if subject_count := subject_counts[0] - min(subject_counts):
        return format_count(subject_count, "subject")
    return ""


def _get_significance(formatter: OutcomeFormatter, other_model: str) -> bool | None:
    """Return whether the best model's lead over `other_model` is significant; None if untested."""
    tests = formatter.outcome.pairwise_tests
    return next((test.is_significant for test in tests if test.other_model == other_model), None)


def _describe_reference_ratio(formatter: OutcomeFormatter) -> str:
    """Return a sentence that relates the best model to the --reference model, or ""."""
    metric, reference = formatter.primary.metric, formatter.options.reference
    if reference is None or reference not in formatter.ranked_models:
        return ""
    if reference == formatter.best_model:
        return f"{quote_value(reference)} is the reference model."
    ratio = formatter.outcome.comparison.filter(
        model=formatter.best_model, weighting=formatter.primary.weighting, metric=metric.name
    )["ratio"].item()
    if ratio is None or metric.unit == "fold":
        return ""
    text = (
        f"The {formatter.format_metric_name(metric)} of {quote_value(formatter.best_model)} is"
        f" {_format_ratio(formatter, ratio)} times that of the reference"
        f" model, {quote_value(reference)}"
    )
    # The preceding sentence already qualifies the lead over the second model.
    if _get_significance(formatter, reference) is False and reference != formatter.ranked_models[1]:
        return f"{text}; this difference is not statistically significant."
    return f"{text}."


def _describe_other_weighting(formatter: OutcomeFormatter) -> str:
    """Return a sentence if the non-primary weighting ranks another model first, or ""."""
    if formatter.outcome.other_weighting_leader is None:
        return ""
    weighting, model = formatter.outcome.other_weighting_leader
    metric_name = formatter.format_estimate_name(formatter.primary.metric, weighting)
    best_name = quote_value(formatter.best_model)
    return f"By {metric_name}, {quote_value(model)} ranks ahead of {best_name}."


def _describe_worst_group(formatter: OutcomeFormatter, worst: WorstGroup) -> str:
    """Return a sentence that names the group `worst` if it stands out, and else the extremes."""
    options, metric = formatter.options, formatter.primary.metric
    name = _format_value_name(formatter, metric)
    if formatter.has_multiple_models:
        name += f" of {quote_value(formatter.best_model)}"
    groups = f"levels of {quote_value(worst.by)}"
    if worst.scope == "range":
        groups = f"ranges of the {formatter.range_variable}"
    groups = f"the {worst.compared_group_count:,} {groups}"
    if worst.skipped_group_count:
        records = format_count(max(options.min_records, 1), "record")
        groups += f" that have a value from at least {records}"

    minimum = formatter.format_number(worst.min_value)
    maximum = formatter.format_quantity(worst.max_value, metric)
    if minimum == formatter.format_number(worst.max_value):
        return f"The {name} is {maximum} in each of {groups}."
    if not worst.is_outlier:
        return f"Across {groups}, the {name} varies from {minimum} to {maximum}."
    quantity = formatter.format_quantity(worst.value, metric)
    text = (
        f"Among {groups}, the {name} is {'largest' if metric.kind == 'magnitude' else 'worst'}"
        f" {_describe_location(formatter, worst)}"
        f" ({quantity}, {format_count(worst.record_count, 'record')})"
    )
    if worst.is_significantly_worst is False:
        other_group = "range" if worst.scope == "range" else "level"
        text += f", though not significantly worse than in every other {other_group}"
    return f"{text}."


def _describe_location(formatter: OutcomeFormatter, group: WorstGroup) -> str:
    """Return a phrase that identifies `group`, such as "for 'North'"."""
    if group.scope != "range":
        return f"for {quote_value(format_name(group.level))}"
    return f"in the range {quote_value(formatter.outcome.range_labels[group.group_index])}"
