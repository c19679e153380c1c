"""Record selection: conditions, exclusion reasons, keys, joins and the related findings."""

from decimal import Decimal

import polars as pl
import pytest
from conftest import (
    analyze,
    get_column,
    get_error_message,
    get_exclusion_counts,
    get_finding_codes,
    get_overall_row,
    write_file,
)

from prederr.parsing.cells import CellReader, ColumnRef
from prederr.parsing.labels import Notation
from prederr.readers.base import CellBatch

NONMEM_COLUMNS = {"observed": "DV", "predicted": "PRED"}


def test_each_record_gets_first_applicable_exclusion_reason():
    rows = {
        "filtered": ",1,B,1,oops,",
        "non_observation": ",1,A,1,oops,",
        "missing_subject": ",1,A,0,BLQ,",
        "duplicate": "1,1,A,0,3,1",
        "censored": "2,2,A,0,<0.5,",
        "missing_both": "2,3,A,0,#N/A,null",
        "missing_observed": "2,4,A,0,.,inf",
        "missing_predicted": "1,5,A,0,inf,NaN",
        "non_finite": "1,6,A,0,0,-inf",
        "non_positive": "1,7,A,0,0,1",
    }
    text = "subject,t,arm,MDV,DV,PRED\n1,1,A,0,3,1\n" + "\n".join(rows.values())
    result = analyze(
        text, where="arm == A", key="t", duplicates="drop", scale="ln", **NONMEM_COLUMNS
    )
    assert result.excluded.select("record", "reason").rows() == list(enumerate(rows, 2))
    assert list(get_exclusion_counts(result).items()) == [(reason, 1) for reason in rows]
    assert result.counts == {
        "read": 11,
        "used": 1,
        "excluded": 10,
        "subjects": 1,
        "subjects_excluded": 1,
        "unpredicted": 0,
        "unscored": 2,
    }
    assert get_column(result, "subjects", "excluded") == [4]
    assert result.tables["excluded_subjects"].rows() == [("2", 3)]


@pytest.mark.parametrize(
    ("where", "expected_rows"),
    [
        ("n == 0", [1]),
        ("n != 0", [2, 3, 4]),
        ("n >= 9", [2, 3]),
        ("n in 0, 10", [1, 2]),
        ("n == 9007199254740993", [3]),
        ("ARM in 'a,b',C", [2, 3]),
        ("arm == ''", [4]),
        ("day < 2024-02-01", [1, 2]),
        ("day == 2024-01-31", [2]),
    ],
)
def test_where_selects_matching_rows(where, expected_rows):
    text = (
        "n,arm,day,observed,predicted\n0.0000E+00,A,2023-12-31,1,0\n"
        '10.0,"a,b",2024-01-31T00:00:00,2,0\n9007199254740993,C,2024/02/01,3,0\n,,,4,0\n'
    )
    assert sorted(get_column(analyze(text, where=where), "largest", "observed")) == expected_rows


@pytest.mark.parametrize("where", ["n", "n > high", "n != 1 and n != 2", "n <> 1", "n === 1"])
def test_invalid_condition_is_rejected(where):
    assert "--where" in get_error_message("n,observed,predicted\n1,2,3\n", where=where)


def test_missing_tokens_apply_to_all_mapped_columns():
    text = "subject,observed,predicted\nNA,1,1\nA,-99.0,1\nA,3,nd\nA,3,1\nA,0.2,1\n"
    result = analyze(text, missing=["NA", -99, "ND"], lloq=0.5)
    assert get_exclusion_counts(result) == {
        "missing_subject": 1,
        "censored": 1,
        "missing_observed": 1,
        "missing_predicted": 1,
    }


@pytest.mark.parametrize("cell", ["<0.5", "> 400", "<LOQ", "BLQ", "bql", "<LLOQ (0.1)", "≤1"])
def test_censored_tokens_are_excluded(cell):
    assert get_exclusion_counts(analyze(f"observed,predicted\n{cell},1\n3,1\n")) == {"censored": 1}


