"""Look up one outcome's estimates, and format its numbers, units and labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import polars as pl

from prederr.formatting import NO_VALUE, format_exact, format_significant, quote_value, shorten_text
from prederr.metric_info import MetricInfo
from prederr.result import OutcomeResult, Result

SMALL_GROUP_MARKER = "†"
_WEIGHTING_LABELS = {
    "record": "record-weighted",
    "subject": "equal-subject",
    "median": "median over subjects",
}
_UNITLESS = "unitless"
CALIBRATION_METRIC_NAMES = {"slope", "intercept", "rsq", "ccc"}

# One row of `OutcomeResult.estimates`, by column name.
type EstimateRow = dict[str, Any]


class OutcomeFormatter:
    """The lookups and formats of one outcome, which tables, sentences and charts share."""

    def __init__(self, outcome: OutcomeResult, is_only_outcome: bool = True) -> None:
        self.outcome = outcome
        self.is_only_outcome = is_only_outcome
        self.options = outcome.options
        self.primary = outcome.primary
        self.ranked_models: list[str] = outcome.ranking["model"].to_list()
        self.has_multiple_models = len(self.ranked_models) > 1
        self.has_calibration = any(
            metric.name in CALIBRATION_METRIC_NAMES for metric in outcome.metrics
        )
        # Without subjects or case weights, there is no weighting to distinguish.
        self.has_weightings = outcome.has_subjects or bool(self.options.weight)
        # Empty for unitless values.
        self.units = "" if self.options.unit_label == _UNITLESS else self.options.unit_label
        self.error_units = self.units
        if self.options.scale != "linear":
            scale = self.options.scale
            self.error_units = f"{scale}({self.units})" if self.units else f"{scale} units"
        # Such as "95% CI"; empty without --confidence.
        self.interval_label = (
            f"{format_exact(self.options.confidence)}% CI" if self.options.confidence else ""
        )

    @property
    def best_model(self) -> str:
        """The model that ranks first."""
        return self.ranked_models[0]

    @property
    def weightings(self) -> list[str]:
        """The weightings of the estimates, including "median" if that is the primary one."""
        return list(dict.fromkeys([*self.outcome.weightings, self.primary.weighting]))

    @property
    def range_variable(self) -> str:
        """The value that assigns a record to a range, such as "observed value"."""
        range_by = self.options.range_by
        return "mean of observed and predicted" if range_by == "mean" else f"{range_by} value"

    @property
    def leading_metrics(self) -> list[MetricInfo]:
        """All metrics, starting with the primary metric and its signed counterpart."""
        return list(
            dict.fromkeys([self.primary.metric, self.primary.direction, *self.get_metrics()])
        )

    def get_metric(self, name: str) -> MetricInfo:
        """Return the outcome's metric called `name`."""
        return next(metric for metric in self.outcome.metrics if metric.name == name)

    def get_metrics(self, weighting: str = "record") -> list[MetricInfo]:
        """Return the outcome's metrics that are defined under `weighting`."""
        metrics = self.outcome.metrics
        if weighting == "median":
            return [metric for metric in metrics if not metric.overall_only]
        return [metric for metric in metrics if weighting == "record" or not metric.record_only]

    def get_group_metrics(self, weighting: str = "record") -> list[MetricInfo]:
        """Return the metrics under `weighting` that ranges, strata and subjects have."""
        return [metric for metric in self.get_metrics(weighting) if not metric.overall_only]

    def get_estimates(
        self, scope: str, *conditions: pl.Expr, **column_values: object
    ) -> pl.DataFrame:
        """Return the estimates of `scope` that meet `conditions` and equal `column_values`.

        `scope` is "overall", "range" or "stratum". For ranges, `level` is the display label.
        """
        rows = self.outcome.estimates.filter(*conditions, scope=scope, **column_values)
        if scope != "range":
            return rows
        return rows.with_columns(
            level=pl.Series(self.outcome.range_labels).gather(rows["group_index"])
        )

    def get_overall_estimate(
        self, model: str, metric: str, weighting: str | None = None
    ) -> EstimateRow:
        """Return `model`'s overall estimate of `metric`; `weighting` defaults to the primary."""
        return self._overall_estimates[model, weighting or self.primary.weighting, metric]

    @cached_property
    def _overall_estimates(self) -> dict[tuple[str, str, str], EstimateRow]:
        rows = self.get_estimates("overall").to_dicts()
        return {(row["model"], row["weighting"], row["metric"]): row for row in rows}

    def format_title(self, title: str) -> str:
        """Return `title` prefixed with the outcome's name, if it has one."""
        return title if self.outcome.name is None else f"{shorten_text(self.outcome.name)}: {title}"

    def format_model(self, model: str) -> str:
        """Return the shortened name of `model`, with a suffix if it is the reference model."""
        is_reference = self.has_multiple_models and model == self.outcome.reference
        return format_name(model) + (" (reference)" if is_reference else "")

    def format_weighting(self, weighting: str | None = None) -> str:
        """Return the label of `weighting` (default: the primary), naming any weight column."""
        weight_column = shorten_text(self.outcome.record_counts.column_names.weight or "", 30)
        weighting = weighting or self.primary.weighting
        label = _WEIGHTING_LABELS[weighting]
        if not weight_column:
            return label
        if weighting == "record":
            return f"{label} by {weight_column}"
        return f"{label}, weighted by {weight_column} within subjects"

    def append_weighting(self, caption: str, weighting: str | None = None) -> str:
        """Return `caption` followed by `weighting` (default: the primary), if there is a choice."""
        return f"{caption}, {self.format_weighting(weighting)}" if self.has_weightings else caption

    def format_metric_name(self, metric: MetricInfo) -> str:
        """Return the name of `metric` within a sentence, such as "bias" or "RMSE"."""
        if metric.is_proportion:
            return f"percentage of {self._insert_tolerance_unit(metric.title, metric)}"
        first_word = metric.label.split()[0]
        # Abbreviations and proper names keep their capital.
        is_common_noun = first_word.istitle() and first_word.lower() in (
            metric.name,
            *metric.title.split(),
        )
        return metric.label[0].lower() + metric.label[1:] if is_common_noun else metric.label

    def format_estimate_name(self, metric: MetricInfo, weighting: str | None = None) -> str:
        """Return `metric` with `weighting` (default: the primary), as in "record-weighted RMSE"."""
        name = self.format_metric_name(metric)
        weighting = weighting or self.primary.weighting
        if not self.has_weightings or (metric.overall_only and not self.options.weight):
            return name
        if weighting == "median":
            return f"median per-subject {name}"
        if weighting == "subject" and metric.is_order_statistic:
            return f"mean per-subject {name}"
        if self.options.weight:
            return f"{name} ({self.format_weighting(weighting)})"
        return f"{self.format_weighting(weighting)} {name}"

    def format_unit(self, metric: MetricInfo) -> str:
        """Return the display unit of `metric`, such as "mg/L" or "%"; empty if it has none."""
        column_names = self.outcome.record_counts.column_names
        time_unit = f"unit of {quote_value(column_names.time)}"
        if column_names.time_is_duration:
            time_unit = "hour"
        if column_names.time_is_datetime:
            time_unit = "day"
        scale = self.options.scale
        return {
            "error": self.error_units,
            "value": self.units,
            "percent": "%",
            "percent_rate": f"% per {time_unit}",
            "fold": "fold",
            "none": "" if scale == "linear" else f"{scale} scale",
        }[metric.unit]

    def format_value_unit(self, metric: MetricInfo) -> str:
        """Return the unit that follows a value of `metric`; empty for a pure number."""
        return "" if metric.unit == "none" else self.format_unit(metric)

    def format_difference_unit(self, metric: MetricInfo) -> str:
        """Return the unit of a difference between two values of `metric`."""
        unit = self.format_value_unit(metric)
        return {"percent": "percentage points", "fold": ""}.get(metric.unit, unit)

    def format_label(self, metric: MetricInfo) -> str:
        """Return the label of `metric`, adding units to an absolute tolerance: "Within 15 mg/L"."""
        return self._insert_tolerance_unit(metric.label, metric)

    def _insert_tolerance_unit(self, text: str, metric: MetricInfo) -> str:
        absolute_tolerance = metric.tolerance_limits.absolute if metric.tolerance_limits else None
        if absolute_tolerance is None or not self.units:
            return text
        number = format_exact(absolute_tolerance)
        return text.replace(number, f"{number} {self.units}", 1)

    def format_heading(self, metric: MetricInfo) -> str:
        """Return the label of `metric` with its unit, such as "MAE (mg/L)"."""
        return append_unit(self.format_label(metric), self.format_unit(metric))

    def format_number(self, value: float | None) -> str:
        """Return `value` rounded to --digits significant digits; a dash for None."""
        return format_significant(value, self.options.digits)

    def format_quantity(self, value: float | None, metric: MetricInfo) -> str:
        """Return `value` with the unit of `metric`, such as "2.50 mg/L" or "1.34-fold"."""
        number = self.format_number(value)
        return number if value is None else attach_unit(number, self.format_value_unit(metric))

    def format_limits(self, row: EstimateRow, digits: int | None = None) -> tuple[str, str] | None:
        """Return the confidence limits of `row` to `digits` (default: --digits), if it has any."""
        if row.get("low") is None or row.get("high") is None:
            return None
        digits = digits or self.options.digits
        return format_significant(row["low"], digits), format_significant(row["high"], digits)

    def format_interval(self, row: EstimateRow, digits: int | None = None) -> str:
        """Return the interval of `row` to `digits`, such as "95% CI 2.06 to 3.46"; or ""."""
        limits = self.format_limits(row, digits)
        return f"{self.interval_label} {' to '.join(limits)}" if limits else ""


