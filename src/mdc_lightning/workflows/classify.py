"""``mdc classify`` and ``mdc_lightning.load``: label new photos or feature rows."""

import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pandas as pd
import torch
from tqdm import tqdm

from mdc_lightning.errors import check, note
from mdc_lightning.inference.model import Model
from mdc_lightning.modules import MDCModule
from mdc_lightning.networks.own import lend
from mdc_lightning.outputs import replaceable
from mdc_lightning.tables.writers import write_csv, write_table


class CheckpointModel(Model):
    """A model that runs on torch.

    Attributes:
        module: The LightningModule.
    """

    def __init__(self, module: MDCModule) -> None:
        super().__init__(module.predictor())
        self.module = module


def load(path: str | Path, device: str = "cpu", backbone: torch.nn.Module | None = None) -> CheckpointModel:
    """Open a model. Nothing in its file can run as code.

    Args:
        path: A checkpoint, or a run's folder.
        device: Where it runs, such as ``cuda``.
        backbone: For a model with a backbone of your own, a module like it. It gets the checkpoint's weights in a copy.
    """
    if backbone is not None:
        lend(backbone)
    return CheckpointModel(MDCModule.load_from_checkpoint(path, device))


def classify(model: str | Path, inputs: str | Path, out: str | Path | None = None, **options: Any) -> int:
    """Write the answers to a file, or as CSV to standard output. Returns how many photos could not be read.

    Args:
        model: A checkpoint, or a run's folder.
        inputs: A photo, a folder or a table.
        out: The file to write.
        options: As for :meth:`~mdc_lightning.inference.model.Model.classify`.
    """
    failures = 0

    def tables() -> Iterator[pd.DataFrame]:
        # Only the last photo settles whether the header needs `error`, so the pieces wait on disk.
        nonlocal failures
        loaded, pieces = load(model, "cuda" if torch.cuda.is_available() else "cpu"), 0
        with TemporaryFile() as spool, tqdm(desc="Labelling", unit="row", delay=1, leave=False) as bar:
            for table in loaded.stream(inputs, **options):
                failures += table.attrs["failures"]
                pickle.dump(table, spool)
                pieces += 1
                bar.update(len(table))
            spool.seek(0)
            for table in (pickle.load(spool) for _ in range(pieces)):
                yield (table.assign(error=pd.Series(dtype="str")) if failures and "error" not in table else table)

    if out:
        same_file = Path(out).exists() and Path(inputs).exists() and Path(out).samefile(inputs)
        check(not same_file, f"--out would overwrite the input, {out}. Give another name.")
        with replaceable(out):
            write_table(tables(), out)
    else:
        write_csv(tables(), sys.stdout)
    if failures:
        note(f"{failures:,} photos could not be read; the column 'error' says why. All the others are labelled.")
    return failures
