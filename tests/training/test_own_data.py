"""A researcher's own DataFrame, Dataset, DataLoader and backbone."""

import json
import os
import random
from multiprocessing import active_children
from pathlib import Path
from shutil import copytree

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import TINY, accuracy, finish, fit, noisy_table, start, trainer
from own_code import CLASSES, Bars, Net
from pytorch_lightning import Callback, LightningDataModule
from timm.models._hub import save_for_hf
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

from mdc_lightning import InputError, load, run
from mdc_lightning.checkpoints import write_checkpoint
from mdc_lightning.data import DatasetDataModule, FeatureTableDataModule, ImageTableDataModule
from mdc_lightning.modules import ClassicalBaseline, DimensionTeacher, FrozenHeads, FusionStudent, MultiHead
from mdc_lightning.networks import own
from mdc_lightning.workflows.score import score

QUICK = {"optimizer": "adamw", "lr": 0.01}
CONFIG = """
data:
  class_path: DatasetDataModule
  init_args:
    classes: {classes}
    train: {{class_path: own_code.Bars, init_args: {{rows: 96}}}}
    val: {{class_path: own_code.Bars, init_args: {{rows: 37, seed: 1}}}}
    test: {{class_path: own_code.Bars, init_args: {{rows: 301, seed: 2, noise: 200}}}}
    batch_size: 16
model:
  class_path: MultiHead
  init_args: {{backbone: {{class_path: own_code.Net}}, optimizer: adamw, lr: 0.01}}
trainer: {{max_epochs: 6, accelerator: cpu, precision: 32}}
"""
ON_PATH = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])}


class Shaken(Bars):
    """Augmented by each of the three global generators."""

    def __init__(self, rows, **settings):
        super().__init__(rows, form="random", **settings)

    def __getitem__(self, row):
        image, target = super().__getitem__(row)
        return image + np.random.rand() - random.random(), target


def bars(form="pil", **settings):
    sets = (Bars(rows, seed, form) for seed, rows in enumerate((96, 40, 50)))
    return DatasetDataModule(CLASSES, *sets, batch_size=16, **settings)


def test_a_dataframe_gives_the_run_that_its_file_gives(photos, monkeypatch):
    table = noisy_table(120).assign(grade=lambda own: own["grade"].astype(int))
    table.to_csv("t.csv", index=False)
    labels = ["kind", "grade"]
    assert FeatureTableDataModule(table, labels=labels).spec == FeatureTableDataModule("t.csv", labels=labels).spec
    results = run(table, "a", labels=labels)
    assert results == run("t.csv", "b", labels=labels) == run("a/config.yaml", "c")
    assert score(load("a").classify(table), "a")["test"]["h_acc"] == results["test"]["h_acc"]

    frame, out = pd.read_csv(photos, keep_default_na=False), Path("photos").absolute()
    assert ImageTableDataModule(frame, root=photos.parent).spec == ImageTableDataModule(photos).spec
    monkeypatch.chdir(photos.parent)
    settings = dict(word.removeprefix("--").split("=") for word in TINY) | {"trainer.max_epochs": 5}
    assert run(frame, out, settings=settings)["test"]["h_acc"] > 0.8


@pytest.mark.parametrize("form", ["pil", "uint8", "float", "named"])
def test_a_dataset_trains_and_its_module_labels_new_inputs_at_once(form):
    data = bars(form)
    module, new = fit(MultiHead, data, 5, "m.ckpt", backbone="small", **QUICK), Bars(30, 9, form)
    answers = module.classify([sample[0] for sample in new])
    assert accuracy(module, data) > 0.95 and module.rule.curves.any()
    assert (answers["colour"] == np.array(CLASSES["colour"])[new.labels[:, 0]]).mean() > 0.9
    pd.testing.assert_frame_equal(load("m.ckpt").classify([sample[0] for sample in new]), answers)
    only_test = DatasetDataModule(CLASSES, test=new)
    assert accuracy(load("m.ckpt").module, only_test) > 0.9


def test_a_float_model_refuses_files_and_bad_targets_are_named(photos):
    module = MultiHead(bars("float").spec, backbone="small")
    with pytest.raises(InputError, match=r"float tensors of shape \(3, 16, 16\)"):
        module.classify(photos.parent / "images")
    with pytest.raises(InputError, match="has the colour 2"):
        _ = DatasetDataModule(CLASSES | {"colour": ["a", "b"]}, Bars(30)).spec
    with pytest.raises(InputError, match="has 2 labels"):
        _ = DatasetDataModule({"colour": CLASSES["colour"]}, Bars(30)).spec
    with pytest.raises(InputError, match="DatasetDataModule"):
        trainer(max_epochs=1).fit(module, DataLoader(Bars(8, form="float")))


