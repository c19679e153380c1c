"""Parse the conditions of --where and --censored, and evaluate them on the rows of a table."""

import operator
import re
import threading
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.errors import PrederrError, format_flag
from prederr.formatting import quote_value
from prederr.parsing.cells import CellReader, ColumnRef
from prederr.parsing.column_types import Usage, list_date_formats
from prederr.parsing.datetimes import (
    DateFormat,
    Instants,
    compute_period_ends,
    convert_to_hours,
)
from prederr.parsing.label_encoding import LabelEncoder
from prederr.parsing.labels import (
    Notation,
    normalize_booleans,
    normalize_keys,
    normalize_labels,
    normalize_names,
)
from prederr.readers.base import InputTable, map_distinct, to_text

_INEQUALITIES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_COMPARISON = re.compile(rf"({_QUOTED}|[^=!<>]+?)\s*(==|!=|<=|>=|<|>|=)\s*(.+)", re.DOTALL)
_MEMBERSHIP = re.compile(r"(.+)\s(in)\s+(.+)", re.IGNORECASE | re.DOTALL)
# Without this check, 'a != 1 and b == 2' would compare a with the text '1 and b == 2'.
_INVALID_OPERAND = re.compile(r"^[=!]|^>$|(?:\s(?:and|or)\s|[&|]).*(?:[=<>]|\sin\s)", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d\b")
# A number that has several labels: 1.1 and 1.10, or 7 and 007.
_PLAIN_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


@dataclass(frozen=True, kw_only=True)
class Condition:
    """A parsed `COLUMN OPERATOR VALUE` or `COLUMN in A,B`. `text` is the original."""

    text: str
    column: str
    comparison: str
    values: tuple[str, ...]
    quoted_values: frozenset[str]
    # The value of an inequality, unless it is a date. A duration is in hours.
    threshold: float | None = None

    @property
    def is_inequality(self) -> bool:
        return self.comparison in _INEQUALITIES

    @property
    def compares_numbers(self) -> bool:
        return self.threshold is not None

    @property
    def column_usage(self) -> Usage:
        """What the values require of the column: a date can only be compared with dates."""
        if self.is_inequality:
            return Usage.LABEL if self.compares_numbers else Usage.DATE
        has_iso_date = any(_ISO_DATE.match(value) for value in self.values)
        return Usage.CALENDAR_TIME if has_iso_date else Usage.LABEL


def parse_condition(text: str, option: str) -> Condition:
    """Parse `text` as a condition. Raise `PrederrError`, naming `option`, if it is invalid."""
    match = _COMPARISON.fullmatch(text) or _MEMBERSHIP.fullmatch(text)
    if match and re.search(r"\sin(?:\s|$)", match[1]) and "," in match[3]:
        match = _MEMBERSHIP.fullmatch(text)  # as in: age in <65,>=65
    if not match or _INVALID_OPERAND.search(match[3]):
        raise _make_syntax_error(f"The condition {quote_value(text)} has invalid syntax.", option)
    comparison = "==" if match[2] == "=" else match[2].lower()
    operands = [match[3]]
    if comparison == "in":
        value_list = re.sub(r"^[(\[](.*)[)\]]$", r"\1", match[3])
        operands = re.findall(rf"\s*({_QUOTED}|[^,]+)", value_list)
    if not operands:
        raise _make_syntax_error(f"The condition {quote_value(text)} lists no value.", option)

    number = None
    if comparison in _INEQUALITIES:
        value = pl.Series([_strip_quotes(operands[0]).replace("\N{MINUS SIGN}", "-")])
        number = value.cast(pl.Float64, strict=False).fill_nan(None)[0]
        if number is None:
            number = convert_to_hours(value)[0]
        if number is None and not _parse_with_all_formats(value[0]):
            message = f"In {quote_value(text)}, {comparison} needs a number or a date."
            raise _make_syntax_error(message, option)
    return Condition(
        text=text,
        column=_strip_quotes(match[1]),
        comparison=comparison,
        values=tuple(map(_strip_quotes, operands)),
        quoted_values=frozenset(map(_strip_quotes, filter(_is_quoted, operands))),
        threshold=number,
    )


def _make_syntax_error(message: str, option: str) -> PrederrError:
    """Return the error `message` for `option`, with the syntax of a condition as its hint."""
    hint = (
        "Write 'COL OP VALUE' with == != < <= > >=, or 'COL in A,B'."
        f" Repeat {format_flag(option)} for each condition."
    )
    return PrederrError(message, hint, option=option)


def _is_quoted(text: str) -> bool:
    return re.fullmatch(_QUOTED, text.strip()) is not None


def _strip_quotes(text: str) -> str:
    return text.strip()[1:-1] if _is_quoted(text) else text.strip()


@cache
def _parse_with_all_formats(text: str) -> dict[DateFormat, Instants]:
    """Return the date `text`, parsed with each format that matches it."""
    instants_by_format = {
        date_format: date_format.parse_instants(pl.Series([text]))
        for date_format in list_date_formats(Usage.DATE, preferred=None)
    }
    return {
        date_format: instants
        for date_format, instants in instants_by_format.items()
        if instants.local.count()
    }


def _compare_dates(reader: CellReader, column: ColumnRef, text: str) -> FloatArray | None:
    """Return -1, 0 or 1 where a date in `column` is before, at or after the date `text`.

    If `text` is a period such as 2023-11, every date in it gives 0. The result is NaN for a cell
    that is not a date, and None if `text` is not one. Raise `PrederrError` if it is ambiguous.
    """
    date_format = reader.get_date_format(column)
    start = date_format.parse_instants(pl.Series([text]))
    if not start.local.count():
        instants_by_format = _parse_with_all_formats(text)
        if not instants_by_format:
            return None
        if len({instants.local[0] for instants in instants_by_format.values()}) > 1:
            message = f"The date {quote_value(text)} in a condition is ambiguous."
            raise PrederrError(message, "Write it as year-month-day, as in 2024-01-31.")
        date_format, start = next(iter(instants_by_format.items()))
    length = 1
    if date_format.period:
        length = (compute_period_ends(start.local, date_format.period) - start.local)[0]
    elapsed = reader.read_instants(column, allow_labels=True).subtract_instants(start)
    return ((elapsed >= length).cast(pl.Float64) - (elapsed < 0).cast(pl.Float64)).to_numpy()


@dataclass(frozen=True, kw_only=True)
class _Operand:
    """One value of an equality or membership condition."""

    text: str
    is_quoted: bool
    label: str | None
    # The code that all cells of equal value share.
    code: int


class Filter:
    """Evaluates `condition` on `column` of `table`. `role` is "observed", "subject" or None.

    Equality is by value, so 1.1 matches 1.10, and a quoted value matches its text only. If a
    "subject" column has both formats, a value matches only its exact label.
    """

    def __init__(
        self,
        condition: Condition,
        column: ColumnRef,
        role: str | None,
        table: InputTable,
        decimal_separator: str,
    ) -> None:
        self.condition = condition
        # The values of the condition that have matched a row so far.
        self.matched_values: set[str] = set()
        self._column = column
        self._role = role
        self._table = table
        self._notation = Notation(decimal_separator=decimal_separator, is_nonmem=table.is_nonmem)
        self._encoder = LabelEncoder(normalize_keys)
        self._operands = [
            self._encode_operand(text) for text in condition.values if not condition.is_inequality
        ]
        self._is_column_scanned = False
        self._scan_lock = threading.Lock()

    @property
    def merged_labels(self) -> list[str]:
        """The labels, such as 1.1 and 1.10, that one value has matched together so far."""
        merged_labels = []
        for operand in self._operands:
            is_by_value = not operand.is_quoted and self._role != "subject"
            if is_by_value and _PLAIN_NUMBER.fullmatch(operand.label or ""):
                labels = self._get_seen_labels(operand.code)
                merged_labels += labels if len(labels) > 1 else []
        return merged_labels

    def evaluate_rows(self, reader: CellReader) -> BoolArray:
        """Return a mask of the rows in the batch of `reader` that satisfy the condition."""
        if self.condition.is_inequality:
            return self._evaluate_inequality(reader)

        @cache
        def read_labels() -> tuple[pl.Series, IntArray]:
            cells = reader.read_series(self._column)
            return cells, self._encoder.encode_cells(cells, self._notation, origin="table")

        is_listed = np.zeros(len(reader.batch), bool)
        for operand in self._operands:
            if operand.is_quoted and operand.text:
                is_match = self._match_text(reader, operand.text)
            elif (is_same_time := self._match_time(reader, operand.text)) is not None:
                is_match = is_same_time
            else:
                is_match = self._match_value(*read_labels(), operand)
            if is_match.any():
                self.matched_values.add(operand.text)
                is_listed |= is_match
        return ~is_listed if self.condition.comparison == "!=" else is_listed

    def _evaluate_inequality(self, reader: CellReader) -> BoolArray:
        """Return a mask of the rows whose value satisfies the inequality."""
        compare = _INEQUALITIES[self.condition.comparison]
        threshold = self.condition.threshold
        if threshold is None or reader.is_date_column(self._column):
            reader.read_instants(self._column)  # Raises if a cell is not a date.
            (text,) = self.condition.values
            if (order := _compare_dates(reader, self._column, text)) is None:
                message = (
                    f"The column {quote_value(self._column.name)} holds dates, but"
                    f" {quote_value(self.condition.text)} compares it with a number."
                )
                raise PrederrError(message, "Write a date, as in 2024-01-31.", self._table.name)
            return np.asarray(compare(order, 0))
        # A censored value cannot be compared. It passes, and is later excluded as censored.
        values, is_censored = reader.read_measurements(self._column, self._role == "observed")
        is_satisfied: BoolArray = compare(values, threshold)
        return is_satisfied if is_censored is None else is_satisfied | is_censored

    def _encode_operand(self, text: str) -> _Operand:
        """Encode the value `text`, which may use a decimal point in a file with decimal commas."""
        labels = normalize_labels(pl.Series([text]), self._notation if "," in text else Notation())
        return _Operand(
            text=text,
            is_quoted=text in self.condition.quoted_values,
            label=labels[0],
            code=int(self._encoder.encode_cells(labels, Notation(), origin="condition")[0]),
        )

    def _match_text(self, reader: CellReader, text: str) -> BoolArray:
        """Return a mask of the rows whose cell, or the label of whose date, is `text`."""
        is_stored_as_text = self._table.is_text_column(self._column.indices[0])

        def normalize_text(cells: pl.Series) -> pl.Series:
            names = normalize_names(to_text(cells), self._notation)
            return names if is_stored_as_text else normalize_booleans(names)

        expected = normalize_text(pl.Series([text]))[0]
        is_match = map_distinct(reader.read_stored(self._column), normalize_text) == expected
        if reader.is_date_column(self._column):
            is_match |= reader.read_series(self._column) == text
        return np.asarray(is_match.fill_null(False).to_numpy())

    def _match_time(self, reader: CellReader, text: str) -> BoolArray | None:
        """Return a mask of the rows at the date or duration `text`; None if either is not one."""
        if reader.is_date_column(self._column):
            order = _compare_dates(reader, self._column, text)
            return None if order is None else np.asarray(order == 0)
        if reader.is_duration_column(self._column):
            value = pl.Series([text])
            hours = convert_to_hours(value).fill_null(value.cast(pl.Float64, strict=False))[0]
            if hours is not None:
                return np.asarray(reader.read_numbers_leniently(self._column) == hours)
        return None

    def _match_value(self, cells: pl.Series, codes: IntArray, operand: _Operand) -> BoolArray:
        """Return a mask of the `cells`, whose label codes are `codes`, that equal `operand`."""
        is_match = np.asarray(codes == operand.code)
        is_number = _PLAIN_NUMBER.fullmatch(operand.label or "")
        if self._role == "subject" and is_number and is_match.any():
            is_match[is_match] = self._match_format(cells.filter(is_match), operand)
        return is_match

    def _match_format(self, cells: pl.Series, operand: _Operand) -> BoolArray:
        """Return a mask of the `cells`, all equal in value to `operand`, that match it."""
        distinct_cells = cells.unique()
        # The text of a numeric column always has a decimal point.
        notation = Notation() if cells.dtype.is_numeric() else self._notation
        is_exact = normalize_labels(to_text(distinct_cells), notation) == operand.label
        if is_exact.all() or not self._has_several_formats(operand.code):
            return np.ones(len(cells), bool)
        return cells.is_in(distinct_cells.filter(is_exact).implode()).to_numpy()

    def _has_several_formats(self, code: int) -> bool:
        """Return whether the whole table has several labels for the value with `code`.

        If the rows read so far have only one, this reads the column again, at most once.
        """
        index = self._column.indices[0]
        if not self._table.is_text_column(index):
            return False
        with self._scan_lock:
            if not self._is_column_scanned and len(self._get_seen_labels(code)) == 1:
                for parse_batch in self._table.iter_batches([index]):
                    text = parse_batch().get_text(index)
                    self._encoder.encode_cells(text, self._notation, origin="table")
                self._is_column_scanned = True
        return len(self._get_seen_labels(code)) > 1

    def _get_seen_labels(self, code: int) -> list[str]:
        """Return the sorted labels of the cells read so far that have the value with `code`."""
        labels: set[str] = set()
        for origin, raw_labels, codes in self._encoder.get_raw_labels():
            if origin == "table":
                labels.update(normalize_labels(raw_labels.filter(codes == code), self._notation))
        return sorted(labels)
