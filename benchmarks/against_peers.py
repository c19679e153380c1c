"""Time the reference job and its peers alternately, as whole processes, and compare their RMSE.

A ratio is the median, over the rounds, of prederr's time divided by the peer's time in that round.
"""

import argparse
import csv
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from data import get_input_file
from timing import PREDERR, print_row, time_process

REFERENCE_OPTIONS = ["--units", "mg/L", "--cuts", "15,25", "--quiet"]
OUTPUT_OPTIONS = ["-o", "report.html", "--export", "subjects=subjects.csv"]
PEER_SCRIPT = str(Path(__file__).with_name("peers.py").absolute())
# Slow peers run in fewer rounds.
MAX_PEER_ROUNDS = {"duckdb": math.inf, "pandas": 3, "utilsforecast": 3}
# Only DuckDB runs on larger inputs: the other peers load the whole table into memory.
MAX_IN_MEMORY_ROWS = 10_000_000


class BenchmarkInput(NamedTuple):
    row_count: int
    file_format: str
    round_count: int
    target: str


INPUTS = {
    "1k": BenchmarkInput(1_000, "csv", 21, "2.6x DuckDB"),
    "1m": BenchmarkInput(1_000_000, "csv", 15, "1.9x DuckDB"),
    "10m": BenchmarkInput(10_000_000, "csv", 9, "1.1x DuckDB"),
    "10m-parquet": BenchmarkInput(10_000_000, "parquet", 9, "1.6x DuckDB"),
    "100m": BenchmarkInput(100_000_000, "csv", 1, "0.7 GB"),
}


def measure_input(benchmark: BenchmarkInput, peers: Sequence[str], peer_python: str) -> list[str]:
    """Time prederr and `peers` on `benchmark`, and return the cells of its table row."""
    path = str(get_input_file(benchmark.row_count, benchmark.file_format))
    command = [PREDERR, "report", path, *REFERENCE_OPTIONS]
    # This untimed run also loads the file into the page cache.
    overall_csv = time_process([*command, *OUTPUT_OPTIONS, "--export", "overall=-"]).stdout
    rmse = float(next(csv.DictReader(overall_csv.splitlines()))["rmse"])
    runs = []
    peer_seconds = {peer: [] for peer in peers}
    for round_index in range(benchmark.round_count):
        runs.append(time_process([*command, *OUTPUT_OPTIONS]))
        for peer in peers:
            fits_memory = peer == "duckdb" or benchmark.row_count <= MAX_IN_MEMORY_ROWS
            if fits_memory and round_index < MAX_PEER_ROUNDS[peer]:
                peer_run = time_process([peer_python, PEER_SCRIPT, peer, path])
                if not math.isclose(float(peer_run.stdout), rmse, rel_tol=1e-9):
                    raise SystemExit(f"{peer} gives the RMSE {peer_run.stdout}, and prederr {rmse}")
                peer_seconds[peer].append(peer_run.seconds)

    seconds = [run.seconds for run in runs]
    return [
        f"{benchmark.row_count:,}, {benchmark.file_format}",
        f"{median(seconds):.2f} s",
        f"{max(run.peak_gigabytes for run in runs):.2f} GB",
        *(format_comparison(seconds, peer_seconds[peer]) for peer in peers),
        benchmark.target,
    ]


def format_comparison(seconds: Sequence[float], peer_seconds: Sequence[float]) -> str:
    """Return the median of `peer_seconds` and of the paired ratios; empty if the peer never ran."""
    if not peer_seconds:
        return ""
    ratios = [left / right for left, right in zip(seconds, peer_seconds, strict=False)]
    return f"{median(peer_seconds):.2f} s ({median(ratios):.3g}x)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "peer_python",
        nargs="?",
        default=sys.executable,
        help="the interpreter in which the peers are installed (default: this one)",
    )
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument(
        "--peers", nargs="+", choices=MAX_PEER_ROUNDS, default=list(MAX_PEER_ROUNDS)
    )
    parser.add_argument("--rounds", type=int, help="paired runs (default: 1 to 21, by input size)")
    arguments = parser.parse_args()

    peer_python = str(Path(arguments.peer_python).absolute())
    headings = ["Input", "prederr", "Peak memory", *arguments.peers, "Target"]
    print_row(headings)
    print_row(["---"] * len(headings))
    for name in arguments.inputs:
        benchmark = INPUTS[name]
        if arguments.rounds:
            benchmark = benchmark._replace(round_count=arguments.rounds)
        print_row(measure_input(benchmark, arguments.peers, peer_python))


if __name__ == "__main__":
    main()
