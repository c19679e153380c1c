"""Open the input files, map their columns, and detect their number notation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from prederr.config.options import Options
from prederr.dataset.column_mapping import (
    BoundCondition,
    ColumnMapping,
    Conditions,
    MissingColumnError,
    get_required_columns,
    list_indices,
    list_key_names,
    map_columns,
)
from prederr.errors import PrederrError, format_flag
from prederr.formatting import (
    escape_unprintable,
    format_count,
    format_list,
    quote_value,
    suggest_closest,
)
from prederr.parsing.decimal_separator import detect_decimal_separator
from prederr.parsing.filters import Filter
from prederr.parsing.labels import Notation
from prederr.parsing.typed_table import ColumnTyper
from prederr.readers.base import InputTable, find_column_indices
from prederr.readers.dataframe import FRAME_NAME, open_dataframe
from prederr.readers.formats import open_tables
from prederr.readers.source import Source, get_file_stem, open_sources
from prederr.record_counts import Finding, InputInfo
lazy from prederr.dataset.suggestions import suggest_command

# A table and its file, or None for a data frame.
type _OpenTable = tuple[InputTable, Source | None]


@dataclass(frozen=True, kw_only=True, eq=False)
class MappedTable:
    """An open table, with everything that is needed to parse its batches."""

    table: InputTable
    # None for a data frame.
    source: Source | None
    mapping: ColumnMapping
    notation: Notation
    where_filters: Sequence[Filter]
    censoring_filters: Sequence[Filter]
    # The columns to read, and the subset that the reader may parse as numbers.
    column_indices: Sequence[int]
    numeric_indices: Sequence[int]

    def describe_input(self, row_count: int) -> InputInfo:
        """Return the provenance of the table. Call it after reading, when the hash is final."""
        if self.mapping.is_data:
            info = build_input_info(self.table, self.source, "data", row_count)
        else:
            info = build_input_info(self.table, self.source, "predictions", None)
        if self.notation.decimal_separator == "comma":
            return replace(info, description=f"{info.description}; decimal comma")
        return info


def build_input_info(
    table: InputTable, source: Source | None, role: str, row_count: int | None
) -> InputInfo:
    """Return the provenance of `table`, which was read from `source` or else from a data frame."""
    if source is None:
        return InputInfo(
            path=table.name, role=role, description="given from Python", row_count=row_count
        )
    return InputInfo(
        path=source.name,
        role=role,
        description=table.description,
        row_count=row_count,
        sha256=source.get_sha256(),
        byte_count=source.size,
        is_stream=source.is_stream,
    )


def open_inputs(
    options: Options,
    conditions: Conditions,
    frames: Mapping[str, object],
    typer: ColumnTyper,
    cleanup: ExitStack,
) -> tuple[list[MappedTable], dict[str, list[MappedTable]]]:
    """Return the data tables, and the prediction tables by model name.

    `frames` holds the in-memory inputs by pseudo-path; that of the data is `FRAME_NAME`. The tables
    stay open until `cleanup` exits.
    """
    if FRAME_NAME not in frames and not options.files:
        hint = "Name a file, as in: prederr report study.csv --units mg/L. For a pipe, give -."
        raise PrederrError("There is no input file.", hint)
    prediction_paths = _get_prediction_paths(options)
    if [*options.files, *prediction_paths.values(), options.history].count("-") > 1:
        raise PrederrError("Standard input (-) is given twice.", "Use - for one input only.")

    def open_frame(pseudo_path: str) -> list[_OpenTable]:
        table = open_dataframe(frames[pseudo_path], pseudo_path)
        return [(typer.type_table(table, is_data=pseudo_path == FRAME_NAME), None)]

    def open_files(paths: Sequence[str], option: str) -> list[_OpenTable]:
        sources = open_sources(paths, cleanup, option)
        is_data = option == "files"
        required = get_required_columns(options, is_data)
        allow_copies = bool(list_key_names(options)) or "repeats" in options.allow
        tables = open_tables(sources, required, options, cleanup, allow_copies=allow_copies)
        typed_tables = [typer.type_table(table, is_data=is_data) for table in tables]
        return list(zip(typed_tables, sources, strict=True))

    def map_tables(tables: Sequence[_OpenTable], model_name: str | None) -> list[MappedTable]:
        mapped_tables = [
            _map_table(table, source, options, conditions, model_name, joins_origins)
            for table, source in tables
        ]
        _validate_identifier_columns(mapped_tables)
        return mapped_tables

    data_tables = open_files(options.files, "files") if options.files else open_frame(FRAME_NAME)
    joins_origins = bool(
        options.origin
        and options.predictions
        and not any(find_column_indices(options.origin, table.columns) for table, _ in data_tables)
    )
    data = map_tables(data_tables, None)
    predictions = {}
    for model_name, path in prediction_paths.items():
        tables = open_frame(path) if path in frames else open_files([path], "predictions")
        predictions[model_name] = map_tables(tables, model_name)
    headers = [mapped.table.columns for group in (data, *predictions.values()) for mapped in group]
    for name in options.ignore:
        if not any(find_column_indices(name, header) for header in headers):
            raise _make_missing_column_error(data[0].table, name, "ignore")
    return data, predictions


def report_hidden_rows(tables: Iterable[MappedTable]) -> Iterator[Finding]:
    """Yield a finding for each of `tables` that is a sheet with hidden rows."""
    for mapped in tables:
        if row_numbers := mapped.table.hidden_row_numbers:
            hidden_rows = format_count(len(row_numbers), "hidden row")
            message = (
                f"{quote_value(mapped.table.name)} has {hidden_rows} (first: row {row_numbers[0]})."
                " Hidden rows are read like visible rows; use --where to exclude rows."
            )
            yield Finding("hidden_rows", message)


def _get_prediction_paths(options: Options) -> dict[str, str]:
    """Return the --predictions paths by model name, which defaults to the file's stem."""
    paths: dict[str, str] = {}
    for file in options.predictions:
        path = file.path
        model_name = file.model or get_file_stem(path) or path
        if model_name in paths:
            message = f"Two --predictions files have the model name {quote_value(model_name)}."
            hint = "Name each, as in --predictions base=run1/sdtab --predictions final=run2/sdtab."
            raise PrederrError(message, hint, option="predictions")
        paths[model_name] = path
    return paths


