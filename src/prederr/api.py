"""The Python API: `analyze` and its result."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, Unpack
lazy import html

import polars as pl

from prederr.config.keyword_syntax import replace_flags_with_keywords
from prederr.config.keywords import Keywords
from prederr.config.loader import convert_option, load_options
from prederr.config.options import Options
from prederr.config.validation import validate_options
from prederr.dataset.outcome_dataset import Dataset
from prederr.errors import GateError, PrederrError
from prederr.pipeline import add_chart_data, run_pipeline
from prederr.readers.dataframe import FRAME_NAME
from prederr.result import Result
from prederr.result_tables import build_public_tables
from prederr.writers.outputs import OutputWriter, prepare_targets, render_report
from prederr.writers.targets import Target, list_input_paths, needs_chart_data
lazy from prederr.report.gate_results import format_gate_messages
lazy from prederr.report.summary import format_summary
lazy from prederr.writers.data_formats import cast_categories_to_text


class _DeferredOutputs:
    """The outputs that need the stored records. Each is computed on first use."""

    def __init__(self, result: Result, dataset: Dataset) -> None:
        self._result = result
        self._dataset = dataset

    @cached_property
    def result_with_charts(self) -> Result:
        return add_chart_data(self._result, self._dataset)

    @cached_property
    def records(self) -> pl.DataFrame:
        return self._build_export("records")

    @cached_property
    def excluded(self) -> pl.DataFrame:
        return self._build_export("excluded")

    def _build_export(self, name: str) -> pl.DataFrame:
        """Return the whole table that `--export name=...` writes."""
        batches = OutputWriter(self._result, self._dataset).get_table_batches(name)
        return pl.concat(map(cast_categories_to_text, batches))

    def get_result(self, targets: Sequence[Target]) -> Result:
        """Return the result, with chart data if one of `targets` contains charts."""
        if needs_chart_data(self._result.options, targets):
            return self.result_with_charts
        return self._result

    def __getstate__(self) -> dict[str, object]:
        """Return the computed outputs in place of the dataset, which cannot be pickled."""
        names = ("_result", "result_with_charts", "records", "excluded")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, kw_only=True, repr=False)
class Analysis(Result):
    """The result of `analyze`: its verdict, tables and findings. It can be pickled."""

    _deferred: _DeferredOutputs
    # The input files, which `write` must not overwrite.
    _input_paths: list[str]

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """The tables of the JSON result by name, with unrounded values."""
        return {name: table.clone() for name, table in build_public_tables(self).items()}

    @property
    def records(self) -> pl.DataFrame:
        """A table with one row for each model and used record, with its error and groups."""
        return self._deferred.records.clone()

    @property
    def excluded(self) -> pl.DataFrame:
        """A table with one row for each input row that was not used, with the reason."""
        return self._deferred.excluded.clone()

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write a report to `path`: .html, .md, .docx, .json, or .xml for JUnit."""
        targets = prepare_targets(Options(output=convert_option("output", [path])))
        writer = OutputWriter(self._deferred.get_result(targets))
        with writer.write_files(targets, self._input_paths):
            pass

    def raise_for_gates(self) -> None:
        """Raise `GateError`, an `AssertionError` that lists the failed rules, unless all passed."""
        if not self.passed:
            raise GateError(replace_flags_with_keywords("\n".join(format_gate_messages(self))))

    def __bool__(self) -> NoReturn:
        raise TypeError("A result has no truth value. Use .passed, or .raise_for_gates().")

    def __repr__(self) -> str:
        return replace_flags_with_keywords(format_summary(self))

    def _repr_html_(self) -> str:
        """Return the HTML report in an iframe, which isolates its styles from the notebook."""
        page = html.escape(render_report(self._deferred.result_with_charts, "html"))
        return (
            '<iframe title="prederr report" sandbox="allow-scripts"'
            f' style="width:100%;height:720px;border:0" srcdoc="{page}"></iframe>'
        )


