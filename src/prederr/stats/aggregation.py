"""Sum terms by cell, which is one cluster's records within one group.

Both weightings, the subject table and the jackknife derive from these sums. A cell's records are
summed in input order within each batch, and its batch sums are merged in input order. The result is
therefore bit-identical for any thread count, and for any numbering of clusters and groups.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from prederr.arrays import FloatArray, IntArray
from prederr.config.options import Options
from prederr.stats.error_columns import ErrorColumns
from prederr.stats.grouping import Grouping
from prederr.stats.metric import Metric
from prederr.stats.quantities import Domain, Quantity
from prederr.stats.sufficient_statistics import (
    RECORD_COUNT,
    AnchoredProduct,
    AnchoredSum,
    Count,
    SufficientStatistics,
    Term,
    Weight,
    expand_terms,
)

# Up to this many possible cells per item, direct addressing is faster than sorting.
_MAX_SLOTS_PER_ITEM = 4
# Partial sums are merged early only if that can save this proportion of their cells.
_MIN_MERGED_PROPORTION = 0.25

# (model index, grouping index)
type SumsKey = tuple[int, int]


class CellIndex:
    """Maps items to their distinct (cluster, group) cells, ordered by cluster and then group."""

    def __init__(self, item_clusters: IntArray, item_groups: IntArray) -> None:
        min_cluster = int(item_clusters.min()) if len(item_clusters) else 0
        stride = int(item_groups.max(initial=0)) + 1
        keys = np.subtract(item_clusters, min_cluster, dtype=np.intp)
        keys *= stride
        keys += item_groups
        # Each item has a slot, and each occupied slot is a cell.
        self._slots: IntArray
        self._occupied: IntArray | slice
        if keys.max(initial=0) < _MAX_SLOTS_PER_ITEM * len(keys):
            slot_counts = np.bincount(keys)
            cell_keys = np.flatnonzero(slot_counts > 0)
            self._slots, self._occupied = keys, cell_keys
        else:
            cell_keys, self._slots, slot_counts = np.unique(
                keys, return_inverse=True, return_counts=True
            )
            self._occupied = slice(None)
        self._slot_count = len(slot_counts)
        # The item count, cluster and group of each cell.
        count_dtype = np.min_scalar_type(slot_counts.max(initial=0))
        self.item_counts = slot_counts[self._occupied].astype(count_dtype)
        del slot_counts  # It can be larger than the items.
        self.clusters, self.groups = (np.empty(len(cell_keys), np.int32) for _ in range(2))
        np.divmod(cell_keys, stride, out=(self.clusters, self.groups), casting="unsafe")
        self.clusters += min_cluster

    @cached_property
    def item_cells(self) -> IntArray:
        """The cell index of each item."""
        slot_cells = np.empty(self._slot_count, np.uint32)
        slot_cells[self._occupied] = np.arange(len(self.clusters), dtype=np.uint32)
        return slot_cells.take(self._slots)

    def sum_by_cell(self, values: FloatArray) -> FloatArray:
        """Return each cell's sum of the per-item `values`, added in item order."""
        return np.bincount(self._slots, values)[self._occupied].astype(float, copy=False)


def find_in_groups(item_groups: IntArray, groups: slice) -> tuple[IntArray, IntArray]:
    """Return the indices of the `item_groups` in `groups`, and their offsets from its start."""
    indices = np.flatnonzero((item_groups >= groups.start) & (item_groups < groups.stop))
    return indices, np.subtract(item_groups.take(indices), groups.start, dtype=np.int32)


def compute_minima(values: FloatArray, indices: IntArray, size: int) -> FloatArray:
    """Return the minimum of `values` for each index below `size`; infinity for an unused index."""
    minima = np.full(size, np.inf)
    np.minimum.at(minima, indices, values)
    return minima


