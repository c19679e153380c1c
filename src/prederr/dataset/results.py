"""Convert a filled `OutcomeAccumulator` to the inputs of the checks and to the loader's output."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from prederr.config.options import Options
from prederr.dataset.accumulator import OutcomeAccumulator
from prederr.dataset.column_mapping import ColumnMapping
from prederr.dataset.exclusions import (
    ExclusionReason,
    describe_exclusion,
    list_exclusions,
    list_requested_reasons,
)
from prederr.dataset.outcome_dataset import OutcomeDataset
from prederr.dataset.outcomes import get_predicted_names
from prederr.dataset.record_batch import RecordBatch, concat_batches
from prederr.dataset.store import ExcludedRowStore
from prederr.dataset.table_stack import TableStack
from prederr.dataset.unscored import evaluate_unused_records, sum_censoring, sum_unscored
from prederr.parsing.filters import Filter
from prederr.record_counts import (
    CensoringCount,
    CheckResult,
    ColumnNames,
    Finding,
    RecordCounts,
    UnscoredCount,
)
from prederr.validation.registry import InputEvidence
lazy from prederr.dataset.join import JoinSummary

# The --allow values that disable an input check. The others concern gates.
_OPTIONAL_CHECKS = ("totals", "missing-codes", "repeats", "dependence")


def collect_evidence(
    accumulator: OutcomeAccumulator,
    accumulators: Sequence[OutcomeAccumulator],
    data: TableStack,
    forecast_filters: Sequence[Filter],
) -> InputEvidence:
    """Return the values that checks and findings need about the outcome of `accumulator`.

    `accumulators` are those of all outcomes, and `data` is the stack that they were read from.
    `forecast_filters` are the --where conditions that a predictions file evaluated.
    """
    options = accumulator.schema.options
    encoders = data.encoders
    mappings = [mapped.mapping for mapped in data.tables]
    active_reasons = list_requested_reasons(options)
    active_reasons += [reason for mapping in mappings for reason in mapping.dosing.active_reasons]
    if data.mapping.joins_origins:
        active_reasons.append(ExclusionReason.TRAINING_PERIOD)
    likelihood_row = accumulator.likelihood_rows.first_row_number
    return InputEvidence(
        options=options,
        outcome=accumulator.schema.name,
        models=accumulator.schema.models,
        all_models=list(dict.fromkeys(m for other in accumulators for m in other.schema.models)),
        store=accumulator.store,
        tables=data.tables,
        mappings=mappings,
        table_names=[mapped.table.name for mapped in data.tables],
        has_nonmem_table=any(mapped.table.is_nonmem for mapped in data.tables),
        where_filters=[[*mapped.where_filters, *forecast_filters] for mapped in data.tables],
        format_row_location=data.format_row_location,
        get_table_indices=lambda batch: data.locate_rows(batch.get_row_numbers())[0],
        exclusions=list_exclusions(accumulator.excluded.count_by_reason, options, active_reasons),
        excluded_count_by_reason=accumulator.excluded.count_by_reason,
        used_row_count=accumulator.used_row_count,
        observation_count=accumulator.counts.observation_count,
        zero_count=accumulator.counts.zero_count,
        missing_prediction_counts=accumulator.counts.missing_prediction_counts,
        likelihood_rows=accumulator.likelihood_rows,
        likelihood_rules=data.get_table(likelihood_row).mapping.dosing if likelihood_row else None,
        invalid_weight_rows=accumulator.invalid_weight_rows,
        value_ranges=accumulator.value_ranges,
        time_types=encoders.time_types,
        marker_labels={
            name: encoders.markers.get_labels().gather(codes)
            for name, codes in zip(encoders.marker_names, accumulator.marker_codes, strict=False)
        },
        sorted_subjects=encoders.subject.sorted_labels if data.mapping.subject else None,
        repeated_row_count=accumulator.repeated_rows.count_duplicates(),
        repeated_observation_count=accumulator.repeated_observations.count_duplicates(),
    )


def get_column_names(
    data: TableStack,
    options: Options,
    predicted_names: Sequence[str],
    outcome_index: int,
    horizon_unit: str,
) -> ColumnNames:
    """Return the names of the columns that the outcome with index `outcome_index` uses."""
    mapping = data.mapping
    return ColumnNames(
        observed=mapping.observed[outcome_index if len(mapping.observed) > 1 else 0].name,
        predicted=tuple(get_predicted_names(options, predicted_names, outcome_index)),
        subject=tuple(column.name for column in mapping.subject),
        key=tuple(column.name for column in data.key_columns),
        time=mapping.time[0].name if mapping.time else None,
        time_is_datetime="dates" in data.encoders.time_types,
        time_is_duration="durations" in data.encoders.time_types,
        origin=data.key_columns[-1].name if options.origin else None,
        horizon_unit=horizon_unit,
        weight=mapping.weight[0].name if mapping.weight else None,
        censoring_flags=tuple(column.name for column in mapping.dosing.censoring_flags),
    )


def build_counts(
    accumulator: OutcomeAccumulator,
    evidence: InputEvidence,
    column_names: ColumnNames,
    join: JoinSummary | None,
    findings: Sequence[Finding],
) -> RecordCounts:
    """Return the `RecordCounts` of an outcome that has passed the input checks."""
    options = accumulator.schema.options
    models = accumulator.schema.models
    counts = accumulator.counts
    conversion = accumulator.conversion
    excluded_counts = accumulator.excluded.count_by_reason
    record_count = accumulator.store.record_count
    failed_models = [model for model in accumulator.failed_models if model != options.reference]
    unused = evaluate_unused_records(
        accumulator.unused, accumulator.store, models, failed_models, options
    )
    unscored = [*unused.unscored, *accumulator.unlabelled]
    usable_count = record_count + sum(count.observation_count for count in unscored)
    usable_weight = counts.used_weight + sum(count.weight for count in unscored)
    if failed_models:
        # The records that the other models are scored on lack these models' predictions too.
        by_model = dict.fromkeys(failed_models, record_count)
        unscored.append(UnscoredCount("unpredicted", record_count, counts.used_weight, by_model))
    censoring = []
    if unused.censoring or any(e.reason == "censored" and e.row_count for e in evidence.exclusions):
        censoring = [CensoringCount(m, 0, counts.below_lloq_counts[m], 0, None) for m in models]
    checks = _iter_check_results(
        options, evidence.mappings[0], column_names.key, join, evidence.repeated_row_count
    )
    return RecordCounts(
        column_names=column_names,
        models=tuple(models),
        read_row_count=accumulator.used_row_count + excluded_counts.total(),
        used_row_count=accumulator.used_row_count,
        record_count=record_count,
        exclusions=evidence.exclusions,
        usable_count=usable_count,
        usable_weight=usable_weight,
        unscored=sum_unscored(unscored),
        censoring=sum_censoring([*censoring, *unused.censoring]),
        invalid_prediction_count=counts.invalid_prediction_count,
        missing_prediction_counts={m: counts.missing_prediction_counts[m] for m in models},
        unmatched_prediction_count=join.unmatched_count if join else None,
        unit_conversion=(
            (float(conversion.factor), float(conversion.offset)) if conversion else None
        ),
        checks=tuple(checks),
        findings=(*(join.findings if join else ()), *findings),
    )


def _iter_check_results(
    options: Options,
    mapping: ColumnMapping,
    key_names: Sequence[str],
    join: JoinSummary | None,
    repeated_row_count: int,
) -> Iterator[CheckResult]:
    """Yield the status of each disabled check, of the `join`, and of the check for duplicates.

    Duplicates are detected on `key_names` if `mapping` has a key, and else on whole rows.
    """
    for code in dict.fromkeys(options.allow):
        if code in _OPTIONAL_CHECKS:
            yield CheckResult(code, "disabled")
    if join:
        values = {"file_count": join.file_count, "unmatched_count": join.unmatched_count}
        yield CheckResult("prediction_join", "passed", values)
    if mapping.keys:
        columns = (*mapping.outcome, *mapping.model, *mapping.subject)
        names = tuple(dict.fromkeys([*(column.name for column in columns), *key_names]))
        yield CheckResult("unique_keys", "passed", {"columns": names})
    else:
        yield CheckResult("unique_keys", "skipped")
        values = {"row_count": repeated_row_count}
        yield CheckResult("repeated_rows", "warning" if repeated_row_count else "passed", values)


def build_outcome_dataset(
    accumulator: OutcomeAccumulator, record_counts: RecordCounts, data: TableStack
) -> OutcomeDataset:
    """Return the records of `accumulator`, with the labels that decode their codes."""
    encoders = data.encoders
    subjects = encoders.subject.levels if data.mapping.subject else None
    excluded_by_subject = np.zeros(len(subjects.names) if subjects else 0, np.int64)
    if subjects:
        for rows in accumulator.excluded:
            np.add.at(excluded_by_subject, subjects.get_indices(rows.subject[rows.subject > 0]), 1)
    return OutcomeDataset(
        outcome=accumulator.schema.name,
        options=accumulator.schema.options,
        record_counts=record_counts,
        store=accumulator.store,
        aggregator=accumulator.aggregator,
        subjects=subjects,
        excluded_by_subject=excluded_by_subject,
        strata={
            encoder.name: encoder.get_levels(codes)
            for encoder, codes in zip(encoders.strata, accumulator.stratum_codes, strict=True)
        },
        decode_keys=encoders.keys.decode_keys,
    )


def list_excluded(
    accumulators: Sequence[OutcomeAccumulator],
    unassigned: ExcludedRowStore,
    data: TableStack,
    options: Options,
) -> pl.DataFrame:
    """Return the table of all excluded rows, in input order, for --export excluded."""
    stores = {accumulator.schema.name: accumulator.excluded for accumulator in accumulators}
    tables = [
        _tabulate_excluded(outcome, store, data, options)
        for outcome, store in (*stores.items(), (None, unassigned))
    ]
    table = pl.concat(tables).sort("record", maintain_order=True)
    return table if options.has_outcomes else table.drop("outcome")


def _tabulate_excluded(
    outcome: str | None, store: ExcludedRowStore, data: TableStack, options: Options
) -> pl.DataFrame:
    """Return the location in `data`, the subject and the reason of each row in `store`."""
    empty = np.empty(0, np.int64)
    no_rows = RecordBatch(subject=empty, exclusion_reason=empty, row_numbers=[empty])
    rows = concat_batches(store) if store.record_count else no_rows
    row_numbers = rows.get_row_numbers()
    table_indices, numbers_in_table = data.locate_rows(row_numbers)
    paths = [mapped.table.path or None for mapped in data.tables]
    codes = range(1, ExclusionReason.FILTERED + len(options.where))
    reasons, details = zip(*(describe_exclusion(code, options) for code in codes), strict=True)
    return pl.DataFrame(
        {
            "outcome": pl.repeat(outcome, len(rows), dtype=pl.String, eager=True),
            "file": pl.Series(paths, dtype=pl.String).gather(table_indices),
            "record": row_numbers.astype(np.int64),
            "record_in_file": numbers_in_table,
            "subject": data.encoders.subject.get_labels().gather(rows.subject),
            "reason": pl.Series(reasons).gather(rows.exclusion_reason - 1),
            "detail": pl.Series(details).gather(rows.exclusion_reason - 1),
        }
    )
