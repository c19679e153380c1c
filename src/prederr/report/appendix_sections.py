"""Build the methods and provenance sections."""

import json
import os
from collections.abc import Iterator, Sequence

import prederr
from prederr.config.options import OPTIONS, Options, serialize_option
from prederr.errors import format_flag
from prederr.formatting import (
    format_count,
    format_exact,
    format_list,
    join_sentences,
    join_with_and,
    quote_shell_argument,
    quote_shell_path,
    quote_value,
)
from prederr.limits import MAX_RECORD_CLUSTERS
from prederr.metric_info import MetricInfo, SignConvention
from prederr.record_counts import InputInfo
from prederr.report.document import Block, Command, DefinitionList, Note, PageLimits, Paragraph
from prederr.report.formatter import OutcomeFormatter
from prederr.result import Result

_MIN_LISTED_INPUTS = 10
_MAX_COMMAND_LENGTH = 20_000
_FRAME_FILE = "data.parquet"
# Metrics that are defined only within a subject, and so cannot pool records.
_WITHIN_SUBJECT_METRICS = ("wobble", "divergence")
# The reproduce command writes these formats to a file, and prints the others.
_OUTPUT_ARGUMENTS = {"html": "-o reproduced.html", "word": "-o reproduced.docx"}


def build_method_blocks(formatter: OutcomeFormatter, page_limits: PageLimits) -> Iterator[Block]:
    """Yield one outcome's column roles, error definitions and metric formulas."""
    formulas = [
        (formatter.format_label(metric), _describe_metric(formatter, metric))
        for metric in formatter.get_metrics()
    ]
    yield DefinitionList([*_iter_definitions(formatter), *formulas])


def build_method_notes(formatters: Sequence[OutcomeFormatter]) -> Iterator[Block]:
    """Yield the description of any confidence intervals, and the note on held-out predictions."""
    if formatters[0].options.confidence:
        yield Paragraph(_describe_interval_methods(formatters))
    yield Note(
        "This report describes the errors in this sample; it does not explain their causes. For a"
        " fitted model, the results estimate performance on new data only if these observations"
        " were held out, that is, not used to fit the model."
    )


def _iter_definitions(formatter: OutcomeFormatter) -> Iterator[tuple[str, str]]:
    """Yield (term, description) for the columns, conversions, weights and errors."""
    options, counts = formatter.options, formatter.outcome.record_counts
    yield "Columns", _describe_column_roles(formatter)
    if counts.unit_conversion:
        factor, offset = counts.unit_conversion
        conversion = f"{options.predicted_units} to {options.unit_label}"
        conversion += f", multiplying by {format_exact(factor)}"
        if offset:
            conversion += f" and adding {format_exact(offset)}"
        yield "Units", f"predictions converted from {conversion}"
    if options.input_scale != "linear":
        yield "Input scale", f"the input values are already on the {options.input_scale} scale"
    if counts.column_names.weight:
        weight_column = quote_value(counts.column_names.weight)
        yield "Weights", f"every mean is Σw·x / Σw, with w from {weight_column}; n is unweighted"
    if options.observed_from:
        level = quote_value(options.observed_from)
        yield "Observations", f"the values of {level} in {quote_value(options.model_column)}"
    yield from _iter_forecast_definitions(formatter)
    formula = SignConvention.from_options(options).formula
    log_formula = " − ".join(f"{options.scale}({operand})" for operand in formula.split(" − "))
    yield "Error", f"e = {formula if options.scale == 'linear' else log_formula}"
    if any(metric.uses_percent_error for metric in formatter.get_metrics()):
        denominator = f"|{options.relative_to}|"
        if options.relative_to == "mean":
            denominator = "(|observed + predicted| / 2)"
        yield "Percent error", f"pe = 100 ({formula}) / {denominator}, on the linear scale"


def _iter_forecast_definitions(formatter: OutcomeFormatter) -> Iterator[tuple[str, str]]:
    """Yield (term, description) for the forecast horizon and the --history."""
    options, column_names = formatter.options, formatter.outcome.record_counts.column_names
    if column_names.origin:
        time = quote_value(column_names.time)
        unit = column_names.horizon_unit or f"the units of {time}"
        yield "Horizon", f"{time} − {quote_value(column_names.origin)}, in {unit}"
    if options.history:
        yield (
            "History",
            "MASE and RMSSE are relative to the errors of a naive forecast, which repeats the"
            f" observation from {format_count(options.season, 'time step')} earlier (--season)."
            f" These errors are computed for each subject from the observations y in"
            f" {options.history} that precede the subject's first record",
        )


