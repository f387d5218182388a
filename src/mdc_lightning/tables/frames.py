"""A DataFrame in a table's place."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from mdc_lightning.errors import check
from mdc_lightning.files import atomic, cache_home, digest
from mdc_lightning.tables.cells import as_text
from mdc_lightning.tables.limits import check_cells, check_whole

if TYPE_CHECKING:
    TableSource = str | Path | pd.DataFrame
else:  # What the command line's parser sees.
    TableSource = str

DATAFRAME = "The DataFrame"
_FILE = "DataFrame.parquet"


def frame_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """A DataFrame's cells as text, with its rows numbered from 1."""
    check(not frame.empty, f"{DATAFRAME} is empty.")
    check_whole(len(frame), frame.shape[1], DATAFRAME)
    cells = as_text(frame)
    check_cells(cells, DATAFRAME)
    return cells


def as_path(source: str | Path | pd.DataFrame) -> str | Path:
    """Pass a path through, or save a DataFrame in the cache, so that a run's config can name it and repeat."""
    if not isinstance(source, pd.DataFrame):
        return source
    content = frame_cells(source).to_parquet(index=False)
    path = cache_home() / "tables" / f"{digest(content):016x}" / _FILE
    if not path.exists():
        with atomic(path) as scratch:
            path.parent.chmod(0o700)
            scratch.write_bytes(content)
    return path


def is_saved_frame(path: Path) -> bool:
    """Whether :func:`as_path` wrote this table, whose relative paths then start from the working folder."""
    return path.name == _FILE and path.parent.parent == cache_home() / "tables"
