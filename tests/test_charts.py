"""The chart data and the axes, against independent numpy calculations."""

import numpy as np
import polars as pl
import pytest
from conftest import analyze

from prederr.chart_data import BOX_QUANTILES, GRID_BINS, AxisPair, AxisRange
from prederr.charts.axes import Axis

MODELS = ["accurate", "noisy"]
SUBJECT_COUNT = 40
RECORDS_PER_SUBJECT = 50


@pytest.fixture
def records():
    """Shuffled records. The error grows with the subject's number, and some times are missing."""
    rng = np.random.default_rng(1)
    record_count = SUBJECT_COUNT * RECORDS_PER_SUBJECT
    subjects, times = np.divmod(rng.permutation(record_count), RECORDS_PER_SUBJECT)
    observed = rng.uniform(100, 200, record_count)
    return pl.DataFrame(
        {
            "subject": subjects,
            "time": np.where(times % 10 == 3, np.nan, times),
            "site": subjects % 3,
            "observed": observed,
            "accurate": observed + subjects + rng.uniform(-0.1, 0.1, record_count),
            "noisy": observed + rng.uniform(-90, 90, record_count),
        },
        nan_to_null=True,
    )


@pytest.fixture
def chart_data(records, set_limits):
    set_limits(BATCH_ROWS=300)
    result = analyze(records, predicted=MODELS, time="time", by="site", range_by="predicted")
    return result._deferred.result_with_charts.outcomes[0].chart_data


@pytest.mark.parametrize("model", MODELS)
def test_grids_count_each_record_that_has_both_values(records, chart_data, model):
    records = records.with_columns(predicted=model, error=pl.col("observed") - pl.col(model))
    assert AxisPair("time", "error") in chart_data.grids
    for axes, grids in chart_data.grids.items():
        limits = [chart_data.axis_ranges[name][:2] for name in axes]
        x_values, y_values = records.select(*axes).drop_nulls()
        expected, _, _ = np.histogram2d(x_values, y_values, bins=GRID_BINS, range=limits)
        assert np.array_equal(grids[model], expected)


@pytest.mark.parametrize("model", MODELS)
def test_boxes_are_the_error_quantiles_of_each_stratum(records, chart_data, model):
    errors = (records["observed"] - records[model]).to_numpy()
    sites = records["site"].to_numpy()
    expected = [np.percentile(errors[sites == site], [5, 25, 50, 75, 95]) for site in range(3)]
    boxes = chart_data.boxes.filter(model=model, by="site").select(*BOX_QUANTILES)
    assert boxes.to_numpy() == pytest.approx(np.array(expected))


def test_profiles_hold_the_timed_records_of_the_worst_subjects(records, chart_data):
    profiles = chart_data.profiles
    assert [profile.subject for profile in profiles] == ["39", "38", "37", "36", "35", "34"]
    for profile in profiles:
        expected = records.filter(subject=int(profile.subject)).drop_nulls("time").sort("time")
        assert np.array_equal(profile.time, expected["time"])
        assert np.array_equal(profile.observed, expected["observed"])
        for model in MODELS:
            assert np.array_equal(profile.predicted[model], expected[model])


def test_tick_labels_of_one_axis_share_a_notation():
    labels = [tick.label for tick in Axis(AxisRange(7e5, 1.1e6), "").compute_ticks(4)]
    assert labels[1:4] == ["800,000", "900,000", "1,000,000"]
