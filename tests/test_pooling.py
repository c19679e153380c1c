"""The checks for pooled models, pooled quantile levels and dependent records."""

import numpy as np
import polars as pl
import pytest
from conftest import analyze, get_error_message, get_overall_row, write_file

POOLED_MESSAGE = "several models would be pooled"


def stack_levels(observed_by_level, name="model", with_subjects=False):
    """Return a frame with the observations of each level, which is named in the column `name`."""
    frames = []
    for level, observed in observed_by_level.items():
        frame = pl.DataFrame({name: level, "observed": np.array(observed, float)})
        frames.append(frame.with_row_index("subject") if with_subjects else frame)
    return pl.concat(frames).with_columns(predicted=pl.col("observed") + 1)


def write_files(*observed_by_file):
    frames = (stack_levels({"a": observed}).drop("model") for observed in observed_by_file)
    return [
        write_file(frame.with_columns(pl.col("predicted") + n).write_csv(), f"{n}.csv")
        for n, frame in enumerate(frames)
    ]


@pytest.mark.parametrize("name", ["model", "Method", "algorithm", "estimator", ".config"])
def test_partly_overlapping_models_raise(name):
    frame = stack_levels({"good": [10, 20, 30, 40, 50, 60], "bad": [10, 20]}, name, True)
    assert "most observations of 'bad' recur under 'good'" in get_error_message(frame)
    assert analyze(frame, allow="repeats").counts["used"] == 8
    assert analyze(frame, ignore=name).counts["used"] == 8


@pytest.mark.parametrize(
    "observed_by_level",
    [
        {"a": [3, 5], "b": [3, 5]},
        {"a": [10, 20, 30], "b": [30, 10]},
        {"a": [*range(1, 21)], "b": [*range(20, 0, -1)] * 2},
        {"a": [1.37, 2.91, 8.04, 5.55, 7.12], "b": [7.12, 3.33, 1.37, 8.04]},
        {level: [1, 2, 2, 5, 3, 1, 4, 4, 2, 3] for level in "abcdefgh"},
        {"a": [0] * 40 + [*range(1, 20)], "b": [*range(1, 20)] + [0] * 40},
        {"a": [1.37, 2.91, 8.04], "b": [4.41, 9.03, 6.18], "c": [6.18, 4.41, 9.03]},
    ],
)
def test_pooled_models_without_subjects_raise(observed_by_level):
    assert POOLED_MESSAGE in get_error_message(stack_levels(observed_by_level))


@pytest.mark.parametrize("with_subjects", [False, True])
@pytest.mark.parametrize("maximum", [2, 5, 100, 3000])
def test_values_that_recur_by_chance_are_accepted(maximum, with_subjects):
    rng = np.random.default_rng(maximum)
    sizes = {"a": 3000, "b": 3000, "c": 30}
    observed = {level: rng.integers(0, maximum, size) for level, size in sizes.items()}
    assert analyze(stack_levels(observed, with_subjects=with_subjects)).counts["used"] == 6030


@pytest.mark.parametrize("is_discrete", [False, True])
def test_shuffled_models_are_found_in_a_sample(is_discrete, set_limits):
    set_limits(BATCH_ROWS=1 << 14)
    rng = np.random.default_rng(1)
    observed = rng.integers(1, 6, 100_000) if is_discrete else rng.normal(size=100_000)
    frame = stack_levels({"a": observed, "b": observed[:20_000]}, with_subjects=is_discrete)
    message = get_error_message(frame.sample(fraction=1, shuffle=True, seed=1))
    assert "of 'b' recur under 'a'" in message


def test_shared_calibration_standards_are_accepted():
    standards = [0, 3.125, 6.25, 12.5, 25, 50, 100]
    runs = {"a": [*standards, 17.31, 42.08], "b": [*standards, 8.114, 63.92]}
    assert analyze(stack_levels(runs, "method")).counts["used"] == 18
    assert analyze(write_files(standards, standards)).counts["used"] == 14


@pytest.mark.parametrize("observed", [[10, 20, 30, 40], [1.37, 29.1, 804]])
def test_files_with_the_same_observations_raise(observed):
    message = get_error_message(write_files([7, 5, 6], observed, observed))
    assert message.startswith("2.csv: This file repeats the observations of 1.csv")


