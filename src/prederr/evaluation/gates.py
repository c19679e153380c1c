"""Compare the values of one outcome with the thresholds of its rules."""

from collections.abc import Iterator

import polars as pl

from prederr.errors import PrederrError
from prederr.evaluation import completeness
from prederr.evaluation.completeness import GateInputs
from prederr.formatting import format_list, quote_value
from prederr.metric_info import RELATIVE_TOLERANCE
from prederr.rule_info import Rule
lazy from prederr.evaluation.rule_values import (
    ResultTables,
    compute_contrast,
    filter_named_group,
    get_join_keys,
    select_rule_values,
)

_SCHEMA = pl.Schema(
    {
        "rule": pl.String,
        "model": pl.String,
        "where": pl.String,
        "value": pl.Float64,
        "limit": pl.Float64,
        "passed": pl.Boolean,
        "note": pl.String,
    }
)


def evaluate_gates(inputs: GateInputs) -> pl.DataFrame:
    """Return the gates table of one outcome: a row per rule, model and group."""
    return pl.concat([_SCHEMA.to_frame(), *_iter_gate_rows(inputs)])


def _iter_gate_rows(inputs: GateInputs) -> Iterator[pl.DataFrame]:
    """Yield the rows of each rule, and then those of the default rule on unscored observations."""
    for rule in inputs.rules:
        yield _evaluate_rule(rule, inputs)
        for model, note in completeness.list_missing_models(rule, inputs):
            yield _make_failure(rule, model, note)
    if default_rows := completeness.list_unscored_by_model(inputs):
        columns = {"model": pl.String, "tested": pl.Float64, "omission": pl.String}
        rows = pl.DataFrame(default_rows, columns, orient="row")
        yield _compare_values(
            completeness.DEFAULT_RULE, rows.with_columns(where=pl.lit("overall"), limit=0.0)
        )


def _evaluate_rule(rule: Rule, inputs: GateInputs) -> pl.DataFrame:
    """Return the rows of the gates table for `rule`. A rule with nothing to test fails."""
    statistics = inputs.statistics
    if rule.needs_subjects and not statistics.has_subjects:
        message = f"The rule {quote_value(rule.text)} needs a subject column, and there is none."
        raise PrederrError(message, "Name the column with --subject.", option="require")
    all_rows = completeness.add_omissions(rule, select_rule_values(rule, statistics), inputs)
    rows = filter_named_group(rule, all_rows) if rule.group else all_rows
    if rows.is_empty():
        group_names = [quote_value(name) for name in all_rows["where"].unique(maintain_order=True)]
        note = f"this {rule.scope} does not exist; the groups are {format_list(group_names)}"
        return _make_failure(rule, statistics.models[0], note)
    if rule.threshold.relative_to == "reference" or statistics.options.reference:
        rows = rows.filter(pl.col("model").ne_missing(statistics.reference))
    if rows.is_empty():
        return _make_failure(rule, statistics.models[0], "only the reference has predictions")
    if rule.contrast:
        rows = compute_contrast(rule, rows)
    if rule.threshold.is_percentage:
        return _compare_values(rule, completeness.add_percentage_thresholds(rule, rows, statistics))
    return _compare_values(rule, rows.with_columns(limit=_compute_thresholds(rule, rows, inputs)))


def _make_failure(rule: Rule, model: str, note: str) -> pl.DataFrame:
    """Return the failed row of a `rule` that has no value to test, with `note` as the reason."""
    where = f"{rule.scope} {rule.group}" if rule.group else "overall"
    return pl.DataFrame([(rule.text, model, where, None, None, False, note)], _SCHEMA, orient="row")


def _compute_thresholds(rule: Rule, rows: pl.DataFrame, inputs: GateInputs) -> pl.Series | pl.Expr:
    """Return the threshold of each of `rows`; null where there is no value to compare with."""
    threshold, statistics, baseline = rule.threshold, inputs.statistics, inputs.baseline
    if not threshold.relative_to:
        return pl.lit(threshold.constant, pl.Float64)
    tables: ResultTables
    if threshold.relative_to == "reference":
        tables = statistics
        matched_models = dict.fromkeys(statistics.models, statistics.reference)
    elif baseline and (rule.scope != "range" or baseline.has_same_ranges(statistics)):
        tables = baseline
        matched_models = baseline.match_models(statistics.models)
    else:
        return pl.lit(None, pl.Float64)

    other_rows = select_rule_values(rule, tables)
    if rule.contrast:
        other_rows = compute_contrast(rule, other_rows)
    keys = get_join_keys(rule)
    other_rows = other_rows.select(*keys, "tested").unique(keys, keep="first")
    matched_model = pl.col("model").replace_strict(matched_models, return_dtype=pl.String)
    matched_keys = rows.select(keys).with_columns(matched_model)
    joined = matched_keys.join(other_rows, keys, "left", nulls_equal=True, maintain_order="left")
    other_values = joined["tested"].abs() if threshold.is_absolute else joined["tested"]
    return threshold.factor * other_values + threshold.constant


