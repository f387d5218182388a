"""Letting the labels that a row already has inform the answers for its empty cells."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mdc_lightning.hierarchy import Family, Hierarchy
from mdc_lightning.inference.answers import own_labels
from mdc_lightning.inference.backend import Scores
from mdc_lightning.labels import MISSING, LabelSpace
from mdc_lightning.tables.spellings import spelling_key
from mdc_lightning.tables.table import Table

_FLOOR = 1e-30


def given_labels(table: Table, labels: LabelSpace) -> np.ndarray:
    """``(rows, dimensions)``: the classes that people have written. A guess, or a class that the model lacks, is -1."""
    given = np.full((len(table), len(labels.names)), MISSING)
    for j in labels.single_valued:
        name, classes = labels.names[j], labels.classes[j]
        keys = pd.Series([spelling_key(label) for label in classes]).drop_duplicates(keep=False)
        positions = dict(zip(keys, keys.index, strict=True))
        exact = {label: k for k, label in enumerate(classes)}
        codes, written = pd.factorize(own_labels(table, name))
        given[:, j] = np.array([exact.get(cell, positions.get(spelling_key(cell), MISSING)) for cell in written])[codes]
    return given


def informed(scores: Scores, given: np.ndarray, hierarchy: Hierarchy) -> Scores:
    """Keep the answers to those that the hierarchy allows beside some ``(rows, dimensions)`` labels, -1 where empty."""
    answers, probabilities = scores.answers.copy(), [own.copy() for own in scores.probabilities]
    for family in hierarchy.families:
        patterns, pattern_of = np.unique(given[:, family.dimensions], axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            if (pattern >= 0).any() and (pattern < 0).any():
                rows = np.flatnonzero(pattern_of.ravel() == number)
                _confine(answers, probabilities, rows, _agreeing(family, pattern))
    return replace(scores, answers=answers, probabilities=probabilities)


def _agreeing(family: Family, labels: np.ndarray) -> Family:
    """The combinations that have these labels; or, where the labels break a rule themselves, most of them."""
    matches = (family.combinations == labels).sum(1)
    return replace(family, combinations=family.combinations[matches == matches.max()])


def _confine(answers: np.ndarray, probabilities: list[np.ndarray], rows: np.ndarray, family: Family) -> None:
    """Spread some rows' probabilities over the classes that remain, and answer anew where need be. In place."""
    likelihood = np.zeros((len(rows), len(family.combinations)))
    is_answer = np.ones(likelihood.shape, dtype=bool)
    for j, classes in zip(family.dimensions, family.combinations.T, strict=True):
        remaining = (probabilities[j][rows] + _FLOOR) * np.isin(np.arange(probabilities[j].shape[1]), classes)
        confined = remaining / remaining.sum(1, keepdims=True)
        # Where training rows broke a rule, new ones will too.
        probabilities[j][rows] = family.reliability * confined + (1 - family.reliability) * probabilities[j][rows]
        likelihood += np.log(remaining[:, classes])
        is_answer &= answers[rows, j, None] == classes
    # An answer that agrees already stays, with its lean toward rare classes.
    best = np.where(is_answer, np.inf, likelihood).argmax(1)
    answers[rows[:, None], family.dimensions] = family.combinations[best]