@pytest.mark.parametrize(
    ("header", "rows", "expected_used_count"),
    [
        ("mdv,AMT", ["0,5", "100,0", ".,0", "1,0"], 3),
        ("MDV,EVID", ["0,0", "0,2", "1,0", ","], 2),
        ("AMT,x", ["100,1", ".,1", "0,1"], 2),
        ("MDV,CENS", ["0,0", "0,1", "0,-1", "0,"], 2),
    ],
)
def test_dose_and_censoring_columns_exclude_rows(header, rows, expected_used_count):
    text = f"{header},DV,PRED\n" + "".join(f"{row},0,1\n" for row in rows)
    assert analyze(text, **NONMEM_COLUMNS).counts["used"] == expected_used_count
    renamed = analyze(text.replace(",DV,", ",y,"), observed="y", predicted="PRED")
    assert renamed.counts["used"] == (expected_used_count if "mdv" in header.lower() else len(rows))


def test_zeros_without_dose_column_are_reported():
    assert "possible_doses" in get_finding_codes(
        analyze("DV,PRED\n0,1\n" + "2,1\n" * 9, **NONMEM_COLUMNS)
    )
    assert "--dose-rule" in get_error_message("DV,PRED\n0,1\n" + "2,1\n" * 8, **NONMEM_COLUMNS)


def test_mixed_outcomes_count_only_used_records():
    assert (
        analyze("DV,PRED,CMT,MDV\n0,1,1,1\n3,1,2,0\n3,1,2.0,0\n", **NONMEM_COLUMNS).counts["used"]
        == 2
    )
    assert "--outcome dvid" in get_error_message("DV,PRED,dvid\n3,1,1\n3,1,2\n", **NONMEM_COLUMNS)


def test_duplicate_keys_are_rejected_or_dropped():
    text = "subject,t,observed,predicted\nA,1,3,1\nB,1,3,1\nA,1.0,{},1\n"
    message = get_error_message(text.format(3), key="t")
    assert "line 4" in message and "line 2" in message and "'A'" in message
    assert analyze(text.format(3), key="t", duplicates="drop").counts["used"] == 2
    assert "other values" in get_error_message(text.format(4), key="t", duplicates="drop")


def test_join_matches_number_formats_and_long_integers():
    left = "subject,k,observed\n007,1,10\n007,9007199254740992,20\n"
    left += "007,9007199254740993,30\n8,1,40\n8,,50\n"
    right = write_file(
        "k,subject,predicted\n9007199254740993,7,27\n1.0000E+00,7,9\n9007199254740992,7,18\n2,8,0\n,8,0\n",
        "p.csv",
    )
    result = analyze(left, predictions=right, key="k")
    assert get_column(result, "largest", "error") == [3, 2, 1]
    assert (get_exclusion_counts(result), result.counts["predictions_unmatched"]) == (
        {"unmatched": 2},
        2,
    )


def test_join_is_one_to_one():
    left = "subject,k,observed\nA,1,10\nB,1,20\n"
    assert "--key alone" in get_error_message(
        left, predictions=write_file("k,predicted\n1,9\n", "p.csv"), key="k"
    )
    duplicated_path = write_file("subject,k,predicted\nA,1,9\nA,1,8\n", "p.csv")
    assert "p.csv, line 3" in get_error_message(left, predictions=duplicated_path, key="k")


def test_join_ignores_dose_at_time_of_observation():
    right = write_file("TIME,EVID,DV,PRED\n0,1,0,99\n0,0,3,1\n", "p.csv")
    result = analyze(
        "TIME,EVID,DV\n0,1,0\n0,0,3\n", predictions=right, key="TIME", **NONMEM_COLUMNS
    )
    assert get_overall_row(result)["bias"] == 2


def test_a_clean_balanced_study_has_no_findings():
    rows = [
        (s, t, 10.0 + t + s / 7, 10 + t + (s * t) % 3 / 2) for s in range(20) for t in range(10)
    ]
    frame = pl.DataFrame(rows, ["subject", "t", "observed", "predicted"], orient="row")
    assert analyze(frame, confidence=95, metric="mape").findings == []


