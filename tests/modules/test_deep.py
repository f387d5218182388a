import shutil
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from helpers import accuracy, fit, make_photos, read, trainer
from pytorch_lightning.utilities import move_data_to_device
from torch.testing import assert_close

from mdc_lightning import InputError, load
from mdc_lightning.data import Batch, FeatureTableDataModule, ImageTableDataModule
from mdc_lightning.modules import (
    ClassicalBaseline,
    DimensionTeacher,
    FusionStudent,
    MergedHeads,
    MultiEmbedding,
    MultiHead,
)

SMALL = {"backbone": "small", "lr": 0.02}


def tiny(table, **settings):
    return ImageTableDataModule(table, **{"image_size": 8, "shift": 0, "batch_size": 16} | settings)


@pytest.fixture(scope="module")
def teachers(photos, tmp_path_factory):
    paths = [tmp_path_factory.mktemp("teacher") / "model.ckpt" for _ in range(2)]
    for name, path in zip(("type", "colour"), paths, strict=True):
        assert accuracy(fit(DimensionTeacher, tiny(photos), 4, path, dimension=name, **SMALL), tiny(photos)) > 0.9
    return paths


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (MultiHead, {}),
        (MultiHead, {"optimizer": "muon", "imbalance": "logit_adjustment", "strength": "auto"}),
        (MultiEmbedding, {"imbalance": "cdt", "strength": {"type": 0.3}}),
        (
            MultiEmbedding,
            {"imbalance": {"colour": "ldam", "type": "class_balanced"}, "optimizer": "adamw", "lr": 0.002},
        ),
    ],
)
@pytest.mark.slow
def test_modules_learn_and_come_back_whole(kind, settings, photos):
    data = tiny(photos)
    module = fit(kind, data, 7, "model.ckpt", **SMALL | settings)
    assert accuracy(module, data) > 0.9
    batches = data.batches(np.arange(121))
    assert_close(vars(kind.load_from_checkpoint("model.ckpt").predict_all(batches)), vars(module.predict_all(batches)))


@pytest.mark.parametrize("phase", ["embedding", "classifier"])
def test_the_student_learns_from_teachers_that_stay_frozen_and_outside_it(phase, photos, teachers):
    data, copies = tiny(photos), [shutil.copy(path, f"{j}.ckpt") for j, path in enumerate(teachers)]
    student = FusionStudent(data.spec, [Path(copy) for copy in copies], phase, keep_teacher_outputs=False, **SMALL)
    before = deepcopy([teacher.state_dict() for teacher in student._load_teachers()])
    fitting = trainer(max_epochs=4)
    fitting.fit(student.eval(), data)
    assert_close([teacher.state_dict() for teacher in student.teachers], before, rtol=0, atol=0)
    assert student.network.backbone[2].num_batches_tracked > 0
    assert student.state_dict().keys() == MultiEmbedding(data.spec, **SMALL).state_dict().keys()
    fitting.save_checkpoint("student.ckpt")
    for copy in copies:
        Path(copy).unlink()
    assert accuracy(FusionStudent.load_from_checkpoint("student.ckpt"), data) > 0.9


@pytest.mark.parametrize("phase", ["embedding", "classifier"])
@pytest.mark.slow
def test_kept_teacher_outputs_are_exact_and_distillation_closes_the_gap(phase, photos, teachers):
    def gap(**settings):
        student = fit(FusionStudent, tiny(photos), 6, teachers=teachers, phase=phase, **SMALL | settings)
        student.hparams[f"{phase}_weight"] = 1
        with torch.no_grad():
            return float(student.train().losses(next(iter(tiny(photos).batches(range(60)))))[f"{phase}_distillation"])

    kept = gap()
    assert kept == pytest.approx(gap(keep_teacher_outputs=False), rel=0.05)
    assert kept < gap(**{f"{phase}_weight": 0})


@pytest.mark.parametrize(
    ("data", "used", "message"),
    [
        ({"seed": 1}, [0, 1], "another split"),
        ({"image_size": 16}, [0, 1], r"shape \[8, 8, 3\]"),
        ({"labels": ["type", "colour"]}, [0, 1], "other dimensions or classes"),
        ({}, [0], "no teacher for 'colour'"),
        ({}, [0, 0], "two teachers for 'type'"),
    ],
)
def test_teachers_that_do_not_match_are_refused(data, used, message, photos, teachers):
    with pytest.raises(InputError, match=message):
        fit(FusionStudent, tiny(photos, **data), teachers=[teachers[i] for i in used], **SMALL)


