"""Reference implementations of the metrics, in exact rational arithmetic where possible.

This module imports nothing from prederr. `oracle_intervals` has the confidence limits.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

RECORD_ONLY = ("r2", "loa_lower", "loa_upper")
UNWEIGHTED_ONLY = ("sd", "mde", "mdae", "iqr", "mdpe", "mdape", "wobble", "loa_lower", "loa_upper")
# Their record-weighted value is a weighted mean of the subjects' values.
WITHIN_SUBJECT = ("wobble", "divergence")
MEANS = ("mean_observed", "mean_predicted")


@dataclass(frozen=True)
class Record:
    """One record with one model's prediction, and the options that define its errors."""

    subject: str
    observed: float
    predicted: float
    weight: float = 1
    time: float = 0
    low: float = 0
    high: float = 0
    # The subject's past observations, in time order.
    history: tuple = ()
    scale: str = "linear"
    sign: str = "observed-minus-predicted"
    relative_to: str = "observed"
    season: int = 1


class ExactRecord:
    """A record's values as exact decimal fractions, and the errors derived from them."""

    def __init__(self, record):
        for name in ("observed", "predicted", "weight", "time", "low", "high"):
            setattr(self, name, Fraction(str(getattr(record, name))))
        self.subject = record.subject
        sign = 1 if record.sign == "observed-minus-predicted" else -1
        to_scale = {"linear": Fraction, "ln": math.log, "log10": math.log10}[record.scale]
        self.scaled_observed = Fraction(to_scale(self.observed))
        self.scaled_predicted = Fraction(to_scale(self.predicted))
        self.error = sign * (self.scaled_observed - self.scaled_predicted)
        history = [Fraction(to_scale(Fraction(str(value)))) for value in record.history]
        self.naive_errors = [
            history[index] - history[index - record.season]
            for index in range(record.season, len(history))
        ]
        self.absolute_difference = abs(self.observed - self.predicted)
        self.linear_error = sign * (self.observed - self.predicted)
        self.mean = (self.observed + self.predicted) / 2
        self.denominator = abs(getattr(self, record.relative_to))
        self.percent_error = (
            100 * sign * (self.observed - self.predicted) / self.denominator
            if self.denominator
            else None
        )
        self.ratio = self.predicted / self.observed if self.observed * self.predicted > 0 else None


to_exact = cache(ExactRecord)


def group_by_subject(records):
    """Return the list of `records` of each subject."""
    groups = {}
    for record in records:
        groups.setdefault(record.subject, []).append(record)
    return groups


def compute_mean(rows, get_value):
    """Return the weighted mean of `get_value(row)` over `rows`."""
    return sum(row.weight * get_value(row) for row in rows) / sum(row.weight for row in rows)


def compute_covariance(rows, get_x, get_y):
    means = compute_mean(rows, get_x), compute_mean(rows, get_y)
    return compute_mean(rows, lambda row: (get_x(row) - means[0]) * (get_y(row) - means[1]))


def compute_variance(rows, get_value):
    return compute_covariance(rows, get_value, get_value)


def compute_quantile(values, probability):
    """Return the linearly interpolated quantile of `values` at `probability`."""
    ordered = sorted(values)
    index, fraction = divmod(probability * (len(ordered) - 1), 1)
    below = ordered[int(index)]
    return below + fraction * (ordered[int(index) + 1] - below) if fraction else below


def compute_median(values):
    return compute_quantile(values, Fraction(1, 2))


def compute_variance_components(groups):
    """Return the between- and within-group variances by one-way ANOVA; None if not estimable."""
    values = [value for group in groups for value in group]
    n, s = len(values), len(groups)
    if s < 2 or s == n:
        return None
    means = [sum(group) / len(group) for group in groups]
    between = sum(len(g) * (m - sum(values) / n) ** 2 for g, m in zip(groups, means, strict=True))
    within = sum((v - m) ** 2 for g, m in zip(groups, means, strict=True) for v in g) / (n - s)
    adjusted_count = Fraction(n * n - sum(len(g) ** 2 for g in groups), (s - 1) * n)
    return max((between / (s - 1) - within) / adjusted_count, 0), within


def get_scaled_predicted(row):
    return row.scaled_predicted


def get_scaled_observed(row):
    return row.scaled_observed


def compute_bias(rows):
    return compute_mean(rows, lambda row: row.error)


def compute_sd(rows):
    return math.sqrt(compute_variance(rows, lambda row: row.error) * len(rows) / (len(rows) - 1))


