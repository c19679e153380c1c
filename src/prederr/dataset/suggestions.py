"""Suggest a report command for input files whose column layout is recognized."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from itertools import combinations

import polars as pl

from prederr.dataset.dosing import OUTCOME_MARKERS, QUANTILE_MARKERS
from prederr.dataset.tool_layouts import (
    MODEL_COLUMNS,
    TIME_COLUMNS,
    ToolLayout,
    detect_layout,
    find_columns,
)
from prederr.errors import PrederrError, format_flag
from prederr.formatting import quote_shell_argument, quote_shell_path
from prederr.parsing.column_types import describe_column_type
from prederr.parsing.numbers import is_missing_token
from prederr.readers.base import InputTable
from prederr.readers.source import get_file_stem

_OUTCOME_COLUMNS = ("target_type", "target", "analyte", "outcome")
_KEY_COLUMNS = (".row", "row", "num", "time", "ds", "target_end_date", "horizon", "date", "occ")
_DEFAULT_NAMES = {"observed": ["observed"], "predicted": ["predicted"], "subject": ["subject"]}
_MAX_SUGGESTED_MODELS = 6
_MAX_KEY_CANDIDATES = 10
_SAMPLE_ROW_COUNT = 20_000
_FILE_COLUMN = "file"


def suggest_command(tables: Sequence[InputTable], extra_flags: Sequence[str] = ()) -> str | None:
    """Return a hint that ends in a report command for `tables`, or None for an unknown layout.

    All `tables` must have the same columns. `extra_flags` are appended to the command.
    """
    sample = _read_sample(tables[0])
    layout = detect_layout(sample, tables[0].is_nonmem)
    if not layout.observed or not layout.predicted:
        return None
    samples = [sample, *map(_read_sample, tables[1:])]
    observed = layout.observed[0]
    arguments = [quote_shell_path(table.path) for table in tables]
    explanation = ""
    for name in find_columns(sample, *QUANTILE_MARKERS):
        is_median = sample[name].cast(pl.Float64, strict=False) == 0.5
        if is_median.any() and _has_multiple_values(sample[name]):
            layout.where.append(f"{name} == 0.5")
            sample = sample.filter(is_median)
    for name in find_columns(sample, *OUTCOME_MARKERS):
        if _has_multiple_values(_filter_observations(sample, observed)[name]):
            layout.outcome = [name]
            break
    if model_column := _detect_model_column(sample, observed):
        explanation = "It has one row per model and record. "
        layout.model_column = [model_column]
        outcomes = find_columns(sample, *_OUTCOME_COLUMNS)
        layout.outcome = layout.outcome or [name for name in outcomes if name != observed][:1]
        layout.key = _suggest_key(sample.filter(_is_present(sample[model_column])), layout)
    elif len(samples) > 1 and _have_equal_column(samples, observed):
        explanation = "The files have the same observations, so each file is a model. "
        layout.predicted = layout.predicted[:1]
        layout.key = _suggest_key(sample, layout)
        arguments = [arguments[0], *(f"--predictions {path}" for path in arguments)]
    elif not layout.subject and _are_separate_series(tables, samples, layout):
        explanation = "The files cover the same times, so each file is a subject. "
        layout.file_column = layout.subject = [_FILE_COLUMN]
        layout.time = layout.time or find_columns(sample, *TIME_COLUMNS)[:1]
    return _format_hint(layout, sample, explanation, [*arguments, *extra_flags])


def suggest_join_command(
    first: InputTable, second: InputTable, extra_flags: Sequence[str] = ()
) -> str | None:
    """Return a hint like `suggest_command` if one table has observations and the other predictions.

    Return None if neither order of `first` and `second` gives a known layout.
    """
    samples = {table: _read_sample(table) for table in (first, second)}
    for data, predictions in ((first, second), (second, first)):
        data_sample, prediction_sample = samples[data], samples[predictions]
        added_columns = [name for name in prediction_sample.columns if name not in data_sample]
        sample = pl.concat([data_sample, prediction_sample[added_columns]], how="horizontal_extend")
        layout = detect_layout(sample)
        layout.predicted = [name for name in layout.predicted if name in added_columns]
        if not layout.observed or layout.observed[0] in prediction_sample or not layout.predicted:
            continue
        shared_names = (*prediction_sample.columns, *layout.observed)
        shared_sample = pl.DataFrame([cells for cells in data_sample if cells.name in shared_names])
        if any(name not in shared_sample for name in (*layout.subject, *layout.time)):
            continue
        layout.key = _suggest_key(shared_sample, layout)
        arguments = [
            quote_shell_path(data.path),
            f"--predictions {quote_shell_path(predictions.path)}",
            *extra_flags,
        ]
        explanation = "One file has the observations, and the other the predictions. "
        return _format_hint(layout, sample, explanation, arguments)
    return None


def _format_hint(
    layout: ToolLayout, sample: pl.DataFrame, explanation: str, arguments: Sequence[str]
) -> str:
    """Return `explanation`, and the command with `arguments` and the non-default `layout` flags."""
    options = [field.name for field in fields(layout) if field.name != "tool"]
    flags = [
        f"{format_flag(option)} {quote_shell_argument(name)}"
        for option in options
        if getattr(layout, option) != _DEFAULT_NAMES.get(option)
        for name in getattr(layout, option)[:_MAX_SUGGESTED_MODELS]
    ]
    date_columns = [name for name in (*layout.time, *layout.origin, *layout.key) if name in sample]
    date_types = [describe_column_type(sample[name], "point") for name in date_columns]
    has_date_format = any(argument.startswith("--date-format ") for argument in arguments)
    if "date, ambiguous" in date_types and not has_date_format:
        explanation += "Day and month are ambiguous: replace FORMAT, for example with %d/%m/%Y. "
        flags.append("--date-format FORMAT")
    if layout.tool:
        explanation = f"The layout looks like {layout.tool}. {explanation}"
    return f"{explanation}Try: prederr report {' '.join([*arguments, *flags])} --units UNITS"


def _read_sample(table: InputTable) -> pl.DataFrame:
    """Return the first batches of `table` as text, until they have `_SAMPLE_ROW_COUNT` rows."""
    frames = [pl.DataFrame(schema=dict.fromkeys(table.columns, pl.String))]
    with suppress(PrederrError):  # The suggested command will report this error.
        for parse_batch in table.iter_batches([], unused_indices=range(len(table.columns))):
            batch = parse_batch()
            columns = {name: batch.get_text(index) for index, name in enumerate(table.columns)}
            frames.append(pl.DataFrame(columns))
            if sum(map(len, frames)) >= _SAMPLE_ROW_COUNT:
                break
    return pl.concat(frames)


def _are_separate_series(
    tables: Sequence[InputTable], samples: Sequence[pl.DataFrame], layout: ToolLayout
) -> bool:
    """Return whether each of `tables` is one series: each time occurs once, but in several files.

    The parts of one large table have disjoint times, or repeated ones.
    """
    time = layout.time or find_columns(samples[0], *TIME_COLUMNS)[:1]
    stems = {get_file_stem(table.path) for table in tables}
    if not time or len(stems) < len(tables) or find_columns(samples[0], _FILE_COLUMN):
        return False
    times = [sample[[*time, *layout.origin]] for sample in samples]
    has_repeats = any(frame.is_duplicated().any() for frame in times)
    return not has_repeats and pl.concat(times).is_duplicated().any()


def _is_present(cells: pl.Series) -> pl.Series:
    return ~is_missing_token(cells)


def _filter_observations(sample: pl.DataFrame, observed: str) -> pl.DataFrame:
    """Return the rows of `sample` whose `observed` is neither missing nor 0, as a dose's can be."""
    cells = sample[observed]
    return sample.filter(_is_present(cells) & cells.cast(pl.Float64, strict=False).ne_missing(0))


