"""Validate the outputs before a run, and dispatch each one to its writer afterwards."""

import io
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import BinaryIO

import numpy as np
import polars as pl

from prederr.config.options import Options
from prederr.errors import PrederrError
from prederr.result import Result
from prederr.result_tables import build_public_table
from prederr.writers.atomic_write import replace_files
from prederr.writers.targets import (
    STANDARD_OUTPUT,
    Target,
    list_input_paths,
    plan_targets,
    validate_targets,
)

# A run imports only the writers that it uses.
lazy from prederr.charts.figure import Figure
lazy from prederr.charts.svg import render_svg_file
lazy from prederr.dataset.outcome_dataset import Dataset
lazy from prederr.report.builder import ReportBuilder
lazy from prederr.writers.data_formats import render_json, write_csv, write_parquet
lazy from prederr.writers.docx import render_docx, validate_fonts
lazy from prederr.writers.html import render_html
lazy from prederr.writers.record_table import iter_record_tables
lazy from prederr.writers.templating import validate_template_directory
lazy from prederr.writers.terminal import render_terminal
lazy from prederr.writers.text_formats import render_junit, render_markdown


def prepare_targets(options: Options) -> list[Target]:
    """Return the outputs that `options` request; raise `PrederrError` if one cannot be written.

    Call it before reading the input, so that a long run does not fail at the end.
    """
    targets = plan_targets(options)
    if options.templates:
        validate_template_directory(options.templates)
    if any(target.format == "word" for target in targets):
        _validate_word_support()
    if options.figures and os.path.exists(options.figures) and not os.path.isdir(options.figures):
        message = "The --figures path is a file, not a directory."
        raise PrederrError(message, "Name a directory.", options.figures, "figures")
    validate_targets(targets, list_input_paths(options))
    return targets


def _validate_word_support() -> None:
    """Raise `PrederrError` if the `word` extra or the chart fonts are not installed."""
    try:
        validate_fonts()  # triggers the lazy import of the Word writer
    except ImportError as error:
        message = f"A Word report needs the extra prederr[word], and {error.name} is missing."
        raise PrederrError(message, "Run: pip install 'prederr[word]'", option="output") from None


class OutputWriter:
    """Writes the outputs of `result`. Only the exports `records` and `excluded` need `dataset`."""

    def __init__(self, result: Result, dataset: Dataset | None = None) -> None:
        self.result = result
        self._dataset = dataset

    @cached_property
    def report_builder(self) -> ReportBuilder:
        """The builder that all outputs share, so that each chart is built once."""
        return ReportBuilder(self.result)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """The figures for --figures, by name; empty without that option."""
        if not self.result.options.figures:
            return {}
        return {figure.name: figure for figure in self.report_builder.get_figures()}

    def write_files(
        self, targets: Sequence[Target], input_paths: Sequence[str]
    ) -> AbstractContextManager[None]:
        """Return a context manager that writes the file `targets` and any --figures on entry.

        No file in `input_paths` is overwritten. An exception in the `with` body rolls back.
        """
        targets = [*targets, *self._list_figure_targets()]
        # Validate again: the figure names and the files in input directories are known only now.
        validate_targets(targets, input_paths)
        return replace_files(
            {
                target.path: partial(self.write_target, target)
                for target in targets
                if not target.is_printed
            }
        )

    def write_target(self, target: Target, file: BinaryIO) -> None:
        """Write the content of `target` to the open `file`."""
        # NaN represents an undefined value, so floating-point warnings are expected.
        with np.errstate(all="ignore"):
            _WRITERS[target.format](self, target, file)

    def get_table_batches(self, name: str) -> Iterable[pl.DataFrame]:
        """Return the export table `name` as one or more consecutive batches."""
        assert self._dataset, "exporting a table requires the dataset"
        if name == "records":
            return iter_record_tables(self.result, self._dataset)
        if name == "excluded":
            return [self._dataset.list_excluded()]
        return [build_public_table(self.result, name)]

    def get_figure_directory(self, target: Target) -> str | None:
        """Return the --figures directory relative to the report `target`; None if not set."""
        directory = self.result.options.figures
        return directory and os.path.relpath(directory, os.path.dirname(target.path) or ".")

    def _list_figure_targets(self) -> list[Target]:
        directory = self.result.options.figures or ""
        return [
            Target(
                path=os.path.join(directory, f"{name}.svg"),
                option="figures",
                format="svg",
                name=name,
            )
            for name in self.figures
        ]


type _Writer = Callable[[OutputWriter, Target, BinaryIO], object]


def _make_text_writer(render: Callable[[OutputWriter, Target], str]) -> _Writer:
    """Return a writer that writes the text from `render` as UTF-8."""
    return lambda outputs, target, file: file.write(render(outputs, target).encode())


# By `Target.format`. The lambdas defer each lazy import until its format is written.
_WRITERS: dict[str, _Writer] = {
    "csv": lambda outputs, target, file: write_csv(outputs.get_table_batches(target.name), file),
    "parquet": lambda outputs, target, file: write_parquet(
        outputs.get_table_batches(target.name), file
    ),
    "word": lambda outputs, _, file: file.write(render_docx(outputs.report_builder)),
    "html": _make_text_writer(lambda outputs, _: render_html(outputs.report_builder)),
    "markdown": _make_text_writer(
        lambda outputs, target: render_markdown(
            outputs.report_builder, outputs.get_figure_directory(target)
        )
    ),
    "terminal": _make_text_writer(lambda outputs, _: render_terminal(outputs.report_builder)),
    "json": _make_text_writer(lambda outputs, _: render_json(outputs.result)),
    "junit": _make_text_writer(lambda outputs, _: render_junit(outputs.result)),
    "svg": _make_text_writer(lambda outputs, target: render_svg_file(outputs.figures[target.name])),
}


def render_report(result: Result, text_format: str) -> str:
    """Return the report of `result` in `text_format`, such as "html", without writing a file."""
    buffer = io.BytesIO()
    target = Target(path=STANDARD_OUTPUT, option="format", format=text_format)
    OutputWriter(result).write_target(target, buffer)
    return buffer.getvalue().decode()