@pytest.mark.parametrize("kind", [MultiHead, ClassicalBaseline, FrozenHeads])
def test_vectors_are_feature_rows_for_every_method(kind):
    values = torch.randn(400, 4)
    target = torch.stack([(values[:, 0] > 0).long(), values[:, 1:].argmax(1)], dim=1)
    sets = [TensorDataset(values[rows], target[rows]) for rows in torch.arange(400).split([250, 50, 100])]
    data = DatasetDataModule({"sign": ["-", "+"], "top": list("abc")}, *sets, batch_size=32)
    assert accuracy(fit(kind, data, 10), data) > 0.85


def test_a_loader_keeps_its_sampler_and_a_datamodule_its_loaders():
    whole, seen = Bars(150, form="float"), []

    class Theirs(LightningDataModule):
        def train_dataloader(self):
            return DataLoader(whole, 20, sampler=SubsetRandomSampler(range(100)))

        def val_dataloader(self):
            return DataLoader(whole, 7, sampler=np.arange(100, 150))

    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            seen.append(len(batch.target))

    data = DatasetDataModule(CLASSES, datamodule=Theirs())
    module = MultiHead(data.spec, backbone=Net(), **QUICK)
    fitted = trainer(max_epochs=2, callbacks=[Watch()])
    fitted.fit(module, data)
    assert seen == [20] * 10 and fitted.callback_metrics["val/rows"] == 50
    assert module.labels.counts[0] == np.bincount(whole.labels[:100, 0]).tolist()


def test_sets_in_different_forms_are_refused():
    with pytest.raises(InputError, match="in the same way"):
        fit(MultiHead, DatasetDataModule(CLASSES, Bars(40), Bars(9, form="float")), backbone="small")


def test_a_stream_trains():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(Bars(100))

    data = DatasetDataModule(CLASSES, Stream(), Stream(), Bars(40, 2), batch_size=16)
    assert accuracy(fit(MultiHead, data, 5, backbone="small", **QUICK), data) > 0.95


def test_a_fit_with_random_transforms_resumes_exactly_with_any_workers_and_they_last_as_long_as_it():
    others, alive = set(active_children()), set()

    class Watch(Callback):
        def on_train_epoch_end(self, trainer, module):
            alive.add(frozenset(worker.pid for worker in set(active_children()) - others))

    def trained(workers, *stops):
        torch.manual_seed(0)
        data = DatasetDataModule(CLASSES, Shaken(64), Bars(20, 1, "float"), batch_size=16, num_workers=workers)
        module, path = MultiHead(data.spec, backbone=Net(), lr_scheduler=torch.optim.lr_scheduler.ConstantLR), None
        for epochs in stops:
            (fitted := trainer(max_epochs=epochs, callbacks=[Watch()])).fit(module, data, ckpt_path=path)
            assert set(active_children()) <= others
            fitted.save_checkpoint(path := "last.ckpt")
        return module.state_dict()

    unbroken = trained(1, 3)
    assert [len(pids) for pids in alive] == [2]  # The same in every epoch: one for training, and one for validation.
    for workers in (0, 2):
        assert_close(trained(workers, 1, 3), unbroken, atol=0, rtol=0)


