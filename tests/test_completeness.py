"""The completeness rule: hiding a failing model's errors never turns FAILED into PASSED."""

import random

import polars as pl
import pytest
from conftest import analyze, get_column, get_finding_codes, render_report, write_file

import prederr

RULES = [
    "record.mae <= 2",
    "subject.rmse <= 3",
    "abs(record.bias) <= 2",
    "record.mape <= 10",
    "record.aafe <= 1.1",
    "record.within_20pct >= 99",
    "record.rmse_high <= 5",
    "record.mae <= 2 in each range",
    "record.mae <= 2 in each stratum",
    "record.mae <= 2 in stratum site=N",
    "mae <= 2 in each subject",
    "max(mae) <= 2",
    "min(rsq) >= 0.9",
    "normal_within(bias, 5) >= 90",
    "gap(record.mae) <= 2 across site",
    "ratio(record.mae) <= 3 across ranges",
    "record.mae <= 3 * reference",
    "record.rmse <= 2 * baseline",
]
LAYOUTS = ["wide", "long", "files", "forecasts"]
IDENTIFIERS = ["outcome", "subject", "visit"]
SHARED_COLUMNS = [*IDENTIFIERS, "site", "w", "observed"]


def simulate_rows(generator, gross_error):
    """Return long-layout rows in which the model 'bad' has `gross_error` in three records."""
    rows = []
    for outcome in "xy":
        for subject in range(5):
            for visit in range(5):
                observed = round(20 + 15 * visit + generator.uniform(0, 9), 2)
                record = {"outcome": outcome, "subject": f"S{subject}", "visit": str(visit)}
                record |= {"site": "NS"[subject % 2], "w": 1 + visit, "observed": observed}
                for model in ("good", "bad"):
                    is_gross = (model, outcome, subject) == ("bad", "x", 0) and visit < 3
                    error = gross_error * is_gross + generator.choice([-1, 1])
                    predicted = f"{observed + error:.2f}"
                    rows.append(
                        record | {"model": model, "predicted": predicted, "hidden": is_gross}
                    )
    return rows


def hide_errors(rows, method):
    """Return `rows` with the gross errors hidden by `method`."""
    changes = {
        "blank": lambda row: {"predicted": None},
        "infinite": lambda row: {"predicted": "inf"},
        "censor above": lambda row: {"predicted": f">{row['observed'] + 50}"},
        "censor below": lambda row: {"predicted": "<1"},
        "censor without a limit": lambda row: {"predicted": "BLQ"},
        "negative": lambda row: {"predicted": "-200"},
        "no model": lambda row: {"model": None},
    }
    if method in changes:
        return [row | changes[method](row) if row["hidden"] else row for row in rows]
    action, column = method.split(" ", 1)
    columns = {"records": IDENTIFIERS, "subject": ["subject"], "outcome": ["outcome"]}
    columns = columns.get(column, IDENTIFIERS) if action != "unlabel" else IDENTIFIERS
    keys = {tuple(row[name] for name in columns) for row in rows if row["hidden"]}
    is_affected = [tuple(row[name] for name in columns) in keys for row in rows]
    pairs = list(zip(rows, is_affected, strict=True))
    if action == "unlabel":
        return [row | {column: None} if affected else row for row, affected in pairs]
    if action == "blank":
        return [
            row | {"predicted": None} if affected and row["model"] == "bad" else row
            for row, affected in pairs
        ]
    models = {"drop": ["bad"], "drop-reference": ["good"], "delete": ["good", "bad"]}[action]
    return [row for row, affected in pairs if not (affected and row["model"] in models)]


def analyze_layout(rows, layout, **options):
    """Write `rows` in `layout`, and analyse them."""
    frame = pl.DataFrame(rows, infer_schema_length=None).drop("hidden")
    options |= {"key": "visit", "outcome": "outcome", "by": "site", "cuts": [45], "confidence": 90}
    if layout == "long":
        return analyze(frame.write_csv(), model_column="model", **options)
    data = frame.select(SHARED_COLUMNS).unique(maintain_order=True)
    by_model = {model: frame.filter(model=model) for model in ("good", "bad")}
    if layout == "forecasts":
        options |= {"time": "visit", "origin": "origin"}
    if layout in ("files", "forecasts"):
        files = {
            model: write_file(
                rows.select(*IDENTIFIERS, "predicted", origin=-1).write_csv(), f"{model}.csv"
            )
            for model, rows in by_model.items()
        }
        return analyze(data.write_csv(), predictions=files, **options)
    for model, model_rows in by_model.items():
        predictions = model_rows.select(*SHARED_COLUMNS, pl.col("predicted").alias(model))
        data = data.join(
            predictions, SHARED_COLUMNS, "left", nulls_equal=True, maintain_order="left"
        )
    return analyze(data.write_csv(), predicted=["good", "bad"], **options)


