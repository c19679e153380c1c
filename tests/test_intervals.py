"""Known values and edge cases of the intervals. test_oracle.py checks them all by brute force."""

import random
from math import exp, sqrt

import numpy as np
import polars as pl
import pytest
from conftest import analyze, get_finding_codes, get_overall_row
from pytest import approx
from scipy import stats

rng = random.Random(2)
ROWS = [
    (f"S{s}", o, round(o * rng.uniform(0.7, 1.3) + s / 9, 2), round(o * rng.uniform(0.95, 1.05), 2))
    for s in range(12)
    for o in rng.sample(range(5, 40), 2 + s % 5)
]
FRAME = pl.DataFrame(ROWS, ["subject", "observed", "predicted", "other"], orient="row")
RECORDS = [row[:3] for row in ROWS]


def get_limits(row, name):
    return row[f"{name}_low"], row[f"{name}_high"]


def test_the_multipliers_for_twelve_equal_subjects():
    """The specification gives t = 2.200985 and, for k = 3, 3.454256."""
    errors = np.arange(1.0, 13)
    data = pl.DataFrame({"subject": range(12), "observed": errors}).with_columns(predicted=0)
    leave_one_out = np.log([np.sqrt(np.mean(np.delete(errors, i) ** 2)) for i in range(12)])
    error = sqrt(11 * np.var(leave_one_out))
    row = get_overall_row(analyze(data, confidence=95))
    expected = (row["rmse"] * exp(-2.200985 * error), row["rmse"] * exp(3.454256 * error))
    assert get_limits(row, "rmse") == approx(expected)


def test_bias_interval_without_subjects_is_t_interval():
    errors = [o - p for _, o, p in RECORDS]
    expected = stats.ttest_1samp(errors, 0).confidence_interval(0.9)
    assert get_limits(
        get_overall_row(analyze(FRAME.drop("subject"), confidence=90)), "bias"
    ) == approx(tuple(expected))


def test_hashed_clusters_keep_interval_width_for_sorted_input(set_limits):
    set_limits(MAX_RECORD_CLUSTERS=1 << 12)
    errors = np.sort(np.random.default_rng(1).normal(size=50_000))
    frame = pl.DataFrame({"observed": errors}).with_columns(predicted=0)
    result = analyze(frame, confidence=95, allow="dependence")
    low, high = get_limits(get_overall_row(result), "bias")
    assert high - low == approx(2 * 1.96 * stats.sem(errors), rel=0.05)


def test_proportion_interval_has_width_at_0_and_100_percent():
    row = get_overall_row(analyze(FRAME, within=[0, 1000], confidence=95))
    assert row["within_0_low"] == 0 and row["within_0_high"] > 5
    assert row["within_1000_low"] < 95 and row["within_1000_high"] == approx(100)


def test_lower_limit_does_not_rise_when_a_record_fails():
    readings = 100 + np.random.default_rng(1).normal(0, 4, 5000)

    def compute_lower_limit():
        data = pl.DataFrame({"subject": np.arange(5000) // 50, "predicted": readings})
        result = analyze(data.with_columns(observed=100), within="40%", confidence=90)
        return get_overall_row(result)["within_40pct_low"]

    all_within_limit = compute_lower_limit()
    readings[0] = 160
    assert all_within_limit >= compute_lower_limit() > 99


def test_one_subject_with_all_the_error_still_has_limits():
    result = analyze("subject,observed,predicted\nA,1,1\nB,2,2\nC,9,3\n", confidence=50)
    t = sqrt(2 / 3)  # the 75% point of t(2); the standard error and the MAE are both 2
    skew = (2 * stats.norm.ppf(0.75) ** 2 + 1) / (6 * sqrt(3))
    assert get_limits(get_overall_row(result), "mae") == approx((2 * exp(-t), 2 * exp(t + skew)))


def test_one_subject_gives_no_interval():
    result = analyze("subject,observed,predicted\nA,1,2\nA,5,2\n", confidence=95, within=2)
    for name in ("bias", "rmse", "within_2"):
        assert get_limits(get_overall_row(result), name) == (None, None)


def test_few_subjects_finding_uses_effective_sample_size():
    subjects = [*range(20), *range(20)]
    data = pl.DataFrame({"subject": subjects, "observed": range(40)}).with_columns(predicted=1)
    assert "few_subjects" not in get_finding_codes(analyze(data, confidence=95, quantiles=1))
    unbalanced = pl.concat([data, *[data.head(1)] * 60])
    assert "few_subjects" in get_finding_codes(analyze(unbalanced, confidence=95, quantiles=1))


def test_paired_interval_of_equal_proportions_has_width():
    result = analyze(FRAME, predicted=["predicted", "other"], within=1000, confidence=95)
    low, high = result.tables["comparison"].select("low", "high").row(-1)
    assert -low == approx(high) and high > 5


@pytest.mark.parametrize(("record_count", "has_interval"), [(3, False), (4, True)])
def test_paired_equal_subject_rsq_needs_four_records_per_subject(record_count, has_interval):
    values = np.random.default_rng(0).uniform(1, 9, (12 * record_count, 3))
    frame = pl.DataFrame(values, ["observed", "a", "b"])
    frame = frame.with_columns(subject=pl.int_range(pl.len()) % 12)
    result = analyze(frame, predicted=["a", "b"], metric="rsq", confidence=95)
    low_limits = result.tables["comparison"].filter(metric="rsq")["low"]
    assert low_limits.is_not_null().to_list() == [True, has_interval]