def test_fine_tuning_matches_classes_by_name_and_adds_new_ones(photos, tmp_path):
    old = fit(MultiEmbedding, tiny(photos), 1, "old.ckpt", **SMALL)
    table = read(make_photos(tmp_path, 60, seed=1)).replace({"green": "amber"})
    table[["image", "type", "colour"]].to_csv("labels.csv", index=False)
    data = tiny("labels.csv", init_from="old.ckpt", forget_classes=True)
    new = MultiHead(data.spec, init_from="old.ckpt", **SMALL)
    new.initialise()
    assert new.labels.classes[1] == ["NA", "green", "red", "amber"]
    inputs = old.network.example()
    assert_close(new.eval()(inputs)[1][:, :3], old.eval()(inputs)[0])


def test_merged_heads_give_the_mean_of_their_members(photos):
    data = tiny(photos, image_size=16)
    members = [
        fit(MultiEmbedding, data, 1, "a.ckpt", **SMALL),
        fit(MultiHead, data, 1, "b.ckpt", backbone="test_resnet"),
    ]
    fit(MergedHeads, data, 1, "merged.ckpt", members=["a.ckpt", "b.ckpt"])
    Path("a.ckpt").unlink()
    inputs = members[0].network.example()
    expected = [(a + b) / 2 for a, b in zip(*(member.eval()(inputs) for member in members), strict=True)]
    assert_close(load("merged.ckpt").module(inputs), expected, atol=1e-4, rtol=1e-4)


def test_pretrained_weights_are_fetched_for_a_fit_and_never_for_a_load(photos, monkeypatch):
    create, fetched = timm.create_model, []

    def offline(name, pretrained, **options):
        model = create(name, **options)
        fetched.extend([model] * pretrained)
        return model

    monkeypatch.setattr(timm, "create_model", offline)
    module = fit(MultiHead, tiny(photos, image_size=16), 1, "m.ckpt", backbone="test_resnet", pretrained=True, lr=1e-9)
    load("m.ckpt")
    (stock,) = fetched
    assert_close(module.network.backbone.conv1[0].weight, stock.conv1[0].weight)


@pytest.mark.parametrize("method", ["br", "ecc", "kram", "lefa"])
@pytest.mark.parametrize("base", ["logistic", "svm", "forest"])
def test_classical_baselines_learn_and_load(method, base, features):
    data = FeatureTableDataModule(features, labels=["big", "kind"])
    options = {"ecc": {"n_chains": 2}, "lefa": {"n_steps": 30}}.get(method)
    trees = {"n_estimators": 8} if base == "forest" else None
    fit(ClassicalBaseline, data, save="m.ckpt", method=method, base=base, options=options, base_options=trees)
    assert accuracy(ClassicalBaseline.load_from_checkpoint("m.ckpt"), data) > 0.85


def test_a_classical_baseline_carries_its_frozen_features(photos):
    data = tiny(photos)
    fit(MultiHead, data, 3, "head.ckpt", **SMALL)
    fit(ClassicalBaseline, data, save="m.ckpt", features_from="head.ckpt")
    Path("head.ckpt").unlink()
    assert accuracy(ClassicalBaseline.load_from_checkpoint("m.ckpt"), data) > 0.9


@pytest.mark.parametrize("imbalance", ["cdt", "ldam", "class_balanced"])
def test_a_training_step_never_reads_a_value_back(imbalance, photos):
    """Meta tensors have no values, so anything that would make a GPU wait for the host raises."""
    data = tiny(photos, image_size=32, shift=2)
    module = MultiEmbedding(data.spec, backbone="resnet10t", imbalance=imbalance).to("meta")
    data.trainer = type("Training", (), {"training": True})
    batch = next(iter(data.batches(range(8))))
    batch = data.on_after_batch_transfer(move_data_to_device(batch, "meta"), 0)
    module.training_step(batch, 0).backward()
    assert all(weight.grad.is_meta for weight in module.parameters())


def test_by_default_training_mirrors_no_photo(photos):
    left = torch.zeros(64, 8, 8, 3, dtype=torch.uint8)
    left[:, :, :4] = 255
    for settings, mirrored in (({}, False), ({"flip": True}, True)):
        data = ImageTableDataModule(photos, **settings)
        data.trainer = SimpleNamespace(training=True)
        seen = data.on_after_batch_transfer(Batch({"image": left}, None, None), 0).inputs["image"]
        assert bool(seen[:, :, -1].any()) == mirrored


def test_a_compiled_network_keeps_its_keys(features):
    data = FeatureTableDataModule(features, labels=["big"])
    with torch.compiler.set_stance("force_eager"):
        compiled = fit(MultiHead, data, compile=True)
    assert compiled.state_dict().keys() == MultiHead(data.spec).state_dict().keys()
