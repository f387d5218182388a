import numpy as np
import pytest
import torch

from mdc_lightning.data.batches import ShuffledBatches
from mdc_lightning.data.splits import Splitter
from mdc_lightning.inputs.copies import link_rows, pairs_of
from mdc_lightning.tables.sides import OPEN, TEST, TRAIN, VAL


def case(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(5, 400)
    codes = np.minimum(rng.zipf(1.6, (rows, 3)), 40) - 2
    keys = [rng.integers(-rows, 2 * rows, rows) for _ in range(2)]
    return Splitter(codes, link_rows(rows, map(pairs_of, keys)), seed), keys, np.full(rows, OPEN)


@pytest.mark.parametrize("seed", range(40))
def test_a_drawn_split_keeps_classes_in_training_and_groups_together(seed):
    splitter, keys, given = case(seed)
    split = splitter.split(given, 0.1, 0.2)
    assert (split == splitter.split(given, 0.1, 0.2)).all() and set(split) <= {TRAIN, VAL, TEST}
    for codes in splitter.codes.T:
        assert set(codes[split == TRAIN]) >= set(codes) - {-1}
    for key in keys:
        assert all(len(set(split[key == code])) == 1 for code in set(key[key >= 0]))
    assert len(split) < 200 or 0.1 < (split == TEST).mean() < 0.3


def test_folds_test_every_row_once():
    splitter, _, given = case(0)
    assert (sum(splitter.split(given, 0.1, (i, 5)) == TEST for i in range(5)) == 1).all()
    splits = [splitter.split(given, (i, 4), 0.2) for i in range(4)]
    assert (sum(split == VAL for split in splits) == (splitter.split(given, 0.1, 0.2) != TEST)).all()


@pytest.mark.parametrize("sides", [(TRAIN, TEST), (TRAIN, VAL, TEST), (OPEN, TEST), (TRAIN, VAL)])
def test_a_given_split_is_obeyed(sides):
    given = np.resize(sides, 300)
    split = Splitter(np.zeros((300, 1), int), np.arange(300), 0).split(given, 0.1, 0.2)
    assert ((split == TEST) == (given == TEST)).all() and VAL in split and TRAIN in split
    assert VAL not in sides or (split == given).all()


@pytest.mark.parametrize(("rows", "size", "world"), [(1, 8, 1), (9, 8, 1), (129, 128, 1), (5, 2, 3), (100, 8, 3)])
def test_training_batches_cover_all_rows_evenly_and_none_is_alone(rows, size, world):
    values = torch.arange(rows)
    shares = [list(ShuffledBatches({"x": values}, values, np.arange(rows), size, rank, world)) for rank in range(world)]
    assert len({len(share) for share in shares}) == 1
    assert all(2 <= len(batch.row) <= size for share in shares for batch in share)
    assert {int(row) for share in shares for batch in share for row in batch.row} == set(range(rows))
