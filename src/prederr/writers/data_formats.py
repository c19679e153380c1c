"""Write the machine-readable formats: CSV and Parquet tables, and the JSON result."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, BinaryIO
lazy import tempfile

import polars as pl

import prederr
from prederr.config.options import OPTIONS, serialize_option, serialize_options
from prederr.result import SCHEMA_VERSION, Result
from prederr.result_tables import build_public_tables

# Text that a spreadsheet evaluates as a formula. A plain negative number is exempt.
_FORMULA_PATTERN = r"^(?:[\t\r]|\s*[-=+@])"
_NEGATIVE_NUMBER_PATTERN = r"^-\d+(?:\.\d+)?(?:[eE][-+]?\d+)?$"
_CHUNK_ROWS = 100_000


def write_csv(batches: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Write `batches` to `file` as one CSV table, escaping formulas in the cells and the header."""
    for index, batch in enumerate(batches):
        if index == 0:
            header = _escape_formulas(pl.Series(batch.columns)).to_frame().transpose()
            file.write(header.write_csv(include_header=False).encode())
        for rows in batch.iter_slices(_CHUNK_ROWS):
            columns = [_escape_formulas(column) for column in cast_categories_to_text(rows)]
            # Python does the writing, so that a full disk or a closed pipe raises OSError.
            file.write(pl.DataFrame(columns).write_csv(include_header=False).encode())


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Return `column` with an apostrophe before each string that a spreadsheet would evaluate."""
    if column.dtype != pl.String:
        return column
    text = pl.first()
    is_formula = text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_NEGATIVE_NUMBER_PATTERN)
    escaped = pl.when(is_formula).then("'" + text).otherwise(text)
    return column.to_frame("text").select(escaped).to_series().alias(column.name)


def write_parquet(batches: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Write `batches` to `file` as one Parquet table.

    Polars cannot append to Parquet, so the batches go to temporary files and are then merged.
    """
    with tempfile.TemporaryDirectory(prefix="prederr-") as directory:
        try:
            paths = []
            for index, batch in enumerate(batches):
                paths.append(os.path.join(directory, f"{index}.parquet"))
                cast_categories_to_text(batch).write_parquet(paths[-1], compression="lz4")
            table = pl.scan_parquet(paths, glob=False, hive_partitioning=False)
            table.sink_parquet(file, row_group_size=_CHUNK_ROWS)
        except pl.exceptions.ComputeError as error:
            # Polars raises ComputeError for a full disk.
            raise OSError(str(error)) from error


def cast_categories_to_text(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with its Enum and Categorical columns cast to String."""
    return pl.DataFrame(
        [
            column.cast(pl.String) if column.dtype in (pl.Enum, pl.Categorical) else column
            for column in table
        ]
    )


def render_json(result: Result) -> str:
    """Return `result` as the JSON document of docs/result.schema.json."""
    metadata = {
        "schema_version": SCHEMA_VERSION,
        "prederr_version": prederr.__version__,
        "settings": _build_settings(result),
        "inputs": [
            {"path": info.path, "sha256": info.sha256, "bytes": info.byte_count}
            for info in result.inputs
        ],
        "counts": result.counts,
        "findings": [asdict(finding) for finding in result.findings],
    }
    tables = [
        f'    "{name}": {_render_json_rows(table)}'
        for name, table in build_public_tables(result).items()
    ]
    unclosed_object = json.dumps(metadata, indent=2, allow_nan=False).removesuffix("\n}")
    return unclosed_object + ',\n  "tables": {\n' + ",\n".join(tables) + "\n  }\n}\n"


def _build_settings(result: Result) -> dict[str, Any]:
    """Return the analysis options of `result`, with resolved column names and quantile count."""
    options = result.options
    column_names = [outcome.record_counts.column_names for outcome in result.outcomes]
    observed_columns = dict.fromkeys(names.observed for names in column_names)
    predicted_columns = dict.fromkeys(name for names in column_names for name in names.predicted)
    settings = {
        name: value
        for name, value in serialize_options(options).items()
        if not OPTIONS[name].is_output_only
    }
    return settings | {
        "subject": serialize_option("subject", column_names[0].subject),
        "observed": serialize_option("observed", tuple(observed_columns)),
        "predicted": list(predicted_columns),
        "quantiles": None if options.cuts else options.range_count,
    }


def _render_json_rows(table: pl.DataFrame) -> str:
    """Return `table` as a JSON array with one row per line, which keeps diffs readable."""
    rows = table.write_ndjson().removesuffix("\n").replace("\n", ",\n      ")
    return f"[\n      {rows}\n    ]" if rows else "[]"
