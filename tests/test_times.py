"""Typed times: date formats, zones, periods, durations and derived columns."""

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


def format_table(times, header="t"):
    """Return a table whose rows have the `times` and the errors 1, 2, 3..."""
    rows = (f'"{time}",{100 + index},100\n' for index, time in enumerate(times, 1))
    return f"{header},observed,predicted\n" + "".join(rows)


def make_frame(**columns):
    return pl.DataFrame(columns).with_columns(observed=pl.int_range(pl.len()) + 101, predicted=100)


def list_errors(result):
    return sorted(get_column(result, "largest", "error"))


def get_levels(data, by, **options):
    return get_column(analyze(data, by=by, **options), "strata", "level")


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M",
        "%Y/%m/%dT%H:%M:%S.%f",
        "%d.%m.%Y %H:%M",
        "%-m/%-d/%Y %-H:%M",
        "%-m/%-d/%Y %-I:%M:%S %p",
        "%-m/%-d/%y %-H:%M",
        "%d-%b-%Y %H:%M:%S",
        "%B %-d, %Y %H:%M",
        "%d%b%Y:%H:%M:%S",
        " %Y-%m-%d %H:%M+05:30 ",
    ],
)
def test_date_format_means_the_same_in_every_option(pattern):
    times = [datetime(2024, 1, 2, 0, 30), datetime(2024, 2, 1), datetime(2024, 1, 25, 14, 30)]
    data = format_table(time.strftime(pattern) for time in times)
    assert get_levels(data, "t") == ["2024-01-02 00:30", "2024-01-25 14:30", "2024-02-01"]
    assert get_levels(data, "t=month") == ["2024-01", "2024-02"]
    assert list_errors(analyze(data, where="t > 2024-01-25")) == [2, 3]
    assert list_errors(analyze(data, where="t == 2024-01-25 14:30")) == [3]
    assert list_errors(analyze(data, censored="t < 2024-01-03")) == [2, 3]
    predictions = pl.DataFrame({"t": times, "predicted": [0, 0, 0]})
    predictions.write_parquet("p.parquet")
    joined = analyze(data, predictions="p.parquet", key="t", time="t")
    assert get_column(joined, "largest", "time") == [times[i].isoformat() for i in (2, 1, 0)]


@pytest.mark.parametrize(
    "options", [{"by": "t"}, {"key": "t"}, {"time": "t"}, {"where": "t > 2024-01-15"}]
)
def test_ambiguous_dates_need_date_format(options):
    data = format_table(["01/01/2024", "01/02/2024", "03/01/2024"])
    message = get_error_message(data, **options)
    assert "line 3" in message and "%d/%m/%Y" in message and "%m/%d/%Y" in message
    assert analyze(data, date_format="%m/%d/%Y", **options).counts["read"] == 3


def test_date_format_selects_the_order_and_spares_other_formats():
    data = format_table(["01/02/2024 10:00", "03/01/2024 10:00"])
    assert get_levels(data, "t=day", date_format="%d/%m/%Y %H:%M") == ["2024-01-03", "2024-02-01"]
    assert get_levels(data, "t=day", date_format="%m/%d/%Y") == ["2024-01-02", "2024-03-01"]
    assert get_levels(format_table(["2024-01-02"]), "t", date_format="%d/%m/%Y") == ["2024-01-02"]
    assert get_levels(format_table(["2024032"]), "t=day", date_format="%Y%j") == ["2024-02-01"]


@pytest.mark.parametrize("date_format", ["dd/mm/yyyy", "%d/%m", "%Q", "%"])
def test_invalid_date_format_is_rejected(date_format):
    data = format_table(["01/02/2024"])
    assert "strftime" in get_error_message(data, time="t", date_format=date_format)


def test_date_format_is_detected_from_the_whole_column(set_limits):
    set_limits(BLOCK_BYTES=640)
    data = format_table(["01/02/2024"] * 200 + ["01/25/2024"])
    assert get_levels(data, "t") == ["2024-01-02", "2024-01-25"]
    mixed = format_table(["13/01/2024"] + ["01/02/2024"] * 200 + ["01/25/2024"])
    assert "line 203" in get_error_message(mixed, by="t")


def test_iso_dates_among_other_dates_stop_the_run():
    data = format_table(["13/01/2024", "14/01/2024", "2024-02-01 00:00:00"])
    assert "one format" in get_error_message(data, by="t")


def test_invalid_date_stops_only_in_a_selected_row():
    data = format_table(["2024-01-31", "2024-02-30", "NA"])
    assert "line 3" in get_error_message(data, by="t=month")
    assert get_levels(data, "t=month", where="observed != 102") == ["2024-01", None]
    assert get_levels(data, "t=month", missing="2024-02-30") == ["2024-01", None]


@pytest.mark.parametrize(
    "labels",
    [
        ["1.2.10", "1.3.11"],
        ["2011-12", "2012-13"],
        ["01-2001", "02-2001"],
        ["2023.11", "2023.12"],
        ["2024-1", "2024-2"],
        ["1001-2-3", "1001-2-4"],
    ],
)
def test_labels_that_resemble_dates_are_unchanged(labels):
    assert get_levels(format_table(labels), "t") == labels


