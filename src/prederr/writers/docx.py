"""Render the report as a Word document. Importing this module requires the `word` extra."""

import io
import zipfile
from datetime import UTC, datetime
from functools import cache
from typing import Any

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Mm, Pt, RGBColor
from resvg_py import svg_to_bytes

from prederr.charts.figure import MUTED_COLOR, TEXT_COLOR, UNITS_PER_MM, Figure
from prederr.charts.svg import FONTS, render_svg_file
from prederr.errors import PrederrError
from prederr.formatting import escape_unprintable
from prederr.report.builder import ReportBuilder
from prederr.report.document import Block, DefinitionList, PageLimits, Table, UserNote, Verdict
from prederr.writers.docx_tables import FAILURE_COLOR, compute_column_widths, render_table_rows

_PAGE_LIMITS = PageLimits(max_rows=300, width=118)
# A4, with margins that leave the width of two chart panels.
_PAGE_SIZE_MM = (210, 297)
_MARGIN_MM = 17
_TEXT_WIDTH_MM = _PAGE_SIZE_MM[0] - 2 * _MARGIN_MM
_MAX_FIGURE_HEIGHT_MM = 225
_FIGURE_DPI = 300
_MAX_TITLE_LENGTH = 255
# A fixed timestamp makes the output reproducible.
_TIMESTAMP = datetime(1980, 1, 1, tzinfo=UTC)

_PASSED_COLOR = RGBColor.from_string("00664B")
_FAILED_COLOR = RGBColor.from_string(FAILURE_COLOR)
_MUTED_COLOR = RGBColor.from_string(MUTED_COLOR.removeprefix("#"))
_TEXT_COLOR = RGBColor.from_string(TEXT_COLOR.removeprefix("#"))
# By style name: font size, color, space before and space after. Lengths are in points.
_STYLE_FORMATS = {
    "Normal": (10, _TEXT_COLOR, 0, 6),
    "Title": (20, _TEXT_COLOR, 0, 10),
    "Heading 1": (14, _TEXT_COLOR, 16, 6),
    "Heading 2": (11.5, _TEXT_COLOR, 10, 4),
    "Caption": (9, _TEXT_COLOR, 8, 4),
    "Note": (8.5, _MUTED_COLOR, 4, 8),
    "Command": (8, _TEXT_COLOR, 0, 6),
    "Table Text": (8, _TEXT_COLOR, 1, 1),
}
# By `Paragraph.kind`. Other kinds use "Normal".
_PARAGRAPH_STYLES = {
    "heading": "Heading 2",
    "note": "Note",
    "convention": "Note",
    "command": "Command",
}
# Horizontal borders above and below the table, as in journals.
_TABLE_STYLE = f"""<w:style {nsdecls("w")} w:type="table" w:customStyle="1" w:styleId="Results">
<w:name w:val="Results"/><w:basedOn w:val="TableNormal"/>
<w:tblPr><w:tblBorders><w:top w:val="single" w:sz="8"/><w:bottom w:val="single" w:sz="8"/>
</w:tblBorders><w:tblCellMar><w:left w:w="60" w:type="dxa"/><w:right w:w="60" w:type="dxa"/>
</w:tblCellMar></w:tblPr></w:style>"""


@cache
def validate_fonts() -> None:
    """Raise `PrederrError` if no chart font is installed; resvg would silently omit all text."""
    font_family = ", ".join(FONTS)
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9">'
        '<text y="8" font-family="{}">{}</text></svg>'
    )
    if svg_to_bytes(svg.format(font_family, "H")) == svg_to_bytes(svg.format(font_family, "")):
        message = f"The charts of a Word report need one of the fonts {font_family}."
        hint = "Install one, for example with: apt-get install fonts-liberation"
        raise PrederrError(message, hint, option="output")


def render_docx(builder: ReportBuilder) -> bytes:
    """Return the report of `builder` as the bytes of a .docx file."""
    document = builder.build_document("word", _PAGE_LIMITS, with_figures=True)
    writer = _DocxWriter(document.title)
    writer.add_paragraph(document.title, "Title")
    for block in document.list_opening_blocks():
        writer.add_block(block)
    writer.add_paragraph("Findings", "Heading 1")
    if document.findings:
        writer.add_block(DefinitionList(document.findings))
    else:
        writer.add_paragraph("None.")
    for section in document.sections:
        writer.add_paragraph(section.title, "Heading 1")
        for block in section.blocks:
            writer.add_block(block)
    return writer.to_bytes()


def _parse_element(tag: str, attributes: str = "", content: str = "") -> Any:
    """Return the WordprocessingML element `tag`; `attributes` and `content` are raw XML."""
    return parse_xml(f"<w:{tag} {nsdecls('w')} {attributes}>{content}</w:{tag}>")


