"""Normalize, join and sort text labels. Null is a missing label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from prederr.parsing.numbers import parse_numbers, split_numbers_and_text
from prederr.readers.base import to_text

ZERO_PADDED_PATTERN = r"^\s*0\d+(?:\.\d+)?\s*$"
# The second alternative is the output of `append_exponent`.
_SCIENTIFIC_PATTERN = r"^-?(?:\d(?:[.,]\d+)?[eED][-+]\d+|\d+\.\d+e\+0)$"


@dataclass(frozen=True, kw_only=True)
class Notation:
    """The number format and the missing-value tokens of one file."""

    decimal_separator: str = "point"
    is_nonmem: bool = False
    # The --missing tokens: the non-numeric ones in lowercase, and the numeric ones by value.
    missing_words: tuple[str, ...] = ()
    missing_numbers: tuple[float, ...] = ()

    @classmethod
    def from_tokens(
        cls, decimal_separator: str, is_nonmem: bool, missing_tokens: Sequence[str]
    ) -> Notation:
        """Create a notation, splitting `missing_tokens` (--missing) into words and numbers."""
        if not missing_tokens:
            return cls(decimal_separator=decimal_separator, is_nonmem=is_nonmem)
        tokens = pl.Series(missing_tokens)
        numbers = (
            tokens.cast(pl.Float64, strict=False)
            .fill_null(parse_numbers(tokens, decimal_separator))
            .fill_nan(None)
        )
        return cls(
            decimal_separator=decimal_separator,
            is_nonmem=is_nonmem,
            missing_words=tuple(tokens.filter(numbers.is_null()).str.to_lowercase()),
            missing_numbers=tuple(numbers.drop_nulls()),
        )

    def without_missing_numbers(self) -> Notation:
        """Return a copy for identifier columns, so that --missing 99 keeps subject 99."""
        return replace(self, missing_numbers=())

    def is_declared_missing(self, text: pl.Series) -> pl.Series:
        """Return a mask of the cells in `text` that are null, empty or a --missing token."""
        is_missing = text.str.to_lowercase().is_in(["", *self.missing_words]).fill_null(True)
        if self.missing_numbers:
            numbers = parse_numbers(text, self.decimal_separator)
            is_missing |= numbers.is_in(self.missing_numbers).fill_null(False)
        return is_missing


def normalize_values(text: pl.Series, notation: Notation) -> pl.Series:
    """Rewrite `text` so that equal values have equal text: 2.50 becomes 2.5, and 007 becomes 7.

    Cells that `notation` declares missing become null.
    """
    numbers, words = split_numbers_and_text(text, notation.decimal_separator)
    normalized = to_text(numbers).fill_null(words.str.normalize("NFC"))
    return set_null(normalized, notation.is_declared_missing(text.str.strip_chars()))


def normalize_labels(text: pl.Series, notation: Notation) -> pl.Series:
    """Apply `normalize_values` to `text`, but keep the zeros of labels such as 1.10 and 02134."""
    values = normalize_values(text, notation)
    stripped = text.str.strip_chars().str.replace(",", ".", literal=True)
    is_decimal = values.str.contains(r"^-?\d+\.\d+$") & (
        stripped.str.strip_chars_end("0") == values
    )
    is_padded = text.str.contains(ZERO_PADDED_PATTERN) & values.is_not_null()
    return stripped.zip_with((is_decimal | is_padded).fill_null(False), values)


def normalize_keys(text: pl.Series, notation: Notation) -> pl.Series:
    """Apply `normalize_values` and `normalize_booleans` to the `text` of a --key column."""
    return normalize_booleans(normalize_values(text, notation))


def normalize_booleans(text: pl.Series) -> pl.Series:
    """Convert the booleans in `text` to lowercase: R writes TRUE and Python writes True."""
    return text.replace({"TRUE": "true", "True": "true", "FALSE": "false", "False": "false"})


def normalize_names(text: pl.Series, notation: Notation) -> pl.Series:
    """Strip the subject or model names in `text`, and set empty or --missing names to null.

    Names remain text, so 007 differs from 7. Only scientific notation such as 1.1000E+02, and any
    number in a NONMEM table, is normalized by value.
    """
    if text.str.contains("[^!-~]").any():
        text = text.str.strip_chars().str.normalize("NFC")
    notation = notation.without_missing_numbers()
    number_pattern = r"^[-\d]" if notation.is_nonmem else _SCIENTIFIC_PATTERN
    if (rows := text.str.contains(number_pattern).arg_true()).len():
        text = text.clone().scatter(rows, normalize_values(text.gather(rows), notation))
    is_missing = notation.is_declared_missing(text) if notation.missing_words else text == ""
    return set_null(text, is_missing)


def set_null(cells: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `cells` with null where `mask` is true. The argument is not modified."""
    return cells.clone().scatter(mask.arg_true(), None) if mask.any() else cells


def join_names(columns: Sequence[pl.Series], separator: str) -> pl.Series:
    """Join `columns` row by row with `separator`, as in A/7. One column is returned unchanged.

    Rows whose joined names would collide have their components quoted.
    """
    if len(columns) == 1:
        return columns[0]
    frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    plain = pl.concat_str(pl.all(), separator=separator)
    quoted = pl.concat_str('"' + pl.all().str.replace_all('"', '""') + '"', separator=separator)
    return frame.select(pl.when(plain.is_duplicated()).then(quoted).otherwise(plain)).to_series()


def sort_naturally(names: pl.Series) -> pl.DataFrame:
    """Sort `names`: numbers by value, then text with S2 before S10, then null.

    The result has the columns "index" (the index in `names`), "number" (the numeric value, if
    any) and "name". Its other columns are sort keys that ignore letter case and leading zeros.
    """
    lowercase = names.str.to_lowercase()
    if names.str.contains(r"[0-9][^0-9]").any():
        sort_keys = {"stem": _pad_numbers(lowercase)}
    else:
        # Fast path: digits occur only as a suffix.
        stem = lowercase.str.strip_chars_end("0123456789")
        suffix = lowercase.str.strip_prefix(stem).cast(pl.Float64, strict=False).fill_null(-1)
        sort_keys = {"stem": stem, "digits": suffix}
    numbers = names.cast(pl.Float64, strict=False).fill_nan(None)
    frame = pl.DataFrame({"number": numbers, **sort_keys, "name": names})
    return frame.with_row_index("index").sort(frame.columns, nulls_last=True)


def _pad_numbers(names: pl.Series) -> pl.Series:
    """Return `names` with each run of digits zero-padded to 24, so that text order is numeric."""
    # Splitting is several times faster than a replacement with capture groups.
    part = pl.element()
    is_number = part.str.contains("^[0-9]")
    padded = part.str.strip_chars_start("0").str.pad_start(24, "0")
    parts = names.str.extract_all("[0-9]+|[^0-9]+")
    padded_parts = parts.list.eval(pl.when(is_number).then(padded).otherwise(part))
    return padded_parts.list.join("")
