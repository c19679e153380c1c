"""Detect subject names that are misspelled, or that were rounded so that subjects are merged."""

from collections.abc import Collection
from functools import partial

import numpy as np
import polars as pl

from prederr.dataset.inputs import MappedTable
from prederr.dataset.store import RecordStore
from prederr.parallel import map_in_order
from prederr.parsing.cells import CellReader, ColumnRef
from prederr.parsing.labels import normalize_names
from prederr.readers.base import LocationFormatter, PendingBatch, find_column_indices, map_distinct
from prederr.readers.nonmem import SUBPROBLEM

# A spreadsheet prints six digits of a number that has twelve or more, and NONMEM prints five.
_SPREADSHEET_ROUNDING = r"^[1-9]\d{5}0{6,}$"
_NONMEM_ROUNDING = r"^-?[1-9]\d{4}0+$"
# The values of EVID at which the time may restart.
_RESET_EVENTS = (3, 4)


def find_rounded_names(names: pl.Series, has_nonmem_table: bool) -> pl.Series:
    """Return the `names` that may be rounded numbers."""
    pattern = _SPREADSHEET_ROUNDING
    if has_nonmem_table:
        pattern += f"|{_NONMEM_ROUNDING}"
    return names.filter(names.str.contains(pattern))


def format_rounding_hint(has_nonmem_table: bool) -> str:
    """Return the remedy for rounded subject names."""
    if has_nonmem_table:
        return "NONMEM prints five digits: write the table with a wider IDFORMAT or FORMAT."
    return "A spreadsheet rounds long numbers: export the column as text."


def find_time_restart(
    mapped: MappedTable, time: ColumnRef, names: Collection[str]
) -> tuple[str, str] | None:
    """Return the subject and location of the first row at which `time` decreases within a subject.

    Only the subjects `names` count. A reset event (EVID 3 or 4) and a new subproblem may restart
    the time. This reads the table of `mapped` again.
    """
    table = mapped.table
    subject_index = mapped.mapping.subject[0].indices[0]
    event, subproblem = (
        ColumnRef(name, find_column_indices(name, table.columns)) for name in ("EVID", SUBPROBLEM)
    )
    indices = list({subject_index, time.indices[0], *event.indices, *subproblem.indices})
    normalize_subjects = partial(normalize_names, notation=mapped.notation)

    def parse_rows(read_cells: PendingBatch) -> tuple[pl.DataFrame, LocationFormatter]:
        batch = read_cells()
        cells = CellReader(batch, mapped.notation, table.name)
        numbers = {
            role: cells.read_numbers_leniently(column) if column.indices else np.zeros(len(batch))
            for role, column in {"time": time, "event": event, "subproblem": subproblem}.items()
        }
        subjects = map_distinct(batch.get_text(subject_index), normalize_subjects)
        rows = pl.DataFrame({"subject": subjects, **numbers}, nan_to_null=True).with_row_index()
        return rows, batch.format_location

    previous_row: list[pl.DataFrame] = []
    for rows, format_location in map_in_order(parse_rows, table.iter_batches(indices)):
        rows = pl.concat([*previous_row, rows])
        restarts = rows.filter(
            pl.col("subject").is_in(names),
            pl.col("subject") == pl.col("subject").shift(),
            pl.col("subproblem") == pl.col("subproblem").shift(),
            pl.col("time") < pl.col("time").shift(),
            ~pl.col("event").fill_null(0).is_in([float(code) for code in _RESET_EVENTS]),
        )
        if len(restarts):
            return restarts["subject"][0], format_location(restarts["index"][0])
        previous_row = [rows.tail(1)]
    return None


def select_used_subjects(sorted_subjects: pl.DataFrame, store: RecordStore) -> pl.DataFrame:
    """Return the rows of `sorted_subjects` whose subject has a record in `store`."""
    codes = sorted_subjects["index"].to_numpy()
    is_used = np.zeros(int(codes.max()) + 1, bool)
    list(store.map_batches(lambda batch: is_used.put(batch.subject, True)))
    return sorted_subjects.filter(is_used[codes])


def find_similar_names(sorted_subjects: pl.DataFrame) -> pl.DataFrame:
    """Return the (`left`, `right`) pairs of adjacent names with equal sort keys, as s01 and S1."""
    sort_keys = pl.exclude("index", "number", "name")
    has_equal_keys = pl.all_horizontal(sort_keys == sort_keys.shift())
    has_equal_number = pl.col("number") == pl.col("number").shift()
    pairs = sorted_subjects.select(
        left=pl.col("name").shift(), right="name", is_candidate=has_equal_keys | has_equal_number
    )
    left, right = pl.col("left"), pl.col("right")
    # A float distinguishes only 15 significant digits.
    is_exact = ~right.str.contains(r"[1-9]\d{15}|\d[eE]\d")
    differs_in_case_only = left.str.to_lowercase() == right.str.to_lowercase()
    return pairs.filter("is_candidate").filter(is_exact | differs_in_case_only).select(left, right)
