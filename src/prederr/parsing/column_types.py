"""Detect the type of a column from its cells: dates and their format, periods, or durations."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import polars as pl

from prederr.errors import PrederrError
from prederr.formatting import quote_shell_argument, quote_value
from prederr.parsing.datetimes import (
    COMPACT_FORMAT,
    DAY_FORMATS,
    ISO_FORMAT,
    PERIOD_FORMATS,
    SHORT_FORMATS,
    YEAR_FORMAT,
    DateFormat,
    convert_to_hours,
    strip_time_of_day,
)
from prederr.parsing.numbers import (
    CENSORED_PATTERN,
    is_missing_token,
    parse_numbers,
    unwrap_numbers,
)
from prederr.readers.base import LocationFormatter

# The rows from which a column's type and decimal separator are first inferred.
SAMPLE_ROW_COUNT = 1_000
# Every date of a standard format matches. It rules out most other columns with one search.
_DATE_LIKE = r"\d{4}|\d[-/.\s]\w+[-/.\s]\d|\d\pL{3}\d"
# A label needs a plausible year, so that an identifier such as 1001-2-3 is not a date.
_RECENT_YEAR = r"(?:^|\D)(?:1[89]|2[01])\d\d(?:\D|$)"
# The forms in which spreadsheets write a two-digit year.
_SPREADSHEET_DATE = r"^(?:\d\d?/\d\d?/|\d\d?-\pL{3}-)\d\d(?:\s|$)"


class Usage(IntEnum):
    """What the options require of a column. A higher value accepts more formats as dates."""

    NAME = 0  # Subjects, where 01-02-2003 may be an identifier.
    LABEL = 1  # Keys, strata and conditions.
    TIME = 2  # --time: numbers, durations or dates.
    CALENDAR_TIME = 3  # --time and --origin in a backtest, where 20240131 is a date.
    DATE = 4  # Calendar periods, and comparisons with a date.


class TextBatch(NamedTuple):
    """The `text` of a column in one batch, with null for missing cells."""

    text: pl.Series
    format_location: LocationFormatter


def list_date_formats(usage: Usage, preferred: DateFormat | None) -> list[DateFormat]:
    """Return the formats to try on a column with `usage`, starting with `preferred`, if any."""
    formats_by_usage = {
        Usage.NAME: DAY_FORMATS,
        Usage.LABEL: PERIOD_FORMATS,
        Usage.TIME: SHORT_FORMATS,
        Usage.CALENDAR_TIME: (COMPACT_FORMAT,),
        Usage.DATE: (YEAR_FORMAT,),
    }
    formats = [preferred] if preferred else []
    for minimum_usage, usage_formats in formats_by_usage.items():
        formats += usage_formats if usage >= minimum_usage else ()
    return list(dict.fromkeys(formats))


def refine_usage(sample: pl.Series, usage: Usage) -> Usage:
    """Return `usage`, or `Usage.TIME` for labels whose `sample` has only dates such as 1/31/24."""
    is_time = usage == Usage.LABEL and sample.str.contains(_SPREADSHEET_DATE).all()
    return Usage.TIME if is_time else usage


def has_dates(sample: pl.Series, usage: Usage, preferred: DateFormat | None) -> bool:
    """Return whether a column with `usage` holds dates, given a `sample` of its non-missing text.

    Subjects and numbers must all be dates, labels mostly, and other times at least once.
    """
    pattern = _RECENT_YEAR if usage <= Usage.LABEL else _DATE_LIKE
    if not preferred and not sample.str.contains(pattern).any():
        return False
    is_numeric = not sample.cast(pl.Float64, strict=False).has_nulls()
    if is_numeric and not preferred and usage < Usage.CALENDAR_TIME:
        return False
    # Every number is a Unix time, so subjects and short numeric labels are exempt from it.
    if is_numeric and usage < Usage.TIME and preferred == DateFormat("%s"):
        return usage == Usage.LABEL and bool(sample.str.contains(r"\d{9}").all())
    if not preferred and _are_year_spans(sample):
        return False
    dates = strip_time_of_day(sample.unique())
    other_text = dates
    for date_format in list_date_formats(usage, preferred):
        other_text = other_text.filter(date_format.parse_dates(other_text).is_null())
        if other_text.is_empty():
            return True
    if usage == Usage.NAME or (is_numeric and usage < Usage.DATE):
        return False
    return len(other_text) < (len(dates) / 2 if usage == Usage.LABEL else len(dates))


def _are_year_spans(sample: pl.Series) -> bool:
    """Return whether `sample` holds several fiscal years, such as 2010/11, and nothing else."""
    parts = sample.unique().str.extract_groups(r"^[0-9]{2}([0-9]{2})[-/]([0-9]{2})$")
    start, end = parts.struct.unnest().cast(pl.Int64)
    return len(parts) > 1 and bool(((start + 1) % 100 == end).fill_null(False).all())


def has_durations(sample: pl.Series) -> bool:
    """Return whether most of the non-missing text in `sample` is a duration such as 26:00:00."""
    return bool(sample.str.contains(":|day|P.*T").any()) and (
        convert_to_hours(sample).count() > len(sample) / 2
    )


def detect_date_format(
    batches: Iterable[TextBatch], usage: Usage, preferred: DateFormat | None
) -> DateFormat:
    """Return the format that fits the most dates in `batches`, which hold a whole column.

    Reading stops when one format is left. If several fit the whole column and give different
    dates, return `preferred` if it is one of them, and otherwise raise `PrederrError`.
    """
    formats = list_date_formats(usage, preferred)
    # By pair of formats: the error for the first cell that they read differently.
    errors: dict[tuple[DateFormat, DateFormat], Callable[[], PrederrError]] = {}
    for batch in batches:
        text = batch.text.drop_nulls().unique(maintain_order=True)
        dates = strip_time_of_day(text).unique(maintain_order=True)
        if formats[0] == ISO_FORMAT and ISO_FORMAT.parse_dates(dates).count() > len(dates) / 2:
            break  # No other format fits an ISO date.
        parsed = {candidate: candidate.parse_dates(dates) for candidate in formats}
        max_count = max(instants.count() for instants in parsed.values())
        formats = [candidate for candidate in formats if parsed[candidate].count() == max_count]
        if len(formats) == 1:
            break
        for index, left in enumerate(formats):
            for right in formats[index + 1 :]:
                differing_dates = dates.filter(parsed[left] != parsed[right])
                if len(differing_dates) and (left, right) not in errors:
                    errors[left, right] = _defer_ambiguity_error(
                        batch, differing_dates[0], (left, right)
                    )
    if formats[0] != preferred:
        for pair, make_error in errors.items():
            if set(pair) <= set(formats):
                raise make_error()
    return formats[0]


def _defer_ambiguity_error(
    batch: TextBatch, date: str, formats: Sequence[DateFormat]
) -> Callable[[], PrederrError]:
    """Return a function that makes the error for `date`, which two `formats` read differently.

    The error is deferred because its location is found by reading the file again.
    """

    def make_error() -> PrederrError:
        row = (strip_time_of_day(batch.text) == date).arg_true()[0]
        instants = [
            candidate.parse_dates(pl.Series([date])).cast(pl.Datetime("us"))
            for candidate in formats
        ]
        first, second = (instant.dt.to_string("%-d %B %Y")[0] for instant in instants)
        first_flag, second_flag = (
            f"--date-format {quote_shell_argument(candidate.format_pattern(date))}"
            for candidate in formats
        )
        message = (
            f"The date {quote_value(date)} is ambiguous: it may be {first} or {second}, and both"
            " formats fit every date in the column."
        )
        hint = f"Add {first_flag} for {first}, or {second_flag} for {second}."
        return PrederrError(message, hint, batch.format_location(row))

    return make_error


def describe_column_type(cells: pl.Series, decimal_separator: str) -> str:
    """Return the type of the sample `cells` for `prederr columns`, such as "number" or "date"."""
    if cells.dtype in (pl.Categorical, pl.Enum):
        cells = cells.cast(pl.String)
    if cells.dtype.is_temporal():
        return "date" if cells.dtype in (pl.Date, pl.Datetime) else "duration"
    if cells.dtype != pl.String:
        return "number" if cells.dtype.is_numeric() else str(cells.dtype.base_type()).lower()
    text = cells.filter(~is_missing_token(cells)).str.strip_chars()
    numbers = parse_numbers(text, decimal_separator).fill_null(unwrap_numbers(text))
    non_numbers = text.filter(numbers.is_null())
    if non_numbers.is_empty():
        return "number" if len(text) else "empty"
    if non_numbers.str.to_lowercase().str.contains(CENSORED_PATTERN).all():
        return "number, censored"
    if has_durations(text):
        return "duration"
    usage = refine_usage(text, Usage.LABEL)
    if not has_dates(text, usage, preferred=None):
        return "text"
    try:
        date_format = detect_date_format([TextBatch(text, str)], usage, preferred=None)
    except PrederrError:
        return "date, ambiguous"
    return "period" if date_format.period else "date"
