"""Reject missing and contradictory options before any input is read."""

from prederr.config.options import Options
from prederr.config.outcomes import list_option_sets
from prederr.errors import PrederrError
from prederr.formatting import format_count, quote_value


def validate_options(options: Options) -> None:
    """Raise `PrederrError` for the first conflict in `options` or in one of its outcome tables."""
    option_sets = list_option_sets(options)
    if not any(option_set.units for option_set in option_sets):
        hint = "Add --units mg/L (any label is accepted), or --units unitless."
        raise PrederrError("A report must state its units.", hint, option="units")
    if len(options.units) > 1 and not options.has_outcomes:
        hint = "Give one --units label. For several outcomes, name their column with --outcome."
        raise PrederrError("There are several units for one outcome.", hint, option="units")
    _validate_layout(options)
    _validate_forecasts(options)
    _validate_observed_level(options)
    _validate_strata(options)
    for option_set in option_sets:
        _validate_ranges(option_set)
        _validate_interval_method(option_set)
    if options.junit and not any(option_set.require for option_set in option_sets):
        hint = "Add a rule, such as --require 'record.rmse <= 2.5'."
        raise PrederrError("--junit requires at least one --require rule.", hint, option="junit")


def _validate_layout(options: Options) -> None:
    """Raise `PrederrError` if the column, model, outcome and key `options` are inconsistent."""
    for option in ("observed", "predicted"):
        if not getattr(options, option):
            raise PrederrError(f"--{option} is empty.", "Name at least one column.", option=option)
    if options.outcomes and not options.has_outcomes:
        hint = "Name their column, as in outcome = 'analyte', or delete the [outcomes] tables."
        raise PrederrError("There are [outcomes] tables, but no outcomes.", hint, option="outcomes")
    if len(options.observed) > 1:
        _validate_wide_outcomes(options)
    if options.predictions and options.model_column:
        message = "Models come from --predictions or from --model-column, not both."
        raise PrederrError(message, "Remove one of them.", option="model_column")
    options_requiring_key = {
        "predictions": options.predictions,
        "model_column": options.model_column,
        "duplicates": options.duplicates != "refuse",
    }
    for option, is_set in options_requiring_key.items():
        if is_set and not (options.key or options.origin):
            hint = "Add --key with the column that identifies a record, such as --key time."
            raise PrederrError("Records cannot be identified without a key.", hint, option=option)


def _validate_forecasts(options: Options) -> None:
    """Raise `PrederrError` if `options` has --origin, --history or --season without its inputs."""
    for option in ("origin", "history"):
        if getattr(options, option) and not options.time:
            hint = "Add --time with the column that holds the time of each observation."
            raise PrederrError(f"--{option} requires --time.", hint, option=option)
    if options.origin and options.origin.casefold() == (options.time or "").casefold():
        message = f"The column {quote_value(options.origin)} is given for both --time and --origin."
        hint = "Use --time for the time of the observation, and --origin for that of the forecast."
        raise PrederrError(message, hint, option="origin")
    if options.season != 1 and not options.history:
        hint = "Add --history FILE with the past observations, or remove --season."
        raise PrederrError("--season has no effect without --history.", hint, option="season")


def _validate_observed_level(options: Options) -> None:
    """Raise `PrederrError` if `options.observed_from` conflicts with the column options."""
    level = options.observed_from
    if level is None:
        return
    if not options.model_column:
        message = "--observed-from requires --model-column."
        hint = f"Add --model-column with the column that contains {quote_value(level)}."
    elif options.observed != Options.observed:
        message = "Observations come from --observed or from --observed-from, not both."
        hint = "Remove --observed, and name the column of all measurements with --predicted."
    elif len(options.predicted) > 1:
        message = "--observed-from requires exactly one --predicted column."
        hint = "Name the column that holds the measurements of all levels."
    elif options.reference == level:
        message = f"{quote_value(level)} supplies the observations, so it cannot be --reference."
        hint = "Remove --reference, or name one of the other levels."
    else:
        return
    raise PrederrError(message, hint, option="observed_from")


def _validate_wide_outcomes(options: Options) -> None:
    """Raise `PrederrError` unless `options` pairs each observed column with a predicted one."""
    if options.outcome:
        message = "Outcomes come from --outcome or from several --observed, not both."
        raise PrederrError(message, "Remove one of them.", option="outcome")
    if len(options.predicted) != len(options.observed):
        message = (
            f"There are {format_count(len(options.observed), 'observed column')} and"
            f" {format_count(len(options.predicted), 'predicted column')}."
        )
        hint = "Give one --predicted for each --observed, in the same order."
        raise PrederrError(message, hint, option="predicted")


def _validate_strata(options: Options) -> None:
    """Raise `PrederrError` if `options.by` names a column twice."""
    columns = [stratifier.column for stratifier in options.by]
    for column in columns:
        if columns.count(column) > 1:
            message = f"The column {quote_value(column)} is given twice."
            raise PrederrError(message, "Give each column once.", option="by")


def _validate_interval_method(options: Options) -> None:
    """Raise `PrederrError` if `options` request classical intervals without --confidence."""
    if options.interval_method == "classical" and not options.confidence:
        message = "--interval-method classical needs a confidence level."
        raise PrederrError(message, "Add one, such as --confidence 95.", option="interval_method")


def _validate_ranges(options: Options) -> None:
    """Raise `PrederrError` if the cuts, quantiles and labels in `options` are inconsistent."""
    if options.cuts and options.quantiles:
        message = "Ranges come from --cuts or from --quantiles, not both."
        raise PrederrError(message, "Remove one of them.", option="quantiles")
    if options.labels and len(options.labels) != options.range_count:
        message = (
            f"{format_count(len(options.labels), 'label')} for"
            f" {format_count(options.range_count, 'range')}."
        )
        hint = "Give one label per range; k cutpoints define k + 1 ranges."
        raise PrederrError(message, hint, option="labels")
