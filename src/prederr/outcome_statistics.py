"""The statistics of one outcome, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from prederr.agreement_statistics import AgreementStatistics
from prederr.arrays import IntArray
from prederr.binning import Bins
from prederr.config.options import Options
from prederr.metric_info import MetricInfo, PrimaryMetric
from prederr.record_counts import RecordCounts


@dataclass(frozen=True, kw_only=True)
class PairwiseTest:
    """A paired test of the best model against one other model, on the primary metric."""

    other_model: str
    # Whether the best model is significantly better, after Bonferroni adjustment.
    # None without intervals.
    is_significant: bool | None


@dataclass(frozen=True, kw_only=True)
class WorstGroup:
    """The group of one grouping in which the best model's primary metric is worst.

    Only groups with a defined value from at least --min-records records are compared.
    """

    # These four identify the group, as in `OutcomeStatistics.estimates`.
    scope: str
    by: str | None
    level: str | None
    group_index: int
    value: float
    record_count: int
    # The groups that were compared, and the others of the grouping.
    compared_group_count: int
    skipped_group_count: int
    # The extremes of the metric over the compared groups.
    min_value: float
    max_value: float
    # With intervals: it is significantly worse than at least one other group. Without: its
    # deviation from the best value is at least 1.5 times the median of the others.
    is_outlier: bool
    # Whether it is significantly worse than every other group. None without intervals.
    is_significantly_worst: bool | None


@dataclass(frozen=True, kw_only=True)
class OutcomeStatistics:
    """The statistics of one outcome, before gates and findings are evaluated."""

    # None in a run that names no outcomes. `options` holds this outcome's options.
    name: str | None
    options: Options
    record_counts: RecordCounts
    metrics: Sequence[MetricInfo]
    primary: PrimaryMetric
    # None if --reference names a model that does not occur in this outcome.
    reference: str | None
    ranges: Bins
    # The values of `by` whose levels have an order: periods, horizons and numeric cuts.
    ordered_strata: Sequence[str]
    # A row for each model, group, weighting and metric, mean_observed and mean_predicted included:
    #   model, scope (overall, range or stratum), by, level, group_index, weighting, metric,
    #   value, low, high, n, subjects,
    #   defined_count (records for which the metric is defined), undefined_count (records for which
    #   the prediction makes it undefined), effective_subjects (the interval's Kish sample size),
    #   undefined_subject_count (subjects that a mean over subjects omits because their value is
    #   undefined, although they have enough records for the formula).
    # The weightings are `weightings` and, only with --primary median(METRIC), also "median": the
    # median over subjects of every metric, including record-only ones.
    estimates: pl.DataFrame
    # A row for each model and subject, with a column for each metric.
    subjects: pl.DataFrame
    # For each metric that a prediction can make undefined: undefined_count per row of `subjects`.
    undefined_counts_by_subject: Mapping[str, pl.Series]
    # The subjects whose records were all excluded.
    excluded_subjects: pl.DataFrame
    # The distribution of the per-subject values, for each model and metric.
    spread: pl.DataFrame
    # Each model's 10 largest errors, with the columns of `stats.record_listing.list_records`.
    largest_errors: pl.DataFrame
    # For each model, the indices of those records among the used records.
    largest_error_indices: Mapping[str, IntArray]
    # Each other model's difference from `reference`, for each weighting and metric.
    comparison: pl.DataFrame
    # One row per model, best first, even if there is only one model.
    ranking: pl.DataFrame
    # The best model against the second, and against the --reference model.
    pairwise_tests: Sequence[PairwiseTest]
    # (weighting, model) if another model ranks first under the non-primary weighting.
    other_weighting_leader: tuple[str, str] | None
    # For the ranges and then each --by, if at least two groups can be compared. Ranges are never
    # compared by a metric that `depends_on_spread`.
    worst_groups: Sequence[WorstGroup]
    agreement: AgreementStatistics
    # The name of the method of each interval in `estimates`, by (weighting, metric name).
    interval_methods: Mapping[tuple[str, str], str]
    # For each model, every record of a small data set, or evenly spaced ones of a large one.
    # Its columns are those of `largest_errors`.
    sample: pl.DataFrame
    # A checksum of the observations and weights that ignores their order.
    digest: str

    @property
    def models(self) -> Sequence[str]:
        return self.record_counts.models

    @property
    def has_subjects(self) -> bool:
        return bool(self.record_counts.column_names.subject)

    @property
    def range_labels(self) -> Sequence[str]:
        """The display label of each range: edges from --cuts are exact, quantiles are rounded."""
        return self.options.labels or self.ranges.format_labels(
            None if self.options.cuts else self.options.digits
        )

    @property
    def weightings(self) -> tuple[str, ...]:
        return ("record", "subject") if self.has_subjects else ("record",)

    @property
    def counts(self) -> dict[str, int | None]:
        """The values of `counts.NAME` in a rule, by name."""
        record_counts = self.record_counts
        counts = {
            "read": record_counts.read_row_count,
            "used": record_counts.used_row_count,
            "excluded": record_counts.excluded_row_count,
            "subjects": self.estimates["subjects"][0],
            "subjects_excluded": self.excluded_subjects.height if self.has_subjects else None,
            "unpredicted": record_counts.unpredicted_count,
            "unscored": sum(
                count.observation_count for count in record_counts.unscored if not count.is_exempt
            ),
        }
        if record_counts.unmatched_prediction_count is not None:
            counts["predictions_unmatched"] = record_counts.unmatched_prediction_count
        return counts
