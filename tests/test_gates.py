"""Rule forms, references and baselines."""

import json
from pathlib import Path

import polars as pl
import pytest
from conftest import (
    analyze,
    get_column,
    get_error_message,
    get_finding_codes,
    render_report,
    write_file,
)
from pytest import approx
from scipy.stats import norm


def test_a_zero_denominator_from_a_prediction_fails():
    text = "observed,predicted\n10,11\n20,0\n"
    assert not analyze(text, require="record.mape <= 10", relative_to="predicted").passed


@pytest.mark.parametrize(
    "rule", ["record.mdape <= 5", "subject.mdape <= 5", "mdape <= 5 in each subject"]
)
def test_a_median_that_overflows_is_undefined_and_fails(rule):
    text = "subject,observed,predicted\nA,10,9\nA,10,1e-320\nB,10,8\nB,10,1e-320\n"
    result = analyze(text, require=rule, relative_to="predicted")
    assert set(get_column(result, "gates", "value")) == {None}
    assert not any(get_column(result, "gates", "passed"))


@pytest.mark.parametrize(
    "rule", ["ratio(record.mae) <= 2 across site", "record.mae >= 1e308 * reference"]
)
def test_infinity_is_not_equal_to_a_finite_number(rule):
    text = "site,observed,old,new\nN,0,1,1e-320\nS,10,20,12\n"
    result = analyze(text, predicted=["old", "new"], reference="old", by="site", require=rule)
    assert not result.passed


def test_an_empty_stratum_fails_but_a_filtered_one_does_not():
    text = "site,observed,predicted\nN,10,11\nS,,20\n"
    options = {"by": "site", "require": "record.mae <= 5 in each stratum"}
    assert get_column(analyze(text, **options), "gates", "passed") == [True, False]
    assert get_column(analyze(text, where="site != S", **options), "gates", "passed") == [True]


SITES = "subject,site,observed,predicted\nA,N,60,61\nA,N,70,73\nB,S,180,185\nC,S,181,188\n"


@pytest.mark.parametrize(
    ("rule", "value"),
    [
        ("record.mae <= 9 in range low", 1),
        ("record.mae <= 9 in range 2", 4),
        ("record.mae <= 9 in range 'high'", 7),
        ("record.mae <= 9 in stratum site=S", 6),
        ("median(mae) <= 9", 5),
        ("max(mae) <= 9", 7),
        ("abs(q1(bias)) <= 9", 6),
        ("record.mae <= 9 in range 4", None),
        ("record.mae <= 9 in range Low", None),
        ("record.mae <= 9 in stratum site=E", None),
    ],
)
def test_named_groups_and_statistics_over_subjects(rule, value):
    result = analyze(SITES, cuts="70,<=180", labels="low,target,high", by="site", require=rule)
    assert result.tables["gates"].select("value", "passed").rows() == [(value, value is not None)]


@pytest.mark.parametrize(
    ("comparison", "results"),
    [("<", "001"), ("<=", "011"), ("==", "010"), (">=", "110"), (">", "100")],
)
def test_comparisons_below_at_and_above_the_limit(comparison, results):
    rules = [f"record.mae {comparison} {limit}" for limit in (0.09, 0.1, 0.11)]
    result = analyze("observed,predicted\n0.3,0.2\n", require=rules)
    assert get_column(result, "gates", "passed") == [digit == "1" for digit in results]


def test_the_reference_sets_limits_and_is_not_tested():
    text = "observed,mine,naive\n10,9,4\n20,21,28\n"
    rules = ["record.mae <= 2", "record.mae <= 0.5 * reference + 1 in each range"]
    result = analyze(text, predicted=["mine", "naive"], reference="naive", cuts=[15], require=rules)
    assert result.tables["gates"].select("model", "limit").rows() == [
        ("mine", n) for n in (2, 4, 5)
    ]
    assert get_column(result, "comparison", "ratio", metric="mae") == approx([1 / 7])


def test_a_reference_that_an_outcome_lacks_never_passes():
    text = "kind,observed,mine,naive\nx,10,9,4\ny,10,9,\n"
    models = {"predicted": ["mine", "naive"], "reference": "naive", "outcome": "kind"}
    result = analyze(text, require="record.mae < reference", **models)
    assert get_column(result, "gates", "passed") == [True, False]