def compute_agreement_sd(rows):
    """Return the SD of the errors for limits of agreement, allowing for repeated records."""
    components = compute_variance_components(
        [[row.error for row in group] for group in group_by_subject(rows).values()]
    )
    return math.sqrt(sum(components)) if components else compute_sd(rows)


def compute_slope(rows):
    return compute_covariance(rows, get_scaled_predicted, get_scaled_observed) / compute_variance(
        rows, get_scaled_predicted
    )


def compute_ccc(rows):
    squared_bias = (
        compute_mean(rows, get_scaled_predicted) - compute_mean(rows, get_scaled_observed)
    ) ** 2
    return (
        2
        * compute_covariance(rows, get_scaled_predicted, get_scaled_observed)
        / (
            compute_variance(rows, get_scaled_predicted)
            + compute_variance(rows, get_scaled_observed)
            + squared_bias
        )
    )


def compute_kge(rows):
    observed_variance = compute_variance(rows, get_scaled_observed)
    predicted_variance = compute_variance(rows, get_scaled_predicted)
    covariance = compute_covariance(rows, get_scaled_predicted, get_scaled_observed)
    correlation = covariance / math.sqrt(observed_variance * predicted_variance)
    sd_ratio = math.sqrt(predicted_variance / observed_variance)
    mean_ratio = compute_mean(rows, get_scaled_predicted) / compute_mean(rows, get_scaled_observed)
    return 1 - math.dist((correlation, sd_ratio, mean_ratio), (1, 1, 1))


def compute_scaled_error(row, power):
    """Return |error| ** `power` of `row`, divided by the same mean for its naive errors."""
    scale = sum(abs(error) ** power for error in row.naive_errors) / len(row.naive_errors)
    return abs(row.error) ** power / scale


def compute_wobble_distances(rows):
    median = compute_median(row.percent_error for row in rows)
    return [abs(row.percent_error - median) for row in rows]


def is_within_fold(row, fold):
    return row.absolute_difference == 0 or (row.ratio is not None and 1 / fold <= row.ratio <= fold)


def is_within_guest_limits(row, delta):
    if row.observed <= 0:
        return False
    ratio = max(row.observed, 1 / row.observed)
    return is_within_fold(row, (delta + 2 * (ratio - 1)) / ratio)


