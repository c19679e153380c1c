"""Fits a table to the page width by wrapping its cells or transposing it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from prederr.report.document import Column, Table, TableCell
from prederr.report.table_parts import build_text_column

# A key is not pivoted if its levels would get fewer characters each.
_MIN_PIVOTED_COLUMN_WIDTH = 4


def fit_table(table: Table, max_width: int) -> Table:
    """Return the most readable layout of `table` that fits in `max_width` characters.

    If none fits, return the narrowest layout, which has one value per row.
    """
    for layout in _iter_layouts(table, max_width):
        if layout.width <= max_width:
            return layout
    return _transpose_table(table, None)


def _iter_layouts(table: Table, max_width: int) -> Iterator[Table]:
    """Yield candidate layouts of `table` for `max_width`, from most to least readable."""
    yield table
    yield replace(table, lines=2)
    transposed_tables = [
        _transpose_table(table, column)
        for column in table.columns
        if column.is_key
        and len(set(_get_level_ids(column))) <= max_width // _MIN_PIVOTED_COLUMN_WIDTH
    ]
    for layout in transposed_tables:
        yield layout
        yield replace(layout, lines=2)
    for layout in (table, *transposed_tables):
        yield replace(layout, lines=3)


def _get_level_ids(key: Column) -> Sequence[object]:
    """Return an identifier for each cell of `key`: its rank, since shortened names can collide."""
    return key.order or key.cells


def _transpose_table(table: Table, pivot: Column | None) -> Table:
    """Return `table` with a row per value column and a column per level of the key `pivot`.

    Without `pivot`, the result has a single value column. With Range as `pivot`:

        Range  Model  MAE  RMSE          Metric  Model  low  high
        low    a      1    2             MAE     a      1    3
        high   a      3    4       →     RMSE    a      2    4
    """
    keys = [column for column in table.columns if column.is_key and column is not pivot]
    value_columns = [column for column in table.columns if not column.is_key]
    pivot_levels = _get_level_ids(pivot) if pivot else [None] * table.height
    # For each combination of the remaining keys: the source row index of each pivot level.
    row_groups: dict[tuple[object, ...], dict[object, int]] = {}
    for row_index, level in enumerate(pivot_levels):
        key_ids = tuple(_get_level_ids(key)[row_index] for key in keys)
        row_groups.setdefault(key_ids, {})[level] = row_index
    groups = list(row_groups.values())

    # Each output row is (value column, row group, whether it shows the keys). Values that
    # readers compare stay adjacent: one metric of all models, or all metrics of one group.
    is_metric_major = pivot is table.columns[0]
    if is_metric_major:
        rows = []
        for column in value_columns:
            if _is_shared_count(column, pivot_levels):
                rows.append((column, groups[0], False))
            else:
                rows += [(column, group, True) for group in groups]
    else:
        rows = [(column, group, True) for group in groups for column in value_columns]

    columns = []
    for key in keys:
        cells = [
            key.table_cells[min(group.values())]._replace(sort_value=None)
            if shows_keys
            else TableCell("")
            for _, group, shows_keys in rows
        ]
        columns.append(replace(key, table_cells=cells))
    headings = build_text_column("Metric", (column.heading for column, _, _ in rows), is_key=True)
    columns.insert(0 if is_metric_major else len(columns), headings)

    labels = dict(zip(pivot_levels, pivot.cells, strict=True)) if pivot else {None: "Value"}
    for level, label in labels.items():
        cells = [
            column.table_cells[group[level]] if level in group else TableCell("")
            for column, group, _ in rows
        ]
        columns.append(Column(label=label, table_cells=cells))
    return replace(table, columns=columns, failed=())


def _is_shared_count(column: Column, pivot_levels: Sequence[object]) -> bool:
    """Return whether `column` is a count with a single value for each of `pivot_levels`."""
    if not column.is_count:
        return False
    return len(set(zip(pivot_levels, column.cells, strict=True))) == len(set(pivot_levels))
