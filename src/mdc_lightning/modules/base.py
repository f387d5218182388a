"""What every method shares: steps, metrics, the decision rule and the checkpoint."""

from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import pandas as pd
import torch
import torch.distributed as dist
from pytorch_lightning import LightningModule, __version__
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from mdc_lightning.checkpoints import local_checkpoint, plain, read_checkpoint
from mdc_lightning.data import Batch, TableDataModule
from mdc_lightning.data.batches import FILLER, Batches, Inputs, on_device
from mdc_lightning.data.prepared import PreparedTable
from mdc_lightning.decisions import DecisionRule, Favour
from mdc_lightning.decisions.familiarity import Aspect, Aspects, Familiarity
from mdc_lightning.errors import InputError, check
from mdc_lightning.inference.model import Model
from mdc_lightning.inputs.base import FEATURES
from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import Predictions, summarise
from mdc_lightning.migrations import FORMAT, migrate_checkpoint
from mdc_lightning.modules.callbacks import ResumeCheckpoint, is_last_epoch
from mdc_lightning.modules.classes import public_path, stored_class
from mdc_lightning.modules.familiar import learn_from_table
from mdc_lightning.modules.peers import check_same_data, joined_provenance
from mdc_lightning.modules.predictor import Predictor
from mdc_lightning.networks.deployed import Deployed
from mdc_lightning.schema import Spec, pack_spec, unpack_spec

Peer = TypeVar("Peer", bound="MDCModule")