@pytest.mark.parametrize(
    ("primary", "order"),
    [("rmse", "cab"), ("mape", "bca"), ("bias", "cab"), ("afe", "bca"), ("within_15pct", "bac")],
)
def test_ranking_uses_the_distance_from_the_best_value(primary, order):
    text = "observed,a,b,c\n1,2,1,0.8\n100,100,110,100.9\n"
    ranking = analyze(text, predicted=["a", "b", "c"], primary=primary).tables["ranking"]
    assert "".join(ranking["model"]) == order


STUDY = (
    "subject,site,observed,other,predicted\nA,N,10,12,11\nB,N,12,9,11\nC,S,50,55,51\nD,S,60,58,61\n"
)


@pytest.mark.parametrize(
    ("baseline_options", "current_options", "expected_text"),
    [
        ({"where": "site == N"}, {"where": "site == S"}, "other filters"),
        ({}, {"observed": "other"}, "another observed column"),
        ({}, {"subject": "site"}, "another subject column"),
    ],
)
def test_a_baseline_of_other_data_is_named_in_the_verdict(
    baseline_options, current_options, expected_text
):
    analyze(STUDY, output="old.json", **baseline_options)
    result = analyze(
        STUDY, baseline="old.json", require="record.mae <= 9 * baseline", **current_options
    )
    assert "baseline_differs" in get_finding_codes(result)
    assert not result.passed and expected_text in render_report(result)


def test_baseline_digest_ignores_row_order():
    analyze(STUDY, output="old.json")
    shuffled = pl.read_csv("d.csv").reverse()
    assert "baseline_differs" not in get_finding_codes(
        analyze(shuffled, predicted="other", baseline="old.json")
    )
    assert "baseline_differs" in get_finding_codes(
        analyze(STUDY.replace(",12,9", ",13,9"), baseline="old.json")
    )


def test_baselines_match_by_outcome():
    analyze(STUDY, outcome="site", where="site == S", output="old.json")
    result = analyze(STUDY, outcome="site", baseline="old.json", require="record.mae <= baseline")
    assert result.tables["gates"].select("outcome", "passed").rows() == [("N", False), ("S", True)]


def test_a_weighted_run_needs_a_weighted_baseline():
    analyze(STUDY, output="old.json")
    assert "--weight" in get_error_message(STUDY, weight="other", baseline="old.json")


def test_equal_subject_folds_of_release_0_1_become_geometric_means():
    text = "subject,observed,predicted\nA,10,20\nB,10,5\n"
    analyze(text, metric="afe", output="new.json")
    stored = json.loads(Path("new.json").read_text()) | {"prederr_version": "0.1.0"}
    del stored["tables"]["outcomes"], stored["tables"]["spread"]
    stored["tables"]["overall"][1]["afe"] = 1.25
    old = write_file(json.dumps(stored), "old.json")
    assert get_column(
        analyze(text, baseline=old, require="subject.afe == baseline"), "gates", "limit"
    ) == approx([1])


def test_a_baseline_with_other_weights_differs():
    text = "w,observed,predicted\n1,3,1\n{},9,1\n"
    analyze(text.format(1), weight="w", output="old.json")
    assert "baseline_differs" in get_finding_codes(
        analyze(text.format(2), weight="w", baseline="old.json")
    )


def test_outcomes_in_separate_columns_match_by_observed_column():
    text = "a,pa,b,pb\n3,1,50,40\n"
    one = {"observed": "b", "predicted": "pb"}
    both = {"observed": ["a", "b"], "predicted": ["pa", "pb"]}
    for baseline_options, current_options, limits in ((one, both, [None, 10]), (both, one, [10])):
        analyze(text, output="old.json", **baseline_options)
        result = analyze(
            text, baseline="old.json", require="record.mae <= baseline", **current_options
        )
        assert get_column(result, "gates", "limit") == limits


@pytest.mark.parametrize(
    ("rule", "value"),
    [
        ("gap(record.mae) <= 9 across site", 4),
        ("ratio(record.mae) <= 9 across SITE", 3),
        ("gap(subject.mae) <= 9 across ranges", 6),
        ("ratio(abs(record.bias)) <= 9 across ranges", 7),
        ("ratio(record.bias) <= 9 across site", None),
        ("gap(n) <= 9 across ranges", 1),
        (
            "normal_within(bias, 5) <= 99",
            100
            * (norm.cdf(5, -14 / 3, 19**0.5 / 3**0.5) - norm.cdf(-5, -14 / 3, 19**0.5 / 3**0.5)),
        ),
    ],
)
def test_gap_ratio_and_normal_within(rule, value):
    result = analyze(SITES, cuts="70,<=180", by="site", require=rule)
    assert get_column(result, "gates", "value") == [approx(value) if value else None]
    assert result.passed == (value is not None)