def test_each_batch_of_each_epoch_gets_random_numbers_of_its_own():
    data, draws = DatasetDataModule(CLASSES, Shaken(64, noise=1), batch_size=16), []

    class Watch(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            draws.extend(batch.inputs["tensor"].amin((1, 2, 3)).tolist())

    trainer(max_epochs=2, callbacks=[Watch()]).fit(MultiHead(data.spec, backbone=Net()), data)
    assert len(set(draws)) == len(draws) == 128


def test_imam_runs_on_a_dataset_with_a_backbone_of_ones_own(monkeypatch, mdc):
    data, backbone = bars("float"), Net()
    before = backbone.layers[0].weight.detach().clone()
    for name in CLASSES:
        fit(DimensionTeacher, data, 6, f"{name}.ckpt", dimension=name, backbone=Net(), **QUICK)
    teachers = [f"{name}.ckpt" for name in CLASSES]
    student = fit(FusionStudent, data, 6, "m.ckpt", teachers=teachers, backbone=backbone, **QUICK)
    assert accuracy(student, data) > 0.9 and not torch.equal(backbone.layers[0].weight, before)

    monkeypatch.setattr(own, "_lent", {})
    with pytest.raises(InputError, match="backbone=MyNet"):
        load("m.ckpt")
    with pytest.raises(InputError, match="layers differ"):
        load("m.ckpt", backbone=Net(stride=1))
    assert accuracy(load("m.ckpt", backbone=Net()).module, data) == accuracy(student, data)
    monkeypatch.setattr(own, "_lent", {})
    mdc("export", "m.ckpt", "--out=m.onnx", "--backbone=own_code.Net")


@pytest.mark.slow
def test_yaml_names_it_all_and_two_processes_score_each_sample_once():
    Path("fit.yaml").write_text(CONFIG.format(classes=json.dumps(CLASSES)))
    words = ["-m", "mdc_lightning"]
    finish(start(*words, "fit", "--config=fit.yaml", "--out=fit", "--trainer.devices=2", env=ON_PATH))
    for devices in (1, 2):
        flags = ["--config=fit.yaml", "--ckpt_path=fit/model.ckpt", f"--trainer.devices={devices}", f"--out={devices}"]
        finish(start(*words, "test", *flags, env=ON_PATH))
    one, two = (pd.read_csv(next(Path(folder).rglob("metrics.csv"))) for folder in "12")
    assert one.equals(two) and one["test/rows"][0] == 301 and 0.6 < one["test/h_acc"][0] < 1


def test_a_recipe_takes_a_backbone_by_class_path(photos, mdc, monkeypatch):
    words = ["run", photos, "--out=run", *TINY, "--model.backbone={class_path: own_code.Net}", "--trainer.max_epochs=8"]
    first = mdc(*words)
    monkeypatch.setattr(own, "_lent", {})
    assert "--backbone" in mdc("classify", "run", photos, status=2)
    assert (
        mdc(*words) == first and len(mdc("classify", "run", photos, "--backbone", "own_code.Net").splitlines()) == 122
    )


@pytest.mark.parametrize("optimizer", ["sgd", "muon", torch.optim.Adam], ids=str)
def test_a_backbone_can_be_frozen_or_given_a_lower_rate(optimizer):
    data = bars()
    settings = {"backbone": "small", "optimizer": optimizer, "weight_decay": 0}
    torch.manual_seed(0)
    before = MultiHead(data.spec, **settings).state_dict()
    after = fit(MultiHead, data, 1, freeze_backbone=True, **settings).state_dict()
    changed = {
        key.split(".")[1] for key in before if key.startswith("network") and not torch.equal(before[key], after[key])
    }
    assert changed == {"heads"}

    def moved(**more):
        after = fit(MultiHead, data, 1, **settings, **more).state_dict()
        return [(after[key] - before[key]).norm() for key in ("network.backbone.4.weight", "network.heads.0.weight")]

    (body, head), (slow_body, same_head) = moved(), moved(backbone_lr_scale=0.01)
    assert slow_body < 0.05 * body and same_head > 0.5 * head


def test_a_local_dir_gives_its_architecture_weights_and_normalisation_and_is_not_needed_again(photos, mdc):
    stock = timm.create_model("test_resnet", act_layer="silu", pretrained_cfg_overlay={"mean": (0.1, 0.2, 0.3)})
    Path("net").mkdir()
    save_for_hf(stock, "net", model_args={"act_layer": "silu"}, safe_serialization=True)
    words = ["fit", "--model=MultiHead", "--data=ImageTableDataModule", f"--data.table={photos}", "--out=fit"]
    mdc(*words, "--model.backbone=local-dir:net", "--model.freeze_backbone=true", "--trainer.max_steps=1")
    Path("net").rename("gone")
    network, pixels = load("fit").module.network, torch.randint(256, (2, 160, 160, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(stock.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = stock.eval().forward_head(stock.forward_features((pixels.permute(0, 3, 1, 2) / 255 - mean) / std), True)
    assert network.shapes == {"image": (160, 160, 3)}
    assert_close(network.features(pixels), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("command", ["fit", "run"])
def test_a_name_with_a_tag_loads_those_weights_at_their_size(command, photos, tiny, mdc):
    folder = Path(tiny["model.weights"], "test_efficientnet")
    data = (
        ["--model=MultiHead", "--data=ImageTableDataModule", f"--data.table={photos}"] if command == "fit" else [photos]
    )
    flags = [
        "--model.backbone=test_efficientnet.r160_in1k",
        f"--model.weights={folder}",
        "--model.freeze_backbone=true",
    ]
    flags += ["--trainer.max_steps=1", *(["--recipe=scratch"] if command == "run" else [])]
    mdc(command, *data, "--out=a", *flags)
    module, stock = load("a").module, timm.models.load_state_dict(str(folder / "model.safetensors"))
    assert module.schema.photo_size == 160 and torch.equal(module.backbone.conv_stem.weight, stock["conv_stem.weight"])
    Path("data.yaml").write_text(
        f"{{class_path: ImageTableDataModule, init_args: {{table: {photos}, image_size: 32}}}}"
    )
    given = ["--model=MultiHead", "--data=data.yaml"] if command == "fit" else [photos, "--data.image_size=32"]
    mdc(command, *given, "--out=b", *flags)
    assert load("b").schema.photo_size == 32
    assert "pretrained was None" in mdc(command, *given, "--out=b", *flags, "--model.pretrained=false", status=2)


def test_in_python_photos_too_small_for_the_weights_are_noted(photos, tiny, caplog):
    settings = {"backbone": "test_efficientnet.r160_in1k", "weights": f"{tiny['model.weights']}/test_efficientnet"}
    MultiHead(ImageTableDataModule(photos, image_size=64).spec, **settings).initialise()
    assert "image_size" not in caplog.text
    MultiHead(ImageTableDataModule(photos).spec, **settings).initialise()
    assert "image_size=160" in caplog.text


def test_a_folder_of_format_1_whose_command_now_means_more_says_how_to_go_on(mdc):
    copytree(Path(__file__).parents[1] / "fixtures/format-1/folders/photos", ".", dirs_exist_ok=True)
    for config in Path("run").rglob("config.yaml"):
        config.write_text(config.read_text().replace("/released/photos", str(Path.cwd())))
    refusal = mdc("run", "labels.csv", "--out=run", "--model.backbone=test_resnet.r160_in1k", status=2)
    assert "H-Acc" in mdc(*refusal.split("`")[1].split()[1:])


@pytest.mark.download
def test_a_hub_address_gives_stock_timms_features_and_its_model_opens_offline(photos, mdc):
    address = "hf-hub:timm/resnet18.a1_in1k"
    words = ["fit", "--model=MultiHead", "--data=ImageTableDataModule", f"--data.table={photos}", "--out=fit"]
    mdc(*words, f"--model.backbone={address}", "--model.freeze_backbone=true", "--trainer.max_steps=1")
    network, stock = load("fit").module.network, timm.create_model(address, pretrained=True, num_classes=0).eval()
    pixels = torch.randint(256, (2, 224, 224, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(stock.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    assert network.shapes == {"image": (224, 224, 3)}
    assert_close(network.features(pixels), stock((pixels.permute(0, 3, 1, 2) / 255 - mean) / std), atol=1e-4, rtol=1e-3)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": "nowhere", "HF_HUB_CACHE": "nowhere"}
    out, _ = finish(start("-m", "mdc_lightning", "classify", "fit", photos, env=offline))
    assert len(out.splitlines()) == 122


@pytest.mark.parametrize(
    "setting",
    [
        {"backbone": "local-dir:net"},
        {"backbone": {"class_path": "own_code.Net"}},
        {"backbone": 'test_resnet?{"checkpoint_path": "m.ckpt"}'},
        {"optimizer": "own_code.Net"},
        {"backbone.class_path": "own_code.Net"},
    ],
    ids=str,
)
def test_a_checkpoint_cannot_name_code_or_a_place_to_load(setting):
    checkpoint = MultiHead(bars().spec, backbone="test_resnet").checkpoint()
    checkpoint["hyper_parameters"] |= setting
    write_checkpoint(checkpoint, "m.ckpt")
    with pytest.raises(InputError, match=r"was not loaded|is not built"):
        load("m.ckpt")


def test_the_parser_never_sees_a_checkpoints_backbone(photos, mdc, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("marker.py").write_text("open('imported', 'w')")
    checkpoint = MultiHead(ImageTableDataModule(photos).spec, backbone="small").checkpoint()
    checkpoint["hyper_parameters"]["backbone"] = '{"class_path": "marker.Net"}'
    write_checkpoint(checkpoint, "m.ckpt")
    mdc("test", "--data=ImageTableDataModule", f"--data.table={photos}", "--ckpt_path=m.ckpt", status=2)
    assert not Path("imported").exists()