@pytest.mark.parametrize(
    ("code", "rows"),
    [
        ("weightings_differ", "A,2,1\nA,3,2\nA,4,3\nB,1,3"),
        ("subject_dominates", "A,90,99\nB,2,1\nC,3,2"),
        ("many_excluded", "A,,1\nA,2,1"),
        ("scale_mismatch", "A,1.2,1100"),
        ("repeated_rows", "A,2,1\nA,2,1"),
        ("suspect_subjects", "s01,2,1\nS1,3,1"),
        ("suspect_subjects", "1,2,1\n1.0,3,1"),
        ("suspect_subjects", "NA,2,1"),
    ],
)
def test_suspicious_input_produces_finding(code, rows):
    assert code in get_finding_codes(analyze(f"subject,observed,predicted\n{rows}\n"))


@pytest.mark.parametrize(
    "names",
    [
        ["-1", "2", "10"],
        ["A", "s2", "S10"],
        ["1-2", "1-10", "2-1"],
        ["a0x", "a9x", "A010x", "a11é2", "a11é10", "ax"],
    ],
)
def test_subjects_are_sorted_naturally(names):
    frame = pl.DataFrame({"subject": names[::-1]}).with_columns(observed=2, predicted=1)
    assert get_column(analyze(frame), "subjects", "subject") == names


def test_condition_on_observed_column_does_not_filter_censored_rows():
    result = analyze("observed,predicted\nBLQ,1\n0,1\n3,1\n", where="observed > 0")
    assert get_exclusion_counts(result) == {"filtered": 1, "censored": 1}


def test_duplicates_with_different_censoring_conflict():
    text = "t,DV,PRED,CENS\n1,3,1,1\n1,3,1,0\n"
    assert "other values" in get_error_message(text, key="t", duplicates="drop", **NONMEM_COLUMNS)


def test_join_matches_datetime_formats():
    right = write_file("t,predicted\n2024-01-01 10:00:00.500+00:00,1\n2024-01-02,1\n", "p.csv")
    left = "t,observed\n2024-01-01T10:00:00.5Z,3\n2024-01-02T00:00:00Z,3\n"
    assert analyze(left, predictions=right, key="t").counts["used"] == 2


def test_filtered_and_censored_zeros_are_not_reported_as_doses():
    text = "DV,PRED,arm,BLQ\n0,1,b,0\n0,1,a,1\n2,1,a,0\n"
    assert "possible_doses" not in get_finding_codes(
        analyze(text, where="arm == a", **NONMEM_COLUMNS)
    )


@pytest.mark.parametrize("lloq", [0.5, "limit"])
def test_observation_equal_to_lloq_is_not_censored(lloq):
    result = analyze("observed,predicted,limit\n0.49,1,0.5\n0.5,1,0.5\n2,1,0.5\n", lloq=lloq)
    assert result.excluded.select("record", "reason").rows() == [(1, "censored")]


@pytest.mark.parametrize(
    ("where", "last_label", "expected_count", "expects_finding"),
    [
        ("v == 1.1", "1.10", 301, True),
        ("v == 1.10", "2", 300, False),
        ("v == '1.1'", "1.10", 300, False),
        ("v == '1.10'", "1.10", 1, False),
        ("v != '1.10'", "1.10", 300, False),
        ("subject == 1.10", "1.10", 1, False),
        ("subject == 1.10", "2", 300, False),
    ],
)
def test_decimal_condition_considers_formats_in_later_blocks(
    set_limits, where, last_label, expected_count, expects_finding
):
    set_limits(BLOCK_BYTES=640)
    rows = [f"{label},{label},{n},1\n" for n, label in enumerate(["1.1"] * 300 + [last_label])]
    result = analyze("subject,v,observed,predicted\n" + "".join(rows), where=where)
    assert result.counts["used"] == expected_count
    assert ("suspect_condition" in get_finding_codes(result)) == expects_finding


