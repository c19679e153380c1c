"""The types and shared formulas with which a metric is defined."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields

import numpy as np

from prederr.arrays import FloatArray
from prederr.metric_info import MetricInfo
from prederr.stats.confidence_intervals import IntervalMethod
from prederr.stats.quantities import ALL_RECORDS, CASE_WEIGHT, Domain, Quantity
from prederr.stats.sufficient_statistics import (
    AnchoredProduct,
    SufficientStatistics,
    make_variance_term,
)

type SumFunction = Callable[[SufficientStatistics], FloatArray]


@dataclass(frozen=True)
class SumFormula:
    """A statistic that `evaluate` computes from the sums of `inputs`."""

    inputs: tuple[Quantity | AnchoredProduct, ...]
    evaluate: SumFunction

    @classmethod
    def from_mean(cls, quantity: Quantity) -> SumFormula:
        """Return the formula for the weighted mean of `quantity`."""
        return cls((quantity,), lambda sums: sums.compute_mean(quantity))

    def transform_result(self, function: Callable[[FloatArray], FloatArray]) -> SumFormula:
        """Return the formula that applies `function` to the result of this one."""
        return SumFormula(self.inputs, lambda sums: function(self.evaluate(sums)))


def use_sums(*inputs: Quantity | AnchoredProduct) -> Callable[[SumFunction], SumFormula]:
    """Return a decorator that turns a function of the sums of `inputs` into a `SumFormula`."""
    return lambda evaluate: SumFormula(inputs, evaluate)


def make_slope_formula(response: Quantity, predictor: Quantity) -> SumFormula:
    """Return the formula for the least-squares slope of `response` on `predictor`."""

    @use_sums(AnchoredProduct(response, predictor), make_variance_term(predictor))
    def compute_slope(sums: SufficientStatistics) -> FloatArray:
        cross_products = sums.compute_cross_products(response, predictor)
        return cross_products / sums.compute_sum_of_squares(predictor)

    return compute_slope


def make_nonzero_mean_formula(quantity: Quantity, absolute_quantity: Quantity) -> SumFormula:
    """Return the formula for the mean of `quantity` as a denominator: NaN if the mean is 0.

    `absolute_quantity` is its absolute value, which bounds the rounding error of the sum.
    """

    @use_sums(quantity, absolute_quantity)
    def compute_mean(sums: SufficientStatistics) -> FloatArray:
        mean = sums.compute_mean(quantity)
        # The mean of 0.1, 0.2 and -0.3 differs from 0 only by rounding error.
        return np.where(np.abs(mean) <= 1e-14 * sums.compute_mean(absolute_quantity), np.nan, mean)

    return compute_mean


@dataclass(frozen=True)
class OrderStatistic:
    """The quantile of `quantity` at `probability`, minus any at `subtracted_probability`."""

    quantity: Quantity
    probability: float = 0.5
    subtracted_probability: float | None = None
    # Whether each value is first replaced by its absolute deviation from its group's median.
    is_median_centered: bool = False


@dataclass(frozen=True, kw_only=True)
class Metric(MetricInfo):
    """A metric's description, together with how to compute it and its confidence interval."""

    statistic: SumFormula | OrderStatistic
    domain: Domain = ALL_RECORDS
    # None for a metric that gets no confidence interval.
    interval: IntervalMethod | None
    # For a proportion: the continuous quantity that its predicate thresholds. Its intraclass
    # correlation determines the effective record count.
    latent_quantity: Quantity | None = None
    # The option without which the metric cannot be computed.
    required_option: str = ""
    supports_weights: bool = True
    # The record count that the formula needs. A subject with fewer is not counted as undefined.
    min_record_count: int = 1
    # A difference between two models' means or medians over subjects has an interval only if at
    # least half of the subjects with a value have this many records.
    min_paired_record_count: int = 1
    # Whether the record-weighted value is the mean of the subjects' values, weighted by their
    # record counts, instead of the formula applied to the pooled records.
    is_within_subject: bool = False

    def __post_init__(self) -> None:
        # These fields follow from the others, so definitions do not repeat them.
        object.__setattr__(self, "is_proportion", self.latent_quantity is not None)
        if isinstance(self.statistic, OrderStatistic):
            object.__setattr__(self, "is_order_statistic", True)
            object.__setattr__(self, "supports_weights", False)

    def iter_inputs(self, has_intervals: bool) -> Iterator[Quantity | AnchoredProduct | Domain]:
        """Yield what must be summed for the estimate and, if `has_intervals`, its interval."""
        yield self.domain
        if isinstance(self.statistic, SumFormula):
            yield from self.statistic.inputs
        if has_intervals and self.latent_quantity:
            yield from (make_variance_term(self.latent_quantity), CASE_WEIGHT)

    def to_info(self) -> MetricInfo:
        """Return the plain-data description that a result stores."""
        return MetricInfo(**{field.name: getattr(self, field.name) for field in fields(MetricInfo)})