def _map_table(
    table: InputTable,
    source: Source | None,
    options: Options,
    conditions: Conditions,
    model_name: str | None,
    joins_origins: bool,
) -> MappedTable:
    """Map the columns of `table`, detect its decimal separator, and bind the `conditions`."""
    try:
        mapping = map_columns(
            table.columns,
            options,
            conditions,
            is_nonmem=table.is_nonmem,
            model_name=model_name,
            joins_origins=joins_origins,
        )
    except MissingColumnError as error:
        raise _make_missing_column_error(table, error.name, error.option) from None

    numbers, labels, names = mapping.classify_columns(options)
    flags = [*mapping.dosing.text_columns, *mapping.markers, *mapping.observed_copies]
    column_indices = list(dict.fromkeys([*numbers, *labels, *names, *list_indices(flags)]))
    for index in table.column_errors.keys() & column_indices:
        raise table.column_errors[index]
    separator = detect_decimal_separator(table, numbers, labels, options)
    numeric_indices = [index for index in numbers if index not in (*labels, *names)]

    def create_filter(bound: BoundCondition) -> Filter:
        condition, column = bound
        role = None
        if column in mapping.observed:
            role = "observed"
        elif column in (*mapping.subject, *mapping.model, *mapping.outcome):
            role = "subject"
        return Filter(condition, column, role, table, separator)

    return MappedTable(
        table=table,
        source=source,
        mapping=mapping,
        notation=Notation.from_tokens(separator, table.is_nonmem, options.missing),
        where_filters=[create_filter(bound) for bound in mapping.where],
        censoring_filters=[create_filter(bound) for bound in mapping.censored],
        column_indices=column_indices,
        numeric_indices=numeric_indices if separator == "point" else [],
    )


def _validate_identifier_columns(tables: Sequence[MappedTable]) -> None:
    """Raise PrederrError if only some of `tables` have a subject or an outcome column."""
    for mapped in tables:
        for role in ("subject", "outcome"):
            columns = next(filter(None, (getattr(other.mapping, role) for other in tables)), None)
            if columns and not getattr(mapped.mapping, role):
                message = f"This file has no column '{columns[0].name}', but another file does."
                raise PrederrError(message, "Give every file the same columns.", mapped.table.name)


def _make_missing_column_error(table: InputTable, name: str, option: str) -> PrederrError:
    """Return the error for the column `name`, which `option` requires and `table` lacks."""
    names = [column for column in table.columns if column]
    hint = f"{suggest_closest(name, names)}Give {format_flag(option)} one of: "
    hint += f"{format_list([escape_unprintable(column) for column in names], 60)}."
    is_basic_option = option in ("observed", "predicted", "subject")
    if is_basic_option and table.path and (suggestion := suggest_command([table])):
        hint += f"\n{suggestion}"
    message = f"There is no column {quote_value(name)} for {format_flag(option)}."
    return PrederrError(message, hint, table.name, option)