def analyze(data: Any = None, **keywords: Unpack[Keywords]) -> Analysis:
    """Compute the prediction errors of `data`, and evaluate any rules on them.

    Every option of `prederr report` is a keyword, with underscores. A repeatable flag takes a list,
    and a NAME=VALUE flag takes a dict. `prederr.config.keywords.Keywords` lists all of them; these
    are the most common.

    Parameters
    ----------
    data
        A path, a list of paths, a polars or pandas data frame, an Arrow table, or a dict of arrays.
    units
        Required. The units of the observed values, such as "mg/L" or "unitless".
    observed, predicted, subject
        Column names. `predicted` takes a list for several models.
    predictions, key
        Predictions from other files or frames, as {"model": frame}, and the columns to join on.
    cuts, by
        Cutpoints of the ranges, such as [15, 25], and columns to stratify by.
    metric, within, confidence
        Metrics beyond bias, MAE and RMSE; tolerances such as "20%"; a confidence level such as 95.
    require
        Rules, such as "record.rmse <= 2.5".
    baseline
        An earlier result, or the path of its JSON file.
    history
        Past observations for "mase" and "rmsse", as a path or a frame.
    output
        Paths of reports to write.

    Returns
    -------
    Analysis
        It has `.passed`, `.tables`, `.records`, `.excluded`, `.counts`, `.findings`, `.write(path)`
        and `.raise_for_gates()`.

    Raises
    ------
    PrederrError
        If the options or the input are invalid.

    Examples
    --------
    >>> data = {"observed": [10, 20], "predicted": [9, 18]}
    >>> result = analyze(data, units="mg/L", require="record.mae <= 2")
    >>> result.passed
    True
    >>> result.tables["overall"]["mae"].to_list()
    [1.5]
    """
    arguments, objects = _extract_objects(data, keywords)
    with load_options(arguments) as options:
        validate_options(options)
        targets = prepare_targets(options)
        _reject_printed_targets(targets, keywords)
        result, dataset = run_pipeline(options, objects, progress=lambda _: None)
        deferred = _DeferredOutputs(result, dataset)
        input_paths = list_input_paths(options, result)
        with OutputWriter(deferred.get_result(targets), dataset).write_files(targets, input_paths):
            pass
    return Analysis(**vars(result), _deferred=deferred, _input_paths=input_paths)


def _extract_objects(
    data: object, keywords: Mapping[str, object]
) -> tuple[dict[str, object], dict[str, object]]:
    """Return the arguments with a pseudo-path for each in-memory input, and those inputs."""
    objects: dict[str, object] = {}

    def replace_with_path(value: object, pseudo_path: str) -> object:
        if value is None or isinstance(value, str | os.PathLike):
            return value
        objects[pseudo_path] = value
        return pseudo_path

    arguments = dict(keywords)
    if isinstance(data, str | os.PathLike | list | tuple):
        arguments["files"] = data
    elif data is not None:
        objects[FRAME_NAME] = data
        # A data frame also overrides the `files` key of a config file.
        arguments["files"] = ()
    arguments["history"] = replace_with_path(keywords.get("history"), "history frame")
    baseline = keywords.get("baseline")
    if isinstance(baseline, Result):
        content = render_report(baseline, "json").encode()
        arguments["baseline"] = replace_with_path(content, "baseline result")

    predictions = keywords.get("predictions")
    if isinstance(predictions, Mapping) and not any(map(_is_column, predictions.values())):
        arguments["predictions"] = {
            model: replace_with_path(value, f"predictions frame {number}")
            for number, (model, value) in enumerate(predictions.items(), 1)
        }
    elif isinstance(predictions, list | tuple):
        arguments["predictions"] = [
            replace_with_path(value, f"predictions frame {number}")
            for number, value in enumerate(predictions, 1)
        ]
    else:
        arguments["predictions"] = replace_with_path(predictions, "predictions frame")
    return arguments, objects


def _is_column(value: object) -> bool:
    """Return whether `value` is a one-dimensional array, rather than a path or a table."""
    if isinstance(value, pl.LazyFrame):
        return False
    return isinstance(value, list | tuple | range) or len(getattr(value, "shape", ())) == 1


def _reject_printed_targets(targets: Sequence[Target], keywords: Mapping[str, object]) -> None:
    """Raise `PrederrError` if `keywords` direct one of `targets` to standard output.

    Such a target in a config file is ignored, since the command may use the same file.
    """
    for target in targets:
        if target.is_printed and keywords.get(target.option):
            hint = "Name a file, or use .write(path) or .tables on the result."
            raise PrederrError("analyze never prints.", hint, option=target.option)