@dataclass(frozen=True, kw_only=True)
class GroupSums:
    """One model's sums under one grouping. Each array has one entry per non-empty cell."""

    clusters: IntArray
    # To save memory, a batch has narrow integers as groups and counts. `merge_sums` widens them.
    groups: IntArray
    terms: dict[Term, np.ndarray]
    # Each cell's minimum of the anchored quantities; infinity if it has no record in the domain.
    anchors: Mapping[Quantity, FloatArray]

    def __len__(self) -> int:
        return len(self.clusters)

    def shift_anchors(self, new_anchors: Mapping[Quantity, FloatArray]) -> dict[Term, FloatArray]:
        """Return `terms` with the anchored terms expressed about the per-cell `new_anchors`."""
        offsets = {
            x: np.where(np.isfinite(anchors), anchors - new_anchors[x], 0)
            for x, anchors in self.anchors.items()
        }
        sums = SufficientStatistics(self.terms)
        shifted = dict(self.terms)
        for term, values in self.terms.items():
            match term:
                case AnchoredSum(x):
                    shifted[term] = values + sums.get_weight(x.domain) * offsets[x]
                case AnchoredProduct(x, y):
                    # The expansion of Σ w (dx + offset x)(dy + offset y).
                    shifted[term] = (
                        values
                        + offsets[x] * self.terms[AnchoredSum(y)]
                        + offsets[y] * self.terms[AnchoredSum(x)]
                        + offsets[x] * offsets[y] * sums.get_weight(x.domain)
                    )
        return shifted

    def select_groups(self, groups: slice) -> GroupSums:
        """Return a copy of the cells of `groups`, with these groups numbered from 0."""
        indices, selected_groups = find_in_groups(self.groups, groups)
        return GroupSums(
            clusters=self.clusters.take(indices),
            groups=selected_groups,
            terms={term: values.take(indices) for term, values in self.terms.items()},
            anchors={x: anchors.take(indices) for x, anchors in self.anchors.items()},
        )

    def pool_groups(self) -> GroupSums:
        """Return the sums with all groups merged into group 0, leaving one cell per cluster."""
        groups = np.zeros(len(self), np.int8)
        return merge_sums([replace(self, groups=groups, terms=dict(self.terms))])


def merge_sums(parts: Sequence[GroupSums]) -> GroupSums:
    """Return the sums of `parts` with equal cells added in order, and empty each part's `terms`.

    Releasing the terms one at a time keeps them from being in memory twice.
    """
    cells = CellIndex(
        np.concatenate([part.clusters for part in parts], dtype=np.int32),
        np.concatenate([part.groups for part in parts]),
    )
    anchors = {
        x: compute_minima(
            np.concatenate([part.anchors[x] for part in parts]),
            cells.item_cells,
            len(cells.clusters),
        )
        for x in parts[0].anchors
    }
    if anchors:
        cells_by_part = np.split(cells.item_cells, np.cumsum([len(part) for part in parts[:-1]]))
        for part, part_cells in zip(parts, cells_by_part, strict=True):
            part.terms.update(part.shift_anchors({x: anchors[x][part_cells] for x in anchors}))
    terms = {
        term: cells.sum_by_cell(np.concatenate([part.terms.pop(term) for part in parts]))
        for term in list(parts[0].terms)
    }
    return GroupSums(clusters=cells.clusters, groups=cells.groups, terms=terms, anchors=anchors)


class BatchCells:
    """The cells of one batch under each grouping, shared between models where they are equal."""

    def __init__(self, clusters: IntArray) -> None:
        self._clusters = clusters
        self._cache: dict[Grouping, CellIndex] = {}

    def get_cell_index(self, grouping: Grouping, columns: ErrorColumns) -> CellIndex:
        """Return the cells of the records in `columns` under `grouping`."""
        if grouping.is_model_specific or grouping not in self._cache:
            self._cache[grouping] = CellIndex(self._clusters, grouping.assign_groups(columns))
        return self._cache[grouping]


