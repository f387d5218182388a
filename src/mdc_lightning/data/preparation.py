"""The two ways from a DataModule's table to a prepared one: fit a schema to it, or encode it by a model's."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mdc_lightning.data.held_out import inherit, without_leaks
from mdc_lightning.data.label_cells import class_codes, label_cells, merge_classes
from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.data.splits import Splitter
from mdc_lightning.errors import InputError, check, listed, note
from mdc_lightning.hierarchy import Hierarchy
from mdc_lightning.inputs.copies import Pairs, link_rows, pairs_of
from mdc_lightning.inputs.fingerprints import Fingerprints
from mdc_lightning.inputs.rows import InputRows, with_absent_columns
from mdc_lightning.labels import LabelSpace
from mdc_lightning.provenance import Generation, identify_rows
from mdc_lightning.schema import Provenance, Recall, Schema
from mdc_lightning.tables.sides import OPEN, TEST, TRAIN, UNUSED, VAL
from mdc_lightning.tables.spellings import lookalikes, spelling_key

if TYPE_CHECKING:
    from mdc_lightning.data.base import TableDataModule

# A class fades in fine-tuning if it has no rows, or a handful where its old share would give it ten times as many.
_FEW_ROWS = 10


def for_training(data: "TableDataModule") -> PreparedTable:
    """Split the table, and fit a schema on its training rows. A parent model's inputs are kept as they are."""
    cells, rows = data.cells, data.read_inputs(data.roles.table, data.create_inputs())
    given, group = _given_split(data, rows), data.group_column(rows.table)
    groups = _digests(rows.table.label_column(group)) if group else None
    ancestors, recall = Provenance(), Recall.nothing(len(cells))
    if data.parent:
        parent, ancestors = data.parent
        # The parent knows its rows as it got them, which may be at another size.
        its_rows = rows if rows.inputs == parent.inputs else data.read_inputs(rows.table, parent.inputs)
        recall = ancestors.recall(
            _fingerprints(its_rows, cells, groups), partial(_draw_ignoring_copies, data, cells, given, groups)
        )
    split, linked = _draw(data, rows, cells, given, groups, recall)
    train = np.flatnonzero(split == TRAIN)
    mend = f"Give {data.group!r} more values, or" if data.group else "To have some,"
    check(len(train), f"{data.source} has no training rows. {mend} write 'train' in a split column.")

    labels = data.labelling.space(train)
    target = labels.encode(cells)
    if not data.parent:
        rows = rows.fitted(train, target[train])
    elif not data.forget_classes:
        _refuse_fading(data.parent[0].labels, labels, data.source)
    for name, classes in zip(labels.names, labels.classes, strict=True):
        for alike in [] if data.exact_labels else lookalikes(classes)[:3]:
            note(f"{data.source}: {listed(alike)} in {name!r} count as different. Spell them alike if not.")
    inherited_rules = data.parent[0].rules if data.parent else ()
    schema = Schema(
        inputs=rows.inputs,
        labels=labels,
        val_counts=labels.count(target[split == VAL]),
        merged=data.labelling.merged,
        markers=rows.table.markers,
        decimal=rows.table.decimal or ".",
        exact_labels=data.exact_labels or bool(data.parent and data.parent[0].exact_labels),
        group=group,
        rules=Hierarchy.find(target[train], labels, inherited_rules).rules if data.hierarchy else (),
    )
    provenance = Provenance((Generation.of(_fingerprints(rows, cells, groups), split), *ancestors.generations))
    prepared = _prepared(data, schema, provenance, rows, cells, given, Recall.of(split), linked)
    if isinstance(data.val_share, float):  # What one inner fold lacks is of no concern.
        prepared.note_unseen_classes(np.flatnonzero(split != UNUSED))
    return prepared


def for_model(data: "TableDataModule", schema: Schema, provenance: Provenance, fitting: bool) -> PreparedTable:
    """Encode the table as a model's own was, and ask the model which of its rows it has seen.

    Args:
        data: Holds the table.
        schema: The model's.
        provenance: The model's.
        fitting: The model is to train on, so the table and its split must be those that it was built for.
    """
    table = with_absent_columns(schema.with_decimal(data.open_table(schema)), schema.inputs)
    columns = {name: column for name in schema.labels.column_names if (column := table.find(name))}
    exact = data.exact_labels or schema.exact_labels
    cells = label_cells(table, columns, schema.known_classes(), exact, schema.labels.multi_valued)
    cells, rows = merge_classes(cells, schema.merged), data.read_inputs(table, schema.inputs)
    given, group = _given_split(data, rows), data.group_column(table, schema)
    groups = _digests(table.label_column(group)) if group else None
    fingerprints, redraw = (
        _fingerprints(rows, cells, groups),
        partial(_draw_ignoring_copies, data, cells, given, groups),
    )
    if not fitting:
        return _prepared(data, schema, provenance, rows, cells, given, provenance.recall(fingerprints, redraw))
    split, linked = _draw(data, rows, cells, given, groups, provenance.ancestors.recall(fingerprints, redraw))
    check(
        identify_rows(rows.fingerprints.digests[split == TRAIN]) == provenance.own.train_id,
        f"The model was built for other training rows than those of {data.source}. "
        "To go on from it on new data, start a fresh fit with init_from.",
    )
    return _prepared(data, schema, provenance, rows, cells, given, Recall.of(split), linked)


