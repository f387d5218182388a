"""A trained network with its preprocessing and its decision rule, as one graph to export."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mdc_lightning.decisions import DecisionRule
from mdc_lightning.decisions.familiarity import Familiarity
from mdc_lightning.inference.exported import LACKING, per_dimension
from mdc_lightning.inputs.base import FEATURES, GAPS, expand_features, find_gaps
from mdc_lightning.inputs.terms import TermsInput
from mdc_lightning.networks.classifier import Classifier, example_batch
from mdc_lightning.networks.frozen import FrozenClassifier
from mdc_lightning.schema import Schema
from mdc_lightning.tables.guesses import UNFAMILIAR


class Deployed(nn.Module):
    """Takes a tensor for each entry of a batch, with the features raw, and gives the graph's outputs by name."""

    def __init__(
        self, schema: Schema, network: Classifier | FrozenClassifier, rule: DecisionRule, familiarity: Familiarity
    ) -> None:
        super().__init__()
        self.schema, self.network, self.rule, self.familiarity = schema, network, rule, familiarity

    def example(self) -> dict[str, Tensor]:
        """A batch of two arbitrary rows."""
        example = example_batch(self.schema.shapes)
        for own in self.schema.inputs.values():
            if isinstance(own, TermsInput):
                example[own.entry] = torch.ones(2, own.slots, dtype=torch.int32)
        if FEATURES in example:
            example[FEATURES] = torch.zeros(2, sum(own.raw_width for own in self.schema.features))
        return example

    def forward(self, entries: tuple[Tensor, ...]) -> dict[str, Tensor]:
        inputs, labels = dict(zip(self.schema.shapes, entries, strict=True)), self.rule.labels
        if FEATURES in inputs:
            inputs[GAPS] = find_gaps(self.schema.features, inputs[FEATURES], torch)
            inputs[FEATURES] = expand_features(self.schema.features, inputs[FEATURES], torch)
        found = self.network.examine(inputs)
        predictions = self.rule(found.logits)
        outputs = {"labels": predictions.answers, "confidence": predictions.confidence}
        outputs |= zip(per_dimension("probabilities", labels), (z.softmax(1) for z in predictions.logits), strict=True)
        outputs |= zip(per_dimension("embedding", labels), map(normalize, found.embeddings), strict=True)
        flags = {LACKING: found.lacking, UNFAMILIAR: self.familiarity.flag(found.aspects)}
        return outputs | {name: own for name, own in flags.items() if own is not None}
