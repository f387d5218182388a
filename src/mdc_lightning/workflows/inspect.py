"""``mdc inspect``: what is in the data, before any training."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mdc_lightning.addresses import without_secrets
from mdc_lightning.data.label_cells import class_codes
from mdc_lightning.errors import listed
from mdc_lightning.files import slug, write_text
from mdc_lightning.hierarchy import Hierarchy
from mdc_lightning.inputs.rows import InputRows
from mdc_lightning.labels import Column, LabelSpace
from mdc_lightning.recipes.resolving import user_overrides
from mdc_lightning.recipes.sources import open_data
from mdc_lightning.reporting import figures, findings
from mdc_lightning.tables.frames import TableSource, as_path
from mdc_lightning.tables.spellings import lookalikes

_MOST_LINES = 20
_MOST_MAPS = 10


def inspect(
    data: TableSource,
    out: str | Path | None = None,
    labels: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    inputs: Sequence[str] | None = None,
) -> str:
    """Describe a data set in words.

    Args:
        data: As for :func:`~mdc_lightning.run`.
        out: A folder in which to draw the classes and the imbalance shift, as SVG.
        labels: The label columns.
        settings: How to read the data, by dotted name, such as ``{"data.image_column": "file"}``.
        inputs: The input columns.
    """
    module = open_data(as_path(data), user_overrides(settings, labels, inputs))
    cells, table = module.cells, module.roles.table
    space = LabelSpace.fit(cells, multi_valued=module.labelling.multi_valued)
    target = space.encode(cells)
    shift = findings.imbalance_shift(target, space)
    lines = [
        f"{module.source}: {len(cells):,} rows, {len(space.columns)} dimensions",
        module.roles.describe(most=len(table.cells.columns)),
        _dimensions(space, len(cells)).to_string(),
        f"Imbalance shift: {shift:.1%} of the rows are rare in one dimension and common in another.",
    ]
    lines = ["\n\n".join(lines)]
    written = {name: sorted(table.label_column(column).unique()) for name, column in module.roles.labels.items()}
    alike = [f"{name}: {listed(group)}" for name, own in written.items() for group in lookalikes(own)]
    lines += _section("Class names that differ only by case or spacing", alike)
    lines += _hierarchy(Hierarchy.find(target, space), target, cells)
    lines += _rows(module.read_inputs(table, module.create_inputs()), cells)
    if out:
        _draw(Path(out), space, target)
        lines.append(f"Figures are in {out}.")
    return "\n".join(lines)


def _dimensions(space: LabelSpace, rows: int) -> pd.DataFrame:
    def named(column: Column, count: int) -> str:
        return f"{figures.clip(column.classes[column.counts.index(count)])} ({count:,})"

    lines = [
        {
            "classes": f"{len(own.counts)} values" if own.several else len(own.counts),
            "commonest": named(own, max(own.counts)),
            "rarest": named(own, min(own.counts)),
            "imbalance ratio": f"{max(own.counts) / max(1, min(own.counts)):,.1f}",
            "missing": f"{1 - sum(space.counts[own.dimensions[0]]) / rows:.1%}",
        }
        for own in space.columns
    ]
    return pd.DataFrame(lines, index=space.column_names)


def _hierarchy(hierarchy: Hierarchy, target: np.ndarray, cells: pd.DataFrame) -> list[str]:
    """Which columns determine others, and the rows that break that."""
    labels, breaking = hierarchy.labels, []
    for rule in hierarchy.rules:
        parents = labels.classes[labels.position(rule.parent)]
        for row in np.flatnonzero(rule.broken_by(target, labels)):
            child = target[row, labels.position(rule.child)]
            usual = [parents[parent] for own, parent in rule.pairs if own == child]
            breaking.append(
                f"row {cells.index[row]}: the {rule.child} {cells[rule.child].iloc[row]!r} has the {rule.parent} "
                f"{cells[rule.parent].iloc[row]!r}, and elsewhere {listed(usual)}"
            )
    rules = [f"{rule.child} determines {rule.parent}" for rule in hierarchy.rules]
    return [*_section("Hierarchy", rules), *(_section("Labels that break it", breaking) if rules else [])]


def _rows(rows: InputRows, cells: pd.DataFrame) -> list[str]:
    """The rows that cannot be read, and those that are copies of each other."""
    keys = rows.names().astype("str").map(without_secrets)
    names = keys if keys.name != "row" else "row " + pd.Series(cells.index).astype("str")
    unreadable = [f"row {cells.index[row]}: {keys[row]}: {why}" for row, why in rows.errors.items()]
    groups = rows.copies(class_codes(cells))
    copied = np.bincount(groups)[groups] > 1
    names, cells = names[copied].set_axis(groups[copied]), cells[copied].set_axis(groups[copied])
    shown = [listed(names[group], 4) for group in names.index.unique()[:_MOST_LINES]]
    differing = cells.mask(cells == "").groupby(level=0, sort=False).nunique() > 1
    differing = differing[differing.any(axis=1)]
    conflicts = list(_conflicts(differing[:_MOST_LINES], names, cells))
    return [
        *(_section("Unreadable photos", unreadable) if unreadable else []),
        *_section("Sets of copies, which stay on one side of a split", shown, names.index.nunique()),
        *_section("Copies with conflicting labels", conflicts, len(differing)),
    ]


def _conflicts(differing: pd.DataFrame, names: pd.Series, cells: pd.DataFrame) -> Iterator[str]:
    for group, row in differing.iterrows():
        clashes = [f"{name} is {listed(filter(None, cells.loc[group, name].unique()))}" for name in row.index[row]]
        yield f"{listed(names[group], 4)}: {'; '.join(clashes)}"


def _section(title: str, items: list[str], count: int | None = None) -> list[str]:
    count = len(items) if count is None else count
    more = [f"  and {count - _MOST_LINES:,} more"] if count > _MOST_LINES else []
    return [f"{title}: {f'{count:,}' if count else 'none'}", *(f"  {item}" for item in items[:_MOST_LINES]), *more]


def _draw(folder: Path, space: LabelSpace, target: np.ndarray) -> None:
    for number, own in enumerate(space.columns, 1):
        write_text(folder / f"classes-{number}-{slug(own.name)}.svg", figures.class_bars(own.classes, own.counts))
    for i, j in islice(combinations(space.single_valued, 2), _MOST_MAPS):
        write_text(folder / f"shift-{i + 1}-{j + 1}.svg", figures.shift_map(target, space, i, j))
