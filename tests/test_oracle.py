"""Compare every table with the oracle, on generated data and options."""

import math
import random
import statistics
from dataclasses import dataclass, replace

import oracle
import oracle_intervals
import polars as pl
from conftest import analyze
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from oracle import Record
from pytest import approx

MODELS = ("first", "second")
AGE_CUTS = (12, 24)
CUTS = [[10, 20], ["<=10", 20], [10, "<=20"], [*range(2, 20), "<=20"]]
# By subject id. The second is the same in every season, so it has no scale; others have no history.
HISTORIES = {"0": (4, 9, 5, 7.5, 12), "1": (3, 8, 3, 8), "2": (20, 11, 14), "3": (6, 2, 9, 1, 5)}
SEASON = 2
configs = st.fixed_dictionaries(
    {
        "scale": st.sampled_from(["linear", "ln", "log10"]),
        "input_scale": st.sampled_from(["linear", "linear", "ln", "log10"]),
        "sign": st.sampled_from(["observed-minus-predicted", "predicted-minus-observed"]),
        "relative_to": st.sampled_from(["observed", "predicted", "mean"]),
        "range_by": st.sampled_from(["observed", "predicted", "mean"]),
        "cuts": st.sampled_from(CUTS),
        "weighted": st.booleans(),
        "layout": st.sampled_from(["wide", "long", "files"]),
        "has_second_outcome": st.booleans(),
        "reference": st.sampled_from(MODELS),
    }
)
# Whole numbers often lie on an edge or a tolerance, and tenths are inexact in binary.
numbers = st.integers(-3, 25) | st.integers(-50, 400).map(lambda n: n / 10)
rows_with_ties = st.lists(
    st.fixed_dictionaries(
        {
            "site": st.sampled_from("NS"),
            "id": st.sampled_from("123"),
            "age": st.sampled_from([6, 12, 18, 24]),
            "time": st.integers(0, 5),
            "weight": st.sampled_from([0.5, 1, 3]),
            **dict.fromkeys(("observed", *MODELS), numbers),
        }
    ),
    min_size=1,
    max_size=16,
)


