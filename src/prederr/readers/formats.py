"""Detect a file's format from its first bytes, and open it with the matching reader."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

from prederr.config.options import Options
from prederr.errors import PrederrError
from prederr.readers.base import EmptyFileError, InputTable, RequiredColumns
from prederr.readers.delimited import DelimitedTable
from prederr.readers.source import Source, get_file_identity
lazy from prederr.readers.arrow import open_arrow_ipc
lazy from prederr.readers.columnar import make_empty_table
lazy from prederr.readers.excel import open_workbook
lazy from prederr.readers.json_lines import JsonLinesTable
lazy from prederr.readers.parquet import open_parquet
lazy from prederr.readers.statistical import open_statistical_file

_SIGNATURE_BYTES = 64
# A regex for the start of each format's files. A file that matches none is delimited text.
_SIGNATURES = {
    # A control character distinguishes Parquet from text whose first column is named PAR1.
    "parquet": rb"PAR1[\x00-\x08\x0e-\x1f]",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "arrow file": rb"ARROW1\0\0",
    "arrow stream": rb"\xff\xff\xff\xff",
    "json lines": rb'(?:\xef\xbb\xbf)?\s*\{\s*["}]',
    ".xpt": rb"HEADER RECORD\*{7}LIB",
    ".sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    ".dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0",
    ".sav": rb"\$FL[23]@\(#\)",
}
_DECOMPRESS_HINT = "Decompress it first. Only gzip and zstd are decompressed automatically."
_EXPORT_HINT = "Export the table as CSV or Parquet."
# The signature, the description and the remedy of each format that is recognized but not read.
_UNSUPPORTED_FORMATS = (
    (
        rb"version https://(?:git-lfs|hawser)\.github\.com/spec/",
        "a Git LFS pointer, not the data that it refers to",
        "Download the data with: git lfs pull",
    ),
    (rb"BZh[1-9]1AY", "compressed with bzip2", _DECOMPRESS_HINT),
    (rb"\xfd7zX", "compressed with xz", _DECOMPRESS_HINT),
    (rb"%PDF", "a PDF document", _EXPORT_HINT),
    (rb"FEA1\0", "in Feather version 1", "Write it as Feather version 2 (Arrow IPC)."),
    (rb"\*\*COMPRESSED\*\*", "a SAS CPORT file", "Export it with the XPORT engine, or as CSV."),
    (rb"\x93NUMPY", "a NumPy array without column names", _EXPORT_HINT),
    (
        rb"(?:\xef\xbb\xbf)?\s*\[\s*\{",
        "a JSON array, not JSON Lines",
        "Write one object per line, for example with: jq -c '.[]'",
    ),
)


def open_table(
    source: Source, required_columns: RequiredColumns, options: Options, cleanup: ExitStack
) -> InputTable:
    """Return the table in `source`; raise PrederrError if its format is unsupported.

    `required_columns` identify the header line and the sheet. Temporary files last until `cleanup`
    closes.
    """
    name = source.label
    table: InputTable
    match format_key := _detect_format(source):
        case None:
            table = DelimitedTable(
                name, source.open_stream, required_columns, options.encoding, options.separator
            )
        case "json lines":
            table = JsonLinesTable(name, source.open_stream, options.encoding)
        case "parquet":
            table = open_parquet(name, source.decompress_to_path(cleanup), source.partitions)
        case "workbook":
            path = source.decompress_to_path(cleanup)
            table = open_workbook(name, path, required_columns, options)
        case "arrow file" | "arrow stream":
            path = source.decompress_to_path(cleanup)
            table = open_arrow_ipc(name, path, is_stream=format_key == "arrow stream")
        case _:
            table = open_statistical_file(source, format_key, cleanup)
    table.path = source.name
    if source.compression:
        table.description += f", {source.compression}"
    return table


def open_tables(
    sources: Sequence[Source],
    required_columns: RequiredColumns,
    options: Options,
    cleanup: ExitStack,
    allow_copies: bool = True,
) -> list[InputTable]:
    """Return the table in each of `sources`, which are the parts of one data set.

    An empty file beside others is a part with no rows. Raise PrederrError if a file is given twice
    or, unless `allow_copies`, if two files with rows have the same content.
    """
    tables = {}
    for source in sources:
        try:
            tables[source] = open_table(source, required_columns, options, cleanup)
        except EmptyFileError:
            if not tables and source is sources[-1]:
                raise
    for source in sources:
        if source not in tables:
            tables[source] = make_empty_table(source.label, next(iter(tables.values())))
            tables[source].path = source.name
    _validate_distinct_parts({source: tables[source] for source in sources}, allow_copies)
    return [tables[source] for source in sources]


def _detect_format(source: Source) -> str | None:
    """Return the key in `_SIGNATURES` that `source` matches, or None for delimited text."""
    with source.open_stream() as stream:
        prefix = stream.read(_SIGNATURE_BYTES)
    for signature, description, hint in _UNSUPPORTED_FORMATS:
        if re.match(signature, prefix):
            raise PrederrError(f"The file is {description}.", hint, source.label)
    return next((key for key, pattern in _SIGNATURES.items() if re.match(pattern, prefix)), None)


def _validate_distinct_parts(tables: dict[Source, InputTable], allow_copies: bool) -> None:
    """Raise PrederrError if two `tables` with rows are one file or, unless allowed, identical."""
    sources_by_key: dict[object, Source] = {}
    size_counts = Counter(source.size for source in tables)
    for source, table in tables.items():
        keys: list[object] = [get_file_identity(source.path)]
        if not allow_copies and size_counts[source.size] > 1:
            keys.append((source.get_sha256(), *source.partitions.items()))
        for key in keys:
            first = sources_by_key.setdefault(key, source)
            if first is not source and table.has_rows():
                message = f"This is the same file as {first.label}, so its rows would count twice."
                raise PrederrError(message, "Pass each file once.", source.label)
