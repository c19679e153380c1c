"""Choose the rows of a subject table that cannot list every subject."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from prederr.arrays import FloatArray, IntArray
from prederr.report.formatter import OutcomeFormatter
from prederr.report.gate_results import list_named_subjects

# Matches the text between each two consecutive single quotes, which may be apostrophes.
_QUOTED_TEXT = re.compile(r"'([^']+)(?=')")
# Named subjects follow the worst subject of each model, and precede all other subjects.
_NAMED_PRIORITY = 0.5


def select_subject_indices(
    formatter: OutcomeFormatter, model_tables: Sequence[pl.DataFrame], max_count: int
) -> IntArray:
    """Return `max_count` row indices of `model_tables`, worst primary metric first.

    Each table has one model's subjects, in the same order. The selection has each model's worst
    subject, the subjects that other sections name, and then the worst in each column in turn, so
    that sorting the selection by any column starts with the same rows as sorting all subjects.
    """
    primary = formatter.primary.metric
    is_named = model_tables[0]["subject"].is_in(_list_named_subjects(formatter)).to_numpy()
    priorities = np.where(is_named, _NAMED_PRIORITY, np.inf)
    for scores in _iter_column_scores(formatter, model_tables):
        indices = _find_largest(scores, max_count)
        priorities[indices] = np.minimum(priorities[indices], np.arange(len(indices)) + 1)
    distances = [primary.compute_distance(table[primary.name].to_numpy()) for table in model_tables]
    for model_distances in distances:
        priorities[_find_largest(model_distances, 1)] = 0
    selected = np.sort(np.argsort(priorities, kind="stable")[:max_count])
    order: IntArray = np.argsort(-distances[0][selected], kind="stable")
    return selected[order]


def _list_named_subjects(formatter: OutcomeFormatter) -> list[str]:
    """Return the subjects of the gates and the largest errors, and names that findings quote."""
    outcome = formatter.outcome
    largest_errors = outcome.largest_errors.filter(pl.col("model").is_in(outcome.detailed_models))
    return [
        *list_named_subjects(outcome),
        *largest_errors["subject"],
        *(name for finding in outcome.findings for name in _QUOTED_TEXT.findall(finding.message)),
    ]


def _iter_column_scores(
    formatter: OutcomeFormatter, model_tables: Sequence[pl.DataFrame]
) -> Iterator[FloatArray]:
    """Yield values that are largest at the worse end of a metric column of `model_tables`.

    A signed or descriptive metric has two such ends.
    """
    for table in model_tables:
        for metric in formatter.get_group_metrics():
            values = table[metric.name].to_numpy()
            if metric.kind != "score":
                yield values
            if metric.kind != "magnitude":
                yield -values


def _find_largest(values: FloatArray, count: int) -> IntArray:
    """Return the indices of the `count` largest `values`, largest first, ignoring NaN."""
    indices = np.flatnonzero(~np.isnan(values))
    if len(indices) > count:
        # Sorting only the candidates is much faster for millions of subjects.
        indices = np.flatnonzero(values >= np.partition(values[indices], -count)[-count])
    return indices[np.argsort(-values[indices], kind="stable")[:count]]
