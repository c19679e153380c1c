"""The worked examples and exercises that define bias, MAE and RMSE by subject and by range."""

from math import sqrt

import polars as pl
import pytest
from conftest import SAMPLES, analyze, get_column, get_overall_row
from pytest import approx


def analyze_errors(**errors):
    rows = [
        (subject, 10 + e, 10) for subject, subject_errors in errors.items() for e in subject_errors
    ]
    return analyze(pl.DataFrame(rows, ["subject", "observed", "predicted"], orient="row"))


def get_default_metrics(row):
    return row["bias"], row["mae"], row["rmse"]


@pytest.mark.parametrize(
    ("file", "expected"),
    [("one_subject.csv", (2 / 3, 4 / 3, sqrt(2))), ("cancelling_errors.csv", (0, 2, 2))],
)
def test_one_subject(file, expected):
    assert get_default_metrics(
        analyze(SAMPLES / file).tables["subjects"].row(0, named=True)
    ) == approx(expected)


def test_unequal_record_counts():
    result = analyze(SAMPLES / "unequal_counts.csv")
    table = result.tables["subjects"].select("subject", "n", "bias", "mae", "rmse")
    assert table.rows() == [("A", 2, 0, 1, 1), ("B", 3, 1, 1, 1), ("C", 1, 2, 2, 2)]
    assert get_default_metrics(get_overall_row(result)) == approx((5 / 6, 7 / 6, sqrt(9 / 6)))
    assert get_default_metrics(get_overall_row(result, "subject")) == approx((1, 4 / 3, 4 / 3))


@pytest.mark.parametrize(
    ("file", "cuts", "expected"),
    [
        (
            "three_ranges.csv",
            [15, 25],
            [(-1, 5 / 3, sqrt(3)), (2 / 3, 2, 2), (5 / 3, 11 / 3, sqrt(43 / 3))],
        ),
        ("signed_errors.csv", [20], [(0, 4, 4), (2, 2, 2)]),
    ],
)
def test_ranges(file, cuts, expected):
    rows = analyze(SAMPLES / file, cuts=cuts).tables["ranges"].to_dicts()
    assert [get_default_metrics(row) for row in rows] == [approx(values) for values in expected]


def test_unequal_ranges_pool_by_their_size():
    result = analyze(SAMPLES / "unequal_ranges.csv", cuts=[15, 25])
    assert get_column(result, "ranges", "mae") == [2, 2, 5]
    assert get_overall_row(result)["mae"] == 2.5


@pytest.mark.parametrize(
    ("sign", "bias"), [("observed-minus-predicted", 2), ("predicted-minus-observed", -2)]
)
def test_sign_convention(sign, bias):
    result = analyze("observed,predicted\n12,10\n", sign=sign)
    assert get_overall_row(result)["bias"] == bias
    assert "too low by 2.00 mg/L" in repr(result)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_exercises_on_cancelling(size):
    assert get_default_metrics(get_overall_row(analyze_errors(A=[-size, size]))) == (0, size, size)


def test_exercise_on_weighting_biases():
    result = analyze_errors(A=[-1] * 2, B=[3] * 6)
    assert (get_overall_row(result, "subject")["bias"], get_overall_row(result)["bias"]) == (1, 2)


def test_exercise_on_pooling_rmse():
    assert get_overall_row(analyze_errors(A=[1, 1], B=[2], C=[3]))["rmse"] == approx(sqrt(15 / 4))


def test_exercise_on_a_negative_bias():
    assert "too high by 1.20" in repr(analyze("observed,predicted\n8.8,10\n"))


def test_exercise_on_equal_maes_in_unequal_ranges():
    result = analyze("observed,predicted\n" + "10,8\n" * 20 + "30,32\n" * 5, cuts=[20])
    assert (get_column(result, "ranges", "n"), get_overall_row(result)["mae"]) == ([20, 5], 2)


def test_exercise_on_a_constant_prediction():
    result = analyze("observed,predicted\n10,20\n20,20\n30,20\n", cuts=[15, 25])
    assert get_column(result, "ranges", "bias") == [-10, 0, 10]
