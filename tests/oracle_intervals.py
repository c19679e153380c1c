"""Brute-force reference for the confidence limits of docs/methods.md. It imports no prederr."""

import math
from functools import cache

import oracle
from oracle import (
    PROPORTIONS,
    compute_metric,
    compute_quantile,
    group_by_subject,
    select_defined,
)
from scipy import optimize, stats

POOLED_MEDIANS = [name for name in oracle.MEDIANS if name not in oracle.WITHIN_SUBJECT]
LINEAR = (float, float)
LOG = (math.log, math.exp)
# Each transform to a scale on which larger means worse, and its inverse.
SCALES = {
    **dict.fromkeys(["mae", "rmse", "sd", "iqr", "mdae", "mape", "rrmse", "mdape", "wobble"], LOG),
    **dict.fromkeys(["smape", "nrmse", "wape", "afe", "width", "mase", "rmsse"], LOG),
    "aafe": (lambda x: math.log(math.log(x)), lambda x: math.exp(math.exp(x))),
    **dict.fromkeys(["r2", "kge"], (lambda x: math.log(1 - x), lambda x: 1 - math.exp(x))),
    "ccc": (lambda x: -math.atanh(x), lambda x: math.tanh(-x)),
    "rsq": (lambda x: -math.atanh(math.sqrt(x)), lambda x: max(math.tanh(-x), 0) ** 2),
}
ROOT_MEAN_SQUARES = ["rmse", "sd", "rrmse", "nrmse", "rmsse"]
MAGNITUDES = ["mae", "mdae", "iqr", "mape", "mdape", "wobble", "smape", "wape", "aafe", "width"]
MAGNITUDES += ["mase"]
REGRESSION_METRICS = ["slope", "intercept"]
# k down and up, on the metric's scale.
SKEWS = {
    "record": {
        **dict.fromkeys(MAGNITUDES, (0, 1)),
        **dict.fromkeys(ROOT_MEAN_SQUARES, (0, 3)),
        **dict.fromkeys(REGRESSION_METRICS, (1, 1)),
        **dict.fromkeys(["rsq", "ccc", "kge"], (2, 1)),
        "r2": (1, 3),
        "loa_lower": (4, 0),
        "loa_upper": (0, 4),
    },
    "subject": {
        **dict.fromkeys(MAGNITUDES + ROOT_MEAN_SQUARES, (0, 1)),
        **dict.fromkeys(REGRESSION_METRICS, (1, 1)),
        "rsq": (0, 4),
        **dict.fromkeys(["ccc", "kge"], (0, 2)),
    },
}
PAIRED_SKEWS = dict.fromkeys([*ROOT_MEAN_SQUARES, "loa_lower", "loa_upper"], 1) | dict.fromkeys(
    REGRESSION_METRICS, 2
)


def compute_midpoint_offset(row):
    """Return the observation minus its prediction interval's midpoint, in interval widths."""
    return (row.observed - row.low) / (row.high - row.low) - 0.5


def compute_absolute_log_ratio(row):
    return abs(math.log10(row.ratio)) if row.ratio else None


# The continuous quantity that each proportion's predicate thresholds.
LATENT_QUANTITIES = {
    "within_3": lambda row: row.absolute_difference,
    "within_20pct": lambda row: None if row.percent_error is None else abs(row.percent_error),
    "within_3_or_20pct": lambda row: row.absolute_difference / max(3, row.denominator / 5),
    **dict.fromkeys(["within_2x", "within_guest", "within_guest_1.25"], compute_absolute_log_ratio),
    "coverage": lambda row: abs(compute_midpoint_offset(row)),
    "below": compute_midpoint_offset,
    "above": compute_midpoint_offset,
}


def compute_subject_weights(name, records, weighting):
    """Return the weight of each subject that the metric `name` uses under `weighting`."""
    if weighting == "subject":
        return dict.fromkeys(oracle.compute_subject_values(name, records), 1)
    groups = group_by_subject(select_defined(name, records))
    subjects = (
        oracle.compute_subject_values(name, records) if name in oracle.WITHIN_SUBJECT else groups
    )
    return {subject: float(sum(row.weight for row in groups[subject])) for subject in subjects}


def delete_subject(records, subject):
    return [record for record in records if record.subject != subject]


def compute_standard_error(estimates):
    s = len(estimates)
    centre = sum(estimates) / s
    return math.sqrt((s - 1) / s * sum((x - centre) ** 2 for x in estimates))


@cache
def _compute_critical_values(level, degrees_of_freedom):
    return stats.t.ppf(0.5 + level / 200, degrees_of_freedom), stats.norm.ppf(0.5 + level / 200)


