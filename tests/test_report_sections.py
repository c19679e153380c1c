"""A section shows a table or a note only where it adds information."""

from dataclasses import replace
from pathlib import Path

import pytest
from conftest import analyze, get_error_message, render_report, run_shell, write_file
from markdown_report import get_section, parse_table_rows

from prederr.config.options import ALLOWANCES
from prederr.dataset.exclusions import DESCRIPTIONS
from prederr.record_counts import Exclusion
from prederr.report.summary import format_summary

UNEQUAL_COUNTS = "subject,observed,a,b\nA,10,11,12\nA,10,11,12\nB,10,14,12\nC,30,31,32\n"


def test_overall_section_does_not_repeat_first_table():
    report = render_report(analyze(UNEQUAL_COUNTS, predicted="a"))
    assert parse_table_rows(get_section(report, "Overall")) == []
    text = "observed,predicted\n100,101\n"
    report = render_report(analyze(text, units="mg/dL", error_grid="parkes"))
    assert parse_table_rows(get_section(report, "Overall"))[0][2:] == [
        f"Zone {zone} (%)" for zone in "BCDE"
    ]
    report = render_report(analyze(UNEQUAL_COUNTS, predicted=["a", "b"]))
    overall = get_section(report, "Overall")
    assert "metrics, equal-subject" in overall and "metrics, record-weighted" not in overall


def test_second_weighting_is_shown_only_for_groups_where_it_differs():
    report = render_report(analyze(UNEQUAL_COUNTS, predicted="a", cuts=[20], min_records=0))
    assert [row[:2] + row[4:5] for row in parse_table_rows(get_section(report, "Ranges"))[1:]] == [
        ["below 20", "record-weighted", "-2.00"],
        ["below 20", "equal-subject", "-2.50"],
        ["20 or more", "record-weighted", "-1.00"],
    ]


def test_several_models_get_both_weightings_by_range():
    options = {"predicted": ["a", "b"], "cuts": [20], "min_records": 0}
    ranges = get_section(render_report(analyze(UNEQUAL_COUNTS, **options)), "Ranges")
    rows = parse_table_rows(ranges.partition("equal-subject")[2])
    assert [row[:2] + row[4:5] for row in rows[1:]] == [
        ["below 20", "b", "-2.00"],
        ["below 20", "a (reference)", "-2.50"],
    ]


def test_unitless_is_not_printed_as_a_unit():
    result = analyze(UNEQUAL_COUNTS, predicted="a", units="unitless", require="record.mae < 1")
    assert "unitless" not in render_report(result).partition("## Provenance")[0]


def test_notes_appear_only_if_they_apply():
    one_sided = render_report(analyze("observed,predicted\n1,2\n3,5\n", quantiles=1))
    two_sided = render_report(analyze("observed,predicted\n1,2\n3,1\n"))
    for note in ("errors cancel", "regression to the mean"):
        assert note in two_sided and note not in one_sided
    assert "equal-subject" not in two_sided


def test_coverage_and_width_are_defined_on_first_screen():
    text = "observed,predicted,low,high\n2,2,1,3\n5,3,2,4\n"
    report = render_report(analyze(text, prediction_interval="low,high"))
    first_screen = report.partition("## Findings")[0]
    assert "percentage of observations inside their prediction interval" in first_screen
    assert "mean width of the prediction intervals" in first_screen


@pytest.mark.parametrize(
    ("options", "expected"), [({}, "needs a --time column"), ({"time": "t"}, "add --figures")]
)
def test_time_section_without_charts_gives_the_reason(options, expected):
    result = analyze("t,observed,predicted\n1,2,3\n", sections="time", **options)
    assert expected in get_section(render_report(result), "Errors over time")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("prederr report d.csv", "report, run this command:"),
        ("cat d.csv | prederr report -", "pipe the same data to standard input and run"),
        ("prederr report <(cat d.csv)", "replace the pipe '/dev/fd/"),
        ("prederr report d.csv --note $'a\\tb'", "run this command in bash:"),
    ],
)
def test_reproduce_command_states_its_prerequisites(command, expected):
    write_file("observed,predicted\n1,2\n")
    assert expected in run_shell(f"{command} --units g --sections provenance").stdout


