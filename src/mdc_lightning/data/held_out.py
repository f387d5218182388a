"""Keeping held-out rows honest: which rows a split may draw, and which rows a trained model is scored on."""

import numpy as np

from mdc_lightning.errors import check, note
from mdc_lightning.inputs.copies import is_small
from mdc_lightning.schema import Recall
from mdc_lightning.tables.sides import DOUBT, NAMES, OPEN, TEST, TRAIN, UNUSED, VAL

_MOST_IN_DOUBT = 0.05
_LEAST_KNOWN = 0.1
_MARK_THEM = "If they are new rows, write 'test' beside those to score, in a column called split."


def inherit(given: np.ndarray, recall: Recall, source: object) -> tuple[np.ndarray, np.ndarray]:
    """Reconcile a table's own split with what a parent model has seen.

    Returns:
        The table's split without the held-out rows that the parent trained on; and the side that the parent settles
        for each row, or ``OPEN``.
    """
    trained = np.isin(recall.side, (TRAIN, DOUBT))
    spoilt = np.isin(given, (VAL, TEST)) & trained & recall.sure
    if spoilt.any():
        note(f"{source}: leaving out {spoilt.sum():,} rows marked val or test, which the parent model has trained on.")
    inherited = np.full(len(given), OPEN)
    inherited[np.isin(given, (OPEN, TRAIN)) & trained] = TRAIN
    inherited[(given == OPEN) & (recall.side == TEST)] = TEST
    # Where a table marks no validation rows, the parent's came out of those that it marks for training.
    inherited[((given == OPEN) | ((given == TRAIN) & (VAL not in given))) & (recall.side == VAL)] = VAL
    in_doubt = (given == OPEN) & (recall.side == DOUBT)
    check(
        TEST in given or in_doubt.mean() < 0.5,
        f"{source}: its features are too coarse to tell which rows the parent model has trained on. {_MARK_THEM}",
    )
    return np.where(spoilt, UNUSED, given), inherited


def without_leaks(given: np.ndarray, copies: np.ndarray, source: object) -> np.ndarray:
    """Keep the rows that a table holds out, and leave out their copies on the sides that a model learns from."""
    leaking = np.zeros(len(given), dtype=bool)
    for held, learned_from in ((TEST, (TRAIN, VAL)), (VAL, (TRAIN,))):
        leaking |= np.isin(given, learned_from) & np.isin(copies, copies[given == held])
    leaking &= is_small(copies, 0.1)  # What fills much of the table, as a placeholder does, fresh rows have too.
    if leaking.any():
        note(f"{source}: not training on {leaking.sum():,} rows, which are copies of rows that its split holds out.")
    return np.where(leaking, UNUSED, given)


def scored_rows(split: str, given: np.ndarray, recall: Recall, source: object) -> np.ndarray:
    """The rows of any table that can honestly serve a model as ``val`` or ``test`` rows.

    These are the rows that the table marks so; or else those that the model held out; or else, in a table that is
    new to the model, the new ones. A row that the model trained on is never among them.
    """
    side, usable = NAMES[split], given != UNUSED
    held, new = usable & (recall.side == side), usable & (recall.side == OPEN)
    if (marked := given == side).any():
        seen = marked & recall.sure & ~np.isin(recall.side, (side, TEST))
        if seen.any():
            note(f"{source}: not scoring {seen.sum():,} rows marked {split}, which the model may have learned from.")
        return np.flatnonzero((marked & ~seen) | (held & (given == OPEN)))
    in_doubt = (usable & (recall.side == DOUBT)).sum()
    check(
        in_doubt <= _MOST_IN_DOUBT * usable.sum(),
        f"{source}: its features are too coarse to tell the rows that the model held out from those that it trained "
        f"on. Give it the training table in its original order. {_MARK_THEM}",
    )
    # In the model's own table, a row that looks new may be a training row that was edited.
    is_own_table = held.any() and new.sum() < (1 - _LEAST_KNOWN) * usable.sum()
    rows = held if is_own_table else held | new
    if new.any() or in_doubt:
        which = (
            f"that the model held out as {split} rows"
            if is_own_table
            else "that the model does not know as training rows"
        )
        note(f"{source} is not the model's training table, so this scores the {rows.sum():,} rows {which}.")
    return np.flatnonzero(rows)
