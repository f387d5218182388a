"""How large a table may be. A file is refused as soon as it shows that it is larger, before the memory is spent."""

from pathlib import Path

import pandas as pd

from mdc_lightning.addresses import start_of
from mdc_lightning.errors import InputError, check

# These two bind a table that is held whole, as for training. `classify` takes a piece at a time.
MAX_ROWS = 20_000_000
MAX_CELLS = 250_000_000
MAX_COLUMNS = 100_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 64_000_000
MAX_BLANK_LINES = 2_000_000  # In a run. A spreadsheet may save all its million rows.
MAX_LABEL_CHARACTERS = 1_000
# As Python's objects, JSON takes about eight times its text.
MAX_JSON_CHARACTERS = 250_000_000
# Ordinary tables shrink five to ten times when they are packed. So a large file may unpack to more than a small one.
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_UNPACKED_RATIO = 20
# A piece of a table ends at about this size, however few its cells.
PIECE_BYTES = 32_000_000


def check_columns(columns: int, source: object) -> None:
    """Refuse too wide a table."""
    check(
        columns <= MAX_COLUMNS,
        f"{source} has {columns:,} columns or more; the limit is {MAX_COLUMNS:,}. Leave some out.",
    )


def check_whole(rows: int, columns: int, source: object) -> None:
    """Refuse a table that is too large to be held at once."""
    check_columns(columns, source)
    mend = "Take a sample of its rows; `mdc classify` can then label them all, from CSV, JSON Lines or Parquet."
    check(rows <= MAX_ROWS, f"{source} has {rows:,} rows or more; the limit is {MAX_ROWS:,}. {mend}")
    check(
        rows * columns <= MAX_CELLS,
        f"{source} has {rows:,} rows or more, of {columns:,} columns; the limit is {MAX_CELLS:,} cells. {mend}",
    )


def check_unpacked(size: int, path: Path) -> None:
    """Refuse a file whose content is out of all proportion to it."""
    most = max(MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO * path.stat().st_size)
    check(
        size <= most,
        f"{path} unpacks to over {most / 1e9:.1f} GB; the limit is {MAX_UNPACKED_BYTES / 1e9:g} GB, or "
        f"{MAX_UNPACKED_RATIO} times the file's size. If it really holds so much, give it as plain CSV.",
    )


def check_cells(cells: pd.DataFrame, source: object) -> None:
    """Refuse too long a cell."""
    for _, column in cells.items():
        if column.array.nbytes > MAX_CELL_CHARACTERS:  # Most columns are shorter as a whole.
            _check_length(column, MAX_CELL_CHARACTERS, "cell", source)


def check_labels(column: pd.Series, source: object) -> None:
    """Refuse too long a name for a class. The index holds the row numbers."""
    _check_length(column, MAX_LABEL_CHARACTERS, "label", source)


def _check_length(column: pd.Series, most: int, what: str, source: object) -> None:
    lengths = column.str.len().to_numpy()
    if len(lengths) and lengths.max() > most:
        row = lengths.argmax()
        start = start_of(column.iloc[row], 30) + "..."
        raise InputError(
            f"{source}, row {column.index[row]}: the {what} {start!r} in {column.name!r} has "
            f"{lengths[row]:,} characters; the limit is {most:,}. Shorten it."
        )
