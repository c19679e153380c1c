"""Properties that every metric must have, and identities between the tables."""

import random
from dataclasses import replace
from fractions import Fraction
from math import log, sqrt
from unittest.mock import Mock

import numpy as np
import oracle
import polars as pl
import pytest
from conftest import analyze, get_column, get_error_message, get_finding_codes, get_overall_row
from hypothesis import given
from hypothesis import strategies as st
from oracle import Record
from pytest import approx

from prederr.config.loader import load_options
from prederr.pipeline import run_pipeline
from prederr.stats import scoring
from prederr.stats.agreement_metrics import AGREEMENT_METRICS
from prederr.stats.metrics import METRICS

tenths = st.integers(-50, 400).map(lambda n: n / 10)
studies = st.lists(st.tuples(st.sampled_from("ABCDE"), tenths, tenths), min_size=1, max_size=25)
_rng = random.Random(5)
STUDY = [(s, _rng.randint(50, 300) / 10, _rng.randint(50, 300) / 10) for s in "AABBBCDDDDEE"]
SIGNED = ("bias", "mde", "mpe", "mdpe", "pbias", "loa_lower", "loa_upper")
IN_UNITS = ("bias", "mae", "rmse", "sd", "mde", "mdae", "iqr", "intercept", "width")
IN_UNITS += ("loa_lower", "loa_upper")
SHIFT_INVARIANT = ("bias", "rmse", "sd", "iqr", "r2", "slope", "rsq", "ccc", "loa_upper", "width")


def make_frame(rows):
    return pl.DataFrame(rows, ["subject", "observed", "predicted"], orient="row")


def make_records(rows, factor=1, shift=0):
    """Return oracle records for `rows` × `factor` + `shift`, with times and intervals of ±4."""
    return [
        Record(
            subject,
            observed * factor + shift,
            predicted * factor + shift,
            time=time,
            low=(predicted - 4) * factor + shift,
            high=(predicted + 4) * factor + shift,
            history=tuple(value * factor + shift for value in (10, 14, ord(subject))),
        )
        for time, (subject, observed, predicted) in enumerate(rows)
    ]


def analyze_records(records, name, **options):
    data = pl.DataFrame([vars(record) for record in records], infer_schema_length=None)
    data = data.drop("history")
    if name in ("mase", "rmsse"):
        histories = {record.subject: record.history for record in records}
        rows = [
            (subject, time, value)
            for subject, values in histories.items()
            for time, value in enumerate(values, -len(values))
        ]
        options["history"] = pl.DataFrame(rows, ["subject", "time", "observed"], orient="row")
    return analyze(data, metric=name, time="time", prediction_interval="low,high", **options)


def test_the_oracle_defines_every_metric():
    # test_agreement.py has the reference implementations of AGREEMENT_METRICS.
    assert {m.name for m in METRICS if m not in AGREEMENT_METRICS} <= set(oracle.NAMES)


@pytest.mark.parametrize("name", oracle.NAMES)
class TestEveryMetric:
    def test_reversed_sign(self, name):
        mirrored_name = {"loa_lower": "loa_upper", "loa_upper": "loa_lower"}.get(name, name)
        result = analyze_records(make_records(STUDY), name, sign="predicted-minus-observed")
        factor = -1 if name in SIGNED else 1
        assert get_overall_row(result)[name] == approx(
            factor * oracle.compute_metric(mirrored_name, make_records(STUDY))
        )

    def test_change_of_units(self, name):
        if "guest" in name:
            pytest.skip("Guest's limits are for ratios, which have no units")
        scaled_name = name.replace("within_3", "within_3000")
        factor = 1000 if name in IN_UNITS else 1
        result = analyze_records(make_records(STUDY, factor=1000), scaled_name)
        assert get_overall_row(result)[scaled_name] == approx(
            factor * oracle.compute_metric(name, make_records(STUDY))
        )

    def test_interval_contains_estimate(self, name):
        row = get_overall_row(analyze_records(make_records(STUDY), name, confidence=90))
        assert row[f"{name}_low"] <= row[name] <= row[f"{name}_high"]
        assert row[f"{name}_low"] < row[f"{name}_high"] or name == "width"

    @pytest.mark.parametrize(
        "rows",
        [
            [("A", 12.0, 10.0)],
            [("A", 0.0, 1.0), ("B", 0.0, 0.0)],
            [("A", -1.0, 2.0), ("A", 1.0, 0.0)],
        ],
        ids=["one record", "zeros", "opposite signs"],
    )
    def test_undefined_input(self, name, rows):
        result = analyze_records(make_records(rows), name, confidence=95)
        for weighting in ("record", "subject"):
            expected = oracle.compute_metric(name, make_records(rows), weighting)
            assert get_overall_row(result, weighting)[name] == approx(expected)


