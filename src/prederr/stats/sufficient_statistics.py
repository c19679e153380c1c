"""The terms that are summed over records. All metrics but order statistics derive from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from prederr.arrays import FloatArray
from prederr.stats.quantities import ALL_RECORDS, Domain, Quantity

# A centred sum of squares below this fraction of the anchored sum is rounding error, and is zeroed.
_CANCELLATION_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Count:
    """The number of records in `domain`."""

    domain: Domain


@dataclass(frozen=True)
class Weight:
    """Σ w over `domain`."""

    domain: Domain


@dataclass(frozen=True)
class AnchoredSum:
    """Σ w·(x − a), where the anchor a is the minimum of x over the summed records.

    Subtracting the anchor avoids the cancellation in plain sums of squares of large values.
    """

    x: Quantity


@dataclass(frozen=True)
class AnchoredProduct:
    """Σ w·(x − a)(y − b), where a and b are the anchors. `x` and `y` must share one domain."""

    x: Quantity
    y: Quantity

    @property
    def domain(self) -> Domain:
        return self.x.domain


@dataclass(frozen=True)
class AnovaTerm:
    """A sum over subjects for the one-way analysis of variance of `x`."""

    x: Quantity
    # Each subject contributes 1, its record count squared, or Σ (x − subject mean)², respectively.
    component: Literal["subject_count", "squared_counts", "within_squares"]


type Term = Quantity | Count | Weight | AnchoredSum | AnchoredProduct | AnovaTerm
RECORD_COUNT = Count(ALL_RECORDS)


def make_variance_term(quantity: Quantity) -> AnchoredProduct:
    """Return the term from which the variance of `quantity` is computed."""
    return AnchoredProduct(quantity, quantity)


def expand_terms(
    inputs: Iterable[Quantity | AnchoredProduct | Domain], has_weights: bool
) -> list[Term]:
    """Return the distinct terms to sum for `inputs`, with the counts and weights that they need."""
    terms: list[Term] = [RECORD_COUNT]
    for item in inputs:
        domain = item if isinstance(item, Domain) else item.domain
        terms.append(Count(domain))
        if has_weights and domain.is_weighted:
            terms.append(Weight(domain))
        if domain.undefined_by_prediction:
            terms.append(Count(domain.undefined_by_prediction))
        if isinstance(item, AnchoredProduct):
            terms += [AnchoredSum(item.x), AnchoredSum(item.y)]
        if not isinstance(item, Domain):
            terms.append(item)
    return list(dict.fromkeys(terms))


@dataclass(frozen=True)
class SufficientStatistics:
    """The summed terms of several sets of records. Each array has one entry per set."""

    terms: Mapping[Term, FloatArray]

    def get_count(self, domain: Domain = ALL_RECORDS) -> FloatArray:
        """Return the number of records in `domain`."""
        return self.terms[Count(domain)]

    def get_weight(self, domain: Domain = ALL_RECORDS) -> FloatArray:
        """Return Σ w over `domain`, which is the record count without --weight."""
        return self.terms.get(Weight(domain), self.get_count(domain))

    def get_sum(self, x: Quantity) -> FloatArray:
        """Return Σ w·x."""
        return self.terms[x]

    def compute_mean(self, x: Quantity) -> FloatArray:
        """Return Σ w·x / Σ w."""
        return self.terms[x] / self.get_weight(x.domain)

    def compute_cross_products(self, x: Quantity, y: Quantity) -> FloatArray:
        """Return the centred sum of products Σ w·(x − mean x)(y − mean y)."""
        mean_offset = self.terms[AnchoredSum(x)] / self.get_weight(x.domain)
        return self.terms[AnchoredProduct(x, y)] - mean_offset * self.terms[AnchoredSum(y)]

    def compute_sum_of_squares(self, x: Quantity) -> FloatArray:
        """Return the centred sum of squares Σ w·(x − mean x)²."""
        squares = self.compute_cross_products(x, x)
        rounding_error = _CANCELLATION_TOLERANCE * self.terms[make_variance_term(x)]
        return np.where(squares <= rounding_error, 0, squares)

    def compute_variance_components(self, x: Quantity) -> tuple[FloatArray, FloatArray]:
        """Return the between-subject and within-subject variances of `x`, by one-way ANOVA.

        Both are NaN unless there are at least two subjects, and more records than subjects.
        """
        record_count = self.get_count(x.domain)
        subject_count = self.terms[AnovaTerm(x, "subject_count")]
        squared_counts = self.terms[AnovaTerm(x, "squared_counts")]
        within_squares = self.terms[AnovaTerm(x, "within_squares")]

        between_mean_square = (self.compute_sum_of_squares(x) - within_squares) / (
            subject_count - 1
        )
        within = within_squares / (record_count - subject_count)
        adjusted_count = (record_count**2 - squared_counts) / ((subject_count - 1) * record_count)
        between = np.maximum((between_mean_square - within) / adjusted_count, 0)
        is_estimable = (subject_count > 1) & (record_count > subject_count)
        return np.where(is_estimable, between, np.nan), np.where(is_estimable, within, np.nan)
