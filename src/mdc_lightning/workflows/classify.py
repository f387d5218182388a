"""``mdc classify`` and ``mdc_lightning.load``: label new photos or feature rows."""

import math
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from mdc_lightning.data.streams import Piece, Reader
from mdc_lightning.data.tables import find_column, read_head
from mdc_lightning.data.writers import write_csv, write_table
from mdc_lightning.decisions import review_threshold
from mdc_lightning.errors import InputError, check, choices, listed, note
from mdc_lightning.metrics import Predictions
from mdc_lightning.modules import MDCModule, MultiHead, MultimodalChain
from mdc_lightning.networks.folding import folded
from mdc_lightning.reporting.answers import answer_table

Extractor = Callable[[np.ndarray], Any]

_BATCH_VALUES = 1 << 19


@dataclass
class Options:
    """What to add to the answers.

    Attributes:
        top_k: List this many classes per dimension: ``<name>``, ``<name>_2`` and so on.
        probabilities: Add ``<name>=<class>`` for every class.
        embeddings: Add ``<name>_embedding``, a unit vector for finding rows that are similar in that dimension.
        min_accuracy: Add ``<name>_review``, true for the cells to check so that the others reach this accuracy.
        fill: Return the input table with only its empty label cells filled.
        budget: For MCC, in place of the model's own.
        confidence: The same.
    """

    top_k: int = 1
    probabilities: bool = False
    embeddings: bool = False
    min_accuracy: float | None = None
    fill: bool = False
    budget: float | None = None
    confidence: float | None = None


def load(path: str | Path, device: str = "cpu") -> "Model":
    """Open a checkpoint, or a run folder's model. Nothing in the file can run as code."""
    return Model(MDCModule.load_from_checkpoint(path), device)


