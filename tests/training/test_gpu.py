"""`make test-gpu`. With `MDC_TEST_DEVICE=cpu`, all that does not need a card is rehearsed without one."""

import os

import pytest
import torch
from helpers import TINY, h_acc, read
from pytorch_lightning import Callback

from mdc_lightning import load, run
from mdc_lightning.training.cli import MDCCLI
from mdc_lightning.workflows.compare import compare

DEVICE = os.environ.get("MDC_TEST_DEVICE", "cuda")
needs_a_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
pytestmark = [pytest.mark.gpu, *([] if DEVICE == "cpu" else [needs_a_card])]

SMALL = dict(word.removeprefix("--").split("=") for word in TINY)
MODES = {
    "float32": {"trainer.precision": "32-true", "trainer.deterministic": True},
    "bfloat16": {"trainer.precision": "bf16-mixed"},
    "float16": {"trainer.precision": "16-mixed", "trainer.gradient_clip_val": 1.0},
    "compiled": {"model.compile": True},
}


@pytest.fixture(params=MODES)
def mode(request, float16_on_cpu):
    yield MODES[request.param] | {"trainer.accelerator": DEVICE}
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("recipe", ["fast", "scratch", "best", "compact", "paper", "mcc"])
def test_each_recipe_learns_photos_and_its_model_answers_alike_on_a_cpu(recipe, mode, photos, tiny, best, compact):
    if "model.compile" in mode and recipe not in ("compact", "paper"):
        pytest.skip("these two have every kind of network and loss, and compiling is most of the time")
    fast = tiny | {"stages.m-head.min_val_rows": 1, "data.batch_size": 16}
    settings = {"fast": fast, "best": best, "compact": compact, "mcc": tiny}.get(
        recipe, SMALL | {"data.image_size": 48}
    )
    assert run(photos, "run", recipe, settings=settings | mode | {"trainer.max_epochs": 10})["test"]["h_acc"] > 0.8
    on_cpu, on_device = (load("run", device).classify(photos)["colour"] for device in ("cpu", DEVICE))
    assert (on_cpu == on_device).mean() > 0.97


def test_every_module_learns_a_table(mode, features):
    if "model.compile" in mode:
        pytest.skip("the networks on photos are the compiled ones")
    labels, settings = ["big", "kind"], mode | {"trainer.max_epochs": 15, "data.batch_size": 32}
    table = compare(features, "study", seeds=[0], labels=labels, modalities=[2, 2], settings=settings)
    assert len(table) == 14 and table["h_acc_mean"].min() > 0.65
    run(features, "run", labels=labels, settings=settings | {"stages.m-head.min_val_rows": 1})
    assert h_acc(load("run", DEVICE), read(features)[["x1", "x2", "x3", "shop", *labels]]) > 0.95


class NoWaiting(Callback):
    """From the second epoch on, any step that waits for the device raises."""

    def on_train_batch_start(self, trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if trainer.current_epoch else "default")

    def on_train_batch_end(self, *_):
        torch.cuda.set_sync_debug_mode("default")


@needs_a_card
@pytest.mark.parametrize("flags", [[], ["--model.optimizer=muon"], ["--model.compile=true"]], ids=str)
def test_steps_run_in_mixed_precision_on_resident_data_without_waiting(flags, photos):
    words = ["--model=MultiHead", "--data=ImageTableDataModule", f"--data.table={photos}", "--out=fit", *TINY]
    cli = MDCCLI([*words, "--trainer.max_epochs=3", *flags], run=False)
    cli.trainer.callbacks.append(NoWaiting())
    cli.fit()
    assert cli.trainer.precision.endswith("mixed") and cli.datamodule.train_dataloader().inputs["image"].is_cuda
    assert len(load("fit").classify(photos)) == 121
