"""The cells of an ``.xlsx`` sheet, as its author sees them, and what a workbook to review says of itself."""

import os
import posixpath
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from mdc_lightning.errors import InputError, check, note
from mdc_lightning.tables.cells import spell
from mdc_lightning.tables.headers import Line
from mdc_lightning.tables.limits import check_unpacked

HELP_SHEET, CLASSES_SHEET = "How to review (mdc)", "Classes (mdc)"
# Among a workbook's properties: the folder that its photos' paths start from, in two ways, and one such path.
_NEAR_ROOT, _FULL_ROOT, _SAMPLE = "mdc photos (relative)", "mdc photos (absolute)", "mdc sample photo"
# XML cannot hold these characters, so a workbook writes each as in _x000B_, and so too a text's own such underscore.
_CODE = "x(00[01][0-9A-Fa-f]|005[Ff]|FFF[EF])_"
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# openpyxl's streaming mode tells neither which cells are merged, nor an empty cell from a formula with no result.
_MERGED = re.compile(rb'[<:]mergeCell ref="([A-Z]{1,3}\d+:[A-Z]{1,3}\d+)"')
_NO_RESULT = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*?(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')


def is_workbook(path: str | Path) -> bool:
    """Whether a file's name is that of a workbook."""
    return Path(path).suffix.lower() == ".xlsx"


def table_sheets(book: Any) -> list[Any]:
    """A workbook's visible sheets, without the one that tells a reviewer what to do."""
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible" and sheet.title != HELP_SHEET]


def sheet_lines(path: Path) -> Iterator[Line]:
    """The rows of the first visible sheet. A cell that is merged down several rows stands in each of them."""
    from openpyxl import load_workbook
    from openpyxl.utils import range_boundaries

    # Excel saves our drop-downs in an extension. Reading removes nothing, whatever openpyxl warns.
    warnings.filterwarnings("ignore", ".* extension is not supported", module="openpyxl")
    with ZipFile(path) as archive:
        check_unpacked(sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml")), path)
    book = load_workbook(path, read_only=True, data_only=True)
    try:
        check(table_sheets(book), f"{path} has no visible sheet with a table.")
        sheet, *others = table_sheets(book)
        if others:
            note(f"{path}: reading the first of {len(others) + 1} sheets, {sheet.title!r}. For another, put it first.")
        with ZipFile(path) as archive:
            xml = archive.read(sheet_parts(archive)[sheet.title])
        if found := _NO_RESULT.search(xml):
            raise InputError(
                f"{path}: the formula in {found[1].decode()} has no stored result. Open and save it in a spreadsheet."
            )
        # A whole column may be merged, so only the row where each span starts is noted.
        starting: dict[int, dict[int, int]] = {}
        for left, top, _, bottom in (range_boundaries(span.decode()) for span in _MERGED.findall(xml)):
            starting.setdefault(top, {})[left - 1] = bottom
        del xml
        sheet.reset_dimensions()  # Some writers state too small a range.
        merged: dict[int, tuple[str, int]] = {}  # By column, the text that goes on, and its last row.
        empty: list[Line] = []  # Empty rows count only between others: at the end, nobody sees them.
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = [_shown(cell) for cell in row]
            merged = {column: (text, bottom) for column, (text, bottom) in merged.items() if number <= bottom}
            for column, (text, _) in merged.items():
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
            for column, bottom in starting.get(number, {}).items():
                if column < len(cells) and cells[column]:
                    merged[column] = cells[column], bottom
            if any(cells):
                yield from empty
                empty.clear()
                yield number, cells
            else:
                empty.append((number, ["", ""]))
    finally:
        book.close()


def sheet_parts(archive: ZipFile) -> dict[str, str]:
    """By title, where each sheet lies in a workbook's file, by following its relationships."""

    def links(part: str, attribute: str) -> dict[str, str]:
        folder, name = posixpath.split(part)
        found = ElementTree.fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
        targets = {link.attrib[attribute].rpartition("/")[2]: link.attrib["Target"] for link in found}
        return {key: posixpath.normpath(posixpath.join("/", folder, own)).lstrip("/") for key, own in targets.items()}

    workbook = links("", "Type")["officeDocument"]
    parts = links(workbook, "Id")
    sheets = ElementTree.fromstring(archive.read(workbook)).iterfind(".//{*}sheet")
    return {s.attrib["name"]: parts[link] for s in sheets for key, link in s.items() if key.endswith("}id") and link}


def escape(text: str) -> str:
    """Text as a workbook can hold it. Reading a sheet undoes this."""
    return _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _shown(cell: Any) -> str:
    """An id in the format ``000`` keeps its zeros."""
    text = spell(cell.value)
    if "_x" in text:
        return re.sub(f"_{_CODE}", lambda found: chr(int(found[1], 16)), text).strip()
    return text.zfill(len(cell.number_format)) if text.isdigit() and not cell.number_format.strip("0") else text


def record_photo_root(book: Any, path: Path, root: Path, names: Iterable[str]) -> None:
    """Let a workbook find its photos from another folder, with its cells as they are; see :func:`photo_root`.

    Args:
        book: The workbook.
        path: Where it is to be saved.
        root: The folder that its photos' paths start from.
        names: Those paths.
    """
    from openpyxl.packaging.custom import StringProperty

    properties = book.custom_doc_props
    properties.props = [own for own in properties.props if own.name not in (_NEAR_ROOT, _FULL_ROOT, _SAMPLE)]
    root, paths = root.resolve(), (name.replace("\\", "/") for name in names if name.isprintable())
    sample = next((name for name in paths if not Path(name).is_absolute() and os.path.isfile(root / name)), None)  # noqa: PTH113
    if sample and str(root).isprintable():
        folder = path.parent.resolve()
        near = Path(os.path.relpath(root, folder)) if root.drive == folder.drive else root
        for name, value in {_NEAR_ROOT: near.as_posix(), _FULL_ROOT: root.as_posix(), _SAMPLE: sample}.items():
            properties.append(StringProperty(name, value))


def photo_root(path: Path) -> Path:
    """The folder that a table's relative paths start from: its own, or the one that a workbook to review recalls.

    The workbook may have moved with its photos or without them, so a sample photo decides.
    """
    if not is_workbook(path):
        return path.parent
    try:
        with ZipFile(path) as archive:
            listed = ElementTree.fromstring(archive.read("docProps/custom.xml"))
        properties = {own.get("name"): "".join(own.itertext()) for own in listed}
        roots = [path.parent / properties[_NEAR_ROOT], Path(properties[_FULL_ROOT])]
        return next((root for root in roots if (root / properties[_SAMPLE]).is_file()), path.parent)
    except (OSError, BadZipFile, KeyError, SyntaxError):  # It is not ours; or it is damaged, as reading it will say.
        return path.parent
