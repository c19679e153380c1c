"""Write the simulated sample files. Fixed seeds make the output reproducible.

usage: python sample_data/generate.py [OUTPUT_DIRECTORY]
"""

import math
import random
import sys
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import polars as pl

FIRST_MONDAY = date(2026, 1, 5)
ORAL_DOSE_MG = 1000
SAMPLING_HOURS = (0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 20, 24)


def compute_concentration(hours: float, clearance: float, volume: float) -> float:
    """Return mg/L at `hours` after the dose, for one compartment with first-order absorption."""
    absorption, elimination = 1.2, clearance / volume
    shape = math.exp(-elimination * hours) - math.exp(-absorption * hours)
    return ORAL_DOSE_MG / volume * absorption / (absorption - elimination) * shape


def simulate_study(rng: random.Random) -> pl.DataFrame:
    """Return concentrations and two models: `covariate` uses body weight, and `base` does not."""
    rows = []
    for identifier in range(1, 41):
        weight, site = round(rng.lognormvariate(math.log(70), 0.22)), rng.choice(["North", "South"])
        clearance, volume = 2.6 * (weight / 70) ** 0.75, 30 * weight / 70
        individual_parameters = (
            clearance * rng.lognormvariate(0, 0.16),
            volume * rng.lognormvariate(0, 0.1),
        )
        for hours in sorted(rng.sample(SAMPLING_HOURS, rng.choice([3, 4, 6, 8, 12, 15]))):
            true_value = compute_concentration(hours, *individual_parameters)
            observed = true_value * rng.lognormvariate(0, 0.08)
            rows.append(
                {
                    "subject": f"S{identifier}",
                    "site": site,
                    "weight": weight,
                    "time": float(hours),
                    "observed": round(observed, 2) if rng.random() > 0.04 else None,
                    "base": round(compute_concentration(hours, 2.8, 32), 2),
                    "covariate": round(compute_concentration(hours, clearance, volume), 2),
                }
            )
    rows[20]["covariate"] = rows[141]["covariate"] = None
    return pl.DataFrame(rows)


def format_nonmem_table(records: pl.DataFrame) -> str:
    """Return `records` as a NONMEM table, with a dose record (DV 0) before each subject."""
    names = ("ID", "TIME", "AMT", "MDV", "DV", "PRED", "RES")
    lines = ["TABLE NO.  1", " " + "".join(f"{name:12}" for name in names).rstrip()]
    records = records.drop_nulls().select("subject", "time", "observed", "covariate")
    for (subject,), subject_records in records.group_by("subject", maintain_order=True):
        identifier = int(subject[1:])
        rows = [(identifier, 0, ORAL_DOSE_MG, 1, 0, 0, 0)]
        for hours, observed, predicted in subject_records.drop("subject").rows():
            rows.append((identifier, hours, 0, 0, observed, predicted, observed - predicted))
        lines += ["".join(f"{value:12.4E}" for value in row) for row in rows]
    return "\n".join(lines) + "\n"


def simulate_interactions(rng: random.Random) -> pl.DataFrame:
    """Return exposure ratios with and without an inhibitor or an inducer, one row per study."""
    rows = []
    for identifier in range(1, 19):
        auc = rng.lognormvariate(0.5, 0.8)
        cmax = auc**0.6
        row = {"study": f"DDI-{identifier:02}"}
        for name, ratio in (("auc", auc), ("cmax", cmax)):
            row[f"{name}_ratio"] = round(ratio * rng.lognormvariate(0, 0.08), 2)
            row[f"{name}_predicted"] = round(ratio**1.05 * rng.lognormvariate(0, 0.1), 2)
        rows.append(row)
    return pl.DataFrame(rows)


def simulate_infusion(rng: random.Random) -> pl.DataFrame:
    """Return measured and target concentrations (µg/mL) of a target-controlled infusion."""
    rows = []
    for patient in range(1, 25):
        subject_factor = rng.lognormvariate(0.05, 0.16)
        for minutes, target in ((10, 4), (20, 4), (40, 3), (60, 3), (90, 2.5), (120, 2)):
            measured = target * subject_factor * rng.lognormvariate(minutes / 4000, 0.1)
            rows.append((patient, minutes, round(measured, 2), float(target)))
    return pl.DataFrame(rows, ["patient", "minutes", "measured", "target"], orient="row")


