"""The default for photos: a pretrained encoder that never trains, with heads that are fitted in seconds."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdc_lightning.data import Batch
from mdc_lightning.data.batches import Batches, Inputs
from mdc_lightning.data.encoded import encode_photos
from mdc_lightning.data.series import second_shots, with_series
from mdc_lightning.data.splits import Splitter
from mdc_lightning.decisions.blending import blend_models
from mdc_lightning.errors import check, note
from mdc_lightning.inputs import photo
from mdc_lightning.inputs.cache import digests_of
from mdc_lightning.metrics import Predictions
from mdc_lightning.modules.base import MDCModule
from mdc_lightning.modules.deep import MultiHead
from mdc_lightning.modules.predictor import DeepPredictor
from mdc_lightning.networks.deployed import Deployed
from mdc_lightning.networks.encoder import DINOV2, Encoder, find_weights
from mdc_lightning.networks.frozen import FrozenClassifier, Member
from mdc_lightning.networks.kernel import anchor_count, fit_heads
from mdc_lightning.networks.transfer import transfer
from mdc_lightning.schema import Provenance, Spec
from mdc_lightning.tables.sides import TRAIN, VAL

_FOLDS = 5
# Validation rows guide the fit alone from this many; from fewer if the table names them on purpose.
_ENOUGH_DRAWN, _ENOUGH_GIVEN = 500, 100
_SCORE_TO_LOGIT = 8.0
_BATCH = 32


class _Rows(NamedTuple):
    """Encoded photos: their features, their targets, and the digests of their pixels as int64."""

    features: Tensor
    target: Tensor
    digests: Tensor


class FrozenHeads(MDCModule):
    """Kernel ridge heads on the cached features of a frozen encoder.

    The heads are cross-validated, and then fitted on the training and validation rows together. The decision rule is
    fitted on held-out predictions, and those are also what a validation row is scored by.

    Args:
        encoder: Any timm model with pretrained weights.
        weights: A folder that holds its ``model.safetensors``. By default they come from the Hugging Face Hub.
        members: The checkpoints of deep models that were trained on the same rows. Each becomes a part of this model
            if the validation rows show that it helps.
        init_from: A parent model of this class. It gives its encoder and its members, and the rows that it remembers
            join the new ones.
        exact: Encode in float32 even where the device has bfloat16, which is over twice as fast.
    """

    structure: ClassVar = ("encoder",)
    by_gradient: ClassVar = False
    fine_tuning_recipe: ClassVar = "refit"
    network: FrozenClassifier

    def __init__(
        self,
        spec: Spec,
        encoder: str = DINOV2,
        weights: str | None = None,
        members: list[str] | None = None,
        init_from: str | None = None,
        exact: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        check(list(self.schema.shapes) == [photo.NAME], "FrozenHeads takes photos alone. Use --recipe scratch.")
        # What the checkpoint keeps beside the weights: the anchors' labels, and the validation rows' held-out logits.
        self._kept: dict[str, Any] = {}
        self._guide: tuple[list[Tensor], Tensor] | None = None

    @classmethod
    def fetch_weights(cls, settings: dict[str, Any]) -> None:
        if not settings["init_from"]:
            find_weights(settings["encoder"], settings["weights"])

    def setup(self, stage: str) -> None:
        super().setup(stage)
        check(
            stage != "fit" or self.trainer.world_size == 1, "FrozenHeads fits in one process. Set --trainer.devices 1."
        )

    def forward(self, inputs: Inputs) -> list[Tensor]:
        return self.network(inputs).logits

    # Fitting.

    @torch.no_grad()
    def initialise(self) -> None:
        table, parent = self.prepared, self._load_parent()
        encoder = parent.network.encoder if parent else self._load_encoder()
        rows = np.union1d(table.labelled_rows("train"), table.labelled_rows("val"))
        features, digests = self._encode(encoder.to(self.device), table.inputs[photo.NAME], rows)
        target = table.learnable_target[rows]
        fitted = _Rows(features, target, digests)
        if parent:
            fitted = _Rows(*map(torch.cat, zip(fitted, self._remembered(parent), strict=True)))

        members, unseen = self._load_members(parent, rows)
        anchors = torch.randperm(len(fitted.target), generator=torch.Generator().manual_seed(self.seed))
        anchors = anchors[: anchor_count(len(anchors))]
        self.network = self._build(encoder, len(anchors), [])
        self.network.kernel.fit(fitted.features[anchors], encoder.widths)
        folds = torch.full((len(fitted.target),), -1)
        folds[: len(rows)], like_fresh = map(torch.from_numpy, self._folds(rows, features))
        scores = fit_heads(self.network.kernel, fitted.features, fitted.target, folds, list(self.network.heads))

        held = (folds[: len(rows)] >= 0).numpy()
        logits = [_SCORE_TO_LOGIT * own[: len(rows)][held] for own in scores]
        logits = self._blend(logits, members, rows[held], target[held], torch.from_numpy(unseen[held]))
        guide = like_fresh.numpy()[held] & (unseen[held] if self.network.members else True)
        self._guide = [own[guide] for own in logits], table.target[rows[held]][guide]
        is_val = table.split[rows[held]] == VAL
        self._kept = {
            "anchor_target": fitted.target[anchors].short(),
            "anchor_digests": fitted.digests[anchors],
            "all_remembered": len(anchors) == len(folds) and (parent is None or parent._kept["all_remembered"]),
            "val_digests": digests[held][is_val],
            "val_logits": torch.cat(logits, dim=1)[is_val],
        }
        own, *ancestors = self.provenance.generations
        self.provenance = Provenance((replace(own, learned_val=True), *ancestors))

    def fit_decisions(self) -> None:
        assert self._guide is not None
        if len(self._guide[1]):
            self.rule.fit(*self._guide, self.favour)

    def _load_encoder(self) -> Encoder:
        name = self.hparams["encoder"]
        return Encoder(name, self.schema.main.shape[0], find_weights(name, self.hparams["weights"]))

    def _load_parent(self) -> "FrozenHeads | None":
        if not (source := self.hparams["init_from"]):
            return None
        parent = FrozenHeads.load_from_checkpoint(source)
        check(
            (parent.hparams["encoder"], parent.schema.shapes) == (self.hparams["encoder"], self.schema.shapes),
            f"init_from {source} has the encoder {parent.hparams['encoder']!r}, at {parent.schema.main.shape[0]} "
            "pixels. Leave out model.encoder and data.image_size.",
        )
        self.learn_from(parent, f"init_from {source}")
        return parent

    def _remembered(self, parent: "FrozenHeads") -> _Rows:
        """The parent's anchors, in our classes. Where our table has the same photo, its row counts instead."""
        old_target = parent._kept["anchor_target"].long()
        target = torch.full((len(old_target), len(self.labels.names)), -1)
        for j, (name, classes) in enumerate(zip(self.labels.names, self.labels.classes, strict=True)):
            if name in parent.labels.names:
                i = parent.labels.position(name)
                renumbered = [classes.index(own) if own in classes else -1 for own in parent.labels.classes[i]]
                target[:, j] = torch.tensor([*renumbered, -1])[old_target[:, i]]
        # A copy of a row that the parent validated on may be among our validation rows, so those do not come along.
        digests = parent._kept["anchor_digests"]
        ours = torch.from_numpy(self.prepared.digests.astype(np.int64))
        absent = ~torch.isin(digests, ours) & ~torch.isin(digests, parent._kept["val_digests"])
        if absent.any() and not parent._kept["all_remembered"]:
            note(f"The parent model remembers only {len(digests):,} of its rows. To lose none, add them to the table.")
        return _Rows(parent.network.kernel.anchors[absent], target[absent], digests[absent])

    def _load_members(self, parent: "FrozenHeads | None", rows: np.ndarray) -> tuple[list[Member], np.ndarray]:
        """The trained networks that may join the heads, and which of some rows they have not trained on."""
        trained = [self.load_peer(MultiHead, source, "The member") for source in self.hparams["members"] or []]
        members = [self._adapted(member.network, member, member.augment) for member in trained]
        if members or parent is None:
            return members, self.prepared.split[rows] == VAL
        inherited: Any = parent.network.members
        known = self.provenance.ancestors.recall(self.provenance.own.rows, lambda: self.prepared.split)
        return [self._adapted(own, parent, own.symmetries) for own in inherited], known.side[rows] != TRAIN

    def _adapted(self, network: Any, owner: MDCModule, augment: list[str]) -> Member:
        """A copy of a network with our classes. It says nothing for or against one that it does not know."""
        adapted = Member(network.name, self.schema.shapes, self.labels.num_classes, augment)
        for weight in adapted.heads.parameters():
            weight.zero_()
        transfer(network, owner.labels, adapted, self.labels)
        return adapted.eval().to(self.device)

    def _folds(self, rows: np.ndarray, features: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The fold in which each of some rows is held out, or -1; and whether it is then as hard as a fresh row."""
        table, positions = self.prepared, np.arange(len(rows))
        is_val, everywhere = table.split[rows] == VAL, np.ones(len(rows), dtype=bool)
        if VAL in table.given and is_val.sum() >= _ENOUGH_GIVEN:
            return np.where(is_val, 0, -1), everywhere
        if is_val.sum() >= _ENOUGH_DRAWN:
            first, second = second_shots(self.network.kernel, features, positions[is_val])
            like_fresh = ~np.isin(positions, first[~is_val[second]])
            if (is_val & like_fresh).sum() >= _ENOUGH_GIVEN:
                return np.where(is_val, 0, -1), like_fresh
        target = table.target[rows].numpy()
        groups = with_series(table.groups[rows], second_shots(self.network.kernel, features, positions), target)
        return Splitter(target, groups, self.seed).deal(_FOLDS), everywhere

    def _blend(
        self, logits: list[Tensor], members: list[Member], rows: np.ndarray, target: Tensor, unseen: Tensor
    ) -> list[Tensor]:
        """Scale the heads, and take on the members that help. Returns the rows' held-out logits under that blend."""
        priors, models = self.rule.log_prior.cpu().split(self.labels.num_classes), [logits]
        for member in members if unseen.any() else []:
            batches = self.prepared.batches(rows, _BATCH)
            parts = [self.network.ask(member, batch.inputs[photo.NAME].to(self.device)) for batch in batches]
            models.append([torch.cat(own).cpu() for own in zip(*parts, strict=True)])
        kept, weights = blend_models([[own[unseen] for own in model] for model in models], target[unseen], priors)
        if len(kept) == 1:  # Without members, every held-out row can guide.
            kept, weights = blend_models([logits], target, priors)
        self.network.members.extend(members[position - 1] for position in kept[1:])
        for j, (own_weight, *members_weights) in enumerate(weights):
            _scale(self.network.heads[j], _SCORE_TO_LOGIT * own_weight)
            for position, weight in zip(kept[1:], members_weights, strict=True):
                _scale(members[position - 1].heads[j], weight)
        return [torch.stack([models[m][j] for m in kept], dim=2) @ torch.tensor(w) for j, w in enumerate(weights)]

    def _build(self, encoder: Encoder, anchors: int, members: list[Member]) -> FrozenClassifier:
        network = FrozenClassifier(encoder, self.schema.shapes, self.labels.num_classes, anchors, members)
        network.exact = self.hparams["exact"]
        return network.requires_grad_(False).eval().to(self.device)

    def _encode(self, encoder: Encoder, photos: Any, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return encode_photos(encoder, photos, rows, self.hparams["exact"])

    # Scoring the table.

    @torch.no_grad()
    def predict_all(self, batches: Batches) -> Predictions:
        features, _ = self._encode(self.network.encoder, batches.inputs[photo.NAME], batches.rows)
        parts = []
        for batch, own in zip(replace(batches, size=_BATCH), features.split(_BATCH), strict=True):
            logits = self._held_out(batch.inputs[photo.NAME].to(self.device), own.to(self.device))
            parts.append(self.rule(logits).cpu())
        return Predictions.cat(parts)

    def predict_held_out(self, batch: Batch) -> Predictions:
        return self.rule(self._held_out(batch.inputs[photo.NAME]))

    def _held_out(self, photos: Tensor, features: Tensor | None = None) -> list[Tensor]:
        """The final heads know the validation rows, so those get the logits of the heads that did not."""
        digests = torch.from_numpy(digests_of(photos.cpu().contiguous().numpy()).astype(np.int64))
        is_same = digests[:, None] == self._kept["val_digests"]
        logits = torch.empty(len(photos), sum(self.labels.num_classes), device=self.device)
        rows, kept = is_same.nonzero().T
        logits[rows] = self._kept["val_logits"][kept].to(logits)
        if (others := ~is_same.any(1)).any():
            outputs = self.network(photos[others], None if features is None else features[others])
            logits[others] = torch.cat(outputs.logits, dim=1).float()
        return list(logits.split(self.labels.num_classes, dim=1))

    # The trained model.

    def predictor(self) -> DeepPredictor:
        return DeepPredictor(self, self.network)

    def deployed(self) -> Deployed:
        network = deepcopy(self.network)
        network.exact = True
        return Deployed(self.schema, network, self.rule).eval()

    def child_settings(self) -> dict[str, Any]:
        return {"encoder": self.hparams["encoder"]}

    @torch.no_grad()
    def embed(self, batches: Batches) -> list[Tensor]:
        features, _ = self._encode(self.network.encoder, batches.inputs[photo.NAME], batches.rows)
        return [self.network.kernel.standardise(features.to(self.device)).cpu()] * len(self.labels.names)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        members = [{"backbone": member.name, "symmetries": member.symmetries} for member in self.network.members]
        checkpoint["frozen"] = self._kept | {"members": members}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._kept = dict(checkpoint["frozen"])
        described, shapes, sizes = self._kept.pop("members"), self.schema.shapes, self.labels.num_classes
        with torch.random.fork_rng(devices=[]):
            members = [Member(own["backbone"], shapes, sizes, own["symmetries"]) for own in described]
            encoder = Encoder(self.hparams["encoder"], self.schema.main.shape[0])
            self.network = self._build(encoder, len(self._kept["anchor_digests"]), members)


def _scale(head: torch.nn.Module, factor: float) -> None:
    for weight in head.parameters():
        weight.mul_(factor)
