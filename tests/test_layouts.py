"""Input layouts: multiple models and outcomes, weights, and composite subjects."""

import random
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from conftest import (
    analyze,
    get_column,
    get_error_message,
    get_exclusion_counts,
    get_finding_codes,
    get_overall_row,
    write_file,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from prederr.dataset import key_index

MODELS = ["a", "b", "c"]
value_strategy = st.integers(1, 60).map(float)
prediction_strategy = st.one_of(*[value_strategy] * 6, st.sampled_from([None, float("inf")]))
row_strategy = st.fixed_dictionaries(
    {
        "subject": st.sampled_from("STU"),
        "kind": st.sampled_from("xy"),
        "arm": st.sampled_from("pq"),
        "observed": st.one_of(*[value_strategy] * 6, st.none()),
        **dict.fromkeys(MODELS, prediction_strategy),
    }
)
# These give each outcome at least one usable record.
USABLE_ROWS = [
    {"subject": "S", "kind": kind, "arm": "p", "observed": 5.0} | dict.fromkeys(MODELS, 4.0)
    for kind in "xy"
]


@settings(max_examples=25)
@given(st.lists(row_strategy, max_size=14), st.booleans(), st.integers(0, 9))
def test_wide_joined_and_long_layouts_give_equal_results(drawn_rows, with_outcomes, seed):
    wide = pl.DataFrame(USABLE_ROWS + drawn_rows, infer_schema_length=None).with_row_index("k")
    shared = ["k", "subject", "kind", "arm", "observed"]
    long = wide.unpivot(MODELS, index=shared, variable_name="m", value_name="predicted")
    for model in MODELS:
        predictions = wide.select("subject", "k", predicted=model)
        predictions.sample(fraction=1, shuffle=True, seed=seed).write_csv(f"{model}.csv")
    options = {"key": "k", "by": "arm", "confidence": 90, "metric": "mdape", "reference": "b"}
    options |= {"allow": "totals", "outcome": "kind" if with_outcomes else None}
    options |= {"require": "record.mae <= reference"}

    expected = analyze(wide, predicted=MODELS, **options)
    joined_result = analyze(wide[shared], predictions=[f"{m}.csv" for m in MODELS], **options)
    long_result = analyze(long, model_column="m", **options)
    for result in (joined_result, long_result):
        for name in ("overall", "ranges", "strata", "ranking", "comparison", "spread", "gates"):
            assert_frame_equal(result.tables[name], expected.tables[name])
        assert result.counts["unpredicted"] == expected.counts["unpredicted"]
    assert (
        long_result.counts["excluded"]
        == 3 * expected.counts["excluded"]
        == long_result.excluded.height
    )


# Keys that differ in a few low or high bits are indexed exactly, and the others are hashed.
KEY_VALUES = st.sampled_from([0, 1, 2, 5, 6, 3 << 50, 1 << 52, 1 << 62, -(1 << 63), -1, -4])
KEY_ROWS = st.lists(KEY_VALUES, min_size=1, max_size=4).flatmap(
    lambda values: st.lists(st.tuples(st.integers(0, 2), st.sampled_from(values)), max_size=30)
)


@given(KEY_ROWS, KEY_ROWS)
def test_key_index_finds_first_equal_key(left_keys, right_keys):
    def build_columns(keys):
        subjects, values = np.array(keys, np.int64).reshape(-1, 2).T
        return [subjects.astype(np.int32), values], np.ones(len(keys), bool)

    right_keys = [*right_keys, *left_keys[::2]]
    with pytest.MonkeyPatch.context() as patch:
        # A 1-bit hash forces collisions.
        patch.setattr(key_index, "hash_columns", lambda columns: columns[0].astype(np.uint64) % 2)
        patch.setattr(key_index, "_CHUNK_ROWS", 4)
        patch.setattr(key_index, "_QUERY_BLOCK_ROWS", 10)
        index = key_index.KeyIndex(*build_columns(left_keys))
        matches = index.find_first_matches(*build_columns(right_keys)).tolist()
        duplicates, originals = index.find_duplicates()
    assert matches == [
        left_keys.index(key) if key in left_keys else key_index.NOT_FOUND for key in right_keys
    ]
    expected = [
        (row, left_keys.index(key))
        for row, key in enumerate(left_keys)
        if left_keys.index(key) < row
    ]
    assert list(zip(duplicates, originals, strict=True)) == expected


LONG = "m,k,observed,predicted\nb,1,10,9\na,1,10,7\na,2,20,21\nb,3,30,34\na,3,30,30\n"
LONG_OPTIONS = {"model_column": "m", "key": "k"}


def test_long_layout_counts_rows_and_scores_records(set_limits):
    set_limits(LONG_BATCH_CELLS=1)
    result = analyze(LONG, **LONG_OPTIONS)
    assert result.tables["overall"].select("model", "n", "mae").rows() == [
        ("b", 2, 2.5),
        ("a", 2, 1.5),
    ]
    assert result.excluded.select("record", "reason").rows() == [(3, "unmatched")]
    assert (result.counts["used"], result.counts["unpredicted"]) == (4, 1)
    assert result.outcomes[0].record_counts.missing_prediction_counts == {"b": 1, "a": 0}
    assert get_column(result, "largest", "record") == [4, 1, 2, 5]


@pytest.mark.parametrize(
    ("text", "options", "fragments"),
    [
        (LONG + "a,3,30,31\n", {}, ["line 7", "line 6", "m 'a', k '3'"]),
        (LONG + "b,2,21,20\n", {}, ["line 7", "21 here and 20"]),
        (LONG + "b,2,,20\n", {}, ["no value here and 20"]),
        (
            "m,k,w,observed,predicted\na,1,1,3,1\nb,1,2,3,1\n",
            {"weight": "w"},
            ["'w': 2 here and 1"],
        ),
        ("m,k,s,observed,predicted\na,1,x,3,1\nb,1,y,3,1\n", {"by": "s"}, ["differ in the 's'"]),
        ("m,k,observed,predicted\na,1,3,1\nb,2,3,1\n", {}, ["almost no keys in common", "--key"]),
        ("m,k,observed,predicted\na,1,3,1\nb,1,3,\n", {}, ["every model", "'b'"]),
        (LONG, {"by": "m"}, ["both --model-column and --by"]),
        (LONG, {"reference": "A"}, ["Did you mean 'a'"]),
    ],
)
def test_invalid_long_layout_raises(text, options, fragments):
    message = get_error_message(text, **LONG_OPTIONS, **options)
    assert [fragment for fragment in fragments if fragment not in message] == []


def test_missing_token_names_a_model_only_with_a_prediction():
    text = "m,k,observed,predicted\nnull,1,3,1\nlm,1,3,2\nNA,2,4,NA\n"
    result = analyze(text, **LONG_OPTIONS)
    assert get_column(result, "ranking", "model") == ["lm", "null"]
    assert get_exclusion_counts(result) == {"unmatched": 1}


def test_model_names_combine_file_and_column_names():
    data = "k,observed\n1,10\n"
    first_path, second_path = (
        write_file("k,p,q\n1,9,8\n", name) for name in ("one.csv", "x=1/two.csv")
    )

    def get_model_names(**options):
        return get_column(analyze(data, key="k", **options), "overall", "model")

    assert get_model_names(predictions=first_path, predicted="p") == ["p"]
    assert get_model_names(predictions=[first_path, second_path], predicted="p") == ["one", "two"]
    assert get_model_names(predictions={"final": first_path}, predicted=["p", "q"]) == [
        "final:p",
        "final:q",
    ]
    assert "Name each" in get_error_message(
        data, key="k", predictions=[second_path, write_file("k", "y/two.csv")]
    )


def write_run_file(name, shift, observed=(10, 21, 33, 17), subjects="AABB"):
    lines = (f"{s},{o},{o + shift}\n" for s, o in zip(subjects, observed, strict=True))
    return write_file("subject,observed,predicted\n" + "".join(lines), name)


def test_files_with_repeated_observations_raise():
    first = write_run_file("1.csv", 1)
    for second in (write_run_file("2.csv", 2), write_run_file("3.csv", 2, (17, 33, 21), "BBA")):
        assert "--predictions" in get_error_message([first, second])
        assert analyze([first, second], allow="repeats").counts["used"] > 4
    other_devices = write_run_file("4.csv", 2, subjects="CCDD")
    assert analyze([first, other_devices]).counts["used"] == 8


def test_folds_with_equal_counts_are_not_repeats():
    for fold in range(3):
        labels = random.Random(fold).sample([0, 1] * 20, 40)
        pl.DataFrame({"observed": labels}).with_columns(predicted=0.4).write_csv(f"{fold}.csv")
    assert analyze(["0.csv", "1.csv", "2.csv"]).counts["used"] == 120


@pytest.mark.parametrize("name", ["model", "Model", ".config", "model_id", "wflow_id"])
def test_long_layout_without_model_column_option_raises(name):
    text = LONG.replace("m,", f"{name},", 1)
    message = get_error_message(text, by=name)
    assert f"--model-column {name}" in message and "--allow repeats" in message
    assert analyze(text, allow="repeats").counts["used"] == 5


@pytest.mark.parametrize(("model_count", "rows_per_model"), [(2, 300), (5, 40), (60, 3), (30, 1)])
def test_model_column_without_repeated_observations_is_accepted(model_count, rows_per_model):
    rng = random.Random(model_count)
    cars = [
        (f"car {n}", rng.randint(25, 40), 30)
        for n in range(model_count)
        for _ in range(rows_per_model)
    ]
    data = pl.DataFrame(cars, ["model", "observed", "predicted"], orient="row")
    assert analyze(data).counts["used"] == model_count * rows_per_model


LAB_RESULTS = "test,observed,predicted\nNA,140,141\nNA,130,133\nK,4.0,4.1\nK,6.0,6.7\n,1,1\nX,0,0\n"


def test_each_outcome_has_its_own_options_and_gates():
    tables = {
        "NA": {"cuts": [135], "require": "record.mae <= 4"},
        "K": {"units": "mEq/L", "scale": "ln", "lloq": 5, "require": "record.mae <= 0.1"},
    }
    result = analyze(
        LAB_RESULTS, outcome="test", where="test != X", outcomes=tables, require="counts.used > 0"
    )
    assert get_column(result, "outcomes", "units") == ["mEq/L", "mg/L"]
    assert get_column(result, "ranges", "bias", outcome="NA") == [-3, -1]
    assert get_column(result, "overall", "bias", outcome="K") == pytest.approx([np.log(6 / 6.7)])
    # The row without an outcome fails the last gate of each outcome.
    assert get_column(result, "gates", "passed") == [True, False, False, True, True, False]
    assert result.excluded.select("outcome", "reason").rows() == [
        ("K", "censored"),
        (None, "missing_outcome"),
        (None, "filtered"),
    ]
    assert (result.counts["read"], result.counts["used"], result.passed) == (6, 3, False)


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ({"units": ["g", "Cl=g"]}, "no outcome 'Cl'"),
        ({"units": ["K=g", "X=g"]}, "'NA' has no units"),
        ({"outcomes": {"k": {"cuts": [1]}}}, "Did you mean 'K'"),
        ({"scale": "ln"}, "--where 'test != X'"),
    ],
)
def test_invalid_outcome_options_raise(options, fragments):
    assert fragments in get_error_message(LAB_RESULTS, outcome="test", **options)