def create_formatters(result: Result) -> list[OutcomeFormatter]:
    """Return a formatter for each outcome of `result`."""
    is_only_outcome = len(result.outcomes) == 1
    return [OutcomeFormatter(outcome, is_only_outcome) for outcome in result.outcomes]


def append_unit(label: str, unit: str) -> str:
    """Return the heading `label` with any `unit` in parentheses, such as "MAE (mg/L)"."""
    return f"{label} ({unit})" if unit else label


def attach_unit(number: str, unit: str) -> str:
    """Return the text `number` followed by any `unit`: "2.50 mg/L", "12%" or "1.34-fold"."""
    if unit == "fold":
        return f"{number}-fold"
    return number + unit if not unit or unit.startswith("%") else f"{number} {unit}"


def format_name(name: str | None) -> str:
    """Return `name` shortened for display, or a placeholder if it is missing."""
    return NO_VALUE if name is None else shorten_text(name)


def make_model_index(models: Sequence[str]) -> pl.Expr:
    """Return an expression for the index of each row's model in `models`."""
    return pl.col("model").replace_strict(list(models), range(len(models)), return_dtype=pl.Int64)


def sort_failed_first(formatters: Sequence[OutcomeFormatter]) -> list[OutcomeFormatter]:
    """Return `formatters` with the outcomes that failed a gate first, otherwise in order."""
    return sorted(formatters, key=lambda formatter: formatter.outcome.passed)
