"""Opening and saving a person's own workbook: keeping what openpyxl would drop, and naming what cannot be kept."""

import re
import warnings
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl import Workbook, load_workbook
from openpyxl.workbook.properties import CalcProperties
from openpyxl.worksheet.datavalidation import DataValidation

from mdc_lightning.errors import InputError
from mdc_lightning.tables.sheets import sheet_parts

# What openpyxl does not write back, by the names of its parts in the file.
_LOST_PARTS = {
    r"xl/charts/chart": "some of the formatting of charts",
    r"xl/slicer|xl/timeline": "slicers",
    r"xl/threadedComments/": "the threads of comments, which become notes",
    r"xl/ctrlProps/|xl/activeX/": "form controls",
    r"xl/embeddings/": "embedded files",
    r"xl/richData/|xl/cellimages": "pictures and linked data inside cells",
    r"xl/connections|xl/queryTables/|xl/model/": "data connections",
    r"xl/metadata": "the spilling of array formulas, which keep their present size",
    r"xl/media/.*\.(emf|wmf|svg)$": "vector pictures",
}
# And by the tags in its drawings and sheets.
_LOST_TAGS = {
    rb"<(\w+:)?(sp|cxnSp|grpSp)[ >]": "shapes and text boxes",
    rb"<\w+:sparklineGroup[ >]": "sparklines",
    rb"<x14:conditionalFormatting[ >]": "the newer kinds of conditional format",
}
_FORMULA_CELL = re.compile(rb'<c r="(\w+)"([^>]*)>(<f[^>]*?(?:/>|>[^<]*</f>))(?:<v ?/>|<v></v>)</c>')


def open_workbook(path: Path) -> Workbook:
    """With its formulas. They are calculated again when it is next opened, since they may read the filled cells."""
    try:
        with warnings.catch_warnings(action="ignore"):  # `losses` says the same in plainer words.
            book = load_workbook(path, rich_text=True)
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(f"Cannot copy all of {path} ({error}). Save its table as CSV, and give that.") from error
    book.calculation = book.calculation or CalcProperties()
    book.calculation.fullCalcOnLoad = True
    with ZipFile(path) as archive:
        for title, part in sheet_parts(archive).items():
            for rule in _newer_validations(archive.read(part)):
                book[title].add_data_validation(rule)
    return book


def _newer_validations(xml: bytes) -> Iterator[DataValidation]:
    """Excel saves a drop-down that lists another sheet's cells in an extension, which openpyxl does not read."""
    if b"<x14:dataValidation " not in xml:
        return
    for rule in ElementTree.fromstring(xml).iterfind("{*}extLst//{*}dataValidation"):
        settings = {name: value for name, value in rule.items() if name in DataValidation.__attrs__}
        formulas = {name: rule.findtext(f"{{*}}{name}/{{*}}f") for name in ("formula1", "formula2")}
        yield DataValidation(**settings, **formulas, sqref=rule.findtext("{*}sqref"))


def losses(path: Path) -> list[str]:
    """What a workbook holds that its copy will lack."""
    with ZipFile(path) as archive:
        names = archive.namelist()
        lost = [what for pattern, what in _LOST_PARTS.items() if any(re.match(pattern, name) for name in names)]
        for name in names:
            if re.fullmatch(r"xl/(drawings|worksheets)/[^/]+\.xml", name):
                xml = archive.read(name)
                lost += [what for pattern, what in _LOST_TAGS.items() if re.search(pattern, xml)]
    return list(dict.fromkeys(lost))


def save_with_results(book: Workbook, original: Path, path: Path) -> None:
    """Save, with each formula's stored result from the original. Without it, only a spreadsheet can read the cell."""
    saved = BytesIO()
    book.save(saved)
    with ZipFile(original) as before, ZipFile(saved) as plain, ZipFile(path, "w", ZIP_DEFLATED) as after:
        parts_before = sheet_parts(before)
        titles = {part: title for title, part in sheet_parts(plain).items() if title in parts_before}
        for name in plain.namelist():
            data = plain.read(name)
            if name in titles and _FORMULA_CELL.search(data):
                data = _with_results(data, _stored_results(before.read(parts_before[titles[name]])))
            after.writestr(name, data)


def _stored_results(xml: bytes) -> dict[str, tuple[str, str]]:
    """By the address of each formula in a sheet, its result's type and text."""
    results = {}
    for _, element in ElementTree.iterparse(BytesIO(xml)):
        if element.tag.endswith("}c"):
            kind, result = element.get("t", "n"), element.findtext("{*}v")
            # The type `s` points into a list of texts, which is numbered anew.
            if element.find("{*}f") is not None and result is not None and kind != "s":
                results[element.get("r", "")] = kind, result
            element.clear()
    return results


def _with_results(xml: bytes, results: dict[str, tuple[str, str]]) -> bytes:
    def completed(cell: re.Match[bytes]) -> bytes:
        address, attributes, formula = (part.decode() for part in cell.groups())
        if address not in results:
            return cell[0]
        kind, result = results[address]
        return f'<c r="{address}"{attributes} t="{escape(kind)}">{formula}<v>{escape(result)}</v></c>'.encode()

    return _FORMULA_CELL.sub(completed, xml)
