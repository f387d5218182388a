"""A model's two accounts: of its inputs and labels, and of the rows that it has seen.

Together, as built-in types, they are the ``spec`` that a DataModule hands to a module and a checkpoint keeps.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from mdc_lightning.errors import check, listed
from mdc_lightning.hierarchy import Hierarchy, Rule
from mdc_lightning.inputs.base import FEATURES, Feature, Input
from mdc_lightning.inputs.kinds import restore_input
from mdc_lightning.inputs.number import NumberInput
from mdc_lightning.inputs.photo import PhotoInput
from mdc_lightning.inputs.terms import TermsInput
from mdc_lightning.labels import LabelSpace
from mdc_lightning.provenance import Provenance, Recall
from mdc_lightning.tables.markers import Markers
from mdc_lightning.tables.numbers import Decimal
from mdc_lightning.tables.table import Table

__all__ = ["Provenance", "Recall", "Schema", "Spec", "pack_spec", "unpack_spec"]

Spec = dict[str, Any]


@dataclass(frozen=True)
class Schema:
    """What a model takes from a row, and what it answers.

    Attributes:
        inputs: By name, fitted on the training rows.
        labels: The dimensions and their classes.
        val_counts: By dimension, each class's validation rows.
        merged: By dimension, the rare classes that count as ``other``.
        markers: What meant "no value" in the training table.
        decimal: Its decimal mark.
        exact_labels: Whether labels are taken as written.
        group: The column whose rows stayed on one side of the split.
        rules: Which dimensions determine others, in the training rows.
    """

    inputs: Mapping[str, Input]
    labels: LabelSpace
    val_counts: list[list[int]]
    merged: dict[str, list[str]] = field(default_factory=dict)
    markers: Markers = field(default_factory=Markers)
    decimal: Decimal = "."
    exact_labels: bool = field(default=False, compare=False)
    group: str | None = field(default=None, compare=False)
    rules: Sequence[Rule] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        check(self.shapes, "No input has a value that the model could learn from. Name others with --inputs.")

    @property
    def features(self) -> list[Feature]:
        """The inputs that lie side by side in a batch's ``features``."""
        return [own for own in self.inputs.values() if isinstance(own, Feature)]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """By name, the shape of one row in each entry of a batch. The features come last."""
        shapes = {own.entry: own.shape for own in self.inputs.values() if not isinstance(own, Feature)}
        width = sum(own.shape[0] for own in self.features)
        return shapes | ({FEATURES: (width,)} if width else {})

    @property
    def main(self) -> Input:
        """The input whose entry the backbone takes: the photo, if there is one."""
        return self.input_of(next(iter(self.shapes)))

    def input_of(self, entry: str) -> Input:
        """The first input that a batch holds under this name."""
        return next(own for own in self.inputs.values() if own.entry == entry)

    def shapes_for_network(self, entries: Sequence[str] | None = None) -> dict[str, tuple[int, ...]]:
        """The :attr:`shapes` of some entries, by default all, for a network that is trained on them."""
        shapes = self.shapes
        for entry in entries or shapes:
            check(entry in shapes, f"model.entries names {entry!r}, but a batch has {listed(shapes)}.")
            own = self.input_of(entry)
            check(
                not isinstance(own, TermsInput), f"A network cannot take {own.name!r} as terms. Set data.text to words."
            )
        return {entry: shape for entry, shape in shapes.items() if entry in (entries or shapes)}

    @property
    def photos(self) -> list[PhotoInput]:
        """The inputs that are photos, the main one first."""
        return [own for own in self.inputs.values() if isinstance(own, PhotoInput)]

    @property
    def photo_size(self) -> int:
        """Of a side of every photo."""
        return self.photos[0].size

    def hierarchy(self, labels: LabelSpace) -> Hierarchy:
        """The rules that bind a model which answers some of the dimensions."""
        return Hierarchy(labels, [rule for rule in self.rules if {rule.child, rule.parent} <= set(labels.names)])

    def with_decimal(self, table: Table) -> Table:
        """Settle a table's decimal mark, by its numbers and that of the training table."""
        numeric = [name for name, own in self.inputs.items() if isinstance(own, NumberInput) and table.find(name)]
        return table.with_decimal(numeric, self.decimal)

    def known_classes(self) -> dict[str, list[str]]:
        """By dimension, every label that the training table could have held: the classes, and those merged away."""
        pairs = zip(self.labels.names, self.labels.classes, strict=True)
        return {name: [*classes, *self.merged.get(name, [])] for name, classes in pairs}

    def to_dict(self) -> dict[str, Any]:
        """Built-in types only."""
        return {
            "inputs": [own.to_dict() for own in self.inputs.values()],
            "labels": self.labels.to_dict(),
            "val_counts": self.val_counts,
            "merged": self.merged,
            "rules": [asdict(rule) for rule in self.rules],
            "reading": {
                "missing_labels": list(self.markers.labels),
                "missing_inputs": list(self.markers.inputs),
                "decimal": self.decimal,
                "exact_labels": self.exact_labels,
                "group": self.group,
            },
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The reverse of :meth:`to_dict`."""
        reading = stored["reading"]
        return cls(
            inputs={own.name: own for own in map(restore_input, stored["inputs"])},
            labels=LabelSpace.from_dict(stored["labels"]),
            val_counts=stored["val_counts"],
            merged=stored["merged"],
            markers=Markers(tuple(reading["missing_labels"]), tuple(reading["missing_inputs"])),
            decimal=reading["decimal"],
            exact_labels=reading["exact_labels"],
            group=reading["group"],
            rules=[Rule(**rule) for rule in stored["rules"]],
        )


def pack_spec(schema: Schema, provenance: Provenance) -> Spec:
    """Both accounts as built-in types."""
    return schema.to_dict() | {"provenance": provenance.to_list()}


def unpack_spec(spec: Spec) -> tuple[Schema, Provenance]:
    """The reverse of :func:`pack_spec`."""
    return Schema.from_dict(spec), Provenance.from_list(spec["provenance"])
