"""A small picture of each row's photo, in the cell that names it."""

from collections.abc import Sequence
from io import BytesIO
from itertools import islice

import numpy as np
from openpyxl.drawing.image import Image as Picture
from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor
from openpyxl.styles import Alignment
from openpyxl.utils.units import pixels_to_EMU, pixels_to_points
from PIL import Image

from mdc_lightning.errors import note
from mdc_lightning.inputs.images import load_images
from mdc_lightning.inputs.paths import choose_pattern, listed_photos, locate, pattern_columns
from mdc_lightning.inputs.photo import NAME, PhotoInput, usual_aspect
from mdc_lightning.reporting.workbook.sheet import Sheet
from mdc_lightning.tables.table import Table

MAX_THUMBNAILS = 5_000
_STORED, _SHOWN, _MARGIN, _CAPTION = 128, 88, 3, 18  # In pixels.
_LEAST_WIDTH = 15  # In characters, of about 7 pixels.
_BATCH = 256
_MARK = b"mdc thumbnail"  # A comment in the JPEG, which outlasts a spreadsheet's renaming of pictures.
_UNDER_PICTURE = Alignment(vertical="bottom", horizontal="left", shrink_to_fit=True)


def photo_columns(table: Table, photos: Sequence[PhotoInput]) -> dict[str, list[str]]:
    """By each column that names photos, the name of each row's first photo, or ``""``."""
    found = {}
    for photo in photos:
        columns = pattern_columns(choose_pattern(table, photo.pattern)) if photo.name == NAME else [photo.name]
        if all(map(table.find, columns)):
            found[table.need(columns[0])] = [next(iter(listed_photos(cell)), "") for cell in photo.keys(table)]
    return found


def add_thumbnails(sheet: Sheet, table: Table, photos: Sequence[PhotoInput], order: np.ndarray) -> None:
    """Show the photos, in place of any earlier thumbnails.

    Args:
        sheet: With all its columns.
        table: The same rows.
        photos: The model's inputs that are photos.
        order: The rows' positions, with those first that most need a thumbnail.
    """
    pictures = sheet.worksheet._images
    pictures[:] = [picture for picture in pictures if _MARK not in picture.ref.getvalue()]
    corners = [picture.anchor._from for picture in pictures if hasattr(picture.anchor, "_from")]
    taken = {(corner.row + 1, corner.col + 1) for corner in corners}
    names = photo_columns(table, photos)
    wanted = (
        (sheet.rows[position], sheet.columns[column], own[position])
        for position in order
        for column, own in names.items()
        if own[position] and (sheet.rows[position], sheet.columns[column]) not in taken
    )
    chosen = list(islice(wanted, MAX_THUMBNAILS))
    if next(wanted, None):
        note(f"A workbook gets at most {MAX_THUMBNAILS:,} thumbnails. They go to the most doubtful rows.")
    for column in names:
        sheet.dimension(column).width = max(sheet.dimension(column).width, _LEAST_WIDTH)
    chosen.sort()
    for start in range(0, len(chosen), _BATCH):
        rows, columns, some = zip(*chosen[start : start + _BATCH], strict=True)
        for row, column, thumbnail in zip(rows, columns, _thumbnails(locate(some, table.root), photos[0]), strict=True):
            if thumbnail:
                _place(sheet, row, column, thumbnail)


def _thumbnails(paths: list[str], photo: PhotoInput) -> list[Image.Image | None]:
    """Each in its photo's own proportions; None for one that cannot be read."""
    squares, errors = load_images(paths, _STORED, (photo.levels[0], photo.levels[1]) if photo.levels else None)
    return [
        None if position in errors else Image.fromarray(square).resize(_fitted(usual_aspect([path]), _STORED))
        for position, (path, square) in enumerate(zip(paths, squares, strict=True))
    ]


def _fitted(aspect: float, side: int) -> tuple[int, int]:
    """The width and height that fill a square."""
    width, height = (side, side / aspect) if aspect > 1 else (side * aspect, side)
    return max(1, round(width)), max(1, round(height))


def _place(sheet: Sheet, row: int, column: int, thumbnail: Image.Image) -> None:
    """With both corners inside one cell, a picture is sorted and hidden with its row."""

    def corner(x: int, y: int) -> AnchorMarker:
        return AnchorMarker(column - 1, pixels_to_EMU(_MARGIN + x), row - 1, pixels_to_EMU(_MARGIN + y))

    file = BytesIO()
    thumbnail.save(file, "JPEG", quality=80, comment=_MARK)
    width, height = _fitted(thumbnail.width / thumbnail.height, _SHOWN)
    sheet.worksheet.add_image(Picture(file), TwoCellAnchor("twoCell", corner(0, 0), corner(width, height)))
    own = sheet.worksheet.row_dimensions[row]
    own.height = max(own.height or 0, pixels_to_points(_SHOWN + _MARGIN + _CAPTION))
    sheet.worksheet.cell(row, column).alignment = _UNDER_PICTURE
