"""The reader for SAS, Stata and SPSS files, which needs the optional package polars-readstat."""

import json
import mmap
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec

import polars as pl

from prederr.errors import PrederrError
from prederr.readers.columnar import PolarsTable
from prederr.readers.source import Source, make_temporary_path
lazy from prederr.readers.native_errors import (
    CORRUPT_DATA_HINT,
    UnreadableTableError,
    summarize_error,
)
lazy from prederr.readers.pandas_metadata import format_period_ordinals

# By the file extension from which polars-readstat takes the format.
_FORMAT_NAMES = {".xpt": "SAS transport", ".sas7bdat": "SAS", ".dta": "Stata", ".sav": "SPSS"}
_XPORT_RECORD_BYTES = 80
_XPORT_MEMBER_HEADER = b"HEADER RECORD*******MEMB"
_DAYS_FROM_1960_TO_1970 = 3653
# Writes the Arrow copy. Prints the variables of a Stata file as JSON, or else an error.
_CONVERSION_SCRIPT = """
import json, os, sys
try:
    from polars_readstat import ScanReadstat, scan_readstat
    frame = scan_readstat(sys.argv[1], missing_string_as_null=True, preserve_order=True)
    frame.sink_ipc(sys.argv[2], compression="lz4")
    is_stata = sys.argv[1].endswith(".dta")
    print(json.dumps(ScanReadstat(sys.argv[1]).metadata["variables"] if is_stata else []))
except Exception as error:
    os.write(1, str(error).encode())
    raise
"""


def open_statistical_file(source: Source, extension: str, cleanup: ExitStack) -> PolarsTable:
    """Return `source`, whose format has the usual `extension`, through a temporary Arrow copy.

    Labeled values are read as their codes, and all kinds of missing values as null. The copy lasts
    until `cleanup` closes.
    """
    format_name = _FORMAT_NAMES[extension]
    if find_spec("polars_readstat") is None:
        message = f"Reading {format_name} files requires the optional extra prederr[sas]."
        raise PrederrError(message, "Install it with: pip install 'prederr[sas]'", source.label)
    path = source.decompress_to_path(cleanup, extension)
    if extension == ".xpt":
        _validate_xport_file(source.label, path)
    arrow_path = make_temporary_path(cleanup)
    # polars-readstat aborts its process if a corrupt header declares an enormous size.
    command = [sys.executable, "-P", "-c", _CONVERSION_SCRIPT, path, arrow_path]
    process = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
    if process.returncode:
        reason = summarize_error(process.stdout) or "the reader terminated abnormally"
        message = f"Cannot read the {format_name} file: {reason}"
        raise UnreadableTableError(message, CORRUPT_DATA_HINT, source.label)
    frame = pl.scan_ipc(arrow_path, glob=False)
    for variable in json.loads(process.stdout):
        if period := re.match(r"%-?t([wmqhy])", variable["format"] or ""):
            convert = partial(_format_stata_periods, unit=period[1])
            column = pl.col(variable["name"]).map_batches(convert, pl.String, is_elementwise=True)
            frame = frame.with_columns(column)
    return PolarsTable(source.label, frame, format_name)


def _format_stata_periods(cells: pl.Series, unit: str) -> pl.Series:
    """Return `cells` of the Stata format %t`unit` as years, quarters, months or first days.

    The values count periods from 1960, but polars-readstat reads them as days from 1960.
    """
    counts = cells.cast(pl.Int64) + (_DAYS_FROM_1960_TO_1970 if cells.dtype == pl.Date else 0)
    match unit:
        case "y":
            return counts.cast(pl.String)
        case "h":
            return format_period_ordinals(6 * (counts - 20), "M")
        case "q":
            return format_period_ordinals(counts - 40, "Q")
        case "m":
            return format_period_ordinals(counts - 120, "M")
    # Every year has 52 weeks, and the first starts on 1 January.
    first_days = pl.date(1960 + pl.first() // 52, 1, 1) + pl.duration(weeks=pl.first() % 52)
    return counts.to_frame().select(first_days.cast(pl.String)).to_series()


def _validate_xport_file(name: str, path: str) -> None:
    """Raise PrederrError at `name` if the transport file is truncated or has several data sets.

    The format has no row count, so polars-readstat would return too few or invalid rows.
    """
    if os.path.getsize(path) % _XPORT_RECORD_BYTES:
        message = "The SAS transport file is truncated: its size is not a multiple of 80 bytes."
        raise PrederrError(message, "Copy the file again, in binary mode.", name)
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(_XPORT_MEMBER_HEADER, content.find(_XPORT_MEMBER_HEADER) + 1) >= 0:
            message = "The SAS transport file contains more than one data set."
            raise PrederrError(message, "Export each data set to its own file.", name)