def _describe_column_roles(formatter: OutcomeFormatter) -> str:
    """Return each role with its columns, such as "observed = 'DV'; predicted = 'PRED'"."""
    options, column_names = formatter.options, formatter.outcome.record_counts.column_names
    columns_by_role = {
        "observed": [column_names.observed],
        "predicted": column_names.predicted,
        "subject": column_names.subject,
        "time": [column_names.time] if column_names.time else [],
        "forecast origin": [column_names.origin] if column_names.origin else [],
        "model": [options.model_column] if options.model_column else [],
        "prediction interval": options.prediction_interval or (),
    }
    parts = [
        f"{role} = {format_list([*map(quote_value, names)])}"
        for role, names in columns_by_role.items()
        if names
    ]
    return "; ".join(parts if column_names.subject else [*parts, "no subject column"])


def _describe_metric(formatter: OutcomeFormatter, metric: MetricInfo) -> str:
    """Return the formula of `metric`, with the qualifications that apply to this outcome."""
    title = formatter.format_metric_name(metric) if metric.is_proportion else metric.title
    parts = [f"{title}, computed as {metric.formula}"]
    if metric.record_only and formatter.outcome.has_subjects:
        parts.append("record-weighted only")
    if metric.family == "loa" and formatter.outcome.has_subjects:
        parts.append("SD combines the variance between and within subjects")
    if metric.name in _WITHIN_SUBJECT_METRICS and formatter.outcome.has_subjects:
        weights = "total case weight" if formatter.options.weight else "number of records"
        parts.append(f"the record-weighted value weights each subject's value by its {weights}")
    if metric.unit == "fold" and formatter.outcome.has_subjects:
        parts.append("the equal-subject value is the geometric mean over subjects")
    if metric.unit == "none" and formatter.options.scale != "linear":
        parts.append(f"on the {formatter.options.scale} scale")
    if formatter.options.confidence:
        parts.append(f"CI: {_format_metric_interval_methods(formatter, metric)}")
    return "; ".join(parts)


def _format_metric_interval_methods(formatter: OutcomeFormatter, metric: MetricInfo) -> str:
    """Return the interval method of `metric`, by weighting if they differ, or why it has none."""
    methods = {
        formatter.format_weighting(weighting): method
        for weighting in formatter.weightings
        if (method := formatter.outcome.interval_methods.get((weighting, metric.name)))
    }
    if not methods:
        is_rank_based = metric.family == "passing_bablok"
        return "none, since it needs independent records" if is_rank_based else "none"
    if len(set(methods.values())) == 1:
        return next(iter(methods.values()))
    return ", ".join(f"{method} ({weighting})" for weighting, method in methods.items())


def _describe_interval_methods(formatters: Sequence[OutcomeFormatter]) -> str:
    """Return a paragraph on the independent units and the interval methods of `formatters`."""
    first = formatters[0]
    if first.outcome.has_subjects:
        independence = (
            "Confidence intervals (CI) treat subjects as the independent units. The jackknife omits"
            " one subject at a time, and uses Student's t with degrees of freedom based on the"
            " effective sample size. The effective sample size is (Σw)² / Σw², where w is a"
            " subject's weight in the estimate, such as its number of records. It equals the number"
            " of subjects if their weights are equal, and is smaller otherwise."
        )
    else:
        record_count = max(formatter.outcome.record_counts.record_count for formatter in formatters)
        independence = join_sentences(
            "With no subject column, confidence intervals (CI) treat records as independent, and"
            " are too narrow if records share a subject, device or site. The jackknife omits one",
            f"of {MAX_RECORD_CLUSTERS:,} pseudo-random subsets of the records at a time."
            if record_count > MAX_RECORD_CLUSTERS
            else "record at a time.",
        )
    return join_sentences(
        independence,
        "Jackknife intervals of error magnitudes, such as MAE and RMSE, are computed on the log"
        " scale and widened upwards to allow for skewness.",
        any(formatter.has_multiple_models for formatter in formatters)
        and "Differences between models use the paired jackknife. A model is called significantly"
        " better only if the interval of the difference excludes 0.",
        any(len(formatter.ranked_models) > 2 for formatter in formatters)
        and "For this test, the interval has a Bonferroni adjustment for the number of other"
        " models.",
        first.primary.weighting == "median"
        and any(formatter.has_multiple_models for formatter in formatters)
        and "For a median over subjects, a paired sign test must agree.",
    )


