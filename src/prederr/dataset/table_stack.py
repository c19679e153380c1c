"""Read several tables as one sequence of rows, in a single pass."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from prederr import limits
from prederr.arrays import IntArray
from prederr.config.options import Options
from prederr.dataset.inputs import MappedTable
from prederr.dataset.record_batch import UNUSED, RecordBatch, concat_batches
from prederr.dataset.record_parser import Encoders, parse_batch
from prederr.errors import PrederrError
from prederr.formatting import quote_value
from prederr.parallel import map_in_order
from prederr.readers.base import PendingBatch
from prederr.readers.row_scan import hash_rows
from prederr.validation.total_rows import BatchSummary, TotalRowScanner, validate_no_total_rows

type ProgressCallback = Callable[[str], None]


class _ParseJob(NamedTuple):
    """One batch to parse. Its row range is known only once the preceding batch is parsed."""

    table_index: int
    read_cells: PendingBatch
    start_row: Future[int]
    end_row: Future[int]


class TableStack:
    """The data tables, or the tables of one --predictions, with rows numbered across them."""

    def __init__(
        self,
        tables: Sequence[MappedTable],
        encoders: Encoders,
        options: Options,
        report_progress: ProgressCallback,
    ) -> None:
        """Stack the unread `tables`. Stacks that are joined must share their `encoders`."""
        self.tables = tables
        self.encoders = encoders
        # Messages describe the stack by its first table.
        self.mapping = tables[0].mapping
        # The columns of `RecordBatch.keys`. Joining forecasts appends their origin.
        self.key_columns = list(self.mapping.keys)
        self.name = tables[0].table.name
        self.is_nonmem = tables[0].table.is_nonmem
        # The number of rows of each table. Complete once the stack is read.
        self.row_counts = [0] * len(tables)
        self._options = options
        self._report_progress = report_progress
        # With a key, duplicates are detected on the key instead.
        self._hashes_rows = not self.mapping.keys

    @property
    def identifier_roles(self) -> list[str]:
        """The roles that identify a row, in addition to the key columns."""
        is_present = {
            "subject": self.mapping.subject,
            "outcome": self.mapping.outcome or len(self._options.observed) > 1,
            "model": self.mapping.model,
        }
        return [role for role in is_present if is_present[role]]

    def read_all_rows(self) -> RecordBatch:
        """Read the stack into memory as one batch."""
        return concat_batches(self.map_batches(lambda batch: batch))

    def map_batches[Result](self, function: Callable[[RecordBatch], Result]) -> Iterator[Result]:
        """Read the stack, and yield the result of `function` for each non-empty batch, in order.

        `function` runs in the thread that parsed the batch. Raise PrederrError at the end if there
        is no row, or if a data table has a total row.
        """
        scanners = []
        if self.mapping.is_data and "totals" not in self._options.allow:
            scanners = [
                TotalRowScanner(mapped.table, mapped.mapping, mapped.notation, self._options.ignore)
                for mapped in self.tables
            ]

        def run_job(job: _ParseJob) -> tuple[_ParseJob, BatchSummary | None, list[Result]]:
            batches, summary = self._parse_job(job, scanners[job.table_index] if scanners else None)
            return job, summary, [function(batch) for batch in batches if len(batch)]

        for job, summary, results in map_in_order(run_job, self._iter_jobs(scanners)):
            end_row = job.end_row.result()
            if end_row > limits.MAX_ROWS:
                message = f"The input exceeds the limit of {limits.MAX_ROWS:,} rows."
                table_name = self.tables[job.table_index].table.name
                raise PrederrError(message, "Analyse a subset of the rows.", table_name)
            self.row_counts[job.table_index] += end_row - job.start_row.result()
            if summary:
                scanners[job.table_index].add_summary(summary)
            yield from results
            self._report_progress(f"Reading: {end_row:,} rows")
        if not any(self.row_counts):
            location = self.name if len(self.tables) == 1 else ""
            message = "There is a header but no records."
            raise PrederrError(message, "Use a file with at least one data row.", location)
        validate_no_total_rows(scanners)

    def _iter_jobs(self, scanners: Sequence[TotalRowScanner]) -> Iterator[_ParseJob]:
        """Yield a job for each batch, which also reads the columns that the input checks need."""
        start_row: Future[int] = Future()
        start_row.set_result(0)
        for table_index, mapped in enumerate(self.tables):
            checked_indices = scanners[table_index].text_indices if scanners else ()
            if self._hashes_rows:
                checked_indices = range(len(mapped.table.columns))
            for read_cells in mapped.table.iter_batches(
                mapped.column_indices, mapped.numeric_indices, unused_indices=checked_indices
            ):
                job = _ParseJob(table_index, read_cells, start_row, Future())
                yield job
                start_row = job.end_row

    def _parse_job(
        self, job: _ParseJob, scanner: TotalRowScanner | None
    ) -> tuple[list[RecordBatch], BatchSummary | None]:
        """Parse `job` into numbered record batches, and summarize it for the total-row check."""
        mapped = self.tables[job.table_index]
        try:
            cells = job.read_cells()
            batches = parse_batch(cells, mapped, self.encoders, self._options)
            summary = None
            if scanner:
                # A spreadsheet's sum skips text cells.
                masked = [batch.mask_censored_text() for batch in batches]
                summary = scanner.summarize_batch(cells, masked)
            row_hash = UNUSED
            if self._hashes_rows:
                row_hash = hash_rows(cells, mapped.table.columns, mapped.numeric_indices)
            # Jobs start in order, so this cannot wait on a job that is still queued.
            row_offset = job.start_row.result()
        except BaseException as error:
            job.end_row.set_exception(error)
            raise
        job.end_row.set_result(row_offset + len(cells))
        numbered = [replace(batch, row_offset=row_offset, row_hash=row_hash) for batch in batches]
        return numbered, summary

    def locate_rows(self, row_numbers: IntArray) -> tuple[IntArray, IntArray]:
        """Return the table index of each of `row_numbers`, and its row number in that table."""
        offsets = np.cumsum([0, *self.row_counts])
        table_indices = np.searchsorted(offsets, row_numbers) - 1
        return table_indices, row_numbers - offsets[table_indices]

    def get_table(self, row_number: int) -> MappedTable:
        """Return the table that contains the row `row_number`."""
        (table_index,), _ = self.locate_rows(np.array([row_number]))
        return self.tables[int(table_index)]

    def format_row_location(self, row_number: int) -> str:
        """Return the file and line of the row `row_number`. This reads the file again."""
        _, (number_in_table,) = self.locate_rows(np.array([row_number]))
        return self.get_table(row_number).table.format_location(int(number_in_table) - 1)

    def format_record_location(self, batch: RecordBatch, index: int) -> str:
        """Return the file and line of the record at `index` in `batch`."""
        return self.format_row_location(int(batch.get_row_numbers()[index]))

    def format_key(self, batch: RecordBatch, index: int, roles: Collection[str]) -> str:
        """Return the `roles` and keys of record `index` of `batch`, such as: ID '7', t '2'."""
        parts = []
        for role in self.identifier_roles:
            if role in roles and (columns := getattr(self.mapping, role)):
                label = getattr(self.encoders, role).get_labels()[int(getattr(batch, role)[index])]
                parts.append(
                    f"{'/'.join(column.name for column in columns)} {quote_value(label or '')}"
                )
        for column, key in zip(self.key_columns, batch.keys, strict=False):
            label = self.encoders.keys.decode_keys(key[[index]])[0] or ""
            parts.append(f"{column.name} {quote_value(label)}")
        return ", ".join(parts)
