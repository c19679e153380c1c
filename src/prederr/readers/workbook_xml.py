"""Read from .xlsx and .ods XML what calamine does not expose, such as hidden rows and formulas."""

import io
import re
import zipfile
from dataclasses import dataclass, field
from xml.etree import ElementTree

from prederr import limits
from prederr.errors import PrederrError

SAVE_AS_CSV_HINT = "Save the sheet as CSV UTF-8, and pass that file."
_CELL_REFERENCE = rb"([A-Z]+)(\d+)"
_FORMULA_CELL = re.compile(
    rb'<c r="%s"([^>]*)><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v[^>/]*>([^<]*))?' % _CELL_REFERENCE
)
_HIDDEN_ROW = re.compile(rb'<(?:\w+:)?row\b(?=[^>]* hidden="[1t])[^>]* r="(\d+)"')
_UNCALCULATED_WORKBOOK = re.compile(rb'fullCalcOnLoad="[1t]|calcMode="manual"')
# OpenOffice stores an error as the number 0 or an empty string, and only displays its name.
_ODS_ERROR_CELL = re.compile(
    rb"<table:table-cell\b[^>]*>(?=\s*<text:p>(?:Err:\d+|#[A-Z/0]+[!?]?)</text:p>)"
)
_ODS_VALUE_ATTRIBUTE = re.compile(rb' (?:office|calcext):[\w-]*value[\w-]*="[^"]*"')
_ODS_TABLE_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass(frozen=True, kw_only=True)
class SheetMetadata:
    """Hidden rows, merged cells and formulas of a sheet. All indices are zero-based."""

    hidden_rows: list[range] = field(default_factory=list)
    # In an .ods file: (first column, first row, last row) of each merged range.
    merged_ranges: list[tuple[int, int, int]] = field(default_factory=list)
    # By column index: the rows whose formula has no stored result.
    uncalculated_rows: dict[int, list[int]] = field(default_factory=dict)


def inspect_workbook(name: str, content: bytes) -> tuple[bytes, dict[str, SheetMetadata]]:
    """Return `content` with .ods error cells replaced by #N/A, and metadata by sheet name.

    The binary formats .xls and .xlsb have no metadata. Raise PrederrError at `name` if a size limit
    is exceeded.
    """
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return content, {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
            limit = f"{limits.MAX_WORKBOOK_BYTES >> 30} GiB"
            message = f"The uncompressed workbook exceeds the limit of {limit}."
            raise PrederrError(message, SAVE_AS_CSV_HINT, name)
        for member in archive.namelist():
            if member.startswith("xl/worksheets/"):
                with archive.open(member) as stream:
                    _validate_sheet_size(name, stream.read(4096))
        if "xl/workbook.xml" in archive.namelist():
            return content, _inspect_xlsx(archive)
        if "content.xml" not in archive.namelist():
            return content, {}
        xml, error_count = _ODS_ERROR_CELL.subn(
            _rewrite_ods_error_cell, archive.read("content.xml")
        )
        has_layout = b"number-rows-spanned" in xml or b"table:visibility" in xml
        if error_count:
            content = _replace_member(archive, "content.xml", xml)
        return content, _read_ods_layout(xml) if has_layout else {}


def _inspect_xlsx(archive: zipfile.ZipFile) -> dict[str, SheetMetadata]:
    """Return the metadata of each sheet of the .xlsx `archive`, by name."""
    needs_calculation = bool(_UNCALCULATED_WORKBOOK.search(archive.read("xl/workbook.xml")))
    metadata = {}
    for sheet, member in _get_sheet_members(archive).items():
        xml = archive.read(member)
        hidden_row_numbers = map(int, _HIDDEN_ROW.findall(xml) if b" hidden=" in xml else ())
        metadata[sheet] = SheetMetadata(
            hidden_rows=[range(number - 1, number) for number in hidden_row_numbers],
            uncalculated_rows=_find_uncalculated_rows(xml, needs_calculation),
        )
    return metadata


def _rewrite_ods_error_cell(cell: re.Match[bytes]) -> bytes:
    """Return the start tag `cell` with the value #N/A."""
    start_tag = _ODS_VALUE_ATTRIBUTE.sub(b"", cell[0]).removesuffix(b">")
    return start_tag + b' office:value-type="string" office:string-value="#N/A">'


def _read_ods_layout(xml: bytes) -> dict[str, SheetMetadata]:
    """Return the merged ranges and hidden rows in the content `xml` of an .ods file, by sheet."""

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(_ODS_TABLE_NAMESPACE + attribute, "1"))

    metadata_by_sheet = {}
    metadata = SheetMetadata()
    row_index = 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag == _ODS_TABLE_NAMESPACE + "table":
            metadata_by_sheet[element.get(_ODS_TABLE_NAMESPACE + "name", "")] = metadata
            metadata = SheetMetadata()
            row_index = 0
        elif element.tag == _ODS_TABLE_NAMESPACE + "table-row":
            column_index = 0
            for cell in element:
                if (row_span := get_count(cell, "number-rows-spanned")) > 1:
                    metadata.merged_ranges.append(
                        (column_index, row_index, row_index + row_span - 1)
                    )
                column_index += get_count(cell, "number-columns-repeated")
            end_row = row_index + get_count(element, "number-rows-repeated")
            if element.get(_ODS_TABLE_NAMESPACE + "visibility", "visible") != "visible":
                metadata.hidden_rows.append(range(row_index, end_row))
            row_index = end_row
            element.clear()
    return metadata_by_sheet


