"""From the names in a table's cells to its photos: the one way, for training, prediction and thumbnails alike."""

import weakref
from collections.abc import Iterable, Sequence

from mdc_lightning.addresses import is_address, without_secrets
from mdc_lightning.errors import InputError
from mdc_lightning.inputs.images import Absent, Photo
from mdc_lightning.inputs.search import find_files
from mdc_lightning.tables.embedded import EMBEDDED, embedded_files, shown_name
from mdc_lightning.tables.table import Table

_ASK = "give --data.download true to fetch"

# For each living table, by its id, what its lists of names were found to mean. So no address is tried twice in a run.
_known: dict[int, dict[tuple[str, ...], Sequence[Photo]]] = {}


def find_photos(names: Iterable[str], table: Table) -> Sequence[Photo]:
    """The photos that some of a table's cells name. Give all of a column's at once, since they explain one another.

    A table with ``attached`` photos opens no file and fetches nothing, whatever its cells say.
    """
    if table.attached is not None:
        return [table.attached[name] for name in names]
    if id(table) not in _known:
        _known[id(table)] = {}
        weakref.finalize(table, _known.pop, id(table))
    known, names = _known[id(table)], tuple(names)
    if names not in known:
        known[names] = _find(names, table)
    return known[names]


def locate_files(columns: Iterable[Sequence[str]], table: Table) -> dict[str, Photo]:
    """By name, the local file that each column's cells mean. Nothing is opened or fetched."""
    located: dict[str, Photo] = {}
    for column in columns:
        names = [name for name in column if not is_address(name) and not name.startswith(EMBEDDED)]
        for name, file in zip(names, find_files(names, table.root, table.source), strict=True):
            if located.setdefault(name, file) != file:
                located[name] = Absent(name, "no such file, and two columns give this name; write its whole path")
    return located


def _find(names: Sequence[str], table: Table) -> list[Photo]:
    addresses = [name for name in names if is_address(name)]
    found = _embedded([name for name in names if name.startswith(EMBEDDED)])
    if addresses:
        found |= _fetched(addresses, table, are_most=2 * len(addresses) > sum(map(bool, names)))
    found |= {name: table.located[name] for name in names if name in table.located}
    files = [name for name in names if name not in found]
    found |= zip(files, find_files(files, table.root, table.source), strict=True)
    return [found[name] for name in names]


def _embedded(names: list[str]) -> dict[str, Photo]:
    files = embedded_files(names)
    reason = "it lay inside another table, and is no longer in the cache; give that table again"
    return {name: files.get(name) or Absent(shown_name(name), reason) for name in names}


def _fetched(addresses: Sequence[str], table: Table, are_most: bool) -> dict[str, str | Absent]:
    if table.download:
        from mdc_lightning.inputs.downloads import download  # Its libraries take a moment to import.

        return download(addresses)
    if are_most:
        raise InputError(
            f"{table.source} gives its photos as addresses, such as {without_secrets(addresses[0])!r}. "
            f"Nothing is downloaded unasked: {_ASK} them. If they are not meant as photos, train with --inputs and "
            "the columns to use."
        )
    return {address: Absent(without_secrets(address), f"an address; {_ASK} it") for address in addresses}