def test_backtest_may_repeat_observations_under_each_origin():
    def write_forecasts(origin, name):
        rows = "".join(f"{origin},{t},{t * 1.37:.2f},{len(name)}\n" for t in range(5, 12))
        return write_file(f"cutoff,t,observed,predicted\n{rows}", name)

    paths = [write_forecasts(1, "a.csv"), write_forecasts(2, "bb.csv")]
    assert analyze(paths, time="t", origin="cutoff").counts["used"] == 14
    assert "repeats the observations" in get_error_message(paths, time="t")


@pytest.mark.parametrize("name", ["quantile", "quantile_level", "output_type_id"])
def test_quantile_levels_are_not_pooled(name):
    text = f"{name},observed,predicted\n0.1,10,4\n0.5,10,9\n0.9,10,15\n0.50,20,19\n"
    message = get_error_message(text, by=name)
    assert "3 values" in message and f"{name} == 0.5" in message
    assert get_overall_row(analyze(text, where=f"{name} == 0.5"))["mae"] == 1
    assert analyze(text, ignore=name).counts["used"] == 4


def build_visits(name):
    return f"{name},visit,observed,predicted\n1,1,10,9\n1,2,12,13\n2,1,20,18\n2,2,21,22\n3,1,9,9\n"


@pytest.mark.parametrize(
    "name", ["ID", "SensorID", "patient", "sensor_id", "USUBJID", "Subject No"]
)
def test_intervals_need_the_repeating_identifier_as_subject(name):
    text = build_visits(name)
    assert f"'{name}' looks like an identifier" in get_error_message(text, confidence=95)
    for options in ({"subject": name}, {"allow": "dependence"}, {"ignore": name}):
        assert analyze(text, confidence=95, **options).counts["used"] == 5
    assert analyze(text).counts["used"] == 5


def test_identifier_of_a_later_file_is_found():
    paths = [
        write_file("observed,predicted\n31,30\n45,47\n", "first.csv"),
        write_file(build_visits("patient"), "second.csv"),
    ]
    assert "'patient' looks like an identifier" in get_error_message(paths, confidence=95)


@pytest.mark.parametrize("name", ["valid", "GRID", "lipid", "COVID", "width"])
def test_other_names_are_not_identifiers(name):
    assert analyze(build_visits(name), confidence=95).counts["used"] == 5


@pytest.mark.parametrize("block_bytes", [32, 1 << 20])
def test_identifier_must_repeat_among_used_records(block_bytes, set_limits):
    set_limits(BLOCK_BYTES=block_bytes)
    assert analyze(build_visits("ID"), confidence=95, where="visit == 1").counts["used"] == 3
    assert analyze(build_visits("ID"), confidence=95, where="ID == 1").counts["used"] == 2
    rows = "".join(f"{n % 19},{n},{n + n % 3}\n" for n in range(20))
    assert "identifier" in get_error_message(f"ID,observed,predicted\n{rows}", confidence=95)


def test_autocorrelation_is_computed_in_time_order(set_limits):
    set_limits(BATCH_ROWS=64)
    rng = np.random.default_rng(3)
    errors = np.sin(np.arange(400) / 20) + rng.normal(0, 0.4, 400)
    centered = errors - errors.mean()
    expected = f"autocorrelation of {centered[1:] @ centered[:-1] / (centered @ centered):.2f}"
    frame = pl.DataFrame({"t": range(400), "observed": 50 + errors, "predicted": 50})
    shuffled = frame.sample(fraction=1, shuffle=True, seed=1)
    assert f"{expected} in file order" in get_error_message(frame, confidence=95)
    assert f"{expected} in time order" in get_error_message(shuffled, confidence=95, time="t")
    assert analyze(shuffled, confidence=95).counts["used"] == 400
    assert analyze(frame, confidence=95, allow="dependence").counts["used"] == 400


def test_constant_errors_and_short_series_are_not_dependent():
    observed = np.arange(300) / 10
    frame = pl.DataFrame({"observed": observed, "predicted": observed + 0.1})
    assert analyze(frame, confidence=95).counts["used"] == 300
    trend = pl.DataFrame({"observed": range(15), "predicted": 0})
    assert analyze(trend, confidence=95).counts["used"] == 15
