"""What a fit leaves when it is stopped, monitored or averaged. `test_stock_features.py` has the whole matrix."""

from pathlib import Path

import pytest
import torch
from helpers import TINY, noisy_table, trainer
from pytorch_lightning.callbacks import BackboneFinetuning, Callback, EMAWeightAveraging, ModelCheckpoint
from torch.testing import assert_close

from mdc_lightning import InputError, load
from mdc_lightning.data import FeatureTableDataModule, ImageTableDataModule
from mdc_lightning.modules import MultiHead


@pytest.fixture
def data():
    noisy_table(600).to_csv("t.csv", index=False)
    return FeatureTableDataModule("t.csv", labels=["kind", "grade"], val_fraction=0.4, batch_size=32)


def assert_has_its_own_rule(module, data):
    stored = {key: value.clone() for key, value in module.rule.state_dict().items()}
    module.prepared = data.prepared
    module.rule.reset()
    module.fit_decisions()
    assert stored["curves"].any()
    assert_close(stored["calibration"], module.rule.calibration, atol=1e-3, rtol=1e-3)


def test_the_monitored_best_is_the_model_and_has_its_rule(data, mdc):
    callbacks = "[{class_path: ModelCheckpoint, init_args: {monitor: val/h_acc, mode: min, filename: chosen}}]"
    words = ["--model=MultiHead", "--data=FeatureTableDataModule", "--data.table=t.csv", "--data.labels=[kind, grade]"]
    words += ["--data.val_fraction=0.4", "--model.lr=0.001", "--trainer.max_epochs=8"]
    mdc("fit", *words, f"--trainer.callbacks={callbacks}", "--out=run")
    chosen, final, last = (load(path).module for path in (*Path("run").rglob("chosen.ckpt"), "run", "run/last.ckpt"))
    assert_close(final.network.state_dict(), chosen.network.state_dict(), atol=0, rtol=0)
    assert not torch.equal(final.network.heads[0].weight, last.network.heads[0].weight)
    for module in (chosen, final, last):
        assert_has_its_own_rule(module, data)


def test_a_checkpoint_with_no_rule_says_so(data, caplog):
    saver = ModelCheckpoint(".", "early", every_n_train_steps=3)
    trainer(max_steps=4, callbacks=[saver], enable_checkpointing=True).fit(MultiHead(data.spec), data)
    assert load("early.ckpt").classify("t.csv", min_accuracy=0.3)["kind_review"].all()
    assert "never calibrated" in caplog.text


def test_the_fast_path_survives_averaging(photos):
    data = ImageTableDataModule(photos, image_size=16, batch_size=16, val_fraction=0.3)
    module = MultiHead(data.spec, backbone="test_resnet", optimizer="adamw", lr=0.01)
    trainer(max_epochs=3, callbacks=[EMAWeightAveraging(decay=0.9)]).fit(module, data)
    rebuilt, batch = MultiHead(data.spec, backbone="test_resnet"), next(iter(data.batches(range(8))))
    rebuilt.load_state_dict(module.state_dict())
    assert_close(module.eval()(batch.inputs), rebuilt.eval()(batch.inputs))


def test_a_fit_that_runs_out_of_time_goes_on_and_ends_as_an_unbroken_one(photos, mdc):
    words = ["run", photos, "--trainer.max_epochs=3", *TINY]
    mdc(*words, "--out=whole")
    words += ["--out=cut", "--trainer.max_time={microseconds: 1}"]
    for epochs in (1, 2):
        assert f"after {epochs} epochs" in mdc(*words, status=2) and not list(Path("cut").rglob("model.ckpt"))
    mdc(*words)
    assert_close(load("cut").module.state_dict(), load("whole").module.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("optimizer", ["sgd", "muon"])
def test_backbone_finetuning_freezes_and_then_thaws_the_backbone(optimizer, data):
    module, weights = MultiHead(data.spec, optimizer=optimizer, lr=0.01), []

    class Watch(Callback):
        def on_train_epoch_start(self, trainer, module):
            weights.append(module.backbone[1].weight.detach().clone())

    trainer(max_epochs=3, callbacks=[BackboneFinetuning(1), Watch()]).fit(module, data)
    assert torch.equal(weights[0], weights[1]) and not torch.equal(weights[1], weights[2])


def test_the_users_seed_counts(data):
    start = MultiHead(data.spec).state_dict()

    def trained(seed):
        module = MultiHead(data.spec)
        module.load_state_dict(start)
        torch.manual_seed(seed)
        trainer(max_epochs=1).fit(module, data)
        return module.network.heads[0].weight

    assert torch.equal(trained(1), trained(1)) and not torch.equal(trained(1), trained(2))


def test_what_cannot_work_is_a_clear_stop(data, mdc):
    with pytest.raises(InputError, match="Use bf16-mixed"):
        trainer(precision="bf16-true").fit(MultiHead(data.spec), data)
    logger = "--trainer.logger={class_path: TensorBoardLogger, init_args: {save_dir: logs}}"
    assert "tensorboard" in mdc("run", "t.csv", "--labels=kind", "--choose=mlp", logger, status=2)
