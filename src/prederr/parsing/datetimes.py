"""Parse and format dates, times of day, calendar periods and durations.

Instants are integer microseconds since 1970. *Local* time is the wall-clock time in the zone of
the value.
"""

import re
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from prederr.readers.base import map_distinct

SECONDS_PER_DAY = 86_400
MICROSECONDS_PER_HOUR = 3_600_000_000
MICROSECONDS_PER_DAY = 24 * MICROSECONDS_PER_HOUR

_SEPARATORS = r"[-/.,\s]+"
_ZONE = r"Z|UTC|GMT|(?:UTC|GMT)?[-+][01][0-9](?::?[0-5][0-9])?"
# The time of day and the zone that may follow a date of any format.
_TIME_SUFFIX = (
    r"(?P<separator>[T_:]|,?\s+)(?P<clock>\d\d?:\d\d)(?P<seconds>:\d\d(?:[.,]\d+)?)?"
    rf"(?P<meridiem>\s*[AaPp][Mm])?(?P<zone>\s*(?:{_ZONE}))?"
)
_DATE_AND_TIME = rf"^(?P<date>.+?)(?:{_TIME_SUFFIX})?$"
# The year 1000. polars reads the 24 of 1/2/24 as the year 24 under %Y.
_MIN_INSTANT = -30_610_224_000 * 10**6
_SECONDS_RANGE = (-62_135_596_800, 253_402_300_799)  # The years 1 to 9999.
_QUARTER_START_MONTHS = frozendict(Q1="-01", Q2="-04", Q3="-07", Q4="-10")
_INTERVAL_BY_PERIOD = frozendict(day="1d", week="1w", month="1mo", quarter="1q", year="1y")
_PATTERN_BY_PERIOD = frozendict(day="%F", week="%G-W%V", month="%Y-%m", quarter="%Y-Q%q", year="%Y")
# As pandas, Python and spreadsheets write them: "1 days 02:00:00", "1 day, 2:00:00", "26:00:00".
_CLOCK_DURATION = (
    r"^(?:(?P<days>-?[0-9]+) days?(?:,? |$))?(?:(?P<sign>[-+]?)"
    r"(?P<hours>[0-9]+):(?P<minutes>[0-5][0-9]):(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))?$"
)
# ISO 8601, as pandas and polars write it in JSON: "P1DT2H0M0S", "PT93600S".
_ISO_DURATION = (
    r"^(?P<sign>-?)P(?:(?P<days>-?[0-9]+)D)?T(?:(?P<hours>[0-9]+)H)?(?:(?P<minutes>[0-9]+)M)?"
    r"(?P<seconds>[0-9]+(?:\.[0-9]+)?)S$"
)
# As seconds, a Unix time of this size would be after the year 5000.
_MIN_UNIX_MILLISECONDS = 1e11


@dataclass(frozen=True)
class Instants:
    """The `local` time of each cell, and its `offsets` from UTC, both in microseconds.

    `local` is null for a cell that is not a date, and `offsets` for one that has no zone.
    """

    local: pl.Series
    offsets: pl.Series

    @classmethod
    def from_temporal(cls, cells: pl.Series) -> Instants:
        """Convert `cells` of type Date or Datetime, whose range the reader has validated."""
        if getattr(cells.dtype, "time_zone", None) is None:
            return cls(cells.dt.epoch("us"), _repeat_offset(None, len(cells)))
        local = cells.dt.replace_time_zone(None).dt.epoch("us")
        return cls(local, local - cells.dt.epoch("us"))

    def subtract_instants(self, other: Instants) -> pl.Series:
        """Return the microseconds from `other` to these instants.

        A value with no zone is assumed to have the UTC offset of the other operand.
        """
        return self.local - other.local - (self.offsets - other.offsets).fill_null(0)

    def are_midnights(self) -> bool:
        """Return whether every date is at midnight, local time."""
        return bool((self.local % MICROSECONDS_PER_DAY == 0).all())


