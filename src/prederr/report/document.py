"""The format-independent document model. Its text is unescaped; each writer escapes it.

User templates read these objects, so their fields, properties and `kind` values are public.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from operator import add
from typing import ClassVar, NamedTuple

from prederr.charts.figure import Figure
from prederr.formatting import DASH

# Text cells and heading words with more characters than this may wrap.
MAX_UNWRAPPED_LENGTH = 24
COLUMN_SPACING = 2
_INTEGER_CHARACTERS = f"-{DASH},0123456789"


@dataclass(frozen=True, kw_only=True)
class PageLimits:
    """The size limits of one output format."""

    # Applies to tables whose row count grows with the input.
    max_rows: int
    # In characters.
    width: int


class TableCell(NamedTuple):
    """A formatted value with an optional confidence interval and footnote marker."""

    value_text: str
    # The unrounded value of a number, or the rank of a label.
    sort_value: float | None = None
    # The formatted lower and upper limits.
    interval: tuple[str, str] | None = None
    # Appended to `value_text`.
    marker: str = ""
    # The unshortened text of a name that `value_text` shortens; otherwise empty.
    full_text: str = ""

    @property
    def fraction_width(self) -> int:
        """The number of characters after the integer part, including the marker."""
        return len(self.value_text.lstrip(_INTEGER_CHARACTERS) + self.marker)

    def format_lines(self, max_lines: int) -> list[str]:
        """Return the cell's text on up to `max_lines` lines (1 to 3).

        One line reads "2.67 (2.06 to 3.46)". With two, the interval has its own line; with three,
        each limit has.
        """
        estimate = self.value_text + self.marker
        if self.interval is None:
            return [estimate]
        low, high = self.interval
        if max_lines == 1:
            return [f"{estimate} ({low} to {high})"]
        if max_lines == 2:
            return [estimate, f"({low} to {high})"]
        return [estimate, f"({low} to", f"{high})"]


@dataclass(frozen=True, kw_only=True)
class Column:
    """A table column: its heading and its cells."""

    label: str
    table_cells: Sequence[TableCell]
    unit: str = ""
    # A heading that spans adjacent columns, such as their model.
    group: str = ""
    numeric: bool = True
    # Whether the column identifies the rows.
    is_key: bool = False
    is_count: bool = False

    @property
    def heading(self) -> str:
        """The group, label and unit on one line."""
        label = f"{self.group}: {self.label}" if self.group else self.label
        return f"{label} ({self.unit})" if self.unit else label

    @cached_property
    def cells(self) -> list[str]:
        """The single-line text of each cell."""
        return [
            cell.format_lines(1)[0] if cell.interval else cell.value_text + cell.marker
            for cell in self.table_cells
        ]

    @cached_property
    def order(self) -> list[float | None]:
        """The sort value of each cell; empty if the column sorts as text."""
        values = [cell.sort_value for cell in self.table_cells]
        return values if self.numeric or any(value is not None for value in values) else []

    @cached_property
    def right_padding(self) -> list[int]:
        """The number of spaces after each cell that aligns the decimal points."""
        if not self.numeric or any(cell.interval for cell in self.table_cells):
            return [0] * len(self.table_cells)
        fraction_widths = [cell.fraction_width for cell in self.table_cells]
        max_width = max(fraction_widths, default=0)
        return [max_width - width for width in fraction_widths]

    def format_aligned_cells(self, max_lines: int = 1) -> list[list[str]]:
        """Return up to `max_lines` lines for each cell, padded to align the decimal points."""
        return [
            [line + " " * padding for line in cell.format_lines(max_lines)]
            for cell, padding in zip(self.table_cells, self.right_padding, strict=True)
        ]

    def measure_width(self, max_lines: int = 1) -> int:
        """Return the minimum width in characters if each cell has up to `max_lines` lines."""
        if max_lines == 1:  # The case of long tables, which needs no padded copy of each cell.
            widths = map(add, map(len, self.cells), self.right_padding, strict=True)
        else:
            widths = map(len, chain.from_iterable(self.format_aligned_cells(max_lines)))
        cell_width = max(widths, default=0)
        if not self.numeric:
            cell_width = min(cell_width, MAX_UNWRAPPED_LENGTH)
        heading_words = [*self.label.split(), *f"({self.unit})".split()]
        return max(cell_width, min(max(map(len, heading_words)), MAX_UNWRAPPED_LENGTH))

    def measure_outer_width(self, max_lines: int = 1) -> int:
        """Return `measure_width(max_lines)` plus the spacing between columns."""
        return self.measure_width(max_lines) + COLUMN_SPACING


class OmittedRows(NamedTuple):
    """Rows that a filterable table lacks for one reason, which its filter reports."""

    # Completes a sentence that starts with a row's name.
    reason: str
    row_count: int
    # Empty if there are too many to embed in a page.
    names: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table with a caption and an optional footnote."""

    kind: ClassVar[str] = "table"
    caption: str
    columns: Sequence[Column]
    note: str = ""
    # Whether the HTML report adds a filter box.
    filterable: bool = False
    omitted_rows: Sequence[OmittedRows] = ()
    # The indices of the rows to highlight as failed.
    failed: Collection[int] = ()
    # The number of lines of a cell that has an interval.
    lines: int = 1

    @property
    def width(self) -> int:
        """The minimum width in characters."""
        return sum(column.measure_outer_width(self.lines) for column in self.columns)

    @property
    def height(self) -> int:
        """The number of body rows."""
        return len(self.columns[0].table_cells)

    def find_repeated_keys(self) -> list[bool]:
        """Return, for each row, whether its first key repeats that of the previous row.

        Writers hide such keys. A table with a single key column has none.
        """
        if sum(column.is_key for column in self.columns) < 2:
            return [False] * self.height
        keys = self.columns[0].cells
        return [index > 0 and keys[index] == keys[index - 1] for index in range(self.height)]


