"""Reading JSON Lines, Arrow, SAS, Stata, SPSS, unusual Parquet types, and tables in memory."""

import datetime
import gzip
import json
import struct
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars_readstat
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import (
    analyze,
    get_column,
    get_error_message,
    get_exclusion_counts,
    get_overall_row,
    run_shell,
    write_file,
)
from pytest import approx

from prederr import PrederrError
from prederr.cli.describe import describe_files
from prederr.config.options import Options
from prederr.readers import statistical
from prederr.readers.dataframe import open_dataframe
from prederr.readers.parquet import open_parquet

FRAME = pl.DataFrame(
    {"subject": ["007", "7", "7", "7"], "observed": [3, 5, 7, None], "predicted": [1.0] * 4}
)
VALUES = {"observed": [3.0, 5.0], "predicted": [1.0, 1.0]}
WRITERS = {
    "jsonl": pl.DataFrame.write_ndjson,
    "feather": pl.DataFrame.write_ipc,
    "arrows": pl.DataFrame.write_ipc_stream,
    "xpt": polars_readstat.write_xpt,
    "dta": polars_readstat.write_readstat,
    "sav": polars_readstat.write_readstat,
    "zsav": polars_readstat.write_readstat,
}
UNUSUAL_ARRAYS = {
    "offset": pa.array([0, 1], pa.timestamp("s", "+05:30")),
    "unknown zone": pa.array([0, 1], pa.timestamp("s", "tzlocal()")),
    "nested offset": pa.array([[0], [1]], pa.list_(pa.timestamp("s", "+05:30"))),
    "distant date": pa.array([2**31 - 1, 0], pa.date32()),
    "wide decimal": pa.array([Decimal("1e70"), None], pa.decimal256(76, 2)),
    "narrow decimal256": pa.array([Decimal(1), None], pa.decimal256(20, 2)),
    "invalid UTF-8": pa.array([b"\xff", b"a"]).view(pa.string()),
    "nested invalid UTF-8": pa.array([[b"\xff"], [b"a"]]).view(pa.list_(pa.string())),
    "list view": pa.array([[1], [2]], pa.list_view(pa.int8())),
    "map": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
    "struct": pa.array([{"a": 1, "b": {"c": "x", "d": [2]}}, None]),
    "json": pa.array(["1", "2"], pa.json_()),
    "half float": pa.array([1, 2], pa.float16()),
}


def write_frame(frame, extension, stem="d"):
    WRITERS[extension](frame, f"{stem}.{extension}")
    return f"{stem}.{extension}"


def write_arrow_table(table, extension):
    """Return the path of `table` as "parquet" or "feather", or for "object" the table itself."""
    if extension == "object":
        return table
    if extension == "parquet":
        pq.write_table(table, "d.parquet")
    else:
        with pa.ipc.new_file("d.feather", table.schema) as writer:
            writer.write_table(table)
    return f"d.{extension}"


def read_column(table, name):
    index = table.columns.index(name)
    return table.read_rows(0, 100, [index]).columns[index]


@pytest.mark.parametrize("extension", WRITERS)
def test_format_is_detected_from_compressed_content(extension, set_limits):
    set_limits(BATCH_ROWS=3, BLOCK_BYTES=64)
    path = write_frame(FRAME, extension)
    for data in (path, gzip.compress(Path(path).read_bytes())):
        result = analyze(data)
        assert result.tables["subjects"].select("subject", "bias").rows() == [("007", 2), ("7", 5)]
        assert get_exclusion_counts(result) == {"missing_observed": 1}


@pytest.mark.parametrize("extension", WRITERS)
def test_format_is_read_as_predictions(extension):
    path = write_frame(pl.DataFrame({"k": [2, 1], "predicted": [4.0, 1.0]}), extension, "p")
    result = analyze("k,observed\n1,3\n2,10\n", predictions=path, key="k")
    assert get_overall_row(result)["bias"] == 4


@pytest.mark.parametrize("extension", ["feather", "dta"])
def test_columns_reads_piped_format(extension):
    output = run_shell(f"cat {write_frame(FRAME, extension)} | prederr columns -").stdout
    assert "007 | 7 | 7" in output


