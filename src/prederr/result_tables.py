"""Build the public tables of a result, for JSON, exports, templates and the Python API."""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from prederr.outcome_statistics import OutcomeStatistics
from prederr.record_counts import Exclusion
from prederr.result import OutcomeResult, Result

_GROUP_COLUMNS = {"overall": (), "range": ("range", "lower", "upper"), "stratum": ("by", "level")}


def _pivot_estimates(outcome: OutcomeStatistics, scope: str) -> pl.DataFrame:
    """Return the estimates of `scope` with columns for each metric, its limits and its count."""
    estimates = outcome.estimates.filter(pl.col("weighting") != "median", scope=scope)
    by_metric = estimates.partition_by("metric", as_dict=True)

    def get_metric_rows(metric: str) -> pl.DataFrame:
        return by_metric.get((metric,), estimates.clear())

    groups = get_metric_rows("bias")
    group_columns = list(_GROUP_COLUMNS[scope])
    if scope == "range":
        edges = pl.Series([None, *outcome.ranges.edges, None], dtype=pl.Float64)
        range_indices = groups["group_index"]
        groups = groups.with_columns(
            range=groups["level"],
            lower=edges.gather(range_indices),
            upper=edges.gather(range_indices + 1),
        )
        includes_upper = pl.Series(
            [*(cut.is_upper_inclusive for cut in outcome.ranges.cuts), False]
        )
        if includes_upper.any():
            groups = groups.with_columns(includes_upper=includes_upper.gather(range_indices))
            group_columns.append("includes_upper")
    columns = [groups[name] for name in ("model", *group_columns, "weighting", "n", "subjects")]
    for metric in outcome.metrics:
        rows = get_metric_rows(metric.name)
        columns.append(rows["value"].alias(metric.name))
        if outcome.options.confidence:
            columns += [rows[end].alias(f"{metric.name}_{end}") for end in ("low", "high")]
        if metric.has_count:
            columns.append(rows["defined_count"].alias(f"{metric.name}_n"))
    columns += [
        get_metric_rows(mean)["value"].alias(mean) for mean in ("mean_observed", "mean_predicted")
    ]
    return pl.DataFrame(columns)


def _build_description_table(outcome: OutcomeStatistics) -> pl.DataFrame:
    """Return the observed column, units, scale, digest and counts that validate a baseline."""
    texts = {
        "observed": outcome.record_counts.column_names.observed,
        "units": outcome.options.unit_label,
        "scale": outcome.options.scale,
        "digest": outcome.digest,
    }
    schema = dict.fromkeys(texts, pl.String()) | dict.fromkeys(outcome.counts, pl.Int64())
    return pl.DataFrame([texts | outcome.counts], schema)


def to_datetimes(seconds: pl.Series) -> pl.Series:
    """Convert `seconds` since 1970 to datetimes with microsecond precision."""
    return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))


def _build_largest_table(outcome: OutcomeStatistics) -> pl.DataFrame:
    """Return the largest errors, with the key columns joined by "/" and dates as ISO text."""
    column_names = outcome.record_counts.column_names
    values = ("observed", "predicted", "error", "percent_error", "ratio")
    columns = [pl.col("model", "subject", "record", *values)]
    if column_names.key:
        keys = [f"key_{index}" for index in range(len(column_names.key))]
        columns.append(pl.concat_str(keys, separator="/", ignore_nulls=True).alias("key"))
    if column_names.time_is_datetime:
        columns.append(
            pl.lit(to_datetimes(outcome.largest_errors["time"]).dt.to_string("%FT%T%.f"))
        )
    elif column_names.time:
        columns.append(pl.col("time"))
    return outcome.largest_errors.select(columns)


def _build_ranking_table(outcome: OutcomeStatistics) -> pl.DataFrame:
    """Return the ranking, which has no rows if there is only one model."""
    return outcome.ranking if len(outcome.models) > 1 else outcome.ranking.clear()


def _build_medians_table(outcome: OutcomeStatistics) -> pl.DataFrame:
    """Return each metric's median over subjects in each group; no rows unless --primary is one."""
    names = [metric.name for metric in outcome.metrics]
    rows = outcome.estimates.filter(pl.col("metric").is_in(names), weighting="median")
    return rows.select("model", "scope", "by", "level", "metric", "value", "low", "high")


def _build_censoring_table(outcome: OutcomeStatistics) -> pl.DataFrame:
    """Return each model's counts of censored records; no rows if nothing is censored."""
    schema = {
        "model": pl.String(),
        **dict.fromkeys(("observed_only", "predicted_only", "both"), pl.Int64()),
        "largest_implied_error": pl.Float64(),
    }
    return pl.DataFrame(list(outcome.record_counts.censoring), schema, orient="row")


def _build_exclusions_table(exclusions: Sequence[Exclusion]) -> pl.DataFrame:
    """Return one row per exclusion reason that occurred, and one per --where filter."""
    merged: dict[tuple[str, str], list[Exclusion]] = {}
    for exclusion in exclusions:
        if exclusion.row_count:
            filter_text = exclusion.detail if exclusion.reason == "filtered" else ""
            merged.setdefault((exclusion.reason, filter_text), []).append(exclusion)
    rows = [
        (
            reason,
            "; ".join(exclusion.detail for exclusion in group),
            sum(exclusion.row_count for exclusion in group),
        )
        for (reason, _), group in merged.items()
    ]
    schema = {"reason": pl.String, "detail": pl.String, "records": pl.Int64}
    return pl.DataFrame(rows, schema=schema, orient="row")


_TABLE_BUILDERS: dict[str, Callable[[OutcomeResult], pl.DataFrame]] = {
    "exclusions": lambda outcome: _build_exclusions_table(outcome.record_counts.exclusions),
    "overall": partial(_pivot_estimates, scope="overall"),
    "subjects": lambda outcome: outcome.subjects,
    "excluded_subjects": lambda outcome: outcome.excluded_subjects,
    "ranges": partial(_pivot_estimates, scope="range"),
    "strata": partial(_pivot_estimates, scope="stratum"),
    "largest": _build_largest_table,
    "comparison": lambda outcome: outcome.comparison,
    "ranking": _build_ranking_table,
    "spread": lambda outcome: outcome.spread,
    "medians": _build_medians_table,
    "censoring": _build_censoring_table,
    "decision_levels": lambda outcome: outcome.agreement.decision_levels,
    "confusion": lambda outcome: outcome.agreement.confusion,
    "gates": lambda outcome: outcome.gates,
    "outcomes": _build_description_table,
}
TABLE_NAMES = tuple(_TABLE_BUILDERS)


def build_public_table(result: Result, name: str) -> pl.DataFrame:
    """Return the public table called `name`, led by an outcome column if outcomes are named."""
    build_table = _TABLE_BUILDERS[name]
    if not result.options.has_outcomes:
        return build_table(result.outcomes[0])
    parts = [(outcome.name, build_table(outcome)) for outcome in result.outcomes]
    if name == "exclusions":
        parts.append((None, _build_exclusions_table(result.unassigned)))
    named = (
        rows.select(pl.repeat(outcome, pl.len(), dtype=pl.String).alias("outcome"), pl.all())
        for outcome, rows in parts
    )
    # Outcomes can have different tolerances, and therefore different columns.
    return pl.concat(named, how="diagonal")


def build_public_tables(result: Result) -> dict[str, pl.DataFrame]:
    """Return every public table of `result`, by name."""
    return {name: build_public_table(result, name) for name in TABLE_NAMES}
