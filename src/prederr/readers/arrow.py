"""Read Arrow IPC files, Arrow tables and Parquet files with pyarrow.

Unlike polars, pyarrow reads every Arrow type, and keeps the order of a dictionary.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from prederr import limits
from prederr.errors import PrederrError
from prederr.readers.base import format_column_location
from prederr.readers.columnar import ColumnarTable, Columns
lazy from prederr.readers.native_errors import summarize_error, translate_read_errors
lazy from prederr.readers.pandas_metadata import (
    add_range_index,
    find_range_index,
    format_period_ordinals,
)

# Returns the columns at the given indices, in batches of any size.
type _BatchReader = Callable[[list[int]], Iterable[list[pa.Array | pa.ChunkedArray]]]

_PERIOD_EXTENSION = "pandas.period"
_UTC_OFFSET = re.compile(r"[-+]\d\d:?\d\d")
# The types that convert to polars unchanged, also as the elements of a list.
_PRIMITIVE_PREDICATES = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_boolean,
    pa.types.is_null,
    pa.types.is_date,
    pa.types.is_time,
    pa.types.is_duration,
    pa.types.is_binary,
    pa.types.is_large_binary,
    pa.types.is_binary_view,
    pa.types.is_fixed_size_binary,
)


class ArrowTable(ColumnarTable):
    """The record batches of `schema` that `read_batches` returns."""

    def __init__(
        self, name: str, schema: pa.Schema, read_batches: _BatchReader, description: str
    ) -> None:
        is_text = [_is_text_field(field) for field in schema]
        super().__init__(name, schema.names, is_text, description)
        self._schema = schema
        self._read_batches = read_batches
        self._enum_types: dict[int, pl.Enum] = {}

    def add_range_index(self) -> None:
        """Add the named pandas index that only the schema's metadata holds, if there is one."""
        if index := find_range_index((self._schema.metadata or {}).get(b"pandas")):
            add_range_index(self, *index, sum(len(cells) for (cells,) in self._read_batches([0])))

    def iter_stored_columns(
        self, used_indices: Sequence[int], unused_indices: Sequence[int], first_row: int
    ) -> Iterator[Columns]:
        indices = sorted([*used_indices, *unused_indices])
        used = set(used_indices)
        for arrays in _resize_batches(self._read_batches(indices), first_row):
            yield {
                index: self._convert_column(index, cells, index in used)
                for index, cells in zip(indices, arrays, strict=True)
            }

    def _convert_column(self, index: int, cells: pa.ChunkedArray, is_used: bool) -> pl.Series:
        """Convert the `cells` of column `index`; invalid values are an error if `is_used`."""
        field = self._schema.field(index)
        try:
            cells.validate(full=True)
            series = pl.concat(_convert_field(field, chunk) for chunk in cells.chunks)
            is_ordered = pa.types.is_dictionary(field.type) and field.type.ordered
            if is_used and is_ordered and series.dtype == pl.String:
                return series.cast(self._get_enum_type(index))
            return series
        except (pa.ArrowException, pl.exceptions.PolarsError, ValueError, OverflowError) as error:
            if not is_used:
                return _escape_invalid_cells(cells)
            message = f"Cannot decode this column: {summarize_error(error)}"
            hint = "Export the column as numbers, dates or UTF-8 text."
            location = format_column_location(self.name, field.name)
            raise PrederrError(message, hint, location) from None

    def _get_enum_type(self, index: int) -> pl.Enum:
        """Return the categories of the ordered column `index`; batches can have different ones."""
        if index not in self._enum_types:
            categories: dict[str, None] = {}
            for (cells,) in self._read_batches([index]):
                for chunk in pa.chunked_array(cells).chunks:
                    categories |= dict.fromkeys(_convert_array(chunk.dictionary).drop_nulls())
            self._enum_types[index] = pl.Enum(list(categories))
        return self._enum_types[index]