@dataclass(frozen=True)
class Paragraph:
    """Body text. Subclasses differ only in the style that writers give them."""

    kind: ClassVar[str] = "paragraph"
    text: str


class Heading(Paragraph):
    """The subheading of one outcome within a section."""

    kind = "heading"


class Note(Paragraph):
    """Guidance on interpreting a section."""

    kind = "note"


class Command(Paragraph):
    """A shell command."""

    kind = "command"


class SummaryParagraph(Paragraph):
    """A paragraph of the summary on the first screen."""

    kind = "summary"


class Convention(Paragraph):
    """The definition of an error: its sign, scale and units."""

    kind = "convention"


class UserNote(Paragraph):
    """The text of one --note option."""

    kind = "user_note"


@dataclass(frozen=True)
class Verdict:
    """The PASSED or FAILED line, followed by failure details and caveats."""

    kind: ClassVar[str] = "verdict"
    passed: bool
    lines: Sequence[str]


@dataclass(frozen=True)
class DefinitionList:
    """A list of (term, description) pairs."""

    kind: ClassVar[str] = "facts"
    items: Sequence[tuple[str, str]]


type Block = Table | Paragraph | Verdict | DefinitionList | Figure


@dataclass(frozen=True)
class Section:
    """A titled sequence of blocks. `id` is its name in --sections."""

    id: str
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True, kw_only=True)
class Document:
    """A report: the title, the first screen, the findings and the sections."""

    title: str
    # None if the run has no gates.
    passed: bool | None
    verdict_lines: Sequence[str]
    # The first paragraph gives the record counts; the others give the results.
    summary: Sequence[str]
    key_table: Table
    key_figure: Figure | None
    convention: str
    notes: Sequence[str]
    # (code, message) pairs.
    findings: Sequence[tuple[str, str]]
    sections: Sequence[Section]

    @property
    def verdict(self) -> str:
        """The verdict as one paragraph; empty if the run has no gates."""
        return " ".join(self.verdict_lines)

    def list_opening_blocks(self, compact: bool = False) -> list[Block]:
        """Return the blocks between the title and the findings, in display order.

        If `compact`, the record counts move from the summary to the paragraph below the table.
        """
        summary, convention = self.summary, self.convention
        if compact:
            summary, convention = summary[1:], f"{summary[0]} {convention}"
        blocks: list[Block | None] = [
            None if self.passed is None else Verdict(self.passed, self.verdict_lines),
            *map(SummaryParagraph, summary),
            self.key_table,
            Convention(convention),
            *map(UserNote, self.notes),
            self.key_figure,
        ]
        return [block for block in blocks if block is not None]
