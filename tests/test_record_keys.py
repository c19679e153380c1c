"""Options that identify records: --origin, --duplicates first|last and --observed-from."""

from itertools import product

import polars as pl
import pytest
from conftest import (
    analyze,
    get_column,
    get_error_message,
    get_exclusion_counts,
    render_report,
    write_file,
)
from polars.testing import assert_frame_equal

ACTUALS = pl.DataFrame(
    [(s, site, t, 10.0 * t + len(site)) for s, site in ("AN", "BS") for t in range(1, 8)],
    ["subject", "site", "t", "observed"],
    orient="row",
)
# Origins 3, 4 and 5, with horizons 1 and 2. The error of 'a' is the horizon.
FORECASTS = pl.DataFrame(
    [
        (subject, origin + horizon, origin, 10.0 * (origin + horizon) + 1 - horizon, 50.0)
        for origin, subject, horizon in product((3, 4, 5), "BA", (1, 2))
    ],
    ["subject", "t", "cutoff", "a", "b"],
    orient="row",
)
BACKTEST = {"time": "t", "origin": "cutoff"}


def analyze_forecasts(forecasts, actuals=ACTUALS, **options):
    return analyze(actuals, predictions=forecasts, predicted="a", **BACKTEST, **options)


@pytest.mark.parametrize("where", [[], ["horizon <= 1"], ["site == N", "cutoff > 3"]])
def test_backtest_layouts_give_equal_results(where, set_limits):
    set_limits(BATCH_ROWS=5)
    options = BACKTEST | {"by": ["horizon", "site:horizon=2", "cutoff:site"], "where": where}
    options |= {"require": "record.mae < 99"}
    wide = FORECASTS.join(ACTUALS, ["subject", "t"])
    index = wide.drop("a", "b").columns
    long = wide.unpivot(["a", "b"], index=index, variable_name="m", value_name="predicted")
    frames = {model: FORECASTS.select("subject", "t", "cutoff", predicted=model) for model in "ab"}
    expected = analyze(wide, predicted=["a", "b"], **options)
    assert get_column(expected, "strata", "mae", model="a", by="horizon")[0] == 1
    for result in (
        analyze(long, model_column="m", **options),
        analyze(ACTUALS, predictions=FORECASTS, predicted=["a", "b"], **options),
        analyze(ACTUALS, predictions=frames | {"b": frames["b"].reverse()}, **options),
        analyze(wide.drop("a", "b"), predictions=frames, **options),
    ):
        assert result.passed
        for name in ("overall", "strata"):
            assert_frame_equal(result.tables[name], expected.tables[name])


def test_training_period_is_stated_in_the_verdict():
    result = analyze_forecasts(FORECASTS, require="record.mae < 9")
    assert result.passed
    assert "no gate tests the 6 rows before the first forecast time" in render_report(result)


def test_observations_after_the_last_forecast_are_unscored():
    forecasts = FORECASTS.filter(pl.col("cutoff") < 5)
    result = analyze_forecasts(forecasts, require="record.mae < 9")
    assert get_exclusion_counts(result) == {"training_period": 6, "after_forecasts": 2}
    assert (result.counts["used"], result.counts["unscored"], result.passed) == (8, 2, False)
    assert "limit 't' with --where" in render_report(result)
    assert analyze_forecasts(forecasts, require="record.mae < 9", where="t <= 6").passed


def test_series_with_different_ends_have_their_own_training_periods():
    shifted_time = pl.col("t") + 2 * (pl.col("subject") == "B")
    result = analyze_forecasts(
        FORECASTS.with_columns(shifted_time), ACTUALS.with_columns(shifted_time)
    )
    assert (result.counts["used"], result.counts["unscored"]) == (12, 0)


@pytest.mark.parametrize(
    ("is_dropped", "unscored_count"),
    [
        (pl.col("subject") == "B", 4),
        ((pl.col("subject") == "B") & (pl.col("t") < 6), 2),
        (pl.col("t") == 5, 2),
        ((pl.col("subject") == "B") & (pl.col("t") == 7), 1),
    ],
)
@pytest.mark.parametrize("where", [[], ["horizon == 1"]])
def test_dropped_series_or_period_is_unscored(is_dropped, unscored_count, where):
    result = analyze_forecasts(FORECASTS.filter(~is_dropped), where=where)
    assert result.counts["unscored"] == unscored_count


def test_forecast_that_one_model_omits_is_unscored():
    frames = {"full": FORECASTS, "partial": FORECASTS.filter(pl.col("cutoff") != 4)}
    (count,) = analyze_forecasts(frames).outcomes[0].record_counts.unscored
    assert (count.observation_count, count.counts_by_model) == (4, {"partial": 4})