def test_outcome_and_model_limits_raise(set_limits):
    set_limits(MAX_OUTCOMES=2)
    set_limits(MAX_MODELS=1)
    assert "limit is 2 outcomes" in get_error_message(LAB_RESULTS, outcome="test")
    assert "limit is 1" in get_error_message(LONG, **LONG_OPTIONS)


def test_outcome_scores_only_models_with_predictions():
    text = "kind,observed,a,b\nx,3,1,2\ny,5,1,\n"
    result = analyze(text, outcome="kind", predicted=["a", "b"], require="record.mae < 9")
    assert result.tables["overall"].select("outcome", "model").rows() == [
        ("x", "a"),
        ("x", "b"),
        ("y", "a"),
    ]
    assert not result.passed and {"missing_model", "failed_predictions"} <= get_finding_codes(
        result
    )
    assert "'b' predicts no" in get_error_message(
        text, outcome="kind", predicted=["a", "b"], where="kind == y"
    )


def test_multiple_observed_columns_exclude_records_independently():
    data = "k,sys,dia\n1,120,80\n2,130,\n"
    predictions_path = write_file("k,s,d\n2,126,70\n1,118,81\n", "p.csv")
    options = {"observed": ["sys", "dia"], "predicted": ["s", "d"], "key": "k"}
    result = analyze(data, predictions=predictions_path, **options)
    overall = result.tables["overall"].select("outcome", "model", "n", "bias").rows()
    assert overall == [("sys", "s", 2, 3), ("dia", "d", 1, -1)]
    assert (result.counts["read"], result.counts["excluded"]) == (4, 1)


