"""The rules and metrics of one outcome, parsed once from its options."""

from collections.abc import Sequence
from typing import NamedTuple

from prederr.config.options import Options
from prederr.rule_info import Rule
from prederr.stats.metric_selection import MetricSelection, select_metrics
lazy from prederr.evaluation.rule_parser import parse_rule


class OutcomePlan(NamedTuple):
    """What to compute and test for one outcome."""

    options: Options
    rules: Sequence[Rule]
    selection: MetricSelection

    @classmethod
    def from_options(cls, options: Options) -> OutcomePlan:
        """Parse the rules and metrics of `options`. Raise `PrederrError` for an invalid one."""
        rules = [parse_rule(text, options) for text in dict.fromkeys(options.require)]
        rule_metric_names = [rule.metric.name for rule in rules if rule.metric]
        return cls(options, rules, select_metrics(options, rule_metric_names))
