"""Generate the seeded, simulated input files of the benchmarks.

usage: python benchmarks/data.py ROW_COUNT VARIANT
"""

import gzip
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
lazy import openpyxl

BENCHMARK_DIRECTORY = Path(os.environ.get("BENCH_FOLDER", ".bench")).absolute()
_PART_ROW_COUNT = 10_000_000
# The number of forecasts of each observation in a backtest.
_HORIZON_COUNT = 4


def simulate_records(row_count: int, first_row: int = 0, total_row_count: int = 0) -> pl.DataFrame:
    """Return `row_count` rows from `first_row` of a file that has `total_row_count` rows.

    There are 100 records per subject, or more to stay within 100,000 subjects. 1% of the
    observations are missing.
    """
    rng = np.random.default_rng(first_row)
    row_indices = np.arange(first_row, first_row + row_count)
    rows_per_subject = max(100, (total_row_count or row_count) // 100_000)
    observed = rng.lognormal(3, 0.4, row_count)
    columns = {
        "subject": "S" + pl.Series(row_indices // rows_per_subject).cast(pl.String),
        "time": row_indices % rows_per_subject,
        "observed": np.where(rng.random(row_count) < 0.01, np.nan, observed.round(3)),
        "predicted": (observed * rng.lognormal(0, 0.15, row_count)).round(3),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _write_reference(path: Path, row_count: int) -> None:
    """Write the reference file as CSV or Parquet, in parts to limit memory use."""
    parts = (
        simulate_records(min(_PART_ROW_COUNT, row_count - first_row), first_row, row_count)
        for first_row in range(0, row_count, _PART_ROW_COUNT)
    )
    if path.suffix == ".csv":
        with path.open("wb") as file:
            for index, part in enumerate(parts):
                part.write_csv(file, include_header=index == 0)
        return
    part_paths = []
    for index, part in enumerate(parts):
        part_paths.append(path.with_suffix(f".{index}"))
        part.write_parquet(part_paths[-1])
    pl.scan_parquet(part_paths).sink_parquet(path)
    for part_path in part_paths:
        part_path.unlink()


def _write_nonmem(path: Path, frame: pl.DataFrame) -> None:
    """Write `frame` as a NONMEM table, with the heading repeated every 900 rows."""
    numbers = frame.with_columns(pl.col("subject").str.slice(1).cast(int) + 1).fill_null(0)
    numbers = numbers.select(ID="subject", TIME="time", DV="observed", PRED="predicted")
    numbers = numbers.with_columns(MDV=pl.col("DV") == 0).cast(float)
    heading = "TABLE NO.  1\n " + "".join(f"{name:12}" for name in numbers.columns).rstrip() + "\n"
    with path.open("w") as file:
        for part in numbers.iter_slices(900):
            file.write(heading + ("%12.4E" * 5 + "\n") * part.height % tuple(part.to_numpy().flat))


def _write_workbook(path: Path, frame: pl.DataFrame) -> None:
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in [frame.columns, *frame.rows()]:
        sheet.append(row)
    workbook.save(path)


def _add_models(frame: pl.DataFrame, model_count: int) -> pl.DataFrame:
    """Return `frame` with `model_count` more prediction columns, m0, m1, ..., of growing error."""
    rng = np.random.default_rng(2)
    noise = (rng.lognormal(0, 0.02 * (n + 1) ** 0.5, frame.height) for n in range(model_count))
    models = {f"m{n}": (frame["predicted"] * factors).round(3) for n, factors in enumerate(noise)}
    return frame.with_columns(**models)


def _transform_records(frame: pl.DataFrame, variant: str) -> pl.DataFrame:
    """Return `frame` with the rows or columns of `variant`; unchanged for a dialect variant."""
    row = pl.int_range(pl.len())
    date = (pl.col("time") + 19_000).cast(pl.Date)
    match variant:
        case "shuffled":
            return frame.sample(fraction=1, shuffle=True, seed=1)
        case "small_subjects":
            return frame.with_columns(subject="S" + (row // 10).cast(str))
        case "no_subject":
            return frame.drop("subject")
        case "wide":
            return frame.with_columns(**{f"x{n}": row % (n + 90) for n in range(36)})
        case "line_breaks":
            note = pl.when(row % 100 == 0).then(pl.lit("two\nlines")).otherwise(pl.lit("ok"))
            return frame.with_columns(note=note)
        case "dates":
            return frame.with_columns(date)
        case "history":
            return frame.select("subject", pl.col("time") - pl.col("time").max() - 1, "observed")
        case "actuals":
            return frame.head(frame.height // _HORIZON_COUNT).select("subject", date, "observed")
        case "forecasts":
            targets = frame.head(frame.height // _HORIZON_COUNT)
            return pl.concat(
                targets.select("subject", date, "predicted", origin=date - pl.duration(days=days))
                for days in range(1, _HORIZON_COUNT + 1)
            )
        case "outcomes_and_weights":
            return frame.with_columns(analyte="A" + (row % 2).cast(str), weight=row % 7 + 1)
        case "five_models":
            return _add_models(frame, 4)
        case "fifty_models":
            return _add_models(frame, 49)
        case "long":
            wide = _add_models(frame.head(frame.height // 2), 2).drop("predicted")
            shared_columns = ["subject", "time", "observed"]
            return wide.unpivot(index=shared_columns, variable_name="model", value_name="predicted")
    return frame


def _write_variant(path: Path, row_count: int, variant: str) -> None:
    """Write the reference data to `path` in the format, dialect or layout `variant`."""
    dialects = {
        "quoted": {"quote_style": "non_numeric"},
        "decimal_comma": {"separator": ";", "decimal_comma": True},
    }
    if variant == "gzip":
        with (
            get_input_file(row_count).open("rb") as plain,
            gzip.open(path, "wb", compresslevel=4) as compressed,
        ):
            shutil.copyfileobj(plain, compressed)
    elif variant == "nonmem":
        _write_nonmem(path, simulate_records(row_count))
    elif variant == "xlsx":
        _write_workbook(path, simulate_records(row_count))
    elif variant == "jsonl":
        simulate_records(row_count).write_ndjson(path)
    elif variant == "arrow":
        simulate_records(row_count).write_ipc(path)
    else:
        _transform_records(simulate_records(row_count), variant).write_csv(
            path, **dialects.get(variant, {})
        )


def get_input_file(row_count: int, variant: str = "csv") -> Path:
    """Return the path of a file of `row_count` rows, generating it on first use.

    `variant` is "csv" or "parquet" for the reference file, or a name that `_write_variant` knows.
    """
    path = BENCHMARK_DIRECTORY / f"{row_count}.{variant}"
    if not path.exists():
        # A subprocess keeps this process small: a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, __file__, str(row_count), variant], check=True)
    return path


def main(row_count: int, variant: str) -> None:
    BENCHMARK_DIRECTORY.mkdir(exist_ok=True)
    temporary_path = BENCHMARK_DIRECTORY / f"partial-{os.getpid()}.{variant}"
    if variant in ("csv", "parquet"):
        _write_reference(temporary_path, row_count)
    else:
        _write_variant(temporary_path, row_count, variant)
    temporary_path.rename(BENCHMARK_DIRECTORY / f"{row_count}.{variant}")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
