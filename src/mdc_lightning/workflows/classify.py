"""``mdc classify``: label new photos or feature rows."""

import pickle
import sys
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pandas as pd
from tqdm import tqdm

from mdc_lightning.errors import note
from mdc_lightning.outputs import check_replaceable, replaceable
from mdc_lightning.tables.guesses import ERROR
from mdc_lightning.tables.sheets import is_workbook
from mdc_lightning.tables.writers import write_csv, write_table
from mdc_lightning.workflows.load import load

Pieces = Iterator[pd.DataFrame]


def classify(model: str | Path, inputs: str | Path, out: str | Path | None = None, **options: Any) -> int:
    """Write the answers to a file, or as CSV to standard output. Returns how many photos could not be read.

    Args:
        model: A checkpoint, a run's folder or an ONNX file.
        inputs: A photo, a folder or a table.
        out: The file to write. One that ends in ``.xlsx`` is a workbook to review.
        options: As for :meth:`~mdc_lightning.inference.model.Model.classify`.
    """
    loaded, failures = load(model, "auto"), 0

    def pieces() -> Pieces:
        nonlocal failures
        with tqdm(desc="Labelling", unit="row", delay=1, leave=False) as bar:
            for piece in loaded.stream(inputs, **options):
                failures += piece.attrs["failures"]
                bar.update(len(piece))
                yield piece
        if out:
            check_replaceable(out)

    if out:
        with replaceable(out, source=inputs):
            if is_workbook(out):
                # openpyxl takes a moment to import, which other formats need not wait for.
                from mdc_lightning.reporting.workbook.answers import table_to_fill, write_answer_workbook

                table = table_to_fill(Path(inputs).expanduser(), loaded.schema, **options)
                write_answer_workbook(pieces(), table, loaded.schema, out)
            else:
                write_table(_when_all_are_known(pieces()), out)
    else:
        write_csv(_as_they_come(pieces(), may_fail=bool(loaded.schema.photos)), sys.stdout)
    if failures:
        note(f"{failures:,} photos could not be read; the column 'error' says why. All the others are labelled.")
    return failures


def _when_all_are_known(pieces: Pieces) -> Pieces:
    """Only the last photo settles whether the header needs ``error``, so the pieces wait on disk."""
    count, any_failed = 0, False
    with TemporaryFile() as spool:
        for piece in pieces:
            pickle.dump(piece, spool)
            count, any_failed = count + 1, any_failed or bool(piece.attrs["failures"])
        spool.seek(0)
        waiting = (pickle.load(spool) for _ in range(count))
        yield from map(_with_error_column, waiting) if any_failed else waiting


def _as_they_come(pieces: Pieces, may_fail: bool) -> Pieces:
    """A header that goes out before all the photos are read must have ``error``, in case a later one needs it."""
    first = list(islice(pieces, 2))
    every = chain(first, pieces)
    for piece in map(_with_error_column, every) if may_fail and len(first) > 1 else every:
        yield piece
        sys.stdout.flush()


def _with_error_column(piece: pd.DataFrame) -> pd.DataFrame:
    return piece if ERROR in piece else piece.assign(**{ERROR: pd.Series(dtype="str")})