def simulate_glucose(rng: random.Random) -> pl.DataFrame:
    """Return glucose sensor readings and laboratory reference values, in mg/dL."""
    rows = []
    for sensor in range(1, 31):
        gain = rng.gauss(1, 0.03)
        for hour in range(20):
            reference = max(45, round(rng.lognormvariate(math.log(130), 0.45)))
            reading = round(reference * gain + rng.gauss(0, 3 + 0.04 * reference))
            rows.append((f"G{sensor}", hour, reference, str(reading) if reading >= 40 else "<40"))
    return pl.DataFrame(rows, ["sensor", "hour", "reference", "reading"], orient="row")


def simulate_pressure(rng: random.Random) -> pl.DataFrame:
    """Return blood pressure (mmHg) from observers and a monitor, three readings per person."""
    rows = []
    for person in range(1, 86):
        level = rng.gauss(0, 1)
        offset = rng.gauss(0, 3.5)
        for _ in range(3):
            systolic = round(128 + 18 * level + rng.gauss(0, 5))
            diastolic = round(80 + 10 * level + rng.gauss(0, 5))
            errors = (offset + rng.gauss(1.5, 4.5), 0.7 * offset + rng.gauss(-1, 4))
            device = (round(systolic + errors[0]), round(diastolic + errors[1]))
            rows.append((person, systolic, diastolic, *device))
    names = ["person", "systolic", "diastolic", "device_systolic", "device_diastolic"]
    return pl.DataFrame(rows, names, orient="row")


def simulate_forecasts(rng: random.Random) -> pl.DataFrame:
    """Return weekly forecasts of two outcomes with 80% intervals, in long layout."""
    rows = []
    for outcome, typical_count in (("visits", 900), ("admissions", 60)):
        for region in range(1, 13):
            level = typical_count * rng.lognormvariate(0, 0.3)
            previous_observed = round(level)
            for week in range(10):
                expected = level * (1 + 0.3 * math.sin(week / 1.5))
                observed = round(expected * rng.lognormvariate(0, 0.08))
                forecasts = {
                    "naive": (previous_observed, 0.22),
                    "smoothing": ((previous_observed + expected) / 2, 0.15),
                    "seasonal": (expected * rng.lognormvariate(0, 0.04), 0.115),
                }
                day = FIRST_MONDAY + timedelta(weeks=week)
                for model, (forecast, log_half_width) in forecasts.items():
                    limits = (round(forecast * math.exp(sign * log_half_width)) for sign in (-1, 1))
                    rows.append(
                        (model, outcome, f"R{region}", day, observed, round(forecast), *limits)
                    )
                previous_observed = observed
    names = ["model", "outcome", "region", "week", "observed", "predicted", "low", "high"]
    return pl.DataFrame(rows, names, orient="row")


def simulate_assays(rng: random.Random) -> pl.DataFrame:
    """Return creatinine (mg/dL) by two assays. The candidate reads 3% high, less 0.02 mg/dL."""
    rows = []
    for sample in range(1, 121):
        true_value = rng.lognormvariate(math.log(1.3), 0.6)
        comparator = true_value * rng.lognormvariate(0, 0.03)
        candidate = (1.03 * true_value - 0.02) * rng.lognormvariate(0, 0.03)
        rows.append((f"P{sample:03}", round(comparator, 2), round(candidate, 2)))
    return pl.DataFrame(rows, ["sample", "comparator", "candidate"], orient="row")


def simulate_meter(rng: random.Random) -> pl.DataFrame:
    """Return glucose (mg/dL) by a laboratory and a meter: two strips of three lots per person."""
    rows = []
    for person in range(1, 101):
        reference = round(rng.triangular(40, 450, 70))
        haematocrit_factor = rng.gauss(1, 0.025)
        for lot, lot_factor in (("A", 1.0), ("B", 1.02), ("C", 0.985)):
            for strip in (1, 2):
                expected = reference * haematocrit_factor * lot_factor
                reading = round(rng.gauss(expected, 2 + 0.035 * reference))
                rows.append((person, lot, strip, reference, reading))
    return pl.DataFrame(rows, ["person", "lot", "strip", "laboratory", "meter"], orient="row")


