"""Measure how often each 95% interval covers the true value, in seeded simulated studies.

usage: python benchmarks/interval_coverage.py [STUDIES [SUBJECTS...]] [--metric NAMES]

Six kinds of error are crossed with three designs. All studies of a scenario are scored in one
pass, each as a group, and the estimate pooled over all of them serves as the true value.
"""

import argparse
from collections.abc import Iterator
from itertools import product

import numpy as np
import polars as pl

from prederr.config.loader import load_options
from prederr.dataset.loader import load_dataset
from prederr.readers.dataframe import FRAME_NAME
from prederr.stats.agreement_metrics import AGREEMENT_METRICS
from prederr.stats.comparison import compute_paired_limits
from prederr.stats.first_pass import FirstPassAggregator
from prederr.stats.grouping import Grouping
from prederr.stats.metric_selection import select_metrics
from prederr.stats.metrics import METRICS
from prederr.stats.scoring import score_models

OPTIONS = {
    "units": "mg/L",
    "predicted": ["first", "second"],
    "time": "time",
    "history": "history frame",
    "prediction_interval": "{model}_low,{model}_high",
    "confidence": 95,
}
# agreement_coverage.py simulates AGREEMENT_METRICS.
ALL_METRICS = [metric.name for metric in METRICS if metric not in AGREEMENT_METRICS]
# These tolerances contain about two records in three, and about 95%.
ALL_METRICS += ["within_10pct", "within_22pct"]
WEIGHTINGS = ("record", "subject", "median")
# The between-subject proportion of the error variance.
ERRORS = {
    "independent": 0.0,
    "clustered": 0.5,
    "mostly between subjects": 0.9,
    "proportional": 0.5,
    "heavy tails": 0.5,
    "SD varies by subject": 0.5,
}
DESIGNS = {
    "8 records each": lambda rng, subject_count: np.full(subject_count, 8),
    "log-normal counts": lambda rng, subject_count: np.ceil(rng.lognormal(1.7, 0.8, subject_count)),
    "1 to 3 records": lambda rng, subject_count: rng.integers(1, 4, subject_count),
}
# A slope or an SD ratio of two records has no finite expectation, so with sparse subjects these
# means over subjects have no true value.
UNBOUNDED_MEANS = ["slope subject", "intercept subject", "kge subject"]
UNBOUNDED_MEANS += ["divergence subject", "divergence record"]