def test_prediction_row_cannot_match_two_outcomes():
    data = "kind,k,observed\nx,1,3\ny,1,50\n"
    options = {"outcome": "kind", "key": "k"}
    assert "has the outcome" in get_error_message(
        data, predictions=write_file("k,predicted\n1,2\n", "p.csv"), **options
    )
    predictions_path = write_file("kind,k,predicted\ny,1,40\nx,1,2\n", "p.csv")
    assert get_column(
        analyze(data, predictions=predictions_path, **options), "overall", "bias"
    ) == [1, 10]


def test_composite_subjects_with_equal_joined_names_stay_distinct():
    text = "a,b,observed,predicted\nA,7,3,1\nB,7,4,1\nx/1,2,5,1\nx,1/2,6,1\nA,,7,1\n"
    result = analyze(text, subject=["a", "b"])
    assert set(get_column(result, "subjects", "subject")) == {
        "A/7",
        "B/7",
        '"x/1"/"2"',
        '"x"/"1/2"',
    }
    assert get_exclusion_counts(result) == {"missing_subject": 1}


@pytest.mark.parametrize("weight", ["-1", "", "inf"])
def test_invalid_weight_raises_only_for_used_record(weight):
    text = f"w,observed,predicted\n1,3,1\n0,9,\n{weight},{{}},1\n"
    assert "line 4, column 'w'" in get_error_message(text.format(5), weight="w")
    result = analyze(text.format(""), weight="w")
    assert get_exclusion_counts(result) == {"zero_weight": 1, "missing_observed": 1}
    assert result.counts["unpredicted"] == 0


