"""Build the gates section: the result of each gate, the failed groups and the rules in words."""

from collections.abc import Iterator, Mapping, Sequence

from prederr.formatting import format_list, join_sentences, quote_value, shorten_text
from prederr.report.document import Block, Column, DefinitionList, PageLimits, Table, TableCell
from prederr.report.formatter import format_name
from prederr.report.gate_results import MAX_RULE_LENGTH, GateResult, GroupCheck
from prederr.report.table_parts import STATUS_LABELS, build_text_column, format_truncation_note

type _Row = tuple[GateResult, GroupCheck]


def build_gate_blocks(gates: Sequence[GateResult], page_limits: PageLimits) -> Iterator[Block]:
    """Yield the tables and rule descriptions of `gates`, failures first; nothing without gates."""
    if not gates:
        return
    shown_gates = sorted(gates, key=lambda gate: not gate.failures)[: page_limits.max_rows]
    yield _build_gate_table(shown_gates, len(gates))
    yield DefinitionList(_list_rule_descriptions(shown_gates))
    if gates_with_failed_groups := [gate for gate in shown_gates if gate.failures > 1]:
        yield _build_failed_group_table(gates_with_failed_groups, page_limits)


def _build_gate_table(shown_gates: Sequence[GateResult], gate_count: int) -> Table:
    """Return a row for each of `shown_gates`, with its worst group or the closest to failing."""
    rows = [(gate, gate.listed_groups[0]) for gate in shown_gates]
    markers = _assign_footnote_markers(rows)
    results = (
        join_sentences(STATUS_LABELS[not gate.failures], markers.get(check.note))
        for gate, check in rows
    )
    columns = [build_text_column("Result", results), *_build_gate_columns(rows)]
    failed_groups = [gate.failed_groups_label for gate in shown_gates]
    if any(failed_groups):
        columns.append(build_text_column("Failed in", failed_groups))
    return Table(
        caption="Result of each gate (one rule applied to one model)",
        columns=[*columns, *_build_value_columns(rows)],
        note=join_sentences(
            any(failed_groups)
            and "If a rule tests several groups, the table gives the worst group or, if all passed,"
            " the group closest to the threshold.",
            format_truncation_note(len(shown_gates), gate_count, "gates", "gates"),
            _format_footnotes(markers),
        ),
        failed=[index for index, gate in enumerate(shown_gates) if gate.failures],
    )


def _build_failed_group_table(gates: Sequence[GateResult], page_limits: PageLimits) -> Table:
    """Return a row for each listed group of the failed `gates`, truncated to `page_limits`."""
    rows = [(gate, check) for gate in gates for check in gate.listed_groups][: page_limits.max_rows]
    columns = [*_build_gate_columns(rows), *_build_value_columns(rows)]
    if markers := _assign_footnote_markers(rows):
        columns.append(
            build_text_column("Note", (markers.get(check.note, "") for _, check in rows))
        )
    failure_count = sum(gate.failures for gate in gates)
    return Table(
        caption="Gates that failed in several groups, worst group first",
        columns=columns,
        note=join_sentences(
            _format_footnotes(markers),
            format_truncation_note(len(rows), failure_count, "failed groups", "gates"),
        ),
    )


def _assign_footnote_markers(rows: Sequence[_Row]) -> dict[str, str]:
    """Return a footnote marker such as "[1]" for each distinct note of `rows`."""
    notes = dict.fromkeys(check.note for _, check in rows if check.note)
    return {note: f"[{number}]" for number, note in enumerate(notes, 1)}


def _format_footnotes(markers: Mapping[str, str]) -> str:
    return " ".join(f"{marker} {note}" for note, marker in markers.items())


def _build_gate_columns(rows: Sequence[_Row]) -> list[Column]:
    """Return the rule of each of `rows`, with any outcome and its model."""
    rules = (shorten_text(gate.rule, MAX_RULE_LENGTH) for gate, _ in rows)
    columns = [build_text_column("Rule", rules, is_key=True)]
    if any(gate.outcome is not None for gate, _ in rows):
        columns.append(
            build_text_column("Outcome", (format_name(gate.outcome) for gate, _ in rows))
        )
    return [*columns, build_text_column("Model", (format_name(gate.model) for gate, _ in rows))]


def _build_value_columns(rows: Sequence[_Row]) -> list[Column]:
    """Return the group, value, threshold and unit columns of `rows`."""
    checks = [check for _, check in rows]
    columns = []
    if not all(check.is_overall for check in checks):
        groups = (shorten_text(check.group, MAX_RULE_LENGTH) for check in checks)
        columns.append(build_text_column("Group", groups))
    value_cells = [TableCell(check.value_text, check.value) for check in checks]
    limit_cells = [TableCell(check.limit_text, check.limit) for check in checks]
    columns += [
        Column(label="Value", table_cells=value_cells),
        Column(label="Threshold", table_cells=limit_cells),
    ]
    if any(gate.unit for gate, _ in rows):
        columns.append(build_text_column("Unit", (gate.unit for gate, _ in rows)))
    return columns


def _list_rule_descriptions(gates: Sequence[GateResult]) -> list[tuple[str, str]]:
    """Return (rule, the rule in words) for `gates`, with the outcomes where the words differ."""
    outcomes_by_rule: dict[str, dict[str, dict[str | None, None]]] = {}
    for gate in gates:
        descriptions = outcomes_by_rule.setdefault(shorten_text(gate.rule, MAX_RULE_LENGTH), {})
        descriptions.setdefault(gate.description, {})[gate.outcome] = None
    items = []
    for rule, descriptions in outcomes_by_rule.items():
        for description, outcomes in descriptions.items():
            names = format_list([*map(quote_value, outcomes)])
            items.append((f"{rule} (for {names})" if len(descriptions) > 1 else rule, description))
    return items
