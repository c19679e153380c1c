"""Parse numeric text, and recognize the tokens for missing and censored values.

A `decimal_separator` is "point" or "comma" throughout.
"""

from decimal import Decimal

import numpy as np
import polars as pl

from prederr.arrays import FloatArray
from prederr.readers.base import map_distinct, to_text

_MISSING_PATTERN = (
    r"(?i)^\s*(?:|\.|n/?a|n\.a\.|[-+]?nan|null|none|<na>|nat|\\n"
    # Spreadsheet error values, in any language: #DIV/0!, #NOM?, #SPILL!, #N/A, #NV, Err:502.
    r"|err:\d{3}|#[^#]+[!?]|#n[./]?\pL\.?|#н/д|#i/t|#yok|#hiányzik|#není_k_dispozici)\s*$"
)
_LIMIT_ABBREVIATION = r"(?:[lu]?loq|l?lod|bl[oq]q?|bql|bld|bdl|al[oq]q?|aql|lq|ql|dl)"
# Matches stripped, lowercase text such as "<0.5", "blq" or "below lod".
CENSORED_PATTERN = (
    r"^(?:(?:[<>]=?|[≤≥])\s*[-−+]?[.,]?\d.*"
    rf"|(?:[<>]=?|[≤≥]|below|above)?\s*{_LIMIT_ABBREVIATION}\b.*)$"
)

# Apostrophes and spaces, which separate thousands under either decimal separator.
GROUPING_CHARACTERS = "'’ \u00a0\u202f\u2009"
_UPPER_LIMIT_PATTERN = r"^(?:[>≥]|above|uloq|al[oq]|aql)"
# The first number of a censored cell, as in "<1,000 copies/ml" or "<lloq (0.1)".
_LIMIT_PATTERN = rf"([-−+]?[.,]?\d+(?:[.,]\d+|[{GROUPING_CHARACTERS}]\d{{3}}\b)*(?:[ed][-+]?\d+)?)"
_BRACKETED_NUMBER = r"^\s*\[[\[\s]*([-+.\w]+)[\]\s]*\]\s*$"
# Keyword arguments are ignored, as in tensor([9.], device='cuda:0').
_CONSTRUCTOR_CALL = (
    r"(?i)^\s*(?:\w+\.)?(?:float\d*|u?int\d*|tensor|array|decimal)"
    r"\(['\[\s]*([-+.\w]+)['\]\s]*(?:,\s*\w+=.*)?\)\s*$"
)
OTHER_SEPARATOR = frozendict(point="comma", comma="point")
_FULL_WIDTH_TO_ASCII = dict(zip("０１２３４５６７８９．－", "0123456789.-", strict=True))
# From this magnitude, float64 cannot distinguish consecutive integers.
MAX_EXACT_INTEGER = 2.0**53


def is_missing_token(text: pl.Series) -> pl.Series:
    """Return a mask of the cells in `text` that are null, empty or a token such as NA or #N/A."""
    return text.str.contains(_MISSING_PATTERN).fill_null(True)


def parse_numbers(text: pl.Series, decimal_separator: str) -> pl.Series:
    """Parse `text` as floats, with null for cells that are not numbers under `decimal_separator`.

    Each slower parser receives only the cells that the faster ones rejected.
    """
    values = parse_plain_numbers(text, decimal_separator)
    for parse in (_parse_padded_numbers, _parse_formatted_numbers):
        unparsed_rows = (values.is_null() & text.is_not_null()).arg_true()
        if unparsed_rows.is_empty():
            break
        values = values.scatter(unparsed_rows, parse(text.gather(unparsed_rows), decimal_separator))
    return values


def parse_plain_numbers(cells: pl.Series, decimal_separator: str) -> pl.Series:
    """Cast numeric or text `cells` to floats, with null for padded, grouped or non-numeric text."""
    if decimal_separator == "comma" and cells.dtype == pl.String:
        # Invalidate points first, so that 1.200 is not parsed as 1.2.
        cells = cells.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False)


def _parse_padded_numbers(text: pl.Series, decimal_separator: str) -> pl.Series:
    return parse_plain_numbers(text.str.strip_chars(), decimal_separator)


