import json
import resource
import signal
from pathlib import Path

import pytest
import torch
from helpers import TINY, make_photos, read, start

from mdc_lightning import InputError, load
from mdc_lightning.checkpoints import read_checkpoint, write_checkpoint
from mdc_lightning.migrations import FORMAT

# The command itself, which sends itself a signal in the middle of a stage's third epoch.
KILLED = """
import os, sys
from mdc_lightning.cli import main
from mdc_lightning.modules import MDCModule

def stop(self, *_):
    if self.trainer.default_root_dir.endswith(sys.argv[1]) and self.global_step == 15:
        os.kill(os.getpid(), int(sys.argv[2]))

MDCModule.on_train_batch_end = stop
main(sys.argv[3:])
"""


@pytest.mark.parametrize(
    ("stage", "how"),
    [
        ("teacher-type", signal.SIGKILL),
        ("student-classifier", signal.SIGKILL),
        ("student-embedding", signal.SIGTERM),
    ],
)
@pytest.mark.slow
def test_a_killed_run_resumes_and_ends_as_an_unbroken_one(stage, how, photos, paper_run, mdc, caplog):
    words = ["run", photos, "--out=run", "--recipe=paper", "--trainer.max_epochs=5", *TINY]
    process = start("-c", KILLED, stage, int(how), *words)
    process.communicate()
    assert process.returncode in (-how, 128 + how)
    assert read_checkpoint(f"run/{stage}/last.ckpt")["epoch"] == 1 and not Path("run/model.ckpt").exists()
    finished = Path("run/teacher-colour/model.ckpt").stat().st_mtime_ns
    mdc(*words)
    assert (
        f"Resuming run/{stage}" in caplog.text and Path("run/teacher-colour/model.ckpt").stat().st_mtime_ns == finished
    )
    assert json.loads(Path("run/metrics.json").read_text()) == json.loads((paper_run / "metrics.json").read_text())
    torch.testing.assert_close(load("run").module.state_dict(), load(paper_run).module.state_dict(), rtol=0, atol=0)


def test_a_folder_is_refused_to_another_config_other_data_or_when_it_is_not_ours(tmp_path, mdc):
    table = make_photos(tmp_path, 30)
    words = ["run", table, "--trainer.max_epochs=1", *TINY]
    assert "holds other files" in mdc(*words, "--out=images", status=2)
    mdc(*words, "--out=run", "--model.lr=-1", status=2)
    mdc(*words, "--out=run")
    before = Path("run/model.ckpt").read_bytes()
    assert "lr was 0.02, and is now 0.01" in mdc(*words, "--out=run", "--model.lr=0.01", status=2)
    edited = read(table)
    edited.loc[0, "type"] = ""
    edited.to_csv(table, index=False)
    assert "other data" in mdc(*words, "--out=run", status=2)
    assert Path("run/model.ckpt").read_bytes() == before


def test_a_full_disk_is_named_and_leaves_the_last_good_checkpoint():
    write_checkpoint({"mdc": {"format": FORMAT}}, "last.ckpt")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, limits[1]))
    try:
        with pytest.raises(InputError, match="disk is full"):
            write_checkpoint({"weights": torch.zeros(1 << 21)}, "last.ckpt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_checkpoint("last.ckpt") == {"mdc": {"format": FORMAT}} and len(list(Path().iterdir())) == 1
