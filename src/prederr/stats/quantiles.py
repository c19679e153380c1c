"""Sample quantiles by linear interpolation, at rank p·(n − 1) of the sorted values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from prederr.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class SortedGroups:
    """The values of several groups, concatenated by group and ascending within each group."""

    values: FloatArray
    sizes: IntArray

    @classmethod
    def from_values(cls, values: FloatArray) -> SortedGroups:
        """Return one group that holds `values`, which are sorted in place."""
        values.sort()
        return cls(values, np.array([len(values)]))

    @classmethod
    def from_groups(
        cls, values: FloatArray, group_indices: IntArray, group_count: int
    ) -> SortedGroups:
        """Return a copy of `values`, which must hold no NaN, sorted within `group_indices`."""
        sizes = np.bincount(group_indices, minlength=group_count)
        if (group_indices[1:] >= group_indices[:-1]).all():
            grouped = values.copy()
        else:
            # Sorting (group, index) packed into one integer is much faster than argsort.
            keys = group_indices.astype(np.uint64) << 32
            keys |= np.arange(len(group_indices), dtype=np.uint32)
            keys.sort()
            grouped = values.take(keys.astype(np.uint32))
        needs_sort = sizes > 1
        ends = np.cumsum(sizes)[needs_sort]
        for start, end in zip((ends - sizes[needs_sort]).tolist(), ends.tolist(), strict=True):
            grouped[start:end].sort()
        return cls(grouped, sizes)

    def compute_quantile(self, probability: ArrayLike) -> FloatArray:
        """Return each group's quantile at `probability`; NaN for an empty group.

        `probability` is a scalar, one value per group, or several values if there is one group.
        """
        return self.interpolate_rank(np.clip(probability, 0, 1) * (self.sizes - 1))

    def interpolate_rank(self, rank: FloatArray) -> FloatArray:
        """Return each group's value at the zero-based, possibly fractional `rank`."""
        is_defined = (self.sizes > 0) & ~np.isnan(rank)
        if not is_defined.any():
            return np.full(is_defined.shape, np.nan)
        starts = np.where(is_defined, np.cumsum(self.sizes) - self.sizes, 0)
        rank = np.where(is_defined, rank, 0)
        lower = self.values[starts + np.floor(rank).astype(np.intp)]
        upper = self.values[starts + np.ceil(rank).astype(np.intp)]
        interpolated = np.minimum(lower + (upper - lower) * (rank % 1), upper)
        # Adding 0.0 turns −0 into 0.
        return np.asarray(np.where(is_defined, interpolated + 0.0, np.nan))
