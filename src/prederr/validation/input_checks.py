"""The checks that raise PrederrError once all records of an outcome are read.

They run in the order of their definitions. `--allow CODE` disables the check with that code.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import polars as pl

from prederr.config.options import Options
from prederr.dataset.column_mapping import POOLED_MODEL_COLUMNS, ColumnMapping
from prederr.dataset.dosing import OUTCOME_MARKERS, QUANTILE_MARKERS, DosingRules
from prederr.dataset.exclusions import ExclusionReason
from prederr.dataset.inputs import MappedTable
from prederr.dataset.store import RecordStore
from prederr.errors import PrederrError
from prederr.formatting import (
    format_count,
    format_exact,
    format_list,
    quote_shell_argument,
    quote_value,
)
from prederr.parsing.cells import ColumnRef, format_ignore_flag
from prederr.parsing.label_encoding import strip_compartment_sign
from prederr.parsing.labels import sort_naturally
from prederr.parsing.numbers import is_missing_token
from prederr.readers.base import casefold_name, format_column_location
from prederr.readers.nonmem import SUBPROBLEM
from prederr.record_counts import Exclusion
from prederr.validation.duplicates import (
    GroupGetter,
    find_repeated_group,
    make_level_getter,
    rank_codes,
)
from prederr.validation.registry import FlaggedRows, InputEvidence, LocationFormatter, Registry
from prederr.validation.sentinel_values import ValueRanges, find_sentinel
from prederr.validation.subject_names import (
    find_rounded_names,
    find_time_restart,
    format_rounding_hint,
    select_used_subjects,
)
from prederr.validation.total_rows import validate_last_record
lazy from prederr.validation.dependence import (
    compute_error_autocorrelation,
    find_repeating_identifier,
)

# The largest proportion of zero observations in a file whose doses are not marked.
_MAX_ZERO_PROPORTION = 0.10
# Errors are dependent if their autocorrelation exceeds both this and 4 standard errors.
_MAX_AUTOCORRELATION = 0.5
_AUTOCORRELATION_STANDARD_ERRORS = 4
_NO_RECORDS_HINT = "Check the column options, and any --where, --key, --missing or --dose-rule."

INPUT_CHECKS = Registry[None]()


def run_input_checks(evidence: InputEvidence) -> None:
    """Run each enabled check on `evidence`. The first that fails raises PrederrError."""
    for code in INPUT_CHECKS.functions:
        if code not in evidence.options.allow:
            INPUT_CHECKS.call_function(code, evidence)


@INPUT_CHECKS.register_function("time-types")
def validate_time_types(time_types: Collection[str]) -> None:
    """Raise if the time column mixes numbers, dates and durations."""
    if len(time_types) > 1:
        message = f"The time column mixes {' and '.join(sorted(time_types))}."
        raise PrederrError(message, "Use one type of value in every row and file.", option="time")


@INPUT_CHECKS.register_function("used-records")
def validate_used_records(
    used_row_count: int,
    options: Options,
    outcome: str | None,
    models: Sequence[str],
    mappings: Sequence[ColumnMapping],
    table_names: Sequence[str],
    exclusions: Sequence[Exclusion],
    excluded_count_by_reason: Counter[int],
    missing_prediction_counts: Counter[str],
) -> None:
    """Raise if `used_row_count` is 0, with a hint at the most likely cause."""
    if used_row_count:
        return
    hint = _NO_RECORDS_HINT
    if columns := _find_excluding_columns(mappings[0].dosing, excluded_count_by_reason):
        flags = " or ".join(map(format_ignore_flag, columns))
        hint += f" If the column does not mark doses, comments or censoring, add {flags}."
    if max_missing_count := max(missing_prediction_counts.values(), default=0):
        incomplete_models = [
            quote_value(m) for m in models if missing_prediction_counts[m] == max_missing_count
        ]
        limits_clause = ", with both limits" if options.prediction_interval else ""
        hint = (
            f"A record is used only if every model has a prediction for it{limits_clause}. Omit or"
            " correct the models with the most missing predictions:"
            f" {format_list(incomplete_models)}."
        )
    if outcome and options.outcome:
        condition = quote_shell_argument(f"{options.outcome} != {outcome}")
        hint += f" To report on the other outcomes, add --where {condition}."
    raise make_no_records_error(exclusions, table_names, outcome, hint)


def _find_excluding_columns(
    rules: DosingRules, excluded_count_by_reason: Counter[int]
) -> Sequence[ColumnRef]:
    """Return the auto-detected columns of the first of `rules` that has excluded a row."""
    columns_by_reason = {
        ExclusionReason.CENSORED_FLAG: rules.censoring_flags,
        ExclusionReason.COMMENT: [rules.comment_column] if rules.comment_column else [],
        ExclusionReason.EVENT_FLAG: rules.event_flags,
        ExclusionReason.AMOUNT: [rules.amount] if rules.amount else [],
    }
    for reason, columns in columns_by_reason.items():
        if columns and excluded_count_by_reason[reason]:
            return columns
    return ()


def make_no_records_error(
    exclusions: Sequence[Exclusion],
    table_names: Sequence[str],
    outcome: str | None = None,
    hint: str = _NO_RECORDS_HINT,
) -> PrederrError:
    """Return the error for a run, or an `outcome`, in which `exclusions` cover every row."""
    reasons = "; ".join(
        f"{exclusion.row_count:,} {exclusion.reason} ({exclusion.detail})"
        for exclusion in exclusions
        if exclusion.row_count
    )
    row_count = sum(exclusion.row_count for exclusion in exclusions)
    scope = f" for the outcome {quote_value(outcome)}" if outcome else ""
    message = (
        f"No usable pair of observed and predicted values remains{scope}, of"
        f" {format_count(row_count, 'row')} read. Skipped or excluded: {reasons}."
    )
    return PrederrError(message, hint, table_names[0] if len(table_names) == 1 else "")


@INPUT_CHECKS.register_function("likelihood-rows")
def validate_likelihood_rows(
    likelihood_rows: FlaggedRows,
    likelihood_rules: DosingRules | None,
    format_row_location: LocationFormatter,
) -> None:
    """Raise if a used record has residuals of 0, although its observation differs from PRED."""
    if not likelihood_rules:
        return
    message = (
        f"The residuals are exactly 0 in {format_count(likelihood_rows.record_count, 'used row')},"
        " first here, although the observation differs from PRED. In such a row, PRED may be a"
        " likelihood instead of a prediction."
    )
    condition = quote_shell_argument(f"{likelihood_rules.residuals[0].name} == 0")
    hint = f"If these rows are censored observations, add --censored {condition} or --lloq."
    if likelihood_rules.residuals_mark_doses:
        hint += (
            " If they are doses, add MDV to the table. If no row is a dose or censored, add"
            " --dose-rule none."
        )
    else:
        ignore_flags = " ".join(map(format_ignore_flag, likelihood_rules.residuals))
        hint += f" If they are ordinary observations, add {ignore_flags}."
    raise PrederrError(message, hint, format_row_location(likelihood_rows.first_row_number))


@INPUT_CHECKS.register_function("weights")
def validate_weights(
    invalid_weight_rows: FlaggedRows,
    mappings: Sequence[ColumnMapping],
    format_row_location: LocationFormatter,
) -> None:
    """Raise if a used record has a missing, negative or infinite weight."""
    if invalid_weight_rows.record_count:
        line = format_row_location(invalid_weight_rows.first_row_number)
        location = format_column_location(line, mappings[0].weight[0].name)
        hint = "Give every record a finite weight of 0 or more, or skip this row with --where."
        raise PrederrError("The weight is missing, negative or infinite.", hint, location, "weight")


@INPUT_CHECKS.register_function("missing-codes")
def validate_no_sentinels(
    value_ranges: ValueRanges, models: Sequence[str], format_row_location: LocationFormatter
) -> None:
    """Raise if a used record holds a sentinel value, such as -9999."""
    sentinel = find_sentinel(value_ranges)
    if sentinel is None:
        return
    prediction = f"prediction of {quote_value(models[sentinel.column_index])}"
    limit = f"limit of the {prediction}"
    names = {"observed": "observation", "predicted": prediction, "lower": limit, "upper": limit}
    value = format_exact(sentinel.value)
    message = (
        f"The {names.get(sentinel.role, sentinel.role)} for this record is {value}, which looks"
        " like a sentinel value (a code for a missing value)."
    )
    hint = (
        f"If it encodes a missing value, add --missing={value}. If it is a real value, add"
        " --allow missing-codes."
    )
    raise PrederrError(message, hint, format_row_location(sentinel.row_number))


@INPUT_CHECKS.register_function("totals")
def validate_no_total_record(
    options: Options,
    store: RecordStore,
    value_ranges: ValueRanges,
    format_row_location: LocationFormatter,
) -> None:
    """Raise if the last record is a total that appears only after a join, reshape or split."""
    if options.predictions or options.model_column or options.outcome:
        validate_last_record(store, value_ranges["observed", 0].high, format_row_location)


@INPUT_CHECKS.register_function("unmarked-doses")
def validate_no_unmarked_doses(
    zero_count: int, observation_count: int, tables: Sequence[MappedTable]
) -> None:
    """Raise if a table may contain unmarked doses, and too many observations are 0.

    At most 10% may be 0. In a NONMEM table, which lists every dose, none may be.
    """
    for mapped in tables:
        max_count = 0 if mapped.table.is_nonmem else _MAX_ZERO_PROPORTION * observation_count
        if mapped.mapping.dosing.has_unmarked_doses and zero_count > max_count:
            message = (
                f"The observed value is 0 in {zero_count:,} of"
                f" {format_count(observation_count, 'row')}, and no column (MDV, EVID or AMT)"
                " distinguishes doses from observations."
            )
            condition = quote_shell_argument(f"{mapped.mapping.observed[0].name} != 0")
            hint = (
                f"If these rows are doses, skip them with --where {condition}, or add MDV to the"
                " table. If they are observations, add --dose-rule none."
            )
            raise PrederrError(message, hint, mapped.table.name)


@INPUT_CHECKS.register_function("rounded-subjects")
def validate_no_merged_subjects(
    options: Options,
    sorted_subjects: pl.DataFrame | None,
    has_nonmem_table: bool,
    tables: Sequence[MappedTable],
    store: RecordStore,
) -> None:
    """Raise if the time restarts within a used subject whose name looks like a rounded number."""
    if (
        sorted_subjects is None
        or find_rounded_names(sorted_subjects["name"], has_nonmem_table).is_empty()
    ):
        return
    used_names = select_used_subjects(sorted_subjects, store)["name"]
    rounded_names = find_rounded_names(used_names, has_nonmem_table).to_list()
    ignored_names = set(map(casefold_name, options.ignore))
    for mapped in tables:
        time = mapped.mapping.dosing.time or next(iter(mapped.mapping.time), None)
        if not time or casefold_name(time.name) in ignored_names:
            continue
        if restart := find_time_restart(mapped, time, rounded_names):
            name, location = restart
            message = (
                f"The time restarts within subject {quote_value(name)}, which looks like a rounded"
                " number, so several subjects may have been merged."
            )
            hint = (
                f"{format_rounding_hint(has_nonmem_table)} If it is one subject, add"
                f" {format_ignore_flag(time)}."
            )
            raise PrederrError(message, hint, location)


@INPUT_CHECKS.register_function("mixed-quantiles")
def validate_single_quantile(
    marker_labels: Mapping[str, pl.Series], mappings: Sequence[ColumnMapping]
) -> None:
    """Raise if the used records are forecasts of several quantile levels."""
    model_names = {column.name for column in mappings[0].model}
    for name, labels in marker_labels.items():
        if casefold_name(name) not in QUANTILE_MARKERS or name in model_names:
            continue
        levels = sort_naturally(labels.filter(~is_missing_token(labels)))
        # 0.5 and 0.50 are one level.
        levels = levels.filter(pl.col("number").is_null() | pl.col("number").is_first_distinct())
        if len(levels) > 1:
            message = (
                f"The used records have {len(levels):,} values of {quote_value(name)}"
                f" ({format_list([quote_value(level) for level in levels['name']])}), so forecasts"
                " of different quantiles would be pooled as point predictions."
            )
            median = 0.5 if 0.5 in levels["number"] else 50 if 50 in levels["number"] else None
            condition = quote_shell_argument(f"{name} == {median or levels['name'][0]}")
            hint = (
                f"Select one level with --where {condition}. If the column does not hold quantile"
                f" levels, add --ignore {quote_shell_argument(name)}."
            )
            raise PrederrError(message, hint)


@INPUT_CHECKS.register_function("mixed-outcomes")
def validate_single_outcome(
    marker_labels: Mapping[str, pl.Series], mappings: Sequence[ColumnMapping], outcome: str | None
) -> None:
    """Raise if the used records mix values of DVID, CMT or YTYPE, or unstratified subproblems."""
    stratified = {casefold_name(c.name) for columns in mappings[0].strata for c in columns}
    for name, values in iter_mixed_markers(marker_labels, mappings[0].subject):
        if name.upper() != SUBPROBLEM or casefold_name(name) not in stratified:
            raise _make_mixed_marker_error(name, values, outcome)


def iter_mixed_markers(
    marker_labels: Mapping[str, pl.Series], subject_columns: Sequence[ColumnRef]
) -> Iterator[tuple[str, list[str]]]:
    """Yield (column name, sorted values) for each outcome or subproblem marker with 2+ values.

    A subproblem column that is one of `subject_columns` is skipped.
    """
    subject_names = {casefold_name(column.name) for column in subject_columns}
    for name, labels in marker_labels.items():
        is_subproblem = name.upper() == SUBPROBLEM and casefold_name(name) not in subject_names
        if not is_subproblem and name.upper() not in OUTCOME_MARKERS:
            continue
        values = labels.drop_nulls()
        values = values.filter(~is_missing_token(values))
        if name.upper() == "CMT":
            values = values.filter(strip_compartment_sign(values).is_first_distinct())
        if len(values) > 1:
            yield name, sort_naturally(values)["name"].to_list()


def _make_mixed_marker_error(name: str, values: Sequence[str], outcome: str | None) -> PrederrError:
    """Return the error for records of `outcome` with several `values` in the column `name`."""
    scope = f" of the outcome {quote_value(outcome)}" if outcome else ""
    message = (
        f"The used records{scope} have several values of {name}"
        f" ({format_list([quote_value(value) for value in values])}), which must not be pooled."
    )
    column = quote_shell_argument(name)
    condition = f"{name} == {values[0]}"
    if name.upper() == "CMT":
        compartment = values[0].lstrip("-")
        condition = f"{name} in {compartment},-{compartment}"
    where_flag = f"--where {quote_shell_argument(condition)}"
    if name.upper() == SUBPROBLEM:
        hint = (
            f"The subject IDs restart in each subproblem. Select one with {where_flag}, or add --by"
            f" {column}. If equal IDs denote different subjects, add --subject {column} as a second"
            " subject column."
        )
    elif outcome:
        hint = f"Select one with {where_flag}. If they are one outcome, add --ignore {column}."
    else:
        hint = (
            f"Report on each with --outcome {column}, or select one with {where_flag}. If they are"
            f" one outcome, add --ignore {column}."
        )
    return PrederrError(message, hint)


@INPUT_CHECKS.register_function("repeats")
def validate_no_pooled_models(
    options: Options,
    store: RecordStore,
    mappings: Sequence[ColumnMapping],
    table_names: Sequence[str],
    get_table_indices: GroupGetter,
    marker_labels: Mapping[str, pl.Series],
    sorted_subjects: pl.DataFrame | None,
) -> None:
    """Raise if two files, or two levels of a column named like a model, share observations."""
    model_markers = [
        (index, name, labels)
        for index, (name, labels) in enumerate(marker_labels.items())
        if casefold_name(name) in POOLED_MODEL_COLUMNS and len(labels) > 1
    ]
    if options.model_column or not (model_markers or len(table_names) > 1):
        return
    find_repeats = partial(
        find_repeated_group,
        store,
        subject_indices=None
        if sorted_subjects is None
        else rank_codes(sorted_subjects["index"].to_numpy()),
        has_origin=bool(options.origin),
    )
    allow_hint = "If they are different observations, add --allow repeats."
    key_hint = (
        "" if mappings[0].keys else ", and name the columns that identify a record with --key"
    )
    for index, name, labels in model_markers:
        order = labels.arg_sort().to_numpy()
        if pair := find_repeats(make_level_getter(store, index, order), is_model=True):
            level, original = (quote_value(labels[int(order[rank])] or "") for rank in pair)
            message = (
                f"In the column {quote_value(name)}, most observations of {level} recur under"
                f" {original}, so several models would be pooled as one."
            )
            flag = f"--model-column {quote_shell_argument(name)}"
            hint = f"If the levels are models, add {flag}{key_hint}. {allow_hint}"
            raise PrederrError(message, hint, table_names[0])
    if len(table_names) > 1 and (pair := find_repeats(get_table_indices, is_model=False)):
        message = (
            f"This file repeats the observations of {table_names[pair.original]}, so they would be"
            " scored twice as one model."
        )
        hint = f"If each file holds one model, give each with --predictions{key_hint}. {allow_hint}"
        raise PrederrError(message, hint, table_names[pair.group])


@INPUT_CHECKS.register_function("dependence")
def validate_independent_records(
    options: Options,
    tables: Sequence[MappedTable],
    store: RecordStore,
    models: Sequence[str],
    sorted_subjects: pl.DataFrame | None,
) -> None:
    """Raise if --confidence has no subjects, and the records appear to be dependent."""
    if options.confidence is None or sorted_subjects is not None:
        return
    consequence = (
        "Without --subject, --confidence assumes independent records, so the intervals would be"
        " too narrow."
    )
    allow_hint = "If the records are independent, add --allow dependence."
    if name := find_repeating_identifier(tables, store, options.ignore):
        message = (
            f"The column {quote_value(name)} looks like an identifier, and its values repeat."
            f" {consequence}"
        )
        hint = (
            f"If it identifies subjects, add --subject {quote_shell_argument(name)}. {allow_hint}"
        )
        raise PrederrError(message, hint, option="confidence")
    standard_error = 1 / math.sqrt(store.record_count)
    threshold = max(_MAX_AUTOCORRELATION, _AUTOCORRELATION_STANDARD_ERRORS * standard_error)
    for model_index, model in enumerate(models):
        autocorrelation = compute_error_autocorrelation(store, options, model_index)
        if autocorrelation > threshold:
            message = (
                f"The errors of {quote_value(model)} have a lag-1 autocorrelation of"
                f" {autocorrelation:.2f} in {'time' if options.time else 'file'} order, above the"
                f" threshold of {threshold:.2f}. {consequence}"
            )
            hint = (
                "Name the independent units with --subject; for a time series, use calendar"
                f" periods, as in --subject date=month. {allow_hint}"
            )
            raise PrederrError(message, hint, option="confidence")
