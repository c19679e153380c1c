"""Plain data that describes the input: what was read, what was excluded, and what was checked.

`dataset` creates these values, and the result carries them to the reports.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

_DELIBERATE_REASONS = (
    "filtered",
    "non_observation",
    "training_period",
    "duplicate",
    "zero_weight",
)


@dataclass(frozen=True)
class Finding:
    """A warning about the input or the results. docs/report.md lists the codes."""

    code: str
    message: str


@dataclass(frozen=True)
class CheckResult:
    """The status of one input check, with the values that the report states about it.

    | `code`                         | `status`        | `values`                        |
    | ------------------------------ | --------------- | ------------------------------- |
    | totals, missing-codes, repeats | disabled        |                                 |
    | dependence                     | disabled        |                                 |
    | prediction_join                | passed          | `file_count`, `unmatched_count` |
    | unique_keys                    | passed, skipped | `columns`, if passed            |
    | repeated_rows                  | passed, warning | `row_count`                     |
    """

    code: str
    status: Literal["passed", "warning", "skipped", "disabled"]
    values: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class InputInfo:
    """The provenance of one input file or data frame."""

    path: str
    role: str  # data, predictions, history or baseline
    description: str  # the detected format
    row_count: int | None = None
    sha256: str | None = None
    byte_count: int | None = None
    # Standard input or a pipe, which cannot be read again.
    is_stream: bool = False


@dataclass(frozen=True)
class Exclusion:
    """An active exclusion rule and the number of rows that it excluded, which may be 0."""

    reason: str
    detail: str
    row_count: int

    @property
    def is_data_loss(self) -> bool:
        """Whether the rows are unusable observations, as opposed to deliberate exclusions."""
        return self.reason not in _DELIBERATE_REASONS


type UnscoredReason = Literal[
    "unpredicted",
    "censored_prediction",
    "censored_observation",
    "missing_subject",
    "missing_outcome",
    "missing_reference",
]


class UnscoredCount(NamedTuple):
    """The selected observations that no metric saw, for one reason."""

    reason: UnscoredReason
    # An observation counts once, under the first reason in `UnscoredReason` that applies to it.
    observation_count: int
    # Their summed --weight: NaN if one of them has no valid weight, and 0 without --weight.
    weight: float
    # For each responsible model, the observations for which this is its own reason, even if they
    # count under another model's earlier reason. Empty if no model is responsible.
    counts_by_model: Mapping[str, int]
    # Set by `evaluation.completeness` if the rules make these observations irrelevant.
    is_exempt: bool = False


class CensoringCount(NamedTuple):
    """One model's records whose observation, prediction or both lie beyond a censoring limit."""

    model: str
    observed_only: int
    predicted_only: int
    both: int
    # The largest lower bound on an absolute error among those records, on --scale.
    largest_implied_error: float | None


@dataclass(frozen=True, kw_only=True)
class ColumnNames:
    """The names of the used columns, as spelled in the input."""

    observed: str
    predicted: tuple[str, ...]
    subject: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    time: str | None = None
    time_is_datetime: bool = False
    # The time column has a duration type, and was converted to hours.
    time_is_duration: bool = False
    origin: str | None = None
    # With --origin: "days", "hours", or "" for times that are plain numbers.
    horizon_unit: str = ""
    weight: str | None = None
    # Auto-detected censoring columns, such as BLQ.
    censoring_flags: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RecordCounts:
    """The row and record counts of one outcome, with the results of its input checks."""

    column_names: ColumnNames
    models: tuple[str, ...]
    # A long layout has one row per model and record, so `used_row_count` exceeds `record_count`.
    read_row_count: int
    used_row_count: int
    # Records on which every model is scored.
    record_count: int
    # In order of precedence. The row counts sum to `excluded_row_count`.
    exclusions: tuple[Exclusion, ...]
    # Usable observations whose prediction is infinite, or not positive on a log scale.
    invalid_prediction_count: int = 0
    # The observations that are used or unscored, and their summed --weight (see `UnscoredCount`).
    usable_count: int = 0
    usable_weight: float = 0.0
    # By model: usable observations that it does not predict and another model does.
    missing_prediction_counts: Mapping[str, int] = field(default_factory=dict)
    # Rows of --predictions files that match no record. None without such files.
    unmatched_prediction_count: int | None = None
    # The (factor, offset) that was applied to the predictions.
    unit_conversion: tuple[float, float] | None = None
    # The reasons that occur. That for missing_outcome is the same in every outcome of the run.
    unscored: tuple[UnscoredCount, ...] = ()
    # A row per model if anything is censored, and otherwise none.
    censoring: tuple[CensoringCount, ...] = ()
    checks: tuple[CheckResult, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def unpredicted_count(self) -> int:
        """Observations without a valid prediction from some model other than --reference."""
        return sum(
            count.observation_count for count in self.unscored if count.reason == "unpredicted"
        )

    @property
    def excluded_row_count(self) -> int:
        return self.read_row_count - self.used_row_count
