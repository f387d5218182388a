"""Letter, regenerated: coloured capitals on coloured backgrounds, long-tailed in all three dimensions."""

from collections.abc import Mapping
from functools import cached_property
from itertools import product
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from mdc_lightning.data.image_table import ImageDataModule
from mdc_lightning.errors import check
from mdc_lightning.inputs.base import Input
from mdc_lightning.inputs.cache import Photos, digests_of
from mdc_lightning.inputs.photo import NAME, PhotoInput
from mdc_lightning.inputs.rows import InputRows
from mdc_lightning.schema import Schema
from mdc_lightning.tables.table import Table

COLOURS = {
    "red": (220, 20, 60),
    "orange": (255, 165, 0),
    "yellow": (255, 255, 0),
    "green": (0, 128, 0),
    "cyan": (0, 255, 255),
    "blue": (0, 0, 255),
    "purple": (128, 0, 128),
    "pink": (255, 192, 203),
    "chocolate": (210, 105, 30),
    "silver": (192, 192, 192),
}
_FACES = [
    *(
        f"DejaVu{family}{style}"
        for family in ("Sans", "SansMono")
        for style in ("", "-Bold", "-Oblique", "-BoldOblique")
    ),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
    *(f"cm{style}10" for style in ("b", "mi", "r", "ss", "ti", "tt")),
]
_STYLES = list(product(_FACES, (80, 100, 120)))
_CANVAS = 128
_TRAIN_SHARE = 0.8


class LetterDataModule(ImageDataModule):
    """The IMAM paper's Letter set, drawn with the fonts that ship with matplotlib. Nothing is downloaded.

    The dimensions are ``letter`` (26), ``colour`` (10) and ``background`` (9: its position among the colours
    other than the letter's).

    Args:
        balanced: Validate on one image and test on two of every combination. False draws both from the
            long-tailed images, as the paper does; every method then scores near 99%.
        head_rows: Images of the commonest combination; 300 gives 13,674 in all.
        letters: Use only this many letters, from A.
        shift: In training, move each image by up to this many pixels.
    """

    source = "Letter"

    def __init__(
        self, balanced: bool = True, head_rows: int = 300, letters: int = 26, shift: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(shift=shift, **kwargs)
        check(2 <= letters <= 26 and head_rows > 0, "letters must be from 2 to 26, and head_rows at least 1.")
        self.balanced, self.head_rows, self.letters = balanced, head_rows, letters

    @cached_property
    def plan(self) -> pd.DataFrame:
        """Each image's letter, colour, background and style as numbers, and its split."""
        rng = np.random.default_rng(self.seed)
        images = []
        for a, b, c in product(range(self.letters), range(10), range(9)):
            count = int(self.head_rows * 0.02 ** (a / 25) * 0.02 ** (b / 9) * 0.02 ** (c / 8))
            styles = rng.permutation(len(_STYLES))
            if self.balanced:
                images += [
                    (a, b, c, style, split) for style, split in zip(styles, ("val", "test", "test"), strict=False)
                ]
                styles = styles[3:]
            images += [(a, b, c, style, "train" if self.balanced else "") for style in np.resize(styles, count)]
        plan = pd.DataFrame(images, columns=["letter", "colour", "background", "style", "split"])
        spare = plan[plan.split == "train"].sample(frac=1 - _TRAIN_SHARE, random_state=rng)
        return plan.drop(spare.index).reset_index(drop=True)

    def read(self, model: Schema | None) -> pd.DataFrame:
        plan = self.plan
        columns = {
            "image": [f"letter-{row}" for row in plan.index],
            "letter": np.array(list(ascii_uppercase))[plan.letter],
            "colour": np.array(list(COLOURS))[plan.colour],
            "background": plan.background + 1,
            "split": plan.split,
        }
        return pd.DataFrame(columns).astype("str")

    @property
    def has_published_split(self) -> bool:
        return True

    def create_photo(self, table: Table) -> PhotoInput:
        return PhotoInput(NAME, self.image_size or min(self.min_image_size, self.max_image_size))

    def suit_photos(self, photos: dict[str, PhotoInput], table: Table) -> dict[str, PhotoInput]:
        return photos

    def read_inputs(self, table: Table, inputs: Mapping[str, Input]) -> InputRows:
        check(list(inputs) == [NAME], "Letter's only input is its image.")
        pixels = self._draw(inputs[NAME].shape[0])
        # It has no sketches: letters that differ only in their face are meant to be different images.
        return InputRows(
            table, inputs, {NAME: Photos(list(pixels), pixels.shape[1], None, pixels, {}, digests_of(pixels))}
        )

    def _draw(self, size: int) -> np.ndarray:
        plan, palette = self.plan, np.array(list(COLOURS.values()), dtype=np.float32)
        glyphs = _draw_glyphs(self.letters, size)
        ink, paper = palette[plan.colour], palette[plan.background + (plan.background >= plan.colour)]
        pixels = np.empty((len(plan), size, size, 3), dtype=np.uint8)
        for row, (letter, style) in enumerate(zip(plan.letter, plan["style"], strict=True)):
            pixels[row] = paper[row] + glyphs[style, letter] * (ink[row] - paper[row]) + 0.5
        return pixels


def _draw_glyphs(letters: int, size: int) -> np.ndarray:
    """``(styles, letters, size, size, 1)``: how much of each pixel is ink."""
    import matplotlib

    glyphs = np.empty((len(_STYLES), letters, size, size, 1), dtype=np.float32)
    for style, (face, points) in enumerate(_STYLES):
        font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{face}.ttf"), points)
        for position, letter in enumerate(ascii_uppercase[:letters]):
            canvas = Image.new("L", (_CANVAS, _CANVAS))
            left, top, right, bottom = font.getbbox(letter)
            corner = (_CANVAS - left - right) // 2, (_CANVAS - top - bottom) // 2
            ImageDraw.Draw(canvas).text(corner, letter, 255, font)
            glyphs[style, position, ..., 0] = np.asarray(canvas.resize((size, size), Image.Resampling.BICUBIC)) / 255
    return glyphs
