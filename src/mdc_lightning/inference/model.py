"""A trained model, ready to label rows."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError, check, listed, note
from mdc_lightning.inference.answers import answer_table, filled_table, in_notation_of
from mdc_lightning.inference.backend import Backend, Request, Scores
from mdc_lightning.inference.given import given_labels, informed
from mdc_lightning.inference.review import review_threshold
from mdc_lightning.inference.sources import Reading, as_frame, pieces
from mdc_lightning.inputs.paths import given_pattern
from mdc_lightning.inputs.rows import InputRows, row_keys, with_absent_columns
from mdc_lightning.tables.cells import as_text
from mdc_lightning.tables.dialect import Dialect
from mdc_lightning.tables.guesses import ERROR
from mdc_lightning.tables.markers import Declared
from mdc_lightning.tables.numbers import Decimal
from mdc_lightning.tables.reading import has_values
from mdc_lightning.tables.table import Table

Extractor = Callable[[np.ndarray], Any]

_BATCH_VALUES = 1 << 19


class Model:
    """Labels rows with a backend's scores.

    Attributes:
        schema: What it takes from a row.
        labels: Its dimensions and classes.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend, self.schema, self.labels = backend, backend.schema, backend.labels
        self._hierarchy = self.schema.hierarchy(self.labels)

    def classify(
        self,
        inputs: Any,
        *,
        top_k: int = 1,
        probabilities: bool = False,
        embeddings: bool = False,
        min_accuracy: float | None = None,
        fill: bool = False,
        budget: float | None = None,
        confidence: float | None = None,
        image_column: str | None = None,
        image_pattern: str | None = None,
        encoding: str | None = None,
        decimal: Decimal | None = None,
        missing: Declared = None,
        missing_labels: Declared = None,
        missing_inputs: Declared = None,
        separator: str | None = None,
        header_row: int | None = None,
        download: bool = False,
    ) -> pd.DataFrame:
        """One row per input, in order: ``image`` or ``row``, then each ``<name>`` and ``<name>_confidence``.

        If a photo cannot be read, its answers are empty and a column ``error`` says why.

        Args:
            inputs: The path of a photo, a folder or a table; a DataFrame; one or several photos, each a path, the
                bytes of a file, a Pillow image or an array; or an array of feature rows.
            top_k: List this many classes per dimension: ``<name>``, ``<name>_2`` and so on.
            probabilities: Add ``<name>=<class>`` for every class.
            embeddings: Add ``<name>_embedding``, a unit vector for finding rows that are similar in that dimension.
            min_accuracy: Add ``<name>_review``, true for the cells to check so that the others reach this accuracy.
            fill: Return the input table with only its empty label cells filled.
            budget: For MCC, the most to spend, in place of the model's own.
            confidence: For MCC, the probability above which reading stops, in place of the model's own.
            image_column: The table's column of paths.
            image_pattern: Makes the paths from other columns instead, as in ``images/{id}.jpg``.
            encoding: Of a text table; UTF-8 by default.
            decimal: The decimal mark, where the table's numbers leave it open.
            missing: Cell values that mean "no value", beside those of the training table.
            missing_labels: The same, in label columns only.
            missing_inputs: The same, in input columns only.
            separator: The character between a text table's cells, or ``tab`` or ``space``.
            header_row: The number, from 1, of the row that names the columns, or 0 if there is none.
            download: Fetch the photos that are given as web addresses.
        """
        request = Request(top_k, probabilities, embeddings, min_accuracy, budget, confidence)
        reading = self._reading(
            image_column,
            image_pattern,
            encoding,
            decimal,
            missing,
            missing_labels,
            missing_inputs,
            separator,
            header_row,
            download,
        )
        return pd.concat(list(self._stream(inputs, request, reading, fill)), ignore_index=True)

    def stream(
        self,
        inputs: Any,
        *,
        top_k: int = 1,
        probabilities: bool = False,
        embeddings: bool = False,
        min_accuracy: float | None = None,
        fill: bool = False,
        budget: float | None = None,
        confidence: float | None = None,
        **reading: Any,
    ) -> Iterator[pd.DataFrame]:
        """As :meth:`classify`, with its arguments, but a piece at a time, so that memory stays flat.

        A piece's ``attrs["failures"]`` counts its rows that could not be read.
        """
        request = Request(top_k, probabilities, embeddings, min_accuracy, budget, confidence)
        return self._stream(inputs, request, self._reading(**reading), fill)

    def classify_lazily(
        self,
        extractors: Sequence[Extractor] | Mapping[str, Extractor],
        rows: int,
        *,
        top_k: int = 1,
        probabilities: bool = False,
        min_accuracy: float | None = None,
        budget: float | None = None,
        confidence: float | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Label rows whose features do not exist yet, with an MCC model. The options are those of :meth:`classify`.

        Args:
            extractors: One function per modality, in order or by name. It gets the positions of the rows that
                need it, none twice, and returns their raw features: an array or DataFrame, a row for each.
            rows: How many rows there are.
        """
        request = Request(top_k, probabilities, False, min_accuracy, budget, confidence)
        modalities, read_as = self.backend.modalities(), self._reading(**reading)
        functions = dict(extractors if isinstance(extractors, Mapping) else zip(modalities, extractors, strict=False))
        check(
            len(extractors) == len(modalities) and set(functions) == set(modalities),
            f"Give an extractor for each of {listed(modalities)}.",
        )

        def extract(modality: str, positions: np.ndarray) -> dict[str, Any]:
            source, raw, names = f"The result for {modality!r}", functions[modality](positions), modalities[modality]
            check(len(raw) == len(positions), f"{source} has {len(raw)} rows, where {len(positions)} were asked for.")
            table = Table(
                as_text(as_frame(raw, names, source)), source, markers=read_as.markers, decimal=read_as.decimal
            )
            inputs = {name: self.schema.inputs[name] for name in names}
            rows = InputRows.read(self.schema.with_decimal(table), inputs)
            for row, reason in rows.errors.items():
                raise InputError(f"{source}: the photo of row {positions[row]} cannot be read ({reason}).")
            return rows.encoded

        scores = self.backend.score_lazily(rows, extract, request)
        return (
            answer_table(scores, self.labels, request, self._thresholds(min_accuracy)).rename_axis("row").reset_index()
        )

    def _reading(
        self,
        image_column: str | None = None,
        image_pattern: str | None = None,
        encoding: str | None = None,
        decimal: Decimal | None = None,
        missing: Declared = None,
        missing_labels: Declared = None,
        missing_inputs: Declared = None,
        separator: str | None = None,
        header_row: int | None = None,
        download: bool = False,
    ) -> Reading:
        markers = self.schema.markers.plus(missing, missing_labels, missing_inputs)
        dialect = Dialect(encoding, separator, header_row)
        return Reading(markers, given_pattern(image_column, image_pattern), dialect, decimal, download)

    def _stream(self, inputs: Any, request: Request, reading: Reading, fill: bool) -> Iterator[pd.DataFrame]:
        self.backend.check(request)
        thresholds, done = self._thresholds(request.min_accuracy), 0
        for table in pieces(inputs, self.schema, reading):
            check(not fill or table.photos is None, "fill needs a table as its input.")
            readable = with_absent_columns(replace(table, kept=done + table.positions), self.schema.inputs)
            scores, errors = (self._score_lazily if self.backend.reads_lazily else self._score)(readable, request)
            if fill and self._hierarchy.rules:
                scores = informed(scores, given_labels(table, self.labels), self._hierarchy)
            labels = in_notation_of(table, self.labels) if fill else self.labels
            answers = answer_table(scores, labels, request, thresholds)
            answers = answers.drop(list(errors)).reindex(answers.index) if errors else answers
            keys = row_keys(readable, self.schema.inputs)
            answers = filled_table(table, answers, self.labels) if fill else pd.concat([keys, answers], axis=1)
            yield _with_errors(answers, table, errors)
            done += len(table)
        check(done, "There is nothing to label: the input is empty.")

    def _score_lazily(self, table: Table, request: Request) -> tuple[Scores, dict[int, str]]:
        modalities, errors = self.backend.modalities(), dict[int, str]()

        def extract(modality: str, positions: np.ndarray) -> dict[str, Any]:
            inputs = {name: self.schema.inputs[name] for name in modalities[modality]}
            rows = InputRows.read(table.take(positions), inputs)
            errors.update({int(positions[row]): reason for row, reason in rows.errors.items()})
            return rows.encoded

        return self.backend.score_lazily(len(table), extract, request), errors

    def _score(self, table: Table, request: Request) -> tuple[Scores, dict[int, str]]:
        """Also says, by position, why a row could not be read."""
        rows = InputRows.read(table, self.schema.inputs)
        encoded = rows.with_raw_features() if self.backend.takes_raw_features else rows.encoded
        width = sum(map(math.prod, self.schema.shapes.values()))
        step = min(4096, max(16, _BATCH_VALUES // width))
        batches = (
            {name: values[start : start + step] for name, values in encoded.items()}
            for start in range(0, len(rows.table), step)
        )
        scores = Scores.cat([self.backend.score(batch, request) for batch in batches])
        if scores.unfamiliar is not None:
            scores = replace(scores, unfamiliar=scores.unfamiliar | rows.have_strays())
        return scores, rows.errors

    def _thresholds(self, min_accuracy: float | None) -> list[float] | None:
        if min_accuracy is None:
            return None
        if not self.backend.review_curves.any():
            note(
                "This model's confidences were never calibrated, so all cells are marked for review. It had no "
                "validation rows, or was saved in the middle of its fit."
            )
            return [math.inf] * len(self.labels.names)
        found = [review_threshold(curve, min_accuracy) for curve in self.backend.review_curves]
        if unsupported := [own.name for own in self.labels.columns if found[own.dimensions[0]] is None]:
            note(
                f"The validation rows cannot support an accuracy of {min_accuracy} for {listed(unsupported)}, "
                "so all those cells are marked for review."
            )
        return [math.inf if threshold is None else threshold for threshold in found]


def _with_errors(answers: pd.DataFrame, table: Table, errors: dict[int, str]) -> pd.DataFrame:
    """Say why rows have no answer. An empty row needs no reason."""
    filled = has_values(table.cells)
    errors = {row: reason for row, reason in errors.items() if filled[row]}
    if errors:
        row, reason = next(iter(errors.items()))
        check(
            ERROR not in answers,
            f"{table.source}, row {table.cells.index[row]}: the photo cannot be read ({reason}), and the "
            "table already has a column 'error'. Rename or delete it.",
        )
        answers[ERROR] = pd.Series(errors, dtype="str")
    answers.attrs["failures"] = len(errors)
    return answers