def test_overall_table_of_second_weighting_omits_equal_metrics():
    # With equal record counts, only the RMSE depends on the weighting.
    text = "subject,observed,a,b\nA,10,11,12\nA,10,11,12\nB,10,17,19\nB,10,17,19\n"
    section = get_section(render_report(analyze(text, predicted=["a", "b"])), "Overall")
    table = section.partition("equal-subject, where different from record-weighted")[2]
    header = next(line for line in table.splitlines() if line.startswith("|"))
    assert "RMSE" in header
    assert "Bias" not in header and "MAE" not in header


@pytest.mark.parametrize(("directory", "expected"), [("real", "d.csv"), ("link", "link/../d.csv")])
def test_provenance_simplifies_path_only_if_it_names_same_file(directory, expected):
    Path("real").mkdir()
    Path("other/target").mkdir(parents=True)
    Path("link").symlink_to("other/target")
    for path in ("d.csv", "other/d.csv"):
        Path(path).write_text("observed,predicted\n1,2\n")
    report = render_report(analyze(f"{directory}/../d.csv"))
    assert f"Data: {expected};" in report
    assert f"prederr report {expected} " in report


def test_provenance_lists_all_allowances():
    report = render_report(analyze("observed,predicted\n1,2\n", allow=list(ALLOWANCES)))
    provenance = get_section(report, "Provenance").partition("To reproduce")[0]
    assert [name for name in ALLOWANCES if f"--allow {name}" not in provenance] == []


def test_summary_counts_all_exclusion_reasons():
    reasons = {reason for reason, _ in DESCRIPTIONS.values()} - {"non_observation"}
    exclusions = [Exclusion(reason, "", 1) for reason in sorted(reasons)]
    result = replace(analyze("observed,predicted\n1,2\n"), unassigned=exclusions)
    assert f"{len(reasons)} rows were excluded" in format_summary(result)


def test_methods_define_horizon_and_history():
    history = write_file("t,observed\n2024-01-01,1\n2024-01-02,3\n2024-01-03,4\n", "past.csv")
    text = "t,made,observed,predicted\n2024-01-04,2024-01-03,5,4\n"
    result = analyze(
        text, time="t", origin="made", history=history, season=2, metric="mase", by="horizon"
    )
    report = render_report(result)
    assert "Horizon: 't' − 'made', in days" in report and "2 time steps earlier" in report
    assert "| horizon (days) |" in report
    assert "--origin made --history past.csv --season 2" in report


def test_history_file_is_never_overwritten():
    history = write_file("t,observed\n1,1\n2,3\n", "past.csv")
    options = {"time": "t", "history": history, "metric": "mase", "export": "overall=past.csv"}
    assert "never overwritten" in get_error_message("t,observed,predicted\n3,5,4\n", **options)


def test_weighting_is_not_named_without_subjects():
    text = "observed,a,b\n10,11,12\n20,23,22\n30,31,35\n"
    for predicted in ("a", ["a", "b"]):
        result = analyze(text, predicted=predicted, cuts=[15], require="record.mae <= 9")
        assert "record-weighted" not in render_report(result)


def test_second_weighting_omits_metrics_that_equal_the_first():
    # With equal record counts, only the RMSE differs: √5 = 2.24 pooled, and (1 + 3) / 2 = 2.
    rows = [
        f"{subject},{observed},{observed - error}\n"
        for subject, error in (("A", 1), ("B", 3))
        for observed in (10, 10.5, 30, 30.5)
    ]
    result = analyze("subject,observed,predicted\n" + "".join(rows), cuts=[20], min_records=0)
    ranges = get_section(render_report(result), "Ranges")
    assert parse_table_rows(ranges.partition("equal-subject")[2]) == [
        ["Observed (mg/L)", "n", "Subjects", "RMSE (mg/L)"],
        ["below 20", "4", "2", "2.00"],
        ["20 or more", "4", "2", "2.00"],
    ]


def test_summary_of_two_outcomes_names_worst_group():
    rows = "x,10,11\nx,30,39\ny,10,11\ny,30,31\n"
    result = analyze(f"lab,observed,predicted\n{rows}", outcome="lab", cuts=[20], min_records=0)
    _, first_outcome, second_outcome = format_summary(result).splitlines()
    assert "largest in the range '20 or more' (9.00 mg/L, 1 record)" in first_outcome
    assert "range" not in second_outcome
