"""The helpers that divide work among threads."""

import numpy as np
import pytest

from prederr.parallel import sort_in_parallel


@pytest.mark.parametrize("length", [0, 1, 8, 9, 101])
def test_parallel_sort_equals_the_builtin_sort(length, set_limits):
    set_limits(BATCH_ROWS=8)
    values = np.random.default_rng(length).integers(0, 20, length).astype(np.uint64)
    expected = sorted(values.tolist())
    sort_in_parallel(values)
    assert values.tolist() == expected
