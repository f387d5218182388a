"""From a table's label columns to the dimensions and classes of a new model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mdc_lightning.data.label_cells import (
    ask_about_several_values,
    check_classes,
    label_cells,
    merge_classes,
    rare_classes,
)
from mdc_lightning.errors import check
from mdc_lightning.inputs.roles import MAX_DIMENSIONS, Roles
from mdc_lightning.labels import ClassOrder, LabelSpace
from mdc_lightning.multi_valued import MultiValued
from mdc_lightning.schema import Schema


@dataclass(frozen=True)
class Labelling:
    """A table's labels, before it is split.

    Attributes:
        cells: A column of text for each dimension, with one spelling for each class.
        merged: By dimension, the classes that count as ``other``.
        known: By dimension, the classes that a new model has even if no training row does.
        multi_valued: The columns that make a dimension of each of their values.
        order: Of the classes that are not ``known``.
    """

    cells: pd.DataFrame
    merged: dict[str, list[str]]
    known: dict[str, list[str]]
    multi_valued: list[MultiValued]
    order: ClassOrder

    @classmethod
    def of(
        cls,
        roles: Roles,
        parent: Schema | None,
        declared: Mapping[str, list[str]],
        multi_valued: Sequence[str],
        least_rows: int,
        exact: bool,
        order: ClassOrder,
    ) -> Self:
        """Read the labels.

        Args:
            roles: Names the label columns of its table.
            parent: Of the model that is fine-tuned. Its choices hold for the classes that it knew.
            declared: By dimension, the classes that the file itself declares.
            multi_valued: The columns with several values in a cell.
            least_rows: Classes and values with fewer rows count as ``other``.
            exact: Take every label as written.
            order: Of the classes that neither the file nor the parent has put in order.
        """
        table, exact = roles.table, exact or bool(parent and parent.exact_labels)
        inherited = parent.known_classes() if parent else {}
        groups = [
            own.extended(table.label_column(roles.labels[own.name]), exact, table.source, least_rows)
            for own in _multi_valued(roles, parent, multi_valued)
        ]
        single = [name for name in roles.labels if name not in {own.name for own in groups}]
        if not exact:
            new = [roles.labels[name] for name in single if name not in {*declared, *inherited}]
            ask_about_several_values(table, new, answered=bool(multi_valued))
        count = len(single) + sum(len(own.values) for own in groups)
        check(
            count <= MAX_DIMENSIONS,
            f"{table.source} has {count:,} dimensions, with one for each of a cell's possible values; the limit is "
            f"{MAX_DIMENSIONS:,}. --data.min_class_rows merges the rare values.",
        )
        written = label_cells(table, roles.labels, {**declared, **inherited}, exact, groups)
        check_classes(written[single], table.source)

        merged = rare_classes(written[single], least_rows)
        if parent:
            for name, classes in inherited.items():
                merged[name] = sorted({*merged.get(name, [])} - {*classes} | {*parent.merged.get(name, [])})
        merged = {name: merged[name] for name in single if merged.get(name)}
        known = {name: [c for c in classes if c not in merged.get(name, [])] for name, classes in declared.items()}
        if parent:
            known |= dict(zip(parent.labels.names, parent.labels.classes, strict=True))
        return cls(merge_classes(written, merged), merged, known, groups, order)

    def space(self, rows: np.ndarray | slice) -> LabelSpace:
        """The classes of some rows, with their counts."""
        return LabelSpace.fit(self.cells.iloc[rows], self.known, self.multi_valued, self.order)


def _multi_valued(roles: Roles, parent: Schema | None, named: Sequence[str]) -> list[MultiValued]:
    """The columns that the user or the parent model says hold several values, with the values that the parent knew."""
    columns = {roles.table.need(name) for name in named}
    inherited = {own.name: own for own in parent.labels.multi_valued} if parent else {}
    names = [name for name, column in roles.labels.items() if name in inherited or column in columns]
    return [inherited.get(name, MultiValued(name)) for name in names]
