"""New rows to label, in any form, as a stream of ready batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from mdc_lightning.data.benchmark_formats import is_described, read_described
from mdc_lightning.data.cells import as_text
from mdc_lightning.data.encoding import Column, encode
from mdc_lightning.data.images import (
    SUFFIXES,
    Photo,
    find_images,
    image_names,
    load_images,
    locate,
    pattern_columns,
)
from mdc_lightning.data.numbers import Decimal, decimal_mark
from mdc_lightning.data.tables import CHUNK_CELLS, blanked, find_column, is_delimited, read_chunks
from mdc_lightning.errors import check

_PIECE_BYTES = 6 << 20


@dataclass
class Piece:
    """Some consecutive rows.

    Attributes:
        keys: What names them: ``image`` or ``row``.
        errors: By position, why a photo could not be read.
        table: Their cells, if they came from a table.
    """

    keys: pd.Series
    inputs: np.ndarray
    errors: dict[int, str] = field(default_factory=dict)
    table: pd.DataFrame | None = None


@dataclass
class Reader:
    """Reads new rows as a model's training rows were read.

    Attributes:
        spec: The ``inputs`` of the model's spec.
        image_column: As for the DataModules, like the other attributes.
    """

    spec: dict[str, Any]
    image_column: str | None = None
    image_pattern: str | None = None
    encoding: str | None = None
    decimal: Decimal | None = None
    missing: Sequence[str] | str = ()

    def __post_init__(self) -> None:
        check(self.decimal in (None, ".", ","), f"decimal is {self.decimal!r}; give ',' or '.'.")

    def pieces(self, inputs: Any) -> Iterator[Piece]:
        """``inputs`` is a path, a DataFrame, an array of rows, or photos: paths, Pillow images or arrays."""
        named = isinstance(inputs, str | Path)
        path = Path(inputs).expanduser() if named else Path()
        check(path.exists(), f"There is no file or folder {path}.")
        is_photo = named and (path.is_dir() or path.suffix.lower() in SUFFIXES)
        if self.spec["kind"] == "features":
            check(not is_photo, f"The model takes feature rows, so it cannot label {path}. Give it a table.")
            return self._features(inputs, path if named else "The table")
        if isinstance(inputs, pd.DataFrame) or (named and not is_photo):
            return self._photo_table(inputs, path if named else "The table", path.parent)
        if named and path.is_dir():
            found = find_images(path)
            first = list(islice(found, 1))
            check(first, f"There are no photos under {path}.")
            return self._photos(chain(first, found))
        single = named or isinstance(inputs, Image.Image) or (isinstance(inputs, np.ndarray) and inputs.ndim < 4)
        return self._photos([inputs] if single else inputs)

    def blank(self, table: pd.DataFrame) -> pd.DataFrame:
        """Empty the cells that the user or the model's training declared missing."""
        markers = [self.missing] if isinstance(self.missing, str) else list(self.missing)
        return blanked(table, markers + self.spec["missing"])

    def encoded(self, rows: Any, columns: Sequence[Column], source: object) -> np.ndarray:
        """Encode a DataFrame, or an array whose columns are in the model's order."""
        return self._encode(as_text(self._frame(rows, columns, source)), columns, source)

    def _frame(self, rows: Any, columns: Sequence[Column], source: object) -> pd.DataFrame:
        if not isinstance(rows, pd.DataFrame):
            rows = pd.DataFrame(rows)
            check(
                rows.shape[1] == len(columns),
                f"{source} has {rows.shape[1]} columns, where {len(columns)} are needed.",
            )
            rows.columns = [column["name"] for column in columns]
        return rows

    def _encode(self, table: pd.DataFrame, columns: Sequence[Column], source: object) -> np.ndarray:
        table = self.blank(table)
        numeric = [find_column(table.columns, column["name"]) for column in columns if "mean" in column]
        usual = self.spec["decimal"] if isinstance(source, Path) and is_delimited(source) else None
        mark = self.decimal or decimal_mark(table[list(filter(None, numeric))], source, usual)
        if mark == ",":  # It holds for the rest of the file, whose later pieces might leave it open.
            self.decimal = mark
        return encode(table, columns, mark, source)

    def _features(self, inputs: Any, source: object) -> Iterator[Piece]:
        columns = self.spec["columns"]
        if not isinstance(inputs, str | Path):
            frame = self._frame(inputs, columns, source)
            step = max(1, CHUNK_CELLS // max(1, frame.shape[1]))
            tables: Iterable[pd.DataFrame] = (
                as_text(frame.iloc[start : start + step], start + 1) for start in range(0, len(frame), step)
            )
        elif is_described(inputs):
            tables = [read_described(inputs, self.encoding).table]
        else:
            tables = read_chunks(inputs, self.encoding)
        done = 0
        for table in tables:
            yield Piece(
                pd.Series(range(done, done + len(table)), name="row"),
                self._encode(table, columns, source),
                table=table,
            )
            done += len(table)

    @property
    def _piece_rows(self) -> int:
        return max(32, _PIECE_BYTES // int(np.prod(self.spec["shape"])))

    def _decode(self, names: Iterable[str], photos: Sequence[Photo]) -> Piece:
        return Piece(pd.Series(names, name="image", dtype="str"), *load_images(photos, self.spec["shape"][0]))

    def _photos(self, photos: Iterable[Photo]) -> Iterator[Piece]:
        numbered = enumerate(photos)
        while some := list(islice(numbered, self._piece_rows)):
            names = [str(photo if isinstance(photo, str | Path) else number) for number, photo in some]
            # A file name need not be valid text, but a table's cell must.
            yield self._decode([n.encode(errors="backslashreplace").decode() for n in names], [p for _, p in some])

    def _photo_table(self, inputs: Any, source: object, root: Path) -> Iterator[Piece]:
        for chunk in [as_text(inputs)] if isinstance(inputs, pd.DataFrame) else read_chunks(inputs, self.encoding):
            own = self.spec["pattern"]
            usual = own if all(find_column(chunk.columns, name) for name in pattern_columns(own)) else "{image}"
            pattern = self.image_pattern or (f"{{{self.image_column}}}" if self.image_column else usual)
            for start in range(0, len(chunk), self._piece_rows):
                table = chunk.iloc[start : start + self._piece_rows]
                names = image_names(table, pattern, source).tolist()
                piece = self._decode(names, locate(names, root))
                piece.table = table
                yield piece
