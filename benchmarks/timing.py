"""Measure the wall time and the peak memory of a process."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from data import BENCHMARK_DIRECTORY

PREDERR = str(Path(sys.executable).with_name("prederr"))


class ProcessRun(NamedTuple):
    seconds: float
    peak_gigabytes: float
    stdout: str


def time_process(command: list[str], stdin_path: Path | None = None) -> ProcessRun:
    """Run `command` in the benchmark directory with `stdin_path` as input; exit if it fails."""
    with open(stdin_path or os.devnull, "rb") as stdin:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdin=stdin, stdout=subprocess.PIPE, cwd=BENCHMARK_DIRECTORY, text=True
        )
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return ProcessRun(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, stdout)


def print_row(cells: Sequence[str]) -> None:
    """Print `cells` as a row of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)