def _compare_values(rule: Rule, rows: pl.DataFrame) -> pl.DataFrame:
    """Compare the columns `tested` and `limit` of `rows`, and return rows of the gates table.

    A row with an `omission` fails whatever its value. A `note` is shown only on a failed row.
    """
    value = pl.col("tested").abs() if rule.is_absolute else pl.col("tested")
    limit = pl.col("limit")
    # Scaling by the smaller magnitude keeps an infinite value from being equal to every limit.
    tolerance = RELATIVE_TOLERANCE * pl.min_horizontal(value.abs(), limit.abs())
    is_equal = (value - limit).abs() <= tolerance
    is_satisfied = {
        "<": (value < limit) & ~is_equal,
        "<=": (value < limit) | is_equal,
        ">": (value > limit) & ~is_equal,
        ">=": (value > limit) | is_equal,
        "==": is_equal,
    }[rule.comparison]
    passed = is_satisfied.fill_null(False) & pl.col("omission").is_null()
    undefined_value = "the value is undefined"
    if rule.column in ("low", "high"):
        undefined_value = "there is no confidence interval for this value"
    note = pl.coalesce(
        pl.col("omission"),
        pl.col("^note$"),
        pl.when(value.is_null()).then(pl.lit(undefined_value)),
        pl.when(limit.is_null()).then(
            pl.lit(f"the {rule.threshold.relative_to} has no comparable value")
        ),
    )
    return rows.select(
        rule=pl.lit(rule.text),
        model="model",
        where="where",
        value=value,
        limit=limit,
        passed=passed,
        note=pl.when(~passed).then(note),
    )


def find_one_sided_rules(inputs: GateInputs, gates: pl.DataFrame) -> Iterator[str]:
    """Yield a message for each rule that passes in `gates` only by testing the lenient side."""
    for rule in inputs.rules:
        stricter = _make_stricter_rule(rule)
        if not stricter or _has_opposite_rule(rule, inputs):
            continue
        strict_rows = _evaluate_rule(stricter, inputs)
        passed = gates.filter(rule=rule.text)["passed"].head(strict_rows.height)
        failures = strict_rows.filter(passed & ~strict_rows["passed"]).drop_nulls("value")
        if failures.is_empty():
            continue
        models = format_list([quote_value(name) for name in failures["model"].unique().sort()], 4)
        start = f"The rule {quote_value(rule.text)} passes for {models}"
        if stricter.column != rule.column:
            other_end = "_high" if rule.column == "low" else "_low"
            yield (
                f"{start} only because it tests the lenient confidence limit; the estimate itself"
                f" would fail. To show that the threshold is met, test {other_end}."
            )
        else:
            yield (
                f"{start} only because it tests one direction; the size of the value would fail."
                " To limit both directions, use abs()."
            )


def _make_stricter_rule(rule: Rule) -> Rule | None:
    """Return the rule that the author of a one-sided `rule` probably meant, or None."""
    metric, threshold = rule.metric, rule.threshold
    if not metric or not rule.tests_metric or rule.contrast or rule.comparison == "==":
        return None
    is_upper_bound = rule.comparison in ("<", "<=")
    lenient_column = "low" if is_upper_bound else "high"
    if rule.column == lenient_column and (
        metric.kind in ("magnitude", "score") or metric.is_proportion
    ):
        return rule._replace(column="value")
    if rule.is_absolute:
        return None
    if is_upper_bound and (threshold.relative_to or threshold.constant > 0):
        return rule._replace(is_absolute=True, threshold=threshold._replace(is_absolute=True))
    is_centered = metric.kind == "signed" and metric.best == 0
    if is_centered and not is_upper_bound and not threshold.relative_to and threshold.constant < 0:
        mirrored = threshold._replace(constant=-threshold.constant)
        comparison = rule.comparison.replace(">", "<")
        return rule._replace(is_absolute=True, comparison=comparison, threshold=mirrored)
    return None


def _has_opposite_rule(rule: Rule, inputs: GateInputs) -> bool:
    """Return whether another rule bounds the same signed value from the other side."""
    assert rule.metric
    return rule.metric.kind == "signed" and any(
        (other.metric, other.scope, other.group, other.weighting)
        == (rule.metric, rule.scope, rule.group, rule.weighting)
        and other.tests_metric
        and other.comparison[0] != rule.comparison[0]
        for other in inputs.rules
    )
