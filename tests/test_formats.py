"""Reading NONMEM tables, Parquet, data frames and multiple files."""

import datetime
import gzip
import uuid
from compression import zstd
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from conftest import (
    SAMPLES,
    analyze,
    format_nonmem_table,
    get_column,
    get_error_message,
    get_exclusion_counts,
    get_finding_codes,
    get_overall_row,
    write_file,
)
from pytest import approx

NONMEM_OPTIONS = {"subject": "ID", "observed": "DV", "predicted": "PRED"}
CLEAN_CSV = "subject,observed,predicted\nA,3,1\nB,5,1\n"


@pytest.mark.parametrize("separator", ["", ",", "\t"])
@pytest.mark.parametrize("has_title", [True, False])
def test_nonmem_dose_records_are_detected_from_residuals(has_title, separator):
    rows = [(110, 0, 18, 0), (110, 17, 18, -1), (110, 0, 2, -2), (110, 5, 5, 0)]
    result = analyze(
        format_nonmem_table("ID DV PRED RES", rows, title=has_title, separator=separator),
        **NONMEM_OPTIONS,
    )
    assert get_exclusion_counts(result) == {"non_observation": 1}
    assert get_column(result, "subjects", "bias", subject="110") == [-1]


def test_ambiguous_nonmem_record_requires_dose_rule():
    text = format_nonmem_table("ID DV PRED RES", [(1, 9, 18, 0), (1, 17, 18, -1)])
    assert "--dose-rule none" in get_error_message(text, **NONMEM_OPTIONS)
    assert analyze(text, dose_rule="none", **NONMEM_OPTIONS).counts["used"] == 2


@pytest.mark.parametrize("block_bytes", [3200, 1 << 22])
@pytest.mark.parametrize("has_title", [True, False])
def test_subproblems_are_distinguished_from_repeated_headers(has_title, block_bytes, set_limits):
    set_limits(BLOCK_BYTES=block_bytes)

    def make_sections(error):
        """Return one subproblem of 1,000 rows, split where NONMEM repeats the header."""
        rows = [(1 + (i > 950), i, 10 + error, 10) for i in range(1000)]
        return rows[:900], rows[900:]

    text = format_nonmem_table("ID TIME DV PRED", *make_sections(1), title=has_title)
    assert analyze(text, **NONMEM_OPTIONS).counts["used"] == 1000
    text = format_nonmem_table(
        "ID TIME DV PRED", *make_sections(1), *make_sections(2), *make_sections(3), title=has_title
    )
    assert "SUBPROBLEM" in get_error_message(text, **NONMEM_OPTIONS)
    assert get_overall_row(analyze(text, where="SUBPROBLEM == 2", **NONMEM_OPTIONS))["bias"] == 2
    result = analyze(text, by="SUBPROBLEM", **NONMEM_OPTIONS)
    assert get_column(result, "strata", "bias", weighting="record") == [1, 2, 3]
    assert "mixed_outcomes" in get_finding_codes(result)


def test_nonmem_ids_beyond_printed_precision_raise_finding():
    assert "suspect_subjects" in get_finding_codes(
        analyze(format_nonmem_table("ID DV PRED", [(100001, 3, 1)]), **NONMEM_OPTIONS)
    )


def test_sample_study_gives_same_rmse_in_every_format():
    options = {"predicted": "covariate"}
    expected = get_overall_row(analyze(SAMPLES / "study.csv", **options))["rmse"]
    assert get_overall_row(analyze(SAMPLES / "study.parquet", **options))["rmse"] == approx(
        expected
    )
    assert get_overall_row(analyze(SAMPLES / "study.tab", **NONMEM_OPTIONS))["rmse"] == approx(
        expected
    )


@pytest.mark.parametrize(
    ("observed", "predicted", "dtype", "rmse"),
    [
        (3, 5, pl.UInt8, 2),
        (0.7, 0.2, pl.Float32, 0.5),
        (Decimal("0.70"), Decimal("0.66"), pl.Decimal(4, 2), 0.04),
        (" 3", "1", pl.Categorical, 2),
    ],
)
def test_parquet_types_are_widened(observed, predicted, dtype, rmse):
    pl.DataFrame({"observed": [observed], "predicted": [predicted]}).cast(dtype).write_parquet(
        "[d]"
    )
    assert get_column(analyze("[d]", cuts=[0.7]), "ranges", "rmse") == [
        None,
        approx(rmse, rel=1e-12),
    ]


@pytest.mark.parametrize("value", [True, datetime.date(2024, 1, 1), [1, 2]])
def test_non_numeric_observed_type_is_rejected(value):
    assert "'observed'" in get_error_message(pl.DataFrame({"observed": [value], "predicted": [1]}))


def test_column_names_are_not_treated_as_patterns():
    frame = pl.DataFrame({"*": [3], "^a$": [1], "a": [9], "subject": [110.0]})
    assert get_column(
        analyze(frame, observed="*", predicted="^a$"), "subjects", "bias", subject="110"
    ) == [2]


def test_hive_partition_values_are_read_as_text():
    for subject in ("007", "7", "a%2Fb"):
        Path(f"data/subject={subject}").mkdir(parents=True)
        pl.DataFrame({"observed": [3], "predicted": [1]}).write_parquet(f"data/subject={subject}/0")
    write_file("", "data/_SUCCESS")
    assert get_column(analyze("data"), "subjects", "subject") == ["007", "7", "a/b"]
    assert "input directory" in get_error_message("data", export="overall=data/o.parquet")