@dataclass(frozen=True)
class DateFormat:
    """The format of the dates in a column. A time of day and a zone may follow each date.

    In the strftime `pattern`, "-" stands for any separator. `period` is the calendar period that a
    value such as 2023-11 names, or None for a day.
    """

    pattern: str
    period: str | None = None

    @classmethod
    def from_option(cls, text: str) -> DateFormat:
        """Return the format for the --date-format `text`, without a standard time of day."""
        date_pattern = re.sub(r"(?:[T_:]|,?\s+)(?:%-?[HI]:%M|%[RT]).*", "", text)
        unpadded_pattern = re.sub("%[-#]", "%", date_pattern)
        pattern = re.sub(_SEPARATORS, "-", unpadded_pattern)
        # %f is microseconds in Python, and nanoseconds in polars.
        return cls(pattern.replace("%b", "%B").replace("%f", "%6f"))

    def is_valid(self) -> bool:
        """Return whether `pattern` is valid strftime syntax that determines a date."""
        example = pl.Series([datetime(2024, 1, 31)])
        try:
            return self.parse_dates(example.dt.to_string(self.pattern)).count() == 1
        except pl.exceptions.PolarsError:
            return False

    def format_pattern(self, example: str) -> str:
        """Return `pattern` with the separator of the date `example`, as in %d/%m/%Y."""
        separator = re.search(_SEPARATORS, example)
        return self.pattern.replace("-", separator[0] if separator else "-")

    def parse_instants(self, text: pl.Series) -> Instants:
        """Parse the dates in `text`.

        Most columns have one or two layouts, which are tried first. Each parser receives only the
        cells that the faster ones rejected.
        """
        instants = self._parse_like_first_cell(text)
        for parse in (self._parse_like_first_cell, self._parse_any_layout):
            rows = (instants.local.is_null() & text.is_not_null()).arg_true()
            if rows.is_empty():
                break
            parsed = parse(text.gather(rows))
            instants = Instants(
                instants.local.scatter(rows, parsed.local),
                instants.offsets.scatter(rows, parsed.offsets),
            )
        return instants

    def parse_dates(self, dates: pl.Series) -> pl.Series:
        """Parse `dates`, which have no time of day, as microseconds; null for other text."""
        pattern = self.pattern
        if pattern == "%s":
            return _parse_pattern(dates, pattern)
        if "-" in pattern:
            # The number 2023.11 is not a month.
            dates = dates.set(dates.cast(pl.Float64, strict=False).is_not_null(), None)
        dates = dates.str.replace_all(_SEPARATORS, "-")
        if self.period == "quarter":
            dates = dates.str.replace(r"^(\d{4})-?Q", "${1}Q").str.replace(r"^\d+-\d+$", "")
            dates, pattern = dates.str.replace_many(dict(_QUARTER_START_MONTHS)), "%Y-%m"
        elif self.pattern == "%Y-%m":
            # 2024-1 is often a semester or a quarter.
            dates = dates.str.replace(r"^\d+-\d$", "")
        elif self.period == "week":
            dates, pattern = dates + "-1", pattern + "-%u"
        return _parse_pattern(dates, pattern)

    def _parse_like_first_cell(self, text: pl.Series) -> Instants:
        """Parse the cells of `text` that have the separators and the zone of its first cell."""
        parts = re.match(_DATE_AND_TIME, str(text.first(ignore_nulls=True)))
        if self.period or not parts or parts["meridiem"]:
            return Instants(_repeat_offset(None, len(text)), _repeat_offset(None, len(text)))
        pattern = self.format_pattern(parts["date"])
        if parts["clock"]:
            pattern += parts["separator"] + "%H:%M"
        if seconds := parts["seconds"]:
            pattern += ":%S%.f" if "." in seconds else ":%S"
        offset = None
        if zone := parts["zone"]:
            text = text.str.strip_suffix(zone).set(~text.str.ends_with(zone), None)
            offset = _parse_offsets(pl.Series([zone]))[0]
        local = _parse_pattern(text, pattern)
        return Instants(local, _repeat_offset(offset, len(text)).set(local.is_null(), None))

    def _parse_any_layout(self, text: pl.Series) -> Instants:
        """Parse each distinct cell of `text`, whatever its separators, time of day and zone."""
        distinct = text.unique()
        parts = distinct.str.strip_chars().str.extract_groups(_DATE_AND_TIME).struct.unnest()
        clock = parts["clock"].fill_null("0:00") + parts["seconds"].fill_null(":00")
        clock = clock.str.replace(",", ".", literal=True)
        meridiem = parts["meridiem"].str.strip_chars()
        time_of_day = (
            (clock + meridiem)
            .str.to_time("%I:%M:%S%.f%p", strict=False)
            .zip_with(meridiem.is_not_null(), clock.str.to_time("%H:%M:%S%.f", strict=False))
        )
        local = self.parse_dates(parts["date"]) + time_of_day.to_physical() // 1000
        indices = text.replace_strict(distinct, pl.int_range(len(distinct), eager=True))
        return Instants(local.gather(indices), _parse_offsets(parts["zone"]).gather(indices))


