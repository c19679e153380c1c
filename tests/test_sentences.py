"""Summary sentences make only the claims that the data support."""

import numpy as np
import polars as pl
import pytest
from conftest import analyze, render_report
from markdown_report import parse_table_rows


def simulate_study(seed=1, model_count=1, subject_count=20, **columns):
    """Return 5 records per subject with N(0, 1) errors; `columns` adds or replaces columns."""
    rng = np.random.default_rng(seed)
    observed = rng.uniform(10, 50, subject_count * 5)
    data = {"subject": np.arange(len(observed)) // 5, "observed": observed}
    data |= {f"m{n}": observed + rng.normal(size=len(observed)) for n in range(model_count)}
    return pl.DataFrame(data).with_columns(**columns)


def test_bias_claim_requires_interval_excluding_zero():
    assert "not significantly too high or too low" in repr(
        analyze(simulate_study(), predicted="m0", confidence=95)
    )
    biased = simulate_study(m0=pl.col("m0") + 2)
    assert "are on average too high (" in repr(analyze(biased, predicted="m0", confidence=95))
    assert "In this sample, predictions are on average too high by" in repr(
        analyze(biased, predicted="m0")
    )


@pytest.mark.parametrize("sign", ["observed-minus-predicted", "predicted-minus-observed"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "too low by 4.50 mg/L"),
        ({"primary": "mape"}, "too high by 45.0%"),
        ({"primary": "mdape"}, "typically too high by 45.0%"),
        ({"primary": "aafe"}, "too high (AFE 1.34-fold)"),
        ({"scale": "ln"}, "1.34 times the observations"),
        ({"scale": "log10"}, "1.34 times the observations"),
    ],
)
def test_bias_direction_uses_basis_of_primary_metric(options, expected, sign):
    assert expected in repr(analyze("observed,predicted\n1,2\n100,90\n", sign=sign, **options))


def test_largest_errors_use_basis_of_primary_metric():
    text = "observed,predicted\n1,2\n100,90\n10,3\n"
    for primary, expected in (("rmse", [2, 3, 1]), ("mape", [1, 3, 2]), ("aafe", [3, 1, 2])):
        assert analyze(text, primary=primary).tables["largest"]["record"].to_list() == expected


@pytest.mark.parametrize("confidence", [None, 95])
def test_worst_range_is_named_only_if_clearly_worse(confidence):
    options = {"predicted": "m0", "confidence": confidence, "cuts": [20, 30, 40]}
    assert "Across the 4 ranges of the observed value, the RMSE varies from" in repr(
        analyze(simulate_study(), **options)
    )
    worse = simulate_study(m0=pl.col("m0") + 6 * (pl.col("observed") >= 40))
    assert "the RMSE is largest in the range '40 or more'" in repr(analyze(worse, **options))


def test_equivalent_models_have_no_significant_lead():
    options = {"predicted": [f"m{n}" for n in range(11)], "confidence": 95, "quantiles": 1}
    summaries = [
        repr(analyze(simulate_study(seed, model_count=11), **options)) for seed in range(12)
    ]
    assert all("is not statistically significant" in summary for summary in summaries)


def test_significance_is_adjusted_for_multiple_comparisons():
    data = simulate_study(model_count=2, m1=pl.col("m1") + 1.1)
    paired = analyze(data, predicted=["m0", "m1"], confidence=95)
    assert "'m0' ranks first of 2 models" in repr(paired) and "significantly better" in repr(paired)
    assert "better" not in repr(analyze(data, predicted=["m0", "m1"]))
    inferior_models = {f"inferior{n}": pl.col("m0") + 9 + n for n in range(40)}
    many_models = analyze(
        data.with_columns(**inferior_models),
        predicted=["m0", "m1", *inferior_models],
        confidence=95,
    )
    assert "lead over 'm1'" in repr(many_models) and len(repr(many_models)) < 700


def test_models_differing_by_rounding_noise_are_tied():
    frame = pl.DataFrame({"subject": list("abc")}).with_columns(observed=1.1, low=1.0, high=1.2)
    result = analyze(frame, predicted=["low", "high"], confidence=95)
    assert "'low' and 'high' tie for first" in repr(result).replace(
        "'high' and 'low'", "'low' and 'high'"
    )
    assert result.tables["ranking"]["rank"].to_list() == [1, 1]


def test_summary_names_leader_under_other_weighting():
    text = "subject,observed,a,b\n" + "A,5,5,4\n" * 9 + "B,5,2.5,5\n"
    assert "By equal-subject RMSE, 'b' ranks ahead of 'a'" in repr(
        analyze(text, predicted=["a", "b"])
    )


def test_weightings_finding_explains_rmse_difference():
    rows = "A,1,1\n" * 4 + "B,1,1\n" * 2 + "C,11,1\nC,1,11\nC,11,1\n"
    result = analyze(f"subject,observed,predicted\n{rows}")
    (message,) = (f.message for f in result.findings if f.code == "weightings_differ")
    assert "averaging roots" in message


def test_scale_mismatch_is_reported_once_for_all_models():
    result = analyze("observed,a,b,c\n1,900,950,990\n", predicted=["a", "b", "c"])
    assert [finding.code for finding in result.findings].count("scale_mismatch") == 1


