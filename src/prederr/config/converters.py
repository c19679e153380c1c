"""Convert a flag's text, a TOML value or a Python argument to an option's value.

A converter raises ValueError with a description of the expected value, which completes the
sentence "Give ...".
"""

import codecs
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real

from prederr import limits
from prederr.errors import PrederrError
from prederr.formatting import format_exact, quote_value

type Converter = Callable[..., object]

CALENDAR_PERIODS = ("day", "week", "month", "quarter", "year")
_SEPARATORS_BY_NAME = frozendict(
    {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
)


@dataclass(frozen=True)
class Cut:
    """A cutpoint between two ranges.

    A value equal to `edge` belongs to the upper range. If `is_upper_inclusive` is true, `edge` is
    instead the inclusive upper bound of the lower range.
    """

    edge: float
    is_upper_inclusive: bool = False

    def __str__(self) -> str:
        return ("<=" if self.is_upper_inclusive else "") + format_exact(self.edge)


@dataclass(frozen=True)
class Stratifier:
    """One --by value: a `column` ("A:B" if crossed), its `cuts` or `period`, and the `text`."""

    text: str
    column: str
    cuts: tuple[Cut, ...] = ()
    period: str | None = None  # One of `CALENDAR_PERIODS`.

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class PredictionsFile:
    """One --predictions value: a `path`, and the `model` name if one was given."""

    model: str | None
    path: str

    def __str__(self) -> str:
        return f"{self.model}={self.path}" if self.model else self.path


def parse_text(value: object) -> str:
    """Return `value`, a non-blank string, without leading and trailing whitespace."""
    if not isinstance(value, str) or not value.strip():
        raise ValueError("non-empty text")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError("text in UTF-8") from None
    return value.strip()


def parse_token(value: object) -> str:
    """Return `value`, a string or a number, as text. This allows `missing = [-99]` in TOML."""
    if isinstance(value, Real) and not isinstance(value, bool):
        return str(value) if isinstance(value, int) else format_exact(float(value))
    return parse_text(value)


def parse_bool(value: object) -> bool:
    """Return `value`, which must be a bool."""
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def parse_number(value: object) -> float:
    """Return `value`, a number or its text, as a finite float."""
    try:
        number = float(parse_token(value).replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("a number with a decimal point, such as 0.5")
    return number


def parse_number_or_column(value: object) -> float | str:
    """Return `value` as a number if it is one, and otherwise as a column name.

    A column name must contain a letter, so that "0,5" is rejected as a malformed number.
    """
    if isinstance(value, str) and re.search(r"[^\W\d_]", value):
        with suppress(ValueError):
            return parse_number(value)
        return parse_text(value)
    return parse_number(value)


def parse_confidence(value: object) -> float:
    """Return `value`, such as 95 or "95%", as a confidence level in percent."""
    with suppress(ValueError):
        if 50 <= (percent := parse_number(parse_token(value).removesuffix("%"))) < 100:
            return percent
    raise ValueError("a percentage from 50 to below 100, such as 95")


def parse_encoding(value: object) -> str:
    """Return the canonical codec name of the text encoding `value`."""
    try:
        "a".encode(parse_text(value))
    except LookupError, UnicodeError:
        raise ValueError("a text encoding, such as cp1252, latin-1 or utf-16") from None
    return codecs.lookup(parse_text(value)).name


def parse_separator(value: object) -> str:
    """Return the field separator that `value` gives as a character or by name, such as "tab"."""
    character = _SEPARATORS_BY_NAME.get(value.lower(), value) if isinstance(value, str) else ""
    is_ascii_character = len(character) == 1 and character.isascii()
    if not is_ascii_character or character.isalnum() or character in '"\r\n\0':
        raise ValueError("one character, such as ';', or the word tab or space")
    return character


def make_integer_parser(minimum: int, maximum: int) -> Converter:
    """Return a converter for an integer from `minimum` to `maximum`, inclusive."""

    def parse_integer(value: object) -> int:
        digits = parse_token(value) if isinstance(value, str | Real) else ""
        if not digits.isdecimal() or not minimum <= int(digits) <= maximum:
            raise ValueError(f"an integer from {minimum:,} to {maximum:,}")
        return int(digits)

    return parse_integer


def make_choice_parser(choices: tuple[str, ...]) -> Converter:
    """Return a case-insensitive converter for exactly one of `choices`."""

    def parse_choice(value: object) -> str:
        if not isinstance(value, str) or value.strip().lower() not in choices:
            raise ValueError(f"one of: {', '.join(choices)}")
        return value.strip().lower()

    return parse_choice


def make_choices_parser(choices: tuple[str, ...]) -> Converter:
    """Return a case-insensitive converter for a list or comma-separated subset of `choices`."""

    def parse_choices(value: object) -> tuple[str, ...]:
        names = tuple(name.lower() for name in _parse_names(value))
        if not set(names) <= set(choices):
            raise ValueError(f"some of: {', '.join(choices)}")
        return names

    return parse_choices


def to_list(value: object) -> list[object]:
    """Return the items of `value`. A scalar is one item; a mapping gives "NAME=VALUE" strings."""
    if isinstance(value, Mapping):
        return [f"{parse_token(name)}={_join_items(entry)}" for name, entry in value.items()]
    if isinstance(value, set | frozenset):
        raise ValueError("a list, since a set has no order")
    if hasattr(value, "columns"):
        raise ValueError("names or paths; only the data itself can be a data frame")
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(value)
    return [value]


def _join_items(value: object) -> str:
    """Return the items of `value` as comma-separated text: "12,24" for [12, 24]."""
    return ",".join(
        parse_path(item) if isinstance(item, os.PathLike) else parse_token(item)
        for item in to_list(value)
    )


def _split_items(value: object) -> list[object]:
    """Return the items of `value`, which is a list or comma-separated text."""
    return list(value.split(",")) if isinstance(value, str) else to_list(value)


def _parse_names(value: object) -> tuple[str, ...]:
    """Return the non-empty names in `value`, a list or comma-separated text."""
    return tuple(parse_text(item) for item in _split_items(value))


def parse_column_pair(value: object) -> tuple[str, ...]:
    """Return the two distinct column names in `value`, such as "lo,hi"."""
    columns = _parse_names(value)
    if len(columns) != 2 or columns[0] == columns[1]:
        raise ValueError("the columns of the lower and the upper limit, such as lo,hi")
    return columns


def parse_labels(value: object) -> tuple[str, ...]:
    """Return the distinct range labels in `value`, a list or comma-separated text."""
    labels = tuple(parse_token(item) for item in _split_items(value))
    if len(set(labels)) < len(labels) or any("," in label for label in labels):
        raise ValueError(
            "a different label for each range, with no comma in it, such as low,middle,high"
        )
    return labels


def parse_cuts(value: object) -> tuple[Cut, ...]:
    """Return the increasing cutpoints in `value`, such as [15, 25] or "70,<=180"."""
    try:
        cuts = tuple(_parse_cut(parse_token(item)) for item in _split_items(value))
    except ValueError:
        cuts = ()
    # 0 sorts before <=0, so "0,<=0" is valid and defines a range that contains only 0.
    sort_keys = [(cut.edge, cut.is_upper_inclusive) for cut in cuts]
    if not cuts or any(left >= right for left, right in pairwise(sort_keys)):
        raise ValueError("increasing numbers, each given once, such as 15,25 or 70,<=180")
    if len(cuts) >= limits.MAX_GROUPS:
        raise ValueError(f"cuts that make at most {limits.MAX_GROUPS:,} ranges")
    return cuts


def _parse_cut(text: str) -> Cut:
    """Return the cutpoint in `text`, such as "25" or "<=25"."""
    edge_text = text.removeprefix("<=").removeprefix("≤")
    return Cut(parse_number(edge_text), is_upper_inclusive=edge_text != text)


def parse_stratifier(value: object) -> Stratifier:
    """Return the column and its grouping in `value`: "site", "age=12,<=24" or "date=month"."""
    text = parse_text(value)
    column, period = split_calendar_period(text)
    if period:
        return Stratifier(text, column=column, period=period)
    # Split at the last "=" that is not part of "<=".
    match = re.fullmatch(r"(.*)(?<!<)=(.*)", text, re.DOTALL)
    if not match:
        return Stratifier(text, column=text)
    try:
        return Stratifier(text, column=match[1].strip(), cuts=parse_cuts(match[2]))
    except ValueError as expected:
        message = f"{quote_value(match[2])} is neither a list of cuts nor a calendar period."
        hint = f"After the = give {expected}; or one of: {', '.join(CALENDAR_PERIODS)}."
        raise PrederrError(message, hint, option="by") from None


def split_calendar_period(text: str) -> tuple[str, str | None]:
    """Return the column and the period in `text`, such as "date=month", or else (`text`, None)."""
    column, _, period = (part.strip() for part in text.rpartition("="))
    return (
        (column, period.lower()) if column and period.lower() in CALENDAR_PERIODS else (text, None)
    )


def parse_path(value: object, directory: str = "") -> str:
    """Return `value`, a string or a path-like object, as a path resolved against `directory`."""
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise ValueError("a path")
    return _resolve_path(path, directory)


def _resolve_path(path: str, directory: str) -> str:
    """Return `path` joined to `directory`, unless it is empty or "-" (a standard stream)."""
    return path if path in ("", "-") else os.path.join(directory, path)


def parse_export(value: object, directory: str = "") -> str:
    """Return `value`, of the form "TABLE=FILE", with FILE resolved against `directory`."""
    table, separator, path = parse_text(value).partition("=")
    return table + separator + _resolve_path(path, directory)


def parse_predictions_file(value: object, directory: str = "") -> PredictionsFile:
    """Return the model and the path in `value`, "[NAME=]FILE", resolved against `directory`.

    Both parts may contain "=", as in "alpha=0.1=run.csv", so the first interpretation whose file
    exists is chosen. If there is none, `value` is split at its first "=".
    """
    text = parse_path(value)
    unnamed_file = PredictionsFile(None, _resolve_path(text, directory))
    named_files = [
        PredictionsFile(text[: match.start()], _resolve_path(text[match.end() :], directory))
        for match in re.finditer(r"(?<=.)=(?=.)", text)
    ]
    for candidate in (unnamed_file, *named_files):
        if os.path.exists(candidate.path):
            return candidate
    return named_files[0] if named_files else unnamed_file


# The converters that take a `directory`. Paths in a config file are relative to that file.
PATH_CONVERTERS = (parse_path, parse_export, parse_predictions_file)
