"""Store batches in memory up to a budget, and in a temporary file beyond it."""

import mmap
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any, NamedTuple
lazy import tempfile

import numpy as np

from prederr.arrays import IntArray
from prederr.dataset.record_batch import RecordBatch, concat_batches
from prederr.errors import PrederrError
from prederr.parallel import map_in_order

_ALIGNMENT_BYTES = 8


class SpilledArray(NamedTuple):
    """The location of an array in the temporary file."""

    offset: int
    dtype: np.dtype
    length: int


type ArrayHandle = np.ndarray | SpilledArray


class SpillBuffer:
    """Holds arrays in memory up to `memory_bytes` in total, then in an unnamed temporary file."""

    def __init__(self, memory_bytes: float) -> None:
        self._free_bytes = memory_bytes
        self._file: IO[bytes] | None = None
        self._read_lock = threading.Lock()

    def reserve_bytes(self, byte_count: int) -> None:
        """Deduct `byte_count` bytes that are held elsewhere from the memory budget."""
        self._free_bytes -= byte_count

    def store_array(self, array: np.ndarray) -> ArrayHandle:
        """Return `array` itself if it fits the memory budget; otherwise write it to the file."""
        self._free_bytes -= array.nbytes
        if self._free_bytes >= 0 or not array.size:
            return array
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by the finalizer
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.write(bytes(-array.nbytes % _ALIGNMENT_BYTES))
            self._file.flush()
        except OSError as error:
            message = f"Cannot write the records to a temporary file: {error.strerror}."
            hint = "Set TMPDIR to a directory with 24 bytes free per record, plus 8 per model."
            raise PrederrError(message, hint) from None
        return SpilledArray(offset, array.dtype, len(array))

    def read_slice(self, handle: ArrayHandle, start: int, stop: int) -> np.ndarray:
        """Return the items from `start` to `stop` of a stored array.

        A spilled slice is copied, because a memory map would make the surrounding pages resident.
        """
        if not isinstance(handle, SpilledArray):
            return handle[start:stop]
        assert self._file
        item_bytes = handle.dtype.itemsize
        with self._read_lock:
            self._file.seek(handle.offset + start * item_bytes)
            return np.frombuffer(self._file.read((stop - start) * item_bytes), handle.dtype)

    def create_loader(self) -> Callable[[ArrayHandle], np.ndarray]:
        """Return a function that resolves the handles that `store_array` has returned so far.

        Spilled arrays are read-only views of one memory map. Only accessed pages are loaded, and
        they are released with the last view.
        """
        file_map: Any = None
        if self._file is not None:
            file_map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

        def load_array(handle: ArrayHandle) -> np.ndarray:
            if isinstance(handle, SpilledArray):
                return np.frombuffer(file_map, handle.dtype, handle.length, handle.offset)
            return handle

        return load_array


class RecordStore:
    """A sequence of non-empty record batches, in input order, backed by a `SpillBuffer`."""

    def __init__(self, buffer: SpillBuffer) -> None:
        self.record_count = 0
        self._buffer = buffer
        # The columns of these batches are `ArrayHandle`s.
        self._handles: list[RecordBatch] = []

    def append_batch(self, batch: RecordBatch) -> None:
        """Store `batch` and set its `start_index`. An empty batch is ignored."""
        if len(batch):
            handle = _map_arrays(batch, self._buffer.store_array)
            self._handles.append(replace(handle, start_index=self.record_count))
            self.record_count += len(batch)

    def __iter__(self) -> Iterator[RecordBatch]:
        return map(self._load_batch, self._handles)

    def map_batches[Result](self, function: Callable[[RecordBatch], Result]) -> Iterator[Result]:
        """Apply `function` to each batch in worker threads, and yield the results in order."""
        return map_in_order(lambda handle: function(self._load_batch(handle)), self._handles)

    def take_records(self, indices: IntArray) -> RecordBatch:
        """Return the records at the ascending `indices` as one batch."""
        if not len(indices):
            return self._load_batch(self._handles[0]).take_records(indices)
        starts = [handle.start_index for handle in self._handles]
        indices_by_batch = np.split(indices, np.searchsorted(indices, starts[1:]))
        return concat_batches(
            self._load_batch(handle).take_records(batch_indices - handle.start_index)
            for handle, batch_indices in zip(self._handles, indices_by_batch, strict=True)
            if len(batch_indices)
        )

    def _load_batch(self, handle: RecordBatch) -> RecordBatch:
        return _map_arrays(handle, self._buffer.create_loader())


class ExcludedRowStore(RecordStore):
    """Excluded input rows, each with its subject, row number and exclusion reason."""

    def __init__(self, buffer: SpillBuffer) -> None:
        super().__init__(buffer)
        self.count_by_reason: Counter[int] = Counter()

    def append_excluded(self, records: RecordBatch) -> None:
        """Store each input row of `records`, under the `exclusion_reason` of its record."""
        if not len(records):
            return
        model_rows = records.materialize_row_numbers().row_numbers
        row_numbers = np.array([*model_rows, *records.get_columns("observed_row_number")])
        _, record_indices = np.nonzero(row_numbers)
        rows = RecordBatch(
            subject=records.subject[record_indices],
            exclusion_reason=records.exclusion_reason[record_indices],
            row_numbers=[row_numbers[row_numbers > 0]],
        )
        self.count_by_reason.update(dict(enumerate(np.bincount(rows.exclusion_reason).tolist())))
        self.append_batch(rows)


def _map_arrays(batch: RecordBatch, transform: Callable[[Any], Any]) -> RecordBatch:
    """Return `batch` with `transform` applied to its columns and to its `skipped_indices`."""
    return replace(batch.map_columns(transform), skipped_indices=transform(batch.skipped_indices))
