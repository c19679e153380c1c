"""Plan the outputs of a run, and reject any that would overwrite an input or another output."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from prederr.config.options import Options
from prederr.errors import PrederrError, format_flag
from prederr.formatting import quote_value, suggest_closest
from prederr.readers.source import get_file_identity
from prederr.result import Result
from prederr.result_tables import TABLE_NAMES
lazy from prederr.writers.templating import list_template_files

STANDARD_OUTPUT = "-"
_EXPORT_NAMES = (*TABLE_NAMES, "records", "excluded")
# By file extension.
_REPORT_FORMATS = {
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".markdown": "markdown",
    ".json": "json",
    ".docx": "word",
    ".xml": "junit",
}
_TABLE_FORMATS = {".csv": "csv", ".parquet": "parquet"}
_STDIN_DESCRIPTOR = 0
_OUTPUT_DESCRIPTORS = (1, 2)
_RENAME_HINT = "Choose a different file name for this output."


@dataclass(frozen=True, kw_only=True)
class Target:
    """One output of a run."""

    path: str
    # The option that requested it.
    option: str
    format: str
    # The name of the table or figure; empty for a report.
    name: str = ""

    @property
    def is_printed(self) -> bool:
        """Whether the output goes to standard output."""
        return self.path == STANDARD_OUTPUT


def plan_targets(options: Options) -> list[Target]:
    """Return the outputs that `options` request, except figures, whose names need the result."""
    targets = [_parse_report_target(path) for path in options.output]
    targets += [_parse_export_target(argument) for argument in options.export]
    if options.junit:
        targets.append(Target(path=options.junit, option="junit", format="junit"))
    if options.format:
        targets.append(Target(path=STANDARD_OUTPUT, option="format", format=options.format))
    return targets


def needs_chart_data(options: Options, targets: Sequence[Target]) -> bool:
    """Return whether any of `targets`, or --figures, contains a chart."""
    return bool(options.figures) or any(target.format in ("html", "word") for target in targets)


def _parse_report_target(path: str) -> Target:
    """Return the target of `--output path`; raise `PrederrError` for an unknown extension."""
    report_format = _REPORT_FORMATS.get(Path(path).suffix.lower())
    if not report_format:
        hint = (
            "Use the extension .html, .md, .docx, .json or .xml (JUnit). To print a report, use"
            " --format; to write one table, use --export."
        )
        raise PrederrError(_describe_unknown_extension(path), hint, option="output")
    return Target(path=path, option="output", format=report_format)


def _describe_unknown_extension(path: str) -> str:
    return f"The file name {quote_value(path)} has no supported extension."


def _parse_export_target(argument: str) -> Target:
    """Return the target of the --export `argument` TABLE=FILE; raise `PrederrError` if invalid."""
    table, _, path = argument.partition("=")
    if table not in _EXPORT_NAMES or not path:
        suggestion = suggest_closest(table, _EXPORT_NAMES) if path else ""
        hint = f"{suggestion}Write TABLE=FILE, where TABLE is one of: {', '.join(_EXPORT_NAMES)}."
        message = f"The value {quote_value(argument)} does not name a known table and a file."
        raise PrederrError(message, hint, option="export")
    suffix = ".csv" if path == STANDARD_OUTPUT else Path(path).suffix.lower()
    if suffix not in _TABLE_FORMATS:
        hint = "Use the extension .csv or .parquet, or write TABLE=- for CSV on standard output."
        raise PrederrError(_describe_unknown_extension(path), hint, option="export")
    return Target(path=path, option="export", format=_TABLE_FORMATS[suffix], name=table)


def list_input_paths(options: Options, result: Result | None = None) -> list[str]:
    """Return the absolute path of every input in `options`, with "-" for standard input.

    `result` adds the files that were found in input directories.
    """
    paths = [*options.files, *(file.path for file in options.predictions)]
    paths += [path for path in (options.baseline, options.history, options.config) if path]
    if options.templates:
        paths += list_template_files(options.templates)
    if result:
        paths += [info.path for info in result.inputs]
    return [path if path == "-" else os.path.abspath(path) for path in paths]


def validate_targets(targets: Sequence[Target], input_paths: Iterable[str]) -> None:
    """Raise `PrederrError` unless `targets` are distinct regular files outside `input_paths`.

    One target may be standard output.
    """
    printed_targets = [target for target in targets if target.is_printed]
    if len(printed_targets) > 1:
        first, second = printed_targets[:2]
        message = _describe_collision(first, second, "standard output")
        raise PrederrError(message, "Write one of them to a file.", option=second.option)
    file_targets = [target for target in targets if not target.is_printed]
    for target in file_targets:
        _validate_regular_file(target)
    _validate_distinct_paths(file_targets)
    _validate_inputs_preserved(file_targets, list(input_paths))


def _make_target_error(target: Target, message: str, hint: str = _RENAME_HINT) -> PrederrError:
    return PrederrError(message, hint, target.path, target.option)


def _describe_collision(first: Target, second: Target, destination: str) -> str:
    """Return a sentence saying that the targets `first` and `second` share `destination`."""
    flags = f"{format_flag(first.option)} and {format_flag(second.option)}"
    if first.option == second.option:
        flags = f"Two {format_flag(first.option)} values"
    return f"{flags} both write to {destination}."


def _resolve_path(path: str) -> Path:
    return Path(os.path.realpath(path))


def _validate_regular_file(target: Target) -> None:
    """Raise `PrederrError` if `target` is an open output stream, or exists as a special file.

    /dev/stdout can resolve to a log that the shell appends to; replacing it would lose the log.
    """
    is_descriptor = _resolve_path(os.path.dirname(target.path)) == _resolve_path("/dev/fd")
    stream_identities = map(get_file_identity, _OUTPUT_DESCRIPTORS)
    if is_descriptor or get_file_identity(target.path) in stream_identities:
        message = f"The {format_flag(target.option)} path is a stream that the shell has opened."
        hint = "Name another file. To print, use --format, --junit - or --export TABLE=-."
        raise _make_target_error(target, message, hint)
    if os.path.exists(target.path) and not os.path.isfile(target.path):
        message = f"The {format_flag(target.option)} path exists and is not a regular file."
        raise _make_target_error(target, message)


def _validate_distinct_paths(targets: Sequence[Target]) -> None:
    """Raise `PrederrError` if two `targets` share a path, or one is a parent of another."""
    targets_by_path: dict[Path, Target] = {}
    for target in targets:
        first = targets_by_path.setdefault(_resolve_path(target.path), target)
        if first is not target:
            message = _describe_collision(first, target, quote_value(target.path))
            raise _make_target_error(target, message)
    for path, target in targets_by_path.items():
        for directory in path.parents:
            if directory in targets_by_path:
                parent = quote_value(targets_by_path[directory].path)
                message = f"The path needs {parent} as a directory, but that is an output file."
                raise _make_target_error(target, message)


def _validate_inputs_preserved(targets: Sequence[Target], input_paths: Sequence[str]) -> None:
    """Raise `PrederrError` if a target is in `input_paths`, or is Parquet in an input directory."""
    input_identities = {
        get_file_identity(_STDIN_DESCRIPTOR if path == "-" else path) for path in input_paths
    }
    input_directories = [_resolve_path(path) for path in input_paths if os.path.isdir(path)]
    for target in targets:
        if os.path.exists(target.path) and get_file_identity(target.path) in input_identities:
            message = (
                f"The {format_flag(target.option)} file is an input of this run, and an input is"
                " never overwritten."
            )
            raise _make_target_error(target, message)
        is_in_input_directory = any(
            map(_resolve_path(target.path).is_relative_to, input_directories)
        )
        if is_in_input_directory and target.format == "parquet":
            message = "The file is in an input directory, where the next run would read it as data."
            raise _make_target_error(target, message, "Write it to another directory.")
