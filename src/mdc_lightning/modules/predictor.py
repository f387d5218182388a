"""A trained module as the backend of :class:`~mdc_lightning.inference.model.Model`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from mdc_lightning.data.batches import Inputs
from mdc_lightning.errors import InputError, check
from mdc_lightning.inference.backend import Extract, Request, Scores
from mdc_lightning.metrics import Predictions
from mdc_lightning.networks.classifier import Classifier
from mdc_lightning.networks.frozen import FrozenClassifier

if TYPE_CHECKING:
    from mdc_lightning.modules.base import MDCModule


def as_scores(predictions: Predictions, unfamiliar: Tensor | None = None, lacking: Tensor | None = None) -> Scores:
    """From tensors on any device to arrays."""
    return Scores(
        predictions.answers.cpu().numpy(),
        [z.softmax(1).cpu().numpy() for z in predictions.logits],
        unfamiliar=None if unfamiliar is None else unfamiliar.cpu().numpy(),
        lacking=None if lacking is None else lacking.cpu().numpy(),
    )


class Predictor:
    """Serves any module, by its ``predict``. A subclass can give more; see ``Backend`` for the methods."""

    embeds = False
    takes_limits = False
    reads_lazily = False
    takes_raw_features = False

    def __init__(self, module: "MDCModule") -> None:
        self.module, self.schema, self.labels = module, module.schema, module.labels

    @property
    def review_curves(self) -> np.ndarray:
        return self.module.rule.curves.cpu().numpy()

    def check(self, request: Request) -> None:
        kind = type(self.module).__name__
        check(self.embeds or not request.embeddings, f"A {kind} has no embeddings; only deep models do.")
        check(self.takes_limits or not request.sets_limits, f"budget and confidence are for MCC, not a {kind}.")

    @torch.inference_mode()
    def score(self, inputs: Mapping[str, np.ndarray], request: Request) -> Scores:
        tensors = {name: torch.from_numpy(values).to(self.module.device) for name, values in inputs.items()}
        return self.score_tensors(tensors, request)

    def score_tensors(self, inputs: Inputs, request: Request) -> Scores:
        """As :meth:`score`, for a batch on the module's device."""
        return as_scores(self.module.predict(inputs), self.module.familiarity.flag(self.module.aspects(inputs)))

    def modalities(self) -> dict[str, list[str]]:
        raise InputError(f"Only an MCC model reads modalities lazily; this is a {type(self.module).__name__}.")

    def score_lazily(self, rows: int, extract: Extract, request: Request) -> Scores:
        raise NotImplementedError


class NetworkPredictor(Predictor):
    """Serves a module from a network that is ready for inference, and gives embeddings too."""

    embeds = True

    def __init__(self, module: "MDCModule", network: Classifier | FrozenClassifier) -> None:
        super().__init__(module)
        self.network = network.to(module.device)

    def score_tensors(self, inputs: Inputs, request: Request) -> Scores:
        found = self.network.examine(inputs)
        return replace(
            as_scores(self.module.rule(found.logits), self.module.familiarity.flag(found.aspects), found.lacking),
            embeddings=[normalize(own).cpu().numpy() for own in found.embeddings] if request.embeddings else [],
        )
