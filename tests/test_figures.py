"""What the SVG figures draw, with coordinates converted back to data values by the axis ticks."""

import re
from datetime import date, timedelta
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from conftest import SAMPLES, analyze, get_overall_row

MODEL_COLOR = "#0072b2"


class SvgPanel:
    """One panel of a figure file."""

    def __init__(self, name, index=0):
        self.element = ElementTree.parse(f"f/{name}.svg").findall("{*}g")[index]
        self.texts = [text.text for text in self.element.iterfind("{*}text")]

    def find_polylines(self, **attributes):
        """Return the vertices of each polyline with `attributes`, without axes and markers."""
        paths = (
            path.get("d")
            for path in self.element.iterfind("{*}path")
            if all(path.get(key.replace("_", "-")) == value for key, value in attributes.items())
        )
        return [
            np.array(part.split(), float).reshape(-1, 2)
            for path in paths
            if re.fullmatch(r"[M\d ]+", path)
            for part in path.split("M")[1:]
        ]

    def to_data_values(self, coordinates, axis):
        """Convert `coordinates` on the linear `axis` ("x" or "y") to data values."""
        anchor, baseline_offset = {"x": ("middle", 0), "y": ("end", 10)}[axis]
        ticks = [
            (float(text.get(axis)) - baseline_offset, float(text.text.replace("−", "-")))
            for text in self.element.iterfind(f"{{*}}text[@text-anchor='{anchor}']")
            if re.fullmatch(r"−?[\d.]+", text.text)
        ]
        return np.polyval(np.polyfit(*np.transpose(ticks), 1), coordinates)

    def to_data_points(self, vertices):
        return self.to_data_values(vertices[:, 0], "x"), self.to_data_values(vertices[:, 1], "y")


def read_footnote(name):
    return " ".join(text.text for text in ElementTree.parse(f"f/{name}.svg").iterfind("{*}text"))


def make_assay_pairs():
    rng = np.random.default_rng(2)
    observed = rng.uniform(10, 100, 60)
    return pl.DataFrame(
        {"observed": observed, "predicted": 5 + 1.2 * observed + rng.normal(size=60)}
    )


@pytest.mark.parametrize(
    ("period", "day_step"),
    [("day", 1), ("week", 7), ("month", 30.44), ("quarter", 91.31), ("year", 365.25)],
)
def test_empty_period_breaks_the_line(period, day_step):
    indices = [index for index in range(200) if index != 120]
    dates = [date(2000, 2, 15) + timedelta(round(index * day_step)) for index in indices]
    frame = pl.DataFrame({"date": dates, "observed": indices, "predicted": 0})
    analyze(frame, by=f"date={period}", figures="f")
    panel = SvgPanel("by-stratum-date")
    lines = panel.find_polylines(stroke=MODEL_COLOR)
    assert [len(line) for line in lines] == [120, 79]
    assert panel.to_data_values(np.vstack(lines)[:, 1], "y") == pytest.approx(indices, abs=0.6)


def test_horizons_are_drawn_to_scale():
    frame = pl.DataFrame({"time": [1, 2, 10], "origin": 0, "observed": [3, 4, 9], "predicted": 0})
    analyze(frame, time="time", origin="origin", by="horizon", figures="f")
    panel = SvgPanel("by-stratum-horizon")
    (line,) = panel.find_polylines(stroke=MODEL_COLOR)
    assert np.array(panel.to_data_points(line)) == pytest.approx(
        np.array([[1, 2, 10], [3, 4, 9]]), abs=0.05
    )


def test_numeric_cuts_have_a_line_with_interval_bars():
    options = {"by": "observed=40,70", "confidence": 95, "figures": "f"}
    strata = analyze(make_assay_pairs(), **options).tables["strata"]
    panel = SvgPanel("by-stratum-observed")
    *bars, line = (
        panel.to_data_values(vertices[:, 1], "y")
        for vertices in panel.find_polylines(stroke=MODEL_COLOR)
    )
    assert line == pytest.approx(strata["rmse"].to_numpy(), abs=0.1)
    assert np.array(bars) == pytest.approx(strata["rmse_low", "rmse_high"].to_numpy(), abs=0.1)


def test_charts_follow_primary_median():
    frame = pl.DataFrame({"subject": list("ABC") * 2, "age": [1] * 3 + [9] * 3, "predicted": 0})
    frame = frame.with_columns(observed=pl.Series([1, 2, 30, 3, 4, 50]))
    analyze(frame, primary="median(mae)", by="age=5", figures="f")
    panel = SvgPanel("by-stratum-age")
    (line,) = panel.find_polylines(stroke=MODEL_COLOR)
    assert panel.to_data_values(line[:, 1], "y") == pytest.approx([2, 4], abs=0.05)
    assert "median over subjects" in SvgPanel("by-subject").texts


