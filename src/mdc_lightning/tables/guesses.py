"""The columns that ``classify`` adds to a table, and telling a model's guesses from a person's labels.

A filled cell comes with ``<name>_confidence``, and with a copy of itself in ``<name>_model_guess``. A person
corrects it by changing the label, and confirms it by emptying the confidence. Until then it is no label.
"""

import re
from collections.abc import Collection

import pandas as pd

from mdc_lightning.errors import check, listed, note
from mdc_lightning.tables.spellings import spelling_key

CONFIDENCE, GUESS, REVIEW = "_confidence", "_model_guess", "_review"
UNFAMILIAR, ERROR = "unfamiliar", "error"
# An audit's workbook adds `<name>_suggestion` with a confidence, and two columns to sort by.
SUGGESTION, RANK, ROW = "_suggestion", "audit_rank", "audit_row"
_PROBABILITY = r"([01]?[.,]\d*|[01]|\d([.,]\d*)?[eE]-\d+|[\d.,]+ ?%)?"
_COMPANION = rf"(_\d+)?{CONFIDENCE}|{GUESS}|{REVIEW}|_embedding|_\d+|=.*"
_FEWEST_RENAMED = 3


def filled_columns(cells: pd.DataFrame, source: object) -> list[str]:
    """The columns that ``--fill`` has written in."""
    respelled = [name for name in cells if _letters(name).endswith(_letters(GUESS)) and not name.endswith(GUESS)]
    check(
        not respelled,
        f"{source}: {listed(respelled)} marks a model's guesses, but its name was changed. End it in {GUESS}, and its "
        f"neighbour's in {CONFIDENCE}, after the label column's own name.",
    )
    names = [name.removesuffix(GUESS) for name in cells if name.endswith(GUESS)]
    orphans = [name + GUESS for name in names if name not in cells]
    check(
        not orphans,
        f"{source} has {listed(orphans)}, but not the column that it marks a model's guesses in. If you renamed that "
        f"column, rename its {CONFIDENCE} and {GUESS} alike; if you deleted it, delete those too.",
    )
    return names


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def answered_columns(cells: pd.DataFrame, labels: Collection[str], source: object) -> list[str]:
    """The columns in which a model has answered some cells.

    Args:
        cells: The table.
        labels: The label columns, if they are known. Only beside a label is a lone confidence taken for a model's.
        source: For messages.
    """
    folded = {name.casefold() for name in labels}
    rated = [name.removesuffix(CONFIDENCE) for name in cells if name.endswith(CONFIDENCE)]
    audited = audit_columns(list(cells))
    rated = [name for name in rated if name not in audited]
    rated = [name for name in rated if name in cells and (not labels or name.casefold() in folded)]
    rated = [name for name in rated if cells[name + CONFIDENCE].str.fullmatch(_PROBABILITY).all()]
    return list(dict.fromkeys([*filled_columns(cells, source), *rated]))


def audit_columns(columns: Collection[str]) -> list[str]:
    """The columns that an audit added. With no sign of an audit, a ``<name>_suggestion`` is the user's own."""
    found = [name for name in (RANK, ROW) if name in columns]
    stems = {name.removesuffix(CONFIDENCE) for name in columns if name.endswith(SUGGESTION + CONFIDENCE)}
    stems |= {name for name in columns if name.endswith(SUGGESTION) and RANK in columns}
    stems = {name for name in stems if name.removesuffix(SUGGESTION) in columns or RANK in columns}
    return [name for name in columns if name.removesuffix(CONFIDENCE) in stems] + found


def companion_columns(columns: Collection[str], answered: Collection[str]) -> list[str]:
    """The columns that came with a model's answers or an audit's. They are neither labels nor inputs."""
    if not answered:
        return audit_columns(columns)
    pattern = re.compile(rf"(?:{'|'.join(map(re.escape, answered))})(?:{_COMPANION})", re.DOTALL)
    found = [name for name in columns if pattern.fullmatch(name) and name + GUESS not in columns]
    # A runner-up such as `colour_2` has a confidence too. Without one, it is the user's own column.
    found = [name for name in found if not re.search(r"_\d+$", name) or "=" in name or name + CONFIDENCE in columns]
    if "modalities" in columns and "cost" in columns:
        found += ["modalities", "cost"]
    if UNFAMILIAR in columns and UNFAMILIAR not in answered:
        found.append(UNFAMILIAR)
    # Our `error` comes after the columns of answers. One that stands before them is the user's own.
    places = {name: place for place, name in enumerate(columns)}
    evidence = [name for name in found if name.endswith(GUESS)] or found
    if evidence and places.get(ERROR, -1) > min(places[name] for name in evidence):
        found.append(ERROR)
    return found + audit_columns(columns)


def untouched(cells: pd.DataFrame, name: str, renamed_too: bool = False) -> pd.Series:
    """Which cells of a column still hold a model's guess. With no copy to compare, a correction cannot be seen.

    Args:
        cells: The table.
        name: The column.
        renamed_too: Also those whose class has since been renamed throughout the column, which corrects nothing.
    """
    labels, copies = _keys(cells[name]), _keys(_copies(cells, name))
    unchanged = (copies != "") & (labels == copies)
    if renamed_too:
        gone = (copies != "") & ~copies.isin(labels)
        pairs = labels[gone].groupby([copies[gone], labels[gone]]).transform("size")
        of_guess = labels[gone].groupby(copies[gone]).transform("size")
        unchanged[gone] = (pairs >= _FEWEST_RENAMED) & (pairs > of_guess / 2)
    if name + CONFIDENCE not in cells:
        return unchanged
    return (cells[name + CONFIDENCE] != "") & (unchanged | (copies == ""))


def _copies(cells: pd.DataFrame, name: str) -> pd.Series:
    return cells.get(name + GUESS, pd.Series("", cells.index))


def _keys(column: pd.Series) -> pd.Series:
    """A spreadsheet may save ``True`` as ``TRUE`` in one column and leave it in the other."""
    return column.map({cell: spelling_key(cell) for cell in column.unique()})


def without_guesses(cells: pd.DataFrame, labels: Collection[str], source: object) -> pd.DataFrame:
    """Empty every cell that holds a model's untouched guess. The arguments are those of :func:`answered_columns`."""
    answered = answered_columns(cells, labels, source)
    companions = companion_columns(list(cells), answered)
    guessed = {name: untouched(cells, name, renamed_too=True) for name in answered if name not in companions}
    guessed = {name: rows & (cells[name] != "") for name, rows in guessed.items()}
    if names := [name for name, rows in guessed.items() if rows.any()]:
        note(
            f"{source}: {sum(rows.sum() for rows in guessed.values()):,} cells of {listed(names)} are a model's "
            f"guesses, and count as empty. To confirm one, empty its {CONFIDENCE} cell."
        )
    if renamed := [name for name, rows in guessed.items() if (rows & ~untouched(cells, name)).any()]:
        note(
            f"{source}: in {listed(renamed)}, every guess of some class was changed and the class is gone, so it is "
            f"taken as renamed. If those cells are corrections, empty their {CONFIDENCE} too."
        )
    if uncopied := [name for name, rows in guessed.items() if (rows & (_copies(cells, name) == "")).any()]:
        note(
            f"{source}: with no {GUESS} to compare, a correction in {listed(uncopied)} cannot be seen, so confirm it. "
            f"If the {CONFIDENCE} column is your own, rename it."
        )
    return cells.assign(**{name: cells[name].mask(rows, "") for name, rows in guessed.items()})
