"""The method comparison results of one outcome, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

# The display name of each regression, by its --metric name.
REGRESSION_LABELS = frozendict(passing_bablok="Passing–Bablok", deming="Deming")


@dataclass(frozen=True, kw_only=True)
class FittedLine:
    """One model's line predicted = `intercept` + `slope` × observed, with both on --scale."""

    model: str
    # A key of `REGRESSION_LABELS`.
    method: str
    slope: float
    intercept: float


@dataclass(frozen=True, kw_only=True)
class AgreementStatistics:
    """The results that are not a metric's estimate. Each is empty unless a metric requests it."""

    # Lines whose slope is undefined are omitted.
    fitted_lines: Sequence[FittedLine]
    # The error of each line at each of --cuts, under --sign and on --scale:
    #   model, method, level (in --units), bias, and with --confidence also low and high.
    decision_levels: pl.DataFrame
    # Every pair of ranges for each model, ordered by observed and then predicted range:
    #   model, observed_range, predicted_range, n, and with --weight also weight.
    confusion: pl.DataFrame