ISO_FORMAT = DateFormat("%Y-%m-%d")
DAY_FORMATS = (
    ISO_FORMAT,
    *map(DateFormat, ("%d-%m-%Y", "%m-%d-%Y", "%d-%B-%Y", "%B-%d-%Y", "%Y-%B-%d", "%d%B%Y")),
)
PERIOD_FORMATS = (
    DateFormat("%Y-%m", "month"),
    DateFormat("%B-%Y", "month"),
    DateFormat("%Y-%B", "month"),
    DateFormat("%Y-Q%q", "quarter"),
    DateFormat("%G-W%V", "week"),
)
# These also match labels such as the version 1.2.10, so they are tried only where a time is needed.
SHORT_FORMATS = (
    *map(DateFormat, ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%d-%B-%y", "%d%B%y")),
    DateFormat("%m-%Y", "month"),
)
# These also match numbers, so they are tried only where a number is not valid.
COMPACT_FORMAT = DateFormat("%Y%m%d")
YEAR_FORMAT = DateFormat("%Y", "year")


def _repeat_offset(offset: int | None, count: int) -> pl.Series:
    return pl.repeat(offset, count, dtype=pl.Int64, eager=True)


def _parse_pattern(text: pl.Series, pattern: str) -> pl.Series:
    """Parse `text` with the strftime `pattern` as microseconds; null where it does not match."""
    if pattern == "%s":
        values = text.cast(pl.Float64, strict=False)
        instants = (values * 1e6).zip_with(values.abs() < _MIN_UNIX_MILLISECONDS, values * 1e3)
        is_valid = (instants / 1e6).is_between(*_SECONDS_RANGE)
        return instants.round().cast(pl.Int64, strict=False).set(~is_valid, None)
    if "%H" in pattern and "%M" not in pattern:  # polars requires both or neither.
        text, pattern = text + ":00", pattern + ":%M"
    # Caching is faster for dates, which repeat, and slower for timestamps.
    datetimes = text.str.to_datetime(
        pattern, time_unit="us", strict=False, cache="%S" not in pattern
    )
    instants = datetimes.dt.epoch("us")
    is_too_early = instants < _MIN_INSTANT
    if is_too_early.any():
        return instants.set(is_too_early & ~text.str.contains(r"^0\d{3}[-/]\d\d[-/]"), None)
    return instants


def _parse_offsets(zones: pl.Series) -> pl.Series:
    """Return the microseconds by which each of `zones`, such as Z or +05:30, is ahead of UTC."""
    hours = zones.str.extract(r"(\d\d)").cast(pl.Int64).fill_null(0)
    minutes = zones.str.extract(r"\d\d:?(\d\d)").cast(pl.Int64).fill_null(0)
    signs = 1 - 2 * zones.str.contains("-", literal=True).cast(pl.Int64)
    return signs * (60 * hours + minutes) * 60_000_000


def strip_time_of_day(text: pl.Series) -> pl.Series:
    """Return `text` without padding, and without any time of day and zone."""
    return text.str.strip_chars().str.replace(f"{_TIME_SUFFIX}$", "")


def format_instants(instants: pl.Series) -> pl.Series:
    """Return `instants` in their shortest ISO form: 2024-01-31 or 2024-01-31 14:30."""

    def format_distinct(distinct: pl.Series) -> pl.Series:
        text = distinct.cast(pl.Datetime("us")).dt.to_string("%F %T%.f")
        # Drop trailing zeros of the fraction, then zero seconds, then midnight.
        text = text.str.replace(r"(\.\d*[1-9])0+$", "$1").str.replace(r"(:\d\d):00$", "$1")
        return text.str.strip_suffix(" 00:00")

    return map_distinct(instants, format_distinct)


def format_periods(instants: pl.Series, period: str) -> pl.Series:
    """Return the label of the calendar `period` of each of `instants`, such as 2025-W01."""
    days = (instants // MICROSECONDS_PER_DAY).cast(pl.Int32)
    pattern = _PATTERN_BY_PERIOD[period]
    return map_distinct(days, lambda distinct: distinct.cast(pl.Date).dt.to_string(pattern))


def compute_period_ends(starts: pl.Series, period: str) -> pl.Series:
    """Return the first instant after each calendar `period` that begins at one of `starts`."""
    return starts.cast(pl.Datetime("us")).dt.offset_by(_INTERVAL_BY_PERIOD[period]).dt.epoch("us")


def convert_to_hours(cells: pl.Series) -> pl.Series:
    """Convert `cells` of type Duration or Time, or text such as 26:00:00, to hours.

    Other text becomes null.
    """
    if cells.dtype != pl.String:
        microseconds = cells.cast(pl.Duration("us")).to_physical().to_numpy()
        # numpy divides exactly, whereas polars multiplies by the reciprocal.
        return pl.Series(microseconds / MICROSECONDS_PER_HOUR, nan_to_null=True)
    text = cells.str.strip_chars().replace({"": None, "P0D": "PT0S"})
    seconds = _parse_seconds(text, _CLOCK_DURATION).fill_null(_parse_seconds(text, _ISO_DURATION))
    return pl.Series(seconds.to_numpy() / 3600, nan_to_null=True)


def _parse_seconds(text: pl.Series, pattern: str) -> pl.Series:
    """Return the seconds of the durations in `text` that match `pattern`, and null for the rest."""
    parts = text.str.extract_groups(pattern).struct.unnest()
    days, hours, minutes, seconds = (
        parts[unit].cast(pl.Float64).fill_null(0)
        for unit in ("days", "hours", "minutes", "seconds")
    )
    signs = 1 - 2 * (parts["sign"] == "-").fill_null(False).cast(pl.Int8)
    # The sign of an ISO duration precedes its days.
    day_signs = signs if pattern == _ISO_DURATION else 1
    total = SECONDS_PER_DAY * days * day_signs + (3600 * hours + 60 * minutes + seconds) * signs
    return total.set(parts["days"].is_null() & parts["seconds"].is_null(), None)


@dataclass
class Timeline:
    """The common time axis of all date columns of one name, in all files."""

    # The UTC offset of the first zoned value, in microseconds.
    offset: int = 0
    has_zoned_column: bool = False
    has_naive_column: bool = False
    has_time_of_day: bool = False

    @property
    def is_local(self) -> bool:
        """Whether `to_seconds` returns local time. It does for daily values, despite DST."""
        return self.has_naive_column or not (self.has_zoned_column and self.has_time_of_day)

    def add_sample(self, sample: Instants) -> None:
        """Record the zone and the resolution of one column, given a `sample` of its cells."""
        self.has_time_of_day |= not sample.are_midnights()
        if not sample.offsets.count():
            self.has_naive_column |= bool(sample.local.count())
        elif not self.has_zoned_column:
            self.has_zoned_column = True
            self.offset = sample.offsets.drop_nulls()[0]

    def align_instants(self, instants: Instants) -> pl.Series:
        """Return `instants` as local time at `offset`, so that equal instants have equal values.

        If a column has no zone, it is in the zone of the others, so all are local times.
        """
        if self.has_naive_column or not instants.offsets.count():
            return instants.local
        return instants.local + (self.offset - instants.offsets).fill_null(0)

    def to_seconds(self, instants: Instants) -> pl.Series:
        """Return the --time value of `instants`, in seconds."""
        aligned = instants.local if self.is_local else self.align_instants(instants)
        return aligned / 1e6
