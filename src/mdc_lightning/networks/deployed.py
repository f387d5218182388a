"""A trained network with its preprocessing and its decision rule, as one graph to export."""

import torch
from torch import Tensor, nn

from mdc_lightning.decisions import DecisionRule
from mdc_lightning.inputs.base import FEATURES, GAPS, expand_features, find_gaps
from mdc_lightning.inputs.terms import TermsInput
from mdc_lightning.networks.classifier import Classifier, Outputs, example_batch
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
        example = example_batch(self.schema.shapes)
        for own in self.schema.inputs.values():
            if isinstance(own, TermsInput):
                example[own.entry] = torch.ones(2, own.slots, dtype=torch.int32)
        if FEATURES in example:
            example[FEATURES] = torch.zeros(2, sum(own.raw_width for own in self.schema.features))
        return example

    def forward(self, entries: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.schema.shapes, entries, strict=True))
        if FEATURES in inputs:
            inputs[GAPS] = find_gaps(self.schema.features, inputs[FEATURES], torch)
            inputs[FEATURES] = expand_features(self.schema.features, inputs[FEATURES], torch)
        outputs = self.network(inputs)
        predictions = self.rule(outputs.logits if isinstance(outputs, Outputs) else outputs)
        return predictions.answers, predictions.confidence, *(z.softmax(1) for z in predictions.logits)
