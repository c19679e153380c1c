"""Derive the options of one outcome from those of the run and its [outcomes.NAME] table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from prederr.config.options import Options
from prederr.errors import PrederrError
from prederr.formatting import format_list, quote_shell_argument, quote_value, suggest_closest

# The options that an [outcomes.NAME] table may set.
OUTCOME_OPTIONS = (
    "units",
    "predicted_units",
    "scale",
    "cuts",
    "cuts_reason",
    "quantiles",
    "labels",
    "lloq",
    "within",
    "error_grid",
    "require",
)


def get_outcome_options(options: Options, outcome: str | None) -> Options:
    """Return `options` with the table and the unit label of `outcome` applied.

    `outcome` is None in a run without named outcomes. Raise `PrederrError` if it has no units.
    """
    if outcome is None:
        return options
    label = _get_units_by_outcome(options).get(outcome) or _get_default_units(options, outcome)
    if not label:
        argument = quote_shell_argument(f"--units={outcome}=TEXT")
        hint = f"Add {argument}, or one --units label for all outcomes."
        message = f"The outcome {quote_value(outcome)} has no units."
        raise PrederrError(message, hint, option="units")
    return replace(_apply_outcome_table(options, outcome), units=(label,))


def list_option_sets(options: Options) -> list[Options]:
    """Return `options`, followed by a copy with each [outcomes.NAME] table applied.

    These can be validated before the input, and thus the list of outcomes, has been read.
    """
    return [options, *(_apply_outcome_table(options, outcome) for outcome in options.outcomes)]


def get_lloq_columns(options: Options) -> list[str]:
    """Return the distinct columns that `options` or any of its outcome tables names as `lloq`."""
    lloq_values = (option_set.lloq for option_set in list_option_sets(options))
    return list(dict.fromkeys(lloq for lloq in lloq_values if isinstance(lloq, str)))


def validate_outcome_names(options: Options, input_outcomes: Sequence[str]) -> None:
    """Raise `PrederrError` if `options` configures an outcome not in `input_outcomes`.

    The rules in a table with a misspelled name would otherwise never be evaluated.
    """
    outcomes_by_option = {
        "units": list(_get_units_by_outcome(options)),
        "outcomes": list(options.outcomes),
    }
    for option, outcomes in outcomes_by_option.items():
        for outcome in outcomes:
            if outcome not in input_outcomes:
                choices = format_list([quote_value(name) for name in sorted(input_outcomes)], 30)
                hint = f"{suggest_closest(outcome, input_outcomes)}The outcomes are: {choices}."
                message = f"There is no outcome {quote_value(outcome)}."
                raise PrederrError(message, hint, option=option)


def _apply_outcome_table(options: Options, outcome: str) -> Options:
    """Return `options` overridden by the table of `outcome`, whose rules are appended instead."""
    overrides: dict[str, Any] = dict(options.outcomes.get(outcome, {}))
    overrides["require"] = options.require + overrides.get("require", ())
    if "cuts" in overrides or "quantiles" in overrides:
        # The run's labels and reason describe different ranges.
        overrides = dict.fromkeys(("cuts", "quantiles", "labels", "cuts_reason")) | overrides
    return replace(options, outcomes=frozendict(), **overrides)


def _get_units_by_outcome(options: Options) -> dict[str, str]:
    """Return the label of each "OUTCOME=TEXT" entry of `options.units`, by outcome."""
    labels: dict[str, str] = {}
    for text in options.units:
        outcome, separator, label = (part.strip() for part in text.rpartition("="))
        if separator and labels.setdefault(outcome, label) != label:
            message = f"The outcome {quote_value(outcome)} is given two different units."
            raise PrederrError(message, "Give each outcome one label.", option="units")
    return labels


def _get_default_units(options: Options, outcome: str) -> str | None:
    """Return the unit label in the table of `outcome`, else the label for all outcomes, if any."""
    if outcome in options.outcomes and (table_units := options.outcomes[outcome].get("units")):
        return str(table_units[0])
    labels = [text for text in options.units if "=" not in text]
    if len(set(labels)) > 1:
        hint = "Name the outcome of each, as in --units Na=mmol/L."
        raise PrederrError(
            "There are several --units values without an outcome name.", hint, option="units"
        )
    return labels[0] if labels else None
