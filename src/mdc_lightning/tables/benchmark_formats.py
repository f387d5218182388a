"""The formats of the field's benchmark tables: MATLAB files with official folds, and Mulan and MEKA ARFF."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError, check, listed
from mdc_lightning.tables.cells import as_text
from mdc_lightning.tables.dialect import DETECT, Dialect
from mdc_lightning.tables.reading import read_table

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CELL = re.compile(rf"""(?:{_QUOTED}|[^,])+""")


@dataclass
class Described:
    """A table of text, with what its file says about it.

    Attributes:
        labels: The label columns, where the file names them.
        categorical: The columns that are declared as categories, with their values.
        folds: The test rows of each official fold.
    """

    table: pd.DataFrame
    labels: list[str] = field(default_factory=list)
    categorical: dict[str, list[str]] = field(default_factory=dict)
    folds: list[np.ndarray] = field(default_factory=list)


def is_described(path: str | Path) -> bool:
    """Whether a file is in one of the formats that only hold feature tables."""
    return Path(path).suffix.lower() in (".mat", ".arff")


def read_described(path: str | Path, dialect: Dialect = DETECT) -> Described:
    """Read a feature table in any format."""
    path = Path(path).expanduser()
    if not is_described(path):
        return Described(read_table(path, dialect))
    check(path.is_file(), f"There is no file {path}.")
    return _read_mat(path) if path.suffix.lower() == ".mat" else _read_arff(path, dialect.encoding)


def _read_mat(path: Path) -> Described:
    from scipy.io import loadmat

    try:
        content = loadmat(path)
        features, target = content["data"]["norm"].item(), content["target"]
        folds = [fold["test"].item().ravel().astype(int) - 1 for fold in content.get("idx_folds", np.empty(0)).ravel()]
    except Exception as error:  # scipy raises many kinds for a file that is not what it should be.
        raise InputError(f"{path} must be a MATLAB file (version 7 or older) with data.norm and target.") from error
    check(len(features) == len(target), f"{path}: data.norm has {len(features)} rows and target {len(target)}.")
    columns = {f"x{i}": values for i, values in enumerate(features.T, 1)}
    labels = {f"y{j}": values for j, values in enumerate(target.T, 1)}
    return Described(as_text(pd.DataFrame(columns | labels)), list(labels), folds=folds)


def _unquote(cell: str) -> str:
    cell = cell.strip()
    if cell[:1] in ("'", '"'):
        return re.sub(r"\\(.)", r"\1", cell[1:-1])
    return "" if cell == "?" else cell


def _read_arff(path: Path, encoding: str | None) -> Described:
    try:
        text = path.read_text(encoding or "utf-8-sig")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} is not {encoding or 'UTF-8'} text. Name its encoding in --data.encoding.") from error
    relation, zeros, nominal, rows = "", dict[str, str](), {}, {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if match := re.match(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", line, re.IGNORECASE):
            name, kind = _unquote(match[1]), match[2]
            check(name not in zeros, f"{path}, row {number}: the attribute {name!r} is declared twice.")
            if kind.startswith("{"):
                nominal[name] = [_unquote(cell) for cell in _CELL.findall(kind[1 : kind.rfind("}")])]
            # What a sparse row leaves out is a nominal attribute's first value, which need not be "0".
            zeros[name] = (nominal.get(name) or ["0"])[0]
        elif line.lower().startswith("@relation"):
            relation = line
        elif line and line[0] not in "%@":
            rows[number] = _arff_row(line, list(zeros.values()), f"{path}, row {number}")
    check(rows, f"{path} has no rows under @data.")
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=list(zeros), dtype="str")
    return Described(table, _arff_labels(path, relation, list(zeros)), nominal)


def _arff_row(line: str, cells: list[str], place: str) -> list[str]:
    if not line.startswith("{"):
        found = [_unquote(cell) for cell in _CELL.findall(line)]
        check(len(found) == len(cells), f"{place}: {len(found)} values for {len(cells)} attributes.")
        return found
    for entry in _CELL.findall(line.strip("{} ")):
        match = re.fullmatch(r"\s*(\d+)\s+(.+)", entry)
        if not match or int(match[1]) >= len(cells):
            raise InputError(f"{place}: {entry!r} is not an attribute's index and a value.")
        cells[int(match[1])] = _unquote(match[2])
    return cells


def _arff_labels(path: Path, relation: str, names: list[str]) -> list[str]:
    """Mulan's XML beside the file names the labels; failing that, MEKA's ``-C n`` counts them."""
    for stem in (path.stem, re.sub(r"[-_](train|test)$", "", path.stem)):
        if (xml := path.with_name(f"{stem}.xml")).is_file():
            try:
                labels = [node.attrib["name"] for node in ElementTree.parse(xml).iterfind(".//{*}label")]
            except (ElementTree.ParseError, KeyError) as error:
                raise InputError(f"{xml} is not a Mulan list of labels: {error}") from error
            absent = [name for name in labels if name not in names]
            check(not absent, f"{xml} names labels that {path} lacks: {listed(absent)}.")
            return labels
    count = int(match[1]) if (match := re.search(r"-C\s+(-?\d+)", relation)) else 0
    return names[:count] if count >= 0 else names[count:]
