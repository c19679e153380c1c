"""Recognize the column layouts of common tools, for the commands that prederr suggests."""

import re
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from prederr.parsing.column_types import describe_column_type
from prederr.parsing.numbers import parse_numbers
from prederr.readers.base import find_column_indices

# Columns that name the model in a long layout.
MODEL_COLUMNS = ("model", ".config", "model_id", "wflow_id")
TIME_COLUMNS = ("ds", "target_end_date", "target_date", "valid_time", "date", "datetime", "time")
_ORIGIN_COLUMNS = ("cutoff", "origin", "origin_date", "forecast_date", "issue_date", "issue_time")
_SUBJECT_COLUMNS = ("subject", "ID", "unique_id", "location")
_MONOLIX_PREDICTIONS = (
    "popPred",
    "indivPred_mode",
    "indivPred_mean",
    "indivPred_SAEM",
    "popPred_medianCOV",
)
_NONMEM_PREDICTIONS = ("PRED", "IPRED", "IPRE", "CIPREDI", "CIPRED")
_OBSERVED_COLUMNS = ("observed", "observation", "actual", "obs", "qobs", "q_obs")
_PREDICTED_COLUMNS = ("predicted", "prediction", "forecast", "simulated", "sim", "qsim", "q_sim")
# Marks interval limits and quantiles, such as m-lo-80, m-q-10 and m-median, which are not models.
_QUANTILE_SUFFIX = re.compile(r"[-_](?:(?:lo|hi|ql?|quantile)[-_]?[\d.]+|median|lower|upper)$")


@dataclass(kw_only=True)
class ToolLayout:
    """The tool that probably wrote a table, and the column names to suggest for each option."""

    tool: str = ""
    file_column: list[str] = field(default_factory=list)
    subject: list[str] = field(default_factory=list)
    observed: list[str]
    predicted: list[str]
    model_column: list[str] = field(default_factory=list)
    outcome: list[str] = field(default_factory=list)
    key: list[str] = field(default_factory=list)
    time: list[str] = field(default_factory=list)
    origin: list[str] = field(default_factory=list)
    where: list[str] = field(default_factory=list)


def find_columns(sample: pl.DataFrame, *names: str) -> list[str]:
    """Return those of `names` that are columns of `sample`, as it spells them."""
    matches = (find_column_indices(name, sample.columns) for name in names)
    return [sample.columns[indices[0]] for indices in matches if indices]


def detect_layout(sample: pl.DataFrame, is_nonmem: bool = False) -> ToolLayout:
    """Return the layout of a table, given a `sample` of its rows as text.

    `observed` or `predicted` is empty if the layout is unknown.
    """
    return (
        _detect_nonmem(sample, is_nonmem)
        or _detect_monolix(sample)
        or _detect_forecasts(sample)
        or _detect_scikit_learn(sample)
        or _detect_tidymodels(sample)
        or _detect_generic_names(sample)
    )


def _detect_nonmem(sample: pl.DataFrame, is_nonmem: bool) -> ToolLayout | None:
    """Return the layout of NONMEM or nlmixr2, or None. `is_nonmem` is true for a NONMEM table."""
    find = partial(find_columns, sample)
    prediction_like = [name for name in sample.columns if "pred" in name.lower()]
    models = find(*_NONMEM_PREDICTIONS)[:2] or prediction_like[:1]
    if not models or not find("DV"):
        return None
    tool = "NONMEM" if is_nonmem else "NONMEM or nlmixr2"
    if any(name.startswith("eta.") or name == "dosenum" for name in sample.columns):
        tool = "nlmixr2"
    return ToolLayout(
        tool=tool, observed=find("DV"), predicted=models, subject=find("ID"), time=find("TIME")
    )


def _detect_monolix(sample: pl.DataFrame) -> ToolLayout | None:
    models = find_columns(sample, *_MONOLIX_PREDICTIONS)[:2]
    subject, time = find_columns(sample, "id"), find_columns(sample, "time")
    if not (models and subject and time):
        return None
    # Monolix writes the observed column directly after the time column.
    observed = sample.columns[sample.columns.index(time[0]) + 1 :][:1]
    return ToolLayout(
        tool="Monolix", observed=observed, predicted=models, subject=subject, time=time
    )


