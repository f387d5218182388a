"""``mdc inspect``: what is in the data, before any training."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice
from pathlib import Path
from typing import Any

import pandas as pd

from mdc_lightning.data import ImageDataModule
from mdc_lightning.errors import listed
from mdc_lightning.files import slug, write_text
from mdc_lightning.labels import LabelSpace, lookalikes
from mdc_lightning.reporting import figures, findings
from mdc_lightning.training.recipe import user_overrides
from mdc_lightning.training.sources import open_data

_MOST_LINES = 20
_MOST_MAPS = 10


def inspect(
    data: str | Path,
    out: str | Path | None = None,
    labels: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> str:
    """Describe a data set in words. With ``out``, also draw its classes and imbalance shift there, as SVG."""
    module = open_data(data, user_overrides(settings, labels))
    cells = module.cells
    space = LabelSpace.fit(cells)
    target = space.encode(cells)
    table = pd.DataFrame(
        {
            "classes": len(counts),
            "commonest": f"{figures.clip(classes[counts.index(max(counts))])} ({max(counts):,})",
            "rarest": f"{figures.clip(classes[counts.index(min(counts))])} ({min(counts):,})",
            "imbalance ratio": f"{max(counts) / min(counts):,.1f}",
            "missing": f"{1 - sum(counts) / len(cells):.1%}",
        }
        for classes, counts in zip(space.classes, space.counts, strict=True)
    )
    lines = [
        f"{module.source}: {len(cells):,} rows, {len(space.names)} dimensions",
        "",
        table.set_axis(space.names).to_string(),
        "",
    ]
    shift = findings.imbalance_shift(target, space)
    lines.append(f"Imbalance shift: {shift:.1%} of the rows are rare in one dimension and common in another.")
    alike = [
        f"{n}: {listed(group)}" for n, own in zip(space.names, space.classes, strict=True) for group in lookalikes(own)
    ]
    lines += _section("Class names that differ only by case or spacing", alike)
    if isinstance(module, ImageDataModule):
        unreadable = [f"row {cells.index[i]}: {module.names.iloc[i]}: {why}" for i, why in module.photos.errors.items()]
        lines += _section("Unreadable photos", unreadable)
        lines += _section("Identical photos with conflicting labels", list(_conflicts(module)))
    else:
        lines.append(f"Features: {len(module.spec['inputs']['columns'])} columns.")
    if out:
        for j, name in enumerate(space.names):
            write_text(
                Path(out, f"classes-{j + 1}-{slug(name)}.svg"),
                figures.class_bars(space.classes[j], space.counts[j]),
            )
        for i, j in islice(combinations(range(len(space.names)), 2), _MOST_MAPS):
            write_text(Path(out, f"shift-{i + 1}-{j + 1}.svg"), figures.shift_map(target, space, i, j))
        lines.append(f"Figures are in {out}.")
    return "\n".join(lines)


def _section(title: str, items: list[str]) -> list[str]:
    more = [f"  and {len(items) - _MOST_LINES:,} more"] * (len(items) > _MOST_LINES)
    return [
        f"{title}: {f'{len(items):,}' if items else 'none'}",
        *(f"  {item}" for item in items[:_MOST_LINES]),
        *more,
    ]


def _conflicts(module: ImageDataModule) -> Iterator[str]:
    cells = module.cells.set_axis(module.digests)
    readable = ~pd.RangeIndex(len(cells)).isin(list(module.photos.errors))
    repeated = readable & cells.index.duplicated(keep=False)
    cells, names = cells[repeated], module.names.set_axis(module.digests)[repeated]
    differing = cells.mask(cells == "").groupby(level=0, sort=False).nunique() > 1
    for photo, row in differing[differing.any(axis=1)].iterrows():
        clashes = [f"{name} is {listed(filter(None, cells.loc[photo, name].unique()))}" for name in row.index[row]]
        yield f"{listed(names[photo], 4)}: {'; '.join(clashes)}"
