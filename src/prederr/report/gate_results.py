"""Present gate results as text: the verdict, and the messages for standard error and JUnit.

A gate is one rule applied to one model and outcome. The verdict, the gates table and JUnit all
count gates.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from prederr.formatting import (
    escape_unprintable,
    format_count,
    format_distinct,
    format_list,
    format_sentence,
    join_sentences,
    quote_value,
    shorten_text,
)
from prederr.metric_info import RELATIVE_TOLERANCE
from prederr.report.formatter import OutcomeFormatter, attach_unit
from prederr.result import OutcomeResult, Result
from prederr.rule_info import Rule
lazy from prederr.report.rule_text import (
    COMPARISON_PHRASES,
    describe_rule,
    describe_tested_value,
    format_rule_unit,
    is_default_rule,
)

MAX_RULE_LENGTH = 120
_MAX_LISTED_GROUPS = 10
_MAX_VERDICT_FAILURES = 3
_MAX_VERDICT_MODELS = 8
_MAX_VERDICT_FINDINGS = 8
_MAX_STDERR_FAILURES = 50
# The findings that the verdict repeats, because they limit what a passed gate shows.
_CAVEAT_CODES = ("one_sided_rule", "baseline_differs", "missing_model")
# The `where` of the gate rows that test no particular group.
_OVERALL = "overall"
_OVERALL_BY_WEIGHT = "overall, by weight"
_EXPORT_HINT = "--export gates=gates.csv lists all of them."


class GroupCheck(NamedTuple):
    """A rule's value and threshold in one group: overall, a range, a stratum or a subject."""

    group: str
    value: float | None
    limit: float | None
    value_text: str
    limit_text: str
    # Sentences that explain a failure, if the value and the threshold do not.
    note: str
    # The group, the value, the requirement and `note`, as sentences.
    description: str

    @property
    def is_overall(self) -> bool:
        return self.group == _OVERALL


@dataclass(frozen=True, kw_only=True)
class GateResult:
    """The result of one rule for one model and outcome.

    JUnit templates read `rule`, `model`, `outcome`, `failures` and `failure_lines()`.
    """

    rule: str
    # Whether the rule applies without a --require of its own.
    is_default: bool
    # The rule in words.
    description: str
    unit: str
    # As in `Rule.scope`.
    scope: str
    model: str
    outcome: str | None
    group_count: int
    # The number of groups that failed.
    failures: int
    # The worst failed groups or, if none failed, the group closest to the threshold.
    listed_groups: list[GroupCheck]

    @property
    def model_label(self) -> str:
        """The model and any outcome, such as "model 'base', outcome 'systolic'"."""
        model = f"model {quote_value(self.model)}"
        return model if self.outcome is None else f"{model}, outcome {quote_value(self.outcome)}"

    @property
    def failed_groups_label(self) -> str:
        """The failed groups, such as "2 of 4 ranges"; empty if the rule tests only one value."""
        if self.group_count == 1 or self.scope == "counts":
            return ""
        noun = "strata" if self.scope == "stratum" else f"{self.scope}s"
        return f"{self.failures:,} of {self.group_count:,} {noun}"

    @property
    def failure_heading(self) -> str:
        """The rule, the model and the number of failed groups, as a clause."""
        noun = "The default rule" if self.is_default else "Rule"
        heading = (
            f"{noun} '{shorten_text(self.rule, MAX_RULE_LENGTH)}' fails for {self.model_label}"
        )
        return f"{heading}, in {self.failed_groups_label}" if self.failed_groups_label else heading

    def failure_lines(self) -> list[str]:
        """Return a line for each listed group, and one that counts any unlisted failures."""
        lines = [check.description for check in self.listed_groups]
        if (omitted_count := self.failures - len(lines)) > 0:
            lines.append(f"{omitted_count:,} more failed. {_EXPORT_HINT}")
        return lines


def list_gate_results(result: Result) -> list[GateResult]:
    """Return a `GateResult` for each outcome, rule and model of `result`, in that order."""
    return [gate for outcome in result.outcomes for gate in _iter_gate_results(outcome)]


def list_named_subjects(outcome: OutcomeResult) -> list[str]:
    """Return the full names of the subjects that the gate results of `outcome` list."""
    return [
        check.group.removeprefix("subject ")
        for gate in _iter_gate_results(outcome)
        if gate.scope == "subject"
        for check in gate.listed_groups
        if not check.is_overall
    ]