def simulate_records(
    kind: str, design: str, subject_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Return observations near 100, and two models with `kind` errors of SD near 10 and 9."""
    subject = np.repeat(np.arange(subject_count), DESIGNS[design](rng, subject_count).astype(int))

    def draw_clustered_noise(between: float, heavy_tails: bool = False) -> np.ndarray:
        def draw_noise(size: int) -> np.ndarray:
            return rng.standard_t(5, size) * 0.6**0.5 if heavy_tails else rng.normal(size=size)

        return between**0.5 * draw_noise(subject_count)[subject] + (
            1 - between
        ) ** 0.5 * draw_noise(len(subject))

    observed = 100 * np.exp(0.25 * draw_clustered_noise(0.5))
    error_sd = np.full(len(subject), 10.0)
    if kind == "SD varies by subject":
        error_sd *= rng.lognormal(-0.09, 0.3, subject_count)[subject]
    shared, specific = (
        error_sd * draw_clustered_noise(ERRORS[kind], kind == "heavy tails") for _ in range(2)
    )
    columns = {"subject": subject, "observed": observed, "time": rng.uniform(0, 24, len(subject))}
    for model, error in (("first", 2 + shared), ("second", 1 + 0.7 * shared + 0.55 * specific)):
        predicted = observed * np.exp(error / 100) if kind == "proportional" else observed + error
        columns[model] = predicted
        columns[f"{model}_low"] = predicted - 0.17 * np.abs(predicted) - 1
        columns[f"{model}_high"] = predicted + 0.17 * np.abs(predicted) + 1
    return pl.DataFrame(columns)


def simulate_history(subject_count: int, rng: np.random.Generator) -> pl.DataFrame:
    """Return 12 past observations of each subject, with an SD that varies by subject."""
    subject = np.repeat(np.arange(subject_count), 12)
    observed = rng.normal(100, 10 * rng.lognormal(0, 0.3, subject_count)[subject])
    time = np.tile(np.arange(-12, 0), subject_count)
    return pl.DataFrame({"subject": subject, "time": time, "observed": observed})


def iter_miss_rates(
    frames: dict[str, pl.DataFrame], study_count: int, subject_count: int, metric_names: list[str]
) -> Iterator[dict[str, object]]:
    """Yield, for each interval, the percentages of studies with the true value below and above it.

    `frames` hold the records and history of `study_count` consecutive studies of `subject_count`
    subjects each.
    """
    with load_options(OPTIONS | {"metric": metric_names}) as options, np.errstate(all="ignore"):
        selection = select_metrics(options, [])
        (dataset,) = load_dataset(
            options, frames, lambda _: None, lambda schema: FirstPassAggregator(schema, selection)
        ).outcome_datasets
        by_study = Grouping(
            "stratum",
            "study",
            [None] * study_count,
            lambda columns: dataset.subjects.get_indices(columns.batch.subject) // subject_count,
        )
        first, second = score_models(
            dataset, dataset.aggregator, [by_study], selection.metrics, WEIGHTINGS
        )
        for metric, weighting in product(selection.metrics, WEIGHTINGS):
            if metric.name not in metric_names:
                continue
            key = weighting, metric.name
            first_pooled, first_by_study = (scores.estimates[key] for scores in first.groupings)
            second_pooled, second_by_study = (scores.estimates[key] for scores in second.groupings)
            paired = compute_paired_limits(metric, weighting, second_by_study, first_by_study)
            for kind, (low, high), true_value in (
                (weighting, first_by_study.limits, first_pooled.value),
                (f"paired {weighting}", paired, second_pooled.value - first_pooled.value),
            ):
                has_limits = ~np.isnan(low)
                # A rate needs enough studies with an interval.
                if has_limits.mean() < 0.2:
                    continue
                yield {
                    "metric": metric.name,
                    "weighting": weighting,
                    "kind": kind,
                    "below": 100 * np.mean(true_value < low[has_limits]),
                    "above": 100 * np.mean(true_value > high[has_limits]),
                }


def run_scenarios(
    study_count: int, subject_counts: list[int], metric_names: list[str]
) -> pl.DataFrame:
    """Return the coverage of every interval in each scenario, for each of `subject_counts`."""
    rows = []
    for seed, (subject_count, kind, design) in enumerate(product(subject_counts, ERRORS, DESIGNS)):
        rng = np.random.default_rng(seed)
        frames = {
            FRAME_NAME: simulate_records(kind, design, study_count * subject_count, rng),
            "history frame": simulate_history(study_count * subject_count, rng),
        }
        scenario = {"subjects": subject_count, "errors": kind, "design": design}
        miss_rates = iter_miss_rates(frames, study_count, subject_count, metric_names)
        rows += [scenario | row for row in miss_rates]
    is_unbounded = pl.concat_str("metric", "weighting", separator=" ").is_in(UNBOUNDED_MEANS)
    has_no_true_value = is_unbounded & (pl.col("design") != "8 records each")
    coverage = pl.DataFrame(rows).remove(has_no_true_value)
    return coverage.with_columns(covered=100 - pl.col("below") - pl.col("above"))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("studies", type=int, nargs="?", default=5000)
    parser.add_argument("subjects", type=int, nargs="*", default=[12, 30])
    parser.add_argument("--metric", default=",".join(ALL_METRICS), help="comma-separated names")
    arguments = parser.parse_args()
    study_count, subject_counts = arguments.studies, arguments.subjects
    coverage = run_scenarios(study_count, subject_counts, arguments.metric.split(","))
    print(f"{study_count:,} studies in each of 18 scenarios, with {subject_counts} subjects.")
    print("Cells: mean coverage, worst coverage (the most misses on one side), in percent.\n")
    kinds = [kind for weighting in WEIGHTINGS for kind in (weighting, f"paired {weighting}")]
    print(f"| Metric | {' | '.join(kinds)} |\n|---|{'---|' * len(kinds)}")
    for (metric,), metric_rows in coverage.partition_by("metric", as_dict=True).items():
        cells = (_format_cell(metric_rows.filter(kind=kind)) for kind in kinds)
        print(f"| `{metric}` | {' | '.join(cells)} |")


def _format_cell(rows: pl.DataFrame) -> str:
    """Format the mean and minimum coverage of `rows`, and the highest one-sided miss rate."""
    if rows.is_empty():
        return "–"
    max_miss_rate = max(rows["below"].max(), rows["above"].max())
    return f"{rows['covered'].mean():.1f}, {rows['covered'].min():.1f} ({max_miss_rate:.1f})"


if __name__ == "__main__":
    main()
