"""A researcher's own transform, optimiser and scheduler, from Python and from YAML."""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import TINY, fit
from torch.testing import assert_close
from torchvision.transforms import v2

from mdc_lightning import InputError, load
from mdc_lightning.checkpoints import read_checkpoint, write_checkpoint
from mdc_lightning.data import FeatureTableDataModule, ImageTableDataModule
from mdc_lightning.modules import MultiHead
from mdc_lightning.recipes.hardware import first_device, one_process

CONFIG = """
data:
  class_path: ImageTableDataModule
  init_args:
    table: {table}
    image_size: 8
    transform:
      - class_path: torchvision.transforms.v2.RandomInvert
        init_args: {{p: 0.3}}
model:
  class_path: MultiHead
  init_args: {{backbone: small}}
trainer: {{max_epochs: 2, precision: 32}}
"""
PARTS = """
optimizer: {class_path: torch.optim.RMSprop, init_args: {lr: 0.001}}
lr_scheduler: {class_path: torch.optim.lr_scheduler.StepLR, init_args: {step_size: 1, gamma: 0.5}}
"""


def test_a_transform_gets_each_training_photo_by_itself_and_no_other(photos):
    seen = []
    data = ImageTableDataModule(photos, image_size=8, transform=lambda photo: seen.append(photo.shape) or photo)
    fit(MultiHead, data, 2, backbone="small")
    assert seen == [(3, 8, 8)] * 2 * len(data.rows("train"))


def test_a_transform_that_normalises_is_refused(photos):
    with pytest.raises(InputError, match="Leave out ToDtype"):
        fit(
            MultiHead, ImageTableDataModule(photos, image_size=8, transform=v2.ToDtype(torch.float32)), backbone="small"
        )


def test_yaml_gives_the_fit_that_python_gives_and_its_checkpoint_holds_no_code(photos, mdc):
    Path("fit.yaml").write_text(CONFIG.format(table=photos) + PARTS)
    mdc("fit", "--config=fit.yaml", "--out=a")
    mdc("fit", "--config=a/config.yaml", "--out=b")
    (group,) = read_checkpoint("a/last.ckpt")["optimizer_states"][0]["param_groups"]
    assert group["lr"] == 0.001 / 4 and "alpha" in group
    data = ImageTableDataModule(photos, image_size=8, transform=v2.RandomInvert(0.3))
    scheduler = partial(torch.optim.lr_scheduler.StepLR, step_size=1, gamma=0.5)
    optimizer = partial(torch.optim.RMSprop, lr=0.001)
    fit(MultiHead, data, 2, "python.ckpt", backbone="small", optimizer=optimizer, lr_scheduler=scheduler)
    for other in ("b", "python.ckpt"):
        assert_close(load("a").module.state_dict(), load(other).module.state_dict(), atol=0, rtol=0)


def test_a_recipe_takes_them_too_and_resumes(photos, mdc):
    words = ["run", photos, "--out=run", "--trainer.max_epochs=2", "--trainer.max_time={microseconds: 1}", *TINY]
    words += ["--model.optimizer={class_path: torch.optim.RMSprop, init_args: {lr: 0.001}}"]
    words += ["--data.transform={class_path: torchvision.transforms.v2.RandomInvert}"]
    mdc(*words, status=2)
    assert "alpha" in read_checkpoint("run/m-head/last.ckpt")["optimizer_states"][0]["param_groups"][0]
    mdc(*words)
    assert len(load("run").classify(photos)) == 121


def test_a_module_of_ones_own_is_imported_only_when_a_command_names_it(features, mdc, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("mine.py").write_text("from mdc_lightning.modules import MultiHead\n\nclass Mine(MultiHead): ...")
    checkpoint = MultiHead(FeatureTableDataModule(features, labels=["big"]).spec).checkpoint()
    checkpoint["mdc"]["class"] = "mine.Mine"
    write_checkpoint(checkpoint, "m.ckpt")
    assert "--import" in mdc("classify", "m.ckpt", features, status=2) and "mine" not in sys.modules
    assert "PYTHONPATH" in mdc("classify", "m.ckpt", features, "--import", "misspelt", status=2)
    assert len(mdc("classify", "m.ckpt", features, "--import", "mine").splitlines()) == 301


@pytest.mark.parametrize(("devices", "one", "device"), [([1, 3], [1], 1), ("2,3", [2], 2), (4, 1, 0), ("auto", 1, 0)])
def test_a_stage_of_one_process_stays_on_the_chosen_devices(devices, one, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert (one_process({"devices": devices})["devices"], first_device({"devices": devices})) == (one, f"cuda:{device}")
