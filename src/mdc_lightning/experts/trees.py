"""Ensembles of trees, grown by scikit-learn and kept as tensors."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdc_lightning.experts.base import Expert

# A value that is exactly at a threshold goes left, in whichever precision it was standardised.
_MARGIN = 1e-5
_MOST_OUTPUTS = 32
_MOST_LEAVES, _DEEPEST = 2048, 24
# Growing trees takes time in proportion to the values, so in a large and wide table they get only some columns.
_MOST_VALUES, _FEWEST_COLUMNS = 2_000_000, 256


class _Tree(NamedTuple):
    """Each array has an entry per node, the root first. A row goes left if its ``column`` is at most the threshold."""

    column: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    is_leaf: np.ndarray
    value: np.ndarray
    depth: int


class _Trees(Expert):
    """All the trees' nodes in one list, in which a leaf is its own child."""

    tensors: ClassVar[tuple[str, ...]] = ("roots", "column", "threshold", "branches", "value", "depth")
    roots: Tensor
    column: Tensor
    threshold: Tensor
    branches: Tensor
    value: Tensor
    depth: Tensor
    _steps = 0

    def refresh(self) -> None:
        self._steps = int(self.depth.sum())

    def fit(self, rows: Tensor, target: Tensor, seed: int) -> None:
        columns = self._telling_columns(rows, target)
        self._keep_trees(self._grow(rows[:, columns], target, seed), columns.numpy())

    def _grow(self, rows: Tensor, target: Tensor, seed: int) -> list[_Tree]:
        raise NotImplementedError

    def _telling_columns(self, rows: Tensor, target: Tensor) -> Tensor:
        """All the columns; or where they are too many, each dimension's best by the variance between its classes."""
        most = max(_FEWEST_COLUMNS, _MOST_VALUES // len(rows))
        if rows.shape[1] <= most:
            return torch.arange(rows.shape[1])
        variance, mean = torch.var_mean(rows, dim=0)
        ranks = torch.full_like(mean, torch.inf)
        for labels, size in zip(target.T + 1, self.num_classes, strict=True):  # The first class is the missing labels.
            counts = labels.bincount(minlength=size + 1)[:, None]
            sums = rows.new_zeros(size + 1, rows.shape[1]).index_add(0, labels, rows) - counts * mean
            between = (sums.square() / counts.clamp(min=1))[1:].sum(0) / variance.clamp(min=1e-12)
            ranks = torch.minimum(ranks, between.argsort(descending=True).argsort())
        return ranks.argsort(stable=True)[:most].sort().values

    def _keep_trees(self, trees: Sequence[_Tree], columns: np.ndarray) -> None:
        roots = np.cumsum([0, *(len(tree.value) for tree in trees)])[:-1]
        branches = [
            root + np.where(tree.is_leaf, np.arange(len(tree.value)), [tree.left, tree.right]).T
            for root, tree in zip(roots, trees, strict=True)
        ]
        self.keep(
            roots=roots,
            column=np.concatenate([columns[np.where(tree.is_leaf, 0, tree.column)] for tree in trees], dtype=np.int32),
            threshold=np.concatenate([tree.threshold + _MARGIN for tree in trees], dtype=np.float32),
            branches=np.concatenate(branches, dtype=np.int32).ravel(),
            value=np.concatenate([tree.value for tree in trees]),
            depth=np.array(max(tree.depth for tree in trees)),
        )

    def _leaf_values(self, rows: Tensor) -> Tensor:
        """``(rows, trees)``."""
        nodes = self.roots.expand(rows.shape[0], -1).flatten()
        shape = rows.shape[0], self.roots.shape[0]
        for _ in range(self._steps):
            values = rows.gather(1, self.column.index_select(0, nodes).long().view(shape)).flatten()
            nodes = self.branches.index_select(0, 2 * nodes + (values > self.threshold.index_select(0, nodes)))
        return self.value.index_select(0, nodes).view(shape)


class Forest(_Trees):
    """Extremely randomised trees (Geurts et al. 2006), each grown for all the dimensions at once.

    A leaf names one of its training rows, drawn at random, which votes with its labels. Over many trees that gives the
    usual probabilities, and the forest's size does not depend on the number of classes.
    """

    tensors: ClassVar = (*_Trees.tensors, "labels")
    most_rows: ClassVar = 20_000
    labels: Tensor

    def _grow(self, rows: Tensor, target: Tensor, seed: int) -> list[_Tree]:
        from sklearn.ensemble import ExtraTreesRegressor

        rng = np.random.default_rng(seed)
        forest = ExtraTreesRegressor(
            n_estimators=256 if len(rows) <= _MOST_LEAVES else 96,
            max_features=math.ceil(min(rows.shape[1] / 3, 5 * math.sqrt(rows.shape[1]))),
            max_depth=_DEEPEST,
            max_leaf_nodes=_MOST_LEAVES if len(rows) > _MOST_LEAVES else None,
            n_jobs=torch.get_num_threads(),
            random_state=seed,
        )
        forest.fit(rows.numpy(), self._as_points(target.numpy(), rng))
        self.keep(labels=target.T.short())
        return [_with_voters(own.tree_, rows.numpy(), rng) for own in forest.estimators_]

    def _as_points(self, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """What the trees regress on: the classes one-hot, or if they are many, a random projection of that."""
        total = sum(self.num_classes)
        is_few = total <= _MOST_OUTPUTS
        corners = np.eye(total, max(2, total)) if is_few else rng.normal(size=(total, _MOST_OUTPUTS))
        points = np.zeros((len(target), corners.shape[1]))
        for task in self.tasks(torch.from_numpy(target)):
            own = corners[task.first + task.labels]
            points[task.rows] += own - own.mean(0)  # A missing label then counts as the mean.
        return points

    def forward(self, rows: Tensor) -> Tensor:
        voters, tallies = self._leaf_values(rows).long(), []
        for j, size in enumerate(self.num_classes):
            votes = self.labels[j].long()[voters] + 1  # The first place counts the missing labels.
            tally = rows.new_zeros(rows.shape[0], size + 1).scatter_add(1, votes, torch.ones_like(votes).to(rows))
            tallies.append(tally[:, 1:])
        return self.softened((torch.cat(tallies, dim=1) + 1e-3).log(), doubt=0.05)


def _with_voters(tree: Any, rows: np.ndarray, rng: np.random.Generator) -> _Tree:
    order, voters = rng.permutation(len(rows)), np.zeros(tree.node_count, dtype=np.int32)
    voters[tree.apply(rows)[order]] = order
    left, right = tree.children_left, tree.children_right
    return _Tree(tree.feature, tree.threshold, left, right, left < 0, voters, tree.max_depth)


class Boosting(_Trees):
    """Gradient-boosted trees for each dimension. Their number and size grow with the rows."""

    tensors: ClassVar = (*_Trees.tensors, "tree_class", "bias")
    most_rows: ClassVar = 50_000
    tree_class: Tensor
    bias: Tensor

    def _grow(self, rows: Tensor, target: Tensor, seed: int) -> list[_Tree]:
        from sklearn.ensemble import HistGradientBoostingClassifier

        root = math.sqrt(len(rows))
        booster = HistGradientBoostingClassifier(
            learning_rate=0.15,
            max_iter=int(np.clip(root / 2, 40, 80)),
            max_leaf_nodes=int(np.clip(root / 8, 8, 24)),
            max_depth=8,
            min_samples_leaf=10,
            l2_regularization=1,
            max_features=0.5,
            max_bins=63 if len(rows) < 2000 else 255,
            early_stopping=False,
            random_state=seed,
        )
        # A tree that adds nothing stands first, so that there is one even where no dimension has two classes.
        nothing = np.zeros(1, dtype=int)
        trees, classes = [_Tree(nothing, nothing, nothing, nothing, nothing == 0, np.zeros(1, np.float32), 0)], [0]
        bias = np.full(sum(self.num_classes), -20, dtype=np.float32)
        for task in self.tasks(target):
            booster.fit(rows.numpy()[task.rows], task.labels)
            scored = task.first + booster.classes_[-booster.n_trees_per_iteration_ :]  # Of two classes, the second.
            bias[task.first + booster.classes_] = 0
            bias[scored] = booster._baseline_prediction[0]
            for iteration in booster._predictors:
                trees += map(_boosted_tree, iteration)
                classes += scored.tolist()
        self.keep(tree_class=np.array(classes), bias=bias)
        return trees

    def forward(self, rows: Tensor) -> Tensor:
        values = self._leaf_values(rows)
        sums = rows.new_zeros(rows.shape[0], len(self.bias)).scatter_add(1, self.tree_class.expand_as(values), values)
        return self.softened(sums + self.bias, doubt=0.006)


def _boosted_tree(predictor: Any) -> _Tree:
    nodes = predictor.nodes
    branches = nodes["left"].astype(int), nodes["right"].astype(int), nodes["is_leaf"] > 0
    value = nodes["value"].astype(np.float32)
    return _Tree(nodes["feature_idx"], nodes["num_threshold"], *branches, value, int(nodes["depth"].max()))
