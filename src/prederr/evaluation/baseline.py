"""Load a stored JSON result as a baseline, in the table layout of a current run."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from prederr.config.options import Options
from prederr.errors import PrederrError
from prederr.formatting import quote_value
from prederr.metric_info import RELATIVE_TOLERANCE, is_rounding_noise
from prederr.outcome_statistics import OutcomeStatistics
from prederr.readers.base import casefold_name
from prederr.readers.source import open_sources
from prederr.record_counts import InputInfo
from prederr.result import SCHEMA_VERSION
from prederr.stats.metric_selection import find_metrics
from prederr.stats.tables import build_spread_table

type JsonObject = dict[str, Any]
_TABLES_BY_SCOPE = {"overall": "overall", "range": "ranges", "stratum": "strata"}
_ESTIMATES_SCHEMA = {
    **dict.fromkeys(("model", "scope", "by", "level", "weighting", "metric"), pl.String()),
    **dict.fromkeys(("group_index", "n", "subjects", "defined_count"), pl.Int64()),
    **dict.fromkeys(("value", "low", "high"), pl.Float64()),
}
_REQUIRED_SETTINGS = ("units", "sign", "scale", "range_by", "relative_to", "confidence")


@dataclass(frozen=True, kw_only=True)
class BaselineOutcome:
    """One outcome of a baseline."""

    settings: Mapping[str, Any]
    counts: Mapping[str, int | None]
    metrics: Sequence[str]
    estimates: pl.DataFrame
    subjects: pl.DataFrame
    # The upper edge of each range but the last, and whether the range includes it.
    cuts: Sequence[tuple[float, bool]]
    largest_error_observations: Sequence[float]

    @property
    def models(self) -> list[str]:
        return self.estimates["model"].unique(maintain_order=True).to_list()

    @property
    def spread(self) -> pl.DataFrame:
        return build_spread_table(self.subjects, self.metrics)

    def match_models(self, models: Sequence[str]) -> dict[str, str | None]:
        """Map each of `models` to the baseline model of the same name, or to None.

        If the baseline has only one model, every model maps to it.
        """
        baseline_models = self.models
        if len(baseline_models) == 1:
            return dict.fromkeys(models, baseline_models[0])
        return {model: model if model in baseline_models else None for model in models}

    def has_same_ranges(self, statistics: OutcomeStatistics) -> bool:
        """Return whether `statistics` has the same --range-by and range edges."""
        cuts = statistics.ranges.cuts
        if self.settings["range_by"] != statistics.options.range_by or len(self.cuts) != len(cuts):
            return False
        return all(
            math.isclose(edge, cut.edge, rel_tol=RELATIVE_TOLERANCE)
            and is_upper_inclusive == cut.is_upper_inclusive
            for (edge, is_upper_inclusive), cut in zip(self.cuts, cuts, strict=True)
        )


@dataclass(frozen=True)
class Baseline:
    """A stored result that the current run is compared with."""

    name: str
    input: InputInfo
    # The key is None for a run that named no outcomes.
    outcomes: Mapping[str | None, BaselineOutcome]

    def find_outcome(self, name: str | None, options: Options) -> BaselineOutcome | None:
        """Return the outcome called `name`, or else the one with the same observed column.

        If `name` is None and the baseline has one outcome, return that outcome.
        """
        if name is None and len(self.outcomes) == 1:
            return next(iter(self.outcomes.values()))
        if name in self.outcomes or options.outcome:
            return self.outcomes.get(name)
        column = casefold_name(name or options.observed[0])
        matches = [
            outcome
            for outcome in self.outcomes.values()
            if casefold_name(outcome.settings["observed"]) == column
        ]
        return matches[0] if len(matches) == 1 else None


def load_baseline(path: str, content: bytes | None = None) -> Baseline:
    """Read the JSON result at `path`, or `content` in its place unless that is None.

    Raise `PrederrError` if it is not a prederr result.
    """
    if content is not None:
        return _parse_baseline(
            content,
            path,
            InputInfo(path=path, role="baseline", description="prederr result given from Python"),
        )
    with ExitStack() as cleanup:
        source = open_sources([path], cleanup, "baseline")[0]
        with source.open_stream() as stream:
            content = stream.read()
        input_info = InputInfo(
            path=source.name,
            role="baseline",
            description="prederr result",
            sha256=source.get_sha256(),
            byte_count=source.size,
        )
    return _parse_baseline(content, source.label, input_info)


def _parse_baseline(content: bytes, name: str, input_info: InputInfo) -> Baseline:
    """Parse the JSON result `content`. Errors and reports refer to it as `name`."""
    try:
        stored = json.loads(content, parse_constant=int)
        if stored["schema_version"] != SCHEMA_VERSION:
            message = f"This result has format version {quote_value(stored['schema_version'])}."
            raise PrederrError(message, "Upgrade prederr to read it.", name, "baseline")
        outcome_names = dict.fromkeys(row.get("outcome") for row in stored["tables"]["overall"])
        outcomes = {outcome: _parse_outcome(stored, outcome) for outcome in outcome_names or [None]}
        return Baseline(name, input_info, outcomes)
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        OverflowError,
        pl.exceptions.PolarsError,
    ):
        hint = "Give a result that prederr wrote with -o FILE.json."
        raise PrederrError("This is not a prederr result.", hint, name, "baseline") from None


def _parse_outcome(stored: JsonObject, outcome: str | None) -> BaselineOutcome:
    """Extract the settings, counts and tables of `outcome` from the JSON result `stored`."""

    def get_rows(table: str) -> list[JsonObject]:
        rows = stored["tables"].get(table, ())
        return [_zero_noise_bias(row) for row in rows if row.get("outcome") == outcome]

    # Results of 0.1.0 have no such table: the settings and counts describe their one outcome.
    (description,) = get_rows("outcomes") or [{}]
    first = get_rows("overall")[0]
    metrics = [name for name in first if [name] == [metric.name for metric in find_metrics(name)]]
    ranges = [row for row in get_rows("ranges") if row["model"] == first["model"]]
    baseline_outcome = BaselineOutcome(
        settings={name: stored["settings"][name] for name in _REQUIRED_SETTINGS}
        | stored["settings"]
        | description,
        counts={
            name: None if (number := description.get(name, total)) is None else int(number)
            for name, total in stored["counts"].items()
        },
        metrics=metrics,
        estimates=pl.concat(
            _unpivot_estimates(get_rows(table), scope, metrics)
            for scope, table in _TABLES_BY_SCOPE.items()
        ),
        subjects=_parse_subjects(get_rows("subjects"), metrics),
        cuts=[
            (float(row["upper"]), bool(row.get("includes_upper")))
            for row in ranges
            if row["weighting"] == "record" and row["upper"] is not None
        ],
        largest_error_observations=[float(row["observed"]) for row in get_rows("largest")],
    )
    if not description:
        baseline_outcome = _migrate_fold_errors(baseline_outcome)
    if "unscored" not in stored["counts"]:
        baseline_outcome = _migrate_within_subject_metrics(baseline_outcome)
    return baseline_outcome


def _zero_noise_bias(row: JsonObject) -> JsonObject:
    """Return `row` with a bias of 0 in place of rounding noise, which releases before 0.3 kept."""
    has_noise = row.get("bias") and is_rounding_noise(row["bias"], row["mae"])
    return row | {"bias": 0.0} if has_noise else row


def _unpivot_estimates(
    rows: Sequence[JsonObject], scope: str, metrics: Sequence[str]
) -> pl.DataFrame:
    """Convert the wide JSON `rows` of `scope` to one row per group, weighting and metric."""
    estimates = []
    group_indices: dict[tuple[str, str], int] = {}
    for row in rows:
        series = row["model"], row["weighting"]
        group_indices[series] = group_indices.get(series, -1) + 1
        group = {
            "scope": scope,
            "by": row.get("by"),
            "level": row.get("level", row.get("range")),
            "group_index": group_indices[series],
            **{name: row[name] for name in ("model", "weighting", "n", "subjects")},
        }
        for metric in metrics:
            values = {
                "value": row[metric],
                "low": row.get(f"{metric}_low"),
                "high": row.get(f"{metric}_high"),
                "defined_count": row.get(f"{metric}_n"),
            }
            estimates.append(group | values | {"metric": metric})
    return pl.DataFrame(estimates, _ESTIMATES_SCHEMA)


def _parse_subjects(rows: Sequence[JsonObject], metrics: Sequence[str]) -> pl.DataFrame:
    """Build the subject table from its JSON `rows`; absent columns are null."""
    numbers = ["n", "excluded", *metrics, *(f"{metric}_n" for metric in metrics)]
    schema = dict.fromkeys(("model", "subject"), pl.String()) | dict.fromkeys(numbers, pl.Float64())
    return pl.DataFrame(
        [pl.Series(name, [row.get(name) for row in rows], dtype) for name, dtype in schema.items()]
    )


def _migrate_fold_errors(outcome: BaselineOutcome) -> BaselineOutcome:
    """Convert the equal-subject fold errors of a 0.1 result from arithmetic to geometric means."""
    for name in ("afe", "aafe"):
        outcome = _recompute_estimates(outcome, name, "subject", pl.col(name).log().mean().exp())
    return outcome


def _migrate_within_subject_metrics(outcome: BaselineOutcome) -> BaselineOutcome:
    """Convert the pooled wobble and divergence of a result before 0.3 to means over subjects."""
    if outcome.subjects.is_empty():
        return outcome
    for name in ("wobble", "divergence"):
        record_counts = pl.col(f"{name}_n").filter(pl.col(name).is_not_null())
        mean = ((pl.col(name) * pl.col(f"{name}_n")).sum() / record_counts.sum()).fill_nan(None)
        # The subject table does not hold the case weights of these records.
        overall = pl.lit(None, pl.Float64) if outcome.settings.get("weight") else mean
        outcome = _recompute_estimates(outcome, name, "record", overall)
    return outcome


def _recompute_estimates(
    outcome: BaselineOutcome, metric: str, weighting: str, overall: pl.Expr
) -> BaselineOutcome:
    """Return `outcome` with the estimates of `metric` under `weighting` replaced.

    The overall value becomes the aggregation `overall` of the subject table. The values of ranges
    and strata, and all intervals, cannot be recomputed and become null.
    """
    if metric not in outcome.metrics:
        return outcome
    by_model = dict(outcome.subjects.group_by("model").agg(overall).rows())
    value = pl.col("model").replace_strict(by_model, default=None, return_dtype=pl.Float64)
    is_outdated = pl.when(metric=metric, weighting=weighting)
    estimates = outcome.estimates.with_columns(
        value=is_outdated.then(pl.when(scope="overall").then(value)).otherwise("value"),
        low=is_outdated.then(None).otherwise("low"),
        high=is_outdated.then(None).otherwise("high"),
    )
    return replace(outcome, estimates=estimates)