@pytest.mark.parametrize("name", SHIFT_INVARIANT)
def test_precision_is_kept_under_large_offset(name):
    integer_rows = [
        (subject, round(observed), round(predicted)) for subject, observed, predicted in STUDY
    ]
    result = analyze_records(make_records(integer_rows, shift=10**12), name)
    for weighting in ("record", "subject"):
        assert get_overall_row(result, weighting)[name] == approx(
            oracle.compute_metric(name, make_records(integer_rows), weighting)
        )


def test_divergence_over_dates_is_per_day():
    records = make_records(STUDY)
    dated = [replace(record, time=f"2026-01-{record.time + 1:02}") for record in records]
    expected = oracle.compute_metric("divergence", records)
    assert get_overall_row(analyze_records(dated, "divergence"))["divergence"] == approx(expected)


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("mard", "--metric mape"),
        ("GMFE", "--metric aafe"),
        ("rbias", "--metric mpe"),
        ("nse", "--metric r2"),
        ("arms", "--metric rmse"),
        ("p30", "--within 30%"),
        ("f20", "--within 20%"),
        ("divergence", "--time"),
        ("mase", "--history"),
        ("coverage", "--prediction-interval"),
    ],
)
def test_rejected_metric_error_names_the_flag(name, flag):
    assert flag in get_error_message("no-such-file.csv", metric=name)


@given(studies)
def test_pooling_identities(rows):
    result = analyze(make_frame(rows))
    overall = get_overall_row(result)
    for table in (result.tables["subjects"], result.tables["ranges"].filter(weighting="record")):
        proportion = table["n"] / len(rows)
        assert (proportion * table["bias"]).sum() == approx(overall["bias"], abs=1e-9)
        assert (proportion * table["mae"]).sum() == approx(overall["mae"])
        assert sqrt((proportion * table["rmse"] ** 2).sum()) == approx(overall["rmse"])


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.integers(1, 8))
def test_quantile_ranges_are_never_empty(values, range_count):
    ordered, edges = sorted(values), []
    for step in range(1, range_count):
        index, fraction = divmod(Fraction(step * (len(values) - 1), range_count), 1)
        edge = ordered[index] + (fraction and fraction * (ordered[index + 1] - ordered[index]))
        if any((edges[-1] if edges else -1) <= value < edge for value in values):
            edges.append(edge)
    result = analyze(
        pl.DataFrame({"observed": values}).with_columns(predicted=1), quantiles=range_count
    )
    assert get_column(result, "ranges", "upper")[:-1] == approx([float(edge) for edge in edges])
    assert min(get_column(result, "ranges", "n")) > 0
    assert ("ranges_merged" in get_finding_codes(result)) == (len(edges) < range_count - 1)


def test_subject_variances_are_accurate_under_different_offsets():
    rows = [
        (s, o + 10**12 * (s != "A"), p - 10**9)
        for s, o, p in [("A", 1, 2), ("A", 4, 2), ("B", 1, 2), ("B", 2, 2), ("B", 4, 3)]
    ]
    for row in analyze(make_frame(rows), metric=["r2", "sd"]).tables["subjects"].to_dicts():
        subject_records = oracle.group_by_subject(make_records(rows))[row["subject"]]
        assert (row["r2"], row["sd"]) == approx(
            (
                oracle.compute_metric("r2", subject_records),
                oracle.compute_metric("sd", subject_records),
            )
        )


def test_percent_metrics_stay_linear_on_a_log_scale():
    row = get_overall_row(
        analyze("observed,predicted\n10,8\n", scale="ln", metric=["mpe", "wape"], within=2)
    )
    assert (row["bias"], row["mpe"], row["wape"], row["within_2"]) == approx(
        (log(1.25), 20, 20, 100)
    )


def test_relative_to_predicted():
    result = analyze("observed,predicted\n10,8\n3,0\n", metric="mpe", relative_to="predicted")
    assert (get_overall_row(result)["mpe"], get_overall_row(result)["mpe_n"]) == (25, 1)
    assert "undefined_metric" in get_finding_codes(result)


def test_converted_value_on_cut_is_in_upper_range():
    result = analyze(f"observed,predicted\n{log(8)},1\n", input_scale="ln", cuts=[8], lloq=8)
    assert get_column(result, "ranges", "n") == [0, 1]


@pytest.mark.parametrize(
    ("row", "options", "expected_text"),
    [
        ("1e200,1", {}, "too large"),
        ("800,1", {"input_scale": "ln"}, "too large"),
        ("1e-200,1", {"metric": "rrmse"}, "too large"),
        ("3e-200,1e-200", {}, "too small"),
    ],
)
def test_overflow_and_underflow_are_rejected(row, options, expected_text):
    assert expected_text in get_error_message(f"observed,predicted\n{row}\n", **options)


