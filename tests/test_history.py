"""The scales of mase and rmsse that --history gives."""

import math
import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from conftest import (
    analyze,
    get_column,
    get_error_message,
    get_finding_codes,
    get_overall_row,
    write_file,
)
from pytest import approx

from prederr import PrederrError

# Each evaluated record has an error of 6.
DATA = "subject,t,observed,predicted\nA,100,10,4\nB,100,10,4\n"


def write_history(rows, header="subject,t,observed"):
    return write_file("\n".join([header, *rows]) + "\n", "h.csv")


def analyze_series(times, values, evaluated_time, **options):
    history = write_history((f"{t},{y}" for t, y in zip(times, values, strict=True)), "t,observed")
    data = f"t,observed,predicted\n{evaluated_time},10,4\n"
    return analyze(data, time="t", history=history, **options)


@pytest.mark.parametrize("season", [1, 3])
def test_scales_match_a_direct_computation(set_limits, season):
    set_limits(BLOCK_BYTES=640)
    generator = random.Random(season)
    first_times = {"A": 20, "B": 35, "C": 50}
    series = {
        name: {t: generator.randrange(80) for t in range(60) if generator.random() < 0.9}
        for name in [*first_times, "unused"]
    }
    rows = [f"{name},{t},{y}" for name, values in series.items() for t, y in values.items()]
    generator.shuffle(rows)
    data = "subject,t,observed,predicted\n" + "".join(
        f"{name},{t + 1},10,4\n{name},{t},10,4\n" for name, t in first_times.items()
    )
    result = analyze(data, time="t", history=write_history(rows), season=season)
    for name, first_time in first_times.items():
        y = series[name]
        differences = [y[t] - y[t - season] for t in y if t < first_time and t - season in y]
        mean_absolute = sum(map(abs, differences)) / len(differences)
        mean_squared = sum(difference**2 for difference in differences) / len(differences)
        assert get_column(result, "subjects", "mase", subject=name) == approx([6 / mean_absolute])
        assert get_column(result, "subjects", "rmsse", subject=name) == approx(
            [6 / math.sqrt(mean_squared)]
        )
    assert "history_gaps" in get_finding_codes(result)


BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    "times",
    [
        ["2023-12-01", "2024-01-01", "2024-02-01", "2024-03-01"],
        ["2023-12-29", "2024-01-31", "2024-02-29", "2024-03-28"],
        ["2023-07", "2023-10", "2024-01", "2024-04"],
        ["2020-01-01", "2021-01-01", "2022-01-01", "2023-01-01"],
        ["2024-01-04", "2024-01-05", "2024-01-08", "2024-01-09"],
        ["30.01.2024", "31.01.2024", "01.02.2024", "02.02.2024"],
        [date(2024, 1, 1) + timedelta(28 * n) for n in range(4)],
        [datetime(2024, 3, 28, 9, tzinfo=BERLIN) + timedelta(n + 1) for n in range(4)],
        [datetime(2023, 10, 28, 23, tzinfo=UTC) + timedelta(hours=n) for n in range(4)],
        [f"2023-10-29 {time}" for time in ("01:00+02", "02:00+02", "02:00+01", "03:00+01")],
    ],
)
def test_calendar_steps_are_regular(times):
    result = analyze_series(times, [1, 2, 4, 10], "2024-06-01T12:00+02:00")
    assert get_overall_row(result)["mase"] == approx(6 / 3)
    assert "history_gaps" not in get_finding_codes(result)


@pytest.mark.parametrize(
    ("times", "values"), [([1, 2, 4, 5], [1, 2, 50, 53]), ([1, 2, 3, 4, 5], [1, 2, "NA", 50, 53])]
)
def test_no_difference_spans_a_gap(times, values):
    result = analyze_series(times, values, 9)
    assert get_overall_row(result)["mase"] == approx(6 / 2)
    assert "history_gaps" in get_finding_codes(result)


def test_repeated_times_count_once_or_stop_the_run():
    assert get_overall_row(analyze_series([1, 2, 2, 3], [1, 2, 2, 5], 9))["mase"] == approx(6 / 2)
    history = write_history(["A,1,1", "A,2,2", "A,2,3"])
    message = get_error_message(DATA, time="t", history=history)
    assert "line 3" in message and "line 4" in message


@pytest.mark.parametrize(
    ("rows", "header", "expected_text"),
    [
        (["A,1,1", "A,3,2", "A,5,3", "A,5.7,4"], "subject,t,observed", "regular time step"),
        (["A,1,1", "A,2,-9999", "A,3,3"], "subject,t,observed", "--missing=-9999"),
        (["a,1,1", "a,2,2"], "subject,t,observed", "spelled"),
        (["A,100,1", "A,101,2"], "subject,t,observed", "first evaluated time"),
        (["A,2024-01-01,1"], "subject,t,observed", "dates in the history"),
        (["1,1"], "t,observed", "--subject"),
        (["A,1,1"], "subject,time,observed", "--time"),
    ],
)
def test_invalid_history_stops_the_run(rows, header, expected_text):
    assert expected_text in get_error_message(DATA, time="t", history=write_history(rows, header))