def _get_sheet_members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the path in `archive` of each sheet's XML, by sheet name."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    members = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        for attribute, value in sheet.items():
            if attribute.endswith("}id"):
                members[sheet.get("name", "")] = "xl/" + re.sub("^/?xl/", "", targets[value])
    return members


def _validate_sheet_size(name: str, xml: bytes) -> None:
    """Raise PrederrError at `name` if the dimension declared in `xml` exceeds the cell limit.

    calamine allocates the whole rectangle, however few cells are filled.
    """
    corner = re.search(rb'<dimension ref="\w+:%s"' % _CELL_REFERENCE, xml)
    if corner and (_parse_column_index(corner[1]) + 1) * int(corner[2]) > limits.MAX_WORKBOOK_CELLS:
        message = f"A sheet's used range exceeds the limit of {limits.MAX_WORKBOOK_CELLS:,} cells."
        hint = "Delete the cells outside the table, or save the sheet as CSV UTF-8."
        raise PrederrError(message, hint, name)


def _find_uncalculated_rows(xml: bytes, needs_calculation: bool) -> dict[int, list[int]]:
    """Return the rows of uncalculated formulas in a sheet's `xml`, by column index.

    Libraries that cannot calculate store either no result, or 0 for every formula. A column of
    zeros counts only if `needs_calculation`: the workbook is calculated on load, or manually.
    """
    if b"<f" not in xml:
        return {}
    formulas_by_column: dict[bytes, list[tuple[int, bytes, bool]]] = {}
    for letters, row_number, attributes, result in _FORMULA_CELL.findall(xml):
        is_text = b't="str"' in attributes or b't="inlineStr"' in attributes
        formulas_by_column.setdefault(letters, []).append((int(row_number) - 1, result, is_text))
    rows_by_column = {}
    for letters, cells in formulas_by_column.items():
        is_all_zero = needs_calculation and all(result == b"0" for _, result, _ in cells)
        rows = [row for row, result, is_text in cells if is_all_zero or not (result or is_text)]
        if rows:
            rows_by_column[_parse_column_index(letters)] = rows
    return rows_by_column


def _replace_member(archive: zipfile.ZipFile, name: str, content: bytes) -> bytes:
    """Return a copy of `archive` in which the member `name` has `content`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as copy:
        for member in archive.namelist():
            copy.writestr(member, content if member == name else archive.read(member))
    return buffer.getvalue()


def _parse_column_index(letters: bytes) -> int:
    """Return the zero-based index of the column `letters`: A is 0, and AA is 26."""
    digits = (letter - ord("A") + 1 for letter in reversed(letters))
    return sum(digit * 26**power for power, digit in enumerate(digits)) - 1