class SumAccumulator:
    """Accumulates the sums that `metrics` need, for any models under the indexed `groupings`."""

    def __init__(
        self, options: Options, metrics: Sequence[Metric], groupings: Mapping[int, Grouping]
    ) -> None:
        has_intervals = bool(options.confidence)
        inputs = (item for metric in metrics for item in metric.iter_inputs(has_intervals))
        self._terms = expand_terms(inputs, has_weights=bool(options.weight))
        self._anchored = [term.x for term in self._terms if isinstance(term, AnchoredSum)]
        self.groupings = groupings
        # For each key, the sums of consecutive runs of batches, in input order.
        self.parts: defaultdict[SumsKey, list[GroupSums]] = defaultdict(list)
        self.cell_count = 0
        self._merge_thresholds: dict[SumsKey, int] = {}

    @property
    def bytes_per_cell(self) -> int:
        return 8 * (len(self._terms) + len(self._anchored) + 1)

    def sum_batch(self, columns: ErrorColumns, cells: BatchCells) -> dict[SumsKey, GroupSums]:
        """Return the sums of one model's `columns` under each grouping. Thread-safe."""
        if not self.groupings:
            return {}
        addends = _BatchAddends(columns)
        return {
            (columns.model_index, index): self._sum_cells(
                addends, cells.get_cell_index(grouping, columns)
            )
            for index, grouping in self.groupings.items()
        }

    def _sum_cells(self, addends: _BatchAddends, cells: CellIndex) -> GroupSums:
        anchors, offsets = {}, {}
        for x in self._anchored:
            values = addends.mask_domain(x.compute(addends.columns), x.domain, np.inf)
            anchors[x] = compute_minima(values, cells.item_cells, len(cells.clusters))
            offsets[x] = values - anchors[x][cells.item_cells]
        terms = {
            term: cells.item_counts
            if term == RECORD_COUNT
            else cells.sum_by_cell(addends.compute_addends(term, offsets))
            for term in self._terms
        }
        groups = cells.groups.astype(np.min_scalar_type(cells.groups.max(initial=0)))
        return GroupSums(clusters=cells.clusters, groups=groups, terms=terms, anchors=anchors)

    def add_sums(self, batch_sums: Mapping[SumsKey, GroupSums]) -> None:
        """Add `batch_sums`, results of `sum_batch`. Batches must be added in input order."""
        for key, sums in batch_sums.items():
            parts = self.parts[key]
            parts.append(sums)
            self.cell_count += len(sums)
            # Merging whenever the size doubles keeps time and memory linear in the cell count.
            cell_count = sum(map(len, parts))
            if cell_count < self._merge_thresholds.setdefault(key, 2 * cell_count):
                continue
            if _count_recurring_cells(parts) > _MIN_MERGED_PROPORTION * cell_count:
                parts[:] = [merge_sums(parts)]
                self.cell_count += len(parts[0]) - cell_count
            self._merge_thresholds[key] = 2 * sum(map(len, parts))


def _count_recurring_cells(parts: Sequence[GroupSums]) -> int:
    """Count the cells whose cluster is in an earlier one of `parts`. Merging saves no others."""
    is_seen = np.zeros(max(int(part.clusters[-1]) for part in parts) + 1, bool)
    recurring_count = 0
    for part in parts:
        recurring_count += int(np.count_nonzero(is_seen[part.clusters]))
        is_seen[part.clusters] = True
    return recurring_count


class _BatchAddends:
    """Computes what each record of `columns` adds to a term."""

    def __init__(self, columns: ErrorColumns) -> None:
        self.columns = columns
        self._masks: dict[Domain, np.ndarray] = {}

    def mask_domain(self, values: FloatArray, domain: Domain, fill_value: float) -> FloatArray:
        """Return `values` with `fill_value` for the records outside `domain`."""
        if domain.contains is None:
            return values
        if domain not in self._masks:
            self._masks[domain] = domain.contains(self.columns)
        return np.where(self._masks[domain], values, fill_value)

    def compute_addends(self, term: Term, offsets: Mapping[Quantity, FloatArray]) -> FloatArray:
        """Return each record's addend to `term`. `offsets` holds values minus their anchors."""
        match term:
            case Count(domain):
                return self.mask_domain(np.ones(len(self.columns.batch)), domain, 0)
            case Weight(domain):
                return self.mask_domain(self.columns.weight, domain, 0)
            case AnchoredSum(x):
                values, domain = offsets[x], x.domain
            case AnchoredProduct(x, y):
                values, domain = offsets[x] * offsets[y], x.domain
            case Quantity(compute, domain):
                values = compute(self.columns)
            case _:
                raise TypeError(f"{term} is not a sum over records")
        if domain.is_weighted and self.columns.has_weights:
            values = values * self.columns.weight
        return self.mask_domain(values, domain, 0)