def test_strata_levels_compare_as_numbers_and_sort_by_value():
    text = "dose,observed,predicted\n10,3,1\n2,4,1\n1.0E+01,5,1\nNA,6,1\n,8,1\n"
    table = analyze(text, by="dose").tables["strata"]
    assert table.select("level", "bias").rows() == [("2", 3), ("10", 3), (None, 6)]


def test_largest_errors_keep_their_record_numbers(set_limits):
    set_limits(BATCH_ROWS=7)
    observed = [None if i % 3 == 0 else float(i % 11) for i in range(60)]
    result = analyze(pl.DataFrame({"observed": observed}).with_columns(predicted=0))
    ranked = sorted((-o, i + 1) for i, o in enumerate(observed) if o is not None)
    assert get_column(result, "largest", "record") == [number for _, number in ranked[:10]]


def test_unit_conversion_adds_no_rounding_error():
    frame = pl.DataFrame({"observed": [0.7, 1.1, 0.009], "predicted": [700, 1100, 9]})
    assert get_overall_row(analyze(frame, predicted_units="ng/mL"))["mae"] == 0
    assert (
        get_overall_row(analyze("observed,predicted\n0,32\n", units="°C", predicted_units="°F"))[
            "mae"
        ]
        == 0
    )


@pytest.mark.parametrize("cuts", [[5, 10], list(range(1, 20))], ids=["few", "many"])
def test_value_on_cut_is_in_upper_range_unless_cut_is_inclusive(cuts):
    data = pl.DataFrame({"observed": cuts}).with_columns(predicted=0)
    assert get_column(analyze(data, cuts=cuts), "ranges", "n") == [0] + [1] * len(cuts)
    inclusive_cuts = [f"<={cut}" for cut in cuts]
    assert get_column(analyze(data, cuts=inclusive_cuts), "ranges", "n") == [1] * len(cuts) + [0]


def test_converted_prediction_on_cut_is_in_upper_range():
    options = {"predicted_units": "g/L", "range_by": "predicted", "cuts": [1005]}
    assert 1.005 * 1000 < 1005
    assert get_column(analyze("observed,predicted\n1000,1.005\n", **options), "ranges", "n") == [
        0,
        1,
    ]


def test_largest_errors_in_first_batches_are_kept(set_limits):
    set_limits(BATCH_ROWS=1)
    data = pl.DataFrame({"observed": range(30, 0, -1)}).with_columns(predicted=0)
    assert get_column(analyze(data), "largest", "record") == list(range(1, 11))


def test_a_tolerance_of_one_fold_counts_exact_predictions():
    assert (
        get_overall_row(analyze("observed,predicted\n3,3\n3,4\n", within="1x"))["within_1x"] == 50
    )


def test_records_taken_from_spill_file_are_copies(set_limits):
    set_limits(STORE_MEMORY_BYTES=0)
    data = pl.DataFrame({"observed": [3, None, 5, 9]}).with_columns(predicted=1)
    with load_options({"units": "g"}) as options:
        (dataset,) = run_pipeline(options, {"data frame": data}, lambda _: None)[1].outcome_datasets
    (taken,) = dataset.store.map_batches(lambda batch: batch.take_records(np.array([1, 2])))
    assert taken.get_row_numbers().tolist() == [3, 4]
    assert all(column.base is None for column in (taken.observed, *taken.predicted))


def make_shuffled_study():
    """Return 300 records of 3 models, whose subjects and sites occur in random order."""
    rng = np.random.default_rng(3)
    observed = rng.uniform(1, 40, 300)
    return pl.DataFrame(
        {"subject": rng.integers(0, 40, 300), "site": rng.integers(0, 5, 300), "observed": observed}
        | {model: observed + rng.normal(size=300) for model in "abc"}
    )


@pytest.mark.parametrize(
    ("options", "expected_count"),
    [({"cuts": [20]}, 0), ({}, 1), ({"cuts": [20], "metric": ["mde", "mdape", "iqr"]}, 1)],
    ids=["cuts", "quantile ranges", "order statistics"],
)
def test_one_scan_at_most_serves_all_models(monkeypatch, options, expected_count):
    scan_store = Mock(wraps=scoring._scan_store)
    monkeypatch.setattr(scoring, "_scan_store", scan_store)
    analyze(make_shuffled_study(), predicted=list("abc"), by="site", confidence=95, **options)
    assert scan_store.call_count == expected_count


