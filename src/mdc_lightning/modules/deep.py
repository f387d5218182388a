"""M-Head, M-Emb and the teacher: one backbone, with a head and an imbalance loss per dimension."""

from functools import partial
from typing import Any, ClassVar, Literal, Self

import torch
from pytorch_lightning.callbacks import StochasticWeightAveraging
from pytorch_lightning.cli import LRSchedulerCallable, OptimizerCallable
from pytorch_lightning.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mdc_lightning.data import Batch
from mdc_lightning.data.augment import AUGMENTATIONS, augmented, with_photos_changed
from mdc_lightning.data.batches import Batches, Inputs, on_device
from mdc_lightning.decisions.familiarity import Aspects
from mdc_lightning.errors import check, choices
from mdc_lightning.inputs import photo
from mdc_lightning.labels import LabelSpace
from mdc_lightning.losses import Imbalance, ImbalanceLoss, prior_shift
from mdc_lightning.modules.base import MDCModule
from mdc_lightning.modules.optimizers import OptimizerName, create_optimizer, one_cycle, scale_rate
from mdc_lightning.modules.predictor import NetworkPredictor
from mdc_lightning.networks.backbones import create_backbone, normalisation
from mdc_lightning.networks.classifier import Classifier, Outputs, backbone_shape
from mdc_lightning.networks.cpu_training import adapt_to_cpu_training
from mdc_lightning.networks.deployed import Deployed
from mdc_lightning.networks.encoder import find_weights
from mdc_lightning.networks.folding import folded
from mdc_lightning.networks.hub import is_published, loads_weights, note_small_photos, read_published
from mdc_lightning.networks.own import lend
from mdc_lightning.networks.transfer import transfer
from mdc_lightning.schema import Spec


