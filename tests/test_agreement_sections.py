"""The decision-level table, the confusion table and the names of interval methods."""

import pytest
from conftest import analyze, render_report
from markdown_report import get_section, parse_table_rows

# predicted = 1 + 2 × observed
LINEAR = "observed,predicted\n" + "".join(f"{value},{1 + 2 * value}\n" for value in range(1, 13))


def get_table_rows(result, caption):
    """Return the rows of the table after `caption` in the Markdown report of `result`."""
    _, found, rest = render_report(result).partition(caption)
    assert found
    return parse_table_rows(rest.split("\n\n")[1])


def test_decision_levels_give_bias_of_each_line():
    result = analyze(LINEAR, metric=["passing_bablok", "deming"], cuts=[3, 10])
    assert get_table_rows(result, "Bias at the decision levels") == [
        ["Regression", "Decision level (mg/L)", "Bias (mg/L)"],
        ["Passing–Bablok", "3", "-4.00"],
        ["Passing–Bablok", "10", "-11.0"],
        ["Deming", "3", "-4.00"],
        ["Deming", "10", "-11.0"],
    ]


def test_regression_metrics_appear_only_overall():
    rows = "".join(f"{value % 3},{value},{1 + 2 * value}\n" for value in range(1, 13))
    result = analyze(f"subject,observed,predicted\n{rows}", metric="deming", by="subject")
    report = render_report(result)
    assert "Deming slope" in report.partition("## Findings")[0]
    for title in ("Ranges", "Strata", "Subjects"):
        assert "Deming slope" not in get_section(report, title)


@pytest.mark.parametrize(
    ("options", "expected_cells"),
    [({}, ["3 (75.0%)", "1 (25.0%)"]), ({"weight": "w"}, ["3 (37.5%)", "1 (62.5%)"])],
)
def test_confusion_table_has_counts_and_row_percentages(options, expected_cells):
    text = "w,observed,predicted\n1,1,1\n1,2,2\n1,3,3\n5,4,6\n1,7,8\n"
    result = analyze(text, metric="range_agreement", cuts=[5, 10], **options)
    assert get_table_rows(result, "Confusion table")[1:] == [
        ["below 5", "4", *expected_cells, "0 (0%)"],
        ["5 to below 10", "1", "0 (0%)", "1 (100%)", "0 (0%)"],
        ["10 or more", "0", "–", "–", "–"],
    ]


def test_confusion_table_with_many_ranges_lists_non_empty_cells():
    result = analyze("observed,predicted\n0,0\n0,20\n", metric="kappa", cuts=list(range(1, 11)))
    assert get_table_rows(result, "Confusion table")[1:] == [
        ["below 1", "below 1", "1 (50.0%)"],
        ["below 1", "10 or more", "1 (50.0%)"],
    ]


def test_methods_name_interval_method_of_each_metric():
    options = {"confidence": 95, "interval_method": "classical", "within": 5, "allow": "dependence"}
    methods = get_section(render_report(analyze(LINEAR, **options)), "Methods")
    lines = [line.removeprefix("- ") for line in methods.splitlines() if "; CI: " in line]
    assert {line.partition(":")[0]: line.partition("; CI: ")[2] for line in lines} == {
        "Bias": "Student's t",
        "MAE": "jackknife",
        "RMSE": "jackknife",
        "Within 5 mg/L": "Clopper–Pearson",
    }