def open_arrow_ipc(name: str, path: str, is_stream: bool) -> ArrowTable:
    """Return the Arrow IPC file at `path`, which is in the streaming format if `is_stream`."""

    def open_reader(indices: list[int] | None = None) -> Any:
        options = pa.ipc.IpcReadOptions(included_fields=indices)
        return (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(path, options=options)

    def read_batches(indices: list[int]) -> Iterator[list[pa.Array]]:
        with open_reader(indices) as reader:
            if is_stream:
                yield from (batch.columns for batch in reader)
            else:
                yield from (reader.get_batch(i).columns for i in range(reader.num_record_batches))

    with translate_read_errors(name), open_reader() as reader:
        table = ArrowTable(name, reader.schema, read_batches, "Arrow IPC")
        table.add_range_index()
    return table


def open_arrow_parquet(name: str, path: str) -> ArrowTable:
    """Return the Parquet file at `path`."""

    def read_batches(indices: list[int]) -> Iterator[list[pa.Array]]:
        # `ParquetFile.iter_batches` selects by name, and a name can repeat or contain a dot.
        leaf_indices = [leaf for i in indices for leaf in range(leaf_starts[i], leaf_starts[i + 1])]
        with pq.ParquetFile(path) as file:
            for row_group in range(file.num_row_groups):
                batches = file.reader.iter_batches(limits.BATCH_ROWS, [row_group], leaf_indices)
                yield from (batch.columns for batch in batches)

    with translate_read_errors(name), pq.ParquetFile(path) as file:
        leaf_starts = [0]
        for field in file.schema_arrow:
            leaf_starts.append(leaf_starts[-1] + _count_leaves(field.type))
        table = ArrowTable(name, file.schema_arrow, read_batches, "Parquet")
        table.add_range_index()
    return table


def open_arrow_object(name: str, stream: object) -> ArrowTable:
    """Return the table that `stream` exports through `__arrow_c_stream__`. It is read only once."""
    with translate_read_errors(name):
        data = pa.RecordBatchReader.from_stream(stream).read_all()
        table = ArrowTable(name, data.schema, lambda i: [data.select(i).columns], "Arrow")
        table.add_range_index()
    return table


def convert_arrow_array(cells: object) -> pl.Series:
    """Return `cells`, which have the Arrow array or stream interface, as a polars Series."""
    array = pa.chunked_array(cells).combine_chunks()
    series = _convert_field(pa.field("", array.type), array)
    if pa.types.is_dictionary(array.type) and array.type.ordered and series.dtype == pl.String:
        return series.cast(pl.Enum(_convert_array(array.dictionary).drop_nulls()))
    return series


def _count_leaves(arrow_type: pa.DataType) -> int:
    """Return the number of Parquet columns that store one field of `arrow_type`."""
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    return sum(_count_leaves(arrow_type.field(i).type) for i in range(arrow_type.num_fields)) or 1


def _resize_batches(
    batches: Iterable[list[pa.Array | pa.ChunkedArray]], first_row: int
) -> Iterator[list[pa.ChunkedArray]]:
    """Yield the columns of `batches` from `first_row` on, `limits.BATCH_ROWS` rows at a time."""
    pending: list[pa.Table] = []
    row_count = -first_row
    for arrays in batches:
        batch = pa.Table.from_arrays(arrays, names=[str(i) for i in range(len(arrays))])
        skip_count = max(-row_count, 0)
        row_count += len(batch)
        if skip_count < len(batch):
            pending.append(batch.slice(skip_count))
        while row_count >= limits.BATCH_ROWS:
            rows = pa.concat_tables(pending)
            yield rows.slice(0, limits.BATCH_ROWS).columns
            pending = [rows.slice(limits.BATCH_ROWS)]
            row_count -= limits.BATCH_ROWS
    if row_count > 0:
        yield pa.concat_tables(pending).columns


def _get_period_frequency(field: pa.Field) -> str | None:
    """Return the frequency of `field` if it holds pandas Periods, or else None."""
    # The type is an extension type only after pandas has registered it.
    if getattr(field.type, "extension_name", None) == _PERIOD_EXTENSION:
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == _PERIOD_EXTENSION.encode():
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def _is_text_field(field: pa.Field) -> bool:
    """Return whether `field` holds strings or pandas Periods, which are read as text."""
    is_encoded = pa.types.is_dictionary(field.type) or pa.types.is_run_end_encoded(field.type)
    value_type = field.type.value_type if is_encoded else field.type
    return _is_string_type(value_type) or _get_period_frequency(field) is not None


def _is_string_type(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def _is_primitive_type(arrow_type: pa.DataType) -> bool:
    return _is_string_type(arrow_type) or any(test(arrow_type) for test in _PRIMITIVE_PREDICATES)


def _convert_field(field: pa.Field, array: pa.Array) -> pl.Series:
    """Return `array`, the cells of `field`, as a polars Series with pandas Periods as text."""
    series = _convert_array(array)
    frequency = _get_period_frequency(field)
    return format_period_ordinals(series, frequency) if frequency else series


def _convert_array(array: pa.Array) -> pl.Series:
    """Return `array` as a polars Series, or as text if polars has no equivalent type."""
    arrow_type = array.type
    if isinstance(array, pa.ExtensionArray):
        return _convert_array(array.storage)
    if pa.types.is_dictionary(arrow_type):
        return _convert_array(array.dictionary).gather(pl.Series(array.indices))
    if pa.types.is_run_end_encoded(arrow_type):
        return _convert_array(pc.run_end_decode(array))
    if pa.types.is_timestamp(arrow_type):
        return _convert_timestamps(array)
    if pa.types.is_decimal(arrow_type):
        if pa.types.is_decimal128(arrow_type) and 0 <= arrow_type.scale <= arrow_type.precision:
            return pl.Series(array)
        text = pl.Series(array.cast(pa.string()))
        # Integers stay exact, because they can be identifiers.
        return text if arrow_type.scale == 0 else text.cast(pl.Float64)
    is_list = isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    is_list &= not pa.types.is_map(arrow_type)
    if _is_primitive_type(arrow_type.value_type if is_list else arrow_type):
        return pl.Series(array)
    values = array.to_pylist()
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def _convert_timestamps(array: pa.Array) -> pl.Series:
    """Return the timestamps in `array`; at a fixed UTC offset, as ISO 8601 text with that offset.

    polars supports only the time zones of the IANA database.
    """
    zone = array.type.tz
    instants = pl.Series(array.cast(pa.timestamp(array.type.unit)))
    if not zone:
        return instants
    if not _UTC_OFFSET.fullmatch(zone):
        return instants.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    local_times = instants.dt.offset_by(f"{zone[0].strip('+')}{zone[1:3]}h{zone[-2:]}m")
    return local_times.dt.to_string(f"%F %T%.f{zone[:3]}:{zone[-2:]}")


def _escape_invalid_cells(cells: pa.ChunkedArray) -> pl.Series:
    """Return `cells` that cannot be converted as text, to be compared between rows."""
    if _is_string_type(cells.type):
        values = cells.cast(pa.large_binary()).to_pylist()
        text = [None if v is None else v.decode(errors="backslashreplace") for v in values]
        return pl.Series(text, dtype=pl.String)
    # Unlike a conversion to Python objects, Arrow's own formatting accepts any value.
    array = cells.combine_chunks()
    return pl.Series([array.slice(i, 1).to_string() for i in range(len(array))])