def test_unused_weight_column_gives_finding():
    text = "sample_weight,observed,predicted\n1,3,1\n3,7,1\n"
    assert "weights_ignored" in get_finding_codes(analyze(text))
    result = analyze(text, weight="sample_weight")
    assert get_overall_row(result)["bias"] == 5 and "weights_ignored" not in get_finding_codes(
        result
    )
    assert "weighted by sample_weight" in repr(result)


def test_crossed_strata_list_only_observed_combinations():
    text = "site,age,a:b,observed,predicted\nN,10,u,3,1\nN,30,u,5,1\nS,2,v,9,1\nS,,v,,1\n"
    result = analyze(text, by=["site:age=18", "a:b"])
    assert result.tables["strata"].select("by", "level", "n").rows() == [
        ("site:age", "N:below 18", 1),
        ("site:age", "N:18 or more", 1),
        ("site:age", "S:below 18", 1),
        ("site:age", "S:(no value)", 0),
        ("a:b", "u", 2),
        ("a:b", "v", 1),
    ]


def test_prediction_interval_limits_are_validated_and_converted():
    text = "observed,predicted,lo,hi\n3,2,1,3\n9,2,1,3\n5,2,{},3\n"
    result = analyze(text.format(""), prediction_interval="lo,hi")
    assert (get_overall_row(result)["coverage"], result.counts["unpredicted"]) == (50, 1)
    assert "line 4, column 'lo'" in get_error_message(text.format(4), prediction_interval="lo,hi")
    converted = analyze(text.format(1), prediction_interval="lo,hi", predicted_units="g/L")
    assert get_overall_row(converted)["width"] == 2000
    two_models = "observed,a,b,lo,hi\n3,2,2,1,3\n"
    assert "{model}" in get_error_message(
        two_models, predicted=["a", "b"], prediction_interval="lo,hi"
    )


