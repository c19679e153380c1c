"""Define the commands. Their implementations are imported lazily, so --help never loads polars."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Annotated, Any

import typer

import prederr
from prederr.cli.console import open_stdout, print_message, print_result, show_progress
from prederr.cli.flags import CommandGroup, RawValueCommand, add_flags, collect_arguments
from prederr.config.loader import load_options
from prederr.config.options import OPTIONS, Options
from prederr.config.validation import validate_options
from prederr.formatting import format_list
lazy from prederr.cli.describe import describe_files, describe_metrics
lazy from prederr.pipeline import add_chart_data, run_pipeline
lazy from prederr.readers.file_hash import start_hashing
lazy from prederr.report.gate_results import format_gate_messages
lazy from prederr.result import Result
lazy from prederr.writers.outputs import OutputWriter, prepare_targets
lazy from prederr.writers.targets import STANDARD_OUTPUT, Target, list_input_paths, needs_chart_data

EXIT_GATE_FAILED = 1
EXAMPLES = (
    "prederr report study.csv --units mg/L",
    (
        "prederr report sdtab --subject ID --observed DV --predicted IPRED --units mg/L --cuts"
        " 15,25 -o report.html"
    ),
    "prederr report study.csv --units mg/L --require 'record.rmse <= 2.5' --junit gates.xml",
)

app = typer.Typer(
    cls=CommandGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Typer imports pydantic to validate any value but a bool, and --help defaults to None.
    context_settings={"help_option_names": ["-h", "--help"], "default_map": {"help": False}},
)


def _print_version(is_requested: bool) -> None:
    """Print the version and exit, if `is_requested`."""
    if is_requested:
        print_result(f"prederr {prederr.__version__}\n")
        raise typer.Exit


# Typer shows the docstrings of this function and of the commands as their help.
@app.callback()
def _declare_global_flags(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            metavar=" ",
            help="Show the version.",
        ),
    ] = False,
) -> None:
    """Validation reports from observed and predicted values. Start with: prederr report --help"""


@app.command(cls=RawValueCommand, epilog="\n\n".join(["Examples:", *EXAMPLES]))
@add_flags(name for name, option in OPTIONS.items() if option.has_flag)
def report(**flags: Any) -> None:
    """Analyse observed and predicted values, and write reports.

    Exit status: 0 success, 1 a --require rule failed, 2 invalid options or input, 3 a bug.
    """
    with load_options(collect_arguments(flags)) as options:
        validate_options(options)
        # Hashing runs in the background while polars is imported.
        start_hashing(options.files)
        targets = prepare_targets(options) or [_get_default_target()]
        result = _analyze_and_write(options, targets)
    if not options.quiet:
        _print_output_summary(result, targets)
    if not (options.quiet and result.passed):
        for message in format_gate_messages(result):
            print_message(message)
    if not result.passed:
        raise typer.Exit(EXIT_GATE_FAILED)


@app.command(cls=RawValueCommand)
@add_flags(["files", "encoding", "separator", "sheet", "date_format"])
def columns(**flags: Any) -> None:
    """Show how a file is read: format, columns, types and first values."""
    with load_options(collect_arguments(flags)) as options:
        print_result(describe_files(options))


@app.command(cls=RawValueCommand)
def metrics() -> None:
    """List every metric with its formula, unit and best value."""
    print_result(describe_metrics())


def _get_default_target() -> Target:
    """Return standard output as a target: in terminal format on a TTY, else in Markdown."""
    output_format = "terminal" if sys.stdout.isatty() else "markdown"
    return Target(path=STANDARD_OUTPUT, option="format", format=output_format)


def _analyze_and_write(options: Options, targets: Sequence[Target]) -> Result:
    """Run the pipeline with `options`, write all `targets`, and return the result."""
    # The files are rolled back if writing to standard output fails.
    with ExitStack() as transaction:
        with show_progress(options.quiet) as set_status:
            result, dataset = run_pipeline(options, {}, set_status)
            if needs_chart_data(options, targets):
                result = add_chart_data(result, dataset)
            set_status("Writing")
            writer = OutputWriter(result, dataset)
            input_paths = list_input_paths(options, result)
            transaction.enter_context(writer.write_files(targets, input_paths))
        for target in targets:
            if target.is_printed:
                with open_stdout() as stream:
                    writer.write_target(target, stream)
    return result


def _print_output_summary(result: Result, targets: Sequence[Target]) -> None:
    """Print the files among `targets`, and the findings of `result` if no report contains them."""
    if not any(target.option in ("format", "output") for target in targets):
        for finding in result.findings:
            print_message(f"Finding: {finding.message}")
    outputs = [target.path for target in targets if not target.is_printed]
    if result.options.figures:
        outputs.append(f"the figures in {result.options.figures}")
    if outputs:
        counts = f"{result.counts['used']:,} used, {result.counts['excluded']:,} not used"
        print_message(
            f"Wrote {format_list(outputs)} (rows: {counts}; findings: {len(result.findings)})"
        )