def simulate_sales(rng: random.Random) -> pl.DataFrame:
    """Return 16 weeks of daily sales in 12 stores of different sizes, with a weekly pattern."""
    weekday_factors = (0.85, 0.8, 0.9, 1.0, 1.2, 1.45, 0.8)
    rows = []
    for store in range(1, 13):
        level = rng.lognormvariate(math.log(200), 0.8)
        for day_index in range(16 * 7):
            level *= rng.lognormvariate(0, 0.02)
            sales = level * weekday_factors[day_index % 7] * rng.lognormvariate(0, 0.1)
            rows.append((f"store{store}", FIRST_MONDAY + timedelta(day_index), round(sales)))
    return pl.DataFrame(rows, ["unique_id", "ds", "y"], orient="row")


def run_backtest(sales: pl.DataFrame) -> pl.DataFrame:
    """Return two models' 7-day forecasts of `sales`, from 7 origins.

    `seasonal_naive` repeats the last week, and `weekday_mean` averages the last four weeks.
    """
    rows = []
    for (store,), store_sales in sales.group_by("unique_id", maintain_order=True):
        days, values = store_sales["ds"].to_list(), store_sales["y"].to_list()
        # Origins 3 days apart give each horizon every weekday once.
        for origin_index, horizon in product(range(86, 105, 3), range(1, 8)):
            index, cutoff = origin_index + horizon, days[origin_index]
            same_weekdays = values[index - 28 : index : 7]
            forecasts = (same_weekdays[-1], sum(same_weekdays) / 4)
            rows.append((store, days[index], cutoff, values[index], *forecasts))
    names = ["unique_id", "ds", "cutoff", "y", "seasonal_naive", "weekday_mean"]
    return pl.DataFrame(rows, names, orient="row")


def simulate_deliveries(rng: random.Random) -> pl.DataFrame:
    """Return 12 weeks of actual and estimated delivery minutes. Week 9 has longer deliveries."""
    rows = []
    for day_index in range(12 * 7):
        delay = 4 if day_index // 7 == 8 else 0
        for zone, typical_minutes in (("centre", 24), ("suburbs", 30)):
            for _ in range(5):
                estimated = rng.gauss(typical_minutes, 4)
                actual = (estimated + delay) * rng.lognormvariate(0, 0.12)
                day = FIRST_MONDAY + timedelta(day_index)
                rows.append((len(rows) + 1, day, zone, round(actual, 1), round(estimated, 1)))
    return pl.DataFrame(rows, ["order", "date", "zone", "actual", "estimated"], orient="row")


def write_sample_files(output_directory: Path) -> None:
    """Write every simulated file to `output_directory`."""
    records = simulate_study(random.Random(11))
    records.write_csv(output_directory / "study.csv")
    records.write_parquet(output_directory / "study.parquet")
    (output_directory / "study.tab").write_text(format_nonmem_table(records))

    models = ["base", "covariate"]
    shared_columns = ["subject", "time", "observed"]
    long_records = records.unpivot(
        models, index=shared_columns, variable_name="model", value_name="predicted"
    )
    long_records.write_csv(output_directory / "study_long.csv")
    (output_directory / "runs").mkdir(exist_ok=True)
    for model in models:
        model_records = records.select(*shared_columns, predicted=model)
        model_records.write_csv(output_directory / "runs" / f"{model}.csv")

    simulators = {
        "interactions": simulate_interactions,
        "infusion": simulate_infusion,
        "glucose": simulate_glucose,
        "pressure": simulate_pressure,
        "forecasts": simulate_forecasts,
        "assays": simulate_assays,
        "meter": simulate_meter,
        "deliveries": simulate_deliveries,
    }
    for name, simulate in simulators.items():
        simulate(random.Random(12)).write_csv(output_directory / f"{name}.csv")
    sales = simulate_sales(random.Random(12))
    sales.write_csv(output_directory / "sales.csv")
    run_backtest(sales).write_csv(output_directory / "backtest.csv")


if __name__ == "__main__":
    write_sample_files(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
