"""Split the rows by outcome, and determine the models of each outcome."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from prederr import limits
from prederr.arrays import IntArray
from prederr.config.options import Options
from prederr.config.outcomes import validate_outcome_names
from prederr.dataset.exclusions import ExclusionReason, is_observation, mark_excluded
from prederr.dataset.record_batch import PendingRecords, RecordBatch, iter_slices
from prederr.dataset.store import ExcludedRowStore
from prederr.dataset.table_stack import TableStack
from prederr.dataset.unscored import count_unlabelled_rows
from prederr.errors import PrederrError
from prederr.formatting import quote_value
from prederr.parsing.label_encoding import OutcomeEncoder, find_distinct_codes
from prederr.parsing.numbers import is_missing_token
from prederr.record_counts import UnscoredCount
lazy from prederr.dataset import reshape

_MISSING_LABEL_REASONS = (ExclusionReason.MISSING_SUBJECT, ExclusionReason.MISSING_OUTCOME)


class OutcomeRecords(NamedTuple):
    """The records of one outcome, with one prediction column per model."""

    name: str | None
    models: Sequence[str]
    # Models that have a column or rows in this outcome, but no prediction. They are not scored.
    failed_models: Sequence[str]
    batches: Iterable[PendingRecords]
    # Excluded rows of a long layout, which are part of no record in `batches`.
    excluded_rows: RecordBatch
    # The observations in rows that lack a subject, an outcome or a model, and form no record.
    unlabelled: Sequence[UnscoredCount] = ()


def get_predicted_names(
    options: Options, column_names: Sequence[str], outcome_index: int
) -> Sequence[str]:
    """Return those of the predicted `column_names` that belong to the outcome `outcome_index`."""
    return [column_names[outcome_index]] if len(options.observed) > 1 else column_names


def build_model_names(sources: Sequence[str | None], column_names: Sequence[str]) -> list[str]:
    """Return a model name for each source and predicted column.

    A source is the name of a predictions file, a value of --model-column, or None.
    """
    if len(column_names) == 1:
        return [source or column_names[0] for source in sources]
    return [f"{source}:{name}" if source else name for source in sources for name in column_names]


def split_outcomes(
    rows: RecordBatch,
    stack: TableStack,
    options: Options,
    file_sources: Sequence[str | None],
    predicted_names: Sequence[str],
    unassigned: ExcludedRowStore,
) -> Iterator[OutcomeRecords]:
    """Yield the records of each outcome in `rows`, and add rows of no outcome to `unassigned`.

    Models are named after `predicted_names`, and after `file_sources` or the model column. Raise
    PrederrError at the end if a model has no prediction in any outcome.
    """
    observed_code = None
    if options.observed_from is not None:
        rows, observed_code = reshape.extract_observed_level(rows, stack, options.observed_from)
    model_codes = reshape.list_model_codes(rows) if options.model_column else []
    model_codes = [code for code in model_codes if code != observed_code]
    sources = _decode_models(stack, model_codes) if options.model_column else file_sources
    scored_models: set[str] = set()
    groups, other_rows = _group_by_outcome(rows, stack.encoders.outcome, options)
    unassigned.append_excluded(other_rows)
    lacks_outcome = np.isin(other_rows.exclusion_reason, _MISSING_LABEL_REASONS)
    missing_outcome = count_unlabelled_rows(other_rows, lacks_outcome, "missing_outcome", options)
    for index, (name, outcome_rows) in enumerate(groups):
        column_names = get_predicted_names(options, predicted_names, index)
        if options.model_column:
            records = _prepare_long_layout(
                name, outcome_rows, stack, options, model_codes, observed_code, column_names
            )
        else:
            models = build_model_names(sources, column_names)
            records = _prepare_wide_layout(name, outcome_rows, models, bool(options.outcome))
        scored_models.update(records.models)
        yield records._replace(unlabelled=[*records.unlabelled, missing_outcome])
    if options.outcome and scored_models:
        for model in build_model_names(sources, get_predicted_names(options, predicted_names, 0)):
            if model not in scored_models:
                hint = "Check its prediction column, or remove the model."
                raise PrederrError(f"The model {quote_value(model)} predicts no observation.", hint)


def validate_model_count(model_count: int) -> None:
    """Raise PrederrError if `model_count` exceeds `limits.MAX_MODELS`."""
    if model_count > limits.MAX_MODELS:
        message = f"There are {model_count:,} models, and the limit is {limits.MAX_MODELS:,}."
        raise PrederrError(message, "Check --model-column, or select fewer with --where.")


def _group_by_outcome(
    rows: RecordBatch, encoder: OutcomeEncoder, options: Options
) -> tuple[Iterable[tuple[str | None, RecordBatch]], RecordBatch]:
    """Return (outcome name, rows) for each outcome in report order, and the rows of no outcome."""
    if not options.has_outcomes:
        return [(None, rows)], rows.take_records(slice(0))
    codes = _get_observation_outcomes(rows, encoder) if options.outcome else rows.outcome
    outcomes = list(encoder.list_outcomes(codes))
    if outcomes:
        # The options may also name an outcome that --where has excluded.
        validate_outcome_names(options, encoder.get_labels().drop_nulls().to_list())
    group_by_code = np.zeros(int(rows.outcome.max()) + 1, np.uint16)
    group_by_code[[code for code, _ in outcomes]] = np.arange(1, len(outcomes) + 1)
    groups = group_by_code[rows.outcome]
    group_ends = np.cumsum(np.bincount(groups, minlength=len(outcomes) + 1))
    other_indices, *group_indices = np.split(np.argsort(groups, kind="stable"), group_ends[:-1])
    others = rows.take_records(other_indices)
    reasons = others.exclusion_reason
    mark_excluded(reasons, reasons == 0, ExclusionReason.MISSING_OUTCOME)
    named_groups = (
        (name, rows.take_records(indices))
        for (_, name), indices in zip(outcomes, group_indices, strict=True)
    )
    return named_groups, others


def _get_observation_outcomes(rows: RecordBatch, encoder: OutcomeEncoder) -> IntArray:
    """Return the outcome codes of the observations in `rows`.

    A label such as NA counts as an outcome only in a row with an observed value: it may be sodium.
    """
    is_missing_label = is_missing_token(encoder.get_labels()).to_numpy()
    is_empty_row = is_missing_label[rows.outcome] & np.isnan(rows.mask_censored_text().observed)
    return rows.outcome.compress(is_observation(rows.exclusion_reason) & ~is_empty_row)


def _prepare_wide_layout(
    name: str | None, rows: RecordBatch, models: Sequence[str], may_omit_models: bool
) -> OutcomeRecords:
    """Return the records of an outcome whose `rows` already have one column per model.

    If `may_omit_models` is true, models without any prediction in `rows` are removed.
    """
    failed_models = []
    if may_omit_models:
        is_included = rows.exclusion_reason == 0
        has_predictions = [not np.isnan(column[is_included]).all() for column in rows.predicted]
        if any(has_predictions):
            # A predictions file without rows for this outcome omits it, and does not fail it.
            is_omitted = [is_unmatched[is_included].all() for is_unmatched in rows.is_unmatched]
            failed_models = [
                model
                for index, model in enumerate(models)
                if not has_predictions[index] and not (is_omitted and is_omitted[index])
            ]
            models = list(compress(models, has_predictions))
            rows = rows.select_models(has_predictions)
    validate_model_count(len(models))
    chunks = iter_slices(len(rows), limits.BATCH_ROWS)
    batches = (partial(rows.take_records, chunk) for chunk in chunks)
    return OutcomeRecords(name, models, failed_models, batches, RecordBatch())


def _prepare_long_layout(
    name: str | None,
    rows: RecordBatch,
    stack: TableStack,
    options: Options,
    model_codes: Sequence[int],
    observed_code: int | None,
    column_names: Sequence[str],
) -> OutcomeRecords:
    """Return the records of an outcome that has one of its `rows` per model and record."""
    failed_codes = []
    if name is not None:
        present = find_distinct_codes(rows.model[rows.exclusion_reason == 0])
        predicting = reshape.find_predicting_models(rows)
        failed_codes = [code for code in model_codes if code in present and code not in predicting]
        model_codes = [code for code in model_codes if code in predicting]
    if not model_codes:
        reasons = rows.exclusion_reason
        mark_excluded(reasons, reasons == 0, ExclusionReason.MISSING_PREDICTED)
    models = build_model_names(_decode_models(stack, model_codes), column_names)
    failed_models = build_model_names(_decode_models(stack, failed_codes), column_names)
    validate_model_count(len(models))
    batches: Iterable[PendingRecords] = ()
    unlabelled = []
    if model_codes:
        batches, is_surplus = reshape.reshape_to_wide(rows, stack, model_codes, observed_code)
        unlabelled.append(count_unlabelled_rows(rows, is_surplus, "unpredicted", options))
    excluded_rows = rows.take_records(np.flatnonzero(rows.exclusion_reason))
    lacks_subject = excluded_rows.exclusion_reason == int(ExclusionReason.MISSING_SUBJECT)
    unlabelled.append(
        count_unlabelled_rows(excluded_rows, lacks_subject, "missing_subject", options)
    )
    return OutcomeRecords(name, models, failed_models, batches, excluded_rows, unlabelled)


def _decode_models(stack: TableStack, codes: Sequence[int]) -> list[str | None]:
    labels = stack.encoders.model.get_labels()
    return [labels[code] for code in codes]