PROPORTIONS = {
    "within_3": lambda row: row.absolute_difference <= 3,
    "within_20pct": lambda row: row.absolute_difference <= row.denominator / 5,
    "within_3_or_20pct": lambda row: row.absolute_difference <= max(3, row.denominator / 5),
    "within_2x": lambda row: is_within_fold(row, Fraction(2)),
    "within_guest": lambda row: is_within_guest_limits(row, 1),
    "within_guest_1.25": lambda row: is_within_guest_limits(row, Fraction(5, 4)),
    "coverage": lambda row: row.low <= row.observed <= row.high,
    "below": lambda row: row.observed < row.low,
    "above": lambda row: row.observed > row.high,
}
# For each median metric, a function that returns the values whose median it is.
MEDIANS = {
    "mde": lambda rows: [row.error for row in rows],
    "mdae": lambda rows: [abs(row.error) for row in rows],
    "mdpe": lambda rows: [row.percent_error for row in rows],
    "mdape": lambda rows: [abs(row.percent_error) for row in rows],
    "wobble": compute_wobble_distances,
}
DEFINITIONS = {
    "bias": compute_bias,
    "mae": lambda rows: compute_mean(rows, lambda row: abs(row.error)),
    "rmse": lambda rows: math.sqrt(compute_mean(rows, lambda row: row.error**2)),
    "sd": compute_sd,
    "iqr": lambda rows: (
        compute_quantile([row.error for row in rows], Fraction(3, 4))
        - compute_quantile([row.error for row in rows], Fraction(1, 4))
    ),
    "loa_lower": lambda rows: compute_bias(rows) - 1.96 * compute_agreement_sd(rows),
    "loa_upper": lambda rows: compute_bias(rows) + 1.96 * compute_agreement_sd(rows),
    "mpe": lambda rows: compute_mean(rows, lambda row: row.percent_error),
    "mape": lambda rows: compute_mean(rows, lambda row: abs(row.percent_error)),
    "rrmse": lambda rows: math.sqrt(compute_mean(rows, lambda row: row.percent_error**2)),
    "divergence": lambda rows: (
        compute_covariance(rows, lambda row: abs(row.percent_error), lambda row: row.time)
        / compute_variance(rows, lambda row: row.time)
    ),
    "smape": lambda rows: compute_mean(
        rows, lambda row: 200 * row.absolute_difference / (abs(row.observed) + abs(row.predicted))
    ),
    "nrmse": lambda rows: (
        100
        * math.sqrt(
            compute_mean(rows, lambda row: row.absolute_difference**2)
            / compute_mean(rows, lambda row: row.observed) ** 2
        )
    ),
    "wape": lambda rows: (
        100
        * compute_mean(rows, lambda row: row.absolute_difference)
        / compute_mean(rows, lambda row: abs(row.observed))
    ),
    "pbias": lambda rows: (
        100
        * compute_mean(rows, lambda row: row.linear_error)
        / compute_mean(rows, lambda row: row.observed)
    ),
    "afe": lambda rows: 10 ** compute_mean(rows, lambda row: math.log10(row.ratio)),
    "aafe": lambda rows: 10 ** compute_mean(rows, lambda row: abs(math.log10(row.ratio))),
    "mase": lambda rows: compute_mean(rows, lambda row: compute_scaled_error(row, 1)),
    "rmsse": lambda rows: math.sqrt(compute_mean(rows, lambda row: compute_scaled_error(row, 2))),
    "r2": lambda rows: (
        1
        - compute_mean(rows, lambda row: row.error**2) / compute_variance(rows, get_scaled_observed)
    ),
    "slope": compute_slope,
    "intercept": lambda rows: (
        compute_mean(rows, get_scaled_observed)
        - compute_slope(rows) * compute_mean(rows, get_scaled_predicted)
    ),
    "rsq": lambda rows: (
        compute_covariance(rows, get_scaled_predicted, get_scaled_observed) ** 2
        / compute_variance(rows, get_scaled_predicted)
        / compute_variance(rows, get_scaled_observed)
    ),
    "ccc": compute_ccc,
    "kge": compute_kge,
    "width": lambda rows: compute_mean(rows, lambda row: row.high - row.low),
    "mean_observed": lambda rows: compute_mean(rows, lambda row: row.observed),
    "mean_predicted": lambda rows: compute_mean(rows, lambda row: row.predicted),
    **{
        name: lambda rows, get_values=get_values: compute_median(get_values(rows))
        for name, get_values in MEDIANS.items()
    },
    **{
        name: lambda rows, predicate=predicate: 100 * compute_mean(rows, predicate)
        for name, predicate in PROPORTIONS.items()
    },
}
NAMES = [name for name in DEFINITIONS if name not in MEANS]


def select_defined(name, records):
    """Return, as `ExactRecord`s, the `records` for which the metric `name` is defined."""
    rows = [to_exact(record) for record in records]
    if name in ("mpe", "mape", "rrmse", "mdpe", "mdape", "wobble", "divergence"):
        return [row for row in rows if row.percent_error is not None]
    if name in ("afe", "aafe"):
        return [row for row in rows if row.ratio is not None]
    if name in ("mase", "rmsse"):
        return [row for row in rows if any(row.naive_errors)]
    if name == "smape":
        return [row for row in rows if row.observed or row.predicted]
    return rows


@cache
def _compute_pooled(name, records):
    rows = select_defined(name, records)
    try:
        return float(DEFINITIONS[name](rows)) if rows else None
    except ZeroDivisionError:
        return None


def compute_subject_values(name, records):
    """Return the value of the metric `name` for each subject for which it is defined."""
    subject_values = {
        s: _compute_pooled(name, tuple(group)) for s, group in group_by_subject(records).items()
    }
    return {subject: value for subject, value in subject_values.items() if value is not None}


def compute_metric(name, records, weighting="record"):
    """Return the metric `name` of `records` under `weighting`; None if it is undefined."""
    if weighting == "record" and name not in WITHIN_SUBJECT:
        return _compute_pooled(name, tuple(records))
    values_by_subject = compute_subject_values(name, records)
    subject_values = list(values_by_subject.values())
    if not subject_values or (weighting == "subject" and name in RECORD_ONLY):
        return None
    if weighting == "median":
        return compute_median(subject_values)
    if weighting == "record":
        rows = [row for row in select_defined(name, records) if row.subject in values_by_subject]
        return float(compute_mean(rows, lambda row: values_by_subject[row.subject]))
    if name in ("afe", "aafe"):
        return math.prod(subject_values) ** (1 / len(subject_values))
    return math.fsum(subject_values) / len(subject_values)
