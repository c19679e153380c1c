"""Time each feature as a multiple of the reference job, through the command and through Python.

Runs of the feature alternate with runs of the reference job, and the table gives the median of the
paired ratios, so that a drift in the machine's speed cancels.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from data import get_input_file
from timing import PREDERR, ProcessRun, print_row, time_process

REFERENCE_OPTIONS = {
    "units": "mg/L",
    "cuts": "15,25",
    "output": "report.html",
    "export": ["subjects=subjects.csv"],
}
# Prints the time of the call of `analyze` alone, without the imports and the loading of a frame.
API_SCRIPT = """
import time, {library}
from prederr import analyze
data = {data}
start = time.perf_counter()
analyze(data, **{options!r})
print(time.perf_counter() - start)
"""

# A run of the reference job, and the run of a feature that followed it.
type RunPair = tuple[ProcessRun, ProcessRun]


@dataclass
class Job:
    """An input variant, and the options that differ from those of the reference job."""

    variant: str = "csv"
    options: dict = field(default_factory=dict)
    # The variants that are given with --predictions, and with --history.
    predictions: tuple[str, ...] = ()
    history: str | None = None
    is_piped: bool = False
    # The library that loads the input as a data frame. Such a job has no command.
    frame_library: str | None = None
    # The job and its reference runs use the row count divided by this.
    size_divisor: int = 1


FIVE_MODEL_OPTIONS = {"predicted": ["predicted", "m0", "m1", "m2", "m3"]}
FIFTY_MODEL_OPTIONS = {
    "predicted": ["predicted", *(f"m{n}" for n in range(49))],
    "confidence": "95",
}
# These have a target: at most 3 times the reference job at 10 million records.
TARGETED_FEATURES = {
    "--predictions, shuffled": Job(options={"key": "time"}, predictions=("shuffled",)),
    "100 strata": Job(options={"by": "time"}),
    "long layout, 2 models": Job("long", {"key": "time", "model_column": "model"}),
    "--origin with a join": Job("actuals", {"time": "time", "origin": "origin"}, ("forecasts",)),
    "--history": Job(options={"time": "time", "metric": "mase,rmsse"}, history="history"),
    "--by date=month": Job("dates", {"by": "time=month"}),
}
FEATURES = TARGETED_FEATURES | {
    "shuffled subjects": Job("shuffled"),
    "10 records a subject": Job("small_subjects"),
    "no subject column": Job("no_subject"),
    "40 columns": Job("wide"),
    "quoted fields": Job("quoted"),
    "quoted line breaks": Job("line_breaks"),
    "semicolons, decimal commas": Job("decimal_comma"),
    "gzip": Job("gzip"),
    "standard input": Job(is_piped=True),
    "NONMEM": Job("nonmem", {"subject": "ID", "observed": "DV", "predicted": "PRED"}),
    "JSON Lines": Job("jsonl"),
    "Arrow": Job("arrow"),
    "workbook, at 1/50 of the size": Job("xlsx", size_divisor=50),
    "polars frame": Job("parquet", frame_library="polars"),
    "pandas frame": Job("parquet", frame_library="pandas"),
    "default quartiles": Job(options={"cuts": None}),
    "--where": Job(options={"where": "time >= 10"}),
    "--key": Job(options={"key": "time"}),
    "--key, of dates": Job("dates", {"key": "time"}),
    "--duplicates first": Job(
        "outcomes_and_weights", {"key": "weight", "time": "time", "duplicates": "first"}
    ),
    "a file for each of 2 models": Job(options={"key": "time"}, predictions=("csv", "shuffled")),
    "5 models": Job("five_models", FIVE_MODEL_OPTIONS),
    "50 models, intervals, at 1/50 of the size": Job(
        "fifty_models", FIFTY_MODEL_OPTIONS, size_divisor=50
    ),
    "2 outcomes": Job("outcomes_and_weights", {"outcome": "analyte"}),
    "weights": Job("outcomes_and_weights", {"weight": "weight"}),
    "subjects of two columns": Job("outcomes_and_weights", {"subject": ["analyte", "subject"]}),
    "calibration, sd, smape": Job(options={"metric": "slope,intercept,rsq,ccc,sd,smape"}),
    "medians": Job(options={"metric": "mdpe,mdape"}),
    "--primary 'median(mae)'": Job(options={"primary": "median(mae)"}),
    "error grid": Job(options={"units": "mg/dL", "error_grid": "parkes"}),
    "Deming regression": Job(options={"metric": "deming"}),
    "intervals": Job(options={"confidence": "95"}),
    "--time": Job(options={"time": "time"}),
    "JSON": Job(options={"output": "report.json"}),
    "Word": Job(options={"output": "report.docx"}),
    "--figures": Job(options={"figures": "figures"}),
    "--export records": Job(options={"export": ["records=records.parquet"]}),
}


def build_options(job: Job, row_count: int) -> dict:
    """Return the options of `job` on `row_count` rows, generating the files that they name."""
    options = {key: value for key, value in (REFERENCE_OPTIONS | job.options).items() if value}
    if job.predictions:
        options["predictions"] = [
            f"{variant}={get_input_file(row_count, variant)}" for variant in job.predictions
        ]
    if job.history:
        options["history"] = str(get_input_file(row_count, job.history))
    return options


def time_command(job: Job, row_count: int) -> ProcessRun:
    """Run `job` on `row_count` rows through the command, and time the whole process."""
    path = get_input_file(row_count, job.variant)
    command = [PREDERR, "report", "-" if job.is_piped else str(path), "--quiet"]
    for key, value in build_options(job, row_count).items():
        items = [value] if isinstance(value, str) else value
        command += [f"--{key.replace('_', '-')}={item}" for item in items]
    return time_process(command, path)


def time_api(job: Job, row_count: int) -> ProcessRun:
    """Run `job` on `row_count` rows through `prederr.analyze`, and time only that call."""
    path = get_input_file(row_count, job.variant)
    data = repr("-" if job.is_piped else str(path))
    script = API_SCRIPT.format(
        library=job.frame_library or "polars",
        data=f"{job.frame_library}.read_parquet({data})" if job.frame_library else data,
        options=build_options(job, row_count),
    )
    run = time_process([sys.executable, "-c", script], path)
    return run._replace(seconds=float(run.stdout))


def measure_pairs(
    time_job: Callable[[Job, int], ProcessRun], job: Job, row_count: int, pair_count: int
) -> list[RunPair]:
    """Return `pair_count` pairs of runs of the reference job and of `job`, if it applies."""
    if job.frame_library and time_job is time_command:
        return []
    row_count //= job.size_divisor
    return [(time_job(Job(), row_count), time_job(job, row_count)) for _ in range(pair_count)]


def format_ratios(pairs: list[RunPair], with_seconds: bool) -> str:
    """Return the median ratio of `pairs` with its range, and the median time if `with_seconds`."""
    if not pairs:
        return ""
    ratios = [run.seconds / reference.seconds for reference, run in pairs]
    text = f"{statistics.median(ratios):.1f} ({min(ratios):.1f}–{max(ratios):.1f})"
    seconds = statistics.median(run.seconds for _, run in pairs)
    return f"{text}, {seconds:.1f} s" if with_seconds else text


TIMERS = {"command": time_command, "python": time_api}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keywords", nargs="*", help="time only features with one in their name")
    parser.add_argument("--targeted", action="store_true", help="time only features with a target")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--pairs", type=int, default=5, help="pairs of runs for each cell")
    parser.add_argument("--interfaces", nargs="+", choices=TIMERS, default=list(TIMERS))
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    columns = [(rows, interface) for rows in arguments.rows for interface in arguments.interfaces]
    headings = [
        "Feature",
        *(f"{rows:,}, {interface}" for rows, interface in columns),
        "Peak memory",
    ]
    print_row(headings)
    print_row(["---"] * len(headings))
    features = TARGETED_FEATURES if arguments.targeted else FEATURES
    keywords = arguments.keywords or [""]
    selected = {name: job for name, job in features.items() if any(k in name for k in keywords)}
    # The first row pairs the reference job with itself, and so shows the noise.
    for name, job in ({"reference job": Job()} | selected).items():
        measurements = [
            measure_pairs(TIMERS[interface], job, row_count, arguments.pairs)
            for row_count, interface in columns
        ]
        cells = [format_ratios(pairs, with_seconds=job == Job()) for pairs in measurements]
        peaks = [run.peak_gigabytes for pairs in measurements for _, run in pairs]
        print_row([name, *cells, f"{max(peaks):.2f} GB" if peaks else ""])


if __name__ == "__main__":
    main()
