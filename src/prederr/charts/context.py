"""The state that the charts of one outcome share: axes, model styles, headings and file names."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from prederr.arrays import FloatArray
from prederr.chart_data import ERROR_COLUMNS
from prederr.charts.axes import Axis
from prederr.charts.figure import CIRCLE_MARKER, MODEL_COLORS, MODEL_MARKERS, Figure, Panel
from prederr.charts.text_layout import wrap_headings
from prederr.formatting import format_count, join_sentences, join_with_and, shorten_text
from prederr.metric_info import MetricInfo, SignConvention
from prederr.report.formatter import OutcomeFormatter, append_unit, format_name
from prederr.result import Result

_MODEL_DASHES = (None, "16 8", "4 7", "20 7 4 7")


class SeriesStyle(NamedTuple):
    """The appearance of one model, which is the same in every chart of a run."""

    color: str
    marker: str
    dash: str | None


_DEFAULT_SERIES_STYLE = SeriesStyle("#8a939e", CIRCLE_MARKER, None)


def assign_model_styles(result: Result) -> dict[str, SeriesStyle]:
    """Return a distinct style for each model of `result`, in input order.

    If there are more models than colors, only detailed models get one.
    """
    models = dict.fromkeys(model for outcome in result.outcomes for model in outcome.models)
    if len(models) > len(MODEL_COLORS):
        models = dict.fromkeys(
            model for outcome in result.outcomes for model in outcome.detailed_models
        )
    return {
        model: SeriesStyle(
            MODEL_COLORS[index], MODEL_MARKERS[index], _MODEL_DASHES[index % len(_MODEL_DASHES)]
        )
        for index, model in enumerate(list(models)[: len(MODEL_COLORS)])
    }


def format_grouping(by: str | None) -> str:
    """Return the label of the stratum column `by`, or "range" if it is None."""
    return "range" if by is None else format_name(by)


class ChartContext:
    """The chart data of one outcome, and the helpers that label its charts consistently."""

    def __init__(
        self, formatter: OutcomeFormatter, model_styles: Mapping[str, SeriesStyle], name_prefix: str
    ) -> None:
        """Wrap the outcome of `formatter`. `name_prefix` starts the name of each figure."""
        outcome = formatter.outcome
        assert outcome.chart_data
        self.formatter = formatter
        self.outcome = outcome
        self.options = outcome.options
        self.data = outcome.chart_data
        self.detailed_models = outcome.detailed_models
        # The models of a panel that distinguishes them only by their style.
        self.overlaid_models = self.detailed_models[: len(MODEL_COLORS)]
        # The error column on the basis of the primary metric.
        self.error_column = ERROR_COLUMNS[outcome.primary.metric.basis]
        self._sign_convention = SignConvention.from_options(outcome.options)
        self._model_styles = model_styles
        self._name_prefix = name_prefix

    def get_model_style(self, model: str) -> SeriesStyle:
        """Return the style assigned to `model`, or a gray default if it has none."""
        return self._model_styles.get(model, _DEFAULT_SERIES_STYLE)

    def make_figure(
        self,
        name: str,
        title: str,
        panels: Sequence[Panel],
        *sentences: object,
        caveats: Sequence[object] = (),
    ) -> Figure:
        """Return a figure of `panels`, with the outcome added to its `name` and `title`.

        The caption joins the non-empty strings among `sentences` and `caveats`. The `caveats`
        describe omitted or reduced data, and are also the footnote of an SVG file.
        """
        return Figure(
            name=self._name_prefix + name,
            title=self.formatter.format_title(title),
            caption=join_sentences(*sentences, *caveats),
            panels=panels,
            footnote=join_sentences(*caveats),
        )

    def make_axis(self, column: str) -> Axis:
        """Return the axis for `column` of the chart data, with the limits that all models share."""
        column_names = self.outcome.record_counts.column_names
        is_datetime = column == "time" and column_names.time_is_datetime
        return Axis(self.data.axis_ranges[column], self.format_axis_title(column), is_datetime)

    def format_axis_title(self, column: str) -> str:
        """Return the axis title, with units, for `column` of the chart data."""
        units = shorten_text(self.formatter.units, 30)
        error_formula = self._sign_convention.formula.capitalize()
        relative_to = self.options.relative_to
        denominator = "their mean" if relative_to == "mean" else relative_to
        return {
            "observed": append_unit("Observed", units),
            "predicted": append_unit("Predicted", units),
            "mean": append_unit("Mean of observed and predicted", units),
            "time": self.outcome.record_counts.column_names.time or "",
            "error": append_unit(error_formula, shorten_text(self.formatter.error_units, 30)),
            "percent_error": f"{error_formula} (% of {denominator})",
            "ratio": "Predicted / observed",
        }[column]

    def format_group_title(self, metrics: Sequence[MetricInfo], by: str | None) -> str:
        """Return the title of a figure of `metrics` by `by`, such as "RMSE and bias by site"."""
        first, *others = metrics
        names = [
            self.formatter.format_label(first),
            *map(self.formatter.format_metric_name, others),
        ]
        return f"{join_with_and(names)} by {format_grouping(by)}"

    def get_record_weighted_value(self, model: str, metric_name: str) -> float | None:
        """Return the overall record-weighted `metric_name` of `model`; None if it is undefined."""
        estimate = self.formatter.get_overall_estimate(model, metric_name, "record")
        value: float | None = estimate["value"]
        return value

    def evaluate_line(self, intercept: float, slope: float, x_values: FloatArray) -> FloatArray:
        """Return the y values at `x_values`, in --units, of a line that was fitted on --scale."""
        if self.options.scale == "linear":
            return intercept + slope * x_values
        base = 10 if self.options.scale == "log10" else np.e
        return np.asarray(np.power(base, intercept) * np.abs(x_values) ** slope)

    def format_alt_text(self, title: str, model: str) -> str:
        """Return a panel's alternative text: `title`, the record count and `model`'s metric."""
        metric = self.outcome.primary.metric
        value = self.formatter.get_overall_estimate(model, metric.name)["value"]
        value_text = self.formatter.format_quantity(value, metric)
        count_text = format_count(self.outcome.record_counts.record_count, "record")
        label = self.formatter.format_label(metric)
        summary = f"{title}, for {shorten_text(model)}: {count_text}, {label} {value_text}."
        return join_sentences(summary, self.describe_weighting(self.outcome.primary.weighting))

    def format_outcome_heading(self) -> list[str]:
        """Return the heading lines of a panel that covers all models: the outcome name, if any."""
        return wrap_headings([self.outcome.name or ""])[0]

    def format_model_headings(self) -> dict[str, list[str]]:
        """Return the panel heading lines for each detailed model. A single model is not named."""
        if not self.formatter.has_multiple_models:
            return {self.detailed_models[0]: self.format_outcome_heading()}
        titles = [
            self.formatter.format_title(self.formatter.format_model(model))
            for model in self.detailed_models
        ]
        return dict(zip(self.detailed_models, wrap_headings(titles), strict=True))

    def describe_model_subset(self, drawn_models: Sequence[str]) -> str:
        """Return a caption sentence if `drawn_models` omits some models; otherwise it is empty."""
        model_count = len(self.outcome.models)
        if len(drawn_models) == model_count:
            return ""
        return f"{len(drawn_models)} of {model_count:,} models are shown."

    def describe_weighting(self, weighting: str) -> str:
        """Return a caption sentence that names `weighting`; empty if it is the only one."""
        if weighting == "median":
            return "Estimates are medians over subjects."
        if self.formatter.has_weightings:
            return f"Weighting: {self.formatter.format_weighting(weighting)}."
        return ""

    def describe_error_direction(
        self, error_column: str, region: str = "Above the solid line"
    ) -> str:
        """Return a caption sentence on the `region` in which `error_column` exceeds zero error."""
        is_ratio = error_column == "ratio"
        direction = "too high" if is_ratio else self._sign_convention.describe_direction(1)
        return f"{region}, predictions are {direction}."
