"""When two cells say the same thing in different spellings, and when the difference may be meant."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from unicodedata import category, normalize

import pandas as pd

from mdc_lightning.errors import InputError, listed, note

_NUMBER = re.compile(r"(?P<sign>[+-]?)0*(?P<whole>\d+)(?:[.,](?P<fraction>\d*?)0*)?")
_ZERO_DECIMALS = re.compile(r"(?<=\d)[.,]0{1,2}$")  # Three zeros may be thousands.
_DIGITS = re.compile(r"0*(\d+)([.,]\d+)?")
_SYMBOL_LETTERS = 3


def compose(cell: str) -> str:
    """One form for text that looks exactly alike: composed accents, and ordinary spaces."""
    return normalize("NFC", cell).replace("\xa0", " ")


def spelling_key(cell: str) -> str:
    """What cells share that differ only in case, spacing or Unicode form, or that are the same number."""
    text = "".join(normalize("NFKC", cell).casefold().split())
    if number := _NUMBER.fullmatch(text):
        return number["sign"] + number["whole"] + (f".{number['fraction']}" if number["fraction"] else "")
    return text


def likeness(cell: str) -> str:
    """Looser than :func:`spelling_key`: underscores and a full stop at the end make no difference either."""
    text = "".join(normalize("NFKC", cell).casefold().replace("_", " ").split())
    return _ZERO_DECIMALS.sub("", text.rstrip("."))


def natural_order(cell: str) -> tuple[float, str, str]:
    """A key that sorts as text does, but numbers by their size: ``2`` before ``10``, and so in ``size 2``."""

    def by_size(number: re.Match[str]) -> str:
        # A longer number is larger. The zero keeps it where digits stand among other characters.
        return f"0{len(number[1]):04}{number[1]}{number[2] or ''}\0"

    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.inf
    return value, _DIGITS.sub(by_size, cell), cell


def lookalikes(cells: Iterable[str]) -> list[list[str]]:
    """The groups of cells with one :func:`likeness`."""
    groups = defaultdict(list)
    for cell in cells:
        groups[likeness(cell)].append(cell)
    return [group for group in groups.values() if len(group) > 1]


def may_be_meant(spellings: Collection[str]) -> bool:
    """Whether spellings with one :func:`spelling_key` could be different classes on purpose."""
    forms = {normalize("NFKC", spelling) for spelling in spellings}
    letters = [letter for letter in min(forms) if letter.isalpha()]
    if not letters and len({any(category(c) == "No" for c in spelling) for spelling in spellings}) > 1:
        return True  # Powers such as 10², which is not 102.
    if not letters:  # Codes such as 01 and 1, or versions such as 1.1 and 1.10.
        return len({_ZERO_DECIMALS.sub("", form) for form in forms}) > 1
    cases = {"".join(form.split()) for form in forms}
    one_letter = len({letter.casefold() for letter in letters}) == 1  # Glyphs such as a and A; genotypes such as Aa.
    unusual_case = any(case not in (case.lower(), case.upper(), case.capitalize()) for case in cases)
    symbol = len(letters) <= _SYMBOL_LETTERS and unusual_case  # Units such as mW and MW.
    return len(cases) > 1 and (one_letter or symbol)


def respell(column: pd.Series, known: Collection[str], exact: bool, source: object) -> pd.Series:
    """Give each class of a label column one spelling.

    Args:
        column: The labels as written.
        known: Classes that are already settled, such as a model's. A cell that spells one exactly is that class.
        exact: Take every label as written.
        source: For messages.
    """
    codes, written = pd.factorize(column)
    values = pd.Series([compose(value) for value in written], dtype="str")
    if not exact:
        rows = pd.Series(codes).value_counts().sort_index().groupby(values.to_numpy()).sum()
        renamed = _choose_spellings(rows.drop("", errors="ignore"), known, f"{source}: in {column.name!r},")
        values = values.map(lambda value: renamed.get(value, value)).astype("str")
    return pd.Series(values.array.take(codes), index=column.index, name=column.name)


def _choose_spellings(rows: pd.Series, known: Collection[str], place: str) -> Mapping[str, str]:
    """By each spelling that gives way, the one that it takes. ``rows`` counts the rows of each spelling."""
    settled, new = defaultdict(list), defaultdict(list)
    for name in dict.fromkeys(known):
        settled[spelling_key(name)].append(name)
    for name in rows.sort_values(ascending=False, kind="stable").index:
        if name not in settled[key := spelling_key(name)]:
            new[key].append(name)
    renamed: dict[str, str] = {}
    for key, names in new.items():
        winner, *others = spellings = settled[key] + names
        if others and may_be_meant(spellings):
            raise InputError(
                f"{place} {listed(spellings)} may or may not be one class. If they are, spell them alike; "
                "if not, give --data.exact_labels true."
            )
        renamed |= {name: winner for name in names if name != winner}
    if renamed:
        changes = ", ".join(f"{name!r} as {winner!r}" for name, winner in list(renamed.items())[:8])
        note(f"{place} reading {changes}{' and so on' if len(renamed) > 8 else ''}.")
    return renamed


def in_style_of(column: pd.Series, classes: Collection[str]) -> dict[str, str]:
    """By class, how a column spells it, such as ``1.0`` for ``1``, so that an answer blends in."""
    written = [cell for cell in column.value_counts().index if cell]
    others: dict[str, str] = {}
    for cell in written:
        if cell not in classes:
            others.setdefault(spelling_key(cell), cell)
    with_decimals = bool(written) and all(re.fullmatch(r"-?\d+\.0", cell) for cell in written)
    style = {}
    for name in set(classes) - set(written):
        other = others.get(spelling_key(name))
        if other and not may_be_meant([name, other]):
            style[name] = other
        elif with_decimals and re.fullmatch(r"0|-?[1-9]\d*", name) and f"{name}.0" not in classes:
            style[name] = f"{name}.0"
    return style