def _prepared(
    data: "TableDataModule",
    schema: Schema,
    provenance: Provenance,
    rows: InputRows,
    cells: pd.DataFrame,
    given: np.ndarray,
    recall: Recall,
    groups: np.ndarray | None = None,
) -> PreparedTable:
    main, keys = schema.main, rows.names()
    picture = partial(main.picture, rows.values[main.name])
    digests, groups = rows.fingerprints.digests, np.arange(len(cells)) if groups is None else groups
    return PreparedTable(
        data.source, schema, provenance, rows.encoded, cells, digests, given, recall, groups, keys, picture
    )


def _digests(column: pd.Series) -> np.ndarray:
    """``(rows,)`` uint64, in which an empty cell is 0. The spelling makes no difference."""
    codes, distinct = pd.factorize(column)
    digests = pd.util.hash_array(np.array([spelling_key(cell) for cell in distinct], dtype=object))
    return np.where(distinct == "", np.uint64(0), digests)[codes]


def _fingerprints(rows: InputRows, cells: pd.DataFrame, groups: np.ndarray | None) -> Fingerprints:
    first = _digests(cells.iloc[:, 0]) if cells.shape[1] else np.zeros(len(cells), dtype=np.uint64)
    return replace(rows.fingerprints, labels=np.where(first > 0, first % 255 + 1, 0), groups=groups)


def _group_links(groups: np.ndarray | None) -> list[Pairs]:
    return [] if groups is None else [pairs_of(np.where(groups > 0, pd.factorize(groups)[0], -1))]


def _given_split(data: "TableDataModule", rows: InputRows) -> np.ndarray:
    """The table's own split, in which the rows that cannot be read are unused."""
    table, errors = rows.table, rows.errors
    if errors and (not data.skip_unreadable or len(errors) == len(table)):
        keys = rows.names()
        lines = [f"  row {table.cells.index[row]}: {keys[row]!r}: {errors[row]}" for row in list(errors)[:8]]
        raise InputError(
            "\n".join([f"{data.source}: {len(errors):,} of {len(table):,} photos cannot be read.", *lines])
            + f"\nPaths start from {table.root}. Mend them, or set --data.skip_unreadable true."
        )
    if errors:
        note(f"{data.source}: skipping {len(errors):,} of {len(table):,} rows, whose photos cannot be read.")
    given = data.given_split(table)
    given[list(errors)] = UNUSED
    return given


def _draw(
    data: "TableDataModule",
    rows: InputRows,
    cells: pd.DataFrame,
    given: np.ndarray,
    groups: np.ndarray | None,
    parent: Recall,
) -> tuple[np.ndarray, np.ndarray]:
    """Complete the split, so that no held-out row is known from a copy or a parent, and number the rows' groups."""
    codes = class_codes(cells)
    copies = rows.copies(codes)
    given, inherited = inherit(given, parent, data.source)
    if data.test_fold:  # Folds deal out all the rows that the parent has not trained on.
        inherited[inherited != TRAIN] = OPEN
    if not data.has_published_split:
        given = without_leaks(given, copies, data.source)
        inherited[given == UNUSED] = OPEN
    linked = link_rows(len(codes), [pairs_of(copies), *_group_links(groups)])
    split = Splitter(codes, linked, data.seed).split(given, data.val_share, data.test_share, inherited)
    if shared := np.isin(linked[split == TEST], linked[split == TRAIN]).sum():
        note(f"{data.source}: its own split gives {shared} test rows an input or group that training has too.")
    return split, linked


def _draw_ignoring_copies(
    data: "TableDataModule", cells: pd.DataFrame, given: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    linked = link_rows(len(cells), _group_links(groups))
    return Splitter(class_codes(cells), linked, data.seed).split(given, data.val_share, data.test_share)


def _refuse_fading(parent: LabelSpace, labels: LabelSpace, source: object) -> None:
    """A fine-tuned model forgets the classes that it no longer sees, and no row of the new table could show it."""
    fading = []
    for name in (name for name in labels.names if name in parent.names):
        old = np.array(parent.counts[parent.position(name)])
        counts = labels.counts[labels.position(name)]
        new, expected = np.array(counts[: len(old)]), old / old.sum() * sum(counts)
        if len(starved := np.flatnonzero((old > 0) & (new < _FEW_ROWS) & (new * _FEW_ROWS <= expected))):
            fading.append(f"{listed([parent.classes[parent.position(name)][k] for k in starved], 30)} in {name!r}")
    check(
        not fading,
        f"{source} has no training rows, or hardly any, of the parent model's {'; '.join(fading)}. Fine-tuning would "
        "forget them. Add the old table's rows to this one; or if they may go, give --data.forget_classes true.",
    )
