"""Measure how often the input checks stop simulated valid files, and files with a real fault.

usage: python benchmarks/false_stops.py [VALID_FILE_COUNT] [FAULTY_FILE_COUNT]

The counts are per cell of each table. docs/input.md quotes the results.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

import prederr

ROW_COUNTS = (6, 12, 100)
STATE_CODES = ("AL", "CA", "FL", "ID", "IN", "MA", "ME", "ND", "OK", "OR", "SC", "TN", "TX", "WY")
STANDARDS = (
    (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000),
    (0, 3.125, 6.25, 12.5, 25, 50, 100, 200),
    (0.1, 0.3, 1, 3, 10, 30, 100),
)

type Rng = np.random.Generator
# Returns the files of one run.
type Simulator = Callable[[Rng, int], list[pl.DataFrame]]
type Fault = Callable[[Rng, pl.DataFrame], list[pl.DataFrame]]


def arrange_rows(rng: Rng, observed: np.ndarray, predicted: np.ndarray) -> list[pl.DataFrame]:
    """Return the values as one plain file, one with a `method` column, or two files."""
    frame = pl.DataFrame({"observed": observed, "predicted": predicted}).cast(float)
    half = len(frame) // 2
    layouts = (
        [frame],
        [frame.with_columns(method=rng.choice(["A", "B", "C"], len(frame)))],
        [frame.head(half), frame.slice(half)],
    )
    return layouts[rng.integers(len(layouts))]


def simulate_counts(rng: Rng, row_count: int) -> list[pl.DataFrame]:
    means = rng.gamma(2, rng.choice([0.5, 2, 10, 100]), row_count)
    return arrange_rows(rng, rng.poisson(means), means.round(rng.integers(2)))


def simulate_scores(rng: Rng, row_count: int) -> list[pl.DataFrame]:
    low, high = ((1, 5), (0, 10), (-3, 3), (0, 100))[rng.integers(4)]
    observed = rng.integers(low, high + 1, row_count)
    predicted = rng.normal(observed, (high - low) / 6).round().clip(low, high)
    return arrange_rows(rng, observed, predicted)


def simulate_prices(rng: Rng, row_count: int) -> list[pl.DataFrame]:
    """Return prices such as 49, 999 or 9.99: one or two significant digits, less one unit."""
    values = rng.lognormal(np.log(rng.choice([30, 300, 3000])), 0.9, row_count)
    steps = 10 ** (np.floor(np.log10(values)) - rng.integers(2))
    prices = ((values / steps).round() * steps - rng.choice([1, 0.01])).round(2)
    return arrange_rows(rng, prices, (values * rng.lognormal(0, 0.2, row_count)).round(2))


def simulate_capped_values(rng: Rng, row_count: int) -> list[pl.DataFrame]:
    """Return readings of an instrument that saturates at a value such as 999."""
    cap = rng.choice([99.9, 999, 9999, 32767, 65535])
    values = rng.lognormal(np.log(cap * rng.choice([0.2, 0.5])), 0.8, row_count)
    predicted = values * rng.lognormal(0, 0.2, row_count)
    return arrange_rows(rng, values.clip(max=cap).round(1), predicted.round(1))


def simulate_state_codes(rng: Rng, row_count: int) -> list[pl.DataFrame]:
    """Return rates by state, with one row for South Dakota (SD)."""
    states = np.sort([*np.resize(rng.permutation(STATE_CODES), row_count - 1), "SD"])
    rates = rng.lognormal(np.log(rng.choice([3, 30])), 0.6, row_count)
    decimals = rng.integers(2)
    columns = {
        str(rng.choice(["subject", "state"])): states,
        "observed": rates.round(decimals),
        "predicted": (rates * rng.lognormal(0, 0.15, row_count)).round(decimals),
    }
    return [pl.DataFrame(columns)]


def simulate_standards(rng: Rng, row_count: int) -> list[pl.DataFrame]:
    """Return two runs with the same standards: as files, or as methods with their own samples."""
    run_length = row_count // 2
    has_samples = rng.random() < 0.5
    standard_count = int(run_length * 0.7) if has_samples else run_length
    series = STANDARDS[rng.integers(len(STANDARDS))]
    standards = np.resize(series[:: 2 if run_length < 6 else 1], standard_count)
    runs = []
    for method in "AB":
        observed = np.append(standards, rng.lognormal(3, 1, run_length - standard_count).round(3))
        predicted = (observed * rng.lognormal(0, 0.05, run_length)).round(3)
        runs.append(pl.DataFrame({"method": method, "observed": observed, "predicted": predicted}))
    if has_samples and rng.random() < 0.5:
        return [pl.concat(runs)]
    return [run.drop("method") for run in runs]


def add_total_row(_: Rng, frame: pl.DataFrame) -> list[pl.DataFrame]:
    return [pl.concat([frame, frame.sum().select(pl.all().round(3))])]


def add_mean_row(_: Rng, frame: pl.DataFrame) -> list[pl.DataFrame]:
    mean = frame.mean().select(pl.all().round(2)).with_columns(item=pl.lit("Mean"))
    return [pl.concat([frame.with_columns(item=pl.lit("x")), mean])]


def add_sentinel(rng: Rng, frame: pl.DataFrame) -> list[pl.DataFrame]:
    value = rng.choice([-99, -9999, 999999, 9.9692e36])
    observed = frame["observed"].clone().scatter(int(rng.integers(len(frame))), value)
    return [frame.with_columns(observed)]


def add_second_run(_: Rng, frame: pl.DataFrame) -> list[pl.DataFrame]:
    return [frame, frame.with_columns(pl.col("predicted") + 1)]


def add_second_model(rng: Rng, frame: pl.DataFrame) -> list[pl.DataFrame]:
    """Return `frame` stacked with another model's predictions of its first two thirds."""
    first, second = add_second_run(rng, frame)
    second = second.head(2 * len(frame) // 3)
    return [pl.concat([first.with_columns(model=0), second.with_columns(model=1)])]


SIMULATORS: dict[str, Simulator] = {
    "Counts": simulate_counts,
    "Scores": simulate_scores,
    "Prices": simulate_prices,
    "Capped values": simulate_capped_values,
    "State codes": simulate_state_codes,
    "Shared standards": simulate_standards,
}
FAULTS: dict[str, Fault] = {
    "Unlabelled total": add_total_row,
    "Mean row": add_mean_row,
    "Sentinel value": add_sentinel,
    "Second run as a file": add_second_run,
    "Partial second model": add_second_model,
}


def is_stopped(frames: list[pl.DataFrame], directory: Path) -> bool:
    """Write `frames` as CSV files in `directory`, and return whether their analysis raises."""
    paths = [directory / f"{index}.csv" for index in range(len(frames))]
    for frame, path in zip(frames, paths, strict=True):
        frame.write_csv(path)
    try:
        prederr.analyze(paths, units="unitless")
    except prederr.PrederrError:
        return True
    return False


def make_faulty_simulator(fault: Fault) -> Simulator:
    """Return a simulator that adds `fault` to the values of a random kind of valid file."""

    def simulate_faulty_files(rng: Rng, row_count: int) -> list[pl.DataFrame]:
        simulate = list(SIMULATORS.values())[rng.integers(len(SIMULATORS))]
        return fault(rng, pl.concat(simulate(rng, row_count)).select("observed", "predicted"))

    return simulate_faulty_files


def print_stop_rates(title: str, simulators: dict[str, Simulator], file_count: int) -> None:
    """Print a Markdown table of the percentage of `file_count` runs that stop, in each cell."""
    print(f"| {title} | {' | '.join(f'{count} rows' for count in ROW_COUNTS)} |")
    print("|---" * (len(ROW_COUNTS) + 1) + "|")
    with tempfile.TemporaryDirectory() as directory:
        for seed, (name, simulate) in enumerate(simulators.items()):
            rates = []
            for row_count in ROW_COUNTS:
                rng = np.random.default_rng([seed, row_count])
                runs = (simulate(rng, row_count) for _ in range(file_count))
                rates.append(np.mean([is_stopped(frames, Path(directory)) for frames in runs]))
            print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)
    print()


def main(valid_file_count: int = 200, faulty_file_count: int = 60) -> None:
    print_stop_rates("Valid files that stop", SIMULATORS, valid_file_count)
    faulty = {name: make_faulty_simulator(fault) for name, fault in FAULTS.items()}
    print_stop_rates("Faults that are detected", faulty, faulty_file_count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
