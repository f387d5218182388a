"""A column of free text as all its terms, for a linear model."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, ClassVar, Self
from zlib import crc32

import numpy as np
import pandas as pd

from mdc_lightning.inputs.base import Input
from mdc_lightning.inputs.text import words
from mdc_lightning.tables.table import Table

BUCKETS = 1 << 18
TERM_RULE = (
    "Take the text's words, in lower case. For each in turn, list it after the word before it with a space between "
    "('^' for the first), then itself, and if it has over four characters, its first four with '-' after and its last "
    "four with '-' before. End with the last word and '$' as a pair. A term's number is 1 + crc32(UTF-8) % "
    f"{BUCKETS - 1}. Give the first 'slots' different numbers in rising order, then zeros."
)
_PIECE = 4
_FEWEST_SLOTS, _MOST_SLOTS = 64, 1024
_SAMPLE = 2000


@dataclass(frozen=True)
class TermsInput(Input):
    """The numbers of a text's words, of its pairs of words, and of the beginnings and ends of its words.

    A hash numbers the terms, so there is no vocabulary, and a fine-tuned model can learn new words. 0 is no term.

    Attributes:
        slots: The most terms that are read of one text.
    """

    slots: int = _FEWEST_SLOTS

    kind: ClassVar = "terms"
    backbone: ClassVar = "mlp"
    rarely_repeats: ClassVar = True
    may_be_absent: ClassVar = True

    @property
    def entry(self) -> str:
        return f"terms.{self.name}"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.slots,)

    def read(self, table: Table) -> pd.Series:
        return table.column(self.name)

    def fit(self, values: pd.Series, train: np.ndarray, target: np.ndarray) -> Self:
        texts = values.iloc[train].drop_duplicates()
        longest = max(len(term_numbers(text)) for text in texts[:: max(1, len(texts) // _SAMPLE)])
        return replace(self, slots=min(max(2 * longest, _FEWEST_SLOTS), _MOST_SLOTS))

    def encode(self, values: pd.Series, table: Table) -> np.ndarray:
        codes, texts = pd.factorize(values)
        encoded = np.zeros((len(texts), self.slots), dtype=np.int32)
        for row, text in zip(encoded, texts, strict=True):
            numbers = sorted(term_numbers(text)[: self.slots])
            row[: len(numbers)] = numbers
        return encoded[codes]

    def may_be_serial(self, values: pd.Series) -> bool:
        return True

    def describe(self) -> dict[str, Any]:
        return {self.entry: {"slots": self.slots, "rule": TERM_RULE}}


def term_numbers(text: str) -> list[int]:
    """The different numbers of a text's terms, in the order of ``TERM_RULE``."""
    if not (found := words(text)[:_MOST_SLOTS]):
        return []
    numbers = []
    for before, word in pairwise(["^", *found]):
        numbers += [_number(f"{before} {word}"), *_numbers_of_word(word)]
    return list(dict.fromkeys([*numbers, _number(f"{found[-1]} $")]))


@lru_cache(1 << 16)
def _numbers_of_word(word: str) -> tuple[int, ...]:
    """Its two ends let an inflected or compound word share what was learned of its relatives."""
    pieces = [f"{word[:_PIECE]}-", f"-{word[-_PIECE:]}"] if len(word) > _PIECE else []
    return tuple(map(_number, [word, *pieces]))


def _number(term: str) -> int:
    return 1 + crc32(term.encode()) % (BUCKETS - 1)
