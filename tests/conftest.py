import os
import tempfile

# Before huggingface_hub is imported: no test sees the network or this computer's weights, unless it is run for that.
if not os.environ.get("MDC_TEST_DOWNLOADS"):
    _NO_WEIGHTS = tempfile.TemporaryDirectory()
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=_NO_WEIGHTS.name, HF_HUB_CACHE=_NO_WEIGHTS.name)

import pytest
import torch
from helpers import QUICK, TINY, make_features, make_photos, weights_for

from mdc_lightning.cli import main
from mdc_lightning.errors import note


@pytest.fixture(scope="session", autouse=True)
def _private_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    folders = ("MDC_CACHE_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR")
    os.environ.update({name: str(home / name) for name in folders})
    os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    note.cache_clear()
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return make_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def features(tmp_path_factory):
    return make_features(tmp_path_factory.mktemp("features") / "table.csv")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Settings that put tiny networks with random weights in the place of the pretrained ones."""
    folder = tmp_path_factory.mktemp("weights")
    for name in ("test_vit", "test_efficientnet"):
        weights_for(name, folder / name)
    return {"model.encoder": "test_vit", "model.weights": str(folder)}


@pytest.fixture
def best(tiny):
    network = {"stages.pretrained.model.backbone": "test_vit@32", "stages.pretrained.model.backbone_lr": 1e-3}
    return tiny | QUICK | network | {"trainer.max_epochs": 2}


@pytest.fixture
def compact(tiny):
    return QUICK | {
        "model.weights": tiny["model.weights"],
        "stages.teacher.model.backbone": "test_vit@32",
        "stages.teacher.model.backbone_lr": 2e-3,
        "stages.student.model.backbone": "test_efficientnet@32",
        "trainer.max_epochs": 6,
    }


@pytest.fixture(scope="session")
def paper_run(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "paper"
    main(["run", str(photos), "--out", str(out), "--recipe=paper", "--trainer.max_epochs=5", "--tsne", *TINY])
    return out


@pytest.fixture
def mdc(capsys):
    """Run a command in this process, and return its standard output; or, if it should fail, its error."""

    def call(*words, status=0):
        capsys.readouterr()
        code = 0
        try:
            main([str(word) for word in words])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, err
        return err if status else out

    return call
