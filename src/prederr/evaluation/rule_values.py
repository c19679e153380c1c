"""Select the values that a rule tests, from the tables of a run or of a baseline."""

from collections.abc import Mapping, Sequence
from typing import Protocol
lazy from statistics import NormalDist

import polars as pl

from prederr.formatting import NO_VALUE
from prederr.rule_info import Rule
lazy from prederr.evaluation.rule_parser import is_same_grouping, strip_quotes

# The columns that identify a value within a model, for joins with a baseline or a reference.
GROUP_KEYS = {"range": ["group_index"], "stratum": ["by", "level"], "subject": ["subject"]}
_GROUP_LABELS = {
    "range": "range " + pl.col("level"),
    "stratum": pl.col("by") + " " + pl.col("level").fill_null(NO_VALUE),
    "subject": "subject " + pl.col("subject"),
}


class ResultTables(Protocol):
    """The tables that `OutcomeStatistics` and `BaselineOutcome` have in common."""

    @property
    def models(self) -> Sequence[str]: ...
    @property
    def counts(self) -> Mapping[str, int | None]: ...
    @property
    def estimates(self) -> pl.DataFrame: ...
    @property
    def subjects(self) -> pl.DataFrame: ...
    @property
    def spread(self) -> pl.DataFrame: ...


def get_join_keys(rule: Rule) -> list[str]:
    """Return the columns that identify one tested value of `rule`."""
    return ["model"] if rule.contrast else ["model", *GROUP_KEYS.get(rule.scope, [])]


def select_rule_values(rule: Rule, tables: ResultTables) -> pl.DataFrame:
    """Return a row per model and group, with the value as `tested` and its label as `where`.

    Neither abs() nor gap() nor ratio() is applied yet.
    """
    # The rows of any metric have n and subjects.
    metric = rule.metric.name if rule.metric else "bias"
    value = pl.col(rule.column)
    if rule.scope == "counts":
        rows = pl.DataFrame({"model": tables.models})
        value = pl.lit(tables.counts.get(rule.column))
    elif rule.normal_limit is not None:
        rows = _compute_normal_within(tables.subjects, metric, rule.normal_limit)
    elif rule.scope == "spread":
        rows = tables.spread.filter(metric=metric)
    elif rule.scope == "subject":
        rows = tables.subjects
        names = {"value": metric, "defined_count": f"{metric}_n"}
        value = pl.col(names.get(rule.column, rule.column))
    else:
        rows = tables.estimates.filter(scope=rule.scope, weighting=rule.weighting, metric=metric)
    if rule.by is not None:
        rows = _filter_grouping(rows, rule.by)
    where = _GROUP_LABELS.get(rule.scope, pl.lit("overall"))
    return rows.with_columns(tested=value.cast(pl.Float64), where=where)


def _compute_normal_within(subjects: pl.DataFrame, metric: str, limit: float) -> pl.DataFrame:
    """Return each model's percentage within ±`limit` of a normal fitted to `subjects[metric]`."""
    rows: list[tuple[str, float | None]] = []
    moments = {"mean": pl.col(metric).mean(), "sd": pl.col(metric).std()}
    for model, mean, sd in subjects.group_by("model", maintain_order=True).agg(**moments).rows():
        if sd:
            distribution = NormalDist(mean, sd)
            rows.append((model, 100 * (distribution.cdf(limit) - distribution.cdf(-limit))))
        else:
            rows.append((model, None if sd is None else 100.0 * (abs(mean) <= limit)))
    return pl.DataFrame(rows, {"model": pl.String, "normal_within": pl.Float64}, orient="row")


def compute_contrast(rule: Rule, rows: pl.DataFrame) -> pl.DataFrame:
    """Reduce the groups in `rows` to one gap or ratio per model, with a `note` if it is undefined.

    Any column `omission` keeps its first value that is not null.
    """
    value = pl.col("tested").abs() if rule.is_absolute else pl.col("tested")
    smallest, largest = value.min(), value.max()
    contrast = largest - smallest
    first_undefined = pl.col("where").filter(value.is_null()).first()
    note = (
        pl.when(value.has_nulls())
        .then("the value is undefined for " + first_undefined)
        .when(pl.len() < 2)
        .then(pl.lit("there is only one group to compare"))
    )
    if rule.contrast == "ratio":
        is_equal = smallest == largest
        contrast = pl.when(is_equal).then(1.0).otherwise(largest / smallest)
        hint = "a ratio needs positive values; use gap(), or abs() within ratio()"
        note = note.when((smallest <= 0) & ~is_equal).then(pl.lit(hint))
    extremes = pl.format(
        "across {} (largest: {}; smallest: {})",
        pl.lit(rule.by or "ranges"),
        pl.col("where").get(value.fill_null(float("-inf")).arg_max()),
        pl.col("where").get(value.fill_null(float("inf")).arg_min()),
    )
    return rows.group_by("model", maintain_order=True).agg(
        pl.col("^omission$").drop_nulls().first(),
        tested=pl.when(note.is_null()).then(contrast),
        where=extremes,
        note=note,
    )


def filter_named_group(rule: Rule, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `rows` of the range or stratum that `rule` names; none if it does not exist."""
    assert rule.group
    level = pl.col("level").fill_null(NO_VALUE)
    if rule.scope == "range":
        label_matches = rows.filter(level == strip_quotes(rule.group))
        number = (pl.col("group_index") + 1).cast(pl.String)
        return label_matches if label_matches.height else rows.filter(number == rule.group.strip())
    by, _, name = map(strip_quotes, rule.group.replace("==", "=").partition("="))
    return _filter_grouping(rows, by).filter(level == name)


def _filter_grouping(rows: pl.DataFrame, by: str) -> pl.DataFrame:
    """Return the `rows` of the --by called `by`. An exact name takes precedence."""
    names = rows["by"].unique().to_list()
    matches = [by] if by in names else [name for name in names if is_same_grouping(name, by)]
    return rows.filter(pl.col("by").is_in(matches))
