"""The columns that ``classify`` adds to a table, and telling a model's guesses from a person's labels.

A filled cell comes with ``<name>_confidence``, and with a copy of itself in ``<name>_model_guess``. A person
corrects it by changing the label, and confirms it by emptying the confidence. Until then it is no label.
"""

import re
from collections.abc import Collection

import pandas as pd

from mdc_lightning.errors import listed, note
from mdc_lightning.tables.spellings import spelling_key

CONFIDENCE, GUESS, REVIEW = "_confidence", "_model_guess", "_review"
_PROBABILITY = r"([01]?[.,]\d*|[01]|\d([.,]\d*)?[eE]-\d+|[\d.,]+ ?%)?"
_COMPANION = rf"(_\d+)?{CONFIDENCE}|{GUESS}|{REVIEW}|_embedding|_\d+|=.*"


def answered_columns(cells: pd.DataFrame) -> list[str]:
    """The columns in which a model has answered some cells."""
    names = {name.removesuffix(suffix) for name in cells for suffix in (CONFIDENCE, GUESS) if name.endswith(suffix)}
    return [name for name in cells if name in names and (name + GUESS in cells or _holds_confidences(cells, name))]


def _holds_confidences(cells: pd.DataFrame, name: str) -> bool:
    return bool(cells[name + CONFIDENCE].str.fullmatch(_PROBABILITY).all())


def companion_columns(columns: Collection[str], answered: Collection[str]) -> list[str]:
    """The columns that came with a model's answers. They are neither labels nor inputs."""
    if not answered:
        return []
    pattern = re.compile(rf"(?:{'|'.join(map(re.escape, answered))})(?:{_COMPANION})", re.DOTALL)
    found = [name for name in columns if pattern.fullmatch(name)]
    # A runner-up such as `colour_2` has a confidence too. Without one, it is the user's own column.
    found = [name for name in found if not re.search(r"_\d+$", name) or "=" in name or name + CONFIDENCE in columns]
    found = [name for name in found if name + GUESS not in columns]
    if "modalities" in columns and "cost" in columns:
        found += ["modalities", "cost"]
    return found


def untouched(cells: pd.DataFrame, name: str) -> pd.Series:
    """Which cells of a column still hold a model's guess. With no copy to compare, a correction cannot be seen."""
    copy = cells.get(name + GUESS, pd.Series("", cells.index))
    unchanged = (copy != "") & (_keys(copy) == _keys(cells[name]))
    if name + CONFIDENCE not in cells:
        return unchanged
    return (cells[name + CONFIDENCE] != "") & (unchanged | (copy == ""))


def _keys(column: pd.Series) -> pd.Series:
    """A spreadsheet may save ``True`` as ``TRUE`` in one column and leave it in the other."""
    return column.map({cell: spelling_key(cell) for cell in column.unique()})


def without_guesses(cells: pd.DataFrame, source: object) -> pd.DataFrame:
    """Empty every cell that holds a model's untouched guess."""
    answered = answered_columns(cells)
    companions = companion_columns(list(cells), answered)
    guessed = {name: untouched(cells, name) & (cells[name] != "") for name in answered if name not in companions}
    guessed = {name: rows for name, rows in guessed.items() if rows.any()}
    if guessed:
        count = sum(rows.sum() for rows in guessed.values())
        note(
            f"{source}: {count:,} cells of {listed(guessed)} are a model's guesses, and count as empty. "
            f"To confirm one, empty its {CONFIDENCE} cell."
        )
    if uncopied := [name for name in guessed if name + GUESS not in cells]:
        note(
            f"{source}: corrections in {listed(uncopied)} cannot be seen, as there is no {GUESS} column. Confirm them."
        )
    return cells.assign(**{name: cells[name].mask(rows, "") for name, rows in guessed.items()})
