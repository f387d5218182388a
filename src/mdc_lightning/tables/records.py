"""Tables in JSON: an object on each line, an array of objects, and the other layouts that pandas writes."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from mdc_lightning.errors import InputError, check, listed
from mdc_lightning.tables.cells import spell
from mdc_lightning.tables.dialect import Dialect
from mdc_lightning.tables.formats import Format, open_text, text_lines
from mdc_lightning.tables.headers import FILE, Line, find_header
from mdc_lightning.tables.limits import MAX_JSON_CHARACTERS, check_columns

Record = tuple[int, dict[str, Any]]
Lines = tuple[Line, Iterator[Line]]

_MEND = 'Write it as an array with an object for each row, as pandas does with orient="records".'
_START = 1 << 20


def json_lines(path: Path, kind: Format, dialect: Dialect, key_rows: int | None = None) -> Lines:
    """The header, and each row's cells. A key that a row lacks is an empty cell.

    Any line may bring a new key, so they are all read twice, unless ``key_rows`` says how many to take the keys from.
    """
    if is_line_by_line(path, kind, dialect.encoding):
        names = _keys(islice(_each_line(path, dialect.encoding), key_rows), path)
        return _under(names, _each_line(path, dialect.encoding))
    content = _unwrapped(_load(path, dialect.encoding), path)
    if content and all(isinstance(row, list) for row in content):
        lines = ((number, list(map(spell, row))) for number, row in enumerate(content, 1))
        return find_header(path, lines, dialect.header_row)
    records = [_record(number, row, path) for number, row in enumerate(content, 1)]
    return _under(_keys(records, path), records)


def is_line_by_line(path: Path, kind: Format, encoding: str | None) -> bool:
    """Either form comes under either name: Hugging Face calls its lines ``.json``."""
    with open_text(path, encoding) as file:
        start = file.read(_START).lstrip()
    if not start.startswith("{"):
        return False
    try:
        _, end = json.JSONDecoder().raw_decode(start)
    except (ValueError, RecursionError):
        return kind is Format.JSON_LINES
    return kind is Format.JSON_LINES or bool(start[end:].strip())


def _each_line(path: Path, encoding: str | None) -> Iterator[Record]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(text_lines(file, path), 1):
            if line.strip():
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise InputError(f"{path}, row {number}: this is not a JSON object ({error}).") from error
                yield _record(number, row, path)


def _record(number: int, row: Any, path: Path) -> Record:
    if not isinstance(row, dict):
        raise InputError(f"{path}, row {number}: this is not a JSON object.")
    return number, row


def _keys(records: Iterable[Record], path: Path) -> list[str]:
    keys: dict[str, None] = {}
    for _, row in records:
        if not row.keys() <= keys.keys():
            keys |= dict.fromkeys(row)
            check_columns(len(keys), path)
    check(keys, f"{path} is empty.")
    return list(keys)


def _under(names: list[str], records: Iterable[Record]) -> Lines:
    return (0, names), ((number, [spell(row.get(name, "")) for name in names]) for number, row in records)


def _load(path: Path, encoding: str | None) -> Any:
    with open_text(path, encoding) as file:
        text = file.read(MAX_JSON_CHARACTERS + 1)
    check(
        len(text) <= MAX_JSON_CHARACTERS,
        f"{path} is over the limit of {MAX_JSON_CHARACTERS:,} characters for JSON in one piece. Save it as JSON Lines.",
    )
    check(text and not text.isspace(), f"{path} is empty.")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def _unwrapped(content: Any, path: Path) -> list[Any]:
    """The rows of a document, in whichever layout."""
    if isinstance(content, list):
        return content
    check(isinstance(content, dict) and content, f"{path} holds no table. {_MEND}")
    if isinstance(content.get("columns"), list) and _is_list_of(content.get("data"), list):  # pandas' `split`.
        return _zipped([spell(name) for name in content["columns"]], content["data"], path)
    if isinstance(content.get("schema"), dict) and _is_list_of(content.get("data"), dict):  # pandas' `table`.
        is_numbered = content["schema"].get("primaryKey") == ["index"]
        return [{k: v for k, v in row.items() if k != "index" or not is_numbered} for row in content["data"]]
    if arrays := [key for key, value in content.items() if _is_list_of(value, dict)]:
        check(len(arrays) == 1, f"{path} holds several tables: {listed(arrays)}. {_MEND}")
        return content[arrays[0]]
    if all(isinstance(value, list) for value in content.values()):
        check(len({len(column) for column in content.values()}) == 1, f"{path}: its columns differ in length.")
        return _zipped(list(content), zip(*content.values(), strict=True), path)
    if all(isinstance(value, dict) for value in content.values()):
        return _from_nested(content, path)
    if _are_files(content):
        return [{"image": name, "label": label} for name, label in content.items()]
    return [content]


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _zipped(names: list[str], rows: Iterable[Collection[Any]], path: Path) -> list[dict[str, Any]]:
    check(len(set(names)) == len(names), f"{path}: the header repeats a name. Give each column its own.")
    records = []
    for number, row in enumerate(rows, 1):
        if len(row) != len(names):
            raise InputError(f"{path}, row {number}: {len(row)} cells under a header of {len(names)}.")
        records.append(dict(zip(names, row, strict=True)))
    return records


def _from_nested(content: dict[str, dict[str, Any]], path: Path) -> list[dict[str, Any]]:
    """pandas' ``columns`` and ``index``. The keys that are numbers or file names are those of the rows."""
    inner = {key for own in content.values() for key in own}
    by_row, by_column = (_are_numbers(keys) or _are_files(keys) for keys in (content, inner))
    check(by_row != by_column, f"{path}: the keys {listed(content, 4)} could name rows or columns. {_MEND}")
    rows = content
    if by_column:
        rows = {}
        for name, column in content.items():
            for key, cell in column.items():
                rows.setdefault(key, {})[name] = cell
    return [{"image": key} | row for key, row in rows.items()] if _are_files(rows) else list(rows.values())


def _are_numbers(keys: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?\d+", key) for key in keys)


def _are_files(keys: Iterable[str]) -> bool:
    return all(FILE.search(key) for key in keys)
