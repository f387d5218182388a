"""Real processes, on the CPU with gloo."""

import json
import socket
from pathlib import Path

import pytest
import torch
from helpers import TINY, finish, make_features, read, start

from mdc_lightning import load

pytestmark = pytest.mark.slow

EVALUATE = """
import sys, torch, torch.distributed as dist
from mdc_lightning import metrics
from mdc_lightning.cli import main

devices = sys.argv[1]
for table in ("large", "single"):
    for command in ("test", "predict"):
        data = ["--data=FeatureTableDataModule", f"--data.table={table}.csv", "--ckpt_path=run/model.ckpt"]
        data += [f"--trainer.devices={devices}", "--trainer.accelerator=cpu"]
        main([command, *data, f"--out={devices}/{table}-{command}"])

rank = dist.get_rank() if dist.is_initialized() else 0
torch.manual_seed(0)
logits, target = [torch.randn(40, 3)], torch.randint(3, (40, 1))
for kind in (metrics.InstanceAccuracy, metrics.HammingAccuracy, metrics.MeanMacroF1, metrics.MeanMacroAUC):
    metric = kind([3])
    for rows in torch.arange(40).split([33, 7])[rank :: int(devices)]:
        metric.update([logits[0][rows]], target[rows])
    value = metric.compute()
    if rank == 0:
        print(float(value), file=open(f"{devices}/metrics.txt", "a"))
"""


def test_one_checkpoint_gives_the_same_results_in_1_2_and_3_processes(features, mdc):
    mdc("run", features, "--labels", "big", "kind", "--out=run", "--choose=[mlp]", "--trainer.max_epochs=1")
    read(make_features("large.csv", 1031, seed=1))[:1].to_csv("single.csv", index=False)
    Path("evaluate.py").write_text(EVALUATE)
    for devices in (1, 2, 3):
        finish(start("evaluate.py", devices))
    for path in (path for path in Path("1").rglob("*") if path.suffix in (".csv", ".txt")):
        assert {Path(devices, *path.parts[1:]).read_text() for devices in "23"} == {path.read_text()}, path
    assert read("3/large-predict/predictions.csv")["row"].tolist() == list(map(str, range(1031)))
    assert float(read(next(Path("3/large-test").rglob("metrics.csv")))["test/rows"][0]) == 1031


def test_a_whole_run_in_two_processes(photos):
    words = ["run", photos, "--out=run", "--recipe=paper", "--trainer.max_epochs=8", *TINY]
    out, _ = finish(start("-m", "mdc_lightning", *words, "--trainer.devices=2", "--trainer.accelerator=cpu"))
    assert out.count("H-Acc") == 1
    assert json.loads(Path("run/metrics.json").read_text())["test"]["h_acc"] > 0.9
    # 8 epochs of 3 steps: each process took half of the 6 batches.
    assert load("run").module.network.backbone[2].num_batches_tracked == 2 * 8 * 3


def test_two_torchrun_nodes_compare_deep_classical_and_mcc_methods(features):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    words = ["compare", features, "--out=run", "--labels", "big", "kind", "--modalities", 2, 2, "--seeds", 0]
    words += [
        "--methods",
        "M-Emb",
        "BR",
        "MCC",
        "MCC-pay-once",
        "--trainer.max_epochs=12",
        "--data.batch_size=32",
    ]
    words += ["--trainer.num_nodes=2", "--trainer.accelerator=cpu"]
    nodes = [
        start(*launch, f"--node-rank={rank}", "--local-addr=127.0.0.1", "-m", "mdc_lightning", *words)
        for rank in (0, 1)
    ]
    outputs = [finish(node)[0] for node in nodes]
    assert "| M-Emb" in outputs[0] and not outputs[1]
    table = read("run/runs.csv").set_index("method")["h_acc"].astype(float)
    assert len(table) == 4 and table[["M-Emb", "BR"]].min() > 0.85


def test_a_classical_fit_refuses_several_processes(features):
    words = ["fit", "--model=ClassicalBaseline", "--data=FeatureTableDataModule", f"--data.table={features}"]
    process = start(
        "-m",
        "mdc_lightning",
        *words,
        "--data.labels=[big]",
        "--trainer.devices=2",
        "--trainer.accelerator=cpu",
    )
    assert "one process" in process.communicate()[1] and process.returncode == 2


@pytest.mark.gpu
@pytest.mark.parametrize("devices", [1, 2])
def test_a_gpu_run_learns_and_loads_on_a_cpu(devices, photos):
    if torch.cuda.device_count() < devices:
        pytest.skip(f"needs {devices} GPUs")
    words = ["run", photos, "--out=run", "--recipe=paper", "--data.batch_size=16", "--trainer.max_epochs=8"]
    finish(start("-m", "mdc_lightning", *words, f"--trainer.devices={devices}"))
    on_cpu, on_gpu = (load("run", device).classify(photos)["colour"] for device in ("cpu", "cuda"))
    assert (on_cpu == on_gpu).mean() > 0.98 and (on_cpu == read(photos)["colour"]).mean() > 0.9