def compute_multiplier(weights, level, k=0):
    """Return the t multiplier for the subject `weights`, widened for skewness `k`."""
    effective_count = sum(weights.values()) ** 2 / sum(w * w for w in weights.values())
    t, z = _compute_critical_values(level, max(1, round(effective_count) - 1))
    return t + k * (2 * z * z + 1) / (6 * math.sqrt(effective_count))


def compute_woodruff(name, records, proportion, level):
    """Return the limits and linearized leave-one-out values of the `proportion` quantile."""
    rows = select_defined(name, records)
    values = [float(v) for v in oracle.MEDIANS.get(name, oracle.MEDIANS["mde"])(rows)]
    estimate = compute_quantile(values, proportion)

    def compute_proportion_below(subject):
        kept = [v for row, v in zip(rows, values, strict=True) if row.subject != subject]
        return sum((v < estimate) + (v == estimate) / 2 for v in kept) / len(kept)

    weights = compute_subject_weights(name, records, "record")
    standard_error = compute_standard_error(
        [compute_proportion_below(subject) for subject in weights]
    )
    down, up = SKEWS["record"].get(name, (0, 0))
    low_probability = max(proportion - compute_multiplier(weights, level, down) * standard_error, 0)
    high_probability = min(proportion + compute_multiplier(weights, level, up) * standard_error, 1)
    low, high = (
        compute_quantile(values, low_probability),
        compute_quantile(values, high_probability),
    )
    slope = (high - low) / (high_probability - low_probability) if standard_error else 0
    return (low, high), {
        s: estimate - slope * (compute_proportion_below(s) - compute_proportion_below(None))
        for s in weights
    }


def compute_leave_one_out(name, records, weighting, level):
    """Return, for each subject, the metric `name` computed without that subject."""
    if weighting == "record" and name in POOLED_MEDIANS:
        return compute_woodruff(name, records, 0.5, level)[1]
    if weighting == "record" and name == "iqr":
        lower, upper = (
            compute_woodruff(name, records, proportion, level)[1] for proportion in (0.25, 0.75)
        )
        return {subject: upper[subject] - lower[subject] for subject in upper}
    subjects = compute_subject_weights(name, records, weighting)
    return {
        subject: compute_metric(name, delete_subject(records, subject), weighting)
        for subject in subjects
    }


def compute_effective_record_count(name, records, weighting):
    """Return (Σ aᵢ)² / Σᵢⱼ aᵢ aⱼ corr(i, j), for record weights a."""
    groups = group_by_subject(select_defined(name, records)).values()
    latent_values = [
        [float(x) for row in group if (x := LATENT_QUANTITIES[name](row)) is not None]
        for group in groups
    ]
    components = oracle.compute_variance_components([group for group in latent_values if group])
    rho = components[0] / sum(components) if components and sum(components) else 0
    total = variance = 0
    for group in groups:
        scale = sum(row.weight for row in group) if weighting == "subject" else 1
        a = [float(row.weight / scale) for row in group]
        total += sum(a)
        variance += sum(
            a_i * a_j * (1 if i == j else rho**2)
            for i, a_i in enumerate(a)
            for j, a_j in enumerate(a)
        )
    return total**2 / variance


def solve_wilson_limit(proportion, n, z, end):
    """Return the p between `proportion` and `end` that is `z` standard errors from `proportion`."""
    if abs(proportion - end) < 1e-12:
        return end
    start = proportion + (end - proportion) * 1e-12
    return optimize.brentq(
        lambda p: abs(proportion - p) - z * math.sqrt(p * (1 - p) / n), start, end, xtol=1e-14
    )


def compute_proportion_limits(name, records, weighting, level):
    p = compute_metric(name, records, weighting) / 100
    weights = compute_subject_weights(name, records, weighting)
    standard_error = (
        compute_standard_error(
            list(compute_leave_one_out(name, records, weighting, level).values())
        )
        / 100
    )
    n = compute_effective_record_count(name, records, weighting)
    k = 3
    if 0 < p < 1:
        n = min(n, p * (1 - p) / standard_error**2) if standard_error else n
        k = min(3, abs(2 * p - 1) / math.sqrt(p * (1 - p)))
    low = solve_wilson_limit(p, n, compute_multiplier(weights, level, k if p > 0.5 else 0), 0)
    high = solve_wilson_limit(p, n, compute_multiplier(weights, level, k if p < 0.5 else 0), 1)
    return 100 * low, 100 * high


