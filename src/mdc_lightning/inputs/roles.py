"""Deciding, in this one place, what each column of a table is for."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from mdc_lightning.addresses import start_of
from mdc_lightning.errors import InputError, check, listed, note
from mdc_lightning.inputs import photo
from mdc_lightning.inputs.album import AlbumInput
from mdc_lightning.inputs.base import Input
from mdc_lightning.inputs.category import CategoryInput
from mdc_lightning.inputs.identifiers import counts_rows, is_named_identifier, looks_unique
from mdc_lightning.inputs.kinds import KINDS
from mdc_lightning.inputs.number import NumberInput
from mdc_lightning.inputs.paths import holds_images
from mdc_lightning.tables.guesses import CONFIDENCE, ERROR, GUESS, REVIEW, answered_columns, companion_columns
from mdc_lightning.tables.limits import MAX_LABEL_CHARACTERS
from mdc_lightning.tables.numbers import parse_numbers
from mdc_lightning.tables.reading import ColumnFinder, find_column
from mdc_lightning.tables.spellings import spelling_key
from mdc_lightning.tables.table import Table

MAX_DIMENSIONS = 1_000
_MOST_NUMERIC_CLASSES = 12
_DATE = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?)([ T].*)?"
_QUANTITY = r"\W{0,3}\d[\d.,' ]*(\W{0,3}| [a-zA-Z]{1,3})"
_COULD_HELP = "not used, but could help: name them beside the photo in --inputs, or in --labels"


@dataclass(frozen=True)
class Wishes:
    """What the user, the file and a parent model say about the columns.

    Attributes:
        photo: The columns that make a photo's path; none if the photo is no input.
        labels: The label columns, if they are named.
        inputs: The input columns, if they are named.
        categorical: The inputs that are categories, whatever they look like.
        group: The column whose rows stay together.
        multi_valued: Columns with several values in a cell, which are labels even if ``labels`` does not name them.
        parent_labels: The label columns of the model that is fine-tuned.
        parent_inputs: Its inputs, which are the new model's too.
    """

    photo: Sequence[str] = ()
    labels: Sequence[str] = ()
    inputs: Sequence[str] = ()
    categorical: Collection[str] = ()
    group: str | None = None
    multi_valued: Sequence[str] = ()
    parent_labels: Sequence[str] = ()
    parent_inputs: Mapping[str, Input] = field(default_factory=dict)


@dataclass(frozen=True)
class Roles:
    """What each column is for.

    Attributes:
        table: The table, with its decimal mark settled.
        labels: By the name that the model gives it, each label column.
        inputs: By name, each input's kind.
        descriptions: By column, its role in words.
    """

    table: Table
    labels: dict[str, str]
    inputs: dict[str, type[Input]]
    descriptions: dict[str, str]

    def describe(self, most: int = 40) -> str:
        """A line for each role, with up to so many of its columns."""
        columns = defaultdict(list)
        for name in self.table.cells:
            columns[self.descriptions[name]].append(name)
        roles = sorted(columns, key=lambda role: (not role.startswith("input"), role != "label"))
        return "\n".join(
            [f"The columns of {self.table.source}:", *(f"  {r}: {listed(columns[r], most)}" for r in roles)]
        )


def reserved_columns(table: Table, wishes: Wishes) -> dict[str, str]:
    """By column, the roles of those that can be neither labels nor inputs."""
    answered = answered_columns(table.cells, wishes.labels or wishes.parent_labels, table.source)
    roles = dict.fromkeys(companion_columns(list(table.cells), answered), "a model's output")
    if split := table.find("split"):
        roles[split] = "split"
    if wishes.group:
        roles[table.need(wishes.group)] = "group"
    return roles


def assign_roles(table: Table, wishes: Wishes) -> Roles:
    """Decide every column's role, from the cells alone: no photo is opened."""
    return _Casting(table, wishes).cast()


