"""Build the section on excluded rows and on the input checks."""

from collections.abc import Iterator, Sequence

from prederr.config.options import Options
from prederr.formatting import (
    format_count,
    format_data_value,
    format_list,
    join_sentences,
    join_with_and,
    quote_value,
    shorten_text,
)
from prederr.record_counts import Exclusion, RecordCounts
from prederr.report.document import Block, Note, PageLimits, Paragraph, Table
from prederr.report.formatter import OutcomeFormatter, attach_unit
from prederr.report.table_parts import (
    build_count_column,
    build_key_column,
    build_model_column,
    build_number_column,
    build_text_column,
    format_truncation_note,
)
from prederr.result import Result

_MAX_EXCLUDED_SUBJECTS = 50
_MAX_DETAIL_LENGTH = 200
# By --allow value, for those that disable an input check. The provenance lists the others.
_CHECK_LABELS = {
    "totals": "total rows",
    "missing-codes": "missing-value codes",
    "repeats": "repeated observations",
    "dependence": "dependent records",
}


def build_exclusion_blocks(formatter: OutcomeFormatter, page_limits: PageLimits) -> Iterator[Block]:
    """Yield one outcome's row counts, exclusion rules, input checks and excluded subjects."""
    counts, options = formatter.outcome.record_counts, formatter.options
    yield Paragraph(_describe_row_counts(formatter))
    if counts.exclusions:
        lloq = options.lloq
        if isinstance(lloq, float):
            lloq = attach_unit(format_data_value(lloq), formatter.units)
        yield _build_exclusion_table(
            formatter.format_title("Rows not used, by reason"),
            counts.exclusions,
            lloq_text=f"--lloq {lloq}",
        )
    if counts.censoring:
        yield _build_censoring_table(formatter, page_limits)
    if any(
        exclusion.reason == "censored" and exclusion.row_count for exclusion in counts.exclusions
    ):
        yield Note(
            "Censored records are excluded from every metric. This shifts the bias of the range"
            " next to the censoring limit (the lowest range for a lower limit), since only its"
            " uncensored records remain."
        )
    sentences = [*_describe_parsing_options(options, counts), *_describe_checks(options, counts)]
    yield Paragraph(" ".join(sentences))
    subjects = formatter.outcome.excluded_subjects
    if subjects.height:
        rows = subjects.head(min(page_limits.max_rows, _MAX_EXCLUDED_SUBJECTS))
        yield Table(
            caption=formatter.format_title("Subjects with no used record"),
            columns=[
                build_key_column("Subject", rows["subject"]),
                build_count_column("Excluded rows", rows["records"]),
            ],
            note=format_truncation_note(
                rows.height, subjects.height, "subjects", "excluded_subjects"
            ),
        )


def build_unassigned_blocks(result: Result) -> Iterator[Block]:
    """Yield the table of excluded rows of `result` that belong to no outcome, if there are any."""
    if result.unassigned:
        yield _build_exclusion_table("Rows that belong to no outcome", result.unassigned)


def _describe_row_counts(formatter: OutcomeFormatter) -> str:
    """Return a paragraph with the read, used and excluded counts, and what makes a record valid."""
    counts, options = formatter.outcome.record_counts, formatter.options
    non_observation_count = sum(
        exclusion.row_count
        for exclusion in counts.exclusions
        if exclusion.reason == "non_observation"
    )
    parts = [
        f"{counts.used_row_count:,} used",
        f"{counts.excluded_row_count - non_observation_count:,} excluded",
    ]
    if non_observation_count:
        parts.append(format_count(non_observation_count, "non-observation row"))
    predictions = "every model's prediction" if formatter.has_multiple_models else "the prediction"
    conditions = ["present", "finite", "uncensored"]
    if options.scale != "linear" and options.input_scale == "linear":
        conditions.append("positive")
    subject = " it has a subject, and if" if formatter.outcome.has_subjects else ""
    return (
        f"{format_count(counts.read_row_count, 'row')} read = {' + '.join(parts)}. A record is"
        f" used only if{subject} the observation and {predictions} are {join_with_and(conditions)}."
    )


