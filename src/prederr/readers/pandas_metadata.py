"""Decode what pandas stores in its own notation: Period ordinals and range indexes."""

import json
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl

from prederr.readers.columnar import ColumnarTable

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MICROSECONDS_BY_ALIAS = {"h": 3600 * 10**6, "min": 60 * 10**6, "s": 10**6, "ms": 1000, "us": 1}
# The aliases of pandas before 2.2.
_NEW_ALIASES = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def format_period_ordinals(ordinals: pl.Series, frequency: str) -> pl.Series:
    """Return the pandas Period `ordinals` of `frequency`, such as "M" or "Q-DEC", as text.

    Calendar years, quarters and months become 2021, 2021-Q2 and 2021-05. Any other period becomes
    its first month, day or instant. Raise ValueError for an unknown `frequency`.
    """
    alias, _, anchor = frequency.lstrip("0123456789").partition("-")
    alias = _NEW_ALIASES.get(alias, alias)
    if alias in ("Y", "Q"):
        # A fiscal year is numbered by the calendar year in which it ends.
        month_offset = _MONTHS.index(anchor or "DEC") - 11
        months = ordinals * (3 if alias == "Q" else 12) + month_offset
        calendar_format = "%Y-Q%q" if alias == "Q" else "%Y"
        return _format_months(months, "%Y-%m" if month_offset else calendar_format)
    if alias == "M":
        return _format_months(ordinals, "%Y-%m")
    if alias in _MICROSECONDS_BY_ALIAS:
        instants = (ordinals * _MICROSECONDS_BY_ALIAS[alias]).cast(pl.Datetime("us"))
        return instants.dt.to_string("%F %T%.f")
    if alias == "ns":
        return ordinals.cast(pl.Datetime("ns")).dt.to_string("%F %T%.f")
    # Day 0, 1970-01-01, is a Thursday.
    if alias == "D":
        days = ordinals
    elif alias == "W":
        days = ordinals * 7 + _WEEKDAYS.index(anchor or "SUN") - 10
    elif alias == "B":
        days = (ordinals + 3) // 5 * 7 + (ordinals + 3) % 5 - 3
    else:
        raise ValueError(f"the pandas Period frequency {frequency!r} is not supported")
    return days.cast(pl.Date).cast(pl.String)


def _format_months(months: pl.Series, date_format: str) -> pl.Series:
    """Return `months`, which count from January 1970, as text in `date_format`."""
    dates = pl.date(1970 + pl.first() // 12, pl.first() % 12 + 1, 1)
    return months.to_frame().select(dates.dt.to_string(date_format)).to_series()


def find_range_index(metadata: str | bytes | None) -> tuple[str, range] | None:
    """Return the name and values of a named RangeIndex in a file's pandas `metadata`, or None."""
    with suppress(ValueError, TypeError, KeyError):  # The metadata is absent or invalid.
        for index in json.loads(metadata or "")["index_columns"]:
            if isinstance(index, dict) and index["name"] is not None:
                return str(index["name"]), range(index["start"], index["stop"], index["step"])
    return None


def add_range_index(table: ColumnarTable, name: str, values: range, row_count: int) -> None:
    """Add the index `name` to `table` as a column, if it has one of `values` for each row.

    The metadata is stale if another library filtered the table to `row_count` rows.
    """
    if values[row_count - 1 :] and not values[row_count:]:
        table.add_generated_column(name, partial(_slice_range, values))


def _slice_range(values: range, row_indices: range) -> pl.Series:
    """Return `values` at `row_indices` as a Series."""
    part = values[row_indices.start : row_indices.stop]
    return pl.Series(np.arange(part.start, part.stop, part.step))
