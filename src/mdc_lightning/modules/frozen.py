"""The default: heads that are fitted in seconds, on features that never train."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from mdc_lightning.data import Batch
from mdc_lightning.data.batches import Batches, Inputs, on_device
from mdc_lightning.data.encoded import encode_photos
from mdc_lightning.data.folds import choose_folds, rows_to_learn
from mdc_lightning.decisions.familiarity import Familiarity
from mdc_lightning.decisions.fusion import Evidence
from mdc_lightning.errors import check, listed
from mdc_lightning.experts import EXPERTS
from mdc_lightning.inputs.base import GAPS
from mdc_lightning.metrics import Predictions
from mdc_lightning.modules.base import MDCModule
from mdc_lightning.modules.deep import MultiHead
from mdc_lightning.modules.familiar import learn_from_examples
from mdc_lightning.modules.heads import REMEMBERED, Candidate, Examples, HeldOut, fit_source
from mdc_lightning.modules.memory import Memory, ValidationRecord
from mdc_lightning.modules.predictor import NetworkPredictor, Predictor
from mdc_lightning.networks.deployed import Deployed
from mdc_lightning.networks.encoder import DINOV2, Encoder, find_weights
from mdc_lightning.networks.frozen import FrozenClassifier, Member
from mdc_lightning.networks.sources import Source, create_source
from mdc_lightning.networks.transfer import transfer
from mdc_lightning.schema import Provenance, Spec
from mdc_lightning.tables.sides import TRAIN, VAL

_PHOTO_BATCH, _ROW_BATCH = 32, 1024
_VALUES_AT_ONCE = 1 << 22


class FrozenHeads(MDCModule):
    """A cross-validated blend of experts for each source of a row, and the fusion of those sources that a row has.

    A column of photos goes through a frozen encoder, whose features are cached. The experts are finally fitted on the
    training and validation rows together. Their weights and the decision rule are fitted on held-out predictions, and
    those are also what a validation row is scored by.

    Args:
        encoder: For photos: any timm model with pretrained weights.
        weights: A folder that holds its ``model.safetensors``. By default they come from the Hugging Face Hub.
        members: The checkpoints of deep models that were trained on one entry of the same rows. Each becomes a part
            of this model if the validation rows show that it helps.
        init_from: A parent model of this class. It gives its encoder and its members, and the rows that it remembers
            join the new ones.
        exact: Encode in float32 even where the device has bfloat16, which is over twice as fast.
        perceptron: Add a small network on the photos' features to the experts. It takes a few seconds, and gives better
            probabilities to unlikely classes.
    """

    structure: ClassVar = ("encoder",)
    by_gradient: ClassVar = False
    fine_tuning_recipe: ClassVar[str] = "refit"
    network: FrozenClassifier
    memory: Memory
    _validation: ValidationRecord
    _guide: tuple[Evidence, Tensor]
    _familiar: Familiarity

    def __init__(
        self,
        spec: Spec,
        encoder: str = DINOV2,
        weights: str | None = None,
        members: list[str] | None = None,
        init_from: str | None = None,
        exact: bool = False,
        perceptron: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)

    @classmethod
    def fetch_weights(cls, settings: dict[str, Any]) -> None:
        if not settings["init_from"]:
            find_weights(settings["encoder"], settings["weights"])

    def setup(self, stage: str) -> None:
        super().setup(stage)
        alone = stage != "fit" or self.trainer.world_size == 1
        check(alone, f"{type(self).__name__} fits in one process. Set --trainer.devices 1.")

    def forward(self, inputs: Inputs) -> list[Tensor]:
        return self.network(inputs)

    def answer(self, evidence: Evidence) -> Predictions:
        """From what every source says of some rows."""
        return self.rule(self.network.fusion(evidence))

    # Fitting.

    @torch.no_grad()
    def initialise(self) -> None:
        table, parent = self.prepared, self._load_parent()
        encoder = parent.network.encoder if parent else self._create_encoder(pretrained=True)
        rows, sources = rows_to_learn(table, self.seed), self._create_sources(encoder, list(self.schema.shapes))
        inherited = {own.entry: own for own in parent.network.sources} if parent else {}
        for source in sources:
            source.note_gaps(table.inputs[GAPS][rows] if GAPS in table.inputs else None, inherited.get(source.entry))
        self._build(encoder, sources)
        examples = self._examples(rows)
        if parent:
            remembered = parent.memory.beside(examples, table, parent.network.sources, parent.labels)
            examples = examples.shuffled_with(remembered, self.seed)
        sources = [own for own in sources if examples.present[own.entry].any()]
        check(sources, f"{table.source} has no labelled training row with any input.")
        self._build(encoder, sources)

        members, unseen = self._load_members(parent)
        held = self._hold_out(examples, unseen)
        rows, values = examples.position[held.mask].numpy(), []
        for source in sources:
            candidates = [Candidate(own, self._ask(own, rows)) for own in members if own.main == source.entry]
            values.append(fit_source(source, examples, held, candidates, self._log_priors, self.seed))
            source.remember(examples.features[source.entry])
        present = torch.stack([examples.present[source.entry][held.mask] for source in sources], dim=1)
        evidence = Evidence(torch.stack(values, dim=1), present, lacking=~present)
        guide = held.like_fresh & held.unseen if any(own.members for own in sources) else held.like_fresh
        self.network.fusion.fit(evidence.rows(guide), examples.target[held.mask][guide])
        self.network.requires_grad_(False).eval()

        self._guide = evidence.rows(guide), table.target[rows][guide]
        self._familiar = learn_from_examples(table, sources, examples, held)
        self._validation = ValidationRecord.of(table, rows, evidence)
        self.memory = Memory.of(examples, sources, table, parent.memory if parent else None)
        own, *ancestors = self.provenance.generations
        self.provenance = Provenance((replace(own, learned_val=True), *ancestors))

    def fit_decisions(self) -> None:
        (evidence, target), count = self._guide, len(self.network.sources)
        if not len(target):
            return
        # Beside a strong source the lean hardly matters, so whole rows alone would leave it to chance for the others.
        views = [evidence, *(evidence.only(k) for k in range(count) if count > 1)]
        each = [self.answer(own.to(self.device)).cpu() for own in views]
        self.rule.fit(Predictions.cat(each).logits, target.repeat(len(views), 1), self.favour)
        self.rule.fit_review(each[0].logits, target)

    def learn_familiarity(self) -> Familiarity:
        return self._familiar

    @property
    def _log_priors(self) -> list[Tensor]:
        counts = [torch.tensor(own).clamp(min=0.5) for own in self.labels.counts]
        return [(own / own.sum()).log() for own in counts]

    def _create_encoder(self, pretrained: bool) -> Encoder | None:
        if not self.schema.photos:
            return None
        name = self.hparams["encoder"]
        return Encoder(
            name, self.schema.photo_size, find_weights(name, self.hparams["weights"]) if pretrained else None
        )

    def _create_sources(self, encoder: Encoder | None, entries: list[str]) -> list[Source]:
        sizes, perceptron = self.labels.num_classes, self.hparams["perceptron"]
        return [create_source(self.schema.input_of(entry), sizes, encoder, perceptron) for entry in entries]

    def _build(self, encoder: Encoder | None, sources: list[Source]) -> None:
        self.network = FrozenClassifier(encoder, sources, self._log_priors, self.hparams["exact"]).to(self.device)

    def _load_parent(self) -> "FrozenHeads | None":
        if not (source := self.hparams["init_from"]):
            return None
        parent = FrozenHeads.load_from_checkpoint(source)
        check(
            (parent.hparams["encoder"], parent.schema.shapes) == (self.hparams["encoder"], self.schema.shapes),
            f"init_from {source} has the encoder {parent.hparams['encoder']!r}, and inputs of the shapes "
            f"{parent.schema.shapes}. Leave out model.encoder and data.image_size.",
        )
        self.learn_from(parent, f"init_from {source}")
        return parent

    def _examples(self, rows: np.ndarray) -> Examples:
        table, features, present = self.prepared, self._encoded(self.prepared.inputs, rows), {}
        plain = {name: torch.from_numpy(own[rows]) for name, own in table.inputs.items() if name not in features}
        for source in self.network.sources:
            if source.entry in features:
                present[source.entry] = features[source.entry].any(1)
            else:
                features[source.entry], present[source.entry] = plain[source.entry], source.is_present(plain)
        digests = torch.from_numpy(table.digests[rows].astype(np.int64))
        return Examples(features, present, table.learnable_target[rows], digests, torch.from_numpy(rows))

    def _hold_out(self, examples: Examples, unseen: np.ndarray) -> HeldOut:
        is_own = examples.position != REMEMBERED
        rows = examples.position[is_own].numpy()
        relatives = partial(examples.relatives, self.network.sources, device=self.device)
        numbers, like_fresh = choose_folds(self.prepared, rows, relatives, self.seed)
        folds = torch.full_like(examples.position, -1).index_put((is_own,), torch.from_numpy(numbers))
        return HeldOut(folds, torch.from_numpy(like_fresh[numbers >= 0]), torch.from_numpy(unseen[rows[numbers >= 0]]))

    def _load_members(self, parent: "FrozenHeads | None") -> tuple[list[Member], np.ndarray]:
        """The trained networks that may join the heads, and which of the table's rows they have not trained on."""
        trained = [self.load_peer(MultiHead, source, "The member") for source in self.hparams["members"] or []]
        members = [self._adapted(member.network, member, member.augment) for member in trained]
        if members or parent is None:
            return members, self.prepared.split == VAL
        inherited = [member for source in parent.network.sources for member in source.members]
        known = self.provenance.ancestors.recall(self.provenance.own.rows, lambda: self.prepared.split)
        return [self._adapted(own, parent, own.symmetries) for own in inherited], known.side != TRAIN

    def _adapted(self, network: Any, owner: MDCModule, augment: list[str]) -> Member:
        """A copy of a network with our classes. It says nothing for or against one that it does not know."""
        check(len(network.shapes) == 1, f"A member takes {listed(network.shapes)}. Give it one, in model.entries.")
        adapted = Member(network.name, network.shapes, self.labels.num_classes, augment)
        for weight in adapted.heads.parameters():
            weight.zero_()
        transfer(network, owner.labels, adapted, self.labels)
        return adapted.eval().to(self.device)

    def _ask(self, member: Member, rows: np.ndarray) -> Tensor:
        batches = self.prepared.batches(rows, self.batch_size)
        return torch.cat([self.network.ask(member, own.inputs[member.main].to(self.device)).cpu() for own in batches])

    # Scoring the table.

    @property
    def batch_size(self) -> int:
        return _PHOTO_BATCH if self.schema.photos else _ROW_BATCH

    def _encoded(self, inputs: Any, rows: np.ndarray) -> dict[str, Tensor]:
        """By entry, the features of some rows' photos, through the cache."""
        if (encoder := self.network.encoder) is None:
            return {}
        exact = self.hparams["exact"]
        return {own.entry: encode_photos(encoder, inputs[own.entry], rows, exact) for own in self.schema.photos}

    def _described(self, batches: Batches) -> Iterator[tuple[Inputs, list[Tensor]]]:
        encoded, size = self._encoded(batches.inputs, batches.rows), self.batch_size
        for number, batch in enumerate(replace(batches, size=size)):
            known = {entry: own[number * size : (number + 1) * size] for entry, own in encoded.items()}
            inputs = on_device(batch.inputs, self.device)
            yield inputs, self.network.describe(inputs, on_device(known, self.device))

    @torch.no_grad()
    def held_out_evidence(self, batches: Batches) -> Evidence:
        """Of some of a table's rows, from heads that have not learned the validation rows among them."""
        recorded = self._validation.find(batches.val_keys[batches.rows])
        evidence = Evidence.empty(len(recorded), len(self.network.sources), sum(self.labels.num_classes))
        places, parts = [(recorded >= 0).nonzero()[:, 0]], [self._validation.evidence.rows(recorded[recorded >= 0])]
        if len(others := (recorded < 0).nonzero()[:, 0]):
            described = self._described(replace(batches, rows=batches.rows[others.numpy()]))
            parts += [self.network.evidence(*own).to("cpu") for own in described]
            places.append(others)
        for whole, pieces in zip(evidence, zip(*parts, strict=True), strict=True):
            whole[torch.cat(places)] = torch.cat(pieces).to(whole)
        return evidence.to(self.device)

    def predict_all(self, batches: Batches) -> Predictions:
        # With thousands of classes, the evidence on all the rows at once would take gigabytes.
        pieces = math.ceil(len(batches.rows) * sum(self.labels.num_classes) / _VALUES_AT_ONCE)
        each = (replace(batches, rows=rows) for rows in np.array_split(batches.rows, max(1, pieces)))
        return Predictions.cat([self.answer(self.held_out_evidence(own)).cpu() for own in each])

    def predict_held_out(self, batch: Batch) -> Predictions:
        return self.answer(self.held_out_evidence(self.prepared.batches(batch.row.clamp(min=0).cpu().numpy())))

    @torch.no_grad()
    def embed(self, batches: Batches) -> list[Tensor]:
        return [torch.cat([self.network.embed(*own).cpu() for own in self._described(batches)])] * len(self.columns)

    # The trained model.

    def predictor(self) -> Predictor:
        return NetworkPredictor(self, self.network)

    def deployed(self) -> Deployed:
        network = deepcopy(self.network)
        network.exact = True
        return Deployed(self.schema, network, self.rule, self.familiarity).eval()

    def child_settings(self) -> dict[str, Any]:
        return {"encoder": self.hparams["encoder"]}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        layout = {source.entry: _layout(source) for source in self.network.sources}
        checkpoint["frozen"] = {"sources": layout, "memory": vars(self.memory), "validation": vars(self._validation)}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        stored, sizes = checkpoint["frozen"], self.labels.num_classes
        self.memory, self._validation = Memory(**stored["memory"]), ValidationRecord(**stored["validation"])
        with torch.random.fork_rng(devices=[]):
            encoder = self._create_encoder(pretrained=False)
            self._build(encoder, self._create_sources(encoder, list(stored["sources"])))
            for source in self.network.sources:
                layout, shapes = stored["sources"][source.entry], {source.entry: self.schema.shapes[source.entry]}
                source.experts.extend(EXPERTS[name](sizes) for name in layout["experts"])
                source.members.extend(Member(name, shapes, sizes, moves) for name, moves in layout["members"])
        self.network.requires_grad_(False).eval().to(self.device)


def _layout(source: Source) -> dict[str, list[Any]]:
    return {
        "experts": [type(own).__name__ for own in source.experts],
        "members": [[own.name, own.symmetries] for own in source.members],
    }
