"""The table that a tree such as ``<type>/<colour>/photo.jpg`` spells out."""

from pathlib import Path
from statistics import mode

import pandas as pd

from mdc_lightning.errors import InputError, check, listed
from mdc_lightning.inputs.folders import PLAIN_NAMES, loose
from mdc_lightning.inputs.paths import find_images
from mdc_lightning.tables.sides import SPELLINGS


def read_tree(root: Path, names: list[str] | None, unlabelled: bool = False) -> pd.DataFrame:
    """``image``, perhaps ``split``, and a column per level of folders.

    Args:
        root: The top folder.
        names: Of the levels.
        unlabelled: Also take photos that lie in no class's folder at all.
    """
    photos = [path.relative_to(root) for path in find_images(root)]
    check(photos, f"There are no photos under {root}.")
    usual = mode(len(photo.parts) for photo in photos) - 1
    tops = dict.fromkeys(photo.parts[0] for photo in photos if len(photo.parts) > 1)
    sides, others = [top for top in tops if top.lower() in SPELLINGS], [t for t in tops if t.lower() not in SPELLINGS]
    # One such name among others is a class, as the train is among vehicles.
    check(len(sides) < 2 or not others, f"{root} has {listed(others)} beside its splits {listed(sides)}. Move them.")
    for photo in photos:
        if len(photo.parts) - 1 != usual:
            raise InputError(
                f"{root}: {str(photo)!r} lies at depth {len(photo.parts) - 1}, and most photos at {usual}. Move it; "
                "for photos that lack a label, use a table."
            )
        if str(photo).encode(errors="ignore").decode() != str(photo):
            raise InputError(f"{root}: the name {str(photo)!r} is not UTF-8. Rename it.")
    keys = ["image", "split"] if sides and not others else ["image"]
    depth = usual - len(keys) + 1
    names = [] if unlabelled and not depth else names or [f"level_{level + 1}" for level in range(depth)]
    check(
        len(names) == len({*names} - {"image", "split"}) == depth,
        f"The photos under {root} lie {depth} folders deep, so --labels must give {depth} different names, "
        "other than 'image' and 'split'.",
    )
    rows = [(photo.as_posix(), *photo.parts[:-1]) for photo in photos]
    return pd.DataFrame(rows, index=range(1, len(rows) + 1), columns=keys + names, dtype="str")


def has_classes(tree: pd.DataFrame) -> bool:
    """Whether some level of a tree's table has several folders that could name classes."""
    levels = [name for name in tree if name not in ("image", "split")]
    return any(len(set(map(loose, tree[name].unique())) - PLAIN_NAMES) > 1 for name in levels)
