"""The registry of named metrics. Tables, intervals, gates and the glossary derive from it.

Each family has one constructor. `proportions` has that of percentages of records, such as --within.
`calibration_metrics` and `agreement_metrics` define those two families.
"""

from functools import partial

import numpy as np

from prederr.arrays import FloatArray
from prederr.stats import quantities as q
from prederr.stats.agreement_metrics import AGREEMENT_METRICS
from prederr.stats.calibration_metrics import CALIBRATION_METRICS
from prederr.stats.confidence_intervals import (
    LOG,
    LOG_LOG,
    MEAN_MAGNITUDE,
    ROOT_MEAN_SQUARE,
    SYMMETRIC,
    IntervalMethod,
    Skew,
)
from prederr.stats.metric import (
    Metric,
    OrderStatistic,
    SumFormula,
    make_nonzero_mean_formula,
    make_slope_formula,
    use_sums,
)
from prederr.stats.proportions import COVERAGE_METRICS
from prederr.stats.sufficient_statistics import (
    SufficientStatistics,
    make_variance_term,
)

# Metrics of the error e, in the units of the data.

_make_error_metric = partial(Metric, unit="error", kind="magnitude", best=0)


@use_sums(q.SQUARED_ERROR, q.ABSOLUTE_ERROR)
def _compute_rmse(sums: SufficientStatistics) -> FloatArray:
    """Return the RMSE, bounded below by the MAE in case the squares underflow."""
    rmse = np.sqrt(sums.compute_mean(q.SQUARED_ERROR))
    return np.maximum(rmse, sums.compute_mean(q.ABSOLUTE_ERROR))


@use_sums(make_variance_term(q.ERROR))
def _compute_sd(sums: SufficientStatistics) -> FloatArray:
    """Return the standard deviation of the errors, with denominator n − 1."""
    return np.sqrt(sums.compute_sum_of_squares(q.ERROR) / (sums.get_count() - 1))


def _make_agreement_limit(side: str, operator: str, multiplier: float, skew: Skew) -> Metric:
    """Return the `side` limit of agreement, bias + `multiplier` × SD (Bland and Altman 2007).

    With repeated records, the variance is the sum of its between- and within-subject components.
    """

    @use_sums(q.ERROR, make_variance_term(q.ERROR))
    def compute_limit(sums: SufficientStatistics) -> FloatArray:
        between, within = sums.compute_variance_components(q.ERROR)
        sd = np.where(np.isnan(between), _compute_sd.evaluate(sums), np.sqrt(between + within))
        return sums.compute_mean(q.ERROR) + multiplier * sd

    return _make_error_metric(
        name=f"loa_{side}",
        family="loa",
        label=f"{side.capitalize()} LoA",
        title=f"{side} 95% limit of agreement",
        formula=f"bias {operator} {abs(multiplier)} SD(e)",
        kind="descriptive",
        best=None,
        record_only=True,
        supports_weights=False,
        min_record_count=2,
        statistic=compute_limit,
        interval=IntervalMethod(record_skew=skew, paired_skew=1),
    )


_ERROR_METRICS = (
    _make_error_metric(
        name="bias",
        label="Bias",
        title="mean error",
        formula="mean(e)",
        kind="signed",
        statistic=SumFormula.from_mean(q.ERROR),
        interval=SYMMETRIC,
    ),
    _make_error_metric(
        name="mae",
        label="MAE",
        title="mean absolute error",
        formula="mean(|e|)",
        statistic=SumFormula.from_mean(q.ABSOLUTE_ERROR),
        interval=MEAN_MAGNITUDE,
    ),
    _make_error_metric(
        name="rmse",
        label="RMSE",
        title="root mean squared error",
        formula="√mean(e²)",
        statistic=_compute_rmse,
        interval=ROOT_MEAN_SQUARE,
    ),
    _make_error_metric(
        name="sd",
        label="SD",
        title="standard deviation of the errors",
        formula="√(Σ(e − bias)² / (n − 1))",
        supports_weights=False,
        min_record_count=2,
        statistic=_compute_sd,
        interval=ROOT_MEAN_SQUARE,
    ),
    _make_error_metric(
        name="mde",
        label="MdE",
        title="median error",
        formula="median(e)",
        kind="signed",
        statistic=OrderStatistic(q.ERROR),
        interval=SYMMETRIC,
    ),
    _make_error_metric(
        name="mdae",
        label="MdAE",
        title="median absolute error",
        formula="median(|e|)",
        statistic=OrderStatistic(q.ABSOLUTE_ERROR),
        interval=MEAN_MAGNITUDE,
    ),
    _make_error_metric(
        name="iqr",
        label="IQR",
        title="interquartile range of the errors",
        formula="Q3(e) − Q1(e)",
        statistic=OrderStatistic(q.ERROR, probability=0.75, subtracted_probability=0.25),
        interval=MEAN_MAGNITUDE,
    ),
    _make_agreement_limit("lower", "−", -1.96, Skew(down=4)),
    _make_agreement_limit("upper", "+", 1.96, Skew(up=4)),
)