class _Casting:
    """Gives out the roles one after another. ``taken`` holds those given so far."""

    def __init__(self, table: Table, wishes: Wishes) -> None:
        self.table, self.wishes = table, wishes
        self.taken = reserved_columns(table, wishes)

    @property
    def free(self) -> list[str]:
        return [name for name in self.table.cells if name not in self.taken]

    def cast(self) -> Roles:
        wishes, inputs = self.wishes, dict[str, type[Input]]()
        if wishes.photo:
            inputs[photo.NAME] = photo.PhotoInput
            self.taken |= {self.table.need(name): "input (photo)" for name in wishes.photo}
        self._check_parent()
        named = self._named_inputs()
        labels = self._labels(named)
        both = [name for name in named if name in labels.values()]
        check(not both, f"{self.table.source}: {listed(both)} cannot be both an input and a label.")
        self.taken |= dict.fromkeys(labels.values(), "label")
        inputs |= self._inherited_inputs() if wishes.parent_inputs else self._inputs(named)
        for name in self.free:
            could_help = wishes.photo and not named and not wishes.parent_inputs and self._could_help(name)
            self.taken[name] = _COULD_HELP if could_help else "not used"
        roles = Roles(self.table, labels, inputs, self.taken)
        check(inputs, f"{roles.describe()}\nNone is an input. Name some with --inputs.")
        return roles

    def _check_parent(self) -> None:
        if parent := self.wishes.parent_inputs:
            takes = "photos" if photo.NAME in parent else "feature rows"
            has = "photos" if self.wishes.photo else "feature rows"
            check(takes == has, f"The model takes {takes}, but {self.table.source} has {has}.")

    def _named_inputs(self) -> list[str]:
        """The columns, other than the photo's, that the user or the parent model names as inputs."""
        wishes = self.wishes
        photos = [photo.NAME, *wishes.photo] if wishes.photo else []
        named = [name for name in wishes.inputs if not find_column(photos, name)]
        if wishes.parent_inputs:
            inherited = ColumnFinder(wishes.parent_inputs)
            new = [name for name in named if not inherited.find(name)]
            check(not new, f"The parent model has no input {listed(new)}. To add one, train afresh.")
            named = [name for name in wishes.parent_inputs if name not in photos]
        return list(dict.fromkeys(map(self.table.need, named)))

    def _labels(self, named_inputs: list[str]) -> dict[str, str]:
        table, wishes = self.table, self.wishes
        names = wishes.labels or self._default_labels([name for name in self.free if name not in named_inputs])
        names = [*names, *wishes.multi_valued]
        check(
            len(names) <= MAX_DIMENSIONS,
            f"{table.source} has {len(names):,} label columns; the limit is {MAX_DIMENSIONS:,}.",
        )
        columns = list(dict.fromkeys(map(table.need, names)))
        longest = max(columns, key=len)
        check(
            len(longest) <= MAX_LABEL_CHARACTERS,
            f"{table.source}: the name {start_of(longest, 30) + '...'!r} is too long for a label column; the limit "
            f"is {MAX_LABEL_CHARACTERS:,} characters.",
        )
        ours = {"row", ERROR, *(name + suffix for name in columns for suffix in (CONFIDENCE, REVIEW, GUESS))}
        for name in ours.intersection(columns):
            raise InputError(
                f"{table.source}: a table of answers has its own column {name!r}. Rename the label column."
            )
        inherited = {find_column(columns, name): name for name in wishes.parent_labels}
        if lost := [name for name in wishes.parent_labels if not find_column(columns, name)]:
            note(f"{table.source} has no labels for the parent model's {listed(lost)}, so the new model lacks them.")
        return {inherited.get(column, column): column for column in columns}

    def _default_labels(self, free: list[str]) -> Sequence[str]:
        """Beside a photo, the columns that look like classes. Otherwise the user must say."""
        source, wishes = self.table.source, self.wishes
        if not wishes.photo:
            self._refuse_photos([] if wishes.inputs else free)
            check(
                wishes.parent_labels or wishes.multi_valued,
                f"{source} has no photos among its inputs, so it is a feature table. Say which of its columns are "
                f"labels, with --labels. They are: {listed(free, 30)}.",
            )
            return wishes.parent_labels
        inherited = [find_column(free, name) for name in (*wishes.parent_labels, *wishes.multi_valued)]
        labels = [name for name in free if name in inherited or self._looks_like_classes(name)]
        check(
            labels, f"{source}: none of {listed(free, 30) or 'its columns'} looks like classes. Name some in --labels."
        )
        return labels

    def _looks_like_classes(self, name: str) -> bool:
        column = self.table.label_column(name)
        distinct = pd.Series(column[column != ""].unique(), dtype="str")
        if distinct.str.len().median() > MAX_LABEL_CHARACTERS:  # Descriptions that many rows share.
            return False
        classes = len({spelling_key(cell) for cell in distinct[:1000]})
        numbers = np.isfinite(parse_numbers(distinct, ".")[0]) | np.isfinite(parse_numbers(distinct, ",")[0])
        if classes > _MOST_NUMERIC_CLASSES and (numbers | distinct.str.fullmatch(f"{_QUANTITY}|{_DATE}")).mean() > 0.5:
            return False
        return classes > 1 and not looks_unique(column) and not holds_images(column)

    def _could_help(self, name: str) -> bool:
        column = self.table.column(name)
        if column[column != ""].nunique() < 2 or is_named_identifier(column):
            return False
        return holds_images(column) or any(kind.claims(column, self.table) for kind in KINDS)

    def _inherited_inputs(self) -> dict[str, type[Input]]:
        inputs = {name: type(own) for name, own in self.wishes.parent_inputs.items()}
        main = [photo.NAME] if self.wishes.photo else []
        self.taken |= {self.table.need(n): f"input ({k.kind})" for n, k in inputs.items() if n not in main}
        return inputs

    def _inputs(self, named: list[str]) -> dict[str, type[Input]]:
        candidates = named if self.wishes.inputs or self.wishes.photo else self.free
        self._refuse_photos([] if self.wishes.photo else candidates)
        declared = {self.table.need(name) for name in self.wishes.categorical}
        self.table = self.table.with_decimal([name for name in candidates if name not in declared])
        inputs, chosen = dict[str, type[Input]](), set(named)
        for name in candidates:
            role = CategoryInput if name in declared else self._kind(self.table.column(name), name in chosen)
            if isinstance(role, str):
                self.taken[name] = f"not used, {role}"
            else:
                self.taken[name], inputs[name] = f"input ({role.kind})", role
        return inputs

    def _kind(self, column: pd.Series, named: bool) -> type[Input] | str:
        """A column's kind of input, or why it is none."""
        if holds_images(column):
            return AlbumInput
        kind = next((kind for kind in KINDS if kind.claims(column, self.table)), None)
        if not named and is_named_identifier(column):
            return "an identifier"
        if kind is NumberInput:
            return (
                "counts the rows (to keep it, name the inputs with --inputs)"
                if not named and self._counts_rows(column)
                else kind
            )
        if _mostly(column, _DATE):
            return "dates (derive columns such as the month)"
        if _mostly(column, _QUANTITY):
            _, bad = parse_numbers(column, self.table.decimal or ".")
            raise InputError(
                f"{self.table.source}: column {column.name!r} holds numbers among signs, units or words, such as "
                f"{column[bad].iloc[0]!r} in row {column.index[bad][0]}. Leave the bare numbers, declare a gap with "
                "--data.missing, or name the column in --data.categorical."
            )
        return kind or "an identifier"

    def _counts_rows(self, column: pd.Series) -> bool:
        values, _ = parse_numbers(column, self.table.decimal or ".")
        if counts_rows(values):
            return True
        # Rows that were pasted twice repeat their numbers.
        distinct = pd.unique(values)
        return len(values) <= 10 * len(distinct) and counts_rows(distinct) and counts_rows(values[self._first_rows])

    @cached_property
    def _first_rows(self) -> np.ndarray:
        return ~self.table.cells.duplicated().to_numpy()

    def _refuse_photos(self, names: list[str]) -> None:
        for name in names:
            if holds_images(self.table.cells[name]):
                raise InputError(
                    f"{self.table.source}: {name!r} holds image paths. Name the columns to train on in --inputs, or "
                    f"give --data.image_column {name!r}."
                )


def _mostly(column: pd.Series, pattern: str) -> bool:
    """Whether a column has more values of some form than could serve as categories."""
    values = column[column != ""].drop_duplicates()
    return (len(values) > 30 or looks_unique(column)) and values.str.fullmatch(pattern).mean() >= 0.5
