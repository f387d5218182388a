"""A DataModule's table as the truth against which predictions are scored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mdc_lightning.data.base import TableDataModule
from mdc_lightning.data.label_cells import ask_about_several_values, label_cells, merge_classes, rare_classes
from mdc_lightning.errors import check, note
from mdc_lightning.inputs import photo
from mdc_lightning.inputs.identifiers import looks_unique
from mdc_lightning.inputs.paths import IMAGE_COLUMN, image_names, pattern_columns
from mdc_lightning.inputs.roles import reserved_columns
from mdc_lightning.multi_valued import MultiValued
from mdc_lightning.schema import Provenance, Schema
from mdc_lightning.tables.guesses import CONFIDENCE
from mdc_lightning.tables.matching import match_keys
from mdc_lightning.tables.sides import NAMES, OPEN, TEST
from mdc_lightning.tables.table import Table


@dataclass(frozen=True)
class Truth:
    """The true labels, and which rows to score.

    Attributes:
        data: Holds the table.
        model: The accounts of the run whose table it is, if there is one.
        drawn: Whether the split that the DataModule draws is meant, rather than only what the table marks.
    """

    data: TableDataModule
    model: tuple[Schema, Provenance] | None = None
    drawn: bool = False

    @cached_property
    def table(self) -> Table:
        return self.data.open_table(self.model[0] if self.model else None)

    @property
    def exact_labels(self) -> bool:
        return self.data.exact_labels or bool(self.model and self.model[0].exact_labels)

    @property
    def dimensions(self) -> list[str]:
        """Those that the user or the model names; none if neither does."""
        named = self.data.label_names and [*dict.fromkeys([*self.data.label_names, *self.data.multi_valued])]
        return named or (self.model[0].labels.column_names if self.model else [])

    @property
    def free_columns(self) -> list[str]:
        """The columns that could be dimensions."""
        wishes = self.data.wishes(self.table)
        taken = [*reserved_columns(self.table, wishes), *map(self.table.find, wishes.photo)]
        return [name for name in self.table.cells if name not in taken and name.lower() != "row"]

    def rows(self, split: str | None) -> tuple[str, np.ndarray]:
        """The name of the split to score, by default ``test`` if there is one, and its rows."""
        source = self.table.source
        if split == "all":
            rows = np.arange(len(self.table))
        elif self.model:
            split, prepared = split or "test", self.data.prepared_for(*self.model)
            check(
                split != "val" or not self.model[1].own.learned_val,
                "The run's final model has learned from its validation rows. Their held-out score is in metrics.json.",
            )
            # In a run's own table, rows that the model does not know may be its training rows, edited.
            known = (prepared.split != OPEN).any() or NAMES[split] in prepared.given
            check(
                known,
                f"{source} has changed so much that none of the run's rows can be recognised. If they are all new, "
                "give the table itself as the truth.",
            )
            rows = prepared.rows(split) if split == "train" else prepared.scored_rows(split)
        else:
            sides = self.data.prepared.split if self.drawn else self.data.given_split(self.table)
            if split is None and TEST not in sides:
                return self.rows("all")
            check((sides != OPEN).any(), f"{source} has no split column. Give --split all.")
            rows = np.flatnonzero(sides == NAMES[split := split or "test"])
        check(len(rows), f"{source} has no {split} rows.")
        return split, rows

    def multi_valued(self, name: str) -> MultiValued | None:
        """What is known of a column's values, if its cells hold several."""
        for own in self.model[0].labels.multi_valued if self.model else ():
            if self.table.find(own.name) == self.table.need(name):
                return own
        if self.table.need(name) in map(self.table.need, self.data.multi_valued):
            column = self.table.label_column(name)
            return MultiValued(name).extended(column, self.exact_labels, self.table.source, self.data.min_class_rows)
        if not self.model and not self.exact_labels:
            ask_about_several_values(self.table, [name], answered=bool(self.data.multi_valued))
        return None

    def cells(self, names: list[str]) -> pd.DataFrame:
        """Some dimensions' labels, of all the rows."""
        known = self.model[0].known_classes() if self.model else {}
        cells = label_cells(self.table, dict(zip(names, names, strict=True)), known, self.exact_labels)
        return merge_classes(
            cells, self.model[0].merged if self.model else rare_classes(cells, self.data.min_class_rows)
        )

    def match(self, predicted: Table, rows: np.ndarray) -> np.ndarray:
        """The position of each of some rows among the predictions."""
        keys, own = self._keys(predicted)
        return match_keys(keys, own.iloc[rows], predicted.cells, predicted.source)

    def _keys(self, predicted: Table) -> tuple[pd.Series, pd.Series]:
        """What names each row of the predictions, and of the truth."""
        table, source = self.table, predicted.source
        if pattern := self.data.photo_pattern(table):
            names = image_names(table, pattern)
            # Where a row is more than its photo, two rows with the same one, or with none, can have different answers.
            is_mixed = len(self.model[0].inputs) > 1 if self.model else predicted.find("row") is not None
            has_photos = predicted.find(photo.NAME) or all(map(predicted.find, pattern_columns(pattern)))
            if not is_mixed or (has_photos and names.is_unique):
                theirs = image_names(predicted, IMAGE_COLUMN if predicted.find(photo.NAME) else pattern)
                if not is_mixed or (theirs != "").any():
                    return theirs, names
        positions, row = pd.Series(table.positions).astype("str"), predicted.find("row")
        last = int(table.positions[-1])
        # Answers for empty rows at the end of the truth go past its last position.
        numbers = pd.to_numeric(predicted.cells[row], errors="coerce") if row else pd.Series([np.nan])
        numbered = numbers.between(0, last).all() or np.array_equal(numbers, np.arange(len(numbers)))
        if shared := self._shared_identifier(predicted, row):
            theirs, own = shared
            check(
                theirs.name != row or not numbered or own.tolist() == positions.tolist(),
                f"{row!r} in {source} could be a position or the {own.name!r} of {table.source}. Rename the latter.",
            )
            return theirs, own
        if row:
            check(numbered, f"{row!r} in {source} must count the rows of {table.source}, from 0 to {last}.")
            return predicted.cells[row], positions
        note(f"{source} has no 'row' or shared identifier, so its rows are taken to be in the order of {table.source}.")
        if len(predicted) == len(table):
            return positions, positions
        filled = predicted.without_empty_rows().positions
        check(
            len(predicted) > last and (table.kept is not None or filled[-1] <= last),
            f"{source} needs a column 'row', or as many rows as {table.source}.",
        )
        return pd.Series(predicted.positions).astype("str"), positions

    def _shared_identifier(self, predicted: Table, row: str | None) -> tuple[pd.Series, pd.Series] | None:
        for name, own in self.table.cells.items():
            column = predicted.find(name)
            if column is None or column + CONFIDENCE in predicted.cells or name in self.dimensions:
                continue
            theirs = predicted.cells[column]
            if (column == row or looks_unique(own)) and own.is_unique and theirs[theirs != ""].isin(own).all():
                return theirs, own
        return None