@pytest.mark.parametrize("lines", [*permutations(["a,1,3,1", "b,1,3,2", "NA,1,3,NA"])])
def test_long_layout_is_independent_of_row_order(lines):
    result = analyze("\n".join(["m,k,observed,predicted", *lines]), **LONG_OPTIONS)
    assert (result.counts["used"], result.counts["unpredicted"]) == (2, 0)


@pytest.mark.parametrize(("last_line", "passed"), [("", True), ("y,b,1,5,NaN\n", False)])
def test_missing_models_allowance_does_not_cover_empty_predictions(last_line, passed):
    text = f"kind,m,k,observed,predicted\nx,a,1,3,1\nx,b,1,3,2\ny,a,1,5,4\n{last_line}"
    options = LONG_OPTIONS | {"allow": "missing-models"}
    assert analyze(text, outcome="kind", require="record.mae < 9", **options).passed == passed


def test_outcome_with_options_can_be_filtered_out():
    result = analyze(LAB_RESULTS, outcome="test", where="test == K", units=["K=g", "NA=kg"])
    assert get_column(result, "outcomes", "units") == ["g"]


@pytest.mark.parametrize(
    "groups", [{"a": (0, 1), "b": (0, 2)}, {"a": (0, 1), "b": (0, 1), "c": (50, 1), "d": (50, 1)}]
)
def test_unbalanced_or_pairwise_repeats_raise(groups):
    lines = [
        f"{model},{first + n},{horizon}"
        for model, (first, horizons) in groups.items()
        for n in range(1, 21)
        for horizon in range(horizons)
    ]
    assert "--model-column" in get_error_message("\n".join(["model,observed,predicted", *lines]))


def test_total_record_is_detected_after_reshape_and_join():
    pairs = [(10, 11), (21, 22), (33, 31), (47, 45), (111, 109)]
    lines = [f"{m},{k},{o},{p}" for k, (o, p) in enumerate(pairs) for m in "ab"]
    assert "line 10: This record holds the sums" in get_error_message(
        "\n".join(["m,k,observed,predicted", *lines]), **LONG_OPTIONS
    )
    data = pl.DataFrame(pairs, ["observed", "predicted"], orient="row").with_row_index("k")
    data.drop("observed").write_csv("p.csv")
    options = {"predictions": "p.csv", "key": "k"}
    assert "--allow totals" in get_error_message(data.drop("predicted"), **options)
    assert analyze(data.drop("predicted"), allow="totals", **options).counts["used"] == 5


def test_censored_prediction_of_later_model_excludes_the_record():
    text = "model,t,observed,predicted\na,1,10,11\na,2,30,35\nb,1,10,12\nb,2,30,<40\n"
    result = analyze(text, model_column="model", key="t")
    assert get_exclusion_counts(result) == {"censored": 2}
    assert get_column(result, "overall", "mae") == [1, 2]
