"""Intervals of medians, and the ranking and paired test of --primary 'median(METRIC)'."""

import numpy as np
import oracle_intervals
import polars as pl
import pytest
from conftest import analyze, get_overall_row
from pytest import approx

from prederr.stats.medians import compute_median_limits
from prederr.stats.quantiles import SortedGroups


def analyze_errors(first_errors, second_errors, **options):
    """Rank two models by median(mae), given their errors in subjects with one record each."""
    frame = pl.DataFrame({"a": first_errors, "b": second_errors}, strict=False)
    frame = frame.with_row_index("subject").with_columns(observed=0)
    return analyze(frame, predicted=["a", "b"], primary="median(mae)", **options)


@pytest.mark.parametrize("level", [50, 75, 90, 95, 99.9])
def test_median_limits_match_binomial_oracle(level):
    sizes = np.arange(120)
    groups = SortedGroups(np.concatenate([np.arange(size, dtype=float) for size in sizes]), sizes)
    expected = [oracle_intervals.compute_median_limits(range(size), level) for size in range(120)]
    actual = np.column_stack(compute_median_limits(groups, level))
    np.testing.assert_array_equal(actual, np.array(expected, float))


@pytest.mark.parametrize(("subject_count", "has_interval"), [(5, False), (6, True)])
def test_median_interval_at_95_percent_needs_six_subjects(subject_count, has_interval):
    errors = np.arange(1.0, subject_count + 1)
    result = analyze_errors(errors, errors * 2, confidence=95, metric="mdae,iqr")
    row = get_overall_row(result, model="a")
    comparison = result.tables["comparison"]
    limits = [
        row["mdae_high"],
        row["iqr_high"],
        result.tables["ranking"]["high"][0],
        comparison.filter(weighting="record", metric="mdae")["high"].item(),
        comparison.filter(weighting="median", metric="mae")["high"].item(),
    ]
    assert [limit is not None for limit in limits] == [has_interval] * len(limits)


@pytest.mark.parametrize("noise", [0.02, 0.2, 2])
@pytest.mark.parametrize("subject_count", [6, 12, 40])
def test_paired_median_limits_match_oracle(subject_count, noise):
    rng = np.random.default_rng(subject_count)
    shared = rng.normal(size=subject_count)
    first, second = np.exp(shared + noise * rng.normal(size=(2, subject_count))).tolist()
    comparison = analyze_errors(first, second, confidence=95).tables["comparison"]
    limits = comparison.filter(weighting="median", metric="mae").select("low", "high").row(0)
    assert limits == approx(oracle_intervals.compute_paired_median_limits(second, first, 95))


def test_ranking_by_median_ignores_one_outlying_subject():
    ranking = analyze_errors([1, 1, 30], [3, 3, 3]).tables["ranking"]
    assert ranking.select("model", "value").rows() == [("a", 1), ("b", 3)]


def test_constant_difference_in_every_subject_is_significant():
    errors = np.arange(1.0, 21)
    result = analyze_errors(errors, errors + 0.5, confidence=95)
    row = result.tables["comparison"].filter(weighting="median", metric="mae").row(0, named=True)
    assert (row["difference"], row["low"], row["high"]) == approx((0.5, 0.5, 0.5))
    assert result.outcomes[0].pairwise_tests[0].is_significant is True


@pytest.mark.parametrize(("worse_count", "is_significant"), [(20, True), (4, False)])
def test_discrete_medians_have_a_sign_test_but_no_paired_interval(worse_count, is_significant):
    errors = np.repeat([1, 2], 10)
    result = analyze_errors(errors, errors + (np.arange(20) < worse_count), confidence=95)
    row = result.tables["comparison"].filter(weighting="median", metric="mae").row(0, named=True)
    assert row["difference"] > 0 and (row["low"], row["high"]) == (None, None)
    assert result.outcomes[0].pairwise_tests[0].is_significant is is_significant


def test_lower_median_is_not_significant_if_half_of_the_subjects_are_worse():
    errors = np.arange(10.0, 50)
    # Only the central 20 subjects, which determine the median and its limits, favour model a.
    shifts = np.where((errors >= 20) & (errors < 40), 0.3, -0.3)
    result = analyze_errors(errors, errors + shifts, confidence=95)
    assert result.tables["comparison"].filter(weighting="median", metric="mae")["low"].item() > 0
    assert result.outcomes[0].pairwise_tests[0].is_significant is False


def test_median_mdape_selects_the_varvel_metrics():
    text = "subject,t,observed,predicted\nA,1,10,9\nA,2,10,8\n"
    medians = analyze(text, primary="median(mdape)", time="t").tables["medians"]
    values = dict(medians.filter(scope="overall").select("metric", "value").rows())
    assert [values[name] for name in ("mdpe", "mdape", "wobble", "divergence")] == [15, 15, 5, 10]