def test_compression_is_detected_from_content():
    assert get_overall_row(analyze(zstd.compress(CLEAN_CSV.encode())))["bias"] == 3
    assert "truncated" in get_error_message(zstd.compress(CLEAN_CSV.encode())[:-3])
    compressed = gzip.compress((SAMPLES / "study.parquet").read_bytes())
    assert analyze(compressed, predicted="base").counts["subjects"] == 40


def test_multiple_files_form_one_dataset():
    paths = [
        write_file(CLEAN_CSV, "a.csv"),
        write_file("PREDICTED;subject;observed\n1;B;NA\n0,5;A;4,5\n", "b.csv"),
    ]
    result = analyze(paths)
    assert get_column(result, "subjects", "bias") == [3, 4]
    assert result.excluded.select("file", "record", "record_in_file", "reason").rows() == [
        ("b.csv", 3, 1, "missing_observed")
    ]
    assert "same file" in get_error_message(["a.csv", "./a.csv"])
    assert "same file" in get_error_message(["a.csv", write_file(CLEAN_CSV, "copy.csv")])
    assert "'subject'" in get_error_message(
        ["a.csv", write_file("observed,predicted\n1,2\n", "c.csv")]
    )


def test_pandas_extension_and_mixed_types_are_read():
    frame = pd.DataFrame(
        {
            "subject": pd.Categorical(["A", "B", None, "B"]),
            "observed": pd.array([3, 5, 1, None], "Int64"),
            "predicted": [1, "1.0", 1.0, 1],
            "day": pd.to_datetime(["2024-01-01"] * 4),
        }
    )
    result = analyze(frame.set_index("subject"), time="day")
    assert get_column(result, "subjects", "bias") == [2, 4]
    assert get_exclusion_counts(result) == {"missing_subject": 1, "missing_observed": 1}


def test_pandas_objects_are_read_as_text():
    frame = pd.DataFrame({"observed": [1, 2], "predicted": 0, "x": pd.cut([1, 5], [0, 3, 9])})
    assert get_column(analyze(frame, by="x"), "strata", "level") == ["(0, 3]", "(3, 9]"]


def test_subproblem_starts_at_any_recurring_subject():
    assert "SUBPROBLEM" in get_error_message(
        format_nonmem_table("ID DV PRED", [(n, 3, 1) for n in (1, 2, 3)], [(2, 4, 1)]),
        **NONMEM_OPTIONS,
    )
    text = format_nonmem_table("ID DV PRED", [(1, 3, 1)], [(2, 4, 1)])
    assert analyze(text, **NONMEM_OPTIONS).counts["used"] == 2


def test_subproblem_is_detected_without_repeated_title():
    text = format_nonmem_table("ID DV PRED", [(n, 3, 1) for n in (1, 1, 2, 1, 2)])
    assert "SUBPROBLEM" in get_error_message(text, **NONMEM_OPTIONS)
    result = analyze(text, **NONMEM_OPTIONS | {"subject": ["SUBPROBLEM", "ID"]})
    assert get_column(result, "subjects", "subject") == ["1/1", "1/2", "2/1", "2/2"]


def test_indented_text_is_not_detected_as_nonmem():
    text = format_nonmem_table("WELL HEAD SIM", [(1, 0, 1), (2, 3, 1), (1, 4, 1)], title=False)
    result = analyze(text, subject="WELL", observed="HEAD", predicted="SIM")
    assert result.counts["used"] == 3 and "NONMEM" not in result.inputs[0].description


@pytest.mark.parametrize(
    ("marker_path", "format_name"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/a", "Hudi"),
        ("metadata/1.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("input_paths", ["t", "t/data/day=1", ["t/data/day=1/0", "t/data/day=1/1"]])
def test_delta_hudi_and_iceberg_tables_are_rejected(marker_path, format_name, input_paths):
    write_file("{}", f"t/{marker_path}")
    for n in (0, 1):
        pl.DataFrame({"observed": [3], "predicted": [n]}).write_parquet(
            write_file("", f"t/data/day=1/{n}")
        )
    assert format_name in get_error_message(input_paths)


def test_parquet_durations_uuids_and_nested_columns_are_read():
    subject = uuid.UUID(int=2**127 + 5)
    columns = {"subject": [subject.bytes] * 2, "observed": [11, 12], "predicted": [10, 10]}
    columns["t"] = [datetime.timedelta(hours=n) for n in (1, 3)]
    columns |= {"a": [[1], [2]], "b": [{"x": [b"\xff"]}] * 2, "c": [None] * 2, "model": [[1]] * 2}
    pl.DataFrame(columns).write_parquet("d.parquet")
    result = analyze("d.parquet", time="t", metric="divergence", relative_to="predicted")
    assert get_column(result, "subjects", "divergence", subject=str(subject)) == approx([5])
    assert analyze("d.parquet", key="t", by="t").counts["used"] == 2


def test_zstd_leading_skippable_frame_is_accepted():
    skippable_frame = b"\x50\x2a\x4d\x18\x04\x00\x00\x00abcd"
    assert (
        get_overall_row(analyze(skippable_frame + zstd.compress(CLEAN_CSV.encode())))["bias"] == 3
    )


def test_backslash_escaped_quotes_are_read():
    text = '"subject","observed","predicted"\n"5\\" tall, \\"a\\"",3,1\n"C:\\",5,1\n'
    assert get_column(analyze(text), "subjects", "subject") == ['5" tall, "a"', "C:\\"]
