"""Measure the coverage of the 95% intervals in docs/agreement.md, in seeded simulated studies.

usage: python benchmarks/agreement_coverage.py [STUDIES]

The first table compares --interval-method classical with the jackknife. The second covers the
regressions, their decision levels and kappa. STUDIES is 800 by default, and at most 1,000.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

import prederr

# The true values are those of one simulated study with this many subjects.
POPULATION_SUBJECTS = 100_000
# The first table is cheap, so it uses this many times more studies.
REPETITIONS = 5


class ErrorDesign(NamedTuple):
    """Errors with SD 10. With repeated records, half of the variance is between subjects."""

    subject_count: int
    records_per_subject: int = 1
    has_heavy_tails: bool = False


class AssayDesign(NamedTuple):
    """A comparison of two assays with equal errors and no bias, so that the true line is y = x."""

    sample_count: int
    replicate_count: int = 1
    has_proportional_errors: bool = False
    # Subtracted from all values.
    offset: float = 0


ERROR_DESIGNS = {
    "30 normal": ErrorDesign(30),
    "30 heavy-tailed": ErrorDesign(30, has_heavy_tails=True),
    "100 heavy-tailed": ErrorDesign(100, has_heavy_tails=True),
    "20 subjects × 10": ErrorDesign(20, 10),
}
# The tolerances hold about 68% and 95% of the records.
ERROR_OPTIONS = {"units": "mg/L", "metric": "sd,loa", "within": [10, 20]}
ERROR_METRICS = ("bias", "sd", "loa_upper", "within_10", "within_20")

ASSAY_DESIGNS = {
    "40, constant SD": AssayDesign(40),
    "40, constant CV": AssayDesign(40, has_proportional_errors=True),
    "100, constant CV": AssayDesign(100, has_proportional_errors=True),
    "40, centred on 0": AssayDesign(40, offset=100),
    "20 samples × 3": AssayDesign(20, 3),
}
DECISION_LEVELS = {"low": 60, "middle": 100, "high": 180}


def simulate_errors(
    design: ErrorDesign, subject_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Return the records of `subject_count` subjects of `design`."""

    def draw_noise(size: int) -> np.ndarray:
        return (
            rng.standard_t(5, size) * 0.6**0.5 if design.has_heavy_tails else rng.normal(size=size)
        )

    subject = np.repeat(np.arange(subject_count), design.records_per_subject)
    errors = draw_noise(len(subject))
    if design.records_per_subject > 1:
        errors = (errors + draw_noise(subject_count)[subject]) / 2**0.5
    observed = rng.uniform(100, 200, len(subject))
    return pl.DataFrame(
        {"subject": subject, "observed": observed, "predicted": observed + 10 * errors}
    )


def simulate_assays(
    design: AssayDesign, sample_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Return `sample_count` samples of `design`, with log-normal true values around 100."""
    subject = np.repeat(np.arange(sample_count), design.replicate_count)
    true_values = rng.lognormal(np.log(100), 0.45, sample_count)[subject]
    error_sd = 0.05 * true_values if design.has_proportional_errors else 5
    columns = {"subject": subject}
    for role in ("observed", "predicted"):
        # Half of the error variance is shared by the replicates of a sample.
        noise = rng.normal(size=sample_count)[subject] + rng.normal(size=len(subject))
        columns[role] = true_values + error_sd * noise / 2**0.5 - design.offset
    return pl.DataFrame(columns)


def format_coverage(limits: pl.DataFrame, true_value: float) -> str:
    """Format the percentage of the rows (low, high) of `limits` that contain `true_value`."""
    low, high = limits.drop_nulls().get_columns()
    return f"{100 * ((low <= true_value) & (true_value <= high)).mean():.1f}" if len(low) else "–"


def measure_error_design(design: ErrorDesign, study_count: int) -> dict[str, str]:
    """Return "jackknife / classical" coverage for each metric. Each study is one stratum."""
    rng = np.random.default_rng(1)
    population = simulate_errors(design, POPULATION_SUBJECTS, rng)
    true_values = prederr.analyze(population, **ERROR_OPTIONS).tables["overall"].row(0, named=True)
    frames = [
        simulate_errors(design, study_count * design.subject_count, rng).with_columns(
            study=pl.col("subject") // design.subject_count
        )
        for _ in range(REPETITIONS)
    ]
    cells: dict[str, list[str]] = {f"`{name}`": [] for name in ERROR_METRICS}
    for method in ("jackknife", "classical"):
        options = ERROR_OPTIONS | {"by": "study", "confidence": 95, "interval_method": method}
        studies = pl.concat(prederr.analyze(frame, **options).tables["strata"] for frame in frames)
        for name in ERROR_METRICS:
            limits = studies.filter(weighting="record").select(f"{name}_low", f"{name}_high")
            cells[f"`{name}`"].append(format_coverage(limits, true_values[name]))
    return {name: " / ".join(texts) for name, texts in cells.items()}


def measure_assay_design(design: AssayDesign, study_count: int) -> dict[str, str]:
    """Return the coverage of each regression coefficient, decision level and kappa."""
    rng = np.random.default_rng(2)
    levels = {name: level - design.offset for name, level in DECISION_LEVELS.items()}
    options = {"units": "mg/L", "cuts": list(levels.values())}
    population = simulate_assays(design, POPULATION_SUBJECTS, rng)
    kappa = prederr.analyze(population, metric="kappa", **options).tables["overall"]["kappa"][0]
    options |= {"metric": "passing_bablok,deming,kappa", "confidence": 95}
    overall_rows, level_rows = [], []
    for _ in range(study_count):
        frame = simulate_assays(design, design.sample_count, rng)
        tables = prederr.analyze(frame, **options).tables
        overall_rows.append(tables["overall"].filter(weighting="record"))
        level_rows.append(tables["decision_levels"])
    overall, biases = pl.concat(overall_rows), pl.concat(level_rows)

    cells = {}
    for method, prefix in (("passing_bablok", "pb"), ("deming", "deming")):
        for name, true_value in ((f"{prefix}_slope", 1), (f"{prefix}_intercept", 0)):
            limits = overall.select(f"{name}_low", f"{name}_high")
            cells[f"`{name}`"] = format_coverage(limits, true_value)
        for name, level in levels.items():
            limits = biases.filter(method=method, level=level).select("low", "high")
            cells[f"`{method}` bias, {name} level"] = format_coverage(limits, 0)
    cells["`kappa`"] = format_coverage(overall.select("kappa_low", "kappa_high"), kappa)
    return cells


def print_table(designs: Sequence[str], columns: Sequence[Mapping[str, str]]) -> None:
    """Print a Markdown table with one of `columns` for each of `designs`."""
    print(f"| Interval | {' | '.join(designs)} |\n|---|{'---|' * len(designs)}")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")
    print()


def main() -> None:
    study_count = int(sys.argv[1]) if len(sys.argv) > 1 else 800
    print(f"Coverage in percent, jackknife / classical, of {REPETITIONS * study_count:,} studies\n")
    columns = [measure_error_design(design, study_count) for design in ERROR_DESIGNS.values()]
    print_table(list(ERROR_DESIGNS), columns)
    print(f"Coverage in percent, of {study_count:,} studies\n")
    columns = [measure_assay_design(design, study_count) for design in ASSAY_DESIGNS.values()]
    print_table(list(ASSAY_DESIGNS), columns)


if __name__ == "__main__":
    main()