@pytest.mark.parametrize("extension", WRITERS)
def test_truncated_file_is_rejected_without_panic_text(extension, capfd):
    values = np.arange(1000) / 7
    path = write_frame(pl.DataFrame({"observed": values, "predicted": values + 1}), extension)
    content = Path(path).read_bytes()
    message = get_error_message(content[: len(content) // 2 + 3])
    assert "truncated" in message or "not a complete JSON object" in message
    assert capfd.readouterr().err == ""


def test_transport_file_with_two_data_sets_is_rejected():
    content = Path(write_frame(FRAME, "xpt")).read_bytes()
    library_header_bytes = 240
    assert "more than one data set" in get_error_message(content + content[library_header_bytes:])


def test_missing_sas_extra_is_named(monkeypatch):
    monkeypatch.setattr(statistical, "find_spec", lambda name: None)
    assert "pip install 'prederr[sas]'" in get_error_message(write_frame(FRAME, "dta"))


def test_spss_user_missing_values_are_missing():
    frame = pl.DataFrame({"observed": [3.0, 77.0], "predicted": [1.0, 1.0]})
    polars_readstat.write_readstat(frame, "d.sav", missing_ranges={"observed": [77]})
    assert get_exclusion_counts(analyze("d.sav")) == {"missing_observed": 1}


@pytest.mark.parametrize(
    ("stata_format", "expected"),
    [
        ("ty", ["1959", "2024"]),
        ("th", ["1959-07", "2024-01"]),
        ("tq", ["1959-Q4", "2024-Q2"]),
        ("tm", ["1959-12", "2024-05"]),
        ("tw", ["1959-12-17", "2024-05-13"]),
        ("td", ["1959-12-20", "2024-05-17"]),
    ],
)
def test_stata_periods_are_not_read_as_days(stata_format, expected):
    frame = pd.DataFrame({"t": pd.to_datetime(["1959-12-20", "2024-05-17"]), **VALUES})
    frame.to_stata("data", convert_dates={"t": stata_format}, write_index=False)
    assert analyze("data", by="t").tables["strata"]["level"].to_list() == expected


def test_stata_114_is_detected():
    pd.DataFrame(VALUES).to_stata("old", version=114, write_index=False)
    assert get_overall_row(analyze("old"))["bias"] == 3


def format_json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_json_numbers_among_text_are_unambiguous():
    def write_lines(*values):
        lines = (f'{{"observed": {value}, "predicted": 1}}\n' for value in values)
        return write_file("".join(lines), "d.jsonl")

    assert get_overall_row(analyze(write_lines(1.125, 980, '"BLQ"')))["bias"] == 489.5625
    assert "--decimal" in get_error_message(write_lines('"1.125"', 980))


def test_json_lines_types_and_keys_come_from_whole_file(set_limits):
    set_limits(BLOCK_BYTES=64)
    text = format_json_lines(
        *({"observed": i + 1, "predicted": i, "note": {"a": i}} for i in range(200)),
        {"observed": 2.5, "predicted": 1.5, "note": 'NaN \\" Infinity', "site": "NaN"},
        {"observed": float("nan"), "predicted": 1, "note": [1]},
        {"observed": 1, "predicted": float("inf")},
    )
    result = analyze(text)
    assert (result.counts["used"], result.counts["read"]) == (201, 203)
    assert get_overall_row(result)["mae"] == 1
    assert analyze(text, where="note == 'NaN \\\" Infinity'").counts["used"] == 1


@pytest.mark.parametrize(
    ("last_line", "expected_text"),
    [
        ('{"observed": "abc", "predicted": 1}', "line 4, column 'observed'"),
        ('{"observed": true, "predicted": 1}', "line 4, column 'observed'"),
        ('{"observed": 3, "predic', "line 4: This line is not a complete JSON object"),
        ("[3, 1]", "line 4: This line is not a complete JSON object"),
    ],
)
def test_json_lines_error_has_line_number(last_line, expected_text):
    row = '{"observed": 3, "predicted": 1}\n'
    assert expected_text in get_error_message(f"{row}\n{row}{last_line}\n")


def test_json_array_is_named():
    assert "JSON array" in get_error_message('[\n  {"observed": 3, "predicted": 1}\n]\n')


@pytest.mark.parametrize("extension", ["parquet", "feather", "object"])
@pytest.mark.parametrize("array", UNUSUAL_ARRAYS.values(), ids=UNUSUAL_ARRAYS)
def test_unused_column_never_stops_run(array, extension, capfd):
    data = write_arrow_table(pa.table({"x": array, **VALUES}), extension)
    assert get_overall_row(analyze(data))["bias"] == 3
    assert capfd.readouterr().err == ""


def test_invalid_utf8_in_late_row_group_stops_only_if_used(set_limits):
    set_limits(BATCH_ROWS=7)
    notes = pa.array([b"a"] * 99 + [b"\xff"]).view(pa.string())
    table = pa.table({"note": notes, "observed": np.arange(100), "predicted": np.zeros(100)})
    pq.write_table(table, "d.parquet", row_group_size=10)
    assert get_overall_row(analyze("d.parquet"))["bias"] == 49.5
    assert "column 'note': Cannot decode" in get_error_message("d.parquet", by="note")


@pytest.mark.parametrize("extension", ["parquet", "feather", "object", "pandas"])
def test_half_hour_offset_keeps_local_time(extension):
    times = pd.to_datetime(["2024-01-01 23:50+05:30", "2024-01-02 00:10+05:30"])
    data = pd.DataFrame({"t": times, **VALUES})
    if extension != "pandas":
        data = write_arrow_table(pa.table(data), extension)
    assert get_overall_row(analyze(data, where="t >= 2024-01-02"))["bias"] == 4


def test_wide_decimal_is_number():
    observed = pa.array([Decimal("3.25"), Decimal("5.25")], pa.decimal256(76, 38))
    path = write_arrow_table(pa.table({**VALUES, "observed": observed}), "parquet")
    assert get_overall_row(analyze(path))["bias"] == 3.25


@pytest.mark.parametrize(
    ("frequency", "expected_format"),
    [
        *{"Y": "%Y", "Q": "%Y-Q%q", "M": "%Y-%m", "2M": "%Y-%m"}.items(),
        *((frequency, "month") for frequency in ("Y-JUN", "Q-MAR", "Q-JAN")),
        *((frequency, "date") for frequency in ("D", "W", "W-WED")),
        *((frequency, "instant") for frequency in ("h", "min", "s")),
    ],
)
def test_periods_are_read_as_their_start(frequency, expected_format):
    periods = pd.PeriodIndex(["1965-03-09 07:00", "2023-11-15 12:30"], freq=frequency)
    start_formats = {"month": "%Y-%m", "date": "%Y-%m-%d", "instant": "%Y-%m-%d %H:%M:%S"}
    if expected_format in start_formats:
        expected = periods.start_time.strftime(start_formats[expected_format])
    else:
        expected = periods.strftime(expected_format)
    frame = pd.DataFrame({"p": periods.insert(2, pd.NaT)})
    frame.to_parquet("d.parquet")
    for table in (open_dataframe(frame), open_parquet("d", "d.parquet", {})):
        assert read_column(table, "p").to_list() == [*expected, None]


@pytest.mark.parametrize("extension", ["parquet", "feather", "object", "pandas"])
def test_ordered_categories_keep_their_order(extension):
    sizes = pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True)
    data = pd.DataFrame({"size": sizes, **VALUES})
    if extension != "pandas":
        data = write_arrow_table(pa.table(data), extension)
    assert get_column(analyze(data, by="size"), "strata", "level") == ["low", "high"]


@pytest.mark.parametrize("extension", ["parquet", "feather", "object"])
def test_named_range_index_is_column_unless_metadata_is_stale(extension, set_limits):
    set_limits(BATCH_ROWS=1)
    table = pa.table(pd.DataFrame(VALUES, index=pd.RangeIndex(20, 0, -10, name="subject")))
    result = analyze(write_arrow_table(table, extension))
    assert result.tables["subjects"].select("subject", "bias").rows() == [("10", 4), ("20", 2)]
    stale_data = write_arrow_table(table.slice(1), extension)
    assert "no column 'subject'" in get_error_message(stale_data, by="subject")


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_pandas_single_precision_is_read_by_its_digits(dtype):
    frame = pd.DataFrame({"observed": [0.7, None], "predicted": [0.2, 0.2]}, dtype=dtype)
    assert get_overall_row(analyze(frame))["bias"] == approx(0.5, rel=1e-12)


def test_pandas_index_beside_two_level_columns_keeps_its_name():
    frame = pd.DataFrame({("observed", ""): [3], ("fit", "a"): [1]}, pd.Index(["A"], name="id"))
    assert open_dataframe(frame).columns == ["id", "observed", "('fit', 'a')"]


@pytest.mark.parametrize(
    "observed",
    [
        [3, None, 5.0],
        (3, float("nan"), "5"),
        [np.float32(3), None, np.int8(5)],
        np.array([3, np.nan, 5], ">f8"),
        np.array([3, None, 5], object),
        np.ma.array([3, 1000, 5], mask=[0, 1, 0]),
        pl.Series([3, None, 5]),
        pd.Series([3, None, 5], dtype="Int64"),
        pa.array([3, None, 5]),
        pa.chunked_array([[3], [None, 5]]),
    ],
)
def test_dict_accepts_any_one_dimensional_array(observed):
    result = analyze({"observed": observed, "predicted": range(3)})
    assert get_overall_row(result)["bias"] == 3
    assert get_exclusion_counts(result) == {"missing_observed": 1}


def test_dict_keeps_durations_and_dates():
    table = open_dataframe(
        {"lead": [datetime.timedelta(hours=6)], "day": np.array(["2024-01-31"], "datetime64[D]")}
    )
    assert read_column(table, "lead").to_list() == [datetime.timedelta(hours=6)]
    assert read_column(table, "day").to_list() == [datetime.datetime(2024, 1, 31)]


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        ({"observed": [1, 2], "predicted": [1]}, "'observed' has 2 values, and 'predicted' has 1"),
        ({"predicted": np.ones((2, 1))}, "'predicted': Expected a 1-dimensional array"),
        ({"predicted": [[1, 2], [3, 4]]}, "the shape is (2, 2)"),
        ({"predicted": 1.5}, "the shape is ()"),
        ({"a": pd.Series([1, 2]), "b": pd.Series([1, 2], [1, 0])}, "different indexes"),
        (np.ones((2, 2)), "ndarray is not a table"),
        (pl.Series([1]), "Series is not a table"),
    ],
)
def test_invalid_arrays_are_rejected(data, expected_text):
    with pytest.raises(PrederrError) as caught:
        open_dataframe(data)
    assert expected_text in str(caught.value)


