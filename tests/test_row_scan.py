"""Row hashes, text search and random access to rows, for each kind of table."""

import datetime
import io
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

from prederr.readers.base import RequiredColumns
from prederr.readers.dataframe import open_dataframe
from prederr.readers.delimited import DelimitedTable
from prederr.readers.parquet import open_parquet
from prederr.readers.row_scan import TextPattern, find_matching_cells, hash_rows

TOTAL_PATTERN = TextPattern("(?i)total|合計", required_letters="t")


def open_text(text):
    return DelimitedTable("d.csv", partial(io.BytesIO, text.encode()), RequiredColumns(("y",)))


def read_full_batches(table):
    """Return the batches of `table`, with column y in use and all other columns unused."""
    y_indices = [table.columns.index("y")]
    all_indices = range(len(table.columns))
    return [parse() for parse in table.iter_batches(y_indices, y_indices, all_indices)]


def get_row_hashes(table):
    y_indices = [table.columns.index("y")]
    batches = read_full_batches(table)
    return np.concatenate(
        [hash_rows(batch, table.columns, y_indices) for batch in batches]
    ).tolist()


@pytest.mark.parametrize("value", ["1.5", " 1.5", "+2", "1e3", ".1", "", " ", "NA", "NaN", "-inf"])
def test_row_hash_is_independent_of_column_order_quoting_and_parse_path(value):
    parsed = get_row_hashes(open_text(f"id,y,note\nA,{value},x\n"))
    unparsed = get_row_hashes(open_text(f'Note;y;ID\n"x";{value};A\nx;BLQ;A\nx;<1;A\n'))
    assert parsed[0] == unparsed[0]
    assert len(set(unparsed)) == 3


def test_distinct_rows_have_distinct_hashes():
    values = np.arange(40)
    grid = np.stack(np.meshgrid(values, values, values)).reshape(3, -1)
    frame = pl.DataFrame(dict(zip("aby", grid, strict=True)))
    assert len(set(get_row_hashes(open_dataframe(frame)))) == 40**3


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([[1], [2]], None),
        ([{"x": [b"\xff"]}, {"x": None}], None),
        ([[1], [2]], pl.Array(pl.Int8, 1)),
        ([["a"], ["b"]], pl.List(pl.Categorical)),
        (["a", "b"], pl.Categorical),
        ([Decimal("1.5"), None], None),
        ([datetime.time(1), datetime.time(2)], None),
        ([1.0, 2.0], pl.Float16),
        ([{1}, {2}], pl.Object),
    ],
)
def test_unused_polars_column_of_any_type_is_hashed(values, dtype, set_limits):
    set_limits(BATCH_ROWS=2)
    frame = pl.DataFrame({"y": [1] * 3, "x": pl.Series([*values, values[0]], dtype=dtype)})
    tables = [open_dataframe(frame)]
    if dtype != pl.Object:
        frame.write_parquet("d.parquet")
        tables.append(open_parquet("d.parquet", "d.parquet", {}))
    for table in tables:
        first, second, third = get_row_hashes(table)
        assert first == third != second


@pytest.mark.parametrize(
    "values",
    [
        np.array([1, 2], np.longdouble),
        [1j, 2j],
        [10**50, 10**51],
        [[1], [2]],
        pd.array(["\ud800", "\ud801"], object),
        pd.date_range("2024", periods=2, tz="+05:30"),
        pd.period_range("2024", periods=2, freq="M"),
        pd.interval_range(0, 2),
        pd.arrays.SparseArray([0.0, 1.0]),
    ],
)
def test_unused_pandas_column_of_any_type_is_hashed(values):
    column = pd.Series(values, dtype=getattr(values, "dtype", None))
    frame = pd.DataFrame({"y": 1, "x": column}).iloc[[0, 1, 0]]
    first, second, third = get_row_hashes(open_dataframe(frame))
    assert first == third != second


def test_matches_are_found_in_unused_columns():
    table = open_text("a,y,b,c,d\n1,1,x,,\n2,2,1 TOTAL,合計,\n3,3,time,,\n")
    (batch,) = read_full_batches(table)
    matches = find_matching_cells(batch, [0, 2, 3, 4], TOTAL_PATTERN)
    assert matches.rows() == [(1, 2, "1 TOTAL"), (1, 3, "合計")]


@pytest.mark.parametrize("is_already_read", [False, True])
def test_read_rows_spans_blocks(is_already_read, set_limits):
    set_limits(BLOCK_BYTES=64)
    table = open_text("id,y\n" + "".join(f"A,{index}\n\n" for index in range(100)))
    if is_already_read:
        read_full_batches(table)
    rows = table.read_rows(50, 30, [1])
    assert rows.get_text(1).to_list() == [str(index) for index in range(50, 80)]
    assert rows.format_location(29) == "d.csv, line 160"


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pd.DataFrame])
def test_read_rows_slices_data_frame(frame_type):
    rows = open_dataframe(frame_type({"y": range(10)})).read_rows(7, 2, [0, 0])
    assert rows.get_text(0).to_list() == ["7", "8"]
    assert rows.format_location(1) == "data frame, row 9"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('id,y\n"A",1\n"B",2\n', False),
        ('id,y\n"A", "-1,5"\n', True),
        ('y,id\n"1,5",A\n', True),
        ("id;y\nA;1.5\n", False),
        ("id;y\nA;1,5\n", True),
    ],
)
def test_comma_in_number_is_detected_without_parsing(text, expected):
    assert open_text(text).may_contain_in_number(",") is expected
