"""Finding the rows of an earlier table in an edited one, by their digests and their order."""

import numpy as np
import pandas as pd

ABSENT = -1
_LONGEST_EDIT = 20


def align(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each new row, its position among the old ones, or ``ABSENT`` where that cannot be told."""
    positions = _match_unique(old, new)
    # Where digests repeat, only their order tells rows apart: the table starts and ends as it did, round any change.
    shorter = min(len(old), len(new))
    head = _common_start(old, new)
    tail = min(_common_start(old[::-1], new[::-1]), shorter - head)
    if head + tail >= shorter - _LONGEST_EDIT:
        positions[:head] = np.arange(head)
        positions[len(new) - tail :] = np.arange(len(old) - tail, len(old))
    return _match_edited(positions, len(old))


def _match_unique(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    once = np.flatnonzero(~pd.Index(old).duplicated(keep=False))
    found = pd.Index(old[once]).get_indexer(new)
    found[pd.Index(new).duplicated(keep=False)] = ABSENT
    return np.append(once, ABSENT)[found]


def _common_start(old: np.ndarray, new: np.ndarray) -> int:
    shorter = min(len(old), len(new))
    return int(np.append(old[:shorter] != new[:shorter], True).argmax())


def _match_edited(positions: np.ndarray, old_rows: int) -> np.ndarray:
    """A few strange rows that stand exactly where some old ones are missing are those rows, edited in place."""
    if (positions == ABSENT).all():
        return positions
    here = np.arange(len(positions))
    anchors = pd.DataFrame({"row": here, "shift": positions - here}).where(pd.Series(positions != ABSENT), axis=0)
    above = anchors.ffill().fillna({"row": -1, "shift": 0})
    below = anchors.bfill().fillna({"row": len(positions), "shift": old_rows - len(positions)})
    in_place = (above["shift"] == below["shift"]) & (below["row"] - above["row"] <= _LONGEST_EDIT + 1)
    guessed = here + above["shift"].to_numpy(int)
    return np.where((positions == ABSENT) & in_place & ~np.isin(guessed, positions), guessed, positions)
