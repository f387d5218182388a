"""Which row of a table of predictions belongs to which row of the truth."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mdc_lightning.errors import check, listed


def _tails(name: str) -> Iterator[str]:
    """``a/b/c``, ``b/c``, ``c``."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    return ("/".join(parts[start:]) for start in range(max(1, len(parts))))


def match_keys(keys: pd.Series, wanted: pd.Series, predicted: pd.DataFrame, source: object) -> np.ndarray:
    """Each wanted key's position among the predictions. Paths match if one is the end of the other.

    Args:
        keys: What names each row of the predictions.
        wanted: What names each row to score.
        predicted: The predictions, in which a row that is repeated whole does no harm.
        source: For messages.
    """
    if keys.is_unique and (exact := pd.Index(keys).get_indexer(wanted)).min() >= 0:
        return exact
    whole: dict[str, list[int]] = {}
    ends: dict[str, list[int]] = {}
    for position, key in enumerate(keys):
        full, *rest = _tails(key)
        whole.setdefault(full, []).append(position)
        for tail in rest:
            ends.setdefault(tail, []).append(position)
    claimed: dict[int, str] = {}
    positions, absent = [], []
    for full, *rest in map(_tails, wanted):
        candidates = whole.get(full) or ends.get(full) or next((whole[tail] for tail in rest if tail in whole), [])
        if not candidates:
            absent.append(full)
            continue
        first = candidates[0]
        agree = len(candidates) == 1 or len(predicted.iloc[candidates].drop_duplicates()) == 1
        check(agree, f"{source} has differing rows for {full!r}: {listed(predicted.index[candidates])}. Keep one.")
        other = claimed.setdefault(first, full)
        check(other == full, f"{keys.iloc[first]!r} in {source} could be {other!r} or {full!r}. Give longer paths.")
        positions.append(first)
    check(not absent, f"{source} lacks {len(absent):,} of the {len(wanted):,} rows to score: {listed(absent, 4)}.")
    return np.array(positions)