@pytest.mark.parametrize(("where", "expected_bias"), [("v == 1.1", 2), ("v != 1.10", 5)])
def test_condition_matches_decimal_typed_column_by_value(where, expected_bias):
    values = [Decimal("1.10"), Decimal("2.00")]
    frame = pl.DataFrame({"v": values, "observed": [3, 7], "predicted": [1, 2]})
    assert get_overall_row(analyze(frame, where=where))["bias"] == expected_bias


def test_censored_cells_give_their_limit_and_direction():
    cells = pl.Series(["<0.5", "> 1,000 c/mL", "BLQ", "ALQ", "<LLOQ (0.1)", "above uloq", "7"])
    reader = CellReader(CellBatch({0: cells}, str), Notation(), "d.csv")
    column = ColumnRef("observed", (0,))
    limits, directions = reader.read_censoring_limits(column, reader.read_measurements(column)[1])
    assert pl.Series(limits, nan_to_null=True).to_list() == [0.5, 1000, None, None, 0.1, None, None]
    assert directions.tolist() == [-1, 1, -1, 1, -1, 1, 0]


def test_censored_condition_may_name_text_in_a_number_column():
    text = "observed,predicted\n100,101\n15,LO\n650,HI\n"
    result = analyze(text, censored="predicted in LO,HI", where="predicted > 0")
    assert get_exclusion_counts(result) == {"censored": 2}
    assert "'HI' is not a number" in get_error_message(text, censored="predicted == LO")


@pytest.mark.parametrize(
    "cell",
    ["[9.]", "[[ 9 ]]", "np.float64(9.0)", "tensor([9.], device='cuda:0')", "array([9e+00])"],
)
def test_wrapped_number_is_unwrapped(cell):
    assert get_overall_row(analyze(f'observed,predicted\n10,"{cell}"\n'))["bias"] == 1


@pytest.mark.parametrize("cell", ["[9, 8]", "[1,250]", "[9. 8.]", "(9)", "log(9)", "[]"])
def test_other_wrapped_text_is_not_a_number(cell):
    assert "not a number" in get_error_message(f'observed,predicted\n10,9\n10,"{cell}"\n')


def test_list_column_must_hold_single_values():
    frame = pl.DataFrame({"observed": [10, 20], "predicted": [[9.0], [18.0, 17.0]]})
    assert get_overall_row(analyze(frame.head(1)))["bias"] == 1
    assert "several values" in get_error_message(frame)


def test_strata_keep_leading_zeros_across_files():
    paths = [
        write_file("zip,observed,predicted\n02134,3,1\n00501,4,1\n", "a.csv"),
        write_file("zip,observed,predicted\n2134,5,1\n", "b.csv"),
    ]
    strata = analyze(paths, by="zip").tables["strata"]
    assert strata.select("level", "n").rows() == [("00501", 1), ("02134", 2)]
    assert analyze(paths, where="zip == 2134").counts["used"] == 2
    assert analyze(paths, where="zip == '2134'").counts["used"] == 1


def test_condition_on_subjects_distinguishes_leading_zeros():
    text = "subject,observed,predicted\n007,3,1\n7,4,1\n"
    assert get_column(analyze(text, where="subject != 7"), "subjects", "subject") == ["007"]


def test_quoted_value_matches_its_text_only():
    text = "v,observed,predicted\n1.1,3,1\n2.0,4,1\n"
    assert analyze(text, where="v != '1.10'").counts["used"] == 2
    assert analyze(text, where="v in '2','1.1'").counts["used"] == 1


def test_ordered_categories_keep_their_order():
    sizes = pl.Series(["high", None, "low", "mid"], dtype=pl.Enum(["low", "mid", "high"]))
    frame = pl.DataFrame({"size": sizes, "observed": [1, 2, 3, 4], "predicted": 0})
    assert get_column(analyze(frame, by="size"), "strata", "level") == ["low", "mid", "high", None]
