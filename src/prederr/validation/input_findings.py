"""Warnings about the input of one outcome, defined in order of decreasing severity.

Each registered function yields the messages of its finding code.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from prederr.config.options import Options
from prederr.dataset.column_mapping import ColumnMapping
from prederr.dataset.store import RecordStore
from prederr.formatting import format_count, format_list, quote_shell_argument, quote_value
from prederr.parsing.filters import Filter
from prederr.parsing.numbers import is_missing_token
from prederr.record_counts import Exclusion, Finding
from prederr.validation.input_checks import iter_mixed_markers
from prederr.validation.registry import InputEvidence, Registry
from prederr.validation.subject_names import (
    find_rounded_names,
    find_similar_names,
    format_rounding_hint,
    select_used_subjects,
)

_INDIVIDUAL_PREDICTION = re.compile(r"c?ipred?i?|indivpred.*", re.IGNORECASE)
_MAX_UNUSABLE_PROPORTION = 0.1
_MAX_EXAMPLES = 4

INPUT_FINDINGS = Registry[Iterator[str]]()


def collect_input_findings(evidence: InputEvidence) -> list[Finding]:
    """Return the findings about `evidence`, which must have passed the input checks."""
    return [
        Finding(code, message)
        for code in INPUT_FINDINGS.functions
        for message in INPUT_FINDINGS.call_function(code, evidence)
    ]


@INPUT_FINDINGS.register_function("mixed_outcomes")
def report_pooled_subproblems(
    marker_labels: Mapping[str, pl.Series], mappings: Sequence[ColumnMapping]
) -> Iterator[str]:
    """Warn if the records span several subproblems: the only mixed marker that the checks allow."""
    if any(iter_mixed_markers(marker_labels, mappings[0].subject)):
        yield (
            "The records have several values of SUBPROBLEM. All tables except its stratum table"
            " pool them. To report on one subproblem, select it with --where."
        )


@INPUT_FINDINGS.register_function("possible_doses")
def report_possible_doses(zero_count: int, mappings: Sequence[ColumnMapping]) -> Iterator[str]:
    """Warn of zero observations if a table may contain unmarked doses."""
    if zero_count and any(mapping.dosing.has_unmarked_doses for mapping in mappings):
        yield (
            f"The observed value is 0 in {format_count(zero_count, 'row')}, and no column (MDV,"
            " EVID or AMT) identifies doses. If these rows are doses, skip them with --where. If"
            " they are observations, add --dose-rule none."
        )


@INPUT_FINDINGS.register_function("suspect_condition")
def report_suspect_conditions(where_filters: Sequence[Sequence[Filter]]) -> Iterator[str]:
    """Warn of --where values that match no row, or that match several spellings of one number."""
    for filters in zip(*where_filters, strict=True):
        condition = filters[0].condition
        if condition.is_inequality:
            continue
        matched = set().union(*(table_filter.matched_values for table_filter in filters))
        # A list may give a value with both signs, or several tokens for missing.
        matched |= {f"-{value}" for value in matched} | {value.lstrip("-") for value in matched}
        values = pl.Series(condition.values)
        values = values.filter(~is_missing_token(values))
        if unmatched := [quote_value(value) for value in values if value not in matched]:
            yield (
                f"In the condition {quote_value(condition.text)}, {format_list(unmatched)} matched"
                " no row. Check its spelling and letter case."
            )
        merged_by_table = (table_filter.merged_labels for table_filter in filters)
        if merged := next(filter(None, merged_by_table), None):
            yield (
                f"The condition {quote_value(condition.text)} treats {' and '.join(merged)} as the"
                " same number. To match one spelling only, put the value in quotes."
            )


@INPUT_FINDINGS.register_function("missing_model")
def report_missing_models(
    options: Options, models: Sequence[str], all_models: Sequence[str]
) -> Iterator[str]:
    """Warn of models that predict another value of --outcome, but not this one."""
    missing = [quote_value(model) for model in all_models if model not in models]
    if options.outcome and missing:
        yield (
            f"This outcome has no predictions from {format_list(missing, _MAX_EXAMPLES)}, so only"
            " the other models are evaluated on it."
        )


@INPUT_FINDINGS.register_function("repeated_observations")
def report_repeated_observations(repeated_observation_count: int) -> Iterator[str]:
    """Warn of used records with the subject, time and observed value of an earlier one."""
    if repeated_observation_count:
        yield (
            f"In {format_count(repeated_observation_count, 'used record')}, the subject, time and"
            " observed value equal those of an earlier record, so some observations may be scored"
            " more than once. If these are forecasts from several origins, add --origin. Otherwise,"
            " name the column that distinguishes them with --key, or select with --where."
        )


@INPUT_FINDINGS.register_function("repeated_rows")
def report_repeated_rows(repeated_row_count: int, options: Options) -> Iterator[str]:
    """Warn of used rows that are exact duplicates of earlier used rows."""
    if repeated_row_count and "repeats" not in options.allow:
        duplicates = "is an exact duplicate of an earlier row"
        if repeated_row_count > 1:
            duplicates = "are exact duplicates of earlier rows"
        yield (
            f"{format_count(repeated_row_count, 'used row')} {duplicates}. If duplicates are"
            " unintended, name the columns that identify a record with --key, and add --duplicates"
            " drop. If they are separate measurements, add --allow repeats."
        )


@INPUT_FINDINGS.register_function("weights_ignored")
def report_ignored_weights(options: Options, mappings: Sequence[ColumnMapping]) -> Iterator[str]:
    """Warn of a sample_weight column in a run without --weight."""
    column = next(filter(None, (mapping.weight_candidate for mapping in mappings)), None)
    if column and not options.weight:
        yield (
            f"The column {quote_value(column.name)} is not used, so records are unweighted. To"
            f" weight by it, add --weight {quote_shell_argument(column.name)}."
        )


@INPUT_FINDINGS.register_function("many_excluded")
def report_data_loss(
    options: Options, exclusions: Sequence[Exclusion], used_row_count: int
) -> Iterator[str]:
    """Warn if over 10% of the observations are unusable."""
    unusable_count = sum(exclusion.row_count for exclusion in exclusions if exclusion.is_data_loss)
    total_count = unusable_count + used_row_count
    noun = "rows" if options.model_column else "observations"
    if unusable_count > _MAX_UNUSABLE_PROPORTION * total_count:
        yield (
            f"{unusable_count:,} of {total_count:,} {noun} ({unusable_count / total_count:.0%})"
            " were excluded as missing, censored or invalid. The metrics are biased if these differ"
            " systematically from the used records."
        )


@INPUT_FINDINGS.register_function("suspect_subjects")
def report_suspect_subjects(
    sorted_subjects: pl.DataFrame | None, has_nonmem_table: bool, store: RecordStore
) -> Iterator[str]:
    """Warn of used subjects whose names look misspelled, missing or rounded."""
    # Finding the used subjects needs a scan of `store`, so test all subjects first.
    if sorted_subjects is not None and any(
        _describe_suspect_names(sorted_subjects, has_nonmem_table)
    ):
        used_subjects = select_used_subjects(sorted_subjects, store)
        yield from _describe_suspect_names(used_subjects, has_nonmem_table)


def _describe_suspect_names(sorted_subjects: pl.DataFrame, has_nonmem_table: bool) -> Iterator[str]:
    """Yield a message for each kind of suspect name in `sorted_subjects`."""
    names = sorted_subjects["name"]
    if (similar := find_similar_names(sorted_subjects)).height:
        pairs = [
            f"{quote_value(left)} and {quote_value(right)}"
            for left, right in similar.head(_MAX_EXAMPLES).rows()
        ]
        yield (
            "These names count as different subjects, but may denote the same one:"
            f" {format_list(pairs, _MAX_EXAMPLES, len(similar))}. If so, use one spelling."
        )
    if (missing_tokens := names.filter(is_missing_token(names))).len():
        yield (
            f"{format_list([quote_value(name) for name in missing_tokens])} counts as a"
            " subject name. If it denotes a missing subject, declare it with --missing."
        )
    if (rounded := find_rounded_names(names, has_nonmem_table)).len():
        yield (
            f"Subject names such as {quote_value(rounded[0])} look like rounded numbers, so one"
            f" name may cover several subjects. {format_rounding_hint(has_nonmem_table)}"
        )


@INPUT_FINDINGS.register_function("fitted_predictions")
def report_fitted_predictions(options: Options, models: Sequence[str]) -> Iterator[str]:
    """Warn of columns or models with names such as IPRED, which denote individual predictions."""
    fitted = {
        name.upper(): quote_value(name)
        for name in (*options.predicted, *models)
        if _INDIVIDUAL_PREDICTION.fullmatch(name)
    }
    if fitted:
        yield (
            f"Individual predictions ({format_list(list(fitted.values()))}) are usually fitted to"
            " the same observations. Their errors then measure goodness of fit, not predictive"
            " performance on new data."
        )