def _detect_forecasts(sample: pl.DataFrame) -> ToolLayout | None:
    """Return the layout of Prophet, or of Nixtla's libraries such as statsforecast, or None."""
    find = partial(find_columns, sample)
    time, observed, subject, origin = find("ds"), find("y"), find("unique_id"), find("cutoff")
    if not (time and observed and (subject or find("yhat"))):
        return None
    other_columns = (*time, *observed, *subject, *origin, "index", "", "h", "horizon", "fold")
    models = find("yhat") or [
        name
        for name in _list_numeric_columns(sample)
        if name not in other_columns and not _QUANTILE_SUFFIX.search(name)
    ]
    tool = "Prophet" if find("yhat") else "Nixtla"
    return ToolLayout(
        tool=tool, observed=observed, predicted=models, subject=subject, time=time, origin=origin
    )


def _detect_scikit_learn(sample: pl.DataFrame) -> ToolLayout | None:
    if not (observed := find_columns(sample, "y_true")):
        return None
    models = [name for name in sample.columns if name.lower().startswith("y_pred")]
    models = [name for name in models if not _QUANTILE_SUFFIX.search(name)]
    return ToolLayout(tool="scikit-learn", observed=observed, predicted=models)


def _detect_tidymodels(sample: pl.DataFrame) -> ToolLayout | None:
    """Return the layout of tidymodels, whose outcome has the user's own name, or None."""
    if not (predicted := find_columns(sample, ".pred")):
        return None
    candidates = [
        name
        for name in _list_numeric_columns(sample)
        if not re.fullmatch(r"\..*|id\d?|", name) and name not in MODEL_COLUMNS
    ]
    if ".row" in sample.columns:
        # Resampling results list hyperparameters too. The outcome is first, or last before tune 2.
        leading_columns = sample.columns[: sample.columns.index(predicted[0])]
        observed = [name for name in candidates if name in leading_columns][:1] or candidates[-1:]
    else:
        # augment() keeps every predictor. The outcome is the column closest to the fitted values.
        parts = find_columns(sample, ".pred", ".resid")
        fitted = pl.select(pl.sum_horizontal(_parse_floats(sample[name]) for name in parts))

        def compute_distance(name: str) -> float:
            distance = (_parse_floats(sample[name]) - fitted.to_series()).abs().mean()
            return distance if isinstance(distance, float) else float("inf")

        observed = sorted(candidates, key=compute_distance)[:1]
    return ToolLayout(tool="tidymodels", observed=observed, predicted=predicted)


def _detect_generic_names(sample: pl.DataFrame) -> ToolLayout:
    """Return the layout that common column names, such as actual, suggest for `sample`."""
    find = partial(find_columns, sample)
    layout = ToolLayout(
        observed=find(*_OBSERVED_COLUMNS)[:1],
        predicted=find(*_PREDICTED_COLUMNS)[:1],
        subject=find(*_SUBJECT_COLUMNS)[:1],
    )
    time, origin = find(*TIME_COLUMNS)[:1], find(*_ORIGIN_COLUMNS)[:1]
    # A column named origin can also be a country.
    if time and origin and describe_column_type(sample[origin[0]], "point") != "text":
        layout.time, layout.origin = time, origin
    return layout


def _list_numeric_columns(sample: pl.DataFrame) -> list[str]:
    """Return the names of the columns of `sample` that hold only numbers and missing values."""
    return [
        cells.name
        for cells in sample.head(1_000)
        if any(
            describe_column_type(cells, decimal_separator).startswith(("number", "empty"))
            for decimal_separator in ("point", "comma")
        )
    ]


def _parse_floats(cells: pl.Series) -> pl.Series:
    return parse_numbers(cells, "point").fill_null(parse_numbers(cells, "comma"))