def _parse_formatted_numbers(text: pl.Series, decimal_separator: str) -> pl.Series:
    """Parse `text` with thousands separators, Unicode digits and signs, or Fortran exponents."""
    decimal, thousands = (r"\.", ",") if decimal_separator == "point" else (",", ".")
    grouping = f"[{thousands}{GROUPING_CHARACTERS}]"
    cell = (
        pl.first()
        .str.strip_chars()
        .str.replace_many(_FULL_WIDTH_TO_ASCII)
        .str.replace_all("[\u2212\u2013]", "-")
        .str.replace("∞", "inf", literal=True)
        # Fortran exponents: 1D+01, 1.5D1 and 1.0000-100.
        .str.replace(r"(\d)[dD]([-+]\d+)$", "${1}e${2}")
        .str.replace(r"^([-+]?\d*[.,]\d+)[dD](\d+)$", "${1}e${2}")
        .str.replace(r"^([-+]?\d?\.\d{3,})([-+]\d{3})$", "${1}e${2}")
    )
    is_grouped = cell.str.contains(
        rf"^[-+]?[1-9]\d{{0,2}}(?:{grouping}\d\d)*(?:{grouping}\d{{3}})+(?:{decimal}\d*)?$"
    )
    cell = pl.when(is_grouped).then(cell.str.replace_all(grouping, "")).otherwise(cell)
    if decimal_separator == "comma":
        # A remaining point is valid only before an exponent, where it must be a decimal point.
        is_valid = ~cell.str.contains(r"\.") | cell.str.contains(r"\d[eE]")
        cell = pl.when(is_valid).then(cell.str.replace(",", ".", literal=True))
    number = cell.cast(pl.Float64, strict=False)
    return map_distinct(text, lambda distinct: distinct.to_frame().select(number).to_series())


def unwrap_numbers(text: pl.Series) -> pl.Series:
    """Parse the cells of `text` that wrap one number, such as [9.] or np.float64(9.0)."""
    number = text.str.extract(_BRACKETED_NUMBER).fill_null(text.str.extract(_CONSTRUCTOR_CALL))
    return number.cast(pl.Float64, strict=False)


def parse_censoring_limits(text: pl.Series, decimal_separator: str) -> tuple[pl.Series, pl.Series]:
    """Return the limit and the direction of each cell of `text`, such as <0.5 or ALQ.

    The limit is null if the cell has no number. The direction is -1 for a value below its limit,
    1 for a value above it, and 0 for text that `CENSORED_PATTERN` does not match.
    """
    words = text.str.strip_chars().str.to_lowercase()
    is_censored = words.str.contains(CENSORED_PATTERN).fill_null(False)
    is_above = words.str.contains(_UPPER_LIMIT_PATTERN).fill_null(False)
    directions = (2 * is_above.cast(pl.Int8) - 1) * is_censored.cast(pl.Int8)
    return parse_numbers(words.str.extract(_LIMIT_PATTERN), decimal_separator), directions


def get_last_digit_units(text: pl.Series, decimal_separator: str) -> pl.Series:
    """Return the resolution of each number in `text`: 0.01 for 2.50, and 100 for 1.23E+04."""
    decimal = r"\." if decimal_separator == "point" else ","
    cell = pl.first()
    fraction_digits = pl.coalesce(
        cell.str.extract(r"[.,](\d*)[eEdD]"), cell.str.extract(rf"{decimal}(\d*)")
    )
    exponent = cell.str.extract(r"[eEdD]([-+]?\d+)").cast(pl.Float64).fill_null(0)
    resolution = 10.0 ** (exponent - fraction_digits.str.len_bytes().fill_null(0))
    return text.to_frame().select(resolution).to_series()


def estimate_rounding_errors(values: FloatArray) -> FloatArray:
    """Return half a unit of the last digit in the shortest decimal form of each of `values`."""
    units = get_last_digit_units(to_text(pl.Series(values.ravel())), "point")
    return np.asarray(units.to_numpy().reshape(values.shape) / 2)


def split_numbers_and_text(cells: pl.Series, decimal_separator: str) -> tuple[pl.Series, pl.Series]:
    """Split `cells` into a float series and a text series; each row is null in at least one.

    Equal values give equal results in any format. Integers too large for a float become text.
    """
    if cells.dtype == pl.String:
        numbers = parse_numbers(cells, decimal_separator)
    else:
        numbers = cells.cast(pl.Float64).fill_nan(None)
    is_exact = (numbers.abs() < MAX_EXACT_INTEGER).fill_null(False)
    text = pl.repeat(None, len(cells), dtype=pl.String, eager=True)
    text_rows = (~is_exact & cells.is_not_null()).arg_true()
    if not text_rows.is_empty():
        stripped = cells.gather(text_rows).cast(pl.String).str.strip_chars()
        text = text.scatter(
            text_rows, _normalize_long_integers(stripped, numbers.gather(text_rows))
        )
        numbers = numbers.scatter(text_rows, None)
    # Adding zero turns -0 into 0.
    return pl.Series(numbers.to_numpy() + 0.0, nan_to_null=True), text


def _normalize_long_integers(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Rewrite the cells of `text` that parsed as `numbers` as plain digits; keep other cells."""
    digits = text.cast(pl.Int128, strict=False).cast(pl.String)
    is_float_notation = numbers.is_finite() & text.str.contains(
        r"^[-+]?\d+(?:\.\d*(?:[eE]\+?\d+)?|[eE]\+\d+)$"
    )
    if (rows := is_float_notation.fill_null(False).arg_true()).len():
        digits = digits.scatter(rows, [str(int(Decimal(cell))) for cell in text.gather(rows)])
    return digits.fill_null(text)