def test_tolerance_lines_follow_relative_to_mean():
    analyze(make_assay_pairs(), within="40%", relative_to="mean", primary="mape", figures="f")
    panel = SvgPanel("observed-predicted")
    errors = []
    for line in panel.find_polylines(stroke_dasharray="14 8"):
        predicted, observed = panel.to_data_points(line[-1:])
        errors += list(200 * (predicted - observed) / (predicted + observed))
    assert errors == pytest.approx([40, -40], abs=0.5)
    assert "(% of their mean)" in " ".join(SvgPanel("percent-error-observed").texts)


def test_regression_plot_has_comparator_on_x_axis():
    analyze(make_assay_pairs(), metric="passing_bablok", figures="f")
    panel = SvgPanel("method-comparison")
    (line,) = panel.find_polylines(stroke_width="4")
    comparator, test_method = panel.to_data_points(line)
    assert test_method == pytest.approx(5 + 1.2 * comparator, abs=1)
    assert {"line of identity", "Comparator: observed (mg/L)"} <= set(panel.texts)


@pytest.mark.parametrize(("units", "factor"), [("mg/dL", 1), ("mmol/L", 18.016)])
def test_error_grid_has_zone_labels_and_percentages(units, factor):
    frame = pl.DataFrame({"observed": [100, 100, 200, 20], "predicted": [100, 105, 130, 400]})
    analyze(frame / factor, units=units, error_grid="parkes", figures="f")
    panel = SvgPanel("error-grid")
    assert {*"ABCDE", "A: 50.0%, B: 25.0%, C: 0%, D: 0%, E: 25.0%"} <= set(panel.texts)
    upper_boundary = panel.find_polylines(stroke_width="2")[0]
    expected = np.array([[0, 30, 140, 280, 430], [50, 50, 170, 380, 550]])
    assert np.array(panel.to_data_points(upper_boundary)) * factor == pytest.approx(expected, abs=1)


def test_bland_altman_plot_labels_limits_and_draws_intervals():
    result = analyze(make_assay_pairs(), metric="loa", confidence=95, range_by="mean", figures="f")
    overall = get_overall_row(result)
    names = ["loa_upper", "bias", "loa_lower"]
    panel = SvgPanel("error-mean")
    assert {f"{overall[name]:#.3g}" for name in names} <= set(panel.texts)
    bands = [
        re.fullmatch(r"M\d+ (\d+)H\d+V(\d+)H\d+z", path.get("d"))
        for path in panel.element.iterfind("{*}path[@fill-opacity]")
    ]
    limits = panel.to_data_values(np.array([band.groups() for band in bands if band], float), "y")
    expected = [[overall[f"{name}_high"], overall[f"{name}_low"]] for name in names]
    assert limits == pytest.approx(np.array(expected), abs=0.15)
    assert "range cutpoints" not in panel.texts


def test_bland_altman_plot_draws_explicit_cutpoints():
    analyze(make_assay_pairs(), range_by="mean", cuts="50", figures="f")
    assert "range cutpoints" in SvgPanel("error-mean").texts


def test_fold_limits_lie_inside_the_axes():
    analyze(
        "observed,predicted\n10,10.1\n11,10.9\n12,12\n", primary="aafe", within="2x", figures="f"
    )
    ratio_lines = SvgPanel("ratio-observed").element.findall("{*}path[@stroke-width='2.5']")
    assert len([line for line in ratio_lines if "H" in line.get("d")]) == 2
    assert len(SvgPanel("observed-predicted").find_polylines(stroke_width="2.5")) == 2


def test_long_profile_keeps_peaks_and_states_downsampling():
    observed = np.full(3000, 10.0)
    observed[1234] = 500
    frame = pl.DataFrame(
        {"subject": "A", "time": range(3000), "observed": observed, "predicted": 9}
    )
    result = analyze(frame, time="time", figures="f")
    (profile,) = result._deferred.result_with_charts.outcomes[0].chart_data.profiles
    assert len(profile.time) < 200
    assert (profile.observed.max(), profile.time[profile.observed.argmax()]) == (500, 1234)
    assert "downsampled" in read_footnote("worst-subjects")


def test_first_profile_panel_has_the_legend():
    analyze(SAMPLES / "study.csv", predicted=["base", "covariate"], time="time", figures="f")
    assert {"base (reference)", "covariate", "observed"} <= set(SvgPanel("worst-subjects").texts)
    assert read_footnote("worst-subjects") == ""


def test_unitless_axis_title_has_no_unit():
    analyze(make_assay_pairs(), units="unitless", figures="f")
    assert {"Observed", "Predicted"} <= set(SvgPanel("observed-predicted").texts)


@pytest.mark.parametrize(("max_rows", "expected_count"), [(30, 30), (29, 10)])
def test_tooltips_name_only_subjects_that_the_table_lists(monkeypatch, max_rows, expected_count):
    monkeypatch.setattr("prederr.charts.scatter.MAX_HTML_ROWS", max_rows)
    rows = "".join(f"S{index},{100 + index},100\n" for index in range(30))
    analyze(f"subject,observed,predicted\n{rows}", figures="f")
    titles = SvgPanel("observed-predicted").element.iterfind(".//{*}title")
    subjects = re.findall(r"S(\d+)", " ".join(title.text for title in titles))
    assert sorted(map(int, subjects)) == list(range(30 - expected_count, 30))
