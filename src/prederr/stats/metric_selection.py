"""Resolve the metric names in options and rules to the metrics of one outcome."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from prederr.config.options import OPTIONS, Options
from prederr.errors import PrederrError, format_flag
from prederr.formatting import quote_value, suggest_closest
from prederr.metric_info import PrimaryMetric
from prederr.stats.agreement_metrics import configure_metrics
from prederr.stats.metric import Metric
from prederr.stats.metrics import GROUP_MEANS, HISTORY_METRICS, METRICS, PREDICTION_INTERVAL_METRICS
from prederr.stats.proportions import make_tolerance_metric

DEFAULT_METRICS = ("bias", "mae", "rmse")
# Domain-specific synonyms. They are rejected with a hint, so that each formula has one name.
_SYNONYMS = {"mard": "mape", "gmfe": "aafe", "rbias": "mpe", "nse": "r2", "arms": "rmse"}
# For each basis, the signed metric that shows whether predictions are too high or too low.
_MEAN_DIRECTIONS = {"error": "bias", "percent": "mpe", "fold": "afe"}
_MEDIAN_DIRECTIONS = {"error": "mde", "percent": "mdpe"}


@dataclass(frozen=True)
class MetricSelection:
    """The metrics of one outcome, in column order."""

    metrics: Sequence[Metric]
    primary: PrimaryMetric

    @property
    def group_metrics(self) -> list[Metric]:
        """The metrics computed for each group: `metrics`, mean_observed and mean_predicted."""
        return [*self.metrics, *GROUP_MEANS]


def find_metrics(name: str) -> list[Metric]:
    """Return the metric or metric family called `name`; an empty list if there is none."""
    if name.startswith("within_"):
        tolerance_text = name.removeprefix("within_").replace("_or_", ",").replace("pct", "%")
        try:
            return [make_tolerance_metric(tolerance_text)]
        except PrederrError:
            return []
    if name.startswith("deming:"):
        # `configure_metrics` applies the parameter.
        name = "deming"
    return [metric for metric in METRICS if name in (metric.name, metric.selection_name)]


def describe_unknown_metric(name: str) -> str:
    """Return a hint on what to write instead of `name`, which does not identify one metric."""
    if name in _SYNONYMS:
        return f"Its name in prederr is {_SYNONYMS[name]}: use --metric {_SYNONYMS[name]}."
    if match := re.fullmatch(r"[pf](\d+)", name):
        return f"Its name in prederr is within_{match[1]}pct: use --within {match[1]}%."
    if family := find_metrics(name):
        return f"Name one of {', '.join(metric.name for metric in family)}."
    names = list(dict.fromkeys(metric.selection_name for metric in METRICS))
    return f"{suggest_closest(name, names)}The metrics are: {', '.join(names)}."


def select_metrics(options: Options, rule_metric_names: Sequence[str]) -> MetricSelection:
    """Return the default metrics, those that `options` request, and those in `rule_metric_names`.

    A metric keeps the parameter that --metric gives it, even if a rule or --primary names it too.
    Raise `PrederrError` if a metric is unknown or cannot be computed with `options`.
    """
    names = [*DEFAULT_METRICS, *(name for item in options.metric for name in item.split(","))]
    selected = _resolve_names(names)
    selected += map(make_tolerance_metric, options.within)
    if options.prediction_interval:
        selected += PREDICTION_INTERVAL_METRICS
    if options.history:
        selected += HISTORY_METRICS
    weighting, primary = _parse_primary(options.primary)
    directions = _MEDIAN_DIRECTIONS if primary.is_order_statistic else _MEAN_DIRECTIONS
    (direction,) = find_metrics(directions[primary.basis])
    if (weighting, primary.name) == ("median", "mdape"):
        # The summary of Varvel (1992).
        selected += _resolve_names(["mdpe", "mdape", "wobble"])
        if options.time:
            selected += find_metrics("divergence")
    selected += _resolve_names(rule_metric_names)

    metrics: dict[str, Metric] = {}
    for metric in (*selected, primary, direction):
        _validate_metric(metric, options)
        metrics.setdefault(metric.name, metric)
    metrics = configure_metrics(list(metrics.values()), options)
    return MetricSelection(
        list(metrics.values()),
        PrimaryMetric(weighting, metrics[primary.name].to_info(), direction.to_info()),
    )


def _resolve_names(names: Iterable[str]) -> list[Metric]:
    """Return the metrics of the --metric values `names`, with each family expanded."""
    return [metric for name in names for metric in _resolve_metrics(name, "metric")]


def _resolve_metrics(text: str, option: str) -> list[Metric]:
    """Return the metrics that `text` names. Raise `PrederrError` for `option` if there are none."""
    name = text.strip().lower()
    if metrics := find_metrics(name):
        return metrics
    message = f"There is no metric {quote_value(text.strip())}."
    raise PrederrError(message, describe_unknown_metric(name), option=option)


def _parse_primary(text: str) -> tuple[str, Metric]:
    """Return the weighting and the metric of the --primary value `text`."""
    weighting, name = "record", text
    if match := re.fullmatch(r"\s*(record|subject)\.(.*)", text.lower()):
        weighting, name = match.groups()
    elif match := re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text.lower()):
        weighting, name = match.groups()
        if weighting != "median" or name.strip().startswith(("record.", "subject.")):
            message = f"Models cannot be ranked by {quote_value(text)}."
            hint = "Write METRIC, subject.METRIC or 'median(METRIC)', as in 'median(mae)'."
            raise PrederrError(message, hint, option="primary")
    metric = _resolve_metrics(name, "primary")[0]
    if metric.best is None:
        message = f"Models cannot be ranked by {quote_value(name)}, which has no best value."
        hint = "Choose a metric such as rmse or mape. To test this metric, use --require."
        raise PrederrError(message, hint, option="primary")
    if metric.overall_only:
        message = f"Models cannot be ranked by {metric.name}, which has no value within groups."
        hint = "Choose a metric such as rmse or range_agreement. To test this one, use --require."
        raise PrederrError(message, hint, option="primary")
    if metric.record_only and weighting == "subject":
        message = f"{metric.label} has no equal-subject weighting."
        hint = f"Write record.{metric.name} or 'median({metric.name})'."
        raise PrederrError(message, hint, option="primary")
    return weighting, metric


def _validate_metric(metric: Metric, options: Options) -> None:
    """Raise `PrederrError` if `metric` needs an option that is not set, or rejects --weight."""
    if (option := metric.required_option) and not getattr(options, option):
        hint = f"Add {format_flag(option)} {OPTIONS[option].metavar}."
        raise PrederrError(f"The metric {metric.name} needs {format_flag(option)}.", hint)
    if options.weight and not metric.supports_weights:
        name = metric.selection_name
        message = f"The metric {name} has no standard definition with case weights."
        hint = "Omit the metric, or compute it in a separate run without --weight."
        raise PrederrError(message, hint, option="weight")
