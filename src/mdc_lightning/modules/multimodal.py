"""MCC: classification that extracts only the modalities a row needs."""

import math
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from mdc_lightning.data import Batch
from mdc_lightning.data.batches import Batches, Inputs, on_device
from mdc_lightning.decisions.familiarity import Aspect, Aspects
from mdc_lightning.errors import check
from mdc_lightning.inference.backend import Extract, Request, Scores
from mdc_lightning.inputs.base import FEATURES
from mdc_lightning.metrics import Predictions
from mdc_lightning.modules.base import MDCModule
from mdc_lightning.modules.frugal import CURVE_THRESHOLDS, Spending, refuse_cost_columns, with_costs
from mdc_lightning.modules.modalities import Modalities
from mdc_lightning.modules.optimizers import one_cycle
from mdc_lightning.modules.predictor import Predictor, as_scores
from mdc_lightning.networks.acquisition import Obtain, Purchases
from mdc_lightning.networks.chain import PeepholeChain, References
from mdc_lightning.networks.pay_once import PayOnce
from mdc_lightning.schema import Spec

_REFERENCES = 128
_THRESHOLD_ROWS = 4096


class MultimodalChain(MDCModule):
    """Asks for one group of features at a time, and stops when it is confident or out of budget.

    Args:
        modalities: The widths of consecutive groups of feature columns, or named groups of column names.
        costs: Of each modality; 1 by default.
        mode: ``per_label`` is the paper's chain, in which each label reads for itself. ``pay_once`` reads for
            all labels together, and so minimises what a user pays.
        budget: The most that one label (``per_label``) or one row (``pay_once``) may cost.
        confidence: Stop above this probability. By default it is the least that keeps the validation rows' H-Acc within
            half a point of reading everything.
        spend: Choose the confidence so as to spend this share of the total cost instead.
        hidden: The network's width; by default 64 for the chain and 256 for ``pay_once``.
        penalty: The paper's λ, on the heads' weights and the expected cost.
        noise: The spread of the noise that is added to the standardised features in training.
        sure_of: In ``pay_once``, whether ``confidence`` is that of the whole ``row``, or by default of the least sure
            ``label``.
    """

    structure: ClassVar = ("modalities", "mode", "hidden")
    threshold: Tensor

    def __init__(
        self,
        spec: Spec,
        modalities: list[int] | dict[str, list[str]] | None = None,
        costs: list[float] | dict[str, float] | None = None,
        mode: Literal["per_label", "pay_once"] = "per_label",
        budget: float | None = None,
        confidence: float | None = None,
        spend: float | None = None,
        hidden: int | None = None,
        penalty: float = 0.01,
        noise: float = 0.5,
        sure_of: Literal["label", "row"] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        check(
            list(self.schema.shapes) == [FEATURES], "MultimodalChain takes a feature table. For photos, use LazyHeads."
        )
        refuse_cost_columns(self.labels)
        self.modalities = Modalities.of(self.schema.features, modalities, costs)
        members, prices = self.modalities.members, torch.tensor(self.modalities.costs, dtype=torch.float32)
        self.network = (
            PeepholeChain(members, prices, self.labels.counts, hidden or 64)
            if mode == "per_label"
            else PayOnce(members, prices, self.labels.num_classes, hidden or 256, sure_of == "row")
        )
        self.register_buffer("threshold", torch.tensor(0.9))
        self.spending = Spending(self.modalities.costs, budget, confidence, spend)

    def acquire(
        self, rows: int, extract: Obtain, budget: float | None = None, confidence: float | None = None
    ) -> Predictions:
        """Predict for some rows, calling ``extract`` only for the modalities that each needs.

        The extras are ``read``, ``(rows, modalities)``; ``paid_cost``, their sum; and ``mean_cost`` per label.
        """
        purchases = Purchases(rows, self.modalities.members.to(self.device), extract)
        logits, mean_cost = self.network(purchases, *self.spending.limits(budget, confidence, float(self.threshold)))
        predictions = self.rule(logits)
        paid = (purchases.bought * mean_cost.new_tensor(self.modalities.costs)).sum(1)
        predictions.extras = {"read": purchases.bought, "mean_cost": mean_cost, "paid_cost": paid}
        return predictions

    def predict(self, inputs: Inputs, budget: float | None = None, confidence: float | None = None) -> Predictions:
        features, members = inputs[FEATURES], self.modalities.members
        return self.acquire(len(features), lambda m, rows: features[rows][:, members[m]], budget, confidence)

    def forward(self, inputs: Inputs) -> list[Tensor]:
        return self.predict(inputs).logits

    def aspects(self, inputs: Inputs) -> Aspects:
        """One for each modality, so that a row can be judged by those that were read."""
        pairs = zip(self.modalities.names, self.modalities.members, strict=True)
        return {name: Aspect.of_vectors(inputs[FEATURES][:, own]) for name, own in pairs if own.any()}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features, noise = batch.inputs[FEATURES], self.hparams["noise"]
        if isinstance(self.network, PayOnce):
            return self.network.losses(features, batch.target, noise)
        rows = References(features, batch.target, batch.row)
        return self.network.losses(rows, self._references, self.hparams["penalty"], noise)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        check(
            self.data.knows_rows or isinstance(self.network, PayOnce), "per_label needs a Dataset that can be indexed."
        )
        # A fresh sample each epoch keeps the cost of a step the same for any size of table.
        train = self.prepared.rows("train")
        rows = train[torch.randperm(len(train))[:_REFERENCES].numpy()]
        sample = (
            torch.from_numpy(self.prepared.inputs[FEATURES][rows]),
            self.prepared.target[rows],
            torch.from_numpy(rows),
        )
        self._references = References(*(part.to(self.device) for part in sample))

    @torch.no_grad()
    def fit_decisions(self) -> None:
        self.eval()
        rows = self.prepared.rows("val" if len(self.prepared.rows("val")) else "train")
        rows = rows[:: math.ceil(len(rows) / _THRESHOLD_ROWS)]
        inputs = {FEATURES: torch.from_numpy(self.prepared.inputs[FEATURES][rows]).to(self.device)}
        predict_at = partial(self.predict, inputs, None)
        self.threshold.fill_(self.spending.choose_threshold(predict_at, self.prepared.target[rows], self.labels))
        super().fit_decisions()

    def optimisation(self) -> OptimizerLRScheduler:
        if isinstance(self.network, PeepholeChain):
            return torch.optim.Adadelta(self.parameters(), lr=1.0, rho=0.95, eps=1e-8, foreach=True)
        may_fuse = not self.trainer.gradient_clip_val  # In mixed precision, Lightning does not clip for a fused one.
        optimizer = torch.optim.AdamW(self.parameters(), lr=3e-3, weight_decay=0.1, fused=may_fuse)
        return one_cycle(optimizer, self.trainer.estimated_stepping_batches)

    def predictor(self) -> Predictor:
        return _ChainPredictor(self)

    @torch.no_grad()
    def predict_at_each_cost(self, batches: Batches) -> list[Predictions]:
        inputs = [on_device(batch.inputs, self.device) for batch in batches]
        return [
            Predictions.cat([self.predict(own, confidence=threshold).cpu() for own in inputs])
            for threshold in CURVE_THRESHOLDS
        ]

    @property
    def full_cost(self) -> float:
        return sum(self.modalities.costs)


class _ChainPredictor(Predictor):
    """Adds the columns ``modalities`` and ``cost``, and can extract features only as they are needed."""

    module: MultimodalChain
    takes_limits = True

    def score_tensors(self, inputs: Inputs, request: Request) -> Scores:
        features, members = inputs[FEATURES], self.module.modalities.members
        return self._score(len(features), lambda modality, rows: features[rows][:, members[modality]], request)

    def _score(self, rows: int, obtain: Obtain, request: Request) -> Scores:
        module, names = self.module, self.module.modalities.names
        unfamiliar = torch.zeros(rows, dtype=torch.bool)

        def obtain_and_judge(modality: int, positions: Tensor) -> Tensor:
            values = obtain(modality, positions)
            if (flags := module.familiarity.flag({names[modality]: Aspect.of_vectors(values)})) is not None:
                unfamiliar[positions.cpu()] |= flags.cpu()
            return values

        predictions = module.acquire(rows, obtain_and_judge, request.budget, request.confidence)
        return with_costs(as_scores(predictions, unfamiliar if module.familiarity.gauges else None), predictions, names)

    def modalities(self) -> dict[str, list[str]]:
        return dict(zip(self.module.modalities.names, self.module.modalities.columns, strict=True))

    @torch.no_grad()
    def score_lazily(self, rows: int, extract: Extract, request: Request) -> Scores:
        names = self.module.modalities.names

        def buy(modality: int, positions: Tensor) -> Tensor:
            encoded = extract(names[modality], positions.cpu().numpy().copy())
            return torch.from_numpy(encoded[FEATURES]) if encoded else torch.empty(len(positions), 0)

        return self._score(rows, buy, request)