# Metrics in percent. Most are of the percent error pe.

_make_percent_metric = partial(Metric, unit="percent", kind="magnitude", best=0, has_count=True)
_make_percent_error_metric = partial(
    _make_percent_metric, basis="percent", uses_percent_error=True, domain=q.HAS_PERCENT_ERROR
)


_MEAN_OBSERVED = make_nonzero_mean_formula(q.OBSERVED, q.ABSOLUTE_OBSERVED)


@use_sums(q.SQUARED_LINEAR_ERROR, *_MEAN_OBSERVED.inputs)
def _compute_nrmse(sums: SufficientStatistics) -> FloatArray:
    """Return the linear RMSE as a percentage of the absolute mean observation."""
    linear_rmse = np.sqrt(sums.compute_mean(q.SQUARED_LINEAR_ERROR))
    return np.asarray(100 * linear_rmse / np.abs(_MEAN_OBSERVED.evaluate(sums)))


@use_sums(q.LINEAR_ERROR, *_MEAN_OBSERVED.inputs)
def _compute_percent_bias(sums: SufficientStatistics) -> FloatArray:
    """Return the sum of the linear errors as a percentage of the sum of the observations."""
    return 100 * sums.compute_mean(q.LINEAR_ERROR) / _MEAN_OBSERVED.evaluate(sums)


@use_sums(q.ABSOLUTE_LINEAR_ERROR, q.ABSOLUTE_OBSERVED)
def _compute_wape(sums: SufficientStatistics) -> FloatArray:
    """Return the sum of absolute errors as a percentage of the sum of absolute observations."""
    return 100 * sums.get_sum(q.ABSOLUTE_LINEAR_ERROR) / sums.get_sum(q.ABSOLUTE_OBSERVED)


_PERCENT_METRICS = (
    _make_percent_error_metric(
        name="mpe",
        label="MPE",
        title="mean percent error",
        formula="mean(pe)",
        kind="signed",
        statistic=SumFormula.from_mean(q.PERCENT_ERROR),
        interval=SYMMETRIC,
    ),
    _make_percent_error_metric(
        name="mape",
        label="MAPE",
        title="mean absolute percent error",
        formula="mean(|pe|)",
        statistic=SumFormula.from_mean(q.ABSOLUTE_PERCENT_ERROR),
        interval=MEAN_MAGNITUDE,
    ),
    _make_percent_error_metric(
        name="rrmse",
        label="rRMSE",
        title="relative root mean squared error",
        formula="√mean(pe²)",
        statistic=SumFormula.from_mean(q.SQUARED_PERCENT_ERROR).transform_result(np.sqrt),
        interval=ROOT_MEAN_SQUARE,
    ),
    _make_percent_error_metric(
        name="mdpe",
        label="MdPE",
        title="median percent error",
        formula="median(pe)",
        kind="signed",
        statistic=OrderStatistic(q.PERCENT_ERROR),
        interval=SYMMETRIC,
    ),
    _make_percent_error_metric(
        name="mdape",
        label="MdAPE",
        title="median absolute percent error",
        formula="median(|pe|)",
        statistic=OrderStatistic(q.ABSOLUTE_PERCENT_ERROR),
        interval=MEAN_MAGNITUDE,
    ),
    _make_percent_error_metric(
        name="wobble",
        label="Wobble",
        title="median absolute deviation of the percent errors within a subject",
        formula="median(|pe − median(pe)|)",
        is_within_subject=True,
        statistic=OrderStatistic(q.PERCENT_ERROR, is_median_centered=True),
        interval=MEAN_MAGNITUDE,
    ),
    # As defined by Varvel (1992).
    _make_percent_error_metric(
        name="divergence",
        label="Divergence",
        title="trend of the absolute percent error over time within a subject",
        formula="the least-squares slope of |pe| on time",
        unit="percent_rate",
        kind="signed",
        required_option="time",
        domain=q.HAS_PERCENT_ERROR_AND_TIME,
        min_record_count=2,
        is_within_subject=True,
        statistic=make_slope_formula(q.TIMED_PERCENT_ERROR, q.TIME),
        interval=SYMMETRIC,
    ),
    _make_percent_metric(
        name="smape",
        label="sMAPE",
        title="symmetric mean absolute percent error",
        formula="mean(200 |observed − predicted| / (|observed| + |predicted|))",
        basis="percent",
        domain=q.NOT_BOTH_ZERO,
        statistic=SumFormula.from_mean(q.SYMMETRIC_PERCENT_ERROR),
        interval=MEAN_MAGNITUDE,
    ),
    _make_percent_metric(
        name="nrmse",
        label="NRMSE",
        title="RMSE normalised by the mean observation",
        formula="100 √mean((observed − predicted)²) / |mean(observed)|",
        statistic=_compute_nrmse,
        interval=ROOT_MEAN_SQUARE,
    ),
    _make_percent_metric(
        name="wape",
        label="WAPE",
        title="weighted absolute percent error",
        formula="100 Σ|observed − predicted| / Σ|observed|",
        statistic=_compute_wape,
        interval=MEAN_MAGNITUDE,
    ),
    _make_percent_metric(
        name="pbias",
        label="PBIAS",
        title="percent bias",
        formula="100 Σe / Σobserved, with e on the linear scale",
        kind="signed",
        statistic=_compute_percent_bias,
        interval=SYMMETRIC,
    ),
)