def test_sums_by_code_and_by_index_are_bit_identical(set_limits):
    options = {"predicted": list("abc"), "by": "site", "cuts": [20], "metric": ["sd", "ccc"]}
    set_limits(BATCH_ROWS=17)
    first_pass_tables = analyze(make_shuffled_study(), **options).tables
    set_limits(STORE_MEMORY_BYTES=0)
    scanned_tables = analyze(make_shuffled_study(), **options).tables
    for name in ("overall", "subjects", "ranges", "strata"):
        assert first_pass_tables[name].equals(scanned_tables[name])


def test_bias_that_is_rounding_noise_is_zero():
    assert (0.3 - 0.2) + (0.1 - 0.2) != 0
    result = analyze("subject,observed,predicted\nA,0.3,0.2\nA,0.1,0.2\n")
    assert get_column(result, "overall", "bias") == [0, 0]
    assert get_column(result, "subjects", "bias") == [0]


def test_worst_group_is_found_for_ranges_and_each_stratum_column():
    text = "subject,site,observed,predicted\nA,N,10,9\nB,S,10,6\nA,N,30,29\nC,S,30,25\n"
    (outcome,) = analyze(text, cuts=[20], by="site", primary="mae", min_records=2).outcomes
    groups = [(g.by, g.level, g.value, g.is_outlier) for g in outcome.worst_groups]
    assert groups == [(None, "20 or more", 3, False), ("site", "S", 4.5, True)]


def test_worst_group_skips_empty_and_small_groups():
    text = "observed,predicted\n10,9\n11,10\n30,27\n31,28\n50,0\n"
    (outcome,) = analyze(text, cuts=[20, 40, 60], primary="mae", min_records=2).outcomes
    (worst,) = outcome.worst_groups
    assert (worst.group_index, worst.min_value, worst.max_value) == (1, 1, 3)
    assert (worst.compared_group_count, worst.skipped_group_count) == (2, 2)
    assert not analyze(text, cuts=[20, 40, 60], min_records=3).outcomes[0].worst_groups


@pytest.mark.parametrize("name", ["r2", "rsq", "ccc", "kge", "slope", "intercept"])
def test_ranges_are_not_compared_by_metric_that_depends_on_spread(name):
    (outcome,) = analyze(make_shuffled_study(), predicted="a", by="site", primary=name).outcomes
    assert [group.by for group in outcome.worst_groups] == ["site"]


def test_undefined_subjects_are_counted_only_if_they_have_enough_records():
    rows = [("A", 1, 1), ("A", 2, 3), ("constant", 5, 4), ("constant", 5, 6), ("single", 7, 8)]
    (outcome,) = analyze(make_frame(rows), metric=["r2", "rsq", "slope"]).outcomes
    estimates = outcome.estimates.filter(pl.col("undefined_subject_count") > 0, scope="overall")
    assert estimates.select("weighting", "metric", "undefined_subject_count").rows() == [
        ("subject", "r2", 1),
        ("subject", "rsq", 1),
    ]


def test_wobble_and_divergence_are_pooled_only_without_subjects():
    # The percent errors are 10, 20, 30 in A, and 50, 50 in B.
    frame = make_frame([("A", 100, 90), ("A", 100, 80), ("A", 100, 70), *[("B", 100, 50)] * 2])
    frame = frame.with_columns(t=pl.Series([1, 2, 3, 4, 5]))
    options = {"metric": "wobble,divergence", "time": "t", "confidence": 90}
    within = get_overall_row(analyze(frame, **options))
    assert (within["wobble"], within["divergence"]) == approx((3 / 5 * 10, 3 / 5 * 10))
    pooled = get_overall_row(analyze(frame.drop("subject"), **options))
    assert (pooled["wobble"], pooled["divergence"]) == approx((20, 11))


def test_relative_to_mean():
    result = analyze("observed,predicted\n12,8\n3,-3\n", metric="mpe", relative_to="mean")
    assert (get_overall_row(result)["mpe"], get_overall_row(result)["mpe_n"]) == (40, 1)


@pytest.mark.parametrize(("sign", "expected_name"), [(1, "afe"), (-1, "bias")])
def test_direction_of_fold_errors_is_bias_for_negative_observations(sign, expected_name):
    frame = pl.DataFrame({"observed": [10 * sign, 20], "predicted": [20 * sign, 40]})
    assert analyze(frame, primary="aafe").outcomes[0].primary.direction.name == expected_name


@pytest.mark.parametrize(
    ("primary", "expected_text"),
    [
        ("median(mae)", "no subject column"),
        ("max(mae)", "median(METRIC)"),
        ("median()", "no metric"),
        ("median(subject.mae)", "median(METRIC)"),
        ("median(mea)", "no metric 'mea'"),
        ("subject.r2", "median(r2)"),
    ],
)
def test_invalid_primary_error_names_the_remedy(primary, expected_text):
    message = get_error_message("observed,predicted\n1,2\n", primary=primary)
    assert expected_text in message