def test_doses_are_not_reported_as_excluded():
    text = "MDV,arm,DV,PRED\n1,a,0,1\n0,b,3,1\n0,a,3,1\n0,a,,1\n"
    summary = render_report(analyze(text, observed="DV", predicted="PRED", where="arm == a"))
    assert "4 rows read = 1 used + 2 excluded + 1 non-observation row." in summary
    assert "1 non-observation row (such as doses)." in summary
    assert "2 rows were excluded: 1 by --where and 1 for a missing observation." in summary


def test_mean_of_subject_medians_is_labelled():
    result = analyze(simulate_study(), predicted="m0", primary="subject.mdape")
    assert "mean per-subject MdAPE" in repr(result)
    assert "‡ Computed within each subject, and then averaged" in render_report(result)


def test_ratio_is_omitted_if_reference_metric_is_undefined():
    options = {"reference": "naive", "primary": "mape", "relative_to": "predicted"}
    summary = repr(analyze("observed,naive,m\n3,0,2\n", predicted=["naive", "m"], **options))
    assert "'m' ranks first" in summary and "times" not in summary


def test_ranking_is_qualified_if_leader_has_undefined_records():
    text = "observed,a,b\n1,1.1,1.01\n2,2.1,-50\n"
    assert "omits 1 record" in repr(analyze(text, predicted=["a", "b"], primary="aafe"))


def test_ranking_is_qualified_if_leader_has_undefined_subjects():
    rows = "A,1,1,1\nA,2,2,2\nA,3,3,4\nB,1,5,1\nB,2,5,3\nB,3,5,3\n"
    result = analyze(f"subject,observed,a,b\n{rows}", predicted=["a", "b"], primary="subject.rsq")
    assert "'a' ranks first" in repr(result) and "omits 1 subject" in repr(result)


def test_summary_names_all_tied_models():
    text = "observed,a,b,c,d\n10,11,9,11,15\n20,21,19,19,25\n"
    assert "'a', 'b' and 'c' tie for first" in repr(analyze(text, predicted=list("abcd")))
    text = "observed,a,b,c\n10,10.5,9,11\n20,20.5,19,19\n"
    assert "followed by 'b' and 'c' (1.00 mg/L)" in repr(analyze(text, predicted=list("abc")))


def test_direction_of_fold_errors_follows_sign_of_errors():
    result = analyze("observed,predicted\n-10,-20\n-20,-40\n", primary="aafe")
    assert "too low by 15.0 mg/L" in repr(result)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"primary": "aafe"}, "too high (AFE 1.004-fold)"), ({"scale": "ln"}, "1.004 times")],
)
def test_small_ratio_is_distinguished_from_one(options, expected):
    assert expected in repr(analyze("observed,predicted\n1000,1004\n2000,2008\n", **options))


def test_summary_claims_nothing_about_empty_or_small_ranges():
    text = "observed,predicted\n10,11\n11,12\n20,21\n21,22\n50,90\n"
    summary = repr(analyze(text, cuts=[15, 30, 100], min_records=2))
    assert "RMSE is 1.00 mg/L in each of the 2 ranges" in summary
    assert "that have a value from at least 2 records" in summary
    assert "range" not in repr(analyze(text, cuts=[15, 30, 100]))


def test_summary_names_worst_stratum_with_its_model():
    rows = "N,10,11,15\n" * 10 + "S,10,14,15\n" * 10 + "W,10,11,15\n" * 10
    summary = repr(analyze(f"site,observed,a,b\n{rows}", predicted=["a", "b"], by="site"))
    assert "levels of 'site', the RMSE of 'a' is largest for 'S' (4.00 mg/L, 10 records)" in summary


def test_median_primary_opens_with_varvel_summary():
    # Each subject has a constant percent error: 10, 20 and 60.
    rows = "A,1,100,90\nA,2,200,180\nB,1,100,80\nB,2,200,160\nC,1,100,40\nC,2,200,80\n"
    result = analyze(f"subject,t,observed,predicted\n{rows}", time="t", primary="median(mdape)")
    assert "The median per-subject MdAPE is 20.0%." in repr(result)
    first_screen = render_report(result).partition("## Findings")[0]
    assert parse_table_rows(first_screen) == [
        ["Metric", "Subjects", "Median", "Q1", "Q3"],
        ["MdPE (%)", "3", "20.0", "15.0", "40.0"],
        ["MdAPE (%)", "3", "20.0", "15.0", "40.0"],
        ["Wobble (%)", "3", "0", "0", "0"],
        ["Divergence (% per unit of 't')", "3", "0", "0", "0"],
    ]


def test_direction_uses_bias_if_a_prediction_makes_fold_error_undefined():
    # The AFE of 'a' is 1 without the last record, but its bias is 301 / 3.
    text = "observed,a,b\n10,10,11\n20,20,21\n300,-1,310\n"
    summary = repr(analyze(text, predicted=["a", "b"], primary="aafe"))
    assert "the predictions of 'a' are on average too low by 100 mg/L" in summary
