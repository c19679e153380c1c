"""A parsed --require rule, as plain data. `evaluation.rule_parser` creates it."""

from typing import NamedTuple

from prederr.metric_info import MetricInfo


class Threshold(NamedTuple):
    """`constant`, plus `factor` times the same value of the baseline or the reference."""

    constant: float
    # "baseline", "reference", or None for a fixed threshold.
    relative_to: str | None = None
    factor: float = 1.0
    # Whether abs() applies to the value of the baseline or the reference.
    is_absolute: bool = False
    # Whether `constant` is a percentage of the observations.
    is_percentage: bool = False


class Rule(NamedTuple):
    """The values that one rule tests, and their threshold."""

    text: str
    comparison: str
    threshold: Threshold
    # overall, range, stratum, subject, spread (over the subjects' values) or counts.
    scope: str = "overall"
    # The one range or stratum that is tested, as written. None tests each of them.
    group: str | None = None
    weighting: str = "record"
    # None for a count.
    metric: MetricInfo | None = None
    # A column of the estimates (value, low, high, defined_count, n, subjects), the name of a
    # count, or a statistic of the spread (min, q1, median, q3, max, sd, normal_within).
    column: str = "value"
    is_absolute: bool = False
    # "gap" or "ratio": one value across all ranges, or across all levels of `by`.
    contrast: str | None = None
    by: str | None = None
    # The second argument of normal_within().
    normal_limit: float | None = None

    @property
    def tests_metric(self) -> bool:
        """Whether it tests a metric or one of its confidence limits, rather than a count."""
        return self.metric is not None and self.column != "defined_count"

    @property
    def needs_subjects(self) -> bool:
        return self.scope in ("subject", "spread") or self.weighting == "subject"
