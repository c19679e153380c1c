"""Arrange the models' scores as the estimate, subject and spread tables of a result."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from prederr.arrays import FloatArray
from prederr.dataset.outcome_dataset import OutcomeDataset
from prederr.stats.metric import Metric
from prederr.stats.quantiles import SortedGroups
from prederr.stats.scoring import GroupingScores, ModelScores
from prederr.stats.sufficient_statistics import SufficientStatistics

_INTEGER_COLUMNS = (
    "group_index",
    "n",
    "subjects",
    "defined_count",
    "undefined_count",
    "undefined_subject_count",
)
_SPREAD_PROBABILITIES = {"min": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "max": 1}
SPREAD_STATISTICS = (*_SPREAD_PROBABILITIES, "sd")


def build_estimates_table(
    scores: Mapping[str, ModelScores], metrics: Sequence[Metric], weightings: Sequence[str]
) -> pl.DataFrame:
    """Return `OutcomeStatistics.estimates`, ordered by model, group, weighting and metric."""
    series = [(weighting, metric) for weighting in weightings for metric in metrics]
    groups = [
        (item.grouping.scope, item.grouping.by, level)
        for item in next(iter(scores.values())).groupings
        for level in item.grouping.levels
    ]
    series_names = [(weighting, metric.name) for weighting, metric in series]
    key_tables = (
        pl.DataFrame({"model": list(scores)}),
        pl.DataFrame(groups, dict.fromkeys(("scope", "by", "level"), pl.String), orient="row"),
        pl.DataFrame(series_names, ["weighting", "metric"], orient="row"),
    )
    # The Cartesian product of the key tables.
    key_indices = np.indices([table.height for table in key_tables]).reshape(len(key_tables), -1)
    columns = [
        column
        for table, indices in zip(key_tables, key_indices, strict=True)
        for column in table[indices]
    ]

    blocks = [
        [_get_estimate_columns(grouping_scores, weighting, metric) for weighting, metric in series]
        for model_scores in scores.values()
        for grouping_scores in model_scores.groupings
    ]
    for name in blocks[0][0]:
        values = np.concatenate(
            [np.column_stack([arrays[name] for arrays in block]).ravel() for block in blocks]
        )
        if name in _INTEGER_COLUMNS:
            values = values.astype(np.int64)
        columns.append(pl.Series(name, values, nan_to_null=True))
    table = pl.DataFrame(columns)
    has_subjects = "subject" in weightings
    return table if has_subjects else table.with_columns(subjects=pl.lit(None, pl.Int64))


def _get_estimate_columns(
    scores: GroupingScores, weighting: str, metric: Metric
) -> dict[str, np.ndarray]:
    """Return the numeric columns of the estimates table for `metric`, with one entry per group."""
    estimate = scores.estimates[weighting, metric.name]
    group_count = len(scores.grouping)
    missing, zeros = np.full(group_count, np.nan), np.zeros(group_count)
    low, high = estimate.limits or (missing, missing)
    undefined = metric.domain.undefined_by_prediction
    undefined_subjects = estimate.undefined_subject_counts
    effective_subjects = estimate.effective_subject_counts
    return {
        "group_index": np.arange(group_count),
        "value": estimate.value,
        "low": low,
        "high": high,
        "n": scores.sums.get_count(),
        "subjects": scores.subject_counts,
        "defined_count": scores.sums.get_count(metric.domain),
        "undefined_count": scores.sums.get_count(undefined) if undefined else zeros,
        "undefined_subject_count": zeros if undefined_subjects is None else undefined_subjects,
        "effective_subjects": missing if effective_subjects is None else effective_subjects,
    }


def _concat_arrays(arrays: Iterable[np.ndarray], dtype: type = np.int64) -> np.ndarray:
    """Return the concatenation of zero or more `arrays`, cast to `dtype`."""
    return np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype, casting="unsafe")


def build_subjects_table(
    dataset: OutcomeDataset, scores: Mapping[str, ModelScores], metrics: Sequence[Metric]
) -> pl.DataFrame:
    """Return one row per model and subject, with a column per metric; no rows without subjects."""
    models = list(scores.values()) if dataset.subjects else []
    model_sums = [SufficientStatistics(model.subject_sums.terms) for model in models]
    subject_indices = _concat_arrays(model.subject_sums.clusters for model in models)
    names = dataset.subjects.names if dataset.subjects else pl.Series([], dtype=pl.String)
    model_indices = np.repeat(np.arange(len(models)), [len(model.subject_sums) for model in models])
    columns = {
        "model": pl.Series(list(scores)).gather(model_indices),
        "subject": names.gather(subject_indices),
        "n": _concat_arrays(sums.get_count() for sums in model_sums),
        "excluded": dataset.excluded_by_subject[subject_indices].astype(np.int64),
    }
    if dataset.record_counts.column_names.weight:
        columns["weight"] = _concat_arrays((sums.get_weight() for sums in model_sums), float)
    for metric in metrics:
        values = (model.subject_values[metric.name] for model in models)
        columns[metric.name] = _concat_arrays(values, float)
        if metric.has_count:
            counts = (sums.get_count(metric.domain) for sums in model_sums)
            columns[f"{metric.name}_n"] = _concat_arrays(counts)
    return pl.DataFrame(columns, nan_to_null=True)


def count_undefined_by_subject(
    scores: Mapping[str, ModelScores], metrics: Sequence[Metric]
) -> dict[str, pl.Series]:
    """Return `OutcomeStatistics.undefined_counts_by_subject`; empty without subjects."""
    model_sums = [
        SufficientStatistics(model.subject_sums.terms)
        for model in scores.values()
        if model.subject_values
    ]
    return {
        metric.name: pl.Series(np.concatenate([sums.get_count(domain) for sums in model_sums]))
        for metric in metrics
        if model_sums and (domain := metric.domain.undefined_by_prediction)
    }


def build_excluded_subjects_table(dataset: OutcomeDataset, scores: ModelScores) -> pl.DataFrame:
    """Return the subjects of `dataset` whose records were all excluded, with their row counts."""
    if not dataset.subjects:
        return pl.DataFrame(schema={"subject": pl.String, "records": pl.Int64})
    counts = dataset.excluded_by_subject.astype(np.int64)
    counts[scores.subject_sums.clusters] = 0
    return pl.DataFrame({"subject": dataset.subjects.names, "records": counts}).filter(counts > 0)


def build_spread_table(subjects: pl.DataFrame, metrics: Sequence[str]) -> pl.DataFrame:
    """Return the distribution of the non-null values in `subjects`, per model and metric name."""
    rows = []
    for (model,), model_rows in subjects.partition_by("model", as_dict=True).items():
        for metric in metrics:
            values: FloatArray = model_rows[metric].drop_nulls().to_numpy(writable=True)
            probabilities = list(_SPREAD_PROBABILITIES.values())
            quantiles = SortedGroups.from_values(values).compute_quantile(probabilities).tolist()
            # Subtracting the minimum gives equal values an SD of exactly 0.
            sd = np.std(values - values[0], ddof=1) if len(values) > 1 else np.nan
            rows.append((model, metric, len(values), *quantiles, float(sd)))
    keys = {"model": pl.String(), "metric": pl.String(), "subjects": pl.Int64()}
    schema = keys | dict.fromkeys(SPREAD_STATISTICS, pl.Float64())
    return pl.DataFrame(rows, schema, orient="row").fill_nan(None)
