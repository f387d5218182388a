"""A table's rows as a model's inputs: the one way from cells to arrays, for training and prediction alike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mdc_lightning.errors import listed, note
from mdc_lightning.inputs.base import FEATURES, GAPS, Feature, Input, expand_features, find_gaps
from mdc_lightning.inputs.category import check_width
from mdc_lightning.inputs.copies import Identity, combine, compare_rows, find_copies, link_rows
from mdc_lightning.inputs.fingerprints import Fingerprints
from mdc_lightning.inputs.sketches import Sketches
from mdc_lightning.tables.table import Table

_CHUNK_VALUES = 1 << 20
_FEWEST_TO_HALVE = 4
_PLACEHOLDER_SHARE = 0.1


@dataclass(frozen=True)
class InputRows:
    """A table whose inputs have been read.

    Attributes:
        table: The cells.
        inputs: By name. They need to be fitted only for :attr:`encoded` and :attr:`fingerprints`.
        values: By name, what each input has read.
    """

    table: Table
    inputs: Mapping[str, Input]
    values: Mapping[str, Any]

    @classmethod
    def read(cls, table: Table, inputs: Mapping[str, Input]) -> Self:
        """Let each input read the table."""
        return cls(table, inputs, {name: own.read(table) for name, own in inputs.items()})

    def fitted(self, train: np.ndarray, target: np.ndarray) -> Self:
        """Fit the inputs on the rows ``train``, whose labels are ``target``. One that keeps nothing is left out."""
        fitted = {name: own.fit(self.values[name], train, target) for name, own in self.inputs.items()}
        check_width(fitted, self.table)
        return replace(self, inputs={name: own for name, own in fitted.items() if all(own.shape)})

    @cached_property
    def errors(self) -> dict[int, str]:
        """By position, why a row could not be read."""
        return {row: why for name, own in self.inputs.items() for row, why in own.errors(self.values[name]).items()}

    def have_strays(self) -> np.ndarray:
        """``(rows,)``: which have a value so far out that it is encoded as a usual one."""
        found = np.zeros(len(self.table), dtype=bool)
        for name, own in self.inputs.items():
            if (strays := own.strays(self.values[name])) is not None:
                found |= strays
        return found

    def names(self) -> pd.Series:
        """What people call each row: its photo, or else its position."""
        return row_keys(self.table, self.inputs).iloc[:, -1]

    @cached_property
    def encoded(self) -> dict[str, Any]:
        """By the name of a batch's entry, anything that gives an array when it is indexed by an array of rows."""
        return self._whole_entries() | (self._encode_features(self._features) if self._features else {})

    def with_raw_features(self) -> dict[str, Any]:
        """As :attr:`encoded`, but with the features as an exported model takes them."""
        if not self._features:
            return self._whole_entries()
        raw = [own.encode(self.values[own.name], self.table) for own in self._features]
        largest = np.finfo(np.float32).max
        return self._whole_entries() | {FEATURES: np.hstack(raw).clip(-largest, largest).astype(np.float32)}

    @property
    def _features(self) -> list[Feature]:
        features = [own for own in self.inputs.values() if isinstance(own, Feature)]
        return features if sum(own.shape[0] for own in features) else []

    def _whole_entries(self) -> dict[str, Any]:
        """Of the inputs that have an entry to themselves."""
        return {
            own.entry: own.encode(self.values[name], self.table)
            for name, own in self.inputs.items()
            if not isinstance(own, Feature)
        }

    def _encode_features(self, features: list[Feature]) -> dict[str, np.ndarray]:
        raw = [own.encode(self.values[own.name], self.table) for own in features]
        width = sum(own.shape[0] for own in features)
        matrix = np.empty((len(self.table), width), dtype=np.float32)
        gaps = np.zeros(matrix.shape, dtype=bool)
        step = max(256, _CHUNK_VALUES // width)
        for start in range(0, len(matrix), step):
            chunk = np.hstack([part[start : start + step] for part in raw], dtype=np.float64)
            matrix[start : start + step] = expand_features(features, chunk, np)
            if np.isnan(chunk).any():
                gaps[start : start + step] = find_gaps(features, chunk, np)
        return {FEATURES: matrix} | ({GAPS: gaps} if gaps.any() else {})

    @cached_property
    def _identities(self) -> dict[str, Identity]:
        return {
            name: Identity(own.identify(self.values[name]), own.rarely_repeats, own.may_be_serial(self.values[name]))
            for name, own in self.inputs.items()
        }

    @cached_property
    def _sketches(self) -> Sketches | None:
        """Of the photos of all the inputs."""
        found = [sketches for name, own in self.inputs.items() if (sketches := own.sketch(self.values[name]))]
        return Sketches(*map(np.concatenate, zip(*found, strict=True))) if found else None

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """The rule behind the digests is part of the checkpoint format, so it must not change."""
        # Only a few words of a text may reach the network, but its row is known by the whole.
        whole = [n for n, own in self.inputs.items() if own.rarely_repeats or not isinstance(own, Feature)]
        parts = [self._identities[name].hashes for name in whole]
        if FEATURES in self.encoded:
            features = pd.DataFrame(self.encoded[FEATURES], copy=False)
            parts.append(pd.util.hash_pandas_object(features, index=False).to_numpy())
        identities, halves = list(self._identities.values()), None
        _, distinctive = compare_rows(identities)
        if len(identities) >= _FEWEST_TO_HALVE:
            halves = np.column_stack([_short_digests(identities[::2]), _short_digests(identities[1::2])])
        sketches, owners = self._sketches or (None, None)
        is_one_each = owners is None or np.array_equal(owners, np.arange(len(self.table)))
        return Fingerprints(
            combine(parts), distinctive, sketches, halves, sketched_rows=None if is_one_each else owners
        )

    def copies(self, labels: np.ndarray) -> np.ndarray:
        """``(rows,)`` group numbers, which a row shares with its copies. ``labels`` are its class codes."""
        readable = np.ones(len(self.table), dtype=bool)
        readable[list(self.errors)] = False
        links = [find_copies(list(self._identities.values()), labels)]
        if self._sketches:  # Rows that share a photo are copies, whatever else they hold.
            # But where a row is more than one photo, one that fills much of the table is a placeholder or a logo.
            is_more = len(self.inputs) > 1 or len(np.unique(self._sketches.rows)) < len(self._sketches.rows)
            most = max(10, _PLACEHOLDER_SHARE * len(readable)) if is_more else np.inf
            links.append(self._sketches.shared_with(self._sketches, most))
        return link_rows(
            len(readable), [(a[readable[a] & readable[b]], b[readable[a] & readable[b]]) for a, b in links]
        )


def row_keys(table: Table, inputs: Mapping[str, Input]) -> pd.DataFrame:
    """The columns that name each row in a table of answers: its photo, and unless that is all of it, its position."""
    main = next(iter(inputs.values())).keys(table)
    positions = {"row": table.positions} if main is None or len(inputs) > 1 else {}
    return pd.DataFrame(positions | ({} if main is None else {main.name: main.reset_index(drop=True)}))


def with_absent_columns(table: Table, inputs: Mapping[str, Input]) -> Table:
    """Give new rows an empty column for each input that they may do without, if they have any input at all."""
    absent = {name: [c for c in own.columns(table) if not table.find(c)] for name, own in inputs.items()}
    columns = [column for name, own in inputs.items() if own.may_be_absent for column in absent[name]]
    if not columns or all(absent.values()):
        return table
    note(f"{table.source} has no {listed(columns)}, so the model answers without.")
    return replace(table, cells=table.cells.assign(**dict.fromkeys(columns, "")))


def _short_digests(identities: list[Identity]) -> np.ndarray:
    """``(rows,)`` uint32, or 0 for a row that another could match by chance."""
    _, distinctive = compare_rows(identities)
    return combine(own.hashes for own in identities).astype(np.uint32) * distinctive