def _iter_gate_results(outcome: OutcomeResult) -> Iterator[GateResult]:
    if outcome.gates.is_empty():
        return
    formatter = OutcomeFormatter(outcome)
    distance = (pl.col("value") - pl.col("limit")).abs()
    is_at_limit = distance <= RELATIVE_TOLERANCE * pl.col("limit").abs()
    for rows in outcome.gates.with_columns(is_at_limit=is_at_limit).partition_by("rule", "model"):
        rule = outcome.rules[rows["rule"][0]]
        failed_rows = rows.filter(passed=False)
        if failed_rows.is_empty():
            listed_rows = rows.sort(distance, maintain_order=True).head(1)
        else:
            # A row can fail on an omission with a value that meets the threshold by a wide margin.
            failure_sign = {"<": 1, ">": -1}.get(rule.comparison[0])
            severity = (
                failure_sign * (pl.col("value") - pl.col("limit")) if failure_sign else distance
            )
            worst_first = failed_rows.sort(severity, descending=True, maintain_order=True)
            listed_rows = worst_first.head(_MAX_LISTED_GROUPS)
        yield GateResult(
            rule=rule.text,
            is_default=is_default_rule(rule, formatter),
            description=describe_rule(rule, formatter),
            unit=format_rule_unit(rule, formatter),
            scope=rule.scope,
            model=rows["model"][0],
            outcome=outcome.name,
            group_count=rows.height,
            failures=failed_rows.height,
            listed_groups=[
                _build_group_check(row, rule, formatter) for row in listed_rows.to_dicts()
            ],
        )


def _build_group_check(row: dict[str, Any], rule: Rule, formatter: OutcomeFormatter) -> GroupCheck:
    """Format the gates `row` of `rule`, with enough digits to distinguish value and threshold."""
    group, value, limit = row["where"], row["value"], row["limit"]
    if rule.scope == "range":
        group = _format_range_names(group, formatter.outcome)
    value_text, limit_text = format_distinct(
        value, limit, formatter.options.digits, row["is_at_limit"]
    )
    if not rule.tests_metric:
        value_text, limit_text = (
            _format_integer(value, value_text),
            _format_integer(limit, limit_text),
        )
    name, unit = describe_tested_value(rule, formatter), format_rule_unit(rule, formatter)
    if group == _OVERALL_BY_WEIGHT:
        name = name.replace("number of", "total weight of the", 1)
    comparison = COMPARISON_PHRASES[rule.comparison]
    if value is None:
        statement = f"the {name} could not be evaluated"
    else:
        statement = f"the {name} is {attach_unit(value_text, unit)}"
        if limit is not None:
            statement += f" (required: {comparison} {attach_unit(limit_text, unit)})"
    extremes = ""
    if rule.contrast:
        # The group reads "across site (largest: ...; smallest: ...)"; `name` has the first part.
        extremes = group.partition(" (")[2].removesuffix(")")
        group = extremes or group
    elif group not in (_OVERALL, _OVERALL_BY_WEIGHT):
        statement = f"for {shorten_text(group)}, {statement}"
    note = ""
    if row["note"] and not row["passed"]:
        # The note of a count lists its parts, and is not a clause.
        note = format_sentence(f"cause: {row['note']}" if rule.scope == "counts" else row["note"])
    return GroupCheck(
        group=group,
        value=value,
        limit=limit,
        value_text=value_text,
        limit_text=limit_text,
        note=note,
        description=join_sentences(
            format_sentence(statement), extremes and format_sentence(extremes), note
        ),
    )


def _format_range_names(text: str, outcome: OutcomeResult) -> str:
    """Return `text` with each "range LABEL" quoted and rounded as in the tables of `outcome`."""
    exact_labels = outcome.options.labels or outcome.ranges.format_labels()
    display_labels = dict(zip(exact_labels, outcome.range_labels, strict=True))
    # The label ends the text or, for gap() and ratio(), precedes ";" or ")".
    pattern = f"range ({'|'.join(map(re.escape, display_labels))})(?=[;)]|$)"
    return re.sub(pattern, lambda match: f"range {quote_value(display_labels[match[1]])}", text)


def _format_integer(count: float | None, rounded_text: str) -> str:
    """Return `count` with thousands separators if it is an integer, and else `rounded_text`."""
    return f"{count:,.0f}" if count is not None and count.is_integer() else rounded_text


