"""A small picture of each row's photo, in the cell that names it."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from openpyxl.drawing.image import Image as Picture
from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor
from openpyxl.styles import Alignment
from openpyxl.utils.units import pixels_to_EMU, pixels_to_points, points_to_pixels
from PIL import Image

from mdc_lightning.errors import note
from mdc_lightning.inputs.finding import find_photos
from mdc_lightning.inputs.images import Photo, load_images
from mdc_lightning.inputs.paths import listed_photos, pattern_columns
from mdc_lightning.inputs.photo import NAME, PhotoInput, usual_aspect
from mdc_lightning.reporting.workbook.sheet import Sheet
from mdc_lightning.tables.table import Table

MAX_THUMBNAILS = 3_000
# All in pixels. LibreOffice piles up the pictures that lie deeper than 2**31 EMU, or 225,000 pixels, in a wrong row.
_DEPTH = 220_000
_PLAIN_ROW, _LOWEST_ROW, _TALLEST_ROW = 20, 64, 108
_STORED, _MARGIN, _CAPTION = 128, 3, 18
_LEAST_WIDTH = 15  # In characters, of about 7 pixels.
_BATCH = 256
_MARK = b"mdc thumbnail"  # A comment in the JPEG, which outlasts a spreadsheet's renaming of pictures.
_UNDER_PICTURE = Alignment(vertical="bottom", horizontal="left", shrink_to_fit=True)


def photo_columns(table: Table, photos: Sequence[PhotoInput]) -> dict[str, list[Photo | None]]:
    """By each column that names photos, each row's first photo, or None."""
    found: dict[str, list[Photo | None]] = {}
    for photo in photos:
        columns = pattern_columns(photo.pattern_for(table)) if photo.name == NAME else [photo.name]
        if all(map(table.find, columns)):
            names = [next(iter(listed_photos(cell)), "") for cell in photo.cells(table)]
            files = iter(find_photos(filter(None, names), table))
            found[table.need(columns[0])] = [next(files) if name else None for name in names]
    return found


def add_thumbnails(sheet: Sheet, table: Table, photos: Sequence[PhotoInput], order: np.ndarray) -> None:
    """Show the photos, in place of any earlier thumbnails.

    Args:
        sheet: With all its columns.
        table: The same rows.
        photos: The model's inputs that are photos.
        order: The rows' positions, with those first that most need a thumbnail.
    """
    taken = _remove_thumbnails(sheet)
    positions, height = _make_room(sheet, order)
    if len(positions) < len(order):
        note(
            f"Only {len(positions):,} of the {len(order):,} rows get a thumbnail: the most doubtful near the top. "
            f"For one in every row, split the table into {MAX_THUMBNAILS:,} rows each."
        )
    for name, files in photo_columns(table, photos).items():
        column = sheet.columns[name]
        sheet.dimension(name).width = max(sheet.dimension(name).width, _LEAST_WIDTH)
        wanted = [own for own in positions if files[own] and (sheet.rows[own], column) not in taken]
        for start in range(0, len(wanted), _BATCH):
            some = wanted[start : start + _BATCH]
            paths = [file for own in some if (file := files[own])]
            for row, thumbnail in zip(sheet.rows[some], _thumbnails(paths, photos[0]), strict=True):
                if thumbnail:
                    _place(sheet, row, column, thumbnail, height - _MARGIN - _CAPTION)


def _remove_thumbnails(sheet: Sheet) -> set[tuple[int, int]]:
    """Take out an earlier fill's, and lower their rows. Returns the cells that hold the person's own pictures."""
    pictures, taken = sheet.worksheet._images, set()
    theirs = [picture for picture in pictures if _MARK not in picture.ref.getvalue()]
    for picture in (own for own in pictures if hasattr(own.anchor, "_from")):
        row, column = picture.anchor._from.row + 1, picture.anchor._from.col + 1
        if picture in theirs:
            taken.add((row, column))
        elif (sheet.worksheet.row_dimensions[row].height or 0) <= pixels_to_points(_TALLEST_ROW):
            sheet.worksheet.row_dimensions[row].height = None
    pictures[:] = theirs
    return taken


def _make_room(sheet: Sheet, order: np.ndarray) -> tuple[list[int], int]:
    """Choose the rows that get a thumbnail, and make them as tall as ``_DEPTH`` allows.

    Returns:
        Their positions from the top, and their height in pixels.
    """
    dimensions = sheet.worksheet.row_dimensions
    stated = {row: points_to_pixels(own.height) for row, own in dimensions.items() if own.height}
    heights = [max(stated.get(row, 0), _PLAIN_ROW) for row in range(1, sheet.rows[-1] + 1)]
    spare = _DEPTH - np.cumsum(heights)[sheet.rows - 1]  # What the rows down to each can grow by.
    is_in_reach = spare >= min(len(order), MAX_THUMBNAILS) * (_LOWEST_ROW - _PLAIN_ROW)
    positions = sorted(order[is_in_reach[order]][:MAX_THUMBNAILS].tolist())
    if not positions:
        return [], _PLAIN_ROW
    height = min(_TALLEST_ROW, _PLAIN_ROW + int(spare[positions[-1]]) // len(positions))
    if not sheet.original:  # Wrapped text would make the rows between them taller than was reckoned.
        for row in sheet.rows[: positions[-1]]:
            dimensions[row].height = pixels_to_points(_PLAIN_ROW)
    for row in sheet.rows[positions]:
        dimensions[row].height = max(dimensions[row].height or 0, pixels_to_points(height))
    return positions, height


def _thumbnails(paths: Sequence[Photo], photo: PhotoInput) -> list[Image.Image | None]:
    """Each in its photo's own proportions; None for one that cannot be read."""
    squares, errors = load_images(paths, _STORED, photo.black_and_white)
    return [
        None if position in errors else Image.fromarray(square).resize(_fitted(usual_aspect([path]), _STORED))
        for position, (path, square) in enumerate(zip(paths, squares, strict=True))
    ]


def _fitted(aspect: float, side: int) -> tuple[int, int]:
    """The width and height that fill a square."""
    width, height = (side, side / aspect) if aspect > 1 else (side * aspect, side)
    return max(1, round(width)), max(1, round(height))


def _place(sheet: Sheet, row: int, column: int, thumbnail: Image.Image, side: int) -> None:
    """With both corners inside one cell, a picture is sorted and hidden with its row."""

    def corner(x: int, y: int) -> AnchorMarker:
        return AnchorMarker(column - 1, pixels_to_EMU(_MARGIN + x), row - 1, pixels_to_EMU(_MARGIN + y))

    file = BytesIO()
    thumbnail.save(file, "JPEG", quality=80, comment=_MARK)
    width, height = _fitted(thumbnail.width / thumbnail.height, side)
    sheet.worksheet.add_image(Picture(file), TwoCellAnchor("twoCell", corner(0, 0), corner(width, height)))
    sheet.worksheet.cell(row, column).alignment = _UNDER_PICTURE