class MDCModule(LightningModule):
    """A method is a network and a loss: a subclass gives ``forward``, ``losses`` and ``optimisation``.

    ``forward`` takes a batch's inputs by name, and returns a list
    with one ``(rows, classes)`` tensor of logits per dimension.

    Args:
        spec: The DataModule's ``spec``: its schema and provenance, as built-in types. The command line links it.
        favour: What the bias toward rare classes, chosen on validation rows after training, should serve:
            ``rare`` classes, plain ``accuracy``, or both, ``balanced``. ``none`` leaves the logits as they are.

    Attributes:
        structure: The settings that trained weights depend on, which a checkpoint therefore fixes.
        by_gradient: False for a method that ``initialise`` fits whole, in one process.
        mixed_precision: Whether the command line trains it so on a GPU.
        learns_from_unlabelled: Whether its epochs include the training rows that have no label.
        fine_tuning_recipe: The default recipe for a model that starts from this one.
        schema: What it takes from a row, and all the data's dimensions.
        provenance: The rows that it has seen.
        labels: The dimensions that it answers.
        columns: Their positions among the schema's.
        familiarity: Tells which rows are unlike the training rows, once a fit has ended.
        prepared: From ``setup`` on, the Trainer's table as this model gets it.
        seed: Of its fit: torch's own when that began, so ``seed_everything`` and ``torch.manual_seed`` both set it.
        evaluated: After a validation, test or prediction loop: its rows, and their predictions, from all
            processes and in the table's order.
    """

    structure: ClassVar[tuple[str, ...]] = ()
    by_gradient: ClassVar[bool] = True
    mixed_precision: ClassVar[bool] = False
    learns_from_unlabelled: ClassVar[bool] = False
    fine_tuning_recipe: ClassVar[str] = "finetune"
    prepared: PreparedTable

    def __init__(self, spec: Spec, favour: Favour = "none") -> None:
        super().__init__()
        self.save_hyperparameters(ignore="backbone", logger=False)  # A module that has one stores its name.
        self.schema, self.provenance = unpack_spec(spec)
        self.favour = favour
        self.columns = self.choose_dimensions(self.schema.labels)
        self.labels = self.schema.labels.select(self.columns)
        self.rule = DecisionRule(self.labels, self.schema.hierarchy(self.labels).families)
        self.familiarity = Familiarity()
        self.evaluated: tuple[Tensor, Predictions] | None = None
        self.seed = 0
        self._has_weights = self._decided = False
        self._validated_at: int | None = None
        self._parts: list[tuple[Tensor, Predictions]] = []
        self._terms: list[Tensor] = []
        self._term_names: list[str] = []

    def choose_dimensions(self, labels: LabelSpace) -> list[int]:
        """The positions of the dimensions that this module predicts."""
        return list(range(len(labels.names)))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The named terms whose sum is minimised. ``batch.target`` has all the data's dimensions."""
        raise NotImplementedError

    def optimisation(self) -> OptimizerLRScheduler:
        """The optimiser, in any form that ``configure_optimizers`` may return."""
        raise NotImplementedError

    @classmethod
    def fetch_weights(cls, settings: dict[str, Any]) -> None:
        """Make sure, before any photo is decoded, that the pretrained weights for these settings can be had."""

    def initialise(self) -> None:
        """Set the starting weights. It runs before a fresh fit, and never when a checkpoint is loaded."""

    def predict(self, inputs: Inputs) -> Predictions:
        """Answers and calibrated logits for one batch."""
        return self.rule(self(inputs))

    def predict_held_out(self, batch: Batch) -> Predictions:
        """As :meth:`predict`, for validation rows. A model that ends by learning from them answers as it did before."""
        return self.predict(batch.inputs)

    @torch.no_grad()
    def predict_all(self, batches: Batches) -> Predictions:
        """Predict some of a table's rows for scoring, in this process alone and with no Trainer."""
        self.eval()
        return Predictions.cat(
            [self.predict(on_device(batch.inputs, self.device, self.dtype)).cpu() for batch in batches]
        )

    def fit_decisions(self) -> None:
        """Fit what is chosen on validation rows. It runs on rank 0 at the end of training."""
        if len(rows := self.prepared.rows("val")):
            raw = self.predict_all(self.prepared.batches(rows))
            self.rule.fit(raw.logits, self.prepared.target[rows][:, self.columns], self.favour)

    def aspects(self, inputs: Inputs) -> Aspects:
        """The respects in which a batch's rows may be unfamiliar."""
        return {FEATURES: Aspect.of_vectors(inputs[FEATURES])} if FEATURES in inputs else {}

    @torch.no_grad()
    def learn_familiarity(self) -> Familiarity:
        """What rows are usual. It runs on rank 0 at the end of training."""

        def aspects_of(inputs: Inputs) -> Aspects:
            return self.aspects(on_device(inputs, self.device, self.dtype))

        self.eval()
        return learn_from_table(self.prepared, aspects_of, self.data.knows_rows, self.seed)

    def decide(self) -> None:
        """Make the decision rule and the familiarity those of the present weights."""
        self.rule.reset()
        self.fit_decisions()
        self.familiarity = self.learn_familiarity()
        self._decided = True

    # What a workflow may ask of a trained model.

    def predictor(self) -> Predictor:
        """The backend that labels new rows."""
        return Predictor(self)

    def classify(self, inputs: Any, **options: Any) -> pd.DataFrame:
        """Label new rows with the present weights; see :meth:`~mdc_lightning.inference.model.Model.classify`."""
        was_training = self.training
        try:
            return Model(self.eval().predictor()).classify(inputs, **options)
        finally:
            self.train(was_training)

    def deployed(self) -> Deployed:
        """The whole model as one graph, for export."""
        raise InputError(f"A {type(self).__name__} has no ONNX export. The default recipe's models have one.")

    def child_settings(self) -> dict[str, Any]:
        """The settings that a model must have to be fine-tuned from this one."""
        raise InputError(
            f"A {type(self).__name__} cannot be fine-tuned. Train afresh on the old and new "
            "rows together; the default recipe gives a model that can be fine-tuned later."
        )

    def embed(self, batches: Batches) -> list[Tensor]:
        """Per dimension, ``(rows, width)`` embeddings; none if the method has none."""
        return []

    def predict_at_each_cost(self, batches: Batches) -> list[Predictions]:
        """Predictions at rising costs; none if the method always reads the whole row."""
        return []

    @property
    def full_cost(self) -> float | None:
        """Of reading a whole row, if the method's inputs have costs."""
        return None

    # Lightning's hooks.

    @property
    def data(self) -> TableDataModule:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        check(
            isinstance(data, TableDataModule),
            "Give the Trainer one of mdc_lightning.data's DataModules. For your own Datasets, DataLoaders or "
            "DataModule, that is DatasetDataModule(classes, train, val, test), or (classes, datamodule=yours).",
        )
        return data

    def setup(self, stage: str) -> None:
        check(
            not str(self.trainer.precision).endswith("16-true"),
            f"trainer.precision is {self.trainer.precision}, in which confidences and review thresholds cannot be "
            "kept. Use bf16-mixed or 16-mixed.",
        )
        self.prepared = self.data.prepared_for(self.schema, self.provenance, fitting=stage == "fit")
        if stage == "fit":  # A checkpoint to resume from is loaded after this, and brings its own seed.
            self.seed = self.trainer.strategy.broadcast(torch.initial_seed() % 2**32)
            self._decided = False

    def _set_starting_weights(self) -> None:
        if not self._has_weights:
            self.initialise()
        self._has_weights = True

    def configure_optimizers(self) -> OptimizerLRScheduler:
        # This is after any checkpoint is loaded, and before callbacks such as the Tuner's save or try the weights.
        self._set_starting_weights()
        return self.optimisation() if self.by_gradient else None

    def on_fit_start(self) -> None:
        self._set_starting_weights()
        self.train()

    def on_train_start(self) -> None:
        self.rule.reset()
        self.familiarity, self._decided, self._validated_at = Familiarity(), False, None

    def on_train_epoch_start(self) -> None:
        # Augmentation and dropout then depend on the epoch alone, so a resumed fit equals an unbroken one.
        torch.manual_seed(hash((self.seed, self.current_epoch, self.global_rank)))

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> int | None:
        if self.by_gradient:
            return None
        self.trainer.should_stop = True
        return -1  # Lightning's word for "skip the epoch": `initialise` has done the fitting.

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor | None:
        terms = self.losses(batch)
        stacked = torch.stack(list(terms.values()))
        self._term_names = list(terms)
        self._terms.append(stacked.detach())
        return stacked.sum()

    def on_train_epoch_end(self) -> None:
        if self._terms:
            means = torch.stack(self._terms).mean(0)
            self._terms.clear()
            # Summed over the processes, so that all of them stop together.
            total = self.trainer.strategy.reduce(means.sum())
            check(total.isfinite(), f"The loss became {float(total)} in epoch {self.current_epoch}. Lower model.lr.")
            terms = {f"train/{name}": mean for name, mean in zip(self._term_names, means, strict=True)}
            self.log_dict({"train/loss": means.sum(), **terms}, sync_dist=True)

    def on_train_end(self) -> None:
        # Callbacks have had their turn by now, so these are the final weights, averaged or not.
        if self.trainer.is_global_zero:
            self.decide()
        if self.trainer.world_size > 1:
            for buffer in self.buffers():
                dist.broadcast(buffer, src=0)
            self.familiarity = self.trainer.strategy.broadcast(self.familiarity)
        self._decided = True

    def on_fit_end(self) -> None:
        if not self._decided:  # A fit that is resumed after its last epoch has no end of training.
            self.decide()

    def on_validation_epoch_start(self) -> None:
        if self.trainer.state.fn == "fit":
            self.rule.reset()

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> Predictions:
        return self._collect(batch, self.predict(batch.inputs))

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._collect(batch, self.predict_held_out(batch))

    def _collect(self, batch: Batch, predictions: Predictions) -> Predictions:
        real = batch.row != FILLER
        self._parts.append((batch.row[real].cpu(), predictions.rows(real)))
        return self._parts[-1][1]

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.predict_step(batch)

    def on_validation_epoch_end(self) -> None:
        during_fit = self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
        self._validated_at = self.global_step if during_fit else None
        self._log_metrics("val")

    def on_test_epoch_end(self) -> None:
        self._log_metrics("test")

    def on_predict_epoch_end(self) -> None:
        self._gather()

    def _gather(self) -> tuple[Tensor, Predictions]:
        shares = [self._parts] * self.trainer.world_size
        if len(shares) > 1:
            with torch.inference_mode(False):
                dist.all_gather_object(shares, self._parts)
        self._parts = []
        rows, order = torch.cat([rows for share in shares for rows, _ in share]).sort()
        self.evaluated = rows, Predictions.cat([part for share in shares for _, part in share]).rows(order)
        return self.evaluated

    def _log_metrics(self, split: str) -> None:
        rows, predictions = self._gather()
        figures = summarise(predictions, self.prepared.target[rows][:, self.columns], self.labels)
        figures.pop("values", None)
        for dimension, own in figures.pop("dimensions").items():
            figures |= {f"{dimension}/{name}": value for name, value in own.items()}
        # Every process holds the same figures; their maximum, unlike their mean, keeps every digit.
        logged = {f"{split}/{name}": float(value) for name, value in figures.items()}
        self.log_dict(logged, sync_dist=True, reduce_fx="max")

    def checkpoint(self) -> dict[str, Any]:
        """The finished model: a Lightning checkpoint without the state of its training."""
        checkpoint = {"pytorch-lightning_version": __version__, "state_dict": self.state_dict()}
        self.on_save_checkpoint(checkpoint)
        return checkpoint

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["hyper_parameters"] = plain(dict(self.hparams) | {"spec": pack_spec(self.schema, self.provenance)})
        checkpoint["mdc"] = {"format": FORMAT, "class": public_path(type(self))}
        checkpoint["familiarity"] = self.familiarity.to_dict()
        if "optimizer_states" in checkpoint:
            checkpoint["mdc"]["seed"] = self.seed
            if self._wants_interim_rule():
                checkpoint["state_dict"].update(self._interim_rule().state_dict(prefix="rule."))

    def _wants_interim_rule(self) -> bool:
        """Whether a checkpoint in the middle of a fit may be used as a model, and its weights were just validated."""
        savers = self.trainer.checkpoint_callbacks
        only_to_resume = bool(savers) and all(isinstance(saver, ResumeCheckpoint) for saver in savers)
        is_validated = self._validated_at == self.global_step and not self._decided
        return is_validated and (is_last_epoch(self.trainer) or not only_to_resume)

    def _interim_rule(self) -> DecisionRule:
        assert self.evaluated
        (rows, raw), rule = self.evaluated, deepcopy(self.rule).cpu()
        rule.fit(raw.logits, self.prepared.target[rows][:, self.columns], self.favour)
        return rule

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = migrate_checkpoint(checkpoint)["hyper_parameters"]
        schema, provenance = unpack_spec(stored["spec"])
        kind = checkpoint["mdc"]["class"]
        check(kind == public_path(type(self)), f"The checkpoint holds a {kind}, not a {type(self).__name__}.")
        check(
            schema == self.schema and provenance.own.train_id == self.provenance.own.train_id,
            f"The checkpoint is for other data than this model. Use {type(self).__name__}.load_from_checkpoint.",
        )
        for name in self.structure:
            mine = plain(self.hparams[name])
            check(
                stored[name] == mine,
                f"model.{name} is {mine!r}, but the checkpoint was trained with {stored[name]!r}. Leave it out.",
            )
        self.schema, self.provenance = schema, provenance
        self.seed = checkpoint["mdc"].get("seed", self.seed)
        self.familiarity = Familiarity.from_dict(checkpoint.get("familiarity", {}))
        self._has_weights = True

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: Any = "cpu", **settings: Any
    ) -> Self:
        """Rebuild a model from its checkpoint alone: no data, no network, and no code from the file."""
        checkpoint = read_checkpoint(local_checkpoint(checkpoint_path))
        kind = stored_class(checkpoint, MDCModule)
        if not issubclass(kind, cls):
            raise InputError(f"{checkpoint_path} holds a {kind.__name__}, where a {cls.__name__} is needed.")
        with torch.random.fork_rng(devices=[]):
            module = kind(**checkpoint["hyper_parameters"] | settings)
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"])
        return module.to(map_location).eval()

    # Learning from other models.

    def load_peer(self, kind: type[Peer], source: str, role: str) -> Peer:
        """Open a model of the same data, in order to learn from it. ``role`` is what messages call it."""
        peer = kind.load_from_checkpoint(source)
        check_same_data(self, peer, f"{role} {source}")
        self.learn_from(peer, f"{role} {source}")
        return peer

    def learn_from(self, other: "MDCModule", role: str) -> None:
        """Take on the rows that another model has seen."""
        self.provenance = joined_provenance(self.provenance, other.provenance, role)