METHODS = [
    *("blank", "infinite", "negative", "no model"),
    *("censor above", "censor below", "censor without a limit"),
    *("blank subject", "blank outcome", "drop records", "drop subject", "drop outcome"),
    *("unlabel subject", "unlabel outcome", "unlabel visit"),
]


@pytest.mark.parametrize("rule", RULES)
def test_hidden_errors_never_pass(rule):
    generator = random.Random(rule)
    options = {"require": rule}
    methods = METHODS
    if "reference" in rule or generator.random() < 0.5:
        options["reference"] = "good"
    if generator.random() < 0.5:
        options["weight"] = "w"
    if "reference" not in rule:
        methods = [*methods, "drop-reference records"]
    clean_rows = simulate_rows(random.Random(rule), 0)
    if "baseline" in rule:
        analyze_layout(clean_rows, "long", output="old.json", weight=options.get("weight"))
        options["baseline"] = "old.json"
        # Only a baseline can reveal records that were deleted for every model.
        methods = [*methods, "delete records", "delete subject", "delete outcome"]
    rows = simulate_rows(random.Random(rule), 200)
    assert analyze_layout(clean_rows, "wide", **options).passed
    assert not analyze_layout(rows, "wide", **options).passed

    for index, method in enumerate(methods, RULES.index(rule)):
        layout = LAYOUTS[index % len(LAYOUTS)]
        try:
            has_passed = analyze_layout(hide_errors(rows, method), layout, **options).passed
        except prederr.PrederrError:
            has_passed = False
        assert not has_passed, (method, layout, options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_complete_data_pass_in_every_layout(layout):
    assert analyze_layout(simulate_rows(random.Random(0), 0), layout, require=RULES[0]).passed


def format_with_missing(valid_count, *predictions):
    """Return a table of `valid_count` valid pairs, followed by these `predictions` of 20."""
    rows = [f"{n + 1},{n + 2}" for n in range(valid_count)] + [f"20,{p}" for p in predictions]
    return "observed,predicted\n" + "\n".join(rows)


@pytest.mark.parametrize(
    ("prediction", "options"), [("", {}), ("inf", {}), ("-3", {"scale": "ln"}), ("<5", {})]
)
def test_one_unscored_observation_fails_the_default_rule(prediction, options):
    result = analyze(format_with_missing(500, prediction), require="record.mae <= 2", **options)
    assert result.counts["unscored"] == 1
    failure = result.tables["gates"].filter(passed=False).row(0, named=True)
    assert (failure["rule"], failure["value"]) == ("counts.unscored <= 0", 1)
    assert "'counts.unscored <= 1'" in failure["note"]


def test_a_run_without_rules_has_no_default_rule():
    result = analyze(format_with_missing(8, ""))
    assert result.passed and result.tables["gates"].is_empty()
    assert "failed_predictions" in get_finding_codes(result)


@pytest.mark.parametrize("count", ["unscored", "unpredicted"])
@pytest.mark.parametrize(
    ("threshold", "passed"), [("2", True), ("1", False), ("20%", True), ("19%", False)]
)
def test_an_explicit_rule_replaces_the_default(count, threshold, passed):
    result = analyze(format_with_missing(8, "inf", ""), require=f"counts.{count} <= {threshold}")
    assert get_column(result, "gates", "passed") == [passed]


def test_a_rule_on_unpredicted_does_not_allow_other_reasons():
    result = analyze(format_with_missing(8, "", "<5"), require="counts.unpredicted <= 5")
    assert result.tables["gates"].select("value", "passed").rows() == [(1, True), (1, False)]


@pytest.mark.parametrize(("weight", "passed"), [("1", True), ("2", False), ("", False)])
def test_a_percentage_also_applies_to_the_weight(weight, passed):
    rows = "".join(f"{n},{n + 1},1\n" for n in range(10, 19))
    text = f"observed,predicted,w\n{rows}15,,{weight}\n"
    assert analyze(text, weight="w", require="counts.unscored <= 10%").passed == passed


def test_each_model_fails_with_its_own_count():
    text = "observed,a,b,c\n10,inf,10,10\n20,21,,20\n30,31,,30\n40,41,40,40\n"
    result = analyze(text, predicted=["a", "b", "c"], require="record.mae <= 5")
    failures = result.tables["gates"].filter(passed=False)
    assert failures.select("model", "value").rows() == [("a", 1), ("b", 2)]


@pytest.mark.parametrize(
    ("rules", "unscored"),
    [
        (["record.mae <= reference", "counts.used > 0"], 0),
        (["record.mae <= reference", "record.mae <= 5"], 1),
        (["counts.used > 0"], 1),
    ],
)
def test_missing_reference_predictions_are_exempt_only_for_relative_rules(rules, unscored):
    text = "observed,new,naive\n300,30,\n20,21,26\n"
    result = analyze(text, predicted=["new", "naive"], reference="naive", require=rules)
    assert (result.counts["unscored"], result.counts["unpredicted"]) == (unscored, 0)
    assert result.passed == (not unscored)


def test_pairs_without_an_outcome_count_once_in_the_run():
    text = "kind,observed,predicted\nx,1,1\ny,2,2\n,3,90\n"
    result = analyze(text, outcome="kind", require="record.mae <= 1")
    assert (result.counts["unscored"], result.passed) == (1, False)


@pytest.mark.parametrize(
    "rule", ["record.aafe <= 1.2", "aafe <= 1.2 in each subject", "median(aafe) <= 1.2"]
)
def test_undefined_metrics_are_allowed_unless_a_prediction_causes_them(rule):
    text = "subject,observed,predicted\nA,10,11\nA,12,11\nA,{},{}\n"
    allow = {"allow": "undefined-metrics"}
    assert not analyze(text.format(0, 5), require=rule).passed
    assert analyze(text.format(0, 5), require=rule, **allow).passed
    assert not analyze(text.format(20, -50), require=rule, **allow).passed


@pytest.mark.parametrize("rule", ["min(rsq) >= 0.9", "subject.slope >= 0.9"])
def test_a_subject_with_an_undefined_value_fails_unless_it_has_too_few_records(rule):
    text = "subject,observed,predicted\nA,10,10\nA,20,20\nA,30,30\nB,10,50\n"
    assert analyze(text, require=rule).passed
    constant = analyze(text + "B,90,50\nB,200,50\n", require=rule)
    assert not constant.passed and "undefined_metric" in get_finding_codes(constant)


def test_a_model_without_rows_for_an_outcome_fails_unless_allowed():
    text = "model,kind,t,observed,predicted\na,x,1,10,10\na,y,1,20,21\nb,x,1,10,10\n"
    options = {"model_column": "model", "outcome": "kind", "key": "t", "require": "record.mae < 5"}
    failures = analyze(text, **options).tables["gates"].filter(passed=False)
    assert failures.select("outcome", "model").rows() == [("y", "b")]
    assert analyze(text, allow="missing-models", **options).passed


@pytest.mark.parametrize("name", ["r.md", "r.xml"])
def test_allowances_are_stated(name):
    rules = ["record.mae <= 2", "counts.unscored <= 20%"]
    result = analyze(format_with_missing(9, ""), require=rules, allow="undefined-metrics")
    report = render_report(result, name)
    assert "1 of 10 observations is unscored" in report
    assert "--allow undefined-metrics accepts" in report


@pytest.mark.parametrize(("baseline_by", "expected"), [("age=3", True), ("age=2,3,4", False)])
def test_gap_is_compared_only_with_a_baseline_of_the_same_strata(baseline_by, expected):
    data = "age,observed,predicted\n1,10,11\n2,20,22\n3,30,33\n4,40,44\n"
    baseline = analyze(data, by=baseline_by)
    rule = "gap(record.mae) <= baseline across age"
    assert analyze(data, by="age=3", baseline=baseline, require=rule).passed == expected


@pytest.mark.parametrize(("by", "expected"), [("site", False), ("sex", True)])
def test_stratum_with_other_members_than_in_the_baseline_fails(by, expected):
    data = "site,sex,observed,predicted\nN,F,10,11\n{},F,11,14\nE,M,12,12\n"
    options = {"by": ["site", "sex"]}
    baseline = analyze(data.format("E"), **options)
    rule = f"record.mae <= baseline in stratum {by}={'E' if by == 'site' else 'F'}"
    assert analyze(data.format("N"), baseline=baseline, require=rule, **options).passed == expected


@pytest.mark.parametrize("operand", ["record.aafe", "subject.aafe", "median(aafe)"])
def test_threshold_from_a_reference_with_an_undefined_record_fails(operand):
    data = "subject,observed,a,b\nA,10,11,11\nA,12,11,11\nA,300,-1,300\n"
    result = analyze(data, predicted=["a", "b"], reference="a", require=f"{operand} <= reference")
    assert not result.passed
    assert get_column(result, "gates", "note")[0].startswith("for the reference, AAFE is undefined")


def test_minimum_for_unscored_observations_is_no_allowance():
    assert not analyze("observed,predicted\n10,11\n300,\n", require="counts.unscored >= 0").passed
