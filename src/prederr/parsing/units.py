"""Find the conversion between two unit labels, and reject ambiguous conversions.

A label is first rewritten for pint: ug/m3 becomes microgram/meter**3, and mg/100mL becomes
milligram/(x100*milliliter). An unknown or ambiguous symbol gets a separate dimension, so
that it converts only to itself, as in copies/mL and copies/L.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import pint

from prederr.errors import PrederrError
from prederr.formatting import quote_value

# Units that are common with both large and small prefixes, such as MW and mW.
_UNITS_WITH_ANY_PREFIX = [
    "watt",
    "watt_hour",
    "joule",
    "pascal",
    "hertz",
    "newton",
    "becquerel",
    "ohm",
    "volt_ampere",
    "electron_volt",
    "byte",
    "bit",
]
# For these units, the prefix M or P is usually an uppercased m or p, so it is ambiguous.
_UNITS_WITH_SMALL_PREFIX = [
    "gram",
    "liter",
    "meter",
    "mole",
    "molar",
    "second",
    "equivalent",
    "osmole",
    "international_unit",
    "enzyme_unit",
    "katal",
    "ampere",
    "ampere_hour",
    "volt",
    "siemens",
    "farad",
    "tesla",
    "gray",
    "sievert",
    "curie",
    "bar",
    "calorie",
    "dalton",
    "lux",
    "meter_Hg",
    "meter_H2O",
    "radian",
]
# Omitted: gallon, ton, horsepower and others whose size depends on the country or the trade.
_UNITS_WITHOUT_PREFIX = [
    "minute",
    "hour",
    "day",
    "week",
    "month",
    "year",
    "kelvin",
    "degree_Celsius",
    "degree_Fahrenheit",
    "degree",
    "inch",
    "foot",
    "yard",
    "mile",
    "nautical_mile",
    "angstrom",
    "micron",
    "hectare",
    "acre",
    "acre_foot",
    "cubic_centimeter",
    "pound",
    "ounce",
    "stone",
    "metric_ton",
    "knot",
    "mile_per_hour",
    "kilometer_per_hour",
    "meter_per_second",
    "inch_Hg",
    "torr",
    "standard_atmosphere",
    "pound_force_per_square_inch",
    "force_pound",
    "british_thermal_unit",
    "percent",
    "permille",
    "ppm",
    "ppb",
    "unitless",
    "cell",
]

# Pint converts these to units outside their family, but the factor is not physically defined: a
# month has no fixed number of days, and a sievert is not a gray.
_FAMILY_BY_UNIT = {"month": "calendar", "year": "calendar", "sievert": "dose equivalent"}

_OFFSET_UNITS = frozenset({"degree_Celsius", "degree_Fahrenheit"})

_EXTRA_DEFINITIONS = (
    "international_unit = [activity_by_assay] = IU",
    "equivalent = [equivalents] = Eq",
    "osmole = [osmoles] = Osm",
    "unitless = 1 = _ = fraction",
    "cell = 1",
    "ppb = ppm / 1000",
)


@cache
def _get_registry() -> Any:
    """Return pint's unit registry, with laboratory units added and exact arithmetic."""
    units: Any = pint.UnitRegistry(non_int_type=Fraction)
    for definition in _EXTRA_DEFINITIONS:
        units.define(definition)
    return units


def _resolve_symbol(symbol: str) -> str | None:
    """Return pint's name for `symbol`, or None unless it has exactly one allowed meaning."""
    names = [
        prefix + unit
        for prefix, unit, _ in _get_registry().parse_unit_name(symbol)
        if _is_allowed_meaning(symbol, prefix, unit)
    ]
    return names[0] if len(set(names)) == 1 else None


def _is_allowed_meaning(symbol: str, prefix: str, unit: str) -> bool:
    """Return whether `symbol` may be interpreted as pint's `prefix` and `unit`."""
    if unit in _UNITS_WITH_SMALL_PREFIX:
        return prefix not in ("mega", "peta") or symbol.startswith(prefix)
    if unit == "metric_ton":
        return prefix in ("", "kilo", "mega", "giga")
    return unit in _UNITS_WITH_ANY_PREFIX or (unit in _UNITS_WITHOUT_PREFIX and not prefix)


