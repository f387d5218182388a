"""Whether a training table with no column ``image`` is one of photos. Where it could be either, the user is asked."""

import pandas as pd

from mdc_lightning.errors import check, listed
from mdc_lightning.inputs.identifiers import is_named_identifier
from mdc_lightning.inputs.paths import holds_addresses, is_named_for_photos, likeliest_column, names_rows, photo_column
from mdc_lightning.inputs.search import are_mostly_photos
from mdc_lightning.tables.table import Table


def unnamed_photos(table: Table, are_expected: bool, has_labels: bool) -> str | None:
    """The column of photos, or None for a feature table.

    Args:
        table: The first rows, without the columns whose roles the user has named.
        are_expected: Whether the rows are known to have photos. The column is then chosen as for a trained model.
        has_labels: Whether the labels are named, so that all these columns could be features.
    """
    plain = photo_column(table.cells, table.source) or (likeliest_column(table.cells) if are_expected else None)
    if column := plain or _addresses(table, has_labels):
        return column
    has_features = has_labels and table.cells.shape[1] > 1 and not are_expected
    for position, name in enumerate(table.cells):
        cells = table.cells[name]
        is_candidate = is_named_for_photos(name) or (position == 0 and not has_features)
        if is_candidate and names_rows(cells) and are_mostly_photos(cells.tolist(), table.root):
            check(
                are_expected or not (has_features or _could_be_measured(cells)),
                f"{table.source}: the cells of {name!r} match the names of photos near it. To train on those photos, "
                f"give --data.image_column {name!r}. Or give --inputs, with some of {listed(table.cells)}.",
            )
            return name
    return None


def _addresses(table: Table, has_labels: bool) -> str | None:
    """Addresses that could be of web pages are photos only if downloads are asked for."""
    names = [name for name in table.cells if holds_addresses(table.cells[name])]
    if len(names) != 1:
        return None
    check(
        table.download or not has_labels or table.cells.shape[1] > 1,
        f"{table.source}: {names[0]!r} holds addresses. If they are of photos, give --data.download true to fetch "
        f"them. To train on the addresses themselves, give --inputs {names[0]!r}.",
    )
    return names[0] if table.download else None


def _could_be_measured(cells: pd.Series) -> bool:
    """Whether a column has only numbers, and a name that does not make them ids."""
    are_numbers = pd.to_numeric(cells[cells != ""], errors="coerce").notna().all()
    return bool(are_numbers) and not is_named_for_photos(str(cells.name)) and not is_named_identifier(cells)