def test_each_outcome_joins_its_own_forecasts():
    actuals = "kind,t,observed\nx,1,5\nx,2,10\ny,2,100\n"
    path = write_file("kind,t,cutoff,a\ny,2,1,90\nx,2,1,9\nx,2,0,7\n", "p.csv")
    result = analyze_forecasts(path, actuals, outcome="kind")
    assert result.tables["overall"].select("outcome", "n", "mae").rows() == [
        ("x", 2, 2),
        ("y", 1, 10),
    ]


@pytest.mark.parametrize(
    ("row", "fragments"),
    [
        ("A,4,5,1", ["line 3", "negative horizon"]),
        ("A,4,,1", ["line 3", "missing value in its key"]),
        (",4,2,1", ["line 3", "missing value in its key"]),
        ("A,4,3,1", ["line 3", "Duplicate key", "cutoff '3'"]),
    ],
)
def test_invalid_forecast_raises(row, fragments):
    path = write_file(f"subject,t,cutoff,predicted\nA,4,3,40\n{row}\n", "p.csv")
    message = get_error_message(ACTUALS, predictions=path, **BACKTEST)
    assert [fragment for fragment in fragments if fragment not in message] == []


LOG = "k,t,observed,predicted\n1,5,10,9\n1,2,10,8\n1,2,10,7\n1,5,10,6\n2,1,10,10\n"


@pytest.mark.parametrize(
    ("policy", "time", "kept_row"),
    [("first", "t", 2), ("last", "t", 4), ("first", None, 1), ("last", None, 4)],
)
def test_duplicates_keeps_one_row_by_time_then_file_order(policy, time, kept_row):
    result = analyze(LOG, key="k", time=time, duplicates=policy)
    assert result.records["record"].to_list() == [kept_row, 5]
    assert get_exclusion_counts(result) == {"duplicate": 3}


@pytest.mark.parametrize(
    ("rows", "fragment"), [("2,,10,1\n", "cannot order"), (",1,4,1\n,2,5,1\n", "Duplicate key")]
)
def test_duplicates_first_does_not_guess(rows, fragment):
    assert fragment in get_error_message(LOG + rows, key="k", time="t", duplicates="first")


def test_duplicates_first_pairs_rows_of_equal_time():
    data = "k,t,observed\n1,2,20\n1,1,10\n2,1,30\n2,2,40\n"
    options = {"key": "k", "time": "t", "duplicates": "first", "predictions": "p.csv"}
    write_file("k,t,predicted\n1,2,20\n1,1,9\n2,2,40\n", "p.csv")
    result = analyze(data, **options)
    assert (get_column(result, "overall", "bias"), result.counts["unscored"]) == ([1], 1)
    write_file("k,predicted\n1,20\n1,9\n", "p.csv")
    assert "no such column" in get_error_message(data, **options)


METHODS = "meth,k,y\npulse,1,9\nCO,1,10\nCO,2,20\npulse,2,17\n"
METHOD_OPTIONS = {"model_column": "meth", "observed_from": "CO", "key": "k", "predicted": "y"}


@pytest.mark.parametrize(
    ("rows", "exclusions", "unscored_count"),
    [
        ("", {}, 0),
        ("CO,3,30\n", {"unmatched": 1}, 1),
        ("pulse,3,30\n", {"missing_observed": 1}, 0),
        ("pulse,3,30\n,3,90\n", {"missing_observed": 1, "unmatched": 1}, 1),
        ("pulse,3,<5\nCO,3,30\n", {"censored": 2}, 1),
        ("pulse,3,<5\nCO,3,4\n", {"censored": 2}, 0),
        ("pulse,3,30\nCO,3,<5\n", {"censored": 2}, 1),
    ],
)
def test_observed_from_takes_observations_from_one_level(rows, exclusions, unscored_count):
    result = analyze(METHODS + rows, **METHOD_OPTIONS)
    assert result.tables["overall"].select("model", "n", "bias").rows() == [("pulse", 2, 2)]
    assert get_exclusion_counts(result) == exclusions
    assert (result.counts["used"], result.counts["unscored"]) == (4, unscored_count)


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        ({"observed_from": "co"}, "The levels are: 'pulse'"),
        ({"where": "meth == CO"}, "only level"),
        ({"model_column": None}, "requires --model-column"),
        ({"observed": "y"}, "not both"),
        ({"predicted": ["y", "k"]}, "exactly one --predicted"),
        ({"reference": "CO"}, "cannot be --reference"),
        ({"origin": "k"}, "--origin requires --time"),
        ({"origin": "k", "time": "k"}, "both --time and --origin"),
        ({"history": "d.csv"}, "--history requires --time"),
        ({"season": 7}, "without --history"),
    ],
)
def test_contradictory_options_raise(options, fragment):
    assert fragment in get_error_message(METHODS, **METHOD_OPTIONS | options)