_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
# (pattern, replacement), applied in this order.
_SYNTAX_REPLACEMENTS = (
    (r"\*\*", "^"),
    (r"−", "-"),
    (r"\s+per\s+", "/"),
    (r"^/", "1/"),
    (r"^[x×*]\s*(?=10)", ""),
    (r"\b(?:10\*|1[eE]\+?)(?=-?\d)", "10^"),
    (r"[·⋅×]|\.(?!\d)", "*"),
    (r"\s*([*/^])\s*", r"\1"),
    (r"\b([cm]m) (Hg|H2O)", r"\1\2"),
)
_LETTERS = r"[^\W\d]+"
_SYMBOL = rf"%|‰|°?{_LETTERS}(?:\d{_LETTERS})*"
_NUMBER = r"10\^-?\d\d?|\d+(?:\.\d+)?"
# A number, a symbol with its power, or both: 10^9, m3, s^-1, 100 mL.
_TERM = re.compile(
    rf"(?=[\w%‰°])(?P<number>{_NUMBER})? ?(?:(?P<symbol>{_SYMBOL})(?:\^?(?P<power>-?\d))?)?(?!\d)"
)
# A slash followed by a product of parenthesized terms, as in /(kg)*(day).
_PRODUCT_AFTER_SLASH = re.compile(r"/(\([^()]*\)(?:\*\([^()]*\))+)")
_MANUAL_CONVERSION_HINT = "Convert the predictions beforehand, and omit --predicted-units."


@dataclass(frozen=True)
class _ParsedUnit:
    """A unit label, parsed into pint units."""

    # The label read left to right, and with the slash binding last: (mg/kg)*day and mg/(kg*day).
    interpretations: tuple[object, object]
    # Pint's names for the unambiguous symbols.
    known_names: list[str]
    unknown_symbols: list[str]
    has_number: bool


class _ConversionError(Exception):
    """Two units cannot be converted. The arguments are the reason and a hint."""


def find_unit_conversion(source: str, target: str) -> tuple[Fraction, Fraction]:
    """Return the (factor, offset) that converts a value from the unit `source` to `target`.

    Raise `PrederrError` if the conversion is impossible or ambiguous.
    """
    try:
        return _derive_conversion(_parse_unit(source), _parse_unit(target))
    except _ConversionError as error:
        reason, hint = error.args
        message = f"Cannot convert {quote_value(source)} to {quote_value(target)}: {reason}."
        raise PrederrError(message, hint, option="predicted_units") from None


def _derive_conversion(source: _ParsedUnit, target: _ParsedUnit) -> tuple[Fraction, Fraction]:
    """Return the unique (factor, offset) from `source` to `target`, or raise `_ConversionError`."""
    unmatched_symbols = sorted(set(source.unknown_symbols) ^ set(target.unknown_symbols))
    if unmatched_symbols:
        reason = f"{quote_value(unmatched_symbols[0])} is not known, or has several meanings"
        hint = (
            "Write both as standard symbols, such as mg/L or degC. Letter case matters, and"
            " large units are spelled out: megaliter, megagram."
        )
        raise _ConversionError(reason, hint)
    if _is_scaled_temperature(source, target):
        reason = "a scaled temperature may be a reading or a difference"
        raise _ConversionError(reason, _MANUAL_CONVERSION_HINT)
    conversions = {
        _compute_factor_and_offset(left, right)
        for left, right in zip(source.interpretations, target.interpretations, strict=True)
        if _get_root_units(left) == _get_root_units(right)
    }
    if not conversions:
        hint = (
            "Check the symbols (degC, not C), or convert the predictions beforehand: mass to moles"
            " requires the molar mass."
        )
        raise _ConversionError("their dimensions differ", hint)
    if len(conversions) > 1:
        hint = "Add parentheses, as in mg/(kg*day) or (mg/L)*h."
        raise _ConversionError("the denominator after the slash is ambiguous", hint)
    if _find_repeated_quantities(source) != _find_repeated_quantities(target):
        hint = f"A formula may link them, as it does for HbA1c. {_MANUAL_CONVERSION_HINT}"
        raise _ConversionError("they are ratios of different kinds", hint)
    if _find_restricted_families(source) != _find_restricted_families(target):
        raise _ConversionError("they have no fixed conversion factor", _MANUAL_CONVERSION_HINT)
    return conversions.pop()


def _is_scaled_temperature(source: _ParsedUnit, target: _ParsedUnit) -> bool:
    """Return whether a Celsius or Fahrenheit conversion has a factor, as in 0.1degC.

    Pint would convert it as a temperature difference, without the offset.
    """
    has_offset = not _OFFSET_UNITS.isdisjoint(source.known_names + target.known_names)
    is_temperature = _get_root_units(source.interpretations[0]) == _get_root_units("kelvin")
    has_factor = any(unit.has_number or len(unit.known_names) > 1 for unit in (source, target))
    return has_offset and is_temperature and has_factor


