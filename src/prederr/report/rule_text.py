"""Describe a gate rule in words, with the units of the value that it tests."""

from prederr.formatting import format_data_value, join_sentences, quote_value
from prederr.report.formatter import OutcomeFormatter, attach_unit
from prederr.rule_info import Rule

COMPARISON_PHRASES = {
    "<": "below",
    "<=": "at most",
    ">": "above",
    ">=": "at least",
    "==": "equal to",
}
# By the name in `counts.NAME`.
_RUN_COUNT_NOUNS = {
    "read": "rows read",
    "used": "rows used",
    "excluded": "rows not used",
    "subjects": "subjects",
    "subjects_excluded": "subjects with no used record",
    "unpredicted": "observations without a valid prediction",
    "unscored": "unscored observations",
    "predictions_unmatched": "predictions that match no observation",
}
# By `Rule.column`, for the counts of a group.
_GROUP_COUNT_NOUNS = {"n": "records", "subjects": "subjects", "excluded": "excluded records"}
_STATISTIC_NAMES = {
    "min": "minimum",
    "q1": "first quartile",
    "median": "median",
    "q3": "third quartile",
    "max": "maximum",
    "sd": "standard deviation",
}
_LIMIT_NAMES = {"low": "lower", "high": "upper"}


def describe_rule(rule: Rule, formatter: OutcomeFormatter) -> str:
    """Return `rule` as a sentence, such as "The record-weighted RMSE must be at most 2.5 mg/L."."""
    scope = ""
    if rule.group:
        scope = f" in the {rule.scope} {quote_value(rule.group.strip())}"
    elif rule.scope in ("range", "stratum", "subject") and not rule.contrast:
        scope = f" in each {rule.scope}"
    requirement = f"{COMPARISON_PHRASES[rule.comparison]} {_describe_threshold(rule, formatter)}"
    return join_sentences(
        f"The {describe_tested_value(rule, formatter)} must be {requirement}{scope}.",
        rule.column == "unscored"
        and "An observation is unscored if it is excluded for a reason that could hide a large"
        " error, such as a missing prediction.",
        is_default_rule(rule, formatter)
        and "This rule applies by default, so that a model cannot pass by omitting predictions.",
    )


def is_default_rule(rule: Rule, formatter: OutcomeFormatter) -> bool:
    """Return whether `rule` is the default rule on counts.unscored, and not a --require."""
    is_required = any("counts.unscored" in text for text in formatter.options.require)
    return rule.column == "unscored" and not is_required


def describe_tested_value(rule: Rule, formatter: OutcomeFormatter) -> str:
    """Return a noun phrase for the value that `rule` tests, such as "equal-subject MAE"."""
    text = _describe_operand(rule, formatter)
    if rule.is_absolute:
        text = f"absolute value of the {text}"
    if not rule.contrast:
        return text
    groups = "the ranges" if rule.scope == "range" else f"the levels of {quote_value(rule.by)}"
    if rule.contrast == "gap":
        return f"difference between the largest and the smallest {text} across {groups}"
    return f"ratio of the largest to the smallest {text} across {groups}"


def format_rule_unit(rule: Rule, formatter: OutcomeFormatter) -> str:
    """Return the unit of the value that `rule` tests; empty for a count or a pure number."""
    if not rule.metric or not rule.tests_metric or rule.contrast == "ratio":
        return ""
    if rule.column == "normal_within":
        return "%"
    if rule.contrast == "gap":
        return formatter.format_difference_unit(rule.metric)
    return formatter.format_value_unit(rule.metric)


def _describe_operand(rule: Rule, formatter: OutcomeFormatter) -> str:
    """Return a noun phrase for the value of `rule`, before abs(), gap() or ratio()."""
    if rule.scope == "counts":
        return f"number of {_RUN_COUNT_NOUNS[rule.column]}"
    if rule.metric is None:
        return f"number of {_GROUP_COUNT_NOUNS[rule.column]}"
    # Unlike the rule's metric, the outcome's reflects options such as --error-grid.
    metric = formatter.get_metric(rule.metric.name)
    name = formatter.format_metric_name(metric)
    if rule.column == "defined_count":
        return f"number of records with a defined {name}"
    if rule.normal_limit is not None:
        limit = attach_unit(
            format_data_value(rule.normal_limit), formatter.format_value_unit(metric)
        )
        return (
            f"percentage of subjects whose {name} is within ±{limit} (by a fitted normal"
            " distribution)"
        )
    if rule.scope == "spread":
        return f"{_STATISTIC_NAMES[rule.column]} of the per-subject {name}"
    if rule.scope != "subject":
        name = formatter.format_estimate_name(metric, rule.weighting)
    if rule.column in _LIMIT_NAMES:
        return f"{_LIMIT_NAMES[rule.column]} limit of the {formatter.interval_label} of the {name}"
    return name


def _describe_threshold(rule: Rule, formatter: OutcomeFormatter) -> str:
    """Return the threshold of `rule`, such as "2.5 mg/L" or "the value in the baseline"."""
    threshold = rule.threshold
    unit = format_rule_unit(rule, formatter)
    if threshold.is_percentage:
        text = f"{format_data_value(threshold.constant)}% of the observations"
        return f"{text}, by count and by weight" if formatter.options.weight else text
    if not threshold.relative_to:
        return attach_unit(format_data_value(threshold.constant), unit)
    source = "in the baseline"
    if threshold.relative_to == "reference":
        reference = formatter.outcome.reference or formatter.options.reference
        source = f"for the reference model {quote_value(reference)}"
    text = f"the {'absolute ' if threshold.is_absolute else ''}value {source}"
    if threshold.factor != 1:
        text = f"{format_data_value(threshold.factor)} times {text}"
    if threshold.constant:
        offset_unit = {"%": "percentage points", "fold": ""}.get(unit, unit)
        offset = attach_unit(format_data_value(abs(threshold.constant)), offset_unit)
        text += f" {'plus' if threshold.constant > 0 else 'minus'} {offset}"
    return text