class _DocxWriter:
    """A Word document under construction, with numbered tables and figures."""

    def __init__(self, title: str) -> None:
        self._document: Any = docx.Document()
        self._caption_counts = {"Table": 0, "Figure": 0}
        properties = self._document.core_properties
        properties.title = escape_unprintable(title)[:_MAX_TITLE_LENGTH]
        properties.author = properties.comments = ""
        properties.created = properties.modified = _TIMESTAMP
        self._configure_page()
        self._define_styles()

    def _configure_page(self) -> None:
        """Set the page size and the margins, and put the page number in the footer."""
        (page,) = self._document.sections
        page.page_width, page.page_height = map(Mm, _PAGE_SIZE_MM)
        page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Mm(_MARGIN_MM)
        footer = page.footer.paragraphs[0]
        footer.alignment = WD_ALIGN_PARAGRAPH.CENTER
        footer._p.append(_parse_element("fldSimple", 'w:instr="PAGE"', "<w:r><w:t>1</w:t></w:r>"))

    def _define_styles(self) -> None:
        styles = self._document.styles
        styles.element.append(parse_xml(_TABLE_STYLE))
        for name in ("Note", "Command", "Table Text"):
            styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = styles["Normal"]
        for name, (font_size, color, space_before, space_after) in _STYLE_FORMATS.items():
            style = styles[name]
            style.font.size = Pt(font_size)
            style.font.color.rgb = color
            style.paragraph_format.space_before = Pt(space_before)
            style.paragraph_format.space_after = Pt(space_after)
            style.paragraph_format.line_spacing = 1
        styles["Normal"].font.name = "Arial"
        styles["Command"].font.name = "Courier New"

    def add_paragraph(self, text: str, style: str = "Normal") -> Any:
        """Append `text` in the Word `style`, and return the python-docx paragraph."""
        return self._document.add_paragraph(escape_unprintable(text), style)

    def add_block(self, block: Block) -> None:
        """Append `block` in the style of its kind."""
        match block:
            case Verdict():
                for index, line in enumerate(block.lines):
                    (run,) = self.add_paragraph(line).runs
                    run.bold = index == 0
                    run.font.color.rgb = _PASSED_COLOR if block.passed else _FAILED_COLOR
            case Table():
                self._add_table(block)
            case Figure():
                self._add_figure(block)
            case DefinitionList():
                for term, description in block.items:
                    self._add_labeled_paragraph(term, description, "List Bullet")
            case UserNote():
                self._add_labeled_paragraph("Note", block.text, "Normal")
            case _:
                self.add_paragraph(block.text, _PARAGRAPH_STYLES.get(block.kind, "Normal"))

    def _add_labeled_paragraph(self, label: str, text: str, style: str) -> None:
        """Append "`label`: `text`" in the Word `style`, with the label in bold."""
        paragraph = self.add_paragraph("", style)
        paragraph.add_run(escape_unprintable(f"{label}: ")).bold = True
        paragraph.add_run(escape_unprintable(text))

    def _add_caption(self, sequence: str, text: str) -> Any:
        """Append and return the next caption of `sequence`, which is "Table" or "Figure".

        The number is a SEQ field, so Word renumbers it when it is copied to another document.
        """
        self._caption_counts[sequence] += 1
        caption = self.add_paragraph(f"{sequence} ", "Caption")
        number = f"<w:r><w:t>{self._caption_counts[sequence]}</w:t></w:r>"
        instruction = rf'w:instr="SEQ {sequence} \* ARABIC"'
        caption._p.append(_parse_element("fldSimple", instruction, number))
        caption.add_run(escape_unprintable(f". {text}"))
        return caption

    def _add_figure(self, figure: Figure) -> None:
        """Append `figure` as a PNG image with alt text, scaled to fit a page, and its caption."""
        paragraph = self.add_paragraph("")
        paragraph.paragraph_format.keep_with_next = True
        scale = min(1, _MAX_FIGURE_HEIGHT_MM * UNITS_PER_MM / figure.height)
        width = Mm(scale * figure.width / UNITS_PER_MM)
        # The caption includes the footnote.
        png = svg_to_bytes(render_svg_file(figure._replace(footnote="")), dpi=_FIGURE_DPI)
        picture = paragraph.add_run().add_picture(io.BytesIO(png), width=width)
        picture._inline.docPr.set("descr", escape_unprintable(figure.alt))
        caption = self._add_caption("Figure", f"{figure.title}. ")
        caption.add_run(escape_unprintable(figure.caption)).bold = False

    def _add_table(self, table: Table) -> None:
        """Append `table` with its caption and footnote."""
        self._add_caption("Table", table.caption).paragraph_format.keep_with_next = True
        word_table = self._document.add_table(0, len(table.columns), "Results")
        word_table.autofit = False
        widths_mm = compute_column_widths(table, _TEXT_WIDTH_MM)
        for column, width_mm in zip(word_table.columns, widths_mm, strict=True):
            column.width = Mm(width_mm)
        for row in render_table_rows(table, widths_mm):
            word_table._tbl.append(_parse_element("tr", content=row))
        self.add_paragraph(table.note, "Note")

    def to_bytes(self) -> bytes:
        """Return the document as a ZIP archive whose entries have a fixed timestamp."""
        original = io.BytesIO()
        self._document.save(original)
        reproducible = io.BytesIO()
        with zipfile.ZipFile(original) as source, zipfile.ZipFile(reproducible, "w") as copy:
            for name in source.namelist():
                copy.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
        return reproducible.getvalue()
