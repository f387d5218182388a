"""A trained network with its preprocessing and its decision rule, as one graph to export."""

import torch
from torch import Tensor, nn

from mdc_lightning.decisions import DecisionRule
from mdc_lightning.inputs.base import FEATURES, expand_features
from mdc_lightning.networks.classifier import Classifier
from mdc_lightning.networks.frozen import FrozenClassifier
from mdc_lightning.schema import Schema


class Deployed(nn.Module):
    """Takes a tensor for each entry of a batch, with the features raw.

    It gives ``(rows, dimensions)`` answers and confidences, and each dimension's ``(rows, classes)`` probabilities.
    """

    def __init__(self, schema: Schema, network: Classifier | FrozenClassifier, rule: DecisionRule) -> None:
        super().__init__()
        self.schema, self.network, self.rule = schema, network, rule

    def example(self) -> dict[str, Tensor]:
        """A batch of two arbitrary rows."""
        example = self.network.example()
        if FEATURES in example:
            example[FEATURES] = torch.zeros(2, sum(own.raw_width for own in self.schema.features))
        return example

    def forward(self, entries: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.schema.shapes, entries, strict=True))
        if FEATURES in inputs:
            inputs[FEATURES] = expand_features(self.schema.features, inputs[FEATURES], torch)
        predictions = self.rule(self.network(inputs).logits)
        return predictions.answers, predictions.confidence, *(z.softmax(1) for z in predictions.logits)