def test_subjects_that_resemble_ambiguous_dates_remain_text():
    names = ["01-02-2003", "02-01-2003"]
    assert get_column(analyze(format_table(names), subject="t"), "subjects", "subject") == names


def test_date_without_zone_is_compared_in_local_time():
    data = format_table(["2024-01-01T23:00-05:00", "2024-01-02T06:00+09:00", "2024-01-02T00:00Z"])
    assert list_errors(analyze(data, where="t >= 2024-01-02")) == [2, 3]
    assert list_errors(analyze(data, where="t >= 2024-01-02T00:00Z")) == [1, 3]
    assert "suspect_condition" not in get_finding_codes(analyze(data, where="t >= 2024-01-02"))


def test_zoned_midnights_keep_their_day_in_summer_time():
    days = [datetime(2024, month, 1, tzinfo=ZoneInfo("Europe/Berlin")) for month in (1, 7)]
    frame = make_frame(t=days)
    assert get_levels(frame, "t") == ["2024-01-01", "2024-07-01"]
    assert get_levels(frame, "t=quarter") == ["2024-Q1", "2024-Q3"]
    predictions = write_file("t,predicted\n2024-01-01,100\n2024-07-01,100\n", "p.csv")
    assert analyze(frame, predictions=predictions, key="t").counts["used"] == 2
    largest = analyze(frame, key="t", time="t").tables["largest"]
    assert largest["time"].to_list() == ["2024-07-01T00:00:00", "2024-01-01T00:00:00"]
    assert "2024-07-01" in largest.row(0)


@pytest.mark.parametrize("is_long", [False, True])
def test_zoned_times_are_listed_in_local_time(is_long):
    times = ["2024-01-15T08:00:00+01:00", "2024-07-15T08:00:00+02:00", "2024-07-15T15:00:00+09:00"]
    frame = pl.DataFrame({"t": times, "row": [1, 2, 3], "observed": [9, 7, 5], "predicted": 1})
    options = {}
    if is_long:
        frame = frame.join(pl.DataFrame({"model": ["a", "b"]}), how="cross")
        options = {"model_column": "model", "key": "row"}
    result = analyze(frame, time="t", **options)
    expected = [time[:19] for time in times]
    assert result.tables["largest"]["time"].to_list()[:3] == expected
    assert [time.isoformat() for time in result.records["t"][:3]] == expected


@pytest.mark.parametrize(
    "values",
    [
        ["-1 days", "0 days", "2 days"],
        ["P-1DT0H0M0S", "P0DT0H0M0S", "P1DT23H59M60.0S"],
        ["-PT86400S", "P0D", "PT172800S"],
        ["-2 days +24:00:00", "0:00:00", "1 day, 24:00:00"],
    ],
)
def test_text_durations_are_hours(values):
    data = make_frame(t=values)
    assert analyze(data, time="t").records["t"].to_list() == [-24, 0, 48]
    assert analyze(data, where="t > 2").counts["used"] == 1


@pytest.mark.parametrize(
    "labels", [["7 days", "14 days"], ["2010/11", "2011/12", "2012/13"], ["P1D", "PT"]]
)
def test_labels_that_resemble_times_are_unchanged(labels):
    assert get_levels(make_frame(t=labels), "t") == labels


@pytest.mark.parametrize(
    ("date_format", "values"),
    [
        ("%s", [1705132800, 1705219200]),
        ("%s", [1705132800000, 1705219200000]),
        ("%Y%m%d%H", [2024011308, 2024011408]),
    ],
)
def test_numeric_date_format_leaves_other_numbers(date_format, values):
    data = make_frame(t=values).with_columns(id=pl.Series([1, 2]), dose=pl.Series([5, 50]))
    records = analyze(data, time="t", subject="id", by="dose", date_format=date_format).records
    assert records.select("t", "subject", "dose").rows() == [
        (datetime(2024, 1, 13, 8), "1", "5"),
        (datetime(2024, 1, 14, 8), "2", "50"),
    ]


def test_repeated_hour_of_summer_time_has_two_keys():
    data = format_table(["2024-10-27 02:30+02:00", "2024-10-27 02:30+01:00"])
    predictions = write_file("t,predicted\n2024-10-27T01:30Z,2\n2024-10-27T00:30Z,1\n", "p.csv")
    assert list_errors(analyze(data, predictions=predictions, key="t")) == [100, 100]


def test_calendar_periods_match_the_standard_library():
    generator = random.Random(1)
    zone = ZoneInfo("Pacific/Auckland")
    start = datetime(1968, 12, 20, tzinfo=UTC)
    times = [(start + timedelta(hours=generator.randrange(20_000))) for _ in range(300)]
    times = [time.astimezone(zone) for time in times]
    formatters = {
        "day": lambda time: time.date().isoformat(),
        "week": lambda time: "{}-W{:02}".format(*time.isocalendar()),
        "month": lambda time: f"{time.year}-{time.month:02}",
        "quarter": lambda time: f"{time.year}-Q{(time.month + 2) // 3}",
        "year": lambda time: str(time.year),
    }
    for period, format_label in formatters.items():
        expected = sorted(set(map(format_label, times)))
        assert get_levels(make_frame(t=times), f"t={period}") == expected
        result = analyze(format_table(time.isoformat() for time in times), subject=f"t={period}")
        assert get_column(result, "subjects", "subject") == expected


