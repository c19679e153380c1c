"""The verdict, the gates section and JUnit describe the same gates, in words."""

from xml.etree import ElementTree

import pytest
from conftest import SAMPLES, analyze, render_report
from markdown_report import get_section, parse_table_rows

from prederr.formatting import format_distinct

TWO_MODELS = "subject,observed,a,b\nA,10,11,14\nB,20,21,25\nC,30,31,31\n"


def test_verdict_counts_rows_of_gates_table_and_names_models():
    rules = ["record.mae <= 2", "mae <= 2 in each subject"]
    result = analyze(TWO_MODELS, predicted=["a", "b"], require=rules, junit="j.xml")
    assert repr(result).splitlines()[:4] == [
        "FAILED: 2 of 4 gates failed.",
        "Models that failed: 'b'. Models that passed: 'a'.",
        (
            "Rule 'record.mae <= 2' fails for model 'b'. The record-weighted MAE is 3.33 mg/L"
            " (required: at most 2.00 mg/L)."
        ),
        (
            "Rule 'mae <= 2 in each subject' fails for model 'b', in 2 of 3 subjects. For subject"
            " B, the MAE is 5.00 mg/L (required: at most 2.00 mg/L)."
        ),
    ]
    rows = parse_table_rows(get_section(render_report(result), "Gates"))
    assert [row[0] for row in rows[1:5]] == ["✗ FAIL", "✗ FAIL", "✓ pass", "✓ pass"]
    assert [row[2:4] for row in rows[6:]] == [["subject B", "5.00"], ["subject A", "4.00"]]
    suite = ElementTree.parse("j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")


def test_no_model_passes_if_another_leaves_records_unscored():
    text = "observed,a,b\n10,11,11\n20,21,\n"
    verdict = repr(analyze(text, predicted=["a", "b"], require="record.mae <= 2"))
    assert "Models that failed: 'b'." in verdict and "Models that passed" not in verdict


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("record.rmse <= 2.5", "The record-weighted RMSE must be at most 2.5 mg/L."),
        (
            "abs(subject.bias) < 1 in each range",
            "The absolute value of the equal-subject bias must be below 1 mg/L in each range.",
        ),
        (
            "record.within_2_low > 85",
            (
                "The lower limit of the 90% CI of the record-weighted percentage of records within"
                " 2 mg/L must be above 85%."
            ),
        ),
        ("q3(mape) <= 30", "The third quartile of the per-subject MAPE must be at most 30%."),
        ("n >= 10 in each stratum", "The number of records must be at least 10 in each stratum."),
        (
            "counts.unscored <= 1%",
            "The number of unscored observations must be at most 1% of the observations.",
        ),
        (
            "record.mape <= 0.9 * reference + 2",
            (
                "The record-weighted MAPE must be at most 0.9 times the value for the reference"
                " model 'base' plus 2 percentage points."
            ),
        ),
        (
            "gap(record.mape) <= 5 across site",
            (
                "The difference between the largest and the smallest record-weighted MAPE across"
                " the levels of 'site' must be at most 5 percentage points."
            ),
        ),
        (
            "ratio(record.mae) <= 1.25 across ranges",
            (
                "The ratio of the largest to the smallest record-weighted MAE across the ranges"
                " must be at most 1.25."
            ),
        ),
        (
            "normal_within(bias, 10) >= 85",
            (
                "The percentage of subjects whose bias is within ±10 mg/L (by a fitted normal"
                " distribution) must be at least 85%."
            ),
        ),
    ],
)
def test_rule_is_given_in_words(rule, expected):
    options = {"predicted": ["base", "covariate"], "by": "site", "confidence": 90}
    result = analyze(SAMPLES / "study.csv", require=rule, sections="gates", **options)
    assert expected in render_report(result)


@pytest.mark.parametrize(
    ("value", "limit", "is_equal", "expected"),
    [
        (2.0, 2.5, False, ("2.00", "2.50")),
        (1.004, 1.0, False, ("1.004", "1.000")),
        (0.1 + 0.2, 0.3, True, ("0.300", "0.300")),
        (99.1234, 99.05, False, ("99.12", "99.05")),
        (1.0, 1 / 3, False, ("1.00", "0.333")),
        (None, 2.5, False, ("–", "2.50")),
    ],
)
def test_value_and_threshold_have_same_precision(value, limit, is_equal, expected):
    assert format_distinct(value, limit, 3, is_equal) == expected


def test_rule_without_value_reports_missing_stratum():
    rule = "record.mae <= 1 in stratum subject=Z"
    verdict = repr(analyze(TWO_MODELS, predicted="a", by="subject", require=rule))
    assert "undefined" not in verdict and "required" not in verdict
    assert "could not be evaluated" in verdict and "does not exist" in verdict


def test_allowances_appear_in_verdict_provenance_and_junit():
    rules = ["record.mae <= 2", "counts.unscored <= 1"]
    result = analyze("observed,predicted\n10,11\n20,\n", require=rules, allow="totals")
    report = render_report(result)
    suite = ElementTree.fromstring(render_report(result, "j.xml")).find("testsuite")
    properties = [item.get("value") for item in suite.iterfind(".//property[@name='allowance']")]
    assert properties == list(result.allowances) and len(properties) == 2
    for allowance in result.allowances:
        assert allowance in report.partition("This report uses")[0]
        assert allowance in get_section(report, "Provenance")
        assert allowance in suite.findtext("system-out")


def test_one_sided_rule_is_repeated_in_verdict_and_junit():
    result = analyze("observed,predicted\n100,116\n120,135\n", require="record.bias <= 5")
    (message,) = (item.message for item in result.findings if item.code == "one_sided_rule")
    assert repr(result).splitlines()[:2] == ["PASSED: 1 of 1 gate passed.", message]
    suite = ElementTree.fromstring(render_report(result, "j.xml"))
    assert suite.find(".//property[@name='finding.one_sided_rule']").get("value") == message


def test_censored_records_are_counted_in_verdict_and_censoring_table():
    text = "observed,predicted\n10,11\n20,21\n<2,2.5\n<2,1\n"
    result = analyze(text, require="record.mae <= 2")
    assert "2 censored records were not scored." in repr(result)
    rows = parse_table_rows(get_section(render_report(result), "Exclusions and input checks"))
    assert rows[-1] == ["predicted", "1", "0", "1", "0.500"]


def test_default_rule_is_distinguished_from_required_rule():
    text = "observed,predicted\n10,11\n20,\n"
    report = render_report(analyze(text, require="record.mae <= 2"))
    assert "The default rule 'counts.unscored <= 0' fails" in report
    assert "This rule applies by default" in get_section(report, "Gates")
    report = render_report(analyze(text, require="counts.unscored <= 0"))
    assert "Rule 'counts.unscored <= 0' fails" in report and "default" not in report


def test_gates_round_quantile_ranges_like_range_table():
    # The median is 124.375, and the errors are 5 below it and 1 above it.
    text = "observed,predicted\n100,105\n124.25,129.25\n124.5,125.5\n200,201\n"
    rules = ["record.mae <= 2 in each range", "gap(record.mae) <= 2 across ranges"]
    report = render_report(analyze(text, quantiles=2, require=rules))
    assert "For range 'below 124', the MAE is 5.00 mg/L" in report
    assert "Largest: range 'below 124'; smallest: range '124 or more'." in report
    assert "124.375" not in report
