"""A column of free text, in any language."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self
from unicodedata import normalize

import numpy as np
import pandas as pd

from mdc_lightning.errors import note
from mdc_lightning.inputs.base import Feature
from mdc_lightning.inputs.category import MAX_CATEGORIES
from mdc_lightning.inputs.identifiers import looks_unique
from mdc_lightning.tables.table import Table

MAX_WORDS = 512
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese put no spaces between words.
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # Accents and Indic vowel signs are part of a word.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_MARKS}])+")
_LEAST_ROWS = 3
_SAMPLE = 2000


def words(text: str) -> list[str]:
    """The words of a cell, in lower case. In a script with no spaces, each character is one."""
    return _WORD.findall(normalize("NFKC", text).casefold())


@dataclass(frozen=True)
class TextInput(Feature):
    """One float for each telling word, which is 1 where a row's text has it.

    Attributes:
        vocabulary: The words that go with some class, in the training rows, more often than chance explains. Text
            that says nothing about the labels thus adds nothing to the model.
    """

    vocabulary: Sequence[str] = ()

    kind: ClassVar = "text"
    rarely_repeats: ClassVar = True

    @classmethod
    def claims(cls, column: pd.Series, table: Table) -> bool:
        distinct = column[column != ""].drop_duplicates()
        if len(distinct) <= MAX_CATEGORIES and not looks_unique(column):
            return False
        # Without the words that hold digits, codes such as "Item 17" are all the same.
        phrases = [
            tuple(word for word in words(cell) if word.isalpha() or not word.isascii()) for cell in distinct[:_SAMPLE]
        ]
        return bool(np.mean([len(phrase) for phrase in phrases]) >= 1.5) and len(set(phrases)) >= 3

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.vocabulary),)

    @property
    def raw_width(self) -> int:
        return len(self.vocabulary)

    def fit(self, values: pd.Series, train: np.ndarray, target: np.ndarray) -> Self:
        from sklearn.feature_extraction.text import CountVectorizer

        counter = CountVectorizer(analyzer=words, binary=True, min_df=_LEAST_ROWS, max_features=50_000)
        try:
            present = counter.fit_transform(values.iloc[train])
        except ValueError:  # No word is common enough.
            vocabulary = []
        else:
            surprise = np.max([_surprise(present, labels) for labels in target.T], axis=0)
            best = np.argsort(-surprise, kind="stable")[:MAX_WORDS]
            vocabulary = sorted(counter.get_feature_names_out()[best[surprise[best] > 0]])
        if not vocabulary:
            note(f"No word in {self.name!r} tells the classes apart, so it is no input after all.")
        return replace(self, vocabulary=vocabulary)

    def encode(self, values: pd.Series, table: Table) -> np.ndarray:
        positions = {word: k for k, word in enumerate(self.vocabulary)}
        present = np.zeros((len(values), len(positions)), dtype=bool)
        for row, cell in enumerate(values):
            present[row, [positions[word] for word in words(cell) if word in positions]] = True
        return present

    def may_be_serial(self, values: pd.Series) -> bool:
        return True

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "words": self.vocabulary}


def _surprise(present: Any, labels: np.ndarray) -> np.ndarray:
    """For each word, how far its share of some class exceeds what chance gives one of so many words and classes.

    Args:
        present: ``(rows, words)``, sparse.
        labels: ``(rows,)`` classes, negative where missing.

    Returns:
        ``(words,)`` log-likelihood ratios, less the logarithm of the number of tests. Over 0 is significant.
    """
    from scipy.sparse import csr_array
    from scipy.special import rel_entr

    known = np.flatnonzero(labels >= 0)
    members = csr_array((np.ones(len(known)), (labels[known], known)), shape=(labels.max() + 1, len(labels)))
    together = (members @ csr_array(present)).tocoo()
    word_rows, prior = together.sum(0)[together.col], members.sum(1)[together.row] / len(known)
    share = together.data / word_rows
    ratios = np.zeros(present.shape[1])
    np.maximum.at(ratios, together.col, word_rows * (rel_entr(share, prior) + rel_entr(1 - share, 1 - prior)))
    return ratios - np.log(present.shape[1] * members.shape[0]) - 1
