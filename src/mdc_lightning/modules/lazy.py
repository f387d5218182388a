"""MCC over a row's real inputs: a photo is opened only if the cheaper inputs leave doubt."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mdc_lightning.data.batches import Batches, Inputs, on_device
from mdc_lightning.decisions.fusion import Evidence
from mdc_lightning.errors import InputError, check
from mdc_lightning.inference.backend import Extract, Request, Scores
from mdc_lightning.inputs import photo
from mdc_lightning.inputs.base import FEATURES
from mdc_lightning.inputs.paths import pattern_columns
from mdc_lightning.metrics import Predictions
from mdc_lightning.modules.frozen import FrozenHeads
from mdc_lightning.modules.frugal import CURVE_THRESHOLDS, Spending, refuse_cost_columns, with_costs
from mdc_lightning.modules.predictor import Predictor, as_scores
from mdc_lightning.networks.acquisition import affordable
from mdc_lightning.networks.deployed import Deployed
from mdc_lightning.schema import Schema, Spec
from mdc_lightning.tables.reading import need_column

# From a source's position and some rows to its evidence on them.
Consult = Callable[[int, Tensor], Evidence]

_PHOTO_COST, _OTHER_COST = 1.0, 0.01
# The log-likelihood that the unread sources must add in a dimension, for its doubt to count.
_WORTHWHILE_GAIN = 3.0
_COLUMNS = "columns"


class LazyHeads(FrozenHeads):
    """Reads a row's sources from the cheapest up, until it is sure of the dimensions that the rest could help.

    Args:
        costs: By input. A column of photos costs 1 by default, a text 0.01, and all other columns together 0.01.
        budget: The most that a row may cost.
        confidence: Stop above this probability that those are all right. By default it is the least that keeps the
            held-out rows' H-Acc within half a point of reading everything.
        spend: Choose the confidence so as to spend this share of the total cost instead.
    """

    fine_tuning_recipe: ClassVar = "refit_lazy"
    threshold: Tensor
    may_improve: Tensor

    def __init__(
        self,
        spec: Spec,
        costs: dict[str, float] | None = None,
        budget: float | None = None,
        confidence: float | None = None,
        spend: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        refuse_cost_columns(self.labels)
        self._costs = _costs_by_entry(self.schema, costs or {})
        self.spending = Spending(list(self._costs.values()), budget, confidence, spend)
        self.register_buffer("threshold", torch.tensor(1.0))
        self.register_buffer("may_improve", torch.ones(len(self._costs), len(self.columns), dtype=torch.bool))

    @property
    def costs(self) -> Tensor:
        """``(sources,)``."""
        return torch.tensor([self._costs[own.entry] for own in self.network.sources], device=self.device)

    def acquire(
        self, rows: int, consult: Consult, budget: float | None = None, confidence: float | None = None
    ) -> Predictions:
        """Predict for some rows, consulting each source only on those that need it.

        The extras are ``read``, ``(rows, sources)``, its cost, and which rows were ``lacking`` what they read.
        """
        (budget, confidence), costs = self.spending.limits(budget, confidence, float(self.threshold)), self.costs
        known = Evidence.empty(rows, len(costs), sum(self.labels.num_classes)).to(self.device)
        lacking = torch.zeros_like(known.present[:, 0])
        for source in costs.argsort(stable=True).tolist():
            sureness = torch.stack([own.softmax(1).amax(1) for own in self.network.fusion(known)], dim=1)
            # Where something is missing, what the other sources could add to a whole row is no guide.
            counts = self.may_improve[source] | lacking[:, None]
            in_doubt = (sureness.where(counts, 1.0).prod(1) <= confidence) | ~known.present.any(1)
            if len(asking := (in_doubt & affordable(known.present, costs, budget)[:, source]).nonzero()[:, 0]):
                found = consult(source, asking)
                known.values[asking, source], known.present[asking, source] = found.values[:, 0], found.present[:, 0]
                lacking[asking] |= found.lacking[:, 0]
        paid = (known.present * costs).sum(1)
        extras = {"read": known.present, "lacking": lacking, "mean_cost": paid, "paid_cost": paid}
        return replace(super().answer(known), extras=extras)

    def answer(self, evidence: Evidence, confidence: float | None = None) -> Predictions:
        def consult(source: int, rows: Tensor) -> Evidence:
            return Evidence(*(own[rows, source, None] for own in evidence))

        return self.acquire(len(evidence.present), consult, confidence=confidence)

    def predict(self, inputs: Inputs) -> Predictions:
        return self.answer(self.network.evidence(inputs, self.network.describe(inputs)))

    def fit_decisions(self) -> None:
        evidence, target = self._guide[0].to(self.device), self._guide[1]
        if len(target):
            self._find_what_may_improve(evidence, target.to(self.device))
            # The first few photos that are opened mend most of the mistakes, so a margin costs little.
            self.threshold.fill_(
                self.spending.choose_threshold(partial(self.answer, evidence), target, self.labels, standard_errors=1)
            )
        super().fit_decisions()

    def _find_what_may_improve(self, evidence: Evidence, target: Tensor) -> None:
        """For each source, the dimensions that gain from it and those after it."""

        def losses(read: Tensor) -> Tensor:
            logits = self.network.fusion(evidence._replace(present=evidence.present & read))
            labels = [own.masked_fill(own >= z.shape[1], -1) for z, own in zip(logits, target.T, strict=True)]
            pairs = zip(logits, labels, strict=True)
            return torch.stack([cross_entropy(z, own, ignore_index=-1, reduction="sum") for z, own in pairs])

        turn = self.costs.argsort(stable=True).argsort()
        for source, own in enumerate(turn):
            self.may_improve[source] = losses(turn < own) - losses(turn >= 0) > _WORTHWHILE_GAIN

    def predict_at_each_cost(self, batches: Batches) -> list[Predictions]:
        evidence = self.held_out_evidence(batches)
        return [self.answer(evidence, threshold).cpu() for threshold in CURVE_THRESHOLDS]

    @property
    def full_cost(self) -> float:
        return float(self.costs.sum())

    def predictor(self) -> Predictor:
        return _LazyPredictor(self)

    def deployed(self) -> Deployed:
        raise InputError("An ONNX file reads every input, so MCC has no export. The default recipe's model has one.")

    def child_settings(self) -> dict[str, Any]:
        return super().child_settings() | {key: self.hparams[key] for key in ("costs", "budget", "confidence", "spend")}


def _costs_by_entry(schema: Schema, given: dict[str, float]) -> dict[str, float]:
    for name, cost in given.items():
        check(0 <= cost < math.inf, f"The cost of {name!r} is {cost}; it must be finite, and 0 or more.")
    main = dict.fromkeys(pattern_columns(schema.photos[0].pattern), photo.NAME) if schema.photos else {}
    given = {main.get(name, name): cost for name, cost in given.items()}
    given = {need_column(list(schema.inputs), name, "The model's inputs"): cost for name, cost in given.items()}
    costs = dict.fromkeys(schema.shapes, 0.0)
    for name, own in schema.inputs.items():
        sharing = len(schema.features) if own.entry == FEATURES else 1
        costs[own.entry] += given.get(name, _PHOTO_COST if own in schema.photos else _OTHER_COST / sharing)
    return costs


class _LazyPredictor(Predictor):
    module: LazyHeads
    takes_limits = True
    reads_lazily = True

    def modalities(self) -> dict[str, list[str]]:
        inputs = self.schema.inputs.values()
        groups = [[own.name for own in inputs if own.entry == source.entry] for source in self.module.network.sources]
        return {names[0] if len(names) == 1 else _COLUMNS: names for names in groups}

    @torch.inference_mode()
    def score_lazily(self, rows: int, extract: Extract, request: Request) -> Scores:
        module, names = self.module, list(self.modalities())
        unfamiliar = torch.zeros(rows, dtype=torch.bool, device=module.device)

        def consult(position: int, asking: Tensor) -> Evidence:
            source, parts = module.network.sources[position], []
            encoded, size = extract(names[position], asking.cpu().numpy().copy()), module.batch_size
            for start in range(0, len(asking), size):
                batch = {entry: torch.from_numpy(own[start : start + size]) for entry, own in encoded.items()}
                inputs = on_device(batch, module.device)
                described = source.describe(inputs, module.network.encode)
                parts.append(source.judge(described, inputs, module.network.ask))
                if (flags := module.familiarity.flag(source.aspects(described, inputs))) is not None:
                    unfamiliar[asking[start : start + size]] |= flags
            return Evidence(*map(torch.cat, zip(*parts, strict=True)))

        predictions = module.acquire(rows, consult, request.budget, request.confidence)
        scores = as_scores(
            predictions, unfamiliar if module.familiarity.gauges else None, predictions.extras["lacking"]
        )
        return with_costs(scores, predictions, names)
