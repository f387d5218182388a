"""Lightning's stock callbacks and Tuner, in each precision, against a fit without them."""

from unittest.mock import patch

import pytest
import torch
from helpers import fit, h_acc, noisy_table, trainer
from pytorch_lightning import callbacks as stock
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner import Tuner
from torch.testing import assert_close

from mdc_lightning import InputError, load
from mdc_lightning.checkpoints import write_checkpoint
from mdc_lightning.data import FeatureTableDataModule
from mdc_lightning.modules import MultiHead

EPOCHS, BATCH = 3, 32
SETTINGS = {"lr": 0.02, "favour": "balanced"}
IMPATIENT = {"monitor": "val/h_acc", "mode": "max", "min_delta": 1, "patience": 1}
NEW_ROWS = noisy_table(400, seed=1)


def using(*callbacks, **settings):
    return {"callbacks": list(callbacks), **settings}


def watchers():
    shown = [stock.ModelSummary(), stock.TQDMProgressBar()]
    logged = [stock.LearningRateMonitor(log_momentum=True), stock.DeviceStatsMonitor(cpu_stats=False)]
    settings = {"logger": CSVLogger("."), "enable_progress_bar": True, "log_every_n_steps": 2}
    return using(*shown, *logged, stock.Timer("00:01:00:00"), num_sanity_val_steps=2, **settings)


def best_saver():
    return stock.ModelCheckpoint(".", "best", monitor="val/h_acc", mode="max")


def lr_find(tuner, module, data):
    tuner.lr_find(module, datamodule=data, num_training=5, update_attr=False)


def scale_batch_size(tuner, module, data):
    with patch("gc.collect"):  # It would take most of the time.
        tuner.scale_batch_size(module, datamodule=data, init_val=BATCH, max_trials=1, steps_per_trial=2)


# These must leave every weight as it would have been without them.
INERT = {
    "watchers": watchers,
    "ModelCheckpoint": lambda: using(best_saver(), enable_checkpointing=True),
    "min_epochs": lambda: using(stock.EarlyStopping(**IMPATIENT), min_epochs=EPOCHS),
    "lr_find": lambda: {"tune": lr_find},
    "scale_batch_size": lambda: {"tune": scale_batch_size},
}
ACTIVE = {
    "clipping": lambda: {"gradient_clip_val": 1},
    "EarlyStopping": lambda: using(stock.EarlyStopping(**IMPATIENT)),
    "EMA": lambda: using(stock.EMAWeightAveraging(decay=0.9), best_saver(), enable_checkpointing=True),
    "SWA": lambda: using(stock.StochasticWeightAveraging(0.01, swa_epoch_start=2, annealing_epochs=1, device=None)),
    "BackboneFinetuning": lambda: using(stock.BackboneFinetuning(1)),
    "accumulation": lambda: using(stock.GradientAccumulationScheduler({1: 2})),
    "pruning": lambda: using(stock.ModelPruning("l1_unstructured", amount=0.05, use_lottery_ticket_hypothesis=False)),
}


@pytest.fixture(scope="module")
def data():
    return FeatureTableDataModule(noisy_table(240), labels=["kind", "grade"], val_fraction=0.35, batch_size=BATCH)


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """Every fit starts from a parent, whose weights a feature could lose."""
    fit(MultiHead, data, 1, parent := str(tmp_path_factory.mktemp("parent") / "model.ckpt"), **SETTINGS)

    def train(precision, tune=None, **settings):
        module = MultiHead(data.spec, init_from=parent, **SETTINGS)
        own = trainer(max_epochs=EPOCHS, precision=precision, **settings)
        if tune:
            tune(Tuner(own), module, data)
        torch.manual_seed(0)
        own.fit(module, data)
        write_checkpoint(module.checkpoint(), "model.ckpt")
        return module

    return train


@pytest.fixture(scope="module")
def plain_fits():
    """By precision: the weights, and their accuracy on new rows."""
    return {}


@pytest.mark.usefixtures("float16_on_cpu")
@pytest.mark.parametrize("precision", ["32-true", "64-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("feature", INERT | ACTIVE)
def test_a_stock_feature_gives_a_whole_model(feature, precision, trained, data, plain_fits, tmp_path):
    if (feature, precision) == ("SWA", "16-mixed"):
        with pytest.raises(InputError, match="EMAWeightAveraging"):
            trained(precision, **ACTIVE[feature]())
        return
    for own in {"32-true", precision} - set(plain_fits):
        plain_fits[own] = trained(own).state_dict(), h_acc(load("model.ckpt"), NEW_ROWS)
    module, (plain_weights, _) = trained(precision, **(INERT | ACTIVE)[feature]()), plain_fits[precision]

    if feature in INERT:
        assert_close(module.state_dict(), plain_weights, atol=0, rtol=0)
    else:
        assert not torch.equal(module.network.heads[0].weight, plain_weights["network.heads.0.weight"])
    assert h_acc(load("model.ckpt"), NEW_ROWS) == pytest.approx(plain_fits["32-true"][1], abs=0.06)
    for path in tmp_path.glob("*.ckpt"):
        saved = load(path).module
        stored, saved.prepared = saved.rule.calibration.clone(), data.prepared
        assert saved.rule.curves.any()
        saved.rule.reset()
        saved.fit_decisions()
        assert_close(stored, saved.rule.calibration, atol=0.02 if "mixed" in precision else 1e-3, rtol=0)


def test_the_rate_that_the_tuner_finds_is_the_next_fits(data):
    module, own = MultiHead(data.spec), trainer(max_epochs=5)
    found = Tuner(own).lr_find(module, datamodule=data, num_training=20).suggestion()
    own.fit(module, data)
    assert own.optimizers[0].param_groups[0]["initial_lr"] == found != 0.05