@pytest.mark.parametrize("make_table", [dict, pl.DataFrame, pa.table])
def test_cells_do_not_share_memory_with_caller(make_table):
    values = np.array([3.0, 5.0])
    cells = read_column(open_dataframe(make_table({"observed": values})), "observed")
    values[:] = 0
    assert cells.to_list() == [3, 5]


def test_single_use_arrow_stream_is_read():
    assert get_overall_row(analyze(pa.table(VALUES).to_reader()))["bias"] == 3


@pytest.mark.parametrize("empty_part", ["", "observed,predicted\n"])
def test_parts_without_rows_are_not_copies(empty_part):
    contents = [empty_part, "observed,predicted\n3,1\n5,1\n", empty_part]
    paths = [write_file(content, f"part-{i}.csv") for i, content in enumerate(contents)]
    assert get_overall_row(analyze(paths))["bias"] == 3


def test_date_out_of_range_stops_only_if_used(capfd):
    path = write_arrow_table(pa.table({"t": UNUSUAL_ARRAYS["distant date"], **VALUES}), "parquet")
    assert "row 1, column 't'" in get_error_message(path, by="t")
    assert "2147483647" in describe_files(Options(files=(path,)))
    assert capfd.readouterr().err == ""


def test_spss_header_with_enormous_label_count_is_rejected():
    content = Path(write_frame(FRAME, "sav")).read_bytes()
    header_bytes = 176
    value_label_record = struct.pack("<ii", 3, 2**31 - 1)
    message = get_error_message(
        content[:header_bytes] + value_label_record + content[header_bytes:]
    )
    assert "Cannot read the SPSS file" in message


@pytest.mark.parametrize("make_table", [dict, pd.DataFrame])
def test_float_among_decimal_comma_text_keeps_its_value(make_table):
    table = make_table({"observed": [1.125, "2,5", "3,5", "4,5"], "predicted": [0.0] * 4})
    assert get_overall_row(analyze(table))["bias"] == (1.125 + 2.5 + 3.5 + 4.5) / 4


def test_float_subject_among_text_keeps_its_name():
    result = analyze({"subject": [12.125, "A"], **VALUES})
    assert get_column(result, "subjects", "subject") == ["12.125", "A"]
