"""Process batches in threads. Results stay in input order, so that sums are reproducible."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import polars as pl

from prederr import limits
from prederr.arrays import IntArray

# Each worker holds one batch in memory.
_MAX_WORKERS = 8


def get_worker_count() -> int:
    """Return the number of worker threads. It follows CPU quotas and POLARS_MAX_THREADS.

    There are more workers than cores, because a worker also waits for the GIL and for polars.
    """
    return min(pl.thread_pool_size() * 3 // 2, _MAX_WORKERS)


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Apply `function` to `items` in worker threads, and yield the results in order.

    Calls start in the order of `items`. At most one item more than there are workers is in flight.
    """
    if isinstance(items, list) and len(items) == 1:
        yield function(items[0])
        return
    worker_count = get_worker_count()
    pending: deque[Future[Result]] = deque()
    # NaN means "undefined" throughout, and overflow is checked on the sums.
    with ThreadPoolExecutor(worker_count, initializer=lambda: np.seterr(all="ignore")) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def sort_in_parallel(values: IntArray) -> None:
    """Sort `values` in place. A long array is split at its median, with a thread for each half."""
    parts = [values]
    if len(values) > limits.BATCH_ROWS:
        middle = len(values) // 2
        values.partition(middle)
        parts = [values[:middle], values[middle:]]
    list(map_in_order(np.ndarray.sort, parts))
