"""Detect whether a table uses a decimal point or a decimal comma.

A cell such as 0,5 or 1.234,5 is *unambiguous*: it is valid under one separator only. A cell such
as 1.250 is *ambiguous*: it is 1.25 or 1250. A separator is accepted if it has at least one
unambiguous cell for every 20 ambiguous cells that it reads as decimals, and for every 2 that it
reads as thousands. One mistyped cell therefore cannot scale a whole column by 1000.

A column whose points could all separate thousands, and that also has three-digit integers (1.250
and 980), is never read with a decimal point unless --decimal says so.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from prederr.config.options import Options
from prederr.errors import PrederrError
from prederr.formatting import quote_value
from prederr.parallel import map_in_order
from prederr.parsing.column_types import SAMPLE_ROW_COUNT
from prederr.parsing.numbers import GROUPING_CHARACTERS, OTHER_SEPARATOR
from prederr.readers.base import InputTable, LocationFormatter, PendingBatch, format_column_location

# The text of a cell, and a function that formats its location.
type _Example = tuple[str, Callable[[], str]]

# Detection stops when an accepted separator has this many unambiguous cells.
_CONCLUSIVE_CELL_COUNT = 50
# The ambiguous cells allowed per unambiguous cell, by how the separator reads them.
_MAX_DECIMALS_RATIO = 20
_MAX_THOUSANDS_RATIO = 2

_THREE_DIGIT_INTEGER = r"^\s*[-+]?[1-9]\d\d\s*$"
_SIGN_PREFIX = r"^\s*[<>≤≥]?\s*[-+\u2212\u2013]?"
_CENSORED_PREFIX = r"^\s*[<>≤≥]"


@dataclass(frozen=True, kw_only=True)
class _NumberPatterns:
    """Regular expressions for the non-integer or grouped numbers of one decimal separator."""

    valid: str
    ambiguous: str
    # Numbers such as 0.250 and 1234.500, which have as many decimals as an ambiguous cell.
    three_decimals: str

    @classmethod
    def from_separators(cls, decimal: str, thousands: str, exponent: str) -> _NumberPatterns:
        """Build the patterns from the regex fragments `decimal`, `thousands` and `exponent`."""
        integer = rf"(?:\d*|\d{{1,3}}(?:(?:{thousands}|[{GROUPING_CHARACTERS}])\d{{2,3}})+)"
        millions = rf"[1-9]\d{{0,2}}(?:{thousands}\d{{2,3}})+{thousands}\d{{3}}"
        return cls(
            valid=rf"{_SIGN_PREFIX}(?:{integer}{decimal}\d+{exponent}|{millions})\s*$",
            ambiguous=rf"{_SIGN_PREFIX}[1-9]\d{{0,2}}{decimal}\d{{3}}\s*$",
            three_decimals=rf"{_SIGN_PREFIX}{integer}{decimal}\d{{3}}\s*$",
        )


_PATTERNS = {
    # Programs also write 1.5e-07 among decimal commas, so that form is no evidence of a point.
    "point": _NumberPatterns.from_separators(r"\.", ",", exponent=""),
    "comma": _NumberPatterns.from_separators(",", r"\.", exponent=r"(?:[eEdD][-+]?\d+)?"),
}


@dataclass
class _Evidence:
    """Counts of cells, by the separator that they require or, if ambiguous, contain."""

    unambiguous_counts: Counter[str] = field(default_factory=Counter)
    # Censored cells such as <0,5 are typed by hand, so they are weaker evidence than numbers.
    censored_counts: Counter[str] = field(default_factory=Counter)
    three_decimal_counts: Counter[str] = field(default_factory=Counter)
    # Enough distinct unambiguous cells to tell whether there are at least two.
    unambiguous_examples: dict[str, set[str]] = field(default_factory=dict)
    ambiguous_counts: Counter[str] = field(default_factory=Counter)
    ambiguous_examples: dict[str, _Example] = field(default_factory=dict)

    def add_columns(self, columns: Iterable[pl.Series], format_location: LocationFormatter) -> None:
        """Count the cells of the text `columns`. `format_location` describes a row index."""
        for column in columns:
            if column.str.contains("[.,]").any():
                for separator in _PATTERNS:
                    self._count_cells(column, separator, format_location)

    def _count_cells(
        self, column: pl.Series, separator: str, format_location: LocationFormatter
    ) -> None:
        """Add the cells of `column` that are valid under `separator` to the counts and examples."""
        patterns = _PATTERNS[separator]
        is_ambiguous = column.str.contains(patterns.ambiguous)
        if (rows := is_ambiguous.arg_true()).len():
            self.ambiguous_counts[separator] += len(rows)
            example = column[rows[0]], partial(format_location, rows[0])
            self.ambiguous_examples.setdefault(separator, example)
        unambiguous = column.filter(column.str.contains(patterns.valid) & ~is_ambiguous)
        numbers = unambiguous.filter(~unambiguous.str.contains(_CENSORED_PREFIX))
        has_three_decimals = numbers.str.contains(patterns.three_decimals)
        self.censored_counts[separator] += len(unambiguous) - len(numbers)
        self.unambiguous_counts[separator] += len(numbers)
        self.three_decimal_counts[separator] += int(has_three_decimals.sum())
        self.unambiguous_examples.setdefault(separator, set()).update(numbers.unique().head(2))

    def get_majority_separator(self) -> str | None:
        """Return the separator with the most unambiguous or censored cells, if any."""
        counts = self.unambiguous_counts + self.censored_counts
        return max(_PATTERNS, key=counts.__getitem__) if counts else None

    def is_sufficient(self, separator: str) -> bool:
        """Return whether `separator` has enough unambiguous cells to decide the ambiguous ones."""
        other_separator = OTHER_SEPARATOR[separator]
        unambiguous_count = self.unambiguous_counts[separator]
        decimal_count = self.ambiguous_counts[separator]
        thousands_count = self.ambiguous_counts[other_separator]
        if self.three_decimal_counts[separator] and not self.unambiguous_counts[other_separator]:
            # A cell such as 0.250 shows a fixed format with three decimals, which explains 1.250.
            decimal_count = 0
        ambiguous_count = decimal_count + thousands_count
        if ambiguous_count <= min(unambiguous_count, 1):
            return True
        # One repeated value counts as a single outlier, unless it is at least half of the cells.
        if len(self.unambiguous_examples[separator]) < 2 and unambiguous_count < ambiguous_count:
            return False
        return (
            decimal_count <= _MAX_DECIMALS_RATIO * unambiguous_count
            and thousands_count <= _MAX_THOUSANDS_RATIO * unambiguous_count
        )

    def get_unanimous_separator(self) -> str | None:
        """Return the separator that has sufficient evidence and no contrary number, if any."""
        separator = self.get_majority_separator()
        if (
            separator
            and self.unambiguous_counts[separator]
            and not self.unambiguous_counts[OTHER_SEPARATOR[separator]]
            and self.is_sufficient(separator)
        ):
            return separator
        return None

    def is_conclusive(self) -> bool:
        """Return whether detection can stop without reading more rows."""
        separator = self.get_majority_separator()
        return (
            separator is not None
            and self.unambiguous_counts[separator] >= _CONCLUSIVE_CELL_COUNT
            and self.is_sufficient(separator)
        )

    def choose_separator(self, delimiter: str | None) -> str | None:
        """Return the separator for a table with the field `delimiter`; None if it is ambiguous."""
        separator = self.get_majority_separator()
        if separator and self.is_sufficient(separator):
            return separator
        # 1.250 defaults to a decimal, unless semicolons or commas suggest a European locale.
        suggests_comma = delimiter == ";" or separator == "comma" or self.ambiguous_counts["comma"]
        return None if suggests_comma and self.ambiguous_counts.total() else "point"


def detect_decimal_separator(
    table: InputTable, number_indices: Sequence[int], label_indices: Sequence[int], options: Options
) -> str:
    """Return "point" or "comma" for `table`. Raise `PrederrError` if its cells are ambiguous.

    The columns at `number_indices` must be numeric. Those at `label_indices`, such as keys, may
    contain any text, so they count only if the numeric columns do not decide.
    """
    separator = _infer_separator(table, number_indices, label_indices, options)
    if separator == "point" and not options.decimal and not table.is_nonmem:
        _validate_decimal_points(table, number_indices)
    return separator


def _validate_decimal_points(table: InputTable, number_indices: Sequence[int]) -> None:
    """Raise `PrederrError` if a column at `number_indices` has cells such as 1.250 and 980.

    A column with an unambiguous point, which is usually in the first rows of `table`, is valid.
    Each further search covers only the columns that are still undecided.
    """
    indices = list(filter(table.is_text_column, number_indices))
    if indices and (parse_first := next(table.iter_batches(indices), None)):
        batch = parse_first()
        samples = {index: batch.get_text(index).head(SAMPLE_ROW_COUNT) for index in indices}
        indices = [index for index in indices if not _has_unambiguous_point(samples[index]).any()]
    if not indices or not table.may_contain_in_number("."):
        return
    integers = _find_first_cells(table, indices, _is_three_digit_integer)
    points = _find_first_cells(table, list(integers), _has_point)
    unambiguous_points = _find_first_cells(table, list(points), _has_unambiguous_point)
    if ambiguous_indices := points.keys() - unambiguous_points.keys():
        index = min(ambiguous_indices)
        value, format_location = points[index]
        integer, _ = integers[index]
        message = (
            f"The point in {quote_value(value)} may separate thousands: every point in the column"
            f" has three digits after it, and the column also has {quote_value(integer)}."
        )
        hint = "Add --decimal comma if 1.250 is 1250 in this file, or else --decimal point."
        location = format_column_location(format_location(), table.columns[index])
        raise PrederrError(message, hint, location)


def _is_three_digit_integer(cells: pl.Series) -> pl.Series:
    """Return a mask of the `cells` that are integers such as 980."""
    has_point = cells.str.contains(".", literal=True)
    return ~has_point if has_point.all() else cells.str.contains(_THREE_DIGIT_INTEGER)


def _has_point(cells: pl.Series) -> pl.Series:
    """Return a mask of the `cells` that contain a point and a digit."""
    has_point = cells.str.contains(".", literal=True)
    return has_point & cells.str.contains(r"\d") if has_point.any() else has_point


def _has_unambiguous_point(cells: pl.Series) -> pl.Series:
    """Return a mask of the `cells` with a point, except those such as 1.250."""
    return _has_point(cells) & ~cells.str.contains(_PATTERNS["point"].ambiguous)


def _find_first_cells(
    table: InputTable, indices: Sequence[int], predicate: Callable[[pl.Series], pl.Series]
) -> dict[int, _Example]:
    """Return the first cell that satisfies `predicate` in each of the columns at `indices`."""

    def search_batch(parse_batch: PendingBatch) -> dict[int, _Example]:
        batch = parse_batch()
        return {
            index: (batch.get_text(index)[row], partial(batch.format_location, row))
            for index in indices
            for row in predicate(batch.get_text(index)).arg_true().head(1)
        }

    examples: dict[int, _Example] = {}
    for batch_examples in map_in_order(
        search_batch, table.iter_batches(indices) if indices else ()
    ):
        examples = batch_examples | examples
        if examples.keys() == set(indices):
            break
    return examples


def _infer_separator(
    table: InputTable, number_indices: Sequence[int], label_indices: Sequence[int], options: Options
) -> str:
    """Return the separator that --decimal or the cells of `table` indicate.

    In a run with several files, unanimous evidence at `number_indices` overrides --decimal.
    """
    has_other_files = len(options.files) > 1 or bool(options.predictions or options.history)
    if options.decimal and not has_other_files:
        return options.decimal
    # Points cannot change the default, unless the delimiter or --decimal suggests commas.
    decisive_characters = ",." if table.separator == ";" or options.decimal == "comma" else ","
    number_evidence, all_evidence = _collect_evidence(
        table, number_indices, label_indices, decisive_characters
    )
    if options.decimal:
        # --decimal may be intended for another file.
        return number_evidence.get_unanimous_separator() or options.decimal
    if number_evidence.ambiguous_counts.total():
        return _require_separator(number_evidence, table.separator)
    # No number is ambiguous, but a single outlier must not decide an ambiguous time or key.
    separator = number_evidence.get_majority_separator()
    if separator and (
        number_evidence.unambiguous_counts[separator] > 1
        or not all_evidence.ambiguous_counts.total()
    ):
        return separator
    return _require_separator(all_evidence, table.separator)


def guess_decimal_separator(columns: Sequence[pl.Series], delimiter: str | None) -> str | None:
    """Return the separator of the text `columns`, given their field `delimiter`, or None."""
    evidence = _Evidence()
    evidence.add_columns(columns, format_location=str)
    return evidence.choose_separator(delimiter)


def _collect_evidence(
    table: InputTable,
    number_indices: Sequence[int],
    label_indices: Sequence[int],
    decisive_characters: str,
) -> tuple[_Evidence, _Evidence]:
    """Return the evidence of the numeric columns of `table`, and that of all given columns.

    Reading stops when the evidence is conclusive, which is usually within the first rows. No
    evidence is collected if a byte search finds none of `decisive_characters` in any number.
    """
    number_indices = list(filter(table.is_text_column, number_indices))
    indices = list(dict.fromkeys([*number_indices, *filter(table.is_text_column, label_indices)]))
    number_evidence = _Evidence()
    all_evidence = _Evidence()
    for batch_index, parse_batch in enumerate(table.iter_batches(indices) if indices else ()):
        batch = parse_batch()
        if batch_index == 0:
            sample = _Evidence()
            sample_columns = (batch.get_text(i).head(SAMPLE_ROW_COUNT) for i in number_indices)
            sample.add_columns(sample_columns, batch.format_location)
            if sample.is_conclusive():
                return sample, sample
            if not any(map(table.may_contain_in_number, decisive_characters)):
                break
        number_evidence.add_columns(map(batch.get_text, number_indices), batch.format_location)
        all_evidence.add_columns(map(batch.get_text, indices), batch.format_location)
        if (number_evidence if number_indices else all_evidence).is_conclusive():
            break
    return number_evidence, all_evidence


def _require_separator(evidence: _Evidence, delimiter: str | None) -> str:
    """Return the separator that `evidence` supports, or raise an error that asks for --decimal."""
    if separator := evidence.choose_separator(delimiter):
        return separator
    ambiguous_separator = max(
        evidence.ambiguous_examples, key=evidence.ambiguous_counts.__getitem__
    )
    value, format_location = evidence.ambiguous_examples[ambiguous_separator]
    message = f"The value {quote_value(value)} may have a decimal or a thousands separator."
    if majority_separator := evidence.get_majority_separator():
        message += f" Too few cells have an unambiguous decimal {majority_separator} to decide."
    hint = "Add --decimal comma if 1,5 is one and a half in this file, or else --decimal point."
    raise PrederrError(message, hint, format_location())
