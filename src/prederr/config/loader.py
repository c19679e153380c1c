"""Build `Options` from flags or Python keywords, and from a config file."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
lazy import tomllib
lazy from pathlib import Path

from prederr.config import converters
from prederr.config.options import OPTIONS, SCALAR_IF_SINGLE, Options
from prederr.config.outcomes import OUTCOME_OPTIONS
from prederr.errors import PrederrError
from prederr.formatting import quote_value, suggest_closest

# An argument that defines the ranges also overrides the config keys that describe other ranges.
_OVERRIDDEN_OPTIONS = frozendict(
    cuts=("quantiles", "cuts_reason"), quantiles=("cuts", "cuts_reason", "labels")
)


@contextmanager
def load_options(arguments: Mapping[str, object]) -> Iterator[Options]:
    """Yield the options in `arguments`, merged over those of the file `arguments["config"]`.

    An argument of None counts as not given. If the `with` block raises a `PrederrError` about an
    option from the config file, the file and the key are added to the error's location.
    """
    values = {
        name: convert_option(name, value) for name, value in arguments.items() if value is not None
    }
    config_path = values.get("config", "")
    config_values = _read_config_file(config_path) if config_path else {}
    for name in values:
        for overridden_name in (name, *_OVERRIDDEN_OPTIONS.get(name, ())):
            config_values.pop(overridden_name, None)
    try:
        for name, value in config_values.items():
            values[name] = convert_option(name, value, os.path.dirname(config_path))
        yield Options(**values)
    except PrederrError as error:
        if error.option not in config_values:
            raise
        location = f"{config_path}, key {quote_value(error.option.replace('_', '-'))}"
        if error.location:
            location += f": {error.location}"
        raise PrederrError(error.message, error.hint, location, error.option) from None


def convert_option(name: str, value: object, directory: str = "") -> Any:
    """Return `value` converted for the option `name`, with paths resolved against `directory`.

    `value` is a flag's text, a TOML value or a Python argument. Raise `PrederrError` if `name`
    is unknown or `value` is invalid.
    """
    if name not in OPTIONS:
        hint = f"{suggest_closest(name, OPTIONS)}The options are listed by help(prederr.analyze)."
        raise PrederrError(f"There is no option {quote_value(name)}.", hint)
    if name == "outcomes":
        return _convert_outcome_tables(value)
    option = OPTIONS[name]
    convert = option.convert
    if convert in converters.PATH_CONVERTERS:
        convert = partial(convert, directory=directory)
    try:
        if not option.repeatable:
            return convert(value)
        items = tuple(convert(item) for item in converters.to_list(value))
    except ValueError as expected:
        message = f"The value {quote_value(value)} is not valid."
        raise PrederrError(message, f"Give {expected}.", option=name) from None
    # For these options the number of items changes the meaning, so duplicates are removed.
    return tuple(dict.fromkeys(items)) if name in SCALAR_IF_SINGLE else items


def _convert_outcome_tables(tables: object) -> frozendict[str, frozendict[str, Any]]:
    """Return the converted options of each [outcomes.NAME] table in `tables`, by outcome."""
    if not isinstance(tables, Mapping) or not all(
        isinstance(table, Mapping) for table in tables.values()
    ):
        hint = "Give a table of options for each outcome, as in: [outcomes.Na]"
        raise PrederrError(
            f"The value {quote_value(tables)} is not valid.", hint, option="outcomes"
        )
    return frozendict(
        {str(outcome): _convert_outcome_table(outcome, table) for outcome, table in tables.items()}
    )


def _convert_outcome_table(outcome: str, table: Mapping[str, object]) -> frozendict[str, Any]:
    """Return the converted values of the `table` of `outcome`, by option name."""
    location = f"outcome {quote_value(outcome)}"
    values = {}
    for key, value in table.items():
        name = str(key).replace("-", "_")
        if name not in OUTCOME_OPTIONS:
            message = f"An outcome cannot set {quote_value(key)}."
            allowed_keys = ", ".join(_map_config_keys(OUTCOME_OPTIONS))
            hint = f"{suggest_closest(name, OUTCOME_OPTIONS)}It can set: {allowed_keys}."
            raise PrederrError(message, hint, location, "outcomes")
        if value is None:
            continue
        try:
            values[name] = convert_option(name, value)
        except PrederrError as error:
            key_location = f"{location}, {key}"
            raise PrederrError(error.message, error.hint, key_location, "outcomes") from None
    if len(values.get("units", ())) > 1:
        raise PrederrError("There are several units.", "Give one label.", location, "outcomes")
    return frozendict(values)


def _map_config_keys(option_names: Iterable[str]) -> dict[str, str]:
    """Return `option_names` by their config keys: {"range-by": "range_by"}."""
    return {name.replace("_", "-"): name for name in option_names if name != "config"}


def _read_config_file(path: str) -> dict[str, object]:
    """Return the unconverted values of the TOML file at `path`, by option name."""
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        hint = 'Give a TOML file in UTF-8, with lines such as: units = "mg/L"'
        raise PrederrError(f"Cannot read the config file: {error}.", hint, path) from None
    names_by_key = _map_config_keys(OPTIONS)
    for key in document:
        if key not in names_by_key:
            hint = (
                f"{suggest_closest(key, names_by_key)}Keys are the long option names, plus files."
            )
            raise PrederrError(f"There is no key {quote_value(key)}.", hint, path)
    return {names_by_key[key]: value for key, value in document.items()}
