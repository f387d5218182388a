"""The form that a model takes: a field for each input, and what a request put in them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from mdc_lightning.addresses import start_of
from mdc_lightning.errors import InputError, check, choices, listed
from mdc_lightning.inputs.album import AlbumInput
from mdc_lightning.inputs.base import Input
from mdc_lightning.inputs.category import CategoryInput
from mdc_lightning.inputs.number import NumberInput
from mdc_lightning.inputs.paths import pattern_columns
from mdc_lightning.inputs.photo import NAME, PhotoInput
from mdc_lightning.inputs.tensor import TensorInput
from mdc_lightning.schema import Schema
from mdc_lightning.tables.reading import find_column

MAX_CHARACTERS = 100_000


@dataclass(frozen=True)
class Upload:
    """A file of a request. Its name is only ever shown."""

    name: str
    content: bytes


@dataclass(frozen=True)
class Field:
    """One input in the form.

    Attributes:
        name: That of the input's column in the training table.
        input: What reads it.
    """

    name: str
    input: Input

    @property
    def photos(self) -> int:
        """The most files that it takes."""
        return self.input.slots if isinstance(self.input, AlbumInput) else int(isinstance(self.input, PhotoInput))

    @property
    def is_number(self) -> bool:
        return isinstance(self.input, NumberInput)

    @property
    def categories(self) -> Sequence[str]:
        return self.input.categories if isinstance(self.input, CategoryInput) else ()


@dataclass(frozen=True)
class Submission:
    """What one request holds, by the names of the inputs."""

    cells: dict[str, str] = field(default_factory=dict)
    uploads: dict[str, list[Upload]] = field(default_factory=dict)


class Form:
    """The fields of one model.

    Attributes:
        schema: The model's.
        fields: By name.
        required: The names of those that a request must have, as a table must have their columns.
    """

    def __init__(self, schema: Schema) -> None:
        check(
            not isinstance(schema.main, TensorInput),
            "This model takes tensors that its Dataset prepared, which a form cannot hold. To serve it, train on a "
            "Dataset that yields Pillow images or uint8 tensors.",
        )
        self.schema = schema
        self.fields = {own.name: own for own in (Field(_column_of(own), own) for own in schema.inputs.values())}
        is_alone = len(self.fields) == 1
        self.required = [name for name, own in self.fields.items() if is_alone or not own.input.may_be_absent]

    def read(self, parts: Iterable[tuple[str, str | Upload]]) -> Submission:
        """Sort a request's parts into the fields, and refuse what does not fit them."""
        submission, given = Submission(), set()
        for name, value in parts:
            own = self._find(name)
            if own.photos:
                _add_photo(submission, own, value)
            else:
                _add_cell(submission, own, value)
            if not own.photos or own.input.name in submission.uploads:
                given.add(own.name)
        if absent := [name for name in self.required if name not in given]:
            is_photo = self.fields[absent[0]].photos
            mend = "Upload a photo under that name." if is_photo else "Send an empty field where there is no value."
            raise InputError(f"The form lacks {listed(absent)}. {mend}")
        if not submission.uploads and not any(submission.cells.values()):
            raise InputError(f"The form is empty. Fill in any of {listed(self.fields)}.")
        return submission

    def _find(self, name: str) -> Field:
        if name in self.fields:
            return self.fields[name]
        if found := find_column(self.fields, name):
            return self.fields[found]
        if name == NAME and NAME in self.schema.inputs:  # As in a table, the main photo may always go by this name.
            return next(own for own in self.fields.values() if own.input.name == NAME)
        raise InputError(f"The model has no input {start_of(name, 80)!r}. {choices(name[:80], self.fields)}")


def _column_of(own: Input) -> str:
    """The main photo keeps the name of its column, unless its paths were made by a pattern."""
    if not isinstance(own, PhotoInput) or own.name != NAME:
        return own.name
    column = pattern_columns(own.pattern)[0]
    return column if own.pattern == f"{{{column}}}" else NAME


def _add_photo(submission: Submission, own: Field, value: str | Upload) -> None:
    if value in ("", Upload("", b"")):  # What a browser sends for a file that was not chosen.
        return
    if isinstance(value, str):
        raise InputError(
            f"{own.name!r} takes an uploaded file, never a path or an address. With curl: -F '{own.name}=@photo.jpg'."
        )
    uploads = submission.uploads.setdefault(own.input.name, [])
    uploads.append(value)
    check(len(uploads) <= own.photos, f"{own.name!r} has too many photos; the model takes {own.photos}.")


def _add_cell(submission: Submission, own: Field, value: str | Upload) -> None:
    if isinstance(value, Upload):
        raise InputError(f"{own.name!r} takes text, not a file.")
    check(own.input.name not in submission.cells, f"The form has {own.name!r} twice. Send it once.")
    check(len(value) <= MAX_CHARACTERS, f"{own.name!r} is over the limit of {MAX_CHARACTERS:,} characters.")
    submission.cells[own.input.name] = value.strip()
