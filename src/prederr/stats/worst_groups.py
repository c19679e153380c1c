"""Find the range and the strata in which a model's primary metric is worst."""

import math
from typing import Any

import numpy as np
import polars as pl

from prederr.config.options import Options
from prederr.metric_info import RELATIVE_TOLERANCE, MetricInfo, PrimaryMetric
from prederr.outcome_statistics import WorstGroup

# Without intervals, the worst group is an outlier at this multiple of the others' median deviation.
_MIN_OUTLIER_RATIO = 1.5

type _EstimateRow = dict[str, Any]


def find_worst_groups(
    estimates: pl.DataFrame, model: str, primary: PrimaryMetric, options: Options
) -> list[WorstGroup]:
    """Return the worst group of `model` among the ranges and among the levels of each --by.

    A group is skipped unless the primary metric has a value from at least `options.min_records`
    records. A grouping is omitted if fewer than two of its groups remain.
    """
    scopes = ["stratum"] if primary.metric.depends_on_spread else ["range", "stratum"]
    rows = estimates.filter(
        pl.col("scope").is_in(scopes),
        model=model,
        metric=primary.metric.name,
        weighting=primary.weighting,
    )
    worst_groups = []
    for grouping_rows in rows.partition_by("scope", "by"):
        compared = grouping_rows.filter(
            pl.col("value").is_not_null(), pl.col("defined_count") >= options.min_records
        ).to_dicts()
        if len(compared) > 1:
            skipped_count = grouping_rows.height - len(compared)
            worst_groups.append(
                _find_worst_group(compared, skipped_count, primary.metric, bool(options.confidence))
            )
    return worst_groups


def _find_worst_group(
    rows: list[_EstimateRow], skipped_count: int, metric: MetricInfo, has_intervals: bool
) -> WorstGroup:
    """Return the worst by `metric` of `rows`, the two or more compared groups of one grouping."""
    rows = sorted(rows, key=lambda row: metric.compute_distance(row["value"]), reverse=True)
    worst, *others = rows
    worst_distance = float(metric.compute_distance(worst["value"]))
    other_distances = [float(metric.compute_distance(row["value"])) for row in others]
    min_worst_distance, _ = _compute_distance_limits(metric, worst)
    is_worse = [min_worst_distance > _compute_distance_limits(metric, row)[1] for row in others]

    if worst_distance <= other_distances[0] * (1 + RELATIVE_TOLERANCE):
        is_outlier = False
    elif has_intervals:
        is_outlier = any(is_worse)
    else:
        is_outlier = worst_distance >= _MIN_OUTLIER_RATIO * float(np.median(other_distances))
    values = [row["value"] for row in rows]
    return WorstGroup(
        scope=worst["scope"],
        by=worst["by"],
        level=worst["level"],
        group_index=worst["group_index"],
        value=worst["value"],
        record_count=worst["n"],
        compared_group_count=len(rows),
        skipped_group_count=skipped_count,
        min_value=min(values),
        max_value=max(values),
        is_outlier=is_outlier,
        is_significantly_worst=all(is_worse) if has_intervals else None,
    )


def _compute_distance_limits(metric: MetricInfo, row: _EstimateRow) -> tuple[float, float]:
    """Return the minimum and maximum distance of the interval in `row` from the best value."""
    if row["low"] is None or row["high"] is None:
        return 0, math.inf
    # The deviation of a fold is its logarithm, which needs a positive argument.
    lower_limit = max(row["low"], math.ulp(0)) if metric.unit == "fold" else row["low"]
    low, high = metric.compute_deviation(lower_limit), metric.compute_deviation(row["high"])
    return float(max(low, -high, 0)), float(max(high, -low))