def _build_censoring_table(formatter: OutcomeFormatter, page_limits: PageLimits) -> Table:
    """Return each model's counts of censored records and its largest implied error."""
    all_counts = formatter.outcome.record_counts.censoring
    counts = all_counts[: page_limits.max_rows]
    implied_errors = (count.largest_implied_error for count in counts)
    columns = [
        build_model_column(formatter, (count.model for count in counts)),
        build_count_column("Observation only", (count.observed_only for count in counts)),
        build_count_column("Prediction only", (count.predicted_only for count in counts)),
        build_count_column("Both", (count.both for count in counts)),
        build_number_column(
            formatter, "Largest implied error", implied_errors, formatter.error_units
        ),
    ]
    note = join_sentences(
        "The counts are of records in which only the observation, only the prediction, or both lie"
        " beyond the censoring limit. An implied error is the smallest absolute error that is"
        " consistent with the limit: an observation below 2 that is predicted as 5 implies at"
        " least 3.",
        format_truncation_note(len(counts), len(all_counts), "models", "censoring"),
    )
    caption = formatter.format_title("Records beyond a censoring limit")
    return Table(caption=caption, columns=columns, note=note)


def _get_category(exclusion: Exclusion) -> str:
    if exclusion.reason == "non_observation":
        return "non-observation"
    return "excluded: unusable" if exclusion.is_data_loss else "excluded: not selected"


def _build_exclusion_table(
    caption: str, exclusions: Sequence[Exclusion], lloq_text: str = "--lloq"
) -> Table:
    """Return a row for each of `exclusions`; `lloq_text` replaces "--lloq" in their details."""
    details = [
        ("does not satisfy --where " if exclusion.reason == "filtered" else "")
        + shorten_text(exclusion.detail, _MAX_DETAIL_LENGTH).replace("--lloq", lloq_text)
        for exclusion in exclusions
    ]
    columns = [
        build_key_column("Reason", (exclusion.reason for exclusion in exclusions)),
        build_text_column("Criterion", details),
        build_count_column("Rows", (exclusion.row_count for exclusion in exclusions)),
        build_text_column("Category", map(_get_category, exclusions)),
    ]
    applied_count = sum(exclusion.row_count > 0 for exclusion in exclusions)
    note = join_sentences(
        applied_count > 1 and "A row counts once, under the first reason that applies.",
        applied_count > 0 and "--export excluded=excluded.csv lists these rows.",
    )
    return Table(caption=caption, columns=columns, note=note)


def _describe_parsing_options(options: Options, counts: RecordCounts) -> Iterator[str]:
    """Yield a sentence for each option, detected column or disabled check that affects reading."""
    if options.missing:
        tokens = ", ".join(map(quote_value, options.missing))
        yield f"These values were read as missing (--missing): {tokens}."
    if options.dose_rule == "none":
        yield "Dose detection was disabled (--dose-rule none)."
    if flag_columns := counts.column_names.censoring_flags:
        names = ", ".join(map(quote_value, flag_columns))
        yield f"These columns were read as censoring flags: {names}."
    if options.censored:
        yield f"Records were censored where {' or '.join(map(quote_value, options.censored))}."
    if options.ignore:
        ignored_columns = format_list([quote_value(name) for name in options.ignore])
        yield f"No automatic rule read {ignored_columns} (--ignore)."
    for check in counts.checks:
        if check.status == "disabled" and check.code in _CHECK_LABELS:
            label = _CHECK_LABELS[check.code]
            yield f"The check for {label} was disabled (--allow {check.code})."
    if counts.column_names.time_is_duration:
        yield "The times are stored as durations, and are shown in hours."


def _describe_checks(options: Options, counts: RecordCounts) -> Iterator[str]:
    """Yield sentences on how predictions were matched and how duplicates were checked."""
    checks = {check.code: check for check in counts.checks}
    if join := checks.get("prediction_join"):
        files = format_count(join.values["file_count"], "separate input")
        yield (
            f"Predictions were joined from {files}. Predictions that match no"
            f" observation: {join.values['unmatched_count']:,}."
        )
    if options.model_column:
        yield (
            "The input has one row per record and model. This section counts rows; n in the"
            " other sections counts records."
        )
    if checks["unique_keys"].status == "passed":
        key = " + ".join(checks["unique_keys"].values["columns"])
        yield f"The key ({key}) is unique among the used records."
    else:
        yield "Records were not checked for duplicate keys, since no --key was given."
    if repeated_rows := checks.get("repeated_rows"):
        if row_count := repeated_rows.values["row_count"]:
            yield f"Used rows that are exact duplicates of an earlier row: {row_count}."
        else:
            yield "No used row is an exact duplicate of an earlier row."
