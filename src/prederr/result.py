"""The immutable result of a run, as plain data.

It is the only input of reports, and holds no reference to the record store.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from prederr.chart_data import ChartData
from prederr.config.options import Options
from prederr.outcome_statistics import OutcomeStatistics
from prederr.record_counts import Exclusion, Finding, InputInfo
from prederr.rule_info import Rule

SCHEMA_VERSION = 1
_MAX_DETAILED_MODELS = 4
_MAX_LISTED_MODELS = 12


@dataclass(frozen=True, kw_only=True)
class BaselineComparison:
    """The comparison of one outcome with the --baseline result."""

    name: str
    # The baseline's record count. None if the baseline lacks this outcome.
    record_count: int | None
    # The baseline's model for each of this run's; None where it has none.
    matched_models: Mapping[str, str | None]
    has_same_ranges: bool
    # Ways in which the baseline's data differ, as phrases such as 'other filters'.
    differences: Sequence[str]
    # Whether the digests show that the observations are the same. 0.1.0 stored no digest.
    has_same_observations: bool
    # The estimates, with the baseline's value and n as baseline_value and baseline_n.
    estimates: pl.DataFrame


@dataclass(frozen=True, kw_only=True)
class OutcomeResult(OutcomeStatistics):
    """The statistics of one outcome, with its gate results, baseline comparison and findings."""

    # rule, model, where, value, limit, passed; and a note where these do not explain a failure.
    gates: pl.DataFrame
    # By text, every rule in `gates`.
    rules: Mapping[str, Rule]
    baseline: BaselineComparison | None
    findings: Sequence[Finding]
    # A sentence for each omission or disabled check that the user allowed.
    allowances: Sequence[str]
    # None until `pipeline.add_chart_data` computes it.
    chart_data: ChartData | None = None

    @property
    def passed(self) -> bool:
        return bool(self.gates["passed"].all())

    @property
    def detailed_models(self) -> list[str]:
        """The models that reports show record by record, in ranking order."""
        return self._select_models(_MAX_DETAILED_MODELS)

    @property
    def listed_models(self) -> list[str]:
        """The models that get a row in group tables and charts, in ranking order."""
        return self._select_models(_MAX_LISTED_MODELS)

    def _select_models(self, max_count: int) -> list[str]:
        """Return the best model, a named reference, the models that fail a gate, and the next best.

        Failing models may extend the list beyond `max_count`, up to `_MAX_LISTED_MODELS`.
        """
        ranked: list[str] = self.ranking["model"].to_list()
        failing = set(self.gates.filter(passed=False)["model"])
        required = [ranked[0], *(model for model in ranked if model == self.options.reference)]
        required = list(
            dict.fromkeys([*required, *(model for model in ranked if model in failing)])
        )
        count = min(max(max_count, len(required)), _MAX_LISTED_MODELS)
        selected = list(dict.fromkeys([*required, *ranked]))[:count]
        return [model for model in ranked if model in selected]


@dataclass(frozen=True, kw_only=True)
class Result:
    """The result of a run. Only the row counts are pooled over outcomes."""

    options: Options
    inputs: Sequence[InputInfo]
    outcomes: Sequence[OutcomeResult]
    # Rows that belong to no outcome.
    unassigned: Sequence[Exclusion]
    counts: Mapping[str, int | None]
    # The findings of all outcomes. With several outcomes, each message names its outcome.
    findings: Sequence[Finding]
    allowances: Sequence[str]

    @property
    def models(self) -> list[str]:
        """The models of all outcomes, in order of first appearance."""
        return list(dict.fromkeys(model for outcome in self.outcomes for model in outcome.models))

    @property
    def passed(self) -> bool:
        """Whether every gate passed; true if there are none."""
        return all(outcome.passed for outcome in self.outcomes)