def make_rows_without_ties(seed, subject_count=7):
    """Return random rows whose subjects differ in bias and record count; one has one record."""
    rng = random.Random(seed)
    rows = []
    for subject in range(subject_count):
        offset = rng.gauss(0, 0.2)
        for _ in range(rng.randint(3, 6) if subject else 1):
            observed = round(rng.uniform(2, 40), 3)
            row = {
                "site": "NS"[subject % 2],
                "id": str(subject // 2),
                "age": 6 if rng.random() < 0.3 else 18,
                "time": round(rng.uniform(0, 24), 2),
                "weight": round(rng.uniform(0.2, 3), 2),
                "observed": observed,
            }
            errors = (math.exp(offset + rng.gauss(0, 0.3)) for _ in MODELS)
            rows.append(row | {m: round(observed * next(errors), 4) for m in MODELS})
    return rows


@dataclass
class Case:
    """Input `rows` and an analysis `config`, convertible to input for prederr and the oracle."""

    rows: list
    config: dict

    def __post_init__(self):
        if self.config["scale"] != "linear" or self.config["input_scale"] != "linear":
            values = ("observed", *MODELS)
            self.rows = [row | {name: abs(row[name]) or 1 for name in values} for row in self.rows]
        for key, row in enumerate(self.rows):
            row["key"] = key
            for model in MODELS:
                interval = sorted([round(row[model] * 0.75, 6), round(row[model] * 1.25, 6)])
                row[f"{model}_low"], row[f"{model}_high"] = interval
        skipped = oracle.UNWEIGHTED_ONLY if self.config["weighted"] else ()
        self.names = [name for name in oracle.NAMES if name not in skipped]

    def make_records(self, model, rows=None):
        return [
            Record(
                subject=f"{row['site']}/{row['id']}",
                observed=row["observed"],
                predicted=row[model],
                weight=row["weight"] if self.config["weighted"] else 1,
                time=row["time"],
                low=row[f"{model}_low"],
                high=row[f"{model}_high"],
                history=HISTORIES.get(row["id"], ()),
                season=SEASON,
                **{name: self.config[name] for name in ("scale", "sign", "relative_to")},
            )
            for row in (self.rows if rows is None else rows)
        ]

    def make_frame(self):
        return self.convert_rows(self.rows)

    def write_history(self):
        """Write `HISTORIES` for both sites, at negative times, and return the file name."""
        rows = [
            {"site": site, "id": subject, "time": time, "observed": value, "key": time}
            for site in "NS"
            for subject, values in HISTORIES.items()
            for time, value in enumerate(values, -len(values))
        ]
        self.convert_rows(rows).reverse().write_parquet("history.parquet")
        return "history.parquet"

    def convert_rows(self, rows):
        """Return `rows` as a frame on the configured input scale, with any second outcome."""
        frame = pl.DataFrame(rows, infer_schema_length=None).with_columns(analyte=pl.lit("A"))
        values = pl.col("^(observed|first.*|second.*)$")
        frame = frame.with_columns(values.cast(pl.Float64))
        if self.config["has_second_outcome"]:
            other = frame.with_columns(values * 7, pl.col("key") + 1000, analyte=pl.lit("B"))
            frame = pl.concat([other, frame])
        base = {"ln": math.e, "log10": 10}.get(self.config["input_scale"])
        return frame.with_columns(values.log(base)) if base else frame

    def make_input(self):
        """Return the data in the configured layout, and the options that describe it."""
        frame = self.make_frame()
        if self.config["layout"] == "wide":
            return frame, {"predicted": MODELS, "prediction_interval": "{model}_low,{model}_high"}
        shared = pl.exclude("^(first|second).*$")
        parts = {
            m: frame.select(shared, predicted=m, low=f"{m}_low", high=f"{m}_high") for m in MODELS
        }
        options = {"key": "key", "prediction_interval": "low,high"}
        if self.config["layout"] == "long":
            long = pl.concat(part.with_columns(m=pl.lit(m)) for m, part in parts.items())
            return long, options | {"model_column": "m"}
        for model, part in parts.items():
            part.reverse().write_parquet(f"{model}.parquet")
        return frame.select(shared), options | {"predictions": [f"{m}.parquet" for m in MODELS]}

    def compute_tables(self, **extra_options):
        data, options = self.make_input()
        option_names = (
            "scale",
            "input_scale",
            "sign",
            "relative_to",
            "range_by",
            "cuts",
            "reference",
        )
        options |= {name: self.config[name] for name in option_names}
        if self.config["weighted"]:
            options["weight"] = "weight"
        if self.config["has_second_outcome"]:
            options["outcome"] = "analyte"
        options |= {"subject": ["site", "id"], "time": "time", "by": ["age=12,24", "site"]}
        options |= {"history": self.write_history(), "season": SEASON}
        result = analyze(
            data, metric=self.names, allow=["totals", "repeats"], **options, **extra_options
        )
        if self.config["has_second_outcome"]:
            return {name: table.filter(outcome="A") for name, table in result.tables.items()}
        return result.tables

    def get_range_index(self, record):
        exact = oracle.to_exact(record)
        mean = (exact.observed + exact.predicted) / 2
        value = (
            mean if self.config["range_by"] == "mean" else getattr(exact, self.config["range_by"])
        )
        cuts = self.config["cuts"]
        return sum(value > int(cut[2:]) if isinstance(cut, str) else value >= cut for cut in cuts)

    def iter_groups(self, tables):
        """Yield each row of the overall, range and stratum `tables` with its oracle records."""
        for row in tables["overall"].to_dicts():
            yield row, self.make_records(row["model"])
        for partition in tables["ranges"].partition_by("model", "weighting"):
            for index, row in enumerate(partition.to_dicts()):
                yield (
                    row,
                    [
                        r
                        for r in self.make_records(row["model"])
                        if self.get_range_index(r) == index
                    ],
                )
        for partition in tables["strata"].filter(by="age").partition_by("model", "weighting"):
            for index, row in enumerate(partition.to_dicts()):
                group_rows = [r for r in self.rows if sum(r["age"] >= c for c in AGE_CUTS) == index]
                yield row, self.make_records(row["model"], group_rows)
        for row in tables["strata"].filter(by="site").to_dicts():
            group_rows = [r for r in self.rows if r["site"] == row["level"]]
            yield row, self.make_records(row["model"], group_rows)


def approx_or_none(expected):
    return expected if expected in (None, (None, None)) else approx(expected, rel=1e-7, abs=1e-6)


def check_values(case):
    tables = case.compute_tables()
    for row, records in case.iter_groups(tables):
        names = [*case.names, *oracle.MEANS]
        expected = {
            name: approx_or_none(oracle.compute_metric(name, records, row["weighting"]))
            for name in names
        }
        assert {name: row[name] for name in names} == expected
        assert (row["n"], row["subjects"]) == (len(records), len(oracle.group_by_subject(records)))
        for name in ("mape", "aafe", "smape", "mase"):
            assert row[f"{name}_n"] == len(oracle.select_defined(name, records))

    assert tables["subjects"].height == 2 * len(oracle.group_by_subject(case.make_records("first")))
    for row in tables["subjects"].to_dicts():
        records = oracle.group_by_subject(case.make_records(row["model"]))[row["subject"]]
        expected = {
            name: approx_or_none(oracle.compute_metric(name, records)) for name in case.names
        }
        assert {name: row[name] for name in case.names} == expected

    assert tables["spread"].height == 2 * len(case.names)
    for row in tables["spread"].to_dicts():
        subject_values = list(
            oracle.compute_subject_values(row["metric"], case.make_records(row["model"])).values()
        )
        assert row["subjects"] == len(subject_values)
        for name, probability in {
            "min": 0,
            "q1": 0.25,
            "median": 0.5,
            "q3": 0.75,
            "max": 1,
        }.items():
            assert row[name] == approx_or_none(
                oracle.compute_quantile(subject_values, probability) if subject_values else None
            )
        assert row["sd"] == approx_or_none(
            statistics.stdev(subject_values) if len(subject_values) > 1 else None
        )


@settings(max_examples=30)
@given(rows_with_ties, configs)
def test_all_estimates_match_oracle(rows, config):
    check_values(Case(rows, config))


DEFAULT_CONFIG = {
    "scale": "linear",
    "input_scale": "linear",
    "sign": "observed-minus-predicted",
    "relative_to": "observed",
    "range_by": "observed",
    "cuts": [20],
    "weighted": False,
    "layout": "wide",
    "has_second_outcome": False,
    "reference": "first",
}


def test_spilled_batches_with_one_model_per_scan_match_oracle(set_limits):
    set_limits(BATCH_ROWS=3, STORE_MEMORY_BYTES=100)
    check_values(Case(make_rows_without_ties(1), DEFAULT_CONFIG))
    check_values(
        Case(make_rows_without_ties(1), DEFAULT_CONFIG | {"cuts": CUTS[-1], "weighted": True})
    )


def has_perfect_correlation(records, weighting, level):
    """Return whether a leave-one-out r² is 1, where the oracle's Fisher transform is infinite."""
    values = oracle_intervals.compute_leave_one_out("rsq", records, weighting, level).values()
    return max(values) == approx(1)


def check_limits(case, level):
    tables = case.compute_tables(confidence=level)
    checked_count = 0
    for row, records in case.iter_groups(tables):
        # Below 5 subjects some leave-one-out values are degenerate; see test_intervals.py.
        if row["model"] != "first" or len(oracle.compute_subject_values("slope", records)) < 5:
            continue
        for name in case.names:
            if name == "rsq" and has_perfect_correlation(records, row["weighting"], level):
                continue
            if row[name] is not None:
                expected = oracle_intervals.compute_limits(name, records, row["weighting"], level)
                assert (row[f"{name}_low"], row[f"{name}_high"]) == approx_or_none(expected), name
                checked_count += 1
    assert checked_count > len(case.names)

    assert set(tables["comparison"]["metric"]) == set(case.names)
    for row in tables["comparison"].to_dicts():
        name, weighting = row["metric"], row["weighting"]
        assert row["reference"] == case.config["reference"] != row["model"]
        model_records, reference_records = (
            case.make_records(row["model"]),
            case.make_records(row["reference"]),
        )
        values = [
            oracle.compute_metric(name, records, weighting)
            for records in (model_records, reference_records)
        ]
        assert row["difference"] == approx_or_none(values[0] - values[1])
        expected = oracle_intervals.compute_paired_limits(
            name, model_records, reference_records, weighting, level
        )
        assert (row["low"], row["high"]) == approx_or_none(expected), name
        if name in ("mae", "mdape", "aafe"):
            assert row["ratio"] == approx_or_none(values[0] / values[1])
        elif name in ("bias", "r2", "within_2x"):
            assert row["ratio"] is None


# The interval oracle is too slow for shrinking.
@settings(max_examples=6, phases=[Phase.generate])
@given(st.integers(0, 1000), configs, st.sampled_from([80, 95, 99]))
def test_all_intervals_match_oracle(seed, config, level):
    check_limits(Case(make_rows_without_ties(seed), config), level)


@settings(max_examples=4, phases=[Phase.generate])
@given(st.integers(0, 1000), configs, st.sampled_from([80, 95]))
def test_medians_over_subjects_match_oracle(seed, config, level):
    case = Case(make_rows_without_ties(seed, subject_count=14), config)
    tables = case.compute_tables(confidence=level, primary="median(r2)")
    medians = tables["medians"]
    for model in MODELS:
        south_rows = [row for row in case.rows if row["site"] == "S"]
        for rows, records in (
            (medians.filter(model=model, scope="overall"), case.make_records(model)),
            (medians.filter(model=model, level="S"), case.make_records(model, south_rows)),
        ):
            assert set(rows["metric"]) == set(case.names)
            for name, *actual in rows.select("metric", "value", "low", "high").rows():
                values = oracle.compute_subject_values(name, records).values()
                limits = oracle_intervals.compute_median_limits(values, level)
                median = oracle.compute_median(values)
                assert actual == [*map(approx_or_none, (median, *limits))], name
    expected = {m: oracle.compute_metric("r2", case.make_records(m), "median") for m in MODELS}
    assert tables["ranking"]["value"].to_list() == approx(sorted(expected.values(), reverse=True))
    assert set(tables["overall"]["weighting"]) == {"record", "subject"}


def test_intervals_skip_subject_with_undefined_percent_error():
    rows = make_rows_without_ties(3, subject_count=8)
    zeros = [row | {"observed": 0} for row in rows if (row["site"], row["id"]) == ("S", "0")]
    rows = [row for row in rows if (row["site"], row["id"]) != ("S", "0")]
    check_limits(Case(rows + zeros, DEFAULT_CONFIG), 95)


def test_records_are_clusters_without_subject_column():
    case = Case(make_rows_without_ties(4), DEFAULT_CONFIG)
    names = ["bias", "rmse", "mdape", "ccc", "within_20pct", "loa_upper"]
    options = {"predicted": "first", "metric": names, "confidence": 90, "allow": "dependence"}
    tables = analyze(case.make_frame(), **options).tables
    (row,) = tables["overall"].to_dicts()
    records = [replace(r, subject=number) for number, r in enumerate(case.make_records("first"))]
    for name in names:
        expected = oracle_intervals.compute_limits(name, records, "record", 90)
        assert (row[f"{name}_low"], row[f"{name}_high"]) == approx_or_none(expected), name


def test_batches_merged_in_first_pass_match_oracle(set_limits):
    set_limits(BATCH_ROWS=3)
    rows = make_rows_without_ties(2)
    random.Random(0).shuffle(rows)
    check_values(Case(rows, DEFAULT_CONFIG | {"range_by": "predicted"}))
