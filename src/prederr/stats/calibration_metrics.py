"""Metrics of the association between observations and predictions, on --scale."""

from functools import partial

import numpy as np

from prederr.arrays import FloatArray
from prederr.stats import quantities as q
from prederr.stats.confidence_intervals import (
    FISHER,
    FISHER_OF_ROOT,
    LOG_OF_COMPLEMENT,
    IntervalMethod,
    Skew,
)
from prederr.stats.metric import (
    Metric,
    make_nonzero_mean_formula,
    make_slope_formula,
    use_sums,
)
from prederr.stats.sufficient_statistics import (
    AnchoredProduct,
    SufficientStatistics,
    make_variance_term,
)

_make_calibration_metric = partial(
    Metric, unit="none", kind="score", best=1, min_record_count=2, depends_on_spread=True
)
_SECOND_MOMENTS = (
    AnchoredProduct(q.SCALED_OBSERVED, q.SCALED_PREDICTED),
    make_variance_term(q.SCALED_OBSERVED),
    make_variance_term(q.SCALED_PREDICTED),
)
_CALIBRATION_SLOPE = make_slope_formula(q.SCALED_OBSERVED, q.SCALED_PREDICTED)
_REGRESSION_INTERVAL = IntervalMethod(
    record_skew=Skew(down=1, up=1), subject_skew=Skew(down=1, up=1), paired_skew=2
)


@use_sums(q.SQUARED_ERROR, make_variance_term(q.SCALED_OBSERVED))
def _compute_r2(sums: SufficientStatistics) -> FloatArray:
    """Return the coefficient of determination of the predictions, without refitting them."""
    return 1 - sums.get_sum(q.SQUARED_ERROR) / sums.compute_sum_of_squares(q.SCALED_OBSERVED)


@use_sums(*_CALIBRATION_SLOPE.inputs, q.SCALED_OBSERVED, q.SCALED_PREDICTED)
def _compute_intercept(sums: SufficientStatistics) -> FloatArray:
    """Return the intercept of the least-squares line of observed on predicted."""
    slope = _CALIBRATION_SLOPE.evaluate(sums)
    return sums.compute_mean(q.SCALED_OBSERVED) - slope * sums.compute_mean(q.SCALED_PREDICTED)


@use_sums(*_SECOND_MOMENTS)
def _compute_correlation(sums: SufficientStatistics) -> FloatArray:
    """Return Pearson's correlation between observed and predicted."""
    cross_products = sums.compute_cross_products(q.SCALED_OBSERVED, q.SCALED_PREDICTED)
    observed_norm = np.sqrt(sums.compute_sum_of_squares(q.SCALED_OBSERVED))
    scale = observed_norm * np.sqrt(sums.compute_sum_of_squares(q.SCALED_PREDICTED))
    correlation: FloatArray = np.clip(cross_products / scale, -1, 1)
    return np.where(scale > 0, correlation, np.nan)


@use_sums(*_SECOND_MOMENTS, q.ERROR)
def _compute_concordance(sums: SufficientStatistics) -> FloatArray:
    """Return Lin's (1989) concordance correlation, with denominator n in the moments."""
    weight = sums.get_weight()
    covariance = sums.compute_cross_products(q.SCALED_OBSERVED, q.SCALED_PREDICTED) / weight
    observed_variance = sums.compute_sum_of_squares(q.SCALED_OBSERVED) / weight
    predicted_variance = sums.compute_sum_of_squares(q.SCALED_PREDICTED) / weight
    squared_bias = sums.compute_mean(q.ERROR) ** 2
    return np.clip(2 * covariance / (observed_variance + predicted_variance + squared_bias), -1, 1)


_MEAN_SCALED_OBSERVED = make_nonzero_mean_formula(q.SCALED_OBSERVED, q.ABSOLUTE_SCALED_OBSERVED)


@use_sums(*_SECOND_MOMENTS, *_MEAN_SCALED_OBSERVED.inputs, q.ERROR)
def _compute_kge(sums: SufficientStatistics) -> FloatArray:
    """Return the Kling–Gupta efficiency (Gupta et al. 2009)."""
    sd_ratio = np.sqrt(
        sums.compute_sum_of_squares(q.SCALED_PREDICTED)
        / sums.compute_sum_of_squares(q.SCALED_OBSERVED)
    )
    relative_bias = sums.compute_mean(q.ERROR) / _MEAN_SCALED_OBSERVED.evaluate(sums)
    correlation = _compute_correlation.evaluate(sums)
    distance: FloatArray = np.sqrt((correlation - 1) ** 2 + (sd_ratio - 1) ** 2 + relative_bias**2)
    return 1 - distance


CALIBRATION_METRICS = (
    _make_calibration_metric(
        name="r2",
        label="R²",
        title="coefficient of determination",
        formula="1 − Σe² / Σ(observed − mean(observed))²",
        record_only=True,
        statistic=_compute_r2,
        interval=IntervalMethod(scale=LOG_OF_COMPLEMENT, record_skew=Skew(down=1, up=3)),
    ),
    _make_calibration_metric(
        name="slope",
        label="Calibration slope",
        title="calibration slope of observed on predicted",
        formula="the least-squares slope of observed on predicted",
        kind="signed",
        statistic=_CALIBRATION_SLOPE,
        interval=_REGRESSION_INTERVAL,
    ),
    _make_calibration_metric(
        name="intercept",
        label="Calibration intercept",
        title="calibration intercept of observed on predicted",
        formula="mean(observed) − slope × mean(predicted)",
        unit="error",
        kind="signed",
        best=0,
        statistic=_compute_intercept,
        interval=_REGRESSION_INTERVAL,
    ),
    _make_calibration_metric(
        name="rsq",
        label="Pearson r²",
        title="squared Pearson correlation",
        formula="correlation(observed, predicted)²",
        min_paired_record_count=4,
        statistic=_compute_correlation.transform_result(np.square),
        interval=IntervalMethod(
            scale=FISHER_OF_ROOT, record_skew=Skew(down=2, up=1), subject_skew=Skew(up=4)
        ),
    ),
    _make_calibration_metric(
        name="ccc",
        label="CCC",
        title="Lin's concordance correlation coefficient",
        formula="2 cov(observed, predicted) / (var(observed) + var(predicted) + bias²)",
        statistic=_compute_concordance,
        interval=IntervalMethod(
            scale=FISHER, record_skew=Skew(down=2, up=1), subject_skew=Skew(up=2)
        ),
    ),
    _make_calibration_metric(
        name="kge",
        label="KGE",
        title="Kling–Gupta efficiency",
        formula=(
            "1 − √((correlation − 1)² + (SD(predicted) / SD(observed) − 1)²"
            " + (mean(predicted) / mean(observed) − 1)²)"
        ),
        statistic=_compute_kge,
        interval=IntervalMethod(
            scale=LOG_OF_COMPLEMENT, record_skew=Skew(down=2, up=1), subject_skew=Skew(up=2)
        ),
    ),
)