def _compute_factor_and_offset(source: object, target: object) -> tuple[Fraction, Fraction]:
    """Return (factor, offset) between the pint units `source` and `target`, from two points."""
    converted_zero, converted_one = (
        Fraction(_get_registry().Quantity(Fraction(value), source).m_as(target)) for value in (0, 1)
    )
    return converted_one - converted_zero, converted_zero


def _get_root_units(unit: object) -> object:
    """Return the root units of `unit`. Unlike dimensions, they distinguish angles and counts."""
    return _get_registry().get_root_units(unit, check_nonmult=False)[1]


def _find_repeated_quantities(unit: _ParsedUnit) -> set[object]:
    """Return the root units that occur more than once in `unit`, as moles do in mmol/mol."""
    counts = Counter(_get_root_units(name) for name in unit.known_names)
    return {root for root, count in counts.items() if count > 1}


def _find_restricted_families(unit: _ParsedUnit) -> set[str]:
    """Return the families in `_FAMILY_BY_UNIT` to which the symbols of `unit` belong."""
    base_names = (_get_registry().parse_unit_name(name)[0][1] for name in unit.known_names)
    return {_FAMILY_BY_UNIT[name] for name in base_names if name in _FAMILY_BY_UNIT}


def _parse_unit(text: str) -> _ParsedUnit:
    """Parse the unit label `text`. Raise `_ConversionError` if its syntax is invalid."""
    known_names: list[str] = []
    unknown_symbols: list[str] = []

    def translate_term(term: re.Match[str]) -> str:
        """Return `term` in pint's syntax, and record its symbol as known or unknown."""
        factors = []
        if term["number"]:
            is_divisor = "/" in term.string[: term.start()]
            factors.append(_define_number_unit(term["number"], is_divisor))
        if symbol := term["symbol"]:
            if name := _resolve_symbol(symbol):
                known_names.append(name)
            else:
                unknown_symbols.append(symbol)
                name = _define_opaque_unit(symbol)
            factors.append(f"{name}**{term['power'] or 1}")
        return f"({'*'.join(factors)})"

    normalized = _normalize_syntax(text)
    try:
        expression = re.sub(r"\) *\(", ")*(", _TERM.sub(translate_term, normalized))
        if not re.fullmatch(r"[()*/]*", _TERM.sub("", normalized).replace(" ", "")):
            raise ValueError(text)
        left_to_right = _get_registry().Unit(expression)
        slash_last = _get_registry().Unit(_PRODUCT_AFTER_SLASH.sub(r"/(\1)", expression))
    except Exception:  # pint's parser raises many unrelated types
        hint = "Write both as standard symbols, such as ng/mL, m3/s, mg/100mL or 10^9/L."
        raise _ConversionError(f"{quote_value(text)} is not known as a unit", hint) from None
    has_number = any(term["number"] for term in _TERM.finditer(normalized))
    return _ParsedUnit((left_to_right, slash_last), known_names, unknown_symbols, has_number)


def _normalize_syntax(text: str) -> str:
    """Rewrite the operators and exponents of the unit label `text` with only *, / and ^."""
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda power: "^" + power[0].translate(_SUPERSCRIPTS), text)
    for pattern, replacement in _SYNTAX_REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    return text


def _define_number_unit(number: str, is_divisor: bool) -> str:
    """Define `number` as a dimensionless unit and return its name; pint units have no numbers.

    Raise `ValueError` if `number` is 0, or if it is not a power of 10 and `is_divisor` is false:
    mg/24h is valid, but 109/L is probably 10⁹/L without its superscript.
    """
    base, _, exponent = number.partition("^")
    value = Fraction(base) ** int(exponent or 1)
    if value == 0 or not (is_divisor or math.log10(value).is_integer()):
        raise ValueError(number)
    return _define_unit(f"number_{value.numerator}_{value.denominator}", str(value))


def _define_opaque_unit(symbol: str) -> str:
    """Define `symbol` as the base unit of a new dimension, and return its name."""
    name = f"word_{symbol.encode().hex()}"
    return _define_unit(name, f"[{name}]")


def _define_unit(name: str, definition: str) -> str:
    """Register `name` with `definition` unless it exists, and return `name`."""
    if name not in _get_registry():
        _get_registry().define(f"{name} = {definition}")
    return name