class MultiHead(MDCModule):
    """M-Head: shared features, and a linear head per dimension. The defaults are the ``paper`` recipe's.

    Args:
        backbone: Any timm model, or ``small``, for photos; ``mlp`` for feature rows. By default ``resnet18`` or
            ``mlp``, whichever the data needs. It may end in a view of the photo, as in ``small@64``. timm's
            ``hf-hub:`` and ``local-dir:`` names work too, as does any ``nn.Module`` that gives features.
        pretrained: Start from timm's weights. By default it does if the backbone's name has a tag or is an address.
        init_from: Start from this checkpoint's weights, matching dimensions and classes by name.
        imbalance: The loss: one for all dimensions, or a mapping by dimension in which the others get ``none``.
        strength: Of that loss, such as CDT's γ: one number, a list, or a mapping by dimension. None takes the
            usual value. ``auto``, for ``logit_adjustment``, adjusts to the validation rows' mix of classes.
        optimizer: ``muon`` serves the hidden matrices, and AdamW at a fifth of the rate the rest. It may also be
            anything that makes an optimiser from the parameters, which then has its own rate and decay.
        lr: The peak of the one-cycle schedule.
        weight_decay: Of the optimiser.
        dropout: Near the backbone's end.
        compile: Run the network through ``torch.compile``.
        weights: With ``pretrained``, a folder that holds the backbone's ``model.safetensors``, in place of a download.
        augment: Changes to make to training photos at random: ``mirror``, ``upside_down``, ``quarter_turn``, ``crop``.
        lr_scheduler: Makes a scheduler from the optimiser, in place of the one-cycle one. It steps once an epoch.
        entries: The entries of a batch that the network takes, such as ``[image]`` or ``[features]``. By default, all.
        freeze_backbone: Train only what comes after the backbone, whose BatchNorm statistics stay as they are too.
        backbone_lr_scale: The backbone's learning rate, as a share of that of the rest.
    """

    structure: ClassVar[tuple[str, ...]] = ("backbone", "imbalance")
    mixed_precision: ClassVar = True
    projects: ClassVar[bool] = False

    def __init__(
        self,
        spec: Spec,
        backbone: str | nn.Module | None = None,
        pretrained: bool | None = None,
        init_from: str | None = None,
        imbalance: Imbalance | dict[str, Imbalance] = "none",
        strength: float | list[float] | dict[str, float] | Literal["auto"] | None = None,
        optimizer: OptimizerName | OptimizerCallable = "sgd",
        lr: float = 0.05,
        weight_decay: float = 5e-4,
        dropout: float = 0.0,
        compile: bool = False,
        weights: str | None = None,
        augment: list[str] | None = None,
        lr_scheduler: LRSchedulerCallable | None = None,
        entries: list[str] | None = None,
        freeze_backbone: bool | None = None,
        backbone_lr_scale: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        shapes = self.schema.shapes_for_network(entries)
        check(lr > 0 and weight_decay >= 0, "lr must be over 0, and weight_decay at least 0.")
        check(0 <= dropout < 1, f"dropout is {dropout}; it must be at least 0 and under 1.")
        self._optimizer, self._lr_scheduler = optimizer, lr_scheduler
        for name in ("optimizer", "lr_scheduler"):
            if callable(self.hparams.get(name)):  # A checkpoint holds no code.
                del self.hparams[name]
        self.augment = augment or []
        for name in self.augment:
            check(name in AUGMENTATIONS, f"There is no augmentation {name!r}. {choices(name, AUGMENTATIONS)}")
            check(photo.NAME in self.schema.shapes, "model.augment is for photos, and this table has none.")
        check(backbone_lr_scale is None or backbone_lr_scale > 0, "backbone_lr_scale must be over 0.")
        instance = backbone if isinstance(backbone, nn.Module) else None
        self._pretrained = loads_weights({"backbone": backbone, "pretrained": pretrained}) and instance is None
        self._address = str(backbone) if is_published(backbone) else None
        if instance is not None:
            self.backbone_name = lend(instance)
        elif self._address:
            self.backbone_name = read_published(self._address).name
        else:
            self.backbone_name = str(backbone or self.schema.input_of(next(iter(shapes))).backbone)
        self.hparams["backbone"] = self.backbone_name
        kinds = self._per_dimension("imbalance", imbalance, "none")
        if strength == "auto":
            check(set(kinds) == {"logit_adjustment"}, "strength 'auto' needs imbalance 'logit_adjustment'.")
            strength = list(map(prior_shift, self.schema.labels.counts, self.schema.val_counts))
        strengths = self._per_dimension("strength", strength, None)
        self.criteria = nn.ModuleList(map(ImbalanceLoss, self.labels.counts, kinds, strengths))
        cosine = [kind == "ldam" for kind in kinds]
        self.network = Classifier(
            self.backbone_name, shapes, self.labels.num_classes, self.projects, cosine, dropout, instance
        )
        if freeze_backbone:
            self.backbone.requires_grad_(False)
        self._steps = 1.0

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.hparams.get("freeze_backbone"):
            self.backbone.eval()
        return self

    @property
    def backbone(self) -> nn.Module:
        """Where Lightning's ``BackboneFinetuning`` looks for it."""
        return self.network.backbone

    def _per_dimension(self, name: str, value: Any, default: Any) -> list[Any]:
        labels = self.schema.labels
        if isinstance(value, dict):
            by_position = {labels.position(dimension): own for dimension, own in value.items()}
            return [by_position.get(j, default) for j in self.columns]
        if isinstance(value, list):
            check(
                len(value) == len(labels.names),
                f"{name} has {len(value)} values for the dimensions {labels.names}.",
            )
            return [value[j] for j in self.columns]
        return [value] * len(self.columns)

    def initialise(self) -> None:
        if source := self.hparams["init_from"]:
            parent = MultiHead.load_from_checkpoint(source)
            check(
                parent.backbone_name == self.backbone_name,
                f"init_from {source} has the backbone {parent.backbone_name!r}. Set model.backbone to the same.",
            )
            check(
                parent.schema.features == self.schema.features,
                f"init_from {source} scales its features differently. Set data.init_from to it too.",
            )
            self.learn_from(parent, f"init_from {source}")
            transfer(parent.network, parent.labels, self.network, self.labels)
        elif self._pretrained:
            self._load_pretrained()

    def _load_pretrained(self) -> None:
        shape = backbone_shape(self.network.main, self.network.shapes[self.network.main])
        if self._address:
            stock = create_backbone(self.backbone_name, shape, address=self._address)
            if self.network.photo_entries:
                self.network.normalise.load_state_dict(normalisation(self.backbone_name, stock, shape).state_dict())
        else:
            folder = self.hparams.get("weights")
            weights = find_weights(self.backbone_name, folder) if folder else True
            stock = create_backbone(self.backbone_name, shape, pretrained=weights)
        self.backbone.load_state_dict(stock.state_dict())
        note_small_photos(self._address or self.backbone_name, shape[0])

    def forward(self, inputs: Inputs) -> list[Tensor]:
        return self.network(inputs).logits

    def aspects(self, inputs: Inputs) -> Aspects:
        return self.network.examine(inputs).aspects

    def setup(self, stage: str) -> None:
        super().setup(stage)
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        averages = stage == "fit" and any(isinstance(own, StochasticWeightAveraging) for own in callbacks)
        has_statistics = any(isinstance(layer, _BatchNorm) for layer in self.modules())
        check(
            not (averages and has_statistics and self.trainer.precision == "16-mixed"),
            "In 16-mixed, StochasticWeightAveraging fails after the last epoch of a network with BatchNorm. "
            "Use EMAWeightAveraging, or another precision.",
        )

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.device.type == "cpu" and not self.network.is_own:
            adapt_to_cpu_training(self.network)

    def augmented(self, batch: Batch) -> Batch:
        """A training batch as the network gets it."""
        if not self.augment:
            return batch
        return with_photos_changed(batch, partial(augmented, names=self.augment))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        batch = self.augmented(batch)
        return self.terms(self.network(batch.inputs), batch)

    def terms(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        """The loss terms, given the network's outputs for a batch."""
        progress = self.global_step / self._steps
        each = [
            criterion(logits, batch.target[:, j], progress)
            for criterion, logits, j in zip(self.criteria, outputs.logits, self.columns, strict=True)
        ]
        return {"classification": torch.stack(each).sum()}

    @property
    def may_fuse(self) -> bool:
        """Lightning does not clip for a fused optimiser, and fused SGD fails if float16 skips its first step."""
        return not self.trainer.gradient_clip_val and self.trainer.precision != "16-mixed"

    def make_optimizer(self) -> torch.optim.Optimizer:
        """The optimiser, unless the user brings one."""
        settings = self.hparams
        return create_optimizer(
            settings["optimizer"], self.network, settings["lr"], settings["weight_decay"], self.may_fuse
        )

    def optimisation(self) -> OptimizerLRSchedulerConfig:
        if self.hparams["compile"]:
            torch.compiler.reset()  # Else earlier stages' networks use up the limit on compiling one function.
            self.network.compile()  # In place, so that the state dict keeps its keys.
        self._steps = max(1, self.trainer.estimated_stepping_batches)
        if callable(self._optimizer):
            optimizer = self._optimizer([weight for weight in self.parameters() if weight.requires_grad])
        else:
            optimizer = self.make_optimizer()
        if scale := self.hparams.get("backbone_lr_scale"):
            scale_rate(optimizer, self.backbone.parameters(), scale)
        if self._lr_scheduler is None:
            return one_cycle(optimizer, self._steps)
        scheduler = self._lr_scheduler(optimizer)
        watched = getattr(scheduler, "monitor", "train/loss")  # Only a scheduler that waits for a plateau looks.
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": watched}}

    def predictor(self) -> NetworkPredictor:
        return NetworkPredictor(self, folded(self.network, keep_embeddings=True))

    def deployed(self) -> Deployed:
        return Deployed(self.schema, folded(self.network, keep_embeddings=True), self.rule, self.familiarity).eval()

    def child_settings(self) -> dict[str, Any]:
        given = {name: value for name in ("augment", "entries") if (value := self.hparams.get(name))}
        return {"backbone": self.backbone_name, "pretrained": False} | given

    @torch.no_grad()
    def embed(self, batches: Batches) -> list[Tensor]:
        parts = [self.network(on_device(batch.inputs, self.device)).embeddings for batch in batches]
        return [torch.cat(dimension).cpu() for dimension in zip(*parts, strict=True)]


class MultiEmbedding(MultiHead):
    """M-Emb: M-Head with a square projection, and so an embedding space, for each dimension."""

    projects: ClassVar = True


class DimensionTeacher(MultiHead):
    """A whole network for one dimension: the first step of IMAM.

    Args:
        dimension: The label column's name, or its position from 0.
        imbalance: As for :class:`MultiHead`, but CDT by default.
    """

    structure: ClassVar = (*MultiHead.structure, "dimension")

    def __init__(
        self,
        spec: Spec,
        dimension: str | int,
        imbalance: Imbalance | dict[str, Imbalance] = "cdt",
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, imbalance=imbalance, **kwargs)

    def choose_dimensions(self, labels: LabelSpace) -> list[int]:
        wanted = self.hparams["dimension"]
        by_position = str(wanted) not in labels.names and str(wanted).isdigit() and int(wanted) < len(labels.names)
        return [int(wanted) if by_position else labels.position(str(wanted))]
