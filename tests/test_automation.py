"""Gates, baselines, JUnit, config files and the Python result."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import (
    ROOT,
    SAMPLES,
    analyze,
    get_column,
    get_error_message,
    get_finding_codes,
    get_overall_row,
    render_report,
    run_shell,
    write_file,
)
from pytest import approx

STUDY_PATH = SAMPLES / "unequal_counts.csv"
STORED_DIRECTORY = ROOT / "tests" / "stored"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("record.mae <= 1.25", [True]),
        ("subject.mae <= 1.25", [False]),
        ("subject.bias < 1", [False]),
        ("subject.bias >= 1.0000000001", [True]),
        ("record.bias > -1e-3", [True]),
        ("counts.used == 6", [True]),
        ("record.within_12.5pct >= 50", [True]),
        ("abs(bias) <= 1 in each subject", [True, True, False]),
        ("record.mae <= 3 in each range", [True, True, False]),
        ("n >= 2 in each stratum", [True, True, False]),
        ("record.rmse_high <= 1.3", [False]),
    ],
)
def test_gate_results_match_rule(rule, expected):
    result = analyze(STUDY_PATH, require=rule, cuts=[10, 99], by="subject", confidence=95)
    assert (get_column(result, "gates", "passed"), result.passed) == (expected, all(expected))


@pytest.mark.parametrize(
    ("rule", "expected_text"),
    [
        ("mae <= 2", "record.mae"),
        ("record.rsme <= 2", "Did you mean 'rmse'"),
        ("__import__('os')", "record.rmse <= 2.5"),
        ("record.mae <= 1 and record.rmse <= 2", "one rule"),
        ("record.rmse_high <= 2", "--confidence"),
        ("subject.r2 >= 0.5", "record.r2"),
        ("record.mae <= 2 in each stratum", "--by"),
        ("record.mae <= baseline", "--baseline"),
        ("counts.rows > 1", "counts.used"),
    ],
)
def test_invalid_rules_are_rejected_before_input_is_read(rule, expected_text):
    assert expected_text in get_error_message("no-such-file.csv", require=rule)


def test_failed_gate_writes_all_outputs_and_reports_reason():
    write_file("subject,observed,predicted\n" + "".join(f"<{n}&,2.004,1\n" for n in range(25)))
    process = run_shell(
        "prederr report d.csv --units g -o r.md --junit j.xml "
        "--require 'mae <= 1 in each subject' --require 'counts.used > 1'"
    )
    assert process.returncode == 1
    assert (
        "For subject <0&, the MAE is 1.004 g (required: at most 1.000 g)." in process.stderr
        and "15 more" in process.stderr
    )
    assert Path("r.md").read_text().splitlines()[2].startswith("**FAILED")
    suite = ElementTree.parse("j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [case.find("failure") is None for case in suite.findall("testcase")] == [False, True]


def test_baseline_rules_compare_only_matching_ranges():
    baseline_csv = "observed,predicted\n10,12\n20,21\n"
    analyze(baseline_csv, cuts=[15], output="old.json")
    current_csv = "observed,predicted\n10,12.2\n20,21\n21,22\n"
    rules = ["abs(record.bias) <= 1.05 * baseline", "record.mae <= baseline + 0.1 in each range"]
    result = analyze(
        current_csv, cuts=[15], baseline="old.json", require=rules, allow="different-baseline"
    )
    assert get_column(result, "gates", "limit") == approx([1.575, 2.1, 1.1])
    assert get_column(result, "gates", "passed") == [True, False, True]
    assert "2 records in the baseline, 3 in this run" in render_report(result)
    result_with_other_cuts = analyze(current_csv, cuts=[16], baseline="old.json", require=rules[1])
    assert get_column(result_with_other_cuts, "gates", "passed") == [False, False]
    assert "Ranges are not compared" in render_report(result_with_other_cuts)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"units": "g"}, "--units"),
        ({"sign": "predicted-minus-observed"}, "--sign"),
        ({"scale": "ln"}, "--scale"),
        ({"require": "record.mape <= baseline"}, "lacks"),
        ({"output": "old.json"}, "never overwritten"),
    ],
)
def test_incompatible_baseline_is_rejected(options, expected_text):
    analyze(STUDY_PATH, output="old.json")
    assert expected_text in get_error_message(STUDY_PATH, baseline="old.json", **options)


@pytest.mark.parametrize("text", ["[]", "{", '{"schema_version": 1, "tables": {"overall": [3]}}'])
def test_malformed_baseline_is_rejected(text):
    assert "not a prederr result" in get_error_message(
        STUDY_PATH, baseline=write_file(text, "old.json")
    )


def test_stored_version_1_files_still_open():
    """Never regenerate these two files: every release must open them as they are."""
    result = analyze(
        None,
        config=STORED_DIRECTORY / "config-v1.toml",
        baseline=STORED_DIRECTORY / "result-v1.json",
        require=[
            "record.rmse == baseline",
            "subject.mdape == baseline in each range",
            "record.bias == baseline in each stratum",
            "mae == baseline in each subject",
        ],
    )
    assert result.passed and result.tables["gates"].height == 1 + 2 + 2 + 4
    assert "baseline_differs" not in get_finding_codes(result)


def test_stored_confidence_limits_are_read_unchanged():
    stored_row = json.loads((STORED_DIRECTORY / "result-v1.json").read_text())["tables"]["overall"][
        0
    ]
    rule = "record.rmse_high <= baseline"
    baseline = STORED_DIRECTORY / "result-v1.json"
    result = analyze(
        None, config=STORED_DIRECTORY / "config-v1.toml", baseline=baseline, require=rule
    )
    assert get_column(result, "gates", "limit") == [stored_row["rmse_high"]]


def test_config_paths_are_relative_and_arguments_override_config():
    write_file("y,p\n12,10\n", "plan/d.csv")
    keys = "files = 'd.csv'\nobserved = 'y'\npredicted = 'p'\nunits = 'g'\ncuts = [5]\n"
    config = write_file(
        keys + "output = ['out/r.json']\nexport = ['overall=o.csv']\n", "plan/c.toml"
    )
    analyze(None, config=config, units="kg", quantiles=2)
    settings = json.loads(Path("plan/out/r.json").read_text())["settings"]
    assert (settings["units"], settings["cuts"]) == ("kg", None)
    assert Path("plan/o.csv").exists()


def test_parsed_options_are_reported_as_given():
    write_file("id,age,observed\n1,10,3\n2,30,5\n", "plan/d.csv")
    write_file("id,predicted\n1,2\n2,4\n", "plan/p.csv")
    keys = "files = 'd.csv'\nkey = 'id'\npredictions = 'alpha=0.1=p.csv'\nby = 'age = 12.0'\n"
    result = analyze(None, config=write_file(keys, "plan/c.toml"), output="r.json")
    assert get_overall_row(result, model="alpha=0.1")["bias"] == 1
    assert get_column(result, "strata", "n", weighting="record") == [1, 1]
    settings = json.loads(Path("r.json").read_text())["settings"]
    assert (settings["predictions"], settings["by"]) == ("alpha=0.1=plan/p.csv", ["age = 12.0"])
    report = render_report(result)
    assert "--predictions alpha=0.1=plan/p.csv" in report and "--by 'age = 12.0'" in report


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("range_by = 'predicted'", "Did you mean 'range-by'"),
        ("cuts = [25, 15]", "c.toml, key 'cuts'"),
        ("by = 'age=24,12'", "c.toml, key 'by': '24,12' is neither a list of cuts"),
        ("digits = true", "c.toml, key 'digits'"),
        ("metric = ['mapp']", "c.toml, key 'metric'"),
        ("observed = 'DV'", "c.toml, key 'observed'"),
        ("cuts = ", "line 1"),
    ],
)
def test_config_errors_name_file_and_key(line, expected_text):
    assert expected_text in get_error_message(STUDY_PATH, config=write_file(line + "\n", "c.toml"))


def test_python_api_prints_nothing_and_renders_html(capfd):
    result = analyze(STUDY_PATH, require="record.mae < 1")
    assert not result.passed and get_overall_row(result)["n"] == 6
    assert result._repr_html_().startswith("<iframe") and "<style" not in result._repr_html_()
    assert "Did you mean 'cuts'" in get_error_message(STUDY_PATH, cutz=[1])
    assert "int" in get_error_message(5)
    assert capfd.readouterr() == ("", "")


def test_stored_files_of_release_0_2_still_open():
    """Never regenerate these files: every release must open them as they are."""
    rules = [
        "record.rmse == baseline",
        "record.rmse_high == baseline",
        "subject.afe == baseline",
        "record.coverage == baseline in each stratum",
        "mape == baseline in each subject",
        "median(mae) == baseline",
        "counts.used == baseline",
    ]
    config, baseline = (
        STORED_DIRECTORY / "config-0.2.0.toml",
        STORED_DIRECTORY / "result-0.2.0.json",
    )
    result = analyze(None, config=config, units=None, baseline=baseline, require=rules)
    assert result.passed and result.tables["gates"].height == 2 * (5 + 4 + 4) + 1
    assert "baseline_differs" not in get_finding_codes(result)
