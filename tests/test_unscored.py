"""The counts of unscored observations and of censored records, in every layout."""

import math

import polars as pl
import pytest
from conftest import analyze, get_column, get_exclusion_counts, write_file

# The largest scored absolute error is 1 for 'a' and 2 for 'b'.
SCORED = "subject,k,w,observed,a,b\nS,1,1,10,11,12\nS,2,2,20,20,19\n"


def analyze_layout(layout, text, **options):
    """Analyze the wide table `text` as it is, with a file per model, or with a row per model."""
    wide = pl.read_csv(text.encode(), infer_schema=False)
    options |= {"key": "k", "allow": "totals"}
    if layout == "wide":
        return analyze(wide, predicted=["a", "b"], **options)
    if layout == "joined":
        frames = {model: wide.select("k", predicted=model) for model in "ab"}
        return analyze(wide.drop("a", "b"), predictions=frames, **options)
    index = wide.drop("a", "b").columns
    long = wide.unpivot(["a", "b"], index=index, variable_name="m", value_name="predicted")
    return analyze(long, model_column="m", **options)


def get_unscored(result, outcome_index=0):
    return {
        count.reason: (count.observation_count, dict(count.counts_by_model))
        for count in result.outcomes[outcome_index].record_counts.unscored
    }


every_layout = pytest.mark.parametrize("layout", ["wide", "joined", "long"])


@every_layout
@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ("S,3,1,30,,inf", {}, {"unpredicted": (1, {"a": 1, "b": 1})}),
        ("S,3,1,30,0,30", {"scale": "ln"}, {"unpredicted": (1, {"a": 1})}),
        ("S,3,1,,,30", {}, {}),
        ("S,3,0,30,,<5", {"weight": "w"}, {}),
        ("S,3,1,30,30,", {"reference": "b"}, {"missing_reference": (1, {"b": 1})}),
        (
            "S,3,1,30,,",
            {"reference": "b"},
            {"unpredicted": (1, {"a": 1}), "missing_reference": (0, {"b": 1})},
        ),
        ("S,3,1,300,<40,300", {}, {"censored_prediction": (1, {"a": 1})}),
        ("S,3,1,35,<40,36", {}, {}),
        ("S,3,1,35,<40,500", {}, {"censored_prediction": (1, {"b": 1})}),
        ("S,3,1,35,<40,", {}, {"unpredicted": (1, {"b": 1})}),
        ("S,3,1,11,BLQ,11", {}, {"censored_prediction": (1, {"a": 1})}),
        ("S,3,1,9,BLQ,9", {}, {}),
        ("S,3,1,9,BLQ,9", {"lloq": 5}, {"censored_prediction": (1, {"a": 1})}),
        ("S,3,1,<5,>40,<5", {}, {"censored_prediction": (1, {"a": 1})}),
        ("S,3,1,<5,6.5,6.5", {}, {"censored_observation": (1, {"a": 1})}),
        ("S,3,1,<5,6,-100", {}, {}),
        ("S,3,1,<5,6,6", {"lloq": 2}, {"censored_observation": (1, {"a": 1, "b": 1})}),
        ("S,3,1,>50,60,47", {"lloq": 2}, {"censored_observation": (1, {"b": 1})}),
        ("S,3,1,BLQ,11,12.5", {}, {"censored_observation": (1, {"b": 1})}),
        ("S,3,1,<5,4,", {}, {"censored_observation": (1, {"b": 1})}),
        ("S,3,1,<5,4,90", {"reference": "b"}, {}),
        ("S,3,1,<5,0,5.9", {"scale": "ln"}, {}),
        ("S,3,1,<5,0,6.1", {"scale": "ln"}, {"censored_observation": (1, {"b": 1})}),
        ("S,3,1,1,90,", {"censored": "observed < 2"}, {}),
        (",3,1,30,30,30", {}, {"missing_subject": (1, {})}),
        (",3,1,30,,<5", {}, {"missing_subject": (1, {})}),
        (",3,1,,30,30", {}, {}),
    ],
)
def test_unscored_reasons(layout, row, options, expected):
    assert get_unscored(analyze_layout(layout, f"{SCORED}{row}\n", **options)) == expected


