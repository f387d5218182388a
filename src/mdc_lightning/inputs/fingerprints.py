"""What recognises a table's rows in another table, even after it was edited."""

import base64
import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mdc_lightning.inputs.sketches import WIDTH, Sketches

ABSENT = -1
_LONGEST_EDIT = 20
_SAME_LABELS = 0.9
# How each field is stored: its type, and the shape of one row.
_LAYOUT = {
    "digests": ("<u8", ()),
    "distinctive": ("?", ()),
    "sketches": ("<i2", (WIDTH,)),
    "sketched_rows": ("<u4", ()),
    "halves": ("<u4", (2,)),
    "labels": ("u1", ()),
    "groups": ("<u8", ()),
}


@dataclass(frozen=True)
class Fingerprints:
    """What is known of each row, in the table's order.

    Attributes:
        digests: Of the inputs as the model gets them.
        distinctive: Whether a row with the same digest is a copy, rather than a match by chance.
        sketches: By which a photo is recognised after it was saved again.
        sketched_rows: The row of each sketch, unless every row has exactly one.
        halves: Digests of two halves of the features, one of which outlives the correction of a cell.
        labels: A short digest of the first label, or 0 for none. Their order outlives any change to the inputs.
        groups: A digest of the group column, or 0 for none.
    """

    digests: np.ndarray
    distinctive: np.ndarray
    sketches: np.ndarray | None = None
    halves: np.ndarray | None = None
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    sketched_rows: np.ndarray | None = None

    @property
    def photos(self) -> Sketches | None:
        """The sketches with their rows."""
        if self.sketches is None:
            return None
        return Sketches(
            self.sketches, np.arange(len(self.digests)) if self.sketched_rows is None else self.sketched_rows
        )

    def to_dict(self) -> dict[str, str]:
        """Built-in types only."""
        return {name: pack(values, _LAYOUT[name][0]) for name, values in vars(self).items() if values is not None}

    @classmethod
    def from_dict(cls, stored: dict[str, str]) -> Self:
        """The reverse of :meth:`to_dict`."""
        layouts = {name: _LAYOUT[name] for name in stored}
        return cls(**{name: unpack(stored[name], dtype).reshape(-1, *row) for name, (dtype, row) in layouts.items()})


def pack(values: np.ndarray, dtype: str) -> str:
    """An array as text. The values' first bytes come first, then their second ones, which compresses better."""
    planes = np.ascontiguousarray(values, dtype).view("u1").reshape(-1, np.dtype(dtype).itemsize).T
    return base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()


def unpack(text: str, dtype: str) -> np.ndarray:
    """The reverse of :func:`pack`, but flat."""
    planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), "u1").reshape(np.dtype(dtype).itemsize, -1)
    return planes.T.copy().view(dtype).ravel()


def align(old: Fingerprints, new: Fingerprints) -> np.ndarray:
    """For each new row, its position among the old ones, or ``ABSENT`` where that cannot be told."""
    positions = _match_unique(old.digests, new.digests)
    # Where digests repeat, only their order tells rows apart: the table starts and ends as it did, round any change.
    old_rows, new_rows = len(old.digests), len(new.digests)
    shorter = min(old_rows, new_rows)
    head = _common_start(old.digests, new.digests)
    tail = min(_common_start(old.digests[::-1], new.digests[::-1]), shorter - head)
    if head + tail >= shorter - _LONGEST_EDIT:
        positions[:head] = np.arange(head)
        positions[new_rows - tail :] = np.arange(old_rows - tail, old_rows)
    if old.halves is not None and new.halves is not None:
        for old_half, new_half in zip(old.halves.T, new.halves.T, strict=True):
            positions = _add(positions, np.where(new_half > 0, _match_unique(old_half, new_half), ABSENT))
    positions = _add(positions, _between_neighbours(positions, old_rows))
    here = np.arange(new_rows)
    if ((positions == here) | (positions == ABSENT)).all() and _labels_run_alike(old.labels, new.labels):
        positions = _add(positions, np.where(here < old_rows, here, ABSENT))
    return positions


def _add(positions: np.ndarray, proposed: np.ndarray) -> np.ndarray:
    """Give unplaced rows their proposed positions, where those are still free."""
    return np.where((positions == ABSENT) & ~np.isin(proposed, positions), proposed, positions)


def _match_unique(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    once = np.flatnonzero(~pd.Index(old).duplicated(keep=False))
    found = pd.Index(old[once]).get_indexer(new)
    found[pd.Index(new).duplicated(keep=False)] = ABSENT
    return np.append(once, ABSENT)[found]


def _common_start(old: np.ndarray, new: np.ndarray) -> int:
    shorter = min(len(old), len(new))
    return int(np.append(old[:shorter] != new[:shorter], True).argmax())


def _between_neighbours(positions: np.ndarray, old_rows: int) -> np.ndarray:
    """A few strange rows that stand exactly where some old ones are missing are those rows, edited in place."""
    if ABSENT not in positions or (positions == ABSENT).all():
        return positions
    here = np.arange(len(positions))
    anchors = pd.DataFrame({"row": here, "shift": positions - here}).where(pd.Series(positions != ABSENT), axis=0)
    above = anchors.ffill().fillna({"row": -1, "shift": 0})
    below = anchors.bfill().fillna({"row": len(positions), "shift": old_rows - len(positions)})
    in_place = (above["shift"] == below["shift"]) & (below["row"] - above["row"] <= _LONGEST_EDIT + 1)
    return np.where(in_place, here + above["shift"].to_numpy(int), ABSENT)


def _labels_run_alike(old: np.ndarray | None, new: np.ndarray | None) -> bool:
    """Whether two tables start with the same labels in the same order, which neither chance nor sorting explains."""
    if old is None or new is None:
        return False
    shorter = min(len(old), len(new))
    labelled = (old[:shorter] > 0) & (new[:shorter] > 0)
    old, new = old[:shorter][labelled], new[:shorter][labelled]
    changes = np.flatnonzero(old[1:] != old[:-1])
    periodic = any(np.array_equal(old[period:], old[:-period]) for period in range(2, min(50, len(old) // 2)))
    both_sides = (old[changes] == new[changes]) & (old[changes + 1] == new[changes + 1])
    return len(changes) >= _LONGEST_EDIT and not periodic and bool(both_sides.mean() >= _SAME_LABELS**2)
