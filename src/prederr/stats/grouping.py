"""Assign records to ranges, to strata and to clusters, which are the independent sampling units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from prederr import limits
from prederr.arrays import IntArray
from prederr.binning import Bins
from prederr.config.converters import Cut
from prederr.dataset.outcome_dataset import OutcomeDataset, OutcomeSchema
from prederr.dataset.record_batch import RecordBatch
from prederr.errors import PrederrError
from prederr.formatting import format_count
from prederr.stats.error_columns import ErrorColumns
from prederr.stats.quantiles import SortedGroups


@dataclass(frozen=True, eq=False)
class Grouping:
    """One partition of the records. `assign_groups` returns each record's index in `levels`."""

    scope: str
    by: str | None
    levels: Sequence[str | None]
    assign_groups: Callable[[ErrorColumns], IntArray]
    # Whether a record's group depends on the model's prediction.
    is_model_specific: bool = False

    def __len__(self) -> int:
        return len(self.levels)


OVERALL = Grouping("overall", None, [None], lambda columns: np.zeros(len(columns.batch), np.int8))


def make_range_grouping(outcome: OutcomeSchema | OutcomeDataset, bins: Bins) -> Grouping:
    """Return the grouping of the --range-by values of `outcome` into `bins`."""
    options = outcome.options
    return Grouping(
        "range",
        None,
        options.labels or bins.format_labels(),
        lambda columns: columns.assign_ranges(bins, options.range_by),
        is_model_specific=options.range_by != "observed",
    )


def make_stratum_groupings(dataset: OutcomeDataset) -> list[Grouping]:
    """Return one grouping for each --by of `dataset`."""

    def make_grouping(index: int, by: str) -> Grouping:
        levels = dataset.strata[by]
        return Grouping(
            "stratum",
            by,
            levels.names.to_list(),
            lambda columns: levels.get_indices(columns.batch.strata[index]),
        )

    return [make_grouping(index, by) for index, by in enumerate(dataset.strata)]


def compute_range_bins(dataset: OutcomeDataset) -> Bins:
    """Return the ranges of `dataset`: those of --cuts, or else those between sample quantiles."""
    options = dataset.options
    if options.cuts:
        return Bins(options.cuts)
    edges = _compute_quantile_edges(dataset)
    if options.labels and len(options.labels) != len(edges) + 1:
        message = (
            f"Tied values leave {format_count(len(edges) + 1, 'quantile range')},"
            f" but there are {len(options.labels)} labels."
        )
        hint = "Define the ranges with --cuts, or omit --labels."
        raise PrederrError(message, hint, option="labels")
    return Bins([Cut(edge) for edge in edges])


def _compute_quantile_edges(dataset: OutcomeDataset) -> list[float]:
    """Return quantiles of the --range-by values, omitting any that would leave a range empty.

    Values that depend on the predictions are pooled over models, so that all share the edges.
    """
    options, record_counts = dataset.options, dataset.record_counts
    model_count = 1 if options.range_by == "observed" else len(record_counts.models)
    values = np.empty((model_count, record_counts.record_count))

    def copy_values(batch: RecordBatch) -> None:
        rows = slice(batch.start_index, batch.start_index + len(batch))
        for model_index in range(model_count):
            values[model_index, rows] = ErrorColumns(dataset, batch, model_index).range_value

    list(dataset.store.map_batches(copy_values))
    sorted_values = SortedGroups.from_values(values.ravel())
    # Dividing last keeps integer ranks exact.
    ranks = np.arange(1, options.range_count) * (values.size - 1) / options.range_count
    edges = sorted_values.interpolate_rank(ranks)
    counts_below = np.searchsorted(sorted_values.values, edges)
    return list(edges[np.diff(counts_below, prepend=0) > 0].tolist())


def count_clusters(dataset: OutcomeDataset) -> int:
    """Return the number of clusters of `dataset`, which are its subjects if it has any.

    Without subjects, intervals need one cluster per record, up to `limits.MAX_RECORD_CLUSTERS`;
    otherwise one cluster holds all records.
    """
    if dataset.subjects:
        return len(dataset.subjects.names)
    if dataset.options.confidence:
        return min(dataset.record_counts.record_count, limits.MAX_RECORD_CLUSTERS)
    return 1


def assign_clusters(dataset: OutcomeDataset, batch: RecordBatch) -> IntArray:
    """Return the cluster index of each record of `batch`, a stored batch of `dataset`."""
    if dataset.subjects:
        return dataset.subjects.get_indices(batch.subject)
    cluster_count = count_clusters(dataset)
    if cluster_count == 1:
        return np.zeros(len(batch), np.int8)
    record_indices = np.arange(batch.start_index, batch.start_index + len(batch))
    if cluster_count == dataset.record_counts.record_count:
        return record_indices
    return _hash_to_clusters(record_indices, cluster_count)


def _hash_to_clusters(record_indices: IntArray, cluster_count: int) -> IntArray:
    """Hash `record_indices` to cluster indices below `cluster_count`, which must be a power of 2.

    Round-robin assignment would underestimate the between-cluster variance of sorted input.
    """
    hashes = record_indices.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashes ^= hashes >> np.uint64(30)
    hashes *= np.uint64(0xBF58476D1CE4E5B9)
    return (hashes >> np.uint64(65 - cluster_count.bit_length())).view(np.intp)
