"""The formats of the field's benchmark tables: MATLAB files with official folds, and Mulan and MEKA ARFF."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError, check, listed
from mdc_lightning.tables.arff import read_arff
from mdc_lightning.tables.cells import as_text, tidy
from mdc_lightning.tables.dialect import DETECT, Dialect
from mdc_lightning.tables.formats import Format, explained, format_of, is_packed, readable_format
from mdc_lightning.tables.limits import check_whole
from mdc_lightning.tables.reading import read_table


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
    return format_of(path).is_described


def read_described(path: str | Path, dialect: Dialect = DETECT) -> Described:
    """Read a feature table in any format."""
    path = Path(path).expanduser()
    if not is_described(path):
        return Described(read_table(path, dialect))
    if readable_format(path) is Format.MATLAB:
        return _read_mat(path)
    with explained(path, dialect.encoding):
        header, table = read_arff(path, dialect.encoding)
    return Described(table, _arff_labels(path, header.relation, list(table)), header.nominal)


def _read_mat(path: Path) -> Described:
    from scipy.io import loadmat
    from scipy.sparse import issparse

    try:
        content = loadmat(path, variable_names=["data", "target", "idx_folds"])
        features, target = content["data"], content["target"]
        features = features["norm"].item() if features.dtype.names else features
        folds = [fold["test"].item().ravel().astype(int) - 1 for fold in content.get("idx_folds", np.empty(0)).ravel()]
        (rows, width), (_, _) = features.shape, target.shape
    except Exception as error:  # scipy raises many kinds for a file that is not what it should be.
        raise InputError(
            f"{path} must be a MATLAB file (version 7 or older, as from save -v7) with the matrices data.norm, or "
            "data, and target."
        ) from error
    if target.shape[0] != rows == target.shape[1]:  # The multi-label sets have a row for each label.
        target = target.T
    check(rows == target.shape[0], f"{path}: data.norm has {rows} rows and target {target.shape[0]}.")
    check(rows, f"{path} has no rows.")
    check_whole(rows, width + target.shape[1], path)
    features, target = (matrix.toarray() if issparse(matrix) else matrix for matrix in (features, target))
    columns = {f"x{i}": values for i, values in enumerate(features.T, 1)}
    labels = {f"y{j}": values for j, values in enumerate(target.T, 1)}
    return Described(as_text(pd.DataFrame(columns | labels, copy=False)), list(labels), folds=folds)


def _arff_labels(path: Path, relation: str, names: list[str]) -> list[str]:
    """Mulan's XML beside the file names the labels; failing that, MEKA's ``-C n`` counts them."""
    own = Path(path.stem).stem if is_packed(path) else path.stem
    for stem in (own, re.sub(r"[-_](train|test)$", "", own)):
        if (xml := path.with_name(f"{stem}.xml")).is_file():
            try:
                labels = [tidy(node.attrib["name"]) for node in ElementTree.parse(xml).iterfind(".//{*}label")]
            except (ElementTree.ParseError, KeyError) as error:
                raise InputError(f"{xml} is not a Mulan list of labels: {error}") from error
            absent = [name for name in labels if name not in names]
            check(not absent, f"{xml} names labels that {path} lacks: {listed(absent)}.")
            return labels
    count = int(match[1]) if (match := re.search(r"-C\s+(-?\d{1,9})", relation)) else 0
    return names[:count] if count >= 0 else names[count:]