def build_provenance_blocks(
    result: Result, output_format: str, page_limits: PageLimits
) -> Iterator[Block]:
    """Yield the version, the inputs and a command that reproduces `result` in `output_format`."""
    inputs = result.inputs[: max(page_limits.max_rows, _MIN_LISTED_INPUTS)]
    items = [("Program", f"prederr {prederr.__version__}")]
    items += [(info.role.capitalize(), _describe_input(info)) for info in inputs]
    if omitted_count := len(result.inputs) - len(inputs):
        omitted = format_count(omitted_count, "further input")
        items.append(("Not shown", f"{omitted}, which the JSON result lists"))
    items += [("Allowance", allowance) for allowance in result.allowances]
    yield DefinitionList(items)
    command = _format_reproduce_command(result.options, output_format)
    if len(command) > _MAX_COMMAND_LENGTH:
        yield Paragraph("The command is too long to show. The JSON result lists its settings.")
        return
    yield Paragraph(_describe_prerequisites(result, command))
    yield Command(command)


def _describe_prerequisites(result: Result, command: str) -> str:
    """Return the sentence that introduces `command`, with whatever it needs besides its files."""
    steps = []
    for info in result.inputs:
        if info.path == "-":
            steps.append(f"pipe the same {info.role} to standard input")
        elif info.is_stream:
            steps.append(f"replace the pipe {quote_value(info.path)} with the same {info.role}")
        elif info.sha256 is None and info.role == "data":
            steps.append(f"save the data frame as {_FRAME_FILE}")
        elif info.sha256 is None:
            steps.append(f"save the in-memory {info.role} as a file named {quote_value(info.path)}")
    # Process substitution and $'...' strings are not POSIX.
    needs_bash = result.options.outcomes or "$'" in command
    steps.append("run this command in bash" if needs_bash else "run this command")
    return f"To reproduce this report, {join_with_and(list(dict.fromkeys(steps)))}:"


def _describe_input(info: InputInfo) -> str:
    """Return the path, format, size and checksum of the input `info`."""
    parts = ["standard input" if info.path == "-" else _simplify_path(info.path), info.description]
    if info.row_count is not None:
        parts.append(format_count(info.row_count, "row"))
    if info.byte_count is not None:
        parts += [format_count(info.byte_count, "byte"), f"SHA-256 {info.sha256}"]
    return "; ".join(parts)


def _simplify_path(path: str) -> str:
    """Return `path` without "directory/.." segments, if the result names the same file.

    It may name another file if such a directory is a symbolic link.
    """
    simplified = os.path.normpath(path)
    if ".." not in path or simplified == "-":
        return path
    try:
        return simplified if os.path.samefile(path, simplified) else path
    except OSError:
        return path


def _format_reproduce_command(options: Options, output_format: str) -> str:
    """Return the shell command that runs `options` and writes a report in `output_format`."""
    paths = map(_simplify_path, options.files or [_FRAME_FILE])
    arguments = ["prederr report", *map(quote_shell_path, paths)]
    for name, option in OPTIONS.items():
        value = getattr(options, name)
        is_recorded = option.has_flag and not option.is_output_only and name != "files"
        if is_recorded and value != option.default:
            values = value if option.repeatable else [value]
            arguments += [_format_option_argument(name, item) for item in values]
    if options.outcomes:
        lines = " ".join(map(quote_shell_argument, _iter_outcome_toml(options)))
        arguments.append(f"--config <(printf '%s\\n' {lines})")
    arguments.append(_OUTPUT_ARGUMENTS.get(output_format, f"--format {output_format}"))
    return " ".join(arguments)


def _format_option_argument(name: str, value: object) -> str:
    """Return the flag of the option `name` with its shell-quoted `value`, as in "--cuts 15,25"."""
    items = value if isinstance(value, tuple) else [value]
    text = ",".join(format_exact(item) if isinstance(item, float) else str(item) for item in items)
    separator = "=" if text.startswith("-") else " "
    return format_flag(name) + separator + quote_shell_argument(text)


def _iter_outcome_toml(options: Options) -> Iterator[str]:
    """Yield the lines of TOML for the per-outcome `options`, which have no flags."""
    # JSON strings, numbers and arrays are valid TOML.
    for outcome, table in serialize_option("outcomes", options.outcomes).items():
        yield f"[outcomes.{json.dumps(outcome, ensure_ascii=False)}]"
        for name, value in table.items():
            yield f"{name.replace('_', '-')} = {json.dumps(value, ensure_ascii=False)}"
