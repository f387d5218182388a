"""From requests to a table's rows, and from the table of answers back to one object for each.

All that can be wrong with a request is found while it is alone, so that it cannot bear on the others in its batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError, listed
from mdc_lightning.inference.backend import Request
from mdc_lightning.inference.model import Model
from mdc_lightning.inputs.images import load_image, open_photo, why_unreadable
from mdc_lightning.inputs.number import NumberInput
from mdc_lightning.inputs.paths import IMAGE_COLUMN
from mdc_lightning.inputs.photo import NAME, PhotoInput
from mdc_lightning.schema import Schema
from mdc_lightning.serving.form import Submission, Upload
from mdc_lightning.tables.markers import blanked
from mdc_lightning.tables.numbers import decimal_mark, parse_numbers
from mdc_lightning.tables.table import Table

MAX_PIXELS = 52_000_000  # Just over the photos of a 50-megapixel camera.

Answer = dict[str, Any]

_SOURCE = "A request"
_LONGEST_NUMBER = 100
_THUMBNAIL_BYTES, _THUMBNAIL_PIXELS = 8_000, 160 * 160


@dataclass(frozen=True)
class Row:
    """One request, ready to join others.

    Attributes:
        cells: By input. Numbers are spelled in one way.
        photos: By input, decoded and at the model's size.
        image: What the client calls the main photo.
    """

    cells: dict[str, str]
    photos: dict[str, list[np.ndarray]]
    image: str = ""


def prepare(submission: Submission, schema: Schema) -> Row:
    """Read a request's numbers and decode its photos."""
    cells = submission.cells | _plain_numbers(submission.cells, schema)
    photos = {
        own.name: [_decode(upload, own) for upload in submission.uploads.get(own.name, ())] for own in schema.photos
    }
    return Row(cells, photos, "; ".join(upload.name for upload in submission.uploads.get(NAME, ())))


def is_thumbnail(submission: Submission) -> bool:
    """Whether a request holds just one photo, so small that decoding it costs less than handing it to a thread."""
    uploads = [upload for own in submission.uploads.values() for upload in own]
    if submission.cells or len(uploads) != 1 or len(uploads[0].content) > _THUMBNAIL_BYTES:
        return False
    try:
        return open_photo(uploads[0].content, _THUMBNAIL_PIXELS).format in ("JPEG", "PNG")
    except Exception:  # It is larger, or damaged, which `prepare` will say.
        return False


def example_row(schema: Schema) -> Row:
    """A row that any model of this schema can answer."""
    numbers = {name: repr(own.mean) for name, own in schema.inputs.items() if isinstance(own, NumberInput)}
    return Row(numbers, {own.name: [np.full((own.size, own.size, 3), 128, np.uint8)] for own in schema.photos})


def answer(rows: Sequence[Row], model: Model, request: Request) -> list[Answer]:
    """For each row, what ``classify`` gives for a table of that row alone, in built-in types."""
    (table,) = model.stream(
        _as_table(rows, model.schema),
        top_k=request.top_k,
        probabilities=request.probabilities,
        min_accuracy=request.min_accuracy,
    )
    names = table.columns.tolist()
    answers = [dict(zip(names, own, strict=True)) for own in table.to_numpy(object, na_value=None).tolist()]
    for row, own in zip(rows, answers, strict=True):
        if "row" in own and "row" not in model.labels.names:
            own["row"] = 0
        if model.schema.photos and NAME in own:
            own[NAME] = row.image
    return answers


def _as_table(rows: Sequence[Row], schema: Schema) -> Table:
    """The cells of photos hold names that are made here, so no text of a client's is ever taken for a path."""
    attached: dict[str, np.ndarray] = {}

    def attach(pixels: np.ndarray) -> str:
        name = f"{len(attached)}.png"
        attached[name] = pixels
        return name

    columns = {name: [row.cells.get(name, "") for row in rows] for name in schema.inputs}
    for own in schema.photos:
        columns[own.name] = [",".join(map(attach, row.photos[own.name])) for row in rows]
    return Table(pd.DataFrame(columns, dtype="str"), _SOURCE, decimal=".", pattern=IMAGE_COLUMN, attached=attached)


def _decode(upload: Upload, own: PhotoInput) -> np.ndarray:
    try:
        return load_image(upload.content, own.size, own.black_and_white, MAX_PIXELS)
    except Exception as error:  # Decoders raise many kinds for a damaged file.
        raise InputError(f"The photo {upload.name!r} cannot be read: {why_unreadable(error, MAX_PIXELS)}.") from None


def _plain_numbers(cells: dict[str, str], schema: Schema) -> dict[str, str]:
    """The numeric cells, read with the decimal mark that they themselves show, and written with a point."""
    numeric = {name: cell for name, cell in cells.items() if isinstance(schema.inputs[name], NumberInput)}
    if not numeric:
        return {}
    if too_long := [name for name, cell in numeric.items() if len(cell) > _LONGEST_NUMBER]:
        raise InputError(f"{listed(too_long)} must be a number, of at most {_LONGEST_NUMBER} characters.")
    column = blanked(pd.Series(numeric, dtype="str"), schema.markers.inputs)
    try:
        mark = decimal_mark([column], _SOURCE)
    except InputError:
        with_comma = [name for name, cell in numeric.items() if "," in cell]
        raise InputError(
            f"It is unclear whether the comma in {listed(with_comma)} marks decimals or thousands. Write numbers "
            "with a decimal point and nothing between the thousands."
        ) from None
    values, bad = parse_numbers(column, mark)
    if bad.any():
        faults = ", ".join(f"{name!r} is {cell!r}" for name, cell in column[bad].head(8).items())
        raise InputError(f"Not a finite number: {faults}. Mend it, or leave the field empty.")
    # All the digits, in a notation that no marker of a gap has.
    return {name: "" if np.isnan(value) else f"{value:.17e}" for name, value in zip(numeric, values, strict=True)}