@every_layout
def test_unscored_weights(layout):
    result = analyze_layout(layout, f"{SCORED}S,3,5,30,,1\n,4,7,30,1,1\nS,5,,9,<1,9\n", weight="w")
    counts = result.outcomes[0].record_counts
    weights = [count.weight for count in counts.unscored]
    assert weights == pytest.approx([5, math.nan, 7], nan_ok=True)
    assert counts.usable_count == 5
    assert math.isnan(counts.usable_weight)
    result = analyze_layout(layout, f"{SCORED}S,3,5,30,,1\n", weight="w")
    assert result.outcomes[0].record_counts.usable_weight == 3 + 5


@every_layout
def test_missing_outcome_counts_in_each_outcome(layout):
    text = "kind,k,observed,a,b\nx,1,3,1,2\ny,2,5,1,2\n,3,5,,\n,4,,1,1\n"
    result = analyze_layout(layout, text, outcome="kind")
    assert get_unscored(result, 0) == get_unscored(result, 1) == {"missing_outcome": (1, {})}


@every_layout
def test_empty_model_column_leaves_its_outcome_unpredicted(layout):
    text = "kind,k,observed,a,b\nx,1,3,1,2\ny,2,5,1,\ny,3,6,,\n"
    result = analyze_layout(layout, text, outcome="kind")
    assert get_unscored(result, 1) == {"unpredicted": (2, {"a": 1, "b": 2})}
    assert result.outcomes[1].record_counts.usable_count == 2


@every_layout
def test_censoring_table(layout, set_limits):
    set_limits(BATCH_ROWS=2)
    rows = "S,3,1,1,4,8\nS,4,1,30,<7,30\nS,5,1,6,<7,6\nS,6,1,6,4.5,6\n"
    result = analyze_layout(layout, SCORED + rows, lloq=5)
    assert result.tables["censoring"].rows() == [("a", 0, 2, 2, 23), ("b", 1, 0, 0, 3)]


@pytest.mark.parametrize(
    ("flag", "row", "implied_error"),
    [
        ("CENS", "1,4,9", 5),
        ("CENS", "-1,50,42", 8),
        ("BLQ", "1,0,13", 3),
        ("F_FLAG", "1,4,9", None),
    ],
)
def test_flag_gives_limit_and_side(flag, row, implied_error):
    result = analyze(f"{flag},DV,predicted\n0,10,11\n0,20,20\n{row}\n", observed="DV")
    assert get_column(result, "censoring", "largest_implied_error") == [implied_error]
    assert result.counts["unscored"] == (implied_error is not None)


@pytest.mark.parametrize(("limit", "unscored_count"), [("<701", 0), ("<699", 1)])
def test_limit_of_prediction_is_converted(limit, unscored_count):
    result = analyze(f"observed,predicted\n1,1100\n0.7,{limit}\n", predicted_units="ng/mL")
    assert result.counts["unscored"] == unscored_count


def test_lloq_is_converted_to_input_scale():
    text = "observed,predicted\n1,1.1\n-3,2\n"
    result = analyze(text, input_scale="log10", scale="log10", lloq=0.1)
    assert get_column(result, "censoring", "largest_implied_error") == pytest.approx([3])


def test_censored_interval_limit_is_a_missing_prediction():
    text = "observed,predicted,lo,hi\n3,2,1,3\n9,2,<1,3\n"
    result = analyze(text, prediction_interval="lo,hi")
    assert get_unscored(result) == {"unpredicted": (1, {"predicted": 1})}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (",1,10,90", {"unpredicted": (1, {})}),
        (",2,10,90", {"unpredicted": (1, {"a": 1, "b": 1})}),
        (",2,10,", {}),
        ("a,,10,90", {"unpredicted": (1, {"b": 1})}),
    ],
)
def test_long_row_without_model_or_key(row, expected):
    text = f"m,k,observed,predicted\na,1,10,9\nb,1,10,11\n{row}\n"
    assert get_unscored(analyze(text, model_column="m", key="k")) == expected


@pytest.mark.parametrize(
    ("observed", "reason", "unscored_count"), [(0, "non_observation", 0), (7, "unmatched", 1)]
)
def test_dose_in_predictions_file_is_never_scored(observed, reason, unscored_count):
    path = write_file("k,MDV,predicted\n1,1,0\n2,0,13\n", "p.csv")
    result = analyze(f"k,observed\n1,{observed}\n2,10\n", key="k", predictions=path)
    assert get_exclusion_counts(result) == {reason: 1}
    assert (result.counts["unscored"], get_column(result, "overall", "mae")) == (
        unscored_count,
        [3],
    )