class Model:
    """A trained model, ready to label rows.

    Attributes:
        labels: Its dimensions and classes.
        module: The LightningModule.
    """

    def __init__(self, module: MDCModule, device: str = "cpu") -> None:
        self.labels = module.labels
        self._network = (
            folded(module.network, keep_embeddings=True).to(device) if isinstance(module, MultiHead) else None
        )
        self.module = module.to(device)

    def classify(self, inputs: Any, **options: Any) -> pd.DataFrame:
        """One row per input, in order: ``image`` or ``row``, then each ``<name>`` and ``<name>_confidence``.

        If a photo cannot be read, its answers are empty and a column ``error`` says why.

        Args:
            inputs: The path of a photo, a folder or a table; a DataFrame; a list of paths, Pillow images or
                arrays; or an array of feature rows.
            options: See :class:`Options`; and for reading a table, :class:`~mdc_lightning.data.streams.Reader`.
        """
        tables = list(self.stream(inputs, **options))
        check(tables, "There is nothing to label: the input is empty.")
        return pd.concat(tables, ignore_index=True)

    def stream(self, inputs: Any, **options: Any) -> Iterator[pd.DataFrame]:
        """As :meth:`classify`, a piece at a time, so that memory stays flat."""
        wanted, reader = self._options(options)
        thresholds = self._thresholds(wanted.min_accuracy)
        for piece in reader.pieces(inputs):
            check(len(piece.keys), "There is nothing to label: the input is empty.")
            table = self._table(*self._predict(piece.inputs, wanted), wanted, thresholds)
            if piece.errors:
                table = table.drop(list(piece.errors)).reindex(table.index)
            table = self._fill(piece, table, reader) if wanted.fill else pd.concat([piece.keys, table], axis=1)
            if piece.errors:
                check("error" not in table, f"A photo cannot be read: {next(iter(piece.errors.values()))}.")
                table["error"] = pd.Series(piece.errors, dtype="str")
            table.attrs["failures"] = len(piece.errors)
            yield table

    @torch.no_grad()
    def classify_lazily(
        self, extractors: Sequence[Extractor] | Mapping[str, Extractor], rows: int, **options: Any
    ) -> pd.DataFrame:
        """Label rows whose features do not exist yet, with an MCC model.

        Args:
            extractors: One function per modality, in order or by name. It gets the positions of the rows that
                need it, none twice, and returns their raw features: an array or DataFrame, a row for each.
            rows: How many rows there are.
            options: As for :meth:`classify`.
        """
        module = self.module
        if not isinstance(module, MultimodalChain):
            raise InputError(f"Only an MCC model reads modalities lazily; this is a {type(module).__name__}.")
        (wanted, reader), names = self._options(options), module.modalities.names
        functions = dict(extractors if isinstance(extractors, Mapping) else zip(names, extractors, strict=False))
        check(
            len(extractors) == len(names) and set(functions) == set(names),
            f"Give an extractor for each of {listed(names)}.",
        )

        def extract(modality: int, positions: Tensor) -> Tensor:
            source, raw = (
                f"The result for {names[modality]!r}",
                functions[names[modality]](positions.cpu().numpy().copy()),
            )
            check(
                len(raw) == len(positions),
                f"{source} has {len(raw)} rows, where {len(positions)} were asked for.",
            )
            return torch.from_numpy(reader.encoded(raw, module.modalities.columns[modality], source))

        predictions = module.acquire(rows, extract, wanted.budget, wanted.confidence).rows(slice(None))
        table = self._table(predictions, [], wanted, self._thresholds(wanted.min_accuracy))
        return table.rename_axis("row").reset_index()

    def _options(self, options: dict[str, Any]) -> tuple[Options, Reader]:
        own, reading = ([field.name for field in fields(kind) if field.name != "spec"] for kind in (Options, Reader))
        for name in options:
            check(name in own + reading, f"There is no option {name!r}. {choices(name, own + reading)}")
        wanted, kind = Options(**{k: v for k, v in options.items() if k in own}), type(self.module).__name__
        check(wanted.top_k > 0, f"top_k is {wanted.top_k}; it must be at least 1.")
        check(
            not wanted.embeddings or self._network is not None,
            f"A {kind} has no embeddings; only deep models do.",
        )
        limited = wanted.budget is not None or wanted.confidence is not None
        check(
            not limited or isinstance(self.module, MultimodalChain),
            f"budget and confidence are for MCC, not a {kind}.",
        )
        check(
            not limited or wanted.min_accuracy is None,
            "min_accuracy was validated at the model's own budget and confidence, so it cannot be used with others.",
        )
        return wanted, Reader(self.module.spec["inputs"], **{k: v for k, v in options.items() if k in reading})

    def _thresholds(self, min_accuracy: float | None) -> list[float] | None:
        if min_accuracy is None:
            return None
        check(0 < min_accuracy < 1, f"min_accuracy is {min_accuracy}; give a fraction, such as 0.95.")
        found = [review_threshold(curve, min_accuracy) for curve in self.module.rule.curves]
        if unsupported := [name for name, t in zip(self.labels.names, found, strict=True) if t is None]:
            note(
                f"The validation rows cannot support an accuracy of {min_accuracy} for {listed(unsupported)}, "
                "so all those cells are marked for review."
            )
        return [math.inf if threshold is None else threshold for threshold in found]

    @torch.inference_mode()
    def _predict(self, inputs: np.ndarray, wanted: Options) -> tuple[Predictions, list[Tensor]]:
        parts, embeddings = [], []
        for batch in torch.from_numpy(inputs).split(min(4096, max(16, _BATCH_VALUES // inputs[0].size))):
            batch = batch.to(self.module.device)
            if self._network is not None:
                outputs = self._network(batch)
                predictions = self.module.rule(outputs.logits)
                embeddings += (
                    [[torch.nn.functional.normalize(e).cpu() for e in outputs.embeddings]] if wanted.embeddings else []
                )
            elif isinstance(self.module, MultimodalChain):
                predictions = self.module.predict(batch, wanted.budget, wanted.confidence)
            else:
                predictions = self.module.predict(batch)
            parts.append(predictions.rows(slice(None)))
        return Predictions.cat(parts), [torch.cat(column) for column in zip(*embeddings, strict=True)]

    def _table(
        self,
        predictions: Predictions,
        embeddings: list[Tensor],
        wanted: Options,
        thresholds: list[float] | None,
    ) -> pd.DataFrame:
        table = answer_table(predictions, self.labels, wanted.top_k, wanted.probabilities, thresholds, embeddings)
        if isinstance(self.module, MultimodalChain):
            names = np.array(self.module.modalities.names)
            table["modalities"] = ["+".join(names[read]) for read in predictions.extras["read"].numpy()]
            table["cost"] = predictions.extras["paid_cost"].double().numpy().round(6)
        return table

    def _fill(self, piece: Piece, answers: pd.DataFrame, reader: Reader) -> pd.DataFrame:
        """The user's table with its empty label cells answered. Only those cells get a confidence."""
        if piece.table is None:
            raise InputError("fill needs a table as its input.")
        table = piece.table.reset_index(drop=True)
        blank = reader.blank(table)
        for name in self.labels.names:
            column = find_column(table.columns, name)
            empty = blank[column] == "" if column else pd.Series(True, table.index)
            for key in answers.columns.intersection([name, f"{name}_confidence", f"{name}_review"]):
                target = column if key == name and column else key
                new = answers[key].where(empty)
                # A table that has been filled before keeps its earlier confidences.
                table[target] = new.astype("str").fillna(table[target]) if target in table else new
                del answers[key]
        taken = answers.columns.intersection(table.columns)
        check(taken.empty, f"The table already has {listed(taken)}, which fill would overwrite. Rename them.")
        return pd.concat([table, answers], axis=1)


def _holds_answers(path: str | Path) -> bool:
    with suppress(InputError):
        return any(name.endswith("_confidence") for name in read_head(path))
    return False


def classify(model: str | Path, inputs: str | Path, out: str | Path | None = None, **options: Any) -> int:
    """Write the answers to a file, or as CSV to standard output. Returns how many photos could not be read."""
    if out and Path(out).is_file() and Path(out).stat().st_size:
        check(
            _holds_answers(out) and not (Path(inputs).exists() and Path(out).samefile(inputs)),
            f"--out would overwrite {out}, and only earlier answers are overwritten. Give another name.",
        )
    loaded, failures = load(model, "cuda" if torch.cuda.is_available() else "cpu"), 0

    def tables() -> Iterator[pd.DataFrame]:
        # Only the last photo settles whether the header needs `error`, so the pieces wait on disk.
        nonlocal failures
        with TemporaryFile() as spool, tqdm(desc="Labelling", unit="row", delay=1, leave=False) as bar:
            pieces = 0
            for table in loaded.stream(inputs, **options):
                failures += table.attrs["failures"]
                pickle.dump(table, spool)
                pieces += 1
                bar.update(len(table))
            spool.seek(0)
            for table in (pickle.load(spool) for _ in range(pieces)):
                yield (table.assign(error=pd.Series(dtype="str")) if failures and "error" not in table else table)

    if out:
        write_table(tables(), out)
    else:
        write_csv(tables(), sys.stdout)
    if failures:
        note(f"{failures:,} photos could not be read; the column 'error' says why. All the others are labelled.")
    return failures
