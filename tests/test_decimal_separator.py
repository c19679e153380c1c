"""Detection of a file's decimal separator, and the error when the evidence is insufficient."""

import pytest
from conftest import analyze, get_column, get_error_message, get_overall_row, write_file
from pytest import approx


def make_ambiguous_table(delimiter, separator, *extra_rows, row_count=200):
    """Return `row_count` ambiguous rows followed by `extra_rows`, in which | is the `delimiter`.

    The error of each ambiguous row is 0.25 if `separator` is decimal, and 250 if it is not.
    """
    lines = [f"a|{n + 1}{separator}500|{n + 1}{separator}250" for n in range(row_count)]
    return "\n".join(["site|observed|predicted", *lines, *extra_rows, ""]).replace("|", delimiter)


@pytest.mark.parametrize("where", [[], "site == a"])
@pytest.mark.parametrize("delimiter", ["\t", ";"])
@pytest.mark.parametrize(
    ("separator", "outlier_rows"),
    [
        (".", ["b|<0,5|1.375"]),
        (".", ["b|0,5|1.375"]),
        (".", ["b|1.234,5|1.375"]),
        (".", ["b|0,5|0,7"]),
        (".", ["b|<0,5|1.375", "b|<0,2|1.375"] * 200),
        (",", ["b|0.5|1,375"]),
        (",", ["b|0,5|1,375"]),
    ],
)
def test_outliers_do_not_decide_separator(separator, outlier_rows, delimiter, where):
    assert "--decimal" in get_error_message(
        make_ambiguous_table(delimiter, separator, *outlier_rows), where=where
    )


def test_outlier_in_first_block_does_not_decide_later_blocks(set_limits):
    set_limits(BLOCK_BYTES=640)
    text = "observed\tpredicted\n0,5\t1\n" + "3\t1\n" * 2000 + "1.500\t1.250\n" * 20
    assert "line 2003: " in get_error_message(text)


def test_single_outlier_does_not_decide_ambiguous_times():
    text = "t\tobserved\tpredicted\n1.250\t<0,5\t1\n2.500\t3\t1\n3.750\t4\t1\n"
    assert "--decimal" in get_error_message(text, time="t")


@pytest.mark.parametrize(
    ("text", "expected_bias"),
    [
        (make_ambiguous_table("\t", "."), 0.25),
        (make_ambiguous_table("\t", ".", "a|<0.5|1.375"), 0.25),
        (make_ambiguous_table(";", ",", "a|0,500|0,250"), 0.25),
        (make_ambiguous_table(";", ".", "a|0.500|0.250"), 0.25),
        (make_ambiguous_table(";", ",", *(f"a|{n},5|{n},25" for n in range(20))), 0.25),
        (make_ambiguous_table(";", ".", *(f"a|{n + 250},5|{n},5" for n in range(200))), 250),
        (make_ambiguous_table("\t", ",", *(f"a|{n + 250}.5|{n}.5" for n in range(200))), 250),
    ],
    ids=lambda value: value if isinstance(value, float | int) else "",
)
def test_sufficient_evidence_decides_separator(text, expected_bias):
    assert get_overall_row(analyze(text))["bias"] == approx(expected_bias)


def test_separator_is_detected_in_last_block(set_limits):
    set_limits(BLOCK_BYTES=640)
    result = analyze("observed;predicted\n" + "3;1\n" * 2000 + "2,5;0,5\n")
    assert get_overall_row(result)["bias"] == 2


def test_unambiguous_file_overrides_decimal_option_among_several_files():
    paths = [
        write_file(make_ambiguous_table(";", ","), "a.csv"),
        write_file("site,observed,predicted\nb,1.75,1.5\nb,2.375,2.125\n", "b.csv"),
    ]
    assert "--decimal" in get_error_message(paths)
    result = analyze(paths, decimal="comma", by="site")
    assert get_column(result, "strata", "bias") == approx([0.25, 0.25])


def test_quoted_decimal_comma_is_detected_in_last_block(set_limits):
    set_limits(BLOCK_BYTES=640)
    result = analyze("site,observed,predicted\n" + '"a",3,1\n' * 2000 + '"a","2,5","0,5"\n')
    assert get_overall_row(result)["bias"] == 2


def test_late_decimal_points_override_decimal_option_among_several_files(set_limits):
    set_limits(BLOCK_BYTES=640)
    paths = [
        write_file("observed;predicted\n3,500;1,500\n", "a.csv"),
        write_file("observed,predicted\n" + "3,1\n" * 2000 + "2.5,0.5\n", "b.csv"),
    ]
    assert get_overall_row(analyze(paths, decimal="comma"))["bias"] == 2


def test_points_beside_three_digit_integers_are_ambiguous(set_limits):
    set_limits(BLOCK_BYTES=640)
    text = "observed\tpredicted\n" + "980\t970\n" * 200 + "1.250\t990\n"
    message = get_error_message(text)
    assert "line 202" in message and "--decimal" in message
    assert get_overall_row(analyze(text, decimal="comma"))["bias"] == (2000 + 260) / 201
    assert analyze(text + "980\t975\n" * 200 + "0.250\t1\n").counts["used"] == 402


def test_three_digit_integer_after_many_ambiguous_cells_is_detected(set_limits):
    set_limits(BLOCK_BYTES=200_000)
    lines = [f"{count:,}\t7\n".replace(",", ".") for count in range(40_000, 998, -1)]
    assert "'999'" in get_error_message("observed\tpredicted\n" + "".join(lines))
    assert analyze("observed\tpredicted\n" + "".join(lines[:-1])).counts["used"] == 39_001
