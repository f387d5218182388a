"""Which row of a table of predictions belongs to which row of the truth."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mdc_lightning.data.base import TableDataModule
from mdc_lightning.data.encoding import looks_unique
from mdc_lightning.data.image_table import ImageDataModule
from mdc_lightning.data.images import image_names
from mdc_lightning.data.tables import find_column
from mdc_lightning.errors import check, listed, note


def _keys(predicted: pd.DataFrame, data: TableDataModule, source: object) -> tuple[pd.Series, pd.Series]:
    """What names each row of the predictions, and of the truth."""
    if isinstance(data, ImageDataModule):
        pattern = "{image}" if find_column(predicted.columns, "image") else data.pattern
        return image_names(predicted, pattern, source), data.keys(np.arange(len(data.table)))
    positions, row = pd.Series(range(len(data.table))).astype("str"), find_column(predicted.columns, "row")
    numbered = row is not None and predicted[row].isin(positions).all()
    for name, own in data.table.items():
        column = find_column(predicted.columns, name)
        shared = column and f"{column}_confidence" not in predicted and name not in (data.label_names or [])
        if shared and (column == row or looks_unique(own)) and own.is_unique and predicted[column].isin(own).all():
            check(
                column != row or not numbered or own.tolist() == positions.tolist(),
                f"{row!r} in {source} could be a position or the {name!r} of {data.source}. Rename the latter.",
            )
            return predicted[column], own
    if row:
        check(numbered, f"{row!r} in {source} must count the rows of {data.source}, from 0 to {len(positions) - 1}.")
        return predicted[row], positions
    check(len(predicted) == len(positions), f"{source} needs a column 'row', or as many rows as {data.source}.")
    note(f"{source} has no 'row' or shared identifier, so its rows are taken to be in the order of {data.source}.")
    return positions, positions


def _tails(name: str) -> Iterator[str]:
    """``a/b/c``, ``b/c``, ``c``."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    return ("/".join(parts[start:]) for start in range(max(1, len(parts))))


def match_rows(predicted: pd.DataFrame, data: TableDataModule, rows: np.ndarray, source: object) -> list[int]:
    """Each scored row's position among the predictions. Paths match if one is the end of the other."""
    keys, true_keys = _keys(predicted, data, source)
    if keys.is_unique and (exact := pd.Index(keys).get_indexer(true_keys.iloc[rows])).min() >= 0:
        return exact.tolist()
    whole: dict[str, list[int]] = {}
    ends: dict[str, list[int]] = {}
    for position, key in enumerate(keys):
        full, *rest = _tails(key)
        whole.setdefault(full, []).append(position)
        for tail in rest:
            ends.setdefault(tail, []).append(position)
    wanted = [list(_tails(str(key))) for key in true_keys.iloc[rows]]
    claimed: dict[int, str] = {}
    positions, absent = [], []
    for full, *rest in wanted:
        candidates = whole.get(full) or ends.get(full) or next((whole[tail] for tail in rest if tail in whole), [])
        if not candidates:
            absent.append(full)
            continue
        agree = len(candidates) == 1 or len(predicted.iloc[candidates].drop_duplicates()) == 1
        check(
            agree,
            f"{source} has differing rows for {full!r}: {listed(predicted.index[candidates])}. Keep one.",
        )
        other = claimed.setdefault(candidates[0], full)
        check(
            other == full,
            f"{keys.iloc[candidates[0]]!r} in {source} could be {other!r} or {full!r}. Give longer paths.",
        )
        positions.append(candidates[0])
    check(not absent, f"{source} lacks {len(absent):,} of the {len(rows):,} rows to score: {listed(absent, 4)}.")
    return positions