@pytest.mark.parametrize("options", [{"cuts": [100, 999]}, {"quantiles": 1}], ids=["empty", "one"])
def test_a_gap_needs_two_or_more_defined_groups(options):
    assert not analyze(SITES, require="gap(record.mae) <= 99 across ranges", **options).passed


def test_a_gap_can_be_compared_with_the_baseline():
    analyze(SITES, by="site", output="old.json")
    rule = "gap(record.mae) <= 0.5 * baseline across site"
    result = analyze(SITES, by="site", baseline="old.json", require=rule)
    assert result.tables["gates"].select("value", "limit").rows() == [(4, 2)]


@pytest.mark.parametrize(
    ("rule", "expected_text"),
    [
        ("gap(record.mae) <= 1", "across"),
        ("record.mae <= 1 across site", "gap"),
        ("gap(record.mae) <= 1 across age", "not a --by"),
        ("normal_within(mae, 5) >= 1", "centred on 0"),
        ("record.kappa >= 0.5 in each range", "all records"),
    ],
)
def test_invalid_rule_forms_are_rejected(rule, expected_text):
    assert expected_text in get_error_message(SITES, by="site", require=rule)


@pytest.mark.parametrize(
    ("rules", "is_one_sided"),
    [
        (["record.bias <= 3"], True),
        (["max(bias) <= 1"], True),
        (["record.rmse_low <= 4"], True),
        (["record.within_4_high >= 60"], True),
        (["record.bias <= 5"], False),
        (["record.bias <= 3", "record.bias >= -9"], False),
        (["record.rmse_low <= 5"], False),
    ],
)
def test_one_sided_rule_finding(rules, is_one_sided):
    # The bias is -4, the RMSE is 4.58, and half of the errors are within 4.
    result = analyze(SITES, confidence=95, require=rules)
    assert result.passed
    assert ("one_sided_rule" in get_finding_codes(result)) == is_one_sided


def test_a_lower_bound_on_a_positive_bias_is_one_sided():
    result = analyze(SITES, sign="predicted-minus-observed", require="record.bias >= -3")
    assert "one_sided_rule" in get_finding_codes(result)


MODELS = "h,m,observed,a,b\n1,60,10,11,12\n2,120,20,23,25\n"


@pytest.mark.parametrize(
    ("baseline_options", "current_options"),
    [
        ({"predicted": ["a", "b"]}, {"predicted": "a"}),
        ({"predicted": "a", "time": "h"}, {"predicted": "a", "time": "m"}),
    ],
    ids=["missing model", "other time column"],
)
def test_a_different_baseline_fails_unless_allowed(baseline_options, current_options):
    analyze(MODELS, **{"time": "h", **baseline_options}, metric="divergence", output="old.json")
    rule = "record.divergence <= baseline"
    options = {"time": "h", "baseline": "old.json", "require": rule, **current_options}
    result = analyze(MODELS, **options)
    assert not result.passed and "baseline_differs" in get_finding_codes(result)
    assert analyze(MODELS, allow="different-baseline", **options).passed


def test_a_filter_that_keeps_the_same_records_does_not_fail_a_baseline_rule():
    analyze(STUDY, output="old.json")
    options = {"baseline": "old.json", "require": "record.mae <= baseline"}
    assert analyze(STUDY, where="observed > 0", **options).passed


def test_pooled_wobble_of_release_0_2_becomes_a_mean_over_subjects():
    text = "subject,observed,predicted\nA,100,90\nA,100,94\nA,100,98\nB,100,70\nB,100,68\n"
    analyze(text, metric="wobble", output="new.json")
    stored = json.loads(Path("new.json").read_text())
    del stored["counts"]["unscored"]
    stored["tables"]["overall"][0]["wobble"] = 8
    baseline = write_file(json.dumps(stored), "old.json")
    result = analyze(text, baseline=baseline, require="record.wobble == baseline")
    assert get_column(result, "gates", "limit") == approx([(3 * 4 + 2 * 1) / 5])