def format_verdict_lines(result: Result, gates: Sequence[GateResult]) -> list[str]:
    """Return the PASSED or FAILED line, the first failures and the caveats; [] without `gates`."""
    if not gates:
        return []
    failed_gates = [gate for gate in gates if gate.failures]
    failure_lines = [
        f"{gate.failure_heading}. {gate.listed_groups[0].description}"
        for gate in failed_gates[:_MAX_VERDICT_FAILURES]
    ]
    if omitted_count := len(failed_gates) - len(failure_lines):
        failure_lines.append(f"{format_count(omitted_count, 'more gate')} failed.")
    return list(_iter_verdict_lines(result, gates, failure_lines))


def format_gate_messages(result: Result) -> list[str]:
    """Return a message for each failed gate of `result`, then the verdict; [] without gates."""
    gates = list_gate_results(result)
    if not gates:
        return []
    failed_gates = [gate for gate in gates if gate.failures]
    messages = []
    for gate in failed_gates[:_MAX_STDERR_FAILURES]:
        details = "; ".join(filter(None, [gate.model_label, gate.failed_groups_label]))
        lines = [f"Gate failed: {gate.rule} ({details})", *gate.failure_lines()]
        messages.append("\n  ".join(map(escape_unprintable, lines)))
    if omitted_count := len(failed_gates) - len(messages):
        messages.append(f"{format_count(omitted_count, 'more gate')} failed. {_EXPORT_HINT}")
    verdict = _iter_verdict_lines(result, gates, failure_lines=[])
    return [*messages, "\n  ".join(map(escape_unprintable, verdict))]


def _iter_verdict_lines(
    result: Result, gates: Sequence[GateResult], failure_lines: Sequence[str]
) -> Iterator[str]:
    """Yield the PASSED or FAILED line, the models' verdicts, `failure_lines` and the caveats."""
    total = format_count(len(gates), "gate")
    if failed_count := sum(bool(gate.failures) for gate in gates):
        yield f"FAILED: {failed_count:,} of {total} failed."
    else:
        yield f"PASSED: {len(gates):,} of {total} passed."
    if len(result.models) > 1:
        yield _describe_model_verdicts(result, gates)
    yield from failure_lines
    yield from _iter_caveats(result)


def _describe_model_verdicts(result: Result, gates: Sequence[GateResult]) -> str:
    """Return sentences that name the models of `result` that failed and passed `gates`."""

    def format_models(label: str, models: Sequence[str]) -> str:
        names = format_list([*map(quote_value, models)], _MAX_VERDICT_MODELS)
        return f"{label}: {names}." if models else ""

    failed_models = list(dict.fromkeys(gate.model for gate in gates if gate.failures))
    # A rule on the counts has a row for every model, but does not test the model's predictions.
    model_gates = [gate for gate in gates if gate.scope != "counts"] or gates
    tested_models = list(dict.fromkeys(gate.model for gate in model_gates))
    other_models = [model for model in tested_models if model not in failed_models]
    other_label = "Models that passed"
    if any(gate.failures and gate.scope == "counts" for gate in gates):
        other_label = "Models with no verdict, because the shared data failed a rule on the counts"
    untested_models = [
        model for model in result.models if model not in (*tested_models, *failed_models)
    ]
    return join_sentences(
        format_models("Models that failed", failed_models),
        format_models(other_label, other_models),
        format_models("Not tested by any rule", untested_models),
    )


def _iter_caveats(result: Result) -> Iterator[str]:
    """Yield the sentences that qualify the verdict of `result`: what the gates did not test."""
    outcomes = result.outcomes
    yield from result.allowances
    censored_count = sum(
        exclusion.row_count
        for outcome in outcomes
        for exclusion in outcome.record_counts.exclusions
        if exclusion.reason == "censored"
    )
    if censored_count:
        noun = "censored row" if result.options.model_column else "censored record"
        verb = "was" if censored_count == 1 else "were"
        yield f"{format_count(censored_count, noun)} {verb} not scored."
    if ungated_count := sum(outcome.gates.is_empty() for outcome in outcomes):
        yield f"No rule applies to {ungated_count:,} of the {len(outcomes):,} outcomes."
    repeated_findings = [finding for finding in result.findings if finding.code in _CAVEAT_CODES]
    yield from (finding.message for finding in repeated_findings[:_MAX_VERDICT_FINDINGS])
    if (omitted_count := len(repeated_findings) - _MAX_VERDICT_FINDINGS) > 0:
        yield f"See Findings for {format_count(omitted_count, 'more caveat')}."