def lacks_median_interval(name, records, weighting, level):
    """Return whether `name` is a pooled quantile of too few subjects for an interval at `level`."""
    if weighting != "record" or name not in (*POOLED_MEDIANS, "iqr"):
        return False
    return 2 * 0.5 ** len(compute_subject_weights(name, records, weighting)) > 1 - level / 100


def compute_median_limits(values, level):
    """Return the narrowest symmetric pair of sorted `values` that covers the median at `level`."""
    ordered, count = sorted(values), len(values)
    limits = None, None
    for index in range(count // 2):
        miss_count = 2 * sum(math.comb(count, below) for below in range(index + 1))
        if 100 * miss_count <= (100 - level) * 2**count:
            limits = ordered[index], ordered[-1 - index]
    return limits


def compute_paired_median_limits(left_values, right_values, level):
    """Return the limits of the difference of two medians, given values paired by position."""
    count = len(left_values)
    weights = dict.fromkeys(range(count), 1)
    half_width = min(compute_multiplier(weights, level) * 0.5 / math.sqrt(count - 1), 0.5)

    def list_influences(values):
        """Return the influence of each of the distinct `values` under both linearizations."""
        median, (low, high) = oracle.compute_median(values), compute_median_limits(values, level)
        width = compute_quantile(values, 0.5 + half_width) - compute_quantile(
            values, 0.5 - half_width
        )
        central_count = sum(low < value <= high for value in values)
        return (
            [((v > median) - (v < median)) / 2 * width / (2 * half_width) for v in values],
            [min(max(v, low), high) * count / central_count for v in values],
        )

    standard_error = max(
        stats.sem([a - b for a, b in zip(left, right, strict=True)])
        for left, right in zip(*map(list_influences, (left_values, right_values)), strict=True)
    )
    margin = compute_multiplier(weights, level, k=1) * standard_error
    difference = oracle.compute_median(left_values) - oracle.compute_median(right_values)
    return difference - margin, difference + margin


def is_mostly_sparse(name, records):
    """Return whether most subjects with a value of `name` have fewer than 4 records."""
    groups = group_by_subject(records)
    counts = [len(groups[subject]) for subject in oracle.compute_subject_values(name, records)]
    return sum(count < 4 for count in counts) > len(counts) / 2


def compute_limits(name, records, weighting, level):
    """Return the confidence limits of the metric `name` at `level` percent."""
    if lacks_median_interval(name, records, weighting, level):
        return None, None
    if name in PROPORTIONS:
        return compute_proportion_limits(name, records, weighting, level)
    if name in POOLED_MEDIANS and weighting == "record":
        return compute_woodruff(name, records, 0.5, level)[0]
    transform, inverse = SCALES.get(name, LINEAR)
    weights = compute_subject_weights(name, records, weighting)
    leave_one_out = list(compute_leave_one_out(name, records, weighting, level).values())
    if SCALES.get(name) == LOG and min(leave_one_out) <= 0:
        estimate = compute_metric(name, records, weighting)
        standard_error = compute_standard_error(leave_one_out) / estimate
    else:
        standard_error = compute_standard_error([transform(x) for x in leave_one_out])
    down, up = (compute_multiplier(weights, level, k) for k in SKEWS[weighting].get(name, (0, 0)))
    centre = transform(compute_metric(name, records, weighting))
    return tuple(
        sorted([inverse(centre - down * standard_error), inverse(centre + up * standard_error)])
    )


def compute_paired_limits(name, records, reference, weighting, level):
    """Return the limits of the metric on `records` minus that on `reference`, paired by subject."""
    if lacks_median_interval(name, records, weighting, level):
        return None, None
    if (name, weighting) == ("rsq", "subject") and is_mostly_sparse(name, records):
        return None, None
    difference = compute_metric(name, records, weighting) - compute_metric(
        name, reference, weighting
    )
    left, right = (
        compute_leave_one_out(name, model_records, weighting, level)
        for model_records in (records, reference)
    )
    standard_error = compute_standard_error([left[subject] - right[subject] for subject in left])
    weights = compute_subject_weights(name, records, weighting)
    k = PAIRED_SKEWS.get(name, 0) if weighting == "record" else 0
    down = standard_error * compute_multiplier(weights, level, k if difference < 0 else 0)
    up = standard_error * compute_multiplier(weights, level, k if difference > 0 else 0)
    if name not in PROPORTIONS:
        return difference - down, difference + up
    n = min(
        compute_effective_record_count(name, model_records, weighting)
        for model_records in (records, reference)
    )
    margin = max(up, 100 * solve_wilson_limit(0, n, compute_multiplier(weights, level), 1))
    return max(difference - margin, -100), min(difference + margin, 100)
