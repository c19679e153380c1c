"""Write the paragraphs of a report's first screen: the record counts, results and conventions."""

from collections import Counter
from collections.abc import Sequence

from prederr.formatting import format_count, join_sentences, join_with_and, quote_value
from prederr.metric_info import SignConvention
from prederr.report.formatter import OutcomeFormatter, create_formatters
from prederr.report.gate_results import format_verdict_lines, list_gate_results
from prederr.report.outcome_summary import describe_outcome, summarize_outcome
from prederr.result import Result

# With more outcomes, the summary leaves the results to the table of outcomes.
_MAX_SUMMARIZED_OUTCOMES = 3
# By exclusion reason: the phrase that follows the count.
_EXCLUSION_PHRASES = {
    "filtered": "by --where",
    "duplicate": "by --duplicates",
    "zero_weight": "for a weight of 0",
    "training_period": "as earlier than the first forecast",
    "after_forecasts": "as later than the last forecast",
    "censored": "as censored",
    "unmatched": "for lack of a match in a predictions file",
    "missing_predicted": "for a missing prediction",
    "missing_observed": "for a missing observation",
    "missing_both": "for a missing observation",
    "missing_subject": "for a missing subject",
    "missing_outcome": "for a missing outcome",
    "non_finite": "for an infinite value",
    "non_positive": "for a value that has no logarithm",
}
_PERCENT_DENOMINATORS = {
    "observed": "the observed value",
    "predicted": "the predicted value",
    "mean": "the mean of the observed and predicted values",
}


def format_summary(result: Result) -> str:
    """Return any verdict and the summary of `result` as plain text, one paragraph per line."""
    verdict_lines = format_verdict_lines(result, list_gate_results(result))
    return "\n".join([*verdict_lines, *list_summary_paragraphs(result, create_formatters(result))])


def list_summary_paragraphs(result: Result, formatters: Sequence[OutcomeFormatter]) -> list[str]:
    """Return a paragraph with the record counts of `result`, then the results of its outcomes."""
    counts = f"{_describe_used_records(result)} {_describe_unused_rows(result)}"
    if len(formatters) == 1:
        return [counts, _prefix_outcome_name(formatters[0], describe_outcome(formatters[0]))]
    if len(formatters) > _MAX_SUMMARIZED_OUTCOMES:
        return [counts, "Each outcome is analysed separately; no metric is pooled over outcomes."]
    return [
        counts,
        *(
            _prefix_outcome_name(formatter, summarize_outcome(formatter))
            for formatter in formatters
        ),
    ]


def _prefix_outcome_name(formatter: OutcomeFormatter, text: str) -> str:
    """Return `text` prefixed with the name of the outcome of `formatter`, if it has one."""
    name = formatter.outcome.name
    return text if name is None else f"Outcome {quote_value(name)}: {text}"


def describe_convention(formatters: Sequence[OutcomeFormatter]) -> str:
    """Return a paragraph that defines the sign, scale and units of the outcomes' errors."""
    first = formatters[0]
    sign = SignConvention.from_options(first.options)
    scale = f"the {first.options.scale} scale"
    if any(formatter.options.scale != first.options.scale for formatter in formatters):
        scale = "each outcome's scale"
    units = f", in {first.error_units}" if first.units else ""
    if any(formatter.error_units != first.error_units for formatter in formatters):
        units = ", in each outcome's units"
    denominator = _PERCENT_DENOMINATORS[first.options.relative_to]
    return join_sentences(
        f"Error = {sign.formula}, on {scale}{units}.",
        f"A positive bias means that predictions are {sign.describe_direction(1)}.",
        first.primary.metric.basis == "percent"
        and f"Percent errors are relative to {denominator}.",
        first.primary.metric.basis == "fold" and "A fold error is predicted / observed.",
    )


def _describe_used_records(result: Result) -> str:
    """Return a sentence that counts the used records, outcomes and subjects of `result`."""
    record_count = sum(outcome.record_counts.record_count for outcome in result.outcomes)
    text = format_count(record_count, "record")
    if len(result.outcomes) > 1:
        text += f" of {len(result.outcomes):,} outcomes"
    if subject_count := result.counts["subjects"]:
        text += f" from {format_count(subject_count, 'subject')}"
    if (row_count := result.counts["used"] or 0) != record_count:
        text += f" ({format_count(row_count, 'row')} of the input)"
    return f"This report uses {text}."


def _describe_unused_rows(result: Result) -> str:
    """Return sentences that count the non-observation rows and the excluded rows of `result`."""
    exclusions = list(result.unassigned)
    for outcome in result.outcomes:
        exclusions += outcome.record_counts.exclusions
    non_observation_count = 0
    counts_by_phrase: Counter[str] = Counter()
    for exclusion in exclusions:
        if exclusion.reason == "non_observation":
            non_observation_count += exclusion.row_count
        elif exclusion.row_count:
            counts_by_phrase[_EXCLUSION_PHRASES[exclusion.reason]] += exclusion.row_count

    # With several --observed columns, a row holds a record of each outcome, and counts for each.
    noun = "record" if len(result.options.observed) > 1 else "row"
    excluded_count = counts_by_phrase.total()
    excluded = f"{format_count(excluded_count, noun)} {'was' if excluded_count == 1 else 'were'}"
    if not counts_by_phrase:
        sentence = "No observation was excluded."
    elif len(counts_by_phrase) == 1:
        sentence = f"{excluded} excluded {next(iter(counts_by_phrase))}."
    else:
        parts = [f"{count:,} {phrase}" for phrase, count in counts_by_phrase.items()]
        sentence = f"{excluded} excluded: {join_with_and(parts)}."
    if not non_observation_count:
        return sentence
    rows = format_count(non_observation_count, f"non-observation {noun}")
    return f"The input also has {rows} (such as doses). {sentence}"