# Metrics of the ratio predicted / observed.

_make_fold_metric = partial(
    Metric, unit="fold", best=1, basis="fold", has_count=True, domain=q.HAS_RATIO
)

_FOLD_METRICS = (
    _make_fold_metric(
        name="afe",
        label="AFE",
        title="average fold error",
        formula="10^mean(log10(predicted / observed))",
        kind="signed",
        statistic=SumFormula.from_mean(q.LOG_RATIO).transform_result(lambda mean: 10**mean),
        interval=IntervalMethod(scale=LOG),
    ),
    _make_fold_metric(
        name="aafe",
        label="AAFE",
        title="absolute average fold error",
        formula="10^mean(|log10(predicted / observed)|)",
        kind="magnitude",
        statistic=SumFormula.from_mean(q.ABSOLUTE_LOG_RATIO).transform_result(
            lambda mean: 10**mean
        ),
        interval=IntervalMethod(scale=LOG_LOG, record_skew=Skew(up=1), subject_skew=Skew(up=1)),
    ),
)

# Metrics of the error relative to that of the seasonal naive forecast in --history (Hyndman and
# Koehler 2006).

_make_history_metric = partial(
    Metric,
    unit="none",
    kind="magnitude",
    best=0,
    has_count=True,
    domain=q.HAS_HISTORY_SCALE,
    required_option="history",
)

HISTORY_METRICS = (
    _make_history_metric(
        name="mase",
        label="MASE",
        title="mean absolute scaled error",
        formula="mean(|e| / s), with s the subject's mean |y(t) − y(t − season)| in the history",
        statistic=SumFormula.from_mean(q.HISTORY_SCALED_ABSOLUTE_ERROR),
        interval=MEAN_MAGNITUDE,
    ),
    _make_history_metric(
        name="rmsse",
        label="RMSSE",
        title="root mean squared scaled error",
        formula="√mean(e² / q), with q the subject's mean (y(t) − y(t − season))² in the history",
        statistic=SumFormula.from_mean(q.HISTORY_SCALED_SQUARED_ERROR).transform_result(np.sqrt),
        interval=ROOT_MEAN_SQUARE,
    ),
)

# Descriptive means, which have no best value.

_make_descriptive_metric = partial(Metric, unit="value", kind="descriptive", best=None)

# The metrics that --prediction-interval adds.
PREDICTION_INTERVAL_METRICS = (
    *COVERAGE_METRICS,
    _make_descriptive_metric(
        name="width",
        label="PI width",
        title="mean width of the prediction intervals",
        formula="mean(high − low)",
        required_option="prediction_interval",
        statistic=SumFormula.from_mean(q.Quantity(lambda columns: columns.upper - columns.lower)),
        interval=MEAN_MAGNITUDE,
    ),
)

# Every group table has these columns. They cannot be selected or gated.
GROUP_MEANS = (
    _make_descriptive_metric(
        name="mean_observed",
        label="Mean observed",
        title="mean observation",
        formula="mean(observed)",
        statistic=SumFormula.from_mean(q.OBSERVED),
        interval=None,
    ),
    _make_descriptive_metric(
        name="mean_predicted",
        label="Mean predicted",
        title="mean prediction",
        formula="mean(predicted)",
        statistic=SumFormula.from_mean(q.PREDICTED),
        interval=None,
    ),
)

METRICS = (
    *_ERROR_METRICS,
    *_PERCENT_METRICS,
    *_FOLD_METRICS,
    *HISTORY_METRICS,
    *CALIBRATION_METRICS,
    *AGREEMENT_METRICS,
    *PREDICTION_INTERVAL_METRICS,
)
