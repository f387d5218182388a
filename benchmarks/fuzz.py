"""Fuzz the readers of tables: ``python benchmarks/fuzz.py [READER ...] --seconds 60``.

Each case is a sound file, damaged at random. Any result but a table or an ``InputError`` is a fault, and so is a case
that takes over two seconds. A case depends only on its seed, so ``--seed N --cases 1`` repeats one.
"""

import argparse
import gzip
import json
import logging
import math
import random
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from mdc_lightning.errors import InputError
from mdc_lightning.tables.benchmark_formats import read_described
from mdc_lightning.tables.dialect import DETECT, Dialect
from mdc_lightning.tables.numbers import decimal_mark, parse_numbers
from mdc_lightning.tables.spellings import natural_order

SLOW_SECONDS = 2
CELLS = ["", "a", "b c", "1", "-2.5", "1,5", "1e999", "x.jpg", "é", "鞋", "?", "-", "---", "'=1", "50%", "image", "٣"]
MARKS = [*",;\t|\"'\n\r\\ %{}[]:@?-.\0\ufeff\xa0\x1c\x85", "\r\n", '""', "\n\n", "null", "sep=", "\\ud800", "9" * 5000]
NUMBER_PARTS = [*"0123456789.,eE+- '−\xa0\u202f_٣²x", "000", "inf", "nan", "NA", "9" * 400]
ARFF = """% A comment
@relation 'r: -C -1'
@attribute 'a b' numeric
@attribute c {'x, y',z} % another
@attribute s string
@attribute y {no,yes}
@data
1.5,z,'it\\'s',no % why
{0 2.5, 3 yes}, {2}
?\t'x, y'\tb\t?
"""


def damaged(text: str, rng: random.Random) -> bytes:
    """With a few marks put in, stretches cut out or repeated, or bytes changed."""
    content = bytearray(text.encode())
    for _ in range(rng.choice([0, 1, 1, 2, 3, 8])):
        start = rng.randint(0, len(content))
        stop = start + rng.choice([0, 0, 1, 2, 10, 1000])
        mark, repeated = rng.choice(MARKS).encode(), content[start:stop] * rng.choice([2, 50])
        content[start:stop] = rng.choices([mark, b"", repeated, rng.randbytes(1)], [10, 4, 3, 1])[0]
    return bytes(content)


def some_table(rng: random.Random) -> pd.DataFrame:
    names = rng.sample(["image", "x", "size, cm", "0", "1", "data", "columns", ""], rng.randint(1, 4))
    return pd.DataFrame([rng.choices(CELLS, k=len(names)) for _ in range(rng.randint(0, 8))], columns=names)


def read(path: Path, content: bytes, rng: random.Random, dialect: Dialect = DETECT) -> None:
    """Read a file, now and then packed and cut short, and see that the result is a table of text."""
    if rng.random() < 0.1:
        path, content = path.with_name(f"{path.name}.gz"), gzip.compress(content)[: rng.choice([None, None, -9])]
    path.write_bytes(content)
    table = read_described(path, dialect).table
    assert table.size and table.columns.is_unique and table.index.is_unique
    assert all(isinstance(cell, str) for cell in [*table.columns, *table.to_numpy().ravel()])


def fuzz_layout(folder: Path, rng: random.Random) -> None:
    text = some_table(rng).to_csv(sep=rng.choice(",;\t|"), index=rng.random() < 0.2, header=rng.random() < 0.9)
    dialect = Dialect(
        encoding=rng.choice([None] * 8 + ["cp1252", "utf-16", "hex"]),
        separator=rng.choice([None] * 8 + [",", "space", "tab", "'"]),
        header_row=rng.choice([None] * 6 + [0, 1, 2, 50]),
    )
    read(folder / "t.csv", damaged(rng.choice(["", "", "A title\n\n"]) + text, rng), rng, dialect)


def some_json(rng: random.Random, depth: int = 3) -> object:
    kind = rng.choice([list, dict, dict, None]) if depth else None
    if kind is list:
        return [some_json(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    if kind is dict:
        keys = rng.sample(["data", "columns", "schema", "0", "1", "a.jpg", "x", "x ", ""], rng.randint(0, 3))
        return {key: some_json(rng, depth - 1) for key in keys}
    return rng.choice([*CELLS, None, True, 1, 2.0, 10**30, math.nan, math.inf])


def fuzz_json(folder: Path, rng: random.Random) -> None:
    orient = rng.choice(["records", "lines", "split", "columns", "index", "values", "table", None, None, None])
    if orient:
        text = some_table(rng).to_json(orient=orient.replace("lines", "records"), lines=orient == "lines")
    else:
        text = "\n".join(json.dumps(some_json(rng)) for _ in range(rng.choice([1, 1, 3])))
    read(folder / rng.choice(["t.json", "t.json", "t.jsonl"]), damaged(text, rng), rng)


def fuzz_arff(folder: Path, rng: random.Random) -> None:
    read(folder / "t.arff", damaged(ARFF, rng), rng)


def fuzz_numbers(folder: Path, rng: random.Random) -> None:
    cells = ["".join(rng.choices(NUMBER_PARTS, k=rng.randint(0, 5))).strip() for _ in range(rng.randint(1, 6))]
    column = pd.Series(cells, dtype="str", name="x")
    mark = decimal_mark([column], "The table", rng.choice([None, ".", ","]))
    values, bad = parse_numbers(column, mark)
    assert not np.isinf(values[~bad]).any() and sorted(cells, key=natural_order)
    for cell, value, is_bad in zip(cells, values, bad, strict=True):
        # A cell's neighbours decide which way it is parsed, but must not decide what it is.
        (alone,), (bad_alone,) = parse_numbers(pd.Series([cell], dtype="str"), mark)
        assert is_bad == bad_alone and (is_bad or np.array_equal(value, alone, equal_nan=True)), cell


READERS: dict[str, Callable[[Path, random.Random], None]] = {
    "layout": fuzz_layout,
    "numbers": fuzz_numbers,
    "arff": fuzz_arff,
    "json": fuzz_json,
}


def fuzz(reader: str, first_seed: int, cases: int | None, seconds: float) -> Counter[str]:
    """Count the outcomes, and print the first case of each fault."""
    outcomes, seen, deadline = Counter[str](), set(), time.monotonic() + seconds
    with TemporaryDirectory() as folder:
        for seed in islice(count(first_seed), cases):
            start = time.process_time()
            try:
                READERS[reader](Path(folder), random.Random(seed))
                outcomes["read"] += 1
            except InputError:
                outcomes["refused"] += 1
            except Exception as error:
                outcomes["faults"] += 1
                place = traceback.extract_tb(error.__traceback__)[-1]
                if (key := (type(error), place.filename, place.lineno)) not in seen:
                    seen.add(key)
                    print(f"{reader}, seed {seed}: {error!r:.200} at {place.filename}:{place.lineno}")
            if time.process_time() - start > SLOW_SECONDS:
                outcomes["faults"] += 1
                print(f"{reader}, seed {seed}: slow")
            if time.monotonic() > deadline:
                break
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=list(READERS), help=", ".join(READERS))
    parser.add_argument("--seconds", type=float, default=60, help="for each reader")
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--cases", type=int, help="stop after so many")
    options = parser.parse_args()
    logging.disable()
    faults = 0
    for reader in options.readers:
        outcomes = fuzz(reader, options.seed, options.cases, options.seconds)
        print(f"{reader}: {outcomes['read']:,} read, {outcomes['refused']:,} refused, {outcomes['faults']:,} faults")
        faults += outcomes["faults"]
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
