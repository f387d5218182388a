"""What a user can say about how a table's file is written, where it cannot be worked out."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from mdc_lightning.errors import check

NO_HEADER = 0
# These are hard to type in a shell.
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "auto": None}


@dataclass(frozen=True)
class Dialect:
    """How a file writes its table. What is None is worked out from the file.

    Attributes:
        encoding: Of a text table; UTF-8 by default.
        separator: The character between the cells of delimited text, or ``tab`` or ``space``.
        header_row: The number, from 1, of the row that names the columns. With 0 there is none, and the columns are
            called ``column_1``, ``column_2`` and so on.
    """

    encoding: str | None = None
    separator: str | None = None
    header_row: int | None = None

    def __post_init__(self) -> None:
        mark, row = self.delimiter, self.header_row
        check(
            mark is None or (len(mark) == 1 and mark not in '"\r\n\0'),
            f"--data.separator is {self.separator!r}; give one character, as in ';', or the word tab or space.",
        )
        check(
            row is None or (type(row) is int and row >= 0),
            f"--data.header_row is {row!r}; give the header's row number, from 1, or {NO_HEADER} if there is none.",
        )

    @classmethod
    def of(cls, settings: Mapping[str, Any], prefix: str = "") -> Self:
        """Pick its settings out of others, which are named with a prefix such as ``data.``."""
        return cls(**{own.name: settings.get(prefix + own.name) for own in fields(cls)})

    @property
    def delimiter(self) -> str | None:
        """The separator as a character."""
        written = self.separator
        return None if written is None else _NAMED_SEPARATORS.get(str(written).lower(), str(written))


DETECT = Dialect()
