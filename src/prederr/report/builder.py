"""Assemble a `Document` from a result, within the size limits of an output format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from prederr.charts.figure import Figure
from prederr.config.options import SECTIONS
from prederr.report import (
    appendix_sections,
    comparison_sections,
    detail_sections,
    exclusion_section,
    gate_results,
    gate_section,
    metric_sections,
)
from prederr.report.document import Block, Document, Heading, Note, PageLimits, Section
from prederr.report.formatter import (
    OutcomeFormatter,
    create_formatters,
    format_name,
    sort_failed_first,
)
from prederr.report.key_table import build_key_table
from prederr.report.summary import describe_convention, list_summary_paragraphs
from prederr.result import Result
lazy from prederr.charts.builder import build_figures

# Other sections use their capitalized ID.
_SECTION_TITLES = {
    "comparison": "Model comparison",
    "largest": "Largest errors",
    "time": "Errors over time",
    "exclusions": "Exclusions and input checks",
}
# By section ID: the function that builds the text and tables for one outcome.
_OUTCOME_BLOCK_BUILDERS: dict[str, Callable[[OutcomeFormatter, PageLimits], Iterable[Block]]] = {
    "baseline": comparison_sections.build_baseline_blocks,
    "overall": metric_sections.build_overall_blocks,
    "comparison": comparison_sections.build_comparison_blocks,
    "ranges": metric_sections.build_range_blocks,
    "strata": metric_sections.build_stratum_blocks,
    "time": lambda formatter, page_limits: (),  # charts only
    "subjects": detail_sections.build_subject_blocks,
    "largest": detail_sections.build_largest_error_blocks,
    "exclusions": exclusion_section.build_exclusion_blocks,
    "methods": appendix_sections.build_method_blocks,
}
# By section ID: the function that builds the notes that follow the last outcome.
_NOTE_BUILDERS = {
    "overall": metric_sections.build_overall_notes,
    "ranges": metric_sections.build_range_notes,
    "methods": appendix_sections.build_method_notes,
}
_MAX_DETAILED_OUTCOMES = 12
_ROWS_PER_DETAILED_OUTCOME = 10
_MAX_FINDINGS = 40

# The figures of each outcome, by section ID.
type _FigureIndex = dict[OutcomeFormatter, dict[str, list[Figure]]]


class ReportBuilder:
    """A builder of one result's documents. They share its figures, which are built lazily."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self._formatters = create_formatters(result)
        self._gate_results = gate_results.list_gate_results(result)
        selected_ids = result.options.sections
        self._section_ids = [
            section_id
            for section_id in SECTIONS
            if selected_ids is None or section_id in selected_ids
        ]

    def build_document(
        self, output_format: str, page_limits: PageLimits, *, with_figures: bool
    ) -> Document:
        """Return the report within `page_limits`; its reproduce command names `output_format`."""
        result = self.result
        figures = self._figure_index if with_figures else {}
        sections = [
            Section(
                section_id,
                _SECTION_TITLES.get(section_id, section_id.capitalize()),
                list(self._build_section_blocks(section_id, output_format, page_limits, figures)),
            )
            for section_id in self._section_ids
        ]
        findings = [(finding.code, finding.message) for finding in result.findings[:_MAX_FINDINGS]]
        if omitted_count := len(result.findings) - len(findings):
            findings.append(("more", f"The JSON result has {omitted_count:,} more findings."))
        return Document(
            title=result.options.title,
            passed=result.passed if self._gate_results else None,
            verdict_lines=gate_results.format_verdict_lines(result, self._gate_results),
            summary=list_summary_paragraphs(result, self._formatters),
            key_table=build_key_table(self._formatters, page_limits),
            key_figure=_get_key_figure(figures),
            convention=describe_convention(self._formatters),
            notes=result.options.note,
            findings=findings,
            sections=[section for section in sections if section.blocks],
        )

    def render_to_fit(
        self,
        output_format: str,
        page_limits: PageLimits,
        *,
        with_figures: bool,
        render: Callable[[Document], str],
        is_small_enough: Callable[[str], bool],
        reduce_max_rows: Callable[[int, Document], int],
    ) -> str:
        """Return `render(document)`, dropping rows until the text `is_small_enough`.

        After each oversized attempt, `reduce_max_rows(max_rows, document)` gives the next row
        limit. If it gives the same limit, the oversized text is returned.
        """
        while True:
            document = self.build_document(output_format, page_limits, with_figures=with_figures)
            text = render(document)
            max_rows = reduce_max_rows(page_limits.max_rows, document)
            if is_small_enough(text) or max_rows == page_limits.max_rows:
                return text
            page_limits = replace(page_limits, max_rows=max_rows)

    def get_figures(self) -> list[Figure]:
        """Return every figure that a document of this result can contain."""
        return [
            figure
            for figures_by_section in self._figure_index.values()
            for figures in figures_by_section.values()
            for figure in figures
        ]

    @cached_property
    def _figure_index(self) -> _FigureIndex:
        formatters = sort_failed_first(self._formatters)[:_MAX_DETAILED_OUTCOMES]
        figures = build_figures(self.result, formatters, self._section_ids)
        return dict(zip(formatters, figures, strict=True))

    def _select_detailed_outcomes(self, page_limits: PageLimits) -> Sequence[OutcomeFormatter]:
        """Return the outcomes that get sections within `page_limits`, preferring failed ones."""
        max_count = max(page_limits.max_rows // _ROWS_PER_DETAILED_OUTCOME, 1)
        selected = sort_failed_first(self._formatters)[: min(max_count, _MAX_DETAILED_OUTCOMES)]
        return [formatter for formatter in self._formatters if formatter in selected]

    def _build_section_blocks(
        self, section_id: str, output_format: str, page_limits: PageLimits, figures: _FigureIndex
    ) -> Iterator[Block]:
        """Yield the blocks of the section `section_id`; none if it does not apply to the run."""
        if section_id == "gates":
            yield from gate_section.build_gate_blocks(self._gate_results, page_limits)
        elif section_id == "provenance":
            yield from appendix_sections.build_provenance_blocks(
                self.result, output_format, page_limits
            )
        else:
            yield from self._build_outcome_blocks(section_id, page_limits, figures)
        if section_id == "exclusions":
            yield from exclusion_section.build_unassigned_blocks(self.result)
        elif section_id == "time" and section_id in (self.result.options.sections or ()):
            yield from self._explain_empty_time_section(has_figures=bool(figures))

    def _explain_empty_time_section(self, has_figures: bool) -> Iterator[Block]:
        """Yield a note if the section "time" has no charts, for lack of --time or `has_figures`."""
        if not any(formatter.options.time for formatter in self._formatters):
            yield Note("This section is empty, because it needs a --time column.")
        elif not has_figures:
            yield Note(
                "This section consists of charts, which this format does not show. Write an HTML"
                " or Word report, or add --figures to a Markdown report."
            )

    def _build_outcome_blocks(
        self, section_id: str, page_limits: PageLimits, figures: _FigureIndex
    ) -> Iterator[Block]:
        """Yield each detailed outcome's blocks and `figures` for `section_id`, then the notes."""
        formatters = self._select_detailed_outcomes(page_limits)
        key_figure = _get_key_figure(figures)
        for formatter in formatters:
            blocks = list(_OUTCOME_BLOCK_BUILDERS[section_id](formatter, page_limits))
            section_figures = figures.get(formatter, {}).get(section_id, ())
            blocks += [figure for figure in section_figures if figure is not key_figure]
            if blocks and formatter.outcome.name is not None:
                yield Heading(format_name(formatter.outcome.name))
            yield from blocks
        if section_id in _NOTE_BUILDERS:
            yield from _NOTE_BUILDERS[section_id](formatters)
        if section_id in ("overall", "exclusions") and len(formatters) < len(self._formatters):
            yield Note(
                f"The sections show {len(formatters):,} of the {len(self._formatters):,} outcomes,"
                " giving priority to those that failed a gate. The JSON result and --export include"
                " all outcomes."
            )


def _get_key_figure(figures: _FigureIndex) -> Figure | None:
    """Return the first screen's figure: the first overall one of the first outcome in `figures`."""
    figures_by_section = next(iter(figures.values()), {})
    return next(iter(figures_by_section.get("overall", ())), None)