def _has_multiple_values(cells: pl.Series) -> bool:
    """Return whether `cells` has several distinct non-missing values, ignoring minus signs."""
    values = cells.str.strip_chars("- ")
    return values.filter(_is_present(values)).n_unique() > 1


def _detect_model_column(sample: pl.DataFrame, observed: str) -> str | None:
    """Return the model column of a long layout, under which most `observed` values recur."""
    for column in find_columns(sample, *MODEL_COLUMNS):
        rows = _filter_observations(sample.filter(_is_present(sample[column])), observed)
        pairs = pl.DataFrame({"model": rows[column], "observed": rows[observed]})
        is_shared = pairs.select(pl.col("model").n_unique().over("observed") > 1).to_series()
        if is_shared.sum() > len(is_shared) / 2:
            return column
    return None


def _have_equal_column(samples: Sequence[pl.DataFrame], name: str) -> bool:
    """Return whether all `samples` have the column `name`, with the same values in order."""
    return all(name in sample and sample[name].equals(samples[0][name]) for sample in samples)


def _suggest_key(sample: pl.DataFrame, layout: ToolLayout) -> list[str]:
    """Return the smallest set of up to three columns that makes the rows of `sample` unique.

    Candidates are common key names and text columns; they are combined with the subject, outcome
    and model columns of `layout`. Return the placeholder ["KEY"] if no set is enough.
    """
    if layout.origin:  # Subject, time and origin identify a record.
        return []
    rows = _filter_observations(sample, layout.observed[0])
    identifiers = [*layout.subject, *layout.outcome, *layout.model_column]
    assigned = [*identifiers, *layout.observed, *layout.predicted]
    text_columns = [
        cells.name
        for cells in rows
        if cells.name not in assigned and cells.cast(float, strict=False).is_null().all()
    ]
    candidates = list(dict.fromkeys([*find_columns(sample, *_KEY_COLUMNS), *text_columns]))
    for size in (1, 2, 3):
        for key in combinations(candidates[:_MAX_KEY_CANDIDATES], size):
            columns = {str(i): rows[name] for i, name in enumerate([*identifiers, *key])}
            if not pl.DataFrame(columns).is_duplicated().any():
                return list(key)
    return ["KEY"]