@pytest.mark.parametrize(
    ("cells", "where", "expected_errors"),
    [
        (["2023-10", "2023-11", "2023-12"], "t <= 2023-11", [1, 2]),
        (["Oct 2023", "Nov 2023", "Jan 2024"], "t > 2023-10", [2, 3]),
        (["2023Q4", "2024Q1", "2024Q2"], "t == 2024-Q1", [2]),
        (["2024-W52", "2025-W01"], "t >= 2024-12-30", [2]),
        (["2023-10-31", "2023-11-30", "2023-12-01"], "t <= 2023-11", [1, 2]),
        (["2023-12-31", "2024-12-31", "2025-01-01"], "t == 2024", [2]),
        (["13.01.2024", "02.03.2024"], "t >= 01.02.2024", [2]),
        (["20240131", "20240201"], "t >= 2024-02-01", [2]),
        (["20240131", "20240201"], "t != 2024-02-01", [1]),
    ],
)
def test_conditions_on_periods_and_dates(cells, where, expected_errors):
    assert list_errors(analyze(format_table(cells), where=where)) == expected_errors


def test_period_must_fit_the_column():
    assert "not weeks" in get_error_message(format_table(["2023-11"]), by="t=week")
    assert "is not a date" in get_error_message(format_table(["1.5"]), by="t=week")
    assert "quarter" in get_error_message(format_table(["2023-11"]), by="t=monthly")


@pytest.mark.parametrize("is_text", [False, True])
def test_durations_are_hours(is_text):
    data = make_frame(t=[timedelta(hours=hours) for hours in (1.5, 24, 49)])
    if is_text:
        data = format_table(["0 days 01:30:00", "1 days 00:00:00", "2 days 01:00:00"])
    assert get_levels(data, "t") == ["1.5", "24", "49"]
    assert get_column(analyze(data, by="t=24"), "strata", "n") == [1, 2]
    assert list_errors(analyze(data, where="t <= 24")) == [1, 2]
    assert list_errors(analyze(data, where="t == 49")) == [3]
    assert get_column(analyze(data, time="t"), "largest", "time") == [49, 24, 1.5]


@pytest.mark.parametrize(
    ("rows", "expected_levels"),
    [
        (["2024-03-01,2024-02-28", "2024-03-01,2024-02-29"], ["1", "2"]),
        (["20240301,20240228"], ["2"]),
        (["2024-04-01T00:00+02:00,2024-03-30T00:00+01:00"], ["2"]),
        (["2024-03-31T12:00+02:00,2024-03-30T12:00+01:00"], ["23"]),
        (["2024-03-31T12:00+02:00,2024-03-31 11:30"], ["0.5"]),
        (["0.3,0.1", "0.4,0.2"], ["0.2"]),
        (
            [
                f"{date(2024, 1, 2) + timedelta(n)},{date(2024, 1, 1) + timedelta(n)}"
                for n in range(99)
            ]
            + ["2025-01-01 06:00,2025-01-01"],
            ["6", "24"],
        ),
    ],
)
def test_horizon_is_time_minus_origin(set_limits, rows, expected_levels):
    set_limits(BLOCK_BYTES=640)
    data = "t,made,observed,predicted\n" + "".join(f"{row},3,1\n" for row in rows)
    assert get_levels(data, "horizon", time="t", origin="made") == expected_levels


def test_horizon_column_of_the_file_must_agree():
    data = "t,made,horizon,observed,predicted\n2024-01-08,2024-01-01,{},3,1\n"
    options = {"time": "t", "origin": "made"}
    assert get_levels(data.format(7), "horizon", **options) == ["7"]
    assert "ignore" in get_error_message(data.format(1), by="horizon", **options)
    assert get_levels(data.format(1), "horizon", ignore="horizon", **options) == ["7"]


def test_file_column_is_an_ordinary_column():
    paths = [
        write_file("observed,predicted\n3,1\n", "007.csv"),
        write_file(format_table([1]), "b.csv"),
    ]
    assert get_levels(paths, "basin", file_column="basin") == ["007", "b"]
    assert get_overall_row(analyze(paths, file_column="basin", where="basin == b"))["bias"] == 1
    assert "such a column" in get_error_message(paths, file_column="t")


def test_years_from_1_to_9999_are_valid():
    assert get_levels(format_table(["0001-01-01", "9999-12-31"]), "t=month") == [
        "0001-01",
        "9999-12",
    ]
    infinity = pl.Series([2**31 - 1], dtype=pl.Int32).cast(pl.Date)
    assert "9999" in get_error_message(make_frame(t=infinity), by="t=month")


def test_duration_labels_are_independent_of_decimal_separator():
    text = "t;observed;predicted\n0 days 01:07:30;1,5;1,2\n0 days 01:30:00;2,5;2,2\n"
    assert get_levels(text, "t") == ["1.125", "1.5"]