@pytest.mark.parametrize("rows_of_b", [[], ["B,1,5"], ["B,1,5", "B,2,5"]])
def test_subject_without_scale_fails_a_gate(rows_of_b):
    history = write_history(["A,1,1", "A,2,4", *rows_of_b])
    result = analyze(DATA, time="t", history=history, require="record.mase <= 100")
    assert get_column(result, "subjects", "mase") == [2, None]
    assert "history_too_short" in get_finding_codes(result) and not result.passed


def test_history_follows_outcomes_scales_and_missing_codes():
    data = "subject,k,t,observed,predicted\n007,x,9,1000,10\n007,y,9,1000,10\n"
    history = pl.DataFrame(
        {
            "subject": 7,
            "k": ["x", "x", "x", "y", "y"],
            "t": [1, 2, 3, 1, 2],
            "observed": [1, 10, -99, 1, 100],
        }
    )
    history.write_parquet("h.parquet")
    result = analyze(data, time="t", outcome="k", history="h.parquet", scale="log10", missing=-99)
    assert get_column(result, "subjects", "mase") == approx([2, 1])


def analyze_with_column(name, data_value, history_rows, **options):
    """Return the MASE of an error of 6, where both files have the additional column `name`."""
    data = f"t,DV,predicted,{name}\n100,10,4,{data_value}\n"
    history = write_history(history_rows, f"t,DV,{name}")
    result = analyze(data, observed="DV", time="t", history=history, **options)
    return get_overall_row(result)["mase"]


# Without the row at time 3, the differences are 1 and 3.
FLAGGED_ROWS = ["1,1,0", "2,2,0", "3,0.25,1", "4,50,0", "5,53,0"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MDV", {}),
        ("BLQ", {}),
        ("flag", {"censored": "flag == 1"}),
        ("flag", {"lloq": 0.5}),
        ("flag", {"lloq": "flag"}),
    ],
)
def test_doses_and_censored_rows_do_not_enter_the_scale(name, options):
    assert analyze_with_column(name, 0, FLAGGED_ROWS, **options) == approx(6 / 2)


def test_logarithm_of_the_lloq_is_not_censored():
    # ln(0.1), rounded to 15 digits, is slightly below the exact value.
    result = analyze_series([1, 2, 3], [0, -2.30258509299405, 0], 100, lloq=0.1, input_scale="ln")
    assert "history_gaps" not in get_finding_codes(result)
    assert get_overall_row(result)["mase"] == approx((math.exp(10) - math.exp(4)) / 0.9)


def test_condition_selects_one_of_several_series():
    rows = ["1,1,x", "1,500,y", "2,3,x", "2,900,y", "3,700,y"]
    assert analyze_with_column("kind", "x", rows, where="kind == x") == approx(6 / 2)


@pytest.mark.parametrize("where", ["split == test", "t >= 2"])
def test_condition_on_the_evaluated_period_keeps_the_history(where):
    rows = ["1,1,train", "2,2,train", "3,5,train", "100,10,test"]
    assert analyze_with_column("split", "test", rows, where=where) == approx(6 / 2)


def test_condition_on_the_observed_value_keeps_the_history():
    assert get_overall_row(analyze_series([1, 2, 3], [1, 0, 3], 9, where="observed > 0"))[
        "mase"
    ] == approx(6 / 2)


def test_ambiguous_condition_stops_the_run_unless_its_column_is_ignored():
    with pytest.raises(PrederrError, match="excludes 1 of the 5 rows of the history"):
        analyze_with_column("flag", 0, FLAGGED_ROWS, where="flag == 0")
    mase = analyze_with_column("flag", 0, FLAGGED_ROWS, where="flag == 0", ignore="flag")
    assert mase == approx(6 / ((1 + 1.75 + 49.75 + 3) / 4))


@pytest.mark.parametrize("subject_column", [{}, {"subject": "A"}])
@pytest.mark.parametrize(
    ("history_values", "expected"), [([1, 2, 4], True), ([1, 2, 4, 999], True), ([1, 2, 40], False)]
)
def test_baseline_gate_needs_the_same_scales(subject_column, history_values, expected):
    def analyze_with_history(values, **options):
        data = pl.DataFrame({"t": [3], "observed": 10, "predicted": 4, **subject_column})
        history = pl.DataFrame({"t": range(len(values)), "observed": values, **subject_column})
        return analyze(data, time="t", history=history, **options)

    baseline = analyze_with_history([1, 2, 4])
    rule = "record.mase <= baseline"
    assert analyze_with_history(history_values, baseline=baseline, require=rule).passed == expected


def test_conditions_on_the_origin_and_the_horizon_keep_the_history():
    history = write_history(["1,0,1", "2,0,2", "3,1,5"], "t,made,observed")
    options = {"time": "t", "origin": "made", "where": ["horizon == 1", "made >= 1"]}
    result = analyze("t,made,observed,predicted\n9,8,10,4\n", history=history, **options)
    assert get_overall_row(result)["mase"] == approx(6 / 2)


def test_several_series_in_the_history_need_subjects_in_the_data():
    history = write_history(["A,1,1", "A,2,2", "B,3,50", "B,4,90"])
    message = get_error_message("t,observed,predicted\n9,10,4\n", time="t", history=history)
    assert "several subjects" in message
