"""Load a `Dataset`: open the inputs, read them once, validate each outcome, and count its rows."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from math import inf

from prederr import limits
from prederr.config.options import Options
from prederr.config.outcomes import get_lloq_columns, get_outcome_options
from prederr.dataset.accumulator import OutcomeAccumulator
from prederr.dataset.column_mapping import Conditions, make_shared_column_error
from prederr.dataset.exclusions import list_exclusions
from prederr.dataset.inputs import open_inputs, report_hidden_rows
from prederr.dataset.outcome_dataset import AggregatorFactory, Dataset, OutcomeSchema
from prederr.dataset.record_batch import RecordBatch
from prederr.dataset.record_parser import Encoders
from prederr.dataset.store import ExcludedRowStore, SpillBuffer
from prederr.dataset.table_stack import ProgressCallback, TableStack
from prederr.parallel import map_in_order
from prederr.parsing.scales import get_unit_conversion
from prederr.parsing.typed_table import ColumnTyper
from prederr.validation.input_checks import make_no_records_error, run_input_checks
from prederr.validation.input_findings import collect_input_findings
lazy from prederr.dataset import outcomes, reshape, results
lazy from prederr.dataset.duplicate_keys import resolve_duplicate_keys
lazy from prederr.dataset.history import read_history
lazy from prederr.dataset.join import JoinSummary, join_predictions


def load_dataset(
    options: Options,
    frames: Mapping[str, object],
    report_progress: ProgressCallback,
    make_aggregator: AggregatorFactory,
) -> Dataset:
    """Read the input that `options` name, and validate it.

    `frames` holds the in-memory inputs, by the pseudo-path that stands for each in `options`.
    The used records of each outcome are passed to an aggregator from `make_aggregator` as they are
    selected. Raise PrederrError if the input is invalid.
    """
    # Invalid options are reported before any file is opened.
    conditions = Conditions.from_options(options)
    conversion = None if options.has_outcomes else get_unit_conversion(options)
    if not options.predictions and options.observed_from is None:
        for name in set(options.observed) & set(options.predicted):
            raise make_shared_column_error(name, "observed", "predicted")

    with ExitStack() as cleanup:
        typer = ColumnTyper(options)
        data_tables, prediction_tables = open_inputs(options, conditions, frames, typer, cleanup)
        history = None
        if options.history:
            history = read_history(options, typer, frames.get(options.history), cleanup)
        first_predictions = [tables[0] for tables in prediction_tables.values()]
        encoders = Encoders(
            options,
            [mapped.mapping for mapped in data_tables],
            [mapped.mapping for mapped in first_predictions],
        )
        data = TableStack(data_tables, encoders, options, report_progress)
        predictions = {
            model_name: TableStack(tables, encoders, options, report_progress)
            for model_name, tables in prediction_tables.items()
        }
        predicted_names = [c.name for c in next(iter(predictions.values()), data).mapping.predicted]
        # Without keys and outcomes, rows are independent, and memory use is bounded.
        is_streamed = not (data.mapping.keys or options.has_outcomes)
        buffer = SpillBuffer(limits.STORE_MEMORY_BYTES if is_streamed else inf)
        unassigned = ExcludedRowStore(buffer)

        def create_accumulator(
            name: str | None, models: Sequence[str], failed_models: Sequence[str] = ()
        ) -> OutcomeAccumulator:
            schema = OutcomeSchema(
                name=name,
                options=get_outcome_options(options, name),
                models=models,
                has_subjects=bool(data.mapping.subject),
            )
            return OutcomeAccumulator(
                schema,
                failed_models=failed_models,
                conversion=conversion if name is None else get_unit_conversion(schema.options),
                lloq_columns=get_lloq_columns(options),
                aggregator=make_aggregator(schema),
                buffer=buffer,
            )

        join = None
        if is_streamed:
            outcomes.validate_model_count(len(predicted_names))
            accumulator = create_accumulator(None, predicted_names)
            for processed in data.map_batches(accumulator.process_batch):
                accumulator.merge_batch(processed)
            accumulators = [accumulator]
        else:
            rows, join = _read_and_join(data, predictions, options, report_progress)
            sources = _get_file_sources(options, predictions)
            groups = outcomes.split_outcomes(
                rows, data, options, sources, predicted_names, unassigned
            )
            del rows
            accumulators = [_accumulate_records(group, create_accumulator) for group in groups]

        unassigned_exclusions = list_exclusions(unassigned.count_by_reason, options)
        if not accumulators:
            table_names = [mapped.table.name for mapped in data_tables]
            raise make_no_records_error(unassigned_exclusions, table_names)
        stacks = [data, *predictions.values()]
        table_findings = list(report_hidden_rows(t for stack in stacks for t in stack.tables))
        forecast_filters = first_predictions[0].where_filters if first_predictions else ()
        outcome_datasets = []
        for index, accumulator in enumerate(accumulators):
            evidence = results.collect_evidence(accumulator, accumulators, data, forecast_filters)
            run_input_checks(evidence)
            findings = [*table_findings, *collect_input_findings(evidence)]
            column_names = results.get_column_names(
                data, options, predicted_names, index, typer.horizon_unit
            )
            counts = results.build_counts(accumulator, evidence, column_names, join, findings)
            outcome_datasets.append(results.build_outcome_dataset(accumulator, counts, data))
        inputs = [
            mapped.describe_input(row_count)
            for stack in stacks
            for mapped, row_count in zip(stack.tables, stack.row_counts, strict=True)
        ]
        if history:
            outcome_datasets = [history.attach_scales(dataset) for dataset in outcome_datasets]
            inputs += history.inputs
        return Dataset(
            inputs=inputs,
            outcome_datasets=outcome_datasets,
            unassigned=[exclusion for exclusion in unassigned_exclusions if exclusion.row_count],
            unmatched_prediction_count=join.unmatched_count if join else None,
            list_excluded=partial(results.list_excluded, accumulators, unassigned, data, options),
        )


def _read_and_join(
    data: TableStack,
    predictions: Mapping[str, TableStack],
    options: Options,
    report_progress: ProgressCallback,
) -> tuple[RecordBatch, JoinSummary | None]:
    """Read `data` into memory, resolve duplicate keys, and join each stack of `predictions`."""
    rows = data.read_all_rows()
    if options.model_column:
        reshape.clear_missing_models(rows, data)
    if data.mapping.keys:
        report_progress("Checking keys")
        resolve_duplicate_keys(rows, data, options)
    if not predictions:
        return rows, None
    return join_predictions(rows, data, list(predictions.values()), options)


def _get_file_sources(options: Options, predictions: Mapping[str, TableStack]) -> list[str | None]:
    """Return the file names for `build_model_names`. A single unnamed file contributes no name."""
    explicit_names = [file.model for file in options.predictions]
    return [None] if explicit_names in ([], [None]) else list(predictions)


def _accumulate_records(
    records: outcomes.OutcomeRecords,
    create_accumulator: Callable[[str | None, Sequence[str], Sequence[str]], OutcomeAccumulator],
) -> OutcomeAccumulator:
    """Return a new accumulator that has processed all `records` of one outcome."""
    accumulator = create_accumulator(records.name, records.models, records.failed_models)
    for processed in map_in_order(
        lambda build_batch: accumulator.process_batch(build_batch()), records.batches
    ):
        accumulator.merge_batch(processed)
    accumulator.excluded.append_excluded(records.excluded_rows)
    accumulator.unlabelled = records.unlabelled
    return accumulator
