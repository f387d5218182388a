"""What every DataModule shares: its settings, its table, and the batches that it gives a Trainer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningDataModule

from mdc_lightning.checkpoints import read_spec
from mdc_lightning.data.batches import Batches, ShuffledBatches, copy_to_gpu
from mdc_lightning.data.labelling import Labelling
from mdc_lightning.data.preparation import for_model, for_training
from mdc_lightning.data.prepared import EVALUATION_BATCH, PreparedTable
from mdc_lightning.errors import check
from mdc_lightning.inputs.base import Input
from mdc_lightning.inputs.category import within_memory
from mdc_lightning.inputs.roles import Roles, Wishes, assign_roles
from mdc_lightning.inputs.rows import InputRows
from mdc_lightning.inputs.terms import TermsInput
from mdc_lightning.inputs.text import TextInput
from mdc_lightning.labels import ClassOrder
from mdc_lightning.schema import Provenance, Schema, Spec, pack_spec
from mdc_lightning.tables.dialect import Dialect
from mdc_lightning.tables.guesses import without_guesses
from mdc_lightning.tables.markers import Markers
from mdc_lightning.tables.sides import OPEN, parse_split
from mdc_lightning.tables.table import Table
from mdc_lightning.tables.totals import without_totals


class TableDataModule(LightningDataModule):
    """Rows with inputs and label columns. Nothing is read until it is needed; a subclass supplies :meth:`read`.

    Its own :attr:`prepared` table is the one that a new model is built for. A model that was built for another
    gets the same rows by its own schema, from :meth:`prepared_for`.

    Args:
        labels: The label columns.
        group: A column, such as a product or a patient, whose rows stay on one side of a drawn split.
        test_fraction: The share of the rows with no given split that is drawn for testing.
        val_fraction: The share of the other rows that is drawn for validation.
        test_fold: ``[index, count]``, from 0: test on this fold of a cross-validation over all rows.
        val_fold: ``[index, count]``, from 0: validate on this fold of the training rows.
        seed: Of the split.
        batch_size: Per process.
        missing: Cell values that mean "no value" in any column, beside the empty cell.
        min_class_rows: Classes with fewer rows are merged into one called ``other``.
        encoding: Of a text table; UTF-8 by default.
        init_from: The parent model, for fine-tuning. Its inputs and classes are kept, and its held-out rows stay so.
        features: The input columns. By default they are the photo alone, or else all that are no labels.
        categorical: Input columns that are categories, though they look like numbers.
        decimal: The decimal mark, where the table's numbers leave it open.
        missing_labels: Cell values that mean "no value" in label columns only.
        missing_inputs: The same for input columns.
        exact_labels: Take every label as written, rather than making one class of ``Black`` and ``black``.
        forget_classes: Fine-tune even though some of the parent's classes have no rows, and will be forgotten.
        multi_valued: Label columns whose cells hold several values, parted by ``,``, ``;`` or ``|``, or as a list.
        hierarchy: Where the training rows show that one label column determines another, keep the answers to that.
        text: How free text is read: as up to 512 telling ``words``, which every model takes, or as all its ``terms``,
            which only ``FrozenHeads`` does.
        separator: The character between a text table's cells, or ``tab`` or ``space``; by default it is worked out.
        header_row: The number, from 1, of the row that names the columns; by default it is worked out. With 0 there
            is none, and the columns are called ``column_1``, ``column_2`` and so on.
        download: Fetch the photos that the table gives as web addresses.
        class_order: ``natural`` puts the class ``2`` before ``10``, and ``text`` after it.

    Attributes:
        source: What messages call the table.
        root: The folder that relative paths in it start from.
        device: Where any encoder runs while the table is prepared.
    """

    source: object = "The data"
    root = Path()
    device = "cpu"
    skip_unreadable = False

    def __init__(
        self,
        labels: list[str] | None = None,
        group: str | None = None,
        test_fraction: float = 0.2,
        val_fraction: float = 0.1,
        test_fold: tuple[int, int] | None = None,
        val_fold: tuple[int, int] | None = None,
        seed: int = 0,
        batch_size: int = 128,
        missing: list[str] | str | None = None,
        min_class_rows: int = 1,
        encoding: str | None = None,
        init_from: str | None = None,
        features: list[str] | None = None,
        categorical: list[str] | None = None,
        decimal: Literal[".", ","] | None = None,
        missing_labels: list[str] | str | None = None,
        missing_inputs: list[str] | str | None = None,
        exact_labels: bool = False,
        forget_classes: bool = False,
        multi_valued: list[str] | None = None,
        hierarchy: bool = True,
        text: Literal["words", "terms"] = "words",
        separator: str = "auto",  # Were None allowed, the parser would take ~ and # for it.
        header_row: int | None = None,
        download: bool = False,
        class_order: ClassOrder = "natural",
    ) -> None:
        super().__init__()
        for name, share in (("test_fraction", test_fraction), ("val_fraction", val_fraction)):
            check(0 <= share < 1, f"{name} is {share}; it must be at least 0 and under 1.")
        for name, fold in (("test_fold", test_fold), ("val_fold", val_fold)):
            index, count = fold or (0, 2)
            check(count > 1 and 0 <= index < count, f"{name} is {fold}; give [index, count], as in [0, 5].")
        check(batch_size >= 2, f"batch_size is {batch_size}; it must be at least 2.")
        check(0 <= seed < 2**32, f"seed is {seed}; it must be from 0 to {2**32 - 1}.")
        self.label_names, self.features, self.categorical = labels or [], features or [], categorical or []
        self.group, self.seed, self.batch_size = group, seed, batch_size
        self.test_fold, self.test_share = test_fold, test_fold or float(test_fraction)
        self.val_share = val_fold or float(val_fraction)
        self.multi_valued = multi_valued or []
        self.dialect, self.download = Dialect(encoding, separator, header_row), download
        self.decimal, self.text = decimal, text
        self.missing = missing, missing_labels, missing_inputs
        self.min_class_rows, self.exact_labels, self.class_order = min_class_rows, exact_labels, class_order
        self.init_from, self.forget_classes, self.hierarchy = init_from, forget_classes, hierarchy
        self._for_models: dict[tuple[str, bool], PreparedTable] = {}
        self._resident: tuple[PreparedTable, dict[str, torch.Tensor]] | None = None

    # What a subclass supplies or refines.

    def read(self, model: Schema | None) -> pd.DataFrame:
        """The cells as text, indexed by the row numbers that messages should give.

        Args:
            model: The schema of the trained model that the rows are for, or None if they are to train one.
        """
        raise NotImplementedError

    def wishes(self, table: Table) -> Wishes:
        """What is said about the columns' roles."""
        wishes = Wishes(
            (), self.label_names, self.features, self.categorical, self.group_column(table), self.multi_valued
        )
        if parent := self.parent_schema:
            return replace(wishes, parent_labels=parent.labels.column_names, parent_inputs=parent.inputs)
        return wishes

    def photo_pattern(self, table: Table) -> str | None:
        """What makes the path of a row's photo from its cells, if the rows have photos."""
        return None

    def create_inputs(self) -> dict[str, Input]:
        """The inputs of a new model: unfitted, or its parent's."""
        if parent := self.parent_schema:
            return dict(parent.inputs)
        text = TermsInput if self.text == "terms" else TextInput
        inputs = {name: (text if kind is TextInput else kind)(name) for name, kind in self.roles.inputs.items()}
        return within_memory(inputs, self.roles.table)

    def read_inputs(self, table: Table, inputs: Mapping[str, Input]) -> InputRows:
        """Let some inputs read the table."""
        return InputRows.read(table, inputs)

    def prepare(self) -> PreparedTable:
        """Split the table, and encode it for a new model."""
        return for_training(self)

    def prepare_for(self, schema: Schema, provenance: Provenance, fitting: bool) -> PreparedTable:
        """Encode the table for a model that was built for another."""
        return for_model(self, schema, provenance, fitting)

    def declared_classes(self) -> dict[str, list[str]]:
        """By dimension, the classes that the file itself declares."""
        return {}

    def given_split(self, table: Table) -> np.ndarray:
        """``(rows,)``: the split that the table itself gives."""
        if self.test_fold or not table.find("split"):
            return np.full(len(table), OPEN)
        return parse_split(table.label_column("split"), self.source)

    @property
    def has_published_split(self) -> bool:
        """Whether the split is a benchmark's, which is kept to the row so that results can be compared."""
        return False

    @property
    def augments(self) -> bool:
        """Whether training batches differ from the stored inputs."""
        return False

    @property
    def knows_rows(self) -> bool:
        """Whether training batches say which rows they hold."""
        return True

    # The table, step by step.

    def open_table(self, model: Schema | None = None) -> Table:
        """The rows without a model's guesses, and with the markers of the user and of ``model`` or the parent."""
        known = model or self.parent_schema
        labels = self.label_names or (known.labels.column_names if known else [])
        markers = (known.markers if known else Markers()).plus(*self.missing)
        table = Table(
            self.read(model), self.source, self.root.absolute(), markers, self.decimal, download=self.download
        )
        table = without_totals(table.without_empty_rows())
        return replace(table, cells=without_guesses(table.cells, labels, self.source))

    @cached_property
    def parent(self) -> tuple[Schema, Provenance] | None:
        """The accounts of the model that is fine-tuned."""
        return read_spec(self.init_from) if self.init_from else None

    @property
    def parent_schema(self) -> Schema | None:
        return self.parent[0] if self.parent else None

    @cached_property
    def roles(self) -> Roles:
        """What each column is for, in a new model."""
        table, parent = self.open_table(), self.parent_schema
        return assign_roles(parent.with_decimal(table) if parent else table, self.wishes(table))

    def describe(self) -> str:
        """What a fit tells the user about its data."""
        return self.roles.describe()

    @cached_property
    def labelling(self) -> Labelling:
        """The label columns as a new model's dimensions."""
        return Labelling.of(
            self.roles,
            self.parent_schema,
            self.declared_classes(),
            self.multi_valued,
            self.min_class_rows,
            self.exact_labels,
            self.class_order,
        )

    @property
    def cells(self) -> pd.DataFrame:
        """A column of text for each dimension, with one spelling for each class."""
        return self.labelling.cells

    def group_column(self, table: Table, model: Schema | None = None) -> str | None:
        """The user's group column; or else that of ``model`` or the parent, if the table has it."""
        known = model or self.parent_schema
        return self.group or (table.find(known.group) if known and known.group else None)

    @cached_property
    def prepared(self) -> PreparedTable:
        """The table as a new model gets it."""
        return self.prepare()

    def prepared_for(self, schema: Schema, provenance: Provenance, fitting: bool = False) -> PreparedTable:
        """The table as some model gets it: by its classes and preprocessing, and knowing the rows that it has seen."""
        key = provenance.own.train_id, fitting
        for known in (vars(self).get("prepared"), self._for_models.get(key)):
            if known and known.schema == schema and known.provenance.own.train_id == provenance.own.train_id:
                return known
        self._for_models = {key: self.prepare_for(schema, provenance, fitting)}
        return self._for_models[key]

    # A new model's view of it.

    @cached_property
    def spec(self) -> Spec:
        """A new model's schema and provenance, as built-in types. It is every module's first argument."""
        return pack_spec(self.prepared.schema, self.prepared.provenance)

    @property
    def schema(self) -> Schema:
        return self.prepared.schema

    @property
    def inputs(self) -> Any:
        """What the backbone takes, of all the rows: their photos, or else their features."""
        return self.prepared.inputs[self.schema.main.entry]

    @property
    def target(self) -> torch.Tensor:
        """``(rows, dimensions)``."""
        return self.prepared.target

    def rows(self, split: str) -> np.ndarray:
        """The positions of the ``train``, ``val`` or ``test`` rows."""
        return self.prepared.rows(split)

    def batches(self, rows: Sequence[int] | np.ndarray) -> Batches:
        """Some rows in order, unaugmented and all in this process."""
        return self.prepared.batches(rows)

    # A Trainer's view of it.

    @property
    def _served(self) -> PreparedTable:
        """The table that the Trainer's module was set up with."""
        module = self.trainer.lightning_module if self.trainer else None
        return getattr(module, "prepared", None) or self.prepared

    def train_dataloader(self) -> Any:
        table, module = self._served, self.trainer.lightning_module if self.trainer else None

        def seed_and_epoch() -> tuple[int, int]:
            return getattr(module, "seed", 0), self.trainer.current_epoch if self.trainer else 0

        rows = table.training_rows(getattr(module, "learns_from_unlabelled", False))
        return self._share(
            ShuffledBatches(table.inputs, table.target, rows, self.batch_size, seed_and_epoch=seed_and_epoch)
        )

    def val_dataloader(self) -> Batches | list[Batches]:
        fitting = self.trainer is not None and self.trainer.state.fn == "fit"
        rows = self._served.rows("val") if fitting else self._served.scored_rows("val")
        return self._in_order(rows) if len(rows) else []

    def test_dataloader(self) -> Batches:
        rows = self._served.scored_rows("test")
        check(
            len(rows),
            f"{self.source} has no test rows that the model has not learned from. Give it new rows, and if it has a "
            "split column, mark them 'test'.",
        )
        return self._in_order(rows)

    def predict_dataloader(self) -> Batches:
        return self._in_order(self._served.usable_rows)

    def _in_order(self, rows: np.ndarray) -> Batches:
        return self._share(self._served.batches(rows, max(self.batch_size, EVALUATION_BATCH)))

    def _share(self, batches: Batches) -> Batches:
        """Give this process its share; on a GPU with room to spare, from a copy of the inputs that stays there."""
        if self.trainer is None:
            return batches
        batches.rank, batches.world = self.trainer.global_rank, self.trainer.world_size
        device = self.trainer.strategy.root_device
        if device.type == "cuda":
            if self._resident is None or self._resident[0] is not self._served:
                self._resident = self._served, copy_to_gpu(self._served.inputs, device)
            if self._resident[1]:
                batches.inputs, batches.target = self._resident[1], batches.target.to(device)
        return batches
