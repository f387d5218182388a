"""The classical estimators behind the same commands and checkpoints as the deep methods."""

from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from mdc_lightning.data.batches import Inputs, on_device
from mdc_lightning.errors import InputError, check
from mdc_lightning.inputs.base import FEATURES
from mdc_lightning.modules.base import MDCModule
from mdc_lightning.modules.deep import MultiHead
from mdc_lightning.networks.classifier import Classifier
from mdc_lightning.schema import Spec

_FLOOR = 1e-3


class ClassicalBaseline(MDCModule):
    """BR, ECC, KRAM or LEFA, on a feature table or on the frozen features of an M-Head checkpoint.

    Args:
        method: The multi-dimensional estimator.
        base: Its base classifier.
        options: The estimator's settings, such as ``{n_chains: 5}``.
        base_options: The base classifier's, such as ``{C: 10}``.
        features_from: A trained network's checkpoint. Its backbone is copied into this model's checkpoint.
    """

    structure: ClassVar = ("method", "base", "options", "base_options")
    by_gradient: ClassVar = False

    def __init__(
        self,
        spec: Spec,
        method: Literal["br", "ecc", "kram", "lefa"] = "br",
        base: Literal["logistic", "svm", "forest"] = "logistic",
        options: dict[str, int | float] | None = None,
        base_options: dict[str, bool | int | float | str | None] | None = None,
        features_from: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        check(
            features_from or list(self.schema.shapes) == [FEATURES],
            "A classical method cannot take photos. Set model.features_from to a trained MultiHead's checkpoint.",
        )
        self.estimator: Any = None
        self._extractor: tuple[str, Classifier] | None = None

    def setup(self, stage: str) -> None:
        super().setup(stage)
        check(self.trainer.world_size == 1, "Classical methods use one process. Set --trainer.devices 1.")

    def initialise(self) -> None:
        # scikit-learn is imported here and on loading: the deep methods need not wait for it.
        from mdc_lightning.classical import KRAM, LEFA, BinaryRelevance, EnsembleChains
        from mdc_lightning.classical.bases import create_base

        settings, seed = self.hparams, self.seed
        if source := settings["features_from"]:
            trained = self.load_peer(MultiHead, source, "features_from")
            self._hold(trained.backbone_name, trained.network.state_dict())
        estimators = {
            "br": BinaryRelevance(),
            "ecc": EnsembleChains(random_state=seed),
            "kram": KRAM(),
            "lefa": LEFA(random_state=seed),
        }
        rows = self.prepared.rows("train")
        features = np.concatenate([self._features(batch.inputs) for batch in self.prepared.batches(rows)])
        try:
            base = create_base(
                settings["base"], settings["base_options"] or {}, seed, len(rows), sum(self.labels.num_classes)
            )
            self.estimator = estimators[settings["method"]].set_params(estimator=base, **settings["options"] or {})
            self.estimator.fit(features, self.prepared.target[rows].numpy())
        except ValueError as error:
            raise InputError(f"Cannot fit {settings['method']} on {settings['base']}: {error}") from error

    def _hold(self, backbone: str, state: dict[str, Tensor]) -> None:
        network = Classifier(backbone, self.schema.shapes, [])
        network.load_state_dict({k: v for k, v in state.items() if k.startswith(("backbone.", "normalise.", "sides."))})
        self._extractor = backbone, network.eval()

    @torch.no_grad()
    def _features(self, inputs: Inputs) -> np.ndarray:
        if self._extractor is None:
            return inputs[FEATURES].float().cpu().numpy()
        return self._extractor[1].to(self.device).features(on_device(inputs, self.device)).float().cpu().numpy()

    def forward(self, inputs: Inputs) -> list[Tensor]:
        logits = []
        probabilities = self.estimator.predict_proba(self._features(inputs))
        for size, classes, known in zip(self.labels.num_classes, self.estimator.classes_, probabilities, strict=True):
            full = np.zeros((len(known), size), dtype=np.float32)
            full[:, classes] = known
            logits.append(torch.from_numpy(full + _FLOOR / size).log().to(self.device))
        return logits

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        from mdc_lightning.classical.storage import dump_estimator

        super().on_save_checkpoint(checkpoint)
        data, version = dump_estimator(self.estimator)
        stored = {"estimator": torch.frombuffer(bytearray(data), dtype=torch.uint8), "scikit_learn": version}
        if self._extractor:
            stored |= {"backbone": self._extractor[0], "weights": self._extractor[1].state_dict()}
        checkpoint["classical"] = stored

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        from mdc_lightning.classical.storage import load_estimator

        super().on_load_checkpoint(checkpoint)
        stored = checkpoint["classical"]
        self.estimator = load_estimator(stored["estimator"].numpy().tobytes(), stored["scikit_learn"])
        if "backbone" in stored:
            self._hold(stored["backbone"], stored["weights"])
